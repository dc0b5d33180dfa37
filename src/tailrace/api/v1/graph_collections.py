"""The default graph's collections. A branch or a loop's body shares those of the graph around it."""

from typing import Any

from tailrace.api.v1.default_graph import get_default_graph
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.tracing import Trace


def root_graph() -> Graph:
    graph = get_default_graph()
    while isinstance(graph, Trace) and graph.outer.graph is not None:
        graph = graph.outer.graph
    return graph


def add_to_collection(name: Any, value: Any) -> None:
    root_graph().add_to_collection(name, value)


def add_to_collections(names: Any, value: Any) -> None:
    root_graph().add_to_collections(names, value)


def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    return root_graph().get_collection(key, scope)


def get_collection_ref(key: Any) -> list[Any]:
    return root_graph().get_collection_ref(key)


def global_variables(scope: str | None = None) -> list[Any]:
    return get_collection(GraphKeys.GLOBAL_VARIABLES, scope)


def local_variables(scope: str | None = None) -> list[Any]:
    return get_collection(GraphKeys.LOCAL_VARIABLES, scope)


def trainable_variables(scope: str | None = None) -> list[Any]:
    return get_collection(GraphKeys.TRAINABLE_VARIABLES, scope)


def model_variables(scope: str | None = None) -> list[Any]:
    return get_collection(GraphKeys.MODEL_VARIABLES, scope)


def moving_average_variables(scope: str | None = None) -> list[Any]:
    return get_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, scope)
