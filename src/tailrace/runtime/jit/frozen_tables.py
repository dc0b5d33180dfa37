"""Give regions the lookup tables that have been filled for good. To a region, their arrays are weights.

Any other table stays with the interpreter, which reads it under its lock, so no answer is ever stale.
"""

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.core.opdef import OpRole
from tailrace.core.resources import KernelContext
from tailrace.graph.nodes import Function, Node, Output
from tailrace.graph.passes.copying import rewire

_FINDS = "LookupTableFind", "LookupTableFindV2"


def with_frozen_tables(function: Function, context: KernelContext) -> Function:
    finds = (node for node in function.nodes if node.op_name in _FINDS)
    found = {node: lookup for node in finds if (lookup := _on_arrays(node, context))}
    moved = {node.outputs[0]: lookup.outputs[0] for node, lookup in found.items()}
    return rewire(function, moved, found) if found else function


def _handle(source: Node, context: KernelContext) -> Array | None:
    """If it is the same on every call."""
    is_fixed = source.op_name == "Const" or (source.role is OpRole.TABLE and not source.inputs)
    return source.op.instantiate(source.attrs, context)() if is_fixed else None


def _on_arrays(node: Node, context: KernelContext) -> Node | None:
    from tailrace.ops.lookup.tables import StaticTable

    def constant(value: Array) -> Output:
        attrs = {"value": value, "dtype": dtypes.from_numpy(value.dtype)}
        return Node(f"{node.name}/table", "Const", (), attrs).outputs[0]

    source, keys, default = node.inputs
    handle = _handle(source.node, context)
    table = handle.item() if handle is not None and handle.size == 1 else None
    if not isinstance(table, StaticTable) or not (entries := table.entries):
        return None
    if (table.key_dtype, table.value_dtype) != (keys.dtype, default.dtype):
        return None
    if default.node.op_name != "Const" or (fallback := default.node.attrs["value"]).ndim:
        return None
    index = map(constant, entries.index)
    find = Node(node.name, "_FindEntries", [keys, *index], {"T": keys.dtype}, node.control_inputs)
    values = constant(np.concatenate([fallback.reshape(1), entries.values[: len(entries)]]))
    attrs = {"Tparams": default.dtype, "Tindices": dtypes.int64, "validate_indices": True}
    return Node(f"{node.name}/values", "Gather", [values, *find.outputs], attrs)
