"""Find a CSV file's delimiter, its header and its way of writing numbers, from its first lines.

Only what cannot be read in two ways counts as evidence, and every row must then agree with the result.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from tailrace.core.errors import InvalidArgumentError
from tailrace.ops.text.string_arrays import quote
from tailrace.scoring.readers import csv_cells
from tailrace.scoring.readers.csv_cells import NONE, Dialect, Kind, Notation
from tailrace.scoring.readers.csv_spellings import plain_number
from tailrace.scoring.readers.options import ReadOptions
from tailrace.scoring.readers.source import folded
from tailrace.scoring.readers.text import count_lines

DELIMITERS = "\t;,|"  # Text has commas far more often than tabs, so a tie goes to the earlier.
MOST_TITLE_ROWS = 100

_SAMPLE_BYTES, _FEWEST_SAMPLE_ROWS = 1 << 13, 3
_EXCEL_HINT = re.compile(rb'"?sep=([ -~\t])"?[,;\t]*(?:\r\n|\r|\n)', re.IGNORECASE)
_NUMBER = re.compile(rb"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_TWO_WAYS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_FRACTION = re.compile(r"[-+]?\d*([.,])\d+(?:[eE][-+]?\d+)?")
_IN_GROUPS = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<thousands>[.,' ])(?:\d{2,3}(?P=thousands))*\d{3}"
    r"(?:(?!(?P=thousands))(?P<decimal>[.,])\d+)?"
)
_OTHER_MARK = {".": ",", ",": "."}


class Row(NamedTuple):
    cells: list[bytes]
    start: int
    stop: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class Table(NamedTuple):
    """The start of a file, as one delimiter splits it."""

    delimiter: str | None  # None for a single column, whose cells are whole lines.
    rows: list[Row]  # Those that are not empty.
    first: int = 0  # The number of the header among them, or of the first data if there is no header.


def dialect_for(delimiter: str | None, options: ReadOptions) -> Dialect:
    return csv_cells.dialect_of(delimiter, not options.no_quotes, options.keep_spaces)


def rows_in(data: bytes, at: int, dialect: Dialect) -> Iterator[Row]:
    """One with a bad quote is its first line, as one cell."""
    view = memoryview(data)
    while at < len(data):
        first, cells = at, []
        while True:
            start, stop, at, is_quoted = csv_cells.next_cell(view, at, dialect)
            cells.append(data[start:stop].replace(b'""', b'"') if is_quoted else data[start:stop])
            if not 0 <= at < len(data) or dialect.kinds[data[at]] == Kind.LINE_END:
                break
            at += 1
        end = csv_cells.next_line(data, first if at < 0 else at)
        if any(cells := [data[first:end].strip()] if at < 0 else cells):
            yield Row(cells, first, end)
        at = end


def _table(data: bytes, at: int, delimiter: str | None, options: ReadOptions) -> Table:
    rows: list[Row] = []
    for row in islice(rows_in(data, at, dialect_for(delimiter, options)), MOST_TITLE_ROWS + 2):
        rows.append(row)
        if row.stop - at > _SAMPLE_BYTES and len(rows) > _FEWEST_SAMPLE_ROWS:
            break
    return Table(delimiter, rows)


def _matches(row: Row, expected: Collection[str]) -> int:
    return len({folded(cell.decode(errors="replace")) for cell in row.cells}.intersection(expected))


def _by_names(table: Table, expected: Collection[str]) -> tuple[int, Table]:
    """With the row that has most of the names as its header, and how many it has."""
    counts = []
    for row in table.rows:
        counts.append(_matches(row, expected))
        if counts[-1] == len(expected) or (counts[-1] == row.filled > 2):
            break
    best = max(counts, default=0)
    if first := counts.index(best) if best else 0:
        header, above = table.rows[first], table.rows[first - 1]
        # A cell of data may happen to be a name. Then the rows above it are as full as its own.
        is_data = above.filled >= min(header.filled, 2) and len(above.cells) == len(header.cells)
        if best == 1 and is_data and (above.stop == header.start or header.filled > 1):
            return 0, table
    return best, table._replace(first=first)


def _by_widths(table: Table, may_have_titles: bool) -> tuple[float, Table]:
    """With the first row of the usual width as its header, and the share of rows that have that width."""
    widths = Counter(len(row.cells) for row in table.rows)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    if width < 2:
        return 0.0, table
    first = 0
    while may_have_titles and first + 1 < len(table.rows):
        row, below = table.rows[first : first + 2]
        is_apart = row.stop < below.start and len(row.cells) != width
        is_title = row.filled == 1 and (len(row.cells) != 2 or width != 2 or not row.cells[1])
        if not (
            is_title or is_apart or _spans_names(table.rows[first : first + 3]) or 2 * len(row.cells) <= width
        ):
            break
        first += 1
    # If no later row looks like a header, the first is one, of a single column.
    if first and (first + 1 == len(table.rows) or any(map(_NUMBER.fullmatch, table.rows[first].cells))):
        return 0.0, table
    return widths[width] / len(table.rows), table._replace(first=first)


def _spans_names(rows: list[Row]) -> bool:
    """Whether the first has merged cells over groups of the second's names, and the third has numbers."""
    if len(rows) < 3 or all(rows[0].cells[1:-1]) or rows[1].filled < len(rows[0].cells):
        return False
    second, third = (any(map(_NUMBER.fullmatch, row.cells)) for row in rows[1:])
    return third and not second and len(set(rows[1].cells)) == len(rows[1].cells)


def _line_start(data: bytes, line: int) -> int:
    at = 0
    while (line := line - 1) and at < len(data):
        at = csv_cells.next_line(data, at)
    return at


def locate(data: bytes, expected: Sequence[str], usual: str, options: ReadOptions) -> Table:
    """`usual` is the delimiter that the file's name suggests."""
    hint = _EXCEL_HINT.match(data)
    at = _line_start(data, options.header_line) if options.header_line else hint.end() if hint else 0
    given = options.delimiter or (hint[1].decode() if hint else None)
    present = [x for x in DELIMITERS if x.encode() in data[at : at + _SAMPLE_BYTES]]
    tables = [_table(data, at, x, options) for x in ([given] if given else present or [usual])]
    is_free = options.has_header and not options.header_line
    found, count = tables[0], 0
    if options.has_header:
        names = {folded(name) for name in expected} - {""}
        tops = tables if is_free else [x._replace(rows=x.rows[:1]) for x in tables]
        located = [_by_names(top, names) for top in tops]
        best = max(range(len(tops)), key=lambda k: _rank(located[k], usual))
        count, found = located[best][0], tables[best]._replace(first=located[best][1].first)
    if not count:
        if len(options.column_names) > 1:
            tables = [x for x in tables if _has_width(x, len(options.column_names))] or tables
        _, found = max((_by_widths(x, is_free) for x in tables), key=lambda x: _rank(x, usual))
        if is_free and found.rows:
            _check_is_header(data, found.rows[found.first :])
    if not given and options.has_header and found.rows and len(found.rows[found.first].cells) == 1:
        return _table(data, found.rows[found.first].start, None, options)
    return found


def starts_with_names(data: bytes, expected: Sequence[str], options: ReadOptions) -> bool:
    names = {folded(name) for name in expected}
    firsts = (next(rows_in(data, 0, dialect_for(x, options)), None) for x in DELIMITERS)
    return any(row and _matches(row, names) >= min(len(row.cells), len(names), 2) > 0 for row in firsts)


def _has_width(table: Table, width: int) -> bool:
    return any(len(row.cells) == width for row in table.rows)


def _rank(scored: tuple[float, Table], usual: str) -> tuple[float, bool, bool]:
    """A comma wins no tie: in `1,5;2,5` both marks split every row alike."""
    score, table = scored
    is_split = bool(table.rows) and len(table.rows[table.first].cells) > 1
    return score, is_split, table.delimiter == usual != ","


def _check_is_header(data: bytes, rows: list[Row]) -> None:
    """For a first row that has none of the expected names."""
    line = count_lines(data[: rows[0].start]) + 1
    first, *rest = rows[0].cells
    is_from_pandas = not first and len(rest) > 1 and rest == [b"%d" % k for k in range(len(rest))]
    if not is_from_pandas and (number := next(filter(_NUMBER.fullmatch, rows[0].cells), None)):
        raise InvalidArgumentError(
            f"line {line} has the number {number.decode()}, so it does not seem to be a header",
            fix=f"pass --no-header, or --column-names A,B,...; if it is one, pass --header-line {line}",
        )
    is_apart = len(rows) > 2 and rows[0].stop < rows[1].start and rows[1].stop == rows[2].start
    if len(rows[0].cells) == 1 and (is_apart or rows[0].cells[0].startswith(b"#")):
        raise InvalidArgumentError(
            f"line {line}, {quote(rows[0].cells[0])}, may be a title or the header of a single column",
            fix="say which line is the header with --header-line, or name the column with --columns",
        )


def _marks_in(cell: bytes) -> tuple[str | None, str | None]:
    """The decimal mark and the thousands mark, where the cell leaves no doubt about them."""
    text = re.sub(r"\s", " ", plain_number(cell).decode())
    if _TWO_WAYS.fullmatch(text):
        return None, None
    if found := _IN_GROUPS.fullmatch(text):
        return found["decimal"] or _OTHER_MARK.get(found["thousands"]), found["thousands"]
    return (found[1] if (found := _FRACTION.fullmatch(text)) else None), None


def notation_of(samples: Iterable[bytes], delimiter: str | None, options: ReadOptions) -> Notation:
    """`samples` are cells that should each be a number."""
    marks = {_marks_in(cell) for cell in samples if not cell.isdigit()}
    decimals = {decimal for decimal, _ in marks if decimal}
    decimal = options.decimal or _OTHER_MARK.get(options.thousands or "")
    # Without a delimiter in the header, 1,5 may be two cells.
    decimal = decimal or ("." if "." in decimals else "," if decimals and delimiter else None)
    groupings = {thousands for _, thousands in marks if thousands and thousands != (decimal or ".")}
    thousands = options.thousands or (groupings.pop() if len(groupings) == 1 and delimiter else None)
    return Notation(
        ord(decimal or "."), ord(thousands) if thousands else NONE, not decimal and delimiter == ";"
    )
