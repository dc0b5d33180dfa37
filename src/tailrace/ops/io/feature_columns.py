"""The two passes over a batch of records: one checks and measures every feature, and one copies them out.

A column is one feature, or feature list, of all the records. Each pass takes a block of records at a time
and goes through it column by column, so the block stays in the cache and branches repeat.
"""

from enum import IntEnum
from typing import NamedTuple

from tailrace.core.errors import InvalidArgumentError
from tailrace.core.routines import Bytes, Int32s, Int64s, UInt32s, copy, inlined, prefetch, routine
from tailrace.formats.examples import (
    KeyTable,
    Kind,
    Values,
    copy_feature,
    locate,
    measure_feature,
    message,
    next_step,
)
from tailrace.ops.text.string_arrays import quote

BLOCK = 64
_MOST_BYTES_PREFETCHED = 1 << 16


class Layout(IntEnum):
    FIXED = 0  # Every record, or every step of a list, has `size` values.
    PADDED = 1  # Every record has a multiple of `size`.
    SPARSE = 2
    RAGGED = 3


class Column(NamedTuple):
    slot: int
    kind: int
    layout: int
    is_list: int
    size: int
    is_required: int
    key_start: int  # In the plan's text, as is the Feature that stands in for missing values.
    key_stop: int
    default_stop: int  # It starts where the key stops.
    floats: int  # The places of its arrays in the lists that `fill` is given.
    integers: int
    text: int
    positions: int  # Sparse indices, row splits or the lengths of lists. Inner splits come next.


class Totals(NamedTuple):
    values: int
    text_size: int
    steps: int
    widest: int  # The most values in a record or step.
    longest: int  # The most steps in a record.


_COLUMN, TOTALS = len(Column._fields), len(Totals._fields)


class Plan(NamedTuple):
    keys: KeyTable
    columns: Int64s  # The fields of each in turn.
    text: Bytes
    has_lists: bool


def _column(plan: Plan, index: int) -> Column:
    x = plan.columns[index * _COLUMN : (index + 1) * _COLUMN]
    return Column(x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8], x[9], x[10], x[11], x[12])


def _key(plan: Plan, column: Column) -> str:
    return quote(bytes(plan.text[column.key_start : column.key_stop]))


def _wrong_kind(key: str, wanted: int, found: int) -> InvalidArgumentError:
    names = {int(kind): f"{'an' if kind is Kind.INT64 else 'a'} {kind.name.lower()}_list" for kind in Kind}
    return InvalidArgumentError(
        f"feature {key} must be {names[wanted]}, but a record has {names.get(found, 'an unknown kind')}",
        fix="write floats with a point, as in 1.0" if (wanted, found) == (Kind.FLOAT, Kind.INT64) else None,
    )


def _wrong_count(key: str, column: Column, count: int, row: int, step: int) -> InvalidArgumentError:
    rule = f"a multiple of {column.size}" if column.layout == Layout.PADDED else column.size
    place = f"step {step}" if column.is_list else f"record {row}"
    return InvalidArgumentError(f"feature {key} must have {rule} values, but has {count} in {place}")


@inlined
def _span(data: Bytes, offsets: Int64s, row: int, place: int) -> tuple[int, int]:
    """Of a value that `locate` found. It is empty if the record has none."""
    if place == 0:
        return 0, 0
    return message(data, offsets[row] + place, offsets[row + 1], row)


@inlined
def _measure(
    data: Bytes, start: int, stop: int, plan: Plan, column: Column, row: int, totals: Totals
) -> Totals:
    """Add one Feature to the totals."""
    count, size = 0, 0
    if start < stop:
        if data[start] != column.kind:
            raise _wrong_kind(_key(plan, column), column.kind, data[start])
        count, size = measure_feature(data, start, stop, row)
    is_multiple = column.layout == Layout.PADDED and column.size > 0 and count % column.size == 0
    if column.layout <= Layout.PADDED and count != column.size and not is_multiple:
        raise _wrong_count(_key(plan, column), column, count, row, totals.steps)
    widest = max(totals.widest, count)
    return Totals(totals.values + count, totals.text_size + size, totals.steps + 1, widest, totals.longest)


def _measure_list(
    data: Bytes, at: int, stop: int, plan: Plan, column: Column, row: int, totals: Totals
) -> Totals:
    before = totals.steps
    while at < stop:
        start, at = next_step(data, at, stop, row)
        totals = _measure(data, start, at, plan, column, row, totals)
    longest = max(totals.longest, totals.steps - before)
    return Totals(totals.values, totals.text_size, totals.steps, totals.widest, longest)


@routine
def measure(
    data: Bytes, offsets: Int64s, plan: Plan, places: Int32s, all_sums: Int64s, blocks: tuple[int, int]
) -> None:
    """Find each key in each record of these blocks, and each column's `Totals`.

    `all_sums` has a line for each block, of which the first gets them. It and `places` must be zeros.
    """
    rows, slots = len(offsets) - 1, len(plan.keys.keeps_earlier)
    line = len(plan.columns) // _COLUMN * TOTALS
    sums = all_sums[blocks[0] * line : (blocks[0] + 1) * line]
    for first in range(blocks[0] * BLOCK, blocks[1] * BLOCK, BLOCK):
        last = min(first + BLOCK, rows)
        for row in range(first, last):
            record = data[offsets[row] : offsets[row + 1]]
            locate(record, row, plan.keys, plan.has_lists, places[row * slots : (row + 1) * slots])
        for index in range(len(sums) // TOTALS):
            column, own = _column(plan, index), sums[index * TOTALS : (index + 1) * TOTALS]
            totals = Totals(own[0], own[1], own[2], own[3], own[4])
            for row in range(first, last):
                place = places[row * slots + column.slot]
                start, stop = _span(data, offsets, row, place)
                if column.is_list:
                    if place == 0 and column.is_required:
                        raise InvalidArgumentError(
                            f"record {row} lacks feature list {_key(plan, column)}",
                            fix="add it to the record, or parse it with allow_missing=True",
                        )
                    totals = _measure_list(data, start, stop, plan, column, row, totals)
                elif start < stop:
                    totals = _measure(data, start, stop, plan, column, row, totals)
                elif column.is_required:
                    raise InvalidArgumentError(
                        f"record {row} lacks feature {_key(plan, column)}, which has no default",
                        fix="add the feature to the record",
                    )
            own[0], own[1], own[2], own[3], own[4] = totals


def _pad(plan: Plan, column: Column, target: Values, count: int, wanted: int) -> int:
    """Go on to `wanted` values with the column's default, which is one value."""
    if count < wanted:
        count = copy_feature(plan.text, column.key_stop, column.default_stop, target, count)
    offsets = target.integers
    for at in range(count, wanted):
        if column.kind == Kind.FLOAT:
            target.floats[at] = target.floats[at - 1]
        elif column.kind == Kind.INT64:
            target.integers[at] = target.integers[at - 1]
        else:
            offsets[at + 1] = copy(target.text, offsets[at], target.text, offsets[at - 1], offsets[at])
    return wanted


def _index(indices: Int64s, rank: int, first: int, last: int, row: int, step: int) -> None:
    """Write the sparse indices of these values. A lower rank leaves out the row, or the row and the step."""
    for value in range(first, last):
        at = (value + 1) * rank
        indices[at - 1] = value - first
        if rank > 1:
            indices[at - 2] = step
        if rank > 2:
            indices[at - 3] = row


@routine
def fill(
    data: Bytes,
    offsets: Int64s,
    plan: Plan,
    places: Int32s,
    sums: Int64s,
    batch_rank: int,
    floats: list[UInt32s],
    integers: list[Int64s],
    texts: list[Bytes],
    columns: tuple[int, int],
) -> None:
    """Copy out these columns. It uses `measure`'s totals of values and steps as counts of those done."""
    rows, slots = len(offsets) - 1, len(plan.keys.keeps_earlier)
    for first in range(0, max(rows, 1), BLOCK):
        prefetch(data[offsets[first] : offsets[min(first + BLOCK, rows)]][:_MOST_BYTES_PREFETCHED])
        for index in range(columns[0], columns[1]):
            column, own = _column(plan, index), sums[index * TOTALS : (index + 1) * TOTALS]
            target = Values(floats[column.floats], integers[column.integers], texts[column.text])
            positions, count, steps = integers[column.positions], own[0], own[2]
            if first == 0:
                count, steps = 0, 0
                if column.kind == Kind.BYTES:
                    target.integers[0] = 0
            for row in range(first, min(first + BLOCK, rows)):
                start, stop = _span(data, offsets, row, places[row * slots + column.slot])
                if column.is_list:
                    at, step = start, 0
                    while at < stop:
                        start, at = next_step(data, at, stop, row)
                        before, count = count, copy_feature(data, start, at, target, count)
                        if column.layout == Layout.SPARSE:
                            _index(positions, batch_rank + 2, before, count, row, step)
                        elif column.layout == Layout.RAGGED:
                            integers[column.positions + 1][steps + step + 1] = count
                        step += 1
                    steps += step
                    if column.layout == Layout.FIXED:
                        count = _pad(plan, column, target, count, (row + 1) * own[4] * column.size)
                        positions[row] = step
                    elif column.layout == Layout.RAGGED:
                        positions[row + 1] = steps
                elif start == stop and column.layout == Layout.FIXED:
                    count = copy_feature(plan.text, column.key_stop, column.default_stop, target, count)
                else:
                    before, count = count, copy_feature(data, start, stop, target, count)
                    if column.layout == Layout.PADDED:
                        count = _pad(plan, column, target, count, (row + 1) * own[3])
                    elif column.layout == Layout.SPARSE:
                        _index(positions, batch_rank + 1, before, count, 0, row)
                    elif column.layout == Layout.RAGGED:
                        positions[row + 1] = count
            own[0], own[2] = count, steps
