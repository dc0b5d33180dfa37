"""The ops that carry a gradient back through an activation or a bias."""

from functools import partial

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, NUMBERS, REAL, choice
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.expr import Expr, cast
from tailrace.core.formulas import EXPR_OPS, Ops, Value
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common.backward_ops import FROM_Y, backward_kernel, declare_backward, equal_shapes
from tailrace.ops.common.elementwise import INEXACT, Widened
from tailrace.ops.common.gradients import Grads, conjugate, number, shape_of
from tailrace.ops.common.summation import channel_totals
from tailrace.ops.nn.activations import SELU_ALPHA, SELU_SCALE, leaky_slope
from tailrace.ops.nn.windows import to_channels_last

_FROM_FEATURES = "gradients: T, features: T -> backprops: T"
_FROM_OUTPUTS = "gradients: T, outputs: T -> backprops: T"


def _masked(dy: Value, passes: Value) -> Value:
    """A product and not a selection, so that a gradient that is not finite gives NaN where it is masked."""
    return dy * (cast(passes, dy.dtype) if isinstance(passes, Expr) else passes)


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


def _no_second_order(dz: Tensor, dy: Tensor, x: Tensor) -> Tensor:
    return raw.ZerosLike(dz)


def _exponential_second_order(dz: Tensor, dy: Tensor, y: Tensor) -> Tensor:
    return raw.SelectV2(y < number(0, y), dz * dy, number(0, y))


def _softplus_second_order(dz: Tensor, dy: Tensor, x: Tensor) -> Tensor:
    return dz * dy * raw.Sigmoid(x) * raw.Sigmoid(-x)


def _softsign_second_order(dz: Tensor, dy: Tensor, x: Tensor) -> Tensor:
    return dz * dy * number(-2, x) * raw.Sign(x) / (abs(x) + number(1, x)) ** number(3, x)


def _sigmoid_second_order(dz: Tensor, dy: Tensor, y: Tensor) -> Tensor:
    return dz * conjugate(dy * (number(1, y) - (y + y)))


def _tanh_second_order(dz: Tensor, dy: Tensor, y: Tensor) -> Tensor:
    return dz * conjugate(dy * y) * number(-2, y)


declare_backward("ReluGrad", _FROM_FEATURES, REAL, _relu, _no_second_order)
declare_backward("Relu6Grad", _FROM_FEATURES, REAL, _relu6, _no_second_order)
declare_backward("EluGrad", _FROM_OUTPUTS, FLOATS, _elu, _exponential_second_order)
declare_backward("SeluGrad", _FROM_OUTPUTS, FLOATS, _selu, _exponential_second_order)
declare_backward("SoftplusGrad", _FROM_FEATURES, FLOATS, _softplus, _softplus_second_order)
declare_backward("SoftsignGrad", _FROM_FEATURES, FLOATS, _softsign, _softsign_second_order)
declare_backward("SigmoidGrad", FROM_Y, INEXACT, _sigmoid, _sigmoid_second_order)
declare_backward("TanhGrad", FROM_Y, INEXACT, _tanh, _tanh_second_order)


@op(_FROM_FEATURES, alpha=0.2, T=FLOATS.default(dtypes.float32))
class LeakyReluGrad:
    shape = equal_shapes

    @staticmethod
    def kernel(T: DType, alpha: float) -> Kernel:
        return backward_kernel(partial(_leaky_relu, slope=leaky_slope(alpha, T)), T)

    @staticmethod
    def expr(dy: Expr, x: Expr, *, alpha: float) -> Expr:
        return _leaky_relu(dy, x, EXPR_OPS, leaky_slope(alpha, x.dtype))

    @staticmethod
    def grad(dz: Tensor, dy: Tensor, x: Tensor, *, alpha: float) -> Grads:
        return lambda: raw.LeakyReluGrad(dz, x, alpha=alpha), lambda: _no_second_order(dz, dy, x)


@op("out_backprop: T -> output: T", T=NUMBERS, data_format=choice("NHWC", "NCHW", default="NHWC"))
class BiasAddGrad(Widened):
    @staticmethod
    def shape(dy: Static | Array, *, data_format: str) -> Shape:
        shape = shapes.with_rank_at_least(dy.shape, 2)
        return (None,) if shape is None else (shape[1 if data_format == "NCHW" else -1],)

    @staticmethod
    def compute_wide(dy: Array, *, data_format: str) -> Array:
        BiasAddGrad.shape(dy, data_format=data_format)
        return channel_totals(to_channels_last(dy, data_format))

    @staticmethod
    def grad(dz: Tensor, dy: Tensor, *, data_format: str) -> Grads:
        return raw.BiasAdd(raw.Fill(shape_of(dy), number(0, dz)), dz, data_format=data_format)
