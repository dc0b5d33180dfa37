"""Parquet files, through pyarrow."""

from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np

from tailrace.core.process.extras import require
from tailrace.core.strings import Strings
from tailrace.scoring import columns
from tailrace.scoring.blocks import Column
from tailrace.scoring.writers.writer import Table, Writer, changed_column

_ROW_GROUP_BYTES = 16 << 20
_ARRAY_BYTES = 1 << 10  # What an array costs besides its values. A slow pipe gives one for each row.


class ParquetWriter(Writer):
    """The first row group settles the types: a column of strings is text if all those in it are UTF-8."""

    def __init__(self, stream: BinaryIO) -> None:
        super().__init__(stream)
        self._parquet = require("pyarrow.parquet", "writing Parquet")
        self._arrow = require("pyarrow")
        self._file: Any = None
        self._waiting: list[Any] = []
        self._waiting_bytes = 0

    def write(self, table: Table) -> None:
        self._waiting.append(self._arrow.table({name: self._array(x) for name, x in table.items()}))
        self._waiting_bytes += self._waiting[-1].nbytes + len(table) * _ARRAY_BYTES
        if self._waiting_bytes >= _ROW_GROUP_BYTES:
            self._write_group()

    def finish(self) -> None:
        if self._waiting:
            self._write_group()
        self._file.close()

    def close(self) -> None:
        if self._file is not None and self._file.is_open:
            # Its footer would make the rows so far look like a whole file, to a reader of a pipe.
            self._sink.is_abandoned = True
            with suppress(OSError):
                self._file.close()

    def _array(self, column: Column) -> Any:
        arrow, values = self._arrow, column.values
        if isinstance(values, Strings):
            buffers = [None, *map(arrow.py_buffer, values.packed())]
            array = arrow.Array.from_buffers(arrow.large_binary(), values.size, buffers).cast(arrow.binary())
            with suppress(arrow.ArrowInvalid):
                array = array.cast(arrow.string())
        else:
            array = arrow.array(values.ravel())
        for splits in reversed(columns.nested_splits(column)):
            array = arrow.ListArray.from_arrays(arrow.array(splits, arrow.int32()), array)
        if column.is_missing is None:
            return array
        return array.take(arrow.array(np.arange(len(array)), mask=column.is_missing))

    def _write_group(self) -> None:
        arrow, tables = self._arrow, self._waiting
        self._waiting, self._waiting_bytes = [], 0
        if self._file is None:
            schema = tables[0].schema
            with suppress(arrow.ArrowException):
                schema = arrow.unify_schemas([x.schema for x in tables], promote_options="permissive")
            self._sink = _Sink(self._stream)
            self._file = self._parquet.ParquetWriter(self._sink, schema)
        self._file.write_table(arrow.concat_tables(map(self._conformed, tables)))

    def _conformed(self, table: Any) -> Any:
        for k, field in enumerate(self._file.schema):
            try:
                table = table.set_column(k, field, table.column(k).cast(field.type))
            except self._arrow.ArrowException:
                raise changed_column(field.name, "type") from None
        return table


class _Sink:
    """As much of a file as pyarrow needs. It never seeks, so a pipe will do."""

    closed = is_abandoned = False

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def write(self, data: bytes) -> None:
        if not self.is_abandoned:
            self._stream.write(data)
