"""Set attributes. A node's description and an eager op take the same forms, under two prefixes."""

from collections.abc import Callable
from typing import Any

from tailrace.api.graphs import AttrParameter, NodeBuilder
from tailrace.capi import table, tensors
from tailrace.capi.boundary import Pointer, export, exported, lookup, text
from tailrace.capi.values import byte_strings, bytes_at, items, shape_at
from tailrace.core import dtypes, protos
from tailrace.core.shapes import Shape
from tailrace.formats.tensors import decode_shape
from tailrace.runtime.eager.op_builder import Op


def _shape_from_proto(data: bytes) -> Shape:
    return decode_shape(protos.parse(protos.TensorShapeProto, data, "the shape"))


def _function_name(pointer: Pointer, length: int) -> str:
    return bytes_at(pointer, length).decode(errors="surrogateescape")


def _op_name(handle: Pointer) -> str:
    return lookup(Op, handle).name


def _each(read: Callable[[Any], Any]) -> Callable[[Pointer, int], list[Any]]:
    return lambda pointer, count: list(map(read, items(pointer, count)))


# By the end of the function's name: the kind, and how to read the value from the remaining arguments.
_FORMS: dict[str, tuple[str | None, Callable[..., Any]]] = {
    "String": ("string", bytes_at),
    "StringList": ("list(string)", byte_strings),
    "Int": ("int", int),
    "IntList": ("list(int)", items),
    "Float": ("float", float),
    "FloatList": ("list(float)", items),
    "Bool": ("bool", bool),
    "BoolList": ("list(bool)", _each(bool)),
    "Type": ("type", dtypes.from_enum),
    "TypeList": ("list(type)", _each(dtypes.from_enum)),
    "Shape": ("shape", shape_at),
    "ShapeList": ("list(shape)", lambda dims, ranks, n: [*map(shape_at, items(dims, n), items(ranks, n))]),
    "TensorShapeProto": ("shape", lambda *given: _shape_from_proto(bytes_at(*given))),
    "TensorShapeProtoList": ("list(shape)", lambda *given: [*map(_shape_from_proto, byte_strings(*given))]),
    "Tensor": ("tensor", tensors.copied),
    "TensorList": ("list(tensor)", _each(tensors.copied)),
    "FuncName": ("func", _function_name),
    "FunctionName": ("func", _function_name),
    "Function": ("func", _op_name),
    "FunctionList": ("list(func)", _each(_op_name)),
    "Placeholder": (None, lambda name: AttrParameter(text(name))),
}


def _export_setter(c_name: str, target_class: type, kind: str | None, read: Callable[..., Any]) -> None:
    def set_attr(target: Pointer, name: str, *given: Pointer) -> None:
        lookup(target_class, target).set_attr(name, read(*given), kind)

    export(c_name, set_attr)


for _prefix, _class in (("TF_SetAttr", NodeBuilder), ("TFE_OpSetAttr", Op)):
    for _ending, _form in _FORMS.items():
        if _prefix + _ending in table.functions():
            _export_setter(_prefix + _ending, _class, *_form)


@exported
def TF_SetAttrValueProto(builder: NodeBuilder, name: str, proto: Pointer, length: int) -> None:
    builder.set_attr_proto(name, bytes_at(proto, length))


@exported
def TFE_OpSetAttrValueProto(op: Op, name: str, proto: Pointer, length: int) -> None:
    op.set_attr_proto(name, bytes_at(proto, length))
