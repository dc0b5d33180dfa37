"""Loops over the rows of ragged tensors. Those that count give -1 for what is malformed; the ops say why."""

from tailrace.core.routines import Int64s, Numbers, routine, u64


@routine
def count_ranges(splits: Int64s, starts: Int64s, limits: Int64s, deltas: Int64s, most: int) -> int:
    """Ranges of integers, which must have fewer than `most` values in all."""
    splits[0] = total = 0
    for row, delta in enumerate(deltas):
        if not delta:
            return -1
        low, high = (starts[row], limits[row]) if delta > 0 else (limits[row], starts[row])
        if low < high:
            # A distance may not fit in the signed type, but always fits in the unsigned one.
            steps = u64(high - low - 1) // (u64(delta) if delta > 0 else u64(-delta))
            if steps >= most - total - 1:
                return -1
            total += steps + 1
        splits[row + 1] = total
    return total


@routine
def fill_ranges(values: Numbers, splits: Int64s, starts: Numbers, deltas: Numbers) -> None:
    """TensorFlow adds the delta again and again, and so gathers the rounding errors of floats."""
    for row, delta in enumerate(deltas):
        first = splits[row]
        for at in range(first, splits[row + 1]):
            values[at] = starts[row] if at == first else values[at - 1] + delta


@routine
def count_gathered(chosen: Int64s, splits: Int64s, below: int, gathered: Int64s) -> int:
    """The splits of the chosen rows, and their total. The level below has so many rows or values."""
    last = 0
    for split in splits:
        if not last <= split <= below:
            return -1
        last = split
    gathered[0] = total = 0
    for at, row in enumerate(chosen):
        if not 0 <= row < len(splits) - 1:
            return -1
        gathered[at + 1] = total = total + splits[row + 1] - splits[row]
    return total


@routine
def list_gathered(positions: Int64s, chosen: Int64s, splits: Int64s) -> None:
    """Those of the chosen rows' members, one row after another."""
    at = 0
    for row in chosen:
        for position in range(splits[row], splits[row + 1]):
            positions[at] = position
            at += 1


@routine
def measure_level(partition: Int64s, holds_splits: bool, rows: int) -> tuple[int, int]:
    """How many members the rows have, and the longest row. The partition is of splits or of row ids."""
    if holds_splits and not (len(partition) and len(partition) - 1 <= rows and partition[0] == 0):
        return -1, 0
    last, length, longest = 0, 0, 0
    for entry in partition:
        if entry < last or (entry >= rows and not holds_splits):
            return -1, 0
        length = entry - last if holds_splits else 1 + length * (entry == last)
        last, longest = entry, max(longest, length)
    return last if holds_splits else len(partition), longest


def _place(parents: Int64s, height: int, width: int, row: int, column: int) -> int:
    parent = parents[row] if len(parents) else row if row < height else -1
    return parent * width + column if parent >= 0 and column < width else -1


@routine
def place_level(
    places: Int64s, partition: Int64s, holds_splits: bool, parents: Int64s, height: int, width: int
) -> None:
    """Each member's flat position in rows of this width, or -1 if it is cut off.

    `parents` are the places of the rows. The outermost level has none, and keeps `height` rows.
    """
    first = 0
    for at, entry in enumerate(partition):
        if holds_splits:
            for member in range(first, entry):
                places[member] = _place(parents, height, width, at - 1, member - first)
            first = entry
        else:
            first = first if partition[first] == entry else at
            places[at] = _place(parents, height, width, entry, at - first)
