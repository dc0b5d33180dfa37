"""Python's operators on tensors and variables. Each dispatches an op by name."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, float_literal, function_for, raw
from tailrace.core.indexing import get_item
from tailrace.core.nest import Composite
from tailrace.core.tensor import Operand, Tensor

_add_numbers, _divide, _multiply_matrices = map(function_for, ("AddV2", "RealDiv", "MatMul"))
# If one of these does not suit an op, its own reflected operator would do no better.
_PLAIN_OPERANDS = (Operand, np.ndarray, np.generic, int, float, complex, str, bytes, list, tuple)


def operands(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Both as tensors. A plain value takes the other's dtype."""
    if type(x) is float and type(y) is Tensor and y.dtype is dtypes.float32:
        return float_literal(x), y
    if isinstance(y, Operand) and not isinstance(x, Operand):
        y = y.as_tensor()
        return convert_to_tensor(x, y.dtype), y
    x = x.as_tensor() if isinstance(x, Operand) else convert_to_tensor(x)
    return x, y.as_tensor() if isinstance(y, Operand) else convert_to_tensor(y, x.dtype)


def add(x: Operand, y: Any) -> Tensor:
    return raw.Add(x, y) if x.dtype is dtypes.string else _add_numbers(x, y)


def true_divide(x: Any, y: Any) -> Tensor:
    """Integers are divided as floats wide enough to hold them."""
    if not (type(x) is Tensor is type(y)):
        if isinstance(y, Composite):
            return NotImplemented
        x, y = operands(x, y)
    if x.dtype.is_integer and x.dtype is y.dtype:
        wide = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
        x, y = raw.Cast(x, DstT=wide), raw.Cast(y, DstT=wide)
    return _divide(x, y)


def matrix_multiply(x: Any, y: Any) -> Tensor:
    if not (type(x) is Tensor is type(y)):
        x, y = operands(x, y)
    left, right = x.dims, y.dims
    is_batched = left is None or right is None or len(left) > 2 or len(right) > 2
    return raw.BatchMatMulV2(x, y) if is_batched else _multiply_matrices(x, y)


def _logical(for_bools: str, for_integers: str) -> Callable[..., Tensor]:
    logical, bitwise = function_for(for_bools), function_for(for_integers)
    return lambda x, *y: (logical if x.dtype.is_bool else bitwise)(x, *y)


def _exclusive_or(x: Operand, y: Any) -> Tensor:
    return raw.NotEqual(x, y) if x.dtype.is_bool else raw.BitwiseXor(x, y)


def absolute(x: Operand) -> Tensor:
    if x.dtype.is_complex:
        return raw.ComplexAbs(x, Tout=dtypes.float32 if x.dtype is dtypes.complex64 else dtypes.float64)
    return raw.Abs(x)


def _round(x: Operand, ndigits: int | None = None) -> Tensor:
    if not ndigits:
        return x.as_tensor() if x.dtype.is_integer else raw.Round(x)
    return raw.Round(x * 10.0**ndigits) / 10.0**ndigits


def _comparison(op_name: str, with_none: bool) -> Callable[[Operand, Any], Any]:
    compare = function_for(op_name)
    return lambda x, y: with_none if y is None else compare(x, y, incompatible_shape_error=False)


def _reflected(method: Callable[..., Tensor]) -> Callable[[Operand, Any], Tensor]:
    return lambda y, x: method(*operands(x, y))


def _deferring(name: str, method: Callable[..., Tensor]) -> Callable[[Operand, Any], Any]:
    """If the right operand cannot become a tensor, as a KerasTensor cannot, its own operator gets a turn."""

    def operator(x: Operand, y: Any) -> Any:
        try:
            if type(x) is Tensor and type(y) is not Tensor and isinstance(y, Operand):
                return method(x, y.as_tensor())  # The op then takes its short path.
            if type(y) is float and type(x) is Tensor and x.dtype is dtypes.float32:
                return method(x, float_literal(y))
            return method(x, y)
        except (TypeError, ValueError):
            if isinstance(y, _PLAIN_OPERANDS) or not hasattr(type(y), f"__r{name}__"):
                raise
            return NotImplemented

    return operator


def methods() -> dict[str, Any]:
    op_names = {"sub": "Sub", "mul": "Mul", "floordiv": "FloorDiv", "mod": "FloorMod", "pow": "Pow"}
    arithmetic: dict[str, Callable[..., Tensor]] = {
        **{name: function_for(op_name) for name, op_name in op_names.items()},
        "add": add,
        "truediv": true_divide,
        "matmul": matrix_multiply,
        "and": _logical("LogicalAnd", "BitwiseAnd"),
        "or": _logical("LogicalOr", "BitwiseOr"),
        "xor": _exclusive_or,
    }
    deferring = {name: _deferring(name, method) for name, method in arithmetic.items()}
    # Two plain tensors have nobody to defer to, so the commonest operators spare them that call.
    direct = {name: function_for(op_name, deferring[name]) for name, op_name in op_names.items()}
    add_numbers = function_for("AddV2", deferring["add"])
    return {
        **deferring,
        **direct,
        "add": lambda x, y: deferring["add"](x, y) if x.dtype is dtypes.string else add_numbers(x, y),
        **{f"r{name}": _reflected(method) for name, method in arithmetic.items()},
        "neg": function_for("Neg"),
        "abs": absolute,
        "round": _round,
        "invert": _logical("LogicalNot", "Invert"),
        "lt": function_for("Less"),
        "le": function_for("LessEqual"),
        "gt": function_for("Greater"),
        "ge": function_for("GreaterEqual"),
        "eq": _comparison("Equal", False),
        "ne": _comparison("NotEqual", True),
        "getitem": get_item,
        "hash": None,
    }
