"""Matrix products and direct convolutions.

A row of the left operand is found by index arithmetic and read as a few evenly spaced runs, so a
convolution needs no im2col buffer and a transposed or sliced operand needs no copy.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles.base import LINE_BYTES, CpuTile, Epilogue, RegisterTile
from tailrace.compiler.cpu.tiles.paired_kernel import PairedTile
from tailrace.compiler.cpu.tiles.paired_scaling import BalancedWeights, balance_rows, in_threes
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Var, extents_of, position
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.ir.scalar import Substitution
from tailrace.compiler.llvm.builder import PTR, Int, Value, type_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import Indices, View
from tailrace.compiler.passes import loops
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div, is_multiple, typical

_ENOUGH_STRIPS = 8  # to hide the reading of a panel
_SHARE_FOR_WEIGHTS, _SHARE_FOR_ROWS = 0.5, 0.3  # of the cache
_MOST_TERMS = 800  # in a turn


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
        self.left: Buffer
        self.left, address = (
            x.data if x.op == "load" else (b.literal(np.full(1, x.value, x.dtype.numpy)), ZERO)
        )
        self.row_address = Substitution(dict.fromkeys(depth, ZERO)).index(address)
        offsets, self.run = runs([(var.extent, address.stride(var) or 0) for var in depth if var.extent != 1])
        self.taps = b.lengths(offsets)
        computed = [
            node.data[0] for node in scalar.walk(scalar.index_value(self.row_address)) if node.op == "load"
        ]
        self.operands = [self.left, self.taps, *computed]


class Strips:
    """Finds the operands and stores the results of a product, a tile's height of rows at a time."""

    def __init__(self, e: Emitter, out: Buffer, kernel: Kernel, product: Product, tile: RegisterTile) -> None:
        self._e, self._product, self._tile = e, product, tile
        among = [var for var in kernel.vars[:-1] if var not in product.batch]
        kernel, merged = loops.merge_adjacent(kernel, among, [product.row_address])
        self._address = Substitution(merged).index(product.row_address)
        self._vars = [var for var in kernel.vars[:-1] if var not in product.batch]
        self.epilogue = Epilogue(e, out, kernel, tile.dtype, tile.vectors)

    def row(self, number: Value) -> Value:
        """Its address. Rows past the last repeat it."""
        with self._e.scope(self._e.digits(number.at_most(self._product.m - 1), self._vars)):
            return self._e.address(self._product.left, self._address)

    def find(self, first_row: Value) -> tuple[Value, tuple[Value, int]]:
        return self.find_rows(lambda r: first_row + r)

    def find_rows(self, number: Callable[[Value], Value]) -> tuple[Value, tuple[Value, int]]:
        """Tables of the rows' addresses and of the taps, given the number of each row of the tile."""
        code, taps = self._e.code, self._product.taps
        rows = code.stack(PTR, max(self._tile.rows, 2))
        with code.loop(0, self._tile.rows) as r:
            code.store_at(self.row(number(r)), rows, r)
        return rows, (self._e.address(taps, ZERO), taps.size)

    def store(self, first_row: Value, panel: Value, sums: Value) -> None:
        code, tile, m = self._e.code, self._tile, self._product.m
        count = tile.rows if is_multiple(m, tile.rows) else (code.integer(m) - first_row).at_most(tile.rows)
        self.store_rows(lambda r: first_row + r, count, panel, sums)

    def store_rows(self, number: Callable[[Value], Value], count: Int, panel: Value, sums: Value) -> None:
        code, tile = self._e.code, self._tile
        with code.loop(0, count) as r:
            row_sums = code.offset(sums, type_of(tile.dtype), r * tile.columns)
            self.epilogue.store_row(self._e.digits(number(r), self._vars), row_sums, panel)


class TiledProduct(CpuTile):
    def __init__(self, product: Product, tile: RegisterTile, *packed: Buffer) -> None:
        self.product, self.tile = product, tile
        self.operands = [*product.operands, *packed]
        self.flops = 2 * typical(product.batches * product.m * product.n * product.k)
        self.cycles = int(typical(product.batches) * tile.cycles(product.m, product.n, product.k))

    def __str__(self) -> str:
        p = self.product
        return f"product {f'{p.batches}x' if p.batches != 1 else ''}{p.m}x{p.k}x{p.n} in {self.tile} tiles"


class Gemm(TiledProduct):
    def __init__(self, b: Builder, product: Product, tile: RegisterTile) -> None:
        self.panels = tile.pack(b, product.right, len(product.batch))
        super().__init__(product, tile, self.panels)

    def _panels_per_group(self, target: Target, panels: int) -> int:
        """Rows are swept once per group of panels. The operand that is read again should stay cached."""
        p = self.product
        budget, batches, panels = target.cache_bytes // 2, typical(p.batches), typical(panels)
        if typical(p.m) < typical(p.n) and typical(p.left.nbytes) // batches <= budget:
            return 1
        fitting = max(budget // (typical(self.panels.nbytes) // batches // panels), 1)
        return ceil_div(panels, ceil_div(panels, fitting))

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, tile, product = e.code, self.tile, self.product
        element, strips = type_of(tile.dtype), Strips(e, out, kernel, product, tile)
        panels, panel_size = ceil_div(product.n, tile.columns), product.k * tile.columns
        per_group = self._panels_per_group(e.target, panels)
        group, strip = Var(ceil_div(panels, per_group)), Var(ceil_div(product.m, tile.rows))
        unit_vars, sums = [*product.batch, group, strip], code.stack(element, tile.rows * tile.columns)
        with code.loop(e.begin, e.end) as unit:
            place = dict.fromkeys(unit_vars, code.integer(0)) | e.digits(unit, unit_vars)
            first_row, first_panel = place[strip] * tile.rows, place[group] * per_group
            with e.scope(place):
                rows, taps = strips.find(first_row)
                batch = e.address(self.panels, position(product.batch) * (panels * panel_size))
                with code.loop(first_panel, (first_panel + per_group).at_most(panels)) as p:
                    panel = code.offset(batch, element, p * panel_size)
                    # The first strips of a group each fetch a part of the next group.
                    part = product.k * LINE_BYTES // tile.dtype.size
                    ahead = (
                        place[strip].at_most(ceil_div(panel_size, part) - 1) * part + per_group * panel_size
                    )
                    # A single strip reads the panels in one stream, which the processor follows by itself.
                    upcoming = None if strip.extent == 1 else code.offset(panel, element, ahead)
                    tile.multiply(code, rows, taps, product.run, panel, sums, upcoming)
                    strips.store(first_row, p, sums)
        return Workload(math.prod(extents_of(unit_vars)), self.cycles + strips.epilogue.cycles)

    def emit_rows(
        self, e: Emitter, out: Buffer, kernel: Kernel, batch: Value, start: Value, stop: Value
    ) -> None:
        """A few whole strips of one matrix, whose panels are in the cache."""
        code, tile, product = e.code, self.tile, self.product
        element, strips = type_of(tile.dtype), Strips(e, out, kernel, product, tile)
        panels, sums = ceil_div(product.n, tile.columns), code.stack(element, tile.rows * tile.columns)
        with (
            e.scope(dict.fromkeys(product.batch, code.integer(0)) | e.digits(batch, product.batch)),
            code.loop(0, (stop - start + (tile.rows - 1)) // tile.rows) as strip,
        ):
            first_row = start + strip * tile.rows
            rows, taps = strips.find(first_row)
            with code.loop(0, panels) as p:
                at = (batch * panels + p) * (product.k * tile.columns)
                tile.multiply(
                    code,
                    rows,
                    taps,
                    product.run,
                    code.offset(e.address(self.panels, ZERO), element, at),
                    sums,
                    None,
                )
                strips.store(first_row, p, sums)


class PairedGemm(TiledProduct):
    """A thread balances a block of rows into its scratch memory, and takes it past each panel."""

    tile: PairedTile

    def __init__(self, b: Builder, product: Product, tile: PairedTile) -> None:
        self.weights = BalancedWeights(b, tile, product.right.reshape([1, product.k, product.n]))
        super().__init__(product, tile, self.weights.buffer)

    def _strips_per_block(self, target: Target) -> int:
        """Weights that stay in the cache need no reuse; the rest are read once for each block."""
        strips = ceil_div(typical(self.product.m), self.tile.rows)
        if (
            self.weights.buffer.nbytes <= target.cache_bytes * _SHARE_FOR_WEIGHTS
            and strips >= 2 * _ENOUGH_STRIPS
        ):
            return 1
        fitting = int(target.cache_bytes * _SHARE_FOR_ROWS) // (4 * self.tile.strip_floats(self.product.k))
        blocks = ceil_div(strips, max(fitting, _ENOUGH_STRIPS))
        return ceil_div(strips, blocks + blocks % 2 * (blocks > 1))

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, tile, product, weights = e.code, self.tile, self.product, self.weights
        element, strips = type_of(tile.dtype), Strips(e, out, kernel, product, tile)
        total, per_block = ceil_div(product.m, tile.rows), self._strips_per_block(e.target)
        # A long panel is taken in turns, which round less and keep what the strips share in the cache.
        depth = in_threes(product.k)
        terms = in_threes(ceil_div(depth, ceil_div(depth, _MOST_TERMS)))
        room = tile.strip_floats(product.k) + tile.rows * tile.columns
        with code.loop(e.begin, e.end) as unit, code.loop(0, ceil_div(depth, terms)) as turn:
            first, p = unit // weights.panels * per_block, unit % weights.panels
            count, panel = (code.integer(total) - first).at_most(per_block), weights.panel(e, p)
            start, stop = turn * terms, (turn * terms + terms).at_most(depth)
            with code.loop(0, 1 if per_block == 1 else count) as s, e.scope():
                first_row, sums = (first + s) * tile.rows, code.offset(e.scratch, element, s * room)
                rows = code.offset(sums, element, tile.rows * tile.columns)
                with code.when((unit.equals(e.begin) | p.equals(0)) & turn.equals(0)), e.scope():
                    scales = weights.scales(e, code.integer(0))
                    balance_rows(code, tile, *strips.find(first_row), product.run[0], scales, rows)
                if per_block == 1:
                    # The first two panels each fetch half of the next strip.
                    ahead = strips.row(first_row + (p.at_most(1) * (tile.rows // 2) + tile.rows)), 1
                else:
                    following = code.select(
                        stop < depth,
                        code.offset(panel, element, stop * tile.columns),
                        weights.panel(e, (p + 1) % weights.panels),
                    )
                    ahead = tile.fetching(following, terms, s, count, per_block)
                tile.multiply_pairs(code, rows, panel, product.k, sums, ahead, (start, stop))
                with code.when(stop.equals(depth)):
                    strips.store(first_row, p, sums)
        blocks = ceil_div(total, per_block)
        cycles = self.cycles + strips.epilogue.cycles
        # A share that starts within a block balances that block again.
        shares = min(max(typical(blocks) // 4, 1), 8)
        return Workload(blocks * weights.panels, cycles, shares, 4 * per_block * room)


def runs(depth: list[tuple[int, int]]) -> tuple[list[int], tuple[int, int]]:
    """Nested (extent, stride) loops as the offsets of equal runs, and a run's (count, step)."""
    count, step = depth.pop() if depth else (1, 1)
    while depth and depth[-1][1] == count * step:
        count *= depth.pop()[0]
    starts = itertools.product(*([k * stride for k in range(extent)] for extent, stride in depth))
    return [sum(start) for start in starts], (count, step)
