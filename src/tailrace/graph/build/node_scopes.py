"""What the blocks that a thread is inside, such as `name_scope`, say about the nodes that it adds.

Each graph has settings of its own, and eager code has those of the graph None.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, NamedTuple

from tailrace.core import protos
from tailrace.core.process.with_blocks import block, setting
from tailrace.core.scope import current
from tailrace.graph.names import check_node_name
from tailrace.graph.nodes import Node


class NodeSettings(NamedTuple):
    prefix: str = ""  # It ends with a slash, unless it is empty.
    control_inputs: tuple[Node, ...] = ()
    colocation: tuple[Node, ...] = ()
    device: str = ""  # For when the graph next becomes the default.
    device_functions: tuple[Callable[[Any], Any], ...] = ()  # the outermost first
    gradient_overrides: Mapping[str, str] = MappingProxyType({})


NONE = NodeSettings()
_by_graph: ContextVar[Mapping[Any, NodeSettings]] = setting("settings", MappingProxyType({}))


def settings_of(graph: Any) -> NodeSettings:
    return _by_graph.get().get(graph, NONE)


@block
def changed(graph: Any, **changes: Any) -> Iterator[None]:
    token = _by_graph.set({**_by_graph.get(), graph: settings_of(graph)._replace(**changes)})
    try:
        yield
    finally:
        _by_graph.reset(token)


def full_name(graph: Any, name: str) -> str:
    """A name that ends with a slash is complete as it is."""
    return name[:-1] if name.endswith("/") else settings_of(graph).prefix + name


@block
def prefixed(graph: Any, name: str | None) -> Iterator[str]:
    """Yields the prefix, which in a graph no earlier block has had unless it is given with its slash."""
    prefix = ""
    if name:
        wanted = full_name(graph, name)
        if graph is not None and not name.endswith("/"):
            wanted = graph.reserve(check_node_name(wanted))
        prefix = f"{wanted}/"
    with changed(graph, prefix=prefix):
        yield prefix


def colocation_hint(nodes: Iterable[Node]) -> protos.AttrValue:
    """The attribute `_class` of a node that must be where these are."""
    names = {name for node in nodes for name in node.colocation or [node.name]}
    return protos.AttrValue(list={"s": [f"loc:@{name}".encode() for name in sorted(names)]})


def current_prefix() -> str:
    return settings_of(current().graph).prefix
