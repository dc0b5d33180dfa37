"""Attribute values and op declarations as TensorFlow's messages."""

from collections.abc import Iterator
from typing import Any

from tailrace.core import dtypes, protos, registry
from tailrace.core.attrs import ANY, REQUIRED
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, UnimplementedError
from tailrace.core.opdef import Argument, Effect, OpDef, OpRole
from tailrace.formats.tensors import encode_shape, encode_tensor
from tailrace.graph.nodes import Node

# The field of an AttrValue that holds each kind.
FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"} | {
    kind: kind for kind in ("type", "shape", "tensor", "func")
}
_LISTED = {
    dtypes.float32: "float_val",
    dtypes.float64: "double_val",
    dtypes.int32: "int_val",
    dtypes.int64: "int64_val",
    dtypes.bool_: "bool_val",
}


def encode_attr(kind: str, value: Any) -> protos.AttrValue:
    """The value is in its standard form (see `core.attrs`); a function may also be given by name."""
    is_list = kind.startswith("list(")
    field = FIELDS.get(kind[5:-1] if is_list else kind)
    if field is None:
        raise InvalidArgumentError(f"there is no kind of attribute called {kind!r}")
    if is_list:
        return protos.AttrValue(list={field: [_encode_item(field, item) for item in value]})
    return protos.AttrValue(**{field: _encode_item(field, value)})


def _encode_item(field: str, item: Any) -> Any:
    match field:
        case "s":
            return item if isinstance(item, bytes) else item.encode(errors="surrogateescape")
        case "type":
            return item.as_datatype_enum
        case "shape":
            return encode_shape(item)
        case "tensor":
            return encode_constant(item)
        case "func":
            return protos.NameAttrList(name=item if isinstance(item, str) else item.name)
    return item


def encode_constant(array: Array, dtype: DType | None = None) -> protos.TensorProto:
    """A scalar, or a view that repeats one, is written once."""
    dtype = dtype or dtypes.from_numpy(array.dtype)
    if dtype not in _LISTED or not array.size or any(array.strides):
        return encode_tensor(array, dtype)
    listed = {_LISTED[dtype]: [array.flat[0].item()]}
    return protos.TensorProto(dtype=dtype.as_datatype_enum, tensor_shape=encode_shape(array.shape), **listed)


def encode_node_attr(node: Node, name: str) -> protos.AttrValue:
    attr = node.op.attrs[name]
    if node.op_name != "Const" or name != "value":
        return encode_attr(attr.kind, node.attrs.get(name, attr.default))
    if (dtype := node.attrs["dtype"]) is dtypes.resource or dtype is dtypes.variant:
        raise UnimplementedError(
            f"it holds a {dtype} of this process, such as an eager variable, which a file cannot refer to",
            fix="make the variable inside the graph, or export with saved_model.save",
        )
    return protos.AttrValue(tensor=encode_constant(node.attrs[name], dtype))


def new_node_def(op: str, name: str, /, *inputs: str, **attrs: Any) -> protos.NodeDef:
    declared = registry.lookup(op).attrs
    encoded = {key: encode_attr(declared[key].kind, value) for key, value in attrs.items()}
    return protos.NodeDef(name=name, op=op, input=inputs, attr=encoded)


def function_references(holder: Any) -> Iterator[protos.NameAttrList]:
    """The functions that the attributes of a NodeDef name, and those that their attributes do."""
    for attr in holder.attr.values():
        for reference in [attr.func] if attr.HasField("func") else attr.list.func:
            yield reference
            yield from function_references(reference)


def export_op(op: OpDef) -> protos.OpDef:
    """The allowed values of an attribute are those that tailrace's kernel takes."""
    message = protos.OpDef(
        name=op.name,
        input_arg=list(map(_export_argument, op.inputs)),
        output_arg=list(map(_export_argument, op.outputs)),
        is_stateful=is_stateful(op),
    )
    message.MergeFrom(protos.OpDef(**op.flags))
    for name, attr in op.attrs.items():
        entry = message.attr.add(name=name, type=attr.kind)
        if attr.default is not REQUIRED:
            entry.default_value.CopyFrom(encode_attr(attr.kind, attr.default))
        if attr.minimum is not None:
            entry.has_minimum, entry.minimum = True, attr.minimum
        if attr.choices and attr.choices != ANY.members:
            kind = attr.kind if attr.kind.startswith("list(") else f"list({attr.kind})"
            entry.allowed_values.CopyFrom(encode_attr(kind, attr.choices))
    return message


def is_stateful(op: OpDef) -> bool:
    """As TensorFlow uses the word, which leaves out feeds, TF1's control flow and ops on references."""
    if "is_stateful" in op.flags:
        return op.flags["is_stateful"]
    if op.role in (OpRole.PLACEHOLDER, OpRole.V1_CONTROL) or any(
        argument.is_reference for argument in op.inputs
    ):
        return False
    return op.effect is not Effect.NONE


def _export_argument(argument: Argument) -> dict[str, Any]:
    fields = {"name": argument.name, "number_attr": argument.count, "is_ref": argument.is_reference}
    if isinstance(argument.type, DType):
        return fields | {"type": argument.type.as_datatype_enum}
    is_mixed = argument.is_list and not argument.count
    return fields | {"type_list_attr" if is_mixed else "type_attr": argument.type}
