"""`tr.distribute`."""

from typing import TYPE_CHECKING, Any

from tailrace.cluster import cluster_resolver

if TYPE_CHECKING:
    from tailrace.cluster.server import Server

__all__ = ["Server", "cluster_resolver"]


def __getattr__(name: str) -> Any:
    if name != "Server":
        raise AttributeError(f"module 'tailrace.distribute' has no attribute {name!r}")
    from tailrace.cluster.server import Server

    return Server
