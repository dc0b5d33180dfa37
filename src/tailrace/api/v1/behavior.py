"""The switches between TF1's behaviour and TF2's."""

from collections.abc import Callable
from dataclasses import dataclass

from tailrace.api.v1.default_graph import disable_eager_execution, enable_eager_execution
from tailrace.core.naming import name_functions
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Operand


@dataclass
class _Switches:
    resource_variables: bool = True
    control_flow_v2: bool = True


switches = _Switches()


def _pair(holder: object, name: str, on: bool = True) -> tuple[Callable[[], None], Callable[[], None]]:
    return lambda: setattr(holder, name, on), lambda: setattr(holder, name, not on)


enable_resource_variables, disable_resource_variables = _pair(switches, "resource_variables")
enable_v2_tensorshape, disable_v2_tensorshape = _pair(TensorShape, "gives_dimensions", on=False)
# Branches and loops are functions either way, and differ only in the seeds of their random ops.
enable_control_flow_v2, disable_control_flow_v2 = _pair(switches, "control_flow_v2")


def resource_variables_enabled() -> bool:
    return switches.resource_variables


def control_flow_v2_enabled() -> bool:
    return switches.control_flow_v2


_ELEMENTWISE = {name: getattr(Operand, name) for name in ("__eq__", "__ne__", "__hash__")}


def enable_tensor_equality() -> None:
    """`==` compares elements, except in a graph that is not a function's."""
    for name, method in _ELEMENTWISE.items():
        setattr(Operand, name, method)


def disable_tensor_equality() -> None:
    """`==` compares identity, so that tensors and variables can be keys."""
    for name in _ELEMENTWISE:
        setattr(Operand, name, getattr(object, name))


def disable_v2_behavior() -> None:
    disable_eager_execution()
    disable_resource_variables()
    disable_v2_tensorshape()
    disable_control_flow_v2()


def enable_v2_behavior() -> None:
    enable_eager_execution()
    enable_resource_variables()
    enable_v2_tensorshape()
    enable_control_flow_v2()
    enable_tensor_equality()


name_functions(__name__)
