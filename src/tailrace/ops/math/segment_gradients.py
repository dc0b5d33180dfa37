"""The gradients of segment reductions. A sorted reduction is here just an unsorted one that drops no row."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.sparse_gradients import IndexedSlices
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import Grads, conjugate, integers, shape_of
from tailrace.ops.common.shape_arithmetic import as_scalar, length_of, rank_of, size_of, with_unit_axes

Gradient: TypeAlias = Callable[..., Grads]


class _Segments:
    """Moves values between the rows of the data and their segments."""

    def __init__(self, dy: Tensor, ids: Tensor, num_segments: Sequence[Tensor]) -> None:
        """Only the unsorted ops have `num_segments`."""
        self._dy, self._ids = dy, ids
        self._drops = bool(num_segments) and ((value := ids.static.value) is None or value.min(initial=0) < 0)

    def reduced(self, rows: Tensor, reduce: Callable[..., Tensor] | None = None) -> Tensor:
        return (reduce or raw.UnsortedSegmentSum)(rows, self._ids, as_scalar(length_of(self._dy)))

    def spread(self, segments: Tensor) -> Tensor:
        """Each row gets its segment's value, or zeros if it was dropped."""
        ids, first = self._ids, integers(0)
        if self._drops:
            row_shape = raw.ConcatV2([integers([1]), shape_of(segments)[1:]], first)
            segments = raw.ConcatV2(
                [raw.Fill(row_shape, convert_to_tensor(0, segments.dtype)), segments], first
            )
            ids = raw.Maximum(converted(ids, dtypes.int64), -1) + 1
        return raw.GatherV2(segments, ids, first)

    def count(self, is_counted: Tensor) -> Tensor:
        """For each element, how many in its segment are counted."""
        return self.spread(self.reduced(converted(is_counted, dtypes.int32)))


def of_sum(dy: Tensor, data: Tensor, ids: Tensor, *num_segments: Tensor) -> Grads:
    return _Segments(dy, ids, num_segments).spread(dy)


def of_mean(dy: Tensor, data: Tensor, ids: Tensor) -> Grads:
    segments = _Segments(dy, ids, ())
    sizes = converted(segments.count(raw.OnesLike(ids)), dy.dtype)
    return segments.spread(dy) / with_unit_axes(sizes, rank_of(dy) - 1)


def of_extreme(dy: Tensor, data: Tensor, ids: Tensor, *num_segments: Tensor, result: Tensor) -> Grads:
    """Rows that tie share the gradient."""
    segments = _Segments(dy, ids, num_segments)
    won = raw.Equal(data, segments.spread(result))
    winners = converted(raw.Maximum(segments.count(won), integers(1)), dy.dtype)
    return raw.SelectV2(won, segments.spread(dy) / winners, 0)


def of_product(dy: Tensor, data: Tensor, ids: Tensor, *num_segments: Tensor, result: Tensor) -> Grads:
    """The product of the other rows, found without dividing by zero."""
    segments = _Segments(dy, ids, num_segments)
    is_zero = raw.Equal(data, 0)
    factors = raw.SelectV2(is_zero, 1, data)
    without_zeros = segments.spread(segments.reduced(factors, raw.UnsortedSegmentProd))
    others = raw.SelectV2(is_zero, without_zeros, segments.spread(result) / factors)
    return raw.SelectV2(segments.count(is_zero) > 1, 0, segments.spread(dy)) * conjugate(others)


def of_lookup(name: str) -> Gradient:
    """Of a reduction of `data[indices]`."""

    def grad(
        dy: Tensor, data: Tensor, indices: Tensor, ids: Tensor, *_: Tensor, sparse_gradient: bool
    ) -> Grads:
        inputs = dy, indices, ids, as_scalar(length_of(data))
        if not sparse_gradient:
            return getattr(raw, f"{name}Grad")(*inputs)
        values, rows = getattr(raw, f"{name}GradV2")(*inputs)
        return IndexedSlices(values, rows, shape_of(data))

    return grad


def of_lookup_gradient(name: str) -> Gradient:
    """Of either version of the op that `of_lookup` uses."""

    def grad(dy: Any, given: Tensor, indices: Tensor, ids: Tensor, length: Tensor, *, result: Any) -> Grads:
        table = raw.UnsortedSegmentSum(dy[0], result[1], length) if type(dy) is tuple else dy
        _, order = raw.TopKV2(-ids, as_scalar(size_of(ids)))  # Only the forward op needs them sorted.
        indices, ids = (raw.GatherV2(x, order, integers(0)) for x in (indices, ids))
        return getattr(raw, f"{name}WithNumSegments")(table, indices, ids, as_scalar(length_of(given)))

    return grad
