"""Run each region of a function on the best code that it has for the call's shapes.

That is code for exactly those shapes, or else general code that serves them, or else the interpreter.
Its planner sees to compiling more. Native code has no side effects, so whenever it cannot answer,
the region deoptimises: the interpreter runs it again from the start.
"""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np

from tailrace.compiler.backend import CompileOptions
from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.core.resources import KernelContext
from tailrace.core.static import MAX_FOLDED_SIZE, Static
from tailrace.graph.nodes import Function, Node
from tailrace.runtime.interpreter import Interpreter
from tailrace.runtime.jit.code_table import InterimCall
from tailrace.runtime.jit.compilation_planner import EVERY_CALL, CompilationPlanner
from tailrace.runtime.jit.compilation_unit import CompilationUnit, variable_in
from tailrace.runtime.jit.compiled_region import CompiledRegion
from tailrace.runtime.jit.declared_shapes import DeclaredShapes
from tailrace.runtime.jit.frozen_tables import with_frozen_tables
from tailrace.runtime.jit.partition import Partition, Piece, partition
from tailrace.runtime.jit.shape_patterns import CallShapes
from tailrace.runtime.jit.tier_assignment import measuring_nodes
from tailrace.runtime.jit.tiering import TieringPolicy

_MOST_REPARTITIONS = 32

_Declared = Callable[[], Sequence[Static]]  # What is known about each parameter before any call.


class Host(NamedTuple):
    """What regions need of the function that they are part of."""

    context: KernelContext
    policy: TieringPolicy
    options: CompileOptions | None
    promote: Callable[[Function], None]  # told of each body whose loop or branch stays interpreted


class Profiler(Protocol):
    def native(self, region: "Region", code: CompiledRegion) -> Array:
        """Before each native call. It gives the words of a `StepTimes`."""

    def interpreting(self, reason: str) -> None:
        """Before the interpreter runs a whole region."""


class PartitionedFunction:
    """A function as its regions, with the interpreter running whatever lies between them."""

    def __init__(
        self,
        piece: Piece,
        host: Host,
        declared: _Declared,
        has_run: bool,
        refused: Mapping[Node, str] = {},
        depth: int = 0,
    ) -> None:
        """`has_run` says that it has been interpreted. `refused` nodes turned out not to compile."""
        try:
            frozen = piece if depth else Piece(with_frozen_tables(piece.function, host.context), piece.fixed)
            parts = partition(frozen, refused)
        except Exception as error:
            reason = host.policy.reason_to_interpret(error)
            parts = Partition(piece.function, {}, dict.fromkeys(piece.function.nodes, reason))
        outer = parts.outer
        shapes = DeclaredShapes(outer.params, declared)
        regions = {
            node: Region(inner, host, partial(shapes.of, node.inputs), has_run, depth)
            for node, inner in parts.pieces.items()
        }
        self.regions, self.interpreted = list(regions.values()), parts.interpreted
        self.only_region: Region | None = None  # if it is all of the function
        self.run: Callable[..., list[Array]]
        call = next(iter(regions)) if len(outer.nodes) == len(regions) == 1 else None
        if call and call.inputs == list(outer.params) and call.outputs == list(outer.results):
            self.only_region = regions[call]
            self.run = self.only_region.run
            return
        for body in [body for node in outer.nodes if node not in regions for body in node.functions]:
            host.promote(body)
        self.run = Interpreter(outer, host.context, {node: region.run for node, region in regions.items()})


class _LaidOut(NamedTuple):
    """Its results are contiguous. A view would put its cost off, and so never seem worth compiling."""

    interpret: Callable[..., list[Array]]

    def run(self, arguments: Sequence[Array], *_: object) -> list[Array]:
        return [np.asarray(x, order="C") for x in self.interpret(*arguments)]


class Region:
    def __init__(self, piece: Piece, host: Host, declared: _Declared, has_run: bool, depth: int) -> None:
        self._piece, self._host, self._policy, self._fixed = piece, host, host.policy, piece.fixed
        self._handles = [k for k, x in enumerate(piece.function.params) if x.dtype is dtypes.resource]
        self.is_guarded_by_shapes_alone = not (self._fixed or self._handles)
        nodes = piece.function.nodes

        def split(refused: Mapping[Node, str]) -> PartitionedFunction:
            if depth >= _MOST_REPARTITIONS:
                refused = dict.fromkeys(nodes, next(iter(refused.values())))
            return PartitionedFunction(piece, host, declared, True, refused, depth + 1)

        self._unit = cache(partial(CompilationUnit, piece, host.context, host.options))
        self.planner = CompilationPlanner(nodes, host.policy, self._unit, declared, split, has_run)
        self.inline_cache = self.planner.code.inline_cache
        self.observer: Profiler | None = None

    @cached_property
    def _interpret(self) -> Interpreter:
        return Interpreter(self._piece.function, self._host.context)

    def run(self, *arguments: Array) -> list[Array]:
        guard: list[Hashable] = []  # All that exact code assumes. `Executable.call` builds the same.
        for x in arguments:
            guard += x.dtype, x.shape
        if not self.is_guarded_by_shapes_alone:
            for k in self._fixed:
                if arguments[k].size <= MAX_FOLDED_SIZE:
                    guard.append(arguments[k].tobytes())
            for k in self._handles:
                guard.append(variable_in(arguments[k]))
        key = tuple(guard)
        if (code := self.inline_cache.get(key)) is not None and not self.observer:
            try:
                if (results := code.run(arguments)) is not None:
                    return results
            except MemoryError:
                pass
        return self._run_uncached(key, arguments)

    def _run_uncached(self, key: Hashable, arguments: Sequence[Array]) -> list[Array]:
        planner, split = self.planner, None
        if planner.splits and (parts := planner.split_for(EVERY_CALL)):
            return parts.run(*arguments)
        planner.take_finished_code()
        cached = self.inline_cache.pop(key, None)
        # This call's time stands for the untimed ones before it too.
        calls = 1 + (cached.calls if isinstance(cached, InterimCall) else 0)
        call = CallShapes.of(
            arguments, self._fixed, tuple([variable_in(arguments[k]) for k in self._handles])
        )
        if (results := self._run_native(key, call, arguments, calls)) is not None:
            return results
        is_served = planner.code.serves(key, call)
        if not (is_served or (split := planner.split_for(key))):
            planner.note_lack_of_code(key, call, arguments)
            if (results := self._run_native(key, call, arguments, 1)) is not None:
                return results
            is_served, split = planner.code.serves(key, call), planner.split_for(key)
        start = time.perf_counter()
        split = None if is_served else split or planner.split_for(call.form)
        if self.observer and not split:
            self.observer.interpreting(self._reason_to_interpret(is_served))
        run = split.run if split else self._interpret
        results = _LaidOut(run).run(arguments) if self._policy.is_patient else run(*arguments)
        seconds = time.perf_counter() - start
        if is_served:
            planner.note_declined_run(partial(measuring_nodes, self._piece.function, self._fixed))
        else:
            planner.note_run_without_code(key, call, calls * seconds)
            if not split and (untimed := self._policy.untimed_runs(planner.hotness, seconds)):
                self.inline_cache.put(key, InterimCall(_LaidOut(run), most=untimed))
        return results

    def _reason_to_interpret(self, is_served: bool) -> str:
        if is_served:
            return "native code declined the call: a check in it failed, or memory was short"
        if failure := self._unit().why_not_general:
            return f"these shapes have no native code, and a general program was refused: {failure}"
        return "these shapes have no native code yet"

    def _run_native(
        self, key: Hashable, call: CallShapes, arguments: Sequence[Array], calls: int
    ) -> list[Array] | None:
        planner = self.planner
        for code, lengths in planner.code.candidates(key, call):
            start = time.perf_counter()
            try:
                times = self.observer.native(self, code) if self.observer else None
                results = code.run(arguments, times, lengths)
            except MemoryError as error:  # The interpreter needs no packed weights.
                self._policy.reason_to_interpret(error)
                return None
            if results is not None:
                planner.hotness.has_answered = True
                if code.specification.is_stand_in:
                    planner.note_stand_in_run(key, call, arguments, code)
                    return results
                planner.code.remember(key, code, lengths)
                if lengths:
                    planner.note_general_run(key, call, arguments, calls * (time.perf_counter() - start))
                return results
            if code.is_stale:
                planner.note_stale_code(key, code)
            elif code.loaded.serves(lengths):
                break
        return None
