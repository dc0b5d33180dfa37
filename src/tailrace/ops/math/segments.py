"""Reduce the rows that share a segment id.

Sorted ops give 0 for a segment without rows (1 for a product). Unsorted ones start every segment
from the identity, which for a maximum is the lowest finite value, and drop rows with a negative id.
Half and bfloat16 accumulate in float32.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, INDEX, NUMBERS, REAL, Types
from tailrace.core.caches import shape_cache
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare
from tailrace.core.shapes import Dim, Shape
from tailrace.core.static import Static
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import HALVES
from tailrace.ops.common.grouping import (
    check_range,
    check_sorted,
    extremes,
    per_row,
    put_rows,
    reduce_into,
    reduce_runs,
    runs,
    stable_order,
)
from tailrace.ops.common.numpy_extras import divide_toward_zero, lowest_value
from tailrace.ops.common.operands import INDEX_32
from tailrace.ops.common.shape_functions import row_shape
from tailrace.ops.math import segment_gradients
from tailrace.ops.math.segment_sums import sum_segments

Divisor: TypeAlias = Callable[[Array], Array]  # of the number of rows in each segment

_GRADIENTS: dict[np.ufunc, segment_gradients.Gradient] = {
    np.add: segment_gradients.of_sum,
    np.multiply: segment_gradients.of_product,
    np.maximum: segment_gradients.of_extreme,
    np.minimum: segment_gradients.of_extreme,
}


def _wide(x: Array, dtype: DType) -> Array:
    return x.astype(np.float32) if dtype in HALVES.members else x


def _with_rows(count: Dim, data: Shape) -> Shape:
    return shapes.concatenate((count,), shapes.subshape(shapes.with_rank_at_least(data, 1, "data"), 1))


def _ids_reach(ids: Static) -> Dim:
    """How many segments sorted ids make."""
    return None if ids.value is None else check_range(ids.value, None, "segment_ids") + 1


def _sum_floats(divisor: Divisor | None, data: Array, ids: Array, rows: Array | None, count: int) -> Array:
    sums, counts = np.zeros((count, *data.shape[1:]), data.dtype), np.zeros(count, np.int64)
    ids, rows = (x.astype(np.int64, copy=False) for x in (ids, ids[:0] if rows is None else rows))
    wide = np.empty(sums.size // count)
    sum_segments[data.dtype](ids, rows, data, len(data), sums, counts, wide, (0, len(ids)))
    if divisor:
        sums /= per_row(divisor(np.maximum(counts, 1)).astype(data.dtype), data)
    return sums


def _reduce_sorted(
    combine: np.ufunc,
    divisor: Divisor | None,
    data: Array,
    ids: Array,
    rows: Array | None = None,
    count: int | None = None,
) -> Array:
    check_sorted(ids, "segment_ids")
    if combine is np.add and data.dtype.kind == "f" and len(ids):
        reach = int(ids[-1]) + 1
        if ids[0] >= 0 and (count is None or reach <= count):
            return _sum_floats(divisor, data, ids, rows, count or reach)
    starts, lengths = runs(ids)
    present = ids[starts]
    highest = check_range(present, count, "the distinct segment_ids")
    reduced = reduce_runs(combine, data, starts, lengths, rows)
    if divisor:
        divide = divide_toward_zero if data.dtype.kind in "iu" else np.divide
        reduced = divide(reduced, per_row(divisor(lengths).astype(data.dtype), data))
    count = highest + 1 if count is None else count
    if len(present) == count:
        return reduced
    result = (np.ones if combine is np.multiply else np.zeros)((count, *data.shape[1:]), data.dtype)
    put_rows(result, present, reduced)
    return result


def _check_one_id_per_row(data: Shape, ids: Shape) -> None:
    (count,) = shapes.with_rank(ids, 1, "segment_ids")
    shapes.with_rank_at_least(data, 1, "data")
    shapes.merge_dim(data[0] if data else None, count, "the numbers of rows and of segment_ids")


def _declare_sorted(name: str, types: Types, combine: np.ufunc, divisor: Divisor | None = None) -> None:
    def shape(data: Static, ids: Static) -> Shape:
        _check_one_id_per_row(data.shape, ids.shape)
        return _with_rows(_ids_reach(ids), data.shape)

    def compute(data: Array, ids: Array, *, T: DType) -> Array:
        _check_one_id_per_row(data.shape, ids.shape)
        return _reduce_sorted(combine, divisor, _wide(data, T), ids).astype(data.dtype, copy=False)

    signature = "data: T, segment_ids: Tindices -> output: T"
    grad = segment_gradients.of_mean if divisor else _GRADIENTS[combine]
    declare(name, signature, {"T": types, "Tindices": INDEX}, compute=compute, shape=shape, grad=grad)


_declare_sorted("SegmentSum", NUMBERS, np.add)
_declare_sorted("SegmentMean", NUMBERS, np.add, np.asarray)
_declare_sorted("SegmentProd", NUMBERS, np.multiply)
_declare_sorted("SegmentMax", REAL, np.maximum)
_declare_sorted("SegmentMin", REAL, np.minimum)


def _identity(combine: np.ufunc, dtype: DType) -> Any:
    if combine is np.minimum:
        return np.iinfo(dtype.numpy).max if dtype.is_integer else -lowest_value(dtype)
    return lowest_value(dtype) if combine is np.maximum else combine.identity


def _unsorted_shape(data: Static, ids: Static, num_segments: Static) -> Shape:
    return shapes.concatenate(
        (operands.count(num_segments, "num_segments"),), row_shape(data.shape, ids.shape, "segment_ids")
    )


def _declare_unsorted(name: str, types: Types, combine: np.ufunc, id_types: Types = INDEX) -> None:
    def kernel(T: DType) -> Kernel:
        identity = _identity(combine, T)

        def reduce(data: Array, ids: Array, num_segments: Array) -> Array:
            count = operands.count(num_segments, "num_segments")
            inner: Any = row_shape(data.shape, ids.shape, "segment_ids")
            data, ids, kept = _wide(data, T).reshape(ids.size, *inner), ids.ravel(), None
            result = np.zeros((count, *inner), data.dtype)
            if identity:
                result[...] = identity
            lowest, highest = extremes(ids)
            if highest >= count and data.size:
                raise InvalidArgumentError(f"a segment id is {highest}, but there are {count} segments")
            if lowest < 0:
                (kept,) = (ids >= 0).nonzero()
                ids = ids[kept]
            if data.size:
                reduce_into(combine, result, ids, data, kept)
            return result.astype(T.numpy, copy=False)

        return reduce

    declare(
        name,
        "data: T, segment_ids: Tindices, num_segments: Tnumsegments -> output: T",
        {"T": types, "Tindices": id_types, "Tnumsegments": INDEX_32},
        kernel=kernel,
        shape=_unsorted_shape,
        grad=_GRADIENTS[combine] if name.startswith("Unsorted") else None,
    )


_declare_unsorted("UnsortedSegmentSum", NUMBERS, np.add, INDEX | dtypes.int16)
_declare_unsorted("UnsortedSegmentProd", NUMBERS, np.multiply)
_declare_unsorted("UnsortedSegmentMax", REAL, np.maximum)
_declare_unsorted("UnsortedSegmentMin", REAL, np.minimum)
# TensorFlow runs this one only under XLA, where the order of the ids is merely a hint.
_declare_unsorted("SegmentSumV2", NUMBERS, np.add)

_LOOKUP = "indices: Tidx, segment_ids: Tsegmentids"
_LOOKUP_TYPES = {"Tidx": INDEX_32, "Tsegmentids": INDEX_32}


@shape_cache
def _check_lookup(data: Shape, indices: Shape, ids: Shape) -> None:
    shapes.with_rank_at_least(data, 1, "data")
    shapes.merge(shapes.with_rank(indices, 1, "indices"), ids, "the shapes of indices and segment_ids")


def _declare_sparse(name: str, types: Types, divisor: Divisor | None) -> None:
    """Ops that reduce `data[indices]`. `sparse_gradient` only chooses the form of their gradient."""

    def shape(data: Static, indices: Static, ids: Static, num_segments: Static | None = None) -> Shape:
        _check_lookup(data.shape, indices.shape, ids.shape)
        return _with_rows(
            operands.count(num_segments, "num_segments") if num_segments else _ids_reach(ids), data.shape
        )

    def compute(
        data: Array, indices: Array, ids: Array, num_segments: Array | None = None, *, T: DType
    ) -> Array:
        _check_lookup(data.shape, indices.shape, ids.shape)
        count = None if num_segments is None else operands.count(num_segments, "num_segments")
        check_range(indices, len(data), "indices")
        if T in HALVES.members or not data.flags.c_contiguous:  # Either would copy the whole table.
            result = _reduce_sorted(np.add, divisor, _wide(data[indices], T), ids, None, count)
            return result.astype(data.dtype, copy=False)
        return _reduce_sorted(np.add, divisor, data, ids, indices, count)

    attrs = {"T": types, **_LOOKUP_TYPES, "sparse_gradient": False}
    grad = segment_gradients.of_lookup(name)
    declare(name, f"data: T, {_LOOKUP} -> output: T", attrs, compute=compute, shape=shape, grad=grad)
    declare(
        f"{name}WithNumSegments",
        f"data: T, {_LOOKUP}, num_segments: Tnumsegments -> output: T",
        attrs | {"Tnumsegments": INDEX_32},
        compute=compute,
        shape=shape,
        grad=grad,
    )


def _table_length(grad: Any, indices: Any, ids: Any, dim0: Any) -> Any:
    _check_lookup(grad.shape, indices.shape, ids.shape)
    return operands.count(dim0, "output_dim0")


def _declare_sparse_gradients(name: str, divisor: Divisor | None) -> None:
    """The second version gives only the rows that were looked up, and the first all of them."""

    def sparse_shape(grad: Static, indices: Static, ids: Static, dim0: Static) -> tuple[Shape, Shape]:
        _table_length(grad, indices, ids, dim0)
        return _with_rows(None, grad.shape), (None,)

    def dense_shape(grad: Static, indices: Static, ids: Static, dim0: Static) -> Shape:
        return _with_rows(_table_length(grad, indices, ids, dim0), grad.shape)

    def sparse(grad: Array, indices: Array, ids: Array, dim0: Array, *, T: DType) -> tuple[Array, Array]:
        length = _table_length(grad, indices, ids, dim0)
        if not (length and len(indices)):
            return grad[:0], indices[:0]
        check_range(indices, length, "indices")
        check_range(ids, len(grad), "segment_ids")
        shares = _wide(grad, T)
        if divisor:
            counts = np.maximum(np.bincount(ids, minlength=len(grad)), 1)
            shares = shares / per_row(divisor(counts).astype(shares.dtype), shares)
        order = stable_order(indices)
        starts, lengths = runs(indices[order])
        totals = reduce_runs(np.add, shares, starts, lengths, ids[order])
        return totals.astype(grad.dtype, copy=False), indices[order[starts]]

    def dense(grad: Array, indices: Array, ids: Array, dim0: Array, *, T: DType) -> Array:
        totals, rows = sparse(grad, indices, ids, dim0, T=T)
        result = np.zeros((dim0.item(), *grad.shape[1:]), grad.dtype)
        put_rows(result, rows, totals)
        return result

    attrs = {"T": FLOATS, **_LOOKUP_TYPES}
    of_all = f"grad: T, {_LOOKUP}, output_dim0: int32 -> output: T"
    of_some = f"grad: T, {_LOOKUP}, dense_output_dim0: int32 -> output: T, sorted_unique_indices: Tidx"
    grad = segment_gradients.of_lookup_gradient(name)
    declare(f"{name}Grad", of_all, attrs, compute=dense, shape=dense_shape, grad=grad)
    declare(f"{name}GradV2", of_some, attrs, compute=sparse, shape=sparse_shape, grad=grad)


_DIVISORS: dict[str, Divisor | None] = {"Sum": None, "Mean": np.asarray, "SqrtN": np.sqrt}
for _name, _divisor in _DIVISORS.items():
    _declare_sparse(f"SparseSegment{_name}", FLOATS if _divisor else REAL, _divisor)
    _declare_sparse_gradients(f"SparseSegment{_name}", _divisor)
