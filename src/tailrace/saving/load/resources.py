"""The tables and other resources of a loaded model, and TF1's ops on them in their present forms."""

from collections.abc import Sequence
from functools import cached_property

from tailrace.api.state.trackable import StoredState
from tailrace.core import dtypes, registry
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array
from tailrace.core.opdef import Attrs, OpDef, OpRole
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.build.replay import inline
from tailrace.graph.nodes import Function, Node, Output, constant, in_order
from tailrace.graph.passes.prepare import prepare
from tailrace.graph.passes.reachability import reachable
from tailrace.graph.proto.importer import ImportedFunction
from tailrace.ops.lookup.tables import StaticTable, Table
from tailrace.saving.load.loaded_graph import LoadedGraph
from tailrace.saving.load.loaded_object import LoadedObject

_ON_HANDLES = {
    "Assign": "AssignVariableOp",
    "AssignAdd": "AssignAddVariableOp",
    "AssignSub": "AssignSubVariableOp",
    "IsVariableInitialized": "VarIsInitializedOp",
}


class LoadedResource(LoadedObject):
    """A table, or another resource. Ops take its `resource_handle`."""

    @cached_property
    def resource_handle(self) -> Tensor:
        return self._loaded_from.reviver.resource_handle(self._loaded_as)

    def _is_stored(self) -> bool:
        return self._loaded_as in self._loaded_from.stored_handles

    def _stored_state(self) -> StoredState | None:
        table = self.resource_handle._array.item() if self._is_stored() else None
        if not isinstance(table, Table):
            return None

        def read() -> Sequence[Array]:
            with table.lock:
                return table.export()

        def write(arrays: Sequence[Array]) -> None:
            with table.lock:
                table.load(*arrays)

        parts = {"-keys": Static(table.key_dtype), "-values": Static(table.value_dtype)}
        return StoredState("table", parts, read, write)


class GraphTable(LoadedResource):
    """A table of a graph that was saved without objects. A static one is made again from its entries."""

    def __init__(self, loaded: LoadedGraph, handle: Output) -> None:
        super().__init__(loaded, -1)
        self._handle, self.resource_handle = handle, loaded.reviver.handle(handle)

    def _is_stored(self) -> bool:
        return not isinstance(self.resource_handle._array.item(), StaticTable)

    def _create_resource(self) -> Tensor:
        return inline(modernized(creator_of(self._handle)), [])[0]

    def _initialize(self) -> None:
        table = self.resource_handle._array.item()
        if not self._is_stored() and table.entries:
            entries = map(Tensor, table.export(), (table.key_dtype, table.value_dtype))
            raw.LookupTableImportV2(self.resource_handle, *entries)


def is_table(node: Node) -> bool:
    return node.role is OpRole.TABLE


def makes_table(node: Node) -> bool:
    """Itself, or as a call, which is how a graph holds the tables of a TF2 model that was loaded into it."""
    if node.role is not OpRole.CALL or node.inputs or node.dtypes != (dtypes.resource,):
        return is_table(node)
    return any(map(is_table, reachable([node], {})))


def creator_of(handle: Output) -> Function:
    """The part of a graph that gives this handle."""
    function = prepare("resource", {}, [handle])
    # A TF1 reference that is fetched is read.
    return Function(function.name, [], function.results[0].node.inputs) if handle.is_reference else function


def modernized(function: Function) -> Function:
    """Change a prepared function to use handles for its variables and tables, as TF2's functions must."""
    for node in in_order(function.roots):
        for inner in node.functions:
            if not isinstance(inner, ImportedFunction):
                modernized(inner)
        if node.op_name == "ParallelConcat":  # TensorFlow cannot run it in a function that it inlines.
            node.inputs = [*node.inputs, constant(f"{node.name}/axis", 0)]
            _become(node, registry.lookup("ConcatV2"), node.attrs)
        if node.is_stub:
            continue
        takes_handle = node.inputs and node.op.inputs[0].is_reference and not node.inputs[0].is_reference
        names = _ON_HANDLES.get(node.op_name), f"Resource{node.op_name}", f"{node.op_name}V2"
        op = next(filter(None, (registry.find(name) for name in names if name)), None)
        if op and (takes_handle or is_table(node)) and len(op.inputs) == len(node.op.inputs):
            _become(node, op, {"dtype": node.attrs.get("T"), **node.attrs})
    vars(function).pop("nodes", None)
    return function


def _become(node: Node, op: OpDef, attrs: Attrs) -> None:
    hidden = {name: value for name, value in attrs.items() if name.startswith("_")}
    node.become(op.name, op.bind({name: attrs[name] for name in op.attrs if name in attrs}) | hidden)
