"""The limits that aiohttp lacks: how many connections there may be, and how long each may keep us waiting."""

import asyncio
import math
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any

from tailrace.serving.scheduling.queues import Request
from tailrace.serving.settings import RestOptions

BACKLOG = 2048

_MOST_ACCEPTED_AT_ONCE = 64
_MOST_SURPLUS = 128  # So many more are kept for just long enough to be told that they are too many.
_SURPLUS_SECONDS = 2.0
_MOST_BYTES_AHEAD = 1 << 20  # of requests sent behind one that is not yet answered, which aiohttp keeps
_IDLE_SECONDS_WHEN_FULL = 5.0
# A client that was just answered may have its next request on the way, which a close would lose.
_IDLE_SECONDS_WHEN_DRAINING = 0.5


class Connections:
    """It does the accepting, so that a connection counts from before its TLS handshake.

    Only the event loop's thread uses it.
    """

    def __init__(
        self, listener: socket.socket, tls: ssl.SSLContext | None, most: int, options: RestOptions
    ) -> None:
        self._listener, self._most, self.options = listener, most, options
        self._tls: dict[str, Any] = (
            {"ssl": tls, "ssl_handshake_timeout": options.header_seconds} if tls else {}
        )
        self._loop = asyncio.get_running_loop()
        self._opening: set[asyncio.Task[None]] = set()
        self._is_accepting = self.is_draining = False
        self.admitted: set[Connection] = set()
        self.surplus: set[Connection] = set()

    def __len__(self) -> int:
        return len(self.admitted) + len(self.surplus)

    def start(self, http: Callable[[], asyncio.Protocol]) -> None:
        self._http = http
        self._listener.setblocking(False)
        self.sweep()

    def sweep(self) -> None:
        """Close those that are overdue. It is called every so often."""
        now, idle_seconds = time.monotonic(), self.options.idle_seconds
        if self.is_draining:
            idle_seconds = _IDLE_SECONDS_WHEN_DRAINING
        elif len(self.admitted) >= self._most:
            idle_seconds = min(idle_seconds, _IDLE_SECONDS_WHEN_FULL)
        for connection in [*self.admitted, *self.surplus]:
            if connection.deadline < now:
                connection.abort()
            elif connection.idle_since + idle_seconds < now:
                connection.close()
        if not (self._is_accepting or self.is_draining):
            self._is_accepting = True
            self._loop.add_reader(self._listener.fileno(), self._accept, _MOST_ACCEPTED_AT_ONCE)

    def drain(self) -> None:
        self._accept(BACKLOG)  # Their clients already take these to be open.
        self._pause()
        self._listener.close()
        self.is_draining = True

    def abort_all(self) -> None:
        for connection in [*self.admitted, *self.surplus]:
            connection.abort()

    def _pause(self) -> None:
        self._is_accepting = False
        self._loop.remove_reader(self._listener.fileno())

    def _accept(self, most: int) -> None:
        for _ in range(most):
            try:
                accepted, _ = self._listener.accept()
            except BlockingIOError:
                return
            except ConnectionError:
                continue
            except OSError:  # The process has no descriptor left. The next sweep tries again.
                self._pause()
                return
            is_surplus = len(self.admitted) >= self._most
            if is_surplus and len(self.surplus) >= _MOST_SURPLUS:
                accepted.close()
                continue
            connection = Connection(self, self._http(), is_surplus)
            (self.surplus if is_surplus else self.admitted).add(connection)
            self._opening.add(task := self._loop.create_task(self._open(accepted, connection)))
            task.add_done_callback(self._opening.discard)

    async def _open(self, accepted: socket.socket, connection: "Connection") -> None:
        try:
            await self._loop.connect_accepted_socket(lambda: connection, accepted, **self._tls)
        except OSError:
            accepted.close()
            connection.connection_lost(None)


class Connection(asyncio.Protocol):
    """It stands between the socket and aiohttp's protocol, and passes everything on."""

    def __init__(self, group: Connections, http: asyncio.Protocol, is_surplus: bool) -> None:
        self._group, self._http, self.is_surplus = group, http, is_surplus
        self._transport: asyncio.Transport | None = None
        self._is_write_paused = self._is_busy = self.is_lost = False
        self.deadline = self.idle_since = math.inf
        self._bytes_ahead = 0
        self.call: Request | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self.end_request()
        self._http.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if self.idle_since != math.inf:
            self.idle_since, self._bytes_ahead = math.inf, 0
            self.allow(self._group.options.header_seconds)
        elif self.call is not None or self._is_write_paused:
            self._bytes_ahead += len(data)
            if self._bytes_ahead > _MOST_BYTES_AHEAD:
                self.abort()
                return
        self._http.data_received(data)

    def pause_writing(self) -> None:
        self._is_write_paused = True
        self._http.pause_writing()
        if not self._is_busy:
            self.end_request()

    def resume_writing(self) -> None:
        self._is_write_paused = False
        self._http.resume_writing()
        if not self._is_busy:
            self.end_request()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_lost = True
        self._group.admitted.discard(self)
        self._group.surplus.discard(self)
        if self.call is not None:
            self.call.abandon()
        if self._transport is not None:
            self._transport = None
            self._http.connection_lost(exc)

    def begin_request(self) -> None:
        """Its headers have come."""
        self._is_busy, self.idle_since = True, math.inf
        if not self.is_surplus:
            self.deadline = math.inf

    def allow(self, seconds: float) -> None:
        """The connection is cut after this long."""
        self.deadline = time.monotonic() + (min(seconds, _SURPLUS_SECONDS) if self.is_surplus else seconds)

    def end_request(self) -> None:
        self._is_busy, self.idle_since = False, math.inf
        if self._is_write_paused or self.is_surplus:
            self.allow(self._group.options.transfer_seconds)
        else:
            self.deadline, self.idle_since = math.inf, time.monotonic()

    def close(self) -> None:
        """What has been written is still sent, if the client takes it soon."""
        self.idle_since = math.inf
        self.allow(_SURPLUS_SECONDS)
        if self._transport is not None:
            self._transport.close()

    def abort(self) -> None:
        if self._transport is not None:
            self._transport.abort()
