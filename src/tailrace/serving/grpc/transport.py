"""Serves gRPC methods, in raw bytes, from an event loop on a thread of its own.

No call has a thread, so one that is idle or slow blocks no other.

gRPC tells a request's size only once it is whole, and Python cannot set its memory quota. So the requests
that are arriving are limited in number and in time, and if the process grows by more than `Limits.held_bytes`
while many are arriving, all but the oldest few are cut off.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from itertools import takewhile
from typing import Any, TypeVar

from tailrace.cluster.listener import Methods
from tailrace.cluster.rpc import grpc, status_of
from tailrace.core.errors import (
    DeadlineExceededError,
    InvalidArgumentError,
    OpError,
    UnavailableError,
)
from tailrace.core.process.memory import release_freed, resident_bytes
from tailrace.serving.event_loops import new_event_loop
from tailrace.serving.failures import as_op_error, overloaded, shutting_down
from tailrace.serving.grpc.batch_window import BatchWindow
from tailrace.serving.settings import Limits, Tls

_Result = TypeVar("_Result")

# Each takes the request and gRPC's context, and may raise OpError.
Unary = Callable[[bytes, Any], Awaitable[bytes]]
Streaming = Callable[[bytes, Any], Awaitable[None]]

_SECONDS_BETWEEN_SWEEPS = 0.05
_STALLED_SECONDS = 0.1  # A request that arrives sooner is never cut off for its memory.
_GRACE_SECONDS = 1.0  # for the last answers to leave


class Transport:
    """The loop runs from construction until `stop`. Calls are answered from `start` on."""

    def __init__(
        self,
        unary: Mapping[str, Unary],
        streaming: Mapping[str, Streaming],
        limits: Limits,
        options: Mapping[str, Any],
    ) -> None:
        self._limits = limits
        self._arriving: dict[Any, float] = {}  # Contexts, with the moment at which each began, oldest first.
        self._aborting: set[asyncio.Task[None]] = set()
        self._growth = _Growth(limits.held_bytes)
        self._is_sweeping = False
        # As streams of requests, since gRPC would otherwise wait for the one request out of our sight.
        handlers = {
            **{name: grpc.stream_unary_rpc_method_handler(self._serving(x)) for name, x in unary.items()},
            **{
                name: grpc.stream_stream_rpc_method_handler(self._serving(x)) for name, x in streaming.items()
            },
        }
        self.loop = new_event_loop()
        self.window = BatchWindow(self.loop, self._arriving)
        self._thread = threading.Thread(target=self.loop.run_forever, name="tailrace gRPC", daemon=True)
        self._thread.start()
        self._server = self.run(_new_server(handlers, options))

    def run(self, work: Coroutine[Any, Any, _Result]) -> _Result:
        """On the loop, from another thread."""
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def listen(self, target: str, tls: Tls | None) -> int:
        try:
            if tls is None:
                return self._server.add_insecure_port(target)
            pairs, authority = [(tls.key, tls.certificate)], tls.client_authority
            credentials = grpc.ssl_server_credentials(pairs, authority, authority is not None)
            return self._server.add_secure_port(target, credentials)
        except (RuntimeError, ValueError):
            fix = "check the address, and that the TLS files are PEM and belong together" if tls else None
            raise UnavailableError(f"cannot listen on {target}", fix=fix) from None

    def start(self) -> None:
        self.run(self._server.start())

    def stop(self) -> None:
        """Cancels the calls that are left. The ports are free when it returns."""
        self.run(self._stop())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    async def _stop(self) -> None:
        await self._server.start()  # gRPC frees only the ports of a server that has started.
        for context in list(self._arriving):
            self._cut_off(context, shutting_down())
        await self._server.stop(_GRACE_SECONDS)
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=_GRACE_SECONDS)
        del self._server

    def _serving(self, handler: Unary | Streaming) -> Callable[..., Awaitable[bytes]]:
        arriving, most = self._arriving, self._limits.waiting_requests + self._limits.connections

        async def serve(_: AsyncIterator[bytes], context: Any) -> Any:
            if len(arriving) >= most:  # The oldest makes room, so that idle calls cannot keep others out.
                self._cut_off(next(iter(arriving)), overloaded("too many requests are still arriving"))
            arriving[context] = time.monotonic()
            if not self._is_sweeping:
                self._sweep_soon()
            try:
                request = await context.read()
            finally:
                is_cut_off = arriving.pop(context, None) is None
            if is_cut_off:
                return b""
            try:
                if request is grpc.aio.EOF:
                    raise InvalidArgumentError("the call ended with no request message")
                return await handler(request, context)
            except grpc.aio.InternalError:
                raise asyncio.CancelledError from None  # The client has gone.
            except Exception as error:
                # Not `abort`, whose traceback would keep the request until the collector runs.
                _set_status(context, as_op_error(error))
                error.__traceback__ = None
                return b""

        return serve

    def _cut_off(self, context: Any, error: OpError) -> None:
        del self._arriving[context]
        _set_status(context, error)  # The request may yet arrive first.
        self._aborting.add(task := self.loop.create_task(_abort(context, error)))
        task.add_done_callback(self._aborting.discard)

    def _older_than(self, seconds: float) -> list[Any]:
        moment, arriving = time.monotonic() - seconds, self._arriving
        return list(takewhile(lambda context: arriving[context] < moment, arriving))

    def _sweep_soon(self) -> None:
        self._is_sweeping = True
        self.loop.call_later(_SECONDS_BETWEEN_SWEEPS, self._sweep)

    def _sweep(self) -> None:
        self._is_sweeping = False
        if self._arriving:
            self._sweep_soon()
        seconds = self._limits.seconds
        for context in self._older_than(seconds):
            self._cut_off(context, DeadlineExceededError(f"the request did not arrive within {seconds:g} s"))
        # So many fit, whatever their size.
        spared = max(1, self._limits.held_bytes // self._limits.request_bytes)
        if len(self._arriving) <= spared:
            self._growth.stop()
        elif self._growth.is_excessive() and (excess := self._older_than(_STALLED_SECONDS)[spared:]):
            self._growth.stop()
            for context in excess:
                self._cut_off(context, overloaded("the requests that are arriving take too much memory"))


class _Growth:
    """Of the process, from the first question after a `stop`."""

    def __init__(self, limit: int) -> None:
        self._limit, self._least, self._is_measuring = limit, resident_bytes(), False

    def stop(self) -> None:
        self._is_measuring = False

    def is_excessive(self) -> bool:
        resident = resident_bytes()
        if not self._is_measuring:
            if resident - self._least > self._limit // 2:
                release_freed()  # Or each flood would start from the last one's peak.
                resident = resident_bytes()
            self._least, self._is_measuring = resident, True
        self._least = min(self._least, resident)
        return resident - self._least > self._limit


async def _new_server(handlers: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    return grpc.aio.server(handlers=[Methods(handlers)], options=list(options.items()))


def _set_status(context: Any, error: OpError) -> None:
    code, details = status_of(error)
    context.set_code(code)
    context.set_details(details)


async def _abort(context: Any, error: OpError) -> None:
    with suppress(grpc.aio.BaseError):  # It always raises.
        await context.abort(*status_of(error))
