"""Copy a function, cycles included, with some of its edges moved."""

from collections.abc import Iterable, Mapping

from tailrace.graph.nodes import Function, Node, Output, in_order


def rewire(
    function: Function,
    moved: Mapping[Output, Output],
    stand_ins: Mapping[Node, Node | None],
) -> Function:
    """A copy in which data edges follow `moved` and control edges `stand_ins`, where None drops one."""

    def source(x: Output) -> Output:
        return moved.get(x, x)

    def controls(nodes: Iterable[Node]) -> list[Node]:
        return [found for node in nodes if (found := stand_ins.get(node, node))]

    def needs(node: Node) -> list[Node]:
        return [*controls(node.control_inputs), *(source(x).node for x in node.inputs)]

    roots = [*(source(x).node for x in function.results), *controls(function.targets)]
    nodes = in_order(roots, needs, allow_cycles=True)
    copies = {node: node.blank_copy() if node.inputs or node.control_inputs else node for node in nodes}

    def copied(x: Output) -> Output:
        return Output(copies[source(x).node], source(x).slot)

    for node, copy in copies.items():
        if copy is not node:
            copy.inputs = list(map(copied, node.inputs))
            copy.control_inputs = [copies[other] for other in controls(node.control_inputs)]
    results, targets = map(copied, function.results), map(copies.__getitem__, controls(function.targets))
    return Function(function.name, function.params, list(results), list(targets))
