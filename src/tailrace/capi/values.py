"""Plain values, from C and back: arrays, bytes, buffers, shapes and dtypes."""

from collections.abc import Sequence
from typing import Any, TypeVar

from tailrace.capi.boundary import FROM_C, TO_C, Pointer, ffi, lib, text
from tailrace.core import dtypes, shapes
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.shapes import Shape

_Item = TypeVar("_Item")

# In the order of TF_AttrType.
ATTR_KINDS = ("string", "int", "float", "bool", "type", "shape", "tensor", "placeholder", "func")


def checked(pointer: Pointer, count: int = 1) -> Pointer:
    """It must point to this many items."""
    if count < 0:
        raise InvalidArgumentError(f"an array cannot have {count} items")
    if count and not pointer:
        raise InvalidArgumentError(f"an argument of type {ffi.typeof(pointer).cname} is null")
    return pointer


def items(pointer: Pointer, count: int) -> list[Any]:
    return ffi.unpack(checked(pointer, count), count) if count else []


def texts(pointer: Pointer, count: int) -> list[str]:
    return list(map(text, items(pointer, count)))


def write(pointer: Pointer, values: Sequence[Any], room: int | None = None) -> None:
    """As many as there is room for."""
    count = len(values) if room is None else min(len(values), room)
    if checked(pointer, count) and count:
        pointer[0:count] = values[:count]


def item_at(listed: Sequence[_Item], index: int, what: str) -> _Item:
    if not 0 <= index < len(listed):
        raise InvalidArgumentError(f"there is no {what} {index}: the count is {len(listed)}")
    return listed[index]


def bytes_at(pointer: Pointer, length: int) -> bytes:
    return ffi.buffer(checked(pointer, length), length)[:] if length else b""


def byte_strings(pointers: Pointer, lengths: Pointer, count: int) -> list[bytes]:
    return list(map(bytes_at, items(pointers, count), items(lengths, count)))


def write_strings(
    strings: Sequence[bytes], pointers: Pointer, lengths: Pointer, storage: Pointer, storage_size: int
) -> None:
    """End to end in the caller's storage."""
    if (needed := sum(map(len, strings))) > storage_size:
        raise InvalidArgumentError(f"the strings take {needed} bytes, but the storage has {storage_size}")
    write(lengths, list(map(len, strings)))
    place = ffi.cast("char*", checked(storage, needed))
    for k, string in enumerate(strings):
        ffi.memmove(place, string, len(string))
        checked(pointers)[k] = place
        place += len(string)


def contents(buffer: Pointer) -> bytes:
    return bytes_at(checked(buffer).data, buffer.length)


def _serialized(message: Any) -> bytes:
    return message if isinstance(message, bytes) else message.SerializeToString(deterministic=True)


def check_empty(buffer: Pointer) -> None:
    if checked(buffer).data:
        raise InvalidArgumentError("the buffer for the result is not empty", fix="pass a new one")


def fill(buffer: Pointer, message: Any) -> None:
    """With a message or bytes."""
    check_empty(buffer)
    if not lib.tr_fill_buffer(buffer, data := _serialized(message), len(data)):
        raise MemoryError


def new_buffer(message: Any) -> Pointer:
    return allocated(lib.TF_NewBufferFromString(data := _serialized(message), len(data)))


def allocated(pointer: Pointer) -> Pointer:
    if not pointer:
        raise MemoryError
    return pointer


def shape_at(dims: Pointer, rank: int) -> Shape:
    """-1 stands for an unknown length or rank."""
    return None if rank == -1 else shapes.from_sizes(items(dims, rank))


def lengths(shape: Sequence[int | None] | None) -> list[int]:
    return [-1 if length is None else length for length in shape or ()]


FROM_C |= {DType: dtypes.from_enum, bytes: contents}
TO_C |= {DType: lambda dtype: dtype.as_datatype_enum, bytes: new_buffer}
