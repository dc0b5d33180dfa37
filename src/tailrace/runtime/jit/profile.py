"""Where a call's time goes: each native kernel, and what is left to the interpreter."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from tailrace.compiler.ir.program import Action, Step
from tailrace.core.dtypes import Array
from tailrace.graph.nodes import Node
from tailrace.runtime.jit.executable import Executable
from tailrace.runtime.jit.native import Native
from tailrace.runtime.jit.regions import Region, Split


@dataclass
class KernelTime:
    step: Step
    runs: float  # per call, as is the time
    seconds: float


@dataclass
class Profile:
    seconds: float = 0.0  # of a whole call, while being profiled
    programs: dict[Native, Region] = field(default_factory=dict)
    kernels: list[KernelTime] = field(default_factory=list)
    interpreted: dict[Node, str] = field(default_factory=dict)  # with the reason


def _splits(executable: Executable) -> Iterator[Split]:
    """Those of the function, of its interpreted loops and branches, and of regions that were split again."""
    pending = [executable.split] if executable.split else []
    while pending:
        split = pending.pop()
        yield split
        for node in split.interpreted:
            for function in node.functions:
                if inner := executable.context.executables.get(function):
                    yield from _splits(inner)
        pending += [v for region in split.regions for v in region.variants.values() if isinstance(v, Split)]


def profile(executable: Executable, call: Callable[[], object], calls: int) -> Profile:
    """`call` runs the executable, which should have been warmed up."""
    result = Profile()
    totals: dict[Native, Array] = {}

    def observe(region: Region, native: Native) -> Array:
        if native not in totals:
            result.programs[native] = region
            totals[native] = np.zeros((len(native.program.call), 2), np.int64)
        return totals[native]

    splits = list(_splits(executable))
    regions = [region for split in splits for region in split.regions]
    for region in regions:
        region.observer = observe
    try:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        result.seconds = (time.perf_counter() - start) / calls
    finally:
        for region in regions:
            region.observer = None
    result.interpreted = {node: reason for split in splits for node, reason in split.interpreted.items()}
    for native, times in totals.items():
        for step, (nanoseconds, runs) in zip(native.program.call, times.tolist(), strict=True):
            if step.action == Action.RUN and runs:
                result.kernels.append(KernelTime(step, runs / calls, nanoseconds / calls / 1e9))
    return result
