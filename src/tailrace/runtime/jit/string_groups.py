"""Keep strings on one side of a region's edge. They cross it as objects, which costs more than most ops."""

from collections.abc import Container, Sequence

from tailrace.compiler.lowering.rules import StringUse, rule_for, strings_read_by
from tailrace.core import dtypes
from tailrace.graph.nodes import Node
from tailrace.graph.passes.reachability import components


def strings_to_interpret(
    nodes: Sequence[Node], interpreted: Container[Node], messages: Container[Node]
) -> dict[Node, str]:
    """The further nodes that had better stay with the interpreter, each with the reason."""

    def has_packed(node: Node) -> bool:
        """Any other op takes or gives objects in either tier."""
        return node not in interpreted or (not node.is_stub and node.op.runs_packed(node.attrs))

    links = []
    members = set(nodes)
    for node in nodes:
        read = node.inputs if node in interpreted or node in messages else strings_read_by(node)
        sources = [x.node for x in read if x.dtype is dtypes.string]
        if (sources or dtypes.string in node.dtypes) and has_packed(node):
            links += [(node, x) for x in (node, *sources) if x in members and has_packed(x)]
    reasons: dict[Node, str] = {}
    for group in components(links):
        if any(node in interpreted for node in group):
            reasons |= dict.fromkeys(group, "its strings are also used by the interpreter")
        elif all((rule := rule_for(node)) and rule.strings is StringUse.MOVES for node in group):
            reasons |= dict.fromkeys(group, "it only moves strings, which is quicker with objects")
    return reasons
