"""Put a prepared function through the graph optimizers that users have registered.

They see what will run: pruned, with calls inlined. A GraphDef cannot hold all that a node does, such as
an eager variable's handle, a model's sandbox or a Python callback. So every node gets a name of its
own, in the functions of loops too, and one that comes back under that name gets those things back.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from typing import Any, NamedTuple

from tailrace.core import dtypes, protos, registry
from tailrace.core.errors import InvalidArgumentError, NotFoundError, OpError, listing
from tailrace.core.opdef import LABEL, Attrs, Effect
from tailrace.core.shapes import Shape, TensorShape
from tailrace.core.static import Static
from tailrace.graph.build.graph import Graph
from tailrace.graph.inference import infer_outputs
from tailrace.graph.names import Names, as_argument_name, as_node_name
from tailrace.graph.nodes import Function, Node, Output, placeholder, placeholder_like, refuse_stubs
from tailrace.graph.passes.driver import Pass
from tailrace.graph.passes.prepare import prepare
from tailrace.graph.passes.reachability import reachable
from tailrace.graph.proto.exporter import Exporter
from tailrace.graph.proto.importer import keeps_models_context
from tailrace.graph.proto.merging import import_graph, own_copy

_is_optimizing = ContextVar("is_optimizing", default=False)


class GraphOptimizer(NamedTuple):
    device_type: str
    optimize: Callable[[protos.GraphDef, "GraphItem"], Any]

    def __str__(self) -> str:
        return f"graph optimizer {getattr(self.optimize, '__qualname__', self.optimize)!r}"


class TensorProperties(NamedTuple):
    dtype: dtypes.DType
    shape: TensorShape


class GraphItem:
    """What an optimizer may know about the graph that it was given, whatever it has since changed."""

    def __init__(self, graph_def: protos.GraphDef, source: "_Export") -> None:
        self._graph_def = graph_def
        self.feed_nodes = [x.node.name for x in source.exported.params]
        self.fetch_nodes = list(dict.fromkeys(node.name for node in source.ends))
        # Its result must have nodes of these names.
        self.nodes_to_preserve = list(dict.fromkeys([*self.feed_nodes, *self.fetch_nodes, *source.stateful]))

    @cached_property
    def _graph(self) -> Graph:
        import_graph(graph := Graph(), self._graph_def)
        return graph

    def input_properties(self, node_name: str) -> list[TensorProperties]:
        return _properties(self._graph.node(node_name).inputs)

    def output_properties(self, node_name: str) -> list[TensorProperties]:
        return _properties(self._graph.node(node_name).outputs)

    def op_def(self, name: str) -> protos.OpDef:
        """The signature of an op, or of one of the graph's functions."""
        return self._graph.op_def(name)


def _properties(tensors: Sequence[Output]) -> list[TensorProperties]:
    return [TensorProperties(x.dtype, TensorShape(x.static.shape)) for x in tensors]


def optimized(function: Function, feed_shapes: Sequence[Shape], fetch_names: Sequence[str]) -> Function:
    """A prepared function with the same signature. What an optimizer itself runs is left as it is."""
    if _is_optimizing.get():
        return function
    try:
        _is_optimizing.set(True)
        for optimizer in [x for x in registry.optimizers if x.device_type == "CPU"]:
            try:
                source = _Export(function, feed_shapes, fetch_names)
                result = optimizer.optimize(own_copy(source.graph_def), GraphItem(source.graph_def, source))
                function = source.imported(result)
            except OpError as error:
                raise error.at(str(optimizer)) from None
    finally:
        _is_optimizing.set(False)
    return function


class _Export(Pass):
    def __init__(self, function: Function, feed_shapes: Sequence[Shape], fetch_names: Sequence[str]) -> None:
        super().__init__()
        self._function, self._names = function, Names()
        self._new_names: dict[Node, str] = {}
        self._originals: dict[str, Node] = {}
        self._written: dict[str, protos.NodeDef] = {}
        self._copies: dict[Function, Function] = {}
        feeds = [as_node_name(x.node.name.removesuffix(":0")) for x in function.params]
        params = [
            placeholder_like(self._names.claim(name), Static(x.dtype, shape))
            for name, x, shape in zip(feeds, function.params, feed_shapes, strict=True)
        ]
        results = self._named(function.results, fetch_names)
        self.exported = self.run(Function(function.name, function.params, results, function.targets), params)
        self.ends = [*(x.node for x in self.exported.results), *self.exported.targets]
        self.stateful = [
            node.name
            for node in self.exported.nodes
            if node.effect is Effect.WRITES or (node.effect and not node.inputs) or _is_opaque(node)
        ]
        nodes = [*(x.node for x in params), *self.exported.nodes]
        self.graph_def = Exporter(self._note, strip_defaults=False).graph_def(nodes, add_shapes=True)

    @staticmethod
    def _named(results: Sequence[Output], names: Sequence[str]) -> list[Output]:
        """Preparing has bypassed the Identity nodes that were fetched."""
        return [
            x if x.node.name == name else Output(Node(name, "Identity", [x], {"T": x.dtype}), 0)
            for x, name in zip(results, names, strict=True)
        ]

    def run(self, function: Function, arguments: Sequence[Output]) -> Function:
        # The ends come first, since theirs are the names that users know.
        params = set(function.params)
        ends = (x.node for x in function.results if x not in params)
        for node in dict.fromkeys([*ends, *function.nodes]):
            name = self._new_names[node] = self._names.claim(as_node_name(node.name))
            self._originals[name] = node
        return super().run(function, arguments)

    def visit(self, original: Node, node: Node) -> Sequence[Output]:
        node.name = self._new_names[original]
        node.set_attrs({key: x for key, x in node.attrs.items() if not _is_private(key)})
        if _is_opaque(original):
            node = placeholder(node.name, node.dtypes[0], node.attrs["value"].shape).node
        with suppress(OpError):  # The run reports it.
            node.statics = infer_outputs(original.op, original.attrs, [x.static for x in node.inputs])
        return self.rewritten(node)

    def nested(self, node: Node, function: Function) -> Function:
        if function not in self._copies:
            params = [
                placeholder(self._names.claim(as_argument_name(x.node.name)), x.dtype)
                for x in function.params
            ]
            self._copies[function] = self.run(function, params)
        return self._copies[function]

    def _note(self, node: Node, node_def: protos.NodeDef) -> None:
        self._written[node_def.name] = node_def

    def imported(self, result: Any) -> Function:
        import_graph(graph := Graph(), result)
        kept = [
            *(x.node.name for x in self.exported.params),
            *(node.name for node in self.ends),
            *self.stateful,
        ]
        if lost := [name for name in dict.fromkeys(kept) if name not in graph.nodes]:
            raise InvalidArgumentError(f"it has dropped {listing(lost)}", fix="keep `item.nodes_to_preserve`")
        try:
            params, results = (
                [graph.tensor(x.name) for x in part] for part in (self.exported.params, self.exported.results)
            )
        except NotFoundError as error:
            raise InvalidArgumentError(error.cause) from None
        feeds = {new: old.dtype for new, old in zip(params, self._function.params, strict=True)}
        targets = [graph.node(node.name) for node in self.exported.targets]
        nodes = reachable([*(x.node for x in results if x not in feeds), *targets], feeds)
        refuse_stubs([node for node in nodes if node.is_stub])
        for node in nodes:
            self._restore(node)
        function = prepare(self._function.name, feeds, results, targets)
        for x, new, old in zip(results, function.results, self._function.results, strict=True):
            if new.dtype is not old.dtype:
                raise InvalidArgumentError(f"it has changed {x.name!r} from {old.dtype} to {new.dtype}")
        return function

    @cached_property
    def _sandbox(self) -> Attrs:
        """For new nodes: they may do no more with files than the model's own."""
        found = (node.attrs for node in self._originals.values() if "_context" in node.attrs)
        return next(({"_context": attrs["_context"]} for attrs in found), {})

    def _restore(self, node: Node) -> None:
        original, before, now = self._originals.get(node.name), self._written.get(node.name), node.as_saved
        if original is None or before is None or now is None or now.op != before.op:
            if keeps_models_context(node.op):
                node.attrs = {**node.attrs, **self._sandbox}
        elif not node.functions and _public(now) == _public(before):
            vars(node).update(op_name=original.op_name, op=original.op, attrs=original.attrs)
            node.effect = original.effect
        else:
            node.attrs = {**node.attrs, **{key: x for key, x in original.attrs.items() if _is_private(key)}}


def _is_private(attr_name: str) -> bool:
    return attr_name.startswith("_") and attr_name != LABEL


def _public(node_def: protos.NodeDef) -> dict[str, Any]:
    return {name: node_def.attr[name] for name in node_def.attr if not _is_private(name)}


def _is_opaque(node: Node) -> bool:
    """An object of this process. Optimizers see a placeholder."""
    return node.op_name == "Const" and node.dtypes[0] in (dtypes.resource, dtypes.variant)
