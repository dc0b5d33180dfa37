"""Put Ctrl-C off during brief work in other people's code, which an exception could leave broken."""

import signal
import threading
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import ParamSpec, TypeVar

from tailrace.core.locks import after_fork_in_child

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class _Postponer:
    """A signal's handler that only takes note."""

    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self.handler, self.thread = handler, threading.get_ident()
        self.received: list[FrameType | None] = []

    def __call__(self, _: int, frame: FrameType | None) -> None:
        self.received.append(frame)


def uninterrupted(run: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """SIGINT's handler runs once the call has ended. This costs two system calls."""

    @wraps(run)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        handler = signal.getsignal(signal.SIGINT)
        if not callable(handler) or threading.current_thread() is not threading.main_thread():
            return run(*arguments, **options)
        try:
            signal.signal(signal.SIGINT, postponer := _Postponer(handler))
        except ValueError:  # In an embedded interpreter, `threading` can mistake the main thread.
            return run(*arguments, **options)
        try:
            return run(*arguments, **options)
        finally:
            signal.signal(signal.SIGINT, handler)
            if postponer.received:
                handler(signal.SIGINT, postponer.received.pop())

    return call


def _end_lost_threads_calls() -> None:
    while isinstance(found := signal.getsignal(signal.SIGINT), _Postponer):
        if found.thread == threading.get_ident():
            return
        signal.signal(signal.SIGINT, found.handler)


after_fork_in_child(_end_lost_threads_calls)
