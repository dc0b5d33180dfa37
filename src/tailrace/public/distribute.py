"""`tr.distribute`."""

from typing import TYPE_CHECKING

from tailrace.cluster import cluster_resolver
from tailrace.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from tailrace.cluster.server import Server as Server
else:
    __getattr__, __dir__ = lazy_names(globals(), __file__)

__all__ = ["Server", "cluster_resolver"]
