"""TensorFlow's 64-bit string hashes, bit for bit: FarmHash's fingerprint, MurmurHash64A and SipHash-2-4."""

from collections.abc import Callable

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.routines import (
    MASK64,
    U64,
    Bytes,
    Int64s,
    i64,
    load32,
    load64,
    multiply_high,
    rare,
    rotate_right,
    routine,
    u64,
)
from tailrace.core.strings import Packed, Strings

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_FARM_X, _FARM_Y = 81 * _K2 & MASK64, 81 * _K1 + 113 & MASK64
_MURMUR, _MURMUR_SEED = 0xC6A4A7935BD1E995, 0xDECAFCAFFE
_SIP_0, _SIP_1, _SIP_2, _SIP_3 = (
    0x736F6D6570736575,
    0x646F72616E646F6D,
    0x6C7967656E657261,
    0x7465646279746573,
)


def _mix(x: U64, factor: U64) -> U64:
    return (x ^ x >> 47) * factor & MASK64


def _pair(u: U64, v: U64, factor: U64) -> U64:
    a: U64 = (u ^ v) * factor & MASK64
    return _mix((v ^ a ^ a >> 47) * factor & MASK64, factor)


def _swirl(a: U64, b: U64, c: U64) -> U64:
    return rotate_right(a, 43) + rotate_right(b, 30) + c & MASK64


def farm(text: Bytes) -> U64:
    size = len(text)
    factor: U64 = _K2 + 2 * size & MASK64
    if 8 <= size <= 16:
        a: U64 = load64(text, 0) + _K2 & MASK64
        b = load64(text, size - 8)
        c: U64 = rotate_right(b, 37) * factor + a & MASK64
        return _pair(c, (rotate_right(a, 25) + b) * factor & MASK64, factor)
    if size > 16:
        return _farm_long(text) if size > 64 else _farm_medium(text, factor)
    if size >= 4:
        return _pair(size + (load32(text, 0) << 3) & MASK64, load32(text, size - 4), factor)
    if size == 0:
        return _K2
    return _mix(
        ((text[0] + (text[size >> 1] << 8)) * _K2 ^ (size + (text[size - 1] << 2)) * _K0) & MASK64, _K2
    )


def _farm_medium(text: Bytes, factor: U64) -> U64:
    size = len(text)
    a = u64(load64(text, 0) * _K2) if size > 32 else u64(load64(text, 0) * _K1)
    b, c = load64(text, 8), u64(load64(text, size - 8) * factor)
    y = _swirl(u64(a + b), c, u64(load64(text, size - 16) * _K2))
    z = _pair(y, u64(a + rotate_right(u64(b + _K2), 18) + c), factor)
    if size <= 32:
        return z
    e, f = u64(load64(text, 16) * factor), load64(text, 24)
    g, h = u64((y + load64(text, size - 32)) * factor), u64((z + load64(text, size - 24)) * factor)
    return _pair(_swirl(u64(e + f), g, h), u64(e + rotate_right(u64(f + a), 18) + g), factor)


def _absorb(text: Bytes, at: int, a: U64, b: U64) -> tuple[U64, U64]:
    a, last = u64(a + load64(text, at)), load64(text, at + 24)
    total = u64(a + load64(text, at + 8) + load64(text, at + 16))
    return u64(total + last), u64(rotate_right(u64(b + a + last), 21) + rotate_right(total, 44) + a)


@rare
def _farm_long(text: Bytes) -> U64:
    size, zero = len(text), u64(0)
    v0, v1, w0, w1 = zero, zero, zero, zero
    x, y = u64(load64(text, 0) + _FARM_X), u64(_FARM_Y)
    z, factor, weight = _mix(u64(y * _K2 + 113), _K2), u64(_K1), u64(1)
    for start in range(0, size, 64):
        at = min(start, size - 64)
        if start + 64 >= size:  # The last 64 bytes, which may overlap those before.
            factor, weight = u64(_K1 + ((z & 0xFF) << 1)), u64(9)
            w0 = u64(w0 + (size - 1) % 64)
            v0 = u64(v0 + w0)
            w0 = u64(w0 + v0)
        x = u64(rotate_right(u64(x + y + v0 + load64(text, at + 8)), 37) * factor ^ w1 * weight)
        y = rotate_right(u64(y + v1 + load64(text, at + 48)), 42)
        y = u64(y * factor + v0 * weight + load64(text, at + 40))
        z = u64(rotate_right(u64(z + w0), 33) * factor)
        v0, v1 = _absorb(text, at, u64(v1 * factor), u64(x + w0))
        w0, w1 = _absorb(text, at + 32, u64(z + w1), u64(y + load64(text, at + 16)))
        x, z = z, x
    return _pair(u64(_pair(v0, w0, factor) + _mix(y, _K0) + z), u64(_pair(v1, w1, factor) + x), factor)


def _tail(text: Bytes) -> U64:
    """The bytes after the last whole word."""
    word: U64 = 0
    for k, byte in enumerate(text[len(text) & ~7 :]):
        word |= byte << 8 * k
    return word


def _murmur_step(state: U64, word: U64) -> U64:
    return (state ^ _mix(word * _MURMUR & MASK64, _MURMUR)) * _MURMUR & MASK64


def _murmur_finish(state: U64) -> U64:
    return _mix(_mix(state, _MURMUR), 1)


def murmur(text: Bytes) -> U64:
    state = u64(_MURMUR_SEED ^ len(text) * _MURMUR)
    for at in range(0, len(text) - 7, 8):
        state = _murmur_step(state, load64(text, at))
    if len(text) & 7:
        state = u64((state ^ _tail(text)) * _MURMUR)
    return _murmur_finish(state)


def concatenate_fingerprints(a: U64, b: U64) -> U64:
    return _murmur_finish(_murmur_step(a ^ _MURMUR, b))


def _sip_rounds(a: U64, b: U64, c: U64, d: U64, count: int) -> tuple[U64, U64, U64, U64]:
    for _ in range(count):
        a, c = a + b & MASK64, c + d & MASK64
        b, d = rotate_right(b, 51) ^ a, rotate_right(d, 48) ^ c
        a, c = rotate_right(a, 32) + d & MASK64, c + b & MASK64
        b, d = rotate_right(b, 47) ^ c, rotate_right(d, 43) ^ a
        c = rotate_right(c, 32)
    return a, b, c, d


def sip(text: Bytes, low_key: U64, high_key: U64) -> U64:
    size = len(text)
    a, b, c, d = low_key ^ _SIP_0, high_key ^ _SIP_1, low_key ^ _SIP_2, high_key ^ _SIP_3
    for at in range(0, size + 1, 8):
        word = load64(text, at) if at + 8 <= size else u64(_tail(text) | size << 56)
        a, b, c, d = _sip_rounds(a, b, c, d ^ word, 2)
        a ^= word
    a, b, c, d = _sip_rounds(a, b, c ^ 0xFF, d, 4)
    return a ^ b ^ c ^ d


def reciprocal_of(buckets: int) -> U64:
    return MASK64 // u64(max(buckets, 1))


def bucket_of(code: U64, buckets: int, reciprocal: U64) -> int:
    """The remainder, without a division. With no buckets, it is all 64 bits."""
    rest: U64 = code - multiply_high(code, reciprocal) * buckets & MASK64
    return i64(min(rest, rest - buckets & MASK64))


@routine
def farm_all(x: Packed, buckets: int, out: Int64s) -> None:
    offsets, data = x
    reciprocal, start = reciprocal_of(buckets), 0
    for k, stop in enumerate(offsets[1:]):
        out[k], start = bucket_of(farm(data[start:stop]), buckets, reciprocal), stop


@routine
def murmur_all(x: Packed, buckets: int, out: Int64s) -> None:
    offsets, data = x
    reciprocal = reciprocal_of(buckets)
    for k in range(len(out)):
        out[k] = bucket_of(murmur(data[offsets[k] : offsets[k + 1]]), buckets, reciprocal)


@routine
def sip_all(x: Packed, buckets: int, low_key: int, high_key: int, out: Int64s) -> None:
    offsets, data = x
    reciprocal = reciprocal_of(buckets)
    for k in range(len(out)):
        code = sip(data[offsets[k] : offsets[k + 1]], u64(low_key), u64(high_key))
        out[k] = bucket_of(code, buckets, reciprocal)


def hashed(hash_all: Callable[..., None], x: Strings, buckets: int, *key: int) -> Array:
    hash_all(x.packed(), buckets, *key, out := np.empty(x.shape, np.int64))
    return out


def rows_as_strings(x: Array) -> Strings:
    """The bytes of each entry along the first axis."""
    return Strings(np.arange(len(x) + 1) * x[:1].nbytes, np.frombuffer(x.tobytes(), np.uint8))
