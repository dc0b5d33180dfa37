"""TensorFlow's older ways to ask for compilation. Every function is compiled, so they only run the code."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tailrace.api.control.graph_scopes import no_op
from tailrace.api.functions.function import function
from tailrace.core import nest
from tailrace.core.dispatch import convert_to_tensor
from tailrace.core.errors import invalid
from tailrace.core.scope import current
from tailrace.graph.build.symbolic import Operation

__all__ = ["compile", "jit_scope"]


def compile(computation: Callable[..., Any], inputs: Sequence[Any] | None = None) -> Any:
    """`computation(*inputs)`. One tensor, or a flat sequence of them, comes back as a list."""
    if not isinstance(inputs, list | tuple | None):
        raise invalid(f"inputs must be a list, not a {type(inputs).__name__}", also=TypeError)
    if current().graph is None:
        return function(lambda: compile(computation, inputs))()
    result = computation(*nest.map_leaves(convert_to_tensor, list(inputs or ())))
    outputs = [] if result is None else result if isinstance(result, list | tuple) else [result]
    if any(nest.is_nested(x, expand_composites=False) for x in outputs):
        return nest.map_leaves(convert_to_tensor, result)
    return [convert_to_tensor(x) for x in outputs if not isinstance(x, Operation)] or no_op()


def jit_scope(
    compile_ops: Any = True, separate_compiled_gradients: bool = False
) -> AbstractContextManager[None]:
    """A hint, which has no effect."""
    if current().graph is None:
        raise invalid("jit_scope marks the ops of a graph", fix="use it inside a function", also=RuntimeError)
    return nullcontext()
