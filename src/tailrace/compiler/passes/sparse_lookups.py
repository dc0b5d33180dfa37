"""The steps of `embedding_lookup_sparse` that native code can do without.

TensorFlow finds the distinct ids, gathers their rows, and sums rows of that copy. Without the first two
steps, the sum gets the table and the ids, and adds the same rows in turn.
The interpreter keeps them, for their errors.
"""

from collections import defaultdict
from collections.abc import Sequence

from tailrace.core import dtypes
from tailrace.graph.nodes import Function, Node, Output

_SUMS = "SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"


def _gathers_stored_rows(node: Node) -> bool:
    """A table that is computed would have to be computed in full."""
    if node.op_name not in ("ResourceGather", "GatherV2") or node.attrs["batch_dims"]:
        return False
    if node.op_name == "GatherV2":
        table, _, axis = (x.node for x in node.inputs)
        if table.op_name not in ("Const", "ReadVariableOp") or axis.op_name != "Const":
            return False
        if axis.attrs["value"].tolist() != 0:
            return False
    return node.dtypes[0] in (dtypes.float32, dtypes.float64)


def steps_before_sums(function: Function) -> set[Node]:
    sums = [node for node in function.nodes if node.op_name.removesuffix("WithNumSegments") in _SUMS]
    users = defaultdict[Output, int](int, dict.fromkeys(function.results, 1))
    for node in function.nodes if sums else ():
        for x in node.inputs:
            users[x] += 1
    found = set()
    for rows, numbers, *_ in (node.inputs for node in sums):
        gather, unique = rows.node, numbers.node
        if unique.op_name == "Unique" and _gathers_stored_rows(gather):
            is_chain = unique.outputs == [gather.inputs[1], numbers]
            if is_chain and all(users[x] == 1 for x in (rows, *unique.outputs)):
                found |= {gather, unique}
    return found


def skipped_step(node: Node) -> Node | Sequence[Output]:
    """What stands for such a step."""
    if node.op_name == "ResourceGather":
        return Node(node.name, "ReadVariableOp", node.inputs[:1], {"dtype": node.dtypes[0]})
    return [node.inputs[0]] * len(node.outputs)
