"""`tr.cluster`: workers in other processes, over TensorFlow's own gRPC protocol.

`spec` and `cluster_resolver` describe a cluster. On the client, `client` joins a context to it, with a
`task` for each worker and a `remote` device for each of its CPUs. On the worker, `server` and `service` keep
a `session` for each client. Only what talks to another process imports gRPC.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tailrace.cluster.security import TLS
from tailrace.cluster.spec import parse_server_def, server_def

if TYPE_CHECKING:
    from tailrace.cluster.client import Cluster
    from tailrace.cluster.coordination import Coordination
    from tailrace.cluster.ray_workers import RayWorkers

__all__ = ["TLS", "Cluster", "Coordination", "RayWorkers", "parse_server_def", "server_def"]

_ON_FIRST_USE = {"Cluster": "client", "Coordination": "coordination", "RayWorkers": "ray_workers"}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'tailrace.cluster' has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
