"""Exponentials, logarithms, the circular and hyperbolic functions, and the error function."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tailrace.core import formulas
from tailrace.core.attrs import FLOATS
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array
from tailrace.core.expr import call
from tailrace.core.opdef import Kernel
from tailrace.core.tensor import Tensor
from tailrace.ops.common.blocks import in_blocks
from tailrace.ops.common.elementwise import INEXACT, UNARY, by_slope, elementwise, from_result
from tailrace.ops.common.gradients import Grads, conjugate, number, unbroadcast


def _one_less_square(x: Tensor) -> Tensor:
    return number(1, x) - raw.Square(x)


def _over(divisor: Callable[[Tensor], Tensor]) -> Callable[..., Grads]:
    """The gradient of an op whose derivative is the reciprocal of this function."""
    return by_slope(lambda x: raw.Reciprocal(divisor(x)))


# Each op is the function of the same name in NumPy and in C.
_GRADIENTS: dict[str, Callable[..., Grads]] = {
    "exp": lambda dy, x, *, result: dy * conjugate(result),
    "expm1": by_slope(lambda x: raw.Exp(x)),
    "log": _over(lambda x: x),
    "sin": by_slope(lambda x: raw.Cos(x)),
    "cos": by_slope(lambda x: -raw.Sin(x)),
    "tan": _over(lambda x: raw.Square(raw.Cos(x))),
    "asin": _over(lambda x: raw.Sqrt(_one_less_square(x))),
    "acos": _over(lambda x: -raw.Sqrt(_one_less_square(x))),
    "atan": _over(lambda x: number(1, x) + raw.Square(x)),
    "sinh": by_slope(lambda x: raw.Cosh(x)),
    "cosh": by_slope(lambda x: raw.Sinh(x)),
    "tanh": from_result("TanhGrad", conjugated=True),
    "asinh": lambda dy, x, *, result: dy / conjugate(raw.Cosh(result)),
    "acosh": lambda dy, x, *, result: dy / conjugate(raw.Sinh(result)),
    "atanh": _over(_one_less_square),
}
for _name, _grad in _GRADIENTS.items():
    elementwise(_name.capitalize(), UNARY, INEXACT, getattr(np, _name), partial(call, _name), grad=_grad)


def _log1p(z: Array) -> Array:
    if z.dtype.kind != "c":
        return np.log1p(z)
    # NumPy adds the 1 to a complex number, which loses a small real part.
    x, y, result = z.real, z.imag, np.asarray(np.log1p(z))
    np.copyto(result.real, np.log1p(x * (2 + x) + y * y) / 2, where=abs(z) < 0.5)
    return result


def _atan2_grad(dz: Tensor, y: Tensor, x: Tensor) -> Grads:
    scaled = dz / (raw.Square(y) + raw.Square(x))
    return lambda: unbroadcast(scaled * x, y), lambda: -unbroadcast(scaled * y, x)


elementwise("Log1p", UNARY, INEXACT, _log1p, partial(call, "log1p"), grad=_over(lambda x: number(1, x) + x))
elementwise("Atan2", "y: T, x: T -> z: T", FLOATS, np.atan2, partial(call, "atan2"), grad=_atan2_grad)


def _by_precision(single: Callable[[Array, formulas.Ops], Array], double: Callable[[float], float]) -> Kernel:
    """NumPy lacks these functions: float32 gets our approximation, and float64 the C library's."""

    def apply(x: Array) -> Array:
        flat = x.ravel()
        values = single(flat, formulas.NUMPY_OPS) if x.itemsize == 4 else [*map(double, flat.tolist())]
        return np.asarray(values, x.dtype).reshape(x.shape)

    return lambda x: in_blocks(apply, np.asarray(x, order="C"))


def _bell(sign: int) -> Callable[..., Grads]:
    return by_slope(lambda x: number(sign * 2 / math.sqrt(math.pi), x) * raw.Exp(-raw.Square(x)))


elementwise("Erf", UNARY, FLOATS, _by_precision(formulas.erf, math.erf), partial(call, "erf"), grad=_bell(1))
elementwise(
    "Erfc", UNARY, FLOATS, _by_precision(formulas.erfc, math.erfc), partial(call, "erfc"), grad=_bell(-1)
)
