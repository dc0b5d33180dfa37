"""Where a call's time goes: each native kernel, each interpreted node, and the overhead between them."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from tailrace.compiler.ir.program import Action, Step
from tailrace.compiler.ir.step_times import StepTimes
from tailrace.core.dtypes import Array
from tailrace.core.opdef import Kernel
from tailrace.graph.nodes import Node
from tailrace.runtime.interpreter import Interpreter, observing
from tailrace.runtime.jit.compiled_region import CompiledRegion
from tailrace.runtime.jit.executable import Executable
from tailrace.runtime.jit.regions import PartitionedFunction, Region
from tailrace.runtime.jit.tiered_function import TieredFunction

# The clock that native code reads.
_now = (
    partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC)
    if hasattr(time, "CLOCK_MONOTONIC")
    else time.monotonic_ns
)


@dataclass
class KernelTime:
    step: Step
    runs: float  # per call, as is the time
    seconds: float
    is_general: bool  # Its step's counts of operations and bytes are then not those of these calls.


@dataclass
class NodeTime:
    node: Node
    reason: str  # why it was interpreted
    runs: float = 0
    seconds: float = 0  # For a loop or a branch, without the kernels and nodes inside it.


class Span(NamedTuple):
    """One run of a kernel or node, or a whole call. The times are nanoseconds."""

    start: int
    end: int
    tier: str  # "call", "native" or "interpreted"
    what: str
    node: str = ""
    reason: str = ""


@dataclass
class Profile:
    seconds: float = 0.0  # of a whole call, while being profiled
    programs: dict[CompiledRegion, Region] = field(default_factory=dict)
    kernels: list[KernelTime] = field(default_factory=list)
    nodes: list[NodeTime] = field(default_factory=list)  # those that the interpreter ran
    interpreted: dict[Node, str] = field(default_factory=dict)  # All that are left to it, with the reason.
    spans: list[Span] = field(default_factory=list)  # the earliest, in order

    @property
    def overhead_seconds(self) -> float:
        """Checking arguments, choosing programs, allocating results, and the profiling itself."""
        return self.seconds - sum(k.seconds for k in self.kernels) - sum(n.seconds for n in self.nodes)


def _partitions(function: TieredFunction) -> Iterator[PartitionedFunction]:
    """Those of the function, of its interpreted loops and branches, and of regions that were split again."""
    pending = [function.partitioned] if function.partitioned else []
    while pending:
        yield (parts := pending.pop())
        for body in (body for node in parts.interpreted for body in node.functions):
            if inner := function.context.bodies.get(body):
                yield from _partitions(inner)
        pending += [again for region in parts.regions for again, _ in region.planner.splits.values()]


class _Recorder:
    def __init__(self, partitions: list[PartitionedFunction], usual_reason: str, most_spans: int) -> None:
        self.result, self._usual_reason, self._most_spans = Profile(), usual_reason, most_spans
        # The interpreter between regions runs copies of the nodes, which have the same names.
        self._reasons = {
            parts.run: {(node.name, node.op_name): reason for node, reason in parts.interpreted.items()}
            for parts in partitions
        }
        self._programs: dict[CompiledRegion, StepTimes] = {}
        self._latest: StepTimes | None = None
        self._nodes: dict[Node, NodeTime] = {}
        self._accounted = 0  # the nanoseconds so far of kernels and nodes

    def native(self, region: Region, code: CompiledRegion) -> Array:
        self._settle()
        if code not in self._programs:
            self.result.programs[code] = region
            self._programs[code] = StepTimes(len(code.program.call), self._most_spans)
        self._latest = self._programs[code]
        return self._latest.words

    def interpreting(self, reason: str) -> None:
        self._usual_reason = reason

    def _settle(self) -> int:
        if self._latest:
            self._accounted += self._latest.take_total()
            self._latest = None
        return self._accounted

    def timed(self, interpreter: Interpreter, node: Node, kernel: Kernel) -> Kernel:
        own_reason = self._reasons.get(interpreter, {}).get((node.name, node.op_name))
        entry = self._nodes.setdefault(node, NodeTime(node, ""))

        def run(*inputs: Any) -> Any:
            entry.reason = reason = own_reason or self._usual_reason
            before, start = self._settle(), _now()
            result = kernel(*inputs)
            end = _now()
            entry.runs += 1
            entry.seconds += (end - start - (self._settle() - before)) / 1e9
            self._accounted = before + end - start
            self._note(start, end, "interpreted", node.shown_op, node.name, reason)
            return result

        return run

    def call(self, run: Callable[[], object]) -> None:
        start = _now()
        run()
        end = _now()
        self.result.seconds += (end - start) / 1e9
        self._note(start, end, "call", "call")

    def _note(self, start: int, *rest: Any) -> None:
        """Once there are enough, it keeps only the loops and the call that enclose the last."""
        spans = self.result.spans
        if len(spans) < self._most_spans or (spans and start <= spans[-1].start):
            spans.append(Span(start, *rest))

    def finish(self, calls: int) -> Profile:
        result, most = self.result, self._most_spans
        result.seconds /= calls
        result.nodes = [
            NodeTime(n.node, n.reason, n.runs / calls, n.seconds / calls)
            for n in self._nodes.values()
            if n.runs
        ]
        # Any of the records may have filled up first. From then on, the timeline would have gaps.
        horizon = result.spans[most - 1].end if 0 < most <= len(result.spans) else math.inf
        for code, times in self._programs.items():
            steps, is_general = code.program.call, code.specification.pattern is not None
            for step, (nanoseconds, runs) in zip(steps, times.by_step.tolist(), strict=True):
                if step.action == Action.RUN and runs:
                    result.kernels.append(
                        KernelTime(step, runs / calls, nanoseconds / calls / 1e9, is_general)
                    )
            for number, start, end in times.log.tolist():
                result.spans.append(Span(start, end, "native", steps[number].detail, steps[number].label))
            if 0 < most == len(times.log):
                horizon = min(horizon, result.spans[-1].end)
        spans = sorted((s for s in result.spans if s.start <= horizon), key=lambda s: (s.start, -s.end))
        result.spans = spans[:most]
        return result


def profile(
    executable: Executable,
    call: Callable[[], object],
    calls: int,
    most_spans: int = 0,
    before_each: Callable[[], object] = tuple,
) -> Profile:
    """`call` runs the executable, which should have been warmed up. `before_each` is not timed."""
    partitions = list(_partitions(executable))
    regions = [region for parts in partitions for region in parts.regions]
    compiles = executable.context.policy.compiles
    usual_reason = "the compiler has no back end for this platform" if compiles else "TAILRACE_JIT is never"
    if partitions:  # A constant or a handle has no tier of its own.
        usual_reason = "an interpreted op needs it"
    recorder = _Recorder(partitions, usual_reason, most_spans)
    try:
        for region in regions:
            region.observer = recorder
        executable.inline_cache = {}  # It would bypass the observer.
        with observing(recorder.timed):
            for _ in range(calls):
                before_each()
                recorder.call(call)
    finally:
        for region in regions:
            region.observer = None
    result = recorder.finish(calls)
    result.interpreted = {node: reason for parts in partitions for node, reason in parts.interpreted.items()}
    return result
