"""Run a client's coroutines on its event loop, from any other thread."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from tailrace.core.threads import POOL, fulfil


class _OurThreads(ThreadPoolExecutor):
    """A loop accepts no other class."""

    def submit(self, run: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> "Future[Any]":
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()  # A loop would cancel it, which cannot stop a thread.
        work = partial(fulfil, future, partial(run, **keywords), arguments)
        try:
            POOL.submit(work)
        except RuntimeError:  # No thread can be started, as while Python 3.12 exits.
            work()
        return future


def outlive_main_thread(loop: asyncio.AbstractEventLoop) -> None:
    """Clients look up names and read files in the loop's pool, and its own ends with the main thread."""
    loop.set_default_executor(_OurThreads())


def run(coroutine: Coroutine[Any, Any, Any], loop: asyncio.AbstractEventLoop) -> Any:
    """Ctrl-C cancels it, so that no upload goes on behind the caller's back."""
    if asyncio._get_running_loop() is loop:  # It would wait for itself.
        coroutine.close()
        raise NotImplementedError
    outcome = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        return outcome.result()
    finally:
        outcome.cancel()
