"""Choose a region's next program from the calls that it has had, and see that program into its table of code.

One program is on its way at a time. Unless the policy has the call wait, it is found or compiled, loaded and
packed in the background, and a later call only has to add it to the table.
"""

import math
import sys
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeAlias, TypeVar

from tailrace.compiler.ir.program import Program
from tailrace.compiler.passes.specialize import NotCompilableError
from tailrace.core.caches import BoundedCache
from tailrace.core.cancellation import run_to_the_end
from tailrace.core.dtypes import Array
from tailrace.core.process import background
from tailrace.core.process.locks import holding, new_lock
from tailrace.core.static import Static
from tailrace.graph.nodes import Node
from tailrace.runtime.jit.code_table import CodeTable
from tailrace.runtime.jit.compilation_unit import CompilationUnit, Request
from tailrace.runtime.jit.compiled_region import CompiledRegion
from tailrace.runtime.jit.program_store import Specification
from tailrace.runtime.jit.shape_patterns import CallShapes, ShapePattern, declared_patterns, observed_pattern
from tailrace.runtime.jit.tiering import Hotness, Purpose, TieringPolicy, purpose

if TYPE_CHECKING:
    from concurrent.futures import Future

EVERY_CALL = "every call"  # a key of `splits`
_MOST_RECENT_CALLS = 32
_MOST_SPLITS_KEPT = 64
_MOST_ATTEMPTS_KEPT = 256

_Split = TypeVar("_Split")
_Packed: TypeAlias = tuple[CompiledRegion, int]  # with the bytes that it holds


class _Job(NamedTuple):
    key: Hashable  # the guard of the call that made it due
    request: Request
    is_observed: bool = False  # Its pattern assumes only what calls that succeeded have shown.
    is_refinement: bool = False  # General code serves the call already.
    replaces: CompiledRegion | None = None  # a stand-in


class _Failure(NamedTuple, Generic[_Split]):
    split: _Split | None  # what is to run the job's calls instead, if no other program may
    retry_at: float


class CompilationPlanner(Generic[_Split]):
    def __init__(
        self,
        nodes: Sequence[Node],
        policy: TieringPolicy,
        new_unit: Callable[[], CompilationUnit],
        declared: Callable[[], Sequence[Static]],
        split: Callable[[Mapping[Node, str]], _Split],
        has_run: bool,
    ) -> None:
        """`declared` tells of the parameters. `split` gives what runs the region without some nodes."""
        self._nodes, self._policy, self._new_unit = nodes, policy, new_unit
        self._declared, self._split = declared, split
        self.hotness = Hotness(nodes, has_run)
        self.code = CodeTable(self.hotness.seconds_lost)
        # By guard or by form of call, with the time at which to try the whole region again.
        self.splits = BoundedCache[Hashable, tuple[_Split, float]](_MOST_SPLITS_KEPT)
        self._unserved = BoundedCache[CallShapes, None](_MOST_RECENT_CALLS)  # They succeeded with no code.
        self._sought = BoundedCache[Hashable, None](_MOST_ATTEMPTS_KEPT)  # forms, on disk
        self._compiled = BoundedCache[Hashable, None](_MOST_ATTEMPTS_KEPT)  # patterns, with their samples
        # The structures of patterns, and the guards for which general code is not to be refined.
        self._failed = BoundedCache[Hashable, None](_MOST_ATTEMPTS_KEPT)
        self._pending: tuple[_Job, Future[_Packed | _Failure[_Split] | None]] | None = None
        self._lock = new_lock()

    @cached_property
    def _unit(self) -> CompilationUnit:
        return self._new_unit()

    def compile(
        self,
        wanted: Specification,
        show: Callable[[str, str], None] | None = None,
        *,
        in_helper: bool = False,
    ) -> Program:
        start, modules = time.perf_counter(), len(sys.modules)
        program = self._unit.compile(wanted, show, in_helper=in_helper)
        # Importing parts of the compiler takes ten times as long as compiling one op, and is not repeated.
        if not (self._policy.is_patient and len(sys.modules) > modules):
            self.hotness.compile_seconds = time.perf_counter() - start
        self.hotness.compilations += 1
        return program

    def take_finished_code(self) -> None:
        if (pending := self._pending) and background.has_ended(pending[1]):
            self._exclusively(self._collect)

    def split_for(self, key: Hashable) -> _Split | None:
        if (entry := self.splits.get(key)) and time.monotonic() > entry[1]:
            self.splits.pop(key, None)
            self.hotness.is_hot = True
        return entry[0] if entry else None

    def note_lack_of_code(self, key: Hashable, call: CallShapes, values: Sequence[Array]) -> None:
        """Before a call that no code serves. There may be some afterwards."""
        if self._policy.waits or not self._pending:
            self._exclusively(self._provide, key, call, values)

    def note_run_without_code(self, key: Hashable, call: CallShapes, seconds: float) -> None:
        self.hotness.note_run(key, seconds, was_general=False)
        self._unserved.put(call, None)

    def note_general_run(
        self, key: Hashable, call: CallShapes, values: Sequence[Array], seconds: float
    ) -> None:
        self.hotness.note_run(key, seconds, was_general=True)
        is_open = not (self._pending or key in self._failed)
        if is_open and self._policy.should_specialize(self.hotness, key, is_served=True):
            self._exclusively(self._refine, key, call, values)

    def note_declined_run(self, measurers: Callable[[], Sequence[Node]]) -> None:
        """The call was valid. Code that declines all such calls assumes too much of what it measures."""
        self.hotness.declined_runs += 1
        if self._policy.should_stop_measuring(self.hotness) and (nodes := measurers()):
            refused = dict.fromkeys(nodes, "its shape depends on the data")
            self.splits.put(EVERY_CALL, (self._split(refused), math.inf))

    def note_stand_in_run(
        self, key: Hashable, call: CallShapes, values: Sequence[Array], code: CompiledRegion
    ) -> None:
        if self.hotness.has_run and not self._pending and purpose.get() is not Purpose.WARM_UP:
            self._exclusively(self._replace, key, call, values, code)
        self.hotness.has_run = True

    def note_stale_code(self, key: Hashable, code: CompiledRegion) -> None:
        self.code.discard(key, code)
        if code.specification.pattern:
            for attempts in (self._sought, self._compiled, self._failed):
                attempts.clear()
            self.hotness.note_stale_general_code()

    def _exclusively(self, run: Callable[..., None], *arguments: object) -> None:
        """Other threads seldom wait for this one: whatever code there is answers them meanwhile."""
        try:
            holding([self._lock], run, *arguments, wait=self._policy.compiles_ahead)
        except MemoryError as error:  # Even for partitioning the region again.
            self._policy.reason_to_interpret(error)

    def _provide(self, key: Hashable, call: CallShapes, values: Sequence[Array]) -> None:
        policy, hotness = self._policy, self.hotness
        if policy.waits:
            self._collect()
        # Loading and packing take long too, so only the first call does it unasked.
        may_load = policy.takes_any_stored_code and (policy.waits or not hotness.has_run)
        if may_load and key not in hotness.seconds_lost:
            self._seek_on_disk(key, call, values)
        while not (self._pending or key in self.splits or self.code.serves(key, call)):
            pattern, is_observed = self._next_pattern(call)
            is_due = pattern or policy.should_specialize(hotness, key, is_served=False)
            hotness.is_hot = False
            if not is_due or (request := self._unit.request(values, call)) is None:
                return
            self._start(_Job(key, request.following(pattern), is_observed))
            if pattern is None:
                return

    def _refine(self, key: Hashable, call: CallShapes, values: Sequence[Array]) -> None:
        if not self._pending and (request := self._unit.request(values, call)):
            self._start(_Job(key, request, is_refinement=True))

    def _replace(
        self, key: Hashable, call: CallShapes, values: Sequence[Array], code: CompiledRegion
    ) -> None:
        if (
            not self._pending
            and code.specification.is_stand_in
            and (request := self._unit.request(values, call))
        ):
            self._start(_Job(key, request.following(code.specification.pattern), replaces=code))

    def _seek_on_disk(self, key: Hashable, call: CallShapes, values: Sequence[Array]) -> None:
        takes_general = call.form not in self._sought or self._policy.compiles_ahead
        self._sought.put(call.form, None)

        def find() -> _Packed | None:
            code = self._unit.stored(job.request, True, takes_general, self._policy.takes_stand_ins)
            return self._packed(code) if code else None

        if not self.code.serves(key, call) and (request := self._unit.request(values, call)):
            self._finish(job := _Job(key, request), self._attempt(job, find))

    def _next_pattern(self, call: CallShapes) -> tuple[ShapePattern | None, bool]:
        """Also whether it is observed."""
        for pattern, is_observed in self._patterns_due(call):
            attempt = call.form, pattern.structure
            if attempt not in self._failed and (attempt, *pattern.samples) not in self._compiled:
                return pattern, is_observed
        return None, False

    def _patterns_due(self, call: CallShapes) -> Iterator[tuple[ShapePattern, bool]]:
        if call.form in self.splits:
            return
        alike = [other for other in list(self._unserved) if other.form == call.form]
        if self._policy.should_take_open_lengths(self.hotness):
            patterns = list(declared_patterns([*alike, call], call.open_lengths(self._declared())))
            if patterns and self.code.has_general(call.form):  # The model may branch on its lengths.
                yield patterns[0]._replace(predicts_outcomes=False), False
            for pattern in patterns:
                yield pattern, False
        if self._policy.should_generalize(self.hotness, len(alike)) and (found := observed_pattern(alike)):
            yield found, True

    def _start(self, job: _Job) -> None:
        if not (waits := self._policy.waits) or self._policy.waits_for_helper:
            future = background.start(partial(self._attempt, job, partial(self._build, job, in_helper=True)))
            if not future.cancelled():
                self._pending = job, future
                if waits:
                    self._collect()
                return
        self._finish(job, self._attempt(job, partial(self._build, job, in_helper=False)))

    def _build(self, job: _Job, *, in_helper: bool) -> _Packed:
        takes_stored = self._policy.takes_any_stored_code and not (job.is_refinement or job.replaces)
        takes_exact = job.request.wanted.pattern is None
        code = self._unit.stored(job.request, takes_exact, True, in_helper) if takes_stored else None
        code = code or self._unit.built(job.request, partial(self.compile, in_helper=in_helper))
        return self._packed(code)

    def _packed(self, code: CompiledRegion) -> _Packed:
        try:
            return code, code.pack()
        except MemoryError as error:  # Each call tries again, so the code is worth keeping.
            self._policy.reason_to_interpret(error)
            return code, 0

    def _collect(self) -> None:
        """It waits for the job."""
        if self._pending:
            job, future = self._pending
            background.has_ended(future, wait=True)
            self._pending = None
            if not future.cancelled():  # In a forked child, it is started again when it is next due.
                self._finish(job, future.result())

    def _attempt(self, job: _Job, build: Callable[[], _Packed | None]) -> _Packed | _Failure[_Split] | None:
        """All of a job's slow work. It changes nothing that calls read."""
        try:
            return run_to_the_end(build)  # Otherwise one cancelled call would leave the region without code.
        except NotCompilableError as error:
            refused, retry_at, is_refusal = {error.node: error.reason}, math.inf, True
        except Exception as error:
            refused = dict.fromkeys(self._nodes, self._policy.reason_to_interpret(error))
            retry_at, is_refusal = self._policy.retry_at(error), False
        # Only now has the error let go of the compiler's memory.
        is_served = job.replaces or job.is_refinement
        is_last = job.request.wanted.pattern is None or (is_refusal and job.is_observed)
        return _Failure(self._split(refused) if is_last and not is_served else None, retry_at)

    def _finish(self, job: _Job, outcome: _Packed | _Failure[_Split] | None) -> None:
        form, pattern = job.request.call.form, job.request.wanted.pattern
        if not isinstance(outcome, _Failure):
            if outcome:
                self._add(job, *outcome)
            return
        if outcome.split:
            self.splits.put(form if pattern else job.key, (outcome.split, outcome.retry_at))
        if job.replaces:  # It stays for good.
            job.replaces.specification = job.replaces.specification._replace(is_stand_in=False)
        elif job.is_refinement:
            self._failed.put(job.key, None)
        elif pattern:  # Programs for other patterns, or for exact shapes, may still compile.
            self.hotness.note_generalization(has_code=False)
            if outcome.retry_at == math.inf:
                self._failed.put((form, pattern.structure), None)

    def _add(self, job: _Job, code: CompiledRegion, nbytes: int) -> None:
        form = job.request.call.form
        if job.replaces:
            self.code.discard(job.key, job.replaces)
        if code.specification.pattern is None:
            self.code.add_exact(job.key, code, nbytes)
            return
        self.code.add_general(form, code)
        for call in list(self._unserved):
            if call.form == form and code.loaded.serves(call.numbers):
                self._unserved.pop(call, None)
        if pattern := job.request.wanted.pattern:
            self._compiled.put(((form, pattern.structure), *pattern.samples), None)
            self.hotness.note_generalization(has_code=True)
