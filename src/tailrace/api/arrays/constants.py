"""`tr.constant`."""

from typing import Any

from tailrace.core import dtypes, tensor
from tailrace.core.convert import cast_if_numpy
from tailrace.core.scope import current
from tailrace.core.tensor import Tensor


def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = None) -> Tensor:
    """A tensor holding a copy of the value. Python floats become float32 and ints int32."""
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    scope, made = current(), tensor.constant(cast_if_numpy(value, wanted), wanted, shape)
    return (
        scope.graph.symbol(scope.graph.constant(made, name)) if scope.graph and name else scope.literal(made)
    )
