"""Put Ctrl-C off during brief work in other people's code, which an exception could leave broken."""

import signal
import threading
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def uninterrupted(run: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """SIGINT's handler runs once the call has ended. This costs two system calls."""

    @wraps(run)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        handler = signal.getsignal(signal.SIGINT)
        if not callable(handler) or threading.current_thread() is not threading.main_thread():
            return run(*arguments, **options)
        received: list[FrameType | None] = []
        try:
            signal.signal(signal.SIGINT, lambda _, frame: received.append(frame))
        except ValueError:  # In an embedded interpreter, `threading` can mistake the main thread.
            return run(*arguments, **options)
        try:
            return run(*arguments, **options)
        finally:
            signal.signal(signal.SIGINT, handler)
            if received:
                handler(signal.SIGINT, received.pop())

    return call
