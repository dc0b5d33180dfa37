"""`tr.distribute.cluster_resolver`: where a program learns its cluster, and its own place in it."""

import json
import os
from abc import ABC, abstractmethod
from typing import Any

from tailrace.cluster.spec import ClusterSpec
from tailrace.core.errors import invalid

__all__ = ["ClusterResolver", "SimpleClusterResolver", "TFConfigClusterResolver"]


class ClusterResolver(ABC):
    task_type: str | None = None
    task_id: int | None = None
    rpc_layer: str | None = None
    environment = ""

    @abstractmethod
    def cluster_spec(self) -> ClusterSpec: ...

    @abstractmethod
    def master(
        self, task_type: str | None = None, task_id: int | None = None, rpc_layer: str | None = None
    ) -> str:
        """The address of a task, or "" for this process alone."""

    def num_accelerators(self, task_type: Any = None, task_id: Any = None, config_proto: Any = None) -> Any:
        return {}


def _url(address: str, rpc_layer: str | None) -> str:
    return f"{rpc_layer}://{address}" if rpc_layer else address


class SimpleClusterResolver(ClusterResolver):
    def __init__(
        self,
        cluster_spec: ClusterSpec,
        master: str = "",
        task_type: str | None = None,
        task_id: int | None = None,
        environment: str = "",
        num_accelerators: Any = None,
        rpc_layer: str | None = None,
    ) -> None:
        if not isinstance(cluster_spec, ClusterSpec) or not isinstance(master, str):
            raise invalid("it takes a ClusterSpec, and a string as the master", also=TypeError)
        self._spec, self._master, self._accelerators = cluster_spec, master, num_accelerators
        self.task_type, self.task_id = task_type, task_id
        self.environment, self.rpc_layer = environment, rpc_layer

    def cluster_spec(self) -> ClusterSpec:
        return self._spec

    def master(
        self, task_type: str | None = None, task_id: int | None = None, rpc_layer: str | None = None
    ) -> str:
        if task_type is None or task_id is None:
            return _url(self._master, rpc_layer or self.rpc_layer)
        return _url(self._spec.task_address(task_type, task_id), rpc_layer or self.rpc_layer)

    def num_accelerators(self, task_type: Any = None, task_id: Any = None, config_proto: Any = None) -> Any:
        return self._accelerators or {}


class TFConfigClusterResolver(ClusterResolver):
    """From TF_CONFIG: `{"cluster": {"worker": ["host:2222"]}, "task": {"type": "worker", "index": 0}}`."""

    def __init__(
        self,
        task_type: str | None = None,
        task_id: int | None = None,
        rpc_layer: str | None = None,
        environment: str | None = None,
    ) -> None:
        try:
            config = self._config = json.loads(os.environ.get("TF_CONFIG") or "{}")
            task = config.get("task", {})
            task_type = task.get("type") if task_type is None else task_type
            task_id = task.get("index") if task_id is None else task_id
            self.task_id = None if task_id is None else int(task_id)
        except (ValueError, TypeError, AttributeError) as error:
            raise invalid(
                f"TF_CONFIG is malformed: {error}",
                fix='write it like {"cluster": {"ps": ["host:2222"]}, "task": {"type": "ps", "index": 0}}',
            ) from None
        self.task_type = None if task_type is None else str(task_type)
        self.rpc_layer, self.environment = rpc_layer or config.get("rpc_layer"), environment or ""

    def cluster_spec(self) -> ClusterSpec:
        return ClusterSpec(self._config.get("cluster", {}))

    def master(
        self, task_type: str | None = None, task_id: int | None = None, rpc_layer: str | None = None
    ) -> str:
        if (given := self._config.get("session_master")) is not None:
            return str(given)
        spec = self.cluster_spec()
        if sum(map(spec.num_tasks, spec.jobs)) < 2:
            return ""
        job: Any = self.task_type if task_type is None else task_type
        index: Any = self.task_id if task_id is None else task_id
        return _url(spec.task_address(job, index), rpc_layer or self.rpc_layer)
