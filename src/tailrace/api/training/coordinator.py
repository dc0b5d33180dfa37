"""`tr.train.Coordinator`: threads that stop together."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tailrace.core.errors import DeadlineExceededError, OutOfRangeError, listing
from tailrace.core.process.locks import new_lock


class Coordinator:
    """`join` raises the first error that a thread has reported, unless it means a clean stop."""

    def __init__(self, clean_stop_exception_types: Iterable[type[BaseException]] | None = None) -> None:
        self._clean = (
            (OutOfRangeError,) if clean_stop_exception_types is None else (*clean_stop_exception_types,)
        )
        self._lock, self._stop = new_lock(), threading.Event()
        self._error: BaseException | None = None
        self._threads: set[threading.Thread] = set()
        self.joined = False

    def request_stop(self, ex: Any = None) -> None:
        """`ex` is an error, or what `sys.exc_info()` gives."""
        error = ex[1] if isinstance(ex, tuple) else ex
        error = None if isinstance(error, self._clean) else error
        with self._lock:
            if self.joined and error is not None:
                raise error  # Nothing else would.
            if not self._stop.is_set():
                self._error = error
                self._stop.set()

    def clear_stop(self) -> None:
        with self._lock:
            self.joined, self._error = False, None
            self._stop.clear()

    def should_stop(self) -> bool:
        return self._stop.is_set()

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        return self._stop.wait(timeout)

    @contextmanager
    def stop_on_exception(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.request_stop(error)

    def register_thread(self, thread: threading.Thread) -> None:
        with self._lock:
            self._threads.add(thread)

    def join(
        self,
        threads: Iterable[threading.Thread] | None = None,
        stop_grace_period_secs: float = 120,
        ignore_live_threads: bool = False,
    ) -> None:
        """Wait for these and the registered threads, but only for so long once a stop is requested."""
        with self._lock:
            awaited = [*self._threads, *(threads or ())]
        for thread in awaited:
            while thread.is_alive() and not self.should_stop():
                thread.join(0.05)
        deadline = time.monotonic() + stop_grace_period_secs
        for thread in filter(threading.Thread.is_alive, awaited):
            thread.join(max(deadline - time.monotonic(), 0))
        with self._lock:
            self.joined, self._threads = True, set()
        self.raise_requested_exception()
        if (running := [x.name for x in awaited if x.is_alive()]) and not ignore_live_threads:
            raise DeadlineExceededError(f"a stop is requested, but {listing(running)} ran on").also(
                RuntimeError
            )

    def raise_requested_exception(self) -> None:
        if self._error is not None:
            raise self._error
