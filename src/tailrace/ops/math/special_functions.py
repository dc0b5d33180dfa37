"""The gamma, beta, zeta and Bessel functions and their relatives.

SciPy evaluates the special functions. Where it and TensorFlow settle a pole or the edge of a domain
differently, the functions here give TensorFlow's answer.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.attrs import FLOATS, Types
from tailrace.core.dispatch import converted, raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.formulas import NUMPY_OPS, polynomial
from tailrace.core.opdef import Kernel
from tailrace.core.process import thread_limit
from tailrace.core.registry import declare
from tailrace.core.shapes import Shape
from tailrace.core.tensor import Tensor
from tailrace.ops.common.elementwise import FULL_FLOATS, UNARY, by_slope, by_slopes, widened
from tailrace.ops.common.gradients import Grads, number
from tailrace.ops.common.shape_functions import broadcast_shape, equal_or_scalar

_MANY = 2048
_BLOCK = 32768  # As many as stay in the cache.


def _declare(
    name: str,
    signature: str,
    types: Types,
    function: str | Callable[..., Array],
    grad: Callable[..., Grads] | None,
    shape: Callable[..., Shape] = broadcast_shape,
) -> None:
    """The function is the name of one in `scipy.special`, or takes that module before its operands."""

    def kernel(T: DType) -> Kernel:
        scipy = thread_limit.scipy_module("special")
        return widened(getattr(scipy, function) if isinstance(function, str) else partial(function, scipy), T)

    declare(name, signature, {"T": types}, kernel=kernel, shape=shape, grad=grad)


def _lgamma(scipy: Any, x: Array) -> Array:
    return np.where(np.isinf(x), np.inf, scipy.gammaln(x))


def _digamma(scipy: Any, x: Array) -> Array:
    return np.where(x == 0, -np.inf, scipy.psi(x))


def _expint(scipy: Any, x: Array) -> Array:
    return np.where((x < 0) | (x == np.inf), np.nan, scipy.expi(x))


def _fresnel(which: int, scipy: Any, x: Array) -> Array:
    return scipy.fresnel(x)[which]


def _both_infinite(a: Array, x: Array) -> Array:
    return (a == np.inf) & (x == np.inf)


def _igamma(scipy: Any, a: Array, x: Array) -> Array:
    return np.where((x == 0) | _both_infinite(a, x), 0, np.where(a > 0, scipy.gammainc(a, x), np.nan))


def _igammac(scipy: Any, a: Array, x: Array) -> Array:
    return np.where(_both_infinite(a, x), 0, np.where(a > 0, scipy.gammaincc(a, x), np.nan))


def _igamma_grad_a(scipy: Any, a: Array, x: Array) -> Array:
    """SciPy lacks it. The log of the smaller tail is so smooth in a that differences give 11 digits."""
    dtype, (a, x) = x.dtype, np.broadcast_arrays(a.astype(np.float64), x.astype(np.float64))
    is_lower = scipy.gammainc(a, x) <= 0.5
    step = np.minimum(a, np.sqrt(a)) / 200

    def tail(order: Array) -> Array:
        return np.where(is_lower, scipy.gammainc(order, x), scipy.gammaincc(order, x))

    weights = {1: 45 / 60, 2: -9 / 60, 3: 1 / 60}
    rise = sum(weight * np.log(tail(a + k * step) / tail(a - k * step)) for k, weight in weights.items())
    slope = np.where(is_lower, 1, -1) * tail(a) * rise / step
    is_flat = (x == 0) | ((a > 0) & (x > 0) & ~np.isfinite(slope))  # The tail underflows.
    return np.where(is_flat, 0, slope).astype(dtype)


def _gamma_sample_slope(scipy: Any, a: Array, x: Array) -> Array:
    """How a gamma variate moves with its parameter while its quantile stays (Figurnov et al., 2018)."""
    dtype, a, x = x.dtype, a.astype(np.float64), x.astype(np.float64)
    density = np.exp(scipy.xlogy(a - 1, x) - x - scipy.gammaln(a))
    return np.where((x == 0) | (density == 0), 0, -_igamma_grad_a(scipy, a, x) / density).astype(dtype)


def _zeta(scipy: Any, x: Array, q: Array) -> Array:
    # At a pole, an odd power has no one sign.
    unsigned = (q <= 0) & (q == np.floor(q)) & (x != 1) & (x / 2 != np.floor(x / 2))
    return np.where(unsigned, np.nan, np.where((x == np.inf) & (q > 1), 0, scipy.zeta(x, q)))


def _polygamma(scipy: Any, order: Array, x: Array) -> Array:
    n = order.astype(np.float64)
    higher = np.where(n % 2, 1, -1) * scipy.gamma(n + 1) * _zeta(scipy, n + 1, x)
    result = (
        np.where((n == 0) & (x != 0), scipy.psi(x), np.where(n == 0, np.nan, higher))
        if (n == 0).any()
        else higher
    )
    return np.where((n >= 0) & (n == np.floor(n)), result, np.nan).astype(x.dtype)


def _betainc(scipy: Any, a: Array, b: Array, x: Array) -> Array:
    equal_or_scalar(a, b, x)
    invalid = (a < 0) | (b < 0) | (x < 0) | (x > 1) | ((a == 0) & (b == 0))
    one, zero = (a == 0) | ((x == 1) & (b != 0)), (b == 0) | (x == 0)
    return np.where(invalid, np.nan, np.where(one, 1, np.where(zero, 0, scipy.betainc(a, b, x))))


@cache
def _interpolant(function: Kernel, degree: int, *arguments: Any) -> list[float]:
    """A polynomial, lowest power first, that follows a smooth function on -1..1."""
    series = np.polynomial.chebyshev.chebinterpolate(function, degree, arguments)
    return np.polynomial.chebyshev.cheb2poly(series).tolist()


def _in_blocks(approximate: Kernel, exact: Kernel, x: Array) -> Array:
    """For many float32 values, a polynomial good to that precision is several times faster than SciPy."""
    if x.dtype != np.float32 or x.size < _MANY:
        return exact(x)
    blocks = np.array_split(x.ravel(), -(-x.size // _BLOCK))
    return np.concatenate([approximate(block) for block in blocks]).reshape(x.shape)


def _flattened_bessel(t: Array, scaled: Kernel, odd: bool) -> Array:
    """A scaled Bessel function less its decay and its zero, with 0..inf drawn into -1..1."""
    x = 4 * (1 + t) / (1 - t)
    return scaled(x) * np.sqrt(x + 1) * ((x + 1) / x if odd else 1)


def _bessel(order: int, scaled: bool, scipy: Any, x: Array) -> Array:
    def approximate(x: Array) -> Array:
        size = np.minimum(abs(x), np.finfo(x.dtype).max)
        coefficients = _interpolant(_flattened_bessel, 16, getattr(scipy, f"i{order}e"), order == 1)
        y = polynomial((size - 4) / (size + 4), coefficients, NUMPY_OPS) / np.sqrt(abs(x) + 1)
        if order:
            y *= np.copysign(size / (size + 1), x)
        return y if scaled else y * np.exp(size / 2) * np.exp(size / 2)  # In one step it overflows early.

    return _in_blocks(approximate, getattr(scipy, f"i{order}{'e' * scaled}"), x)


def _quotient(above: Tensor, below: Tensor, limit: float) -> Tensor:
    """With its limit where both are zero."""
    at_zero = raw.Equal(below, number(0, below))
    return raw.SelectV2(at_zero, number(limit, below), above / raw.SelectV2(at_zero, number(1, below), below))


def _bessel_grad(order: int, scaled: bool) -> Callable[..., Grads]:
    def grad(dy: Tensor, x: Tensor, *, result: Tensor) -> Grads:
        slope = getattr(raw, f"BesselI{1 - order}{'e' * scaled}")(x)
        if order:
            slope -= _quotient(result, x, 0.5)
        return dy * (slope - raw.Sign(x) * result if scaled else slope)

    return grad


def _other_bessel(name: str, scipy: Any, x: Array) -> Array:
    """Below zero, Y and K have their values at zero."""
    return getattr(scipy, name)(x if name.startswith("j") else np.maximum(x, 0))


def _other_bessel_grad(kind: str, order: int, scaled: str) -> Callable[..., Grads]:
    """Of J, Y or K."""

    def grad(dy: Tensor, x: Tensor, *, result: Tensor) -> Grads:
        other = getattr(raw, f"Bessel{kind}{1 - order}{scaled}")(x)
        slope = other if order and kind != "K" else -other
        if order:
            slope -= _quotient(result, x, 0.5) if kind == "J" else result / x
        return dy * (slope + result if scaled else slope)

    return grad


def _dawsn_grad(dy: Tensor, x: Tensor, *, result: Tensor) -> Grads:
    return dy * (number(1, x) - number(2, x) * x * result)


def _fresnel_angle(x: Tensor) -> Tensor:
    return raw.Square(x) * number(math.pi / 2, x)


def _erfinv_grad(dy: Tensor, x: Tensor, *, result: Tensor) -> Grads:
    return dy * number(math.sqrt(math.pi) / 2, x) * raw.Exp(raw.Square(result))


def _ndtri_grad(dy: Tensor, x: Tensor, *, result: Tensor) -> Grads:
    return dy * number(math.sqrt(math.tau), x) * raw.Exp(raw.Square(result) * number(0.5, x))


def in_full_precision(op_name: str, a: Tensor, x: Tensor) -> Tensor:
    """For the ops that lack half and bfloat16."""
    wide = x.dtype if x.dtype in FULL_FLOATS.members else dtypes.float32
    return converted(getattr(raw, op_name)(converted(a, wide), converted(x, wide)), x.dtype)


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return raw.Exp(raw.Xlogy(a - number(1, a), x) - x - raw.Lgamma(a))


def _beta_density(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    log_beta = raw.Lgamma(a) + raw.Lgamma(b) - raw.Lgamma(a + b)
    return raw.Exp(raw.Xlog1py(b - number(1, b), -x) + raw.Xlogy(a - number(1, a), x) - log_beta)


_igamma_grad = by_slopes(partial(in_full_precision, "IgammaGradA"), _gamma_density)
_digamma_grad = by_slope(lambda x: in_full_precision("Polygamma", number(1, x), x))
_polygamma_grad = by_slopes(None, lambda n, x: raw.Polygamma(n + number(1, n), x))
_zeta_grad = by_slopes(None, lambda x, q: -x * raw.Zeta(x + number(1, x), q))
_betainc_grad = by_slopes(None, None, _beta_density)

for _order, _scaled in product((0, 1), (False, True)):
    _name = f"BesselI{_order}{'e' * _scaled}"
    _declare(_name, UNARY, FLOATS, partial(_bessel, _order, _scaled), _bessel_grad(_order, _scaled))
for (_kind, _suffix), _order in product((("J", ""), ("Y", ""), ("K", ""), ("K", "e")), (0, 1)):
    _name = f"{_kind}{_order}{_suffix}"
    _declare(
        f"Bessel{_name}",
        UNARY,
        FLOATS,
        partial(_other_bessel, _name.lower()),
        _other_bessel_grad(_kind, _order, _suffix),
    )
_declare("Dawsn", UNARY, FLOATS, "dawsn", _dawsn_grad)
_declare("Expint", UNARY, FLOATS, _expint, by_slope(lambda x: raw.Exp(x) / x))
_declare("FresnelSin", UNARY, FLOATS, partial(_fresnel, 0), by_slope(lambda x: raw.Sin(_fresnel_angle(x))))
_declare("FresnelCos", UNARY, FLOATS, partial(_fresnel, 1), by_slope(lambda x: raw.Cos(_fresnel_angle(x))))
_declare("Spence", UNARY, FLOATS, "spence", by_slope(lambda x: _quotient(raw.Log(x), number(1, x) - x, -1)))
_declare("Erfinv", UNARY, FLOATS, "erfinv", _erfinv_grad)
_declare("Ndtri", UNARY, FLOATS, "ndtri", _ndtri_grad)
_declare("Lgamma", UNARY, FLOATS, _lgamma, by_slope(lambda x: raw.Digamma(x)))
_declare("Digamma", UNARY, FLOATS, _digamma, _digamma_grad)
_declare("Igamma", "a: T, x: T -> z: T", FLOATS, _igamma, _igamma_grad)
_declare("Igammac", "a: T, x: T -> z: T", FLOATS, _igammac, lambda dy, a, x: _igamma_grad(-dy, a, x))
_declare("IgammaGradA", "a: T, x: T -> z: T", FULL_FLOATS, _igamma_grad_a, None)
_declare("RandomGammaGrad", "alpha: T, sample: T -> output: T", FULL_FLOATS, _gamma_sample_slope, None)
_declare("Polygamma", "a: T, x: T -> z: T", FULL_FLOATS, _polygamma, _polygamma_grad)
_declare("Zeta", "x: T, q: T -> z: T", FULL_FLOATS, _zeta, _zeta_grad)
_declare("Betainc", "a: T, b: T, x: T -> z: T", FULL_FLOATS, _betainc, _betainc_grad, equal_or_scalar)
