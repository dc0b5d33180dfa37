"""A node that is put together step by step. It is checked, and joins the graph, only when it is finished."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from tailrace.api.graphs.functions import add_function
from tailrace.api.graphs.queries import endpoint
from tailrace.core import protos, registry
from tailrace.core.attrs import REQUIRED
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.dtypes import DType
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, OpError, UnimplementedError
from tailrace.core.opdef import OpDef
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.symbolic import Operation
from tailrace.graph.nodes import Function, Node, Output
from tailrace.graph.passes.prepare import check_signatures
from tailrace.graph.proto.importer import ImportedLibrary
from tailrace.graph.proto.inferred_nodes import InferredNode, lacking_ops
from tailrace.graph.proto.messages import encode_attr
from tailrace.runtime.eager.op_attrs import checked_attr, parse_attr


class AttrParameter(NamedTuple):
    """As the value of an attribute: the function that the node becomes part of will take it by this name."""

    name: str


class NodeBuilder:
    """`op_type` is an op or one of the graph's functions. Types and lengths follow from the inputs.

    As in TensorFlow, the name may be any text, although an import takes only the usual ones.
    """

    def __init__(self, graph: Graph, op_type: str, name: str) -> None:
        self._graph, self._op_type, self._name = graph, op_type, name
        self._inputs: list[tuple[list[Any], bool]] = []  # Each argument, and whether it came as a list.
        self._control_inputs: list[Any] = []
        self._attrs: dict[str, tuple[Any, str | None]] = {}
        self._colocation: list[str] = []
        self._device = ""
        self._is_finished = False

    def add_input(self, tensor: Any) -> Self:
        """A tensor, its name, or a pair of an operation and the number of its output."""
        self._inputs.append(([tensor], False))
        return self

    def add_input_list(self, tensors: Iterable[Any]) -> Self:
        self._inputs.append((list(tensors), True))
        return self

    def add_control_input(self, operation: Any) -> Self:
        self._control_inputs.append(operation)
        return self

    def set_device(self, device: str) -> Self:
        self._device = device
        return self

    def colocate_with(self, operation: Operation) -> Self:
        self._colocation.append(operation.name)
        return self

    def set_attr(self, name: str, value: Any, kind: str | None = None) -> Self:
        """A plain value, an AttrValue or an AttrParameter. A function may be given by its name.

        `kind`, such as "list(shape)", is needed only where neither the op nor the value tells it.
        """
        if name == "_class":
            self._colocation.clear()
        self._attrs[name] = value, kind
        return self

    def set_attr_proto(self, name: str, serialized: bytes) -> Self:
        return self.set_attr(name, parse_attr(serialized, name))

    def finish(self) -> Operation:
        """On an error the graph is as it was."""
        if self._is_finished:
            raise FailedPreconditionError(f"the node {self._name!r} is finished already")
        self._graph.check_not_finalized()
        library = self._graph.library
        before = set(library)
        try:
            self._graph.insert([node := self._node()])
        except OpError as error:
            for name in set(library) - before:
                library.remove(name)
            if not isinstance(error, InvalidArgumentError | UnimplementedError):
                error = InvalidArgumentError(error.cause, fix=error.fix)
            raise error if error.places else error.at(f"node {self._name!r} (op {self._op_type})") from None
        self._is_finished = True
        self._graph.added(node)
        return self._graph.operation(node)

    def _node(self) -> Node:
        graph, op = self._graph, registry.find(self._op_type)
        if op is None and self._op_type not in graph.library.functions:
            if self._op_type in lacking_ops():
                raise UnimplementedError(f"op {self._op_type} is not supported")
            raise InvalidArgumentError(f"{self._op_type!r} is neither an op nor a function of the graph")
        DeviceSpec.from_string(self._device)
        node_def = protos.NodeDef(name=self._name, op=self._op_type, device=self._device)
        groups = [[endpoint(graph, x) for x in group] for group, _ in self._inputs]
        for name, (value, kind) in self._attrs.items():
            node_def.attr[name].CopyFrom(self._encoded(op, name, value, kind))
        if op:
            self._complete(op, node_def, groups)
        self._write_colocation(node_def)
        node = InferredNode(node_def, ImportedLibrary.of(graph), graph.node, graph.tensor)
        node.device, node.inputs = self._device, [x for group in groups for x in group]
        node.control_inputs = list(dict.fromkeys(graph.nodes_behind(self._control_inputs)))
        if any(attr.placeholder for attr in node_def.attr.values()):
            node.statics = node.best_guess([x.static for x in node.inputs])
        else:
            node.op.check_inputs(node.attrs, node.input_dtypes())
            check_signatures(node)
            # Whatever is wrong inside a function is reported if it runs.
            node.statics = (node.best_guess if node.functions else node.infer)(
                [x.static for x in node.inputs]
            )
        return node

    def _encoded(self, op: OpDef | None, name: str, value: Any, kind: str | None) -> protos.AttrValue:
        if op and name not in op.attrs and not name.startswith("_"):
            raise InvalidArgumentError(f"the op has no attribute {name!r}")
        if isinstance(value, protos.AttrValue):
            return value
        if isinstance(value, AttrParameter):
            return protos.AttrValue(placeholder=value.name)
        if op and name in op.attrs:
            declared = op.attrs[name].kind
        else:
            signature = () if op else self._graph.library[self._op_type].definition.signature.attr
            declared = next((x.type for x in signature if x.name == name), "")
        dtype = getattr(value, "dtype", None)
        value, kind = checked_attr(self._op_type, name, value, kind or None, declared)
        if "func" in kind:
            names = [self._function_name(x) for x in (value if isinstance(value, tuple) else [value])]
            value = names[0] if kind == "func" else names
        encoded = encode_attr(kind, value)
        if kind == "tensor" and isinstance(dtype, DType):
            encoded.tensor.dtype = dtype.as_datatype_enum  # An array cannot tell that it is quantized.
        return encoded

    def _function_name(self, function: Any) -> str:
        return add_function(self._graph, function) if isinstance(function, Function) else function.name

    def _complete(self, op: OpDef, node_def: protos.NodeDef, groups: list[list[Output]]) -> None:
        """Add the attributes that the inputs imply, and the defaults."""
        implied = op.attrs_from_inputs([[x.value_dtype for x in group] for group in groups])
        for argument, group, (_, is_list) in zip(op.inputs, groups, self._inputs, strict=True):
            if is_list != argument.is_list:
                raise InvalidArgumentError(
                    f"input {argument.name!r} is {'one tensor' if is_list else 'a list'}"
                )
            if argument.is_reference and group and group[0].is_reference and isinstance(argument.type, str):
                implied.setdefault(argument.type, group[0].value_dtype)
        for name, attr in op.attrs.items():
            if name not in node_def.attr:
                if (value := implied.get(name, attr.default)) is REQUIRED:
                    raise InvalidArgumentError(f"the attribute {name!r} is not set")
                node_def.attr[name].CopyFrom(encode_attr(attr.kind, value))

    def _write_colocation(self, node_def: protos.NodeDef) -> None:
        listed = node_def.attr["_class"]
        is_text = all(field.name == "s" for field, _ in listed.list.ListFields())
        if listed.WhichOneof("value") not in ("list", None) or not is_text:
            raise InvalidArgumentError("the attribute '_class' must be a list of strings")
        listed.list.s[:] = sorted({*listed.list.s, *(f"loc:@{name}".encode() for name in self._colocation)})
        if not listed.list.s:
            del node_def.attr["_class"]
