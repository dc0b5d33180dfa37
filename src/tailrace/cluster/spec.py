"""`tr.train.ClusterSpec`, and the server def: a cluster, and which of its tasks this process is."""

from collections.abc import Mapping
from typing import Any

from tailrace.core import protos
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.errors import NotFoundError, invalid, listing
from tailrace.core.protos.cluster import ClusterDef, ServerConfig, ServerDef


def _text(value: Any, what: str) -> str:
    if not isinstance(value, str | bytes):
        raise invalid(f"{what} must be a string, but is {value!r}", also=TypeError)
    return value.decode() if isinstance(value, bytes) else value


def _tasks(job: Any, tasks: Any) -> dict[int, str]:
    if not isinstance(tasks, list | tuple | Mapping):
        raise invalid(f"the tasks of job {job!r} must be a list or a dict of addresses", also=TypeError)
    pairs = tasks.items() if isinstance(tasks, Mapping) else enumerate(tasks)
    return dict(sorted((int(index), _text(address, "a task's address")) for index, address in pairs))


class ClusterSpec:
    """The address of each task of each job: `ClusterSpec({"ps": ["a:2222"], "worker": {3: "b:2222"}})`."""

    _jobs: dict[str, dict[int, str]]

    def __init__(self, cluster: Any) -> None:
        """`cluster` may also be a ClusterSpec or a ClusterDef."""
        if hasattr(cluster, "as_cluster_def"):
            cluster = cluster.as_cluster_def()
        if _is_message(cluster, "ClusterDef"):
            cluster = {job.name: dict(job.tasks) for job in cluster.job}
        if not isinstance(cluster, Mapping):
            cause = f"a cluster is a dict from job names to addresses, not a {type(cluster).__name__}"
            raise invalid(cause, also=TypeError)
        self._jobs = {_text(job, "a job's name"): _tasks(job, tasks) for job, tasks in cluster.items()}

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def __eq__(self, other: object) -> bool:
        return self._jobs == (other._jobs if isinstance(other, ClusterSpec) else other)

    def __repr__(self) -> str:
        return f"ClusterSpec({dict(sorted(self.as_dict().items()))!r})"

    @property
    def jobs(self) -> list[str]:
        return list(self._jobs)

    def as_dict(self) -> dict[str, Any]:
        """A job whose tasks are numbered from 0 without gaps is a list."""
        return {
            job: self.job_tasks(job) if tasks and max(tasks) == len(tasks) - 1 else dict(tasks)
            for job, tasks in self._jobs.items()
        }

    def as_cluster_def(self) -> ClusterDef:
        return ClusterDef(job=[{"name": job, "tasks": tasks} for job, tasks in sorted(self._jobs.items())])

    def num_tasks(self, job_name: str) -> int:
        return len(self._job(job_name))

    def task_indices(self, job_name: str) -> list[int]:
        return list(self._job(job_name))

    def task_address(self, job_name: str, task_index: int) -> str:
        if task_index not in (tasks := self._job(job_name)):
            raise invalid(f"job {job_name!r} has no task {task_index!r}", f"use one of {listing(tasks)}")
        return tasks[task_index]

    def job_tasks(self, job_name: str) -> list[str | None]:
        """By index, with None in the gaps."""
        tasks = self._job(job_name)
        return [tasks.get(index) for index in range(max(tasks, default=-1) + 1)]

    def _job(self, name: str) -> dict[int, str]:
        if name not in self._jobs:
            raise invalid(f"the cluster has no job {name!r}", f"use one of {listing(self._jobs)}")
        return self._jobs[name]


def _is_message(value: Any, name: str) -> bool:
    return getattr(getattr(value, "DESCRIPTOR", None), "name", None) == name


def task_name(job: str, index: int) -> str:
    return f"/job:{job}/replica:0/task:{index}"


def task_of(device: str) -> str:
    """The whole name of the task in a task's or device's name."""
    spec = DeviceSpec.from_string(device)
    if spec.job is None:
        raise invalid(f"{device!r} names no job", "write it like '/job:worker/task:1'")
    return task_name(spec.job, spec.task or 0)


def own_task(server_def: ServerDef) -> str:
    return task_name(server_def.job_name, server_def.task_index)


def addresses(server_def: ServerDef) -> dict[str, str]:
    """By the name of the task."""
    jobs = server_def.cluster.job
    return {task_name(job.name, k): address for job in jobs for k, address in sorted(job.tasks.items())}


def parse_server_def(data: Any) -> ServerDef:
    """A checked copy of a ServerDef, given as a message, as its bytes, or as a str in text format."""
    if isinstance(data, str):
        server_def = protos.parse_text_into(ServerDef(), data.encode(), "the server def")
    elif isinstance(data, bytes | bytearray | memoryview) or _is_message(data, "ServerDef"):
        binary = data.SerializeToString() if _is_message(data, "ServerDef") else bytes(data)
        server_def = protos.parse(ServerDef, binary, "the server def")
    else:
        raise invalid(f"a {type(data).__name__} is not a server def", "make one with server_def", TypeError)
    return _checked(server_def)


def _checked(server_def: ServerDef) -> ServerDef:
    names = [job.name for job in server_def.cluster.job]
    for job in server_def.cluster.job:
        if not job.name or {"/", ":", ";"} & set(job.name) or min(job.tasks, default=0) < 0:
            raise invalid(f"job {job.name!r} has an illegal name or task index")
    if len(set(names)) < len(names):
        raise invalid(f"the server def lists a job twice: {listing(names)}")
    if own_task(server_def) not in (tasks := addresses(server_def)):
        raise invalid(
            f"the server def is for {own_task(server_def)}, which is not in its cluster",
            f"set job_name and task_index to one of {listing(tasks, most=8)}",
        )
    if server_def.protocol not in ("", "grpc"):
        raise NotFoundError(f"there is no server for the protocol {server_def.protocol!r}", fix="use 'grpc'")
    server_def.protocol = "grpc"
    return server_def


def server_def(
    cluster: Any,
    job_name: str | None = None,
    task_index: int | None = None,
    protocol: str | None = None,
    config: Any = None,
) -> ServerDef:
    """From a cluster, or from a server def in any form, whose fields the other arguments replace.

    The job and task may be left out where there is only one. `config` is a ConfigProto, or a dict of fields.
    """
    if isinstance(cluster, str | bytes) or _is_message(cluster, "ServerDef"):
        made = parse_server_def(cluster)
    else:
        spec = ClusterSpec(cluster)
        job_name = _only(spec.jobs, "job_name") if job_name is None else job_name
        task_index = _only(spec.task_indices(job_name), "task_index") if task_index is None else task_index
        made = ServerDef(cluster=spec.as_cluster_def())
    made.job_name, made.protocol = job_name or made.job_name, protocol or made.protocol
    made.task_index = made.task_index if task_index is None else task_index
    if config is not None:
        config = ServerConfig(**config) if isinstance(config, Mapping) else config
        made.default_session_config.MergeFromString(config.SerializeToString())
    return _checked(made)


def _only(choices: list[Any], argument: str) -> Any:
    if len(choices) != 1:
        raise invalid(f"{argument} must be given", f"use one of {listing(choices)}")
    return choices[0]
