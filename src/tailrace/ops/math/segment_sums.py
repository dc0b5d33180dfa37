"""Sum the rows of floats that share a sorted segment id, straight from the table that holds them."""

from tailrace.core.routines import Float64s, Int64s, Numbers, add_to, copy, prefetch, routine_with_work
from tailrace.ops.common.summation import SHORT

_TURNS_FOR_A_ROW = 16
_ROWS_AHEAD, _MOST_PREFETCHED = 16, 128  # An embedding table is seldom in the cache.


def _sum_rows(total: Numbers, table: Numbers, height: int, rows: Int64s, start: int, stop: int) -> None:
    width = len(total)
    for at in range(start, stop):
        if at + _ROWS_AHEAD < len(rows) and 0 <= (coming := rows[at + _ROWS_AHEAD]) < height:
            prefetch(table[coming * width : coming * width + min(width, _MOST_PREFETCHED)])
        row = rows[at] if len(rows) else at
        if not 0 <= row < height:
            raise IndexError("there is no such row")
        if at == start:
            copy(total, 0, table, row * width, row * width + width)
        else:
            add_to(total, table[row * width : row * width + width])


@routine_with_work(lambda ids, *_: _TURNS_FOR_A_ROW * len(ids))
def sum_segments(
    ids: Int64s,
    rows: Int64s,
    table: Numbers,
    height: int,
    sums: Numbers,
    counts: Int64s,
    wide: Float64s,
    share: tuple[int, int],
) -> None:
    """Without `rows`, they are taken in order. Sums and counts start as zeros. `wide` is as long as a row.

    It sums the segments that start in its share of the ids.
    """
    width, (stop, end) = len(wide), share
    last = ids[stop - 1] if stop else -1
    while 0 < stop < end and ids[stop] == last:
        stop += 1
    while (start := stop) < end:
        if not max(last, -1) < ids[start] < len(counts):
            raise ValueError("the ids are not sorted, or out of range")
        last = ids[start]
        while stop < len(ids) and ids[stop] == last:
            stop += 1
        counts[last], total = stop - start, sums[last * width : last * width + width]
        if stop - start <= SHORT:
            _sum_rows(total, table, height, rows, start, stop)
            continue
        for first in range(start, stop, SHORT):  # One running sum would drift.
            _sum_rows(total, table, height, rows, first, min(first + SHORT, stop))
            for k in range(width):
                wide[k] = total[k] if first == start else wide[k] + total[k]
        for k in range(width):
            total[k] = wide[k]
