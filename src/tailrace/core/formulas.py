"""Formulas written once for NumPy arrays and the compiler's expressions, float32 erf and erfc among them.

    erfc(array, NUMPY_OPS)    # an array
    erfc(element, EXPR_OPS)   # an Expr

Each of those two is one rational function with no branches, within 9 units in the last place
of the true value wherever that is a normal number. NaN, the infinities and the sign of zero come out as in C.
`tools/fit_special.py` derives the coefficients.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tailrace.core import expr
from tailrace.core.dtypes import Array
from tailrace.core.expr import Expr

Value = TypeVar("Value", Array, Expr)


class Ops(NamedTuple):
    """What a formula needs beyond Python's operators, with the meanings that `core.expr` gives."""

    select: Callable[..., Any]
    equal: Callable[..., Any]
    minimum: Callable[..., Any]
    maximum: Callable[..., Any]
    remainder: Callable[..., Any]
    fma: Callable[..., Any]
    floor: Callable[..., Any]
    exp: Callable[..., Any]
    log: Callable[..., Any]
    log1p: Callable[..., Any]
    # Given a float32 x and x * x as rounded, by how much the latter is too large.
    square_excess: Callable[..., Any]


def _multiply_add(x: Array, factor: Array | float, addend: Array | float) -> Array:
    result = x * factor
    result += addend
    return result


def _select(condition: Array, if_true: Array | float, if_false: Array) -> Array:
    """np.where branches on each element, so on unpredictable data blending bits is several times faster."""
    if condition.size < 2048 or not isinstance(if_true, np.ndarray) or if_true.dtype != np.float32:
        return np.where(condition, if_true, if_false)
    chosen, other = if_true.view(np.uint32), if_false.view(np.uint32)
    return (other ^ ((chosen ^ other) * condition)).view(np.float32)


NUMPY_OPS = Ops(
    select=_select,
    equal=np.equal,
    minimum=np.minimum,
    maximum=np.maximum,
    remainder=np.fmod,
    fma=_multiply_add,
    floor=np.floor,
    exp=np.exp,
    log=np.log,
    log1p=np.log1p,
    square_excess=lambda x, square: (square - np.square(x, dtype=np.float64)).astype(np.float32),
)
EXPR_OPS = Ops(
    select=expr.select,
    equal=expr.equal,
    minimum=expr.minimum,
    maximum=expr.maximum,
    remainder=expr.remainder,
    fma=expr.fma,
    floor=partial(expr.call, "floor"),
    exp=partial(expr.call, "exp"),
    log=partial(expr.call, "log"),
    log1p=partial(expr.call, "log1p"),
    square_excess=lambda x, square: expr.fma(-x, x, square),
)

# Lowest power first. erf(x) = x P(x²) / Q(x²) for x² <= 15.
_ERF_P = (1.1283792, 0.18821545, 0.05250159, 0.003682353, 0.00028492467, 2.093054e-06)
_ERF_Q = (1.0, 0.5001346, 0.11324194, 0.014802184, 0.001145823, 3.8536306e-05)
# erfc(x) = exp(-x²) P(x) / Q(x) for 0 <= x <= 10.1.
_ERFC_P = (1.0, 1.2364548, 0.7294522, 0.22815047, 0.03255437)
_ERFC_Q = (1.0, 2.3648343, 2.3978744, 1.3213325, 0.40441313, 0.057700403)


def polynomial(x: Value, coefficients: Sequence[float], ops: Ops) -> Value:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = ops.fma(x, total, coefficient)
    return total


def erf(x: Value, ops: Ops) -> Value:
    # Past the fitted range the estimate grows in step with x, so clamping makes it exactly ±1.
    square = ops.minimum(x * x, 15.0)
    estimate = x * (polynomial(square, _ERF_P, ops) / polynomial(square, _ERF_Q, ops))
    return ops.maximum(ops.minimum(estimate, 1.0), -1.0)


def erfc(x: Value, ops: Ops) -> Value:
    size = ops.minimum(abs(x), 11.0)  # The exponential is 0 by then, and the polynomials still finite.
    square = size * size
    ratio = polynomial(size, _ERFC_P, ops) / polynomial(size, _ERFC_Q, ops)
    # The exponential magnifies the rounding of the square, to 60 units in the last place at x = 9.
    tail = ops.exp(-square) * ops.fma(ratio, ops.square_excess(size, square), ratio)
    return ops.select(x < 0, 2.0 - tail, tail)
