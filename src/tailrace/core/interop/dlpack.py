"""Exchange tensors with other libraries through DLPack capsules.

NumPy makes the capsules that we export, around unsigned integers of the right width, and we then
correct the type. So their deleter is C, which is safe on any thread and while Python shuts down.
"""

import ctypes
import math
import sys
from ctypes import (
    POINTER,
    Structure,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)
from functools import partial
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, invalid
from tailrace.core.interop.foreign_memory import Lender, borrow, lendable
from tailrace.core.process.locks import new_lock
from tailrace.core.shapes import row_major

_CPU = 1
_MOST_AXES = 64  # in NumPy
_READ_ONLY = 1  # among a capsule's flags
_WRITABLE = 0x200  # PyBUF_WRITE
_CODES: dict[DType, int] = {
    **{dtype: int(dtype.is_unsigned) for dtype in dtypes.ALL if dtype.is_integer},
    **dict.fromkeys((dtypes.float16, dtypes.float32, dtypes.float64), 2),
    dtypes.bfloat16: 4,
    dtypes.complex64: 5,
    dtypes.complex128: 5,
    dtypes.bool_: 6,
    dtypes.float8_e4m3fn: 10,
    dtypes.float8_e5m2: 12,
}
_DTYPES = {(code, 8 * dtype.size, 1): dtype for dtype, code in _CODES.items()}


class _Description(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Managed(Structure):
    _fields_ = (("tensor", _Description), ("manager", c_void_p), ("deleter", c_void_p))
    major, flags = 1, 0


class _Versioned(Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Description),
    )


_LAYOUTS: dict[bytes, Any] = {b"dltensor": _Managed, b"dltensor_versioned": _Versioned}
_USED = {name: b"used_" + name for name in _LAYOUTS}
ctypes.pythonapi.Py_IncRef(py_object(tuple(_USED.values())))  # A capsule only points to its name.

_name_of = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_rename = ctypes.PYFUNCTYPE(c_int, py_object, c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))
_view_of = ctypes.PYFUNCTYPE(py_object, c_void_p, ctypes.c_ssize_t, c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_Deleter = ctypes.PYFUNCTYPE(None, c_void_p)
_consuming = new_lock()


class _Exported(np.ndarray[Any, Any]):
    """What a capsule keeps alive: the memory, and strides, which NumPy may leave out."""

    element_strides: Any


def _capsule(array: Array, dtype: DType, options: dict[str, Any]) -> Any:
    exported = array.view(np.complex128 if dtype.size == 16 else f"u{dtype.size}").view(_Exported)
    exported.element_strides = (c_int64 * array.ndim)(*row_major(array.shape))
    capsule = exported.__dlpack__(**options)
    name = _name_of(capsule)
    description = _LAYOUTS[name].from_address(_pointer_of(capsule, name)).tensor
    description.code, description.strides = _CODES[dtype], exported.element_strides
    return capsule


def _check_exportable(tensor: Lender) -> None:
    if tensor.dtype not in _CODES:
        raise invalid(f"DLPack has no type for {tensor.dtype}", also=BufferError)
    if not tensor.is_in_host_memory:
        raise invalid(
            f"the tensor is on {tensor.device}, not in this process's memory",
            fix="copy it to CPU:0 first",
            also=BufferError,
        )


def capsule_of(tensor: Lender) -> Any:
    _check_exportable(tensor)
    return _capsule(lendable(tensor), tensor.dtype, {})


def export(tensor: Lender, options: dict[str, Any]) -> Any:
    """`__dlpack__`. Most consumers ignore the read-only flag, so they get a copy unless they forbid one."""
    _check_exportable(tensor)
    if options.get("copy") is not False:
        return _capsule(tensor._array.copy(), tensor.dtype, options)
    view = lendable(tensor).view()
    view.flags.writeable = False
    return _capsule(view, tensor.dtype, options)


def consume(dlcapsule: Any) -> tuple[Array, DType]:
    if type(dlcapsule).__name__ != "PyCapsule":
        raise invalid(
            f"expected a DLPack capsule, but got a {type(dlcapsule).__name__}",
            fix="pass the result of its __dlpack__()",
            also=TypeError,
        )
    with _consuming:
        if (name := _name_of(dlcapsule)) not in _LAYOUTS:
            reason = "has been consumed already" if name in _USED.values() else "does not hold a tensor"
            raise InvalidArgumentError(f"the capsule {reason}", fix="export the tensor again")
        managed = _LAYOUTS[name].from_address(_pointer_of(dlcapsule, name))
        if managed.major != 1:
            raise InvalidArgumentError(f"the capsule is of DLPack version {managed.major}, and not 1")
        dtype, dims, memory = _contents(managed.tensor)
        _rename(dlcapsule, _USED[name])
    memory = memory.toreadonly() if managed.flags & _READ_ONLY else memory
    return borrow(memory, dtype, dims, partial(_delete, managed))


def _delete(managed: Any) -> None:
    if managed.deleter:
        _Deleter(managed.deleter)(ctypes.addressof(managed))


def to_address(tensor: Lender) -> int:
    """For C, which has a DLManagedTensor in place of a capsule."""
    address = _pointer_of(capsule := capsule_of(tensor), name := b"dltensor")
    _rename(capsule, _USED[name])
    return address


def from_address(address: int) -> tuple[Array, DType]:
    """The DLManagedTensor is taken over, unless it is refused."""
    dtype, dims, memory = _contents(_Managed.from_address(address).tensor)
    return borrow(memory, dtype, dims, partial(delete_at, address))


def delete_at(address: int) -> None:
    _delete(_Managed.from_address(address))


def _contents(given: _Description) -> tuple[DType, tuple[int, ...], memoryview]:
    if given.device_type != _CPU:
        raise InvalidArgumentError(
            f"the tensor is on a device of DLPack kind {given.device_type}", fix="move it to the CPU first"
        )
    if (dtype := _DTYPES.get((given.code, given.bits, given.lanes))) is None:
        raise InvalidArgumentError(
            f"no dtype has DLPack's code {given.code}, {given.bits} bits and {given.lanes} lanes"
        )
    if not 0 <= given.ndim <= _MOST_AXES or (given.ndim and not given.shape):
        raise InvalidArgumentError(f"the tensor has rank {given.ndim} and no valid shape")
    dims = tuple(given.shape[: given.ndim]) if given.ndim else ()
    size = math.prod(dims) * dtype.size
    is_too_large = math.prod(filter(None, dims)) * dtype.size > sys.maxsize
    if min(dims, default=0) < 0 or is_too_large or (size and not given.data):
        raise InvalidArgumentError(f"the tensor has shape {shapes.show(dims)}, and no such memory")
    if not size:
        return dtype, dims, memoryview(bytearray())
    compact = row_major(dims)
    strides = given.strides[: given.ndim] if given.strides else compact
    if any(length != 1 and a != b for length, a, b in zip(dims, strides, compact, strict=True)):
        raise InvalidArgumentError(
            f"the strides {strides} are not the compact row-major ones of shape {shapes.show(dims)}",
            fix="make the array contiguous before exporting it",
        )
    return dtype, dims, _view_of(given.data + given.byte_offset, size, _WRITABLE)
