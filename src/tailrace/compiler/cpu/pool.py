"""The process's one pool: the executor's code, and the threads parked in it.

Threads start when a program first has a step worth sharing. A forked child starts its own.
"""

import ctypes
import math
import os
import threading
from contextlib import suppress
from pathlib import Path

from tailrace.compiler.cpu import executor, jit
from tailrace.compiler.cpu.target import host_target
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError
from tailrace.core.locks import after_fork_in_child, new_lock
from tailrace.core.memory import allocate

MAX_THREADS = 256
requested_threads = 0  # by the program; 0 leaves it open


def request_threads(count: int) -> None:
    global requested_threads
    with _creating:
        if _pool and count != requested_threads:
            raise FailedPreconditionError(
                "the number of threads cannot change once native code has run", fix="set it first"
            ).also(RuntimeError)
        requested_threads = count


def thread_count() -> int:
    """As requested, else TAILRACE_THREADS, else the process's processors, within its cgroup's quota."""
    if requested_threads:
        return min(requested_threads, MAX_THREADS)
    if text := os.environ.get("TAILRACE_THREADS"):
        if not (text.isdecimal() and len(text) < 4 and 1 <= int(text) <= MAX_THREADS):
            raise InvalidArgumentError(
                f"TAILRACE_THREADS is {text!r}", fix=f"use a number from 1 to {MAX_THREADS}"
            )
        return int(text)
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    root = Path("/sys/fs/cgroup")
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((root / name).read_text() for name in files).split())
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return min(count, MAX_THREADS)


class Pool:
    def __init__(self) -> None:
        target = host_target()
        self._library = jit.Library(jit.compile_module(executor.executor_module(target), target), target)
        self.run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)(
            self._library.address("run")
        )
        self._work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(self._library.address("work"))
        self._memory = allocate(8 * (executor.POOL_SEATS + MAX_THREADS * executor.LINE_WORDS))
        self.address = self._memory.ctypes.data
        self._reset()
        after_fork_in_child(self._reset)
        # Its threads never return, so their code and memory must outlast the interpreter's shutdown.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _reset(self) -> None:
        self._memory[:] = 0
        libc = ctypes.CDLL(None)
        libc.pthread_mutex_init(ctypes.c_void_p(self.address + 8 * executor.POOL_MUTEX), None)
        libc.pthread_cond_init(ctypes.c_void_p(self.address + 8 * executor.POOL_CONDITION), None)
        self._lock = new_lock()
        self.threads = 1  # The caller is the first.

    def grow(self, threads: int) -> None:
        with self._lock, suppress(RuntimeError):  # Whoever is running takes over a missing thread's work.
            while self.threads < threads:
                self.threads += 1
                arguments = self.address, self.threads - 1
                threading.Thread(target=self._work, args=arguments, name="tailrace", daemon=True).start()


_pool: Pool | None = None
_creating = new_lock()


def pool() -> Pool:
    global _pool
    with _creating:
        _pool = _pool or Pool()
    return _pool
