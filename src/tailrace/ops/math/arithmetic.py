"""Elementwise arithmetic and rounding.

Integers wrap. Dividing one by zero is an error, where NumPy would give 0.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, INDEX, NUMBERS, REAL, SIGNED, Attr
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import (
    InternalError,
    InvalidArgumentError,
    OpError,
)
from tailrace.core.expr import Expr, call, maximum, minimum, remainder, select
from tailrace.core.formulas import EXPR_OPS, NUMPY_OPS, Ops, Value
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.array.identities import unchanged
from tailrace.ops.common.elementwise import (
    BINARY,
    FULL_FLOATS,
    INEXACT,
    UNARY,
    both_forms,
    by_slope,
    by_slopes,
    elementwise,
    from_result,
    widened,
)
from tailrace.ops.common.gradients import Grads, conjugate, no_gradient, number, unbroadcast
from tailrace.ops.common.numpy_extras import divide_toward_zero
from tailrace.ops.common.shape_functions import broadcast_shape


def _add_grad(dy: Tensor, x: Tensor, y: Tensor) -> Grads:
    return lambda: unbroadcast(dy, x), lambda: unbroadcast(dy, y)


def _subtract_grad(dy: Tensor, x: Tensor, y: Tensor) -> Grads:
    return lambda: unbroadcast(dy, x), lambda: -unbroadcast(dy, y)


def _multiply_grad(dy: Tensor, x: Tensor, y: Tensor) -> Grads:
    return lambda: unbroadcast(dy * conjugate(y), x), lambda: unbroadcast(dy * conjugate(x), y)


def _extreme_grad(prefers: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Grads]:
    """A tie goes to x, and a comparison with NaN to y."""

    def grad(dy: Tensor, x: Tensor, y: Tensor) -> Grads:
        chosen, zero = prefers(x, y), number(0, dy)
        return (
            lambda: unbroadcast(raw.SelectV2(chosen, dy, zero), x),
            lambda: unbroadcast(raw.SelectV2(chosen, zero, dy), y),
        )

    return grad


elementwise(
    "Add", BINARY, INEXACT | SIGNED | dtypes.uint8 | dtypes.string, np.add, operator.add, grad=_add_grad
)
elementwise("AddV2", BINARY, NUMBERS, np.add, operator.add, grad=_add_grad)
elementwise("Sub", BINARY, NUMBERS, np.subtract, operator.sub, grad=_subtract_grad)
elementwise("Mul", BINARY, NUMBERS, np.multiply, operator.mul, grad=_multiply_grad)
elementwise("Maximum", BINARY, REAL, np.maximum, maximum, grad=_extreme_grad(operator.ge))
elementwise("Minimum", BINARY, REAL, np.minimum, minimum, grad=_extreme_grad(operator.le))


@op("inputs: N*T -> sum: T", N=Attr("int", minimum=1), T=NUMBERS | dtypes.variant)
class AddN:
    @staticmethod
    def shape(inputs: list[Static]) -> Shape | Static:
        shape = _common_shape([x.shape for x in inputs])
        if inputs[0].dtype is not dtypes.variant:
            return shape
        # Each element of a sum of lists is shaped like that of a term in which it is set.
        length = reduce(
            partial(shapes.merge_dim, what="the lengths of the lists"), [x.length for x in inputs]
        )
        return replace(reduce(Static.relax, inputs), shape=shape, value=None, length=length)

    @staticmethod
    def kernel(T: DType) -> Kernel:
        if T is dtypes.variant:
            from tailrace.ops.lists.variants import add_all  # Few models that add have lists.

            return add_all
        total = widened(lambda *terms: reduce(np.add, terms), T)

        def add(inputs: list[Array]) -> Array:
            _common_shape([x.shape for x in inputs])
            return total(*inputs)

        return add

    @staticmethod
    def expr(inputs: list[Expr]) -> Expr | None:
        return reduce(operator.add, inputs)

    @staticmethod
    def grad(dy: Tensor, inputs: list[Tensor]) -> Grads:
        return [dy] * len(inputs)


def _common_shape(terms: list[Shape]) -> Shape:
    return reduce(partial(shapes.merge, what="the shapes of the terms"), terms)


def _squared_difference(x: Array, y: Array) -> Array:
    difference = np.subtract(x, y)
    difference *= difference.conj() if difference.dtype.kind == "c" else difference
    return difference


def _squared_difference_grad(dy: Tensor, x: Tensor, y: Tensor) -> Grads:
    return _subtract_grad((dy + conjugate(dy)) * (x - y), x, y)  # The result is real, whatever its type.


elementwise(
    "SquaredDifference",
    BINARY,
    INEXACT | INDEX,
    _squared_difference,
    lambda x, y: (x - y) * (x - y),
    grad=_squared_difference_grad,
)


def _nonzero_divisor(divide: Kernel, error: type[OpError] = InvalidArgumentError) -> Kernel:
    def checked(x: Array, y: Array) -> Array:
        result = divide(x, y)
        if result.size and not y.all():
            at = np.argwhere(y == 0)[0].tolist()
            raise error(f"integer division by zero: y{at or ''} is 0")
        return result

    return checked


def _rounded_up(left: Value, y: Value) -> Any:
    """Whether a truncating division by y, which left this remainder, went above the true quotient."""
    return ((left < 0) & (y > 0)) | ((left > 0) & (y < 0))


def _floor_divide(x: Expr, y: Expr) -> Expr:
    return select(_rounded_up(remainder(x, y), y), x / y - 1, x / y)


def _floor_mod(x: Value, y: Value, ops: Ops) -> Value:
    # A zero keeps the sign of x here, where np.remainder gives it that of y.
    left = ops.remainder(x, y)
    return ops.select(_rounded_up(left, y), left + y, left)


def _quotient_grad(divide: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Grads]:
    def grad(dy: Tensor, x: Tensor, y: Tensor, *, result: Tensor) -> Grads:
        return (
            lambda: unbroadcast(divide(dy, conjugate(y)), x),
            lambda: -unbroadcast(dy * conjugate(divide(result, y)), y),
        )

    return grad


def _floor_mod_grad(dy: Tensor, x: Tensor, y: Tensor) -> Grads:
    return lambda: unbroadcast(dy, x), lambda: -unbroadcast(dy * (x // y), y)


elementwise("RealDiv", BINARY, INEXACT, np.divide, operator.truediv, grad=_quotient_grad(operator.truediv))
elementwise(
    "Div",
    BINARY,
    NUMBERS,
    np.divide,
    operator.truediv,
    integers=(_nonzero_divisor(divide_toward_zero), operator.truediv),
    grad=_quotient_grad(operator.truediv),
)
elementwise(
    "FloorDiv",
    BINARY,
    REAL,
    lambda x, y: np.floor(x / y),  # 1 // 0.1 is 9 to NumPy and 10 to TensorFlow.
    lambda x, y: call("floor", x / y),
    integers=(_nonzero_divisor(np.floor_divide), _floor_divide),
    widen=False,
    grad=no_gradient,
)
elementwise(
    "FloorMod",
    BINARY,
    REAL,
    *both_forms(_floor_mod),
    integers=(_nonzero_divisor(np.remainder), partial(_floor_mod, ops=EXPR_OPS)),
    grad=_floor_mod_grad,
)
# TensorFlow reports a zero divisor in the two Truncate ops as an internal error.
elementwise(
    "TruncateDiv",
    BINARY,
    REAL,
    lambda x, y: np.trunc(x / y),
    lambda x, y: call("trunc", x / y),
    integers=(_nonzero_divisor(divide_toward_zero, InternalError), operator.truediv),
    widen=False,
    grad=no_gradient,
)
for _name, _error in {"Mod": InvalidArgumentError, "TruncateMod": InternalError}.items():
    _checked = _nonzero_divisor(np.fmod, _error)
    elementwise(_name, BINARY, FULL_FLOATS | INDEX, np.fmod, remainder, integers=(_checked, remainder))


def _mul_no_nan_grad(dy: Tensor, x: Tensor, y: Tensor) -> Grads:
    return (
        lambda: unbroadcast(raw.MulNoNan(dy, conjugate(y)), x),
        lambda: unbroadcast(raw.MulNoNan(conjugate(x), dy), y),
    )


# Each is 0 wherever one operand is, even if the other is infinite or NaN.
_ZERO_WINS: dict[str, Callable[..., Any]] = {
    "DivNoNan": lambda x, y, ops: ops.select(ops.equal(y, 0), 0, x / y),
    "MulNoNan": lambda x, y, ops: ops.select(ops.equal(y, 0), 0, x * y),
    "Xdivy": lambda x, y, ops: ops.select(ops.equal(x, 0), 0, x / y),
    "Xlogy": lambda x, y, ops: ops.select(ops.equal(x, 0), 0, x * ops.log(y)),
    "Xlog1py": lambda x, y, ops: ops.select(ops.equal(x, 0), 0, x * ops.log1p(y)),
}
_ZERO_WINS_GRADS = {
    "DivNoNan": _quotient_grad(lambda x, y: raw.DivNoNan(x, y)),
    "MulNoNan": _mul_no_nan_grad,
    "Xdivy": by_slopes(
        lambda x, y: raw.Xdivy(raw.Cast(raw.NotEqual(x, number(0, x)), DstT=x.dtype), y),
        lambda x, y: raw.Xdivy(-x, y * y),
    ),
    "Xlogy": by_slopes(lambda x, y: raw.Log(y), lambda x, y: raw.Xdivy(x, y)),
    "Xlog1py": by_slopes(lambda x, y: raw.Log1p(y), lambda x, y: raw.Xdivy(x, y + number(1, y))),
}
for _name, _formula in _ZERO_WINS.items():
    elementwise(_name, BINARY, INEXACT, *both_forms(_formula), grad=_ZERO_WINS_GRADS[_name])

# These (variance, the tanh form of GELU, their gradients) are many times cheaper than a general power.
_SMALL_POWERS: dict[float, Callable[[Any], Any]] = {1: unchanged, 2: lambda x: x * x, 3: lambda x: x * x * x}


def _power(x: Array, y: Array) -> Array:
    if y.ndim == 0 and (multiply := _SMALL_POWERS.get(y.item())):
        return multiply(x)
    if y.dtype.kind == "f" and (roots := y == 0.5).any():
        # NumPy may take a square root instead, which differs from C's pow at -0 and -inf.
        x = np.where(roots & ((x == 0) | np.isinf(x)), np.abs(x), x)
    return np.power(x, y)


def _power_expr(x: Expr, y: Expr) -> Expr | None:
    if y.op == "const" and (multiply := _SMALL_POWERS.get(y.value)):
        return multiply(x)
    return call("pow", x, y) if x.dtype.is_floating else None


def _integer_power(x: Array, y: Array) -> Array:
    if x.size and (y < 0).any():
        raise InvalidArgumentError(
            f"an integer cannot be raised to the negative power {y.min()}", fix="cast to a float type first"
        )
    return np.power(x, y)


def _power_grad(dy: Tensor, x: Tensor, y: Tensor, *, result: Tensor) -> Grads:
    def of_exponent() -> Tensor:
        """Where x has no logarithm, that of 1 stands in."""
        has_log = (raw.NotEqual if x.dtype.is_complex else raw.Greater)(x, number(0, x))
        return unbroadcast(dy * conjugate(result * raw.Log(raw.SelectV2(has_log, x, number(1, x)))), y)

    return lambda: unbroadcast(dy * conjugate(y * x ** (y - number(1, y))), x), of_exponent


elementwise(
    "Pow",
    BINARY,
    INEXACT | SIGNED,
    _power,
    _power_expr,
    integers=(_integer_power, _power_expr),
    grad=_power_grad,
)


def _sign(x: Expr) -> Expr:
    return select(x > 0, 1, select(x < 0, -1, x + 0))  # Adding 0 keeps NaN and clears the sign of -0.


elementwise("Neg", UNARY, INEXACT | SIGNED, np.negative, operator.neg, grad=lambda dy, x: -dy)
elementwise("Abs", UNARY, FLOATS | SIGNED, np.abs, abs, grad=lambda dy, x: dy * raw.Sign(x))
elementwise("Sign", UNARY, INEXACT | SIGNED, np.sign, _sign, grad=lambda dy, x: raw.ZerosLike(dy))
elementwise("Square", UNARY, NUMBERS, np.square, lambda x: x * x, grad=by_slope(lambda x: x + x))
elementwise("Sqrt", UNARY, INEXACT, np.sqrt, partial(call, "sqrt"), grad=from_result("SqrtGrad"))
elementwise(
    "Rsqrt",
    UNARY,
    INEXACT,
    lambda x: 1 / np.sqrt(x),
    lambda x: 1 / call("sqrt", x),
    grad=from_result("RsqrtGrad"),
)
for _name in ("Reciprocal", "Inv"):
    elementwise(_name, UNARY, INEXACT, np.reciprocal, lambda x: 1 / x, grad=from_result("ReciprocalGrad"))
elementwise("Floor", UNARY, FLOATS, np.floor, partial(call, "floor"), grad=no_gradient)
elementwise("Ceil", UNARY, FLOATS, np.ceil, partial(call, "ceil"), grad=no_gradient)
elementwise("Rint", UNARY, FULL_FLOATS, np.rint, partial(call, "rint"), grad=no_gradient)
elementwise(
    "Round",
    UNARY,
    FLOATS | INDEX,
    np.rint,
    partial(call, "rint"),
    integers=(unchanged, unchanged),
    grad=no_gradient,
)


@op("x1: T, x2: T -> output: T", T=FULL_FLOATS.default(dtypes.float32))
class NextAfter:
    shape = broadcast_shape
    compute = np.nextafter

    @staticmethod
    def grad(dy: Tensor, x: Tensor, toward: Tensor) -> Grads:
        return lambda: unbroadcast(dy, x), lambda: raw.ZerosLike(toward)


@op("t: T, clip_value_min: T, clip_value_max: T -> output: T", T=NUMBERS - dtypes.uint32 - dtypes.uint64)
class ClipByValue:
    """Unlike np.clip, the lower bound wins if the two cross, and a NaN bound is no bound."""

    @staticmethod
    def shape(t: Array | Static, *bounds: Array | Static) -> Shape:
        shape = t.shape
        for bound in filter(None, [x.shape for x in bounds]):
            shape = shapes.merge(shape, bound, "the shapes of the input and of a bound that is not a scalar")
        return shape

    @staticmethod
    def compute(t: Array, low: Array, high: Array) -> Array:
        ClipByValue.shape(t, low, high)
        if t.dtype.kind != "c":
            return _clip(t, low, high, NUMPY_OPS)
        clipped = np.empty_like(t)
        clipped.real = _clip(t.real, low.real, high.real, NUMPY_OPS)
        clipped.imag = _clip(t.imag, low.imag, high.imag, NUMPY_OPS)
        return clipped

    @staticmethod
    def expr(t: Expr, low: Expr, high: Expr) -> Expr | None:
        return _clip(t, low, high, EXPR_OPS)

    @staticmethod
    def grad(dy: Tensor, t: Tensor, low: Tensor, high: Tensor) -> Grads:
        below, above, zero = t < low, t > high, number(0, dy)
        return (
            lambda: raw.SelectV2(below | above, zero, dy),
            lambda: unbroadcast(raw.SelectV2(below, dy, zero), low),
            lambda: unbroadcast(raw.SelectV2(above, dy, zero), high),
        )


def _clip(t: Value, low: Value, high: Value, ops: Ops) -> Value:
    capped = ops.select(high < t, high, t)
    return ops.select(capped < low, low, capped)
