"""The process's one pool: the executor's code, and the threads parked in it.

Threads start when a program first has a step worth sharing. A forked child starts its own.
"""

import ctypes
import threading
from contextlib import suppress

from tailrace.compiler.cpu.runtime import step_runner
from tailrace.compiler.cpu.runtime.python_entry import PythonEntry, entry_code
from tailrace.compiler.cpu.target import host_target
from tailrace.compiler.llvm import jit
from tailrace.core.process import thread_limit
from tailrace.core.process.locks import after_fork_in_child, new_lock
from tailrace.core.process.memory import allocate
from tailrace.core.process.signals import uninterrupted


class Pool:
    def __init__(self) -> None:
        target = host_target()
        (module := step_runner.runner_module(target)).define(entry_code(module), "enter")
        self._library = jit.Library(jit.compile_module(module.text(), target), target)
        self.entry = PythonEntry(self._library.address("enter"))
        self._work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(self._library.address("work"))
        self._memory = allocate(
            8 * (step_runner.POOL_SEATS + thread_limit.MAX_THREADS * step_runner.LINE_WORDS)
        )
        self.address = self._memory.ctypes.data
        self._reset()
        after_fork_in_child(self._reset)
        # Its threads never return, so their code and memory must outlast the interpreter's shutdown.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _reset(self) -> None:
        self._memory[:] = 0
        libc = ctypes.CDLL(None)
        libc.pthread_mutex_init(ctypes.c_void_p(self.address + 8 * step_runner.POOL_MUTEX), None)
        libc.pthread_cond_init(ctypes.c_void_p(self.address + 8 * step_runner.POOL_CONDITION), None)
        self._lock = new_lock()
        self.threads = 1  # The caller is the first.

    @uninterrupted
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
        thread_limit.fix()
    return _pool
