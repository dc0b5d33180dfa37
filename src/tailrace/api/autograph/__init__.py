"""`tr.autograph`: Python's control flow becomes the graph's, wherever it depends on a tensor."""

import ast
from collections.abc import Callable
from types import FunctionType
from typing import Any

from tailrace.api.autograph import experimental
from tailrace.api.autograph.conversion import converted_code, tf_convert
from tailrace.api.autograph.status import ControlStatus, Feature, Options, Status
from tailrace.core.errors import InvalidArgumentError, invalid

__all__ = ["experimental", "set_verbosity", "to_code", "to_graph", "trace"]


def to_graph(
    entity: Callable[..., Any], recursive: bool = True, experimental_optional_features: Any = None
) -> Callable[..., Any]:
    """The function or method, converted. It is not traced: it adds its ops to whichever graph calls it."""
    options = Options.of(experimental_optional_features, recursive)
    if isinstance(cause := converted_code(_function_of(entity), options), str):
        raise _refusal(entity, cause)
    return tf_convert(entity, ControlStatus(Status.ENABLED, options), user_requested=True)


def to_code(
    entity: Callable[..., Any], recursive: bool = True, experimental_optional_features: Any = None
) -> str:
    """The source of what `to_graph` gives, for reading."""
    from tailrace.api.autograph.syntax.rewriting import rewritten
    from tailrace.api.autograph.syntax.source import Unconvertible

    lists = Feature.LISTS in Options.of(experimental_optional_features, recursive).features
    function = _function_of(entity)
    try:
        return ast.unparse(
            ast.fix_missing_locations(rewritten(function.__code__, function.__globals__, lists).function)
        )
    except Unconvertible as cause:
        raise _refusal(entity, str(cause)) from None


def _function_of(entity: Any) -> FunctionType:
    function = getattr(entity, "__func__", entity)
    if not isinstance(function, FunctionType):
        fix = "pass its python_function" if hasattr(entity, "python_function") else None
        raise _refusal(entity, "it is not a Python function or method", fix)
    return function


def _refusal(entity: Any, cause: str, fix: str | None = None) -> InvalidArgumentError:
    return invalid(f"AutoGraph cannot convert {entity!r}, as {cause}", fix)


def set_verbosity(level: int, alsologtostdout: bool = False) -> None:
    """There are no messages about conversions at any level."""


def trace(*args: Any) -> None:
    """Print the arguments while the function is traced."""
    print(*args)
