"""CSV, TSV and JSON Lines."""

import math
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.strings import Strings, concatenate
from tailrace.scoring import columns
from tailrace.scoring.blocks import Column, Values, strings_of
from tailrace.scoring.writers import cells
from tailrace.scoring.writers.numerals import print_numbers
from tailrace.scoring.writers.writer import Table, Writer, changed_column, encoded

_MOST_SPREAD = 16_000  # A spreadsheet has no room for more columns.


def json_lists(values: Values, nested_splits: Iterable[Array]) -> Strings:
    """The outermost splits come first."""
    if isinstance(values, Strings):
        texts = cells.json_strings(values)
    else:
        texts = print_numbers(values, b"Infinity", b"NaN")
    for splits in reversed(list(nested_splits)):
        texts = cells.grouped(texts, splits, b",", as_lists=True)
    return texts


def _json_values(column: Column) -> Strings:
    texts = json_lists(column.values, columns.nested_splits(column))
    if column.is_literal is not None and isinstance(column.values, Strings):
        texts = concatenate([texts, column.values]).take(
            np.arange(texts.size) + texts.size * column.is_literal
        )
    return texts


def _or_else(texts: Strings, is_missing: Array | None, text: bytes) -> Strings:
    return texts if is_missing is None else cells.replaced(texts, is_missing, [text])


class JsonLinesWriter(Writer):
    def write(self, table: Table) -> None:
        names = cells.json_strings(strings_of([x.encode(errors="backslashreplace") for x in table]))
        between = [b"%s%s:" % (b"," if k else b"{", name) for k, name in enumerate(names.objects())]
        values = [_or_else(_json_values(column), column.is_missing, b"null") for column in table.values()]
        self._stream.write(cells.lines(values, [*between, b"}\n"]))


class CsvWriter(Writer):
    """A value of a fixed shape is spread over a column for each element. Any other is a JSON list."""

    def __init__(self, stream: BinaryIO, delimiter: bytes = b",") -> None:
        super().__init__(stream)
        self._delimiter = delimiter
        self._spreads: dict[str, tuple[int, ...] | None] = {}

    def write(self, table: Table) -> None:
        if not self._spreads:
            self._spreads = {name: _spread(column) for name, column in table.items()}
            names = cells.csv_cells(strings_of(list(map(encoded, self._header()))), self._delimiter)
            self._stream.write(self._delimiter.join(names.objects()) + b"\n")
        texts = [self._cells(name, column) for name, column in table.items()]
        if len(texts) == 1 and not (lengths := np.diff(texts[0].packed()[0])).all():
            texts = [cells.replaced(texts[0], lengths == 0, [b'""'])]  # Readers skip an empty line.
        self._stream.write(cells.lines(texts, [b"", *[self._delimiter] * (len(texts) - 1), b"\n"]))

    def _header(self) -> list[str]:
        names: list[str] = []
        taken = set(self._spreads)
        for name, shape in self._spreads.items():
            if not shape or math.prod(shape) == 1:
                names.append(name)
                continue
            endings = ["".join(f"_{k}" for k in index) for index in np.ndindex(shape)]
            while any(name + ending in taken for ending in endings):
                name += "_"
            names += (own := [name + ending for ending in endings])
            taken.update(own)
        return names

    def _cells(self, name: str, column: Column) -> Strings:
        values, shape = column.values, self._spreads[name]
        if shape != _spread(column) and math.prod(shape or ()) > 1:
            raise changed_column(name, "shape")
        if shape is None or shape != _spread(column):
            is_plain = isinstance(values, Strings) and _spread(column) == ()
            texts = values if isinstance(values, Strings) and is_plain else _json_values(column)
            return _or_else(cells.csv_cells(texts, self._delimiter), column.is_missing, b"")
        texts = (
            cells.csv_cells(values, self._delimiter) if isinstance(values, Strings) else print_numbers(values)
        )
        if (width := math.prod(shape)) > 1:
            texts = cells.grouped(texts, np.arange(0, texts.size + 1, width), self._delimiter, as_lists=False)
        return _or_else(texts, column.is_missing, self._delimiter * (width - 1))


def _spread(column: Column) -> tuple[int, ...] | None:
    shape = column.values.shape[1:]
    return shape if column.splits is None and 0 < math.prod(shape) <= _MOST_SPREAD else None
