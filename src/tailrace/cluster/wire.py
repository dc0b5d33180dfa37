"""Tensors as they cross between processes: inside a message, or as a header and any number of chunks.

Nothing is ever unpickled. A resource cannot cross, only a reference to it.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tailrace.core import dtypes, protos
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, ResourceExhaustedError, UnimplementedError
from tailrace.core.protos.cluster import Transfer
from tailrace.core.tensor import Tensor
from tailrace.formats import varints
from tailrace.formats.tensors import (
    SavedVariant,
    decode_array_shape,
    decode_tensor,
    encode_shape,
    stored_dtype,
)

# A value of up to this many bytes travels with the op that makes or takes it, which saves a round trip.
SMALL = 4096
CHUNK = 1 << 20
_LARGEST_MESSAGE = (1 << 31) - (1 << 16)


def is_small(array: Array, dtype: DType) -> bool:
    if array.nbytes > SMALL:
        return False
    return bool(dtype.size) or (dtype is dtypes.string and sum(map(len, array.flat)) <= SMALL)


def write_shape(proto: protos.TensorShapeProto, dims: Any) -> None:
    for size in dims:
        proto.dim.add(size=size)


def write(proto: protos.TensorProto, array: Array, dtype: DType) -> None:
    """Fill an empty message."""
    proto.dtype = dtype.as_datatype_enum
    write_shape(proto.tensor_shape, array.shape)
    if dtype.size:
        _check_fits(array.nbytes)
        proto.tensor_content = array.tobytes()
    elif dtype is dtypes.string:
        _check_fits(sum(map(len, array.flat)) + 6 * array.size)
        proto.string_val.extend(array.ravel().tolist())
    elif dtype is dtypes.variant:
        for element in array.flat:
            _write_variant(proto.variant_val.add(), element)
    else:
        raise UnimplementedError(
            "a resource's handle cannot be copied to another task", fix="use it in ops, which run where it is"
        )


def _check_fits(size: int) -> None:
    if size > _LARGEST_MESSAGE:
        raise ResourceExhaustedError(
            f"a tensor of {size} bytes exceeds the 2 GB that TensorFlow's protocol can carry",
            fix="split it, or use tailrace at both ends",
        )


def _write_variant(proto: protos.VariantTensorDataProto, element: Any) -> None:
    from tailrace.ops.lists.list_value import TensorList
    from tailrace.ops.lists.variants import Optional, Ragged

    parts: list[tuple[DType, Array]]
    match element:
        case TensorList():
            unset = [k for k, x in enumerate(element) if x is None]
            capacity = 2**64 - 1 if element.capacity is None else element.capacity
            numbers = varints.encode([len(unset), *unset, element.dtype.as_datatype_enum, capacity])
            proto.type_name = "tensorflow::TensorList"
            proto.metadata = numbers + encode_shape(element.element_shape).SerializeToString()
            parts = [(element.dtype, x) for x in element if x is not None]
        case Optional(components):
            proto.type_name, proto.metadata = "tensorflow::data::Optional", bytes([components is not None])
            parts = list(components or ())
        case Ragged(splits, values, dtype):
            proto.type_name = "RaggedTensorVariant"
            parts = [*((dtypes.from_numpy(x.dtype), x) for x in splits), (dtype, values)]
        case SavedVariant():
            proto.type_name, proto.metadata = element.type_name, element.metadata
            parts = [(stored_dtype(x), x) for x in element.tensors]
        case _:
            raise UnimplementedError(f"a {type(element).__name__} cannot be copied to another task")
    for dtype, array in parts:
        write(proto.tensors.add(), array, dtype)


def read(proto: protos.TensorProto) -> Tensor:
    dtype = dtypes.from_enum(proto.dtype)
    if dtype.size and not dtype.is_bool and (content := proto.tensor_content):
        shape = [dim.size for dim in proto.tensor_shape.dim]
        if math.prod(shape) * dtype.size == len(content) and len(shape) < 8 and min(shape, default=1) > 0:
            return Tensor(np.ndarray(shape, dtype.numpy, content), dtype)
    return Tensor(decode_tensor(proto), dtype)


def chunks(transfer: Transfer, array: Array, dtype: DType) -> Iterator[bytes]:
    """The message, completed to describe the tensor, and then its bytes. Any error is raised at once."""
    transfer.header.dtype = dtype.as_datatype_enum
    write_shape(transfer.header.tensor_shape, array.shape)
    parts: list[Any]
    if dtype.size:
        parts = [np.ascontiguousarray(array).reshape(-1).view(np.uint8)]
    elif dtype is dtypes.string:
        parts = [np.fromiter(map(len, array.flat), "<u8", array.size).view(np.uint8), b"".join(array.flat)]
    else:
        write(whole := protos.TensorProto(), array, dtype)
        parts = [whole.SerializeToString()]
    transfer.size = sum(map(len, parts))

    def pieces() -> Iterator[bytes]:
        yield transfer.SerializeToString()
        for part in parts:
            for start in range(0, len(part), CHUNK):
                yield memoryview(part)[start : start + CHUNK].tobytes()

    return pieces()


def assemble(
    transfer: Transfer, pieces: Iterator[bytes], admit: Callable[[int], object] = lambda size: None
) -> Tensor:
    """`admit` is asked before memory is taken."""
    dtype, shape = dtypes.from_enum(transfer.header.dtype), decode_array_shape(transfer.header.tensor_shape)
    size, count, filled = transfer.size, math.prod(shape), 0
    if (dtype.size and size != count * dtype.size) or (dtype is dtypes.string and size < 8 * count):
        raise InvalidArgumentError(f"{size} bytes cannot be {count} {dtype} values")
    admit(size)
    data = np.empty(size, np.uint8)
    for piece in pieces:
        if filled + len(piece) > size:
            raise InvalidArgumentError(f"more bytes came than the {size} that were announced")
        admit(len(piece))  # Other transfers may have taken the room since.
        data[filled : (filled := filled + len(piece))] = np.frombuffer(piece, np.uint8)
    if filled < size:
        raise InvalidArgumentError(f"only {filled} of the {size} announced bytes came")
    if dtype.size:
        return Tensor((data != 0 if dtype.is_bool else data.view(dtype.numpy)).reshape(shape), dtype)
    if dtype is dtypes.string:
        admit(size + 48 * count)
        return Tensor(_strings(data, count).reshape(shape), dtype)
    return read(protos.parse(protos.TensorProto, data.tobytes(), "the tensor"))


def _strings(data: Array, count: int) -> Array:
    lengths, text = data[: 8 * count].view("<u8").tolist(), data[8 * count :].data
    if sum(lengths) != len(text):
        raise InvalidArgumentError(f"the lengths of the strings do not add up to {len(text)}")
    end = 0
    return np.fromiter((text[end : (end := end + n)].tobytes() for n in lengths), object, count)
