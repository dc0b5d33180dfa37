"""Convolution with fewer multiplications: Winograd's transforms along one or two axes.

A thread transforms a block of input patches into its scratch memory, multiplies each of the planes
by the transformed filters with a register tile, and transforms the products back, so the larger
intermediate tensors never leave its cache. Taps along any other axis count as more channels.

The transforms mix neighbouring pixels, so an outlier or a NaN would reach results whose windows do not hold
it, and whole numbers would not stay exact. A patch that `winograd_guard` does not admit is summed plainly.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles.base import LINE_BYTES, CpuTile, Epilogue, RegisterTile
from tailrace.compiler.cpu.tiles.gemm import runs
from tailrace.compiler.cpu.tiles.paired_kernel import PairedTile, best_tile
from tailrace.compiler.cpu.tiles.paired_scaling import BalancedWeights, balance_rows, row_floats
from tailrace.compiler.cpu.tiles.winograd_guard import PatchGuard
from tailrace.compiler.cpu.tiles.winograd_transforms import (
    POINTS,
    Transform,
    matrices,
    transform_input,
    transform_output,
)
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Index, Var, flatten, indices_of
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.llvm.builder import I64, PTR, Value, Variable, type_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import Indices, View
from tailrace.compiler.lowering.windows import tap_source
from tailrace.core.dtypes import float32
from tailrace.core.expr import Expr
from tailrace.core.shapes import row_major
from tailrace.core.sizes import ceil_div, is_multiple, is_symbolic, typical
from tailrace.ops.nn.windows import Window

_BYTES_A_CYCLE = 8  # from memory, for weights that a large model cannot keep in the cache
_SHARED_BYTES_A_CYCLE = 20  # from the shared cache
_SHARE_IF_CACHED, _SHARE_OTHERWISE = 0.2, 0.7  # of the cache, for a block
_MOST_PATCHES = 48
_MOST_PLANES = 36  # More would round too much.
_MOST_TAPS = 7
_FEWEST_OUTPUTS = 8
_FLOAT = type_of(float32)


@dataclass(frozen=True)
class Plan:
    axes: dict[int, Transform]  # by spatial axis
    grid: tuple[int, ...]  # batch, and patches along each spatial axis
    taps: dict[int, int]  # along the other axes, unless they are part of the run
    run: int  # consecutive elements that a tap reads
    outputs: int
    tile: RegisterTile
    block: int  # patches transformed at a time
    is_cached: bool

    @classmethod
    def of(
        cls, target: Target, axes: dict[int, Transform], batch: int, w: Window, filters: View, may_pair: bool
    ) -> "Plan":
        grid = (batch, *(ceil_div(n, axes[a].m) if a in axes else n for a, n in enumerate(w.output)))
        taps, (run, outputs) = {a: n for a, n in enumerate(w.size) if a not in axes}, filters.shape[-2:]
        run *= taps.pop(len(w.size) - 1, 1) if w.dilations[-1] == 1 else 1
        patches, planes = math.prod(grid), math.prod(axis.points for axis in axes.values())
        depth = math.prod(taps.values()) * run
        tile = best_tile(target, float32, (patches, outputs, depth), may_pair)
        # Filters that stay in the cache need no reuse; the rest are read once for each block.
        cached = planes * depth * outputs * 4 <= target.cache_bytes // 2
        share = _SHARE_IF_CACHED if cached else _SHARE_OTHERWISE
        room = target.cache_bytes * share / (planes * (depth + tile.columns) * 4)
        strips = ceil_div(typical(patches), tile.rows)
        most = max(int(min(room, _MOST_PATCHES * (1 if cached else 2))) // tile.rows, 1 if cached else 2)
        return cls(
            axes, grid, taps, run, outputs, tile, ceil_div(strips, ceil_div(strips, most)) * tile.rows, cached
        )

    @property
    def planes(self) -> int:
        return math.prod(axis.points for axis in self.axes.values())

    @property
    def results(self) -> int:
        """Of a patch, for each filter."""
        return math.prod(axis.m for axis in self.axes.values())

    @property
    def depth(self) -> int:
        return math.prod(self.taps.values()) * self.run

    @property
    def cycles(self) -> float:
        patches, lanes = typical(math.prod(self.grid)), self.tile.lanes
        products = self.planes * self.tile.cycles(patches, self.outputs, self.depth)
        taps, weights = self.depth // self.run, self.planes * self.depth * self.outputs
        vectors = taps * ceil_div(self.run, lanes) + ceil_div(self.outputs, lanes)
        transforming = patches * (self.planes * 4 * vectors + 20 * (taps + 1))
        again = 0 if self.is_cached else (patches - 1) // self.block * weights * 4 / _SHARED_BYTES_A_CYCLE
        return _with_memory(products, weights, again) + transforming


def _with_memory(cycles: float, weights: int, more: float = 0) -> float:
    """Computing and fetching overlap, but not fully."""
    fetching = weights * 4 / _BYTES_A_CYCLE + more
    return max(cycles, fetching) + min(cycles, fetching) / 3


def choices(w: Window) -> Iterator[dict[int, Transform]]:
    """Each way to transform one or two axes."""
    by_axis = [
        [(a, Transform(points + 1 - r, r)) for points in POINTS if points > r]
        for a, r in enumerate(w.size)
        if 1 < r <= _MOST_TAPS and w.strides[a] == w.dilations[a] == 1
    ]
    for chosen in (*itertools.combinations(by_axis, 1), *itertools.combinations(by_axis, 2)):
        for axes in map(dict, itertools.product(*chosen)):
            points = [axis.points for axis in axes.values()]
            if len(points) == 1 or max(points) ** 2 <= _MOST_PLANES:
                yield axes


def plan_winograd(target: Target, image: View, filters: View, w: Window, may_pair: bool) -> Plan | None:
    """The best, if it clearly beats the direct method."""
    batch, channels, outputs = image.shape[0], image.shape[-1], filters.shape[-1]
    if is_symbolic(*filters.shape) or filters.shape[-2] != channels:
        return None
    if image.dtype is not float32 or outputs < _FEWEST_OUTPUTS:
        return None
    problem = batch * math.prod(w.output), outputs, math.prod(w.size) * channels
    direct = _with_memory(best_tile(target, float32, problem, may_pair).cycles(*problem), filters.size)
    plans = (Plan.of(target, axes, batch, w, filters, may_pair) for axes in choices(w))
    best = min(plans, key=lambda plan: plan.cycles, default=None)
    return best if best and best.cycles < 0.85 * direct else None


class Winograd(CpuTile):
    def __init__(
        self, b: Builder, target: Target, plan: Plan, image: View, filters: View, window: Window
    ) -> None:
        self.plan, self.window = plan, window
        self.shape = (image.shape[0], *window.output, plan.outputs)
        self.flops = 2 * typical(math.prod(self.shape)) * math.prod(window.size) * image.shape[-1]
        pads = list(window.all_pads)
        for a, (m, r) in plan.axes.items():
            before = pads[a + 1][0]
            pads[a + 1] = before, plan.grid[a + 1] * m + r - 1 - image.shape[a + 1] - before
        self.image = b.stored(b.zero_padded(image, pads))
        filters = b.stored(filters)
        self.guard = PatchGuard(b, target, self.image, filters, window, plan.axes)
        planes = self._transformed(b, filters)
        self.balanced = BalancedWeights(b, plan.tile, planes) if isinstance(plan.tile, PairedTile) else None
        self.packed = self.balanced.buffer if self.balanced else plan.tile.pack(b, planes, 0)
        self.pixels, self.filters = b.in_memory(self.image), b.in_memory(filters)
        steps = [d * step for d, step in zip(window.dilations, row_major(self.image.shape)[1:], strict=False)]
        offsets, self.run = runs([*zip(window.size, steps, strict=True), (image.shape[-1], 1)])
        self.taps = b.lengths(offsets)  # of a plain sum; the first is 0
        self.operands = [self.pixels, self.packed, self.filters, self.taps, *self.guard.operands]

    def __str__(self) -> str:
        plan, shape = self.plan, "x".join(map(str, self.shape))
        how = " ".join(map(str, plan.axes.values()))
        return f"winograd {self.image.shape[-1]} to {shape} in {how}, {plan.tile} tiles"

    def _transformed(self, b: Builder, filters: View) -> View:
        """As [plane, depth, outputs]."""
        plan = self.plan
        for a, transform in plan.axes.items():
            filters = _times(b.constant(matrices(transform)[1].astype(np.float32)), filters, a)
        order = [*plan.axes, *(a for a in range(filters.rank) if a not in plan.axes)]
        return filters.transpose(order).reshape([plan.planes, plan.depth, plan.outputs])

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, plan, tile = e.code, self.plan, self.plan.tile
        patches, panels = math.prod(plan.grid), ceil_div(plan.outputs, tile.columns)
        blocks = ceil_div(patches, plan.block)
        emitter = _BlockEmitter(e, self, Epilogue(e, out, kernel, float32, tile.vectors), kernel)
        with code.loop(e.begin, e.end) as unit:
            first, panel = unit // panels * plan.block, unit % panels
            count = (code.integer(patches) - first).at_most(plan.block)
            is_new = unit.equals(e.begin) | panel.equals(0)
            with code.when(is_new):
                emitter.transform_inputs(first, count)
            admitted = emitter.admitted.get()
            with code.when(admitted > 0):
                emitter.multiply(first, panel, admitted, is_new)
            with code.loop(0, count) as k:
                emitter.finish(k, panel)
        # A share that starts within a block transforms that block again.
        shares = 8 if panels == 1 else min(max(typical(blocks) // 8, 1), 8)
        return Workload(blocks * panels, int(plan.cycles), shares, emitter.scratch_floats * 4)


def _times(matrix: View, x: View, axis: int) -> View:
    """The matrix applied along one axis."""

    def element(i: Indices) -> Expr:
        def term(k: Index) -> Expr:
            return matrix.at([i[axis], k]) * x.at([*i[:axis], k, *i[axis + 1 :]])

        return scalar.reduce("add", float32, x.shape[axis], term)

    return View(float32, (*x.shape[:axis], matrix.shape[0], *x.shape[axis + 1 :]), element)


class _BlockEmitter:
    """Scratch memory holds inputs[plane][patch][depth], products[plane][patch][column] and a plain panel."""

    def __init__(self, e: Emitter, winograd: Winograd, epilogue: Epilogue, kernel: Kernel) -> None:
        self.e, self.code, self.winograd, self.epilogue, self.kernel = e, e.code, winograd, epilogue, kernel
        self.plan = plan = winograd.plan
        lanes = plan.tile.lanes
        stored = plan.depth - plan.run + ceil_div(plan.run, lanes) * lanes
        self.patch_floats = (
            row_floats(plan.depth, lanes) if winograd.balanced else ceil_div(stored, lanes) * lanes
        )
        skew = LINE_BYTES // 4  # Keeps the planes out of one another's cache sets.
        self.input_plane = plan.block * self.patch_floats + skew
        self.product_plane = plan.block * plan.tile.columns + skew
        transformed = plan.planes * (self.input_plane + self.product_plane)
        self.plain_depth = winograd.filters.size // plan.outputs
        self.scratch_floats = transformed + self.plain_depth * plan.tile.columns
        self.plain_panel = self.code.offset(e.scratch, _FLOAT, transformed)
        self.products = self.code.offset(e.scratch, _FLOAT, plan.planes * self.input_plane)
        self.grid, self.transforms = [Var(n) for n in plan.grid], list(plan.axes.values())
        self.order = self.code.stack(I64, max(plan.block, 2))  # the block's patches, the admitted ones first
        self.admitted = Variable(self.code.integer(0))
        self.plain_number = Variable(self.code.integer(-1))  # of the panel that lies in scratch memory

    def _patch(self, number: Value, tap: Value) -> Value:
        """The address of its corner."""
        e, plan, w, (batch, *space) = self.e, self.plan, self.winograd.window, self.grid
        taps = {a: Var(n) for a, n in plan.taps.items()}
        corner = [
            at.index * (plan.axes[a].m if a in plan.axes else w.strides[a])
            + (taps[a].index * w.dilations[a] if a in taps else 0)
            for a, at in enumerate(space)
        ]
        with e.scope(e.digits(number, self.grid) | e.digits(tap, list(taps.values()))):
            return self._pixel([batch.index, *corner])

    def _pixel(self, place: Indices) -> Value:
        return self.e.address(self.winograd.pixels, flatten([*place, ZERO], self.winograd.image.shape))

    def transform_inputs(self, first: Value, count: Value) -> None:
        e, code = self.e, self.code
        self.admitted.set(code.integer(0))
        with code.loop(0, count) as k:
            with e.scope(e.digits(first + k, self.grid)):
                is_admitted = e.value(self.winograd.guard.admits(indices_of(self.grid)))
            slot = self.admitted.get()
            from_the_end = count - 1 - (k - slot)
            code.store_at(first + k, self.order, code.select(is_admitted, slot, from_the_end))
            with code.when(is_admitted):
                self._transform_input(first + k, slot)
                self.admitted.set(slot + 1)

    def _transform_input(self, number: Value, k: Value) -> None:
        code, plan = self.code, self.plan
        steps = [row_major(self.winograd.image.shape)[a + 1] for a in plan.axes]
        with code.loop(0, plan.depth // plan.run) as tap:
            planes = (
                code.offset(self.e.scratch, _FLOAT, k * self.patch_floats + tap * plan.run),
                self.input_plane,
            )
            transform_input(
                code, self.transforms, plan.tile.vector, self._patch(number, tap), steps, plan.run, planes
            )

    def multiply(self, first: Value, panel: Value, count: Value, is_new: Value) -> None:
        e, code, plan, tile = self.e, self.code, self.plan, self.plan.tile
        filters, balanced = self.winograd.packed, self.winograd.balanced
        strips, slab = (count + (tile.rows - 1)) // tile.rows, plan.depth * tile.columns

        def row(patch: Value) -> Value:
            return code.offset(e.scratch, _FLOAT, plane * self.input_plane + patch * self.patch_floats)

        def rows_and_taps() -> tuple[Value, tuple[Value, int]]:
            """Rows past the last repeat it."""
            rows = code.stack(PTR, max(tile.rows, 2))
            for r in range(tile.rows):
                code.store_at(row((strip * tile.rows + r).at_most(count - 1)), rows, r)
            return rows, (e.address(self.winograd.taps, ZERO), 1)

        # Where the filters stay in the cache, it is the next block's pixels that are worth fetching.
        pixels = self._patch(first + plan.block, code.integer(plan.depth // plan.run - 1))
        with code.loop(0, plan.planes) as plane, code.loop(0, strips) as strip:
            number, at = panel * plan.planes + plane, strip * (tile.rows * tile.columns)
            sums = code.offset(self.products, _FLOAT, plane * self.product_plane + at)
            if balanced and isinstance(tile, PairedTile):
                top = row(strip * tile.rows)
                with code.when(is_new):
                    balance_rows(code, tile, *rows_and_taps(), plan.depth, balanced.scales(e, plane), top)
                following = balanced.panel(e, number + 1)
                ahead = tile.fetching(following, plan.depth, strip, strips, plan.block // tile.rows)
                tile.multiply_pairs(code, top, balanced.panel(e, number), plan.depth, sums, ahead)
            else:
                weights = code.offset(e.address(filters, ZERO), _FLOAT, number * slab)
                part = plan.depth * LINE_BYTES // 4
                upcoming = code.offset(weights, _FLOAT, strip.at_most(ceil_div(slab, part) - 1) * part + slab)
                if plan.is_cached:
                    upcoming = code.offset(pixels, _FLOAT, (plane * strips + strip) * part)
                tile.multiply(code, *rows_and_taps(), (plan.depth, 1), weights, sums, upcoming)

    def _sum_plainly(self, patch: dict[Any, Value], panel: Value, pixels: Value) -> None:
        """Few calls need this, so the filters are packed for it only now."""
        e, code, plan, winograd = self.e, self.code, self.plan, self.winograd
        tile, (batch, *space) = plan.tile, indices_of(self.grid)
        with code.when(self.plain_number.get().differs(panel)):
            self.plain_number.set(panel)
            with code.loop(0, self.plain_depth) as k, code.loop(0, tile.vectors) as v:
                column = panel * tile.columns + v * tile.lanes
                source = code.offset(e.address(winograd.filters, ZERO), _FLOAT, k * plan.outputs + column)
                mask = code.first_lanes(code.integer(plan.outputs) - column, tile.lanes)
                target = code.offset(self.plain_panel, _FLOAT, k * tile.columns + v * tile.lanes)
                code.store(code.load(tile.vector, source, mask), target)
        within = [Var(plan.axes[a].m if a in plan.axes else 1) for a in range(len(space))]
        results = [at * var.extent + var.index for at, var in zip(space, within, strict=True)]
        corner = [batch, *tap_source(winograd.window, results, [ZERO] * len(space))]
        rows, taps = code.stack(PTR, max(tile.rows, 2)), (e.address(winograd.taps, ZERO), winograd.taps.size)
        with code.loop(0, ceil_div(plan.results, tile.rows)) as strip:
            with code.loop(0, tile.rows) as r:
                with e.scope(patch | e.digits((strip * tile.rows + r).at_most(plan.results - 1), within)):
                    code.store_at(self._pixel(corner), rows, r)
            sums = code.offset(pixels, _FLOAT, strip * (tile.rows * tile.columns))
            tile.multiply(code, rows, taps, winograd.run, self.plain_panel, sums, self.plain_panel)

    def finish(self, k: Value, panel: Value) -> None:
        """Take a patch's results, from the planes or by plain sums, through the epilogue."""
        e, code, plan, tile = self.e, self.code, self.plan, self.plan.tile
        pixels = code.stack(_FLOAT, ceil_div(plan.results, tile.rows) * tile.rows * tile.columns)
        number = code.load_at(I64, self.order, k)
        patch = dict.fromkeys(self.grid, code.integer(0)) | e.digits(number, self.grid)
        with code.when(k < self.admitted.get()):
            planes = code.offset(self.products, _FLOAT, k * tile.columns), self.product_plane
            transform_output(code, self.transforms, tile.vector, planes, tile.columns, pixels)
        with code.when(k >= self.admitted.get()):
            self._sum_plainly(patch, panel, pixels)
        place: dict[Any, Value] = {
            var: patch[at] for var, at in zip(self.kernel.vars, self.grid, strict=False)
        }
        with ExitStack() as loops:
            pixel = code.integer(0)
            for a, (m, _) in plan.axes.items():
                var = self.kernel.vars[a + 1]
                start = place[var] * m
                count = m if is_multiple(var.extent, m) else (code.integer(var.extent) - start).at_most(m)
                within = loops.enter_context(code.loop(0, count))
                place[var], pixel = start + within, pixel * m + within
            self.epilogue.store_row(place, code.offset(pixels, _FLOAT, pixel * tile.columns), panel)
