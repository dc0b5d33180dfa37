"""Comparisons, tests of floats, choice by a condition, and boolean and bitwise operations."""

import operator
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, FLOATS, INTEGERS, REAL
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.expr import Expr, equal, not_equal, select
from tailrace.core.formulas import Ops, Value
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.strings import Strings
from tailrace.core.tensor import Tensor
from tailrace.ops.common.elementwise import BINARY, FULL_FLOATS, UNARY, Builder, both_forms, elementwise
from tailrace.ops.common.gradients import Grads, number, unbroadcast
from tailrace.ops.common.shape_functions import broadcast_shape, same_shape

_COMPARISON = "x: T, y: T -> z: bool"
_TEST = "x: T -> y: bool"

elementwise("Less", _COMPARISON, REAL, np.less, operator.lt)
elementwise("LessEqual", _COMPARISON, REAL, np.less_equal, operator.le)
elementwise("Greater", _COMPARISON, REAL, np.greater, operator.gt)
elementwise("GreaterEqual", _COMPARISON, REAL, np.greater_equal, operator.ge)


def _can_broadcast(a: Shape, b: Shape) -> bool | None:
    """None if it depends on lengths that are unknown."""
    if a is None or b is None:
        return None
    pairs = [pair for pair in zip_longest(a[::-1], b[::-1], fillvalue=1) if 1 not in pair]
    if any(x != y for x, y in pairs if None not in (x, y)):
        return False
    return None if any(None in pair for pair in pairs) else True


def _declare_equality(name: str, compare: Kernel, build: Builder, *, if_incompatible: bool) -> None:
    """With the shape error turned off, shapes that do not broadcast give one constant scalar."""

    def shape(x: Static, y: Static, *, incompatible_shape_error: bool) -> Shape | Static:
        possible = incompatible_shape_error or _can_broadcast(x.shape, y.shape)
        if possible is None:
            return None
        return broadcast_shape(x, y) if possible else Static.of(np.array(if_incompatible))

    def strings(x: Strings, y: Strings) -> Array:
        return ~x.equal(y) if if_incompatible else x.equal(y)

    def kernel(T: DType, incompatible_shape_error: bool) -> Kernel:
        strict = strings if T is dtypes.string else compare

        def lenient(x: Any, y: Any) -> Array:
            if x.shape == y.shape or _can_broadcast(x.shape, y.shape):
                return strict(x, y)
            return np.array(if_incompatible)

        return strict if incompatible_shape_error else lenient

    declare(
        name,
        _COMPARISON,
        {"T": ANY - dtypes.resource - dtypes.variant, "incompatible_shape_error": True},
        kernel=kernel,
        shape=shape,
        expr=build,
        takes_packed=True,
    )


_declare_equality("Equal", np.equal, equal, if_incompatible=False)
_declare_equality("NotEqual", np.not_equal, not_equal, if_incompatible=True)


@op(_COMPARISON, T=FULL_FLOATS, tolerance=1e-5)
class ApproximateEqual:
    @staticmethod
    def shape(x: Static, y: Static) -> Shape:
        return shapes.merge(x.shape, y.shape)

    @staticmethod
    def compute(x: Array, y: Array, *, tolerance: float) -> Array:
        shapes.merge(x.shape, y.shape)
        return _within(x, y, tolerance)

    @staticmethod
    def expr(x: Expr, y: Expr, *, tolerance: float) -> Expr:
        return _within(x, y, tolerance)


def _within(x: Value, y: Value, tolerance: float) -> Value:
    return abs(x - y) <= float(np.float32(tolerance))  # A float attribute has single precision.


elementwise("IsNan", _TEST, FLOATS, np.isnan, lambda x: not_equal(x, x))
elementwise("IsInf", _TEST, FLOATS, np.isinf, lambda x: equal(abs(x), np.inf))
elementwise("IsFinite", _TEST, FLOATS, np.isfinite, lambda x: abs(x) < np.inf)


def _declare_boolean(name: str, signature: str, function: Kernel, build: Builder) -> None:
    declare(name, signature, {}, compute=function, shape=broadcast_shape, expr=build)


_declare_boolean("LogicalAnd", "x: bool, y: bool -> z: bool", np.logical_and, lambda x, y: x & y)
_declare_boolean("LogicalOr", "x: bool, y: bool -> z: bool", np.logical_or, lambda x, y: x | y)
_declare_boolean("LogicalNot", "x: bool -> y: bool", np.logical_not, lambda x: ~x)

_CHOICE = "condition: bool, t: T, e: T -> output: T"


@op(_CHOICE, T=ANY)
class SelectV2:
    moves = ("t", "e")
    shape = broadcast_shape
    compute = np.where

    @staticmethod
    def expr(condition: Expr, t: Expr, e: Expr) -> Expr:
        return select(condition, t, e)

    @staticmethod
    def grad(dy: Tensor, condition: Tensor, t: Tensor, e: Tensor) -> Grads:
        return (
            None,
            lambda: unbroadcast(raw.SelectV2(condition, dy, number(0, dy)), t),
            lambda: unbroadcast(raw.SelectV2(condition, number(0, dy), dy), e),
        )


@op(_CHOICE, T=ANY)
class Select:
    """The condition is a scalar, has the branches' shape, or is a vector that picks whole rows."""

    moves = ("t", "e")

    @staticmethod
    def shape(chooser: Array | Static, t: Array | Static, e: Array | Static) -> Shape:
        condition, shape = chooser.shape, shapes.merge(t.shape, e.shape, "the shapes of the two branches")
        if not condition:
            return shape
        if len(condition) > 1:
            return shapes.merge(condition, shape, "the shapes of the condition and the branches")
        if shape == ():
            raise InvalidArgumentError(
                f"a condition of shape {shapes.show(condition)} cannot choose a scalar"
            )
        if shape is None:
            return None
        rows = shapes.merge_dim(condition[0], shape[0], "the condition's length and the row count")
        return (rows, *shape[1:])

    @staticmethod
    def compute(condition: Array, t: Array, e: Array) -> Array:
        Select.shape(condition, t, e)
        if not condition.ndim:
            return t if condition else e
        return np.where(condition.reshape(condition.shape + (1,) * (t.ndim - condition.ndim)), t, e)

    @staticmethod
    def grad(dy: Tensor, condition: Tensor, t: Tensor, e: Tensor) -> Grads:
        zeros = raw.ZerosLike(dy)
        return None, lambda: raw.Select(condition, dy, zeros), lambda: raw.Select(condition, zeros, dy)


def _shift(move: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """TensorFlow clamps the count to 0..width-1, where NumPy shifts every bit out."""

    def formula(x: Value, count: Value, ops: Ops) -> Value:
        width = 8 * (x.dtype.size if isinstance(x.dtype, DType) else x.dtype.itemsize)
        return move(x, ops.minimum(ops.maximum(count, 0), width - 1))

    return formula


elementwise("BitwiseAnd", BINARY, INTEGERS, np.bitwise_and, operator.and_)
elementwise("BitwiseOr", BINARY, INTEGERS, np.bitwise_or, operator.or_)
elementwise("BitwiseXor", BINARY, INTEGERS, np.bitwise_xor, operator.xor)
elementwise("Invert", UNARY, INTEGERS, np.invert, operator.invert)
elementwise("LeftShift", BINARY, INTEGERS, *both_forms(_shift(operator.lshift)))
elementwise("RightShift", BINARY, INTEGERS, *both_forms(_shift(operator.rshift)))


@op("x: T -> y: uint8", T=INTEGERS)
class PopulationCount:
    shape = same_shape

    @staticmethod
    def kernel(T: DType) -> Kernel:
        unsigned = np.dtype(f"u{T.size}")  # NumPy would count the bits of the absolute value.
        return lambda x: np.bitwise_count(x.view(unsigned))
