"""CSV and TSV files."""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median_low
from typing import Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, OpError
from tailrace.core.strings import Strings
from tailrace.ops.text.decimals import new_scratch
from tailrace.ops.text.number_reading import Number
from tailrace.ops.text.string_arrays import quote
from tailrace.scoring.blocks import Block, Column, Field, Origin, Refusal, strings_of
from tailrace.scoring.readers import columns, csv_cells, csv_header, json_values
from tailrace.scoring.readers.columns import Problems, Reading
from tailrace.scoring.readers.csv_cells import NONE, Cells, Dialect, Fault, Header, Notation, Status
from tailrace.scoring.readers.csv_spellings import list_in, plain_number
from tailrace.scoring.readers.options import ReadOptions
from tailrace.scoring.readers.source import Chunk, ColumnType, Parser, Source, repeated_column
from tailrace.scoring.readers.text import Text, count_lines, whole_lines, wrong_encoding

# In a column of numbers. In one of text, NA may be Namibia.
_MISSING_NUMBERS = b"NA N/A n/a na #N/A <NA> NULL null Null None \\N".split()
_NO_WORDS, _MISSING_WORDS = (strings_of(words).packed() for words in ([], _MISSING_NUMBERS))
_SHOWN_BYTES = 100
_ONLY_SLOT = np.zeros(1, np.int64)
_NUMBER_LIKE = re.compile(rb"(?i)\s*[-+]?([.,]?\d[\d.,]*(e[-+]?\d+)?|nan|inf|infinity|true|false)\s*")
_INDEX = re.compile(r"|Unnamed: 0(\.\d+)?")  # As pandas and R head it, and as pandas reads that back.
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|totaal|итого|合計|合计|总计|합계):?")
_LONGEST_TOTALS, _MOST_SUMS, _ROUNDING_OF_SUMS = 1 << 10, 8, 1e-3
_MARKED_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?\d[\d.,'\s]*\d")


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
        notes = (
            [f"the header of {self.origin.name} is on line {text.line}, and what is above it is ignored"]
            if table.first
            else []
        )
        self.notes = tuple(notes)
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
        if is_first and self._adds_up(chunk, line, sums[:_MOST_SUMS]):
            self.notes += (f"{self.origin.describe(line)} holds totals, and is left out",)
            return chunk._replace(data=body[:start])
        self.notes += (f"{self.origin.describe(line)} starts with {label!r}, but is scored like any row",)
        return chunk

    def _adds_up(self, chunk: Chunk, line: int, names: list[str]) -> bool:
        for name in names:
            block = self._parser([Field(name, dtypes.float64)])(chunk)
            values = np.asarray(block.columns[0].values)
            if block.rows > 2 and block.places[-1] == line and values[-1]:
                with np.errstate(all="ignore"):
                    if abs(values[:-1].sum() / values[-1] - 1) < _ROUNDING_OF_SUMS:
                        return True
        return False

    def _whole_rows(self, data: bytes) -> int:
        size = whole_lines(data)
        if self._dialect.quote == NONE or b'"' not in data:
            return size
        return csv_cells.whole_rows(np.frombuffer(data, np.uint8, size), self._dialect)

    def _numbers_of(self, field: Field) -> list[int]:
        columns.check_plain(field)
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

    def _parser(self, fields: Sequence[Field]) -> "_Parser":
        numbers = [self._numbers_of(field) for field in fields]
        wanted = sorted({number for own in numbers for number in own})
        slots = np.full(self._width, -1, np.int64)
        slots[wanted] = np.arange(len(wanted))
        numeric = {
            k for x, own in zip(fields, numbers, strict=True) if _is_numeric(x) and not x.varies for k in own
        }
        samples = (cell for cells in self._samples for k, cell in enumerate(cells) if k in numeric)
        notation = csv_header.notation_of(samples, self._delimiter, self._options)
        mark = (self._delimiter or "").encode()
        is_padded = bool(mark) and (mark + b" " in self._header_line or b" " + mark in self._header_line)
        # One row with an extra delimiter has probably slipped. If most have it, it is how they end.
        most = max(self._width, median_low(map(len, self._samples or [[]])))
        # Without keys, only its position ties an answer to its row. So keep every row that can have one.
        keeps_empty_rows = all(x.dtype and (x.is_optional or x.fill is not None) for x in fields)
        return _Parser(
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
    cells = [cell for cell in cells if cell and cell not in _MISSING_NUMBERS]
    if cells and cells[0].startswith(b"["):
        with suppress(ValueError, RecursionError):
            return json_values.apparent_type([list_in(cells[0])])
    numbers = sum(
        bool(_NUMBER_LIKE.fullmatch(cell) or _NUMBER_LIKE.fullmatch(plain_number(cell))) for cell in cells
    )
    return ColumnType(dtypes.float32 if 2 * numbers >= len(cells) else dtypes.string, ())


def _is_numeric(field: Field) -> bool:
    return field.dtype is not None and field.dtype is not dtypes.string


def _read_as(dtype: DType) -> Number:
    if dtype.is_floating:
        return Number.FLOAT64 if dtype is dtypes.float64 else Number.FLOAT32
    return Number.UINT64 if dtype is dtypes.uint64 else Number.INT64


@dataclass(frozen=True)
class _Parser:
    origin: Origin
    fields: list[Field]
    slots: list[Array]  # Of each field's cells.
    dialect: Dialect
    header: Header
    width: int
    notation: Notation
    na_values: list[bytes]
    header_line: bytes  # Files that are joined end to end repeat it. Empty if it could be a row's data.
    is_padded: bool  # Whether spaces around cells are the file's layout, as its header shows.

    def __call__(self, chunk: Chunk) -> Block:
        text: bytes = chunk.data
        data = np.frombuffer(text, np.uint8)
        most = count_lines(text) + 1
        room = min(most, len(text) // self.header.fewest + 1) + 1
        starts, stops = np.empty((2, room, self.width), np.int32)
        lines, faults = np.empty(room, np.int64), np.empty((most, 4), np.int32)
        rows, failed = csv_cells.find_cells(
            data, self.dialect, self.header, Cells(starts, stops, self.width), lines, faults
        )
        kept: slice | Array = slice(rows)
        faults = faults[:failed]
        if repeats := self._repeated_headers(text):
            kept = np.flatnonzero(~np.isin(lines[:rows], repeats))
            faults = faults[~np.isin(faults[:, 1], repeats)]
        cells = Cells(starts[kept], stops[kept], self.width)
        readings = [
            self._read(x, slots, data, cells) for x, slots in zip(self.fields, self.slots, strict=True)
        ]
        unread = []
        for start, first, last, cause in faults.tolist():
            row = quote(text[start : start + _SHOWN_BYTES].splitlines()[0])
            unread.append(
                Refusal(chunk.place + first, self._fault(row, cause, last > first and chunk.place + last))
            )
        places = lines[kept] + chunk.place
        return columns.block_of(self.origin, places, self.fields, readings, _undecodable(text, cells), unread)

    def _repeated_headers(self, text: bytes) -> list[int]:
        if not self.header_line or self.header_line not in text:
            return []
        return [
            k for k, x in enumerate(text.splitlines()) if x.removeprefix(codecs.BOM_UTF8) == self.header_line
        ]

    def _fault(self, row: str, cause: int, last_line: int) -> OpError:
        """The last line is 0 for a row of one."""
        if cause < 0:
            problem = "is never closed" if cause == Fault.UNCLOSED else "is not closed where the cell ends"
            return InvalidArgumentError(
                f"a cell starts with a quote that {problem}: {row}",
                fix='close it, and write each quote inside a cell as ""; if quotes are plain text in this '
                "file, pass --no-quotes",
            )
        cells = f"{cause} cell{'s' * (cause != 1)}, but the table has {self.header.fewest} columns: {row}"
        if last_line:
            return InvalidArgumentError(
                f"the row, which goes on in quotes to line {last_line}, has {cells}",
                fix="look for a quote that is not closed",
            )
        fix = "put each cell that contains the delimiter in quotes"
        return InvalidArgumentError(
            f"the row has {cells}", fix=fix if cause > self.header.fewest else "complete it, or remove it"
        )

    def _read(self, field: Field, slots: Array, data: Array, cells: Cells) -> Reading:
        if not len(slots):
            return columns.absent(field, len(cells.starts))
        if field.dtype is None:
            if not self.is_padded:  # A key must still match the file's, for a join.
                cells, slots = Cells(cells.starts[:, slots], cells.stops[:, slots], 1), _ONLY_SLOT
                csv_cells.restore_padding(cells, data, self.dialect.kinds)
            texts, _ = self._texts(slots, data, cells, [])
            return Reading(Column(texts.reshape((-1,))), {})
        problems: Problems = {}
        values: Any
        if field.dtype is dtypes.string:
            missing = [*self.na_values, *[b""] * (field.is_optional or field.fill is not None)]
            values, status = self._texts(slots, data, cells, missing)
        else:
            values, status = self._numbers(field.dtype, slots, data, cells)
            self._read_other_spellings(field.dtype, slots, data, cells, values, status)
            is_bad = status == Status.BAD
            for row in np.flatnonzero(is_bad.any(axis=1)).tolist() if is_bad.any() else ():
                slot = slots[part := is_bad[row].argmax()]
                cell = data[cells.starts[row, slot] : cells.stops[row, slot]].tobytes()
                name = field.parts[part] if field.parts else field.name
                problems[row] = self._not_a_number(cell, field.dtype).at(f"column {name!r}")
        if not field.parts and (field.shape != () if _is_numeric(field) else field.shape not in ((), (1,))):
            first = data.take(cells.starts[:, slots[0]], mode="clip")
            if (is_list := (first == ord("[")) & (status[:, 0] != Status.MISSING)).any():
                texts, _ = self._texts(slots, data, cells, [])
                return _with_lists(field, values, status[:, 0], problems, texts, is_list)
        return columns.of_parts(field, values, status == Status.MISSING, problems)

    def _texts(self, slots: Array, data: Array, cells: Cells, missing: list[bytes]) -> tuple[Strings, Array]:
        status = np.empty((len(cells.starts), len(slots)), np.uint8)
        size = sum(int((cells.stops[:, slot] - cells.starts[:, slot]).sum()) for slot in slots.tolist())
        texts = np.empty(status.size + 1, np.int64), np.empty(size, np.uint8)
        words = strings_of(missing).packed() if missing else _NO_WORDS
        csv_cells.copy_cells(status, data, cells, slots, self.dialect.quote, words, texts)
        return Strings(*texts, status.shape), status

    def _numbers(self, dtype: DType, slots: Array, data: Array, cells: Cells) -> tuple[Array, Array]:
        status, number = np.empty((len(cells.starts), len(slots)), np.uint8), _read_as(dtype)
        wide = np.zeros(status.shape, number.name.lower())
        words = strings_of(self.na_values).packed() if self.na_values else _NO_WORDS
        csv_cells.read_cells(
            status,
            data,
            cells,
            slots,
            int(number),
            self.notation,
            words,
            _MISSING_WORDS,
            new_scratch(),
            np.empty(len(data), np.uint8),
            wide.view(np.uint8),
        )
        values, is_wrong = columns.cast(wide, dtype)
        if is_wrong is not None:
            status[is_wrong & (status == Status.READ)] = Status.BAD
        return values, status

    def _read_other_spellings(
        self, dtype: DType, slots: Array, data: Array, cells: Cells, values: Array, status: Array
    ) -> None:
        if not (is_bad := status == Status.BAD).any():
            return
        is_bad &= data.take(cells.starts[:, slots], mode="clip") != ord("[")
        spans = zip(
            cells.starts[:, slots][is_bad].tolist(), cells.stops[:, slots][is_bad].tolist(), strict=True
        )
        offsets, plain = strings_of([plain_number(data[a:b].tobytes()) for a, b in spans]).packed()
        bounds = offsets.astype(np.int32)[:, None]
        again, outcomes = self._numbers(dtype, _ONLY_SLOT, plain, Cells(bounds[:-1], bounds[1:], 1))
        values[is_bad], status[is_bad] = again[:, 0], outcomes[:, 0]

    def _not_a_number(self, cell: bytes, dtype: DType) -> OpError:
        text, cause = cell.decode(errors="replace"), f"{quote(cell)} is not a valid {dtype.name}"
        fix = "write a plain number; if this text means that there is none, name it in --na-values"
        if _MARKED_NUMBER.fullmatch(text) and not text.lstrip("+-").isdigit():
            if "," in text or self.notation.decimal != ord(".") or not re.fullmatch(r"\D?\d+\.\d+", text):
                fix = "say how numbers are written, such as --decimal , --thousands . or --thousands ,"
            elif self.notation.is_doubtful and len(text.partition(".")[2]) == 3:
                cause = f"in {quote(cell)} the point may mark decimals or thousands"
                fix = "pass --decimal . or --thousands ."
            elif not dtype.is_floating:
                fix = "write a whole number"
        elif text.lstrip("+-").isdigit() and text.isascii():
            fix = "write 0, 1, true or false" if dtype.is_bool else "write a number that the type can hold"
        return InvalidArgumentError(cause, fix=fix)


def _with_lists(
    field: Field, scalars: Any, status: Array, problems: Problems, texts: Strings, is_list: Array
) -> Reading:
    """A column in which some cells hold a list. Text may start with a bracket by chance."""
    if isinstance(scalars, Strings):
        values = [text.decode(errors="surrogateescape") for text in scalars.objects().flat]
    else:
        values = scalars.ravel().tolist()
    for row in np.flatnonzero(status == Status.MISSING).tolist():
        values[row] = None
    for row in np.flatnonzero(is_list).tolist():
        try:
            values[row] = list_in(cell := texts.objects()[row, 0])
            problems.pop(row, None)
        except (ValueError, RecursionError):
            problems[row] = InvalidArgumentError(
                f"{quote(cell)} is not a list", fix='write a list as [1, 2] or ["a", "b"]'
            ).at(f"column {field.name!r}")
    column, others = columns.named(field.name, json_values.read(field, values))
    return Reading(column, others | problems)


def _undecodable(text: bytes, cells: Cells) -> Problems:
    """The rows with a wanted cell that is not UTF-8."""
    problems: Problems = {}
    try:
        if not text.isascii():
            text.decode()
    except UnicodeDecodeError:
        high = np.flatnonzero(np.frombuffer(text, np.uint8) >= 0x80)
        has_high = np.searchsorted(high, cells.starts) < np.searchsorted(high, cells.stops)
        for row, slot in np.argwhere(has_high).tolist():
            try:
                text[cells.starts[row, slot] : cells.stops[row, slot]].decode()
            except UnicodeDecodeError as error:
                problems[row] = wrong_encoding(error)
    return problems
