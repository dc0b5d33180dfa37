"""Run a function's regions as native code, compiled for each set of shapes that recurs.

A region is interpreted the first time that it meets some shapes and compiled the second. When
shapes keep changing, it is compiled once for all of them, and then for one only if that is very common.
A huge region waits until interpreting has cost as much as compiling would.
"""

import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tailrace.compiler import backend_for, cache
from tailrace.compiler.ir.program import Argument, Program
from tailrace.compiler.lowering.rules import held_type
from tailrace.compiler.passes.specialize import NotCompilableError
from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.core.opdef import OpRole
from tailrace.core.process.locks import holding, new_lock
from tailrace.core.resources import VariableState
from tailrace.core.static import MAX_FOLDED_SIZE, Static
from tailrace.graph.nodes import Function, Node
from tailrace.ops.state.variables import variable_named_by
from tailrace.runtime.interpreter import Interpreter
from tailrace.runtime.jit import fallback
from tailrace.runtime.jit.partition import Partition, Piece, partition
from tailrace.runtime.jit.shape_patterns import Outline, Pattern
from tailrace.runtime.jit.shortcut import Shortcut
from tailrace.runtime.jit.tier_assignment import written_handles

if TYPE_CHECKING:
    from tailrace.runtime.jit.executable import GraphContext
    from tailrace.runtime.jit.general import General
    from tailrace.runtime.jit.native import Native

_MOST_FLOATS_IN_CODE = 16  # Larger constants are weights. Integers up to MAX_FOLDED_SIZE may be shapes.
_EAGER_VARIANTS = 4
_MOST_EAGER_NODES = 20_000
_COMPILE_SECONDS_PER_NODE = 0.002
_MOST_VARIANTS = 64
_VARIANT_BYTES = 1 << 30
_MOST_SIGHTINGS = 4096
_MOST_RESPLITS = 32
_SECONDS_BEFORE_TRYING_AGAIN = 60
_FEWEST_SHAPES = 4
_MOST_OUTLINES = 32
_MOST_GENERALIZATIONS = 6
_SHARE_BEFORE_GENERALIZING = 0.05
_GAIN_OF_EXACT_SHAPES = 0.1  # over a program for many


def _variable(handle: Array) -> VariableState | None:
    return item if handle.size == 1 and isinstance(item := handle.item(), VariableState) else None


class Split:
    """A function as its regions, with the interpreter running whatever lies between them."""

    def __init__(
        self,
        piece: Piece,
        context: "GraphContext",
        has_run: bool,
        refused: Mapping[Node, str],
        depth: int = 0,
    ) -> None:
        """`has_run` says that the function has been interpreted, so that its next call compiles."""
        try:
            parts = partition(piece, refused)
        except Exception as error:
            reason = fallback.reason_to_interpret(error, context.mode)
            parts = Partition(piece.function, {}, dict.fromkeys(piece.function.nodes, reason))
        regions = {node: Region(inner, context, has_run, depth) for node, inner in parts.pieces.items()}
        self.regions, self.interpreted = list(regions.values()), parts.interpreted
        self.run: Callable[..., list[Array]]
        self.expiry = 0.0  # If set, when compiling is worth another try.
        self.whole: Region | None = None  # if one region is all of it
        outer = parts.outer
        whole = next(iter(regions)) if len(outer.nodes) == len(regions) == 1 else None
        if whole and whole.inputs == list(outer.params) and whole.outputs == list(outer.results):
            self.whole = regions[whole]
            self.run = self.whole.run
        else:
            self.run = Interpreter(outer, context, {node: region.run for node, region in regions.items()})


class Region:
    def __init__(
        self, piece: Piece, context: "GraphContext", has_run: bool, depth: int, is_patient: bool = False
    ) -> None:
        """A patient region compiles nothing until interpreting has cost as much."""
        self.function, self._fixed = piece.function, piece.fixed
        self._piece, self._context, self._depth = piece, context, depth
        self._handles = [k for k, x in enumerate(self.function.params) if x.dtype is dtypes.resource]
        self._is_patient = is_patient
        self._is_plain = not self._fixed and not self._handles
        self.variants: dict[Hashable, Native | Split] = {}
        size = len(self.function.nodes)
        self._eager_variants = _EAGER_VARIANTS if size <= _MOST_EAGER_NODES and not is_patient else 0
        self._is_overdue = has_run and self._eager_variants > 0
        self._seconds: dict[Hashable, float] = {}  # spent interpreting each key
        self._compile_seconds = max(size, 5) * _COMPILE_SECONDS_PER_NODE  # A guess, until it is measured.
        self._compilations = 0
        self._generals: list[General] = []  # for many shapes each, the newest first
        self._outlines: deque[Outline] = deque(maxlen=_MOST_OUTLINES)
        self._seconds_on_new_shapes, self._attempts = 0.0, 0
        self._volatile: set[VariableState] = set()
        self._lock = new_lock()
        # A profiler sets this to be told of each native call and to time its steps.
        self.observer: Callable[[Region, Native], Array] | None = None

    @cached_property
    def _interpret(self) -> Callable[..., list[Array]]:
        return Interpreter(self.function, self._context.reluctant())

    @cached_property
    def _captures(self) -> dict[Node, Array | VariableState]:
        """Variables and large constants, which become arguments."""
        captures: dict[Node, Array | VariableState] = {}
        for node in self.function.nodes:
            if node.role is OpRole.VARIABLE:
                captures[node] = variable_named_by(node.op, node.attrs, self._context)
            elif node.op_name == "Const":
                value = node.attrs["value"]
                if node.dtypes[0] is dtypes.resource and (state := _variable(value)):
                    captures[node] = state
                elif value.size > (_MOST_FLOATS_IN_CODE if node.dtypes[0].is_floating else MAX_FOLDED_SIZE):
                    captures[node] = value
        return captures

    @cached_property
    def closed(self) -> Function:
        """The function that is compiled: its captures are parameters too."""
        function = self.function
        params = [*function.params, *(node.outputs[0] for node in self._captures)]
        return Function(function.name, params, function.results, function.targets)

    @cached_property
    def _written(self) -> list[int]:
        """The positions of the variables that it changes."""
        written = set(written_handles(self.function))
        return [k for k, param in enumerate(self.closed.params) if param in written]

    def _with_new_values(self, arguments: Sequence[Argument]) -> Function:
        """After its results, it gives the last value of each variable that it changes."""
        closed, results = self.closed, list(self.closed.results)
        for k in self._written:
            attrs = {"dtype": held_type(arguments[k].static)}
            results += Node("new_value", "ReadVariableOp", [closed.params[k]], attrs, closed.targets).outputs
        return Function(closed.name, closed.params, results, closed.targets)

    @cached_property
    def _fingerprint(self) -> str:
        return cache.fingerprint(self.closed)

    def run(self, *arguments: Array) -> list[Array]:
        key: tuple[Hashable, ...] = tuple([x.shape for x in arguments])
        if not self._is_plain:
            key += tuple(
                [arguments[k].tobytes() for k in self._fixed if arguments[k].size <= MAX_FOLDED_SIZE]
            )
            key += tuple([_variable(arguments[k]) for k in self._handles])
        variant = self.variants.get(key) or self._new_variant(key, arguments)
        if isinstance(variant, Split):
            if variant.expiry and time.monotonic() > variant.expiry:
                self.variants.pop(key, None)
                self._is_overdue = True
            return variant.run(*arguments)
        if variant is not None:
            try:
                results = variant(arguments, self.observer and self.observer(self, variant))
                if results is not None:
                    return results
            except MemoryError as error:  # The interpreter needs no packed weights.
                fallback.reason_to_interpret(error, self._context.mode)
            if variant.is_stale:
                self.variants.pop(key, None)
        start = time.perf_counter()
        if self._generals and (results := self._run_general(key, arguments)) is not None:
            seconds = (time.perf_counter() - start) * _GAIN_OF_EXACT_SHAPES
        else:
            results = self._interpret(*arguments)
            if self._is_patient:  # A view would put its cost off, and so never seem worth compiling.
                results = [np.asarray(x, order="C") for x in results]
            seconds = time.perf_counter() - start
            if key not in self._seconds and self._attempts < _MOST_GENERALIZATIONS:
                self._note_new_shapes(arguments, seconds)
        if len(self._seconds) >= _MOST_SIGHTINGS:
            self._seconds.clear()
        self._seconds[key] = self._seconds.get(key, 0.0) + seconds
        return results

    def shortcut(self, keys: Sequence[Hashable], arguments: Sequence[Array]) -> Shortcut | None:
        """For further calls like this one, if it has code for just these shapes."""
        variant = self.variants.get(tuple([x.shape for x in arguments])) if self._is_plain else None
        return (
            None
            if variant is None or isinstance(variant, Split)
            else Shortcut(keys, arguments, self, variant)
        )

    def _run_general(self, key: Hashable, arguments: Sequence[Array]) -> list[Array] | None:
        for general in self._generals:
            native = general.native
            try:
                if layout := general.layouts.get(key) or general.layout(key, self._outline(arguments)):
                    results = native(arguments, self.observer and self.observer(self, native), layout)
                    if native.is_stale:
                        self._generals, self._attempts = [], 0
                    return results
            except (MemoryError, ArithmeticError) as error:  # Lengths may be too large for its tables.
                fallback.reason_to_interpret(error, self._context.mode)
        return None

    def _outline(self, values: Sequence[Array]) -> Outline:
        return Outline.of(values, self._fixed, tuple(_variable(values[k]) for k in self._handles))

    def _note_new_shapes(self, values: Sequence[Array], seconds: float) -> None:
        """Compile for all shapes, once meeting new ones has cost a fair part of what that will."""
        self._outlines.append(outline := self._outline(values))
        self._seconds_on_new_shapes += seconds
        alike = [other for other in list(self._outlines) if other.form == outline.form]
        share = 1 if self._is_patient else _SHARE_BEFORE_GENERALIZING
        is_due = len(alike) >= _FEWEST_SHAPES and self._seconds_on_new_shapes >= share * self._compile_seconds
        if is_due:
            holding([self._lock], self._add_general, values, alike, wait=False)

    def _add_general(self, values: Sequence[Array], calls: Sequence[Outline]) -> None:
        self._attempts += 1
        try:
            if general := self._generalize(values, calls):
                self._generals = [general, *self._generals[:1]]
        except Exception as error:  # Programs for single shapes may still compile.
            fallback.reason_to_interpret(error, self._context.mode)
        # Each further attempt must be paid for in full.
        self._seconds_on_new_shapes = -self._compile_seconds * (self._attempts - 1)

    def _generalize(self, values: Sequence[Array], calls: Sequence[Outline]) -> "General | None":
        from tailrace.runtime.jit.general import General
        from tailrace.runtime.jit.native import Native

        sources = self._sources(values)
        concrete, pattern = self._describe(values, sources), Pattern.of(calls)
        if concrete is None or pattern is None:
            return None
        arguments = pattern.arguments(concrete, len(values))
        try:
            program = self.compile(arguments)
        except NotCompilableError:
            return None
        return General(pattern, Native(program, arguments, sources, self._volatile, self._written))

    def _sources(self, values: Sequence[Array]) -> list[Array | VariableState | None]:
        passed = [_variable(x) if k in self._handles else None for k, x in enumerate(values)]
        return [*passed, *self._captures.values()]

    def _new_variant(self, key: Hashable, values: Sequence[Array]) -> "Native | Split | None":
        seconds = self._seconds.get(key)
        always = self._context.mode == "always"
        threshold = (
            0.0 if self._compilations < self._eager_variants and not self._generals else self._compile_seconds
        )
        is_due = always or self._is_overdue or (seconds is not None and seconds >= threshold)
        self._is_overdue = False
        # Other threads are not kept waiting for a compilation; the interpreter answers them meanwhile.
        may_be_cached = seconds is None and not self._generals
        if is_due or may_be_cached:
            try:
                holding([self._lock], self._add_variant, key, values, is_due, wait=always)
            except MemoryError as error:  # Even for splitting the region again.
                fallback.reason_to_interpret(error, self._context.mode)
        return self.variants.get(key)

    def _add_variant(self, key: Hashable, values: Sequence[Array], may_compile: bool) -> None:
        variant: Native | Split | None = None
        refused: dict[Node, str] = {}
        expiry = 0.0
        try:
            variant = None if key in self.variants else self._build(values, may_compile)
        except NotCompilableError as error:
            nodes = [error.node] if self._depth < _MOST_RESPLITS else self.function.nodes
            refused = dict.fromkeys(nodes, error.reason)
        except Exception as error:
            reason = fallback.reason_to_interpret(error, self._context.mode)
            refused = dict.fromkeys(self.function.nodes, reason)
            expiry = time.monotonic() + _SECONDS_BEFORE_TRYING_AGAIN if fallback.may_pass(error) else 0.0
        if refused:  # Only now has the error let go of the compiler's memory.
            variant = Split(self._piece, self._context, True, refused, self._depth + 1)
            variant.expiry = expiry
        if variant:
            self._make_room()
            self.variants[key] = variant

    def _build(self, values: Sequence[Array], may_compile: bool) -> "Native | None":
        sources = self._sources(values)
        arguments = self._describe(values, sources)
        if arguments is None:
            return None
        options = backend_for().default_options()
        key = cache.key(self._fingerprint, arguments, options)
        program = cache.load(key, options)
        if program is None and may_compile:
            program = self.compile(arguments)
            cache.store(key, program)
        if program is None:
            return None
        from tailrace.runtime.jit.native import Native

        return Native(program, arguments, sources, self._volatile, self._written)

    def compile(
        self, arguments: Sequence[Argument], show: Callable[[str, str], None] | None = None
    ) -> Program:
        from tailrace.compiler.pipeline import compile_function

        backend = backend_for()
        backend.require_loading()
        start = time.perf_counter()
        program = compile_function(
            self._with_new_values(arguments), arguments, backend.default_options(), show
        )
        self._compile_seconds = time.perf_counter() - start
        self._compilations += 1
        return program

    def _describe(self, values: Sequence[Array], sources: Sequence[object]) -> list[Argument] | None:
        """None if a handle is not that of a variable with a value, which is the interpreter's to report."""
        arguments: list[Argument] = []
        firsts: dict[VariableState, int] = {}
        written = {source for k in self._written if isinstance(source := sources[k], VariableState)}
        for k, (param, source) in enumerate(zip(self.closed.params, sources, strict=True)):
            if param.dtype is dtypes.resource:
                if not isinstance(source, VariableState) or (held := source.value) is None:
                    return None
                static = Static(param.dtype, (), content=Static(source.dtype, held.shape))
                is_weight, first = (
                    source not in self._volatile and source not in written,
                    firsts.setdefault(source, k),
                )
                arguments.append(Argument(static, is_weight, None if first == k else first))
            elif k >= len(values):
                arguments.append(Argument(Static(param.dtype, param.node.attrs["value"].shape), True))
            else:
                is_fixed = k in self._fixed and values[k].size <= MAX_FOLDED_SIZE
                arguments.append(
                    Argument(
                        Static(param.dtype, values[k].shape, values[k].copy() if is_fixed else None), False
                    )
                )
        return arguments

    def _make_room(self) -> None:
        """Each variant has its own packed weights and arena, so the oldest go."""
        sizes = {key: getattr(variant, "nbytes", 0) for key, variant in list(self.variants.items())}
        while len(sizes) >= _MOST_VARIANTS or (len(sizes) > 1 and sum(sizes.values()) > _VARIANT_BYTES):
            oldest = next(iter(sizes))
            del sizes[oldest]
            self.variants.pop(oldest, None)
            self._seconds.pop(oldest, None)
