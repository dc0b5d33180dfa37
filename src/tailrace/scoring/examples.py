"""Serialize a tf.Example for each row of some columns."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tailrace.core.routines import U64, Bools, Bytes, Int64s, UInt64s, append, bit_length, routine, u64
from tailrace.core.strings import Packed, Strings
from tailrace.formats import varints
from tailrace.formats.examples import Kind
from tailrace.scoring import columns
from tailrace.scoring.blocks import Column

_FIRST, _SECOND = 0x0A, 0x12  # The tags of those fields, if they have a length.
_LONGEST_VARINT = 10


class _Feature(NamedTuple):
    key: Bytes  # As a field of a map's entry.
    kind: int
    offsets: Int64s  # Row k's values are `data[offsets[k] : offsets[k + 1]]`, as they are on the wire.
    data: Bytes
    is_missing: Bools


def encode_examples(features: Mapping[bytes, Column], rows: int) -> Strings:
    """The values are float32, int64 or strings. A missing value leaves its feature out."""
    encoded = [_feature(key, column, rows) for key, column in features.items()]
    framing = (1 + _LONGEST_VARINT) * (4 * len(encoded) + 1)
    size = sum(len(x.data) + rows * len(x.key) for x in encoded) + rows * framing
    offsets, data = np.zeros(rows + 1, np.int64), np.empty(size, np.uint8)
    _write_examples(data, encoded, offsets)
    return Strings(offsets, data)


def _feature(key: bytes, column: Column, rows: int) -> _Feature:
    values, splits = column.values, columns.row_splits(column)
    if not isinstance(values, Strings) and values.dtype.kind == "f":
        kind, offsets, data = Kind.FLOAT, 4 * splits, values.astype("<f4", copy=False).ravel().view(np.uint8)
    else:
        bounds, extra = np.zeros(values.size + 1, np.int64), values.size * (1 + _LONGEST_VARINT)
        if isinstance(values, Strings):
            kind, data = Kind.BYTES, np.empty(values.nbytes + extra, np.uint8)
            _write_strings(values.packed(), (bounds, data))
        else:
            kind, data = Kind.INT64, np.empty(extra, np.uint8)
            _write_integers(values.ravel().view(np.uint64), (bounds, data))
        offsets, data = bounds[splits], data[: bounds[-1]]
    field = np.frombuffer(varints.encode([_FIRST, len(key)]) + key, np.uint8)
    is_missing = np.zeros(rows, np.bool_) if column.is_missing is None else column.is_missing
    return _Feature(field, int(kind), offsets, data, is_missing)


def _put_varint(data: Bytes, at: int, value: U64) -> int:
    while value >= 0x80:
        data[at] = value & 0x7F | 0x80
        at, value = at + 1, value >> 7
    data[at] = value
    return at + 1


def _put_header(data: Bytes, at: int, tag: int, length: int) -> int:
    data[at] = tag
    return _put_varint(data, at + 1, u64(length))


def _with_header(length: int) -> int:
    return length + (2 if length < 0x80 else 1 + (bit_length(u64(length)) + 6) // 7)


def _list_size(feature: _Feature, row: int) -> int:
    """Numbers are packed into one field, while each string has its own."""
    size = feature.offsets[row + 1] - feature.offsets[row]
    return size if feature.kind == Kind.BYTES or size == 0 else _with_header(size)


def _entry_size(feature: _Feature, list_size: int) -> int:
    return len(feature.key) + _with_header(_with_header(list_size))


@routine
def _write_integers(numbers: UInt64s, out: Packed) -> None:
    offsets, data = out
    for index, number in enumerate(numbers):
        offsets[index + 1] = _put_varint(data, offsets[index], number)


@routine
def _write_strings(texts: Packed, out: Packed) -> None:
    bounds, source = texts
    offsets, data = out
    for index in range(len(bounds) - 1):
        at = _put_header(data, offsets[index], _FIRST, bounds[index + 1] - bounds[index])
        offsets[index + 1] = append(data, at, source, bounds[index], bounds[index + 1])


@routine
def _write_examples(data: Bytes, features: list[_Feature], offsets: Int64s) -> None:
    for row in range(len(offsets) - 1):
        total = 0
        for feature in features:
            if not feature.is_missing[row]:
                total += _with_header(_entry_size(feature, _list_size(feature, row)))
        at = _put_header(data, offsets[row], _FIRST, total)
        for feature in features:
            if feature.is_missing[row]:
                continue
            size, start, stop = _list_size(feature, row), feature.offsets[row], feature.offsets[row + 1]
            at = _put_header(data, at, _FIRST, _entry_size(feature, size))
            at = append(data, at, feature.key, 0, len(feature.key))
            at = _put_header(data, _put_header(data, at, _SECOND, _with_header(size)), feature.kind, size)
            if size > stop - start:
                at = _put_header(data, at, _FIRST, stop - start)
            at = append(data, at, feature.data, start, stop)
        offsets[row + 1] = at
