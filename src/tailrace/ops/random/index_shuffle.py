"""A permutation that is computed for one index at a time, and so takes no memory.

An index is encrypted again and again until it is in range (Black and Rogaway, "Ciphers with arbitrary finite
domains", 2002). The cipher is a few rounds of Simon, with words just wide enough. It keeps no secrets.
"""

from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, Types
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.registry import op
from tailrace.core.routines import U64, Int64s, UInt64s, bit_length, i64, routine_with_work, u64
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops.common.gradients import no_gradient

_INTEGERS = INDEX | Types(dtypes.uint32, dtypes.uint64)
_KEY_WORDS = 3
_NARROWEST_WORD = 8
_MOST_ROUNDS = 1000
_KEY_CONSTANT, _KEY_SEQUENCE = 0xFFFFFFFC, 0x192C0EF5


def _rotated(word: int, bits: int, width: int) -> int:
    """To the left."""
    return (word & (1 << width - bits) - 1) << bits | word >> width - bits


def _encrypt(block: U64, keys: Int64s, width: int) -> U64:
    left, right = i64(block >> width), i64(block) & (1 << width) - 1
    for key in keys:
        mixed = _rotated(right, 1, width) & _rotated(right, 8, width) ^ _rotated(right, 2, width)
        left, right = right, left ^ mixed ^ key
    return u64(left << width | right)


def _work(indices: Array, lasts: Array, *_: Any) -> int:
    return int(np.sum(4**_NARROWEST_WORD / (lasts + 1.0) + 1)) * 16


@routine_with_work(_work)
def _permute(indices: UInt64s, lasts: UInt64s, seeds: Int64s, keys: Int64s) -> None:
    """In place. `keys` is room for one key for each round."""
    for at, last in enumerate(lasts):
        width = max((bit_length(last - 1) + 1) // 2, _NARROWEST_WORD) if last > 0 else _NARROWEST_WORD
        mask = (1 << width) - 1
        sequence = _KEY_SEQUENCE & mask
        for k in range(_KEY_WORDS):
            keys[k] = seeds[_KEY_WORDS * at + k] & mask
        for k in range(_KEY_WORDS, len(keys)):
            mixed = _rotated(keys[k - 1], width - 3, width) ^ _rotated(keys[k - 1], width - 4, width)
            keys[k] = keys[k - _KEY_WORDS] ^ mixed ^ _KEY_CONSTANT & mask ^ sequence & 1
            sequence >>= 1
        # A last index that is a power of 4 may be beyond the block. It stays; TensorFlow repeats another.
        if bit_length(indices[at]) <= 2 * width:
            index = _encrypt(indices[at], keys, width)
            while index > last:
                index = _encrypt(index, keys, width)
            indices[at] = index


@op(
    "index: dtype, seed: Tseed, max_index: dtype -> output: dtype", rounds=4, dtype=_INTEGERS, Tseed=_INTEGERS
)
class RandomIndexShuffle:
    grad = no_gradient

    @staticmethod
    def shape(index: Array | Static, seed: Array | Static, max_index: Array | Static) -> Shape:
        if seed.shape is not None:
            shapes.merge(seed.shape[-1:], (_KEY_WORDS,), "the length of a seed and that of a key")
        given = index.shape, shapes.subshape(seed.shape, 0, -1), max_index.shape
        result: Shape = None if None in given else ()
        for shape in filter(None, given):
            result = shapes.merge(result or (None,), shape, "the shapes of indices, seeds and max_index")
        return result

    @staticmethod
    def compute(index: Array, seed: Array, max_index: Array, *, rounds: int) -> Array:
        if rounds % 2 or not 4 <= rounds <= _MOST_ROUNDS:
            raise InvalidArgumentError(f"rounds must be even and from 4 to {_MOST_ROUNDS}, but is {rounds}")
        shape: Any = RandomIndexShuffle.shape(index, seed, max_index)
        if ((index < 0) | (index > max_index)).any():
            raise InvalidArgumentError(f"index is {index}, but must be from 0 to max_index, {max_index}")
        indices, lasts = (np.broadcast_to(x, shape).astype(np.uint64).ravel() for x in (index, max_index))
        seeds = np.broadcast_to(seed, (*shape, _KEY_WORDS)).astype(np.int64).ravel()
        _permute(indices, lasts, seeds, np.empty(rounds, np.int64))
        return indices.astype(index.dtype).reshape(shape)
