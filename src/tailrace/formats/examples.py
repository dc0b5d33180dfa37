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
    copy,
    i64,
    inlined,
    load32,
    load64,
)
from tailrace.formats import varints

LONGEST_RECORD = 2**31 - 1

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_FIRST, _SECOND = 1 << 3 | _DELIMITED, 2 << 3 | _DELIMITED  # The tags of those fields.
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

    cells: Int64s  # Each has a key's start and stop in `text`, its map's tag or 0 if free, and its slot.
    text: Bytes
    keeps_earlier: Bytes


def key_table(keys: Sequence[Key]) -> KeyTable:
    cells, start = np.zeros((4 << len(keys).bit_length(), 4), np.int64), 0
    for slot, key in enumerate(keys):
        cell = _hash(key.text, 0, len(key.text)) % len(cells)
        while cells[cell, 2]:
            cell = (cell + 1) % len(cells)
        cells[cell] = start, start + len(key.text), _SECOND if key.is_list else _FIRST, slot
        start += len(key.text)
    text = np.frombuffer(b"".join(key.text for key in keys), np.uint8)
    return KeyTable(cells.ravel(), text, np.array([key.keeps_earlier for key in keys], np.uint8))


def _hash(data: Bytes, start: int, stop: int) -> int:
    mixed: U64 = 0
    if stop - start < 8:
        for at in range(start, stop):
            mixed = (mixed << 8 | data[at]) & MASK64
    else:
        mixed = load64(data, stop - 8)
        for at in range(start, stop - 8, 8):
            mixed = ((mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15 + load64(data, at)) & MASK64
    mixed = ((mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15) & MASK64
    return i64(mixed >> 32)


def _slot_of(keys: KeyTable, tag: int, data: Bytes, start: int, stop: int) -> int:
    """Or -1."""
    cells, mask = keys.cells, len(keys.cells) - 1
    at = _hash(data, start, stop) << 2 & mask
    while cells[at + 2] != 0:
        if cells[at + 2] == tag and keys.text[cells[at] : cells[at + 1]] == data[start:stop]:
            return cells[at + 3]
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
            at, entry_stop = message(record, _after_tag(record, at, _FIRST, row), map_stop, row)
            key_start, key_stop, place = _entry(record, at, entry_stop, row)
            slot = _slot_of(keys, tag, record, key_start, key_stop)
            if slot >= 0 and not (record[place] == 0 and keys.keeps_earlier[slot] != 0):
                places[slot] = place
            at = entry_stop


def _entry(data: Bytes, at: int, stop: int, row: int) -> tuple[int, int, int]:
    """The start and stop of a map entry's key, and where the length of its value is. Either may be first."""
    start, middle = _string(data, at + 1, stop, row)
    later, end = _string(data, middle + 1, stop, row)
    if end == stop and data[at] == _FIRST and data[middle] == _SECOND:
        return start, middle, middle + 1
    if end == stop and data[at] == _SECOND and data[middle] == _FIRST:
        return later, end, at + 1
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
            size = copy(target.text, size, data, first, at)
            count += 1
            target.integers[count] = size
    return count
