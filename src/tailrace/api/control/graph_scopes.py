"""`tr.name_scope`, `tr.control_dependencies`, `tr.group` and `tr.no_op`."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import Any

from tailrace.core import nest
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.process.with_blocks import WithBlock
from tailrace.core.scope import current
from tailrace.graph.build.node_scopes import current_prefix, prefixed
from tailrace.graph.build.symbolic import Operation


class name_scope(WithBlock[str]):
    """Inside this block, the names of new nodes and variables start with `name/`. It gives the prefix."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise invalid(f"the name of a scope must be text, not {name!r}")
        self.name = name

    def _inside(self) -> Iterator[str]:
        with prefixed(current().graph, self.name) as prefix:
            yield prefix


def get_current_name_scope() -> str:
    return current_prefix()[:-1]


def control_dependencies(control_inputs: Iterable[Any] | None) -> AbstractContextManager[None]:
    """In a graph, what is made inside this block runs after these operations and tensors."""
    if graph := current().graph:
        return graph.control_dependencies(control_inputs)
    for item in control_inputs or ():
        if callable(item):
            item()
    return nullcontext()


def no_op(name: str | None = None) -> Operation | None:
    raw.NoOp(name=name)
    return last_operation()


def group(*inputs: Any, name: str | None = None) -> Operation | None:
    """In a graph, an operation that runs all of these."""
    if current().graph is None:
        return None
    with control_dependencies(nest.flatten(inputs)[0]):
        return no_op(name or "group_deps")


def tuple(tensors: Iterable[Any], control_inputs: Any = None, name: str | None = None) -> list[Any]:
    """The tensors, each of which a graph gives only once all of them and the control inputs have run."""
    tensors = list(tensors)
    if current().graph is None:
        return tensors
    with control_dependencies([*(x for x in tensors if x is not None), *(control_inputs or ())]):
        return [
            x if x is None else group(x) if isinstance(x, Operation) else raw.Identity(x) for x in tensors
        ]


def runnable(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function that gives None. In a plain graph it then gives an operation for its effects."""

    @functools.wraps(function)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        graph = current().graph
        if graph is None or graph.building_function:
            return function(*args, **kwargs)
        before = len(graph.nodes)
        if (result := function(*args, **kwargs)) is not None:
            return result
        added = islice(reversed(graph.nodes.values()), len(graph.nodes) - before)
        effects = [graph.operation(node) for node in added if not node.dtypes]
        return effects[0] if len(effects) == 1 else group(effects[::-1])

    return decorated


def last_operation() -> Operation | None:
    """The one that the op that was just executed has added, if it went to a graph."""
    graph = current().graph
    return None if graph is None else graph.operation(next(reversed(graph.nodes.values())))
