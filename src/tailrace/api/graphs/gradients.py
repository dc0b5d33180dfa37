"""Symbolic gradients as C has them: stricter than `tr.gradients`, and always dense."""

from collections.abc import Sequence
from typing import Any

from tailrace.api.differentiation.gradients import gradients
from tailrace.api.graphs.queries import endpoint
from tailrace.autodiff.backprop import dense
from tailrace.core.errors import InvalidArgumentError, listing
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.symbolic import SymbolicTensor
from tailrace.graph.names import check_node_name
from tailrace.graph.nodes import in_order
from tailrace.ops.common.gradients import zero_gradient


def add_gradients(
    graph: Graph,
    ys: Sequence[Any],
    xs: Sequence[Any],
    dys: Sequence[Any] | None = None,
    prefix: str | None = None,
) -> list[SymbolicTensor]:
    """The gradient of the sum of the ys for each x, under `prefix/` or else the first free `gradients_1/`."""
    targets, sources, seeds = ([endpoint(graph, x) for x in part] for part in (ys, xs, dys or ()))
    free = graph.unused_prefix(check_node_name("gradients" if prefix is None else prefix))
    if prefix is not None and free != prefix:
        raise InvalidArgumentError(f"the prefix {prefix!r} is in use", fix=f"{free!r} is free")
    nodes = in_order([y.node for y in targets], lambda node: [x.node for x in node.inputs], allow_cycles=True)
    reached = {*targets, *(x for node in nodes for x in node.inputs)}
    if unreached := [x.name for x in sources if x not in reached]:
        raise InvalidArgumentError(f"none of the ys depends on {listing(unreached)}")
    ends, starts, given = ([*map(graph.symbol, part)] for part in (targets, sources, seeds))
    with graph.as_default(), graph.name_scope(f"{free}/"):
        found = gradients(ends, starts, given if dys is not None else None, name=f"{free}/")
        return [zero_gradient(x) if dx is None else dense(dx) for x, dx in zip(starts, found, strict=True)]  # type: ignore[misc]
