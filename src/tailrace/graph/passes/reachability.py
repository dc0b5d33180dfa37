"""Which nodes others need, and which depend on them, in a graph that may have cycles."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tailrace.core import registry
from tailrace.core.opdef import OpRole
from tailrace.graph.nodes import Function, Node, Output, dependencies, in_order


def needed(roots: Iterable[Node], fed: Mapping[Output, Any], allow_cycles: bool = False) -> list[Node]:
    """The nodes that must run when the fed tensors are given, in order."""
    replaced = fully_fed(fed)

    def needs(node: Node) -> list[Node]:
        data = [x.node for x in node.inputs if x not in fed]
        return [other for other in node.control_inputs if other not in replaced] + data

    return in_order((root for root in roots if root not in replaced), needs, allow_cycles)


def fully_fed(fed: Mapping[Output, Any]) -> set[Node]:
    """Nodes that need not run even for a control edge, since all their outputs are fed."""
    return {x.node for x in fed if x.node.is_stub or all(y in fed for y in x.node.outputs)}


def stubs(roots: Iterable[Node], fed: Mapping[Output, Any]) -> list[Node]:
    """Every needed node whose op tailrace lacks, in called functions too."""
    return [node for node in reachable(roots, fed) if node.is_stub]


def lacking_after_discovery(roots: Sequence[Node], fed: Mapping[Output, Any]) -> list[Node]:
    """Like `stubs`, but if there are any, the installed plugins are loaded first."""
    if not stubs(roots, fed):
        return []
    registry.discover()
    return stubs(roots, fed)


def reachable(roots: Iterable[Node], fed: Mapping[Output, Any]) -> list[Node]:
    """The needed nodes, and those of every function that they may call."""
    nodes = needed(roots, fed, allow_cycles=True)
    seen: set[Function] = set()
    for node in nodes:  # The list grows as functions are found.
        for function in node.functions:
            if function not in seen:
                seen.add(function)
                nodes += needed(function.roots, dict.fromkeys(function.params), allow_cycles=True)
    return nodes


def downstream(nodes: Sequence[Node], is_start: Callable[[Node], bool]) -> set[Node]:
    """Those of the nodes that are starts, or that follow one."""
    starts, followers = list(filter(is_start, nodes)), defaultdict(list)
    for node in nodes if starts else ():
        for source in dependencies(node):
            followers[source].append(node)
    return set(in_order(starts, followers.__getitem__, allow_cycles=True))


def reach(starts: Iterable[int], edges: Sequence[Iterable[int]]) -> set[int]:
    """These and all that they lead to, in a graph of numbers that has a list of edges for each."""
    found, pending = set[int](), list(starts)
    while pending:
        if (number := pending.pop()) not in found:
            found.add(number)
            pending += edges[number]
    return found


def ancestors(ends: Iterable[int], edges: Sequence[Iterable[int]]) -> set[int]:
    """These and all that lead to them."""
    sources: list[list[int]] = [[] for _ in edges]
    for source, targets in enumerate(edges):
        for target in targets:
            sources[target].append(source)
    return reach(ends, sources)


def components(links: Iterable[tuple[Node, Node]]) -> list[list[Node]]:
    """The groups of nodes that these pairs join."""
    neighbours = defaultdict(list)
    for a, b in links:
        neighbours[a].append(b)
        neighbours[b].append(a)
    groups, seen = [], set[Node]()
    for node in neighbours:
        if node not in seen:
            groups.append(in_order([node], neighbours.__getitem__, allow_cycles=True))
            seen.update(groups[-1])
    return groups


def is_v1_control(node: Node) -> bool:
    return node.role is OpRole.V1_CONTROL or node.op_name.startswith("TensorArray")


def under_v1_control(nodes: Sequence[Node]) -> set[Node]:
    """Those that TF1's control flow may run many times or never, and which cannot be taken on their own."""
    return downstream(nodes, is_v1_control)
