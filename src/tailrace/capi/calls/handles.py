"""Handles to eager tensors, and the exchange of their memory."""

import sys
from functools import partial

from tailrace.capi import tensors
from tailrace.capi.boundary import NULL, Calls, Pointer, exported, ffi, lib, lookup, text
from tailrace.capi.calls.contexts import HeldContext
from tailrace.capi.values import allocated, bytes_at, checked, item_at, items
from tailrace.core import dtypes, shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.interop import dlpack
from tailrace.core.interop.foreign_memory import borrow, lendable
from tailrace.core.scope import entered
from tailrace.core.tensor import Tensor
from tailrace.runtime.eager.handles import TensorHandle


class KnownHandle(TensorHandle):
    """For what is known to be a tensor."""

    __slots__ = ()

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor


class SharedHandle(KnownHandle):
    """Its memory is a TF_Tensor's, to which the client may yet write."""

    __slots__ = ()

    def copy(self) -> "SharedHandle":
        return SharedHandle(self.as_tensor())


def value_of(handle: TensorHandle) -> Tensor:
    """As it is now, and will stay."""
    tensor = handle.as_tensor()
    return Tensor(tensor._array.copy(), tensor.dtype) if type(handle) is SharedHandle else tensor


class Payload:
    """What a custom device's tensor holds, if the device is written in C."""

    data: Pointer


class DebugInfo(tuple[int, ...]):
    pass


handles = Calls(TensorHandle)
handles.deleter("TFE_DeleteTensorHandle")
handles.getter("TFE_TensorHandleDataType", "dtype", DType)
handles.getter("TFE_TensorHandleNumDims", "rank", int)
handles.getter("TFE_TensorHandleNumElements", "num_elements", int)
handles.getter("TFE_TensorHandleDeviceName", "device", str)
handles.getter("TFE_TensorHandleBackingDeviceName", "backing_device", str)
handles.method("TFE_TensorHandleDim", "dim", int, gives=int)
handles.method("TFE_TensorHandleCopySharingTensor", "copy", gives=TensorHandle)
handles.method("TFE_TensorHandleResolve", "resolve", gives=Tensor)
Calls(DebugInfo).deleter("TFE_DeleteTensorDebugInfo")


@exported
def TFE_NewTensorHandle(tensor: Pointer) -> TensorHandle:
    if tensors.dtype_of(tensor).size:
        return SharedHandle(tensors.shared(tensor))
    return TensorHandle(tensors.copied(tensor))


@exported
def TFE_NewTensorHandleFromTensor(context: HeldContext, tensor: Pointer) -> TensorHandle:
    return TFE_NewTensorHandle(tensor)


@exported
def TFE_NewTensorHandleFromScalar(dtype: DType, data: Pointer, length: int) -> TensorHandle:
    return TensorHandle(Tensor(*borrow(bytes_at(data, length), dtype, ())))


@exported
def TFE_NewTensorHandleFromDeviceMemory(
    context: Pointer,
    device: Pointer,
    dtype: int,
    dims: Pointer,
    rank: int,
    data: Pointer,
    length: int,
    deallocator: Pointer,
    argument: Pointer,
) -> TensorHandle:
    release = partial(deallocator, data, length, argument) if deallocator else lambda: None
    try:
        found = lookup(HeldContext, context).find(text(device))
        memory, shape = ffi.buffer(checked(data, length), length), shapes.from_sizes(items(dims, rank))
    except BaseException:
        release()
        raise
    return TensorHandle(found.copy_in(Tensor(*borrow(memory, dtype, shape, release))))


@exported
def TFE_AllocateHostTensor(context: HeldContext, dtype: DType, dims: Pointer, rank: int) -> Pointer:
    if (count := shapes.size(shapes.from_sizes(items(dims, rank)))) is None:
        raise InvalidArgumentError("a tensor's shape cannot have a length of -1")
    size = min(count * (dtype.size or ffi.sizeof("TF_TString")), sys.maxsize)
    if dtype is dtypes.string:  # Deleting it frees its strings.
        return allocated(lib.tr_new_tensor(lib.TF_STRING, dims, rank, NULL, size))
    return allocated(lib.TF_AllocateTensor(dtype.as_datatype_enum, dims, rank, size))


@exported
def TFE_TensorHandleDeviceType(handle: TensorHandle) -> str:
    return handle.device_type or ""


@exported
def TFE_TensorHandleDeviceID(handle: TensorHandle) -> int:
    return handle.device_index or 0


@exported
def TFE_TensorHandleGetStatus(handle: TensorHandle) -> None:
    if error := handle.error():
        raise error


@exported
def TFE_TensorHandleCopyToDevice(handle: TensorHandle, context: HeldContext, device: str) -> TensorHandle:
    with entered(context.scope()):
        return TensorHandle(value_of(handle)).copy_to(device, context)


@exported
def TFE_TensorHandleTensorDebugInfo(handle: TensorHandle) -> DebugInfo:
    return DebugInfo(handle.dims_on_device)


@exported
def TFE_TensorDebugInfoOnDeviceNumDims(info: DebugInfo) -> int:
    return len(info)


@exported
def TFE_TensorDebugInfoOnDeviceDim(info: DebugInfo, index: int) -> int:
    return item_at(info, index, "dimension")


def _memory(handle: TensorHandle) -> Array:
    if not (tensor := handle.as_tensor().settled()).is_in_host_memory or not tensor.dtype.size:
        raise InvalidArgumentError(f"a {tensor.dtype} tensor on {tensor.device} has no bytes in this process")
    return lendable(tensor)


@exported
def TFE_TensorHandleDevicePointer(handle: TensorHandle) -> Pointer:
    if isinstance(payload := getattr(handle.as_tensor().settled(), "payload", None), Payload):
        return payload.data
    return ffi.cast("void*", _memory(handle).ctypes.data)


@exported
def TFE_TensorHandleDeviceMemorySize(handle: TensorHandle) -> int:
    return _memory(handle).nbytes


@exported
def TFE_HandleToDLPack(handle: TensorHandle) -> Pointer:
    return ffi.cast("void*", dlpack.to_address(handle.as_tensor()))


@exported
def TFE_HandleFromDLPack(managed: Pointer, context: Pointer) -> TensorHandle:
    return TensorHandle(Tensor(*dlpack.from_address(int(ffi.cast("uintptr_t", checked(managed))))))


@exported
def TFE_CallDLManagedTensorDeleter(managed: Pointer) -> None:
    if managed:
        dlpack.delete_at(int(ffi.cast("uintptr_t", managed)))
