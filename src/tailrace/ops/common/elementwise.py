"""Declare ops that apply one function to every element, broadcasting as NumPy does.

Half and bfloat16 are computed in float32 and rounded once, so most functions given here meet
neither. The same goes for their expressions.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import dtypes
from tailrace.core.attrs import COMPLEX, FLOATS, Types
from tailrace.core.dispatch import function_for
from tailrace.core.dtypes import Array, DType
from tailrace.core.expr import Expr
from tailrace.core.formulas import EXPR_OPS, NUMPY_OPS
from tailrace.core.opdef import Attrs, Kernel, kernel_from
from tailrace.core.registry import declare
from tailrace.core.tensor import Tensor
from tailrace.ops.common.blocks import in_blocks
from tailrace.ops.common.gradients import Grads, conjugate, number, unbroadcast
from tailrace.ops.common.halves import astype, tabulated
from tailrace.ops.common.shape_functions import broadcast_shape

Builder: TypeAlias = Callable[..., Expr | None]

UNARY = "x: T -> y: T"
BINARY = "x: T, y: T -> z: T"

HALVES = Types(dtypes.float16, dtypes.bfloat16)
FULL_FLOATS = Types(dtypes.float32, dtypes.float64)
INEXACT = FLOATS | COMPLEX


def widened(function: Kernel, dtype: DType) -> Kernel:
    """Run a function in float32 if `dtype` is narrower. Inputs and results of other types pass untouched."""
    if dtype not in HALVES.members:
        return function
    narrow = dtype.numpy

    def narrowed(y: Array) -> Array:
        return astype(y, narrow) if y.dtype == np.float32 else y

    def in_float32(*inputs: Array) -> Array | tuple[Array, ...]:
        result = function(*(astype(x, np.float32) if x.dtype == narrow else x for x in inputs))
        return tuple(map(narrowed, result)) if isinstance(result, tuple) else narrowed(result)

    return in_float32


class Widened:
    """A base for ops that give `compute_wide`: like `compute`, but it gets halves as float32."""

    compute_wide: Kernel

    @classmethod
    def kernel(cls, T: DType, attrs: Attrs) -> Kernel:
        return widened(cls.wide_kernel(attrs), T)

    @classmethod
    def wide_kernel(cls, attrs: Attrs) -> Kernel:
        compute = cls.compute_wide
        return kernel_from(compute)(attrs) if compute.__code__.co_kwonlyargcount else compute


def elementwise(
    name: str,
    signature: str,
    types: Types,
    function: Kernel,
    builder: Builder,
    *,
    integers: tuple[Kernel, Builder | None] | None = None,
    widen: bool = True,
    on_halves: Callable[[Array], Array | None] | None = None,
    grad: Callable[..., Grads] | None = None,
) -> None:
    """Declare an op whose one attribute is T. `integers` replaces both parts for integer types.

    Without `widen` the function gets halves as they are, for ops where each rounding shows. A unary op may
    have a shortcut `on_halves`, which gives None where it does not apply.
    """

    def parts(dtype: DType) -> tuple[Kernel, Builder | None]:
        return integers if integers and dtype.is_integer else (function, builder)

    @cache  # Nodes share a table.
    def of_halves(dtype: DType) -> Kernel:
        if "," in signature:
            return partial(in_blocks, widened(function, dtype))
        general = tabulated(widened(function, dtype))
        return general if on_halves is None else lambda x: general(x) if (y := on_halves(x)) is None else y

    def kernel(T: DType) -> Kernel:
        return of_halves(T) if widen and T in HALVES.members else parts(T)[0]

    def expr(*operands: Expr) -> Expr | None:
        build = parts(operands[-1].dtype)[1]
        return build(*operands) if build else None

    declare(name, signature, {"T": types}, kernel=kernel, shape=broadcast_shape, expr=expr, grad=grad)


def both_forms(formula: Callable[..., Any]) -> tuple[Kernel, Builder]:
    """The NumPy function and the expression builder of a formula written in `formulas.Ops`."""
    return partial(formula, ops=NUMPY_OPS), partial(formula, ops=EXPR_OPS)


def real_part(x: Tensor) -> Tensor:
    """In x's type. It is all that counts of the gradient of a result that is real whatever its type."""
    return (x + conjugate(x)) * number(0.5, x) if x.dtype.is_complex else x


def by_slope(slope: Callable[[Tensor], Tensor]) -> Callable[..., Grads]:
    """The gradient of an op with one input, given its derivative as a function of that input."""
    return lambda dy, x: dy * conjugate(slope(x))


def by_slopes(*slopes: Callable[..., Tensor] | None) -> Callable[..., Grads]:
    """The gradient of an op that broadcasts, given each partial derivative as a function of all inputs."""

    def grad(dy: Tensor, *inputs: Tensor) -> Grads:
        def along(slope: Callable[..., Tensor], x: Tensor) -> Tensor:
            return unbroadcast(dy * conjugate(slope(*inputs)), x)

        return tuple(slope and partial(along, slope, x) for slope, x in zip(slopes, inputs, strict=True))

    return grad


def from_result(backward_op: str, *, conjugated: bool = False) -> Callable[..., Grads]:
    """The gradient that an op of the result and of dy gives. Some expect the result's conjugate."""
    backward = function_for(backward_op)
    return lambda dy, x, *, result: backward(conjugate(result) if conjugated else result, dy)
