"""Import a GraphDef into a graph that may have nodes already: all of it, or on any error nothing."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from tailrace.core import protos, registry
from tailrace.core.errors import InvalidArgumentError, NotFoundError, OpError, invalid, listing
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.symbolic import Operation, SymbolicTensor
from tailrace.graph.names import Names, check_node_name
from tailrace.graph.nodes import Node, Output, dependencies, in_order
from tailrace.graph.proto.importer import ImportedLibrary, check_version
from tailrace.graph.proto.inferred_nodes import InferredNode, lacking_ops
from tailrace.ops.control.v1_frames import ENTER, NEXT_ITERATION


@dataclass
class ImportOptions:
    """Names are those in the GraphDef. Tensors and operations are the graph's."""

    prefix: str = ""
    uniquify_names: bool = False  # Rename a node whose name is taken, rather than fail.
    uniquify_prefix: bool = False  # Likewise for a prefix that is in use.
    default_device: str = ""  # For nodes that have none.
    input_map: dict[str, SymbolicTensor] = field(default_factory=dict)  # What to read instead of a tensor.
    control_map: dict[str, Operation] = field(default_factory=dict)  # What to wait for instead of a node.
    control_dependencies: list[Operation] = field(default_factory=list)  # Every new node runs after these.
    refuse_unused_mappings: bool = False  # Fail, rather than list them.
    validate_colocation: bool = False  # Fail, rather than ignore colocation with a node that is absent.
    return_tensors: list[str] = field(default_factory=list)
    return_operations: list[str] = field(default_factory=list)


class ImportResults(NamedTuple):
    tensors: list[SymbolicTensor]
    operations: list[Operation]
    unused_mappings: list[str]  # Those that no node reads, and that name nothing in the GraphDef.


def import_graph(graph: Graph, graph_def: Any, options: ImportOptions | None = None) -> ImportResults:
    """`graph_def` is a GraphDef, ours or TensorFlow's, or its bytes."""
    graph.check_not_finalized()
    return _Import(graph, own_copy(graph_def), options or ImportOptions()).finish()


def own_copy(graph_def: Any) -> protos.GraphDef:
    """Nodes are decoded when they are first used, by when the caller may have changed the original."""
    if isinstance(graph_def, protos.GraphDef):
        copy = protos.GraphDef()
        copy.CopyFrom(graph_def)
        return copy
    if getattr(getattr(graph_def, "DESCRIPTOR", None), "name", None) == "GraphDef":
        graph_def = graph_def.SerializeToString()
    if not isinstance(graph_def, bytes | bytearray | memoryview):
        raise invalid(f"expected a GraphDef, but got a {type(graph_def).__name__}", also=TypeError)
    return protos.parse(protos.GraphDef, bytes(graph_def), "the graph")


def split_name(tensor: str) -> tuple[str, int]:
    node, colon, digits = tensor.rpartition(":")
    return (node, int(digits)) if colon and digits.isdecimal() and len(digits) < 10 else (tensor, 0)


class _Import:
    def __init__(self, graph: Graph, graph_def: protos.GraphDef, options: ImportOptions) -> None:
        check_version(graph_def)
        self._graph, self._def, self._options = graph, graph_def, options
        as_tensor = partial(graph.as_graph_element, allow_operation=False)
        self._inputs = {split_name(key): as_tensor(x).output for key, x in options.input_map.items()}
        self._controls = {
            key.lstrip("^"): graph.nodes_behind([x])[0] for key, x in options.control_map.items()
        }
        self._used: set[tuple[str, int] | str] = set()
        self._library = ImportedLibrary(graph_def)
        graph.library.check(self._library)
        self._library.functions |= graph.library.functions
        self._nodes: dict[str, InferredNode] = {}  # by their names in the GraphDef
        for node_def in graph_def.node:
            self._declare(node_def)

    def _declare(self, node_def: protos.NodeDef) -> None:
        name, op_name = check_node_name(node_def.name), node_def.op
        if name in self._nodes:
            raise InvalidArgumentError(f"two nodes are named {name!r}")
        node = self._nodes[name] = InferredNode(node_def, self._library, self._node, self._tensor)
        if registry.find_or_discover(node.op_name) is None and op_name not in lacking_ops():
            raise NotFoundError(
                f"neither tailrace nor TensorFlow has an op named {op_name!r}{registry.broken_plugins()}",
                fix="if it is a custom op, register it first; `tr.load` accepts it as long as it is not run",
            ).at(node.place)
        node.device = node_def.device or self._options.default_device

    def _node(self, name: str) -> Node:
        if name in self._controls:
            self._used.add(name)
            return self._controls[name]
        return self._own(name)

    def _own(self, name: str) -> Node:
        if name not in self._nodes:
            raise InvalidArgumentError(f"the GraphDef has no node named {name!r}")
        return self._nodes[name]

    def _tensor(self, name: str) -> Output:
        if (key := split_name(name)) in self._inputs:
            self._used.add(key)
            return self._inputs[key]
        node, slot = self._own(key[0]), key[1]
        try:
            count = len(node.dtypes)
        except OpError:  # That is reported if the node is ever used.
            count = slot + 1
        if slot >= count:
            raise InvalidArgumentError(f"there is no tensor {name!r}: its node has {count} outputs")
        return Output(node, slot)

    def finish(self) -> ImportResults:
        graph, options, nodes = self._graph, self._options, list(self._nodes.values())
        own: set[Node] = set(nodes)

        def needs(node: Node) -> list[Node]:
            return [x for x in dependencies(node) if x in own and x.op_name not in NEXT_ITERATION]

        in_order(nodes, needs)  # It finds every input, and any cycle that is not a loop.
        self._check_mapped_dtypes()
        unused = [key for key in options.input_map if self._is_unused(split_name(key))]
        unused += [f"^{key}" for key in self._controls if key not in self._used and key not in self._nodes]
        if unused and options.refuse_unused_mappings:
            raise InvalidArgumentError(f"the GraphDef has nothing to map that is named {listing(unused)}")
        if after := graph.nodes_behind(options.control_dependencies):
            for node in nodes:
                if not needs(node):
                    node.control_inputs = list(dict.fromkeys([*node.control_inputs, *after]))
        outputs = [graph.symbol(self._tensor(name)) for name in options.return_tensors]
        returned = [self._own(name) for name in options.return_operations]
        self._rename(self._prefix())
        graph.insert(nodes)
        graph.library.merge(self._library)
        if nodes:
            graph.library.merge_versions(self._def.versions)
        return ImportResults(outputs, [*map(graph.operation, returned)], unused)

    def _is_unused(self, key: tuple[str, int]) -> bool:
        node = self._nodes.get(key[0])
        return key not in self._used and (node is None or key[1] >= len(node.dtypes))

    def _check_mapped_dtypes(self) -> None:
        for (name, slot), x in self._inputs.items():
            node = self._nodes.get(name)
            if node is None or slot >= len(node.dtypes) or (name, slot) not in self._used:
                continue
            if (wanted := Output(node, slot).value_dtype) is not x.value_dtype:
                raise InvalidArgumentError(f"'{name}:{slot}' is {wanted}, but is mapped to a {x.value_dtype}")

    def _prefix(self) -> str:
        if not (wanted := self._options.prefix.removesuffix("/")):
            return ""
        check_node_name(wanted)
        if self._options.uniquify_prefix:
            return f"{self._graph.unused_prefix(wanted)}/"
        return f"{wanted}/"

    def _rename(self, prefix: str) -> None:
        graph, names = self._graph, {old: prefix + old for old in self._nodes}
        if clashes := [old for old, new in names.items() if new in graph.nodes]:
            if not self._options.uniquify_names:
                raise InvalidArgumentError(
                    f"the graph has a node named {names[clashes[0]]!r} already",
                    fix="import it under a prefix",
                )
            taken = Names([*graph.nodes, *names.values()], first_suffix=1)
            names |= {old: taken.claim(names[old]) for old in clashes}
        frames = self._frame_names(prefix)
        for old, node in self._nodes.items():
            node.name, attrs = names[old], node.definition.attr
            if "_class" in attrs:
                try:
                    leaders = [names.get(name) or self._node(name).name for name in node.colocation]
                except OpError as error:  # Freezing often leaves the name of a variable that it has removed.
                    if self._options.validate_colocation:
                        raise error.at(f"the colocation of {node.place}") from None
                    leaders = []
                attrs["_class"].list.s[:] = [f"loc:@{name}".encode() for name in leaders]
            if node.op_name in ENTER and "frame_name" in attrs:
                attrs["frame_name"].s = frames[_frame(node)].encode()

    def _frame_names(self, prefix: str) -> dict[str, str]:
        """Loops of one name would be taken for one loop."""
        if not (ours := sorted({_frame(node) for node in self._nodes.values() if node.op_name in ENTER})):
            return {}
        taken = Names((_frame(node) for node in self._graph if node.op_name in ENTER), first_suffix=1)
        return {name: taken.claim(prefix + name) for name in ours}


def _frame(enter: Node) -> str:
    if (saved := enter.as_saved) is None:
        return enter.attrs["frame_name"]
    return saved.attr["frame_name"].s.decode(errors="replace") if "frame_name" in saved.attr else ""
