"""Register graph optimizers. `runtime.optimizing` applies them."""

from collections.abc import Callable
from typing import Any, TypeVar

from tailrace.core import registry
from tailrace.core.errors import AlreadyExistsError, FailedPreconditionError, NotFoundError
from tailrace.runtime.optimizing import GraphOptimizer

_Optimize = TypeVar("_Optimize", bound=Callable[..., Any])


def register_optimizer(device_type: str) -> Callable[[_Optimize], _Optimize]:
    """Decorate a function of a GraphDef and a GraphItem that gives a GraphDef.

    It is applied to each graph that is prepared from now on, after those that were registered before it.
    """
    if not device_type or not isinstance(device_type, str):
        raise FailedPreconditionError(
            f"an optimizer needs a device type, but got {device_type!r}",
            fix="write @register_optimizer('CPU')",
        )

    def register(optimize: _Optimize) -> _Optimize:
        if not callable(optimize):
            raise FailedPreconditionError(f"an optimizer needs a function, but got {optimize!r}")
        if (optimizer := GraphOptimizer(device_type, optimize)) in registry.optimizers:
            raise AlreadyExistsError(f"{optimizer} is registered already")
        registry.optimizers.append(optimizer)
        return optimize

    return register


def unregister_optimizer(optimize: Callable[..., Any]) -> None:
    """Graphs that it has been applied to stay as they are."""
    others = [optimizer for optimizer in registry.optimizers if optimizer.optimize != optimize]
    if len(others) == len(registry.optimizers):
        raise NotFoundError(f"{optimize!r} is not a registered optimizer")
    registry.optimizers[:] = others
