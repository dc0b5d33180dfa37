"""TensorArrays to tensor lists, which are values and so can be compiled.

Every op on a TensorArray takes a dummy "flow" scalar that orders it after the writes before it.
Where those flows form plain chains, as the Python class makes them, the list can take their place.
A graph that does anything else with a TensorArray, such as take its gradient, is left as it is.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tailrace.core import dtypes, shapes
from tailrace.core.opdef import OpRole
from tailrace.graph.nodes import Function, Node, Output, constant, dependencies, new_node
from tailrace.graph.passes.copying import rewire
from tailrace.ops.control.v1_frames import MERGE, SWITCH, SWITCH_N

_WRITERS = ("TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArraySplitV3")
_READERS = ("TensorArrayReadV3", "TensorArrayGatherV3", "TensorArrayConcatV3", "TensorArraySizeV3")


def replace_tensor_arrays(function: Function, nodes: Sequence[Node]) -> Function:
    ops = [node for node in nodes if node.op_name.startswith("TensorArray")]
    if not ops or any(node.op_name not in ("TensorArrayV3", *_WRITERS, *_READERS) for node in ops):
        return function
    users: defaultdict[Output, list[Node]] = defaultdict(list)
    for node in nodes:
        for x in node.inputs:
            users[x].append(node)
    creators = [node for node in ops if node.op_name == "TensorArrayV3"]
    handles = _spread({Output(node, 0): node for node in creators}, users, ())
    flows = _spread({Output(node, 1): node for node in creators}, users, _WRITERS)
    if not _is_plain(function, ops, handles, flows, users) or _misses_a_write(nodes, ops, flows):
        return function
    stand_ins: dict[Node, Node | None] = {}
    moved: dict[Output, Output] = {}
    for node in (*ops, *(x.node for x in flows)):
        if node not in stand_ins:
            stand_ins[node] = new = _on_lists(node, flows)
            old = [Output(node, 1)] if node.op_name == "TensorArrayV3" else node.outputs
            moved.update(zip(old, new.outputs, strict=True))
    stand_ins |= {x.node: None for x in handles if x.node not in stand_ins}
    return rewire(function, moved, stand_ins)


def _carried(node: Node) -> list[Output]:
    """The outputs through which a node passes on its data."""
    if node.op_name in (*SWITCH, SWITCH_N):
        return node.outputs
    return node.outputs[:1] if node.role is OpRole.V1_CONTROL or node.op_name == "Identity" else []


def _spread(
    origins: dict[Output, Node], users: dict[Output, list[Node]], through: Sequence[str]
) -> dict[Output, Node]:
    """The TensorArray that each tensor downstream belongs to."""
    pending = list(origins)
    while pending:
        x = pending.pop()
        for node in users[x]:
            for y in node.outputs if node.op_name in through else _carried(node):
                if y not in origins:
                    origins[y] = origins[x]
                    pending.append(y)
    return origins


def _is_plain(
    function: Function,
    ops: list[Node],
    handles: dict[Output, Node],
    flows: dict[Output, Node],
    users: dict[Output, list[Node]],
) -> bool:
    for node in ops:
        if node.op_name != "TensorArrayV3":
            creator = handles.get(node.inputs[0])
            if creator is None or flows.get(node.inputs[-1]) is not creator:
                return False
            if any(x in flows or x in handles for x in node.inputs[1:-1]):
                return False
        # A write that is only waited for would be lost.
        if node.op_name in _WRITERS and not users[node.outputs[0]]:
            return False
    known = set(ops)
    for tensors in (handles, flows):
        for x, creator in tensors.items():
            if x in function.results or any(node not in known and not _carried(node) for node in users[x]):
                return False
            if x.node.op_name in MERGE and any(tensors.get(y) is not creator for y in x.node.inputs):
                return False
    return all(sum(node.op_name in _WRITERS for node in users[x]) <= 1 for x in flows)


def _misses_a_write(nodes: Sequence[Node], ops: list[Node], flows: dict[Output, Node]) -> bool:
    """Whether an op runs after a write but takes an older flow, so that a list would not show it."""
    bits = {node: 1 << k for k, node in enumerate(node for node in ops if node.op_name in _WRITERS)}
    writes: defaultdict[Node, int] = defaultdict(int)
    for node, bit in bits.items():
        writes[flows[node.inputs[-1]]] |= bit
    earlier = _upstream(bits, nodes, dependencies)
    shown = _upstream(bits, [x.node for x in flows], lambda node: (x.node for x in node.inputs if x in flows))
    return any(
        earlier[node] & writes[flows[node.inputs[-1]]] & ~shown[node.inputs[-1].node] & ~bits.get(node, 0)
        for node in ops
        if node.op_name != "TensorArrayV3"
    )


def _upstream(
    bits: dict[Node, int], nodes: Sequence[Node], needs: Callable[[Node], Iterable[Node]]
) -> defaultdict[Node, int]:
    """The bits of each node and of all that it needs, around loops too."""
    found = defaultdict(int, bits)
    is_settled = False
    while not is_settled:
        is_settled = True
        for node in nodes:
            before = found[node]
            for other in needs(node):
                found[node] |= found[other]
            is_settled &= found[node] == before
    return found


def _on_lists(node: Node, flows: dict[Output, Node]) -> Node:
    name, after = node.name, node.control_inputs
    if not node.op_name.startswith("TensorArray"):
        return new_node(name, node.op_name, node.inputs, after, **{**node.attrs, "T": dtypes.variant})

    def element_shape() -> Output:
        shape = node.attrs.get("element_shape")
        return constant(name, -1 if shape is None else [-1 if n is None else n for n in shape])

    def on_list(op_name: str, *inputs: Output, **attrs: Any) -> Node:
        dtype = node.attrs.get("dtype") or node.attrs.get("T")
        return new_node(name, op_name, inputs, after, element_dtype=dtype, **attrs)

    flow = node.inputs[-1]
    match node.op_name:
        case "TensorArrayV3":
            return on_list("TensorListReserve", element_shape(), *node.inputs, shape_type=dtypes.int32)
        case "TensorArraySizeV3":
            return new_node(name, "TensorListLength", [flow], after)
        case "TensorArrayConcatV3":
            rows = shapes.concatenate((None,), node.attrs["element_shape_except0"])
            return on_list("TensorListConcat", flow, element_shape=rows)
        case "TensorArraySplitV3":
            declared = new_node(name, "TensorListElementShape", [flow], after, shape_type=dtypes.int32)
            inputs = [node.inputs[1], Output(declared, 0), node.inputs[2]]
            return on_list("TensorListSplit", *inputs, shape_type=dtypes.int32)
        case "TensorArrayWriteV3":
            grows = flows[flow].attrs["dynamic_size"]
            return on_list("TensorListSetItem", flow, *node.inputs[1:3], resize_if_index_out_of_bounds=grows)
        case "TensorArrayScatterV3":
            return on_list("TensorListScatterIntoExistingList", flow, node.inputs[2], node.inputs[1])
    op_name = "TensorListGetItem" if node.op_name == "TensorArrayReadV3" else "TensorListGather"
    return on_list(op_name, flow, node.inputs[1], element_shape())
