"""Matrix products and direct convolutions.

A row of the left operand is found by index arithmetic and read as a few evenly spaced runs, so a
convolution needs no im2col buffer and a transposed or sliced operand needs no copy.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tailrace.compiler import loops, scalar
from tailrace.compiler.cpu.emitter import Emitter, Workload
from tailrace.compiler.cpu.llvm import PTR, type_of
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles import LINE_BYTES, CpuTile, Epilogue, RegisterTile
from tailrace.compiler.index import ZERO, Var, extents_of, position
from tailrace.compiler.kernels import Buffer, Kernel
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import Indices, View
from tailrace.compiler.scalar import Substitution
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div, is_multiple, typical


class Gemm(CpuTile):
    def __init__(
        self, b: Builder, target: Target, axes: Sequence[Var], depth: Sequence[Var], x: Expr, y: Expr
    ) -> None:
        *outer, column = axes
        if x.op != "load" or any(x.data[1].stride(var) is None for var in depth):
            x = b.tabulate(x, [*outer, *depth])
        self.batch = [var for var in outer if var in scalar.free(y)]
        self.m = math.prod(var.extent for var in outer if var not in self.batch)
        self.n, self.k = column.extent, math.prod(extents_of(depth))
        self.batches = math.prod(extents_of(self.batch))
        self.flops = 2 * typical(self.batches * self.m * self.n * self.k)
        self.tile = RegisterTile.choose(target, x.dtype, self.m, self.n, self.k)

        variables = [*self.batch, *depth, column]

        def right(i: Indices) -> Expr:
            return Substitution(dict(zip(variables, i, strict=True)))(y)

        self.panels = self.tile.pack(b, View(y.dtype, extents_of(variables), right), len(self.batch))
        self.left: Buffer
        self.left, address = (
            x.data if x.op == "load" else (b.literal(np.full(1, x.value, x.dtype.numpy)), ZERO)
        )
        self.row_address = Substitution(dict.fromkeys(depth, ZERO)).index(address)
        offsets, self.run = _runs(
            [(var.extent, address.stride(var) or 0) for var in depth if var.extent != 1]
        )
        self.taps = b.lengths(offsets)
        computed = [
            node.data[0] for node in scalar.walk(scalar.index_value(self.row_address)) if node.op == "load"
        ]
        self.operands = [self.left, self.panels, self.taps, *computed]

    def __str__(self) -> str:
        batch = f"{self.batches}x" if self.batches != 1 else ""
        return f"product {batch}{self.m}x{self.k}x{self.n} in {self.tile} tiles"

    def _panels_per_group(self, target: Target, panels: int) -> int:
        """Rows are swept once per group of panels. The operand that is read again should stay cached."""
        budget, batches, panels = target.cache_bytes // 2, typical(self.batches), typical(panels)
        if typical(self.m) < typical(self.n) and typical(self.left.nbytes) // batches <= budget:
            return 1
        fitting = max(budget // (typical(self.panels.nbytes) // batches // panels), 1)
        return ceil_div(panels, ceil_div(panels, fitting))

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, tile = e.code, self.tile
        element = type_of(tile.dtype)
        among = [var for var in kernel.vars[:-1] if var not in self.batch]
        kernel, merged = loops.merge_adjacent(kernel, among, [self.row_address])
        row_address = Substitution(merged).index(self.row_address)
        row_vars = [var for var in kernel.vars[:-1] if var not in self.batch]
        epilogue = Epilogue(e, out, kernel, tile.dtype, tile.vectors)

        panels, panel_size = ceil_div(self.n, tile.columns), self.k * tile.columns
        per_group = self._panels_per_group(e.target, panels)
        group, strip = Var(ceil_div(panels, per_group)), Var(ceil_div(self.m, tile.rows))
        unit_vars = [*self.batch, group, strip]
        rows, sums = code.stack(PTR, max(tile.rows, 2)), code.stack(element, tile.rows * tile.columns)
        with code.loop(e.begin, e.end) as unit:
            place = dict.fromkeys(unit_vars, code.integer(0)) | e.digits(unit, unit_vars)
            first_row, first_panel = place[strip] * tile.rows, place[group] * per_group
            with e.scope(place):
                # Rows past the last repeat it, and are not stored.
                with (
                    code.loop(0, tile.rows) as r,
                    e.scope(e.digits((first_row + r).at_most(self.m - 1), row_vars)),
                ):
                    code.store(e.address(self.left, row_address), code.offset(rows, PTR, r))
                taps = e.address(self.taps, ZERO), self.taps.size
                batch = e.address(self.panels, position(self.batch) * (panels * panel_size))
                with code.loop(first_panel, (first_panel + per_group).at_most(panels)) as p:
                    panel = code.offset(batch, element, p * panel_size)
                    # The first strips of a group each fetch a part of the next group.
                    part = self.k * LINE_BYTES // tile.dtype.size
                    ahead = (
                        place[strip].at_most(ceil_div(panel_size, part) - 1) * part + per_group * panel_size
                    )
                    # A single strip reads the panels in one stream, which the processor follows by itself.
                    upcoming = None if strip.extent == 1 else code.offset(panel, element, ahead)
                    tile.multiply(code, rows, taps, self.run, panel, sums, upcoming)
                    count = (
                        tile.rows
                        if is_multiple(self.m, tile.rows)
                        else (code.integer(self.m) - first_row).at_most(tile.rows)
                    )
                    with code.loop(0, count) as r:
                        row_sums = code.offset(sums, element, r * tile.columns)
                        epilogue.store_row(e.digits(first_row + r, row_vars), row_sums, p)
        cycles = int(typical(self.batches) * tile.cycles(self.m, self.n, self.k)) + epilogue.cycles
        return Workload(math.prod(extents_of(unit_vars)), cycles)


def _runs(depth: list[tuple[int, int]]) -> tuple[list[int], tuple[int, int]]:
    """Nested (extent, stride) loops as the offsets of equal runs, and a run's (count, step)."""
    count, step = depth.pop() if depth else (1, 1)
    while depth and depth[-1][1] == count * step:
        count *= depth.pop()[0]
    starts = itertools.product(*([k * stride for k in range(extent)] for extent, stride in depth))
    return [sum(start) for start in starts], (count, step)
