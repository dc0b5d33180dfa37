"""Decide which tier runs each node of a function, and when.

Each node gets the earliest phase that its inputs allow. Even phases are native and odd ones are
interpreted, so there are as few regions as the longest alternation in the graph.
"""

import itertools
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from tailrace.compiler.lowering.rules import constant_inputs, length_inputs, obstacle, rule_for, written_by
from tailrace.compiler.passes.assertion_messages import messages_in
from tailrace.core import dtypes
from tailrace.core.opdef import Effect, OpRole
from tailrace.graph.nodes import Function, Node, Output, dependencies
from tailrace.graph.passes.reachability import components
from tailrace.runtime.jit.string_groups import strings_to_interpret

_ATTEMPTS_TO_GATHER = 8


@dataclass
class TierAssignment:
    phases: dict[Node, int]
    # Work on weights alone has no phase. Each phase that needs it has a copy, so that in every
    # region it stays work on weights, done once.
    floating: set[Node]
    interpreted: dict[Node, str]  # with the reason
    shape_arithmetic: set[Output]


def is_source(node: Node) -> bool:
    """It gives the same value on every call, and belongs to no phase."""
    return node.op_name == "Const" or node.role is OpRole.VARIABLE


def assign_tiers(function: Function, fixed: Sequence[int], refused: Mapping[Node, str]) -> TierAssignment:
    """`fixed` parameters hold shape arithmetic, and `refused` nodes turned out not to compile."""
    derived = _shape_arithmetic(function, fixed)
    nodes = [node for node in function.nodes if not is_source(node)]
    reasons = {node: reason for node in nodes if (reason := refused.get(node) or _obstacle(node, derived))}
    for message in (messages := messages_in(function) - refused.keys()):
        del reasons[message]
    reasons = strings_to_interpret(nodes, reasons, messages) | reasons
    floating = _weight_work(function, reasons)
    nodes = [node for node in nodes if node not in floating]
    groups = _list_groups(nodes)
    floors: dict[Node, int] = {}
    # A list has no form that both tiers share, so all its users go in one region or are interpreted.
    for attempt in itertools.count():
        phases = _phases(nodes, reasons, floors)
        unsettled = [group for group in groups if not _is_together(function, group, phases)]
        if not unsettled:
            break
        for group in unsettled:
            if attempt < _ATTEMPTS_TO_GATHER and _may_be_native(function, group, reasons):
                floors |= dict.fromkeys(group, max(phases[node] for node in group))
            else:
                reasons = dict.fromkeys(group, "its tensor list is also used by the interpreter") | reasons
                floors = {}
    return TierAssignment(phases, floating, reasons, derived)


def _changes_state(node: Node) -> bool:
    if node.functions and node.op.effect is not Effect.WRITES:
        return any(_changes_state(inner) for function in node.functions for inner in function.nodes)
    only_checks = obstacle(node) is None and not written_by(node)
    return node.effect is Effect.WRITES and not only_checks


def _weight_work(function: Function, interpreted: Container[Node]) -> set[Node]:
    reads_stay_valid = not any(map(_changes_state, function.nodes))
    found = {x.node for x in function.params if x.dtype is dtypes.resource}
    found.update(filter(is_source, function.nodes))
    floating = set()
    for node in function.nodes:
        is_movable = node.effect is Effect.NONE or (node.op_name == "ReadVariableOp" and reads_stay_valid)
        is_plain = not node.functions and dtypes.variant not in node.dtypes and node not in interpreted
        if node.inputs and is_movable and is_plain and all(x.node in found for x in node.inputs):
            found.add(node)
            floating.add(node)
    return floating


def _shape_arithmetic(function: Function, fixed: Sequence[int]) -> set[Output]:
    """The tensors that are constant once the shapes are known."""
    derived = {function.params[k] for k in fixed}
    for node in function.nodes:
        is_pure = node.effect is Effect.NONE and not node.functions
        if node.role is OpRole.SHAPE or (is_pure and derived.issuperset(node.inputs)):
            derived.update(x for x in node.outputs if x.dtype is not dtypes.variant)
    return derived


def measuring_nodes(function: Function, fixed: Sequence[int]) -> list[Node]:
    """Those of which the data may decide some length."""
    derived = _shape_arithmetic(function, fixed)

    def measures(node: Node) -> bool:
        counts = (rule := rule_for(node)) and rule.measures and dtypes.variant not in node.dtypes
        if counts or not derived.issuperset(length_inputs(node)):
            return True
        return any(measuring_nodes(inner, ()) for inner in node.functions)

    return list(filter(measures, function.nodes))


def is_integral(x: Output) -> bool:
    return x.dtype.is_integer or x.dtype.is_bool


def _obstacle(node: Node, derived: set[Output]) -> str | None:
    if node.role is OpRole.SHAPE:
        return None
    if node.dtypes and all(x in derived and is_integral(x) for x in node.outputs):
        return None  # It will be folded.
    if reason := obstacle(node):
        return reason
    measurable = [x for x in length_inputs(node) if x.dtype.is_integer]
    if not derived.issuperset(x for x in constant_inputs(node) if x not in measurable):
        return "its shape depends on the data"
    # A branch on a constant needs only the side that it takes.
    if node.role is OpRole.WHILE or (node.functions and node.inputs[0] not in derived):
        for function in node.functions:
            inner = _shape_arithmetic(function, range(len(function.params)))
            for part in function.nodes:
                if not is_source(part) and (reason := obstacle(part)) and _obstacle(part, inner):
                    return f"{part.place}: {reason}"
    return None


def _phases(
    nodes: Sequence[Node], interpreted: Mapping[Node, str], floors: Mapping[Node, int]
) -> dict[Node, int]:
    phases: dict[Node, int] = {}
    for node in nodes:
        earliest = max([floors.get(node, 0), *(phases.get(other, 0) for other in dependencies(node))])
        phases[node] = earliest + (earliest % 2 != (node in interpreted))
    return phases


def _list_groups(nodes: Sequence[Node]) -> list[list[Node]]:
    """Nodes that are joined by tensor lists, with any parameters and constants that supply them."""
    links = []
    for node in nodes:
        links += [(node, node)] if dtypes.variant in node.dtypes else []
        links += [(node, x.node) for x in node.inputs if x.dtype is dtypes.variant]
    return components(links)


def _may_be_native(function: Function, group: Sequence[Node], interpreted: Container[Node]) -> bool:
    returned = {x.node for x in function.results if x.dtype is dtypes.variant}
    return not any(node in interpreted or node in returned or not node.inputs for node in group)


def _is_together(function: Function, group: Sequence[Node], phases: Mapping[Node, int]) -> bool:
    found = {phases.get(node, 1) for node in group}
    return all(phase % 2 for phase in found) or (len(found) == 1 and _may_be_native(function, group, ()))
