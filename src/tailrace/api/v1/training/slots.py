"""Variables that accompany another, such as its momentum, under the names that checkpoints know."""

from collections.abc import Callable
from typing import Any

from tailrace.api.arrays.creation import fill
from tailrace.api.state.variable import GraphVariable, Variable
from tailrace.api.v1.reference_variable import ReferenceVariable
from tailrace.api.v1.variable_scopes import variable_scope
from tailrace.api.v1.variables import new_variable, node_name
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.scope import current
from tailrace.core.tensor import Tensor
from tailrace.graph.build.node_scopes import changed
from tailrace.graph.build.tracing import init_scope


def is_resource(primary: Any) -> bool | None:
    """A companion is of the same kind. That of a tensor is of the default kind."""
    return not isinstance(primary, ReferenceVariable) if isinstance(primary, Variable) else None


def present_value(variable: Variable) -> Tensor:
    return variable.initialized_value() if isinstance(variable, GraphVariable) else variable.as_tensor()


def filled_like(primary: Any, value: Any) -> Tensor:
    if primary.shape.is_fully_defined():
        shape = primary.shape.as_list()
    else:
        shape = raw.Shape(present_value(primary) if isinstance(primary, Variable) else primary)
    return fill(shape, convert_to_tensor(value, primary.dtype))


def new_slot(primary: Any, name: str, first_value: Callable[[], Any]) -> Variable:
    """It is named PRIMARY/NAME, in the current variable scope, with a suffix if that is taken."""
    with variable_scope(None, f"{node_name(primary)}/{name}", auxiliary_name_scope=False) as scope:
        wanted = scope.name
    with init_scope(), changed(current().graph, prefix=f"{wanted}/Initializer/", control_inputs=()):
        value = convert_to_tensor(first_value())
        with changed(current().graph, prefix=""):
            return new_variable(value, False, name=wanted, use_resource=is_resource(primary))
