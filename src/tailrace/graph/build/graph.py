"""A graph: nodes by name. It only grows, so what has been prepared from it stays valid.

The methods that have TensorFlow's names are in `surface`.
"""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from tailrace.core import registry
from tailrace.core.bound_op import BoundOp
from tailrace.core.errors import InvalidArgumentError, NotFoundError, OpError, OutOfRangeError
from tailrace.core.opdef import Attrs, OpDef
from tailrace.core.process.with_blocks import block
from tailrace.core.scope import Scope, current, entered
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.build.inference import Deferred, infer_or_defer
from tailrace.graph.build.node_scopes import colocation_hint, full_name, settings_of
from tailrace.graph.build.surface import GraphSurface
from tailrace.graph.build.symbolic import SymbolicTensor, graph_tensor_class
from tailrace.graph.names import Names, check_node_name
from tailrace.graph.nodes import Node, Output, statics_as_read


class Graph(GraphSurface):
    deferred = Deferred.KERNEL_ERRORS

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self._suffixes: dict[str, int] = {}
        self._symbols: dict[Output, SymbolicTensor] = {}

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

    def add(
        self,
        op: OpDef,
        inputs: Sequence[Output],
        attrs: Attrs,
        name: str | None = None,
        control_inputs: Sequence[Node] = (),
        statics: Sequence[Static] | None = None,
    ) -> Node:
        """Add a node, with its shapes inferred and its name made unique. `statics` are the inputs'."""
        node = Node(self.unique_name(name or op.name), op.name, tuple(inputs), attrs, tuple(control_inputs))
        node.statics = infer_or_defer(op, attrs, statics or [x.static for x in inputs], self.deferred)
        self.nodes[node.name] = node
        self.added(node)
        return node

    def added(self, node: Node) -> None:
        """Called for each node that `add` has made."""

    def place(self, op: OpDef, inputs: Sequence[Output], attrs: Attrs, name: str | None) -> Node:
        """Add a node as the blocks around the caller ask: `name_scope`, `device` and the like."""
        settings, scope, statics = settings_of(self), current(), None
        if name or settings.prefix:
            name = full_name(self, wanted := name or op.name)
            if wanted.endswith("/") and name not in self.nodes:
                self._suffixes.pop(name, None)  # A scope's name is kept for a node that asks for it.
        if not self.building_function:
            self.check_not_finalized()
            check_node_name(name or "node")
            statics = statics_as_read(op, attrs, inputs, [x.static for x in inputs])
        node = self.add(op, inputs, attrs, name, settings.control_inputs, statics)
        if scope.device and scope.graph is self:
            node.device = scope.device
        if settings.colocation:
            node.hints = {"_class": colocation_hint(settings.colocation)}
            node.device = next((x.device for x in settings.colocation if x.device), "")
        return node

    def constant(self, value: Tensor, name: str | None = None) -> Output:
        """A node that holds an eager tensor."""
        attrs = {"value": np.asarray(value), "dtype": value.dtype}
        return Output(self.place(registry.lookup("Const"), (), attrs, name), 0)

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
        return Scope(self._record, lambda x: self.symbol(self.constant(x)), self, device)

    def _record(self, bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> list[SymbolicTensor]:
        try:
            node = self.place(bound.op, [self.adopt(x) for x in inputs], bound.attrs, name)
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
