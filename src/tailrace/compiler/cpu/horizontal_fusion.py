"""Run the small kernels that fill a buffer in the step of its main one, as margins with their tensor.

Alone, each would be a step on one thread while the others wait, and would write among their data. Instead,
each thread does the same part of a small kernel as of the main one.
"""

from collections.abc import Sequence
from dataclasses import replace

from tailrace.compiler.cpu.codegen.emitter import Emitter
from tailrace.compiler.cpu.cost_model import CYCLES_WORTH_A_THREAD, threads_worth
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.ir.program import MOST_OPERANDS
from tailrace.compiler.llvm.builder import PTR, VOID
from tailrace.compiler.passes.schedule import Launch
from tailrace.core.sizes import lowest, measured_in, sample, typical

_LEAST_CYCLES = 8 * CYCLES_WORTH_A_THREAD  # of a main kernel, which is then shared even by itself


def fuse_horizontally(e: Emitter, out: Buffer, launches: dict[Kernel, Launch]) -> list[Launch]:
    """For the kernels of one `Write`. If some are fused, their step's function is emitted."""

    def is_shared(kernel: Kernel) -> bool:
        step = launches[kernel].step
        return threads_worth(typical(step.units), typical(step.cycles), 2) > 1

    def may_join(kernel: Kernel) -> bool:
        """It must leave the main kernel's scratch memory alone."""
        units = launches[kernel].step.units
        return (
            not (kernel.tile or kernel.reduces or measured_in(units) or is_shared(kernel))
            and sample(units) > 0
        )

    main = max(launches, key=lambda kernel: typical(launches[kernel].step.cycles))
    small = [kernel for kernel in launches if kernel is not main and may_join(kernel)]
    group = [launches[kernel] for kernel in (main, *small)]
    is_large = (
        is_shared(main) and typical(group[0].step.cycles) >= _LEAST_CYCLES and (lowest(main.size) or 0) > 0
    )
    in_any_order = not any(k.combiner or any(x.memory is out.memory for x in k.reads) for k in launches)
    fits = not group[0].step.scratch_bytes and sum(len(x.operands) for x in group) < MOST_OPERANDS
    if not (small and is_large and in_any_order and fits):
        return list(launches.values())
    return [_fused(e, group), *(launches[k] for k in launches if k is not main and k not in small)]


def _fused(e: Emitter, group: Sequence[Launch]) -> Launch:
    code, steps = e.code, [launch.step for launch in group]
    total, *counts = (code.integer(step.units) for step in steps)
    table, operands = code.params[0], [*e.operands, *group[0].operands]
    code.call(
        VOID, steps[0].symbol, code.offset(table, PTR, len(e.operands)), e.begin, e.end, e.scratch, e.since
    )
    for launch, count in zip(group[1:], counts, strict=True):
        begin, end = (unit * count // total for unit in (e.begin, e.end))
        with code.when(begin < end):
            code.call(
                VOID, launch.step.symbol, code.offset(table, PTR, len(operands)), begin, end, e.scratch, begin
            )
        operands += launch.operands
    code.finish()
    cycles, traffic = sum(step.cycles for step in steps), sum(step.traffic for step in steps)
    return Launch(
        replace(steps[0], symbol=code.module.define(code), cycles=cycles, traffic=traffic), operands
    )
