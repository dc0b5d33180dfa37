"""A program in memory, ready to be given weights and called."""

import math
from collections.abc import Sequence

import numpy as np
from numpy import ascontiguousarray, empty

from tailrace.compiler.cpu.runtime.pool import FrameField, Status, StepField, pool_for
from tailrace.compiler.cpu.target import TARGETS
from tailrace.compiler.ir.program import ARENA, FIRST_ARRAY, LITERALS, PACKED, Action, Program, Step
from tailrace.compiler.llvm import jit
from tailrace.core.cancellation import check_cancelled
from tailrace.core.dtypes import Array
from tailrace.core.process.memory import RECYCLED_FROM, allocate, recycled
from tailrace.core.process.thread_limit import thread_count
from tailrace.core.tensor import FreshArrays

_CYCLES_WORTH_A_THREAD = 4000
_PAUSED = int(Status.PAUSED)


class LoadedProgram:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.pool, self.available = pool_for(program), thread_count()
        self._library = jit.Library(program.code, TARGETS[program.target])
        symbols = {step.symbol for step in (*program.prepare, *program.call) if step.action == Action.RUN}
        self.addresses = {symbol: self._library.address(symbol) for symbol in symbols}

    def layout(self, program: Program) -> "Layout":
        return Layout(self, program)

    def bind(self, weights: Sequence[Array]) -> "BoundProgram":
        return BoundProgram(self, weights)


class Layout:
    """One stage of a program with all its lengths known, as the step runner reads it."""

    def __init__(self, loaded: LoadedProgram, program: Program, is_call: bool = True) -> None:
        steps = program.call if is_call else program.prepare
        self.arena_bytes = program.arena_bytes if is_call else program.prepare_arena_bytes
        self.outputs = [(tuple(shape), np.dtype(dtype)) for dtype, shape in program.outputs if is_call]
        is_large = any(math.prod(shape) * dtype.itemsize >= RECYCLED_FROM for shape, dtype in self.outputs)
        self.empty = recycled if is_large else empty
        self.literals = allocate(len(program.literals))
        self.literals[:] = np.frombuffer(program.literals, np.uint8)
        self.threads = 1
        records: list[int] = []  # The steps, followed by their operands.
        operands: list[int] = []
        for step in steps:
            threads = _threads_for(step, loaded.available)
            self.threads = max(self.threads, threads)
            target = loaded.addresses.get(step.symbol, step.target)
            records += [step.action, target, step.units, threads, step.shares, min(step.cycles, 1 << 40)]
            records += [len(step.operands), len(steps) * len(StepField) + len(operands)]
            operands += [number for operand in step.operands for number in operand]
        self.table = np.array(records + operands, np.int64)


def _threads_for(step: Step, available: int) -> int:
    return max(min(available, step.units, step.cycles // _CYCLES_WORTH_A_THREAD), 1)


class _Frame:
    """The memory of one call in progress."""

    __slots__ = ("arena", "layout", "run", "scratch", "words")

    def __init__(self, loaded: LoadedProgram, packed: Array, weights: Sequence[Array]) -> None:
        program = loaded.program
        self.arena, self.scratch = allocate(0), allocate(program.scratch_bytes * loaded.available)
        slots = [0] * FIRST_ARRAY + [x.ctypes.data for x in weights]
        slots[PACKED] = packed.ctypes.data
        passed = len(program.inputs) + len(program.outputs)
        self.words = words = np.array([0] * FrameField.SLOTS + slots + [0] * passed, np.int64)
        words[FrameField.POOL], words[FrameField.FIRST_PASSED] = loaded.pool.address, len(slots)
        words[FrameField.SCRATCH] = self.scratch.ctypes.data
        words[FrameField.SCRATCH_BYTES] = program.scratch_bytes
        self.run = loaded.pool.entry(words)
        self.layout: Layout | None = None

    def adopt(self, layout: Layout) -> None:
        if len(self.arena) < layout.arena_bytes:
            self.arena = allocate(layout.arena_bytes)
        self.words[FrameField.STEPS] = layout.table.ctypes.data
        self.words[FrameField.SLOTS + ARENA] = self.arena.ctypes.data
        self.words[FrameField.SLOTS + LITERALS] = layout.literals.ctypes.data
        self.layout = layout


class BoundProgram:
    """A program with one set of weights, packed. Any number of threads may call it."""

    def __init__(self, loaded: LoadedProgram, weights: Sequence[Array]) -> None:
        self.loaded = loaded
        self._pool = loaded.pool
        self._packed = allocate(loaded.program.packed_bytes)
        self._weights = [*map(ascontiguousarray, weights)]
        self._idle: list[_Frame] = []
        self._usable = True
        self._usable = self.run((), Layout(loaded, loaded.program, is_call=False)) is not None
        self._idle.clear()

    def run(self, inputs: Sequence[Array], layout: Layout, times: Array | None = None) -> list[Array] | None:
        if self._pool.threads < layout.threads:
            self._pool.grow(layout.threads)
        try:
            frame = self._idle.pop()
        except IndexError:
            if not self._usable:
                return None
            frame = _Frame(self.loaded, self._packed, self._weights)
        if frame.layout is not layout:
            frame.adopt(layout)
        outputs, arrays, new = FreshArrays(), [], layout.empty  # For a few, loops are quicker than maps.
        for x in inputs:
            arrays.append(ascontiguousarray(x))
        for shape, dtype in layout.outputs:
            outputs.append(new(shape, dtype))
        arrays += outputs
        if times is not None:
            frame.words[FrameField.TIMES] = times.ctypes.data
        while (status := frame.run(arrays)) == _PAUSED:
            check_cancelled()
        if times is not None:
            frame.words[FrameField.TIMES] = 0
        self._idle.append(frame)  # An interrupted call does not get here, so its frame is not used again.
        return None if status else outputs
