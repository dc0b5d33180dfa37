"""A program in memory, ready to be given weights and called."""

import math
from collections.abc import Sequence
from itertools import starmap

import numpy as np
from numpy import ascontiguousarray, empty

from tailrace.compiler.cpu import jit
from tailrace.compiler.cpu.executor import FrameField, Status, StepField
from tailrace.compiler.cpu.memory import RECYCLED_FROM, allocate, recycled
from tailrace.compiler.cpu.pool import pool, thread_count
from tailrace.compiler.cpu.target import TARGETS
from tailrace.compiler.program import FIRST_ARRAY, Action, Program, Step
from tailrace.core.cancellation import check_cancelled
from tailrace.core.dtypes import Array
from tailrace.core.tensor import FreshArrays

_CYCLES_WORTH_A_THREAD = 4000
_PAUSED = int(Status.PAUSED)


class LoadedProgram:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.pool = pool()
        self._library = jit.Library(program.code, TARGETS[program.target])
        self.literals = allocate(len(program.literals))
        self.literals[:] = np.frombuffer(program.literals, np.uint8)
        available = thread_count()
        self.threads = max(_threads_for(step, available) for step in (*program.prepare, *program.call))
        self.prepare, self.call = (self._table(steps) for steps in (program.prepare, program.call))

    def _table(self, steps: Sequence[Step]) -> Array:
        """The steps as the executor reads them, followed by their operands."""
        records: list[int] = []
        operands: list[int] = []
        for step in steps:
            target = self._library.address(step.symbol) if step.action == Action.RUN else step.target
            records += [step.action, target, step.units, _threads_for(step, self.threads), step.shares]
            records += [
                min(step.cycles, 1 << 40),
                len(step.operands),
                len(steps) * len(StepField) + len(operands),
            ]
            operands += [number for operand in step.operands for number in operand]
        return np.array(records + operands, np.int64)


def _threads_for(step: Step, available: int) -> int:
    return max(min(available, step.units, step.cycles // _CYCLES_WORTH_A_THREAD), 1)


class _Frame:
    """The memory of one call in progress."""

    __slots__ = ("address", "arena", "scratch", "words")

    def __init__(self, loaded: LoadedProgram, steps: Array, arena_bytes: int, fixed: Sequence[Array]) -> None:
        program = loaded.program
        self.arena, self.scratch = allocate(arena_bytes), allocate(program.scratch_bytes * loaded.threads)
        slots = [x.ctypes.data for x in (self.arena, *fixed)]
        passed = len(program.inputs) + len(program.outputs)
        self.words = words = np.array([0] * FrameField.SLOTS + slots + [0] * passed, np.int64)
        words[FrameField.STEPS], words[FrameField.POOL] = steps.ctypes.data, loaded.pool.address
        words[FrameField.SCRATCH], words[FrameField.SCRATCH_BYTES] = (
            self.scratch.ctypes.data,
            program.scratch_bytes,
        )
        words[FrameField.FIRST_PASSED] = FIRST_ARRAY + len(program.weights)
        self.address = words.ctypes.data


class BoundProgram:
    """A program with one set of weights, packed. Any number of threads may call it."""

    def __init__(self, loaded: LoadedProgram, weights: Sequence[Array]) -> None:
        program = loaded.program
        self.loaded = loaded
        self._pool, self._run, self._threads = loaded.pool, loaded.pool.run, loaded.threads
        self._outputs = [(tuple(shape), np.dtype(dtype)) for dtype, shape in program.outputs]
        is_large = any(math.prod(shape) * dtype.itemsize >= RECYCLED_FROM for shape, dtype in self._outputs)
        self._empty = recycled if is_large else empty
        self._fixed = [allocate(program.packed_bytes), loaded.literals, *map(ascontiguousarray, weights)]
        self._idle: list[_Frame] = []
        self._pool.grow(self._threads)
        frame = _Frame(loaded, loaded.prepare, program.prepare_arena_bytes, self._fixed)
        self._usable = self._run(frame.address, ()) == Status.DONE

    def __call__(self, inputs: Sequence[Array], times: Array | None = None) -> list[Array] | None:
        """None means that a check failed, and the interpreter must answer.

        `times`, if given, gains the nanoseconds and the number of runs of each step.
        """
        if self._pool.threads < self._threads:
            self._pool.grow(self._threads)
        try:
            frame = self._idle.pop()
        except IndexError:
            if not self._usable:
                return None
            frame = _Frame(self.loaded, self.loaded.call, self.loaded.program.arena_bytes, self._fixed)
        outputs = FreshArrays(starmap(self._empty, self._outputs))
        arrays = (*map(ascontiguousarray, inputs), *outputs)
        if times is not None:
            frame.words[FrameField.TIMES] = times.ctypes.data
        while (status := self._run(frame.address, arrays)) == _PAUSED:
            check_cancelled()
        if times is not None:
            frame.words[FrameField.TIMES] = 0
        self._idle.append(frame)  # An interrupted call does not get here, so its frame is not used again.
        return None if status else outputs
