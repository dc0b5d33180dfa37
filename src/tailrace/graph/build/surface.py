"""The methods that `tf.Graph` has. `Graph` inherits them, and holds the nodes."""

import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

from tailrace.core import protos, registry
from tailrace.core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    UnimplementedError,
)
from tailrace.core.process.with_blocks import block
from tailrace.core.scope import current, entered
from tailrace.core.tensor import Operand
from tailrace.graph.build import node_scopes
from tailrace.graph.build.operation import Operation
from tailrace.graph.build.symbolic import SymbolicTensor
from tailrace.graph.nodes import Node, Output

if TYPE_CHECKING:
    from tailrace.graph.build.graph import Graph
    from tailrace.graph.proto.library import GraphLibrary


class GraphSurface:
    nodes: dict[str, Node]
    building_function = False
    finalized = False
    seed: int | None = None  # Of its random ops. Until a trace is given one, it has that of its surroundings.
    _indexed = 0  # How many nodes `_readers` covers.

    @property
    def _graph(self) -> "Graph":
        return cast("Graph", self)

    @cached_property
    def _operations(self) -> dict[Node, Operation]:
        return {}

    def operation(self, node: Node) -> Operation:
        return self._operations.get(node) or self._operations.setdefault(node, Operation(node, self._graph))

    def get_operations(self) -> list[Operation]:
        return list(map(self.operation, list(self.nodes.values())))

    def find_operation(self, name: str) -> Operation | None:
        return self.operation(self.nodes[name]) if name in self.nodes else None

    def get_operation_by_name(self, name: str) -> Operation:
        return self.as_graph_element(_text(name), allow_tensor=False)

    def get_tensor_by_name(self, name: str) -> SymbolicTensor:
        return self.as_graph_element(_text(name), allow_operation=False)

    def as_graph_element(self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True) -> Any:
        """The tensor or operation that a name such as 'x:0' or 'x', or a variable, stands for."""
        if isinstance(obj, str | bytes):
            found = self._named(_text(obj))
        else:
            found = getattr(obj, "graph_element", obj)
        if not isinstance(found, SymbolicTensor | Operation):
            kind = "an eager tensor or variable" if isinstance(obj, Operand) else f"a {type(obj).__name__}"
            error = InvalidArgumentError(f"expected a tensor or operation of the graph, but got {kind}")
            raise error.also(TypeError)
        if found.graph is not self:
            raise InvalidArgumentError(f"{found.name!r} belongs to another graph").also(ValueError)
        if isinstance(found, Operation) and not allow_operation:
            cause, fix = f"{found.name!r} is an operation, not a tensor", f"try '{found.name}:0'"
        elif isinstance(found, SymbolicTensor) and not allow_tensor:
            cause, fix = f"{found.name!r} is a tensor, not an operation", f"try {found.op.name!r}"
        else:
            return found
        raise InvalidArgumentError(cause, fix=fix).also(ValueError, TypeError)

    def _named(self, name: str) -> SymbolicTensor | Operation:
        if ":" in name and not re.fullmatch(r".+:[0-9]+", name):
            raise InvalidArgumentError(f"{name!r} is neither 'node' nor 'node:0'").also(ValueError)
        try:
            graph = self._graph
            return graph.symbol(graph.tensor(name)) if ":" in name else self.operation(graph.node(name))
        except OpError as error:
            raise error.also(KeyError) from None

    @cached_property
    def _readers(self) -> dict[Output | Node, list[Node]]:
        return {}

    def readers(self, source: Output | Node) -> list[Node]:
        """The nodes that take this tensor, once for each time, or that wait for this node."""
        for node in reversed(list(islice(reversed(self.nodes.values()), len(self.nodes) - self._indexed))):
            sources: list[Output | Node] = [*node.inputs, *node.control_inputs]
            for x in sources:
                self._readers.setdefault(x, []).append(node)
            self._indexed += 1
        return list(self._readers.get(source, ()))

    def forget_readers(self) -> None:
        """For when a node has gained inputs."""
        self._indexed = 0
        self._readers.clear()

    @cached_property
    def library(self) -> "GraphLibrary":
        """The functions that nodes can call by name."""
        from tailrace.graph.proto.library import GraphLibrary

        return GraphLibrary()

    def op_def(self, name: str) -> protos.OpDef:
        """The signature of an op or of one of the graph's functions."""
        from tailrace.graph.proto.messages import export_op

        if name in self.library.functions:
            return self.library[name].definition.signature
        if (op := registry.find(name)) is None:
            raise NotFoundError(f"tailrace has no op named {name!r}, and the graph has no such function")
        return export_op(op)

    @property
    def graph_def_versions(self) -> protos.VersionDef:
        return self.library.versions()

    @property
    def version(self) -> int:
        """It grows as nodes are added."""
        return len(self.nodes)

    def as_graph_def(self, from_version: int | None = None, add_shapes: bool = False) -> protos.GraphDef:
        """Every node, whatever `from_version` says, as in TensorFlow."""
        from tailrace.graph.proto.exporter import Exporter

        exporter = Exporter(strip_defaults=False)
        for function in self.library.functions.values():
            exporter.add_function(function)
        graph_def = exporter.graph_def(list(self.nodes.values()), add_shapes=add_shapes)
        graph_def.versions.MergeFrom(self.graph_def_versions)
        return graph_def

    def finalize(self) -> None:
        """Refuse any further change."""
        self.finalized = True

    def check_not_finalized(self) -> None:
        if self.finalized:
            raise FailedPreconditionError("the graph is finalized, and cannot change").also(RuntimeError)

    @cached_property
    def _collections(self) -> dict[Any, list[Any]]:
        return {}

    @property
    def collections(self) -> list[Any]:
        return list(self._collections)

    def get_all_collection_keys(self) -> list[str]:
        return [key for key in self._collections if isinstance(key, str)]

    def add_to_collection(self, name: Any, value: Any) -> None:
        self.check_not_finalized()
        self.get_collection_ref(name).append(value)

    def add_to_collections(self, names: Any, value: Any) -> None:
        for name in [names] if isinstance(names, str) else dict.fromkeys(names):
            self.add_to_collection(name, value)

    def get_collection_ref(self, name: Any) -> list[Any]:
        return self._collections.setdefault(name, [])

    def get_collection(self, name: Any, scope: str | None = None) -> list[Any]:
        """`scope` is a regular expression that the start of an item's name must match."""
        items = self._collections.get(name, ())
        return [x for x in items if scope is None or (hasattr(x, "name") and re.match(scope, x.name))]

    def clear_collection(self, name: Any) -> None:
        self.check_not_finalized()
        self._collections.pop(name, None)

    def name_scope(self, name: str | None) -> AbstractContextManager[str]:
        return node_scopes.prefixed(self, name)

    def get_name_scope(self) -> str:
        return node_scopes.settings_of(self).prefix[:-1]

    def control_dependencies(self, control_inputs: Iterable[Any] | None) -> AbstractContextManager[None]:
        """New nodes run after these operations or tensors. None lifts the enclosing blocks' too."""
        if control_inputs is None:
            return node_scopes.changed(self, control_inputs=())
        nodes = [*node_scopes.settings_of(self).control_inputs, *self.nodes_behind(control_inputs)]
        return node_scopes.changed(self, control_inputs=tuple(dict.fromkeys(nodes)))

    def nodes_behind(self, items: Iterable[Any]) -> list[Node]:
        """In a function, whatever is not its own has run already, or is kept in order in any case."""
        nodes = []
        for item in items:
            item = getattr(item, "values", item) if hasattr(item, "dense_shape") else item
            if not self.building_function or isinstance(item, str) or getattr(item, "graph", None) is self:
                found = self.as_graph_element(item)
                nodes.append(found.node if isinstance(found, Operation) else found.output.node)
        return nodes

    def colocate_with(self, op: Any, ignore_existing: bool = False) -> AbstractContextManager[None]:
        """New nodes must run on the device of this operation, tensor or variable."""
        if op is None and not ignore_existing:
            raise InvalidArgumentError("colocate_with(None) needs ignore_existing=True").also(ValueError)
        before = () if ignore_existing else node_scopes.settings_of(self).colocation
        added = () if op is None else self.nodes_behind([getattr(op, "handle", op)])
        return node_scopes.changed(self, colocation=(*before, *added))

    @block
    def device(self, device_name_or_function: Any) -> Iterator[None]:
        """New nodes ask for this device. What its name leaves open is taken from the enclosing block."""
        from tailrace.core.device_spec import DeviceSpec, merge_names

        name = device_name_or_function
        if callable(name):
            raise UnimplementedError("a device is chosen by name, not by a function")
        is_default = current().graph is self
        outer = current().device if is_default else node_scopes.settings_of(self).device
        device = (
            ""
            if name is None
            else merge_names(outer, name.to_string() if isinstance(name, DeviceSpec) else name)
        )
        with entered(current().replace(device=device)) if is_default else nullcontext():
            with node_scopes.changed(self, device=device):
                yield


def _text(name: Any) -> str:
    if not isinstance(name, str | bytes):
        raise InvalidArgumentError(f"a name must be text, not a {type(name).__name__}").also(TypeError)
    return name if isinstance(name, str) else name.decode(errors="replace")
