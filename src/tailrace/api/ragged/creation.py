"""Ragged tensors from lists and ranges."""

from itertools import accumulate
from typing import Any

import numpy as np

from tailrace.api.arrays.creation import range_bounds
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import as_index
from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import invalid


def _is_row(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _levels(pylist: Any) -> list[list[Any]]:
    """The entries at each depth, down to the scalars."""
    levels = [list(pylist)]
    while any(map(_is_row, levels[-1])):
        if not all(map(_is_row, levels[-1])) or len(levels) > shapes.MAX_RANK:
            raise invalid(f"all the scalars must be nested equally deep, and at most {shapes.MAX_RANK}")
        levels.append([entry for row in levels[-1] for entry in row])
    return levels


def constant(
    pylist: Any,
    dtype: Any = None,
    ragged_rank: int | None = None,
    inner_shape: Any = None,
    name: str | None = None,
    row_splits_dtype: Any = dtypes.int64,
) -> Any:
    """From nested lists. By default every axis after the first is ragged."""
    if not _is_row(pylist):
        return convert_to_tensor(pylist, dtype)
    levels = _levels(pylist)
    if ragged_rank is None:
        ragged_rank = max(len(levels) - 1 - len(inner_shape or ()), 0)
    if ragged_rank < 0 or (ragged_rank >= len(levels) and levels[-1]):
        raise invalid(f"lists of depth {len(levels)} cannot have {ragged_rank} ragged axes")
    levels += [[]] * (ragged_rank + 1 - len(levels))
    values = convert_to_tensor(levels[ragged_rank], dtype)
    if inner_shape is not None:
        values = values if levels[ragged_rank] else raw.Reshape(values, as_index([0, *inner_shape]))
        values.shape[1:].assert_is_compatible_with(inner_shape)
    splits = [list(accumulate(map(len, rows), initial=0)) for rows in levels[:ragged_rank]]
    return (
        RaggedTensor(values, [convert_to_tensor(x, row_splits_dtype) for x in splits]) if splits else values
    )


def range(
    starts: Any,
    limits: Any = None,
    deltas: Any = 1,
    dtype: Any = None,
    name: str | None = None,
    row_splits_dtype: Any = dtypes.int64,
) -> RaggedTensor:
    """A row for each start, limit and step."""
    bounds = range_bounds(starts, limits, deltas, dtype)
    splits, values = raw.RaggedRange(*bounds, Tsplits=row_splits_dtype, name=name)
    return RaggedTensor(values, [splits])
