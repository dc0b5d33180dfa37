"""TF1's blocks that say something about the nodes made inside them."""

from contextlib import AbstractContextManager
from typing import Any

import tailrace as tr
from tailrace.api.control import graph_scopes
from tailrace.core.scope import current


def name_scope(
    name: str | None, default_name: str | None = None, values: Any = None
) -> AbstractContextManager[str]:
    return graph_scopes.name_scope((default_name if name is None else name) or "")


def colocate_with(op: Any, ignore_existing: bool = False) -> AbstractContextManager[None]:
    graph = current().graph
    return graph.colocate_with(op, ignore_existing) if graph else tr.device(op and op.device)


def device(device_name_or_function: Any) -> AbstractContextManager[None]:
    if (graph := current().graph) and callable(device_name_or_function):
        return graph.device(device_name_or_function)
    return tr.device(device_name_or_function)
