"""Functions of each element, or of each pair of elements after broadcasting."""

import math
from collections.abc import Sequence
from typing import Any

from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import as_tensor, elementwise, from_op, over_values, values_of, with_values
from tailrace.core import dtypes, operators
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.nest import Composite
from tailrace.core.tensor import Operand, Tensor

sin, cos, tan, asin, acos, atan = map(from_op, ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(from_op, ("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"))
exp, expm1, log, log1p, sigmoid = map(from_op, ("Exp", "Expm1", "Log", "Log1p", "Sigmoid"))
sqrt, rsqrt, square, reciprocal = map(from_op, ("Sqrt", "Rsqrt", "Square", "Reciprocal"))
floor, ceil, rint, negative = map(from_op, ("Floor", "Ceil", "Rint", "Neg"))
erf, erfc, erfinv, ndtri = map(from_op, ("Erf", "Erfc", "Erfinv", "Ndtri"))
lgamma, digamma = map(from_op, ("Lgamma", "Digamma"))
bessel_i0, bessel_i0e, bessel_i1, bessel_i1e = (from_op(f"BesselI{k}") for k in ("0", "0e", "1", "1e"))
is_finite, is_inf, is_nan, logical_not = map(from_op, ("IsFinite", "IsInf", "IsNan", "LogicalNot"))
softplus, softsign = (from_op(name, "features") for name in ("Softplus", "Softsign"))


def _pairwise(*op_names: str) -> Any:
    return [from_op(name, "x, y") for name in op_names]


subtract, multiply, pow, maximum, minimum = _pairwise("Sub", "Mul", "Pow", "Maximum", "Minimum")
floordiv, floormod, realdiv = _pairwise("FloorDiv", "FloorMod", "RealDiv")
truncatediv, truncatemod = _pairwise("TruncateDiv", "TruncateMod")
divide_no_nan, multiply_no_nan, squared_difference = _pairwise("DivNoNan", "MulNoNan", "SquaredDifference")
xdivy, xlogy, xlog1py = _pairwise("Xdivy", "Xlogy", "Xlog1py")
equal, not_equal, logical_and, logical_or = _pairwise("Equal", "NotEqual", "LogicalAnd", "LogicalOr")
less, less_equal, greater, greater_equal = _pairwise("Less", "LessEqual", "Greater", "GreaterEqual")
mod = floormod
igamma, igammac, polygamma = (from_op(name, "a, x") for name in ("Igamma", "Igammac", "Polygamma"))
atan2 = from_op("Atan2", "y, x")
betainc = from_op("Betainc", "a, b, x")
nextafter = from_op("NextAfter", "x1, x2")
zeta = from_op("Zeta", "x, q")


def add(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Strings are joined."""
    if not isinstance(x, Operand):
        if isinstance(x, Composite) or isinstance(y, Composite):
            return x + y
        x, y = operators.operands(x, y)
    return (raw.Add if x.dtype is dtypes.string else raw.AddV2)(x, y, name=name)


def _named(x: Tensor, name: str | None) -> Tensor:
    return x if name is None else raw.Identity(x, name=name)


def truediv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Integers are divided as floats."""
    if isinstance(x, Composite) or isinstance(y, Composite):
        return x / y
    return _named(operators.true_divide(x, y), name)


divide = truediv


@over_values
def abs(x: Any, name: str | None = None) -> Tensor:
    return _named(operators.absolute(as_tensor(x)), name)


@over_values
def sign(x: Any, name: str | None = None) -> Tensor:
    x = as_tensor(x)
    return (
        divide_no_nan(x, converted(abs(x), x.dtype), name) if x.dtype.is_complex else raw.Sign(x, name=name)
    )


@elementwise(1)
def round(x: Any, name: str | None = None) -> Tensor:
    """Halves go to the even neighbour."""
    x = as_tensor(x)
    return x if x.dtype.is_integer else raw.Round(x, name=name)


def add_n(inputs: Sequence[Any], name: str | None = None) -> Tensor:
    if isinstance(inputs, Operand) or not (inputs := list(inputs)):
        raise invalid("add_n takes a list of one or more tensors")
    return raw.AddN(inputs, name=name)


def accumulate_n(
    inputs: Sequence[Any], shape: Any = None, tensor_dtype: Any = None, name: str | None = None
) -> Tensor:
    total = convert_to_tensor(add_n(inputs, name), tensor_dtype)
    total.set_shape(shape)
    return total


@elementwise(2)
def logical_xor(x: Any, y: Any, name: str | None = "LogicalXor") -> Tensor:
    return raw.NotEqual(convert_to_tensor(x, dtypes.bool_), convert_to_tensor(y, dtypes.bool_), name=name)


@elementwise(1)
def log_sigmoid(x: Any, name: str | None = None) -> Tensor:
    return negative(softplus(negative(x)), name)


@elementwise(1)
def reciprocal_no_nan(x: Any, name: str | None = None) -> Tensor:
    return divide_no_nan(1, as_tensor(x), name)


@elementwise(1)
def erfcinv(x: Any, name: str | None = None) -> Tensor:
    return multiply(ndtri(0.5 * as_tensor(x)), -(0.5**0.5), name)


def lbeta(x: Any, name: str | None = None) -> Tensor:
    """The logarithm of the beta function, along the last axis."""
    return subtract(raw.Sum(lgamma(x), -1), lgamma(raw.Sum(x, -1)), name)


def polyval(coeffs: Sequence[Any], x: Any, name: str | None = None) -> Tensor:
    """The first coefficient is that of the highest power."""
    if not isinstance(coeffs, list):
        raise invalid(f"coeffs must be a list, but is a {type(coeffs).__name__}")
    x = as_tensor(x)
    total = convert_to_tensor(coeffs[0], dtype_hint=x.dtype) if coeffs else raw.ZerosLike(x)
    for coefficient in coeffs[1:]:
        total = coefficient + total * x
    return _named(total, name)


def scalar_mul(scalar: Any, x: Any, name: str | None = None) -> Any:
    """IndexedSlices stay sparse."""
    if isinstance(x, RaggedTensor):
        return x.with_values(scalar_mul(scalar, x.values, name))
    values = values_of(x)
    scalar = convert_to_tensor(scalar, values.dtype)
    if scalar.dims != ():
        raise invalid(f"scalar_mul takes a scalar, not a tensor of shape {scalar.shape}")
    return with_values(x, multiply(scalar, values, name))


@elementwise(2)
def complex(real: Any, imag: Any, name: str | None = None) -> Tensor:
    real, imag = as_tensor(real), as_tensor(imag)
    if real.dtype is not imag.dtype or real.dtype not in (dtypes.float32, dtypes.float64):
        cause = f"the parts must both be float32 or both float64, but are {real.dtype} and {imag.dtype}"
        raise invalid(cause, also=TypeError)
    dtype = dtypes.complex64 if real.dtype is dtypes.float32 else dtypes.complex128
    return raw.Complex(real, imag, Tout=dtype, name=name)


@elementwise(1)
def real(input: Any, name: str | None = None) -> Tensor:
    x = as_tensor(input)
    return raw.Real(x, Tout=x.dtype.real_dtype, name=name) if x.dtype.is_complex else x


@elementwise(1)
def imag(input: Any, name: str | None = None) -> Tensor:
    x = as_tensor(input)
    return raw.Imag(x, Tout=x.dtype.real_dtype, name=name) if x.dtype.is_complex else raw.ZerosLike(x)


@elementwise(1)
def angle(input: Any, name: str | None = None) -> Tensor:
    x = as_tensor(input)
    if x.dtype.is_complex:
        return raw.Angle(x, Tout=x.dtype.real_dtype, name=name)
    return multiply(converted(x < 0, x.dtype), math.pi, name)


@elementwise(1)
def conj(x: Any, name: str | None = None) -> Tensor:
    x = as_tensor(x)
    return raw.Conj(x, name=name) if x.dtype.is_complex else x


@over_values
def cast(x: Any, dtype: Any, name: str | None = None) -> Any:
    """A plain value first becomes a tensor of its default type. Sparse and ragged tensors stay so."""
    values, dtype = values_of(x), dtypes.as_dtype(dtype)
    return with_values(x, converted(values, dtype, name))


name_functions(__name__)
