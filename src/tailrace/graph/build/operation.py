"""`tr.Operation`: a node as TensorFlow's Python API shows it."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from tailrace.core import dtypes, protos
from tailrace.core.attrs import REQUIRED
from tailrace.core.errors import InvalidArgumentError, NotFoundError
from tailrace.core.process.with_blocks import setting
from tailrace.graph.nodes import Node

if TYPE_CHECKING:
    from tailrace.graph.build.graph import Graph
    from tailrace.graph.build.symbolic import SymbolicTensor

default_session: ContextVar[Any] = setting("default_session", None)


def run_in_session(fetch: Any, feed_dict: Mapping[Any, Any] | None, session: Any) -> Any:
    session = session or default_session.get()
    if session is None:
        raise InvalidArgumentError(
            "there is no default session", fix="pass session=..., or do this inside `with Session():`"
        ).also(ValueError)
    return session.run(fetch, feed_dict)


class Operation:
    """`Graph.operation` makes one object for each node, so identity can be relied on."""

    def __init__(self, node: Node, graph: "Graph") -> None:
        self.node, self.graph = node, graph

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def type(self) -> str:
        return self.node.op_name if (saved := self.node.as_saved) is None else saved.op

    @property
    def device(self) -> str:
        return self.node.device

    @property
    def inputs(self) -> tuple["SymbolicTensor", ...]:
        return tuple(map(self.graph.symbol, self.node.inputs))

    @property
    def outputs(self) -> list["SymbolicTensor"]:
        return list(map(self.graph.symbol, self.node.outputs))

    def values(self) -> tuple["SymbolicTensor", ...]:
        return tuple(self.outputs)

    @property
    def control_inputs(self) -> list["Operation"]:
        return list(map(self.graph.operation, self.node.control_inputs))

    @property
    def control_outputs(self) -> list["Operation"]:
        return list(map(self.graph.operation, self.graph.readers(self.node)))

    def colocation_groups(self) -> list[bytes]:
        return [f"loc:@{name}".encode() for name in self.node.colocation or [self.name]]

    @property
    def op_def(self) -> protos.OpDef:
        return self.graph.op_def(self.type)

    @property
    def node_def(self) -> protos.NodeDef:
        """A copy, with every attribute."""
        inputs = [x.name.removesuffix(":0") for x in self.node.inputs]
        inputs += [f"^{node.name}" for node in self.node.control_inputs]
        attrs = {name: self.attr_value(name) for name in self._attr_names()}
        return protos.NodeDef(name=self.name, op=self.type, input=inputs, device=self.device, attr=attrs)

    def _attr_names(self) -> list[str]:
        node, saved = self.node, self.node.as_saved
        attrs = {} if node.is_stub or self.type != node.op_name else node.op.attrs
        declared = [name for name, attr in attrs.items() if saved is None or attr.default is not REQUIRED]
        return [*declared, *node.hints, *(() if saved is None else saved.attr)]

    def attr_value(self, name: str) -> protos.AttrValue:
        """A copy of the attribute, as a message."""
        from tailrace.graph.proto.messages import encode_attr, encode_node_attr

        node, saved = self.node, self.node.as_saved
        if name not in self._attr_names():
            raise NotFoundError(f"{node.place} has no attribute {name!r}").also(ValueError)
        if name in node.hints or (saved is not None and name in saved.attr):
            copy = protos.AttrValue()
            copy.CopyFrom(node.hints[name] if name in node.hints else saved.attr[name])
            return copy
        attr = node.op.attrs[name]
        return encode_node_attr(node, name) if saved is None else encode_attr(attr.kind, attr.default)

    def get_attr(self, name: str) -> Any:
        """Text is bytes, a type is a DType, and shapes, tensors and functions are messages."""
        value = self.attr_value(name)
        field = value.WhichOneof("value")
        if field not in ("list", None):
            return dtypes.from_enum(value.type) if field == "type" else getattr(value, field)
        for held, items in value.list.ListFields():
            return list(map(dtypes.from_enum, items) if held.name == "type" else items)
        return []

    def run(self, feed_dict: Mapping[Any, Any] | None = None, session: Any = None) -> None:
        run_in_session(self, feed_dict, session)

    def __str__(self) -> str:
        return str(self.node_def)

    def __repr__(self) -> str:
        return f"<tr.Operation {self.name!r} type={self.type}>"
