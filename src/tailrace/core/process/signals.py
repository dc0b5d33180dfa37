"""Put Ctrl-C off during brief work in other people's code, which an exception could leave broken."""

import ctypes
import signal
import threading
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import ParamSpec, TypeAlias, TypeVar

from tailrace.core.process.locks import after_fork_in_child

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Handler: TypeAlias = Callable[[int, FrameType | None], object]

_sigaction = getattr(ctypes.pythonapi, "sigaction", lambda *_: 0)  # Windows has none.
_Action = ctypes.c_uint64 * 64  # Room for any system's `struct sigaction`.


class _Postponer:
    """A signal's handler that only takes note."""

    def __init__(self, handler: _Handler) -> None:
        self.handler, self.thread = handler, threading.get_ident()
        self.received: list[FrameType | None] = []

    def __call__(self, _: int, frame: FrameType | None) -> None:
        self.received.append(frame)


def _set_handler(handler: _Handler) -> None:
    """Only Python's. The system's stays, since C code may have set one that Python does not know of."""
    _sigaction(signal.SIGINT, None, action := _Action())
    try:
        signal.signal(signal.SIGINT, handler)
    finally:
        _sigaction(signal.SIGINT, action, None)


def uninterrupted(run: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Python's handler of SIGINT runs once the call has ended. This costs six system calls."""

    @wraps(run)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        handler = signal.getsignal(signal.SIGINT)
        if not callable(handler) or threading.current_thread() is not threading.main_thread():
            return run(*arguments, **options)
        try:
            _set_handler(postponer := _Postponer(handler))
        except ValueError:  # In an embedded interpreter, `threading` can mistake the main thread.
            return run(*arguments, **options)
        try:
            return run(*arguments, **options)
        finally:
            _set_handler(handler)
            if postponer.received:
                handler(signal.SIGINT, postponer.received.pop())

    return call


def _end_lost_threads_calls() -> None:
    while isinstance(found := signal.getsignal(signal.SIGINT), _Postponer):
        if found.thread == threading.get_ident():
            return
        _set_handler(found.handler)


after_fork_in_child(_end_lost_threads_calls)
