"""Gradients of tensors that are in a graph already, with no tape."""

from collections.abc import Sequence

from tailrace.autodiff.backprop import Gradients, Record, backpropagate, no_gradient_error
from tailrace.autodiff.functions import extend
from tailrace.core.bound import BoundOp, is_differentiable
from tailrace.core.errors import NotFoundError
from tailrace.core.tensor import Operand, Tensor
from tailrace.graph.graph import Graph
from tailrace.graph.nodes import Node, Output, in_order


def gradients(
    graph: Graph, ys: Sequence[Tensor], seeds: Gradients, xs: Sequence[Tensor], stops: Sequence[Tensor] = ()
) -> list[Operand | None]:
    """Add the gradients to the graph, which must be the scope's. Those of `stops` go no further."""
    targets, sources = ([graph.adopt(x) for x in tensors] for tensors in (ys, xs))
    blocked = {graph.adopt(x).node for x in stops}
    reached, records = set(sources), []
    for node in in_order(
        [y.node for y in targets], lambda node: () if node in blocked else [x.node for x in node.inputs], True
    ):
        if node not in blocked and not reached.isdisjoint(node.inputs):
            records.append(_record(graph, node, reached))
            reached.update(x for x in node.outputs if is_differentiable(x.dtype))
    ends, starts = ([*map(graph.symbol, outputs)] for outputs in (targets, sources))
    return backpropagate(records, ends, seeds, starts, set(map(id, starts)), _refuse)


def _refuse(bound: BoundOp) -> None:
    raise no_gradient_error(bound, NotFoundError)


def _record(graph: Graph, node: Node, reached: set[Output]) -> Record:
    bound, backward = BoundOp(node.op, node.attrs), None
    if node.functions:
        watched = [x in reached for x in node.inputs]
        bound, more, backward = extend(bound, [*map(graph.symbol, node.inputs)], watched, in_place=True)
        node.extend(bound.op.name, bound.attrs, [*map(graph.adopt, more)])
    return bound, [*map(graph.symbol, node.inputs)], [*map(graph.symbol, node.outputs)], backward
