"""A program in memory, ready to be given weights and called."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ascontiguousarray, empty

from tailrace.compiler.cpu.cost_model import CYCLES_WORTH_A_THREAD, piece_cycles
from tailrace.compiler.cpu.runtime import workspaces
from tailrace.compiler.cpu.runtime.heap import Heap
from tailrace.compiler.cpu.runtime.packed_weights import PackedWeight, packed_weights
from tailrace.compiler.cpu.runtime.pool import FrameField, Status, StepField, pool_for
from tailrace.compiler.cpu.target import TARGETS
from tailrace.compiler.ir.program import (
    ARENA,
    FIRST_ARRAY,
    LITERALS,
    SIZES,
    Action,
    Program,
    Purpose,
    Step,
    aligned,
)
from tailrace.compiler.ir.size_table import Word
from tailrace.compiler.llvm import jit
from tailrace.core.caches import BoundedCache
from tailrace.core.cancellation import check_cancelled
from tailrace.core.dtypes import BY_NAME, Array
from tailrace.core.process.memory import RECYCLED_FROM, allocate, recycled
from tailrace.core.process.thread_limit import pool_size
from tailrace.core.tensor import FreshArrays

_MOST_OWN_BYTES = 256 << 10  # A frame that needs more working memory borrows it for each call.
_MOST_WORDS_KEPT = 1 << 15  # in the layouts of recent calls
_PAUSED = int(Status.PAUSED)


class _Layout(NamedTuple):
    """What follows from a call's lengths."""

    sizes: Array
    arena_bytes: int
    scratch_bytes: int
    outputs: list[tuple[tuple[int, ...], np.dtype[Any]]]
    empty: Callable[..., Array]


class LoadedProgram:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.pool, self.available = pool_for(program), pool_size()
        self._library = jit.Library(program.code, TARGETS[program.target], program.routines)
        symbols = {step.symbol for step in (*program.prepare, *program.call) if step.action == Action.RUN}
        self._addresses = {symbol: self._library.address(symbol) for symbol in symbols}
        self.literals = allocate(len(program.literals))
        self.literals[:] = np.frombuffer(program.literals, np.uint8)
        self._constants: dict[int, int] = {}  # Their words follow those of the size table.
        self.prepare, self.call = self._table(program.prepare), self._table(program.call)
        self.words = np.array([*program.sizes.words, *self._constants], np.int64)
        self.layouts = BoundedCache[tuple[int, ...], _Layout](_MOST_WORDS_KEPT // (len(self.words) + 256) + 1)
        self._instructions = np.array(program.sizes.instructions, np.int64)
        self.first_instruction = self._instructions.ctypes.data
        self.first_output = FIRST_ARRAY + len(program.packs) + len(program.weights) + len(program.inputs)
        allocations = [step for step in program.call if step.action == Action.ALLOCATE]
        # Their shapes are measured, so they are made when a step asks.
        self.late_outputs = {
            s.operands[0][0] - self.first_output for s in allocations if s.target == Purpose.OUTPUT
        }

    def _word(self, number: int | Word) -> int:
        if isinstance(number, Word):
            return number.number
        return self._constants.setdefault(number, len(self.program.sizes.words) + len(self._constants))

    def _table(self, steps: Sequence[Step]) -> Array:
        """The steps as the step runner reads them, followed by their operands."""
        records: list[int] = []
        operands: list[int] = []
        for step in steps:
            target = (
                self.program.sizes.sections[step.target] if step.action == Action.MEASURE else step.target
            )
            records += [step.action, self._addresses.get(step.symbol, target)]
            records += map(self._word, (step.units, step.cycles, step.scratch_bytes))
            records += [piece_cycles(step)]
            records += [len(step.operands), len(steps) * len(StepField) + len(operands)]
            operands += [number for slot, offset in step.operands for number in (slot, self._word(offset))]
        return np.array(records + operands, np.int64)

    def preparing(self, steps: Collection[int]) -> Array:
        """A table that runs only these of the steps that prepare weights."""
        table = self.prepare.copy()
        for number, step in enumerate(self.program.prepare):
            if step.action == Action.RUN and number not in steps:
                record = table[number * len(StepField) :]
                record[StepField.ACTION], record[StepField.TARGET] = Action.JUMP, number + 1
        return table

    def lay_out(self, words: Array, address: int, lengths: Sequence[int]) -> bool:
        """Compute a copy of the words, which is at this address, unless the lengths are refused."""
        if len(lengths) != self.program.sizes.given:
            return False
        try:
            words[: len(lengths)] = lengths
        except OverflowError:
            return False
        return bool(self.pool.lay_out(self.first_instruction, address))

    def serves(self, lengths: Sequence[int]) -> bool:
        words = self.words.copy()
        return self.lay_out(words, words.ctypes.data, lengths)

    def bind(self, weights: Sequence[Array]) -> "BoundProgram":
        return BoundProgram(self, weights)


class _Frame:
    """The memory of one call in progress. It stays laid out for the lengths of the last."""

    __slots__ = (
        "address",
        "arena",
        "borrowed_at",
        "borrows",
        "empty",
        "heap",
        "lengths",
        "loaded",
        "outputs",
        "own",
        "run",
        "scratch",
        "sizes",
        "words",
    )

    def __init__(self, loaded: LoadedProgram, arrays: Sequence[Array]) -> None:
        """`arrays` are the packed buffers and the weights."""
        program, self.loaded = loaded.program, loaded
        self.borrows = self.borrowed_at = 0  # bytes, and their address in the last call
        self.arena = self.scratch = allocate(0)
        self.own = 0, 0  # the addresses of those two
        self.sizes = loaded.words.copy()
        self.address = self.sizes.ctypes.data
        slots = [0] * FIRST_ARRAY + [x.ctypes.data for x in arrays]
        slots[LITERALS], slots[SIZES] = loaded.literals.ctypes.data, self.address
        others = len(program.inputs) + len(program.outputs) + program.heap_slots
        self.words = words = np.array([0] * FrameField.SLOTS + slots + [0] * others, np.int64)
        words[FrameField.POOL], words[FrameField.FIRST_PASSED] = loaded.pool.address, len(slots)
        words[FrameField.STEPS], words[FrameField.AVAILABLE] = loaded.call.ctypes.data, loaded.available
        words[FrameField.GRAIN], words[FrameField.INSTRUCTIONS] = (
            CYCLES_WORTH_A_THREAD,
            loaded.first_instruction,
        )
        self.heap = Heap(words[FrameField.SLOTS :], program.heap_slots) if program.heap_slots else None
        self.run = loaded.pool.entry(words)
        self.lengths: tuple[int, ...] | None = None
        self.outputs: list[tuple[tuple[int, ...], np.dtype[Any]]] = []
        self.empty: Callable[..., Array] = empty

    def value(self, number: int | Word) -> int:
        return self.sizes.item(number.number) if isinstance(number, Word) else number

    def reserve(self, arena_bytes: int, scratch_bytes: int, most_own: float) -> None:
        all_scratch = scratch_bytes * self.loaded.available
        self.words[FrameField.SCRATCH_BYTES] = scratch_bytes
        self.borrows = self.borrowed_at = 0
        if arena_bytes + all_scratch > most_own:
            self.borrows = all_scratch + aligned(arena_bytes)
            return
        if len(self.arena) < arena_bytes:
            self.arena = allocate(arena_bytes)
            self.own = self.arena.ctypes.data, self.own[1]
        if len(self.scratch) < all_scratch:
            self.scratch = allocate(all_scratch)
            self.own = self.own[0], self.scratch.ctypes.data
        self.words[FrameField.SLOTS + ARENA], self.words[FrameField.SCRATCH] = self.own

    def borrow(self) -> workspaces.Workspace:
        workspace = workspaces.borrow(self.borrows)
        if (address := workspace.address) != self.borrowed_at:
            all_scratch = self.words.item(FrameField.SCRATCH_BYTES) * self.loaded.available
            self.words[FrameField.SCRATCH], self.words[FrameField.SLOTS + ARENA] = (
                address,
                address + all_scratch,
            )
            self.borrowed_at = address
        return workspace

    def lay_out(self, lengths: tuple[int, ...]) -> bool:
        self.lengths = None
        if layout := self.loaded.layouts.get(lengths):
            self.sizes[:] = layout.sizes
        elif self.loaded.lay_out(self.sizes, self.address, lengths):
            layout = self.loaded.layouts.put(lengths, self._layout())
        else:
            return False
        self.reserve(layout.arena_bytes, layout.scratch_bytes, _MOST_OWN_BYTES)
        self.lengths, self.outputs, self.empty = lengths, layout.outputs, layout.empty
        return True

    def _layout(self) -> _Layout:
        program = self.loaded.program
        outputs = [(tuple(map(self.value, shape)), BY_NAME[dtype].numpy) for dtype, shape in program.outputs]
        for k in self.loaded.late_outputs:
            outputs[k] = (0,), outputs[k][1]
        is_large = any(math.prod(shape) * dtype.itemsize >= RECYCLED_FROM for shape, dtype in outputs)
        arena, scratch = self.value(program.arena_bytes), self.value(program.scratch_bytes)
        return _Layout(self.sizes.copy(), arena, scratch, outputs, recycled if is_large else empty)

    def finish(self, status: int, arrays: list[Array]) -> int:
        """Do what the step runner has come back for, until it is done or defers."""
        while status >= _PAUSED:
            if status == Status.SHORT_OF_THREADS:
                self.loaded.pool.grow(self.words.item(FrameField.WANTED))
            elif status == Status.SHORT_OF_MEMORY and not self._supply(arrays):
                self.words[FrameField.NEXT] = 0
                return Status.DEFERRED
            check_cancelled()
            status = self.run(arrays)
        return status

    def _supply(self, arrays: list[Array]) -> bool:
        """What the last step asked for. If there is not that much, the interpreter says so."""
        loaded, program = self.loaded, self.loaded.program
        step = program.call[self.words.item(FrameField.NEXT) - 1]
        ((slot, _),) = step.operands
        try:
            if self.heap is None or step.target == Purpose.OUTPUT:
                dtype, shape = program.outputs[k := slot - loaded.first_output]
                arrays[len(program.inputs) + k] = recycled(
                    tuple(map(self.value, shape)), BY_NAME[dtype].numpy
                )
            else:
                users = loaded.available if step.target == Purpose.SCRATCH else 1
                self.heap.grow(slot, self.value(step.units) * users, step.target == Purpose.EXTENSION)
        except (MemoryError, ValueError):
            return False
        return True


class BoundProgram:
    """A program with one set of weights, packed. Any number of threads may call it."""

    def __init__(self, loaded: LoadedProgram, weights: Sequence[Array]) -> None:
        self.loaded = loaded
        self._weights = weights
        self._packed, self.newly_packed_bytes = packed_weights(loaded.program.packs, weights, self._pack)
        self._arrays = self._arrays_with(self._packed)
        self._idle: list[_Frame] = []

    def memory(self) -> tuple[list[Array], list[Array]]:
        own = [x for frame in list(self._idle) for x in (frame.arena, frame.scratch)]
        return [copy.memory for copy in self._packed], own + workspaces.idle_memory()

    def _arrays_with(self, packed: Sequence[PackedWeight]) -> list[Array]:
        return [*(copy.memory for copy in packed), *map(ascontiguousarray, self._weights)]

    def _pack(self, packed: Sequence[PackedWeight], steps: Collection[int]) -> None:
        program, arrays, table = self.loaded.program, self._arrays_with(packed), self.loaded.preparing(steps)
        frame = _Frame(self.loaded, arrays)
        frame.words[FrameField.STEPS] = table.ctypes.data
        frame.reserve(program.prepare_arena_bytes, program.prepare_scratch_bytes, math.inf)
        frame.finish(frame.run([]), [])

    def run(
        self, inputs: Sequence[Array], times: Array | None = None, lengths: tuple[int, ...] = ()
    ) -> list[Array] | None:
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = _Frame(self.loaded, self._arrays)
        if frame.lengths != lengths and not frame.lay_out(lengths):
            self._idle.append(frame)
            return None
        outputs, arrays, new = FreshArrays(), [], frame.empty  # For a few, loops are quicker than maps.
        for x in inputs:
            arrays.append(ascontiguousarray(x))
        for shape, dtype in frame.outputs:
            outputs.append(new(shape, dtype))
        arrays += outputs
        if times is not None:
            frame.words[FrameField.TIMES] = times.ctypes.data
        if heap := frame.heap:
            heap.begin_call()
        workspace = frame.borrows and frame.borrow()
        if status := frame.run(arrays):
            status = frame.finish(status, arrays)
            outputs[:] = arrays[len(inputs) :]
        if workspace:
            workspace.give_back()
        if times is not None:
            frame.words[FrameField.TIMES] = 0
        if heap:
            heap.end_call()
        self._idle.append(frame)  # An interrupted call does not get here, so its frame is not used again.
        return None if status else outputs
