"""The loops that find the cells of CSV as people save it, and read them as numbers or text.

DecodeCSV's splitter stops at the first thing that RFC 4180 forbids. This one allows spaces around cells and
quotes within plain ones, counts lines, and goes on after a bad row. Numbers are read by the same code.
"""

from enum import IntEnum
from typing import NamedTuple

from tailrace.core.routines import (
    Bytes,
    Int32s,
    Int64s,
    append,
    find,
    float64_from_bits,
    inlined,
    load64,
    rare,
    routine_with_work,
    store64,
    u64,
)
from tailrace.core.strings import Packed
from tailrace.ops.text.decimals import Scratch
from tailrace.ops.text.number_reading import Number, read_number, spells

NONE = 256  # In place of a character.
QUOTE, _CR, _LF, _SPACE = b'"\r\n '
_POINT, _ZERO, _NINE = b".09"
_TRUE, _FALSE, _NAN, _ONE_TEXT, _ZERO_TEXT = b"true", b"false", b"nan", b"1", b"0"
_NO_BREAK_SPACE, _NARROW_SPACE = "\N{NO-BREAK SPACE}".encode(), "\N{NARROW NO-BREAK SPACE}".encode()
_MINUS = "\N{MINUS SIGN}".encode()
_EXACT_INTEGERS = float(1 << 53)
_TURNS_FOR_A_BYTE, _TURNS_FOR_A_CELL = 2, 30


class Kind(IntEnum):
    TEXT = 0
    PADDING = 1
    DELIMITER = 2
    LINE_END = 3


class Dialect(NamedTuple):
    kinds: Bytes  # Of each byte.
    quote: int


class Fault(IntEnum):
    """A row with too few or too many cells has their count instead."""

    UNCLOSED = -1
    AFTER_QUOTE = -2


class Header(NamedTuple):
    slots: Int64s  # For each column: its number among those that are wanted, or -1.
    fewest: int  # cells in a row
    most: int  # Those beyond the columns must be empty.
    keeps_empty_rows: bool  # Whether a line of nothing but delimiters is a row.


class Cells(NamedTuple):
    """Where the wanted cells of each row lie in the data, without their quotes and padding."""

    starts: Int32s
    stops: Int32s
    width: int


class Notation(NamedTuple):
    decimal: int
    thousands: int
    is_doubtful: bool  # Whether 1.234 may mean 1234.


class Status(IntEnum):
    READ = 0
    MISSING = 1
    BAD = 2


def dialect_of(delimiter: str | None, has_quotes: bool, keeps_spaces: bool) -> Dialect:
    kinds = bytearray(256)
    kinds[_SPACE] = kinds[ord("\t")] = Kind.TEXT if keeps_spaces else Kind.PADDING
    kinds[_CR] = kinds[_LF] = Kind.LINE_END
    if delimiter:
        kinds[ord(delimiter)] = Kind.DELIMITER
    return Dialect(bytes(kinds), QUOTE if has_quotes else NONE)


def _quoted(data: Bytes, start: int, kinds: Bytes) -> tuple[int, int]:
    """From inside the quotes: where they close, and where the cell ends or a Fault."""
    stop = find(data, QUOTE, start, len(data))
    while stop + 1 < len(data) and data[stop + 1] == QUOTE:
        stop = find(data, QUOTE, stop + 2, len(data))
    if stop == len(data):
        return stop, Fault.UNCLOSED
    at = stop + 1
    while at < len(data) and kinds[data[at]] == Kind.PADDING:
        at += 1
    if at < len(data) and kinds[data[at]] == Kind.TEXT:
        return stop, Fault.AFTER_QUOTE
    return stop, at


@inlined
def next_cell(data: Bytes, at: int, dialect: Dialect) -> tuple[int, int, int, bool]:
    """Its start and stop, where its delimiter or line end is or a Fault, and whether it is in quotes."""
    kinds = dialect.kinds
    while at < len(data) and kinds[data[at]] == Kind.PADDING:
        at += 1
    start = at
    if at < len(data) and data[at] == dialect.quote:
        stop, at = _quoted(data, start + 1, kinds)
        return start + 1, stop, at, True
    for byte in data[start:]:
        if kinds[byte] >= Kind.DELIMITER:
            break
        at += 1
    stop = at
    while stop > start and kinds[data[stop - 1]] == Kind.PADDING:
        stop -= 1
    return start, stop, at, False


def next_line(data: Bytes, at: int) -> int:
    while at < len(data) and data[at] != _LF and data[at] != _CR:
        at += 1
    is_pair = at + 1 < len(data) and data[at] == _CR and data[at + 1] == _LF
    return min(at + 1 + is_pair, len(data))


def _line_ends(data: Bytes, start: int, stop: int) -> int:
    count, previous = 0, 0
    for byte in data[start:stop]:
        count += byte == _CR or (byte == _LF and previous != _CR)
        previous = byte
    return count


@routine_with_work(lambda data, *_: len(data) * _TURNS_FOR_A_BYTE)
def whole_rows(data: Bytes, dialect: Dialect) -> int:
    """Of whole lines that more may follow: where the first row starts whose quotes are still open."""
    row, at = 0, 0
    while at < len(data):
        _, _, at, _ = next_cell(data, at, dialect)
        if at == Fault.UNCLOSED:
            return row
        if at >= 0 and at < len(data) and dialect.kinds[data[at]] == Kind.DELIMITER:
            at += 1
        else:
            row = next_line(data, row if at < 0 else at)
            at = row
    return len(data)


@routine_with_work(lambda data, *_: len(data) * _TURNS_FOR_A_BYTE)
def find_cells(
    data: Bytes, dialect: Dialect, header: Header, cells: Cells, lines: Int64s, faults: Int32s
) -> tuple[int, int]:
    """Gives the numbers of rows and of faults. A fault is its row's start, first and last lines, and cause.

    Blank lines are passed over. A row with a bad quote ends with its first line, so it takes no other along.
    """
    at, line, rows, failed = 0, 0, 0, 0
    while at < len(data):
        first, count, filled, breaks, base = at, 0, 0, 0, rows * cells.width
        while True:
            start, stop, at, is_quoted = next_cell(data, at, dialect)
            if at < 0:
                break
            if is_quoted:
                breaks += _line_ends(data, start, stop)
            if count < len(header.slots) and header.slots[count] >= 0:
                cells.starts[base + header.slots[count]] = start
                cells.stops[base + header.slots[count]] = stop
            count += 1
            if stop > start or (is_quoted and header.most == 1):
                filled = count
            if at == len(data) or dialect.kinds[data[at]] == Kind.LINE_END:
                break
            at += 1
        if at < 0:
            count, filled, breaks, at = at, 1, 0, first
        is_row = filled > 0 or (header.keeps_empty_rows and count > 1)
        if is_row and header.fewest <= count <= header.most and filled <= len(header.slots):
            lines[rows] = line
            rows += 1
        elif filled > 0:
            fault = faults[4 * failed : 4 * failed + 4]
            fault[0], fault[1], fault[2], fault[3] = first, line, line + breaks, count
            failed += 1
        at, line = next_line(data, at), line + breaks + 1
    return rows, failed


@routine_with_work(lambda cells, *_: cells.starts.size)
def restore_padding(cells: Cells, data: Bytes, kinds: Bytes) -> None:
    """A quote is not padding, so a cell in quotes stays as it is."""
    for slot in range(len(cells.starts)):
        while cells.starts[slot] > 0 and kinds[data[cells.starts[slot] - 1]] == Kind.PADDING:
            cells.starts[slot] -= 1
        while cells.stops[slot] < len(data) and kinds[data[cells.stops[slot]]] == Kind.PADDING:
            cells.stops[slot] += 1


def _is_among(text: Bytes, words: Packed) -> bool:
    offsets, data = words
    for index in range(len(offsets) - 1):  # noqa: SIM110  (A routine has no `any`.)
        if text == data[offsets[index] : offsets[index + 1]]:
            return True
    return False


def _group_mark(text: Bytes, at: int, mark: int) -> int:
    """Its length, or 0 if there is none here."""
    if mark == _SPACE and text[at : at + 2] == _NO_BREAK_SPACE:
        return 2
    if mark == _SPACE and text[at : at + 3] == _NARROW_SPACE:
        return 3
    return int(text[at] == mark)


def _respell(text: Bytes, notation: Notation, plain: Bytes) -> int:
    """Write the number as C would. Gives its length, or 0 if its marks are not where they belong."""
    at, size, digits, groups, is_whole = 0, 0, 0, 0, True
    if text[:3] == _MINUS:
        plain[0], at, size = ord("-"), 3, 1
    while at < len(text):
        byte, skipped = text[at], _group_mark(text, at, notation.thousands) if is_whole else 0
        if skipped > 0:  # In India the inner groups have two digits.
            if not (2 if groups > 0 else 1) <= digits <= 3 or (groups == 0 and text[at - digits] == _ZERO):
                return 0
            at, digits, groups = at + skipped, 0, groups + 1
            continue
        if byte == _POINT and notation.decimal != _POINT:
            return 0
        if _ZERO <= byte <= _NINE:
            digits += is_whole
        elif digits > 0 or byte == notation.decimal:
            is_whole = False
        plain[size] = _POINT if byte == notation.decimal else byte
        at, size = at + 1, size + 1
    if notation.is_doubtful and 1 <= digits <= 3 and size == digits + 4 + (plain[0] < _ZERO):
        is_grouped = plain[size - 4] == _POINT and plain[size - 4 - digits] != _ZERO
        for byte in plain[size - 3 : size]:
            is_grouped = is_grouped and _ZERO <= byte <= _NINE
        if is_grouped:
            return 0
    return size if groups == 0 or digits == 3 else 0


@rare
def _read_loosely(text: Bytes, number: int, scratch: Scratch, target: Bytes, index: int) -> int:
    """What TensorFlow would refuse, but can only mean one thing. An integer has eight bytes."""
    if read_number(text, number, scratch, target, index):
        return Status.READ
    if spells(text, _TRUE) or spells(text, _FALSE):
        read_number(_ONE_TEXT if len(text) == len(_TRUE) else _ZERO_TEXT, number, scratch, target, index)
        return Status.READ
    if spells(text, _NAN):
        return Status.MISSING
    if number > Number.FLOAT64 and read_number(text, Number.FLOAT64, scratch, target, index):
        value = float64_from_bits(load64(target, 8 * index))
        if abs(value) < _EXACT_INTEGERS and float(int(value)) == value:
            store64(target, 8 * index, u64(int(value)))
            return Status.READ if value >= 0 or number == Number.INT64 else Status.BAD
    return Status.BAD


@routine_with_work(lambda status, *_: status.size * _TURNS_FOR_A_CELL)
def read_cells(
    status: Bytes,
    data: Bytes,
    cells: Cells,
    slots: Int64s,
    number: int,
    notation: Notation,
    always_missing: Packed,
    else_missing: Packed,
    scratch: Scratch,
    plain: Bytes,
    target: Bytes,
) -> None:
    """Read these slots of each row as numbers. `plain` has room for any cell."""
    is_plain = notation.decimal == _POINT and notation.thousands == NONE and not notation.is_doubtful
    index, base = 0, 0
    while index < len(status):
        for slot in slots:
            cell = data[cells.starts[base + slot] : cells.stops[base + slot]]
            text = cell if is_plain else plain[: _respell(cell, notation, plain)]
            if len(cell) == 0 or _is_among(cell, always_missing):
                status[index] = Status.MISSING
            elif read_number(text, number, scratch, target, index):
                status[index] = Status.READ
            elif _is_among(cell, else_missing):
                status[index] = Status.MISSING
            else:
                text = plain[: _respell(cell, notation, plain)]
                status[index] = _read_loosely(text, number, scratch, target, index)
            index += 1
        base += cells.width


@routine_with_work(lambda status, *_: status.size * _TURNS_FOR_A_CELL)
def copy_cells(
    status: Bytes, data: Bytes, cells: Cells, slots: Int64s, quote: int, missing: Packed, texts: Packed
) -> None:
    """Take these slots of each row as text."""
    offsets, target = texts
    index, base, size = 0, 0, 0
    offsets[0] = 0
    while index < len(status):
        for slot in slots:
            start, stop = cells.starts[base + slot], cells.stops[base + slot]
            status[index] = Status.MISSING if _is_among(data[start:stop], missing) else Status.READ
            if start > 0 and data[start - 1] == quote:
                while start < stop:  # Keep one of each two quotes.
                    following = min(find(data, QUOTE, start, stop) + 1, stop)
                    size, start = append(target, size, data, start, following), following + 1
            else:
                size = append(target, size, data, start, stop)
            index += 1
            offsets[index] = size
        base += cells.width
