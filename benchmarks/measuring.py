"""The one timer and the one table that the benchmarks share.

The things compared take turns, so that a change in the machine's load falls on all of them. A turn
gives the median time of a call, which ignores stray interruptions. The figure is the lowest of the
turns, which ignores a turn when the machine was busy, and the first, which warms the job up.

It needs only the standard library, because the peers' Python imports it too. measuring.h is the same
turn in C.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import TypeVar

TURNS = 5
TURN_SECONDS = 0.3
REST_SECONDS = 0.05  # Before a turn, so that the last contender's threads stop spinning.
LEAST_SAMPLES = 3
SAMPLE_SECONDS = 1e-4  # Quicker calls are timed in batches, so that reading the clock adds nothing.

Job = Callable[[], object]
Name = TypeVar("Name")


def elapsed(job: Job, calls: int = 1) -> float:
    """The seconds that so many calls take together, from whatever state the job is in."""
    start = time.perf_counter()
    for _ in repeat(None, calls):
        job()
    return time.perf_counter() - start


def turn(job: Job, seconds: float = TURN_SECONDS) -> float:
    """Call a job for about so many seconds, and give the median seconds of a call."""
    end = time.perf_counter() + seconds
    calls, samples = 1, []
    while len(samples) < LEAST_SAMPLES or time.perf_counter() < end:
        samples.append(elapsed(job, calls) / calls)
        calls = max(1, int(SAMPLE_SECONDS / samples[-1]))
    return statistics.median(samples)


def counted_turn(job: Job, calls: int) -> float:
    """A turn of a set number of calls, for a job that several processes must make together."""
    return statistics.median(elapsed(job) for _ in range(calls))


def lowest_of_turns(turns: Mapping[Name, Callable[[], float]]) -> dict[Name, float]:
    """Each contender's lowest figure, given a function that takes its turn, perhaps in another process."""
    lowest = dict.fromkeys(turns, math.inf)
    for _ in range(TURNS):
        for name, take_turn in turns.items():
            time.sleep(REST_SECONDS)
            lowest[name] = min(lowest[name], take_turn())
    return lowest


def time_jobs(jobs: Mapping[Name, Job], seconds: float = TURN_SECONDS) -> dict[Name, float]:
    """The seconds that a warm call of each job takes."""
    return lowest_of_turns({name: partial(turn, job, seconds) for name, job in jobs.items()})


def megabytes(field: str = "VmHWM", process: str = "self") -> float:
    """A process's peak resident memory, or with "VmRSS" its present one."""
    with open(f"/proc/{process}/status") as status:
        return sum(int(line.split()[1]) for line in status if line.startswith(f"{field}:")) / 1024


def children_megabytes(parent: int, field: str = "VmHWM") -> float:
    """The same for all of a process's children, such as the helper in which tailrace compiles."""
    total = 0.0
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):  # It has just ended.
            if f"\nPPid:\t{parent}\n".encode() in status.read_bytes():
                total += megabytes(field, status.parent.name)
    return total


def figure(value: object) -> str:
    """A float to three significant digits, or all of its whole part. None is a missing result."""
    if value is None:
        return "none"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"
    return str(value)


def print_table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown whose columns also line up in a terminal. The first column names the row."""
    cells = [list(heads), *([figure(value) for value in row] for row in rows)]
    widths = [max(4, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    for name, *values in cells:
        print("|", " | ".join([name.ljust(widths[0]), *map(str.rjust, values, widths[1:])]), "|")
    print(flush=True)
