"""A whole model server: the models, the scheduler and both front ends.

    with Server(config_for("ranker", "/models/ranker")) as server:
        print(server.grpc_address, server.rest_address)

As in TF Serving, the ports open only once every model is ready, so a plain TCP probe tells readiness.
Whatever can be checked is checked before the models load.
"""

# ruff: noqa: B008  (The defaults are frozen.)

import logging
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

from tailrace.cluster.security import Address, check_free
from tailrace.core.errors import InvalidArgumentError, UnavailableError
from tailrace.core.process import extras
from tailrace.serving.config_files import ModelConfigFile, ModelConfigWatcher
from tailrace.serving.scheduling.scheduler import Scheduler
from tailrace.serving.servables.servable import Servable
from tailrace.serving.settings import Batching, GrpcOptions, Limits, Listening, Loading, Polling, RestOptions
from tailrace.serving.tls import server_context
from tailrace.serving.versions.manager import ModelManager

if TYPE_CHECKING:
    from tailrace.serving.grpc.server import GrpcServer
    from tailrace.serving.rest.server import RestServer

DRAIN_SECONDS = 20.0  # Kubernetes waits 30 before it kills.
Load = Callable[[str, int, str, Loading], Servable]

_log = logging.getLogger("tailrace.serving")


class Server:
    """`config` is a ModelServerConfig or a ModelConfigFile. By default, both ports are any free ones."""

    def __init__(
        self,
        config: Any,
        *,
        grpc: Listening = Listening(),
        rest: Listening = Listening(),
        grpc_options: GrpcOptions = GrpcOptions(),
        rest_options: RestOptions = RestOptions(),
        limits: Limits = Limits(),
        batching: Batching | None = None,
        loading: Loading = Loading(),
        polling: Polling = Polling(),
        drain_seconds: float = DRAIN_SECONDS,
        load: Load = Servable,
    ) -> None:
        self.grpc, self.rest, self.drain_seconds = grpc, rest, drain_seconds
        self.grpc_options, self.rest_options, self.limits = grpc_options, rest_options, limits
        _check_ports(grpc, rest, grpc_options)
        if grpc.tls:  # gRPC would find a fault only once it listens, and would not name it.
            server_context(grpc.tls)
        with ExitStack() as parts:
            self.manager = ModelManager(loading, polling, load)
            parts.callback(self.manager.close)
            self.scheduler = Scheduler(limits, batching)
            parts.callback(self.scheduler.close)
            shared = limits, self.manager, self.scheduler
            has_grpc = grpc.port is not None or grpc_options.socket_path
            self._grpc = _grpc_server()(grpc, *shared, grpc_options) if has_grpc else None
            self._rest = _rest_server()(rest, *shared, rest_options) if rest.port is not None else None
            self._listening: list[GrpcServer | RestServer] = []
            self._watcher = None
            if isinstance(config, ModelConfigFile):
                self._watcher = ModelConfigWatcher(config, self.manager.configure)
                parts.callback(self._watcher.close)
            else:
                self.manager.configure(config)
            self._parts = parts.pop_all()

    @property
    def grpc_address(self) -> Address | None:
        return self._grpc.address if self._grpc else None

    @property
    def rest_address(self) -> Address | None:
        return self._rest.address if self._rest else None

    def load_models(self) -> None:
        if self._watcher:  # Already, so that mending the file ends a wait for a model that never comes.
            self._watcher.start()
        self.manager.start()

    def listen(self) -> None:
        if self._rest:
            self._rest.start()
            self._listening.append(self._rest)
        if self._grpc:
            self._grpc.start()
            self._listening.append(self._grpc)
            self._grpc.set_ready()

    def close(self) -> None:
        """Take no more requests, answer those in flight for up to `drain_seconds`, and free the models."""
        deadline = time.monotonic() + self.drain_seconds
        listening, self._listening = self._listening, []
        with self._parts:
            with ThreadPoolExecutor(2, "tailrace-drain") as pool:  # Both must stop accepting at once.
                list(pool.map(lambda front_end: front_end.drain(self.drain_seconds), listening))
            if listening and not self.scheduler.drain(max(0.0, deadline - time.monotonic())):
                _log.warning("Some calls were still running after %g seconds", self.drain_seconds)

    def __enter__(self) -> Self:
        try:
            self.load_models()
            self.listen()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _check_ports(grpc: Listening, rest: Listening, options: GrpcOptions) -> None:
    if grpc.port is None and rest.port is None and not options.socket_path:
        raise InvalidArgumentError(
            "both gRPC and REST are turned off", fix="give --port, --rest_api_port or --grpc_socket_path"
        )
    if grpc.port and (grpc.host, grpc.port) == (rest.host, rest.port):
        raise InvalidArgumentError(
            f"gRPC and REST cannot share port {grpc.port}", fix="make --port and --rest_api_port differ"
        )
    for flag, listening in (("--port", grpc), ("--rest_api_port", rest)):
        try:
            if listening.port is not None:
                check_free(Address(listening.host, listening.port))
        except UnavailableError as error:
            error.fix = f"choose another port with {flag}=N or {flag}=any, or another address with --host"
            raise


# A front end that is turned off is not imported, which shortens the start.


def _grpc_server() -> "type[GrpcServer]":
    _require("grpc")
    from tailrace.serving.grpc.server import GrpcServer

    return GrpcServer


def _rest_server() -> "type[RestServer]":
    _require("aiohttp", "orjson", "pybase64", "simdjson")
    from tailrace.serving.rest.server import RestServer

    return RestServer


def _require(*libraries: str) -> None:
    for library in (*libraries, *["uvloop"] * (sys.platform != "win32")):
        extras.require(library, "the model server", extra="serve")
