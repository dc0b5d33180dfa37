"""Put an eager op together, and execute it."""

from typing import Any, Self

from tailrace.capi.boundary import (
    NULL,
    Calls,
    Pointer,
    Unfinished,
    drop,
    exported,
    is_live,
    lookup,
    new_handle,
)
from tailrace.capi.calls.contexts import HeldContext
from tailrace.capi.calls.handles import KnownHandle, value_of
from tailrace.capi.values import ATTR_KINDS, checked, fill, item_at, items, write
from tailrace.core import registry
from tailrace.core.opdef import OpRole
from tailrace.core.scope import current, switch
from tailrace.core.tensor import Tensor
from tailrace.runtime.devices.cancellation import CancellationManager
from tailrace.runtime.eager.handles import TensorHandle
from tailrace.runtime.eager.op_builder import Op


class HeldOp(Op, Unfinished):
    context: HeldContext
    manager: CancellationManager | None = None
    attrs_handle: Pointer = NULL
    lent: tuple[Pointer, ...] = ()  # the handles that it has had to make for TFE_OpGetFlatInput

    def __init__(self, name: str, context: HeldContext) -> None:
        self.context = context
        self.input_handles: list[Pointer] = []
        self.reset(name)

    def set_attr(self, name: str, value: Any, kind: str | None = None) -> Self:
        """What its inputs imply stands, as in TensorFlow: cppflow sets a default after adding them."""
        is_implied = name in self.draft.inferred and self._inputs
        return self if is_implied else Op.set_attr(self, name, value, kind)

    def handle_of_input(self, index: int) -> Pointer:
        tensor = item_at(self._inputs, index, "input")
        if not is_live(self.input_handles[index]):
            self.input_handles[index] = handle = new_handle(KnownHandle(tensor))
            self.lent += (handle,)
        return self.input_handles[index]

    def forget_inputs(self) -> None:
        self.input_handles = []
        if self.lent:
            lent, self.lent = self.lent, ()
            for handle in lent:
                drop(handle, TensorHandle)


ops = Calls(HeldOp)
ops.getter("TFE_OpGetName", "name", str)
ops.getter("TFE_OpGetDevice", "device", str)
ops.getter("TFE_OpGetFlatInputCount", "input_count", int)
ops.setter("TFE_OpSetCancellationManager", "manager", CancellationManager | None)
ops.method("TFE_OpGetFlatInput", "handle_of_input", int, gives=Pointer)
ops.method("TFE_OpGetInputLength", "input_length", str, gives=int)
ops.method("TFE_OpGetOutputLength", "output_length", str, gives=int)


@exported
def TFE_DeleteOp(handle: Pointer) -> None:
    if (op := drop(handle, HeldOp)) and (op.lent or op.attrs_handle):
        op.forget_inputs()
        drop(op.attrs_handle, HeldOp)


@exported
def TFE_OpReset(op: HeldOp, name: str, device: str | None) -> None:
    op.reset(name, device or "").forget_inputs()
    op.error = op.manager = None


@exported
def TFE_OpGetContext(op: HeldOp) -> Pointer:
    return op.context.handle


@exported
def TFE_OpSetDevice(op: HeldOp, device: str | None) -> None:
    op.device = device or ""


@exported
def TFE_OpAddInput(op: HeldOp, handle: Pointer) -> None:
    op.add_input(value_of(lookup(TensorHandle, handle)))
    op.input_handles.append(handle)


@exported
def TFE_OpAddInputList(op: HeldOp, handles: Pointer, count: int) -> None:
    op.add_input_list([value_of(lookup(TensorHandle, handle)) for handle in items(handles, count)])
    op.input_handles += items(handles, count)


@exported
def TFE_OpGetAttrType(op: Op, name: str, is_list: Pointer) -> int:
    found = op.attr_kind(name)
    write(is_list, [found.is_list])
    return ATTR_KINDS.index(found.kind)


@exported
def TFE_OpNameGetAttrType(context: HeldContext, op_name: str, name: str, is_list: Pointer) -> int:
    return TFE_OpGetAttrType(Op(op_name, context), name, is_list)


@exported
def TFE_OpGetAttrs(op: HeldOp) -> Pointer:
    """They are the op itself, under another handle."""
    op.attrs_handle = op.attrs_handle or new_handle(op)
    return op.attrs_handle


@exported
def TFE_OpAddAttrs(op: HeldOp, other: HeldOp) -> None:
    op.add_attrs(other.attrs)


@exported
def TFE_OpAttrsSerialize(op: HeldOp, buffer: Pointer) -> None:
    fill(buffer, op.attrs.serialize())


@exported
def TFE_Execute(op: HeldOp, outputs: Pointer, count: Pointer) -> None:
    room, scope = checked(count)[0] * bool(outputs), current()
    for k in range(room):
        outputs[k] = NULL
    try:
        if op.error:
            op.discard_inputs()
            raise op.error
        switch(op.context.scope(op.device, op.manager))
        results = op.execute(room)
    finally:
        switch(scope)
        op.error = None
        op.forget_inputs()
    if registry.role_of(op.name) is OpRole.STEP_RESOURCE and type(results[0]) is Tensor:
        resource = results[0]._array.flat[0]
        op.context.step_resources[id(resource)] = resource
    for k, tensor in enumerate(results):
        outputs[k] = new_handle(KnownHandle(tensor))
    count[0] = len(results)
