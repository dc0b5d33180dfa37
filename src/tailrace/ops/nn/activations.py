"""The nonlinearities of neural networks, and the bias that is added before them."""

from functools import partial

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, NUMBERS, REAL, choice
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.expr import Expr, select
from tailrace.core.formulas import EXPR_OPS, NUMPY_OPS, Ops, Value
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops import also_op
from tailrace.ops.common.blocks import in_blocks
from tailrace.ops.common.elementwise import (
    HALVES,
    INEXACT,
    UNARY,
    Widened,
    both_forms,
    elementwise,
    from_result,
    widened,
)
from tailrace.ops.common.gradients import Grads, integers, number
from tailrace.ops.common.halves import rectified
from tailrace.ops.common.shape_functions import same_shape
from tailrace.ops.common.summation import row_totals

_ACTIVATION = "features: T -> activations: T"

# The fixed point of a self-normalising network (Klambauer et al., 2017).
SELU_SCALE = 1.0507009873554805
SELU_ALPHA = 1.6732632423543772


def _relu(x: Value, ops: Ops) -> Value:
    return ops.maximum(x, 0)


def _relu6(x: Value, ops: Ops) -> Value:
    return ops.minimum(ops.maximum(x, 0), 6)


def _relu6_of_array(x: Array) -> Array:
    """NumPy's `clip` is slow to start, and then several times quicker than a maximum and a minimum."""
    if x.size < 4096 or x.dtype != np.float32:
        return _relu6(x, NUMPY_OPS)
    y = x.clip(0, 6)
    y += 0  # A negative zero becomes positive.
    return y


def _elu(x: Value, ops: Ops) -> Value:
    return ops.select(x < 0, ops.exp(x) - 1, x)


def _selu(x: Value, ops: Ops) -> Value:
    return ops.select(x < 0, (ops.exp(x) - 1) * (SELU_SCALE * SELU_ALPHA), x * SELU_SCALE)


def _softplus(x: Value, ops: Ops) -> Value:
    return ops.maximum(x, 0) + ops.log1p(ops.exp(-abs(x)))  # log(1 + exp(x)), without its overflow.


def _softsign(x: Value, ops: Ops) -> Value:
    return x / (abs(x) + 1)


def sigmoid(x: Value, ops: Ops) -> Value:
    return 1 / (ops.exp(-x) + 1)


def _sigmoid_of_array(x: Array) -> Array:
    y = sigmoid(x, NUMPY_OPS)
    # Where a complex exponential overflows, its reciprocal is NaN rather than 0.
    return np.where(np.isinf(np.exp(-x.real)), 0, y) if x.dtype.kind == "c" else y


def _elu_grad(dy: Tensor, x: Tensor) -> Tensor:
    """EluGrad would work from the result, which has lost the slope far below 0."""
    return dy * raw.Exp(raw.Minimum(x, number(0, x)))


def _selu_grad(dy: Tensor, x: Tensor) -> Grads:
    below = _elu_grad(number(SELU_SCALE * SELU_ALPHA, x), x)
    return dy * raw.SelectV2(x >= number(0, x), number(SELU_SCALE, x), below)


elementwise(
    "Relu",
    _ACTIVATION,
    REAL,
    *both_forms(_relu),
    on_halves=partial(rectified, top=np.inf),
    grad=lambda dy, x, *, result: raw.ReluGrad(dy, result),
)
elementwise(
    "Relu6",
    _ACTIVATION,
    REAL,
    _relu6_of_array,
    partial(_relu6, ops=EXPR_OPS),
    on_halves=partial(rectified, top=6),
    grad=lambda dy, x, *, result: raw.Relu6Grad(dy, result),
)
elementwise("Elu", _ACTIVATION, FLOATS, *both_forms(_elu), grad=_elu_grad)
elementwise("Selu", _ACTIVATION, FLOATS, *both_forms(_selu), grad=_selu_grad)
elementwise(
    "Softplus", _ACTIVATION, FLOATS, *both_forms(_softplus), grad=lambda dy, x: raw.SoftplusGrad(dy, x)
)
elementwise(
    "Softsign", _ACTIVATION, FLOATS, *both_forms(_softsign), grad=lambda dy, x: raw.SoftsignGrad(dy, x)
)
elementwise(
    "Sigmoid",
    UNARY,
    INEXACT,
    _sigmoid_of_array,
    both_forms(sigmoid)[1],
    grad=from_result("SigmoidGrad", conjugated=True),
)


@op(_ACTIVATION, alpha=0.2, T=FLOATS.default(dtypes.float32))
class LeakyRelu:
    """Scale whatever is not positive by alpha, which may exceed 1."""

    shape = same_shape

    @staticmethod
    def kernel(T: DType, alpha: float) -> Kernel:
        slope = leaky_slope(alpha, T)
        if 0 < slope <= 1:  # The same values, without a branch per element.
            return widened(lambda x: np.maximum(x, x * slope), T)
        return widened(lambda x: np.where(x > 0, x, x * slope), T)

    @staticmethod
    def expr(x: Expr, *, alpha: float) -> Expr:
        return select(x > 0, x, x * leaky_slope(alpha, x.dtype))

    @staticmethod
    def grad(dy: Tensor, x: Tensor, *, alpha: float) -> Grads:
        return raw.LeakyReluGrad(dy, x, alpha=alpha)


def leaky_slope(alpha: float, dtype: DType) -> float:
    return float(dtype.scalar(np.float32(alpha)))  # A float attribute has single precision.


def _below_peak(logits: Array) -> Array:
    """A new array in which each row's largest value is 0, so that no exponential overflows."""
    Softmax.shape(logits)
    return logits - np.maximum.reduce(logits, -1, keepdims=True, initial=-np.inf)


def _without_row_sums(dx: Tensor, softmax: Tensor) -> Tensor:
    return dx - raw.Sum(dx, integers(-1), keep_dims=True) * softmax


def _refined(dx: Tensor, softmax: Tensor) -> Tensor:
    """A row of a gradient of logits sums to 0. In float64 that restores what a saturated class cancels."""
    return _without_row_sums(dx, softmax) if dx.dtype is dtypes.float64 else dx


def softmax_gradient(dy: Tensor, softmax: Tensor) -> Tensor:
    return _refined((dy - raw.Sum(dy * softmax, integers(-1), keep_dims=True)) * softmax, softmax)


@op("logits: T -> softmax: T", T=FLOATS)
class Softmax(Widened):
    @staticmethod
    def shape(logits: Array | Static) -> Shape:
        return shapes.with_rank_at_least(logits.shape, 1, "the logits")

    @staticmethod
    def compute_wide(logits: Array) -> Array:
        result = _below_peak(logits)
        np.exp(result, out=result)
        result /= row_totals(result)
        return result

    @staticmethod
    def grad(dy: Tensor, logits: Tensor, *, result: Tensor) -> Grads:
        return softmax_gradient(dy, result)


@op("logits: T -> logsoftmax: T", T=FLOATS)
class LogSoftmax(Softmax):
    @staticmethod
    def compute_wide(logits: Array) -> Array:
        result = _below_peak(logits)
        result -= np.log(row_totals(np.exp(result)))
        return result

    @staticmethod
    def grad(dy: Tensor, logits: Tensor, *, result: Tensor) -> Grads:
        softmax = raw.Exp(result)
        return _refined(_without_row_sums(dy, softmax), softmax)


@also_op("BiasAddV1", "value: T, bias: T -> output: T", T=NUMBERS)
@op("value: T, bias: T -> output: T", T=NUMBERS, data_format=choice("NHWC", "NCHW", default="NHWC"))
class BiasAdd:
    @staticmethod
    def kernel(T: DType, data_format: str = "NHWC") -> Kernel:
        add = partial(in_blocks, widened(np.add, T)) if T in HALVES.members else np.add

        def add_bias(value: Array, bias: Array) -> Array:
            BiasAdd.shape(value, bias, data_format=data_format)
            return add(value, bias.reshape(-1, *[1] * (value.ndim - 2)) if data_format == "NCHW" else bias)

        return add_bias

    @staticmethod
    def shape(value: Array | Static, bias: Array | Static, *, data_format: str = "NHWC") -> Shape:
        (length,) = shapes.with_rank(bias.shape, 1, "the bias")
        dims = shapes.with_rank_at_least(value.shape, 2)
        if dims is None:
            return None
        axis = 1 if data_format == "NCHW" else len(dims) - 1
        channels = shapes.merge_dim(dims[axis], length, "the input's channel count and the bias's length")
        return (*dims[:axis], channels, *dims[axis + 1 :])

    @staticmethod
    def grad(dy: Tensor, value: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Grads:
        return dy, lambda: raw.BiasAddGrad(dy, data_format=data_format)
