"""Scalar expressions: what an elementwise op computes for one element.

An op's `expr` builds one from the operators and functions here; the compiler fuses them and a
back end emits them. Expressions are interned, so equal ones are the same object and a DAG never
computes anything twice. `==` is therefore identity: use `equal` to compare values.

Arithmetic is IEEE 754 and integers wrap. Both operands have the same dtype, which a Python number
takes from the other. `/` and `remainder` truncate integers, as in C; the compiler checks that
their divisors are not zero.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import dtypes
from tailrace.core.attrs import INTEGERS
from tailrace.core.dtypes import DType
from tailrace.core.naming import name_functions
from tailrace.core.sizes import Size

Operand: TypeAlias = "Expr | float"

# An operation on these is done in float32, and its result is rounded.
HALF_TYPES = frozenset([dtypes.float16, dtypes.bfloat16])
# The types that expressions, and so native code, can have.
NATIVE_TYPES = frozenset(
    [
        *HALF_TYPES,
        *(dtype for dtype in dtypes.ALL if dtype.is_quantized),
        dtypes.float32,
        dtypes.float64,
        dtypes.bool_,
        *INTEGERS.members,
    ]
)


# Functions of floats with the meaning that C's math library gives them.
MATH_FUNCTIONS = frozenset(
    "sqrt floor ceil rint trunc exp expm1 log log1p pow tanh erf erfc "  # noqa: SIM905
    "sin cos tan asin acos atan atan2 sinh cosh asinh acosh atanh".split()
)

# Each compilation empties it. Weak references would run Python code as they die, which swallows Ctrl-C.
interned: dict[Hashable, "Expr"] = {}


def _operator(op: str, *, swap: bool = False, compare: bool = False) -> Callable[["Expr", Operand], "Expr"]:
    def method(self: "Expr", other: Operand) -> "Expr":
        operands = (self, like(self, other))
        return Expr(op, dtypes.bool_ if compare else self.dtype, operands[::-1] if swap else operands)

    return method


class Expr:
    """An operation on other expressions. Leaves and reductions keep their details in `data`."""

    __slots__ = ("args", "data", "dtype", "op")
    op: str
    dtype: DType
    args: tuple["Expr", ...]
    data: Any

    def __new__(cls, op: str, dtype: DType, args: tuple["Expr", ...] = (), data: Hashable = None) -> "Expr":
        key = (op, id(dtype), args, data)
        expr = interned.get(key)
        if expr is None:
            expr = object.__new__(cls)
            expr.op, expr.dtype, expr.args, expr.data = op, dtype, args, data
            interned[key] = expr
        return expr

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    # The count must be below the width. A right shift keeps a signed integer's sign.
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt", compare=True), _operator("lt", compare=True, swap=True)
    __le__, __ge__ = _operator("le", compare=True), _operator("le", compare=True, swap=True)

    def __neg__(self) -> "Expr":
        return Expr("neg", self.dtype, (self,))

    def __abs__(self) -> "Expr":
        return Expr("abs", self.dtype, (self,))

    def __invert__(self) -> "Expr":
        return self ^ constant(-1, self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value; use select(), & or |")

    @property
    def value(self) -> Any:
        """A constant's value as a Python number."""
        if self.dtype is dtypes.bfloat16:  # Weights may be packed in it, and ml_dtypes is slow to import.
            return np.frombuffer(bytes(2) + self.data, "<f4").item()
        return np.frombuffer(self.data, self.dtype.numpy).item()


def constant(value: Any, dtype: DType) -> Expr:
    if type(value) is Size:
        return cast(Expr("size", dtypes.int64, data=value), dtype)
    if type(value) is int and not value:  # As in `Expr.value`, this does without ml_dtypes.
        return Expr("const", dtype, data=bytes(dtype.size))
    # Keyed by its bytes, since 0.0 == -0.0 and NaN != NaN.
    with np.errstate(all="ignore"):
        return Expr("const", dtype, data=np.asarray(value).astype(dtype.numpy).tobytes())


def like(model: Expr, value: Operand) -> Expr:
    """The value as an expression with the model's dtype."""
    if not isinstance(value, Expr):
        return constant(value, model.dtype)
    if value.dtype is not model.dtype:
        raise TypeError(f"operands have types {model.dtype} and {value.dtype}")
    return value


equal = _operator("eq", compare=True)
not_equal = _operator("ne", compare=True)
remainder = _operator("rem")
# NaN in either operand gives NaN.
maximum = _operator("max")
minimum = _operator("min")


def select(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    """Choose between two values, at least one an expression. Both are computed."""
    model = if_true if isinstance(if_true, Expr) else if_false
    if not isinstance(model, Expr):
        raise TypeError("select needs an expression on one side, to know the dtype")
    return Expr("select", model.dtype, (condition, like(model, if_true), like(model, if_false)))


def cast(x: Expr, dtype: DType) -> Expr:
    return x if x.dtype is dtype else Expr("cast", dtype, (x,))


def bitcast(x: Expr, dtype: DType) -> Expr:
    return x if x.dtype is dtype else Expr("bitcast", dtype, (x,))


def fma(x: Expr, factor: Operand, addend: Operand) -> Expr:
    """x * factor + addend, rounded once where the hardware can."""
    return Expr("fma", x.dtype, (x, like(x, factor), like(x, addend)))


def call(function: str, x: Expr, *more: Operand) -> Expr:
    """One of MATH_FUNCTIONS."""
    if function not in MATH_FUNCTIONS or not x.dtype.is_floating:
        raise TypeError(f"there is no function {function} of {x.dtype}")
    return Expr(function, x.dtype, (x, *(like(x, other) for other in more)))


name_functions(__name__)
