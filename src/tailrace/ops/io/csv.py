"""Comma-separated records, in TensorFlow's dialect of RFC 4180."""

import re

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, Attr
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, OpError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops.text import string_arrays
from tailrace.ops.text.numerals import parse_numbers


class _Dialect:
    def __init__(self, delimiter: bytes, quotes: bool, selected: tuple[int, ...], width: int) -> None:
        self._delimiter, self._selected, self._width = delimiter, selected, width
        mark, special = re.escape(delimiter), b'\r\n"' if quotes else b"\r\n"
        self._is_ambiguous = delimiter in special
        self._ordinary = bytes(range(256)).translate(None, special + delimiter)
        quoted = rb'"((?:[^"]++|"")*+)"' if quotes else rb"(?!)()"
        self._field = re.compile(rb"(?:%s|([^%s%s]*+))(?:%s|\Z)" % (quoted, mark, special, mark))

    def columns(self, records: list[bytes]) -> list[list[bytes]]:
        """The fields that are wanted, column by column."""
        lines, wanted = b"\n".join([*records, b""]), self._selected or range(self._width)
        width = self._plain_width(records, lines)
        if width > wanted[-1] and (self._selected or width == self._width):
            fields = lines.replace(b"\n", self._delimiter).split(self._delimiter)
            return [fields[column:-1:width] for column in wanted]
        fields = [field for index, record in enumerate(records) for field in self._fields(record, index)]
        return [fields[column :: self._width] for column in range(self._width)]

    def _plain_width(self, records: list[bytes], lines: bytes) -> int:
        """The number of fields in every record, or 0 if that varies or any needs more than splitting."""
        if self._is_ambiguous or not records or not all(records):
            return 0
        marks = lines.translate(None, self._ordinary)
        width = len(marks) // len(records)
        return width if marks == (self._delimiter * (width - 1) + b"\n") * len(records) else 0

    def _fields(self, record: bytes, index: int) -> list[bytes]:
        fields: list[bytes] = []
        at, enough = 0, self._selected[-1] + 1 if self._selected else -1
        while at < len(record) and len(fields) != enough:
            if record[at] in b"\r\n":
                at += 1
            elif match := self._field.match(record, at):
                fields.append(match[2] if match[1] is None else match[1].replace(b'""', b'"'))
                at = match.end()
            else:
                raise InvalidArgumentError(
                    f"field {len(fields)} of record {index} has a stray quote or line break",
                    fix='put the whole field in quotes, and write each quote inside it as ""',
                )
        if record.endswith(self._delimiter):
            fields.append(b"")
        if self._selected:
            fields = [fields[column] for column in self._selected if column < len(fields)]
        if len(fields) != self._width:
            raise InvalidArgumentError(
                f"record {index} has {len(fields)} fields, but {self._width} are expected"
            )
        return fields


def _convert(fields: list[bytes], dtype: DType, default: Array, na_value: bytes) -> Array:
    if default.ndim > 1 or default.size > 1:
        raise InvalidArgumentError(f"the default must be one value or none, not {shapes.show(default.shape)}")
    if all(fields) and not (na_value and na_value in fields):
        return (
            string_arrays.vector_of(fields, len(fields))
            if dtype is dtypes.string
            else parse_numbers(fields, dtype)
        )
    absent = {b"", na_value}
    missing = np.fromiter(map(absent.__contains__, fields), np.bool_, len(fields))
    if not default.size:
        raise InvalidArgumentError(f"record {missing.argmax()} has no value, and there is no default")
    values = np.full(len(fields), default, dtype.numpy)
    values[~missing] = _convert([field for field in fields if field not in absent], dtype, default, b"")
    return values


@op(
    "records: string, record_defaults: OUT_TYPE -> output: OUT_TYPE",
    OUT_TYPE=(INDEX | dtypes.float32 | dtypes.float64 | dtypes.string).list(minimum=1),
    field_delim=",",
    use_quote_delim=True,
    na_value="",
    select_cols=Attr("list(int)", ()),
)
class DecodeCSV:
    @staticmethod
    def shape(records: Static, defaults: list[Static]) -> list[Shape]:
        return [records.shape] * len(defaults)

    @staticmethod
    def kernel(
        OUT_TYPE: tuple[DType, ...],
        field_delim: str,
        use_quote_delim: bool,
        na_value: str,
        select_cols: tuple[int, ...],
    ) -> Kernel:
        if len(delimiter := string_arrays.attr_bytes(field_delim)) != 1:
            raise InvalidArgumentError(f"field_delim must be one byte, but is {field_delim!r}")
        if select_cols and (
            len(select_cols) != len(OUT_TYPE)
            or select_cols[0] < 0
            or list(select_cols) != sorted({*select_cols})
        ):
            raise InvalidArgumentError(
                f"select_cols must be {len(OUT_TYPE)} rising column numbers, but is {list(select_cols)}"
            )
        dialect = _Dialect(delimiter, use_quote_delim, select_cols, len(OUT_TYPE))
        absent = string_arrays.attr_bytes(na_value)

        def decode(records: Array, defaults: list[Array]) -> list[Array]:
            results: list[Array] = []
            columns = dialect.columns(string_arrays.items(records))
            try:
                for fields, dtype, default in zip(columns, OUT_TYPE, defaults, strict=True):
                    results.append(_convert(fields, dtype, default, absent).reshape(records.shape))
            except OpError as error:
                raise error.at(f"field {len(results)}") from None
            return results

        return decode
