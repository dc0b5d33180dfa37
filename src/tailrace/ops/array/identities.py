"""Ops that supply values or pass them on unchanged."""

from collections.abc import Callable
from typing import Any

from tailrace.core import shapes
from tailrace.core.attrs import ANY, Attr
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Effect, Kernel, OpRole
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Shape
from tailrace.core.sizes import is_symbolic
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops import also_op
from tailrace.ops.common.gradients import Grads, no_gradient, passed_on


def unchanged(value: Any) -> Any:
    return value


@op("-> output: dtype", value=Attr("tensor"), dtype=ANY)
class Const:
    @staticmethod
    def shape(*, value: Array, dtype: DType) -> Static:
        if value.dtype != dtype.numpy:
            if value.dtype.hasobject and is_symbolic(*value.flat):  # The compiler makes these.
                return Static.of_entries(dtype, value.shape, tuple(value.flat))
            raise InvalidArgumentError(f"the value is {value.dtype}, but the attribute 'dtype' is {dtype}")
        return Static.of(value, dtype)

    @staticmethod
    def kernel(value: Array) -> Kernel:
        return lambda: value


@also_op("PlaceholderV2", "-> output: dtype", dtype=ANY, shape=Attr("shape"))
@op("-> output: dtype", dtype=ANY, shape=Attr("shape", None))
class Placeholder:
    role = OpRole.PLACEHOLDER
    effect = Effect.READS

    @staticmethod
    def shape(*, shape: Shape) -> Shape:
        return shape

    @staticmethod
    def compute(*, dtype: DType, shape: Shape) -> None:
        raise InvalidArgumentError("it has no value", fix=f"feed it a {dtype}{shapes.show(shape)} tensor")


@op("input: dtype -> output: dtype", dtype=ANY, shape=Attr("shape"))
class PlaceholderWithDefault:
    role = OpRole.PLACEHOLDER
    grad = passed_on

    @staticmethod
    def shape(default: Static, *, shape: Shape) -> Shape:
        return shape

    compute = unchanged


@op("->")
class NoOp:
    @staticmethod
    def kernel() -> Kernel:
        return lambda: None


def _prevented(dy: Tensor, x: Tensor, *, message: str) -> Grads:
    raise InvalidArgumentError(f"no gradient may flow here: {message}").also(LookupError)


def _identity(name: str, grad: Callable[..., Grads], *, copies: bool = False, **attrs: Any) -> None:
    parts: dict[str, Any] = {"compute": unchanged, "shape": unchanged, "grad": grad}
    declare(name, "input: T -> output: T", attrs, role=OpRole.IDENTITY, copies_across_devices=copies, **parts)


_identity("Identity", passed_on, copies=True, T=ANY)
_identity("IdentityN", passed_on, copies=True, T=ANY.list(minimum=1))
_identity("StopGradient", no_gradient, T=ANY)
_identity("PreventGradient", _prevented, T=ANY, message="")
_identity("Snapshot", passed_on, T=ANY)
_identity("GuaranteeConst", passed_on, T=ANY)


@op("input: T -> output: T", shape=Attr("shape"), T=ANY)
class EnsureShape:
    takes_packed = True
    grad = passed_on

    @staticmethod
    def shape(x: Static, *, shape: Shape) -> Shape:
        return shapes.merge(x.shape, shape, "the actual and the expected shape")

    @staticmethod
    def compute(x: Array, *, shape: Shape) -> Array:
        shapes.merge(x.shape, shape, "the actual and the expected shape")
        return x
