"""Sums and the like along the axes of a ragged tensor. An empty row gives the operation's identity."""

from typing import Any

from tailrace.api.arrays.creation import ones_like
from tailrace.api.ragged.arrays import expand_dims
from tailrace.api.ragged.partitions import count_rows, rank, spans, splits_of, take, wide
from tailrace.api.ragged.selection import flattened_by, where
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import axis_of, static_value
from tailrace.core import dtypes
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


def _segments(op_name: str, x: Any, ids: Tensor, count: Any) -> Any:
    if not isinstance(x, RaggedTensor):
        return getattr(raw, f"UnsortedSegment{op_name}")(x, ids, count)
    lengths = wide(x.row_lengths())
    splits = splits_of(raw.Maximum(raw.UnsortedSegmentMax(lengths, ids, count), 0))
    starts = take(splits, ids)
    values = _segments(op_name, x.values, spans(starts, starts + lengths)[1], splits[-1])
    return RaggedTensor.of_rows(values, converted(splits, x.row_splits.dtype))


def by_segments(op_name: str, data: Any, segment_ids: Any, num_segments: Any) -> Any:
    data, ids = flattened_by(data, segment_ids)
    return _segments(op_name, data, ids, num_segments)


def _sums_and_counts(data: Any, segment_ids: Any, num_segments: Any) -> tuple[Any, Any]:
    data, ids = flattened_by(data, segment_ids)
    return _segments("Sum", data, ids, num_segments), _segments("Sum", ones_like(data), ids, num_segments)


def unsorted_segment_mean(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Any:
    sums, counts = _sums_and_counts(data, segment_ids, num_segments)
    return sums / counts


def unsorted_segment_sqrt_n(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Any:
    sums, counts = _sums_and_counts(data, segment_ids, num_segments)
    return sums / raw.Sqrt(counts)


def cumsum(x: Any, axis: Any, **direction: bool) -> Any:
    if not isinstance(x, RaggedTensor):
        return raw.Cumsum(x, axis, **direction)
    if (axis := axis_of(axis, rank(x), "cumsum")) > 1:
        return x.with_values(cumsum(x.values, axis - 1, **direction))
    places = where(x.with_flat_values(raw.Fill([count_rows(x.flat_values)], True)))
    return x.with_flat_values(raw.GatherNd(raw.Cumsum(x.to_tensor(), axis, **direction), places))


def _along(op_name: str, x: Any, axis: int) -> Any:
    if not isinstance(x, RaggedTensor):
        return getattr(raw, op_name)(x, axis)
    if axis > 1:
        return x.with_values(_along(op_name, x.values, axis - 1))
    if axis:
        return _segments(op_name, x.values, x.value_rowids(), count_rows(x))
    return _segments(op_name, x, raw.Fill([count_rows(x)], 0), 1).values


def reduce(op_name: str, x: RaggedTensor, axis: Any, keepdims: bool) -> Any:
    if op_name == "Mean":
        ones = x.with_flat_values(raw.OnesLike(x.flat_values))
        return reduce("Sum", x, axis, keepdims) / reduce("Sum", ones, axis, keepdims)
    if op_name in ("All", "Any"):
        ones = x.with_flat_values(converted(x.flat_values, dtypes.int32))
        return reduce("Prod" if op_name == "All" else "Sum", ones, axis, keepdims) > 0
    if op_name == "EuclideanNorm":
        return raw.Sqrt(reduce("Sum", raw.Square(x), axis, keepdims))
    if (given := list(range(rank(x))) if axis is None else static_value(axis)) is None:
        raise invalid("the axes of a ragged tensor to reduce must be constants")
    axes = sorted(
        {axis_of(k, rank(x), "a reduction") for k in (given if isinstance(given, list) else [given])}
    )
    result: Any = x
    for k in reversed(axes):
        result = _along(op_name, result, k)
    for k in axes if keepdims else ():
        result = expand_dims(result, k)
    return result
