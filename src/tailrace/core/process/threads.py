"""Threads for work that mostly waits. They never hold up the process's exit, and end when idle.

Unlike the standard library's pool, this one still takes work once the main thread has returned.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any

from tailrace.core.process.locks import after_fork_in_child

_IDLE_SECONDS = 5.0


class ThreadPool:
    """Work starts at once, on a new thread if need be, since it may be what the others wait for."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._idle: list[SimpleQueue[Any]] = []

    def submit(self, run: Callable[..., Any], /, *arguments: Any) -> "Future[Any]":
        future: Future[Any] = Future()
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(target=self._work, args=(inbox,), name="tailrace", daemon=True).start()
        inbox.put((future, run, arguments))
        return future

    def try_submit(self, run: Callable[..., Any], /, *arguments: Any) -> "Future[Any] | None":
        """None if no thread can be started, as while Python 3.12 exits."""
        try:
            return self.submit(run, *arguments)
        except RuntimeError:
            return None

    def _work(self, inbox: "SimpleQueue[Any]") -> None:
        while True:
            try:
                fulfil(*inbox.get(timeout=_IDLE_SECONDS))
                self._idle.append(inbox)
            except Empty:
                try:
                    return self._idle.remove(inbox)
                except ValueError:
                    pass  # Work is on its way.


def fulfil(future: "Future[Any]", run: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    try:
        result = run(*arguments)
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(result)


POOL = ThreadPool()
after_fork_in_child(POOL.reset)
