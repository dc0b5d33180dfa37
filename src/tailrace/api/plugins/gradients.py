"""`tr.RegisterGradient` and `tr.no_gradient`: gradients in TensorFlow's convention, `(op, *grads)`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tailrace.autodiff.backprop import Gradients, declared_backward, dense, resolved
from tailrace.core import dtypes, nest, registry, shapes
from tailrace.core.bound_op import BoundOp, is_differentiable
from tailrace.core.dispatch import convert_to_tensor
from tailrace.core.errors import InvalidArgumentError, NotFoundError, OpError, invalid
from tailrace.core.tensor import Tensor
from tailrace.graph.build.symbolic import Operation
from tailrace.graph.nodes import Node
from tailrace.ops.common import gradients

_Gradient = TypeVar("_Gradient", bound=Callable[..., Any])


class RecordedOp:
    """An op that has run or been traced, as its gradient function sees it."""

    def __init__(self, bound: BoundOp, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.bound, self.inputs, self.outputs = bound, tuple(inputs), list(outputs)
        self.type = self.name = bound.op.name

    def get_attr(self, name: str) -> Any:
        """Defaults are included. The values have the forms that `Operation.get_attr` gives."""
        return Operation(Node(self.name, self.type, (), self.bound.attrs), None).get_attr(name)


class _Registered:
    """An op's `grad`. The backward pass asks for it `for_node`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, op: Any, *grads: Any) -> Any:
        return self._function(op, *grads)

    def for_node(self, bound: BoundOp) -> Callable[..., Sequence[Any]]:
        def backward(dys: Gradients, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Any]:
            grads = [
                gradients.zero_gradient(y) if dy is None and is_inexact(y) else dense(dy)
                for dy, y in zip(dys, outputs, strict=True)
            ]
            result = self(RecordedOp(bound, inputs, outputs), *grads)
            found = result if isinstance(result, list | tuple) else [result]
            if len(found) != len(inputs):
                raise invalid(
                    f"it gives {len(found)} gradients for {len(inputs)} inputs",
                    fix="give one for each input, or None where there is none",
                )
            return list(map(_checked, found, inputs, range(len(inputs))))

        return backward


def is_inexact(x: Tensor) -> bool:
    return x.dtype.is_floating or x.dtype.is_complex


def _checked(dx: Any, x: Tensor, position: int) -> Any:
    if dx is None or not is_differentiable(x.dtype):
        return None
    like = x.static.content if x.dtype is dtypes.resource else x.static
    try:
        dx = dx if isinstance(dx, nest.Composite) else convert_to_tensor(dx, like and like.dtype)
        if like is not None:
            if dx.dtype is not like.dtype:
                raise InvalidArgumentError(f"expected {like.dtype}, but it is {dx.dtype}")
            if isinstance(dx, Tensor):
                shapes.merge(dx.dims, like.shape, "its shape and the input's")
    except OpError as error:
        raise error.also(ValueError).at(f"what is given for input {position}") from None
    return dx


def _checked_name(op_type: Any) -> str:
    if not isinstance(op_type, str):
        raise invalid(f"op_type must be an op's name, not {op_type!r}", also=TypeError)
    return op_type


class RegisterGradient:
    """Decorate the gradient of an op that has none: a function of the op and of each output's gradient.

    It is written in ops, and gives a gradient or None for each input.
    """

    def __init__(self, op_type: str) -> None:
        self._op_type = _checked_name(op_type)

    def __call__(self, f: _Gradient) -> _Gradient:
        if not callable(f):
            raise invalid(f"a gradient must be a function, not {f!r}", also=TypeError)
        registry.set_gradient(self._op_type, _Registered(f))
        return f


def no_gradient(op_type: str) -> None:
    """Say that no gradient flows through an op, so that meeting it in a backward pass is no error."""
    registry.set_gradient(_checked_name(op_type), gradients.no_gradient)


def lookup_gradient(op_type: str) -> Callable[..., Any]:
    """An op's gradient as a function of `(op, *grads)`, which another op's gradient may call."""
    grad = registry.gradient_of(op_type)
    if grad is None:
        raise NotFoundError(f"op {op_type} has no gradient", fix="use RegisterGradient").also(LookupError)
    if isinstance(grad, _Registered):
        return grad

    def gradient(op: Any, *grads: Any) -> list[Any]:
        found: Sequence[Any] = ()
        if grad is not gradients.no_gradient:
            own = registry.lookup(op_type)
            attrs = op.bound.attrs if isinstance(op, RecordedOp) else op.node.attrs
            bound = BoundOp(own, own.bind({name: attrs[name] for name in own.attrs if name in attrs}))
            found = declared_backward(bound)(grads, op.inputs, op.outputs)  # type: ignore[misc]
        dxs = [None if dx is None else resolved(dx, x) for dx, x in zip(found, op.inputs, strict=False)]
        return dxs + [None] * (len(op.inputs) - len(dxs))

    return gradient
