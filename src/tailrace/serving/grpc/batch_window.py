"""The gRPC server's event loop, as the scheduler sees it.

The scheduler merges the requests that come in one iteration of a loop. But gRPC takes up only one call in
each, and does not show how many more are ready. So the scheduler's callback is held back for as long as
requests follow closely on each other. Until two have done so, it runs at once, and a lone client never waits.
"""

from asyncio import AbstractEventLoop
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

_PROMPT_SECONDS = 0.0003  # The next call, if it was ready, has been taken up by then.
_LONGEST_SECONDS = 0.002
_LINGERS_AFTER_A_BATCH = 4  # So many lone requests still wait for others.


class BatchWindow:
    def __init__(self, loop: AbstractEventLoop, arriving: dict[Any, float]) -> None:
        """`arriving` has the moments at which the calls that are being read began, oldest first."""
        self._loop, self._arriving = loop, arriving
        self._callbacks: list[Callable[[], object]] = []
        self._requests, self._began, self._last_request = 0, 0.0, 0.0
        self._lingers_left = 0

    def call_soon(self, callback: Callable[..., object], /, *arguments: Any) -> None:
        """Only while a request is submitted, or from another such callback."""
        self._callbacks.append(partial(callback, *arguments))

    def call_soon_threadsafe(self, callback: Callable[..., object], /, *arguments: Any) -> None:
        self._loop.call_soon_threadsafe(callback, *arguments)

    def note_request(self) -> None:
        """It has just been submitted."""
        self._requests += 1
        self._last_request = monotonic()
        if self._requests == 1:
            self._began = self._last_request
            self._end_if_due()

    def _end_if_due(self) -> None:
        latest = self._last_request if self._lingers_left or self._requests > 1 else 0.0
        if self._arriving:
            latest = max(latest, next(reversed(self._arriving.values())))
        if latest and monotonic() < min(latest + _PROMPT_SECONDS, self._began + _LONGEST_SECONDS):
            self._loop.call_soon(self._end_if_due)  # Timers count only whole milliseconds.
            return
        self._lingers_left = _LINGERS_AFTER_A_BATCH if self._requests > 1 else max(self._lingers_left - 1, 0)
        self._requests = 0
        while self._callbacks:
            self._callbacks.pop(0)()
