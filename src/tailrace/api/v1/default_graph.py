"""The graph that TF1 code builds when it names none."""

from tailrace.core.errors import FailedPreconditionError
from tailrace.core.scope import PLAIN, Scope, current, switch
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.tracing import outermost


class _Global:
    graph = Graph()
    scope: Scope | None = None  # While eager execution is disabled.


def _is_in_global_scope() -> bool:
    """A tape or a `device` block leaves a copy of the scope behind, which has the same `literal`."""
    return _Global.scope is not None and current().literal is _Global.scope.literal


def get_default_graph() -> Graph:
    return current().graph or _Global.graph


def reset_default_graph() -> None:
    """Put a new graph in the place of the global one."""
    if current().graph is not None and not _is_in_global_scope():
        raise FailedPreconditionError(
            "the default graph cannot be reset inside a block that has a graph", fix="leave the block first"
        ).also(AssertionError)
    _Global.graph = Graph()
    if _is_in_global_scope():
        switch(PLAIN)
        disable_eager_execution()


def disable_eager_execution() -> None:
    """From now on, the calling thread's ops add nodes to the global graph."""
    if current().graph is None:
        if _Global.scope is None or _Global.scope.graph is not _Global.graph:
            _Global.scope = _Global.graph.scope()
        switch(_Global.scope)


def enable_eager_execution() -> None:
    if _is_in_global_scope():
        switch(PLAIN)
    elif current().graph is not None:
        raise FailedPreconditionError("eager execution cannot begin inside a graph's block").also(ValueError)


def executing_eagerly_outside_functions() -> bool:
    return outermost().graph is None
