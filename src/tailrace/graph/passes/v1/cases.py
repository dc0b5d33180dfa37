"""_SwitchN, to which freezing lowers a Case, to a balanced tree of Switch nodes."""

from collections.abc import Sequence

from tailrace.core import dtypes
from tailrace.graph.nodes import Function, Node, Output, constant, in_order, new_node, original
from tailrace.graph.passes.copying import rewire
from tailrace.graph.passes.v1.outlining import identity
from tailrace.ops.control.v1_frames import SWITCH_N


def replace_cases(function: Function) -> Function:
    # The nodes of one Case must share their predicates, to be seen as one conditional.
    predicates: dict[tuple[Output, int], dict[range, Output]] = {}
    moved: dict[Output, Output] = {}
    stand_ins: dict[Node, Node | None] = {}
    for node in in_order(function.roots):
        if node.op_name != SWITCH_N:
            continue
        data, index = node.inputs
        branches = range(len(node.dtypes))
        key = original(index), len(branches)
        if key not in predicates:
            # Unsigned, so that a negative index is too large, which means the last branch.
            unsigned = new_node(node.name, "Cast", [key[0]], SrcT=dtypes.int32, DstT=dtypes.uint32)
            predicates[key] = _predicates(Output(unsigned, 0), branches)
        ready = identity(node.name, data, [*node.control_inputs, identity(node.name, index).node])
        stand_ins[node] = ready.node
        moved.update(zip(node.outputs, _route(ready, branches, predicates[key]), strict=True))
    return rewire(function, moved, stand_ins) if moved else function


def _halves(x: Output, is_lower: Output, branches: range) -> list[tuple[Output, range]]:
    upper, lower = new_node(x.node.name, "Switch", [x, is_lower], T=x.value_dtype).outputs
    middle = len(branches) // 2
    return [(lower, branches[:middle]), (upper, branches[middle:])]


def _predicates(index: Output, branches: range) -> dict[range, Output]:
    """For these branches and each part of them, whether the index is in the lower half."""
    if len(branches) == 1:
        return {}
    name = index.node.name
    middle = constant(name, branches[len(branches) // 2], dtypes.uint32)
    found = {branches: Output(new_node(name, "Less", [index, middle], T=dtypes.uint32), 0)}
    for half in _halves(index, found[branches], branches):
        found |= _predicates(*half)
    return found


def _route(x: Output, branches: range, predicates: dict[range, Output]) -> Sequence[Output]:
    if len(branches) == 1:
        return [x]
    return [y for half in _halves(x, predicates[branches], branches) for y in _route(*half, predicates)]
