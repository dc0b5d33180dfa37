"""Read numbers as C does: with space around them, and floats also in hexadecimal or as words.

A float is correctly rounded, and only once. Its first digits are multiplied by a 64-bit power of ten, and
where that leaves the rounding in doubt, the text is compared with the exact halfway point.
"""

from enum import IntEnum

from tailrace.core import dtypes
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.routines import (
    MASK32,
    MASK64,
    U64,
    Bytes,
    Int64s,
    bit_length,
    float32_bits,
    float64_bits,
    i64,
    load64,
    multiply_high,
    rare,
    routine,
    store32,
    store64,
    u64,
)
from tailrace.ops.text.decimals import Scratch, expand
from tailrace.ops.text.string_arrays import is_space, quote


class Number(IntEnum):
    """The types that can be read. Those of eight bytes are odd."""

    FLOAT32 = 0
    FLOAT64 = 1
    INT32 = 2
    INT64 = 3
    UINT32 = 4
    UINT64 = 5


NUMBER_OF: dict[DType, Number] = {dtypes.as_dtype(number.name.lower()): number for number in Number}

_LOWEST_POWER, _HIGHEST_POWER = -343, 309  # Beyond these, any 19 digits give zero or infinity.
_ONES = 0x0101010101010101
_HUGE_EXPONENT = 1 << 50
_INF, _INFINITY, _NAN = b"inf", b"infinity", b"nan"


def _leading_bits(power: int) -> int:
    """The first 64 bits of a power of ten, rounded down."""
    five = 5 ** abs(power)
    return (five << 64 >> five.bit_length()) if power >= 0 else (1 << five.bit_length() + 63) // five


_TENS = tuple(map(_leading_bits, range(_LOWEST_POWER, _HIGHEST_POWER + 1)))
_EXACT_TENS = tuple(float(10**power) for power in range(23))


def _is_digit(byte: int) -> bool:
    return ord("0") <= byte <= ord("9")


def _eight_digits(digits: U64) -> U64:
    """The number that has a digit in each byte, the highest first."""
    pairs = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF00FF
    fours = (pairs * 100 + (pairs >> 16)) & 0x0000FFFF0000FFFF
    return (fours * 10**4 + (fours >> 32)) & MASK32


def _read_integer(text: Bytes, is_negative: bool, number: int) -> tuple[bool, U64]:
    value: U64 = 0
    at = 0
    if len(text) >= 8:  # Two words, which may overlap, hold up to 16 digits.
        at = min(len(text), 16)
        first, last = load64(text, 0) ^ ord("0") * _ONES, load64(text, at - 8) ^ ord("0") * _ONES
        if (first | first + 6 * _ONES | last | last + 6 * _ONES) & 0xF0 * _ONES != 0:
            return False, value
        value = u64(_eight_digits(u64(first << (8 * (16 - at) & 127))) * 10**8 + _eight_digits(last))
    for byte in text[at:]:
        if not _is_digit(byte) or (value >= MASK64 // 10 and (value > MASK64 // 10 or byte > ord("5"))):
            return False, value
        value = (value * 10 + byte - ord("0")) & MASK64
    highest: U64 = MASK64 if number & 1 != 0 else u64(MASK32)
    if number >= Number.UINT32:
        return not is_negative and value <= highest, value
    if is_negative:
        return value <= (highest >> 1) + 1, (0 - value) & MASK64
    return value <= highest >> 1, value


def _read_exponent(text: Bytes, at: int, letter: int) -> tuple[bool, int]:
    """The rest of the text must be one, or nothing."""
    if at == len(text):
        return True, 0
    if text[at] | 32 != letter or at + 1 == len(text):
        return False, 0
    sign, value = text[at + 1], 0
    at += 2 if sign == ord("-") or sign == ord("+") else 1
    for byte in text[at:]:
        if not _is_digit(byte):
            return False, 0
        value = min(value * 10 + byte - ord("0"), _HUGE_EXPONENT)
    return at < len(text), -value if sign == ord("-") else value


def _format(number: int) -> tuple[int, int, int]:
    """The bits after the point, the exponent of the smallest number, and the bits of infinity."""
    if number == Number.FLOAT64:
        return 52, -1074, 0x7FF << 52
    return 23, -149, 0xFF << 23


def _round_down(mantissa: int, exponent: int, number: int) -> tuple[int, int, int]:
    """For a mantissa of 61 or 62 bits: the bits kept, their exponent, and how far the rest is over half."""
    fraction, lowest, _ = _format(number)
    unit = max(bit_length(u64(mantissa)) + exponent - fraction - 1, lowest)
    dropped = unit - exponent
    if dropped > 62:
        return 0, unit, (mantissa if dropped == 63 else 0) - (1 << 62)
    return mantissa >> dropped, unit, (mantissa & (1 << dropped) - 1) - (1 << dropped - 1)


def _float_bits(kept: int, unit: int, excess: int, number: int) -> int:
    """A carry out of the fraction raises the exponent, which is right even for infinity."""
    fraction, lowest, infinity = _format(number)
    if unit - lowest >= (infinity >> fraction) - 1:
        return infinity
    return (unit - lowest << fraction) + kept + (excess > 0 or (excess == 0 and kept & 1 != 0))


@rare
def _compare_with_halfway(
    text: Bytes, leading: U64, point: int, kept: int, unit: int, scratch: Scratch
) -> int:
    """The sign of the text, which starts as `leading * 10**point`, less `(kept + 0.5) * 2**unit`."""
    while leading > 0:
        leading, point = leading // 10, point + 1
    digits, other_point = expand(2 * kept + 1, unit - 1, scratch)
    if point != other_point:
        return point - other_point
    at = 0
    for byte in text:
        if byte != ord(".") and (at > 0 or byte != ord("0")):
            difference = byte - ord("0") - (digits[at] if at < len(digits) else 0)
            if difference != 0:
                return difference
            at += 1
    return -1 if at < len(digits) else 0


def _read_decimal(text: Bytes, number: int, scratch: Scratch) -> int:
    """The bits of the float, or -1."""
    leading: U64 = 0
    at, dot, dropped = 0, -1, 0
    for byte in text:
        if _is_digit(byte):
            if leading < 10**18:
                leading = (leading * 10 + byte - ord("0")) & MASK64
            else:
                dropped += 1
        elif byte == ord(".") and dot < 0:
            dot = at
        else:
            break
        at += 1
    is_valid, power = _read_exponent(text, at, ord("e"))
    if not is_valid or at == (0 if dot < 0 else 1):
        return -1
    power += dropped - (0 if dot < 0 else at - dot - 1)
    # A quotient of two exact floats is correctly rounded, even as a double first.
    if number == Number.FLOAT32 and leading <= 1 << 24 and -10 <= power <= 0:
        return float32_bits(i64(leading) / _EXACT_TENS[-power])
    if number == Number.FLOAT64 and leading <= 1 << 53 and -22 <= power <= 0:
        return i64(float64_bits(i64(leading) / _EXACT_TENS[-power]))
    if leading == 0 or power < _LOWEST_POWER:
        return 0
    if power > _HIGHEST_POWER:
        return _format(number)[2]
    shift = 64 - bit_length(leading)
    mantissa = i64(multiply_high((leading << shift) & MASK64, _TENS[power - _LOWEST_POWER]) >> 2)
    # Within the table, this fraction is near enough to log2(10).
    kept, unit, excess = _round_down(mantissa, (power * 217706 >> 16) - shift + 3, number)
    # Cutting short the power and the product loses under 2, and cutting short the digits under 4 more.
    if -6 <= excess <= 0:
        excess = _compare_with_halfway(text[:at], leading, power, kept, unit, scratch)
    return _float_bits(kept, unit, excess, number)


@rare
def _read_hexadecimal(text: Bytes, number: int) -> int:
    at, dot, mantissa, exponent = 0, -1, 0, 0
    for byte in text:
        if _is_digit(byte) or ord("a") <= byte | 32 <= ord("f"):
            digit = (byte & 15) + (0 if _is_digit(byte) else 9)
            if mantissa < 1 << 58:
                mantissa = mantissa << 4 | digit
            else:  # All that matters about these is whether they are zero.
                mantissa, exponent = mantissa | min(digit, 1), exponent + 4
        elif byte == ord(".") and dot < 0:
            dot = at
        else:
            break
        at += 1
    is_valid, power = _read_exponent(text, at, ord("p"))
    if not is_valid or at == (0 if dot < 0 else 1):
        return -1
    if mantissa == 0:
        return 0
    shift = 62 - bit_length(u64(mantissa))
    exponent += power - shift - (0 if dot < 0 else 4 * (at - dot - 1))
    kept, unit, excess = _round_down(mantissa << shift, exponent, number)
    return _float_bits(kept, unit, excess, number)


def spells(text: Bytes, word: Bytes) -> bool:
    """In either case."""
    same = 0
    while same < min(len(text), len(word)) and text[same] | 32 == word[same]:
        same += 1
    return same == len(text) == len(word)


@rare
def _read_word(text: Bytes, number: int) -> int:
    fraction, _, infinity = _format(number)
    if spells(text, _INF) or spells(text, _INFINITY):
        return infinity
    if not spells(text[:3], _NAN) or (len(text) > 3 and (text[3] != ord("(") or text[-1] != ord(")"))):
        return -1
    for byte in text[4:-1]:
        if not (_is_digit(byte) or ord("a") <= byte | 32 <= ord("z") or byte == ord("_")):
            return -1
    return infinity | 1 << fraction - 1


def _read_float(text: Bytes, is_negative: bool, number: int, scratch: Scratch) -> tuple[bool, U64]:
    if text[0] > ord("9"):
        bits = _read_word(text, number)
    elif text[0] == ord("0") and len(text) > 1 and text[1] | 32 == ord("x"):
        bits = _read_hexadecimal(text[2:], number)
    else:
        bits = _read_decimal(text, number, scratch)
    return bits >= 0, (bits | int(is_negative) << (63 if number == Number.FLOAT64 else 31)) & MASK64


@rare
def _stripped(text: Bytes) -> Bytes:
    start, stop = 0, len(text)
    while start < stop and is_space(text[start]):
        start += 1
    while start < stop and is_space(text[stop - 1]):
        stop -= 1
    return text[start:stop]


def read_number(text: Bytes, number: int, scratch: Scratch, target: Bytes, index: int) -> bool:
    """Store it as an element of the target. Returns whether the text is such a number."""
    if len(text) == 0 or min(text[0], text[len(text) - 1]) <= ord(" "):
        text = _stripped(text)
    if len(text) == 0:
        return False
    is_negative = text[0] == ord("-")
    text = text[is_negative | (text[0] == ord("+")) :]
    if len(text) == 0:
        return False
    if number <= Number.FLOAT64:
        is_valid, bits = _read_float(text, is_negative, number, scratch)
    else:
        is_valid, bits = _read_integer(text, is_negative, number)
    if number & 1 != 0:
        store64(target, 8 * index, bits)
    else:
        store32(target, 4 * index, i64(bits))
    return is_valid


def not_a_number(text: Bytes, number: int) -> InvalidArgumentError:
    return InvalidArgumentError(f"{quote(bytes(text))} is not a valid {Number(number).name.lower()}")


@routine
def read_numbers(data: Bytes, offsets: Int64s, number: int, scratch: Scratch, target: Bytes) -> None:
    for index in range(len(offsets) - 1):
        text = data[offsets[index] : offsets[index + 1]]
        if not read_number(text, number, scratch, target, index):
            raise not_a_number(text, number)
