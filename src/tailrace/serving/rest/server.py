"""Listens for REST requests, on a thread and an event loop of its own."""

import asyncio
import logging
import os
import socket
import threading
import time
from concurrent.futures import Future

from aiohttp import web

from tailrace.cluster.security import Address
from tailrace.core.errors import UnavailableError
from tailrace.serving.event_loops import new_event_loop
from tailrace.serving.rest.connections import BACKLOG, Connections
from tailrace.serving.rest.handler import Handler
from tailrace.serving.scheduling.scheduler import Scheduler
from tailrace.serving.settings import Limits, Listening, RestOptions
from tailrace.serving.tls import server_context
from tailrace.serving.versions.manager import ModelManager

_MOST_HEADERS, _LONGEST_HEADER = 64, 8190
_SECONDS_BETWEEN_SWEEPS, _SECONDS_BETWEEN_SWEEPS_WHEN_DRAINING = 0.5, 0.01

# aiohttp would log a traceback for each malformed request. The handler logs our own failures.
_silent = logging.Logger("tailrace.serving.rest", logging.CRITICAL + 1)


class RestServer:
    def __init__(
        self,
        listening: Listening,
        limits: Limits,
        manager: ModelManager,
        scheduler: Scheduler,
        options: RestOptions | None = None,
    ) -> None:
        self._listening, self._limits, self._options = listening, limits, options or RestOptions()
        self._manager, self._scheduler = manager, scheduler
        self._tls = server_context(listening.tls) if listening.tls else None
        self._thread: threading.Thread | None = None
        self._drain_deadline: Future[float] = Future()
        self.address: Address | None = None

    def start(self) -> None:
        if self._listening.port is None:
            return
        listener = _listen(Address(self._listening.host, self._listening.port))
        self.address = address = Address(*listener.getsockname()[:2])
        started: Future[None] = Future()

        def run() -> None:
            try:
                with listener, asyncio.Runner(loop_factory=new_event_loop) as runner:
                    runner.run(self._serve(listener, address, started))
            except BaseException as error:
                if started.done():
                    raise
                started.set_exception(error)

        self._thread = threading.Thread(target=run, name="tailrace-rest", daemon=True)
        self._thread.start()
        started.result()

    def drain(self, seconds: float) -> None:
        """Stop accepting, and answer what has been sent. After `seconds`, cut the connections left."""
        if self._thread is not None:
            if not self._drain_deadline.done():
                self._drain_deadline.set_result(time.monotonic() + seconds)
            self._thread.join(seconds + 5)  # A call that runs on the loop cannot be interrupted.

    async def _serve(self, listener: socket.socket, address: Address, started: Future[None]) -> None:
        options = self._options
        connections = Connections(listener, self._tls, self._limits.connections, options)
        handler = Handler(address, connections, self._limits, self._manager, self._scheduler, options)
        http = web.Server(
            handler.handle,
            access_log=None,
            logger=_silent,
            auto_decompress=False,
            keepalive_timeout=options.idle_seconds + options.transfer_seconds + options.header_seconds,
            max_headers=_MOST_HEADERS,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )
        connections.start(http)
        started.set_result(None)
        told = asyncio.wrap_future(self._drain_deadline)
        while not told.done():
            await asyncio.wait([told], timeout=_SECONDS_BETWEEN_SWEEPS)
            connections.sweep()
        connections.drain()
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS_WHEN_DRAINING)
            connections.sweep()
            if not connections or time.monotonic() > told.result():
                break
        connections.abort_all()
        await asyncio.sleep(0)
        handler.close()


def _listen(address: Address) -> socket.socket:
    try:
        found = socket.getaddrinfo(str(address.ip or address.host), address.port, type=socket.SOCK_STREAM)
        family, *_, place = found[0]
        is_dual = family == socket.AF_INET6 and place[0] == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(place, family=family, backlog=BACKLOG, dualstack_ipv6=is_dual)
    except (OSError, UnicodeError) as error:
        cause = os.strerror(error.errno) if type(error) is OSError and error.errno else error
        raise UnavailableError(
            f"cannot listen for REST on {address}: {cause}", fix="choose another --rest_api_port or --host"
        ) from None
