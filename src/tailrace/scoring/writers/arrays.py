"""NumPy's .npy and .npz files.

An array's header states its length and the width of its strings, and an archive holds one array after
another. So the rows wait in a temporary file for each column until the last has come.
"""

import tempfile
import zipfile
from contextlib import ExitStack
from typing import IO, BinaryIO

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.strings import unpacked
from tailrace.formats.plain_arrays import storable
from tailrace.scoring.blocks import Column
from tailrace.scoring.writers.writer import Table, Writer, changed_column

_COPY_BYTES = 1 << 22


class _SpooledArray:
    def __init__(self, name: str, file: IO[bytes], first: Array) -> None:
        self._name, self._file, self._dtype, self._row_shape = name, file, first.dtype, first.shape[1:]
        self._parts = self._rows = 0

    def add(self, rows: Array) -> None:
        if rows.shape[1:] != self._row_shape:
            raise changed_column(self._name, "shape")
        if rows.dtype.kind != self._dtype.kind:
            raise changed_column(self._name, "type")
        np.save(self._file, rows)
        self._dtype = np.promote_types(self._dtype, rows.dtype)
        self._parts, self._rows = self._parts + 1, self._rows + len(rows)

    def save(self, stream: IO[bytes]) -> None:
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (self._rows, *self._row_shape)}
        np.lib.format.write_array_header_1_0(stream, header)
        self._file.seek(0)
        step = max(_COPY_BYTES // self._dtype.itemsize, 1)  # One long string widens all the others.
        for _ in range(self._parts):
            part = np.load(self._file).ravel()
            for start in range(0, len(part), step):
                stream.write(part[start : start + step].astype(self._dtype, copy=False).tobytes())


class NpyWriter(Writer):
    """For tables of one column."""

    def __init__(self, stream: BinaryIO, spool_folder: str | None = None) -> None:
        super().__init__(stream)
        self._folder, self._files = spool_folder, ExitStack()
        self._arrays: dict[str, _SpooledArray] = {}

    def write(self, table: Table) -> None:
        for name, column in table.items():
            rows = _dense(name, column)
            if name not in self._arrays:
                file = self._files.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
                self._arrays[name] = _SpooledArray(name, file, rows)
            self._arrays[name].add(rows)

    def finish(self) -> None:
        (only,) = self._arrays.values()
        only.save(self._stream)

    def close(self) -> None:
        self._files.close()


class NpzWriter(NpyWriter):
    def finish(self) -> None:
        with zipfile.ZipFile(self._stream, "w") as archive:
            for name, array in self._arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    array.save(member)


def _dense(name: str, column: Column) -> Array:
    values = unpacked(column.values)
    if (shapes := column.shapes) is not None:
        if (shapes != shapes[:1]).any():
            raise changed_column(name, "shape")
        values = values.reshape(len(shapes), *shapes.max(0, initial=0))
    if column.is_missing is not None and column.is_missing.any():
        if values.dtype.kind not in "Of":
            raise InvalidArgumentError(
                f"column {name!r} has missing values, which an array of {values.dtype} cannot hold",
                fix="write another format, or leave it out with --key",
            )
        values = values.copy()
        values[column.is_missing] = b"" if values.dtype.hasobject else np.nan
    return storable(name, values)
