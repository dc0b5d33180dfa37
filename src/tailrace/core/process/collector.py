"""Keep Python's cycle collector from going over a large graph again and again while that is being built."""

import gc
import itertools
import threading
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from tailrace.core.process.locks import after_fork_in_child

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_MOST_LEFT_TO_THE_NEXT_CALL = 10_000  # new objects
_MOST_POSTPONEMENTS = 4
_FROZEN_BY_PYTHON = 1000  # at most. More are the application's, and must stay frozen.
_is_paused, _postponements = False, itertools.count()


def pausing_collections(run: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For bounded work that makes many objects and little garbage."""

    @wraps(run)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        global _is_paused
        # Another thread could undo what the application sets meanwhile.
        if not gc.isenabled() or threading.current_thread() is not threading.main_thread():
            return run(*arguments, **options)
        try:
            _is_paused = True
            gc.disable()
            result = run(*arguments, **options)
            if gc.get_count()[0] > _MOST_LEFT_TO_THE_NEXT_CALL:
                gc.collect(1)
            return result
        finally:  # Ctrl-C could cut short a call of Python code.
            _is_paused = False
            gc.enable()

    return call


def put_off_full_collection() -> None:
    """Before work that fills the heap with lasting objects while calls go on, such as importing the compiler.

    That would set off a full collection, which stops every thread. Freezing and thawing moves all objects to
    the oldest generation and restarts the count. Garbage must not wait for ever, so this works a few times.
    """
    if next(_postponements) < _MOST_POSTPONEMENTS and gc.get_freeze_count() < _FROZEN_BY_PYTHON:
        gc.freeze()
        gc.unfreeze()


def exempt_all_so_far() -> None:
    """For a long-running command, once it has made its imports: no later collection goes over those.

    A cycle among these objects is never freed, so this must come before any model is loaded.
    """
    gc.freeze()


def _resume_in_child() -> None:
    """The thread that would have done so may be gone."""
    if _is_paused:
        gc.enable()


after_fork_in_child(_resume_in_child)
