"""Nodes that native code can do without. They stay in the function, for the interpreter to raise errors.

- TensorFlow's `embedding_lookup_sparse` finds the distinct ids, gathers their rows, and sums rows of that
  copy. Without the first two steps, the sum gets the table and the ids, and adds the same rows in turn.
- Only the interpreter shows the message of an assertion.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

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


def _steps_before_sums(function: Function) -> set[Node]:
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


def messages_in(function: Function) -> set[Node]:
    """The nodes that format text for assertions alone."""
    found = {node for node in function.nodes if node.op_name == "StringFormat"}
    readers = (node for node in function.nodes if found and node.op_name != "Assert")
    return found - {x.node for node in readers for x in node.inputs} - {x.node for x in function.results}


def steps_to_skip(function: Function) -> set[Node]:
    return _steps_before_sums(function) | messages_in(function)


def skipped(node: Node) -> Node | Sequence[Output]:
    """What stands for such a step."""
    if node.op_name == "StringFormat":
        return Node(node.name, "Const", (), {"value": np.array(b"", object), "dtype": dtypes.string})
    if node.op_name == "ResourceGather":
        return Node(node.name, "ReadVariableOp", node.inputs[:1], {"dtype": node.dtypes[0]})
    return [node.inputs[0]] * len(node.outputs)
