"""Random bits: TensorFlow's Philox-4x32-10 stream, and a faster source for when no seed is given.

Philox turns a 64-bit key and a 128-bit counter into a block of four 32-bit words. Block n of a
stream depends only on the counter plus n, so any set of blocks can be computed at once.
"""

from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.process import determinism, extras
from tailrace.core.process.locks import after_fork_in_child

WORDS_PER_BLOCK = 4
ALGORITHM, AUTO_SELECT = 1, 3  # The numbers by which ops ask for it.
SCRAMBLING_KEY = 0x02461E29_3EC8F720

_WORD, _HALF = 2**32 - 1, 2**64 - 1
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10
_MOST_PACKED = 128  # Up to this many blocks, one long Python integer is quicker than an array.
_CHUNK = 8192  # Blocks whose working set stays in the cache.


class Bits(Protocol):
    def words(self, count: int) -> Array:
        """A new vector of the first `count` uint32 words."""

    def blocks(self, positions: Array) -> Array:
        """A new matrix with a row of four words for each of these uint64 positions."""


def encrypt(key: Any, low: Any, high: Any, ones: int = 1) -> tuple[Any, Any]:
    """Map the halves of counters to the halves of blocks, in 64-bit lanes.

    The lanes are the elements of uint64 arrays, or parts of an integer: `ones` has a 1 in each.
    The compiler passes expressions.
    """
    mask, k0, k1 = _WORD * ones, key & _WORD, key >> 32
    a, b, c, d = low & mask, low >> 32, high & mask, high >> 32
    for _ in range(_ROUNDS):  # The upper halves of b and d hold rubbish until the end.
        a *= _MULTIPLIERS[0]
        c *= _MULTIPLIERS[1]
        b ^= c >> 32
        d ^= a >> 32
        b ^= k0 * ones
        d ^= k1 * ones
        b &= mask
        d &= mask
        a, b, c, d = b, c, d, a
        k0, k1 = (k0 + _KEY_STEPS[0]) & _WORD, (k1 + _KEY_STEPS[1]) & _WORD
    return a | (b & mask) << 32, c | (d & mask) << 32


class Philox(NamedTuple):
    key: int
    counter: int

    @classmethod
    def of(cls, key: int, low: int, high: int) -> "Philox":
        """From the key and the counter's halves, signed or not."""
        return cls(key & _HALF, low & _HALF | (high & _HALF) << 64)

    @classmethod
    def scrambled(cls, seed: int, seed2: int) -> "Philox":
        """The stream of a stateless op's seeds, which need not look random themselves."""
        key, high = encrypt(SCRAMBLING_KEY, seed & _HALF, seed2 & _HALF)
        return cls.of(key, 0, high)

    def halves(self) -> tuple[int, int]:
        return self.counter & _HALF, self.counter >> 64

    def skip(self, blocks: int) -> "Philox":
        return Philox(self.key, (self.counter + (blocks & _HALF)) % 2**128)

    def words(self, count: int) -> Array:
        return self.blocks(np.arange(-(-count // WORDS_PER_BLOCK), dtype=np.uint64)).ravel()[:count]

    def blocks(self, positions: Array) -> Array:
        first, upper = self.halves()
        result = np.empty((len(positions), 2), np.uint64)
        for start in range(0, len(positions), _CHUNK):
            low = positions[start : start + _CHUNK] + np.uint64(first)
            high = (low < first) + np.uint64(upper)
            chunk = result[start : start + _CHUNK]
            method = encrypt if len(low) > _MOST_PACKED else _encrypt_packed
            chunk[:, 0], chunk[:, 1] = method(self.key, low, high)
        return result.view(np.uint32)


def _encrypt_packed(key: int, low: Array, high: Array) -> tuple[Array, Array]:
    ones = int.from_bytes((1).to_bytes(8, "little") * len(low), "little")
    lows, highs = (int.from_bytes(x.tobytes(), "little") for x in (low, high))
    packed = encrypt(key, lows, highs, ones)
    first, second = (np.frombuffer(x.to_bytes(low.nbytes, "little"), np.uint64) for x in packed)
    return first, second


class Fresh:
    """Bits that never repeat, whatever position is asked for. Threads may share it."""

    def __init__(self) -> None:
        random = extras.import_module("numpy.random")
        self.generator: np.random.Generator = random.Generator(random.SFC64())
        self._draw: Any = self.generator.bit_generator.random_raw

    def words(self, count: int) -> Array:
        return self._draw((count + 1) // 2).view(np.uint32)[:count]

    def blocks(self, positions: Array) -> Array:
        return self._draw((len(positions), 2)).view(np.uint32)


_shared_fresh = cache(Fresh)
after_fork_in_child(_shared_fresh.cache_clear)  # Or each child would repeat its parent.


def fresh() -> Fresh:
    determinism.refuse_fresh_bits()
    return _shared_fresh()
