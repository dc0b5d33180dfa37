"""Copy a function with some of its edges moved, or cut some of its nodes out as a function of their own.

Unlike the passes of `driver`, these take cycles, and keep the control edges as they are.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tailrace.core import dtypes
from tailrace.core.opdef import Effect
from tailrace.graph.nodes import Function, Node, Output, in_order, placeholder


def rewire(
    function: Function,
    moved: Mapping[Output, Output],
    stand_ins: Mapping[Node, Node | None],
    nodes: Iterable[Node] | None = None,
) -> Function:
    """A copy in which data edges follow `moved` and control edges `stand_ins`, where None drops one.

    It shares with the original all but `nodes`, which by default are those that have edges.
    """

    def sources(tensors: Sequence[Output]) -> list[Output]:
        return [moved.get(x, x) for x in tensors]

    def controls(others: Iterable[Node]) -> list[Node]:
        return [found for node in others if (found := stand_ins.get(node, node))]

    def needs(node: Node) -> list[Node]:
        return controls(node.control_inputs) + [x.node for x in sources(node.inputs)]

    def copied(tensors: Sequence[Output], after: Sequence[Node]) -> tuple[list[Output], list[Node]]:
        outputs = [Output(copies.get(node, node), slot) for node, slot in sources(tensors)]
        return outputs, [copies.get(node, node) for node in controls(after)] if after else []

    if nodes is None:
        roots = [x.node for x in sources(function.results)] + controls(function.targets)
        nodes = (x for x in in_order(roots, needs, allow_cycles=True) if x.inputs or x.control_inputs)
    copies = {node: node.copy() for node in nodes}
    for node, copy in copies.items():
        copy.inputs, copy.control_inputs = copied(node.inputs, node.control_inputs)
    return Function(function.name, function.params, *copied(function.results, function.targets))


def boundary(nodes: Sequence[Node], is_inside: Callable[[Node], bool]) -> tuple[list[Output], list[Node]]:
    """The tensors from outside that the nodes read, and the nodes outside that they wait for."""
    read = [x for node in nodes for x in node.inputs if not is_inside(x.node)]
    awaited = [other for node in nodes for other in node.control_inputs if not is_inside(other)]
    return list(dict.fromkeys(read)), list(dict.fromkeys(awaited))


def is_plain_constant(node: Node) -> bool:
    """Whether it can be repeated wherever it is used."""
    if node.op_name != "Const" or node.control_inputs:
        return False
    return node.attrs["dtype"] not in (dtypes.resource, dtypes.variant)


class CutOut(NamedTuple):
    function: Function
    inputs: list[Output]  # The tensors of the whole that its parameters stand for, and its results.
    outputs: Sequence[Output]
    after: list[Node]  # The nodes of the whole that it must wait for.


def cut_out(
    name: str,
    nodes: Sequence[Node],
    outputs: Sequence[Output],
    is_repeated: Callable[[Node], bool] = is_plain_constant,
    leading: Sequence[Output] = (),
) -> CutOut:
    """A function that gives these outputs of the nodes, and has all their effects.

    What they read from outside is a parameter, unless its node has no inputs and `is_repeated`. The
    parameters for any of `leading` come first, in that order.
    """
    read, after = boundary(nodes, set(nodes).__contains__)
    repeated = dict.fromkeys(x.node for x in read if is_repeated(x.node))
    given = dict.fromkeys(x for x in read if x.node not in repeated)
    params = {x: placeholder(x.name, x.dtype) for x in (*(x for x in leading if x in given), *given)}
    writes = [node for node in nodes if node.effect is Effect.WRITES]
    part = Function(name, list(params.values()), outputs, writes)
    return CutOut(
        rewire(part, params, dict.fromkeys(after), [*repeated, *nodes]), list(params), outputs, after
    )
