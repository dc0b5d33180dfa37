"""Ops that exist for gradients: of activations, biases, broadcasts, joins, pads and slices."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, FLOATS, INDEX, NUMBERS, REAL, Attr, Types, choice
from tailrace.core.dispatch import function_for, raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.expr import NATIVE_TYPES, Expr, cast
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Shape, show
from tailrace.core.special import EXPR_OPS, NUMPY_OPS, Ops, Value
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.array.filling import zeros
from tailrace.ops.array.joining import ConcatV2, MirrorPad
from tailrace.ops.array.slicing import MASKS, StridedSlice, masks_of
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import INEXACT, number, widened
from tailrace.ops.common.gradients import Grads, conjugate, shape_of
from tailrace.ops.common.operands import INDEX_32
from tailrace.ops.common.summation import channel_totals
from tailrace.ops.nn.activations import SELU_ALPHA, SELU_SCALE, leaky_slope
from tailrace.ops.nn.windows import to_channels_last

_FROM_FEATURES = "gradients: T, features: T -> backprops: T"
_FROM_OUTPUTS = "gradients: T, outputs: T -> backprops: T"
_FROM_Y = "y: T, dy: T -> z: T"

# A pointwise gradient is linear in dy. From dz, dy and its other input, this gives that input's gradient.
Bend: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]


def _equal_shapes(a: Array | Static, b: Array | Static) -> Shape:
    return shapes.merge(a.shape, b.shape, "the shapes of a gradient and of its tensor")


def _pointwise_kernel(formula: Callable[..., Array], dtype: DType) -> Kernel:
    def apply(a: Array, b: Array) -> Array:
        if a.shape != b.shape:
            _equal_shapes(a, b)
        return formula(a, b, NUMPY_OPS)

    return widened(apply, dtype)


def _pointwise(name: str, signature: str, types: Types, formula: Callable[..., Any], bend: Bend) -> None:
    """Declare an elementwise gradient. Unlike other elementwise ops, these do not broadcast."""
    itself = function_for(name)

    def kernel(T: DType) -> Kernel:
        return _pointwise_kernel(formula, T)

    def expr(a: Expr, b: Expr) -> Expr | None:
        return formula(a, b, EXPR_OPS) if a.dtype in NATIVE_TYPES else None

    def grad(dz: Tensor, a: Tensor, b: Tensor) -> Grads:
        if signature == _FROM_Y:
            return lambda: bend(dz, b, a), lambda: itself(conjugate(a), dz)
        return lambda: itself(dz, b), lambda: bend(dz, a, b)

    declare(name, signature, {"T": types}, kernel=kernel, shape=_equal_shapes, expr=expr, grad=grad)


def _masked(dy: Value, passes: Value) -> Value:
    """A product and not a selection, so that a gradient that is not finite gives NaN where it is masked."""
    return dy * (cast(passes, dy.dtype) if isinstance(passes, Expr) else passes)


def _conjugate(y: Value) -> Value:
    return y if isinstance(y, Expr) else y.conj()


def _relu(dy: Value, x: Value, ops: Ops) -> Value:
    return _masked(dy, x > 0)


def _relu6(dy: Value, x: Value, ops: Ops) -> Value:
    return _masked(dy, (x > 0) & (x < 6))


def _leaky_relu(dy: Value, x: Value, ops: Ops, slope: float) -> Value:
    return ops.select(x > 0, dy, dy * slope)


def _elu(dy: Value, y: Value, ops: Ops) -> Value:
    return ops.select(y < 0, dy * (y + 1), dy)


def _selu(dy: Value, y: Value, ops: Ops) -> Value:
    return ops.select(y >= 0, dy * SELU_SCALE, dy * (y + SELU_SCALE * SELU_ALPHA))


def _softplus(dy: Value, x: Value, ops: Ops) -> Value:
    return dy / (ops.exp(-x) + 1)


def _softsign(dy: Value, x: Value, ops: Ops) -> Value:
    divisor = abs(x) + 1
    return dy / (divisor * divisor)


def _sigmoid(y: Value, dy: Value, ops: Ops) -> Value:
    return dy * y * (1 - y)


def _tanh(y: Value, dy: Value, ops: Ops) -> Value:
    return dy * (1 - y * y)


def _unless_unused(dy: Value, gradient: Value, ops: Ops) -> Value:
    """A result that nothing depends on has no gradient, even at a pole."""
    return ops.select(ops.equal(dy, 0), 0, gradient)


def _reciprocal(y: Value, dy: Value, ops: Ops) -> Value:
    return _unless_unused(dy, -_conjugate(y * y) * dy, ops)


def _sqrt(y: Value, dy: Value, ops: Ops) -> Value:
    return _unless_unused(dy, dy * 0.5 / _conjugate(y), ops)


def _rsqrt(y: Value, dy: Value, ops: Ops) -> Value:
    y = _conjugate(y)
    return _unless_unused(dy, dy * y * -0.5 * (y * y), ops)


def _straight(dz: Tensor, dy: Tensor, x: Tensor) -> Tensor:
    return raw.ZerosLike(dz)


def _exponential_bend(dz: Tensor, dy: Tensor, y: Tensor) -> Tensor:
    return raw.SelectV2(y < number(0, y), dz * dy, number(0, y))


def _softplus_bend(dz: Tensor, dy: Tensor, x: Tensor) -> Tensor:
    return dz * dy * raw.Sigmoid(x) * raw.Sigmoid(-x)


def _softsign_bend(dz: Tensor, dy: Tensor, x: Tensor) -> Tensor:
    return dz * dy * number(-2, x) * raw.Sign(x) / (abs(x) + number(1, x)) ** number(3, x)


def _sigmoid_bend(dz: Tensor, dy: Tensor, y: Tensor) -> Tensor:
    return dz * conjugate(dy * (number(1, y) - (y + y)))


def _tanh_bend(dz: Tensor, dy: Tensor, y: Tensor) -> Tensor:
    return dz * conjugate(dy * y) * number(-2, y)


def _reciprocal_bend(dz: Tensor, dy: Tensor, y: Tensor) -> Tensor:
    return conjugate(dz * y) * dy * number(-2, y)


def _sqrt_bend(dz: Tensor, dy: Tensor, y: Tensor) -> Tensor:
    return -conjugate(dz / y) * raw.SqrtGrad(y, dy)


def _rsqrt_bend(dz: Tensor, dy: Tensor, y: Tensor) -> Tensor:
    return conjugate(dz * y * y) * dy * number(-1.5, y)


_pointwise("ReluGrad", _FROM_FEATURES, REAL, _relu, _straight)
_pointwise("Relu6Grad", _FROM_FEATURES, REAL, _relu6, _straight)
_pointwise("EluGrad", _FROM_OUTPUTS, FLOATS, _elu, _exponential_bend)
_pointwise("SeluGrad", _FROM_OUTPUTS, FLOATS, _selu, _exponential_bend)
_pointwise("SoftplusGrad", _FROM_FEATURES, FLOATS, _softplus, _softplus_bend)
_pointwise("SoftsignGrad", _FROM_FEATURES, FLOATS, _softsign, _softsign_bend)
_pointwise("SigmoidGrad", _FROM_Y, INEXACT, _sigmoid, _sigmoid_bend)
_pointwise("TanhGrad", _FROM_Y, INEXACT, _tanh, _tanh_bend)
_pointwise("ReciprocalGrad", _FROM_Y, INEXACT, _reciprocal, _reciprocal_bend)
_pointwise("SqrtGrad", _FROM_Y, INEXACT, _sqrt, _sqrt_bend)
_pointwise("RsqrtGrad", _FROM_Y, INEXACT, _rsqrt, _rsqrt_bend)


@op(_FROM_FEATURES, alpha=0.2, T=FLOATS.default(dtypes.float32))
class LeakyReluGrad:
    shape = _equal_shapes

    @staticmethod
    def kernel(T: DType, alpha: float) -> Kernel:
        return _pointwise_kernel(partial(_leaky_relu, slope=leaky_slope(alpha, T)), T)

    @staticmethod
    def expr(dy: Expr, x: Expr, *, alpha: float) -> Expr | None:
        return _leaky_relu(dy, x, EXPR_OPS, leaky_slope(alpha, x.dtype)) if x.dtype in NATIVE_TYPES else None

    @staticmethod
    def grad(dz: Tensor, dy: Tensor, x: Tensor, *, alpha: float) -> Grads:
        return lambda: raw.LeakyReluGrad(dz, x, alpha=alpha), lambda: _straight(dz, dy, x)


@op("out_backprop: T -> output: T", T=NUMBERS, data_format=choice("NHWC", "NCHW", default="NHWC"))
class BiasAddGrad:
    @staticmethod
    def shape(dy: Static | Array, *, data_format: str) -> Shape:
        shape = shapes.with_rank_at_least(dy.shape, 2)
        return (None,) if shape is None else (shape[1 if data_format == "NCHW" else -1],)

    @staticmethod
    def kernel(T: DType, data_format: str) -> Kernel:
        def total(dy: Array) -> Array:
            BiasAddGrad.shape(dy, data_format=data_format)
            return channel_totals(to_channels_last(dy, data_format))

        return widened(total, T)

    @staticmethod
    def grad(dz: Tensor, dy: Tensor, *, data_format: str) -> Grads:
        return raw.BiasAdd(raw.Fill(shape_of(dy), number(0, dz)), dz, data_format=data_format)


def _broadcast_axes(s0: Any, s1: Any, dtype: Any) -> tuple[Array, ...]:
    given = operands.vector(s0, "s0"), operands.vector(s1, "s1")
    rank = len(shapes.broadcast(*given) or ())
    if given[0] == given[1]:
        return (np.zeros(0, dtype),) * 2
    aligned = [(1,) * (rank - len(dims)) + dims for dims in given]
    return tuple(np.array([axis for axis, n in enumerate(dims) if n == 1], dtype) for dims in aligned)


@op("s0: T, s1: T -> r0: T, r1: T", T=INDEX_32)
class BroadcastGradientArgs:
    """The axes over which each operand's gradient is summed: those of length 1, unless the shapes match."""

    @staticmethod
    def shape(s0: Static, s1: Static) -> Sequence[Shape | Static]:
        if s0.is_settled and s1.is_settled:
            return [Static.of(axes) for axes in _broadcast_axes(s0, s1, s0.dtype.numpy)]
        operands.vector(s0, "s0")
        operands.vector(s1, "s1")
        return (None,), (None,)

    @staticmethod
    def kernel() -> Kernel:
        return lambda s0, s1: _broadcast_axes(s0, s1, s0.dtype)


@op(
    "concat_dim: int32, shape: N*shape_type -> offset: N*shape_type",
    N=Attr("int", minimum=2),
    shape_type=INDEX_32,
)
class ConcatOffset:
    """Where each of the tensors with these shapes starts in their concatenation."""

    @staticmethod
    def shape(axis: Static, parts: list[Static]) -> list[Shape]:
        operands.check_scalar(axis, "concat_dim")
        return [shapes.with_rank(part.shape, 1, "each shape") for part in parts]

    @staticmethod
    def kernel(shape_type: DType) -> Kernel:
        def offsets(concat_dim: Array, parts: list[Array]) -> list[Array]:
            axis = operands.scalar(concat_dim, "concat_dim")
            given = [operands.vector(part, "each shape") for part in parts]
            ConcatV2.shape([Static(shape_type, dims) for dims in given], Static.of(concat_dim, dtypes.int32))
            starts = np.zeros((len(given), len(given[0])), shape_type.numpy)
            starts[1:, axis] = [*accumulate(dims[axis] for dims in given[:-1])]
            return list(starts)

        return offsets


@op(
    "input: T, paddings: Tpaddings -> output: T",
    T=NUMBERS,
    Tpaddings=INDEX_32,
    mode=choice("REFLECT", "SYMMETRIC"),
)
class MirrorPadGrad:
    """Fold each margin back onto the elements that it mirrors."""

    @staticmethod
    def shape(dy: Static, paddings: Static, *, mode: str) -> Shape:
        pads = operands.pairs(paddings, "paddings")
        if pads is None:
            return shapes.unknown(dy.rank)
        padded = operands.one_per_axis(dy.shape, len(pads), "paddings")
        margins = [operands.add(*pair) for pair in pads]
        dims = tuple(None if n is None or m is None else n - m for n, m in zip(padded, margins, strict=True))
        operands.check_not_negative(dims, "the shape without its paddings")
        MirrorPad.shape(Static(dy.dtype, dims), paddings, mode=mode)
        return dims

    @staticmethod
    def kernel(T: DType, mode: str) -> Kernel:
        edge = int(mode == "REFLECT")

        def fold(dy: Array, paddings: Array) -> Array:
            MirrorPadGrad.shape(Static(T, dy.shape), Static.of(paddings), mode=mode)
            for axis, (before, after) in enumerate(operands.pairs(paddings, "paddings")):
                if before or after:
                    padded = dy.swapaxes(0, axis)
                    inner = padded[before : len(padded) - after].copy("K")
                    inner[edge : edge + before] += padded[:before][::-1]
                    inner[::-1][edge : edge + after] += padded[len(padded) - after :]
                    dy = inner.swapaxes(0, axis)
            return dy

        return widened(fold, T)

    @staticmethod
    def grad(dz: Tensor, dy: Tensor, paddings: Tensor, *, mode: str) -> Grads:
        return raw.MirrorPad(dz, paddings, mode=mode)


@op(
    "shape: Index, begin: Index, end: Index, strides: Index, dy: T -> output: T",
    T=ANY - dtypes.resource - dtypes.variant,
    Index=INDEX,
    **dict.fromkeys(MASKS, 0),
)
class StridedSliceGrad:
    @staticmethod
    def shape(shape: Static, *inputs: Static, attrs: Attrs) -> Shape:
        dims, (*bounds, dy) = operands.counts(shape, "shape"), inputs
        part = StridedSlice.shape(Static(dy.dtype, dims), *bounds, attrs=attrs)
        shapes.merge(dy.shape, part, "the shapes of dy and of the slice")
        return dims

    @staticmethod
    def kernel(attrs: Attrs) -> Kernel:
        view = StridedSlice.kernel(attrs)

        def place(shape: Array, begin: Array, end: Array, strides: Array, dy: Array) -> Array:
            dx = zeros(operands.counts(shape, "shape"), dy.dtype)
            part = view(dx, begin, end, strides)
            if part.shape != dy.shape:
                raise InvalidArgumentError(f"dy has shape {show(dy.shape)}, but the slice {show(part.shape)}")
            part[...] = dy
            return dx

        return place

    @staticmethod
    def grad(dz: Tensor, shape: Tensor, *inputs: Tensor, attrs: Attrs) -> Grads:
        return None, None, None, None, raw.StridedSlice(dz, *inputs[:3], **masks_of(attrs))
