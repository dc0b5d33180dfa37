"""Read the attributes of a graph's operations."""

from collections.abc import Callable
from typing import Any

from tailrace.api.graphs.queries import attr_metadata, read_attr
from tailrace.capi.boundary import Pointer, encoded, export, exported, ffi
from tailrace.capi.tensors import new_tensor
from tailrace.capi.values import ATTR_KINDS, checked, fill, item_at, lengths, new_buffer, write, write_strings
from tailrace.core import dtypes
from tailrace.core.errors import InvalidArgumentError
from tailrace.formats.tensors import encode_shape
from tailrace.graph.build.symbolic import Operation


@exported
def TF_OperationGetAttrMetadata(operation: Operation, name: str) -> Pointer:
    found = attr_metadata(operation, name)
    return found.is_list, found.list_size, ATTR_KINDS.index(found.kind), found.total_size


def _export_readers(kind: str, convert: Callable[[Any], Any]) -> None:
    def read_one(operation: Operation, name: str, value: Pointer) -> None:
        write(value, [convert(read_attr(operation, name, kind))])

    def read_list(operation: Operation, name: str, values: Pointer, room: int) -> None:
        write(values, list(map(convert, read_attr(operation, name, f"list({kind})"))), room)

    export(f"TF_OperationGetAttr{kind.title()}", read_one)
    export(f"TF_OperationGetAttr{kind.title()}List", read_list)


_export_readers("int", int)
_export_readers("float", float)
_export_readers("bool", int)
_export_readers("type", lambda dtype: dtype.as_datatype_enum)


@exported
def TF_OperationGetAttrString(operation: Operation, name: str, value: Pointer, room: int) -> None:
    data = read_attr(operation, name, "string")[:room]
    ffi.memmove(checked(value, len(data)), data, len(data))


def _first(operation: Operation, name: str, kind: str, room: int) -> list[Any]:
    return read_attr(operation, name, f"list({kind})")[: max(room, 0)]


@exported
def TF_OperationGetAttrStringList(
    operation: Operation, name: str, values: Pointer, sizes: Pointer, room: int, storage: Pointer, size: int
) -> None:
    write_strings(_first(operation, name, "string", room), values, sizes, storage, size)


@exported
def TF_OperationGetAttrShape(operation: Operation, name: str, dims: Pointer, room: int) -> None:
    write(dims, lengths(read_attr(operation, name, "shape")), max(room, 0))


@exported
def TF_OperationGetAttrShapeList(
    operation: Operation, name: str, dims: Pointer, ranks: Pointer, room: int, storage: Pointer, size: int
) -> None:
    found = _first(operation, name, "shape", room)
    if (needed := sum(len(shape or ()) for shape in found)) > size:
        raise InvalidArgumentError(f"the shapes have {needed} dimensions, but the storage has {size}")
    write(ranks, [-1 if shape is None else len(shape) for shape in found])
    for k, shape in enumerate(found):
        write(storage, lengths(shape))
        checked(dims)[k] = storage
        storage += len(shape or ())


@exported
def TF_OperationGetAttrTensorShapeProto(operation: Operation, name: str, buffer: Pointer) -> None:
    fill(buffer, encode_shape(read_attr(operation, name, "shape")))


@exported
def TF_OperationGetAttrTensorShapeProtoList(
    operation: Operation, name: str, buffers: Pointer, room: int
) -> None:
    found = _first(operation, name, "shape", room)
    write(checked(buffers, len(found)), [new_buffer(encode_shape(shape)) for shape in found])


@exported
def TF_OperationGetAttrTensor(operation: Operation, name: str, tensor: Pointer) -> None:
    write(tensor, [ffi.NULL])
    array = read_attr(operation, name, "tensor")
    tensor[0] = new_tensor(array, dtypes.from_enum(operation.attr_value(name).tensor.dtype))


@exported
def TF_OperationGetAttrTensorList(operation: Operation, name: str, tensors: Pointer, room: int) -> None:
    arrays = _first(operation, name, "tensor", room)
    types = [dtypes.from_enum(x.dtype) for x in operation.attr_value(name).list.tensor]
    write(checked(tensors, len(arrays)), list(map(new_tensor, arrays, types)))


@exported
def TF_OperationGetAttrValueProto(operation: Operation, name: str, buffer: Pointer) -> None:
    fill(buffer, operation.attr_value(name))


def _names(operation: Operation) -> list[bytes]:
    return sorted(map(encoded, operation.node_def.attr))


@exported
def TF_OperationGetNumAttrs(operation: Operation) -> int:
    return len(_names(operation))


@exported
def TF_OperationGetAttrNameLength(operation: Operation, index: int) -> int:
    return len(item_at(_names(operation), index, "attribute"))


@exported
def TF_OperationGetAttrName(operation: Operation, index: int, name: Pointer) -> None:
    found = item_at(_names(operation), index, "attribute")
    ffi.memmove(checked(name), found, len(found))
