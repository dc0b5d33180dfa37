"""Matrix products and direct convolutions.

A row of the left operand is found by index arithmetic and read as a few evenly spaced runs, so a
convolution needs no im2col buffer and a transposed or sliced operand needs no copy. The right operand is
packed into panels, unless it is small and few rows would use them.
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.codegen.work_split import choose_part, part_of, runs_of_grid
from tailrace.compiler.cpu.cost_model import SHARED_BYTES_A_CYCLE
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles.base import Epilogue, Rows, RowTile
from tailrace.compiler.cpu.tiles.micro_kernels.interface import (
    MicroKernel,
    Panels,
    Prefetch,
    RowTable,
)
from tailrace.compiler.cpu.tiles.micro_kernels.plain import PlainKernel
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Index, Var, combine, extents_of, position
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.ir.scalar import Substitution
from tailrace.compiler.llvm.builder import BYTE, PTR, Int, Value, Variable, type_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import Indices, View
from tailrace.compiler.passes import loops
from tailrace.core.dtypes import int64
from tailrace.core.expr import Expr
from tailrace.core.sizes import (
    ceil_div,
    common_factor,
    is_multiple,
    is_symbolic,
    lowest,
    maximum,
    minimum,
    surely_below,
    typical,
)

_ENOUGH_STRIPS = 8  # to hide the reading of a panel
_SHARE_FOR_WEIGHTS, _SHARE_FOR_ROWS = 0.5, 0.3  # of the cache
_BYTES_A_CYCLE = 60  # for reading a panel again, most of which the multiplying hides
_STRIPS_THAT_HIDE_A_REMAINDER = 64
_ROWS_THAT_REUSE_PANELS = 24


class Product:
    """The sum of x * y as a batch of matrix products, and where the rows of the left ones lie."""

    def __init__(self, b: Builder, axes: Sequence[Var], depth: Sequence[Var], x: Expr, y: Expr) -> None:
        *outer, column = axes
        if x.op != "load" or any(x.data[1].stride(var) is None for var in depth):
            x = b.tabulate(x, [*outer, *depth])
        self.batch = [var for var in outer if var in scalar.free(y)]
        self.m = math.prod(var.extent for var in outer if var not in self.batch)
        self.n, self.k = column.extent, math.prod(extents_of(depth))
        self.batches = math.prod(extents_of(self.batch))
        variables = [*self.batch, *depth, column]

        def right(i: Indices) -> Expr:
            return Substitution(dict(zip(variables, i, strict=True)))(y)

        self.right = View(y.dtype, extents_of(variables), right)
        self.element, self._right_element, self._depth, self._column = x, y, depth, column
        self.left: Buffer
        self.left, address = (
            x.data if x.op == "load" else (b.literal(np.full(1, x.value, x.dtype.numpy)), ZERO)
        )
        self.row_address = Substitution(dict.fromkeys(depth, ZERO)).index(address)
        self.taps, self.run = runs(b, [(x.extent, address.stride(x) or 0) for x in depth if x.extent != 1])
        computed = [
            node.data[0] for node in scalar.walk(scalar.index_value(self.row_address)) if node.op == "load"
        ]
        self.operands = [self.left, self.taps, *computed]

    def right_in_memory(self) -> tuple[Buffer, Index, int] | None:
        """If the right matrices lie in rows: their buffer, where each starts, and the stride of its terms."""
        y, depth = self._right_element, [var for var in self._depth if var.extent != 1]
        if y.op != "load" or not depth:
            return None
        buffer, address = y.data
        if not all(isinstance(atom, Var) for atom in address.atoms) or address.stride(self._column) != 1:
            return None
        stride = address.stride(depth[-1])
        steps = ((address.stride(a), address.stride(z) * z.extent) for a, z in itertools.pairwise(depth))
        if is_symbolic(stride, self.n) or stride <= 0 or any(outer != inner for outer, inner in steps):
            return None
        return buffer, Substitution(dict.fromkeys([*self._depth, self._column], ZERO)).index(address), stride

    def row_vars(self, kernel: Kernel) -> list[Var]:
        """Those of the kernel that number the rows of one matrix."""
        return [var for var in kernel.vars[:-1] if var not in self.batch]


class Gemm(RowTile):
    """A product by a micro-kernel. Its rows are those of each matrix in turn."""

    def __init__(self, b: Builder, product: Product, micro: MicroKernel) -> None:
        self.product, self.micro = product, micro
        count = ceil_div(product.n, micro.columns)
        self.is_packed = not (isinstance(micro, PlainKernel) and micro.stride)
        if not self.is_packed and (found := product.right_in_memory()):
            buffer, self._matrix, _ = found
            self.panels = Panels(buffer, product.batches * count, product.k, micro.columns)
        else:
            self.panels = micro.pack(b, product.right, len(product.batch))
            self._matrix = position(product.batch) * (count * self.panels.size)
        self.operands = [*product.operands, self.panels.buffer]
        self.flops = 2 * typical(product.batches * product.m * product.n * product.k)
        self.cycles = int(typical(product.batches) * micro.cycles(product.m, product.n, product.k))

    @staticmethod
    def of(b: Builder, product: Product, micro: MicroKernel) -> "Gemm":
        return (PackedGemm if micro.packs_rows else InPlaceGemm)(b, product, micro)

    def heights(self) -> list[int]:
        """Of the micro-kernels that its strips need, so that a short last one multiplies no row in vain."""
        m, most = self.product.m, self.micro.rows
        if is_symbolic(m):  # Each takes time to compile, so only those that can occur and would matter.
            factor, unnoticed = (
                common_factor(m, most),
                max(lowest(m) or 0, 0) // _STRIPS_THAT_HIDE_A_REMAINDER,
            )
            return sorted(range(most, 0, -factor * (unnoticed // factor + 1)))
        return sorted({m % most or most, most}) if m < _STRIPS_THAT_HIDE_A_REMAINDER * most else [most]

    def __str__(self) -> str:
        p = self.product
        return f"product {f'{p.batches}x' if p.batches != 1 else ''}{p.m}x{p.k}x{p.n} in {self.micro} tiles"

    def rows(self, kernel: Kernel) -> Rows:
        p = self.product
        rows = Rows([*p.batch, *p.row_vars(kernel)], [p.element], cycles=self.cycles, height=self.micro.rows)
        return rows._replace(least=_ROWS_THAT_REUSE_PANELS, group_rank=len(p.batch) * (p.batches != 1))

    def emit_rows(self, e: Emitter, out: Buffer, kernel: Kernel, start: Value, stop: Value) -> Workload:
        code, batch, m = e.code, self.product.batch, self.product.m
        with code.loop(start // m, stop.ceil_div(m)) as matrix, e.scope(e.digits(matrix, batch)):
            within = (start - matrix * m).at_least(0), (stop - matrix * m).at_most(m)
            strips = Strips(e, out, kernel, self, within)
            scratch_bytes = self._emit_strips(e, strips)
        return Workload(self.product.batches * m, self.cycles + strips.epilogue.cycles, 0, scratch_bytes)

    @abstractmethod
    def _emit_strips(self, e: Emitter, strips: "Strips") -> int:
        """All of these, with every panel. Gives the bytes of scratch memory that it needs."""


class Strips:
    """Finds the operands and stores the results of one matrix, a micro-kernel's height of rows at a time."""

    def __init__(
        self, e: Emitter, out: Buffer, kernel: Kernel, gemm: Gemm, within: tuple[Value, Value] | None = None
    ) -> None:
        """For the rows `within` a range, or for all."""
        product, micro = gemm.product, gemm.micro
        self._e, self._product, self._micro = e, product, micro
        self._start: Int = within[0] if within else 0
        self._stop: Int = within[1] if within else product.m
        self._heights = gemm.heights()
        self._are_whole = not within and is_multiple(product.m, micro.rows)
        self.count = _ceil_div(within[1] - within[0] if within else product.m, micro.rows)
        kernel, merged = loops.merge_adjacent(kernel, product.row_vars(kernel), [product.row_address])
        self._address, self._vars = Substitution(merged).index(product.row_address), product.row_vars(kernel)
        self._are_easily_found = not is_symbolic(*extents_of(self._vars[1:]))  # with no true division
        self.epilogue = Epilogue(e, out, kernel, micro.accumulator, micro.vectors)

    def first_row(self, strip: Value) -> Value:
        return strip * self._micro.rows + self._start

    def row(self, number: Value) -> Value:
        """Its address. Rows past the last repeat it."""
        return self._row_at(self._e.digits(number.at_most(self._stop - 1), self._vars))

    def _row_at(self, place: dict[Var, Value]) -> Value:
        with self._e.scope(place):
            return self._e.address(self._product.left, self._address)

    def prefetch(self, first_row: Value, count: int, first_term: Value) -> Prefetch:
        """Of so many rows, over all the turns. It takes them to lie one after the other."""
        step = count * self._product.left.dtype.size
        return Prefetch(self._e.code.offset(self.row(first_row), BYTE, first_term * step), step)

    def find(self, first_row: Value, unrolled: bool = False) -> RowTable:
        code, most = self._e.code, self._micro.rows
        if self._are_easily_found and not unrolled:
            return self.find_rows(lambda r: first_row + r)
        rows, height = code.stack(PTR, max(most, 2)), code.integer(self.height(first_row))
        if self._are_easily_found:
            for k in range(most):
                code.store_at(self.row(first_row + k), rows, k)
            return self._table(rows)
        with self._e.iterations(first_row, height, self._vars) as (r, place):
            code.store_at(self._row_at(place), rows, r)
        with code.when(height < most), code.loop(height, most) as r:
            code.store_at(code.load_at(PTR, rows, height - 1), rows, r)
        return self._table(rows)

    def find_rows(self, number: Callable[[Value], Value]) -> RowTable:
        """Given the number of each row of the strip."""
        code = self._e.code
        rows = code.stack(PTR, max(self._micro.rows, 2))
        with code.loop(0, self._micro.rows) as r:
            code.store_at(self.row(number(r)), rows, r)
        return self._table(rows)

    def _table(self, rows: Value) -> RowTable:
        taps = self._product.taps
        return RowTable(rows, self._e.address(taps, ZERO), taps.size, *self._product.run)

    def height(self, first_row: Value) -> Int:
        most = self._micro.rows
        return most if self._are_whole else (self._e.code.integer(self._stop) - first_row).at_most(most)

    def by_height(self, height: Int, emit: Callable[[MicroKernel], None]) -> None:
        """Emit code for the shortest micro-kernel that has so many rows."""
        code, heights = self._e.code, self._heights
        for below, rows in zip([0, *heights], heights, strict=False):
            fits = code.binary("sub", code.integer(height), below + 1)
            with code.when(code.compare("icmp ult", fits, rows - below)) if heights[1:] else nullcontext():
                emit(self._micro.shortened(rows))

    def store(self, first_row: Value, panel: Value, sums: Value) -> None:
        with self._e.iterations(first_row, self.height(first_row), self._vars) as (r, place):
            self._store_row(r, place, panel, sums)

    def store_from_registers(self, first_row: Value, panel: Value, sums: Sequence[Sequence[Value]]) -> None:
        """Given each row's vectors, which must all hold some column. Rows past the last repeat it."""
        e, micro = self._e, self._micro
        if self._are_easily_found and self.epilogue.is_short:
            for r, row in enumerate(sums):
                place = e.digits((first_row + r).at_most(self._stop - 1), self._vars)
                self.epilogue.store_vectors(place, row, panel)
            return
        room = micro.room_for_sums(e.code)
        for k, vector in enumerate(itertools.chain(*sums)):
            e.code.store_at(vector, room, k * micro.lanes)
        self.store(first_row, panel, room)

    def store_rows(self, number: Callable[[Value], Value], count: Int, panel: Value, sums: Value) -> None:
        with self._e.code.loop(0, count) as r:
            self._store_row(r, self._e.digits(number(r), self._vars), panel, sums)

    def _store_row(self, r: Value, place: dict[Var, Value], panel: Value, sums: Value) -> None:
        micro = self._micro
        self.epilogue.store_row(place, self._e.code.offset(sums, micro.vector, r * micro.columns), panel)


class InPlaceGemm(Gemm):
    """A thread takes a strip, from where it lies, past a group of panels."""

    def _grouping(self, e: Emitter, panels: int) -> tuple[int, int]:
        """The number of groups, and the panels in each.

        Rows are swept once for each group, and the operand that is read again should stay cached.
        """
        p, budget = self.product, e.target.cache_bytes // 2
        batches, usual = typical(p.batches), typical(panels)
        fitting = usual
        if self.is_packed:
            fitting = max(budget * batches * usual // typical(self.panels.buffer.nbytes), 1)
        row_bytes = typical(p.left.nbytes) / batches / typical(p.m)
        # Up to each number of rows, a group has so many panels.
        limits = [(min(typical(p.n) - 1, int(budget / row_bytes)), 1)]
        cycles = max(self.cycles, typical(self.panels.buffer.nbytes) // SHARED_BYTES_A_CYCLE)

        def streams(most: int, count: int) -> Workload:
            """Panels that are not side by side are read at about half the rate."""
            return Workload(batches * ceil_div(usual, count), cycles if count == most else 2 * cycles)

        for rows in reversed(self.heights()):
            if (most := self._widest(rows).panels) > 1:
                limits.append((rows, choose_part(most, e.threads, partial(streams, most))))
        strips = batches * ceil_div(typical(p.m), self.micro.rows)
        per_group = part_of(usual, ceil_div(usual, ceil_div(usual, fitting)), strips, cycles, e.threads)
        groups = ceil_div(panels, per_group)
        for rows, size in limits:
            applies = minimum(maximum(rows + 1 - p.m, 0), 1)
            per_group += (size - per_group) * applies
            groups += (ceil_div(panels, size) - groups) * applies
            groups, per_group = maximum(groups, 1), maximum(per_group, 1)
        return groups, per_group

    def _widest(self, rows: int) -> MicroKernel:
        """For a matrix of so many rows. Beside whole strips, a short one takes a panel at a time."""
        m, micro = self.product.m, self.micro.shortened(rows)
        if is_symbolic(self.product.n) or surely_below(rows, m) or surely_below(m, rows):
            return micro
        return micro.side_by_side(ceil_div(self.product.n, micro.columns))

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        strips, panels = Strips(e, out, kernel, self), ceil_div(self.product.n, self.micro.columns)
        groups, per_group = self._grouping(e, panels)
        group, strip = Var(groups), Var(ceil_div(self.product.m, self.micro.rows))
        unit_vars = [*self.product.batch, group, strip]
        with e.code.loop(e.begin, e.end) as unit, e.scope(place := e.digits(unit, unit_vars)):
            # A single strip reads the panels in one stream, which the processor follows by itself.
            self._emit_strip(e, strips, place[strip], place[group], per_group, strip.extent != 1)
        return Workload(math.prod(extents_of(unit_vars)), self.cycles + strips.epilogue.cycles)

    def _emit_strips(self, e: Emitter, strips: Strips) -> int:
        """They are few, and all the panels are one group that stays in the cache."""
        panels = ceil_div(self.product.n, self.micro.columns)
        with e.code.loop(0, strips.count) as strip:
            self._emit_strip(e, strips, strip, e.code.integer(0), panels, False)
        return 0

    def _emit_strip(
        self, e: Emitter, strips: Strips, strip: Value, group: Value, per_group: int, fetches_next: bool
    ) -> None:
        code, micro, product, size = e.code, self.micro, self.product, self.panels.size
        element, panels = type_of(micro.operand), ceil_div(product.n, micro.columns)
        first_row, first_panel, ahead = strips.first_row(strip), group * per_group, None
        height, stop = strips.height(first_row), (first_panel + per_group).at_most(panels)
        widest = [self._widest(rows) for rows in self.heights()]
        sums, rows = max(widest, key=lambda x: x.panels * x.rows).room_for_sums(code), strips.find(first_row)
        matrix = e.address(self.panels.buffer, self._matrix)
        if fetches_next and self.is_packed:  # As for the first panel.
            following = code.offset(matrix, element, per_group * size)
            ahead = micro.prefetch_share(following, product.k, strip, strips.count)
        number, taken = Variable(first_panel), Variable(code.integer(1))

        def multiply(short: MicroKernel) -> None:
            wide = self._widest(short.rows)
            if wide.panels > 1:
                fits = (p + wide.panels <= stop) & code.integer(height).equals(wide.rows)
                with code.when(fits):
                    wide.multiply(rows, panel, sums, upcoming)
                    taken.set(code.integer(wide.panels))
            with code.when(fits.equals(0)) if wide.panels > 1 else nullcontext():
                short.multiply(rows, panel, sums, upcoming)

        with code.forever() as done:
            p = number.get()
            panel = code.offset(matrix, element, p * size)
            upcoming = ahead and ahead._replace(address=code.offset(ahead.address, element, p * size))
            taken.set(code.integer(1))
            strips.by_height(height, multiply)
            with code.loop(0, taken.get() if any(x.panels > 1 for x in widest) else 1) as k:
                strips.store(first_row, p + k, code.offset(sums, micro.vector, k * height * micro.columns))
            number.set(p + taken.get())
            code.jump_if(number.get() >= stop, done)


class PackedGemm(Gemm):
    """A thread packs a block of strips into scratch memory, and takes it past each panel of their matrix."""

    @property
    def _panel_count(self) -> int:
        return ceil_div(self.product.n, self.micro.columns)

    @property
    def _strip_bytes(self) -> int:
        return self.micro.rows * self.micro.packed_row_length(self.product.k) * self.micro.operand.size

    def _stays_cached(self, target: Target) -> bool:
        """Whether the panels fit, and enough strips use them to repay the first reading."""
        nbytes = typical(self.panels.buffer.nbytes) // typical(self.product.batches)
        has_room = nbytes <= target.cache_bytes * _SHARE_FOR_WEIGHTS
        return has_room and typical(self.product.m) > (2 * _ENOUGH_STRIPS - 1) * self.micro.rows

    def _strips_per_block(self, target: Target) -> int:
        """At most. Weights that stay in the cache need no reuse; the rest are read once for each block."""
        strips = ceil_div(typical(self.product.m), self.micro.rows)
        if self._stays_cached(target):
            return 1
        fitting = max(int(target.cache_bytes * _SHARE_FOR_ROWS) // typical(self._strip_bytes), _ENOUGH_STRIPS)
        if is_symbolic(self.product.m):
            return fitting
        blocks = ceil_div(strips, fitting)
        return ceil_div(strips, blocks + blocks % 2 * (blocks > 1))

    def _workload(self, target: Target, threads: int, per_block: int) -> Workload:
        """Each block reads the panels again, and each thread packs the strips that it needs."""
        micro, panels = self.micro, self.panels
        strips, count = ceil_div(self.product.m, micro.rows), typical(panels.number)
        reading = (
            0 if self._stays_cached(target) else typical(panels.size) * micro.operand.size // _BYTES_A_CYCLE
        )
        again = (ceil_div(typical(strips), per_block) - 1) * count * reading
        repacked = min(per_block, ceil_div(typical(strips) * count, threads))
        start = repacked * int(micro.cycles(micro.rows, 0, panels.depth)) + reading
        return Workload(strips * panels.number, self.cycles + again, start, resumes=True)

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        strips, workload = Strips(e, out, kernel, self), partial(self._workload, e.target, e.threads)
        per_block = choose_part(self._strips_per_block(e.target), e.threads, workload)
        each = ceil_div(self.product.m, self.micro.rows) * self._panel_count
        matrices = (0, 1) if self.product.batches == 1 else (e.begin // each, e.end.ceil_div(each))
        with e.code.loop(*matrices) as matrix, e.scope(e.digits(matrix, self.product.batch)):
            since, begin, end = (
                (x - matrix * each).at_least(0).at_most(each) for x in (e.since, e.begin, e.end)
            )
            scratch_bytes = self._emit_units(e, strips, per_block, (since, begin, end))
        found = workload(per_block)
        return found._replace(cycles=found.cycles + strips.epilogue.cycles, scratch_bytes=scratch_bytes)

    def _emit_strips(self, e: Emitter, strips: Strips) -> int:
        units = strips.count * self._panel_count
        return self._emit_units(e, strips, self._strips_per_block(e.target), (0, 0, units))

    def _emit_units(self, e: Emitter, strips: Strips, per_block: int, units: tuple[Int, Int, Int]) -> int:
        code, micro, panels = e.code, self.micro, self.panels
        depth, terms = panels.depth, micro.turn_length(panels.depth)
        # Each strip has its sums, and then its packed rows.
        length = micro.rows * micro.columns + ceil_div(self._strip_bytes, micro.accumulator.size)
        rows_are_far = (
            typical(self.product.left.nbytes) > e.target.cache_bytes
            and typical(self.product.m) > _ENOUGH_STRIPS * micro.rows
        )
        grid = runs_of_grid(code, units, strips.count, per_block, self._panel_count)
        matrix = e.value(scalar.index_value(position(self.product.batch)))
        with grid as run, code.loop(0, ceil_div(depth, terms)) as turn:
            p, panel = run.panel, panels.at(e, number := matrix * self._panel_count + run.panel)
            start, stop = turn * terms, (turn * terms + terms).at_most(depth)
            with code.loop(run.start, run.stop) as s, e.scope():
                first_row = strips.first_row(run.first_strip + s)
                sums = code.offset(e.scratch, micro.vector, s * length)
                room = code.offset(sums, micro.vector, micro.rows * micro.columns)
                is_new = (s < run.first_prepared) & turn.equals(0)
                locate = partial(strips.find, first_row)
                strip = micro.pack_strip(e, locate, panels, matrix, room, is_new)
                if per_block == 1:  # The first two panels each fetch half of the next strip.
                    half = p.at_most(1) * (micro.rows // 2)
                    ahead = strips.prefetch(first_row + half + micro.rows, ceil_div(micro.rows, 2), start)
                else:
                    following = code.select(
                        stop < depth,
                        code.offset(panel, type_of(micro.operand), stop * micro.columns),
                        panels.at(e, number - p + (p + 1) % self._panel_count),
                    )
                    ahead = micro.prefetch_share(following, terms, s - run.start, run.stop - run.start)
                    if rows_are_far:  # The next strip is then more worth fetching than the second panel.
                        ahead = ahead.unless(
                            is_new, strips.prefetch(first_row + micro.rows, micro.rows, start)
                        )
                    ahead = ahead.unless(
                        code.integer(strips.count).equals(1), micro.prefetch_near(panel, start)
                    )
                strips.by_height(
                    strips.height(first_row), lambda x: x.multiply(strip, panel, sums, ahead, (start, stop))
                )
                with code.when(stop.equals(depth)):
                    strips.store(first_row, p, sums)
        return per_block * length * micro.accumulator.size


def _ceil_div(number: Int, divisor: int) -> Int:
    return number.ceil_div(divisor) if isinstance(number, Value) else ceil_div(number, divisor)


def runs(b: Builder, depth: list[tuple[int, int]]) -> tuple[Buffer, tuple[int, int]]:
    """Nested (extent, stride) loops as the offsets of equal runs, and a run's (count, step)."""
    count, step = depth.pop() if depth else (1, 1)
    while depth and depth[-1][1] == count * step:
        count *= depth.pop()[0]
    extents, strides = [extent for extent, _ in depth], [stride for _, stride in depth]
    if is_symbolic(*extents):
        table = View(
            int64, tuple(extents), lambda i: scalar.index_value(combine(zip(i, strides, strict=True)))
        )
        return b.in_memory(table), (count, step)
    starts = itertools.product(*([k * stride for k in range(extent)] for extent, stride in depth))
    return b.lengths([sum(start) for start in starts]), (count, step)
