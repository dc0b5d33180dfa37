"""Math functions as branch-free arithmetic, so that they vectorise.

Each is within a few units in the last place, keeps the function's range and sign, is exact where the true
value is a float, and treats NaN and the infinities as C does.
Results too small to be normal numbers become zero, as they do in TensorFlow.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cache, partial

from tailrace.compiler.ir.scalar import fold
from tailrace.core import formulas
from tailrace.core.dtypes import DType, float32, float64, int32, int64
from tailrace.core.expr import Expr, bitcast, call, cast, constant, equal, fma, maximum, minimum, select
from tailrace.core.formulas import EXPR_OPS, polynomial

# Lowest power first, from tools/fit_special.py. tanh(x) = x P(x²) / Q(x²), and 2 exp(r) = P(r) near 0.
_TANH_P = (1.0, 0.13383982, 0.003498997, 2.0661275e-05, 1.3419833e-08)
_TANH_Q = (1.0, 0.46717304, 0.02589021, 0.000329104, 7.8047356e-07)
_EXP_P = (2.0, 1.9999994, 0.999983, 0.33335274, 0.08379593, 0.016580617)
_MODEST_ANGLE = 8192.0
_PI_HIGH = round(math.pi * 2**32) / 2**32  # Times the quarter turns in a modest angle it is exact.
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)
_LN2_HIGH = 0.693359375  # Times any exponent it is exact.
_LN2_LOW = float(Context(prec=40).ln(2) - Decimal(_LN2_HIGH))


@dataclass(frozen=True)
class _Format:
    bits: DType
    mantissa: int
    bias: int
    twice_exp: Sequence[float]
    terms: int  # of a series for log or expm1


_FORMATS = {
    float32: _Format(int32, 23, 127, _EXP_P, 4),
    float64: _Format(int64, 52, 1023, [2 / math.factorial(k) for k in range(14)], 9),
}


def _rounder(dtype: DType) -> float:
    """Adding this rounds to an integer n, and leaves the exponent of 2 ** n in the low bits."""
    return 1.5 * 2 ** _FORMATS[dtype].mantissa + _FORMATS[dtype].bias


def _power_of_two(rounded: Expr) -> Expr:
    form = _FORMATS[rounded.dtype]
    return bitcast(bitcast(rounded, form.bits) << form.mantissa, rounded.dtype)


def exp(x: Expr, has_fma: bool) -> Expr:
    """x = n ln 2 + r, and the result is 2 ** (n - 1) times a polynomial for 2 exp(r)."""
    form = _FORMATS[x.dtype]
    x = minimum(maximum(x, (0.75 - form.bias) * math.log(2)), (form.bias + 1.25) * math.log(2))
    magic = _rounder(x.dtype) - 1
    shifted = fma(x, 1 / math.log(2), magic)
    n = shifted - magic
    if has_fma and x.dtype is float32:  # ln 2 happens to round so well that 128 times its error is 2 units.
        r = fma(n, -math.log(2), x)
    else:
        r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    return polynomial(r, form.twice_exp, EXPR_OPS) * _power_of_two(shifted)


def _split_exponent(x: Expr) -> tuple[Expr, Expr]:
    """n and m near 1, such that x = 2 ** n times m."""
    form = _FORMATS[x.dtype]
    bits = bitcast(x, form.bits)
    n = (bits - bitcast(constant(math.sqrt(0.5), x.dtype), form.bits)) >> form.mantissa
    return cast(n, int32), bitcast(bits - (n << form.mantissa), x.dtype)


def log(x: Expr) -> Expr:
    """log m = 2 atanh((m - 1) / (m + 1)) by its series."""
    n, m = _split_exponent(x)
    f = m - 1
    s = f / (f + 2)
    square = s * s
    series = square * polynomial(square, [2 / (2 * k + 3) for k in range(_FORMATS[x.dtype].terms)], EXPR_OPS)
    power = cast(n, x.dtype)
    result = fma(power, _LN2_HIGH, fma(power, _LN2_LOW, fma(s, series - f, f)))
    special_case = select(equal(x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special_case)


def log1p(x: Expr) -> Expr:
    """The quotient corrects for the rounding of 1 + x."""
    if x.dtype is float32 and x.op == "exp" and x.args[0].op == "neg" and x.args[0].args[0].op == "abs":
        s = x / (x + 2)  # As in softplus, x is from 0 to 1, so the series will do.
        return s * polynomial(s * s, [2 / k for k in range(1, 15, 2)], EXPR_OPS)
    u = x + 1
    return select(equal(u, 1) | equal(u, math.inf), x, call("log", u) * (x / (u - 1)))


def _under_softplus(y: Expr) -> Expr | None:
    """The x of which this is the softplus, if it is one."""
    if y.op != "add" or y.args[0].op != "max":
        return None
    x = y.args[0].args[0]
    return x if y is maximum(x, 0) + call("log1p", call("exp", -abs(x))) else None


def tanh(x: Expr) -> Expr:
    if (inner := _under_softplus(x)) is not None:  # As in mish. The logarithm cancels.
        power = call("exp", minimum(inner, 20.0))
        rise = power * (power + 2)
        return rise / (rise + 2)
    if x.dtype is float64:
        rise = call("expm1", minimum(x * 2, 40.0))
        return rise / (rise + 2)
    # Past the fitted range the estimate grows in step with x, so clamping makes it exactly ±1.
    square = minimum(x * x, 81.0)
    estimate = x * (polynomial(square, _TANH_P, EXPR_OPS) / polynomial(square, _TANH_Q, EXPR_OPS))
    return maximum(minimum(estimate, 1.0), -1.0)


def expm1(x: Expr) -> Expr:
    series = x * polynomial(
        x, [1 / math.factorial(k) for k in range(1, 2 * _FORMATS[x.dtype].terms + 1)], EXPR_OPS
    )
    return select(abs(x) < 0.5, series, call("exp", x) - 1)


def pow(x: Expr, y: Expr) -> Expr:
    """2 ** (y log2 |x|), in float64 and far nearer than half a unit, so that rounding finds exact results."""
    size = abs(x)
    n, m = (cast(part, float64) for part in _split_exponent(size))
    s = (m - 1) / (m + 1)
    logarithm = fma(s, polynomial(s * s, [2 / k / math.log(2) for k in range(1, 15, 2)], EXPR_OPS), n)
    is_ordinary = (size > 0) & (size < math.inf)
    logarithm = select(is_ordinary, logarithm, cast(select(equal(size, 0), -math.inf, size), float64))
    exponent = minimum(maximum(logarithm * cast(y, float64), -200.0), 200.0)
    shifted = exponent + _rounder(float64)
    series = [math.log(2) ** k / math.factorial(k) for k in range(9)]
    power = polynomial(exponent - (shifted - _rounder(float64)), series, EXPR_OPS) * _power_of_two(shifted)
    result = select(equal(size, 1) & equal(y, y), 1, cast(power, float32))
    is_whole, is_even = equal(call("floor", y), y), equal(call("floor", y / 2), y / 2)
    result = select((bitcast(x, int32) < 0) & is_whole & ~is_even, -result, result)
    return select(equal(y, 0) | equal(x, 1), 1, select((x < 0) & is_ordinary & ~is_whole, math.nan, result))


@cache
def _inverse_of_two_pi() -> list[float]:
    """In pieces of 28 bits, so that a float32 times each is exact in float64."""
    bits = 256

    def arctan_of_inverse(n: int) -> int:
        return sum((-1) ** k * ((1 << bits) // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(bits // 4))

    inverse = (1 << 2 * bits) // (32 * arctan_of_inverse(5) - 8 * arctan_of_inverse(239))  # Machin's formula
    return [math.ldexp((inverse >> bits - end) % (1 << 28), -end) for end in range(28, 7 * 28 + 1, 28)]


def _sine(x: Expr, quarter_turns: int) -> Expr:
    """sin(x + quarter_turns π / 2). Whole turns are dropped exactly, however large x is."""
    products = [cast(x, float64) * piece for piece in _inverse_of_two_pi()]
    quarters = fold("add", [product - call("rint", product) for product in products]) * 4
    whole = call("rint", quarters)
    any_size = _in_quadrant(
        cast((quarters - whole) * (math.pi / 2), float32), cast(whole, int32) + quarter_turns
    )
    count = call("rint", x * (2 / math.pi))
    times = cast(count, float64)
    r = cast(fma(times, -_PI_LOW / 2, fma(times, -_PI_HIGH / 2, cast(x, float64))), float32)
    modest = _in_quadrant(r, cast(count, int32) + quarter_turns)
    return Expr("usually", float32, (abs(x) < _MODEST_ANGLE, modest, any_size))


def _in_quadrant(r: Expr, quarter_turns: Expr) -> Expr:
    """The sine of so many quarter turns and r. A peak is 1 less something, so it never passes 1."""
    square, terms = r * r, [(-1) ** (k // 2) / math.factorial(k) for k in range(10)]
    sine = fma(r * square, polynomial(square, terms[3::2], EXPR_OPS), r)
    value = select(equal(quarter_turns & 1, 0), sine, polynomial(square, terms[::2], EXPR_OPS))
    return bitcast(bitcast(value, int32) ^ (quarter_turns >> 1 << 31), float32)


def sin(x: Expr) -> Expr:
    return select(equal(x, 0), x, _sine(x, 0))


def cos(x: Expr) -> Expr:
    return _sine(x, 1)


def _square_excess_in_float64(x: Expr, square: Expr) -> Expr:
    wide = cast(x, float64)
    return cast(cast(square, float64) - wide * wide, float32)


@cache
def approximations(dtype: DType, has_fma: bool) -> dict[str, Callable[..., Expr]]:
    """The functions of this dtype that need no call to the C library."""
    if not dtype.is_floating:
        return {}
    found: dict[str, Callable[..., Expr]] = {f.__name__: f for f in (expm1, log, log1p, tanh)}
    found["exp"] = partial(exp, has_fma=has_fma)
    if dtype is float32:
        ops = EXPR_OPS if has_fma else EXPR_OPS._replace(square_excess=_square_excess_in_float64)
        found |= {"erf": partial(formulas.erf, ops=ops), "erfc": partial(formulas.erfc, ops=ops)}
        found |= {"pow": pow, "sin": sin, "cos": cos}
    return found
