import csv
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from tailrace.core import dtypes
from tailrace.core.strings import Strings
from tailrace.scoring.blocks import Block, Column, Field, Origin
from tailrace.scoring.readers.inputs import Input
from tailrace.scoring.readers.options import ReadOptions
from tailrace.scoring.readers.source import Chunk, ColumnType, Parser, Source


def _parse(origin: Origin, fields: Sequence[Field], numbers: list[list[int]], chunk: Chunk) -> Block:
    columns = []
    for field, own in zip(fields, numbers, strict=True):
        texts = np.array([row[k].encode() for row in chunk.data for k in own], object)
        texts = texts.reshape(-1, *field.fixed_shape)
        dtype = field.dtype or dtypes.string
        columns.append(Column(Strings.of(texts) if dtype is dtypes.string else texts.astype(dtype.numpy)))
    return Block(origin, chunk.place + np.arange(len(chunk.data)), columns, [])


class _Csv(Source):
    format = "csv"

    def __init__(self, name: str) -> None:
        with open(name, newline="") as file:
            header, *self._rows = csv.reader(file)
        self.origin, self.columns = Origin(name, "line"), dict.fromkeys(header, ColumnType())

    def chunks(self, fields: Sequence[Field]) -> Iterator[Chunk]:
        yield Chunk(self._rows, 2, 1.0)

    def parser(self, fields: Sequence[Field]) -> Parser:
        numbers = [[list(self.columns).index(self.require(x)) for x in f.parts or [f.name]] for f in fields]
        return partial(_parse, self.origin, fields, numbers)


def open_source(entry: Input, options: ReadOptions, expected: Sequence[str] = ()) -> Source:
    return _Csv(entry.name)
