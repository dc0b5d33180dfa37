"""Run a chain of kernels as one step, a block of rows at a time, so that what they pass on stays cached.

A thread takes a range of the last kernel's rows, and cuts it into blocks. For each block it works backwards
to the rows of the earlier kernels that it needs, halos and padding included, and then runs each kernel on
its rows. The tensors between them exist only as windows in its scratch memory, which slide: what the last
block made and this one needs is kept. So only the halo at the start of a range is computed twice.
"""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.codegen.loop_nests import emit_nest_rows
from tailrace.compiler.cpu.tiles.base import CpuTile, Rows, RowTile
from tailrace.compiler.cpu.tiles.footprints import Footprint
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Index, Var, extents_of
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.ir.program import aligned
from tailrace.compiler.llvm.builder import BYTE, I64, PTR, Code, Value, Variable
from tailrace.core.caches import cached_property
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div, maximum, surely_below

_ALIGNED = 64  # elements. A window starts at a multiple, so that vectors lie as they would in the tensor.


class Stage:
    """A kernel that can compute any range of its rows."""

    def __init__(self, out: Buffer, kernel: Kernel) -> None:
        self.out, self.kernel, tile = out, kernel, kernel.tile
        self.rows = tile.rows(kernel) if isinstance(tile, RowTile) else Rows(kernel.vars[:-1])
        self.emit_rows = tile.emit_rows if isinstance(tile, RowTile) else emit_nest_rows
        self.count = math.prod(extents_of(self.rows.vars))
        self._footprints: dict[Buffer, Footprint | None] = {}

    @cached_property
    def writes(self) -> Footprint | None:
        found = Footprint.of(self.rows.vars, [self.kernel.address])
        return found if found and found.keeps_rows_apart else None

    def reads(self, buffer: Buffer) -> Footprint | None:
        if buffer not in self._footprints:
            addresses = [address for source, address in self._loads if source is buffer]
            self._footprints[buffer] = Footprint.of(self.rows.vars, addresses)
        return self._footprints[buffer]

    @cached_property
    def _loads(self) -> list[tuple[Buffer, Index]]:
        kernel = self.kernel
        by_tile = [x.data for value in self.rows.reads for x in scalar.walk(value) if x.op == "load"]
        whole = Counter(kernel.tile.operands if kernel.tile else ()) - Counter({x for x, _ in by_tile})
        return [*by_tile, *((x, Var(x.size).index) for x in whole), *(x.data for x in kernel.loads)]


class Link(NamedTuple):
    """A tensor that some stages write, each its own part, and that only one reads."""

    buffer: Buffer
    writers: Sequence[tuple[Stage, Footprint]]
    reader: Stage
    read: Footprint

    @classmethod
    def of(cls, writers: Sequence[Stage], reader: Stage) -> "Link | None":
        buffer, known = writers[0].out, [(stage, stage.writes) for stage in writers if stage.writes]
        read = reader.reads(buffer)
        return cls(buffer, known, reader, read) if read and len(known) == len(writers) else None


class Cut(NamedTuple):
    """How the last stage's rows are divided. Threads share units, and take so many as a block."""

    unit_rows: int
    block_units: int
    start_cycles: int  # for the halos of a range's first block


class _Window:
    """The part of a link's tensor that a thread holds. Addresses stay those of the whole tensor."""

    def __init__(self, code: Code, link: Link, memory: Value, margin: int) -> None:
        """Its writers may go so far outside what is wanted of them."""
        self._code, self._link, self._memory, self._margin = code, link, memory, margin
        # The element at its start, the end of those that it holds, and the rows that each writer has done.
        self.state = [Variable(code.integer(0)) for _ in range(2 + len(link.writers))]
        self._base, self._written, *self._done = self.state

    @property
    def offset(self) -> Value:
        """Of the tensor's first element, in bytes."""
        return self._base.get() * -self._link.buffer.dtype.size

    def slide(self, first_row: Value, stop_row: Value) -> dict[Stage, tuple[Value, Value]]:
        """To what these rows of the reader need. Gives the rows that each writer has to add."""
        code, link = self._code, self._link
        start, stop = link.read.start(first_row).at_least(0), link.read.stop((stop_row - 1).at_least(0))
        kept, source = self._written.get() - start, self._address(start)
        self._base.set((start - self._margin) & -_ALIGNED)
        with code.when(kept > 0):
            code.call(PTR, "memmove", self._address(start), source, kept * link.buffer.dtype.size)
        ranges = {}
        for (stage, writes), done in zip(link.writers, self._done, strict=True):
            first, last = writes.rows_with(start, stop)
            together = stage.rows.together
            first = (first // together * together).at_least(done.get())
            last = (last.ceil_div(together) * together).at_most(stage.count)
            if not surely_below(0, stage.kernel.size):
                is_real = code.integer(stage.kernel.size) > 0
                first, last = code.select(is_real, first, 0), code.select(is_real, last, 0)
            reach = code.select(first < last, writes.stop((last - 1).at_least(0)), 0)
            self._written.set(self._written.get().at_least(reach))
            done.set(last.at_least(done.get()))
            ranges[stage] = first, last
        return ranges

    def _address(self, element: Value) -> Value:
        return self._code.offset(self._memory, BYTE, element * self._link.buffer.dtype.size + self.offset)


class RowPipeline(CpuTile):
    def __init__(self, links: Sequence[Link], cut: Cut) -> None:
        """The links are in the order in which they are written."""
        self._links, self._cut, self._last = links, cut, links[-1].reader
        self._stages = [*(stage for link in links for stage, _ in link.writers), self._last]
        self._passed, tile = {link.buffer for link in links}, self._last.kernel.tile
        reads = [
            *(x for stage in self._stages[:-1] for x in stage.kernel.reads),
            *(tile.operands if tile else ()),
        ]
        self.operands = [x for x in dict.fromkeys(reads) if x not in self._passed]
        self._tiles = [stage.kernel.tile for stage in self._stages if stage.kernel.tile]
        self.flops, self.may_repeat = sum(x.flops for x in self._tiles), bool(tile and tile.may_repeat)

    def __str__(self) -> str:
        return f"pipeline of {', '.join(map(str, self._tiles)) or 'loops'}"

    def in_place_of_the_last(self) -> Kernel:
        """To other passes, what that kernel's epilogue reads from earlier stages is now the tile's doing."""
        kernel = self._last.kernel
        inside = {
            x: Expr("accumulator", x.dtype, data=ZERO) for x in kernel.loads if x.data[0] in self._passed
        }
        labels = tuple(label for stage in self._stages for label in stage.kernel.labels)
        return replace(kernel, value=scalar.Substitution({}, inside)(kernel.value), tile=self, labels=labels)

    def _window_sizes(self) -> list[tuple[int, int]]:
        """Each one's margin, and the most bytes that it can need."""
        most, sizes = {self._last: self._cut.unit_rows * self._cut.block_units}, []
        for link in reversed(self._links):
            wanted = link.read.most_elements(most[link.reader])
            for stage, writes in link.writers:
                most[stage] = writes.most_rows(wanted) + 2 * (stage.rows.together - 1)
            margin = reduce(maximum, (x.most_elements(stage.rows.together) for stage, x in link.writers))
            sizes.append((margin, aligned((wanted + 2 * margin + _ALIGNED) * link.buffer.dtype.size)))
        return sizes[::-1]

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, (unit_rows, block_units, start_cycles), sizes = e.code, self._cut, self._window_sizes()
        *places, window_bytes = accumulate((nbytes for _, nbytes in sizes), initial=0)
        windows = [
            _Window(code, link, code.offset(e.scratch, BYTE, place), margin)
            for link, place, (margin, _) in zip(self._links, places, sizes, strict=True)
        ]
        state, saved = (
            [x for window in windows for x in window.state],
            code.offset(e.scratch, BYTE, window_bytes),
        )
        window_bytes += aligned(8 * len(state))
        with code.when(e.since < e.begin):
            for k, variable in enumerate(state):
                variable.set(code.load_at(I64, saved, k))
        groups, group_rows = self._last.rows.groups
        group_units, upcoming, workloads = ceil_div(group_rows, unit_rows), Variable(e.begin), []
        with code.forever() as end:
            group, unit = upcoming.get() // group_units, upcoming.get() % group_units
            left = (e.end - upcoming.get()).at_most(code.integer(group_units) - unit)
            blocks = left.ceil_div(block_units)
            count = (left + blocks - 1) // blocks
            start, stop = (
                group * group_rows + (k * unit_rows).at_most(group_rows) for k in (unit, unit + count)
            )
            ranges = {self._last: (start, stop)}
            for link, place, window in reversed([*zip(self._links, places, windows, strict=True)]):
                ranges |= window.slide(*ranges[link.reader])
                e.place_in_scratch(link.buffer, window.offset + place)
            e.reserve_scratch(window_bytes)
            for stage in self._stages:
                (start, stop), is_last = ranges[stage], stage is self._last
                with nullcontext() if is_last else code.when(start < stop), e.scope():
                    workloads.append(
                        stage.emit_rows(e, out if is_last else stage.out, stage.kernel, start, stop)
                    )
            upcoming.set(upcoming.get() + count)
            code.jump_if(upcoming.get() >= e.end, end)
        for k, variable in enumerate(state):
            code.store_at(variable.get(), saved, k)
        cycles = sum(x.cycles for x in workloads)
        scratch_bytes = window_bytes + reduce(maximum, (x.scratch_bytes for x in workloads))
        return Workload(groups * group_units, cycles, start_cycles, scratch_bytes, resumes=True)
