"""The process's one pool: the step runner's code, the threads parked in it, and the memory that they share.

Threads start when a program first has a step worth sharing. A forked child starts its own.
"""

import ctypes
import mmap
import threading
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum

import numpy as np

from tailrace.compiler.cpu.target import TARGETS
from tailrace.compiler.ir.program import MOST_OPERANDS, Program
from tailrace.compiler.llvm import jit
from tailrace.core.dtypes import Array
from tailrace.core.process import thread_limit
from tailrace.core.process.locks import after_fork_in_child, new_lock
from tailrace.core.process.signals import uninterrupted
from tailrace.core.process.thread_limit import MAX_THREADS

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
# The rest is for `teams`. What different threads write lies in different pairs of cache lines.
LINE_WORDS = 16
BOARDS = 32  # Any further calls at the same time run on their own threads.
JobField = IntEnum("JobField", "TICKET KERNEL UNITS SCRATCH SCRATCH_BYTES AVAILABLE ARGUMENTS", start=0)
SeatField = IntEnum("SeatField", "LEFT FINISHED", start=0)
BedField = IntEnum("BedField", {"ASLEEP": 0, "MUTEX": 1, "CONDITION": 9})
# A board has a job, the counts of a tree with the root first, and seats.
BOARD_COUNTS = LINE_WORDS + MOST_OPERANDS
BOARD_SEATS = BOARD_COUNTS + MAX_THREADS // 2 * LINE_WORDS
BOARD_WORDS = BOARD_SEATS + MAX_THREADS * LINE_WORDS
POOL_TAKEN, POOL_DEALT, POOL_CPYTHON, POOL_BEDS = range(0, 4 * LINE_WORDS, LINE_WORDS)
POOL_THREADS = POOL_CPYTHON + LINE_WORDS - 1  # how many have been started, with the caller
POOL_ALONE_KEY = POOL_THREADS - 1
POOL_BOARDS = POOL_BEDS + (BOARDS + MAX_THREADS) * LINE_WORDS
CPYTHON_FUNCTIONS = ("PyEval_SaveThread", "PyEval_RestoreThread", "PyLong_FromLongLong")  # at POOL_CPYTHON

_libc = ctypes.PyDLL(None)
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
        # Most of its pages are never touched.
        pages = mmap.mmap(-1, 8 * (POOL_BOARDS + BOARDS * BOARD_WORDS), mmap.MAP_PRIVATE)
        self._words = np.frombuffer(pages, np.uint64)
        self.address = self._words.ctypes.data
        self._reset()
        after_fork_in_child(self._reset)
        # Its threads never return, so their code and memory must outlast the interpreter's shutdown.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def entry(self, frame: Array) -> Callable[[list[Array]], int]:
        """A built-in function that runs the frame on contiguous inputs and outputs, and returns a Status."""
        return _new_builtin(self._method_def, frame, None)

    def _reset(self) -> None:
        words = self._words
        words[:POOL_BOARDS] = 0
        boards = words[POOL_BOARDS:].reshape(BOARDS, BOARD_WORDS)
        boards[boards[:, JobField.TICKET] != 0] = 0
        for k, name in enumerate(CPYTHON_FUNCTIONS):
            words[POOL_CPYTHON + k] = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
        words[POOL_ALONE_KEY] = thread_limit.ALONE_KEY.value
        for board in range(BOARDS):
            self._make_bed(board)
        self._lock = new_lock()
        self.threads = words[POOL_THREADS] = 1  # The caller is the first.

    def _make_bed(self, number: int) -> None:
        bed = self.address + 8 * (POOL_BEDS + number * LINE_WORDS)
        _libc.pthread_mutex_init(ctypes.c_void_p(bed + 8 * BedField.MUTEX), None)
        _libc.pthread_cond_init(ctypes.c_void_p(bed + 8 * BedField.CONDITION), None)

    @uninterrupted
    def grow(self, threads: int) -> None:
        with self._lock, suppress(RuntimeError):  # Whoever is running takes over a missing thread's work.
            while self.threads < threads:
                self._make_bed(BOARDS + self.threads)
                self.threads += 1
                arguments = self.address, self.threads - 1
                threading.Thread(target=self._work, args=arguments, name="tailrace", daemon=True).start()
        self._words[POOL_THREADS] = self.threads


_pool: Pool | None = None
_creating = new_lock()


def pool_for(program: Program) -> Pool:
    global _pool
    with _creating:
        _pool = _pool or Pool(program)
        thread_limit.fix()
    return _pool
