"""`tr.constant`."""

from typing import Any

from tailrace.core import dtypes
from tailrace.core.dispatch import literal
from tailrace.core.tensor import Tensor


def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = None) -> Tensor:
    """A tensor holding a copy of the value. Python floats become float32 and ints int32."""
    return literal(value, None if dtype is None else dtypes.as_dtype(dtype), name, shape)
