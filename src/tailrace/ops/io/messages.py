"""Some fields of any protocol buffer messages, as tensors and back.

The fields are read and written through a made-up type in which each is repeated, and a submessage is
bytes. So the protobuf library does all the parsing, and a submessage comes out just as it went in.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tailrace.core import dtypes, protos, shapes
from tailrace.core.attrs import ANY, Attr
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import DataLossError, InvalidArgumentError, OpError, listing
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.registry import op
from tailrace.core.resources import KernelContext
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.formats import files
from tailrace.ops.text.string_arrays import attr_bytes

_Field = descriptor_pb2.FieldDescriptorProto
_DTYPES: dict[int, tuple[DType, ...]] = {
    _Field.TYPE_DOUBLE: (dtypes.float64,),
    _Field.TYPE_FLOAT: (dtypes.float32, dtypes.float64),
    _Field.TYPE_BOOL: (dtypes.bool_,),
    _Field.TYPE_ENUM: (dtypes.int32,),
    **dict.fromkeys(
        (_Field.TYPE_INT32, _Field.TYPE_SINT32, _Field.TYPE_SFIXED32), (dtypes.int32, dtypes.int64)
    ),
    **dict.fromkeys((_Field.TYPE_INT64, _Field.TYPE_SINT64, _Field.TYPE_SFIXED64), (dtypes.int64,)),
    **dict.fromkeys((_Field.TYPE_UINT32, _Field.TYPE_FIXED32), (dtypes.uint32, dtypes.uint64)),
    **dict.fromkeys((_Field.TYPE_UINT64, _Field.TYPE_FIXED64), (dtypes.uint64,)),
    **dict.fromkeys((_Field.TYPE_STRING, _Field.TYPE_BYTES, _Field.TYPE_MESSAGE), (dtypes.string,)),
}
_ON_THE_WIRE: dict[int, Any] = {
    _Field.TYPE_ENUM: _Field.TYPE_INT32,
    **dict.fromkeys((_Field.TYPE_STRING, _Field.TYPE_MESSAGE), _Field.TYPE_BYTES),
}
_DESCRIBED: dict[str, Any] = {
    "message_type": str,
    "field_names": Attr("list(string)"),
    "descriptor_source": "local://",
}


def _message_type(attrs: Attrs, context: KernelContext) -> Any:
    name, source = attrs["message_type"], attr_bytes(attrs["descriptor_source"])
    try:
        if source in (b"", b"local://"):
            return protos.message_class(name.removeprefix("tensorflow.")).DESCRIPTOR
        if (data := source.removeprefix(b"bytes://")) == source:
            data = files.read_bytes(files.as_path(context.files.for_reading(source)))
        pool: Any = descriptor_pool.DescriptorPool()
        for file in protos.parse(descriptor_pb2.FileDescriptorSet, data, "descriptor_source").file:
            pool.AddSerializedFile(file.SerializeToString())
        return pool.FindMessageTypeByName(name)
    except (KeyError, TypeError) as error:
        raise InvalidArgumentError(
            f"the message type {name!r} is not described: {error}",
            fix="give descriptor_source a FileDescriptorSet that has it and its imports",
        ) from None


def _fields(message_type: Any, names: Sequence[str], types: Sequence[DType]) -> list[Any]:
    if len(names) != len(types):
        raise InvalidArgumentError(f"there are {len(names)} field names, but {len(types)} types")
    if unknown := [name for name in names if name not in message_type.fields_by_name]:
        raise InvalidArgumentError(f"{message_type.full_name} has no field {listing(unknown)}")
    fields = [message_type.fields_by_name[name] for name in names]
    for field, dtype in zip(fields, types, strict=True):
        if dtype not in _DTYPES.get(field.type, ()):
            raise InvalidArgumentError(f"the field {field.full_name} cannot be held as {dtype}")
    return fields


def _class_of_lists(fields: Sequence[Any]) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="lists")
    declared = file.message_type.add(name="Lists").field
    for field in dict.fromkeys(fields):
        kind = _ON_THE_WIRE.get(field.type, field.type)
        own = declared.add(name=field.name, number=field.number, type=kind, label=_Field.LABEL_REPEATED)
        own.options.packed = field.is_packed
    pool: Any = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Lists"))


def _is_repeated(field: Any) -> bool:
    return isinstance(field.default_value, list)


def _padded(messages: Sequence[Any], field: Any, dtype: DType) -> tuple[list[int], Array]:
    """Of a field that is not repeated, the last value counts. A default fills what is missing."""
    rows, default = [getattr(message, field.name) for message in messages], None
    if not _is_repeated(field):
        rows, default = [row[-1:] for row in rows], field.default_value
    default = (
        default.encode() if isinstance(default, str) else default or (b"" if dtype is dtypes.string else 0)
    )
    values = np.empty((len(rows), max([1, *map(len, rows)])), dtype.numpy)
    values.fill(default)
    for index, row in enumerate(rows):
        values[index, : len(row)] = np.array(list(row), dtype.numpy)
    return list(map(len, rows)), values


@op(
    "bytes: string -> sizes: int32, values: output_types",
    output_types=ANY.list(minimum=0),
    message_format="binary",
    sanitize=False,
    **_DESCRIBED,
)
class DecodeProtoV2:
    @staticmethod
    def shape(x: Static, *, output_types: tuple[DType, ...]) -> tuple[Shape, list[Shape]]:
        count = len(output_types)
        return shapes.concatenate(x.shape, (count,)), [shapes.concatenate(x.shape, (None,))] * count

    @staticmethod
    def kernel(output_types: tuple[DType, ...], attrs: Attrs, context: KernelContext) -> Kernel:
        if attrs["message_format"] not in ("binary", "text"):
            raise InvalidArgumentError(
                f"message_format is {attrs['message_format']!r}, not 'binary' or 'text'"
            )
        message_type = _message_type(attrs, context)
        fields = _fields(message_type, attrs["field_names"], output_types)
        whole, lists = message_factory.GetMessageClass(message_type), _class_of_lists(fields)

        def parse(data: bytes) -> Any:
            try:
                if attrs["message_format"] == "text":
                    data = protos.parse_text_into(whole(), data, "it").SerializePartialToString()
                elif attrs["sanitize"]:
                    data = whole.FromString(data).SerializePartialToString()
                return lists.FromString(data)
            except (DecodeError, OpError) as error:
                raise DataLossError(f"a string is not a {message_type.full_name}: {error}") from None

        def decode(x: Array) -> tuple[Array, list[Array]]:
            messages = list(map(parse, x.flat))
            found = [_padded(messages, *pair) for pair in zip(fields, output_types, strict=True)]
            sizes = np.array([counts for counts, _ in found], np.int32).T.reshape(*x.shape, len(fields))
            return sizes, [values.reshape(*x.shape, values.shape[1]) for _, values in found]

        return decode


@op("sizes: int32, values: Tinput_types -> bytes: string", Tinput_types=ANY.list(minimum=1), **_DESCRIBED)
class EncodeProto:
    @staticmethod
    def shape(sizes: Static, values: list[Static]) -> Shape:
        return shapes.subshape(shapes.with_rank_at_least(sizes.shape, 1, "sizes"), None, -1)

    @staticmethod
    def kernel(Tinput_types: tuple[DType, ...], attrs: Attrs, context: KernelContext) -> Kernel:
        fields = _fields(_message_type(attrs, context), attrs["field_names"], Tinput_types)
        lists = _class_of_lists(fields)

        def encode(sizes: Array, values: list[Array]) -> Array:
            batch = sizes.shape[:-1]
            if sizes.shape != (*batch, len(fields)) or any(
                x.shape[:-1] != batch or not x.ndim for x in values
            ):
                raise InvalidArgumentError(
                    f"sizes has shape {shapes.show(sizes.shape)}, but must have a last axis of {len(fields)} "
                    "fields, and otherwise the shape of each of the values"
                )
            encoded = np.empty(batch, object)
            for at in np.ndindex(batch):
                message = lists()
                for field, x, count in zip(fields, values, sizes[at].tolist(), strict=True):
                    if not 0 <= count <= x.shape[-1]:
                        raise InvalidArgumentError(f"{field.name} has {x.shape[-1]} values, not {count}")
                    row = x[at][:count]
                    if row.dtype.kind in "iu":  # A wider tensor is cut down to the field's type.
                        row = row.astype(_DTYPES[field.type][0].numpy)
                    getattr(message, field.name).extend(row.tolist())
                encoded[at] = message.SerializeToString()
            return encoded

        return encode
