"""A graph's tensors and nodes as TensorFlow's Python API shows them: `Tensor` and `Operation`.

Both are views that a `Graph` makes. They ask it for their neighbours, so that each has one object.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from tailrace.core import dtypes, printing, protos, shapes
from tailrace.core.attrs import REQUIRED
from tailrace.core.dtypes import Array, resource
from tailrace.core.errors import (
    InvalidArgumentError,
    NotFoundError,
    OperatorNotAllowedInGraphError,
    OutOfRangeError,
)
from tailrace.core.process.with_blocks import setting
from tailrace.core.scope import current
from tailrace.core.shapes import Shape, TensorShape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.inference import Deferred
from tailrace.graph.nodes import Node, Output

default_session: ContextVar[Any] = setting("default_session", None)


def run_in_session(fetch: Any, feed_dict: Mapping[Any, Any] | None, session: Any) -> Any:
    session = session or default_session.get()
    if session is None:
        raise InvalidArgumentError(
            "there is no default session", fix="pass session=..., or do this inside `with Session():`"
        ).also(ValueError)
    return session.run(fetch, feed_dict)


class SymbolicTensor(Tensor):
    """An output of a node. `Graph.symbol` makes one object for each, so identity can be relied on."""

    __slots__ = ("graph", "output")

    def __init__(self, output: Output, graph: Any) -> None:
        self.output, self.graph, self.dtype = output, graph, output.dtype

    @property
    def _array(self) -> Array:  # type: ignore[override]
        if current().graph is None:
            raise self.escaped()
        raise InvalidArgumentError(
            f"tensor {self.name!r} has no value while {self.graph} is being built",
            fix="branch and loop in code that AutoGraph converts, such as a tr.function's own, "
            "or use cond and while_loop; print with tr.print; NumPy needs a value",
        ).also(OperatorNotAllowedInGraphError)

    @property
    def numpy(self) -> Any:
        """As in TensorFlow it lacks the method, which is how programs tell that it has no value."""
        try:
            return self._array
        except InvalidArgumentError as error:
            raise error.also(AttributeError) from None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        try:
            return self._array
        except InvalidArgumentError as error:
            raise error.also(NotImplementedError) from None

    def _item(self) -> Any:
        """We know more constants than TensorFlow, and code may call `int` on any that it is told of."""
        known = self.static.value
        return super()._item() if known is None else Tensor(known, self.dtype)._item()

    def escaped(self) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"tensor {self.name!r} belongs to {self.graph}, and has no value outside it",
            fix="return it from the function or fetch it with a session, rather than keep it",
        ).also(TypeError, ValueError)

    @property
    def name(self) -> str:
        return self.output.name

    @property
    def op(self) -> "Operation":
        return self.graph.operation(self.output.node)

    @property
    def value_index(self) -> int:
        return self.output.slot

    def consumers(self) -> list["Operation"]:
        return list(map(self.graph.operation, self.graph.readers(self.output)))

    def eval(self, feed_dict: Mapping[Any, Any] | None = None, session: Any = None) -> Any:
        return run_in_session(self, feed_dict, session)

    @property
    def static(self) -> Static:
        return self.output.static

    @property
    def dims(self) -> Shape:
        return self.output.static.shape

    @property
    def device(self) -> str:
        return self.output.node.device

    def set_shape(self, shape: Any) -> None:
        """Say more about the shape than can be inferred. Nothing checks it when the graph runs."""
        if self.graph.deferred is Deferred.BAD_SHAPES and not self.shape.is_compatible_with(shape):
            return
        super().set_shape(shape)
        merged, (node, slot) = shapes.merge(self.dims, TensorShape(shape).lengths), self.output
        if merged != self.dims:
            node.statics = [replace(x, shape=merged) if k == slot else x for k, x in enumerate(node.statics)]
            node.promised_shapes = {**node.promised_shapes, slot: merged}

    def __format__(self, spec: str) -> str:
        return str(self)

    def __repr__(self) -> str:
        return f"<{printing.prefix}.Tensor {self.name!r} shape={self.shape} dtype={self.dtype}>"

    def __str__(self) -> str:
        shape = "" if self.dims is None else f", shape={self.dims}"
        return f'Tensor("{self.name}"{shape}, dtype={self.dtype})'


class GraphTensor(SymbolicTensor):
    """In a graph that is not a function's, `==` is identity, so that tensors can be the keys of feeds."""

    __slots__ = ()
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def escaped(self) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"tensor {self.name!r} belongs to a graph that is not the default one, and has no value",
            fix="build on it inside `with graph.as_default():`, and get its value from a session",
        ).also(TypeError, ValueError)


class ReferenceTensor(GraphTensor):
    """A TF1 reference. It stands for the variable's value, but ops that change that take its `handle`."""

    __slots__ = ("handle",)

    def __init__(self, output: Output, graph: Any) -> None:
        super().__init__(output, graph)
        self.dtype, self.handle = output.value_dtype, GraphTensor(output, graph)

    @property
    def static(self) -> Static:
        return self.output.static.content or Static(self.dtype)

    @property
    def dims(self) -> Shape:
        return self.static.shape

    def set_shape(self, shape: Any) -> None:
        Tensor.set_shape(self, shape)


def graph_tensor_class(output: Output) -> type[GraphTensor]:
    if output.slot >= len(output.node.dtypes):
        raise OutOfRangeError(f"there is no tensor {output.name!r}: {output.node.place} has fewer outputs")
    return ReferenceTensor if output.dtype is resource and output.is_reference else GraphTensor


class Operation:
    """`Graph.operation` makes one object for each node, so identity can be relied on."""

    def __init__(self, node: Node, graph: Any) -> None:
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
    def inputs(self) -> tuple[SymbolicTensor, ...]:
        return tuple(map(self.graph.symbol, self.node.inputs))

    @property
    def outputs(self) -> list[SymbolicTensor]:
        return list(map(self.graph.symbol, self.node.outputs))

    def values(self) -> tuple[SymbolicTensor, ...]:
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
        return f"<{printing.prefix}.Operation {self.name!r} type={self.type}>"
