"""Making, initializing and changing variables with TF1's functions."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tailrace.api.control.graph_scopes import group
from tailrace.api.state.creators import through_creators, without_creators
from tailrace.api.state.variable import GraphVariable, VariableAggregation, VariableSynchronization
from tailrace.api.state.variable import Variable as ResourceVariable
from tailrace.api.v1.behavior import resource_variables_enabled
from tailrace.api.v1.graph_collections import get_collection, global_variables, local_variables, root_graph
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.api.v1.reference_variable import ReferenceVariable
from tailrace.api.wrapping import refuse
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.scope import current
from tailrace.core.sparse_gradients import IndexedSlices
from tailrace.core.tensor import Tensor
from tailrace.graph.build.symbolic import Operation, SymbolicTensor
from tailrace.graph.build.tracing import outermost


def new_variable(
    initial_value: Any = None,
    trainable: bool | None = None,
    collections: Sequence[str] | None = None,
    validate_shape: bool = True,
    caching_device: Any = None,
    name: str | None = None,
    variable_def: Any = None,
    dtype: Any = None,
    expected_shape: Any = None,
    import_scope: str | None = None,
    constraint: Any = None,
    use_resource: bool | None = None,
    synchronization: VariableSynchronization = VariableSynchronization.AUTO,
    aggregation: VariableAggregation = VariableAggregation.NONE,
    shape: Any = None,
) -> ResourceVariable:
    """`caching_device` is only a hint, and `expected_shape` has no effect in TensorFlow either."""
    refuse(variable_def=variable_def, import_scope=import_scope)
    if collections is not None and not isinstance(collections, list | tuple | set):
        raise invalid(f"collections must be a list of names, not {collections!r}")
    is_resource = resource_variables_enabled() if use_resource is None else use_resource
    kind = ResourceVariable if is_resource or outermost().graph is None else ReferenceVariable

    def make(**arguments: Any) -> ResourceVariable:
        with without_creators():
            return kind(**arguments)

    variable: ResourceVariable = through_creators(
        make,
        initial_value=initial_value,
        trainable=trainable,
        validate_shape=validate_shape,
        name=name,
        dtype=dtype,
        constraint=constraint,
        synchronization=synchronization,
        aggregation=aggregation,
        shape=shape,
    )
    if current().graph is not None:
        wanted = [GraphKeys.GLOBAL_VARIABLES] if collections is None else list(collections)
        _put_in(variable, [*wanted, *[GraphKeys.TRAINABLE_VARIABLES] * variable.trainable])
    return variable


def _put_in(variable: ResourceVariable, collections: Sequence[str]) -> None:
    """A graph's variable has just put itself in the usual ones."""
    graph = root_graph()
    for key in (GraphKeys.GLOBAL_VARIABLES, GraphKeys.TRAINABLE_VARIABLES):
        if (held := graph.get_collection_ref(key)) and held[-1] is variable:
            held.pop()
    graph.add_to_collections(collections, variable)


class _VariableClass(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, ResourceVariable)

    def __call__(cls, *args: Any, **kwargs: Any) -> ResourceVariable:
        return new_variable(*args, **kwargs)


class Variable(metaclass=_VariableClass):
    """In a graph, it is a reference variable if resource variables are disabled."""


def node_name(value: Any) -> str:
    """Of a variable or a graph's tensor. It is also a variable's name in a checkpoint."""
    return value.op.name if isinstance(value, SymbolicTensor) else value.name.removesuffix(":0")


def variables_initializer(var_list: Iterable[Any], name: str = "init") -> Operation | None:
    return group([x.initializer for x in var_list if isinstance(x, GraphVariable)], name=name)


def global_variables_initializer() -> Operation | None:
    return variables_initializer(global_variables())


def local_variables_initializer() -> Operation | None:
    return variables_initializer(local_variables())


def tables_initializer(name: str = "init_all_tables") -> Operation | None:
    return group(get_collection(GraphKeys.TABLE_INITIALIZERS), name=name)


def is_variable_initialized(variable: Any) -> Tensor:
    if isinstance(variable, ResourceVariable):
        return convert_to_tensor(variable.is_initialized())
    return raw.IsVariableInitialized(variable, dtype=variable.dtype)


def report_uninitialized_variables(
    var_list: Iterable[Any] | None = None, name: str = "report_uninitialized_variables"
) -> Tensor:
    """Their names."""
    variables = [*global_variables(), *local_variables()] if var_list is None else list(var_list)
    names = convert_to_tensor([node_name(x) for x in variables], dtypes.string)
    if not variables:
        return names
    is_empty = raw.LogicalNot(raw.Pack(list(map(is_variable_initialized, variables))))
    return raw.GatherNd(names, raw.Where(is_empty), name=name)


def assign(
    ref: Any, value: Any, validate_shape: Any = None, use_locking: Any = None, name: str | None = None
) -> Any:
    may_reshape = validate_shape is False and isinstance(ref, ReferenceVariable)
    if isinstance(ref, ResourceVariable) and not may_reshape:
        return ref.assign(value, name=name)
    return raw.Assign(ref, convert_to_tensor(value, ref.dtype), validate_shape=validate_shape, name=name)


def _update(method: str, op_name: str) -> Callable[..., Any]:
    def update(ref: Any, value: Any, use_locking: Any = None, name: str | None = None) -> Any:
        if isinstance(ref, ResourceVariable):
            return getattr(ref, method)(value, name=name)
        return getattr(raw, op_name)(ref, convert_to_tensor(value, ref.dtype), name=name)

    return update


def _scatter(kind: str, at_points: bool = False) -> Callable[..., Any]:
    def scatter(
        ref: Any, indices: Any, updates: Any, use_locking: Any = None, name: str | None = None
    ) -> Any:
        indices, updates = convert_to_tensor(indices), convert_to_tensor(updates, ref.dtype)
        if not isinstance(ref, ResourceVariable):
            return getattr(raw, f"Scatter{'Nd' * at_points}{kind}")(ref, indices, updates, name=name)
        if at_points:
            return getattr(ref, f"scatter_nd_{kind.lower()}")(indices, updates, name=name)
        return getattr(ref, f"scatter_{kind.lower()}")(IndexedSlices(updates, indices), name=name)

    return scatter


assign_add, assign_sub = _update("assign_add", "AssignAdd"), _update("assign_sub", "AssignSub")
scatter_update, scatter_add, scatter_sub = map(_scatter, ("Update", "Add", "Sub"))
scatter_mul, scatter_div, scatter_max, scatter_min = map(_scatter, ("Mul", "Div", "Max", "Min"))
scatter_nd_update, scatter_nd_add, scatter_nd_sub = (_scatter(x, True) for x in ("Update", "Add", "Sub"))

name_functions(__name__)
