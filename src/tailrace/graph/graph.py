"""A graph: nodes by name. It only grows, so what has been prepared from it stays valid."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np

from tailrace.core import registry
from tailrace.core.bound import BoundOp
from tailrace.core.errors import InvalidArgumentError, NotFoundError, OpError, OutOfRangeError
from tailrace.core.opdef import Attrs, OpDef
from tailrace.core.scope import Scope, current, entered
from tailrace.core.tensor import Tensor
from tailrace.graph.inference import infer_outputs
from tailrace.graph.nodes import Node, Output
from tailrace.graph.symbolic import SymbolicTensor


class Graph:
    building_function = False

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
    ) -> Node:
        """Add a node, with its shapes inferred and its name made unique."""
        node = Node(self.unique_name(name or op.name), op.name, tuple(inputs), attrs, tuple(control_inputs))
        node.statics = infer_outputs(op, attrs, [x.static for x in inputs])
        self.nodes[node.name] = node
        self.added(node)
        return node

    def added(self, node: Node) -> None:
        """Called for each node that `add` has made."""

    def constant(self, value: Tensor, name: str | None = None) -> Output:
        """A node that holds an eager tensor."""
        attrs = {"value": np.asarray(value), "dtype": value.dtype}
        return Output(self.add(registry.lookup("Const"), (), attrs, name), 0)

    def symbol(self, output: Output) -> SymbolicTensor:
        """The tensor as ops take and give it."""
        if output not in self._symbols:
            self._symbols.setdefault(output, SymbolicTensor(output, self))
        return self._symbols[output]

    def adopt(self, x: Tensor) -> Output:
        """What stands for the tensor in this graph."""
        if not isinstance(x, SymbolicTensor):
            return self.constant(x)
        if x.graph is not self:
            raise x.escaped()
        return x.output

    @contextmanager
    def as_default(self) -> Iterator[Self]:
        """Inside this block, ops add nodes to the graph rather than run."""
        with entered(Scope(self._record, lambda x: self.symbol(self.constant(x)), self)):
            yield self

    def _record(self, bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> list[SymbolicTensor]:
        try:
            node = self.add(bound.op, [self.adopt(x) for x in inputs], bound.attrs, name)
        except OpError as error:
            raise error.also(ValueError).at(f"op {bound.op.name}") from None
        if device := current().device:
            node.device = device
        return [self.symbol(x) for x in node.outputs]

    def __str__(self) -> str:
        return "a graph"

    def unique_name(self, wanted: str) -> str:
        name = wanted
        while name in self.nodes:
            self._suffixes[wanted] = self._suffixes.get(wanted, 0) + 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        return name
