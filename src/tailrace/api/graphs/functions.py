"""Functions as definitions: cut from a graph, read from bytes, added to graphs, and called."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self

from tailrace.api.graphs.queries import endpoint
from tailrace.core import dispatch, protos
from tailrace.core.errors import InvalidArgumentError, invalid, listing
from tailrace.core.tensor import Tensor
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.tracing import call_op
from tailrace.graph.names import Names, as_argument_name, check_node_name
from tailrace.graph.nodes import Function, Node, Output
from tailrace.graph.passes.copying import boundary
from tailrace.graph.proto.exporter import Exporter, NodeDefWriter, export_graph
from tailrace.graph.proto.importer import ImportedFunction, ImportedLibrary
from tailrace.graph.proto.library import GRAPH_DEF_VERSION
from tailrace.graph.proto.messages import is_stateful
from tailrace.runtime.devices.function_table import as_function
from tailrace.runtime.eager.op_attrs import attr_message


class FunctionDefinition(ImportedFunction):
    """A FunctionDef, which is `definition`, with the functions that it calls."""

    def __init__(
        self, definition: protos.FunctionDef, callees: protos.FunctionDefLibrary | None = None
    ) -> None:
        graph_def = protos.GraphDef(library=callees, versions={"producer": GRAPH_DEF_VERSION})
        super().__init__(definition, ImportedLibrary(graph_def))
        self.library.functions[self.name] = self

    @classmethod
    def from_bytes(cls, serialized: bytes) -> Self:
        return cls(protos.parse(protos.FunctionDef, serialized, "the function"))

    @classmethod
    def of(cls, function: Any) -> Self:
        """That of a concrete function, whose captures are its last parameters, or of a graph's function."""
        exporter = Exporter()
        return cls(exporter.definitions[exporter.add_function(_function(function))], exporter.library())

    def serialize(self) -> bytes:
        return self.definition.SerializeToString(deterministic=True)

    @property
    def description(self) -> str:
        return self.definition.signature.description

    def set_attr(self, name: str, value: Any, kind: str | None = None) -> None:
        """A plain value, or an AttrValue."""
        if not isinstance(value, protos.AttrValue):
            value = attr_message(self.name, name, value, kind)
        self.definition.attr[name].CopyFrom(value)

    def attr_value(self, name: str) -> protos.AttrValue:
        if name not in self.definition.attr:
            raise InvalidArgumentError(f"function {self.name!r} has no attribute {name!r}")
        return protos.AttrValue.FromString(self.definition.attr[name].SerializeToString())

    def __call__(self, *arguments: Any, **attrs: Any) -> list[Tensor]:
        """Call it now, or in the default graph. The keywords give its attribute parameters."""
        values = {
            x.name: attr_message(self.name, x.name, attrs.pop(x.name), x.type)
            for x in self.definition.signature.attr
            if x.name in attrs
        }
        if attrs:
            raise invalid(f"function {self.name!r} has no attribute {listing(attrs)}", also=TypeError)
        function = self.given(values)
        if len(arguments) != len(function.params):
            cause = f"function {self.name!r} takes {len(function.params)} tensors, not {len(arguments)}"
            raise invalid(cause, also=TypeError)
        inputs = [
            dispatch.convert_to_tensor(x, y.dtype) for x, y in zip(arguments, function.params, strict=True)
        ]
        return list(dispatch.apply(call_op(function), inputs))


def _function(given: Any) -> Function:
    if (found := as_function(given)) is None:
        raise invalid(f"expected a function, but got {given!r}", also=TypeError)
    return found


def add_function(graph: Graph, function: Any, gradient: Any = None) -> str:
    """Copy it into the graph's library, with those that it calls. Gives its name.

    `gradient` takes the function's inputs and a gradient for each output, and gives one for each input.
    """
    graph.check_not_finalized()
    functions = [_function(function)] if gradient is None else [_function(function), _function(gradient)]
    graph_def = export_graph([], functions)
    if gradient is not None:
        graph_def.library.gradient.add(function_name=functions[0].name, gradient_func=functions[1].name)
    graph.library.merge(ImportedLibrary(graph_def))
    return functions[0].name


def to_function(
    graph: Graph,
    name: str,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    *,
    body: Iterable[Any] | None = None,
    output_names: Sequence[str] | None = None,
    control_outputs: Sequence[Any] = (),
    control_output_names: Sequence[str] | None = None,
    description: str = "",
    append_hash: bool = False,
) -> FunctionDefinition:
    """`body` lists its operations; by default they are all but those of the inputs."""
    params, results = ([endpoint(graph, x) for x in tensors] for tensors in (inputs, outputs))
    targets = _nodes(graph, control_outputs)
    nodes = _default_body(graph, params) if body is None else list(dict.fromkeys(_nodes(graph, body)))
    _check_closed(params, results, targets, nodes)
    definition, exporter = protos.FunctionDef(), Exporter(strip_defaults=False)
    signature = definition.signature
    writer = NodeDefWriter(
        definition.node_def, Names(_checked_names(output_names, len(results), "outputs")), in_function=True
    )
    for x in params:
        signature.input_arg.add(name=writer.add_parameter(x), type=x.dtype.as_datatype_enum)
    output_names = output_names or [writer.taken.claim(as_argument_name(x.node.name)) for x in results]
    exporter.write(nodes, writer, add_shapes=False)
    for output_name, x in zip(output_names, results, strict=True):
        signature.output_arg.add(name=output_name, type=x.dtype.as_datatype_enum)
        definition.ret[output_name] = writer.tensor(x)
    control_names = control_output_names or [node.name for node in targets]
    for control_name, node in zip(
        _checked_names(control_names, len(targets), "control outputs"), targets, strict=True
    ):
        signature.control_output.append(control_name)
        definition.control_ret[control_name] = writer.names[node]
    _declare_attr_parameters(graph, definition)
    signature.description = description
    signature.is_stateful = any(_is_stateful(node) for node in nodes)
    digest = hashlib.sha256(definition.SerializeToString(deterministic=True)).hexdigest()[:16]
    signature.name = check_node_name(f"{name}_{digest}" if append_hash else name)
    return FunctionDefinition(definition, exporter.library())


def _nodes(graph: Graph, operations: Iterable[Any]) -> list[Node]:
    return [graph.as_graph_element(x, allow_tensor=False).node for x in operations]


def _default_body(graph: Graph, params: Sequence[Output]) -> list[Node]:
    for x in params:
        if len(x.node.dtypes) != 1:
            raise InvalidArgumentError(
                "it gives an input and has other outputs too", fix="list the body's operations"
            ).at(x.node.place)
    excluded = {x.node for x in params}
    return [node for node in graph if node not in excluded]


def _check_closed(
    params: Sequence[Output], results: Sequence[Output], targets: Sequence[Node], nodes: Sequence[Node]
) -> None:
    """The function must hold all that it uses."""
    _check_unique([x.name for x in params], "input")
    for x in (*params, *results):
        if x.is_reference:
            raise InvalidArgumentError(f"{x.name!r} is a reference, which cannot be an input or output")
    inside, given = set(nodes), set(params)
    fed, (read, awaited) = {x.node for x in params}, boundary(nodes, inside.__contains__)
    outside = [x.name for x in (*results, *read) if x not in given and x.node not in inside]
    outside += [node.name for node in awaited if node not in fed]
    outside += [x.name for x in targets if x not in inside]
    if outside:
        raise InvalidArgumentError(
            f"the function uses {listing(dict.fromkeys(outside))}, from outside its body and inputs"
        )


def _checked_names(names: Sequence[str] | None, count: int, what: str) -> Sequence[str]:
    if names and len(names) != count:
        raise InvalidArgumentError(f"{len(names)} names are given for {count} {what}")
    _check_unique(names or (), f"name among the {what}")
    return names or ()


def _check_unique(items: Iterable[Hashable], what: str) -> None:
    if repeated := [item for item, count in Counter(items).items() if count > 1]:
        raise InvalidArgumentError(f"{listing(repeated)} is a repeated {what}")


def _declare_attr_parameters(graph: Graph, definition: protos.FunctionDef) -> None:
    kinds: dict[str, str] = {}
    for node_def in definition.node_def:
        for name, attr in sorted(node_def.attr.items()):
            if attr.placeholder:
                kind = next((x.type for x in graph.op_def(node_def.op).attr if x.name == name), "")
                if not kind or kinds.setdefault(attr.placeholder, kind) != kind:
                    raise InvalidArgumentError(f"the parameter {attr.placeholder!r} has no one kind")
    for name, kind in kinds.items():
        definition.signature.attr.add(name=name, type=kind)


def _is_stateful(node: Node) -> bool:
    if isinstance(callee := getattr(node, "callee", None), ImportedFunction):
        return callee.definition.signature.is_stateful
    return node.is_stub or is_stateful(node.op)
