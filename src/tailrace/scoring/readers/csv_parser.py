"""From whole rows of a CSV file to a block of typed columns, with an error for each bad row."""

import codecs
import re
from dataclasses import dataclass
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
from tailrace.scoring.readers import conversion, csv_cells, json_values
from tailrace.scoring.readers.conversion import Problems, Reading
from tailrace.scoring.readers.csv_cells import Cells, Dialect, Fault, Header, Notation, Status
from tailrace.scoring.readers.csv_spellings import list_in, plain_number
from tailrace.scoring.readers.source import Chunk
from tailrace.scoring.readers.text import count_lines, wrong_encoding

# In a column of numbers. In one of text, NA may be Namibia.
MISSING_NUMBERS = b"NA N/A n/a na #N/A <NA> NULL null Null None \\N".split()
_NO_WORDS, _MISSING_WORDS = (strings_of(words).packed() for words in ([], MISSING_NUMBERS))
_SHOWN_BYTES = 100
_ONLY_SLOT = np.zeros(1, np.int64)
_MARKED_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?\d[\d.,'\s]*\d")


def is_numeric(field: Field) -> bool:
    return field.dtype is not None and field.dtype is not dtypes.string


def _read_as(dtype: DType) -> Number:
    if dtype.is_floating:
        return Number.FLOAT64 if dtype is dtypes.float64 else Number.FLOAT32
    return Number.UINT64 if dtype is dtypes.uint64 else Number.INT64


@dataclass(frozen=True)
class CsvParser:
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
        return conversion.block_of(
            self.origin, places, self.fields, readings, _undecodable(text, cells), unread
        )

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
            return conversion.absent(field, len(cells.starts))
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
        if not field.parts and (field.shape != () if is_numeric(field) else field.shape not in ((), (1,))):
            first = data.take(cells.starts[:, slots[0]], mode="clip")
            if (is_list := (first == ord("[")) & (status[:, 0] != Status.MISSING)).any():
                texts, _ = self._texts(slots, data, cells, [])
                return _with_lists(field, values, status[:, 0], problems, texts, is_list)
        return conversion.of_parts(field, values, status == Status.MISSING, problems)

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
        values, is_wrong = conversion.cast(wide, dtype)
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
    column, others = conversion.named(field.name, json_values.read(field, values))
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
