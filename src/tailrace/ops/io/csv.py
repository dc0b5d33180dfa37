"""The op that reads comma-separated records. `csv_fields` has its routines."""

import math
from functools import partial
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, Attr
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.strings import Strings
from tailrace.ops.io.csv_fields import STRING, Column, Dialect, copy_strings, read_records
from tailrace.ops.text.decimals import new_scratch
from tailrace.ops.text.number_reading import NUMBER_OF
from tailrace.ops.text.string_arrays import attr_bytes, check_room

COLUMN_TYPES = (INDEX | dtypes.float32 | dtypes.float64 | dtypes.string).list(minimum=1)
_NO_NUMBERS, _NO_STRINGS = np.empty(0, np.uint8), np.empty(0, np.int64)


def dialect_of(attrs: Attrs) -> Dialect:
    types, selected, has_quotes = attrs["OUT_TYPE"], attrs["select_cols"], attrs["use_quote_delim"]
    if len(delimiter := attr_bytes(attrs["field_delim"])) != 1:
        raise InvalidArgumentError(f"field_delim must be one byte, but is {attrs['field_delim']!r}")
    if selected and (len(selected) != len(types) or selected[0] < 0 or list(selected) != sorted({*selected})):
        raise InvalidArgumentError(
            f"select_cols must be {len(types)} rising column numbers, but is {list(selected)}"
        )
    missing = attr_bytes(attrs["na_value"])
    special = delimiter + (b'\r\n"' if has_quotes else b"\r\n")
    return Dialect(
        delimiter[0],
        has_quotes,
        bytes(byte in special for byte in range(256)),
        missing,
        missing.replace(b'"', b'""'),
        np.array(selected, np.int64),
        np.array([NUMBER_OF.get(dtype, STRING) for dtype in types], np.int64),
    )


def default_bytes(index: int, dtype: DType, default: Any) -> bytes:
    if default.ndim > 1 or default.size > 1:
        problem = f"the default must be one value or none, not {shapes.show(default.shape)}"
        raise InvalidArgumentError(problem).at(f"field {index}")
    return default.tobytes() if dtype is not dtypes.string else default.item() if default.size else b""


def _new_column(index: int, dtype: DType, default: Any, rows: int) -> Column:
    text = default_bytes(index, dtype, default)
    if dtype is not dtypes.string:
        numbers = np.empty(rows * dtype.size, np.uint8)
        return Column(default.size == 1, text, numbers, _NO_STRINGS, _NO_STRINGS)
    return Column(
        default.size == 1, text, _NO_NUMBERS, np.zeros(rows + 1, np.int64), np.empty(rows, np.int64)
    )


def new_columns(types: tuple[DType, ...], defaults: list[Any], rows: int) -> list[Column]:
    return [_new_column(index, types[index], x, rows) for index, x in enumerate(defaults)]


def values_in(column: Column, dtype: DType, data: Any, shape: tuple[int, ...]) -> Any:
    """Those of its first rows, which fill this shape."""
    if dtype is not dtypes.string:
        return np.ndarray(shape, dtype.numpy, column.numbers)
    rows = math.prod(shape)
    column = column._replace(offsets=column.offsets[: rows + 1], sources=column.sources[:rows])
    check_room(size := column.offsets.item(-1), "a column's strings")
    copy_strings(data, column, text := np.empty(size, np.uint8))
    return Strings(column.offsets, text, shape)


def _decode(dialect: Dialect, types: tuple[DType, ...], records: Strings, defaults: list[Any]) -> list[Any]:
    (offsets, data), columns = records.packed(), new_columns(types, defaults, records.size)
    read_records(data, offsets, dialect, columns, np.empty(3 * len(columns), np.int64), new_scratch())
    return [
        values_in(column, dtype, data, records.shape) for column, dtype in zip(columns, types, strict=True)
    ]


@op(
    "records: string, record_defaults: OUT_TYPE -> output: OUT_TYPE",
    OUT_TYPE=COLUMN_TYPES,
    field_delim=",",
    use_quote_delim=True,
    na_value="",
    select_cols=Attr("list(int)", ()),
)
class DecodeCSV:
    takes_packed = True

    @staticmethod
    def shape(records: Static, defaults: list[Static]) -> list[Shape]:
        return [records.shape] * len(defaults)

    @staticmethod
    def kernel(attrs: Attrs) -> Kernel:
        return partial(_decode, dialect_of(attrs), attrs["OUT_TYPE"])
