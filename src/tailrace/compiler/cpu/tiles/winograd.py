"""Convolution with fewer multiplications: Winograd's transforms along one or two axes.

A thread transforms a block of input patches into its scratch memory, multiplies each of the planes
by the transformed filters with a micro-kernel, and transforms the products back, so the larger
intermediate tensors never leave its cache. Taps along any other axis count as more channels.

The transforms mix neighbouring pixels, so an outlier or a NaN would reach results whose windows do not hold
it, and whole numbers would not stay exact. A patch that `winograd_guard` does not admit is summed plainly.
In fast precision `winograd_rounding` takes the guard's place.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.codegen.work_split import choose_part, even_block
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles.base import CpuTile, Epilogue
from tailrace.compiler.cpu.tiles.gemm import runs
from tailrace.compiler.cpu.tiles.micro_kernels import choose_micro_kernel
from tailrace.compiler.cpu.tiles.micro_kernels.int16 import Int16Kernel
from tailrace.compiler.cpu.tiles.micro_kernels.interface import LINE_BYTES, MicroKernel, Prefetch, RowTable
from tailrace.compiler.cpu.tiles.micro_kernels.plain import PlainKernel
from tailrace.compiler.cpu.tiles.winograd_guard import PatchGuard
from tailrace.compiler.cpu.tiles.winograd_rounding import RoundedPlanes, noise_gain, rounding_cycles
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
from tailrace.core.dtypes import float32, int16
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
_MOST_NOISE_GAIN = 5.5  # in fast precision. That of F(4,3) along two axes is 4.8.
_PRICE_OF_NOISE = 0.12
_USUAL_BATCHES = (1, 4)
_FLOAT = type_of(float32)


@dataclass(frozen=True)
class Plan:
    axes: dict[int, Transform]  # by spatial axis
    grid: tuple[int, ...]  # batch, and patches along each spatial axis
    taps: dict[int, int]  # along the other axes, unless they are part of the run
    run: int  # consecutive elements that a tap reads
    outputs: int
    micro: MicroKernel
    block: int  # patches transformed at a time
    is_cached: bool

    @classmethod
    def of(
        cls,
        target: Target,
        axes: dict[int, Transform],
        batch: int,
        w: Window,
        filters: View,
        is_weight: bool,
        rounds: bool = False,
    ) -> "Plan":
        grid = (batch, *(ceil_div(n, axes[a].m) if a in axes else n for a, n in enumerate(w.output)))
        taps, (run, outputs) = {a: n for a, n in enumerate(w.size) if a not in axes}, filters.shape[-2:]
        run *= taps.pop(len(w.size) - 1, 1) if w.dilations[-1] == 1 else 1
        patches, planes = math.prod(grid), math.prod(axis.points for axis in axes.values())
        depth = math.prod(taps.values()) * run
        sizes = patches, outputs, depth
        micro = (
            Int16Kernel.choose(target, sizes)
            if rounds
            else choose_micro_kernel(target, float32, sizes, is_weight)
        )
        # Filters that stay in the cache need no reuse; the rest are read once for each block.
        cached = planes * depth * outputs * micro.operand.size <= target.cache_bytes // 2
        share = _SHARE_IF_CACHED if cached else _SHARE_OTHERWISE
        row_bytes = micro.packed_row_length(depth) * micro.operand.size if rounds else depth * 4
        room = target.cache_bytes * share / (planes * (row_bytes + micro.columns * 4))
        strips = ceil_div(typical(patches), micro.rows)
        most = max(int(min(room, _MOST_PATCHES * (1 if cached else 2))) // micro.rows, 1 if cached else 2)
        block = ceil_div(strips, ceil_div(strips, most)) * micro.rows
        return cls(axes, grid, taps, run, outputs, micro, block, cached)

    @property
    def planes(self) -> int:
        return math.prod(axis.points for axis in self.axes.values())

    @property
    def patch(self) -> list[int]:
        """The results that a patch gives along each spatial axis."""
        return [self.axes[a].m if a in self.axes else 1 for a in range(len(self.grid) - 1)]

    @property
    def panels(self) -> int:
        return ceil_div(self.outputs, self.micro.columns)

    @property
    def depth(self) -> int:
        return math.prod(self.taps.values()) * self.run

    def _transforming(self, outputs: int) -> int:
        """The cycles for a patch's inputs, and for so many of its outputs."""
        taps, lanes = self.depth // self.run, self.micro.lanes
        vectors = taps * ceil_div(self.run, lanes) + ceil_div(outputs, lanes)
        return self.planes * 4 * vectors + 20 * (taps + 1)

    def _multiplying(self, patches: int, outputs: int) -> float:
        """The cycles for so many, with the packing of their rows."""
        cycles = self.micro.cycles(patches, outputs, self.depth)
        if isinstance(self.micro, Int16Kernel):  # Its rows are rounded a patch at a time, which is quicker.
            cycles += patches * rounding_cycles(self.micro, self.depth) - self.micro.cycles(
                patches, 0, self.depth
            )
        return self.planes * cycles

    @property
    def cycles(self) -> float:
        patches = typical(math.prod(self.grid))
        products = self._multiplying(patches, self.outputs)
        weights = self.planes * self.depth * self.outputs * self.micro.operand.size
        again = 0 if self.is_cached else (patches - 1) // self.block * weights / _SHARED_BYTES_A_CYCLE
        return _with_memory(products, weights, again) + patches * self._transforming(self.outputs)

    @property
    def workload(self) -> Workload:
        """A unit is a block with one panel. A range that starts within a block transforms it again."""
        blocks = ceil_div(math.prod(self.grid), self.block)
        packing = self._multiplying(self.block, 0)
        start = (self.block * self._transforming(0) + packing) * (1 - 1 / self.panels)
        strips = ceil_div(typical(math.prod(self.grid)), self.micro.rows)
        uneven = -strips % typical(blocks) / typical(blocks) * self.cycles / (strips * self.panels)
        return Workload(blocks * self.panels, int(self.cycles), int(start + uneven), resumes=True)

    def split_for(self, threads: int) -> "Plan":
        def with_block(strips: int) -> Plan:
            return replace(self, block=strips * self.micro.rows)

        return with_block(
            choose_part(self.block // self.micro.rows, threads, lambda n: with_block(n).workload)
        )


def _with_memory(cycles: float, weight_bytes: int, more: float = 0) -> float:
    """Computing and fetching overlap, but not fully."""
    fetching = weight_bytes / _BYTES_A_CYCLE + more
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


def plan_winograd(
    target: Target, image: View, filters: View, w: Window, is_weight: bool, may_round: bool
) -> Plan | None:
    """The best, if it clearly beats the direct method."""
    batch, channels, outputs = image.shape[0], image.shape[-1], filters.shape[-1]
    if is_symbolic(*filters.shape) or filters.shape[-2] != channels:
        return None
    if image.dtype is not float32 or outputs < _FEWEST_OUTPUTS:
        return None
    # A batch that varies is often a single image, for which reading larger filters costs the most.
    batches = (1, typical(batch)) if is_symbolic(batch) else (batch,)
    if may_round := may_round and is_weight and target.gains_by_rounding:
        batches = _USUAL_BATCHES  # So that an image is rounded alike in any batch.

    def direct(images: int) -> float:
        problem = images * math.prod(w.output), outputs, math.prod(w.size) * channels
        micro = choose_micro_kernel(target, float32, problem, is_weight)
        micro = (may_round and Int16Kernel.instead_of(micro, target, problem)) or micro
        return _with_memory(micro.cycles(*problem), filters.size * micro.operand.size)

    def plan(method: tuple[dict[int, Transform], bool], images: int) -> Plan:
        return Plan.of(target, method[0], images, w, filters, is_weight, method[1])

    def for_an_image(method: tuple[dict[int, Transform], bool]) -> float:
        return sum(plan(method, n).cycles / n for n in batches)

    def with_noise(method: tuple[dict[int, Transform], bool]) -> float:
        """For large filters, a larger transform must repay its error and their room in the shared cache."""
        is_large = filters.size * int16.size > target.cache_bytes
        return for_an_image(method) * (1 + is_large * _PRICE_OF_NOISE * noise_gain(method[0]))

    methods = [(axes, False) for axes in choices(w)]
    rounded = [(axes, True) for axes in choices(w) if may_round and noise_gain(axes) <= _MOST_NOISE_GAIN]
    methods += sorted(rounded, key=with_noise)[:1]
    best = min(methods, key=for_an_image, default=None)
    if best is None or for_an_image(best) >= 0.85 * sum(direct(n) / n for n in batches):
        return None
    return plan(best, batch)


class Winograd(CpuTile):
    """Its rows are its patches."""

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
        self.guard: PatchGuard | RoundedPlanes
        if isinstance(plan.micro, Int16Kernel):
            self.guard = RoundedPlanes(
                b, plan.micro, self.image, self._transformed(b, filters), window, plan.axes
            )
            self.panels = self.guard.panels
        else:
            self.guard = PatchGuard(b, target, self.image, filters, window, plan.axes)
            self.panels = plan.micro.pack(b, self._transformed(b, filters), planes=plan.planes)
        self.pixels, self.filters = b.in_memory(self.image), b.in_memory(filters)
        steps = [d * step for d, step in zip(window.dilations, row_major(self.image.shape)[1:], strict=False)]
        # Those of a plain sum. The first is 0.
        self.taps, self.run = runs(b, [*zip(window.size, steps, strict=True), (image.shape[-1], 1)])
        self.operands = [self.pixels, self.panels.buffer, self.filters, self.taps, *self.guard.operands]

    def __str__(self) -> str:
        plan, shape = self.plan, "x".join(map(str, self.shape))
        how = " ".join(map(str, plan.axes.values()))
        return f"winograd {self.image.shape[-1]} to {shape} in {how}, {plan.micro} tiles"

    def _transformed(self, b: Builder, filters: View) -> View:
        """As [plane, depth, outputs]."""
        plan = self.plan
        for a, transform in plan.axes.items():
            filters = _times(b.constant(matrices(transform)[1].astype(np.float32)), filters, a)
        order = [*plan.axes, *(a for a in range(filters.rank) if a not in plan.axes)]
        return filters.transpose(order).reshape([plan.planes, plan.depth, plan.outputs])

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        plan = self.plan.split_for(e.threads)
        code, panels, rows = e.code, plan.panels, plan.micro.rows
        total = code.integer(math.prod(plan.grid))
        emitter = _BlockEmitter(e, self, plan, Epilogue(e, out, kernel, float32, plan.micro.vectors), kernel)
        with code.loop(e.begin, e.end) as unit:
            strip, strips = even_block(unit // panels, total.ceil_div(rows), total.ceil_div(plan.block))
            first, panel = strip * rows, unit % panels
            count = (total - first).at_most(strips * rows)
            is_new = unit.equals(e.since) | panel.equals(0)
            with code.when(is_new):
                emitter.transform_inputs(first, count)
            admitted = emitter.admitted()
            with code.when(admitted > 0):
                emitter.multiply(first, panel, admitted, is_new)
            with code.loop(0, count) as k:
                emitter.finish(k, panel)
        return plan.workload._replace(scratch_bytes=emitter.scratch_floats * 4)


def _times(matrix: View, x: View, axis: int) -> View:
    """The matrix applied along one axis."""

    def element(i: Indices) -> Expr:
        def term(k: Index) -> Expr:
            return matrix.at([i[axis], k]) * x.at([*i[:axis], k, *i[axis + 1 :]])

        return scalar.reduce("add", float32, x.shape[axis], term)

    return View(float32, (*x.shape[:axis], matrix.shape[0], *x.shape[axis + 1 :]), element)


class _BlockEmitter:
    """Scratch memory holds inputs[plane][patch][depth], products[plane][patch][column] and smaller parts."""

    def __init__(
        self, e: Emitter, winograd: Winograd, plan: Plan, epilogue: Epilogue, kernel: Kernel
    ) -> None:
        self.e, self.code, self.winograd, self.epilogue, self.kernel = e, e.code, winograd, epilogue, kernel
        self.plan = plan
        lanes = plan.micro.lanes
        stored = plan.depth - plan.run + ceil_div(plan.run, lanes) * lanes
        packed = ceil_div(plan.micro.packed_row_length(plan.depth) * plan.micro.operand.size, 4)
        self.patch_floats = max(ceil_div(stored, lanes) * lanes, packed)  # Rows are packed where they lie.
        staged = 0
        if isinstance(winograd.guard, RoundedPlanes):
            self.patch_floats, staged = packed, winograd.guard.stage_floats
        skew = LINE_BYTES // 4  # Keeps the planes out of one another's cache sets.
        self.input_plane = plan.block * self.patch_floats + skew
        self.product_plane = plan.block * plan.micro.columns + skew
        transformed = plan.planes * (self.input_plane + self.product_plane)
        self.plain_depth = winograd.filters.size // plan.outputs
        plain = self.plain_depth * plan.micro.columns
        self.scratch_floats = transformed + staged + plain + 2 * (plan.block + 1)
        self.stage = self.code.offset(e.scratch, _FLOAT, transformed)
        self.plain_panel = self.code.offset(self.stage, _FLOAT, staged)
        self.products = self.code.offset(e.scratch, _FLOAT, plan.planes * self.input_plane)
        self.grid, self.transforms = [Var(n) for n in plan.grid], list(plan.axes.values())
        # The block's patches, the admitted ones first, and then how many those are.
        self.order = self.code.offset(self.plain_panel, _FLOAT, plain)
        self.plain_number = Variable(self.code.integer(-1))  # of the panel that lies in scratch memory

    def admitted(self) -> Value:
        return self.code.load_at(I64, self.order, self.plan.block)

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
        code, guard = self.code, self.winograd.guard
        admitted = Variable(code.integer(0))
        if isinstance(guard, RoundedPlanes):
            guard.clear(code, self.stage)
        with code.loop(0, count) as k:
            slot = admitted.get()
            is_admitted = self._take(first + k, slot)
            from_the_end = count - 1 - (k - slot)
            code.store_at(first + k, self.order, code.select(is_admitted, slot, from_the_end))
            with code.when(is_admitted):
                admitted.set(slot + 1)
        code.store_at(admitted.get(), self.order, self.plan.block)

    def _take(self, number: Value, slot: Value) -> Value:
        """Whether the patch is admitted. If so, it is then this row of each plane."""
        e, code, guard, rows = self.e, self.code, self.winograd.guard, self.plan.micro.rows
        if isinstance(guard, PatchGuard):
            with e.scope(e.digits(number, self.grid)):
                is_admitted = e.value(guard.admits(indices_of(self.grid)))
            with code.when(is_admitted):
                self._transform_input(
                    number, code.offset(e.scratch, _FLOAT, slot * self.patch_floats), self.input_plane
                )
            return is_admitted
        self._transform_input(number, self.stage, guard.stage_row, e.address(guard.smoothing, ZERO))
        with e.scope(e.digits(number, self.grid)):
            witness = e.value(guard.least_witness(indices_of(self.grid)))
        strip = code.offset(e.scratch, _FLOAT, slot // rows * (rows * self.patch_floats))
        return guard.round(e, self.stage, witness, (strip, self.input_plane), slot % rows)

    def _transform_input(self, number: Value, row: Value, apart: int, factors: Value | None = None) -> None:
        code, plan = self.code, self.plan
        steps = [row_major(self.winograd.image.shape)[a + 1] for a in plan.axes]
        with code.loop(0, plan.depth // plan.run) as tap:
            patch, planes = self._patch(number, tap), (code.offset(row, _FLOAT, tap * plan.run), apart)
            own = factors and code.offset(factors, _FLOAT, tap * plan.run)
            transform_input(
                code, self.transforms, plan.micro.vector, patch, steps, plan.run, planes, factors=own
            )

    def multiply(self, first: Value, panel: Value, count: Value, is_new: Value) -> None:
        e, code, plan, micro = self.e, self.code, self.plan, self.plan.micro
        filters, strips = self.winograd.panels, count.ceil_div(micro.rows)

        def row(patch: Value) -> Value:
            return code.offset(e.scratch, _FLOAT, plane * self.input_plane + patch * self.patch_floats)

        def find() -> RowTable:
            """Rows past the last repeat it."""
            rows = code.stack(PTR, max(micro.rows, 2))
            for r in range(micro.rows):
                code.store_at(row((strip * micro.rows + r).at_most(count - 1)), rows, r)
            return RowTable(rows, e.address(self.winograd.taps, ZERO), 1, plan.depth, 1)

        pixels = self._patch(first + strips * micro.rows, code.integer(plan.depth // plan.run - 1))
        with code.loop(0, plan.planes) as plane, code.loop(0, strips) as strip:
            number, at = panel * plan.planes + plane, strip * (micro.rows * micro.columns)
            sums = code.offset(self.products, _FLOAT, plane * self.product_plane + at)
            if isinstance(micro, Int16Kernel):
                rows = micro.strip_at(row(strip * micro.rows), plan.depth)
            else:
                rows = micro.pack_strip(e, find, filters, plane, row(strip * micro.rows), is_new)
            if plan.is_cached and not micro.packs_rows:  # The next block's pixels are more worth fetching.
                part = plan.depth * LINE_BYTES // 4
                ahead = Prefetch(code.offset(pixels, _FLOAT, (plane * strips + strip) * part))
            else:
                following = filters.at(e, number + 1)
                ahead = micro.prefetch_share(following, plan.depth, strip, strips)
            micro.multiply(rows, filters.at(e, number), sums, ahead)

    def _sum_plainly(self, patch: dict[Any, Value], panel: Value, pixels: Value) -> None:
        """Few calls need this, so the filters are packed for it only now."""
        e, code, plan, winograd = self.e, self.code, self.plan, self.winograd
        micro = PlainKernel(float32, float32, plan.micro.rows, plan.micro.vectors, plan.micro.lanes)
        batch, *space = indices_of(self.grid)
        with code.when(self.plain_number.get().differs(panel)):
            self.plain_number.set(panel)
            with code.loop(0, self.plain_depth) as k, code.loop(0, micro.vectors) as v:
                column = panel * micro.columns + v * micro.lanes
                source = code.offset(e.address(winograd.filters, ZERO), _FLOAT, k * plan.outputs + column)
                mask = code.first_lanes(code.integer(plan.outputs) - column, micro.lanes)
                target = code.offset(self.plain_panel, _FLOAT, k * micro.columns + v * micro.lanes)
                code.store(code.load(micro.vector, source, mask), target)
        within = [Var(m) for m in plan.patch]
        results = [at * var.extent + var.index for at, var in zip(space, within, strict=True)]
        corner = [batch, *tap_source(winograd.window, results, [ZERO] * len(space))]
        rows, count = code.stack(PTR, max(micro.rows, 2)), math.prod(plan.patch)
        table = RowTable(rows, e.address(winograd.taps, ZERO), winograd.taps.size, *winograd.run)
        with code.loop(0, ceil_div(count, micro.rows)) as strip:
            with code.loop(0, micro.rows) as r:
                with e.scope(patch | e.digits((strip * micro.rows + r).at_most(count - 1), within)):
                    code.store_at(self._pixel(corner), rows, r)
            sums = code.offset(pixels, _FLOAT, strip * (micro.rows * micro.columns))
            micro.multiply(table, self.plain_panel, sums, Prefetch(self.plain_panel))

    def finish(self, k: Value, panel: Value) -> None:
        """Take a patch's results, from the planes or by plain sums, through the epilogue."""
        e, code, plan, micro = self.e, self.code, self.plan, self.plan.micro
        pixels = code.stack(_FLOAT, ceil_div(math.prod(plan.patch), micro.rows) * micro.rows * micro.columns)
        number = code.load_at(I64, self.order, k)
        patch = e.digits(number, self.grid)
        with code.when(k < self.admitted()):
            planes = code.offset(self.products, _FLOAT, k * micro.columns), self.product_plane
            transform_output(code, self.transforms, micro.vector, planes, micro.columns, pixels)
        with code.when(k >= self.admitted()):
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
            self.epilogue.store_row(place, code.offset(pixels, _FLOAT, pixel * micro.columns), panel)
