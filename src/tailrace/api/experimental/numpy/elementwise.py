"""Functions of each element, or of each pair of elements after promotion and broadcasting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tailrace.api.control.flow import while_loop
from tailrace.api.experimental.numpy.promotion import as_inexact, asarray, promoted, settings
from tailrace.api.experimental.numpy.shaping import broadcast_arrays
from tailrace.api.math import elementwise as tf
from tailrace.api.math.clipping import clip_by_value
from tailrace.api.math.reductions import reduce_all, reduce_any
from tailrace.api.wrapping import refuse
from tailrace.core import dtypes
from tailrace.core.dispatch import converted, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor

_Function = Callable[..., Tensor]


def _unary(function: _Function, read: Callable[[Any], Tensor] = asarray) -> _Function:
    def unary(x: Any) -> Tensor:
        return function(read(x))

    return unary


def _of_floats(*functions: _Function) -> list[_Function]:
    """Integers and bools become float64 first."""
    return [_unary(function, as_inexact) for function in functions]


def _binary(function: _Function, for_bools: _Function | DType | None = None) -> _Function:
    """Bools may have a function of their own, or be cast to a dtype first."""

    def binary(x1: Any, x2: Any) -> Tensor:
        x, y = promoted(x1, x2)
        if for_bools is None or not x.dtype.is_bool:
            return function(x, y)
        if isinstance(for_bools, DType):
            return function(converted(x, for_bools), converted(y, for_bools))
        return for_bools(x, y)

    return binary


def _logical(function: _Function) -> _Function:
    def logical(x1: Any, x2: Any) -> Tensor:
        return function(asarray(x1, bool), asarray(x2, bool))

    return logical


def _cube_root(x: Tensor) -> Tensor:
    root = tf.abs(x) ** (1 / 3)
    return raw.SelectV2(x < 0, -root, root)


def _sinc(x: Tensor) -> Tensor:
    is_zero = tf.equal(x, 0)
    turn = raw.SelectV2(is_zero, 1, x) * math.pi
    return raw.SelectV2(is_zero, 1, tf.sin(turn) / turn)


def _logarithm(base: int) -> _Function:
    def logarithm(x: Tensor) -> Tensor:
        # In TensorFlow the divisor is a float64, which widens the result once operators promote.
        return (true_divide if settings.operators_promote else tf.truediv)(tf.log(x), np.log(base))

    return logarithm


def _is_infinite(x: Tensor) -> Tensor:
    return tf.is_inf(tf.real(x)) | tf.is_inf(tf.imag(x)) if x.dtype.is_complex else tf.is_inf(x)


def _sign_bit(x: Tensor) -> Tensor:
    if x.dtype.is_floating:
        return raw.Bitcast(x, type=dtypes.BY_NAME[f"int{8 * x.dtype.size}"]) < 0
    return raw.ZerosLike(x) if x.dtype.is_bool else x < 0


def _hypotenuse(x: Tensor, y: Tensor) -> Tensor:
    x, y = fabs(x), fabs(y)
    longer = raw.StopGradient(tf.maximum(x, y))
    unit = raw.SelectV2(tf.is_finite(longer) & (longer > 0), longer, 1)  # So that no square overflows.
    length = unit * tf.sqrt(tf.square(x / unit) + tf.square(y / unit))
    return raw.SelectV2(tf.is_inf(x) | tf.is_inf(y), math.inf, length)  # Also if the other is NaN.


def _is_infinity(infinity: float) -> _Function:
    return _unary(lambda x: tf.equal(x, infinity), as_inexact)


def _step(x: Tensor, at_zero: Tensor) -> Tensor:
    return as_inexact(raw.SelectV2(x < 0, 0, raw.SelectV2(x > 0, 1, at_zero)))


def _log_of_sum(base: float) -> _Function:
    def log_of_sum(x: Tensor, y: Tensor) -> Tensor:
        x, y, scale = as_inexact(x), as_inexact(y), math.log(base)
        gap = x - y  # It is not a number if both are the same infinity.
        total = tf.maximum(x, y) + tf.log1p(tf.exp(-tf.abs(gap) * scale)) / scale
        return raw.SelectV2(tf.is_nan(gap), x + y, total)

    return _binary(log_of_sum)


def _greatest_common_divisor(x: Tensor, y: Tensor) -> Tensor:
    if not x.dtype.is_integer:
        raise invalid(f"a common divisor or multiple needs integers, not {x.dtype}")

    def euclid(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        is_done = tf.equal(b, 0)
        return raw.SelectV2(is_done, a, b), a % raw.SelectV2(is_done, 1, b)

    start = broadcast_arrays(_magnitude(x), _magnitude(y))
    return while_loop(lambda _, b: reduce_any(tf.not_equal(b, 0)), euclid, tuple(start))[0]


def _least_common_multiple(x: Tensor, y: Tensor) -> Tensor:
    return _magnitude(x) * (_magnitude(y) // tf.maximum(_greatest_common_divisor(x, y), 1))


def _magnitude(x: Tensor) -> Tensor:
    return x if x.dtype.is_unsigned or x.dtype.is_bool else tf.abs(x)


sin, cos, tan, arcsin, arccos, arctan = _of_floats(tf.sin, tf.cos, tf.tan, tf.asin, tf.acos, tf.atan)
sinh, cosh, tanh = _of_floats(tf.sinh, tf.cosh, tf.tanh)
arcsinh, arccosh, arctanh = _of_floats(tf.asinh, tf.acosh, tf.atanh)
exp, expm1, exp2, log, log1p = _of_floats(tf.exp, tf.expm1, lambda x: 2**x, tf.log, tf.log1p)
log2, log10 = _of_floats(_logarithm(2), _logarithm(10))
sqrt, cbrt, sinc, ceil, floor = _of_floats(tf.sqrt, _cube_root, _sinc, tf.ceil, tf.floor)
fabs, fix = _of_floats(tf.abs, lambda x: raw.SelectV2(x < 0, tf.ceil(x), tf.floor(x)))
deg2rad, rad2deg = _of_floats(lambda x: x * (math.pi / 180), lambda x: x * (180 / math.pi))
isnan, isinf, isfinite = _of_floats(tf.is_nan, _is_infinite, tf.is_finite)
isposinf, isneginf = _is_infinity(math.inf), _is_infinity(-math.inf)
absolute, negative, positive = _unary(_magnitude), _unary(tf.negative), _unary(asarray)
square, reciprocal, conjugate = map(_unary, (tf.square, tf.reciprocal, tf.conj))
signbit = _unary(_sign_bit)
iscomplex, isreal = _unary(lambda x: tf.not_equal(tf.imag(x), 0)), _unary(lambda x: tf.equal(tf.imag(x), 0))
logical_not = _unary(tf.logical_not, lambda x: asarray(x, bool))
bitwise_not = _unary(lambda x: tf.logical_not(x) if x.dtype.is_bool else raw.Invert(x))

add, multiply = _binary(tf.add, tf.logical_or), _binary(tf.multiply, tf.logical_and)
maximum, minimum = _binary(tf.maximum, tf.logical_or), _binary(tf.minimum, tf.logical_and)
subtract, power, arctan2, nextafter = map(_binary, (tf.subtract, tf.pow, tf.atan2, tf.nextafter))
true_divide = _binary(tf.truediv, dtypes.float64)
floor_divide, mod = _binary(tf.floordiv, dtypes.int8), _binary(tf.floormod, dtypes.int8)
heaviside, hypot = _binary(_step), _binary(_hypotenuse)
gcd, lcm = _binary(_greatest_common_divisor), _binary(_least_common_multiple)
logaddexp, logaddexp2 = _log_of_sum(math.e), _log_of_sum(2)
equal, not_equal = _binary(tf.equal), _binary(tf.not_equal)
less, less_equal, greater, greater_equal = (
    _binary(compare, dtypes.int32) for compare in (tf.less, tf.less_equal, tf.greater, tf.greater_equal)
)
logical_and, logical_or, logical_xor = map(_logical, (tf.logical_and, tf.logical_or, tf.logical_xor))
bitwise_and, bitwise_or = _binary(raw.BitwiseAnd, tf.logical_and), _binary(raw.BitwiseOr, tf.logical_or)
bitwise_xor = _binary(raw.BitwiseXor, tf.logical_xor)


def divmod(x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    return floor_divide(x1, x2), mod(x1, x2)


def sign(x: Any, out: Any = None, where: Any = None) -> Tensor:
    refuse(out=out, where=where)
    return tf.sign(asarray(x))


def real(val: Any) -> Tensor:
    return tf.real(asarray(val))


def imag(val: Any) -> Tensor:
    return tf.imag(asarray(val))


def angle(z: Any, deg: bool = False) -> Tensor:
    radians = tf.angle(as_inexact(z))
    return rad2deg(radians) if deg else radians


def iscomplexobj(x: Any) -> bool:
    return asarray(x).dtype.is_complex


def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)


def around(a: Any, decimals: int = 0) -> Tensor:
    """Halves go to the even neighbour."""
    x, scale = asarray(a), 10.0**decimals
    return converted(tf.round(as_inexact(x) * scale) / scale, x.dtype)


def clip(a: Any, a_min: Any, a_max: Any) -> Tensor:
    if a_min is None and a_max is None:
        raise invalid("give a_min, a_max or both").at("clip")
    if a_min is None or a_max is None:
        return minimum(a, a_max) if a_min is None else maximum(a, a_min)
    x, low, high = broadcast_arrays(*promoted(a, a_min, a_max))
    return clip_by_value(x, low, high)


def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Tensor:
    """As in TensorFlow, an infinity is not close to itself, and bfloat16s must be equal."""
    x, y = promoted(a, b)
    if x.dtype.is_bool or x.dtype is dtypes.bfloat16:
        return tf.equal(x, y)
    x, y = as_inexact(x), as_inexact(y)
    relative, least = (asarray(tolerance, x.dtype.real_dtype) for tolerance in (rtol, atol))
    is_close = tf.abs(x - y) <= least + relative * tf.abs(y)
    return is_close | (tf.is_nan(x) & tf.is_nan(y)) if equal_nan else is_close


def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Tensor:
    return reduce_all(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: Any, a2: Any) -> Tensor:
    x, y = promoted(a1, a2)
    shapes = (raw.ConcatV2([[raw.Rank(side)], raw.Shape(side)], 0) for side in (x, y))
    same_shape, same_values = (
        reduce_all(raw.Equal(*pair, incompatible_shape_error=False)) for pair in (shapes, (x, y))
    )
    return same_shape & same_values


def polyval(p: Any, x: Any) -> Tensor:
    """The first coefficient is that of the highest power."""
    coefficients, x = promoted(p, x)
    terms = [coefficients] if coefficients.ndim == 0 else list(coefficients)
    return broadcast_arrays(tf.polyval(terms, x), x)[0]


name_functions(__name__)
