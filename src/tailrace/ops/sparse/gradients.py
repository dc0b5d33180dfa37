"""The gradients of ops on sparse tensors. Only values have one, and only where there is an entry."""

from collections.abc import Callable
from typing import Any

from tailrace.core import dtypes
from tailrace.core.dispatch import converted, raw
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import (
    Grads,
    conjugate,
    integers,
    or_zeros,
    reshaped_like,
    shape_of,
    unbroadcast,
)
from tailrace.ops.common.shape_arithmetic import (
    as_points,
    as_scalar,
    as_vector,
    count_to,
    length_of,
    rank_of,
    size_of,
)

Several = tuple[Any, ...]  # the outputs, or their gradients


def _unmoved(dy: Tensor, origins: Tensor, indices: Tensor) -> Tensor:
    """Each entry's gradient goes back to the place that it came from."""
    return raw.UnsortedSegmentSum(dy, origins, as_scalar(length_of(indices)))


def _places(indices: Tensor) -> Tensor:
    """Given to an op in place of the values, these tell where it moves them."""
    return count_to(length_of(indices))


def _projected(indices: Tensor, shape: Tensor) -> Tensor:
    """Where the entries fall in a tensor of the same rank that is broadcast to theirs."""
    return raw.Minimum(indices, shape - 1)


def of_reorder(dys: Several, indices: Tensor, values: Tensor, shape: Tensor) -> Grads:
    return None, _unmoved(dys[1], raw.SparseReorder(indices, _places(indices), shape)[1], indices)


def of_slice(dys: Several, indices: Tensor, values: Tensor, *window: Tensor) -> Grads:
    return None, _unmoved(dys[1], raw.SparseSlice(indices, _places(indices), *window)[1], indices)


def of_fill_empty_rows(dys: Several, *_: Tensor, result: Several) -> Grads:
    of_values, of_default = raw.SparseFillEmptyRowsGrad(result[3], dys[1])
    return None, of_values, None, of_default


def of_unfill(dys: Several, slots: Tensor, given: Tensor, *, result: Several) -> Grads:
    of_values, of_default = or_zeros(dys, result)
    defaults = raw.Fill(shape_of(given), of_default)
    return None, raw.TensorScatterUpdate(defaults, raw.ExpandDims(slots, integers(1)), of_values)


def of_to_dense(dy: Tensor, indices: Tensor, shape: Tensor, values: Tensor, default: Tensor) -> Grads:
    entries = raw.GatherNd(dy, as_points(indices))
    return (
        None,
        None,
        lambda: unbroadcast(entries, values),
        lambda: unbroadcast(dy, default) - unbroadcast(entries, default),
    )


def of_add(dys: Several, *inputs: Tensor, result: Several) -> Grads:
    of_a, of_b = raw.SparseAddGrad(dys[1], inputs[0], inputs[3], result[0])
    return None, of_a, None, None, of_b


def of_dense_add(dy: Tensor, indices: Tensor, *_: Tensor) -> Grads:
    return None, lambda: raw.GatherNd(dy, indices), None, dy


def _met(indices: Tensor, shape: Tensor, dense: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The element of `dense` that each entry meets, and a function that sums their gradients."""
    ones = raw.Fill(as_vector(size_of(shape) - rank_of(dense)), integers(1, dtypes.int64))
    aligned = raw.ConcatV2([ones, shape_of(dense, dtypes.int64)], integers(0))
    points = _projected(indices, aligned)
    elements = raw.GatherNd(raw.Reshape(dense, aligned), points)
    return elements, lambda parts: reshaped_like(raw.ScatterNd(points, parts, aligned), dense)


def of_dense_multiply(dy: Tensor, indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor) -> Grads:
    factors, collect = _met(indices, shape, dense)
    return None, lambda: dy * factors, None, lambda: collect(dy * values)


def of_dense_divide(dy: Tensor, indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor) -> Grads:
    divisors, collect = _met(indices, shape, dense)
    return None, lambda: dy / divisors, None, lambda: collect(dy * (-values / raw.Square(divisors)))


def of_softmax(dy: Tensor, indices: Tensor, values: Tensor, shape: Tensor, *, result: Tensor) -> Grads:
    ordered, origins = raw.SparseReorder(indices, _places(indices), shape)
    rows, first = ordered[:, :-1], integers(0)
    starts_row = raw.Any(raw.NotEqual(rows, raw.Roll(rows, integers(1), first)), integers(1))
    row_numbers = raw.Cumsum(converted(starts_row, dtypes.int32), first)
    sums = raw.UnsortedSegmentSum(dy * result, row_numbers, as_scalar(length_of(indices) + 1))
    return None, _unmoved((dy - raw.GatherV2(sums, row_numbers, first)) * result, origins, indices)


def of_reduce_sum(dy: Tensor, indices: Tensor, values: Tensor, shape: Tensor, axes: Tensor) -> Grads:
    rank = size_of(shape)
    named = raw.Reshape(axes % rank, integers([-1, 1]))
    is_reduced = raw.Any(raw.Equal(named, count_to(rank)), integers(0))
    kept = raw.SelectV2(is_reduced, integers(1, dtypes.int64), shape)
    return None, raw.GatherNd(raw.Reshape(dy, kept), _projected(indices, kept))


def of_dense_product(
    dy: Tensor, indices: Tensor, values: Tensor, shape: Tensor, b: Tensor, *, adjoint_a: bool, adjoint_b: bool
) -> Grads:
    def adjoint_if_b(matrix: Tensor) -> Tensor:
        return conjugate(raw.Transpose(matrix, integers([1, 0]))) if adjoint_b else matrix

    def of_values() -> Tensor:
        rows, inner = raw.Unpack(indices, num=2, axis=1)[:: -1 if adjoint_a else 1]
        left, right = raw.GatherV2(dy, rows, integers(0)), raw.GatherV2(adjoint_if_b(b), inner, integers(0))
        return raw.Sum(conjugate(left) * right if adjoint_a else left * conjugate(right), integers(1))

    def of_b() -> Tensor:
        return adjoint_if_b(raw.SparseTensorDenseMatMul(indices, values, shape, dy, adjoint_a=not adjoint_a))

    return None, of_values, None, of_b
