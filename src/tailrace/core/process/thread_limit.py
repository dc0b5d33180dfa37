"""How many threads one call may compute on, in native code and in BLAS alike."""

import ctypes
import importlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

from tailrace.core.errors import BadSetting, FailedPreconditionError, InvalidArgumentError, invalid
from tailrace.core.process import blas, cgroups, extras, topology

_Result = TypeVar("_Result")

MAX_THREADS = 256
requested = 0  # by the program; 0 leaves it open
_is_fixed = False

# The key of a value that the C library keeps for each thread, so that native code can read it for itself.
# Where it is set, a call computes on its own thread only.
ALONE_KEY = ctypes.c_ulong()
_libc = ctypes.PyDLL(None) if os.name == "posix" else None  # Elsewhere there is no native code.
if _libc and (_failure := _libc.pthread_key_create(ctypes.byref(ALONE_KEY), None)):
    raise OSError(_failure, f"cannot make a thread-specific key: {os.strerror(_failure)}")


def request(count: int) -> None:
    global requested
    if _is_fixed and count != requested:
        raise FailedPreconditionError(
            "the number of threads cannot change once native code has run", fix="set it first"
        ).also(RuntimeError)
    requested = count
    blas.limit(_valid_choice())


def request_if_open(count: int) -> None:
    """For a ConfigProto's count. As in TensorFlow, the process has one pool, which is made once."""
    if count > 0 and not _is_fixed:
        request(count)


def fix() -> None:
    global _is_fixed
    _is_fixed = True


def thread_count() -> int:
    """As requested, else TAILRACE_THREADS, else the process's processors, within its cgroup's quota."""
    return min(_chosen() or _processors(), MAX_THREADS)


def pool_size() -> int:
    """How many of those share a compiled step. By default one to a core, whose multipliers it can fill."""
    return thread_count() if _chosen() else min(thread_count(), topology.core_count())


def run_alone(run: Callable[..., _Result], *arguments: Any) -> _Result:
    """For work beside other work. Its native code leaves the pool's threads to the rest of the program."""
    try:
        _set_alone(True)
        return run(*arguments)
    finally:
        _set_alone(False)


def _set_alone(is_alone: bool) -> None:
    if _libc:
        _libc.pthread_setspecific(ALONE_KEY, ctypes.c_void_p(is_alone))


def load_numpy() -> None:
    """Before a count is asked for, so that no more threads than that are ever started."""
    if "numpy" not in sys.modules:
        blas.load_without_threads(lambda: importlib.import_module("numpy"), _processors())
    blas.limit(_valid_choice())


@cache
def scipy_module(name: str) -> Any:
    """Such as "special". SciPy brings a BLAS of its own."""
    load = partial(extras.require, f"scipy.{name}")
    if not (count := _valid_choice()):
        return load()
    loaded = blas.load_without_threads(load, _processors())
    blas.limit(count)
    return loaded


def _valid_choice() -> int:
    with suppress(InvalidArgumentError):  # Whatever needs the count reports that.
        return _chosen()
    return 0


def _chosen() -> int:
    text = os.environ.get("TAILRACE_THREADS")
    if requested or not text:
        return requested
    if not (text.isdecimal() and len(text) < 4 and 1 <= int(text) <= MAX_THREADS):
        raise invalid(
            f"TAILRACE_THREADS is {text!r}", fix=f"use a number from 1 to {MAX_THREADS}", also=BadSetting
        )
    return int(text)


def _processors() -> int:
    count = len(topology.processors())
    return min(count, cgroups.processors() or count)
