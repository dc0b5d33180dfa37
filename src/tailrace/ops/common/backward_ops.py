"""Declare the elementwise ops that exist to carry a gradient back through another, such as ReluGrad."""

from collections.abc import Callable
from typing import Any, TypeAlias

from tailrace.core import shapes
from tailrace.core.attrs import Types
from tailrace.core.dispatch import function_for
from tailrace.core.dtypes import Array, DType
from tailrace.core.expr import Expr
from tailrace.core.formulas import EXPR_OPS, NUMPY_OPS
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common.elementwise import widened
from tailrace.ops.common.gradients import Grads, conjugate

FROM_Y = "y: T, dy: T -> z: T"


# Such an op is linear in dy. From dz, dy and its other input, this gives that input's gradient.
SecondOrder: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]


def equal_shapes(a: Array | Static, b: Array | Static) -> Shape:
    return shapes.merge(a.shape, b.shape, "the shapes of a gradient and of its tensor")


def backward_kernel(formula: Callable[..., Array], dtype: DType) -> Kernel:
    def apply(a: Array, b: Array) -> Array:
        if a.shape != b.shape:
            equal_shapes(a, b)
        return formula(a, b, NUMPY_OPS)

    return widened(apply, dtype)


def declare_backward(
    name: str, signature: str, types: Types, formula: Callable[..., Any], second_order: SecondOrder
) -> None:
    """Unlike other elementwise ops, these do not broadcast."""
    itself = function_for(name)

    def kernel(T: DType) -> Kernel:
        return backward_kernel(formula, T)

    def expr(a: Expr, b: Expr) -> Expr:
        return formula(a, b, EXPR_OPS)

    def grad(dz: Tensor, a: Tensor, b: Tensor) -> Grads:
        if signature == FROM_Y:
            return lambda: second_order(dz, b, a), lambda: itself(conjugate(a), dz)
        return lambda: itself(dz, b), lambda: second_order(dz, a, b)

    declare(name, signature, {"T": types}, kernel=kernel, shape=equal_shapes, expr=expr, grad=grad)
