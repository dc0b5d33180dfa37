"""Emit a kernel that has no tile: its loops, one of them across lanes, around a store."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.codegen.row_reductions import Phases
from tailrace.compiler.cpu.codegen.scatters import OwnedRows, disjoint_loops
from tailrace.compiler.cpu.codegen.transposes import Square
from tailrace.compiler.cpu.codegen.vectorize import Lanes, kernel_lanes, row_lanes
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Var, extents_of
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.ir.program import aligned
from tailrace.compiler.llvm.builder import Value
from tailrace.compiler.passes import loops
from tailrace.core.expr import Expr
from tailrace.core.sizes import is_multiple, sample, typical

# Units for each thread. An innermost loop is split only if there would be too few without it.
_PLENTY_OF_UNITS, _ENOUGH_UNITS = 16, 4
_ELEMENTS_IN_A_LINE = 16
_VECTORS_THAT_STAY_CACHED = 8


def emit_nest(e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
    kernel = loops.simplified(kernel)
    if out not in kernel.reads and (square := Square.of(e.target, kernel)):
        return square.emit(e, out, kernel)
    lanes = kernel_lanes(e.target, kernel)
    most = e.target.lanes(out.dtype)
    cycles = kernel.work // (min(lanes.width, most) if lanes else most if kernel.reduces else 1) // 2
    if (lanes is None or lanes.var is kernel.vars[-1]) and (phases := Phases.of(kernel, lanes is None)):
        used = _emit_phases(e, out, phases, e.begin, e.end)
        return Workload(math.prod(extents_of(phases.rows)), cycles, scratch_bytes=used)
    nest = _Nest(e, out, _blocked(kernel, lanes) if lanes else kernel, lanes)
    shared = disjoint_loops(kernel) if kernel.combiner else _shared_loops(nest.kernel, e.threads)
    e.hoist(nest.kernel.value)
    has_few_units = typical(math.prod(extents_of(shared))) < e.threads
    if kernel.combiner and has_few_units and (owned := OwnedRows.of(kernel)):
        with owned.turns(e) as place:
            nest.enter(place, nest.kernel.vars[len(place) :])
        return owned.workload(cycles)
    is_innermost_shared = len(shared) == len(nest.kernel.vars)
    with e.iterations(e.begin, e.end - e.begin, shared, in_runs=is_innermost_shared) as (_, place):
        nest.enter(place, nest.kernel.vars[len(shared) :])
    return Workload(math.prod(extents_of(shared)), cycles)


def emit_nest_rows(e: Emitter, out: Buffer, kernel: Kernel, start: Value, stop: Value) -> Workload:
    """As `RowTile.emit_rows`. A row is one run of the innermost loop."""
    rows, cycles = kernel.vars[:-1], kernel.work // e.target.lanes(out.dtype) // 2
    used = 0
    if phases := Phases.of(kernel, False):
        used = _emit_phases(e, out, phases, start, stop)
    else:
        nest = _Nest(e, out, kernel, row_lanes(e.target, kernel) if kernel.vars else None)
        with e.iterations(start, stop - start, rows) as (_, place):
            nest.enter(place, nest.kernel.vars[len(rows) :])
    return Workload(math.prod(extents_of(rows)), cycles, scratch_bytes=used)


class _Nest:
    def __init__(self, e: Emitter, out: Buffer, kernel: Kernel, lanes: Lanes | None) -> None:
        self._e, self._out, self._lanes = e, out, lanes
        self.kernel = lanes.split(kernel) if lanes else kernel

    def enter(self, bindings: dict[Var, Value], inner: Sequence[Var]) -> None:
        e, lanes = self._e, self._lanes
        with e.scope(bindings):
            if lanes and lanes.vector in bindings:
                e.across(lanes, bindings[lanes.vector], lambda _: self._descend(inner))
            else:
                self._descend(inner)

    def _descend(self, remaining: Sequence[Var]) -> None:
        e, out, kernel, value = self._e, self._out, self.kernel, self.kernel.value
        if not remaining:
            if kernel.combiner not in (None, "replace"):
                # Built here, inside every loop, so that the load is never hoisted.
                value = Expr(str(kernel.combiner), out.dtype, (scalar.load(out, kernel.address), value))
            e.store(out, kernel.address, value)
            return
        var, *inner = remaining
        e.hoist(value)
        if self._lanes and var is self._lanes.vector:
            e.along(self._lanes, value, lambda _: self._descend(inner))
            return
        with e.code.loop(0, var.extent) as counter:
            self.enter({var: counter}, inner)


def _emit_phases(e: Emitter, out: Buffer, phases: Phases, start: Value, stop: Value) -> int:
    """For these rows. Gives the bytes of scratch memory that it needs."""
    code, block, used = e.code, phases.slot.extent, 0
    for buffer, _ in phases.early:
        e.place_in_scratch(buffer, used)
        used += aligned(buffer.nbytes)
    with code.loop(0, (stop - start).ceil_div(block)) as number:
        first = start + number * block
        for buffer, kernel in (*phases.early, (out, phases.last)):
            whole = replace(kernel, vars=(*phases.rows, *kernel.vars))
            nest = _Nest(e, buffer, kernel, row_lanes(e.target, whole) if kernel.vars else None)
            with code.loop(0, (stop - first).at_most(block)) as slot:
                nest.enter({phases.slot: slot} | e.digits(first + slot, phases.rows), nest.kernel.vars)
    return used


def _blocked(kernel: Kernel, lanes: Lanes) -> Kernel:
    """A transposing load fetches a cache line for each lane. Use up those lines before moving on."""
    for load in () if kernel.reduces or kernel.combiner else kernel.loads:
        address = load.data[1]
        if (
            abs(sample(address.stride(lanes.var) or 0)) < _ELEMENTS_IN_A_LINE
            or typical(lanes.vector.extent) < _VECTORS_THAT_STAY_CACHED
        ):
            continue
        for at, var in enumerate(kernel.vars):
            size = max(n for n in range(1, _ELEMENTS_IN_A_LINE + 1) if is_multiple(var.extent, n))
            if address.stride(var) == 1 and size > 1:
                high, low = Var(var.extent // size), Var(size)
                variables = [*kernel.vars[:at], high, *kernel.vars[at + 1 :], low]
                return loops.reindexed(kernel, variables, {var: high.index * size + low.index})
    return kernel


def _shared_loops(kernel: Kernel, threads: int) -> Sequence[Var]:
    """The outer loops that threads divide among them. A hoisted reduction must not be repeated."""
    reductions = [scalar.free(node) for node in kernel.nodes if node.op == "reduce"]
    units = 1
    for depth, var in enumerate(kernel.vars):
        outer = set(kernel.vars[:depth])
        wanted = threads * (_ENOUGH_UNITS if var is kernel.vars[-1] else _PLENTY_OF_UNITS)
        if any(needs <= outer for needs in reductions) or units >= wanted:
            return kernel.vars[:depth]
        units *= typical(var.extent)
    return kernel.vars
