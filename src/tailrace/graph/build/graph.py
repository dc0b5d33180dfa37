"""`tr.Graph`: nodes by name. It only grows, so what has been prepared from it stays valid."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np

from tailrace.core import protos, registry
from tailrace.core.bound_op import BoundOp
from tailrace.core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    OutOfRangeError,
)
from tailrace.core.opdef import Attrs, OpDef
from tailrace.core.process.with_blocks import block
from tailrace.core.scope import Layer, Scope, current, entered
from tailrace.core.static import Static
from tailrace.core.tensor import Operand, Tensor
from tailrace.graph.build import node_scopes
from tailrace.graph.build.node_scopes import colocation_hint, full_name, settings_of
from tailrace.graph.build.symbolic import Operation, SymbolicTensor, graph_tensor_class
from tailrace.graph.gradient_overrides import overridden
from tailrace.graph.inference import Deferred, infer_or_defer
from tailrace.graph.names import Names, check_node_name
from tailrace.graph.nodes import Node, Output, statics_as_read
from tailrace.graph.proto.library import GraphLibrary


class Graph:
    deferred = Deferred.KERNEL_ERRORS
    building_function = False
    finalized = False
    standing_layers: ClassVar[tuple[Layer, ...]] = ()  # They see the ops of every graph.
    seed: int | None = None  # Of its random ops. Until a trace is given one, it has that of its surroundings.

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self._suffixes: dict[str, int] = {}
        self._symbols: dict[Output, SymbolicTensor] = {}
        self._operations: dict[Node, Operation] = {}
        self._readers: dict[Output | Node, list[Node]] = {}
        self._indexed = 0  # How many nodes `_readers` covers.
        self._collections: dict[Any, list[Any]] = {}

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes.values())

    def node(self, name: str) -> Node:
        if name not in self.nodes:
            import difflib

            similar = difflib.get_close_matches(name, self.nodes, n=3)
            fix = f"did you mean {' or '.join(map(repr, similar))}?" if similar else None
            raise NotFoundError(f"the graph has no node named {name!r}", fix=fix)
        return self.nodes[name]

    def tensor(self, name: str) -> Output:
        """The tensor called 'node:1'; 'node' alone means its first output."""
        node_name, colon, digits = name.rpartition(":")
        if not (colon and digits.isdecimal()):
            node_name, digits = name, "0"
        node = self.node(node_name)
        if len(digits) > 9 or (not node.is_stub and int(digits) >= len(node.dtypes)):
            count = "fewer" if node.is_stub else len(node.dtypes)
            raise OutOfRangeError(f"there is no tensor {name!r}: {node.place} has {count} outputs")
        return Output(node, int(digits))

    def insert(self, nodes: Sequence[Node]) -> None:
        """Add all the nodes, or none if a name is taken."""
        self.check_not_finalized()
        named: dict[str, Node] = {}
        for node in nodes:
            if node.name in self.nodes or named.setdefault(node.name, node) is not node:
                raise InvalidArgumentError(f"two nodes are named {node.name!r}")
        self.nodes.update(named)

    def added(self, node: Node) -> None:
        """Called for each node that has been built in it, as opposed to imported."""

    def add(self, op: OpDef, inputs: Sequence[Output], attrs: Attrs, name: str | None) -> Node:
        """Add a node, with its shapes inferred, as `name_scope`, `device` and the like ask."""
        settings, scope = settings_of(self), current()
        statics: Sequence[Static] = [x.static for x in inputs]
        if name or settings.prefix:
            name = full_name(self, wanted := name or op.name)
            if wanted.endswith("/") and name not in self.nodes:
                self._suffixes.pop(name, None)  # A scope's name is kept for a node that asks for it.
        if not self.building_function:
            self.check_not_finalized()
            check_node_name(name or "node")
            statics = statics_as_read(op, attrs, inputs, statics)
        if override := settings.gradient_overrides.get(op.name):
            attrs = {**attrs, "_gradient": partial(overridden, override, BoundOp(op, attrs))}
        node = Node(self.unique_name(name or op.name), op.name, tuple(inputs), attrs, settings.control_inputs)
        node.statics = infer_or_defer(op, attrs, statics, self.deferred)
        self.nodes[node.name] = node
        self.added(node)
        if scope.device and scope.graph is self:
            node.device = scope.device
        if settings.colocation:
            node.hints = {"_class": colocation_hint(settings.colocation)}
            node.device = next((x.device for x in settings.colocation if x.device), "")
        if override:
            node.hints = {**node.hints, "_gradient_op_type": protos.AttrValue(s=override.encode())}
        for choose in () if settings.colocation else reversed(settings.device_functions):
            node.device = _device_name(choose(self.operation(node))) or ""
        return node

    def constant(self, value: Tensor, name: str | None = None) -> Output:
        """A node that holds an eager tensor."""
        attrs = {"value": np.asarray(value), "dtype": value.dtype}
        return Output(self.add(registry.lookup("Const"), (), attrs, name), 0)

    def symbol(self, output: Output) -> SymbolicTensor:
        """The tensor as ops take and give it."""
        if output not in self._symbols:
            kind = SymbolicTensor if self.building_function else graph_tensor_class(output)
            self._symbols.setdefault(output, kind(output, self))
        return self._symbols[output]

    def adopt(self, x: Tensor) -> Output:
        """What stands for the tensor in this graph."""
        if not isinstance(x, SymbolicTensor):
            return self.constant(x)
        if x.graph is not self:
            raise x.escaped()
        return x.output

    @block
    def as_default(self) -> Iterator[Self]:
        """Inside this block, ops add nodes to the graph rather than run."""
        with entered(self.scope()):
            yield self

    def scope(self) -> Scope:
        device = current().device if current().graph is self else settings_of(self).device
        return Scope(
            self._record, lambda x: self.symbol(self.constant(x)), self, device, self.standing_layers
        )

    def _record(self, bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> list[SymbolicTensor]:
        try:
            node = self.add(bound.op, [self.adopt(x) for x in inputs], bound.attrs, name)
        except OpError as error:
            raise error.also(ValueError).at(f"op {bound.op.name}") from None
        return [self.symbol(x) for x in node.outputs]

    @block
    def replaying(self) -> Iterator[None]:
        """Inside this block, nodes come from a function that need not suit its arguments unless it runs."""
        before, self.deferred = self.deferred, Deferred.BAD_SHAPES
        try:
            yield
        finally:
            self.deferred = before

    @property
    def may_be_skipped(self) -> bool:
        """Whether it is a branch, a loop's body, or a function that one may call."""
        return self.deferred >= Deferred.BAD_VALUES

    def __str__(self) -> str:
        return "a graph"

    def unique_name(self, wanted: str) -> str:
        name = wanted
        while name in self.nodes or name in self._suffixes:
            self._suffixes[wanted] = self._suffixes.get(wanted, 0) + 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        return name

    def reserve(self, wanted: str) -> str:
        """A unique name for a scope."""
        self._suffixes[name := self.unique_name(wanted)] = 0
        return name

    def unused_prefix(self, wanted: str) -> str:
        """The name, with a suffix if a node has it or is under it."""
        depth = wanted.count("/") + 1
        taken = ("/".join(name.split("/", depth)[:depth]) for name in self.nodes)
        return Names(taken, first_suffix=1).claim(wanted)

    def operation(self, node: Node) -> Operation:
        return self._operations.get(node) or self._operations.setdefault(node, Operation(node, self))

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
            return self.symbol(self.tensor(name)) if ":" in name else self.operation(self.node(name))
        except OpError as error:
            raise error.also(KeyError) from None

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
    def library(self) -> GraphLibrary:
        """The functions that nodes can call by name."""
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
        return settings_of(self).prefix[:-1]

    def control_dependencies(self, control_inputs: Iterable[Any] | None) -> AbstractContextManager[None]:
        """New nodes run after these operations or tensors. None lifts the enclosing blocks' too."""
        if control_inputs is None:
            return node_scopes.changed(self, control_inputs=())
        nodes = [*settings_of(self).control_inputs, *self.nodes_behind(control_inputs)]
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
        before = () if ignore_existing else settings_of(self).colocation
        added = () if op is None else self.nodes_behind([getattr(op, "handle", op)])
        return node_scopes.changed(self, colocation=(*before, *added))

    def gradient_override_map(self, op_type_map: Mapping[str, str]) -> AbstractContextManager[None]:
        """For `gradients`, new nodes of each op have what RegisterGradient has under the other name."""
        if not isinstance(op_type_map, Mapping) or not all(isinstance(x, str) for x in op_type_map.values()):
            raise InvalidArgumentError("op_type_map must be a dict of names").also(TypeError)
        return node_scopes.changed(
            self, gradient_overrides={**settings_of(self).gradient_overrides, **op_type_map}
        )

    @block
    def device(self, device_name_or_function: Any) -> Iterator[None]:
        """New nodes ask for this device. What its name leaves open is taken from the enclosing block.

        A function takes each new operation, and gives its device.
        """
        from tailrace.core.device_spec import merge_names

        name, functions = device_name_or_function, settings_of(self).device_functions
        if callable(name):
            with node_scopes.changed(self, device_functions=(*functions, name)):
                yield
            return
        is_default = current().graph is self
        outer = current().device if is_default else settings_of(self).device
        device = "" if name is None else merge_names(outer, _device_name(name))
        with entered(current().replace(device=device)) if is_default else nullcontext():
            with node_scopes.changed(self, device=device, device_functions=() if name is None else functions):
                yield


def _device_name(device: Any) -> Any:
    return device.to_string() if hasattr(device, "to_string") else device


def _text(name: Any) -> str:
    if not isinstance(name, str | bytes):
        raise InvalidArgumentError(f"a name must be text, not a {type(name).__name__}").also(TypeError)
    return name if isinstance(name, str) else name.decode(errors="replace")
