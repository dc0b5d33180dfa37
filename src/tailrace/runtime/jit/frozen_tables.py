"""Give regions the lookup tables that have been filled for good. To a region, their arrays are weights.

Any other table stays with the interpreter, which reads it under its lock, so no answer is ever stale.
"""

from typing import TYPE_CHECKING

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.core.opdef import OpRole
from tailrace.core.resources import KernelContext
from tailrace.graph.nodes import Function, Node, Output
from tailrace.graph.passes.copying import rewire

if TYPE_CHECKING:
    from tailrace.ops.lookup.tables import StaticTable


def with_frozen_tables(function: Function, context: KernelContext) -> Function:
    moved: dict[Output, Output] = {}
    for node in function.nodes:
        replace = _REPLACERS.get(node.op_name.removesuffix("V2"))
        if (
            replace
            and (table := _filled_table(node.inputs[0].node, context))
            and (new := replace(node, table))
        ):
            moved[node.outputs[0]] = new
    stand_ins = {old.node: new.node if old.node.control_inputs else None for old, new in moved.items()}
    return rewire(function, moved, stand_ins) if moved else function


def _filled_table(source: Node, context: KernelContext) -> "StaticTable | None":
    from tailrace.ops.lookup.tables import StaticTable

    if source.op_name != "Const" and (source.role is not OpRole.TABLE or source.inputs):
        return None
    handle = source.op.instantiate(source.attrs, context)()
    table = handle.item() if handle.size == 1 else None
    return table if isinstance(table, StaticTable) and table.entries else None


def _constant(node: Node, value: Array) -> Output:
    attrs = {"value": value, "dtype": dtypes.from_numpy(value.dtype)}
    return Node(f"{node.name}/table", "Const", (), attrs).outputs[0]


def _size(node: Node, table: "StaticTable") -> Output | None:
    """A constant could not pass on the order of effects."""
    return None if node.control_inputs else _constant(node, np.array(len(table.entries), np.int64))


def _find(node: Node, table: "StaticTable") -> Output | None:
    (_, keys, default), entries = node.inputs, table.entries
    if (table.key_dtype, table.value_dtype) != (keys.dtype, default.dtype):
        return None
    if default.node.op_name != "Const" or (fallback := default.node.attrs["value"]).ndim:
        return None
    index = [_constant(node, array) for array in entries.index]
    find = Node(node.name, "_FindEntries", [keys, *index], {"T": keys.dtype}, node.control_inputs)
    values = _constant(node, np.concatenate([fallback.reshape(1), entries.values[: len(entries)]]))
    attrs = {"Tparams": default.dtype, "Tindices": dtypes.int64, "validate_indices": True}
    return Node(f"{node.name}/values", "Gather", [values, *find.outputs], attrs).outputs[0]


_REPLACERS = {"LookupTableFind": _find, "LookupTableSize": _size}
