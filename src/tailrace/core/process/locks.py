"""Locks that neither Ctrl-C nor a fork leaves held.

Python runs a signal's handler, or another thread, only as a function starts, a call returns or a loop
turns. So `with lock:` is safe, while `lock.acquire()` before a `try` is not, and nor is an ExitStack.

A forked child has only the thread that forked, so it frees the locks that the others held. What a lock
guards must therefore be usable at every moment. A fork waits for work that cannot be abandoned so:
our imports, and whatever holds a lock in `awaited_by_fork`.
"""

import _imp
import os
import sys
import threading
import time
import weakref
from _thread import RLock
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from itertools import compress, repeat
from operator import attrgetter
from types import FrameType
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_MOST_SECONDS_FOR_IMPORTS = 20.0  # One may itself be waiting for the thread that forks.
_PAUSE_SECONDS = 0.002

# A WeakSet's callback is Python code, which could swallow Ctrl-C.
_locks: set[weakref.ref[RLock]] = set()
awaited_by_fork: list[AbstractContextManager[Any]] = []
_forking = threading.local()


def new_lock() -> RLock:
    """It is reentrant, which lets a child tell its own thread's locks from the others'."""
    _locks.add(weakref.ref(lock := RLock(), _locks.discard))
    return lock


class Condition(threading.Condition):
    # The inherited ones are Python functions, which could be interrupted with the lock held.
    __enter__: Any = property(attrgetter("_lock.__enter__"))
    __exit__: Any = property(attrgetter("_lock.__exit__"))

    def __init__(self, lock: RLock | None = None) -> None:
        super().__init__(lock or new_lock())

    def wait(self, timeout: float | None = None) -> bool:
        try:
            return super().wait(timeout)
        except KeyboardInterrupt:  # It can come just after the lock is let go of, before that `try`.
            if not self._is_owned():  # type: ignore[attr-defined]
                self.acquire()
            raise


class ThreadFlag(threading.local):
    """For telling re-entry under a lock. A plain flag would stay set in a child that has lost the thread."""

    is_set = False


def holding(
    locks: Sequence[RLock], run: Callable[..., _Result], *arguments: Any, wait: bool = True
) -> _Result | None:
    """Call `run` with the locks, taken in order. Without `wait`, a lock that is busy gives None instead."""
    taken: list[bool] = []
    releases = map(RLock.release, compress(locks, taken))
    try:
        taken.extend(map(RLock.acquire, locks, repeat(wait)))  # Nothing comes between taking and noting.
        return run(*arguments) if wait or all(taken) else None
    finally:
        list(releases)


def after_fork_in_child(repair: Callable[[], object]) -> None:
    """It runs once the locks are free."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=repair)


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "tailrace"


def _is_importing_for_us(frame: FrameType | None) -> bool:
    is_importing = False
    while frame:
        code = frame.f_code
        is_importing |= code.co_name == "<module>" or code.co_filename.startswith("<frozen importlib")
        if is_importing and _is_ours(str(frame.f_globals.get("__name__"))):
            return True
        frame = frame.f_back
    return False


def _frames_of_other_threads() -> list[FrameType]:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return list(frames.values())


def _let_imports_run() -> None:
    """`logging` may have taken its lock for this fork already, and many modules get a logger as they load."""
    lock = getattr(sys.modules.get("logging"), "_lock", None)
    try:
        threading.Condition(lock).wait(_PAUSE_SECONDS)  # It lets go of the lock meanwhile.
    except RuntimeError:  # This thread does not hold it.
        time.sleep(_PAUSE_SECONDS)


def _before_fork() -> None:
    held = _forking.held = ExitStack()
    _forking.is_alone = False
    deadline = time.monotonic() + _MOST_SECONDS_FOR_IMPORTS
    while True:
        awaited = awaited_by_fork.copy()  # An import may add to them.
        for lock in awaited:
            held.enter_context(lock)
        _imp.acquire_lock()  # No import starts while this is held, but none can end either.
        held.callback(_imp.release_lock)
        is_importing = any(map(_is_importing_for_us, _frames_of_other_threads()))
        if (awaited == awaited_by_fork and not is_importing) or time.monotonic() > deadline:
            break
        held.close()
        _let_imports_run()
    _forking.is_alone = not _frames_of_other_threads()


def _after_fork() -> None:
    vars(_forking).pop("held", ExitStack()).close()


def _locks_of_cached_properties() -> Iterator[RLock]:
    """Before Python 3.12, each has one for all instances."""
    if sys.version_info < (3, 12):
        modules = [module for name, module in list(sys.modules.items()) if module and _is_ours(name)]
        for owner in {x for module in modules for x in vars(module).values() if issubclass(type(x), type)}:
            yield from (vars(x)["lock"] for x in vars(owner).values() if type(x) is cached_property)


def _free_orphaned_locks() -> None:
    _after_fork()
    if getattr(_forking, "is_alone", False):
        return
    for lock in [*filter(None, [ref() for ref in list(_locks)]), *_locks_of_cached_properties()]:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_free_orphaned_locks)
