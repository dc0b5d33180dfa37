"""Join a context to a cluster, change the cluster, and ask whether a worker lives.

The client calls the workers and never the other way round, so it listens on no port.
"""

import atexit
import secrets
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tailrace.cluster import spec
from tailrace.cluster.remote import RemoteDevice
from tailrace.cluster.rpc import EAGER, FAILURE_TIMEOUT_MS, NATIVE_DEVICE, WORKER, Dialing, Peer
from tailrace.cluster.security import TLS, Address
from tailrace.cluster.task import Task
from tailrace.core import protos
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.errors import (
    AbortedError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    OpError,
    UnavailableError,
    invalid,
    listing,
)
from tailrace.core.process.locks import after_fork_in_child, new_lock
from tailrace.core.process.threads import POOL
from tailrace.core.protos import cluster as messages
from tailrace.core.protos.cluster import DeviceAttributes, ServerDef
from tailrace.runtime.devices.context import Context, active
from tailrace.runtime.devices.device import CpuDevice

if TYPE_CHECKING:
    from tailrace.cluster.coordination import Coordination

_Result = TypeVar("_Result")

TIMEOUT_MS = 15_000
_SECONDS_PER_RETRY = 5.0
_SECONDS_TO_CLOSE = 1.0


class _ClusterMember(NamedTuple):
    task: Task
    devices: list[DeviceAttributes]
    is_new: bool  # If so, it has no context yet.


class Cluster:
    """The other tasks that a context can use. Get it with `Cluster.of`."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.server_def: ServerDef | None = None
        self._members: dict[str, _ClusterMember] = {}
        self._devices: dict[str, list[RemoteDevice]] = {}
        self._dialing, self._context_id = Dialing(), 0
        self._coordination: Coordination | None = None
        self._changing = new_lock()
        _clusters.add(self)

    @classmethod
    def of(cls, context: Context | None = None) -> "Cluster":
        """That of a context, or of the one in which the calling thread's ops run."""
        context = context or active().context
        with _creating:
            context.cluster = context.cluster or cls(context)
        return context.cluster

    def set_server_def(
        self,
        server_def: Any,
        keep_alive_secs: int = 600,
        *,
        timeout_ms: int = TIMEOUT_MS,
        retries: int = 0,
        clear_existing_contexts: bool = False,
        tls: TLS | None = None,
        failure_timeout_ms: int = FAILURE_TIMEOUT_MS,
    ) -> None:
        """Replace the cluster. If that fails, the old one stays.

        `server_def` is a message, its bytes or its text. Each retry waits up to 5 s for workers to come up.
        A worker frees the context `keep_alive_secs` after this process was last heard of, or with 0 never.
        One that is silent for `failure_timeout_ms` fails its calls with UnavailableError.
        """
        server_def = spec.parse_server_def(server_def)
        _check_numbers(0, keep_alive_secs=keep_alive_secs, retries=retries, timeout_ms=timeout_ms)
        _check_numbers(100, failure_timeout_ms=failure_timeout_ms)
        with self._changing:
            change = _Change(self, server_def, Dialing(tls, failure_timeout_ms), timeout_ms, keep_alive_secs)
            members = change.apply(secrets.randbits(64) or 1, {}, retries, clear_existing_contexts)
            self._dialing, self._context_id = change.dialing, change.context_id
            self._adopt(server_def, members, "and the cluster has since been replaced")
            if server_def.default_session_config.experimental.coordination_config.service_type:
                self.enable_coordination(server_def, tls=tls)

    def update_server_def(
        self, server_def: Any, keep_alive_secs: int = 600, *, timeout_ms: int = TIMEOUT_MS
    ) -> None:
        """Add, remove or replace workers. The others keep their state. If it fails, the old cluster stays.

        A worker that has restarted at its old address counts as replaced.
        """
        server_def = spec.parse_server_def(server_def)
        _check_numbers(0, keep_alive_secs=keep_alive_secs, timeout_ms=timeout_ms)
        with self._changing:
            if self.server_def is None:
                raise InvalidArgumentError("there is no cluster to update", fix="set a server def first")
            if (own := spec.own_task(self.server_def)) != spec.own_task(server_def):
                raise InvalidArgumentError(
                    f"an update cannot make {own} into {spec.own_task(server_def)}", fix="set the server def"
                )
            change = _Change(self, server_def, self._dialing, timeout_ms, keep_alive_secs)
            members = change.apply(self._context_id, self._members)
            self._adopt(server_def, members, "which has since been replaced or removed")

    def check_alive(self, task: str, timeout_ms: int | None = None) -> bool:
        """Whether a server answers at the task's address, even one that has replaced the one we knew."""
        name, known = spec.task_of(task), spec.addresses(self.server_def) if self.server_def else {}
        if name not in known:
            raise InvalidArgumentError(
                f"the cluster has no task {name}", fix=f"use one of {listing(known, 8)}"
            )
        return name not in self._members or self.answers(name, Address.parse(known[name]), timeout_ms)

    def answers(self, name: str, address: Address, timeout_ms: int | None = None) -> bool:
        """On a new connection, since an old one may be waiting to try again."""
        with closing(Peer(name, address, self._dialing)) as peer:
            try:
                peer.call(WORKER + "GetStatus", messages.Empty(), (timeout_ms or TIMEOUT_MS) / 1000)
            except UnavailableError:
                return False
            except DeadlineExceededError:
                return peer.is_connected  # Then a kernel merely keeps Python from answering.
        return True

    def enable_coordination(self, server_def: Any, *, tls: TLS | None = None, insecure: bool = False) -> None:
        """For several clients, each one task of the cluster. The leader serves the others at its address."""
        from tailrace.cluster.coordination import Coordination

        with self._changing:
            self._end_coordination()
            self._coordination = Coordination(spec.parse_server_def(server_def), tls, insecure)

    @property
    def coordination(self) -> "Coordination":
        if self._coordination is None:
            raise FailedPreconditionError("coordination is not enabled", fix="call enable_coordination")
        return self._coordination

    def _end_coordination(self) -> None:
        if coordination := self._coordination:
            self._coordination = None
            coordination.close()

    def disconnect(self) -> None:
        """Free all that the context has on the workers. Calls in progress fail with CancelledError."""
        with self._changing:
            self._end_coordination()
            self._adopt(None, {}, "from which the context has since disconnected")

    def _adopt(self, server_def: ServerDef | None, members: dict[str, _ClusterMember], why_gone: str) -> None:
        old, self._members, self.server_def = self._members, members, server_def
        gone = [name for name in old if name not in members or members[name].is_new]
        for name in gone:
            old[name].task.why_gone = why_gone
            for device in self._devices.pop(name):
                self.context.remove_device(device)
        own = (server_def.job_name, server_def.task_index) if server_def else ("localhost", 0)
        self.context.move_to_task(*own)
        for name, member in members.items():
            if member.is_new:
                self._devices[name] = [
                    RemoteDevice(x, member.task, spec.task_name(*own)) for x in member.devices
                ]
                for device in self._devices[name]:
                    self.context.add_device(device)
        _close(old[name].task for name in gone)


class _Change:
    """Asks every worker first, so that one which is missing is found before any other has changed."""

    def __init__(
        self, cluster: Cluster, server_def: ServerDef, dialing: Dialing, timeout_ms: int, keep_alive: int
    ) -> None:
        self.dialing, self.context_id = dialing, 0
        self._server_def, self._keep_alive = server_def, keep_alive
        self._timeout = (timeout_ms or TIMEOUT_MS) / 1000
        self._new_tasks: list[Task] = []
        self._created: list[Task] = []
        self._own = spec.own_task(server_def)
        self._local = [
            DeviceAttributes(
                name=f"{self._own}/device:CPU:{x.spec.device_index}",
                device_type="CPU",
                incarnation=x.incarnation,
            )
            for x in cluster.context.devices
            if isinstance(x, CpuDevice)
        ]
        cluster.context.select("")  # It raises if the context is closed.

    def apply(
        self, context_id: int, old: Mapping[str, _ClusterMember], retries: int = 0, clear: bool = False
    ) -> dict[str, _ClusterMember]:
        self.context_id = context_id
        wanted = {k: Address.parse(x) for k, x in spec.addresses(self._server_def).items() if k != self._own}
        try:
            members = _for_each(wanted, lambda name: self._find(name, wanted[name], old.get(name), retries))
            devices = [*(x for member in members.values() for x in member.devices), *self._local]
            if len({x.incarnation for x in devices}) < len(devices):
                raise InvalidArgumentError("two tasks are one and the same worker", fix="start one for each")
            new = [name for name, member in members.items() if member.is_new]
            # A later view, so that closing the context of a predecessor at the same address spares it.
            view_id = max((member.task.view_id + 1 for member in old.values()), default=0)
            _for_each(new, lambda name: self._create(members[name].task, devices, view_id, clear))
            if new or members.keys() != old.keys():
                _for_each(members.keys() - new, lambda name: self._update(members[name].task, devices))
        except BaseException:
            _close(self._created)
            for task in self._new_tasks:
                task.peer.close()
            raise
        return members

    def _find(self, name: str, address: Address, old: _ClusterMember | None, retries: int) -> _ClusterMember:
        task = Task(Peer(name, address, self.dialing), self.context_id, self._keep_alive)
        self._new_tasks.append(task)
        for attempt in range(retries + 1):
            try:
                timeout = min(self._timeout, _SECONDS_PER_RETRY) if attempt else self._timeout
                answer = self._call(task, WORKER + "GetStatus", messages.Empty(), timeout, attempt > 0)
                break
            except (UnavailableError, DeadlineExceededError):
                if attempt == retries:
                    raise
        status = protos.parse(messages.GetStatusResponse, answer, f"the status of {name}")
        devices = list(status.device_attributes)
        for device in devices:  # A worker takes the name that the client gives it.
            kind = DeviceSpec.from_string(device.name)
            device.name = f"{name}/device:{kind.device_type}:{kind.device_index}"
        looks_same = old and old.devices == devices and old.task.peer.address == address
        if old and looks_same and self._has_context(task, old):
            self._new_tasks.remove(task)
            task.why_gone = "which is known already"
            task.peer.close()
            return old._replace(is_new=False)
        task.peer.is_native = any(device.physical_device_desc == NATIVE_DEVICE for device in devices)
        return _ClusterMember(task, devices, is_new=True)

    def _has_context(self, task: Task, old: _ClusterMember) -> bool:
        try:
            answer = self._call(
                task, EAGER + "KeepAlive", messages.CloseContextRequest(context_id=self.context_id)
            )
        except (AbortedError, InvalidArgumentError):
            return False
        old.task.view_id = protos.parse(messages.KeepAliveResponse, answer, "the answer").context_view_id
        return True

    def _create(self, task: Task, devices: list[DeviceAttributes], view_id: int, clear: bool) -> None:
        request = messages.CreateContextRequest(
            keep_alive_secs=self._keep_alive, context_view_id=view_id, clear_existing_contexts=clear
        )
        task.view_id = view_id
        self._created.append(task)
        self._call(task, EAGER + "CreateContext", self._describe(request, task, devices))

    def _update(self, task: Task, devices: list[DeviceAttributes]) -> None:
        request = messages.UpdateContextRequest(context_view_id=task.view_id + 1)
        self._call(task, EAGER + "UpdateContext", self._describe(request, task, devices), patient=True)
        task.view_id += 1

    def _describe(self, request: Any, task: Task, devices: list[DeviceAttributes]) -> Any:
        place = DeviceSpec.from_string(task.peer.name)
        request.context_id = self.context_id
        request.server_def.CopyFrom(self._server_def)
        request.server_def.job_name, request.server_def.task_index = place.job, place.task
        request.server_def.default_session_config.experimental.ClearField("coordination_config")
        request.cluster_device_attributes.extend(devices)
        return request

    def _call(
        self, task: Task, method: str, request: Any, timeout: float | None = None, patient: bool = False
    ) -> bytes:
        timeout = timeout or self._timeout
        try:
            return task.peer.call(method, request, timeout, patient)
        except DeadlineExceededError:
            raise DeadlineExceededError(
                f"{task.peer.name} at {task.peer.address} did not answer within {timeout:g} s",
                fix="check that it runs, or allow more time with timeout_ms and retries",
            ) from None


def _for_each(names: Iterable[Any], run: Callable[[Any], _Result]) -> dict[Any, _Result]:
    """All at once. It waits for all before it raises."""
    futures = {name: POOL.submit(run, name) for name in names}
    for future in futures.values():
        future.exception()
    return {name: future.result() for name, future in futures.items()}


def _close(tasks: Iterable[Task]) -> None:
    def close(task: Task) -> None:
        task.why_gone = task.why_gone or "which could not join the cluster"
        # The calls in progress end first, so that all see the same error.
        task.peer.close()
        request = messages.CloseContextRequest(context_id=task.context_id, context_view_id=task.view_id)
        with suppress(OpError):  # It then frees the context when that expires.
            with closing(Peer(task.peer.name, task.peer.address, task.peer.dialing)) as last:
                last.call(EAGER + "CloseContext", request, _SECONDS_TO_CLOSE)

    tasks = list(tasks)
    try:
        _for_each(tasks, close)
    except RuntimeError:  # Some Pythons start no thread at exit.
        for task in tasks:
            close(task)


def _check_numbers(least: int, **numbers: Any) -> None:
    for name, value in numbers.items():
        if not isinstance(value, int) or not least <= value < 1 << 31:
            raise invalid(f"{name} must be a whole number, at least {least}, but is {value!r}")


_clusters: "weakref.WeakSet[Cluster]" = weakref.WeakSet()
_creating = new_lock()


@atexit.register
def _disconnect_all() -> None:
    for cluster in list(_clusters):
        cluster.disconnect()


after_fork_in_child(_clusters.clear)  # They stay the parent's to close.
