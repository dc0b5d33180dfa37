"""Plain text, in which each line that is not blank is a row of one string."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from tailrace.core import dtypes
from tailrace.core.errors import InvalidArgumentError
from tailrace.scoring.blocks import Block, Field, Origin, Refusal, strings_of
from tailrace.scoring.readers import conversion
from tailrace.scoring.readers.source import Chunk, ColumnType, Parser, Source
from tailrace.scoring.readers.text import Text, wrong_encoding

_LINE = "line"


class LineSource(Source):
    format, main_column = "text", _LINE

    def __init__(self, text: Text) -> None:
        self.origin, self._text = text.origin, text
        self.columns = {_LINE: ColumnType(dtypes.string, ())}

    def close(self) -> None:
        self._text.contents.close()

    def chunks(self, fields: Sequence[Field]) -> Iterator[Chunk]:
        return self._text.chunks()

    def parser(self, fields: Sequence[Field]) -> Parser:
        if any(field.dtype not in (None, dtypes.string) and self.find(field.name) for field in fields):
            raise InvalidArgumentError(
                "its lines are read as text, but numbers are needed",
                fix="if it is a table, pass --input-format csv, and perhaps --no-header and --delimiter",
            ).at(self.origin.name)
        return partial(_parse, self.origin, list(fields), self.typed_columns(fields))


def _parse(origin: Origin, fields: list[Field], names: dict[str, str], chunk: Chunk) -> Block:
    lines, places, unread = [], [], []
    for place, line in enumerate(chunk.data.splitlines(), chunk.place):
        try:
            if line.decode().strip():
                lines.append(line)
                places.append(place)
        except UnicodeDecodeError as error:
            unread.append(Refusal(place, wrong_encoding(error)))

    def read(field: Field) -> conversion.Reading:
        if field.name not in names:
            return conversion.absent(field, len(lines))
        return conversion.evenly_shaped(field, strings_of(lines))

    readings = [conversion.read_field(field, read) for field in fields]
    return conversion.block_of(origin, np.array(places, np.int64), fields, readings, unread=unread)
