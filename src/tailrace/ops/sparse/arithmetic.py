"""Arithmetic on sparse tensors. Half and bfloat16 sums accumulate in float32."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import COMPLEX, INDEX, NUMBERS, REAL, SIGNED, Types
from tailrace.core.dispatch import converted
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Dims, Shape, show
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import FULL_FLOATS, INEXACT, widened
from tailrace.ops.common.gradients import Grads, no_gradient
from tailrace.ops.common.grouping import put_rows, reduce_into, reduce_runs, row_keys, runs
from tailrace.ops.common.numpy_extras import divide_toward_zero
from tailrace.ops.linalg.products import MatMul
from tailrace.ops.sparse import gradients
from tailrace.ops.sparse.layout import (
    Part,
    Shapes,
    check_inside,
    dense_shape,
    flat_positions,
    in_order,
    joint_keys,
    measure,
    merge,
    part_shapes,
    values_at,
)

_PAIR = "a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, b_shape: int64"
_ONE = "sp_indices: int64, sp_values: T, sp_shape: int64"
_ADDABLE = FULL_FLOATS | COMPLEX | SIGNED


def _union_shapes(*parts: Part) -> Shapes:
    rank = shapes.merge_dim(measure(*parts[:3])[1], measure(*parts[3:6])[1], "the operands' ranks")
    if rank == 0:
        raise InvalidArgumentError("the sparse operands must have rank 1 or more, but are scalars")
    return part_shapes(None, rank)


def _union(*parts: Array) -> tuple[Array, Array, Array, Array]:
    """The coordinates that either operand has, the values of each there, and which both have."""
    a_indices, a_values, a_shape, b_indices, b_values, b_shape = parts
    _union_shapes(*parts)
    shapes.merge(dense_shape(a_shape), dense_shape(b_shape), "the operands' shapes")
    a_slots, b_slots, total = merge(*joint_keys(a_indices, b_indices))
    indices = np.empty((total, len(a_shape)), np.int64)
    put_rows(indices, a_slots, a_indices)
    put_rows(indices, b_slots, b_indices)
    a, b = np.zeros((2, total), a_values.dtype)
    in_a, in_b = np.zeros((2, total), bool)
    a[a_slots], b[b_slots], in_a[a_slots], in_b[b_slots] = a_values, b_values, True, True
    return indices, a, b, in_a & in_b


@op(f"{_PAIR}, thresh: Treal -> sum_indices: int64, sum_values: T, sum_shape: int64", T=_ADDABLE, Treal=REAL)
class SparseAdd:
    """A sum smaller than the threshold is dropped, but an entry of just one operand never is."""

    shape = _union_shapes
    grad = gradients.of_add

    @staticmethod
    def compute(*inputs: Array) -> tuple[Array, Array, Array]:
        *parts, threshold = inputs
        operands.check_scalar(threshold, "thresh")
        indices, a, b, shared = _union(*parts)
        total = a + b
        size = np.abs(total, dtype=np.int32 if total.itemsize < 4 else None)
        kept = (size >= threshold) | ~shared
        return indices.compress(kept, 0), total.compress(kept), parts[2]


@op(
    "backprop_val_grad: T, a_indices: int64, b_indices: int64, sum_indices: int64"
    " -> a_val_grad: T, b_val_grad: T",
    T=_ADDABLE,
)
class SparseAddGrad:
    grad = no_gradient

    @staticmethod
    def shape(grad: Part, a: Part, b: Part, total: Part) -> tuple[Shape, ...]:
        _, rank = measure(total, grad, None)
        terms = [shapes.merge(x.shape, (None, rank), "the shapes of the indices") for x in (a, b)]
        return tuple(shapes.subshape(term, None, 1) for term in terms)

    @staticmethod
    def compute(grad: Array, a: Array, b: Array, total: Array) -> tuple[Array, Array]:
        SparseAddGrad.shape(grad, a, b, total)
        return values_at(total, grad, a)[0], values_at(total, grad, b)[0]


def _declare_extremum(name: str, function: np.ufunc) -> None:
    def choose(*parts: Array) -> tuple[Array, Array]:
        indices, a, b, _ = _union(*parts)
        check_inside(indices, parts[2].tolist())
        return indices, function(a, b)

    declare(
        name,
        f"{_PAIR} -> output_indices: int64, output_values: T",
        {"T": REAL},
        compute=choose,
        shape=lambda *parts: _union_shapes(*parts)[:2],
    )


_declare_extremum("SparseSparseMaximum", np.maximum)
_declare_extremum("SparseSparseMinimum", np.minimum)


def _values_shape(indices: Part, values: Part, shape: Part, *_: Part) -> Shape:
    return (measure(indices, values, shape)[0],)


def _divide(x: Array, y: Array) -> Array:
    """Here even a float cannot be divided by zero."""
    if not y.all():
        raise InvalidArgumentError(f"division by zero: the divisor of entry {np.argmax(y == 0)} is 0")
    return divide_toward_zero(x, y) if x.dtype.kind in "iu" else x / y


def _declare_with_dense(name: str, function: Kernel, grad: Callable[..., Grads] | None = None) -> None:
    """Only the entries are computed, and only the dense operand is broadcast."""

    def apply(indices: Array, values: Array, shape: Array, dense: Array) -> Array:
        measure(indices, values, shape)
        lengths = dense_shape(shape)
        if not lengths or shapes.broadcast(lengths, dense.shape) != lengths:
            raise InvalidArgumentError(
                f"a dense {show(dense.shape)} cannot be broadcast to the sparse shape {show(lengths)}"
            )
        check_inside(indices, lengths)
        columns = indices.T[len(lengths) - dense.ndim :]
        at = tuple(0 if length == 1 else column for length, column in zip(dense.shape, columns, strict=True))
        return function(values, dense[at]) if len(values) else values

    signature = f"{_ONE}, dense: T -> output: T"
    declare(name, signature, {"T": REAL}, compute=apply, shape=_values_shape, grad=grad)


_declare_with_dense("SparseDenseCwiseAdd", np.add)
_declare_with_dense("SparseDenseCwiseMul", np.multiply, gradients.of_dense_multiply)
_declare_with_dense("SparseDenseCwiseDiv", _divide, gradients.of_dense_divide)


@op(f"{_ONE} -> output: T", T=FULL_FLOATS | dtypes.float16)
class SparseSoftmax:
    """Over the entries that are present. The results come in canonical order, whatever the input's."""

    shape = _values_shape
    grad = gradients.of_softmax

    @staticmethod
    def compute(indices: Array, values: Array, shape: Array, *, T: DType) -> Array:
        measure(indices, values, shape)
        shapes.with_rank_at_least(dense_shape(shape), 2, "the sparse tensor")
        indices, values = in_order(indices, values)
        starts, lengths = runs(row_keys(indices[:, :-1]))

        def normalize(x: Array) -> Array:
            powers = np.exp(x - np.maximum.reduceat(x, starts).repeat(lengths))
            return powers / np.add.reduceat(powers, starts).repeat(lengths)

        return widened(normalize, T)(values)


def _reduction(lengths: Any, axes: Any, keep_dims: bool) -> tuple[list[int], Dims]:
    """The axes that remain, and the shape of the result. An axis may be named twice."""
    reduced = {shapes.normalize_axis(axis, len(lengths)) for axis in axes}
    remaining = [axis for axis in range(len(lengths)) if axis not in reduced]
    return remaining, operands.reduced(lengths, reduced, keep_dims)


def _reduced_shape(indices: Static, values: Static, shape: Static, axes: Static, *, keep_dims: bool) -> Shape:
    measure(indices, values, shape)
    lengths, named = dense_shape(shape), axes.entries()
    if lengths is None or not shapes.is_known(named):
        return shapes.unknown(len(lengths)) if keep_dims and lengths is not None else None
    return _reduction(lengths, named, keep_dims)[1]


def _reduced_part_shapes(*inputs: Static, keep_dims: bool) -> Shapes:
    shape = _reduced_shape(*inputs, keep_dims=keep_dims)
    return part_shapes(None, None if shape is None else len(shape))


def _declare_reduction(
    name: str, types: Types, combine: np.ufunc, grad: Callable[..., Grads] | None = None
) -> None:
    """Absent entries take no part, so a maximum may be negative. Where there are none, it is 0."""

    def to_sparse(
        indices: Array, values: Array, shape: Array, axes: Array, *, T: DType, keep_dims: bool
    ) -> tuple[Array, Array, Array]:
        measure(indices, values, shape)
        lengths, named = dense_shape(shape), operands.vector(axes, "reduction_axes", or_scalar=True)
        remaining, result_shape = _reduction(lengths, named, keep_dims)
        groups, values = in_order(indices.take(remaining, 1), values)
        starts, counts = runs(row_keys(groups))
        coordinates = np.zeros((len(starts), len(result_shape)), np.int64)
        coordinates[:, remaining if keep_dims else slice(None)] = groups.take(starts, 0)
        totals = widened(lambda x: reduce_runs(combine, x, starts, counts), T)(values)
        return coordinates, totals, np.array(result_shape, np.int64)

    def to_dense(*inputs: Array, T: DType, keep_dims: bool) -> Array:
        coordinates, totals, shape = to_sparse(*inputs, T=T, keep_dims=keep_dims)
        dense = np.zeros(shape.tolist(), totals.dtype)
        check_inside(coordinates, dense.shape)
        dense.reshape(-1)[flat_positions(coordinates, dense.shape)] = totals
        return dense

    inputs = "input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32"
    attrs = {"keep_dims": False, "T": types}
    declare(name, f"{inputs} -> output: T", attrs, compute=to_dense, shape=_reduced_shape, grad=grad)
    signature = f"{inputs} -> output_indices: int64, output_values: T, output_shape: int64"
    declare(f"{name}Sparse", signature, attrs, compute=to_sparse, shape=_reduced_part_shapes)


_declare_reduction("SparseReduceSum", NUMBERS, np.add, gradients.of_reduce_sum)
_declare_reduction("SparseReduceMax", REAL, np.maximum)


@op("a_indices: Tindices, a_values: T, a_shape: Tindices, b: T -> output: T", T=NUMBERS, Tindices=INDEX)
class SparseTensorDenseAdd:
    grad = gradients.of_dense_add

    @staticmethod
    def shape(indices: Part, values: Part, shape: Part, b: Part) -> Shape:
        measure(indices, values, shape)
        shapes.with_rank_at_least(b.shape, 1, "b")
        return shapes.merge(dense_shape(shape), b.shape, "the operands' shapes")

    @staticmethod
    def compute(indices: Array, values: Array, shape: Array, b: Array) -> Array:
        SparseTensorDenseAdd.shape(indices, values, shape, b)
        check_inside(indices, b.shape)
        return reduce_into(np.add, b.flatten(), flat_positions(indices, b.shape), values).reshape(b.shape)


def _product_shape(
    indices: Part, values: Part, shape: Part, b: Part, *, adjoint_a: bool, adjoint_b: bool
) -> Any:
    measure(indices, values, shape)
    left, right = Static(dtypes.float32, dense_shape(shape)), Static(dtypes.float32, b.shape)
    return MatMul.shape(left, right, transpose_a=adjoint_a, transpose_b=adjoint_b)


@op(
    "a_indices: Tindices, a_values: T, a_shape: int64, b: T -> product: T",
    T=INEXACT | dtypes.int32,
    Tindices=INDEX.default(dtypes.int64),
    adjoint_a=False,
    adjoint_b=False,
)
class SparseTensorDenseMatMul:
    shape = _product_shape
    grad = gradients.of_dense_product

    @staticmethod
    def compute(
        indices: Array, values: Array, shape: Array, b: Array, *, T: DType, adjoint_a: bool, adjoint_b: bool
    ) -> Array:
        result_shape = _product_shape(indices, values, shape, b, adjoint_a=adjoint_a, adjoint_b=adjoint_b)
        if not (b.size and all(result_shape)):
            return np.zeros(result_shape, b.dtype)
        check_inside(indices, shape.tolist())
        rows, inner = indices.T[::-1] if adjoint_a else indices.T

        def accumulate(weights: Array, table: Array) -> Array:
            weights = weights.conj() if adjoint_a else weights
            table = np.ascontiguousarray(table.T.conj() if adjoint_b else table)
            return reduce_into(np.add, np.zeros(result_shape, table.dtype), rows, table, inner, weights)

        return widened(accumulate, T)(values, b)


_FACTOR = Types(dtypes.float32, dtypes.bfloat16).default(dtypes.float32)


@op(
    "a: Ta, b: Tb -> product: float32",
    transpose_a=False,
    transpose_b=False,
    a_is_sparse=False,
    b_is_sparse=False,
    Ta=_FACTOR,
    Tb=_FACTOR,
)
class SparseMatMul:
    """A product of dense matrices. That one is mostly zeros is only a hint."""

    shape = MatMul.shape

    @staticmethod
    def kernel(transpose_a: bool, transpose_b: bool) -> Kernel:
        multiply = MatMul.kernel(dtypes.float32, transpose_a, transpose_b)
        return lambda a, b: multiply(a.astype(np.float32, copy=False), b.astype(np.float32, copy=False))

    @staticmethod
    def grad(dy: Tensor, a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> Grads:
        a32, b32 = converted(a, dtypes.float32), converted(b, dtypes.float32)
        parts: Any = MatMul.grad(dy, a32, b32, transpose_a=transpose_a, transpose_b=transpose_b)
        return lambda: converted(parts[0](), a.dtype), lambda: converted(parts[1](), b.dtype)
