"""`tr.config.experimental_connect_to_cluster` and `experimental_connect_to_host`."""

from collections.abc import Sequence
from typing import Any

from tailrace.cluster import spec
from tailrace.cluster.client import Cluster
from tailrace.cluster.cluster_resolver import ClusterResolver
from tailrace.cluster.spec import ClusterSpec
from tailrace.core.errors import UnimplementedError, invalid
from tailrace.core.scope import current
from tailrace.runtime.devices.context import choose


def experimental_connect_to_cluster(
    cluster_spec_or_resolver: Any,
    job_name: str = "localhost",
    task_index: int = 0,
    protocol: str | None = None,
    make_master_device_default: bool = True,
    cluster_device_filters: Any = None,
    **options: Any,
) -> None:
    """Make the cluster's devices usable. Connecting to the same cluster again picks up restarted workers.

    The options are those of `Cluster.set_server_def`, such as `tls` and `retries`.
    """
    if current().graph is not None:
        raise invalid("a cluster can be connected only in eager mode")
    if cluster_device_filters is not None:
        raise UnimplementedError("device filters are not implemented", fix="leave those tasks out instead")
    given, master = cluster_spec_or_resolver, None
    if isinstance(given, ClusterResolver):
        if (master := given.master()) in ("", "local"):
            return
        given = given.cluster_spec()
    if not isinstance(given, ClusterSpec):
        raise invalid(f"expected a ClusterSpec or a ClusterResolver, but got a {type(given).__name__}")
    jobs = {job_name: {task_index: "localhost:0"}} | given.as_dict()
    server_def, cluster = spec.server_def(jobs, job_name, task_index, protocol), Cluster.of()
    default = _task_at(master, server_def) if master and make_master_device_default else None
    if server_def == cluster.server_def:
        kept = {name: options[name] for name in ("keep_alive_secs", "timeout_ms") if name in options}
        cluster.update_server_def(server_def, **kept)
    else:
        cluster.set_server_def(server_def, **options)
    if default:
        choose(default)


def _task_at(master: str, server_def: Any) -> str:
    for name, address in spec.addresses(server_def).items():
        if master.rpartition("://")[2] == address.rpartition("://")[2]:
            return name
    raise invalid(f"make_master_device_default is set, but the master {master!r} is not in the cluster")


def experimental_connect_to_host(
    remote_host: str | Sequence[str] | None = None, job_name: str = "worker", **options: Any
) -> None:
    """Connect to one worker, or to a list of them, as the tasks of a job."""
    if not remote_host:
        raise invalid("at least one remote host is needed")
    hosts = [remote_host] if isinstance(remote_host, str) else list(remote_host)
    experimental_connect_to_cluster(ClusterSpec({job_name: hosts}), **options)
