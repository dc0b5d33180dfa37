"""Split comma-separated records into columns, in TensorFlow's dialect of RFC 4180."""

from typing import NamedTuple

from tailrace.core.errors import InvalidArgumentError
from tailrace.core.routines import Bytes, Int64s, append, copy, inlined, routine
from tailrace.ops.text.decimals import Scratch
from tailrace.ops.text.number_reading import not_a_number, read_number

STRING = -1  # The type of a column that is not a `Number`.
QUOTE = ord('"')
_DEFAULT = -1


class Dialect(NamedTuple):
    delimiter: int
    has_quotes: bool
    ends_field: Bytes  # Whether each byte ends a field that is not in quotes, rightly or not.
    missing: Bytes  # The text that stands for no value.
    quoted_missing: Bytes  # The same, as it is written within quotes.
    selected: Int64s  # The numbers of the fields that are wanted. With none, all are.
    types: Int64s  # Of the fields that are wanted.


class Column(NamedTuple):
    has_default: bool
    default: Bytes
    numbers: Bytes
    offsets: Int64s  # Of strings.
    sources: Int64s  # Twice the start of each string in the records, plus 1 if it has quotes in it.


def _stray(field: int, row: int) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"field {field} of record {row} has a stray quote or line break",
        fix='put the whole field in quotes, and write each quote inside it as ""',
    )


def _field(record: Bytes, at: int, dialect: Dialect) -> tuple[int, int, int, int]:
    """Its start and stop, its number of doubled quotes, and where the next starts, or -1 if malformed."""
    start, doubled = at, 0
    if record[at] != QUOTE or not dialect.has_quotes:
        for byte in record[start:]:
            if dialect.ends_field[byte] != 0:
                return start, at, 0, at + 1 if byte == dialect.delimiter else -1
            at += 1
        return start, at, 0, at
    at += 1
    while at < len(record):
        if record[at] == QUOTE:
            if at + 1 == len(record) or record[at + 1] == dialect.delimiter:
                return start + 1, at, doubled, at + 2
            if record[at + 1] != QUOTE:
                break
            at, doubled = at + 1, doubled + 1
        at += 1
    return 0, 0, 0, -1


def _split(record: Bytes, row: int, dialect: Dialect, fields: Int64s) -> None:
    """Note the start, the stop and the doubled quotes of each field that is wanted."""
    selected, wanted = dialect.selected, len(dialect.types)
    at, seen, found = 0, 0, 0
    is_open = len(record) > 0 and record[-1] == dialect.delimiter  # Then an empty field comes last.
    while (at < len(record) or is_open) and not (found == wanted and len(selected) > 0):
        start, stop, doubled = 0, 0, 0
        if at >= len(record):
            is_open = False
        elif record[at] == ord("\n") or record[at] == ord("\r"):
            at += 1
            continue
        else:
            start, stop, doubled, at = _field(record, at, dialect)
            if at < 0:
                raise _stray(seen, row)
        if len(selected) == 0 or selected[found] == seen:
            if found < wanted:
                fields[3 * found], fields[3 * found + 1], fields[3 * found + 2] = start, stop, doubled
            found += 1
        seen += 1
    if found != wanted:
        raise InvalidArgumentError(f"record {row} has {found} fields, but {wanted} are expected")


def _no_value(row: int) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{'it' if row < 0 else f'record {row}'} has no value, and there is no default"
    )


@inlined
def store_record(
    data: Bytes,
    base: int,
    row: int,
    shown: int,
    dialect: Dialect,
    columns: list[Column],
    fields: Int64s,
    scratch: Scratch,
) -> None:
    """Store numbers and measure strings. `fields` count from `base`. Errors name the record `shown`."""
    for index, column in enumerate(columns):
        start, doubled, number = base + fields[3 * index], fields[3 * index + 2], dialect.types[index]
        text = data[start : base + fields[3 * index + 1]]
        missing = dialect.quoted_missing if doubled > 0 else dialect.missing
        if len(text) == 0 or text == missing:
            if not column.has_default:
                raise _no_value(shown).at(f"field {index}")
            if number == STRING:
                column.offsets[row + 1] = column.offsets[row] + len(column.default)
                column.sources[row] = _DEFAULT
            else:
                copy(column.numbers, row * len(column.default), column.default, 0, len(column.default))
        elif number == STRING:
            column.offsets[row + 1] = column.offsets[row] + len(text) - doubled
            column.sources[row] = 2 * start + min(doubled, 1)
        elif not read_number(text, number, scratch, column.numbers, row):
            raise not_a_number(text, number).at(f"field {index}")


@routine
def read_records(
    data: Bytes, offsets: Int64s, dialect: Dialect, columns: list[Column], fields: Int64s, scratch: Scratch
) -> None:
    """The offsets of the columns' strings must start at 0."""
    for row in range(len(offsets) - 1):
        _split(data[offsets[row] : offsets[row + 1]], row, dialect, fields)
        store_record(data, offsets[row], row, row, dialect, columns, fields, scratch)


@routine
def copy_strings(data: Bytes, column: Column, text: Bytes) -> None:
    for row, source in enumerate(column.sources):
        start, stop, at = column.offsets[row], column.offsets[row + 1], source >> 1
        if source == _DEFAULT:
            copy(text, start, column.default, 0, len(column.default))
        elif source & 1 == 0:
            append(text, start, data, at, at + stop - start)
        else:
            for place in range(start, stop):
                text[place] = data[at]
                at += 2 if data[at] == QUOTE else 1
