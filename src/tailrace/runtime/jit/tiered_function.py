"""A prepared function that starts in the interpreter and moves to native code."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, repeat
from typing import TYPE_CHECKING

from tailrace.compiler import backend_for
from tailrace.compiler.backend import CompileOptions, checked_precision, default_precision
from tailrace.core import shapes
from tailrace.core.dtypes import Array
from tailrace.core.errors import UnimplementedError
from tailrace.core.process import extras
from tailrace.core.process.collector import pausing_collections, put_off_full_collection
from tailrace.core.process.with_blocks import call_with
from tailrace.core.resources import KernelContext
from tailrace.core.static import Static
from tailrace.graph.nodes import Function
from tailrace.runtime.interpreter import Callee, Interpreter
from tailrace.runtime.jit.rehearsal import Rehearsal
from tailrace.runtime.jit.tiering import Purpose, TieringPolicy, default_policy, purpose, updates_state

if TYPE_CHECKING:
    from concurrent.futures import Future

    from tailrace.runtime.jit.regions import PartitionedFunction

_RULES = "tailrace.compiler.lowering"
_NODES_PARTITIONED_AT_ONCE = 200
_TINY_JOB = 1 << 14  # elements of inputs and variables


class TieredFunction:
    """`run` takes an array for each parameter, which it trusts to suit, and returns one for each result."""

    def __init__(
        self,
        function: Function,
        context: "GraphContext",
        policy: TieringPolicy | None = None,
        fixed: Sequence[int] = (),
        declared: Sequence[shapes.Shape] = (),
    ) -> None:
        """Code may be specialised for the values of the `fixed` parameters, such as axes.

        `declared` has what the signature says of the first parameters' shapes.
        """
        self.function, self.context = function, context
        self.is_nested = False
        self.partitioned: PartitionedFunction | None = None
        self.run: Callable[..., list[Array]] = self._warm_up
        self._policy, self._fixed = policy or context.policy, list(fixed)
        self._declared, self._seconds = declared, 0.0
        self._rehearsal: Rehearsal | None = None  # Only a whole call can be one.
        self._partitioning: Future[object] | None = None

    @property
    def is_one_program(self) -> bool:
        """Whether all of it has been compiled, for some shapes."""
        region = self.partitioned and self.partitioned.only_region
        return bool(region and not region.planner.code.is_empty)

    @cached_property
    def _interpret(self) -> Interpreter:
        return Interpreter(self.function, self.context)

    def _warm_up(self, *arguments: Array) -> list[Array]:
        """The first calls."""
        if not (rehearsal := self._rehearsal):
            return self._run_early_call(arguments, is_rehearsal=False)
        is_rehearsal = rehearsal.continues(arguments) and not self._trains_on_little(arguments)
        results = self._run_early_call(arguments, is_rehearsal)
        if rehearsal.may_continue:
            rehearsal.note_end_of_call()
        return results

    def _run_early_call(self, arguments: Sequence[Array], is_rehearsal: bool) -> list[Array]:
        if self.partitioned or not self._policy.compiles or self._may_partition(arguments, is_rehearsal):
            run = self._partition() if _can_compile(self._policy) else self._interpret
            if is_rehearsal:
                return call_with(purpose, max(purpose.get(), Purpose.REHEARSAL), run, *arguments)
            if not (self._rehearsal and self._rehearsal.may_continue):
                self.run = run
            return run(*arguments)
        start = time.perf_counter()
        try:
            return self._interpret(*arguments)
        finally:
            self._seconds += time.perf_counter() - start

    @pausing_collections
    def _partition(self) -> Callable[..., list[Array]]:
        import_rules()
        extras.import_module("tailrace.runtime.jit.regions")
        from tailrace.runtime.jit.partition import Piece
        from tailrace.runtime.jit.regions import Host, PartitionedFunction

        pairs = zip(self.function.params, chain(self._declared, repeat(None)), strict=False)
        declared = [Static(x.dtype, shape) for x, shape in pairs]
        host = Host(self.context, self._policy, self.context.compile_options(), self.context.promote)
        partitioned = self.partitioned or PartitionedFunction(
            Piece(self.function, self._fixed), host, declared.copy, has_run=self._seconds > 0
        )
        self.partitioned = self.partitioned or partitioned  # Another thread may have been quicker.
        vars(self).pop("_interpret", None)
        return self.partitioned.run

    def _may_partition(self, arguments: Sequence[Array], is_rehearsal: bool) -> bool:
        """Whether this call should. If it would take long, only a first call waits for it."""
        if not (self._partitioning or self._is_warm(arguments)):
            return False
        is_quick = _RULES in sys.modules and len(self.function.nodes) <= _NODES_PARTITIONED_AT_ONCE
        may_wait = is_rehearsal or self._policy.waits or not self._seconds
        if may_wait or (is_quick and not self._partitioning) or not _can_compile(self._policy):
            return True
        from tailrace.core.process import background

        self._partitioning = self._partitioning or background.start(self._partition)
        return background.has_ended(self._partitioning)  # If it failed or was cancelled, the call tries.

    def _is_warm(self, arguments: Sequence[Array]) -> bool:
        if self.is_nested:
            return self._policy.should_partition_nested(self._seconds, len(self.function.nodes))
        return self._policy.should_partition(self._seconds, lambda: self._count_elements(arguments))

    def _trains_on_little(self, arguments: Sequence[Array]) -> bool:
        """Each step then takes the same inputs, since all the data is one batch. It may well end soon."""
        return updates_state(self.function.nodes) and self._count_elements(arguments) < _TINY_JOB

    def _count_elements(self, arguments: Sequence[Array]) -> int:
        held = (
            node.op.infer(node.attrs, [])
            for node in self.function.nodes
            if not node.inputs and not node.functions
        )
        return sum(x.size for x in arguments) + sum(
            shapes.size((x.content or x).shape) or 0 for xs in held for x in xs
        )


def import_rules() -> None:
    """Before any module of that package, or Ctrl-C or another thread's import could leave it incomplete."""
    if _RULES not in sys.modules:
        put_off_full_collection()
    extras.import_module(_RULES)


def _can_compile(policy: TieringPolicy) -> bool:
    if not policy.compiles:
        return False
    if not (is_supported := backend_for().supports_host()) and policy.is_forced:
        raise UnimplementedError("the compiler has no back end for this platform", fix="unset TAILRACE_JIT")
    return is_supported


class GraphContext(KernelContext):
    """What the kernels of a graph run in. It holds the bodies of their loops and branches."""

    def __init__(self, sharing: KernelContext | None = None, precision: str | None = None) -> None:
        super().__init__()
        if sharing:
            self.resources, self.files = sharing.resources, sharing.files
        self.policy = default_policy()
        self.precision = default_precision() if precision is None else checked_precision(precision)
        self.options: CompileOptions | None = None  # None stands for the back end's defaults.
        self.bodies: dict[Function, TieredFunction] = {}

    def compile_options(self) -> CompileOptions:
        return self.options or replace(backend_for().default_options(), precision=self.precision)

    def function(self, function: Function) -> Callee:
        body = self._body(function)
        return lambda *arguments: body.run(*arguments)

    def promote(self, function: Function) -> None:
        """Its loop or branch stays with the interpreter, so it need not wait to be compiled with that."""
        self._body(function).is_nested = False

    def _body(self, function: Function) -> TieredFunction:
        if (body := self.bodies.get(function)) is None:
            body = TieredFunction(function, self)
            body.is_nested = True
        return self.bodies.setdefault(function, body)
