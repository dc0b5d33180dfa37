"""Variables: TF2's resource handles and TF1's references, which are the same thing here."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, INDEX, NUMBERS, Attr
from tailrace.core.dtypes import Array, DType
from tailrace.core.eager_execution import LARGE_FOR_A_UFUNC
from tailrace.core.errors import InvalidArgumentError, NotFoundError, UnimplementedError
from tailrace.core.opdef import Attrs, Effect, Kernel, OpDef, OpRole, as_array
from tailrace.core.registry import declare, op
from tailrace.core.resources import KernelContext, VariableState
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops import also_op
from tailrace.ops.array.identities import unchanged
from tailrace.ops.common.gradients import no_gradient, passed_on
from tailrace.ops.common.shape_functions import scalar_shape


def variable_named_by(handle_op: OpDef, attrs: Attrs, context: KernelContext) -> VariableState:
    """The variable that an op with the role VARIABLE gives in this context."""
    return handle_op.instantiate(attrs, context)().item()


def variable_of(handle: Array, dtype: DType | None = None) -> VariableState:
    state = handle.item() if handle.size == 1 else None
    if not isinstance(state, VariableState):
        raise InvalidArgumentError("the input is not a variable's handle")
    if dtype is not None and state.dtype is not dtype:
        raise InvalidArgumentError(f"variable {state.name!r} holds {state.dtype}, but is used as {dtype}")
    return state


def _content(handle: Static) -> Shape:
    return handle.content.shape if handle.content else None


_NAMED: dict[str, Any] = {"container": "", "shared_name": "", "dtype": ANY, "shape": Attr("shape")}


@also_op("Variable", "-> ref: Ref(dtype)", **_NAMED)
@also_op("VariableV2", "-> ref: Ref(dtype)", **_NAMED)
@op("-> resource: resource", **_NAMED, debug_name="", allowed_devices=Attr("list(string)", ()))
class VarHandleOp:
    role = OpRole.VARIABLE
    effect = Effect.READS

    @staticmethod
    def shape(*, dtype: DType, shape: Shape) -> Static:
        return Static(dtypes.resource, (), content=Static(dtype, shape))

    @staticmethod
    def kernel(shared_name: str, dtype: DType, shape: Shape, attrs: Attrs, context: KernelContext) -> Kernel:
        create = partial(VariableState, shared_name or attrs.get("debug_name", ""), dtype, shape)
        key = VariableState, attrs["container"], shared_name
        handle = as_array(context.resource(key, create) if shared_name else create())
        return lambda: handle


@op("resource: resource -> value: dtype", dtype=ANY)
class ReadVariableOp:
    effect = Effect.READS
    grad = passed_on

    @staticmethod
    def shape(handle: Static, *, dtype: DType) -> Shape:
        if handle.content and handle.content.dtype is not dtype:
            raise InvalidArgumentError(f"the variable holds {handle.content.dtype}, but is read as {dtype}")
        return _content(handle)

    @staticmethod
    def kernel(dtype: DType) -> Kernel:
        return lambda handle: variable_of(handle, dtype).read()


@op("input: resource -> output: out_type", out_type=INDEX.default(dtypes.int32))
class VariableShape:
    role = OpRole.SHAPE
    effect = Effect.READS

    @staticmethod
    def shape(handle: Static, *, out_type: DType) -> Static | Shape:
        dims = _content(handle)
        return (None,) if dims is None else Static.of_entries(out_type, (len(dims),), dims)

    @staticmethod
    def kernel(out_type: DType) -> Kernel:
        return lambda handle: np.array(variable_of(handle).read().shape, out_type.numpy)


@also_op("IsVariableInitialized", "ref: Ref(dtype) -> is_initialized: bool", dtype=ANY)
@op("resource: resource -> is_initialized: bool")
class VarIsInitializedOp:
    effect = Effect.READS
    shape = scalar_shape

    @staticmethod
    def kernel() -> Kernel:
        return lambda handle: np.array(variable_of(handle).value is not None)


@op("resource: resource ->", ignore_lookup_error=True)
class DestroyResourceOp:
    """Free a variable's value. Its handle stays valid, and it can be assigned again."""

    effect = Effect.WRITES

    @staticmethod
    def compute(handle: Array, *, ignore_lookup_error: bool) -> None:
        if handle.size == 1 and not isinstance(handle.item(), VariableState):
            raise UnimplementedError("the resource is not a variable, and only those can be destroyed")
        state = variable_of(handle)
        with state.lock:
            if state.value is not None:
                state.why_empty = "it was destroyed"
                state.update(None)
            elif not ignore_lookup_error:
                raise NotFoundError(f"variable {state.name!r} cannot be destroyed: {state.why_empty}")


def assign(state: VariableState, value: Array, validate_shape: bool) -> None:
    """Give the variable an array that nothing else will write to."""
    with state.lock:
        if validate_shape:
            current = state.shape if state.value is None else state.value.shape
            shapes.merge(current, value.shape, f"the shapes of variable {state.name!r} and of its new value")
        state.update(value)


def updater(dtype: DType, updated: Kernel) -> Kernel:
    """The kernel that gives a variable `updated(value, *other_inputs)`, which must be a new array."""

    def update(handle: Array, *inputs: Array) -> Array:
        state = variable_of(handle, dtype)
        with state.lock:
            state.update(as_array(updated(state.read(), *inputs)))
        return handle

    return update


def modifier(dtype: DType, modify: Kernel) -> Kernel:
    """The kernel that lets `modify(value, *other_inputs, keep_rows)` write to rows of a variable."""

    def update(handle: Array, *inputs: Array) -> Array:
        variable_of(handle, dtype).change(lambda value, keep_rows: modify(value, *inputs, keep_rows))
        return handle

    return update


def same_variable(handle: Static, *_: Static) -> Static:
    return handle


def _declare_assignment(
    name: str, kernel: Callable[..., Kernel], on_handle: Attrs, on_reference: Attrs, **facts: Any
) -> None:
    """`use_locking` changes nothing: every update takes the variable's lock."""
    parts: dict[str, Any] = {"kernel": kernel, "effect": Effect.WRITES, "role": OpRole.ASSIGNMENT, **facts}
    declare(f"{name}VariableOp", "resource: resource, value: dtype ->", on_handle, **parts)
    signature = "ref: Ref(T), value: T -> output_ref: Ref(T)"
    declare(name, signature, on_reference, shape=same_variable, grad=no_gradient, **parts)


def _assigner(validate_shape: bool, attrs: Attrs) -> Kernel:
    dtype = attrs.get("dtype") or attrs["T"]

    def store(handle: Array, value: Array) -> Array:
        assign(variable_of(handle, dtype), value.copy(), validate_shape)  # It may be the caller's array.
        return handle

    return store


def accumulator(dtype: DType, combine: Kernel) -> Kernel:
    """The kernel that combines a variable with a change of its shape."""

    def updated(value: Array, change: Array) -> Any:
        if value.shape != change.shape:
            shapes.merge(value.shape, change.shape, "the shapes of the variable and of the update")
        return combine(value, change)

    return updater(dtype, updated)


def _declare_update(name: str, combine: Kernel) -> None:
    def kernel(attrs: Attrs) -> Kernel:
        return accumulator(attrs.get("dtype") or attrs["T"], combine)

    on_reference = {"T": NUMBERS, "use_locking": False}
    _declare_assignment(name, kernel, {"dtype": NUMBERS}, on_reference, large_from=LARGE_FOR_A_UFUNC)


_declare_update("AssignAdd", np.add)
_declare_update("AssignSub", np.subtract)
_declare_assignment(
    "Assign",
    _assigner,
    {"dtype": ANY, "validate_shape": False},
    {"T": ANY, "validate_shape": True, "use_locking": True},
)
declare(
    "RefIdentity",
    "input: Ref(T) -> output: Ref(T)",
    {"T": ANY},
    compute=unchanged,
    shape=unchanged,
    role=OpRole.IDENTITY,
)
# Reads never copy here, so there is nothing to disable.
declare("DisableCopyOnRead", "resource: resource ->", {}, compute=unchanged)
