"""Reductions over groups of rows, and counts of values."""

from typing import Any

from tailrace.api.math.reductions import reduce_all, reduce_max
from tailrace.api.wrapping import as_index, as_tensor, from_op, or_ragged, reshaped
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import shape_of

segment_sum, segment_mean, segment_prod, segment_max, segment_min = (
    from_op(f"Segment{kind}", "data, segment_ids") for kind in ("Sum", "Mean", "Prod", "Max", "Min")
)
unsorted_segment_sum, unsorted_segment_prod, unsorted_segment_max, unsorted_segment_min = (
    from_op(f"UnsortedSegment{kind}", "data, segment_ids, num_segments")
    for kind in ("Sum", "Prod", "Max", "Min")
)


def _sums_and_counts(data: Any, segment_ids: Any, num_segments: Any) -> tuple[Tensor, Tensor]:
    """An empty segment counts as one."""
    sums = unsorted_segment_sum(as_tensor(data), ids := as_tensor(segment_ids), num_segments)
    counts = unsorted_segment_sum(
        raw.Fill(shape_of(ids), convert_to_tensor(1, sums.dtype)), ids, num_segments
    )
    ones = raw.OnesLike(shape_of(sums)[1:]) if sums.ndim is None else as_index([1] * (sums.ndim - 1))
    return sums, raw.Reshape(raw.Maximum(counts, 1), raw.ConcatV2([shape_of(counts), ones], 0))


@or_ragged
def unsorted_segment_mean(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
    sums, counts = _sums_and_counts(data, segment_ids, num_segments)
    return sums / counts


@or_ragged
def unsorted_segment_sqrt_n(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    sums, counts = _sums_and_counts(data, segment_ids, num_segments)
    return raw.RealDiv(sums, raw.Sqrt(counts), name=name)


def confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    weights: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """A row for each true class and a column for each predicted one."""
    pairs = raw.Pack([reshaped(raw.Cast(x, DstT=dtypes.int64), [-1]) for x in (labels, predictions)], axis=1)
    count = reduce_max(pairs) + 1 if num_classes is None else raw.Cast(num_classes, DstT=dtypes.int64)
    raw.Assert(reduce_all((pairs >= 0) & (pairs < count)), ["a class is negative, or not less than", count])
    amounts = raw.OnesLike(pairs[:, 0]) if weights is None else reshaped(as_tensor(weights), [-1])
    return raw.ScatterNd(pairs, raw.Cast(amounts, DstT=dtype), [count, count], name=name)


def histogram_fixed_width(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    """Values outside the range count in the first or the last bin."""
    return raw.HistogramFixedWidth(as_tensor(values), value_range, nbins, dtype=dtype, name=name)


def histogram_fixed_width_bins(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    """The bin of each value."""
    values = as_tensor(values)
    low, high = raw.Unpack(convert_to_tensor(value_range, values.dtype), num=2)
    fractions = (values - low) / (high - low)
    count = raw.Cast(nbins, DstT=fractions.dtype)
    raw.Assert((low < high) & (count > 0), ["the range must rise, and nbins must be positive"])
    bins = raw.Maximum(raw.Minimum(raw.Floor(count * fractions), count - 1), 0)
    return raw.Cast(bins, DstT=dtype, name=name)


name_functions(__name__)
