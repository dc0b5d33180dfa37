"""`tr.ragged`: the basics of making ragged tensors and of working on their values."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from tailrace.api.arrays.creation import range_bounds
from tailrace.api.composite import RaggedTensor
from tailrace.api.debugging import assert_equal
from tailrace.api.wrapping import as_index, as_tensor, converted, invalid
from tailrace.core import dtypes, nest, shapes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.tensor import Tensor

__all__ = ["constant", "map_flat_values", "range", "row_splits_to_segment_ids", "segment_ids_to_row_splits"]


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


def map_flat_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Apply `op` with each ragged argument replaced by its values. They must all have the same rows."""
    leaves, structure = nest.flatten((args, kwargs), expand_composites=False)
    ragged = [x for x in leaves if isinstance(x, RaggedTensor)]
    if not ragged:
        return op(*args, **kwargs)
    splits = ragged[0].nested_row_splits
    for other in ragged[1:]:
        if len(other.nested_row_splits) != len(splits):
            raise invalid("the ragged arguments differ in their numbers of ragged axes")
        for a, b in zip(splits, other.nested_row_splits, strict=True):
            assert_equal(a, b, "the ragged arguments differ in their rows")
    args, kwargs = structure.fill(
        as_tensor(x.flat_values) if isinstance(x, RaggedTensor) else x for x in leaves
    )
    values = as_tensor(op(*args, **kwargs))
    values.shape[:1].assert_is_compatible_with(as_tensor(ragged[0].flat_values).shape[:1])
    return RaggedTensor(values, splits)


def row_splits_to_segment_ids(splits: Any, name: str | None = None, out_type: Any = None) -> Tensor:
    """The row of each value."""
    splits = convert_to_tensor(splits, dtype_hint=dtypes.int64)
    positions = raw.Range(0, splits[-1], 1)
    return raw.UpperBound(splits[None, 1:], positions[None], out_type=out_type or splits.dtype, name=name)[0]


def segment_ids_to_row_splits(
    segment_ids: Any, num_segments: Any = None, out_type: Any = None, name: str | None = None
) -> Tensor:
    ids = convert_to_tensor(segment_ids, dtype_hint=dtypes.int64)
    count = raw.Maximum(raw.Max(ids, 0), -1) + 1 if num_segments is None else num_segments
    lengths = raw.UnsortedSegmentSum(raw.OnesLike(ids), ids, count)
    return converted(
        raw.Pad(raw.Cumsum(lengths, 0), [[1, 0]], name=name), dtypes.as_dtype(out_type or ids.dtype)
    )
