"""The gRPC server's event loop, as the scheduler sees it.

The scheduler merges the requests that come in one turn of a loop. But gRPC takes up only one call in each
turn, and does not show how many more are ready. So here a turn lasts for as long as requests follow closely
on each other. Until two have done so, it ends at once, and a lone client never waits.
"""

from asyncio import AbstractEventLoop
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

_PROMPT_SECONDS = 0.0003  # The next call, if it was ready, has been taken up by then.
_LONGEST_SECONDS = 0.002
_PATIENCE = 4  # After a shared turn, so many lone requests wait for company.


class Turns:
    def __init__(self, loop: AbstractEventLoop, arriving: dict[Any, float]) -> None:
        """`arriving` has the moments at which the calls that are being read began, oldest first."""
        self._loop, self._arriving = loop, arriving
        self._callbacks: list[Callable[[], object]] = []
        self._requests, self._began, self._last_request = 0, 0.0, 0.0
        self._patience = 0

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
        latest = self._last_request if self._patience or self._requests > 1 else 0.0
        if self._arriving:
            latest = max(latest, next(reversed(self._arriving.values())))
        if latest and monotonic() < min(latest + _PROMPT_SECONDS, self._began + _LONGEST_SECONDS):
            self._loop.call_soon(self._end_if_due)  # Timers count only whole milliseconds.
            return
        self._patience = _PATIENCE if self._requests > 1 else max(self._patience - 1, 0)
        self._requests = 0
        while self._callbacks:
            self._callbacks.pop(0)()
