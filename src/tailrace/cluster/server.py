"""`tr.distribute.Server`: a worker inside this process."""

import os
import threading
from collections.abc import Iterable
from typing import Any, Self

import tailrace.api  # noqa: F401  (It lends the runtime to eager ops.)
from tailrace.cluster import spec
from tailrace.cluster.limits import MemoryLimit, WorkerFiles
from tailrace.cluster.listener import Listener
from tailrace.cluster.rpc import Dialing
from tailrace.cluster.security import TLS, Address
from tailrace.cluster.service import Service
from tailrace.cluster.worker import Worker
from tailrace.core.errors import FailedPreconditionError
from tailrace.core.protos.cluster import ServerDef

_Paths = Iterable[str | os.PathLike[str]]
_running: set["Server"] = set()  # As in TensorFlow, a server goes on though nothing refers to it.


def _paths(given: Any) -> list[str]:
    return [os.fspath(x) for x in ([given] if isinstance(given, str | os.PathLike) else given)]


class Server:
    """One task of a cluster, for tailrace's clients and TensorFlow's. Port 0 means any that is free."""

    def __init__(
        self,
        server_or_cluster_def: Any,
        job_name: str | None = None,
        task_index: int | None = None,
        protocol: str | None = None,
        config: Any = None,
        start: bool = True,
        *,
        listen: str | None = None,
        tls: TLS | None = None,
        insecure: bool = False,
        allow_read: _Paths = (),
        allow_write: _Paths = (),
        allow_plugins: bool = False,
        memory_limit: int | None = None,
    ) -> None:
        """It binds its own address in the cluster, or else `listen`, and no other.

        Clients may read and write only inside the allowed folders, and run plugins' ops only if allowed.
        Past `memory_limit` bytes in this process, by default 80% of the machine's, their requests fail.
        """
        self.server_def: ServerDef = spec.server_def(
            server_or_cluster_def, job_name, task_index, protocol, config
        )
        known_as = Address.parse(spec.addresses(self.server_def)[spec.own_task(self.server_def)])
        address = (
            Address.parse(listen) if listen else known_as._replace(port=self.server_def.port or known_as.port)
        )
        memory, files = MemoryLimit(memory_limit), WorkerFiles(_paths(allow_read), _paths(allow_write))
        self._worker = Worker(
            self.server_def,
            Dialing(tls),
            memory,
            files,
            is_open=bool(tls or insecure),
            allow_plugins=allow_plugins,
        )
        self._service = Service(self._worker)
        self._listener = Listener(address, self._service.handlers(), tls, insecure, memory.largest_message)
        self.address = str(known_as._replace(port=known_as.port or self._listener.address.port))
        self._stopped = threading.Event()
        if start:
            self.start()

    @classmethod
    def create_local_server(cls, config: Any = None, start: bool = True) -> Self:
        return cls({"localhost": ["localhost:0"]}, config=config, start=start)

    @property
    def target(self) -> str:
        return f"grpc://{self.address}"

    @property
    def bound_address(self) -> str:
        return self._listener.address.literal

    def start(self) -> None:
        if self._stopped.is_set():
            raise FailedPreconditionError("the server has stopped", fix="make a new one")
        _running.add(self)
        self._listener.start()

    def stop(self) -> None:
        """Fail the calls in progress, and free the port and all that clients have put here."""
        if not self._stopped.is_set():
            self._listener.stop()
            self._service.close()
            for resources in self._worker.shared:
                resources.clear()
            _running.discard(self)
            self._stopped.set()

    def join(self) -> None:
        """Wait until it is stopped."""
        self._stopped.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
