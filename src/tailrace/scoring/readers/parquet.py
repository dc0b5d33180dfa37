"""Parquet files, of which only the columns that are needed are read. A list is a value with a shape."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.core.errors import DataLossError, InvalidArgumentError
from tailrace.core.process import extras
from tailrace.core.strings import Strings
from tailrace.scoring.blocks import Block, Field, Origin, Values, strings_of
from tailrace.scoring.readers import conversion
from tailrace.scoring.readers.conversion import MISSING, Problems, Reading
from tailrace.scoring.readers.source import CHUNK_BYTES, Chunk, ColumnType, Parser, Source, repeated_column

_SAMPLE_ROWS, _MOST_ROWS = 64, 1 << 13
_AGAIN = "write or copy it again"


def _arrow(module: str = "pyarrow") -> Any:
    return extras.require(module, "reading Parquet")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    arrow = _arrow()
    try:
        yield
    except (arrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise DataLossError(f"this cannot be read as Parquet: {error}", fix=_AGAIN).at(name) from None


def _is_list(kind: Any) -> bool:
    types = _arrow().types
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def _type_of(kind: Any) -> ColumnType:
    types, shape = _arrow().types, []
    kind = getattr(kind, "storage_type", kind)
    while _is_list(kind):
        shape.append(getattr(kind, "list_size", None))
        kind = kind.value_type
    kind = kind.value_type if types.is_dictionary(kind) else kind
    if types.is_nested(kind) or types.is_null(kind):
        return ColumnType()
    if types.is_decimal(kind):
        return ColumnType(dtypes.float64, tuple(shape))
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    return ColumnType(
        dtypes.as_dtype(str(kind).replace("halffloat", "half")) if is_number else dtypes.string, tuple(shape)
    )


def _index_columns(schema: Any) -> tuple[str, ...]:
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        return tuple(name for name in schema.pandas_metadata["index_columns"] if isinstance(name, str))
    return ()


def _decoded_bytes(batch: Any) -> int:
    is_coded = _arrow().types.is_dictionary
    return sum((x.dictionary_decode() if is_coded(x.type) else x).nbytes for x in batch.columns)


class ParquetSource(Source):
    format = "parquet"

    def __init__(self, name: str, open: Callable[[ExitStack], IO[bytes]]) -> None:
        self.origin = Origin(name, "row")
        with ExitStack() as stack, _reading(name):
            reader = _arrow("pyarrow.parquet").ParquetFile
            self._file = stack.enter_context(reader(open(stack), buffer_size=CHUNK_BYTES, pre_buffer=False))
            self.columns = {column.name: _type_of(column.type) for column in self._file.schema_arrow}
            self._types = {column.name: column.type for column in self._file.schema_arrow}
            self._roots: dict[str, str] = {}  # Of the members of structs that have been asked for.
            self.row_labels = _index_columns(self._file.schema_arrow)
            self._stack = stack.pop_all()

    def _member_type(self, path: list[str]) -> ColumnType | None:
        kind = self._types.get(path[0])
        for name in path[1:]:
            if kind is None or not _arrow().types.is_struct(kind) or kind.get_field_index(name) < 0:
                return None
            kind = kind.field(name).type
        self._types[".".join(path)], self._roots[".".join(path)] = kind, path[0]
        return _type_of(kind)

    def close(self) -> None:
        self._stack.close()

    def chunks(self, fields: Sequence[Field]) -> Iterator[Chunk]:
        names, place = list({self._roots.get(x, x): None for own in fields for x in self.columns_of(own)}), 1
        with _reading(self.origin.name):
            batches = partial(self._file.iter_batches, columns=names, use_threads=False)
            # The sizes that the file states are those of encoded values, which may be far smaller.
            if (sample := next(batches(_SAMPLE_ROWS), None)) is None:
                return
            rows = min(max(CHUNK_BYTES * sample.num_rows // max(_decoded_bytes(sample), 1), 1), _MOST_ROWS)
            total = self._file.metadata.num_rows
            for group in range(self._file.num_row_groups):
                for batch in batches(rows, [group]):
                    yield Chunk(batch, place, min((place - 1 + batch.num_rows) / max(total, 1), 1.0))
                    place += batch.num_rows
        if place - 1 != total:
            raise DataLossError(f"it has {place - 1} of its {total} rows", fix=_AGAIN).at(self.origin.name)

    def parser(self, fields: Sequence[Field]) -> Parser:
        names = {}
        for field in fields:
            for name, column in zip(field.parts or [field.name], self.columns_of(field), strict=False):
                if self._file.schema_arrow.get_field_index(self._roots.get(column, column)) < 0:
                    raise repeated_column(column).at(self.origin.name)
                names[name], kind = column, self._types[column]
                if field.dtype and not _arrow().types.is_null(kind):
                    stored = self.columns[column].dtype
                    # A code, such as that of a district, has only one way to be written.
                    if not (stored and stored.is_integer and field.dtype is dtypes.string):
                        self.check_type(column, field)
        return partial(_parse, self.origin, list(fields), names)


def _parse(origin: Origin, fields: list[Field], names: dict[str, str], chunk: Chunk) -> Block:
    def read(field: Field) -> Reading:
        if field.name not in names or _arrow().types.is_null(
            (array := _column(batch, names[field.name])).type
        ):
            return conversion.absent(field, batch.num_rows)
        return conversion.converted(field, _read(field, getattr(array, "storage", array)))

    batch = chunk.data
    with _reading(origin.name):
        readings = [conversion.read_field(field, read) for field in fields]
    return conversion.block_of(origin, np.arange(batch.num_rows) + chunk.place, fields, readings)


def _column(batch: Any, name: str) -> Any:
    if name in batch.schema.names:
        return batch[name]
    root, *path = name.split(".")
    return _arrow("pyarrow.compute").struct_field(batch[root], path)


def _nulls(array: Any) -> Array | None:
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None


def _flat(field: Field, array: Any) -> Values:
    """Dates and the like are text, as is a decimal key."""
    arrow = _arrow()
    array = array.dictionary_decode() if arrow.types.is_dictionary(array.type) else array
    if arrow.types.is_decimal(array.type):  # Arrow's own cast to a float does not round correctly.
        array = array.cast(arrow.string())
        array = array.cast(arrow.float64()) if field.dtype else array
    if (
        dtype := _type_of(array.type).dtype or dtypes.string
    ) is not dtypes.string and field.dtype is not dtypes.string:
        if array.null_count:
            array = array.fill_null(arrow.scalar(dtype.scalar(0), array.type))
        return array.to_numpy(zero_copy_only=False)
    if "binary" not in str(array.type):
        array = array.cast(arrow.large_string())
    array = array.cast(arrow.large_binary())
    _, bounds, data = array.buffers()
    if not len(array):
        return strings_of([])
    offsets = np.frombuffer(bounds, np.int64)[array.offset : array.offset + len(array) + 1]
    return Strings(offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] :])


def _read(field: Field, array: Any) -> Reading:
    is_missing = _nulls(array)
    if field.dtype is None and _arrow().types.is_nested(array.type):
        texts = [json.dumps(x, ensure_ascii=False, default=str).encode() for x in array.to_pylist()]
        column = conversion.evenly_shaped(field, strings_of(texts), is_missing).column
        return Reading(column._replace(is_literal=np.ones(len(array), np.bool_)), {})
    if not _is_list(array.type):
        return conversion.evenly_shaped(field, _flat(field, array), is_missing)
    rows, compute, lengths = len(array), _arrow("pyarrow.compute"), []
    owners, is_uneven = np.arange(rows), np.zeros(rows, np.bool_)
    while _is_list(array.type):
        counts = compute.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
        lengths.append(own := np.zeros(rows, np.int64))
        own[owners] = counts
        is_uneven[owners[own[owners] != counts]] = True
        array, owners = array.flatten(), owners.repeat(counts)
        if (nulls := _nulls(array)) is not None:
            is_uneven[owners[nulls]] = True
    table = np.stack(lengths, axis=1)
    table[is_uneven] = 1
    table[is_uneven, 0] = np.bincount(owners, minlength=rows)[is_uneven]
    if (table == table[:1]).all():
        found, kinds = table[:1], np.zeros(rows, np.int64)
    else:
        found, kinds = np.unique(table, axis=0, return_inverse=True)
    if is_missing is not None:
        kinds[is_missing] = MISSING
    column, problems = conversion.shaped(field, _flat(field, array), list(map(tuple, found.tolist())), kinds)
    uneven: Problems = {
        row: InvalidArgumentError("the list has a null in it, or lists of different lengths")
        for row in np.flatnonzero(is_uneven).tolist()
    }
    return Reading(column, problems | uneven)
