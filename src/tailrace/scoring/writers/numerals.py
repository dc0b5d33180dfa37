"""Numbers as text. A float gets the fewest digits that read back as the same float, laid out as by `repr`.

The digits come from Giulietti's Schubfach method: scale the float and its two rounding boundaries by a
power of ten, and take the shortest whole number between the boundaries.
"""

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.routines import (
    MASK64,
    U64,
    Bytes,
    Int64s,
    UInt64s,
    copy,
    i64,
    multiply_high,
    routine_with_work,
    u64,
)
from tailrace.core.strings import Packed, Strings
from tailrace.ops.text.number_printing import put_whole

_LONGEST_NUMBER = 25
_TURNS_FOR_A_NUMBER = 32
_LOWEST_POWER, _HIGHEST_POWER = -292, 324
_TRUTHS = Strings(np.array([0, 5, 9]), np.frombuffer(b"falsetrue", np.uint8))


def _leading_bits(power: int) -> int:
    """The first 128 bits of a power of ten, rounded up."""
    five = 5 ** abs(power)
    above, below = (
        (five << 128, 1 << five.bit_length()) if power >= 0 else (1 << five.bit_length() + 127, five)
    )
    return -(-above // below)


_TENS = [_leading_bits(power) for power in range(_LOWEST_POWER, _HIGHEST_POWER + 1)]
_HIGH_WORDS, _LOW_WORDS = tuple(x >> 64 for x in _TENS), tuple(x & MASK64 for x in _TENS)


def print_numbers(values: Array, infinity: bytes = b"inf", nan: bytes = b"nan") -> Strings:
    """As a vector. They are booleans, integers, float32 or float64."""
    values = values.ravel()
    if values.dtype.kind == "b":
        return _TRUTHS.take(values.astype(np.int64))
    out = np.empty(values.size + 1, np.int64), np.empty(values.size * _LONGEST_NUMBER, np.uint8)
    if values.dtype.kind == "f":
        bits, layout = values.view(f"u{values.itemsize}").astype(np.uint64), np.finfo(values.dtype)
        _print_floats(bits, layout.nmant, layout.nexp, (infinity, nan), out)
    else:
        _print_integers(values.astype(np.uint64), values.dtype.kind == "i", out)
    return Strings(*out)


def _scaled(x: U64, power: int) -> int:
    """Times the leading bits of a power of ten. The result is odd if it is not exact."""
    high, low = u64(_HIGH_WORDS[power - _LOWEST_POWER]), u64(_LOW_WORDS[power - _LOWEST_POWER])
    part = u64(high * x)
    middle = u64(part + multiply_high(low, x))
    return i64(multiply_high(high, x)) + int(middle < part) | int(middle > 1)


def _shortest(mantissa: int, exponent: int, is_lopsided: bool) -> tuple[int, int]:
    """`mantissa * 2**exponent` as digits and a power of ten. Below a power of two, floats are closer."""
    power = exponent * 1262611 - (524031 if is_lopsided else 0) >> 22  # log10(2) and log10(3/4)
    shift = exponent + (-power * 1741647 >> 19) + 1  # log2(10)
    # All three count quarters. A boundary itself reads back as whichever neighbour is even.
    value = _scaled(u64(4 * mantissa << shift), -power)
    lowest = _scaled(u64(4 * mantissa - 2 + int(is_lopsided) << shift), -power) + (mantissa & 1)
    highest = _scaled(u64(4 * mantissa + 2 << shift), -power) - (mantissa & 1)
    digits = value >> 2
    fewer = digits // 10
    if fewer > 0 and (lowest <= 40 * fewer) != (40 * fewer + 40 <= highest):
        return fewer + int(40 * fewer + 40 <= highest), power + 1
    if (lowest <= 4 * digits) != (4 * digits + 4 <= highest):
        return digits + int(4 * digits + 4 <= highest), power
    return digits + int((value & 3) + (digits & 1) > 2), power


def _put_decimal(text: Bytes, at: int, digits: int, power: int) -> int:
    while digits % 10 == 0 and digits > 0:
        digits, power = digits // 10, power + 1
    stop = put_whole(text, at + 1, u64(digits), 1)  # The digits before the point then move to the left.
    point = stop - at - 1 + power
    if -4 < point <= 0:
        text[at], text[at + 1] = ord("0"), ord(".")
        return put_whole(text, at + 2, u64(digits), -power)
    if 0 < point <= 16 and power >= 0:
        stop = put_whole(text, at, u64(digits), 1)
        for place in range(stop, at + point + 2):
            text[place] = ord("0")
        text[at + point] = ord(".")
        return at + point + 2
    whole = point if 0 < point <= 16 else 1
    for place in range(at, at + whole):
        text[place] = text[place + 1]
    text[at + whole] = ord(".")
    if whole == point:
        return stop
    stop -= int(digits < 10)
    text[stop], text[stop + 1] = ord("e"), ord("+") if point > 0 else ord("-")
    return put_whole(text, stop + 2, u64(abs(point - 1)), 2)


def _work(numbers: Int64s, *_: object) -> int:
    return len(numbers) * _TURNS_FOR_A_NUMBER


@routine_with_work(_work)
def _print_floats(
    numbers: UInt64s, fraction_bits: int, exponent_bits: int, words: tuple[Bytes, Bytes], out: Packed
) -> None:
    offsets, text = out
    infinity, nan = words
    at, top = 0, (1 << exponent_bits) - 1
    offsets[0] = 0
    for index, bits in enumerate(numbers):
        fraction, biased = i64(bits) & (1 << fraction_bits) - 1, i64(bits) >> fraction_bits & top
        if biased == top and fraction != 0:
            at = copy(text, at, nan, 0, len(nan))
        else:
            text[at] = ord("-")
            at += i64(bits) >> fraction_bits + exponent_bits & 1
            if biased == top:
                at = copy(text, at, infinity, 0, len(infinity))
            else:
                digits, power = 0, 0
                if biased != 0 or fraction != 0:
                    mantissa = fraction | int(biased != 0) << fraction_bits
                    exponent = max(biased, 1) - (top >> 1) - fraction_bits
                    digits, power = _shortest(mantissa, exponent, fraction == 0 and biased > 1)
                at = _put_decimal(text, at, digits, power)
        offsets[index + 1] = at


@routine_with_work(_work)
def _print_integers(numbers: UInt64s, is_signed: bool, out: Packed) -> None:
    offsets, text = out
    at = 0
    offsets[0] = 0
    for index, bits in enumerate(numbers):
        is_negative = is_signed and bits >> 63 != 0
        text[at] = ord("-")
        at = put_whole(text, at + int(is_negative), (0 - bits) & MASK64 if is_negative else bits, 1)
        offsets[index + 1] = at
