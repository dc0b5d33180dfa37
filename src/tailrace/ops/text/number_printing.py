"""Print numbers as C's printf does. A float is rounded from its exact digits, with ties to even."""

from typing import NamedTuple

from tailrace.core.routines import (
    MASK64,
    U64,
    Bytes,
    Int64s,
    UInt64s,
    bit_length,
    copy,
    i64,
    multiply_high,
    routine,
    u64,
)
from tailrace.ops.text.decimals import Scratch, expand

_INF, _NAN = b"inf", b"nan"
_POWERS = tuple(10**power for power in range(20))


class Format(NamedTuple):
    letter: int  # d, u, f, e or g
    flag: int  # Or 0.
    width: int
    precision: int


def _put(text: Bytes, at: int, byte: int) -> int:
    text[at] = byte
    return at + 1


def _put_sign(text: Bytes, at: int, is_negative: bool, flag: int) -> int:
    if is_negative:
        return _put(text, at, ord("-"))
    return _put(text, at, flag) if flag == ord("+") or flag == ord(" ") else at


def put_whole(text: Bytes, at: int, value: U64, fewest: int) -> int:
    count = bit_length(value) * 1233 >> 12  # It is near enough to log10(2).
    count += value >= _POWERS[count]
    stop = at + max(count, fewest)
    for place in range(stop - 1, at - 1, -1):
        text[place], value = ord("0") + (value % 10 & 15), value // 10
    return stop


def _put_digits(text: Bytes, at: int, digits: Bytes, first: int, last: int) -> int:
    """There are zeros on both sides of the digits."""
    for place in range(first, last):
        at = _put(text, at, ord("0") + (digits[place] if 0 <= place < len(digits) else 0))
    return at


def _round(digits: Bytes, point: int, count: int) -> tuple[Bytes, int]:
    """To this many digits. No zeros end them, before or after."""
    if count >= len(digits):
        return digits, point
    if count < 0:
        return digits[:0], point
    is_odd = count > 0 and digits[count - 1] & 1 != 0
    goes_up = digits[count] > 5 or (digits[count] == 5 and (count + 1 < len(digits) or is_odd))
    while count > 0 and digits[count - 1] == (9 if goes_up else 0):
        count -= 1
    if goes_up and count == 0:
        digits[0] = 1
        return digits[:1], point + 1
    if goes_up:
        digits[count - 1] += 1
    return digits[:count], point


def _put_fixed(text: Bytes, at: int, bits: int, places: int) -> int:
    """For 1 to 18 places of a float that `_is_fixed_point`."""
    mantissa, point = u64(bits & (1 << 52) - 1 | 1 << 52), 1075 - (bits >> 52)
    fraction = u64(mantissa << 64 - point) if point <= 64 else mantissa >> point - 64
    digits, rest = multiply_high(fraction, _POWERS[places]), u64(fraction * _POWERS[places])
    digits += rest | digits & 1 > 1 << 63
    carries = digits == _POWERS[places]
    at = _put(text, put_whole(text, at, (mantissa >> point) + carries, 1), ord("."))
    return put_whole(text, at, u64(0) if carries else digits, places)


def _is_fixed_point(bits: int) -> bool:
    """Whether a positive float is below 2**52, and has no bits below 2**-64."""
    point = 1075 - (bits >> 52)
    return 0 < point <= 64 or (64 < point <= 116 and bits & (1 << point - 64) - 1 == 0)


def _put_finite(text: Bytes, at: int, bits: int, form: Format, scratch: Scratch) -> int:
    digits, point = scratch.digits[:0], 1
    if bits != 0:
        biased = max(bits >> 52, 1)
        digits, point = expand(bits - (biased - 1 << 52), biased - 1075, scratch)
    places, has_exponent, keeps_point = form.precision, form.letter == ord("e"), form.flag == ord("#")
    if form.letter == ord("g"):
        count = max(places, 1)
        digits, point = _round(digits, point, count)
        has_exponent = not -4 < point <= count
        places = max((count if keeps_point else len(digits)) - (1 if has_exponent else point), 0)
    else:
        digits, point = _round(digits, point, places + (1 if has_exponent else point))
    whole = 1 if has_exponent else point
    at = _put_digits(text, at, digits, min(whole - 1, 0), whole)
    if places > 0 or keeps_point:
        at = _put_digits(text, _put(text, at, ord(".")), digits, whole, whole + places)
    if has_exponent:
        at = _put_sign(text, _put(text, at, ord("e")), point < 1, ord("+"))
        at = put_whole(text, at, u64(abs(point - 1)), 2)
    return at


def _put_number(text: Bytes, start: int, bits: U64, form: Format, scratch: Scratch) -> int:
    is_signed, flag, magnitude = form.letter != ord("u"), form.flag, i64(bits & MASK64 >> 1)
    is_negative = is_signed and bits >> 63 != 0
    body = _put_sign(text, start, is_negative, flag if is_signed else 0)
    if form.letter == ord("d") or not is_signed:
        stop = put_whole(text, body, (0 - bits) & MASK64 if is_negative else bits, 1)
    elif form.letter == ord("f") and 0 < form.precision <= 18 and _is_fixed_point(magnitude):
        stop = _put_fixed(text, body, magnitude, form.precision)
    elif magnitude < 0x7FF << 52:
        stop = _put_finite(text, body, magnitude, form, scratch)
    else:
        stop = copy(text, body, _INF, 0, 3) if magnitude == 0x7FF << 52 else copy(text, body, _NAN, 0, 3)
        flag = 0 if flag == ord("0") else flag
    missing = start + form.width - stop
    if missing <= 0:
        return stop
    gap = stop if flag == ord("-") else body if flag == ord("0") else start
    for at in range(stop - 1, gap - 1, -1):
        text[at + missing] = text[at]
    for at in range(gap, gap + missing):
        text[at] = ord("0") if flag == ord("0") else ord(" ")
    return stop + missing


@routine
def print_numbers(numbers: UInt64s, form: Format, scratch: Scratch, offsets: Int64s, text: Bytes) -> int:
    """They are the bits of 64-bit numbers: one for each string, or the two parts of a complex one."""
    at, in_pairs = 0, len(numbers) >= len(offsets)
    offsets[0] = 0
    for index, bits in enumerate(numbers):
        if in_pairs:
            at = _put(text, at, ord(",") if index & 1 else ord("("))
        at = _put_number(text, at, bits, form, scratch)
        if in_pairs and index & 1:
            at = _put(text, at, ord(")"))
        offsets[(index >> in_pairs) + 1] = at
    return at
