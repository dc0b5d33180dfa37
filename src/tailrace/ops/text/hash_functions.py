"""TensorFlow's 64-bit string hashes, bit for bit: FarmHash's fingerprint, MurmurHash64A and SipHash.

The first two have no library with wheels for every supported Python. Each is written once, for a
string length and a function that gives the eight bytes at an offset: as an int for one string, or as
a uint64 array for many strings of that length. Ints are cut to 64 bits before any shift to the right.
"""

import struct
from collections.abc import Callable, Sequence
from itertools import pairwise, repeat
from typing import Any, TypeAlias

import numpy as np

from tailrace.core.dtypes import Array

Word: TypeAlias = Any  # an int or a uint64 array
Reader: TypeAlias = Callable[[int], Word]
Hash: TypeAlias = Callable[[Reader, int], Word]

MASK = (1 << 64) - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_MURMUR, _MURMUR_SEED = 0xC6A4A7935BD1E995, 0xDECAFCAFFE
_FEWEST_FOR_ARRAYS = 16


def _cut(x: Word) -> Word:
    return x & MASK if type(x) is int else x


def _rotate(x: Word, bits: int) -> Word:
    if type(x) is int:
        return ((x & MASK) >> bits | x << 64 - bits) & MASK
    return x >> bits | x << 64 - bits


def _mix(x: Word) -> Word:
    if type(x) is int:
        x &= MASK
    return x ^ x >> 47


def _pair(u: Word, v: Word, factor: Word) -> Word:
    return _mix((v ^ _mix((u ^ v) * factor)) * factor) * factor


def farm(word: Reader, size: int) -> Word:
    factor = _K2 + 2 * size
    if size > 64:
        return _farm_long(word, size)
    if size > 16:
        a = word(0) * (_K2 if size > 32 else _K1)
        b, c = word(8), word(size - 8) * factor
        y = _rotate(a + b, 43) + _rotate(c, 30) + word(size - 16) * _K2
        z = _pair(y, a + _rotate(b + _K2, 18) + c, factor)
        if size <= 32:
            return z
        e, f = word(16) * factor, word(24)
        g, h = (y + word(size - 32)) * factor, (z + word(size - 24)) * factor
        return _pair(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, factor)
    if size >= 8:
        a, b = word(0) + _K2, word(size - 8)
        return _pair(_rotate(b, 37) * factor + a, (_rotate(a, 25) + b) * factor, factor)
    a = word(0)
    if size >= 4:
        return _pair(size + ((a & 0xFFFFFFFF) << 3), a >> 8 * (size - 4) & 0xFFFFFFFF, factor)
    if not size:
        return _K2
    first, middle, last = a & 0xFF, a >> 8 * (size // 2) & 0xFF, a >> 8 * (size - 1) & 0xFF
    return _mix((first + (middle << 8)) * _K2 ^ (size + (last << 2)) * _K0) * _K2


def _absorb(words: Sequence[Word], a: Word, b: Word) -> tuple[Word, Word]:
    a = a + words[0]
    total = a + words[1] + words[2]
    return _cut(total + words[3]), _cut(_rotate(b + a + words[3], 21) + _rotate(total, 44) + a)


def _farm_long(word: Reader, size: int) -> Word:
    v0 = v1 = w0 = w1 = zero = word(0) & 0
    x, y = word(0) + (81 * _K2 & MASK), zero + (81 * _K1 + 113 & MASK)
    z, factor, weight = _mix(y * _K2 + 113) * _K2, _K1, 1
    blocks = (size - 1) // 64
    for block in range(blocks + 1):
        at = min(64 * block, size - 64)
        if block == blocks:  # The last 64 bytes, which may overlap those before.
            factor, weight = _K1 + ((z & 0xFF) << 1), 9
            w0 = w0 + (size - 1) % 64
            v0 = v0 + w0
            w0 = w0 + v0
        words = list(map(word, range(at, at + 64, 8)))
        x = _rotate(x + y + v0 + words[1], 37) * factor ^ w1 * weight
        y = _rotate(y + v1 + words[6], 42) * factor + v0 * weight + words[5]
        z = _rotate(z + w0, 33) * factor
        v0, v1 = _absorb(words[:4], v1 * factor, x + w0)
        w0, w1 = _absorb(words[4:], z + w1, y + words[2])
        x, z = z, x
    return _pair(_pair(v0, w0, factor) + _mix(y) * _K0 + z, _pair(v1, w1, factor) + x, factor)


def murmur(word: Reader, size: int) -> Word:
    state = _MURMUR_SEED ^ size * _MURMUR & MASK
    for at in range(0, size - 7, 8):
        state = _cut((state ^ _mix(word(at) * _MURMUR) * _MURMUR) * _MURMUR)
    if tail := size % 8:
        state = (state ^ word(size - tail) & (1 << 8 * tail) - 1) * _MURMUR
    return _mix(_mix(state) * _MURMUR)


def concatenate_fingerprints(a: Array, b: Array) -> Array:
    return _mix(_mix((a ^ _MURMUR ^ _mix(b * _MURMUR) * _MURMUR) * _MURMUR) * _MURMUR)


def hash_one(function: Hash, text: bytes) -> int:
    return function(lambda at: int.from_bytes(text[at : at + 8], "little"), len(text)) & MASK


def _hash_spans(function: Hash, padded: bytes, starts: Array, size: int) -> Any:
    if len(starts) < _FEWEST_FOR_ARRAYS:
        return [hash_one(function, padded[start : start + size]) for start in starts.tolist()]
    words = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    return function(lambda at: words[at:][starts], size)


def hash_rows(function: Hash, rows: Array) -> Array:
    """The hash of the bytes of each entry along the first axis."""
    size, hashes = rows[:1].nbytes, np.empty(len(rows), np.uint64)
    hashes[:] = _hash_spans(function, rows.tobytes() + bytes(8), np.arange(len(rows)) * size, size)
    return hashes


def hash_all(function: Hash, texts: Sequence[bytes]) -> Array:
    if len(texts) < 4 * _FEWEST_FOR_ARRAYS:
        return np.array([hash_one(function, text) for text in texts], np.uint64)
    sizes = np.fromiter(map(len, texts), np.intp, len(texts))
    padded, starts = b"".join(texts) + bytes(8), sizes.cumsum() - sizes
    order = sizes.astype(np.min_scalar_type(sizes.max())).argsort(kind="stable")  # A radix sort, if narrow.
    hashes = np.empty(len(texts), np.uint64)
    for first, stop in pairwise([0, *(np.diff(sizes[order]).nonzero()[0] + 1).tolist(), len(texts)]):
        group = order[first:stop]
        hashes[group] = _hash_spans(function, padded, starts[group], sizes.item(group[0]))
    return hashes


def sip_all(key: Sequence[int], texts: Sequence[bytes]) -> Array:
    from siphashc import siphash

    secret = struct.pack("<2Q", *(half & MASK for half in key))
    return np.fromiter(map(siphash, repeat(secret), texts), np.uint64, len(texts))
