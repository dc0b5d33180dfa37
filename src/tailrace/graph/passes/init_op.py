"""Divide an init op that needs missing ops into what can run, and what must wait.

A part that waits leaves the variables and tables that it would change unready, and only calls
that use one of those are refused. If it is not known what a part changes, every call is.
"""

from collections.abc import Container, Iterable, Sequence
from contextlib import nullcontext, suppress

from tailrace.core import dtypes
from tailrace.core.errors import OpError
from tailrace.core.opdef import Effect
from tailrace.graph.effects import EffectOrder
from tailrace.graph.nodes import Function, Node
from tailrace.graph.passes.prepare import prepare
from tailrace.graph.passes.reachability import reachable, stubs


class InitOp:
    def __init__(self, roots: Sequence[Node] = (), done: Container[str] = ()) -> None:
        """`done` names the effects that an earlier attempt has had."""
        self.lacking = stubs(roots, {})
        self.runnable = Function("init", [], [])
        self._unready: set[str] | None = None  # The resources, by name. None stands for all.
        # With the missing ops' outputs unknown, it may not be possible.
        with suppress(OpError) if self.lacking else nullcontext():
            self._divide(prepare("init", {}, [], roots).nodes, done)

    def _divide(self, nodes: Sequence[Node], done: Container[str]) -> None:
        waiting: set[Node] = set()
        unready: set[str] = set()
        handles: dict[Node, set[str]] = {}  # The resources that each node is given or names.
        consumed = {x.node for node in nodes for x in node.inputs}
        order, is_known = EffectOrder(), True
        for node in nodes:
            node.control_inputs = ()
            given = (x.node for x in node.inputs if not x.node.is_stub and x.dtype is dtypes.resource)
            inner = reachable([root for function in node.functions for root in function.roots], {})
            handles[node] = _resources([node, *inner]).union(*map(handles.__getitem__, given))
            if node.effect is Effect.WRITES and node.name in done:
                continue
            is_stuck = any(x.is_stub for x in (node, *inner)) or any(x.node in waiting for x in node.inputs)
            if not is_stuck and unready.isdisjoint(handles[node]):
                order.append(node)
                continue
            waiting.add(node)
            if _may_write(node):
                unready |= handles[node]
                changes_a_stubs = node.is_stub and any(x.node.is_stub for x in node.inputs)
                is_known &= node in consumed or bool(handles[node]) or changes_a_stubs
        self.runnable = Function("init", [], [], order.last_write)
        self._unready = unready if is_known else None

    def lacking_for(self, nodes: Iterable[Node]) -> list[Node]:
        """The nodes whose ops must be supplied before these can run."""
        is_ready = self._unready is not None and (
            not self._unready or self._unready.isdisjoint(_resources(nodes))
        )
        return [] if is_ready else self.lacking


def _may_write(node: Node) -> bool:
    """A missing op with functions, such as a dataset's map, only passes its handles on to them."""
    if node.is_stub and node.functions:
        return any(function.effect is Effect.WRITES for function in node.functions)
    return node.effect is Effect.WRITES


def _resources(nodes: Iterable[Node]) -> set[str]:
    """The names of the variables and tables that these nodes open."""
    return {
        node.attrs.get("shared_name") or node.attrs.get("_node", node).name
        for node in nodes
        if not (node.is_stub or node.functions or node.op_name == "Placeholder")
        and dtypes.resource in node.dtypes
        and ("shared_name" in node.attrs or not node.inputs or node.op.is_plugin)
    }
