"""Find the chains of kernels that are quicker as a `RowPipeline`, and make each one step.

Attention is one: its scores, which grow with the square of a sequence's length, then never leave a thread's
cache. So are an expansion, a depthwise convolution and a projection, or a convolution and its pooling.
A chain saves traffic and the waits between its steps. It pays for its halos, and it has fewer units to share.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tailrace.compiler.cpu.codegen.vectorize import is_consecutive, row_lanes
from tailrace.compiler.cpu.cost_model import SHARED_BYTES_A_CYCLE, shared_cycles
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles.base import RowTile
from tailrace.compiler.cpu.tiles.row_pipeline import Cut, Link, RowPipeline, Stage
from tailrace.compiler.ir.kernels import Block, Buffer, Kernel, KernelProgram, Move, Role, Write
from tailrace.compiler.passes import loops
from tailrace.core.sizes import ceil_div, is_symbolic, maximum, typical

_MOST_LINKS = 5
_LEAST_GAIN = 0.02  # of a chain's time
_LEAST_BYTES = 32 << 10  # Smaller tensors stay in the first-level cache anyway.
_BLOCK_BYTES = 64 << 10  # that a block passes on, unless a stage needs more rows to be quick
_SHARE_OF_THE_CACHE = 0.5  # for windows, for weights, or for a thread's part of a tensor
_OWN_BYTES_A_CYCLE = 80  # of a trip through the second-level cache, which may be another core's
_CYCLES_FOR_A_BLOCK = 150  # of each stage
_UNITS_OF_A_STEP = 1 << 20  # By itself, a kernel is cut as finely as the threads need.
_FEW_ELEMENTS = 1 << 14


class _Chain(NamedTuple):
    links: Sequence[Link]
    cut: Cut
    gain: float  # in cycles


def pipeline_chains(program: KernelProgram, target: Target, threads: int) -> None:
    readers: defaultdict[Buffer, list[Kernel]] = defaultdict(list)
    for kernel in (kernel for write in program.writes() for kernel in write.kernels):
        for buffer in kernel.reads:
            readers[buffer].append(kernel)
    private = {
        buffer: kernels[0]
        for buffer, kernels in readers.items()
        if len(kernels) == 1 and buffer.role is Role.TEMPORARY and _may_be_large(buffer)
    }
    for block in program.blocks()[1:]:
        _Finder(block, private, target, threads).merge()


def _may_be_large(buffer: Buffer) -> bool:
    return is_symbolic(buffer.size) or buffer.nbytes >= _LEAST_BYTES


class _Finder:
    def __init__(self, block: Block, private: dict[Buffer, Kernel], target: Target, threads: int) -> None:
        self._block, self._private, self._target, self._threads = block, private, target, threads
        self._writes = {s.out: (k, s) for k, s in enumerate(block.statements) if isinstance(s, Write)}
        self._stages: dict[Kernel, Stage | None] = {}

    def merge(self) -> None:
        """Of the chains that do not overlap, those that gain most together."""
        statements = self._block.statements
        best: list[tuple[float, list[tuple[int, Kernel, _Chain]]]] = [(0, [])]  # before each statement
        for at, write in enumerate(statements):
            options = [best[at]]
            for out, kernel in [(write.out, x) for x in write.kernels] if isinstance(write, Write) else ():
                for links in self._chains_ending_in(out, kernel, at):
                    if chain := _estimate(links, self._target, self._threads):
                        gain, chosen = best[self._writes[links[0].buffer][0]]
                        options.append((gain + chain.gain, [*chosen, (at, kernel, chain)]))
            best.append(max(options, key=lambda option: option[0]))
        merged = set()
        for at, kernel, chain in best[-1][1]:
            last = statements[at]
            assert isinstance(last, Write)
            pipeline = RowPipeline(chain.links, chain.cut)
            last.kernels[last.kernels.index(kernel)] = pipeline.in_place_of_the_last()
            merged |= {self._writes[link.buffer][1] for link in chain.links}
        self._block.statements = [statement for statement in statements if statement not in merged]

    def _chains_ending_in(self, out: Buffer, kernel: Kernel, end: int) -> Iterator[Sequence[Link]]:
        """Longer and longer ones. Each adds the latest tensor that only the chain reads."""
        links, waiting = list[Link](), self._sources(out, kernel)
        while waiting and len(links) < _MOST_LINKS:
            buffer, reader = waiting.pop()
            at, write = self._writes[buffer]
            if not self._may_be_delayed(at, end):
                return
            writers = [stage for piece in write.kernels if (stage := self._stage(buffer, piece))]
            if len(writers) == len(write.kernels) and (link := Link.of(writers, reader)):
                yield (links := [link, *links])
                waiting += [source for piece in write.kernels for source in self._sources(buffer, piece)]
                waiting.sort(key=lambda source: self._writes[source[0]][0])

    def _sources(self, out: Buffer, kernel: Kernel) -> list[tuple[Buffer, Stage]]:
        own = [x for x in kernel.reads if x in self._private and x in self._writes]
        stage = self._stage(out, kernel) if own else None
        return [(x, stage) for x in sorted(own, key=lambda x: self._writes[x][0])] if stage else []

    def _may_be_delayed(self, at: int, end: int) -> bool:
        """Whether a write can run as late as another statement."""
        write, *later = self._block.statements[at : end + 1]
        passed = list(Block(0, later).walk())
        changed = {s.out for s in passed if isinstance(s, Write | Move)}
        changed |= {s.source for s in passed if isinstance(s, Move)}
        return isinstance(write, Write) and all(changed.isdisjoint(kernel.reads) for kernel in write.kernels)

    def _stage(self, out: Buffer, kernel: Kernel) -> Stage | None:
        if kernel not in self._stages:
            by_rows = self._by_rows(kernel)
            self._stages[kernel] = Stage(out, by_rows) if by_rows else None
        return self._stages[kernel]

    def _by_rows(self, kernel: Kernel) -> Kernel | None:
        """If it can be computed a row at a time, and as quickly as otherwise."""
        if kernel.tile:
            return kernel if isinstance(kernel.tile, RowTile) else None
        if kernel.combiner or not kernel.vars:
            return None
        simple = loops.simplified(kernel)
        kernel = simple if len(simple.vars) > 1 else kernel
        lanes = row_lanes(self._target, kernel)
        is_long = is_symbolic(lanes.var.extent) or lanes.var.extent >= self._target.lanes(kernel.value.dtype)
        is_quick = is_long and is_consecutive(kernel, lanes)
        return kernel if is_quick or typical(kernel.work) < _FEW_ELEMENTS else None


def _cycles(stage: Stage, target: Target) -> int:
    return stage.rows.cycles + typical(stage.kernel.work) // target.lanes(stage.out.dtype) // 2


def _estimate(links: Sequence[Link], target: Target, threads: int) -> _Chain | None:
    """None unless it pays."""
    last, room = links[-1].reader, int(target.cache_bytes * _SHARE_OF_THE_CACHE)
    cycles = {stage: _cycles(stage, target) for link in links for stage, _ in link.writers}
    cycles[last] = _cycles(last, target)
    tiles = [stage for stage in cycles if stage.kernel.tile]
    passed = sum(link.buffer.nbytes for link in links)
    # Every block reads all the weights, which a product by itself would divide among threads.
    weights = sum(x.nbytes for x in {x for s in tiles for x in s.kernel.reads if not x.block.depth})
    if not tiles or weights > min(room, typical(passed)):
        return None

    # Other stages round their ranges to whole strips, but those of a batch's matrices cannot.
    batched = (stage.rows.height for stage in cycles if stage.rows.group_rank and stage.count == last.count)
    unit_rows = math.lcm(last.rows.height, *batched)
    groups, group_rows = last.rows.groups
    units = groups * ceil_div(group_rows, unit_rows)
    wanted = max(ceil_div(stage.rows.least * typical(units), typical(stage.count)) for stage in cycles)
    unit_bytes = ceil_div(typical(passed), typical(units))
    halos = _halos(links, unit_rows)
    halo_bytes = sum(
        halos[stage] * typical(x.width) * k.buffer.dtype.size for k in links for stage, x in k.writers
    )
    if unit_bytes + halo_bytes > 2 * room and not is_symbolic(passed):
        return None
    block_units = max(min(wanted, room // unit_bytes), _BLOCK_BYTES // unit_bytes, 1)
    start = int(sum(halos[stage] * cycles[stage] / typical(stage.count) for stage in cycles))

    apart = sum(shared_cycles(_UNITS_OF_A_STEP, count, 0, threads) for count in cycles.values())
    apart += sum(_traffic_cycles(link.buffer, room * threads) for link in links) / threads
    blocks = typical(units) / block_units
    work = sum(cycles.values()) + blocks * (len(cycles) * _CYCLES_FOR_A_BLOCK + halo_bytes / 64)
    gain = apart - shared_cycles(typical(units), work, start, threads)
    if is_symbolic(passed):  # A block has as many bytes as it has for the sample.
        block_units = maximum(block_units * unit_bytes * units // maximum(passed, 1), 1)
    return _Chain(links, Cut(unit_rows, block_units, start), gain) if gain > _LEAST_GAIN * apart else None


def _traffic_cycles(buffer: Buffer, room: int) -> float:
    """For a trip through memory. A tensor whose size varies may outgrow any cache."""
    fits = not is_symbolic(buffer.size) and buffer.nbytes <= room
    return typical(buffer.nbytes) / (_OWN_BYTES_A_CYCLE if fits else SHARED_BYTES_A_CYCLE)


def _halos(links: Sequence[Link], unit_rows: int) -> dict[Stage, float]:
    """About how many rows of each stage two neighbouring ranges both compute."""
    last = links[-1].reader
    halos, granules = {last: 0.0}, {last: float(unit_rows)}
    for buffer, writers, reader, read in reversed(links):
        advance = typical(buffer.size) / typical(reader.count)  # for each of the reader's rows
        shared = halos[reader] * advance + max(typical(read.width) - advance, 0)
        for stage, _ in writers:
            together = stage.rows.together
            size = typical(buffer.size) / typical(stage.count)
            is_aligned = granules[reader] * advance % (together * size) == 0
            granules[stage] = granules[reader] * advance / size if is_aligned else together
            halos[stage] = shared / size + (0 if is_aligned else together)
    return halos
