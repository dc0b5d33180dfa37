"""UTF-8 to code points, and code points to UTF-8, UTF-16 or UTF-32."""

from tailrace.core.routines import Bytes, Int32s, Int64s, routine
from tailrace.core.strings import Packed

# Decoding never gives a surrogate, so one can stand for a malformed sequence and tell its length.
SURROGATES = 0xD800


def read_character(text: Bytes, at: int) -> tuple[int, int]:
    """The code point and its length. A malformed sequence ends before the first byte that does not fit."""
    lead = text[at]
    if lead < 0x80:
        return lead, 1
    if lead < 0xC2 or lead > 0xF4:
        return SURROGATES + 1, 1
    length = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    # The second byte rules out overlong forms, surrogates and what lies past the last code point.
    low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
    high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
    point = lead & 0x7F >> length
    for k in range(1, length):
        if at + k == len(text) or text[at + k] < low or text[at + k] > high:
            return SURROGATES + k, k
        point, low, high = point << 6 | text[at + k] & 0x3F, 0x80, 0xBF
    return point, length


@routine
def decode_utf8(x: Packed, splits: Int64s, points: Int32s) -> int:
    """Returns how many points there are, which is at most one a byte."""
    offsets, data = x
    count = 0
    splits[0] = 0
    for row in range(len(offsets) - 1):
        text, at = data[offsets[row] : offsets[row + 1]], 0
        while at < len(text):
            point, length = read_character(text, at)
            points[count] = point
            count, at = count + 1, at + length
        splits[row + 1] = count
    return count


def _put_big_endian(data: Bytes, at: int, value: int, length: int) -> int:
    for k in range(length):
        data[at + k] = value >> 8 * (length - 1 - k) & 0xFF
    return at + length


def _put(data: Bytes, at: int, point: int, unit: int) -> int:
    if unit == 2 and point > 0xFFFF:
        return _put_big_endian(data, at, 0xD7C0 + (point >> 10) << 16 | 0xDC00 | point & 0x3FF, 4)
    if unit > 1 or point < 0x80:
        return _put_big_endian(data, at, point, unit)
    length = 2 if point < 0x800 else 3 if point < 0x10000 else 4
    data[at] = 0xF00 >> length & 0xFF | point >> 6 * (length - 1)
    for k in range(1, length):
        data[at + k] = 0x80 | point >> 6 * (length - 1 - k) & 0x3F
    return at + length


@routine
def encode(points: Int32s, splits: Int64s, unit: int, out: Packed) -> None:
    """The points are valid, and take at most 4 bytes each. `unit` is the size of a code unit."""
    offsets, data = out
    at = 0
    offsets[0] = 0
    for row in range(len(splits) - 1):
        for point in points[splits[row] : splits[row + 1]]:
            at = _put(data, at, point, unit)
        offsets[row + 1] = at
