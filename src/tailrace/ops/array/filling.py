"""Ops that make tensors of constants and simple patterns."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, FLOATS, INDEX, NUMBERS, Types
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.sizes import length_of, span
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import Grads, integers, no_gradient, reshaped_like
from tailrace.ops.common.numpy_extras import zeros
from tailrace.ops.common.operands import INDEX_32
from tailrace.ops.common.shape_arithmetic import count_to
from tailrace.ops.common.shape_functions import same_shape, split_matrices
from tailrace.ops.lists import variants


@op("dims: index_type, value: T -> output: T", T=ANY, index_type=INDEX.default(dtypes.int32))
class Fill:
    moves = ("value",)

    @staticmethod
    def shape(dims: Static, value: Static) -> Shape:
        sizes = operands.counts(dims, "dims", or_scalar=True)
        operands.check_scalar(value, "the value", any_rank=value.rank == 1)
        return sizes

    @staticmethod
    def compute(dims: Array, value: Array) -> Array:
        if value.ndim:
            operands.check_scalar(value, "the value", any_rank=value.ndim == 1)
            value = value.reshape(())
        sizes = dims.tolist() if dims.ndim == 1 else operands.vector(dims, "dims", or_scalar=True)
        filled = np.empty(sizes, value.dtype)
        filled[...] = value
        return filled

    @staticmethod
    def grad(dy: Tensor, dims: Tensor, value: Tensor) -> Grads:
        axes = count_to(raw.Rank(dy)) if dy.ndim is None else integers(range(dy.ndim))
        return None, reshaped_like(raw.Sum(dy, axes), value)


@op("x: T -> y: T", T=ANY - dtypes.resource)
class ZerosLike:
    grad = no_gradient

    @staticmethod
    def shape(x: Static) -> Static:
        return replace(x, value=None, partial=None)

    @staticmethod
    def kernel(T: DType) -> Kernel:
        return lambda x: variants.zeros_like(x, T)


@op("x: T -> y: T", T=NUMBERS | dtypes.bool_)
class OnesLike:
    grad = no_gradient
    shape = same_shape

    @staticmethod
    def kernel() -> Kernel:
        return lambda x: np.ones(x.shape, x.dtype)


@op("shape: int32 -> output: dtype", dtype=NUMBERS | dtypes.bool_ | dtypes.string, init=False)
class Empty:
    """It gives zeros even where any values are allowed, so that no old memory shows."""

    @staticmethod
    def shape(shape: Static) -> Shape:
        return operands.counts(shape, "shape")

    @staticmethod
    def kernel(dtype: DType) -> Kernel:
        return lambda shape: zeros(operands.vector(shape, "shape"), dtype.numpy)


def _check_bounds(*bounds: Array | Static) -> None:
    for name, bound in zip(("start", "limit", "delta"), bounds, strict=True):
        operands.check_scalar(bound, name, any_rank=len(bound.shape or ()) == 1)


def _range_length(start: Array, limit: Array, delta: Array) -> int:
    first, last, step = start.item(), limit.item(), delta.item()
    if not ((step > 0 and first <= last) or (step < 0 and first >= last)):
        raise InvalidArgumentError(f"steps of {step} do not lead from {first} to {last}")
    if start.dtype.kind == "i":
        length = -((first - last) // step)
    else:
        with np.errstate(all="ignore"):
            length = np.abs((limit - start) / delta).item()  # Rounded as the dtype rounds.
    if not length < 2**63:
        raise InvalidArgumentError(f"steps of {step} from {first} to {last} are too many")
    return math.ceil(length)


@op("start: Tidx, limit: Tidx, delta: Tidx -> output: Tidx", Tidx=(FLOATS | INDEX).default(dtypes.int32))
class Range:
    grad = no_gradient

    @staticmethod
    def shape(start: Static, limit: Static, delta: Static) -> Shape:
        _check_bounds(start, limit, delta)
        if start.value is None or limit.value is None or delta.value is None:
            first, end, step = start.integer(), limit.integer(), delta.integer()
            if first is None or end is None or not step:
                return (None,)
            distance = end - first if step > 0 else first - end
            return (length_of(span(0, distance, abs(int(step)))) if distance >= 0 else None,)
        return (_range_length(start.value, limit.value, delta.value),)

    @staticmethod
    def compute(start: Array, limit: Array, delta: Array, *, Tidx: DType) -> Array:
        _check_bounds(start, limit, delta)
        steps = np.arange(_range_length(start, limit, delta)).astype(Tidx.numpy, copy=False)
        steps *= delta
        steps += start
        return steps


@op("start: T, stop: T, num: Tidx -> output: T", T=Types(dtypes.float32, dtypes.float64), Tidx=INDEX_32)
class LinSpace:
    grad = no_gradient

    @staticmethod
    def shape(start: Any, stop: Any, num: Any) -> Any:
        operands.check_scalar(start, "start")
        operands.check_scalar(stop, "stop")
        return (operands.positive(num, "num"),)

    @staticmethod
    def compute(start: Array, stop: Array, num: Array, *, T: DType) -> Array:
        (count,) = LinSpace.shape(start, stop, num)
        points = np.arange(count, dtype=T.numpy)
        points *= (stop - start) / T.scalar(count - 1)
        points += start
        points[-1], points[0] = stop, start
        return points


@op(
    "indices: TI, depth: int32, on_value: T, off_value: T -> output: T",
    axis=-1,
    T=ANY,
    TI=(INDEX | dtypes.int8 | dtypes.uint8).default(dtypes.int64),
)
class OneHot:
    """An index outside 0..depth-1, negative ones included, turns nothing on."""

    grad = no_gradient

    @staticmethod
    def shape(indices: Array | Static, depth: Any, on: Any, off: Any, *, axis: int) -> Any:
        operands.check_scalar(on, "on_value")
        operands.check_scalar(off, "off_value")
        length = operands.count(depth, "depth")
        if axis < -1:
            raise InvalidArgumentError(f"axis is {axis}, but the only negative axis allowed here is -1")
        return operands.insert(indices.shape, axis, length)

    @staticmethod
    def compute(indices: Array, depth: Array, on: Array, off: Array, *, axis: int) -> Array:
        shape, length = OneHot.shape(indices, depth, on, off, axis=axis), depth.item()
        result = np.empty(shape, off.dtype)
        result[...] = off
        if result.size:
            rows = indices.reshape(math.prod(shape[:axis]), -1)
            outer, inner = np.nonzero((rows >= 0) & (rows < length))
            result.reshape(len(rows), length, -1)[outer, rows[outer, inner], inner] = on
        return result


@op(
    "input: T, num_lower: Tindex, num_upper: Tindex -> band: T",
    T=NUMBERS | dtypes.bool_,
    Tindex=INDEX.default(dtypes.int64),
)
class MatrixBandPart:
    """Zero all but some diagonals below and above the main one. A negative count keeps them all."""

    @staticmethod
    def shape(x: Array | Static, lower: Any, upper: Any) -> Shape:
        _, rows, columns = split_matrices(x.shape)
        for name, limit, most in (("num_lower", lower, rows), ("num_upper", upper, columns)):
            count = operands.scalar(limit, name)
            if count is not None and most is not None and count > most:
                raise InvalidArgumentError(
                    f"{name} is {count}, but can be at most {most} for shape {shapes.show(x.shape)}",
                    fix="pass -1 to keep the whole triangle",
                )
        return x.shape

    @staticmethod
    def compute(x: Array, num_lower: Array, num_upper: Array, *, T: DType) -> Array:
        MatrixBandPart.shape(x, num_lower, num_upper)
        if not x.size:
            return x
        (rows, columns), lower, upper = x.shape[-2:], num_lower.item(), num_upper.item()
        kept = np.tri(rows, columns, columns if upper < 0 else upper, bool)
        if lower >= 0:
            kept &= ~np.tri(rows, columns, -lower - 1, bool)
        return np.where(kept, x, T.scalar(0))

    @staticmethod
    def grad(dy: Tensor, x: Tensor, lower: Tensor, upper: Tensor) -> Grads:
        return raw.MatrixBandPart(dy, lower, upper)
