"""Change chosen rows of a matrix in place. A row that is chosen again is changed again, in order."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.resources import KeepRows, VariableState
from tailrace.ops.common.numpy_extras import divide_toward_zero

# Takes a contiguous matrix, row numbers within it, and a row of updates for each.
Combine: TypeAlias = Callable[[Array, Array, Array], None]

_WIDE = 512  # From this width on, a call for each row costs less than an index for each element.
_CHUNK = 1 << 16


def rounds(rows: Array) -> Iterator[Array | slice]:
    """Split positions in `rows` so that no part names a row twice, and repeats keep their order."""
    ordered = np.sort(rows)
    is_repeat = ordered[1:] == ordered[:-1]
    if not is_repeat.any():
        yield slice(None)
        return
    positions = np.arange(len(rows))
    run_starts = np.maximum.accumulate(np.where(np.append(False, is_repeat), 0, positions))
    earlier = positions - run_starts
    schedule = rows.argsort(kind="stable")[earlier.argsort(kind="stable")]
    for start, stop in pairwise([0, *np.bincount(earlier).cumsum().tolist()]):
        yield schedule[start:stop]


def replace(table: Array, rows: Array, updates: Array) -> None:
    if not table.dtype.hasobject and updates.flags.c_contiguous and table.shape[1] > 1:
        whole_row = f"V{table.strides[0]}"  # NumPy moves one element much faster than a short row.
        table, updates = table.view(whole_row), updates.view(whole_row)
    if table.shape[1] == 1:
        table, updates = table[:, 0], updates[:, 0]
    table[rows] = updates


def replace_in(state: VariableState, coordinates: Array, updates: Array) -> None:
    """The last axis of `coordinates` names a place within the variable for each slice of the updates."""

    def modify(value: Array, keep_rows: KeepRows | None) -> None:
        depth = coordinates.shape[-1]
        rows = np.asarray(np.ravel_multi_index(tuple(coordinates.reshape(-1, depth).T), value.shape[:depth]))
        table = value.reshape(-1, updates.size // rows.size)
        if keep_rows:
            keep_rows(table, rows)
        replace(table, rows, updates.reshape(rows.size, -1))

    if updates.size:
        state.change(modify)


def combining(function: np.ufunc) -> Combine:
    def combine(table: Array, rows: Array, updates: Array) -> None:
        flat, width = table.reshape(-1), table.shape[1]
        if width == 1:
            function.at(flat, rows, updates[:, 0])
        elif width >= _WIDE:
            for row, update in zip(rows.tolist(), updates, strict=True):
                function(table[row], update, out=table[row])
        else:  # `at` is fast only on vectors.
            columns, step = np.arange(width), _CHUNK // width
            for start in range(0, len(rows), step):
                elements = rows[start : start + step, None] * width + columns
                function.at(flat, elements.ravel(), updates[start : start + step].ravel())

    return combine


def extreme(function: np.ufunc, neutral: float) -> Combine:
    """A maximum or minimum that passes over an update of NaN, but keeps a NaN that is already there."""
    combine = combining(function)

    def without_nan(table: Array, rows: Array, updates: Array) -> None:
        if (missing := np.isnan(updates)).any():
            updates = np.where(missing, updates.dtype.type(neutral), updates)
        combine(table, rows, updates)

    return without_nan


def divide(table: Array, rows: Array, updates: Array) -> None:
    if table.dtype.kind not in "iu":
        combining(np.divide)(table, rows, updates)
        return
    if not updates.all():
        raise InvalidArgumentError("integer division by zero: the updates hold a 0")
    for part in rounds(rows):
        table[rows[part]] = divide_toward_zero(table[rows[part]], updates[part])
