"""A region compiled for some input shapes, kept in step with the variables that it uses."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

from tailrace.compiler import backend_for
from tailrace.compiler.backend import BoundProgram
from tailrace.compiler.ir.program import Program, ProgramArgument
from tailrace.compiler.lowering.rules import held_shape
from tailrace.core.dtypes import Array
from tailrace.core.process.locks import holding, new_lock
from tailrace.core.resources import VariableState, Watch, locks_of
from tailrace.runtime.jit.exact_halves import holds
from tailrace.runtime.jit.packed_strings import pack_arguments, unpack_results
from tailrace.runtime.jit.program_store import Specification
from tailrace.runtime.jit.variable_writes import VariableWrites

_CHANGES_TOLERATED = 2
_BYTES_OF_ANY_PROGRAM, _BYTES_OF_A_STEP = 256 << 10, 1 << 10  # in LLVM's and Python's objects, roughly

# What tells of a change to the weights, the value behind each, and the program packed for those.
_Weights: TypeAlias = tuple[Watch, list[Array | None], BoundProgram | None]


class CompiledRegion:
    def __init__(
        self,
        program: Program,
        specification: Specification,
        sources: Sequence[Array | VariableState | None],
        volatile: set[VariableState],
        writes: VariableWrites,
    ) -> None:
        """`sources` has the constant or variable behind each argument, or None where the caller passes it.

        A weight that keeps changing is added to `volatile`, to be an input of the next compilation.
        """
        self.program, self.specification = program, specification
        self._arguments = arguments = specification.concrete
        self.is_stale = False  # Once set, the region must be compiled afresh.
        self.loaded = backend_for(program.target).load(program)
        self._sources, self._volatile = sources, volatile
        # Variables that are not weights are read on each call, and not held between calls.
        self._variable_inputs = [
            (k, state, held_shape(argument.static))
            for k, (state, argument) in enumerate(zip(sources, arguments, strict=True))
            if isinstance(state, VariableState) and not argument.is_weight
        ]
        self._writes = writes
        self._written = {k: state for k in writes.positions if isinstance(state := sources[k], VariableState)}
        self._locks = locks_of(self._written.values())
        is_passed = not self._variable_inputs and all(sources[k] is None for k in program.inputs)
        # With this many arguments, they are the program's inputs as they stand.
        has_strings = program.string_arguments or program.string_results
        self._direct_count = len(program.inputs) if is_passed and not has_strings else -1
        self._changes: Counter[int] = Counter()
        self._lock = new_lock()
        self._current: _Weights = Watch(has_changed=True), [], None

    def pack(self) -> int:
        """Get ready to run. Gives roughly how many bytes it holds that no other program does."""
        program, bound = self.program, self._refresh()[2]
        own = 2 * (len(program.code) + len(program.literals)) + _BYTES_OF_A_STEP * len(program.call)
        return _BYTES_OF_ANY_PROGRAM + own + (bound.newly_packed_bytes if bound else 0)

    @property
    def bound(self) -> BoundProgram | None:
        return self._current[2]

    def run(
        self, arguments: Sequence[Array], times: Array | None = None, lengths: tuple[int, ...] = ()
    ) -> list[Array] | None:
        """None means that the interpreter must answer this call. No variable has been changed then."""
        watch, values, bound = self._current
        if watch.has_changed:
            _, values, bound = self._refresh()
        if bound is None:
            return None
        if len(arguments) == self._direct_count:
            return bound.run(arguments, times, lengths)
        if not self._locks:
            return self._run(bound, values, arguments, times, lengths)
        # Concurrent updates must not be lost.
        return holding(self._locks, self._run_and_store, bound, values, arguments, times, lengths)

    def _run_and_store(self, *call: Any) -> list[Array] | None:
        if (outputs := self._run(*call)) is not None:
            self._writes.store(self._written, outputs)
        return outputs

    def _run(
        self,
        bound: BoundProgram,
        weights: list[Array | None],
        arguments: Sequence[Array],
        times: Array | None,
        lengths: tuple[int, ...],
    ) -> list[Array] | None:
        values = weights.copy()
        for k, state, shape in self._variable_inputs:
            value = values[k] = state.value
            if value is None or value.shape != shape:
                self.is_stale = True
                return None
        inputs = [arguments[k] if (value := values[k]) is None else value for k in self.program.inputs]
        if self.program.string_arguments and not pack_arguments(self.program, inputs):
            return None
        if (outputs := bound.run(inputs, times, lengths)) is not None and self.program.string_results:
            unpack_results(self.program, outputs)
        return outputs

    def _refresh(self) -> _Weights:
        watch = Watch()
        if self.is_stale:
            return watch, [], None
        # Read outside our own lock, since a reader may have to wait for a variable's.
        values = [
            (source.watched_by(watch) if a.is_weight else None)
            if isinstance(source, VariableState)
            else source
            for source, a in zip(self._sources, self._arguments, strict=True)
        ]
        with self._lock:
            latest, before, bound = self._current
            if not latest.has_changed:  # Another thread has just packed them.
                return self._current
            changed = [k for k, value in enumerate(values) if not before or value is not before[k]]
            for k in changed:
                if isinstance(source := self._sources[k], VariableState) and self._arguments[k].is_weight:
                    self._changes[k] += bool(before)
                    if self._changes[k] > _CHANGES_TOLERATED:
                        self._volatile.add(source)
                        self.is_stale = True
                    self.is_stale |= not _suits(values[k], self._arguments[k])
            if self.is_stale:
                bound = None
            elif bound is None or not set(changed).isdisjoint(self.program.weights):
                bound = self.loaded.bind([x for k in self.program.weights if (x := values[k]) is not None])
            self._current = watch, values, bound
            return self._current


def _suits(weight: Array | None, argument: ProgramArgument) -> bool:
    if weight is None or weight.shape != held_shape(argument.static):
        return False
    return argument.half is None or holds(argument.half, weight)
