"""The exact decimal digits of a binary fraction, which reading and printing floats both need."""

from typing import NamedTuple

import numpy as np

from tailrace.core.routines import Bytes, Int64s, bit_length, u64

_LIMB_DIGITS, _LIMB = 9, 10**9
_MOST_LIMBS = 86  # Halfway between two of the smallest doubles there are 768 digits.
_FIVES = tuple(5**power for power in range(14))


class Scratch(NamedTuple):
    limbs: Int64s  # Nine digits each, the lowest first.
    digits: Bytes


def new_scratch() -> Scratch:
    return Scratch(np.empty(_MOST_LIMBS, np.int64), np.empty(_MOST_LIMBS * _LIMB_DIGITS, np.uint8))


def expand(mantissa: int, exponent: int, scratch: Scratch) -> tuple[Bytes, int]:
    """A positive `mantissa * 2**exponent` as `0.digits * 10**point`. No zero starts or ends the digits."""
    limbs, digits = scratch
    zeros = bit_length(u64(mantissa & -mantissa)) - 1
    mantissa, exponent = mantissa >> zeros, exponent + zeros
    limbs[0], limbs[1] = mantissa % _LIMB, mantissa // _LIMB
    count, left = 1 if mantissa < _LIMB else 2, abs(exponent)
    while left > 0:  # Halving is multiplying by five and moving the point.
        step = min(left, 13 if exponent < 0 else 30)
        factor, carry = _FIVES[step] if exponent < 0 else 1 << step, 0
        for at in range(count):
            carry += limbs[at] * factor
            limbs[at], carry = carry % _LIMB, carry // _LIMB
        while carry > 0:
            limbs[count], carry = carry % _LIMB, carry // _LIMB
            count += 1
        left -= step
    start = len(digits)
    for limb in limbs[0:count]:
        for _ in range(_LIMB_DIGITS):
            start -= 1
            digits[start], limb = limb % 10, limb // 10
    stop = len(digits)
    while digits[start] == 0:
        start += 1
    while digits[stop - 1] == 0:
        stop -= 1
    return digits[start:stop], len(digits) - start + min(exponent, 0)
