"""Workers as actors on a Ray cluster. One that dies is replaced, and the server def updated."""

import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self, TypeVar

from tailrace.cluster import spec
from tailrace.cluster.client import Cluster
from tailrace.cluster.rpc import FAILURE_TIMEOUT_MS
from tailrace.cluster.security import TLS, Address
from tailrace.core.errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    OpError,
    PermissionDeniedError,
    UnavailableError,
    invalid,
)
from tailrace.core.process.extras import require
from tailrace.core.process.locks import new_lock
from tailrace.runtime.devices.context import Context

_Result = TypeVar("_Result")
_Place = tuple[str, int]

_SECONDS_BETWEEN_CHECKS = 1.0


class _Worker:
    """It runs in the actor."""

    def start(self, job: str, index: int, client_node: str, options: dict[str, Any]) -> tuple[str, int]:
        from tailrace.cluster.server import Server

        ray, is_open = require("ray"), options.get("tls") or options.get("insecure")
        if not is_open and ray.get_runtime_context().get_node_id() != client_node:
            raise PermissionDeniedError(
                "Ray placed the worker on another machine, but it may listen only on loopback",
                fix="pass tls=..., or insecure=True on a network that you trust",
            )
        cpus = ray.get_runtime_context().get_assigned_resources().get("CPU", 0)
        os.environ.setdefault("TAILRACE_THREADS", str(max(int(cpus), 1)))
        address = Address(ray.util.get_node_ip_address() if is_open else "127.0.0.1", 0)
        self._server = Server({job: {index: str(address)}}, **options)
        return self._server.address, os.getpid()


class RayWorkers:
    """Starts workers on the Ray cluster that `ray.init` has joined, and connects a context to them.

    with tr.cluster.RayWorkers(4) as workers:
        result = workers.run(step, batch)  # `step` places its ops on `workers.devices`.
    """

    def __init__(
        self,
        jobs: int | Mapping[str, int],
        *,
        actor_options: Mapping[str, Any] | None = None,
        max_replacements: int = 10,
        start_timeout: float = 120.0,
        failure_timeout_ms: int = FAILURE_TIMEOUT_MS,
        context: Context | None = None,
        tls: TLS | None = None,
        **server_options: Any,
    ) -> None:
        """`jobs` has the number of tasks in each, or just that in the job "worker".

        `actor_options` are Ray's, by default one CPU each. The remaining ones are those of `Server`.
        """
        self._ray = ray = require("ray", "RayWorkers")
        counts = {"worker": jobs} if isinstance(jobs, int) else dict(jobs)
        all_have_tasks = all(isinstance(n, int) and n > 0 for n in counts.values())
        if not counts or "localhost" in counts or not all_have_tasks:
            raise invalid(f"each job needs at least one task, and a name other than 'localhost': {jobs!r}")
        if not ray.is_initialized():
            raise FailedPreconditionError("Ray is not running", fix="call ray.init first")
        self.cluster = Cluster.of(context)
        self.replacements = 0  # so far
        self._most, self._start_timeout = max_replacements, start_timeout
        self._failure_timeout_ms = failure_timeout_ms
        self._class = ray.remote(_Worker).options(**{"num_cpus": 1, **(actor_options or {})})
        self._options = {"tls": tls, **server_options}
        self._places = [(job, index) for job, count in counts.items() for index in range(count)]
        self._actors: dict[_Place, Any] = {}
        self._started: dict[_Place, tuple[str, int]] = {}
        self._is_behind = False  # Whether the server def has yet to learn of a replacement.
        self._lock, self._closed = new_lock(), threading.Event()
        try:
            self._start(self._places)
            self.cluster.set_server_def(self._server_def(), tls=tls, failure_timeout_ms=failure_timeout_ms)
        except BaseException:
            self._kill(self._places)
            raise
        threading.Thread(target=self._watch, name="tailrace ray", daemon=True).start()

    @property
    def devices(self) -> list[str]:
        return [f"{spec.task_name(*place)}/device:CPU:0" for place in self._places]

    @property
    def pids(self) -> list[int]:
        """The process of each worker, on its own machine."""
        with self._lock:
            return [self._started[place][1] for place in self._places]

    def run(self, function: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
        """Call the function, and again from its start if a worker was lost meanwhile.

        So it must be safe to repeat, and must not count on state that was on the lost worker.
        """
        while True:
            with self._lock:
                before = self.replacements
            try:
                return function(*args, **kwargs)
            except OpError:
                self.heal()
                if self.replacements == before:
                    raise

    def heal(self) -> list[str]:
        """Replace the workers that are dead or frozen, and give their names. This also happens by itself."""
        with self._lock:
            if self._closed.is_set():
                return []
            lost = [place for place in self._places if not self._is_alive(place)]
            if self.replacements + len(lost) > self._most:
                raise UnavailableError(
                    f"{spec.task_name(*lost[0])} is lost, and {self.replacements} workers have been replaced",
                    fix="look in Ray's logs for why they die, or raise max_replacements",
                )
            if lost:
                self._kill(lost)
                self.replacements, self._is_behind = self.replacements + len(lost), True
                self._start(lost)
            if self._is_behind:
                self.cluster.update_server_def(self._server_def())
                self._is_behind = False
            return [spec.task_name(*place) for place in lost]

    def close(self) -> None:
        """Disconnect, and end the actors."""
        self._closed.set()
        with self._lock:
            if self._actors:
                self.cluster.disconnect()
                self._kill(self._places)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _is_alive(self, place: _Place) -> bool:
        address = Address.parse(self._started[place][0])
        return self.cluster.answers(spec.task_name(*place), address, self._failure_timeout_ms)

    def _start(self, places: list[_Place]) -> None:
        ray, node = self._ray, self._ray.get_runtime_context().get_node_id()
        self._actors.update((place, self._class.remote()) for place in places)
        starting = [self._actors[place].start.remote(*place, node, self._options) for place in places]
        try:
            self._started.update(zip(places, ray.get(starting, timeout=self._start_timeout), strict=True))
        except ray.exceptions.GetTimeoutError:
            raise DeadlineExceededError(
                f"Ray did not start {len(places)} workers within {self._start_timeout:g} s",
                fix=f"ask for less in actor_options; Ray has free: {ray.available_resources()}",
            ) from None
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            raise UnavailableError(f"a worker died as it started: {error}") from None

    def _kill(self, places: list[_Place]) -> None:
        for place in places:
            if (actor := self._actors.pop(place, None)) and self._ray.is_initialized():
                self._ray.kill(actor)

    def _server_def(self) -> Any:
        jobs: dict[str, dict[int, str]] = {"localhost": {0: "localhost:0"}}
        for (job, index), (address, _) in self._started.items():
            jobs.setdefault(job, {})[index] = address
        return spec.server_def(jobs, "localhost")

    def _watch(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_CHECKS) and self._ray.is_initialized():
            with suppress(OpError):  # Whoever needs the worker learns why.
                self.heal()
