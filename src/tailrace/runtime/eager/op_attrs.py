"""The attributes of an op that is being built: checked for their kind, copied, and serializable."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tailrace.core import protos
from tailrace.core.attrs import Attr
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError, UnimplementedError, listing
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Operand, constant
from tailrace.graph.proto.importer import ImportedLibrary
from tailrace.graph.proto.messages import FIELDS, encode_attr
from tailrace.runtime.devices.function_table import as_function

FIELD_KINDS = {field: kind for kind, field in FIELDS.items()}


class AttrKind(NamedTuple):
    kind: str  # string, int, float, bool, type, shape, tensor or func
    is_list: bool


@dataclass(frozen=True)
class FunctionName:
    """A registered function, which is looked up when the op executes."""

    name: str


class OpAttrs(dict[str, Any]):
    def __init__(self, op_name: str) -> None:
        self.op_name = op_name
        self.kinds: dict[str, str] = {}

    def copy(self) -> "OpAttrs":
        copy = OpAttrs(self.op_name)
        copy.update(self)
        copy.kinds.update(self.kinds)
        return copy

    def set(self, name: str, value: Any, kind: str | None, declared: str | None = None) -> None:
        self[name], self.kinds[name] = checked_attr(self.op_name, name, value, kind, declared)

    def serialize(self) -> bytes:
        """As a NameAttrList."""
        encoded = {name: encode_attr(self.kinds[name], value) for name, value in self.items()}
        return protos.NameAttrList(name=self.op_name, attr=encoded).SerializeToString(deterministic=True)

    def __repr__(self) -> str:
        return f"<attributes of {self.op_name}: {dict(self)}>"


def checked_attr(
    owner: str, name: str, value: Any, kind: str | None, declared: str | None = None
) -> tuple[Any, str]:
    """A copy of the value in its standard form, and its kind: as given, as declared, or as it looks."""
    if declared and kind not in (None, declared):
        raise InvalidArgumentError(f"attribute {name!r} of op {owner} is {declared}, not {kind}")
    kind = kind or declared or _kind_of(name, value)
    item_kind = kind[5:-1] if kind.startswith("list(") else kind
    if item_kind not in FIELD_KINDS.values():
        raise InvalidArgumentError(
            f"{kind!r} is not a kind of attribute", fix=f"use {listing(FIELD_KINDS.values())}, or list(...)"
        )
    if item_kind == kind:
        value = _owned(value, kind)
    elif isinstance(value, list | tuple):
        value = [_owned(item, item_kind) for item in value]
    return Attr(kind).check(name, value), kind


def attr_message(owner: str, name: str, value: Any, kind: str | None) -> protos.AttrValue:
    value, kind = checked_attr(owner, name, value, kind)
    return encode_attr(kind, value)


def _owned(value: Any, kind: str) -> Any:
    if kind == "tensor":
        return np.asarray(constant(value))
    if kind == "func":
        return FunctionName(value) if isinstance(value, str) else as_function(value) or value
    return bytes(value) if isinstance(value, bytearray) else value


def _kind_of(name: str, value: Any) -> str:
    if isinstance(value, list | tuple) and not any(isinstance(item, list | tuple) for item in value):
        kinds = {_kind_of(name, item) for item in value}
        return f"list({'float' if 'float' in kinds else min(kinds, default='int')})"
    for kind, types in (
        ("bool", bool | np.bool_),
        ("int", int | np.integer),
        ("float", float | np.floating),
        ("string", str | bytes | bytearray),
        ("type", DType),
        ("shape", TensorShape),
        ("tensor", np.ndarray | Operand),
    ):
        if isinstance(value, types):
            return kind
    if isinstance(value, FunctionName) or as_function(value):
        return "func"
    raise InvalidArgumentError(f"attribute {name!r} cannot be {value!r}", fix="say which kind it is")


class _Unresolved(ImportedLibrary):
    def function(self, reference: Any) -> Any:
        if reference.attr:
            raise UnimplementedError("functions with attribute parameters are not supported")
        return FunctionName(reference.name)


def parse_attr(serialized: bytes, name: str) -> protos.AttrValue:
    return protos.parse(protos.AttrValue, serialized, f"attribute {name!r}")


def decode_attr(serialized: bytes, name: str) -> tuple[Any, str | None]:
    """The value of an AttrValue, and its kind unless it is an empty list."""
    attr = parse_attr(serialized, name)
    value = _Unresolved(protos.GraphDef(), None).decode(attr)
    fields = [f"list({FIELD_KINDS[field.name]})" for field, _ in attr.list.ListFields()]
    return value, fields[0] if fields else FIELD_KINDS.get(attr.WhichOneof("value"))
