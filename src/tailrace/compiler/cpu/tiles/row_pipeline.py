"""Run several kernels as one step, a block of rows at a time, so that what they pass on stays in the cache.

The last kernel's rows are cut into blocks. Working backwards from each, `Rows` tells which rows of the
earlier kernels it needs, halos and padding included. Those ranges go in a table, with a line for each
block. A thread takes a line and runs each kernel on its range. The tensors between them exist only as
windows in its scratch memory, and rows that two blocks need are computed twice.

Where lengths vary no table can be made, so the kernels must all have the same rows.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import reduce
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.codegen.loop_nests import emit_nest_rows
from tailrace.compiler.cpu.tiles.base import CpuTile, Rows, RowTile
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Atom, Division, Index, Var, extents_of
from tailrace.compiler.ir.kernels import Block, Buffer, Kernel, KernelProgram, Role, Write
from tailrace.compiler.ir.program import MOST_OPERANDS, aligned
from tailrace.compiler.llvm.builder import I64, Value
from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div, maximum, minimum

_FAR = 1 << 60


def merge_into_pipeline(
    program: KernelProgram,
    writes: Sequence[Write],
    description: str,
    block_rows: int,
    group_rows: int = 0,
    row_length: int = 0,
) -> bool:
    """Replace these writes of one block, which are in order, by one step. False if that cannot be done.

    The last is one kernel. If its rows come in groups, as a batch's matrices do, no block spans two.
    A `row_length` promises that each row passes just so many elements, in order, to the same row.
    """
    *earlier, last = writes
    (kernel,), passed = last.kernels, {write.out for write in earlier}
    others = (k for write in program.writes() if write not in writes for k in write.kernels)
    if any(x.role is not Role.TEMPORARY for x in passed) or any(passed.intersection(k.reads) for k in others):
        return False
    for stage in (k for write in writes for k in write.kernels):
        if (
            (stage.is_symbolic and not row_length)
            or stage.combiner
            or not isinstance(stage.tile, RowTile | None)
        ):
            return False
    pipeline = RowPipeline(writes, description, block_rows, group_rows, row_length)
    block = next(block for block in program.blocks() if last in block.statements)
    if not _may_move(block, writes, pipeline.operands):
        return False
    # To other passes, what its epilogue reads from earlier stages is now the tile's doing.
    inside = {x: Expr("accumulator", x.dtype, data=ZERO) for x in kernel.loads if x.data[0] in passed}
    value = scalar.Substitution({}, inside)(kernel.value)
    labels = tuple(label for write in writes for k in write.kernels for label in k.labels)
    last.kernels = [replace(kernel, value=value, tile=pipeline, labels=labels)]
    block.statements = [statement for statement in block.statements if statement not in earlier]
    return True


def _may_move(block: Block, writes: Sequence[Write], operands: Sequence[Buffer]) -> bool:
    """Whether the earlier writes can run as late as the last."""
    between = block.statements[block.statements.index(writes[0]) : block.statements.index(writes[-1]) + 1]
    changed = {
        s.out for s in Block(block.depth, between).walk() if isinstance(s, Write) and s.out.role is Role.STATE
    }
    return changed.isdisjoint(operands) and len({*operands, *writes[-1].kernels[0].reads}) < MOST_OPERANDS - 1


class _Ranges(NamedTuple):
    """A range for each block, of rows or of elements. An empty one starts far after it stops."""

    start: Array
    stop: Array

    @classmethod
    def around(cls, parts: Sequence["_Ranges"]) -> "_Ranges":
        return cls(np.min([part.start for part in parts], 0), np.max([part.stop for part in parts], 0))


class _Rows(NamedTuple):
    """What one block needs of a stage."""

    start: Value
    stop: Value
    may_be_empty: bool


class _Footprint:
    """The elements that an address covers in each row. It is exact if later rows have later elements."""

    def __init__(self, rows: Sequence[Var], address: Index) -> None:
        shape = extents_of(rows)
        values: dict[Atom, Array] = dict(zip(rows, np.indices(shape, sparse=True), strict=True))
        low, high = (np.broadcast_to(x, shape).ravel() for x in _bounds(address, values))
        self._starts, self._stops = np.minimum.accumulate(low[::-1])[::-1], np.maximum.accumulate(high) + 1

    def elements_of(self, rows: _Ranges) -> _Ranges:
        start, stop = self._starts.take(rows.start, mode="clip"), self._stops.take(rows.stop - 1, mode="clip")
        return _unless_empty(rows, start, stop)

    def rows_with(self, elements: _Ranges) -> _Ranges:
        start = np.searchsorted(self._stops, elements.start, "right")
        stop = np.searchsorted(self._starts, elements.stop)
        return _unless_empty(_Ranges(start, stop), start, stop)


def _unless_empty(given: _Ranges, start: Array, stop: Array) -> _Ranges:
    is_empty = given.start >= given.stop
    return _Ranges(np.where(is_empty, _FAR, start), np.where(is_empty, -_FAR, stop))


def _bounds(index: Index, values: Mapping[Atom, Array]) -> tuple[Any, Any]:
    """Its least and greatest value, where some variables are given and the others take all theirs."""
    low = high = index.constant
    for atom, k in index.terms:
        least, most = values.get(atom, atom.low), values.get(atom, atom.high)
        if isinstance(atom, Division):
            (least, first), (most, last) = (divmod(x, atom.divisor) for x in _bounds(atom.base, values))
            if atom.is_remainder:
                wraps = least != most
                least, most = np.where(wraps, 0, first), np.where(wraps, atom.high, last)
        low, high = low + k * (least if k > 0 else most), high + k * (most if k > 0 else least)
    return low, high


class _Stage:
    def __init__(self, out: Buffer, kernel: Kernel) -> None:
        self.out, self.kernel, tile = out, kernel, kernel.tile
        rows = tile.rows(kernel) if isinstance(tile, RowTile) else Rows(kernel.vars[:-1])
        self.emit_rows = tile.emit_rows if isinstance(tile, RowTile) else emit_nest_rows
        self.rows, parts = rows.vars, [scalar.Substitution(part) for part in rows.parts]
        self.writes = [part.index(kernel.address) for part in parts]
        self.reads = [x.data for value in rows.reads for x in scalar.walk(value) if x.op == "load"]
        whole = Counter(tile.operands if tile else ()) - Counter({buffer for buffer, _ in self.reads})
        self.reads += [(buffer, Var(buffer.size).index) for buffer in whole]
        self.reads += [(x.data[0], part.index(x.data[1])) for part in parts for x in kernel.loads]


class _AlignedBlocks:
    """Every stage has the same rows, so a block's range and windows follow from its number."""

    operands: Sequence[Buffer] = ()

    def __init__(self, passed: Sequence[Buffer], total: int, rows: int, group_rows: int, length: int) -> None:
        self._passed, self._group_rows, self._length = passed, group_rows, length
        self._rows = rows = maximum(minimum(rows, group_rows), 1)
        self._vars = Var(total // group_rows), Var(ceil_div(group_rows, rows))
        self.count = math.prod(extents_of(self._vars))
        sizes = (aligned(rows * length * buffer.dtype.size) for buffer in passed)
        *self._windows, self.window_bytes = accumulate(sizes, initial=0)

    def locate(self, e: Emitter, block: Value, stages: int) -> tuple[list[Value], list[_Rows]]:
        group, part = map(e.digits(block, self._vars).__getitem__, self._vars)
        start = group * self._group_rows + part * self._rows
        stop = (start + self._rows).at_most((group + 1) * self._group_rows)
        offsets = [
            e.code.integer(window) - start * (self._length * buffer.dtype.size)
            for window, buffer in zip(self._windows, self._passed, strict=True)
        ]
        return offsets, [_Rows(start, stop, False)] * stages


class _TabulatedBlocks:
    def __init__(
        self, stages: Sequence[_Stage], passed: Sequence[Buffer], total: int, rows: int, group_rows: int
    ) -> None:
        self._stages, self._passed = stages, passed
        starts = np.add.outer(np.arange(0, total, group_rows), np.arange(0, group_rows, rows)).ravel()
        self._ranges, windows = self._trace_back(_Ranges(starts, np.append(starts[1:], total)))
        offsets, self.window_bytes = [], 0
        for buffer, (start, stop) in zip(passed, windows, strict=True):
            offsets.append(self.window_bytes - np.where(start < stop, start, 0) * buffer.dtype.size)
            self.window_bytes += aligned(int((stop - start).max(initial=0)) * buffer.dtype.size)
        lines = np.stack([*offsets, *chain(*self._ranges)], 1).astype(np.int64)
        self.count, self._width = lines.shape
        self.operands = [Buffer("blocks", dtypes.int64, lines.size, Role.LITERAL, Block(0), lines)]

    def _trace_back(self, blocks: _Ranges) -> tuple[list[_Ranges], list[_Ranges]]:
        """The rows that the blocks need of each stage, and the elements of each passed tensor."""
        read: defaultdict[Buffer, list[_Ranges]] = defaultdict(list)
        written: defaultdict[Buffer, list[_Ranges]] = defaultdict(list)
        ranges: list[_Ranges] = []
        for stage in reversed(self._stages):
            rows = blocks
            if stage.out in self._passed:
                writes = [_Footprint(stage.rows, address) for address in stage.writes]
                rows = _Ranges.around([x.rows_with(wanted) for x in writes for wanted in read[stage.out]])
                written[stage.out] += [x.elements_of(rows) for x in writes]
            for buffer, address in stage.reads:
                if buffer in self._passed:
                    read[buffer].append(_Footprint(stage.rows, address).elements_of(rows))
            ranges.insert(0, rows)
        return ranges, [_Ranges.around(read[buffer] + written[buffer]) for buffer in self._passed]

    def locate(self, e: Emitter, block: Value, stages: int) -> tuple[list[Value], list[_Rows]]:
        line = e.code.offset(e.address(self.operands[0], ZERO), I64, block * self._width)
        entries = (e.code.load_at(I64, line, k) for k in range(self._width))
        offsets = [next(entries) for _ in self._passed]
        return offsets, [_Rows(next(entries), next(entries), any(x.start >= x.stop)) for x in self._ranges]


class RowPipeline(CpuTile):
    def __init__(
        self, writes: Sequence[Write], description: str, block_rows: int, group_rows: int, row_length: int
    ) -> None:
        self._stages = *earlier, last = [_Stage(w.out, kernel) for w in writes for kernel in w.kernels]
        self._passed, self._description = [write.out for write in writes[:-1]], description
        total = math.prod(extents_of(last.rows))
        cut = total, block_rows, group_rows or total
        self._blocks = (
            _AlignedBlocks(self._passed, *cut, row_length)
            if row_length
            else _TabulatedBlocks(self._stages, self._passed, *cut)
        )
        tile, tiles = last.kernel.tile, [stage.kernel.tile for stage in self._stages if stage.kernel.tile]
        reads = [*(x for stage in earlier for x in stage.kernel.reads), *(tile.operands if tile else ())]
        self.operands = [x for x in dict.fromkeys([*reads, *self._blocks.operands]) if x not in self._passed]
        self.flops, self.may_repeat = sum(x.flops for x in tiles), bool(tile and tile.may_repeat)

    def __str__(self) -> str:
        return self._description

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, blocks, workloads = e.code, self._blocks, []
        with code.loop(e.begin, e.end) as block:
            # A tensor keeps its addresses, and is moved so that the block's part of it lands in its window.
            offsets, ranges = blocks.locate(e, block, len(self._stages))
            for buffer, offset in zip(self._passed, offsets, strict=True):
                e.place_in_scratch(buffer, offset)
            e.reserve_scratch(blocks.window_bytes)
            for stage, (start, stop, may_be_empty) in zip(self._stages, ranges, strict=True):
                # Only where it is needed, since LLVM hoists fewer constants out of a branch.
                with code.when(start < stop) if may_be_empty else nullcontext(), e.scope():
                    into = stage.out if stage.out in self._passed else out
                    workloads.append(stage.emit_rows(e, into, stage.kernel, start, stop))
        scratch_bytes = blocks.window_bytes + reduce(maximum, (x.scratch_bytes for x in workloads))
        return Workload(blocks.count, sum(x.cycles for x in workloads), scratch_bytes=scratch_bytes)
