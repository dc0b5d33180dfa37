"""The wire format of Example and SequenceExample records, as functions for routines to call.

They read it as TensorFlow does, which is not quite as the protobuf library does. Unknown fields may come only
at the top, a list has one packed run or none, and a message that claims more bytes than are left gets
those. Only the features that are asked for are decoded.

Positions are within the bytes of all the records. `row` is the number of the record, for errors.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.routines import (
    MASK32,
    MASK64,
    U64,
    Bytes,
    Int32s,
    Int64s,
    UInt32s,
    append,
    i64,
    inlined,
    load16,
    load32,
    load64,
    rare,
    u64,
)
from tailrace.formats import varints

LONGEST_RECORD = 2**31 - 1

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_FIRST, _SECOND = 1 << 3 | _DELIMITED, 2 << 3 | _DELIMITED  # The tags of those fields.
_ODD, _SHORT_KEY = 0x9E3779B97F4A7C15, 16
_ONE_INTEGER, _ONE_FLOAT = 1 << 3 | _VARINT, 1 << 3 | _FIXED32


class Kind(IntEnum):
    """The field of a Feature that has its values. Each is given as its tag."""

    BYTES = 1 << 3 | _DELIMITED
    FLOAT = 2 << 3 | _DELIMITED
    INT64 = 3 << 3 | _DELIMITED


KINDS: dict[DType, Kind] = {dtypes.string: Kind.BYTES, dtypes.float32: Kind.FLOAT, dtypes.int64: Kind.INT64}


def encode_feature(kind: Kind, values: Array) -> bytes:
    def field(tag: int, contents: bytes) -> bytes:
        return varints.encode([tag, len(contents)]) + contents

    if kind == Kind.BYTES:
        return field(kind, b"".join(field(_FIRST, text) for text in values.flat))
    if kind == Kind.FLOAT:
        return field(kind, field(_FIRST, values.astype("<f4").tobytes()))
    return field(kind, field(_FIRST, varints.encode(values.astype(np.uint64).ravel().tolist())))


class Key(NamedTuple):
    text: bytes
    is_list: bool
    keeps_earlier: bool  # An entry of no kind does not replace an earlier one.


class KeyTable(NamedTuple):
    """A hash table of the keys to look for. Each has a slot, which is its place among them."""

    # A cell has a key's length above its map's tag, or 0 if free; its head and its tail, which are all of a
    # short key; and its start in `text` above its slot.
    cells: Int64s
    text: Bytes
    keeps_earlier: Bytes


def key_table(keys: Sequence[Key]) -> KeyTable:
    cells, start = np.zeros((4 << len(keys).bit_length(), 4), np.int64), 0
    for slot, key in enumerate(keys):
        head, tail, code = _digest(key.text, 0, size := len(key.text))
        cell = code % len(cells)
        while cells[cell, 0]:
            cell = (cell + 1) % len(cells)
        cells[cell] = size << 8 | (_SECOND if key.is_list else _FIRST), head, tail, start << 32 | slot
        start += size
    text = np.frombuffer(b"".join(key.text for key in keys), np.uint8)
    return KeyTable(cells.ravel(), text, np.array([key.keeps_earlier for key in keys], np.uint8))


def _digest(data: Bytes, start: int, stop: int) -> tuple[int, int, int]:
    """The first and the last bytes of a key, and its hash."""
    head: U64 = 0
    tail: U64 = 0
    if stop - start >= 8:
        head, tail = load64(data, start), load64(data, stop - 8)
    elif stop - start >= 4:
        head = u64(load32(data, start) << 32 | load32(data, stop - 4))
    elif start < stop:
        head = u64(data[start] << 16 | data[start + stop >> 1] << 8 | data[stop - 1])
    mixed = u64(head * _ODD + tail)
    if stop - start > _SHORT_KEY:
        for at in range(start + 8, stop - 8, 8):
            mixed = u64((mixed ^ mixed >> 32) * _ODD + load64(data, at))
    return i64(head), i64(tail), i64(u64((mixed ^ mixed >> 32) * _ODD) >> 32)


def _slot_of(keys: KeyTable, tag: int, data: Bytes, start: int, stop: int) -> int:
    """Or -1."""
    head, tail, code = _digest(data, start, stop)
    cells, mask, size = keys.cells, i64(len(keys.cells) - 4), stop - start
    at = code << 2 & mask
    while (form := cells[at]) != 0:
        if form == i64(size << 8 | tag) and cells[at | 1] == head and cells[at | 2] == tail:
            place = cells[at | 3]
            if size <= _SHORT_KEY or keys.text[place >> 32 :][:size] == data[start:stop]:
                return place & MASK32
        at = at + 4 & mask
    return -1


def _damaged(row: int) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"record {row} is not a valid Example: it is truncated, damaged or something else",
        fix="compare its size with the original's, and copy or export it again",
    )


def _varint(data: Bytes, at: int, stop: int, row: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value: U64 = 0
    for place in range(at, min(at + 10, stop)):
        value |= ((data[place] & 0x7F) << 7 * (place - at)) & MASK64
        if data[place] < 0x80:
            return i64(value), place + 1
    raise _damaged(row)


@inlined
def _claimed(data: Bytes, at: int, stop: int, row: int) -> tuple[int, int]:
    """The start and stop of what follows a length, which may run past the end."""
    if at < stop and (length := data[at]) < 0x80:
        return at + 1, at + 1 + length
    length, at = _varint(data, at, stop, row)
    return at, at + (length & MASK32)


@inlined
def message(data: Bytes, at: int, stop: int, row: int) -> tuple[int, int]:
    """The start and stop of the message whose length is at this position."""
    start, end = _claimed(data, at, stop, row)
    return start, min(end, stop)


@inlined
def _string(data: Bytes, at: int, stop: int, row: int) -> tuple[int, int]:
    """Like `message`, but all of it must be there."""
    start, end = _claimed(data, at, stop, row)
    if end > stop:
        raise _damaged(row)
    return start, end


def _after_tag(data: Bytes, at: int, tag: int, row: int) -> int:
    if data[at] != tag:
        raise _damaged(row)
    return at + 1


def _skip_field(data: Bytes, at: int, stop: int, row: int) -> int:
    tag, at = _varint(data, at, stop, row)
    if tag & 7 == _VARINT:
        return _varint(data, at, stop, row)[1]
    if tag & 7 == _DELIMITED:
        return message(data, at, stop, row)[1]
    at += 8 if tag & 7 == _FIXED64 else 4
    if at > stop or (tag & 7 != _FIXED64 and tag & 7 != _FIXED32):
        raise _damaged(row)
    return at


def locate(record: Bytes, row: int, keys: KeyTable, has_lists: bool, places: Int32s) -> None:
    """For each key that the record has, put in its slot where the length of its last value is."""
    at, stop = 0, len(record)
    if stop > LONGEST_RECORD:
        raise _damaged(row)
    while at < stop:
        tag = record[at]
        if tag != _FIRST and not (has_lists and tag == _SECOND):
            at = _skip_field(record, at, stop, row)
            continue
        at, map_stop = message(record, at + 1, stop, row)
        while at < map_stop:
            key_start, key_stop, place, at = _entry(record, at, map_stop, row)
            slot = _slot_of(keys, tag, record, key_start, key_stop)
            if slot >= 0 and not (record[place] == 0 and keys.keeps_earlier[slot] != 0):
                places[slot] = place


def _entry(data: Bytes, at: int, stop: int, row: int) -> tuple[int, int, int, int]:
    """The start and stop of a map entry's key, where the length of its value is, and its own stop."""
    # Mostly the key comes first, and each of the three lengths is one byte.
    if at + 6 <= stop and (word := load32(data, at)) & 0x80FF80FF == _FIRST << 16 | _FIRST:
        middle, end = at + 4 + (word >> 24), at + 2 + (word >> 8 & 0xFF)
        if middle + 2 <= end <= stop and load16(data, middle) == end - middle - 2 << 8 | _SECOND:
            return at + 4, middle, middle + 1, end
    return _any_entry(data, at, stop, row)


@rare
def _any_entry(data: Bytes, at: int, stop: int, row: int) -> tuple[int, int, int, int]:
    at, stop = message(data, _after_tag(data, at, _FIRST, row), stop, row)
    start, middle = _string(data, at + 1, stop, row)
    later, end = _string(data, middle + 1, stop, row)
    if end == stop and data[at] == _FIRST and data[middle] == _SECOND:
        return start, middle, middle + 1, stop
    if end == stop and data[at] == _SECOND and data[middle] == _FIRST:
        return later, end, at + 1, stop
    raise _damaged(row)


def next_step(data: Bytes, at: int, stop: int, row: int) -> tuple[int, int]:
    """The start and stop of the next Feature in a FeatureList."""
    start, stop = message(data, _after_tag(data, at, _FIRST, row), stop, row)
    if start < stop and message(data, start + 1, stop, row)[1] != stop:
        raise _damaged(row)
    return start, stop


@inlined
def _values(data: Bytes, start: int, stop: int, row: int) -> tuple[int, int, bool]:
    """Where the values of a Feature that has a kind start and stop, and whether they are packed numbers."""
    # Mostly the list is one field, and both lengths are one byte.
    if 4 <= (size := stop - start) < 0x82:
        word = load32(data, start)
        if word >> 8 == i64(size - 2 | _FIRST << 8 | size - 4 << 16) and word & 0xFF != Kind.BYTES:
            return start + 4, stop, True
    at, stop = message(data, start + 1, stop, row)
    if at == stop or data[start] == Kind.BYTES or data[at] != _FIRST:
        return at, stop, False
    if data[start] == Kind.INT64:
        at, stop = message(data, at + 1, stop, row)
    else:
        at, stop = _string(data, at + 1, stop, row)
    return at, stop, True


def measure_feature(data: Bytes, start: int, stop: int, row: int) -> tuple[int, int]:
    """Check a Feature that has a kind, and count its values and the bytes in its strings."""
    kind, count, size = data[start], 0, 0
    at, stop, is_packed = _values(data, start, stop, row)
    if kind == Kind.FLOAT and is_packed:
        return (stop - at) >> 2, 0
    while at < stop:
        if kind == Kind.BYTES:
            first, at = _string(data, _after_tag(data, at, _FIRST, row), stop, row)
            size += at - first
        elif kind == Kind.INT64:
            at = _varint(data, at if is_packed else _after_tag(data, at, _ONE_INTEGER, row), stop, row)[1]
        else:
            at = _after_tag(data, at, _ONE_FLOAT, row) + 4
        count += 1
    if at > stop:
        raise _damaged(row)
    return count, size


class Values(NamedTuple):
    """Where a feature's values go. It uses only the arrays for its kind."""

    floats: UInt32s  # As bits, which keeps those of a NaN.
    integers: Int64s  # Or the offsets of strings.
    text: Bytes


@inlined
def copy_feature(data: Bytes, start: int, stop: int, target: Values, count: int) -> int:
    """Put the values of a Feature that has been measured after `count` others. Returns the new count."""
    if start == stop:
        return count
    kind = data[start]
    at, stop, is_packed = _values(data, start, stop, 0)
    tag_size = 0 if is_packed else 1
    if kind == Kind.FLOAT:
        while at + tag_size + 4 <= stop:
            target.floats[count] = load32(data, at + tag_size)
            at, count = at + tag_size + 4, count + 1
    elif kind == Kind.INT64:
        while at < stop:
            value, at = _varint(data, at + tag_size, stop, 0)
            target.integers[count] = value
            count += 1
    else:
        size = target.integers[count]
        while at < stop:
            first, at = _string(data, at + 1, stop, 0)
            size = append(target.text, size, data, first, at)
            count += 1
            target.integers[count] = size
    return count
