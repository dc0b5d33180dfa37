"""Where a call's time goes: each native kernel, and what is left to the interpreter."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from tailrace.compiler.ir.program import Action, Step
from tailrace.core.dtypes import Array
from tailrace.graph.nodes import Node
from tailrace.runtime.jit.compiled_region import CompiledRegion
from tailrace.runtime.jit.executable import Executable
from tailrace.runtime.jit.regions import PartitionedFunction, Region
from tailrace.runtime.jit.tiered_function import TieredFunction


@dataclass
class KernelTime:
    step: Step
    runs: float  # per call, as is the time
    seconds: float


@dataclass
class Profile:
    seconds: float = 0.0  # of a whole call, while being profiled
    programs: dict[CompiledRegion, Region] = field(default_factory=dict)
    kernels: list[KernelTime] = field(default_factory=list)
    interpreted: dict[Node, str] = field(default_factory=dict)  # with the reason


def _partitions(function: TieredFunction) -> Iterator[PartitionedFunction]:
    """Those of the function, of its interpreted loops and branches, and of regions that were split again."""
    pending = [function.partitioned] if function.partitioned else []
    while pending:
        yield (parts := pending.pop())
        for body in (body for node in parts.interpreted for body in node.functions):
            if inner := function.context.bodies.get(body):
                yield from _partitions(inner)
        pending += [again for region in parts.regions for again, _ in region.planner.splits.values()]


def profile(executable: Executable, call: Callable[[], object], calls: int) -> Profile:
    """`call` runs the executable, which should have been warmed up."""
    result = Profile()
    totals: dict[CompiledRegion, Array] = {}

    def observe(region: Region, native: CompiledRegion) -> Array:
        if native not in totals:
            result.programs[native] = region
            totals[native] = np.zeros((len(native.program.call), 2), np.int64)
        return totals[native]

    partitions = list(_partitions(executable))
    regions = [region for parts in partitions for region in parts.regions]
    for region in regions:
        region.observer = observe
    executable.inline_cache = {}  # It would bypass the observer.
    try:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        result.seconds = (time.perf_counter() - start) / calls
    finally:
        for region in regions:
            region.observer = None
    result.interpreted = {node: reason for parts in partitions for node, reason in parts.interpreted.items()}
    for native, times in totals.items():
        for step, (nanoseconds, runs) in zip(native.program.call, times.tolist(), strict=True):
            if step.action == Action.RUN and runs:
                result.kernels.append(KernelTime(step, runs / calls, nanoseconds / calls / 1e9))
    return result
