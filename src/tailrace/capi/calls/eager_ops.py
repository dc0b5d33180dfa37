"""Put an eager op together, and execute it."""

from typing import Any, Self

from tailrace.capi.boundary import NULL, Pointer, Unfinished, drop, exported, is_live, lookup, new_handle
from tailrace.capi.calls.contexts import HeldContext
from tailrace.capi.calls.handles import value_of
from tailrace.capi.values import ATTR_KINDS, checked, fill, item_at, items, write
from tailrace.runtime.cancellation import CancellationManager
from tailrace.runtime.handles import TensorHandle
from tailrace.runtime.op_builder import Op


class HeldOp(Op, Unfinished):
    context: HeldContext
    manager: CancellationManager | None = None
    attrs_handle: Pointer = NULL

    def __init__(self, name: str, context: HeldContext) -> None:
        super().__init__(name, context)
        self.input_handles: dict[int, Pointer] = {}  # by position, for TFE_OpGetFlatInput
        self.lent: list[Pointer] = []  # the handles that it has had to make for that

    def set_attr(self, name: str, value: Any, kind: str | None = None) -> Self:
        """What its inputs imply stands, as in TensorFlow: cppflow sets a default after adding them."""
        is_implied = name in self._inferred and self.input_count
        return self if is_implied else super().set_attr(name, value, kind)

    def forget_inputs(self) -> None:
        self.input_handles.clear()
        while self.lent:
            drop(self.lent.pop(), TensorHandle)


@exported
def TFE_NewOp(context: HeldContext, name: str) -> HeldOp:
    return HeldOp(name, context)


@exported
def TFE_DeleteOp(handle: Pointer) -> None:
    if op := drop(handle, HeldOp):
        op.forget_inputs()
        drop(op.attrs_handle, HeldOp)


@exported
def TFE_OpReset(op: HeldOp, name: str, device: str | None) -> None:
    op.reset(name, device or "").forget_inputs()
    op.error = op.manager = None


@exported
def TFE_OpGetName(op: HeldOp) -> str:
    return op.name


@exported
def TFE_OpGetContext(op: HeldOp) -> Pointer:
    return op.context.handle


@exported
def TFE_OpSetDevice(op: HeldOp, device: str | None) -> None:
    op.device = device or ""


@exported
def TFE_OpGetDevice(op: HeldOp) -> str:
    return op.device


@exported
def TFE_OpSetCancellationManager(op: HeldOp, manager: CancellationManager | None) -> None:
    op.manager = manager


@exported
def TFE_OpAddInput(op: HeldOp, handle: Pointer) -> None:
    op.add_input(value_of(lookup(TensorHandle, handle)))
    op.input_handles[op.input_count - 1] = handle


@exported
def TFE_OpAddInputList(op: HeldOp, handles: Pointer, count: int) -> None:
    op.add_input_list([value_of(lookup(TensorHandle, handle)) for handle in items(handles, count)])
    op.input_handles.update(enumerate(items(handles, count), op.input_count - count))


@exported
def TFE_OpGetFlatInputCount(op: HeldOp) -> int:
    return op.input_count


@exported
def TFE_OpGetFlatInput(op: HeldOp, index: int) -> Pointer:
    tensor = item_at(op.inputs, index, "input")
    if not is_live(op.input_handles.get(index)):
        op.lent.append(new_handle(TensorHandle(tensor)))
        op.input_handles[index] = op.lent[-1]
    return op.input_handles[index]


@exported
def TFE_OpGetAttrType(op: Op, name: str, is_list: Pointer) -> int:
    found = op.attr_kind(name)
    write(is_list, [found.is_list])
    return ATTR_KINDS.index(found.kind)


@exported
def TFE_OpNameGetAttrType(context: HeldContext, op_name: str, name: str, is_list: Pointer) -> int:
    return TFE_OpGetAttrType(Op(op_name, context), name, is_list)


@exported
def TFE_OpGetInputLength(op: HeldOp, name: str) -> int:
    return op.input_length(name)


@exported
def TFE_OpGetOutputLength(op: HeldOp, name: str) -> int:
    return op.output_length(name)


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
    room = checked(count)[0]
    write(outputs, [NULL] * room if outputs else [])
    try:
        if op.error:
            op.discard_inputs()
            raise op.error
        with op.context.as_chosen(op.manager):
            results = op.execute(room if outputs else 0)
    finally:
        op.error = None
        op.forget_inputs()
    write(outputs, [new_handle(TensorHandle(x)) for x in results])
    count[0] = len(results)
