"""The process's one pool: the step runner's code, the threads parked in it, and the memory that they share.

Threads start when a program first has a step worth sharing. A forked child starts its own.
"""

import ctypes
import threading
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum

from tailrace.compiler.cpu.target import TARGETS
from tailrace.compiler.ir.program import Program
from tailrace.compiler.llvm import jit
from tailrace.core.dtypes import Array
from tailrace.core.process import thread_limit
from tailrace.core.process.locks import after_fork_in_child, new_lock
from tailrace.core.process.memory import allocate
from tailrace.core.process.signals import uninterrupted

# Python and the step runner share arrays of 64-bit words, with these fields.
Status = IntEnum("Status", "DONE DEFERRED PAUSED SHORT_OF_THREADS SHORT_OF_MEMORY", start=0)
# A step has its units, cycles and offsets as the numbers of words in the area SIZES.
StepField = IntEnum(
    "StepField", "ACTION TARGET UNITS CYCLES SCRATCH_BYTES PIECE_CYCLES COUNT OPERANDS", start=0
)
# A step gets a thread for each GRAIN of cycles, up to those AVAILABLE.
# A frame ends with the address of each slot.
FrameField = IntEnum(
    "FrameField",
    "NEXT STEPS INSTRUCTIONS POOL AVAILABLE GRAIN WANTED SCRATCH SCRATCH_BYTES TIMES FIRST_PASSED SLOTS",
    start=0,
)
JobField = IntEnum("JobField", "KERNEL ARGUMENTS THREADS PIECE SCRATCH SCRATCH_BYTES", start=0)
# What different threads write lies in different cache lines.
LINE_WORDS = 16
POOL_OWNED, POOL_JOB, POOL_ASLEEP, POOL_MUTEX, POOL_CONDITION, POOL_CPYTHON, POOL_SEATS = range(
    0, 7 * LINE_WORDS, LINE_WORDS
)
POOL_THREADS = POOL_CPYTHON + LINE_WORDS - 1  # how many have been started, with the caller
POOL_ALONE_KEY = POOL_THREADS - 1
SeatField = IntEnum("SeatField", "STATE NEXT END", start=0)
CPYTHON_FUNCTIONS = ("PyEval_SaveThread", "PyEval_RestoreThread", "PyLong_FromLongLong")  # at POOL_CPYTHON

_TAKES_ONE_ARGUMENT = 8  # METH_O
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class Pool:
    def __init__(self, first: Program) -> None:
        """Every program brings the step runner, and that of the first serves them all."""
        self._library = jit.Library(first.runtime_code, TARGETS[first.target])
        self._name, enter = ctypes.create_string_buffer(b"run"), self._library.address("enter")
        self._method_def = (ctypes.c_int64 * 4)(ctypes.addressof(self._name), enter, _TAKES_ONE_ARGUMENT, 0)
        self._work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(self._library.address("work"))
        # It takes the addresses of a size table's instructions and words, and says whether they accept.
        self.lay_out = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)(
            self._library.address("lay_out")
        )
        self._memory = allocate(8 * (POOL_SEATS + thread_limit.MAX_THREADS * LINE_WORDS))
        self.address = self._memory.ctypes.data
        self._reset()
        after_fork_in_child(self._reset)
        # Its threads never return, so their code and memory must outlast the interpreter's shutdown.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def entry(self, frame: Array) -> Callable[[list[Array]], int]:
        """A built-in function that runs the frame on contiguous inputs and outputs, and returns a Status."""
        return _new_builtin(self._method_def, frame, None)

    def _reset(self) -> None:
        words = self._memory.view("u8")
        words[:] = 0
        for k, name in enumerate(CPYTHON_FUNCTIONS):
            words[POOL_CPYTHON + k] = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
        words[POOL_ALONE_KEY] = thread_limit.ALONE_KEY.value
        libc = ctypes.CDLL(None)
        libc.pthread_mutex_init(ctypes.c_void_p(self.address + 8 * POOL_MUTEX), None)
        libc.pthread_cond_init(ctypes.c_void_p(self.address + 8 * POOL_CONDITION), None)
        self._lock = new_lock()
        self.threads = words[POOL_THREADS] = 1  # The caller is the first.

    @uninterrupted
    def grow(self, threads: int) -> None:
        with self._lock, suppress(RuntimeError):  # Whoever is running takes over a missing thread's work.
            while self.threads < threads:
                self.threads += 1
                arguments = self.address, self.threads - 1
                threading.Thread(target=self._work, args=arguments, name="tailrace", daemon=True).start()
        self._memory.view("u8")[POOL_THREADS] = self.threads


_pool: Pool | None = None
_creating = new_lock()


def pool_for(program: Program) -> Pool:
    global _pool
    with _creating:
        _pool = _pool or Pool(program)
        thread_limit.fix()
    return _pool
