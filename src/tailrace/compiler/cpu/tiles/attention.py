"""A product, a kernel along its rows and a second product as one step, which is what attention is.

A thread takes a block of rows through all three in its scratch memory. The scores, which grow with the
square of a sequence's length, never leave its cache and are never stored whole.
"""

import math
from collections import Counter
from dataclasses import replace

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.codegen.loop_nests import emit_phases
from tailrace.compiler.cpu.codegen.row_reductions import Phases
from tailrace.compiler.cpu.tiles.base import CpuTile
from tailrace.compiler.cpu.tiles.gemm import Gemm
from tailrace.compiler.ir.index import Index, position
from tailrace.compiler.ir.kernels import Block, Buffer, Kernel, KernelProgram, Role, Write
from tailrace.compiler.ir.program import MOST_OPERANDS, aligned
from tailrace.compiler.passes import loops
from tailrace.core.sizes import ceil_div

_LEAST_BYTES = 128 << 10  # Smaller scores stay in the cache anyway.
_BLOCK_BYTES = 32 << 10
_LEAST_ROWS = 24


class Attention(CpuTile):
    def __init__(self, scores: Write, weights: Write, phases: Phases, first: Gemm, second: Gemm) -> None:
        self.scores, self.weights, self.phases, self.first, self.second = (
            scores,
            weights,
            phases,
            first,
            second,
        )
        reads = [*scores.kernels[0].reads, *weights.kernels[0].reads, *second.operands]
        self.operands = [x for x in dict.fromkeys(reads) if x not in (scores.out, weights.out)]
        self.flops = first.flops + second.flops

    def __str__(self) -> str:
        p = self.first.product
        return f"attention {p.batches}x{p.m}x{p.k}x{p.n} in {self.first.tile} and {self.second.tile} tiles"

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, first, second = e.code, self.first, self.second
        batches, m, row_bytes = first.product.batches, first.product.m, self.scores.out.nbytes // self._rows
        even = math.lcm(first.tile.rows, second.tile.rows)
        block = min(ceil_div(max(_BLOCK_BYTES // row_bytes, _LEAST_ROWS), even) * even, m)
        blocks, window = ceil_div(m, block), aligned(block * row_bytes)
        with code.loop(e.begin, e.end) as unit:
            batch, start = unit // blocks, unit % blocks * block
            stop, before = (start + block).at_most(m), batch * m
            # The two tensors keep their addresses, and are moved so that this block lands in scratch memory.
            for k, write in enumerate((self.scores, self.weights)):
                e.place_in_scratch(write.out, code.integer(k * window) - (before + start) * row_bytes)
            first.emit_rows(e, self.scores.out, self.scores.kernels[0], batch, start, stop)
            used = emit_phases(e, self.weights.out, self.phases, before + start, before + stop, 2 * window)
            second.emit_rows(e, out, kernel, batch, start, stop)
        cycles = first.cycles + second.cycles + self.weights.kernels[0].work // first.tile.lanes // 2
        return Workload(batches * blocks, cycles, scratch_bytes=used)

    @property
    def _rows(self) -> int:
        return self.first.product.batches * self.first.product.m


def fuse_attention(program: KernelProgram) -> None:
    readers = Counter(x for write in program.writes() for kernel in write.kernels for x in kernel.reads)
    for block in program.blocks()[1:]:
        writes = [s for s in block.statements if isinstance(s, Write) and len(s.kernels) == 1]
        private = {w.out: w for w in writes if w.out.role is Role.TEMPORARY and readers[w.out] == 1}
        for last in writes:
            (kernel,) = last.kernels
            if (tile := _ending_in(kernel, private)) and _may_move(block, tile, last):
                labels = (*tile.scores.kernels[0].labels, *tile.weights.kernels[0].labels, *kernel.labels)
                last.kernels = [replace(kernel, tile=tile, labels=labels)]
                block.statements.remove(tile.scores)
                block.statements.remove(tile.weights)


def _ending_in(kernel: Kernel, private: dict[Buffer, Write]) -> Attention | None:
    second = kernel.tile
    if (
        not isinstance(second, Gemm)
        or kernel.is_symbolic
        or not (weights := private.get(second.product.left))
    ):
        return None
    p, middle = second.product, weights.kernels[0]
    if (
        middle.tile
        or middle.is_symbolic
        or weights.out.nbytes < _LEAST_BYTES
        or middle.address != position(middle.vars)
    ):
        return None
    is_in_order = p.run == (p.k, 1) and p.row_address == _row(kernel, second) * p.k
    phases = Phases.of(middle := loops.simplified(middle), False)
    if not (
        is_in_order and phases and middle.vars[-1].extent == p.k and middle.size == p.batches * p.m * p.k
    ):
        return None
    if any(load.data[0] is weights.out for load in kernel.loads):
        return None
    for scores in filter(None, map(private.get, middle.reads)):
        (source,) = scores.kernels
        first = source.tile
        if not isinstance(first, Gemm) or source.is_symbolic or scores.out.nbytes != weights.out.nbytes:
            continue
        is_alike = (first.product.batches, first.product.m, first.product.n) == (p.batches, p.m, p.k)
        within = [x.data[1] - position(phases.rows) * p.k for x in middle.loads if x.data[0] is scores.out]
        is_local = all(0 <= x.low <= x.high < p.k for x in within)
        if is_alike and is_local and source.address == _row(source, first) * p.k + source.vars[-1].index:
            return Attention(scores, weights, phases, first, second)
    return None


def _row(kernel: Kernel, gemm: Gemm) -> Index:
    """Counted through the whole batch."""
    batch = gemm.product.batch
    return position([*batch, *(var for var in kernel.vars[:-1] if var not in batch)])


def _may_move(block: Block, tile: Attention, last: Write) -> bool:
    """Whether the first two kernels can run as late as the last."""
    between = block.statements[block.statements.index(tile.scores) : block.statements.index(last) + 1]
    changed = {
        s.out for s in Block(block.depth, between).walk() if isinstance(s, Write) and s.out.role is Role.STATE
    }
    return (
        changed.isdisjoint(tile.operands)
        and len({*tile.operands, *last.kernels[0].reads}) < MOST_OPERANDS - 1
    )
