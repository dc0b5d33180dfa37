"""Loops over the coordinates of a sparse tensor's entries, which come as a flat matrix.

They only refuse what is malformed. The ops say why.
"""

from tailrace.core.routines import Bools, Int64s, Numbers, copy, i64, routine, u64

_MAX_SIZE = 2**63 - 1


def _position(indices: Int64s, shape: Int64s, entry: int) -> tuple[bool, int]:
    """Whether the entry is inside the shape, and its row-major position."""
    if len(shape) == 2:
        row, column = indices[2 * entry], indices[2 * entry + 1]
        return 0 <= row < shape[0] and 0 <= column < shape[1], i64(row * shape[1] + column)
    is_inside, position = True, 0
    for axis, length in enumerate(shape):
        index = indices[entry * len(shape) + axis]
        is_inside, position = is_inside and 0 <= index < length, i64(position * length + index)
    return is_inside, position


@routine
def locate(indices: Int64s, shape: Int64s, canonical: bool, positions: Int64s) -> bool:
    """Find each entry's row-major position. Says if all are inside the shape, and canonical if need be."""
    last = -1
    for entry in range(len(positions)):
        is_inside, position = _position(indices, shape, entry)
        if not is_inside or (canonical and position <= last):
            return False
        positions[entry] = last = position
    return True


@routine
def place(indices: Int64s, shape: Int64s, canonical: bool, values: Numbers, dense: Numbers) -> bool:
    """Like `locate`, but put each entry's value at its position."""
    last = -1
    for entry, value in enumerate(values):
        is_inside, position = _position(indices, shape, entry)
        if not is_inside or (canonical and position <= last):
            return False
        dense[position], last = value, position
    return True


def _size(shape: Int64s, skipped: int) -> int:
    """The product of all lengths but one, or -1 if it is too large or one of them is negative."""
    size, has_zero = 1, False
    for axis, length in enumerate(shape):
        if axis != skipped:
            if length < 0:
                return -1
            has_zero |= length == 0
            size = size * max(length, 1) if 0 < size <= _MAX_SIZE // max(length, 1) else -1
    return 0 if has_zero else size


@routine
def reshape(indices: Int64s, count: int, old: Int64s, new: Int64s, moved: Int64s, shape: Int64s) -> bool:
    """`shape` becomes `new` with its -1 worked out. Says whether the entries can take it."""
    size, unknown = _size(old, -1), -1
    for axis, length in enumerate(new):
        shape[axis], unknown = length, axis if length == -1 else unknown
    if unknown >= 0 and (known := _size(new, unknown)) > 0:
        shape[unknown] = size // known
    if size < 0 or _size(shape, -1) != size:
        return False
    if shape == old:
        moved[:] = indices
        return True
    if count and not size:
        return False
    for entry in range(count if len(shape) else 0):
        _, position = _position(indices, old, entry)
        if len(shape) == 2 and position >= 0:  # One unsigned division is much quicker.
            row = i64(u64(position) // u64(shape[1]))
            moved[2 * entry], moved[2 * entry + 1] = row, i64(position - row * shape[1])
            continue
        for axis in range(len(shape) - 1, 0, -1):
            moved[entry * len(shape) + axis] = position % shape[axis]
            position //= shape[axis]
        moved[entry * len(shape)] = position
    return True


@routine
def count_filled(indices: Int64s, rank: int, starts: Int64s, is_empty: Bools) -> int:
    """Where each row starts once the empty ones have an entry, and the total; -1 if a row is outside.

    `starts` comes as zeros.
    """
    for entry in range(len(indices) // rank):
        if not 0 <= (row := indices[entry * rank]) < len(starts):
            return -1
        starts[row] += 1
    total = 0
    for row, length in enumerate(starts):
        starts[row], is_empty[row] = total, length == 0
        total += max(length, 1)
    return total


@routine
def fill_rows(
    filled: Int64s, indices: Int64s, rank: int, starts: Int64s, is_empty: Bools, slots: Int64s
) -> None:
    """Sort the entries by row. Each gets its slot, and the new ones take those that are left."""
    for row, start in enumerate(starts):
        if is_empty[row]:
            for axis in range(rank):
                filled[start * rank + axis] = 0 if axis else row
    for entry in range(len(slots)):
        row = indices[entry * rank]
        slots[entry] = slot = starts[row]
        starts[row] = slot + 1
        if rank == 2:
            filled[2 * slot], filled[2 * slot + 1] = row, indices[2 * entry + 1]
        else:
            copy(filled, slot * rank, indices, entry * rank, (entry + 1) * rank)
