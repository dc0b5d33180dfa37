"""Gradients of tensors that are in a graph already, with no tape."""

from collections.abc import Container, Sequence

from tailrace.autodiff.backprop import Backward, Gradients, Record, backpropagate, dense, no_gradient_error
from tailrace.autodiff.functions import extend
from tailrace.core import dispatch
from tailrace.core.bound_op import BoundOp, is_differentiable
from tailrace.core.errors import NotFoundError, UnimplementedError
from tailrace.core.opdef import Effect, OpRole
from tailrace.core.tensor import Operand, Tensor
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.tracing import call_op, function_name
from tailrace.graph.nodes import Function, Node, Output, in_order
from tailrace.graph.passes.prepare import prepare
from tailrace.graph.passes.reachability import downstream, is_v1_control, under_v1_control
from tailrace.ops.common.gradients import or_zeros


def gradients(
    graph: Graph, ys: Sequence[Tensor], seeds: Gradients, xs: Sequence[Tensor], stops: Sequence[Tensor] = ()
) -> list[Operand | None]:
    """Add the gradients to the graph, which must be the scope's. Those of `stops` go no further."""
    targets, sources = ([graph.adopt(x) for x in tensors] for tensors in (ys, xs))
    blocked = {graph.adopt(x).node for x in stops}
    targets = _through_a_call(graph, targets, sources, blocked)
    reached, records = set(sources), []
    for node in _leading_to(targets, blocked):
        if node not in blocked and not reached.isdisjoint(node.inputs):
            records.append(_record(graph, node, reached))
            reached.update(x for x in node.outputs if is_differentiable(x.dtype))
    ends, starts = ([*map(graph.symbol, outputs)] for outputs in (targets, sources))
    return backpropagate(records, ends, seeds, starts, set(map(id, starts)), _refuse)


def _leading_to(targets: Sequence[Output], blocked: Container[Node]) -> list[Node]:
    def needs(node: Node) -> list[Node]:
        return [] if node in blocked else [x.node for x in node.inputs]

    return in_order([y.node for y in targets], needs, allow_cycles=True)


def _through_a_call(
    graph: Graph, targets: Sequence[Output], sources: Sequence[Output], blocked: set[Node]
) -> list[Output]:
    """Targets that TF1's control flow computes, computed again by a call, which has If and While in it."""
    nodes = _leading_to(targets, blocked)
    starts = set(sources)
    moved = downstream(nodes, lambda node: not starts.isdisjoint(node.inputs))
    if not any(map(is_v1_control, moved - blocked)):
        return list(targets)
    nodes = in_order([y.node for y in targets], allow_cycles=True)
    inside = under_v1_control(nodes)
    results = [y for y in targets if y.node in inside]
    given = {
        x: x.value_dtype for node in nodes if node in inside for x in node.inputs if x.node not in inside
    }
    function = prepare(function_name("control_flow"), given, results, for_replay=True)
    if function.effect is Effect.WRITES or not inside.isdisjoint([*blocked, *(x.node for x in sources)]):
        raise UnimplementedError(
            "a gradient passes through TF1 control flow only if that and what follows it have no effects, "
            "and hold none of the xs or stop_gradients",
            fix="build the loop or branch with while_loop or cond",
        )
    outputs = dispatch.apply(call_op(function), [*map(graph.symbol, given)])
    again = dict(zip(results, map(graph.adopt, outputs), strict=True))
    return [again.get(y, y) for y in targets]


def _calling(gradient: Function) -> Backward:
    """The gradient that a function was given when it was added to the graph."""

    def backward(dys: Gradients, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        bound, arguments = call_op(gradient), [*inputs, *or_zeros(list(map(dense, dys)), outputs)]
        bound.op.check_inputs(bound.attrs, [x.dtype for x in arguments])
        return dispatch.apply(bound, arguments)

    return backward


def _refuse(bound: BoundOp) -> None:
    raise no_gradient_error(bound, NotFoundError)


def _record(graph: Graph, node: Node, reached: set[Output]) -> Record:
    bound, backward = BoundOp(node.op, node.attrs), None
    if node.role is OpRole.CALL and (gradient := node.attrs["f"].gradient):
        backward = _calling(gradient)
    elif node.functions:
        watched = [x in reached for x in node.inputs]
        bound, more, backward = extend(bound, [*map(graph.symbol, node.inputs)], watched, in_place=True)
        node.extend(bound.op.name, bound.attrs, [*map(graph.adopt, more)])
        graph.forget_readers()
    return bound, [*map(graph.symbol, node.inputs)], [*map(graph.symbol, node.outputs)], backward
