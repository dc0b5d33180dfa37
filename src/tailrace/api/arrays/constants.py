"""`tr.constant`."""

from typing import Any

from tailrace.core import tensor
from tailrace.core.scope import current
from tailrace.core.tensor import Tensor


def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = None) -> Tensor:
    """A tensor holding a copy of the value. Python floats become float32 and ints int32."""
    scope, made = current(), tensor.constant(value, dtype, shape)
    return (
        scope.graph.symbol(scope.graph.constant(made, name)) if scope.graph and name else scope.literal(made)
    )
