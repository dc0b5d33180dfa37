"""TF_Tensors as arrays, and back.

A client may write to a TF_Tensor at any time, so nothing that outlasts a call looks at its memory, and it
gets no memory that anything else can see. Resources and variants have no bytes: their tensors only keep them.
"""

import math

import numpy as np

from tailrace.capi.boundary import FROM_C, NULL, TO_C, Pointer, ffi, lib, lookup, new_handle
from tailrace.capi.values import allocated, bytes_at
from tailrace.core import dtypes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.tensor import Tensor

_ALIGNMENT = lib.TF_TensorDefaultAlignment()
_LENT_FROM = 1 << 16  # bytes. Copying fewer is quicker than coming back to Python to free them.


def dtype_of(tensor: Pointer) -> DType:
    if not tensor:
        raise InvalidArgumentError("the TF_Tensor is null")
    return dtypes.from_enum(tensor.dtype)


def view(tensor: Pointer, dtype: DType, data: Pointer = None) -> Array:
    """Numbers stay in the tensor's memory. The array holds on to `data`, which is that memory's address."""
    dims = ffi.unpack(tensor.dims, tensor.rank)
    try:
        if dtype.size:
            return np.ndarray(dims, dtype.numpy, ffi.buffer(data or tensor.data, tensor.memory.length))
        if dtype is dtypes.string:
            return _strings(ffi.cast("TF_TString*", tensor.data), math.prod(dims)).reshape(dims)
        if key := lib.tr_key_of(tensor):
            return lookup(np.ndarray, key).reshape(dims)
    except ValueError as error:
        raise InvalidArgumentError(f"cannot use a tensor of shape {dims}: {error}") from None
    raise InvalidArgumentError(f"a {dtype} tensor must be the result of an op")


def _strings(first: Pointer, count: int) -> Array:
    strings = np.empty(count, object)
    for k in range(count):
        strings[k] = bytes_at(lib.TF_StringGetDataPointer(first + k), lib.TF_StringGetSize(first + k))
    return strings


def shared(tensor: Pointer) -> Tensor:
    """It keeps the memory after the TF_Tensor is deleted, and sees the client's writes."""
    dtype, reference = dtype_of(tensor), allocated(lib.tr_share(tensor))
    return Tensor(view(tensor, dtype, ffi.gc(tensor.data, lambda _: lib.TF_DeleteTensor(reference))), dtype)


def copied(tensor: Pointer) -> Tensor:
    dtype = dtype_of(tensor)
    return Tensor(view(tensor, dtype).copy(), dtype)


def new_tensor(array: Array, dtype: DType, is_fresh: bool = False) -> Pointer:
    """An array that `is_fresh`, so that nothing else refers to it, may become the tensor's memory."""
    number, dims = dtype.as_datatype_enum, array.shape
    if dtype is dtypes.string:
        return _new_strings(array)
    if not dtype.size:
        return allocated(lib.tr_lent_tensor(number, dims, len(dims), NULL, 0, new_handle(array)))
    if not array.flags.c_contiguous:
        array, is_fresh = array.copy(), True
    data, size = ffi.from_buffer(array), array.nbytes
    if is_fresh and size >= _LENT_FROM and array.flags.writeable and not array.ctypes.data % _ALIGNMENT:
        return allocated(lib.tr_lent_tensor(number, dims, len(dims), data, size, new_handle(array)))
    return allocated(lib.tr_new_tensor(number, dims, len(dims), data, size))


def _new_strings(array: Array) -> Pointer:
    size = array.size * ffi.sizeof("TF_TString")
    tensor = allocated(lib.tr_new_tensor(lib.TF_STRING, array.shape, array.ndim, NULL, size))
    first = ffi.cast("TF_TString*", tensor.data)
    for k, string in enumerate(array.flat):
        lib.TF_StringCopy(first + k, string, len(string))
    return tensor


FROM_C[Tensor] = copied
TO_C[Tensor] = lambda tensor: new_tensor(tensor._array, tensor.dtype)
