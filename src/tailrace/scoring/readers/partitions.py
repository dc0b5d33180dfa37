"""Columns that are not in a file but in its folders' names, as Hive, Spark and pandas partition a table."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.errors import listing
from tailrace.scoring.blocks import Block, Field
from tailrace.scoring.readers import conversion, json_values
from tailrace.scoring.readers.inputs import Partition
from tailrace.scoring.readers.source import Chunk, ColumnType, Parser, Source


class PartitionedSource(Source):
    """A column that the file has itself hides the folder's."""

    def __init__(self, file: Source, partition: Partition) -> None:
        self._file, self._values = file, {name: x for name, x in partition if name not in file.columns}
        if self._values:
            file.notes += (f"columns that come from the names of folders: {listing(self._values)}",)
        self.format, self.origin, self.notes = file.format, file.origin, file.notes
        self.main_column, self.has_all_columns = file.main_column, file.has_all_columns
        self.columns = file.columns | dict.fromkeys(self._values, ColumnType(dtypes.string, ()))
        self.is_only_header = file.is_only_header
        self.row_labels = (*file.row_labels, *self._values)

    def close(self) -> None:
        self._file.close()

    def _in_file(self, fields: Sequence[Field]) -> list[Field]:
        return [field for field in fields if field.parts or self.find(field.name) not in self._values]

    def chunks(self, fields: Sequence[Field]) -> Iterator[Chunk]:
        yield from self._file.chunks(self._in_file(fields))
        self.notes = self._file.notes

    def parser(self, fields: Sequence[Field]) -> Parser:
        parse = self._file.parser(own := self._in_file(fields))
        self.notes = self._file.notes
        values = {x: _typed(self._values[self.require(x.name)], x) for x in fields if x not in own}
        return partial(_parse, parse, list(fields), values)


def _typed(text: str | None, field: Field) -> Any:
    if text is not None and field.dtype not in (None, dtypes.string):
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        for number in (int, float):
            with suppress(ValueError):
                return number(text)
    return text


def _parse(parse: Parser, fields: list[Field], values: dict[Field, Any], chunk: Chunk) -> Block:
    block = parse(chunk)
    own = iter(block.columns)

    def repeated(field: Field) -> conversion.Reading:
        column, problems = conversion.named(field.name, json_values.read(field, [values[field]]))
        if problems:
            raise problems[0].at(f"the folder of {block.origin.name}")
        return conversion.Reading(column.take(np.zeros(block.rows, np.int64)), {})

    readings = [repeated(x) if x in values else conversion.Reading(next(own), {}) for x in fields]
    whole = conversion.block_of(block.origin, block.places, fields, readings)
    refusals = sorted(block.refusals + whole.refusals, key=lambda refusal: refusal.place)
    return whole._replace(refusals=refusals)
