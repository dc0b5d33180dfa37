"""`tailrace serve`: serve models until the process is told to end."""

import logging
import os
import signal
import sys
import threading
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from tailrace.cli import serve_options
from tailrace.core.process import collector

if TYPE_CHECKING:
    from tailrace.serving.server import Load

_SECONDS_TO_EXIT = 5.0  # after the drain
_log = logging.getLogger("tailrace.serving")


def main(options: Namespace, load: "Load | None" = None) -> None:
    """`load` makes what answers for one version of a model, in place of a Servable."""
    with _Signals() as signals, _logging():
        serve_options.refuse_unsupported(options)
        # Only now, since the first process of a container ignores a SIGTERM that has no handler yet.
        from tailrace.cli import serve_banner, serve_settings
        from tailrace.core.process import memory, thread_limit
        from tailrace.core.process.allocation_limit import limit_allocations
        from tailrace.core.process.heap_trimming import HeapTrimmer

        server = serve_settings.server_for(options, load)
        try:
            memory.limit_heaps(thread_limit.thread_count())
            collector.exempt_all_so_far()
            _log.info("Loading and compiling; the ports open once every model is ready")
            server.load_models()
            signals.drain_seconds = server.drain_seconds
            server.listen()
            limit_allocations()
            serve_banner.show(server, options)
            signals.wait(HeapTrimmer(server.limits.held_bytes // 2).check)
            _log.info("Finishing the requests in flight, for up to %g seconds", server.drain_seconds)
        finally:
            server.close()


class _Signals:
    """SIGTERM and Ctrl-C. A second one ends the process at once, and so does one before the ports open."""

    def __init__(self) -> None:
        self.drain_seconds: float | None = None
        self._received: SimpleQueue[int] = SimpleQueue()  # Only its `put` is safe in a handler.
        self._is_ending = False

    def __enter__(self) -> "_Signals":
        self._usual = {x: signal.signal(x, self._handle) for x in (signal.SIGTERM, signal.SIGINT)}
        return self

    def __exit__(self, *_: object) -> None:
        if not self._is_ending:
            for number, handler in self._usual.items():
                signal.signal(number, handler)

    def _handle(self, number: int, _: object) -> None:
        if self._is_ending:
            os._exit(128 + number)
        if self.drain_seconds is None:  # Nothing would be lost, and a load cannot be interrupted.
            os._exit(0)
        self._is_ending = True
        self._received.put(number)

    def wait(self, each_second: Callable[[], None]) -> None:
        """From its return, the process ends in time, even if a call or a download never does."""
        while not self._is_ending:
            with suppress(Empty):
                self._received.get(timeout=1)  # A signal that comes to another thread does not wake this one.
            with suppress(MemoryError):
                each_second()
        seconds = min((self.drain_seconds or 0) + _SECONDS_TO_EXIT, threading.TIMEOUT_MAX)
        watchdog = threading.Timer(seconds, os._exit, [0])
        watchdog.daemon = True
        watchdog.start()


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Names come from models and clients, so none may hold an escape or pass for a line of the log."""
        from tailrace.cli.display import printable

        return printable(super().format(record)).replace("\n", "\n    ")


@contextmanager
def _logging() -> Iterator[None]:
    handler, level = logging.StreamHandler(sys.stderr), _log.level
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    _log.addHandler(handler)
    _log.setLevel(logging.INFO)
    try:
        yield
    finally:
        _log.removeHandler(handler)
        _log.setLevel(level)
