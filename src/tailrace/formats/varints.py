"""Base-128 integers, which several of the formats use outside any protocol buffer."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.errors import DataLossError

_FEW = 32  # Up to this many, a loop is quicker than NumPy.


def read(data: bytes, at: int) -> tuple[int, int]:
    """The integer that starts at a position, and the position after it."""
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise DataLossError("a stored length or offset is cut short or malformed")


def read_many(data: bytes, at: int, count: int) -> tuple[list[int], int]:
    values = []
    for _ in range(count):
        value, at = read(data, at)
        values.append(value)
    return values, at


def split(data: bytes, at: int, lengths: list[int]) -> list[bytes]:
    """Cut the rest of the data into strings of these lengths, which must use it up."""
    if at + sum(lengths) != len(data):
        raise DataLossError(f"the strings should take {sum(lengths)} bytes, but {len(data) - at} are stored")
    return [data[start:stop] for start, stop in pairwise(accumulate(lengths, initial=at))]


def encode(values: Iterable[int]) -> bytes:
    data = bytearray()
    for value in values:
        while value >= 0x80:
            data.append(value & 0x7F | 0x80)
            value >>= 7
        data.append(value)
    return bytes(data)


def encode_array(values: Array) -> bytes:
    """Integers of any dtype, in row order. A negative one takes ten bytes, as in a protocol buffer."""
    rest = values.astype(np.uint64, order="C").ravel()
    if len(rest) <= _FEW:
        return encode(rest.tolist())
    width = max(1, (int(rest.max()).bit_length() + 6) // 7)
    digits, is_needed = np.empty((len(rest), width), np.uint8), np.ones((len(rest), width), np.bool_)
    for place in range(width - 1):
        low = rest.astype(np.uint8)
        rest >>= 7
        is_needed[:, place + 1] = has_more = rest != 0
        digits[:, place] = low | has_more.view(np.uint8) * 0x80
    digits[:, -1] = rest
    return digits[is_needed].tobytes()


def field_head(number: int, length: int) -> bytes:
    """What comes before the contents of a protocol buffer's string, message or packed list."""
    return encode((number << 3 | 2, length))
