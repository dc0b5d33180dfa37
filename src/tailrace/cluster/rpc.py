"""Calls to another task, in raw bytes over gRPC. None of them waits without end.

gRPC's own pings tell a dead or frozen process from a busy one, since they are answered without Python.
TensorFlow's servers take offence at pings on a quiet connection, so those are sent small calls instead,
and are pinged only once they stop answering.
"""

import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from tailrace.cluster.security import TLS, Address
from tailrace.core import errors
from tailrace.core.cancellation import check_cancelled, running
from tailrace.core.errors import CancelledError, OpError, UnavailableError
from tailrace.core.process.extras import require
from tailrace.core.process.locks import after_fork_in_child, new_lock
from tailrace.core.protos.cluster import Empty

grpc = require("grpc", "a cluster")

EAGER = "/tensorflow.eager.EagerService/"
WORKER = "/tensorflow.WorkerService/"
NATIVE = "/tailrace.Worker/"
COORDINATION = "/tailrace.Coordination/"
# A device with this description is served by tailrace, which has the NATIVE methods too.
NATIVE_DEVICE = "tailrace protocol 1"

FAILURE_TIMEOUT_MS = 12_000
_TICK_SECONDS = 0.05
_MOST_IDLE_STREAMS = 8
_LONGEST_DETAILS = 2400  # A status has room for 8 kB, and a byte may be sent as three.
_PLACED = re.compile(r"(?:([^\n]*)\n  cause: )?(.*?)(?:\n  fix:   ([^\n]*))?", re.DOTALL)
_CODES = {code.value[0]: code for code in grpc.StatusCode}


def status_of(error: OpError) -> tuple[Any, str]:
    text = error.message.encode(errors="replace")
    if len(text) > _LONGEST_DETAILS:
        text = text[:_LONGEST_DETAILS] + b"...TRUNCATED"
    return _CODES[error.error_code], text.decode(errors="ignore")


@dataclass(frozen=True)
class Dialing:
    tls: TLS | None = None
    failure_timeout_ms: int = FAILURE_TIMEOUT_MS  # How long a peer may stay silent.

    def channel(self, address: Address) -> Any:
        quiet = self.failure_timeout_ms // 4
        options = {
            "grpc.max_send_message_length": -1,
            "grpc.max_receive_message_length": -1,
            "grpc.keepalive_time_ms": quiet,
            "grpc.keepalive_timeout_ms": self.failure_timeout_ms - quiet,
            "grpc.http2.ping_timeout_ms": self.failure_timeout_ms - quiet,
            "grpc.http2.max_pings_without_data": 0,
            "grpc.min_reconnect_backoff_ms": self.failure_timeout_ms,  # The time allowed for a handshake.
            "grpc.initial_reconnect_backoff_ms": 100,
            "grpc.max_reconnect_backoff_ms": 500,
            "grpc.use_local_subchannel_pool": 1,
            "grpc.enable_http_proxy": 0,
            "grpc.enable_retries": 0,
            "grpc.default_authority": (self.tls and self.tls.server_name) or str(address),
        }
        if self.tls is None:
            return grpc.insecure_channel(address.grpc_target, list(options.items()))
        options["grpc.ssl_target_name_override"] = self.tls.server_name or address.host
        return grpc.secure_channel(address.grpc_target, self.tls.for_client(), list(options.items()))


class _RpcStream:
    def __init__(self, channel: Any) -> None:
        self.requests: SimpleQueue[bytes | None] = SimpleQueue()
        self.call = channel.stream_stream(NATIVE + "Exchange")(iter(self.requests.get, None))

    def close(self) -> None:
        self.requests.put(None)
        self.call.cancel()


def _hang_up(channel: Any, idle: list[_RpcStream], pid: int) -> None:
    if os.getpid() == pid:
        while idle:
            idle.pop().close()
        channel.close()


class Peer:
    def __init__(self, name: str, address: Address, dialing: Dialing) -> None:
        self.name, self.address, self.dialing = name, address, dialing
        self.is_native = self.is_closed = False
        self._channel = dialing.channel(address)
        self._idle: list[_RpcStream] = []  # One call at a time uses a stream, so threads never wait in line.
        self._calls: dict[Any, Any] = {}  # Those in progress that are watched, with what may cancel each.
        self._last_heartbeat, self._pid = 0.0, os.getpid()
        self._hang_up = weakref.finalize(self, _hang_up, self._channel, self._idle, self._pid)
        self._hang_up.atexit = False
        CLOCK.add(self._tick)

    @property
    def is_connected(self) -> bool:
        """Whether the other process has completed a handshake, which a frozen one cannot."""
        try:
            grpc.channel_ready_future(self._channel).result(_TICK_SECONDS * 4)
        except grpc.FutureTimeoutError:
            return False
        return True

    def close(self) -> None:
        """Calls in progress fail with CancelledError."""
        self.is_closed = True
        self._hang_up()

    def call(self, method: str, request: Any, timeout: float | None = None, patient: bool = False) -> bytes:
        """If `patient`, it waits for the peer to come up."""
        with self._failures():
            send, data = self._channel.unary_unary(method), request.SerializeToString()
            if timeout and not running.sources:  # This needs no thread, so it works at exit too.
                return send(data, timeout, wait_for_ready=patient)
            with self._watching(call := send.future(data, timeout, wait_for_ready=patient)):
                return call.result()

    def post(self, method: str, request: Any) -> None:
        """Without waiting to learn how it went."""
        try:
            timeout = self.dialing.failure_timeout_ms / 1000
            call = self._channel.unary_unary(method).future(request.SerializeToString(), timeout)
            call.add_done_callback(lambda _: call)  # A call that nothing refers to is cancelled.
        except ValueError:
            pass  # The channel is closed.

    def exchange(self, request: bytes) -> bytes:
        """Like a call of Enqueue, at half the cost."""
        stream = self._stream()
        try:
            stream.requests.put(request)
            if running.sources:
                with self._watching(stream.call):
                    response = next(stream.call)
            else:
                response = next(stream.call)
        except BaseException:
            stream.close()
            with self._failures():
                raise
        if len(self._idle) < _MOST_IDLE_STREAMS:
            self._idle.append(stream)
        else:
            stream.close()
        return response

    def _stream(self) -> _RpcStream:
        self._check_process()
        try:
            while (stream := self._idle.pop()).call.done():
                stream.close()
            return stream
        except IndexError:
            with self._failures():
                return _RpcStream(self._channel)

    def upload(self, method: str, pieces: Iterator[bytes]) -> None:
        with self._failures():
            with self._watching(call := self._channel.stream_unary(method).future(pieces)):
                call.result()

    @contextmanager
    def download(self, method: str, request: Any) -> Iterator[Iterator[bytes]]:
        with self._failures():
            with self._watching(call := self._channel.unary_stream(method)(request.SerializeToString())):
                yield call

    @contextmanager
    def _watching(self, call: Any) -> Iterator[None]:
        self._calls[call] = running.sources
        try:
            yield
        except BaseException:
            call.cancel()
            raise
        finally:
            del self._calls[call]

    def _tick(self) -> None:
        calls = self._calls.copy()
        for call, sources in calls.items():
            if any(source.is_cancelled for source in sources):
                call.cancel()
        is_due = time.monotonic() - self._last_heartbeat > self.dialing.failure_timeout_ms / 12_000
        if calls and is_due and not self.is_native:
            self._last_heartbeat = time.monotonic()
            self.post(WORKER + "GetStatus", Empty())

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise errors.FailedPreconditionError(
                f"the connection to {self.name} belongs to the process that this one was forked from",
                fix="start processes with the method 'spawn', and connect in each",
            )

    @contextmanager
    def _failures(self) -> Iterator[None]:
        self._check_process()
        try:
            yield
        except (grpc.RpcError, grpc.FutureCancelledError, StopIteration, ValueError) as failure:
            if isinstance(failure, OpError) or (isinstance(failure, ValueError) and not self.is_closed):
                raise
            check_cancelled()
            if self.is_closed:
                raise CancelledError(f"the connection to {self.name} was closed") from None
            raise self._error(failure) from None

    def _error(self, failure: Any) -> OpError:
        is_status = isinstance(failure, grpc.RpcError)
        code = failure.code().value[0] if is_status else errors.UNAVAILABLE
        details = (failure.details() or "") if is_status else "it ended the call"
        if code in (errors.UNAVAILABLE, errors.CANCELLED) and "\n  fix:   " not in details:
            return UnavailableError(
                f"{self.name} at {self.address} does not answer: {details}",
                fix="check that it runs with the same TLS settings; if it was replaced, connect again",
            )
        place, cause, fix = _PLACED.fullmatch(details).groups()  # type: ignore[union-attr]
        error = errors.exception_type_from_error_code(code or errors.UNKNOWN)(cause, fix=fix)
        return (error.at(place) if place else error).at(f"task {self.name}")


class _Clock:
    """One thread calls some methods again and again, for as long as their objects live."""

    def __init__(self) -> None:
        self._methods: list[weakref.WeakMethod[Callable[[], None]]] = []
        self._lock = new_lock()

    def add(self, method: Callable[[], None]) -> None:
        with self._lock:
            if not self._methods:
                threading.Thread(target=self._run, name="tailrace clock", daemon=True).start()
            self._methods = [*self._methods, weakref.WeakMethod(method)]

    def _run(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            for reference in self._methods:
                self._call(reference())
            with self._lock:
                self._methods = [reference for reference in self._methods if reference()]
                if not self._methods:
                    return

    @staticmethod
    def _call(method: Callable[[], None] | None) -> None:
        if method:
            method()


CLOCK = _Clock()
after_fork_in_child(CLOCK.__init__)  # type: ignore[misc]
