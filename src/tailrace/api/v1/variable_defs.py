"""A graph's variables as the VariableDef messages of a meta graph."""

from typing import Any

from tailrace.api.state.variable import GraphVariable, Variable, VariableAggregation, VariableSynchronization
from tailrace.api.v1.graph_keys import VARIABLE_COLLECTIONS
from tailrace.api.v1.reference_variable import ReferenceVariable
from tailrace.core import protos
from tailrace.core.errors import invalid
from tailrace.core.opdef import OpRole
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.symbolic import ReferenceTensor, SymbolicTensor


def to_proto(variable: GraphVariable) -> protos.VariableDef:
    snapshot = variable.snapshot if isinstance(variable, ReferenceVariable) else variable.graph_element
    return protos.VariableDef(
        variable_name=variable.name,
        initializer_name=variable.initializer.name,
        snapshot_name=snapshot.name,
        initial_value_name=variable.graph.as_graph_element(variable.initial_value).name,
        is_resource=not isinstance(variable, ReferenceVariable),
        trainable=variable.trainable,
        synchronization=variable.synchronization.value,
        aggregation=variable.aggregation.value,
        save_slice_info_def=slice_of(variable),
    )


def from_proto(graph: Graph, proto: protos.VariableDef, prefix: str = "") -> GraphVariable:
    """Its nodes are in the graph already, under the prefix."""
    handle, snapshot = (
        graph.get_tensor_by_name(prefix + x) for x in (proto.variable_name, proto.snapshot_name)
    )
    initializer = graph.get_operation_by_name(prefix + proto.initializer_name)
    if handle.output.node.role is not OpRole.VARIABLE or len(initializer.inputs) < 2:
        raise invalid(f"the meta graph lists {handle.name!r} as a variable, but its nodes are not one's")
    variable: GraphVariable
    if isinstance(handle, ReferenceTensor):
        variable = object.__new__(ReferenceVariable)
        variable.graph_element, variable.snapshot, handle = handle, snapshot, handle.handle
    else:
        variable = object.__new__(GraphVariable)
        variable.graph_element = snapshot
    variable.stand_for(handle, initializer.inputs[1], proto.trainable)
    variable.initializer = initializer
    variable.synchronization = VariableSynchronization(proto.synchronization)
    variable.aggregation = VariableAggregation(proto.aggregation)
    if proto.HasField("save_slice_info_def"):
        vars(variable)["_save_slice_info"] = proto.save_slice_info_def
    return variable


def slice_of(variable: Variable) -> Any:
    """The SaveSliceInfoDef of an imported variable that is a part of a larger one, or None."""
    return vars(variable).get("_save_slice_info")


def as_variable(value: Any) -> Any:
    """The variable whose tensor this is, if it is one's. Anything else is given back."""
    if isinstance(value, SymbolicTensor) and value.output.node.role is OpRole.VARIABLE:
        listed = (x for key in VARIABLE_COLLECTIONS for x in value.graph.get_collection(key))
        return next((x for x in listed if getattr(x, "op", None) is value.op), value)
    return value
