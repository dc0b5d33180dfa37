"""Find the records and fields of a CSV file, in which a line break ends a record unless it is in quotes."""

from enum import IntEnum

from tailrace.core.errors import InvalidArgumentError
from tailrace.core.routines import Bytes, Int64s, routine
from tailrace.ops.io.csv_fields import QUOTE, Column, Dialect, store_record
from tailrace.ops.text.decimals import Scratch

_CR, _LF = ord("\r"), ord("\n")
_LINE_ENDS = b"\r\n"


class Progress(IntEnum):
    """What `read_rows` keeps up to date, so that its caller can go on after an error."""

    ROWS = 0
    START = 1  # of the first record that has not been stored
    FOLLOWING = 2  # The start of the record after that, if that one has failed.


def _quoted(data: Bytes, at: int, delimiter: int) -> tuple[int, int, bool]:
    """From inside the quotes: where they close, the doubled quotes on the way, and whether one was single."""
    doubled, is_stray = 0, False
    while at < len(data):
        if data[at] == QUOTE:
            following = _LF if at + 1 == len(data) else data[at + 1]
            if following == delimiter or following in _LINE_ENDS:
                return at, doubled, is_stray
            at, doubled, is_stray = at + 1, doubled + 1, is_stray or following != QUOTE
        at += 1
    return len(data), doubled, True


def _record(data: Bytes, at: int, dialect: Dialect, excluded: Int64s, fields: Int64s) -> tuple[int, int, int]:
    """Note its wanted fields. Gives where its line ends, their count, and a malformed one or -1."""
    selected, seen, found, malformed = dialect.selected, 0, 0, -1
    while True:
        start, doubled, is_stray = at, 0, False
        if dialect.has_quotes and at < len(data) and data[at] == QUOTE:
            stop, doubled, is_stray = _quoted(data, at + 1, dialect.delimiter)
            start, at = start + 1, min(stop + 1, len(data))
        else:
            while at < len(data) and (dialect.ends_field[data[at]] == 0 or data[at] == QUOTE):
                at, is_stray = at + 1, is_stray or (dialect.has_quotes and data[at] == QUOTE)
            stop = at
        malformed = seen if is_stray and malformed < 0 else malformed
        is_wanted = seen - found >= len(excluded) or excluded[seen - found] != seen
        if len(selected) > 0:
            is_wanted = found < len(selected) and selected[found] == seen
        if is_wanted:
            if 3 * found < len(fields):
                fields[3 * found], fields[3 * found + 1], fields[3 * found + 2] = start, stop, doubled
            found += 1
        if at == len(data) or data[at] != dialect.delimiter:
            return at, found, malformed
        at, seen = at + 1, seen + 1


@routine
def read_rows(
    data: Bytes,
    is_last: bool,
    most: int,
    dialect: Dialect,
    excluded: Int64s,
    columns: list[Column],
    fields: Int64s,
    scratch: Scratch,
    progress: Int64s,
) -> None:
    """Store at most so many records, from START on. With a `most` of 0, pass over one, as a header.

    Unless the data `is_last` in its file, a record that reaches its end is left for later.
    """
    row, at = 0, progress[Progress.START]
    while at < len(data) and row < max(most, 1):
        end, found, malformed = _record(data, at, dialect, excluded, fields)
        if end + 1 >= len(data) and not is_last:
            return
        is_pair = end + 1 < len(data) and data[end] == _CR and data[end + 1] == _LF
        at = min(end + (2 if is_pair else 1), len(data))
        progress[Progress.FOLLOWING] = at
        if malformed >= 0:
            raise InvalidArgumentError(
                f"field {malformed} has a stray quote, or one that is never closed",
                fix='put the whole field in quotes, and write each quote inside it as ""',
            )
        if most > 0:
            if found != len(columns):
                raise InvalidArgumentError(
                    f"it has {found} fields, but {len(columns)} are expected",
                    fix="check field_delim; ignore_errors() drops such lines, blank ones among them",
                )
            store_record(data, 0, row, -1, dialect, columns, fields, scratch)
        row += 1
        progress[Progress.ROWS], progress[Progress.START] = row, at
