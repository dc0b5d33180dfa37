"""A CSV or TSV file: the names of its columns, and its rows in chunks."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import median_low

import numpy as np

from tailrace.core import dtypes
from tailrace.core.errors import OpError
from tailrace.scoring.blocks import Field
from tailrace.scoring.readers import conversion, csv_cells, csv_header, json_values
from tailrace.scoring.readers.csv_cells import NONE, Header
from tailrace.scoring.readers.csv_parser import MISSING_NUMBERS, CsvParser, is_numeric
from tailrace.scoring.readers.csv_spellings import list_in, plain_number
from tailrace.scoring.readers.options import ReadOptions
from tailrace.scoring.readers.source import Chunk, ColumnType, Parser, Source, repeated_column
from tailrace.scoring.readers.text import Text, count_lines, whole_lines, wrong_encoding

_NUMBER_LIKE = re.compile(rb"(?i)\s*[-+]?([.,]?\d[\d.,]*(e[-+]?\d+)?|nan|inf|infinity|true|false)\s*")
_INDEX = re.compile(r"|Unnamed: 0(\.\d+)?")  # As pandas and R head it, and as pandas reads that back.
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|totaal|итого|合計|合计|总计|합계):?")
_LONGEST_TOTALS, _MOST_SUMS, _ROUNDING_OF_SUMS = 1 << 10, 8, 1e-3


class CsvSource(Source):
    def __init__(self, text: Text, format: str, options: ReadOptions, expected: Sequence[str]) -> None:
        self.format, self.origin, self._text, self._options = format, text.origin, text, options
        sample = text.sample(1 + options.has_header + max((options.header_line or 0) - 1, 0))
        try:
            table = csv_header.locate(sample, expected, "\t" if format == "tsv" else ",", options)
        except OpError as error:
            raise error.at(self.origin.name) from None
        self._delimiter, self._dialect = table.delimiter, csv_header.dialect_for(table.delimiter, options)
        if not (rows := table.rows[table.first :]):
            self.columns, self.notes = {}, (f"{self.origin.name} is empty",)
            return
        self._samples = [row.cells for row in rows[options.has_header :]]
        text.take(rows[0].start)
        if table.first:
            note = f"the header of {self.origin.name} is on line {text.line}, and what is above it is ignored"
            self.notes = (note,)
        self._header_line = sample[rows[0].start : rows[0].stop].rstrip(b"\r\n") * options.has_header
        names = self._header(rows[0]) if options.has_header else self._numbered()
        self._width = len(names)
        while (
            len(names) > 1 and not names[-1] and not any(any(x[len(names) - 1 :]) for x in self._samples[:1])
        ):
            names.pop()
        has_index = options.has_header and len(names) > 1 and _INDEX.fullmatch(names[0])
        if has_index:
            names[0] = names[0] or next(x for x in ("index", "row index", "") if x not in names[1:] or not x)
        self._numbers: dict[str, int] = {}
        self._repeated: set[str] = set()
        for number, name in enumerate(names):
            if name in self._numbers:
                self._repeated.add(name)
            while (name := name or str(number + 1)) in self._numbers:
                name += f" ({number + 1})"
            self._numbers[name] = number
        self.columns = {
            name: _apparent_type([cells[number] for cells in self._samples if number < len(cells)])
            for name, number in self._numbers.items()
        }
        self.is_only_header = text.has_ended and not text.head.strip()
        self.row_labels = tuple(self.columns)[:1] if has_index else ()

    def _header(self, row: csv_header.Row) -> list[str]:
        try:
            names = [cell.decode().strip() for cell in row.cells]
        except UnicodeDecodeError as error:
            raise wrong_encoding(error).at(self.origin.describe(self._text.line)) from None
        self._text.take(row.stop - row.start)
        return names

    def _numbered(self) -> list[str]:
        if self._options.column_names:
            return list(self._options.column_names)
        widths = [len(cells) for cells in self._samples]
        width = max(widths, key=widths.count)
        is_used = any(any(cells[width - 1 :]) for cells in self._samples)
        return [str(number + 1) for number in range(width - 1)] + [str(width) if is_used else ""]

    def close(self) -> None:
        self._text.contents.close()

    def chunks(self, fields: Sequence[Field]) -> Iterator[Chunk]:
        for number, chunk in enumerate(self._text.chunks(self._whole_rows) if self.columns else ()):
            yield self._without_totals(chunk, is_first=not number)

    def _without_totals(self, chunk: Chunk, is_first: bool) -> Chunk:
        """A firm may be called Total, so a row is left out only if it adds up those above it."""
        body = chunk.data.rstrip(b"\r\n \t" + (self._delimiter or "").encode())
        start = max(body.rfind(b"\n"), body.rfind(b"\r")) + 1
        row = next(csv_header.rows_in(body[start : start + _LONGEST_TOTALS], 0, self._dialect), None)
        label = next(filter(None, row.cells)).decode(errors="replace") if row else ""
        if not row or not _TOTAL.fullmatch(label.casefold()):
            return chunk
        filled = zip(self.columns, row.cells, strict=False)
        if not (sums := [name for name, x in filled if re.search(rb"\d", x) and name not in self._repeated]):
            return chunk
        line = chunk.place + count_lines(body[:start])
        are_sums = [self._adds_up(chunk, line, name) for name in sums[:_MOST_SUMS]] if is_first else [False]
        if 2 * sum(are_sums) >= len(are_sums):  # One column of many may add up by chance.
            self.notes += (f"{self.origin.describe(line)} holds totals, and is left out",)
            return chunk._replace(data=body[:start])
        self.notes += (f"{self.origin.describe(line)} starts with {label!r}, but is scored like any row",)
        return chunk

    def _adds_up(self, chunk: Chunk, line: int, name: str) -> bool:
        block = self._parser([Field(name, dtypes.float64)])(chunk)
        values = np.asarray(block.columns[0].values)
        if block.rows <= 2 or block.places[-1] != line:
            return False
        with np.errstate(all="ignore"):
            return bool(abs(values[:-1].sum() / values[-1] - 1) < _ROUNDING_OF_SUMS)

    def _whole_rows(self, data: bytes) -> int:
        size = whole_lines(data)
        if self._dialect.quote == NONE or b'"' not in data:
            return size
        return csv_cells.whole_rows(np.frombuffer(data, np.uint8, size), self._dialect)

    def _numbers_of(self, field: Field) -> list[int]:
        conversion.check_plain(field)
        names = self.columns_of(field)
        if repeated := self._repeated.intersection(names):
            raise repeated_column(min(repeated)).at(self.origin.name)
        return [self._numbers[name] for name in names]

    def parser(self, fields: Sequence[Field]) -> Parser:
        parser = self._parser(fields)
        notation, given = parser.notation, self._options.decimal or self._options.thousands
        if not given and (notation.decimal, notation.thousands) != (ord("."), NONE):
            example = f"1{chr(notation.thousands) * (notation.thousands != NONE)}234{chr(notation.decimal)}5"
            self.notes += (f"numbers in {self.origin.name} are written like {example}",)
        return parser

    def _parser(self, fields: Sequence[Field]) -> CsvParser:
        numbers = [self._numbers_of(field) for field in fields]
        wanted = sorted({number for own in numbers for number in own})
        slots = np.full(self._width, -1, np.int64)
        slots[wanted] = np.arange(len(wanted))
        numeric = {
            k for x, own in zip(fields, numbers, strict=True) if is_numeric(x) and not x.varies for k in own
        }
        samples = (cell for cells in self._samples for k, cell in enumerate(cells) if k in numeric)
        notation = csv_header.notation_of(samples, self._delimiter, self._options)
        mark = (self._delimiter or "").encode()
        is_padded = bool(mark) and (mark + b" " in self._header_line or b" " + mark in self._header_line)
        # One row with an extra delimiter has probably slipped. If most have it, it is how they end.
        most = max(self._width, median_low(map(len, self._samples or [[]])))
        # Without keys, only its position ties an answer to its row. So keep every row that can have one.
        keeps_empty_rows = all(x.dtype and (x.is_optional or x.fill is not None) for x in fields)
        return CsvParser(
            self.origin,
            list(fields),
            [slots[own] for own in numbers],
            self._dialect,
            Header(slots, len(self.columns), most, keeps_empty_rows),
            len(wanted),
            notation,
            [word.encode() for word in self._options.na_values],
            self._header_line if len(self.columns) > 1 else b"",
            is_padded,
        )


def _apparent_type(cells: list[bytes]) -> ColumnType:
    cells = [cell for cell in cells if cell and cell not in MISSING_NUMBERS]
    if cells and cells[0].startswith(b"["):
        with suppress(ValueError, RecursionError):
            return json_values.apparent_type([list_in(cells[0])])
    numbers = sum(
        bool(_NUMBER_LIKE.fullmatch(cell) or _NUMBER_LIKE.fullmatch(plain_number(cell))) for cell in cells
    )
    return ColumnType(dtypes.float32 if 2 * numbers >= len(cells) else dtypes.string, ())
