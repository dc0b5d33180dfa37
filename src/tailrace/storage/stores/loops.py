"""The event loop of the clients that tailrace makes, and how other threads run coroutines on a loop."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any

from tailrace.core.errors import FailedPreconditionError
from tailrace.core.process.signals import uninterrupted
from tailrace.core.process.threads import POOL, fulfil

# Python does not notice a signal that comes just as a wait begins, until that wait ends.
_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.05


class _OurThreads(ThreadPoolExecutor):
    """A loop accepts no other class."""

    def submit(self, run: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> "Future[Any]":
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()  # A loop would cancel it, which cannot stop a thread.
        work = partial(fulfil, future, partial(run, **keywords), arguments)
        if not POOL.try_submit(work):
            work()
        return future


@cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_OurThreads())
    POOL.submit(loop.run_forever)
    return loop


def ours() -> asyncio.AbstractEventLoop:
    """Clients look up names and read files in a loop's pool, and fsspec's ends with the main thread."""
    return _loop_of(os.getpid())


def run(coroutine: Coroutine[Any, Any, Any], loop: asyncio.AbstractEventLoop) -> Any:
    """Ctrl-C cancels it, so that no upload goes on behind the caller's back."""
    if asyncio._get_running_loop() is loop:
        coroutine.close()
        raise FailedPreconditionError(
            "a request was made on the thread of its client's event loop, so it would wait for itself",
            fix="make it on another thread, such as with asyncio.to_thread",
        )
    started: list[Future[Any]] = []
    ended = threading.Lock()
    ended.acquire()

    @uninterrupted
    def start() -> None:
        started.append(asyncio.run_coroutine_threadsafe(coroutine, loop))
        started[0].add_done_callback(lambda _: ended.release())

    try:
        start()
        while not ended.acquire(timeout=_SECONDS_BETWEEN_SIGNAL_CHECKS):
            pass
        return started[0].result()
    finally:
        if started:
            started[0].cancel()
        else:
            coroutine.close()
