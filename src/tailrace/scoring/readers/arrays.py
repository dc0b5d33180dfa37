"""NumPy's .npy and .npz files, whose first axis counts the rows. They are never loaded whole."""

import math
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.core.errors import DataLossError, InvalidArgumentError, OpError
from tailrace.core.strings import Strings
from tailrace.scoring.blocks import Block, Field, Origin
from tailrace.scoring.readers import conversion
from tailrace.scoring.readers.options import ReadOptions
from tailrace.scoring.readers.source import CHUNK_BYTES, CHUNK_ROWS, Chunk, ColumnType, Parser, Source
from tailrace.scoring.readers.text import too_long

_VALUE = "value"
_TRANSPOSED_BYTES = 1 << 25  # of a chunk that takes a read for each element of a row
_DAMAGE = (ValueError, EOFError, SyntaxError, TokenError, NotImplementedError, zipfile.BadZipFile, zlib.error)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OpError as error:
        raise error.at(name) from None
    except (*_DAMAGE, RuntimeError) as error:
        raise DataLossError(
            f"this is not a whole NumPy file: {error}", fix="save it again with numpy.save or numpy.savez"
        ).at(name) from None


class _Stored:
    """One array, in a stream that stands at its header."""

    def __init__(self, stream: IO[bytes]) -> None:
        headers: Any = np.lib.format
        is_first = headers.read_magic(stream) == (1, 0)
        read_header = headers.read_array_header_1_0 if is_first else headers.read_array_header_2_0
        self.shape, is_fortran, self.dtype = read_header(stream)
        if min(self.shape, default=0) < 0:
            raise ValueError(f"its shape is {self.shape}")
        self.is_transposed = is_fortran and sum(length > 1 for length in self.shape) > 1
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._stream, self._start = stream, stream.tell() if stream.seekable() else 0

    def columns(self, name: str) -> dict[str, tuple[str | None, ColumnType]]:
        """The members of a structured array are columns."""
        if not self.dtype.names:
            return {name: (None, self._type(self.dtype))}
        return {member: (member, self._type(self.dtype[member])) for member in self.dtype.names}

    def _type(self, dtype: np.dtype[Any]) -> ColumnType:
        base = dtype.base.newbyteorder("=")
        known = dtypes.string if base.kind in "SUMm" else dtypes.BY_NAME.get(base.name)
        return ColumnType(known, (*self.shape[1:], *dtype.shape))

    def check(self, limit: int) -> None:
        if self.dtype.hasobject:
            raise InvalidArgumentError(
                "the array holds Python objects, and reading those could run any code",
                fix="save numbers, or text converted by .astype(str)",
            )
        if not self.row_bytes:
            raise InvalidArgumentError(f"the rows of an array of shape {self.shape} are empty")
        if self.row_bytes > limit:
            raise too_long("a row", limit)
        if self.is_transposed and not self._stream.seekable():
            raise InvalidArgumentError(
                "the array is in Fortran order, which cannot be read from a pipe or a .gz file",
                fix="give the plain file, or save numpy.ascontiguousarray(array)",
            )

    def rows(self, start: int, count: int) -> Array:
        """They must be read in order."""
        if not self.is_transposed:
            return np.frombuffer(self._read(count * self.row_bytes), self.dtype).reshape(-1, *self.shape[1:])
        size, parts = self.dtype.itemsize, []
        for element in range(self.row_bytes // size):
            self._stream.seek(self._start + (element * self.shape[0] + start) * size)
            parts.append(self._read(count * size))
        return np.frombuffer(b"".join(parts), self.dtype).reshape((count, *self.shape[1:]), order="F").copy()

    def _read(self, size: int) -> bytes:
        if len(data := self._stream.read(size)) < size:
            raise EOFError("it ends before its last row")
        return data


class ArraySource(Source):
    def __init__(
        self, name: str, format: str, open: Callable[[ExitStack], IO[bytes]], options: ReadOptions
    ) -> None:
        self.format, self.origin, self._limit = format, Origin(name, "row"), options.max_row_bytes
        with ExitStack() as stack, _reading(name):
            stream = open(stack)
            if format == "npy":
                arrays = {_VALUE: _Stored(stream)}
            else:
                archive = stack.enter_context(zipfile.ZipFile(stream))
                members = {x.removesuffix(".npy"): x for x in archive.namelist() if x.endswith(".npy")}
                arrays = {key: _Stored(stack.enter_context(archive.open(x))) for key, x in members.items()}
            self._places: dict[str, tuple[_Stored, str | None]] = {}
            self.columns = {}
            for key, array in arrays.items():
                for column, (member, kind) in array.columns(key).items() if array.shape else ():
                    self._places[column], self.columns[column] = (array, member), kind
            if not self.columns:
                raise InvalidArgumentError("the file has no array with rows")
            self._stack = stack.pop_all()
        self.main_column = next(iter(self.columns)) if len(self.columns) == 1 else None

    def close(self) -> None:
        self._stack.close()

    def chunks(self, fields: Sequence[Field]) -> Iterator[Chunk]:
        places = {name: self._places[name] for name in self.typed_columns(fields).values()}
        arrays = list(dict.fromkeys(array for array, _ in (places or self._places).values()))
        with _reading(self.origin.name):
            if len({array.shape[0] for array in arrays}) > 1:
                counts = ", ".join(f"{name!r} has {array.shape[0]}" for name, (array, _) in places.items())
                raise InvalidArgumentError(
                    f"the arrays differ in their numbers of rows: {counts}",
                    fix="if some are not needed, leave them out of the keys with --key or --no-keys",
                )
            budget = _TRANSPOSED_BYTES if any(array.is_transposed for array in arrays) else CHUNK_BYTES
            total, step = arrays[0].shape[0], max(budget // sum(array.row_bytes for array in arrays), 1)
            for start in range(0, total, step):
                count = min(step, total - start)
                read = {array: array.rows(start, count) for array in arrays}
                for at in range(0, count, CHUNK_ROWS):
                    stop = min(at + CHUNK_ROWS, count)
                    data = {
                        name: (read[array][member] if member else read[array])[at:stop]
                        for name, (array, member) in places.items()
                    }
                    yield Chunk((stop - at, data), start + at + 1, (start + stop) / total)

    def parser(self, fields: Sequence[Field]) -> Parser:
        with _reading(self.origin.name):
            for name in {name for field in fields for name in self.columns_of(field)}:
                self._places[name][0].check(self._limit)
        return partial(_parse, self.origin, list(fields), self.typed_columns(fields))


def _highest_code(texts: Array) -> int:
    return int(np.frombuffer(texts.tobytes(), f"{texts.dtype.byteorder}u4").max(initial=0))


def _parse(origin: Origin, fields: list[Field], names: dict[str, str], chunk: Chunk) -> Block:
    rows, arrays = chunk.data

    def read(field: Field) -> conversion.Reading:
        if field.name not in names:
            return conversion.absent(field, rows)
        array = arrays[names[field.name]]
        if array.dtype.kind == "U" and _highest_code(array) > sys.maxunicode:
            raise DataLossError(f"the text of {field.name!r} is damaged").at(origin.name)
        if array.dtype.kind in "UMm":
            array = np.strings.encode(array.astype(str), "utf-8", "backslashreplace")
        array = np.ascontiguousarray(
            array, object if array.dtype.kind == "S" else array.dtype.newbyteorder("=")
        )
        if field.dtype is None and array.size != rows:
            return conversion.listed_keys(array)
        values = Strings.of(array) if array.dtype.hasobject else array
        return conversion.converted(field, conversion.evenly_shaped(field, values))

    readings = [conversion.read_field(field, read) for field in fields]
    return conversion.block_of(origin, np.arange(rows) + chunk.place, fields, readings)
