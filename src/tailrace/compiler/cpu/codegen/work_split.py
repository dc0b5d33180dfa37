"""Cut a kernel's work into units for the threads that it is compiled for.

How the work is cut must never change a result: only which thread computes it, and what it prepares twice.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tailrace.compiler.cpu.codegen.emitter import Workload
from tailrace.compiler.cpu.cost_model import shared_cycles
from tailrace.compiler.llvm.builder import Code, Int, Value, Variable
from tailrace.core.sizes import ceil_div, typical

_WORTH_SHORTER_PARTS = 1.03


def choose_part(most: int, threads: int, workload: Callable[[int], Workload]) -> int:
    """The longest part, from 1 to `most`, whose workload the threads finish about as soon as any other's."""

    def time(part: int) -> float:
        units, cycles, start_cycles = map(typical, workload(part)[:3])
        return shared_cycles(units, cycles, start_cycles, threads)

    # Every length up to 16, and then those that cut the longest in equal pieces.
    lengths = {*range(1, min(most, 16) + 1), *(ceil_div(most, k) for k in range(1, 4 * threads + 1))}
    times = {part: time(part) for part in lengths}
    return max(part for part in times if times[part] <= _WORTH_SHORTER_PARTS * min(times.values()))


def part_of(length: int, most: int, others: int, cycles: int, threads: int) -> int:
    """For an axis that is cheap to cut, where the other axes give `others` units for each part of it."""

    def workload(part: int) -> Workload:
        parts = ceil_div(typical(length), part)
        return Workload(others * parts, typical(cycles) * parts * part // typical(length))

    return choose_part(min(most, typical(length)), threads, workload)


def even_block(block: Value, count: Int, blocks: Int) -> tuple[Value, Value]:
    """Its start and length, where `count` items are dealt to blocks that differ by one at most."""
    start = block * count // blocks
    return start, (block + 1) * count // blocks - start


class Run(NamedTuple):
    """Neighbouring strips of one block, with one panel."""

    first_strip: Value  # of the block
    start: Value  # in the block, as are the next two
    stop: Value
    first_prepared: Value  # The thread has prepared the strips from this one on, for the panel before.
    panel: Value


@contextmanager
def runs_of_grid(
    code: Code, units: tuple[Int, Int, Int], strips: Int, per_block: int, panels: int
) -> Iterator[Run]:
    """Loop over a range of units, each a strip with a panel, ordered by block, then panel, then strip.

    Threads can thus divide a product in both directions, and to within one call of the micro-kernel.
    `units` are as a kernel takes them: since when the thread has had no gap, and the range.
    """
    since, begin, end = units
    upcoming, blocks = Variable(code.integer(begin)), code.integer(strips).ceil_div(per_block)
    with code.forever() as done:
        unit = upcoming.get()
        first, count = unit // panels, code.integer(1)
        if per_block > 1:
            first, count = even_block(((first + 1) * blocks - 1) // strips, strips, blocks)
        within = unit - first * panels
        panel, start = within // count, within % count
        stop = (start + end - unit).at_most(count)
        prepared = code.select(panel.equals(0), count, (start + count + since - unit).at_least(0))
        yield Run(first, start, stop, prepared, panel)
        upcoming.set(unit + stop - start)
        code.jump_if(upcoming.get() >= end, done)
