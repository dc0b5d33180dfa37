"""`tr.cluster`: workers in other processes, over TensorFlow's own gRPC protocol.

`spec` and `cluster_resolver` describe a cluster. On the client, `client` joins a context to it, with a
`task` for each worker and a `remote` device for each of its CPUs. On the worker, `server` and `service` keep
a `worker_context` for each client. Only what talks to another process imports gRPC.
"""

from typing import TYPE_CHECKING

from tailrace.cluster.security import TLS
from tailrace.cluster.spec import parse_server_def, server_def
from tailrace.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from tailrace.cluster.client import Cluster as Cluster
    from tailrace.cluster.coordination import Coordination as Coordination
    from tailrace.cluster.ray_workers import RayWorkers as RayWorkers
else:
    __getattr__, __dir__ = lazy_names(globals(), __file__)

__all__ = ["TLS", "Cluster", "Coordination", "RayWorkers", "parse_server_def", "server_def"]
