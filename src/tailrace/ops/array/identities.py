"""Ops that supply values or pass them on unchanged."""

from typing import Any

from tailrace.core import shapes
from tailrace.core.attrs import ANY, Attr
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Effect, Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Shape
from tailrace.core.sizes import is_symbolic
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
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


@op("-> output: dtype", dtype=ANY, shape=Attr("shape", None))
class Placeholder:
    effect = Effect.READS

    @staticmethod
    def shape(*, shape: Shape) -> Shape:
        return shape

    @staticmethod
    def kernel(dtype: DType, shape: Shape) -> Kernel:
        def refuse() -> None:
            raise InvalidArgumentError("it has no value", fix=f"feed it a {dtype}{shapes.show(shape)} tensor")

        return refuse


@op("-> output: dtype", dtype=ANY, shape=Attr("shape"))
class PlaceholderV2(Placeholder):
    pass


@op("input: dtype -> output: dtype", dtype=ANY, shape=Attr("shape"))
class PlaceholderWithDefault:
    grad = passed_on

    @staticmethod
    def shape(default: Static, *, shape: Shape) -> Shape:
        return shape

    @staticmethod
    def kernel() -> Kernel:
        return unchanged


@op("->")
class NoOp:
    @staticmethod
    def kernel() -> Kernel:
        return lambda: None


# Their outputs are their inputs, so a prepared graph does without them.
PASS_THROUGH: dict[str, dict[str, Any]] = {
    "Identity": {"T": ANY},
    "IdentityN": {"T": ANY.list(minimum=1)},
    "StopGradient": {"T": ANY},
    "PreventGradient": {"T": ANY, "message": ""},
    "Snapshot": {"T": ANY},
    "GuaranteeConst": {"T": ANY},
}


def _prevented(dy: Tensor, x: Tensor, *, message: str) -> Grads:
    raise InvalidArgumentError(f"no gradient may flow here: {message}").also(LookupError)


for _name, _attrs in PASS_THROUGH.items():
    _grad = {"StopGradient": no_gradient, "PreventGradient": _prevented}.get(_name, passed_on)
    declare(_name, "input: T -> output: T", _attrs, kernel=lambda: unchanged, shape=unchanged, grad=_grad)


@op("input: T -> output: T", shape=Attr("shape"), T=ANY)
class EnsureShape:
    grad = passed_on

    @staticmethod
    def shape(x: Static, *, shape: Shape) -> Shape:
        return shapes.merge(x.shape, shape, "the actual and the expected shape")

    @staticmethod
    def kernel(shape: Shape) -> Kernel:
        def check(x: Array) -> Array:
            shapes.merge(x.shape, shape, "the actual and the expected shape")
            return x

        return check
