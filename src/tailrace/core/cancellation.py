"""How a running loop learns that it should stop.

Kernels run in a blank `contextvars` context, so what may cancel them is kept for each thread.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from tailrace.core.errors import CancelledError

_Result = TypeVar("_Result")


class Cancellable(Protocol):
    @property
    def is_cancelled(self) -> bool: ...


class StopFlag:
    """The simplest Cancellable."""

    is_cancelled = False


class _Running(threading.local):
    sources: tuple[Cancellable, ...] = ()


running = _Running()


def check_cancelled() -> None:
    for source in running.sources:
        if source.is_cancelled:
            raise CancelledError("the operation was cancelled")


def run_cancellably(sources: Sequence[Cancellable], run: Callable[..., _Result], *arguments: Any) -> _Result:
    """Call `run`, unless a source is cancelled. Loops inside it stop once one is."""
    outer = running.sources
    running.sources = (*outer, *sources)
    try:
        check_cancelled()
        return run(*arguments)
    finally:
        running.sources = outer


def run_to_the_end(run: Callable[[], _Result]) -> _Result:
    """Call `run`, whatever is cancelled meanwhile. It is for work that later calls share."""
    outer = running.sources
    try:
        running.sources = ()
        return run()
    finally:
        running.sources = outer
