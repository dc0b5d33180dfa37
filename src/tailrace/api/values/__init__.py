"""Sparse and ragged tensors, the specs that describe values, and questions about any value."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from tailrace.core.nest import Composite
from tailrace.core.providers import Provided

RaggedFunctions: TypeAlias = Mapping[str, Callable[..., Any]]
ragged_functions = Provided[RaggedFunctions]()  # They are written with the dense functions, so come later.


class RaggedValue(Composite):
    """A ragged tensor or a ragged shape, for which one of `ragged_functions` may take over."""
