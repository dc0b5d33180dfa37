"""Custom devices that are written in C, and packed handles."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from tailrace.capi.boundary import (
    NULL,
    Pointer,
    drop,
    encoded,
    exported,
    ffi,
    lib,
    lookup,
    new_handle,
    text,
    with_status,
)
from tailrace.capi.calls.contexts import HeldContext
from tailrace.capi.calls.eager_ops import HeldOp, TFE_DeleteOp
from tailrace.capi.calls.handles import Payload, value_of
from tailrace.capi.values import checked, contents, items
from tailrace.core import dtypes, registry
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.errors import InternalError, InvalidArgumentError
from tailrace.core.opdef import OpRole
from tailrace.core.tensor import DEFAULT_DEVICE, Tensor
from tailrace.runtime.devices.custom import CustomDevice, DeviceOp
from tailrace.runtime.devices.packed import pack_tensors
from tailrace.runtime.eager.handles import TensorHandle


class _Payload(Payload):
    def __init__(self, data: Pointer, methods: Pointer) -> None:
        self.data, self.methods = data, ffi.new("TFE_CustomDeviceTensorHandle*", methods)

    def free(self) -> None:
        if self.methods.deallocator:
            self.methods.deallocator(self.data)


class _Loans(ExitStack):
    """Handles that last for one call of the device. It may give one of them back as its result."""

    def tensor(self, tensor: Tensor) -> Pointer:
        self.callback(drop, handle := new_handle(TensorHandle(tensor)), TensorHandle)
        return handle

    def op(self, context: HeldContext, given: DeviceOp) -> Pointer:
        is_call = registry.role_of(given.name) is OpRole.CALL and given.attrs["f"].name in context.functions
        op = HeldOp(given.attrs["f"].name if is_call else given.name, context)
        op.device = given.device
        op.add_attrs({name: x for name, x in given.attrs.items() if not is_call and name[0] != "_"})
        for x in given.inputs:
            op.add_input(x).input_handles.append(NULL)
        self.callback(TFE_DeleteOp, handle := new_handle(op))
        return handle


def _taken(handle: Pointer) -> Tensor:
    """A result of the device, which is now ours."""
    if (found := drop(handle, TensorHandle)) is None:
        raise InternalError("the custom device gave no handle, and no error")
    return value_of(found)


class _Device(CustomDevice):
    def __init__(self, context: HeldContext, methods: Pointer, info: Pointer) -> None:
        self._context, self._methods, self._info = context, ffi.new("TFE_CustomDevice*", methods), info

    def _call(self, method: Pointer, *arguments: Any) -> Tensor:
        return _taken(
            with_status(lambda status: method(self._context.handle, *arguments, status, self._info))
        )

    def copy_in(self, tensor: Tensor) -> Tensor:
        with _Loans() as loans:
            return self._call(self._methods.copy_tensor_to_device, loans.tensor(tensor))

    def copy_out(self, tensor: Tensor) -> Tensor:
        with _Loans() as loans:
            return self._call(
                self._methods.copy_tensor_from_device, loans.tensor(tensor), encoded(DEFAULT_DEVICE)
            )

    def execute(self, op: DeviceOp) -> Sequence[Tensor]:
        room = len(op.bound.dtypes)
        count, outputs = ffi.new("int*", room), ffi.new("TFE_TensorHandle*[]", room)
        with _Loans() as loans:
            handle = loans.op(self._context, op)
            with_status(lambda status: self._methods.execute(handle, count, outputs, status, self._info))
            return list(map(_taken, items(outputs, min(count[0], room))))

    def shall_pin(self, op: DeviceOp) -> bool:
        if not (decide := self._methods.shall_pin_to_this_device):
            return True
        with _Loans() as loans:
            return with_status(lambda status: decide(loans.op(self._context, op), status))

    def pack_handles(self, tensors: Sequence[Tensor]) -> Tensor:
        if not self._methods.pack:
            return super().pack_handles(tensors)
        with _Loans() as loans:
            return self._call(self._methods.pack, list(map(loans.tensor, tensors)), len(tensors))

    def shape_of(self, payload: _Payload) -> list[int]:
        def length(axis: int) -> int:
            return with_status(lambda status: payload.methods.dim(payload.data, axis, status))

        return list(
            map(length, range(with_status(lambda status: payload.methods.num_dims(payload.data, status))))
        )

    def summarize(self, payload: _Payload) -> str:
        if not payload.methods.summarize:
            return "<custom>"
        buffer = with_status(lambda status: payload.methods.summarize(payload.data, status))
        try:
            return contents(buffer).decode(errors="replace")
        finally:
            lib.TF_DeleteBuffer(buffer)

    def delete(self) -> None:
        if self._methods.delete_device:
            self._methods.delete_device(self._info)


@exported
def TFE_RegisterCustomDevice(context: HeldContext, methods: Pointer, name: Pointer, info: Pointer) -> None:
    device = _Device(context, methods, info)
    if NULL in (name, methods.copy_tensor_to_device, methods.copy_tensor_from_device, methods.execute):
        device.delete()
        raise InvalidArgumentError("a custom device needs a name, its two copy functions and execute")
    device.register(text(name), context)
    context.custom_devices[device.name] = device


@exported
def TFE_IsCustomDevice(context: HeldContext, name: str) -> bool:
    return name in context.custom_devices


@exported
def TFE_NewCustomDeviceTensorHandle(
    context: Pointer, name: Pointer, dtype: int, data: Pointer, methods: Pointer
) -> TensorHandle:
    payload = _Payload(data, methods)
    try:
        device = lookup(HeldContext, context).custom_devices.get(
            DeviceSpec.from_string(text(name)).to_string()
        )
        if device is None:
            raise InvalidArgumentError(f"there is no custom device {text(name)!r}")
        if not (methods.num_dims and methods.dim):
            raise InvalidArgumentError("a custom device's handle needs the functions num_dims and dim")
        tensor = device.wrap(payload, dtypes.from_enum(dtype), release=_Payload.free)
    except BaseException:
        payload.free()
        raise
    return TensorHandle(tensor)


@exported
def TFE_CreatePackedTensorHandle(context: HeldContext, handles: Pointer, count: Pointer) -> TensorHandle:
    members = [value_of(lookup(TensorHandle, handle)) for handle in items(handles, checked(count)[0])]
    return TensorHandle(pack_tensors(members))
