"""Reductions along axes.

A result has its input's type, so integers wrap where NumPy would widen them. Reducing nothing gives
the operation's identity. Half and bfloat16 reductions accumulate in float32.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, INDEX, NUMBERS, REAL, Types
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import widened
from tailrace.ops.common.gradients import Grads
from tailrace.ops.common.numpy_extras import divide_toward_zero
from tailrace.ops.common.operands import INDEX_32
from tailrace.ops.common.shape_functions import scalar_shape
from tailrace.ops.common.summation import reduce_axes, total
from tailrace.ops.math import reduction_gradients as gradients

Axes: TypeAlias = tuple[int, ...]
Reducer: TypeAlias = Callable[..., Array]  # of x, axes and keep_dims


def _reduced_shape(x: Static, indices: Static, *, keep_dims: bool) -> Shape:
    if x.shape is None:
        return None
    entries = indices.entries()
    axes = operands.distinct_axes(entries or (), len(x.shape))
    if entries is not None and len(entries) == len(axes):
        return operands.reduced(x.shape, axes, keep_dims)
    if entries is not None and len(entries) > len(x.shape):
        raise InvalidArgumentError(f"cannot reduce {len(entries)} axes of shape {shapes.show(x.shape)}")
    if keep_dims:
        return tuple(1 if dim == 1 or axis in axes else None for axis, dim in enumerate(x.shape))
    return None if entries is None else shapes.unknown(len(x.shape) - len(entries))


def _declare_reduction(
    name: str, types: Types | None, reducer: Reducer, grad: Callable[..., Grads] | None = None
) -> None:
    """Without types, the op reduces booleans and has no attribute T."""

    def kernel(keep_dims: bool, T: DType) -> Kernel:
        checked: dict[tuple[bytes, int], Axes] = {}  # For a small tensor, checking costs more than reducing.

        def reduce(x: Array, indices: Array) -> Array:
            if (axes := checked.get(key := (indices.tobytes(), x.ndim))) is None:
                axes = checked[key] = operands.distinct_axes(indices.ravel().tolist(), x.ndim)
            return reducer(x, axes, keep_dims)

        return widened(reduce, T)

    element = "T" if types else "bool"
    declare(
        name,
        f"input: {element}, reduction_indices: Tidx -> output: {element}",
        {"keep_dims": False, **({"T": types} if types else {}), "Tidx": INDEX_32},
        kernel=kernel if types else lambda keep_dims: kernel(keep_dims, dtypes.bool_),
        shape=_reduced_shape,
        grad=grad,
    )


def _limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    return (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _max(x: Array, axes: Axes, keep_dims: bool) -> Array:
    return x.max(axes, keepdims=keep_dims, initial=_limits(x.dtype)[0])


def _min(x: Array, axes: Axes, keep_dims: bool) -> Array:
    return x.min(axes, keepdims=keep_dims, initial=_limits(x.dtype)[1])


def _mean(x: Array, axes: Axes, keep_dims: bool) -> Array:
    count = math.prod(map(x.shape.__getitem__, axes))
    if x.dtype.kind not in "iu":
        return total(x, axes, keep_dims) / count
    # Integers are summed in 64 bits, and the mean of none is 0.
    sums = x.sum(axes, f"{x.dtype.kind}8", keepdims=keep_dims)
    return divide_toward_zero(sums, max(count, 1)).astype(x.dtype)


def _euclidean_norm(x: Array, axes: Axes, keep_dims: bool) -> Array:
    squares = total((x * x.conj()).real, axes, keep_dims)
    return np.sqrt(squares, dtype=np.float64).astype(x.dtype)


_declare_reduction("Sum", NUMBERS, total, gradients.of_sum)
_declare_reduction("Prod", NUMBERS, partial(reduce_axes, np.multiply), gradients.of_product)
_declare_reduction("Mean", NUMBERS, _mean, gradients.of_mean)
_declare_reduction("EuclideanNorm", NUMBERS, _euclidean_norm, gradients.of_norm)
_declare_reduction("Max", REAL, _max, gradients.of_extreme)
_declare_reduction("Min", REAL, _min, gradients.of_extreme)
_declare_reduction("All", None, partial(reduce_axes, np.logical_and))
_declare_reduction("Any", None, partial(reduce_axes, np.logical_or))


@op("t: T -> output: T", T=FLOATS)
class L2Loss:
    shape = scalar_shape

    @staticmethod
    def kernel(T: DType) -> Kernel:
        return widened(lambda t: np.square(t).sum() / 2, T)

    @staticmethod
    def grad(dy: Tensor, t: Tensor) -> Grads:
        return dy * t


def scalar_axis(axis: Array, rank: int) -> int:
    shapes.with_rank(axis.shape, 0, "the axis")
    return shapes.normalize_axis(int(axis), rank)


def static_axis(x: Static, axis: Static) -> int | None:
    shapes.with_rank(axis.shape, 0, "the axis")
    shapes.with_rank_at_least(x.shape, 1)
    return None if x.shape is None or axis.value is None else scalar_axis(axis.value, len(x.shape))


def _searched_shape(x: Static, dimension: Static) -> Shape:
    axis = static_axis(x, dimension)
    if x.shape is None:
        return None
    if axis is None:
        return shapes.unknown(len(x.shape) - 1)
    if x.shape[axis] == 0:
        raise InvalidArgumentError(f"axis {axis} of shape {shapes.show(x.shape)} has no element to choose")
    return x.shape[:axis] + x.shape[axis + 1 :]


def _declare_search(name: str, search: Kernel, clamp: Kernel, axis_types: Types, output_types: Types) -> None:
    """The first best element wins. NaN, which NumPy would choose, is clamped to the worst finite value."""

    def compute(x: Array, dimension: Array, *, T: DType, output_type: DType) -> Array:
        axis = scalar_axis(dimension, x.ndim)
        if T.is_floating:
            x = x.astype(np.float32) if T is dtypes.bfloat16 else x
            x = clamp(x, np.finfo(x.dtype).max)
        return search(x, axis).astype(output_type.numpy, copy=False)

    attrs = {
        "T": REAL | dtypes.bool_,
        "Tidx": axis_types.default(dtypes.int32),
        "output_type": output_types.default(dtypes.int64),
    }
    signature = "input: T, dimension: Tidx -> output: output_type"
    declare(name, signature, attrs, compute=compute, shape=_searched_shape)


_declare_search(
    "ArgMax",
    np.argmax,
    lambda x, largest: np.fmax(x, -largest),
    INDEX | dtypes.int16,
    INDEX | dtypes.int16 | dtypes.uint16,
)
_declare_search("ArgMin", np.argmin, np.fmin, INDEX, INDEX)
