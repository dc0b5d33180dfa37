"""Run each region of a function on the best code that it has for the call's shapes.

That is code for exactly those shapes, or else general code for their pattern, or else the interpreter.
The tiering policy says when to compile more. Native code has no side effects, so whenever it cannot answer,
the region deoptimises: the interpreter runs it again from the start.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tailrace.compiler.backend import CompileOptions
from tailrace.compiler.ir.program import Program, ProgramArgument
from tailrace.compiler.passes.specialize import NotCompilableError
from tailrace.core import dtypes
from tailrace.core.caches import BoundedCache
from tailrace.core.dtypes import Array
from tailrace.core.process.locks import holding, new_lock
from tailrace.core.resources import KernelContext
from tailrace.core.static import MAX_FOLDED_SIZE
from tailrace.graph.nodes import Function, Node
from tailrace.runtime.interpreter import Interpreter
from tailrace.runtime.jit.compilation_unit import CompilationUnit, variable_in
from tailrace.runtime.jit.compiled_region import CompiledRegion
from tailrace.runtime.jit.partition import Partition, Piece, partition
from tailrace.runtime.jit.shape_patterns import CallShapes, ShapePattern
from tailrace.runtime.jit.tiering import Hotness, TieringPolicy

_MOST_EXACT_PROGRAMS = 64
_MOST_EXACT_BYTES = 1 << 30
_MOST_RECENT_CALLS = 32
_MOST_REPARTITIONS = 32


class Host(NamedTuple):
    """What regions need of the function that they are part of."""

    context: KernelContext
    policy: TieringPolicy
    options: CompileOptions | None
    promote: Callable[[Function], None]  # told of each body whose loop or branch stays interpreted


class PartitionedFunction:
    """A function as its regions, with the interpreter running whatever lies between them."""

    def __init__(
        self, piece: Piece, host: Host, has_run: bool, refused: Mapping[Node, str] = {}, depth: int = 0
    ) -> None:
        """`has_run` says that it has been interpreted. `refused` nodes turned out not to compile."""
        try:
            parts = partition(piece, refused)
        except Exception as error:
            reason = host.policy.reason_to_interpret(error)
            parts = Partition(piece.function, {}, dict.fromkeys(piece.function.nodes, reason))
        regions = {node: Region(inner, host, has_run, depth) for node, inner in parts.pieces.items()}
        self.regions, self.interpreted = list(regions.values()), parts.interpreted
        self.only_region: Region | None = None  # if it is all of the function
        self.run: Callable[..., list[Array]]
        outer = parts.outer
        call = next(iter(regions)) if len(outer.nodes) == len(regions) == 1 else None
        if call and call.inputs == list(outer.params) and call.outputs == list(outer.results):
            self.only_region = regions[call]
            self.run = self.only_region.run
            return
        for body in [body for node in outer.nodes if node not in regions for body in node.functions]:
            host.promote(body)
        self.run = Interpreter(outer, host.context, {node: region.run for node, region in regions.items()})


class _GeneralCode(NamedTuple):
    """One program for the many shapes of calls of one form. Its own guards say which."""

    form: Hashable
    code: CompiledRegion


class Region:
    def __init__(self, piece: Piece, host: Host, has_run: bool, depth: int) -> None:
        self._piece, self._host, self._policy, self._depth = piece, host, host.policy, depth
        self._fixed = piece.fixed
        self._handles = [k for k, x in enumerate(piece.function.params) if x.dtype is dtypes.resource]
        self.is_guarded_by_shapes_alone = not (self._fixed or self._handles)
        self.exact_code: dict[Hashable, CompiledRegion] = {}
        # For the shapes at which some node refused to compile, with the time at which to try again.
        self.repartitioned = BoundedCache[Hashable, tuple[PartitionedFunction, float]](_MOST_EXACT_PROGRAMS)
        self._general_code: list[_GeneralCode] = []  # the newest first
        self._recent_calls: deque[CallShapes] = deque(maxlen=_MOST_RECENT_CALLS)
        self._hotness = Hotness(len(piece.function.nodes), has_run)
        self._lock = new_lock()  # Other threads do not wait for it: the interpreter answers them meanwhile.
        # A profiler sets this to be told of each native call and to time its steps.
        self.observer: Callable[[Region, CompiledRegion], Array] | None = None

    @cached_property
    def _interpret(self) -> Interpreter:
        return Interpreter(self._piece.function, self._host.context)

    @cached_property
    def _unit(self) -> CompilationUnit:
        return CompilationUnit(self._piece, self._host.context, self._host.options)

    def run(self, *arguments: Array) -> list[Array]:
        guard: list[Hashable] = []  # All that exact code assumes. `Executable.call` builds the same.
        for x in arguments:
            guard += x.dtype, x.shape
        if not self.is_guarded_by_shapes_alone:
            guard += [arguments[k].tobytes() for k in self._fixed if arguments[k].size <= MAX_FOLDED_SIZE]
            guard += [variable_in(arguments[k]) for k in self._handles]
        key = tuple(guard)
        if code := self.exact_code.get(key) or self._specialize_if_due(key, arguments):
            try:
                results = code.run(arguments, self.observer and self.observer(self, code))
                if results is not None:
                    return results
            except MemoryError as error:  # The interpreter needs no packed weights.
                self._policy.reason_to_interpret(error)
            if code.is_stale:
                self.exact_code.pop(key, None)
        elif entry := self.repartitioned.get(key):
            if time.monotonic() > entry[1]:
                self.repartitioned.pop(key, None)
                self._hotness.is_hot = True
            return entry[0].run(*arguments)
        return self._run_unspecialized(key, arguments)

    def compile(
        self, arguments: Sequence[ProgramArgument], show: Callable[[str, str], None] | None = None
    ) -> Program:
        start = time.perf_counter()
        program = self._unit.compile(arguments, show)
        self._hotness.compile_seconds = time.perf_counter() - start
        self._hotness.compilations += 1
        return program

    def _run_unspecialized(self, key: Hashable, arguments: Sequence[Array]) -> list[Array]:
        start, hotness = time.perf_counter(), self._hotness
        if self._general_code and (results := self._run_general(arguments)) is not None:
            hotness.note_run(key, time.perf_counter() - start, was_general=True)
            return results
        results = self._interpret(*arguments)
        if self._policy.is_patient:  # A view would put its cost off, and so never seem worth compiling.
            results = [np.asarray(x, order="C") for x in results]
        seconds = time.perf_counter() - start
        if key not in hotness.seconds_lost:
            self._generalize_if_due(arguments, seconds)
        hotness.note_run(key, seconds, was_general=False)
        return results

    def _specialize_if_due(self, key: Hashable, values: Sequence[Array]) -> CompiledRegion | None:
        if key in self.repartitioned:
            return None
        is_due = self._policy.should_specialize(self._hotness, key, bool(self._general_code))
        self._hotness.is_hot = False
        may_be_on_disk = key not in self._hotness.seconds_lost and not self._general_code
        if is_due or may_be_on_disk:
            try:
                holding([self._lock], self._specialize, key, values, is_due, wait=self._policy.is_forced)
            except MemoryError as error:  # Even for partitioning the region again.
                self._policy.reason_to_interpret(error)
        return self.exact_code.get(key)

    def _specialize(self, key: Hashable, values: Sequence[Array], may_compile: bool) -> None:
        if key in self.exact_code or key in self.repartitioned:
            return
        nodes, retry_at = self._piece.function.nodes, math.inf
        try:
            if (arguments := self._unit.describe(values)) is not None:
                program = self._unit.cached(
                    arguments, (lambda: self.compile(arguments)) if may_compile else None
                )
                if program:
                    self._add_exact(key, self._unit.load(program, arguments, values))
            return
        except NotCompilableError as error:
            refused = dict.fromkeys([error.node] if self._depth < _MOST_REPARTITIONS else nodes, error.reason)
        except Exception as error:
            refused = dict.fromkeys(nodes, self._policy.reason_to_interpret(error))
            retry_at = self._policy.retry_at(error)
        # Only now has the error let go of the compiler's memory.
        parts = PartitionedFunction(self._piece, self._host, True, refused, self._depth + 1)
        self.repartitioned.put(key, (parts, retry_at))

    def _add_exact(self, key: Hashable, code: CompiledRegion) -> None:
        """Each program has its own packed weights and arena, so the oldest make room."""
        sizes = {old: held.nbytes for old, held in list(self.exact_code.items())}
        while len(sizes) >= _MOST_EXACT_PROGRAMS or (
            len(sizes) > 1 and sum(sizes.values()) > _MOST_EXACT_BYTES
        ):
            del sizes[oldest := next(iter(sizes))]
            self.exact_code.pop(oldest, None)
            self._hotness.seconds_lost.pop(oldest, None)
        self.exact_code[key] = code

    def _run_general(self, arguments: Sequence[Array]) -> list[Array] | None:
        call = self._shapes_of(arguments)
        for code in (general.code for general in self._general_code if general.form == call.form):
            try:
                results = code.run(arguments, self.observer and self.observer(self, code), call.numbers)
            except MemoryError as error:
                self._policy.reason_to_interpret(error)
                continue
            if code.is_stale:
                self._general_code, self._hotness.generalizations = [], 0
            if results is not None or code.loaded.serves(call.numbers):
                return results
        return None

    def _shapes_of(self, values: Sequence[Array]) -> CallShapes:
        return CallShapes.of(values, self._fixed, tuple(variable_in(values[k]) for k in self._handles))

    def _generalize_if_due(self, values: Sequence[Array], seconds: float) -> None:
        self._recent_calls.append(call := self._shapes_of(values))
        self._hotness.seconds_on_new_shapes += seconds
        alike = [other for other in list(self._recent_calls) if other.form == call.form]
        if self._policy.should_generalize(self._hotness, len(alike)):
            holding([self._lock], self._generalize, values, alike, wait=False)

    def _generalize(self, values: Sequence[Array], calls: Sequence[CallShapes]) -> None:
        """If this fails, programs for exact shapes may still compile."""
        try:
            concrete, pattern = self._unit.describe(values), ShapePattern.of(calls)
            if concrete is not None and pattern is not None:
                arguments = pattern.arguments(concrete, len(values))
                code = self._unit.load(self.compile(arguments), arguments, values)
                general = _GeneralCode(pattern.form, code)
                self._general_code = [general, *self._general_code[:1]]
        except NotCompilableError:
            pass
        except Exception as error:
            self._policy.reason_to_interpret(error)
        self._hotness.note_generalization()
