"""The ops that carry a gradient back through a reciprocal or a root."""

from tailrace.core.dispatch import raw
from tailrace.core.expr import Expr
from tailrace.core.formulas import Ops, Value
from tailrace.core.tensor import Tensor
from tailrace.ops.common.backward_ops import FROM_Y, declare_backward
from tailrace.ops.common.elementwise import INEXACT
from tailrace.ops.common.gradients import conjugate, number


def _conjugate(y: Value) -> Value:
    return y if isinstance(y, Expr) else y.conj()


def _unless_unused(dy: Value, gradient: Value, ops: Ops) -> Value:
    """A result that nothing depends on has no gradient, even at a pole."""
    return ops.select(ops.equal(dy, 0), 0, gradient)


def _reciprocal(y: Value, dy: Value, ops: Ops) -> Value:
    return _unless_unused(dy, -_conjugate(y * y) * dy, ops)


def _sqrt(y: Value, dy: Value, ops: Ops) -> Value:
    return _unless_unused(dy, dy * 0.5 / _conjugate(y), ops)


def _rsqrt(y: Value, dy: Value, ops: Ops) -> Value:
    y = _conjugate(y)
    return _unless_unused(dy, dy * y * -0.5 * (y * y), ops)


def _reciprocal_second_order(dz: Tensor, dy: Tensor, y: Tensor) -> Tensor:
    return conjugate(dz * y) * dy * number(-2, y)


def _sqrt_second_order(dz: Tensor, dy: Tensor, y: Tensor) -> Tensor:
    return -conjugate(dz / y) * raw.SqrtGrad(y, dy)


def _rsqrt_second_order(dz: Tensor, dy: Tensor, y: Tensor) -> Tensor:
    return conjugate(dz * y * y) * dy * number(-1.5, y)


declare_backward("ReciprocalGrad", FROM_Y, INEXACT, _reciprocal, _reciprocal_second_order)
declare_backward("SqrtGrad", FROM_Y, INEXACT, _sqrt, _sqrt_second_order)
declare_backward("RsqrtGrad", FROM_Y, INEXACT, _rsqrt, _rsqrt_second_order)
