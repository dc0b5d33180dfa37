"""The limits that aiohttp lacks: how many connections there may be, and how long each may keep us waiting."""

import asyncio
import math
import ssl
import time
from collections.abc import Callable
from typing import Any

from tailrace.serving.scheduler import Request
from tailrace.serving.settings import RestOptions

_MOST_SURPLUS = 128  # So many more are kept for just long enough to be told that they are too many.
_SURPLUS_SECONDS = 2.0
_IDLE_SECONDS_WHEN_FULL = 5.0
# A client that was just answered may have its next request on the way, which a close would lose.
_IDLE_SECONDS_WHEN_DRAINING = 0.5


class Connections:
    """Only the event loop's thread uses it."""

    def __init__(
        self,
        http: Callable[[], asyncio.Protocol],
        tls: ssl.SSLContext | None,
        most: int,
        options: RestOptions,
    ) -> None:
        self.http, self.tls, self.most, self.options = http, tls, most, options
        self.admitted: set[Connection] = set()
        self.surplus: set[Connection] = set()
        self.is_draining = False

    def __len__(self) -> int:
        return len(self.admitted) + len(self.surplus)

    def close_overdue(self) -> None:
        now, idle_seconds = time.monotonic(), self.options.idle_seconds
        if self.is_draining:
            idle_seconds = _IDLE_SECONDS_WHEN_DRAINING
        elif len(self.admitted) >= self.most:
            idle_seconds = min(idle_seconds, _IDLE_SECONDS_WHEN_FULL)
        for connection in [*self.admitted, *self.surplus]:
            if connection.deadline < now:
                connection.transport.abort()
            elif connection.idle_since + idle_seconds < now:
                connection.close()

    def abort_all(self) -> None:
        for connection in [*self.admitted, *self.surplus]:
            connection.transport.abort()


class Connection(asyncio.Protocol):
    """It stands between the socket and aiohttp's protocol, and passes everything on."""

    transport: asyncio.Transport

    def __init__(self, group: Connections) -> None:
        self._group = group
        self._http: asyncio.Protocol | None = None
        self._early: list[bytes] = []  # What came with the end of a TLS handshake.
        self._is_write_paused = self._is_busy = False
        self.deadline = self.idle_since = math.inf
        self.is_surplus = self.is_lost = False
        self.call: Request | None = None

    def connection_made(self, transport: Any) -> None:
        group, self.transport = self._group, transport
        self.is_surplus = len(group.admitted) >= group.most
        if self.is_surplus and len(group.surplus) >= _MOST_SURPLUS:
            transport.abort()
            return
        (group.surplus if self.is_surplus else group.admitted).add(self)
        self.allow(group.options.header_seconds)
        self.idle_since = time.monotonic()
        if group.tls is None:
            self._start_http()
        else:  # Begun here, and not by the listener, so that a connection counts during its handshake.
            transport.pause_reading()
            self._handshake = asyncio.ensure_future(self._start_tls(group.tls))

    async def _start_tls(self, context: ssl.SSLContext) -> None:
        try:
            secure = await asyncio.get_running_loop().start_tls(
                self.transport, self, context, server_side=True
            )
        except (OSError, RuntimeError):
            secure = None
        if secure is None or self.is_lost:
            self.transport.abort()
            self.connection_lost(None)
            return
        self.transport = secure
        self._start_http()
        if self._early:
            self.data_received(b"".join(self._early))
            self._early.clear()

    def _start_http(self) -> None:
        self._http = self._group.http()
        self._http.connection_made(self.transport)

    def data_received(self, data: bytes) -> None:
        if self._http is None:
            self._early.append(data)
            return
        if self.idle_since != math.inf:
            self.idle_since = math.inf
            self.deadline = min(self.deadline, time.monotonic() + self._group.options.header_seconds)
        self._http.data_received(data)

    def pause_writing(self) -> None:
        self._is_write_paused = True
        if self._http is not None:
            self._http.pause_writing()
        if not self._is_busy:
            self.idle_since = math.inf
            self.allow(self._group.options.transfer_seconds)

    def resume_writing(self) -> None:
        self._is_write_paused = False
        if self._http is not None:
            self._http.resume_writing()
        if not self._is_busy:
            self.end_request()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_lost = True
        self._group.admitted.discard(self)
        self._group.surplus.discard(self)
        if self.call is not None:
            self.call.abandon()
        if (http := self._http) is not None:
            self._http = None
            http.connection_lost(exc)

    def begin_request(self) -> None:
        """Its headers have come."""
        self._is_busy, self.idle_since = True, math.inf
        if not self.is_surplus:
            self.deadline = math.inf

    def allow(self, seconds: float) -> None:
        """The connection is cut after this long."""
        self.deadline = time.monotonic() + (min(seconds, _SURPLUS_SECONDS) if self.is_surplus else seconds)

    def end_request(self) -> None:
        self._is_busy = False
        if self._is_write_paused or self.is_surplus:
            self.allow(self._group.options.transfer_seconds)
        else:
            self.deadline, self.idle_since = math.inf, time.monotonic()

    def close(self) -> None:
        """What has been written is still sent, if the client takes it soon."""
        self.idle_since = math.inf
        self.allow(_SURPLUS_SECONDS)
        self.transport.close()
