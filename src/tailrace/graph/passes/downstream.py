"""Which nodes depend on certain others, in a graph that may have cycles."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from tailrace.core.opdef import OpRole
from tailrace.graph.nodes import Node, dependencies


def downstream(nodes: Sequence[Node], is_start: Callable[[Node], bool]) -> set[Node]:
    """Those of the nodes that are starts, or that follow one."""
    found = {node for node in nodes if is_start(node)}
    followers = defaultdict(list)
    for node in nodes if found else ():
        for source in dependencies(node):
            followers[source].append(node)
    pending = list(found)
    while pending:
        fresh = set(followers[pending.pop()]) - found
        found |= fresh
        pending += fresh
    return found


def is_v1_control(node: Node) -> bool:
    return node.role is OpRole.V1_CONTROL or node.op_name.startswith("TensorArray")


def under_v1_control(nodes: Sequence[Node]) -> set[Node]:
    """Those that TF1's control flow may run many times or never, and which cannot be taken on their own."""
    return downstream(nodes, is_v1_control)
