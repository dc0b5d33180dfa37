"""Decode and encode the shapes and constants that graphs hold.

A TensorProto may list fewer values than its shape has elements, and then the last one repeats.
A few bytes can thus ask for any amount of memory, so sizes are checked before anything is
allocated, and a constant that is not written out in full is subject to the two limits below.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailrace.core import dtypes, protos, shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import (
    DataLossError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnimplementedError,
)
from tailrace.core.shapes import Shape
from tailrace.formats import varints

MAX_FILL_BYTES = 2 << 30  # One value repeated: a view, which costs nothing until it is used.
MAX_PADDING_BYTES = 256 << 20  # Copies of the last of several values, which must be allocated.

_MAX_ARRAY_RANK = 64  # NumPy's limit.
_MAX_ARRAY_SIZE = np.iinfo(np.intp).max // dtypes.complex128.size

# The field that lists a dtype's values, and the NumPy type of its items. Other dtypes use int_val.
_FIELDS: dict[DType, tuple[str, type]] = {
    dtypes.float32: ("float_val", np.float32),
    dtypes.float64: ("double_val", np.float64),
    dtypes.float16: ("half_val", np.int32),
    dtypes.bfloat16: ("half_val", np.int32),
    dtypes.float8_e5m2: ("float8_val", bytes),
    dtypes.float8_e4m3fn: ("float8_val", bytes),
    dtypes.complex64: ("scomplex_val", np.float32),
    dtypes.complex128: ("dcomplex_val", np.float64),
    dtypes.int64: ("int64_val", np.int64),
    dtypes.uint32: ("uint32_val", np.uint32),
    dtypes.uint64: ("uint64_val", np.uint64),
    dtypes.bool_: ("bool_val", np.bool_),
    dtypes.string: ("string_val", object),
    dtypes.resource: ("resource_handle_val", object),
    dtypes.variant: ("variant_val", object),
}
_FIELD_NUMBERS = {field.name: field.number for field in protos.TensorProto.DESCRIPTOR.fields}


@dataclass(frozen=True)
class SavedHandle:
    """An element of a resource constant. It names a resource of the process that saved it."""

    device: str = ""
    container: str = ""
    name: str = ""


@dataclass(frozen=True, eq=False)
class SavedVariant:
    """An element of a variant constant, for the ops that know its type to interpret."""

    type_name: str = ""
    metadata: bytes = b""
    tensors: tuple[Array, ...] = ()


def stored_dtype(x: Array) -> DType:
    """Of one of a SavedVariant's tensors."""
    holds_variants = x.size and isinstance(x.flat[0], SavedVariant)
    return dtypes.variant if holds_variants else dtypes.from_numpy(x.dtype)


_BLANKS: dict[DType, Any] = {
    dtypes.string: b"",
    dtypes.resource: SavedHandle(),
    dtypes.variant: SavedVariant(),
}
_MOST_NESTED_VARIANTS = 16


def decode_shape(proto: protos.TensorShapeProto) -> Shape:
    return None if proto.unknown_rank else shapes.from_sizes([dim.size for dim in proto.dim])


def decode_array_shape(proto: protos.TensorShapeProto) -> tuple[int, ...]:
    """The shape of a stored value: fully known, and one that an array can have."""
    shape = decode_shape(proto)
    if not shapes.is_known(shape):
        raise InvalidArgumentError(
            f"a stored tensor's shape must be fully known, but is {shapes.show(shape)}"
        )
    if len(shape) > _MAX_ARRAY_RANK:
        raise UnimplementedError(
            f"a tensor has rank {len(shape)}, but arrays are limited to {_MAX_ARRAY_RANK}"
        )
    if math.prod(filter(None, shape)) > _MAX_ARRAY_SIZE:
        raise InvalidArgumentError(f"shape {shapes.show(shape)} is too large to address")
    return shape


def decode_tensor(proto: protos.TensorProto) -> Array:
    """A constant's value, read-only. One that repeats a single value is a broadcast view."""
    return _decode(proto, depth=0)


def encode_shape(shape: Shape) -> protos.TensorShapeProto:
    return shapes.as_proto(shape)


def encode_tensor(array: Array, dtype: DType | None = None) -> protos.TensorProto:
    """The message that TensorFlow's SerializeTensor writes. Only quantized arrays need `dtype`."""
    dtype = dtype or dtypes.from_numpy(array.dtype)
    proto = protos.TensorProto(dtype=dtype.as_datatype_enum, tensor_shape=encode_shape(array.shape))
    if dtype.size:
        proto.tensor_content = array.astype(dtype.numpy, copy=False).tobytes()
    elif dtype is dtypes.string:
        proto.string_val.extend(array.ravel().tolist())
    else:
        raise UnimplementedError(f"a {dtype} tensor cannot be serialized")
    return proto


def listed_field(array: Array, dtype: DType) -> tuple[int, bytes]:
    """The number and the packed contents of the field that lists a numeric dtype's values."""
    field, item_type = _field_of(dtype)
    if field == "half_val":
        array = array.view(np.uint16)
    is_raw = item_type in (np.float32, np.float64, np.bool_, bytes)
    return _FIELD_NUMBERS[field], array.tobytes() if is_raw else varints.encode_array(array)


def listed_values(proto: protos.TensorProto, dtype: DType, depth: int = 0) -> Array:
    """The values in the dtype's own field, as a vector, whatever the shape says."""
    field, item_type = _field_of(dtype)
    items = getattr(proto, field)
    if item_type is bytes:
        return np.frombuffer(items, dtype.numpy)
    if item_type is object:
        return _objects(items, dtype, depth)
    values: Array = np.array(items, item_type)
    if field == "half_val":  # These are bit patterns.
        return values.astype(np.uint16).view(dtype.numpy)
    if not dtype.is_complex:
        return values.astype(dtype.numpy, copy=False)
    if len(values) % 2:
        raise InvalidArgumentError(f"{field} must hold pairs of numbers, but holds {len(values)}")
    return values.view(dtype.numpy)


def _field_of(dtype: DType) -> tuple[str, type]:
    return _FIELDS.get(dtype, ("int_val", np.int32))


def _decode(proto: protos.TensorProto, depth: int) -> Array:
    return decode_values(proto, dtypes.from_enum(proto.dtype), decode_array_shape(proto.tensor_shape), depth)


def decode_values(proto: protos.TensorProto, dtype: DType, shape: tuple[int, ...], depth: int = 0) -> Array:
    """Like `decode_tensor`, for a caller that has already read the dtype and the shape, to check them."""
    count = math.prod(shape)
    if count and (content := proto.tensor_content):
        array = _unpack(content, dtype, count, depth).reshape(shape)
    else:
        # TensorFlow's runtime ignores surplus values too.
        array = _fill(listed_values(proto, dtype, depth)[:count], dtype, shape)
    array.flags.writeable = False
    return array


def _unpack(content: bytes, dtype: DType, count: int, depth: int) -> Array:
    if dtype.size:
        if len(content) != count * dtype.size:
            raise InvalidArgumentError(
                f"{count} {dtype} values take {count * dtype.size} bytes, but {len(content)} are stored"
            )
        # NumPy's bools misbehave unless they are exactly 0 or 1.
        return np.frombuffer(content, np.uint8) != 0 if dtype.is_bool else np.frombuffer(content, dtype.numpy)
    try:
        lengths, at = varints.read_many(content, 0, count)
        items = varints.split(content, at, lengths)
    except DataLossError as error:
        raise InvalidArgumentError(f"the constant does not hold {count} {dtype} values: {error}") from None
    if dtype is not dtypes.string:
        cls = protos.ResourceHandleProto if dtype is dtypes.resource else protos.VariantTensorDataProto
        items = [protos.parse(cls, item, "an element of the constant") for item in items]
    return _objects(items, dtype, depth)


def _objects(items: Any, dtype: DType, depth: int) -> Array:
    if dtype is dtypes.resource:
        items = [SavedHandle(item.device, item.container, item.name) for item in items]
    elif dtype is dtypes.variant:
        if depth >= _MOST_NESTED_VARIANTS:
            raise InvalidArgumentError(f"variants are nested more than {_MOST_NESTED_VARIANTS} deep")
        items = [
            SavedVariant(item.type_name, item.metadata, tuple(_decode(x, depth + 1) for x in item.tensors))
            for item in items
        ]
    return np.fromiter(items, object, len(items))


def _fill(values: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    missing = math.prod(shape) - len(values)
    if not missing:
        return values.reshape(shape)
    limit = MAX_PADDING_BYTES if len(values) > 1 else MAX_FILL_BYTES
    if missing * values.itemsize > limit:
        raise ResourceExhaustedError(
            f"a {dtype} constant of shape {shapes.show(shape)} lists {len(values)} values; repeating the "
            f"last would take {missing * values.itemsize} bytes, and the limit is {limit}",
            fix="unless the file is damaged, export the model with this value as a variable or a Fill op",
        )
    if len(values) > 1:
        return np.concatenate([values, np.broadcast_to(values[-1:], missing)]).reshape(shape)
    if not len(values):
        values = np.array([_BLANKS.get(dtype, 0)], dtype.numpy)
    return np.broadcast_to(values.reshape(()), shape)
