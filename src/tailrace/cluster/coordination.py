"""Keys, barriers and errors that the clients of one job share. The leader keeps them, and serves the rest."""

import time
from collections.abc import Callable
from typing import Any

from tailrace.cluster import spec
from tailrace.cluster.limits import MemoryLimit
from tailrace.cluster.listener import Listener
from tailrace.cluster.rpc import COORDINATION, Dialing, Peer
from tailrace.cluster.security import TLS, Address
from tailrace.cluster.service import unary
from tailrace.core import protos
from tailrace.core.cancellation import check_cancelled
from tailrace.core.errors import (
    AlreadyExistsError,
    DeadlineExceededError,
    InvalidArgumentError,
    OpError,
    UnavailableError,
    exception_type_from_error_code,
    fresh,
    listing,
)
from tailrace.core.process.locks import Condition, new_lock
from tailrace.core.process.threads import POOL
from tailrace.core.protos.cluster import CoordinationRequest, CoordinationResponse, ServerDef

TIMEOUT_MS = 60_000
_SECONDS_BETWEEN_CHECKS = 0.1
_SECONDS_TO_FINISH = 2.0
_LARGEST_MESSAGE = 4 << 20


class Coordination:
    """One task's side. Get it as `Cluster.coordination`."""

    def __init__(self, server_def: ServerDef, tls: TLS | None, insecure: bool) -> None:
        addresses, experimental = spec.addresses(server_def), server_def.default_session_config.experimental
        named = experimental.coordination_config.service_leader or experimental.collective_group_leader
        leader = spec.task_of(named) if named else next(iter(addresses))
        if leader not in addresses:
            raise InvalidArgumentError(f"the leader {leader} is not in the cluster")
        self.task, address = spec.own_task(server_def), Address.parse(addresses[leader])
        self.error: OpError | None = None  # The one that a task has reported.
        self._callbacks: list[Callable[[OpError], object]] = []
        self._lock, self._listener = new_lock(), None
        if leader == self.task:
            self._leader = _Leader(list(addresses))
            self._listener = Listener(address, self._leader.handlers(), tls, insecure, _LARGEST_MESSAGE)
            self._listener.start()
            address = self._listener.address
        self._peer = Peer(leader, address, Dialing(tls))
        self._peer.is_native = True
        patience = (experimental.coordination_config.cluster_register_timeout_in_ms or TIMEOUT_MS) / 1000
        try:
            self._peer.call(
                COORDINATION + "Join", CoordinationRequest(task=self.task), patience, patient=True
            )
        except OpError as error:
            self.close()
            raise error.at(f"joining the leader at {address}") from None
        POOL.submit(self._watch)

    def insert(self, key: str, value: str | bytes) -> None:
        """A key is written once. Slashes divide it into directories."""
        self._call("Insert", key=key, value=value.encode() if isinstance(value, str) else value)

    def get(self, key: str, timeout_ms: int = TIMEOUT_MS) -> bytes:
        """Wait until some task has written the key."""
        return self._call("Get", key=key, timeout_ms=timeout_ms).value

    def delete(self, key: str) -> None:
        """The key, and all that are under it as a directory."""
        self._call("Delete", key=key)

    def barrier(self, name: str, timeout_ms: int = TIMEOUT_MS) -> None:
        """Wait until every task has come. Past the timeout, it fails for all. A name can be used again."""
        self._call("Barrier", key=name, timeout_ms=timeout_ms)

    def report_error(self, error: OpError) -> None:
        """Every task's waits, and its later calls, fail with an error like this one."""
        self._call("Report", error_code=error.error_code, value=error.cause.encode(errors="replace"))

    def on_error(self, callback: Callable[[OpError], object]) -> None:
        """It is called once a task has reported an error, perhaps on another thread."""
        with self._lock:
            self._callbacks.append(callback)
            error = self.error
        if error:
            callback(fresh(error))

    def close(self) -> None:
        self._peer.close()
        if self._listener:
            self._leader.close()
            self._listener.stop(_SECONDS_TO_FINISH)  # The others may yet be owed the end of a barrier.

    def _call(self, method: str, **fields: Any) -> Any:
        data = self._peer.call(COORDINATION + method, CoordinationRequest(task=self.task, **fields))
        return protos.parse(CoordinationResponse, data, "the leader's answer")

    def _watch(self) -> None:
        reported = self._call("Watch")  # If the leader or this task leaves, that ends the watch.
        with self._lock:
            error = self.error = exception_type_from_error_code(reported.error_code)(reported.value.decode())
            callbacks = list(self._callbacks)
        for callback in callbacks:
            callback(fresh(error))


class _Barrier:
    def __init__(self, absent: set[str]) -> None:
        self.absent = absent
        self.failure: OpError | None = None


class _Leader:
    def __init__(self, tasks: list[str]) -> None:
        self._tasks, self._memory = tasks, MemoryLimit(None)
        self._values: dict[str, bytes] = {}
        self._barriers: dict[str, _Barrier] = {}
        self._error: OpError | None = None
        self._is_closed = False
        self._changed = Condition()

    def handlers(self) -> dict[str, Any]:
        def handler(method: Callable[[Any], Any]) -> Any:
            def handle(request: Any) -> Any:
                with self._changed:
                    if request.task not in self._tasks:
                        raise InvalidArgumentError(f"{request.task!r} is not in the leader's cluster")
                    if self._error and method not in (self._watch, self._report):
                        raise fresh(self._error)
                    self._changed.notify_all()
                    return method(request)

            return unary(self._memory, CoordinationRequest, handle)

        names = ("insert", "get", "delete", "barrier", "report", "watch")
        methods = {"Join": lambda request: None} | {name.title(): getattr(self, f"_{name}") for name in names}
        return {COORDINATION + name: handler(method) for name, method in methods.items()}

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _wait(self, holds: Callable[[], object], timeout_ms: float) -> bool:
        deadline = time.monotonic() + (timeout_ms or TIMEOUT_MS) / 1000
        while not holds():
            check_cancelled()
            if self._error:
                raise fresh(self._error)
            if self._is_closed:
                raise UnavailableError("the leader has left", fix="end every task with a barrier")
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self._changed.wait(min(left, _SECONDS_BETWEEN_CHECKS))
        return True

    def _insert(self, request: Any) -> None:
        if (key := _normal(request.key)) in self._values:
            raise AlreadyExistsError(f"the key {key!r} has been written already", fix="delete it first")
        self._memory.admit(request.ByteSize())
        self._values[key] = request.value

    def _get(self, request: Any) -> Any:
        key = _normal(request.key)
        if not self._wait(lambda: key in self._values, request.timeout_ms):
            raise DeadlineExceededError(f"no task wrote the key {key!r} in time")
        return CoordinationResponse(value=self._values[key])

    def _delete(self, request: Any) -> None:
        folder = f"{_normal(request.key)}/"
        self._values = {key: x for key, x in self._values.items() if not f"{key}/".startswith(folder)}

    def _barrier(self, request: Any) -> None:
        """One that has failed is kept until all have come, so that latecomers fail too."""
        name, barrier = request.key, self._barriers.get(request.key)
        if barrier is None or (barrier.failure and request.task not in barrier.absent):
            self._memory.admit(request.ByteSize())
            barrier = self._barriers[name] = _Barrier(set(self._tasks))
        barrier.absent.discard(request.task)
        if not barrier.absent:
            del self._barriers[name]
        if not self._wait(lambda: barrier.failure or not barrier.absent, request.timeout_ms):
            absent = listing(sorted(barrier.absent))
            barrier.failure = DeadlineExceededError(f"the barrier {name!r} waited in vain for {absent}")
            self._changed.notify_all()
        if barrier.failure:
            raise fresh(barrier.failure)

    def _report(self, request: Any) -> None:
        cause = f"{request.task} reports: {request.value.decode(errors='replace')}"
        self._error = self._error or exception_type_from_error_code(request.error_code)(cause)

    def _watch(self, request: Any) -> Any:
        self._wait(lambda: self._error, float("inf"))
        error: Any = self._error
        return CoordinationResponse(error_code=error.error_code, value=error.cause.encode())


def _normal(key: str) -> str:
    return "/".join(filter(None, key.split("/")))
