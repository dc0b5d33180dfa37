"""3x3 convolution with fewer multiplications: Winograd's F(4, 3) or F(2, 3) along both axes.

A thread transforms a block of input patches into its scratch memory, multiplies each of the
(m + 2)² planes by the transformed filters with the ordinary register tile, and transforms the
products back, so the larger intermediate tensors never leave its cache.

The transforms mix neighbouring pixels, which would spread a NaN and turn an infinity into one. The
kernel therefore watches for results that are not finite, and leaves such a call to the interpreter.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import polynomial

from tailrace.compiler import scalar
from tailrace.compiler.cpu.emitter import Emitter, Workload
from tailrace.compiler.cpu.llvm import BIT, PTR, Code, Value, Variable, type_of
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles import LINE_BYTES, CpuTile, Epilogue, RegisterTile
from tailrace.compiler.cpu.vectorize import Lanes
from tailrace.compiler.index import ZERO, Index, Var, flatten
from tailrace.compiler.kernels import Buffer, Kernel
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core.dtypes import Array, float32
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div, is_multiple, typical
from tailrace.ops.windows import Window

# Interpolation points, besides infinity. Those of F(4, 3) round less than the usual ±1 and ±2.
_POINTS = {2: (0, 1, -1), 4: (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2)}
_BYTES_A_CYCLE = 4  # from memory, for weights that a large model cannot keep in the cache
_MOST_PATCHES = 48
_FLOAT = type_of(float32)


@cache
def transforms(m: int) -> tuple[Array, Array, Array]:
    """The Toom-Cook matrices for the input, the filter and the output."""
    points = np.array(_POINTS[m], float)
    others = [np.delete(points, k) for k in range(len(points))]
    on_input = [np.append(polynomial.polyfromroots(rest), 0) for rest in others] + [
        polynomial.polyfromroots(points)
    ]
    on_filter = [p ** np.arange(3) / np.prod(p - rest) for p, rest in zip(points, others, strict=True)] + [
        [0, 0, 1]
    ]
    on_output = [[*points**power, power == m - 1] for power in range(m)]
    return np.array(on_input), np.array(on_filter), np.array(on_output)


@dataclass(frozen=True)
class Plan:
    m: int  # the side of a patch's output
    grid: tuple[int, ...]  # batch, and patches down and across
    channels: int
    outputs: int
    tile: RegisterTile
    block: int  # patches transformed at a time

    @classmethod
    def of(
        cls, target: Target, m: int, batch: int, size: Sequence[int], channels: int, outputs: int
    ) -> "Plan":
        grid = (batch, *(ceil_div(n, m) for n in size))
        patches, planes = math.prod(grid), (m + 2) ** 2
        tile = RegisterTile.choose(target, float32, patches, outputs, channels)
        # Filters that stay in the cache need no reuse; the rest are read once for each block.
        cached = planes * channels * outputs * 4 <= target.cache_bytes // 2
        room = target.cache_bytes * (0.2 if cached else 0.7) / (planes * (channels + tile.columns) * 4)
        strips = ceil_div(typical(patches), tile.rows)
        most = max(int(min(room, _MOST_PATCHES)) // tile.rows, 1)
        return cls(m, grid, channels, outputs, tile, ceil_div(strips, ceil_div(strips, most)) * tile.rows)

    @property
    def planes(self) -> int:
        return (self.m + 2) ** 2

    @property
    def cycles(self) -> float:
        patches, lanes = typical(math.prod(self.grid)), self.tile.lanes
        products = self.planes * self.tile.cycles(patches, self.outputs, self.channels)
        transforming = (
            patches * self.planes * 4 * (ceil_div(self.channels, lanes) + ceil_div(self.outputs, lanes))
        )
        return _with_memory(products, self.planes * self.channels * self.outputs) + transforming


def _with_memory(cycles: float, weights: int) -> float:
    """Computing and fetching overlap, but not fully."""
    fetching = weights * 4 / _BYTES_A_CYCLE
    return max(cycles, fetching) + min(cycles, fetching) / 3


def plan_winograd(target: Target, image: View, filters: View, w: Window) -> Plan | None:
    """The better of the two sizes, if it clearly beats the direct method."""
    batch, channels, outputs = image.shape[0], image.shape[-1], filters.shape[-1]
    plain = w.size == (3, 3) and w.strides == w.dilations == (1, 1) and filters.shape[-2] == channels
    if not plain or image.dtype is not float32 or min(channels, outputs) < target.lanes(float32):
        return None
    problem = batch * math.prod(w.output), outputs, 9 * channels
    direct = _with_memory(RegisterTile.choose(target, float32, *problem).cycles(*problem), filters.size)
    best = min(
        (Plan.of(target, m, batch, w.output, channels, outputs) for m in _POINTS), key=lambda p: p.cycles
    )
    return best if best.cycles < 0.85 * direct else None


class Winograd(CpuTile):
    def __init__(self, b: Builder, plan: Plan, image: View, filters: View, window: Window) -> None:
        self.plan = plan
        self.shape = (image.shape[0], *window.output, plan.outputs)
        self.flops = 2 * typical(math.prod(self.shape)) * 9 * plan.channels
        sides = zip(window.pads, plan.grid[1:], image.shape[1:3], strict=True)
        pads = [(before, patches * plan.m + 2 - n - before) for (before, _), patches, n in sides]
        self.image = b.stored(b.zero_padded(image, [(0, 0), *pads, (0, 0)]))
        assert self.image.buffer is not None
        self.operands = [self.image.buffer, self._pack_filters(b, filters), b.literal(np.zeros(1, np.int64))]

    def __str__(self) -> str:
        plan, shape = self.plan, "x".join(map(str, self.shape))
        return f"winograd F({plan.m},3) {plan.channels} to {shape} in {plan.tile} tiles"

    def _pack_filters(self, b: Builder, filters: View) -> Buffer:
        side = self.plan.m + 2
        matrix = b.constant(transforms(self.plan.m)[1].astype(np.float32))

        def element(i: Indices) -> Expr:
            def row(y: Index) -> Expr:
                return scalar.reduce(
                    "add", float32, 3, lambda x: matrix.at([i[1], x]) * filters.at([y, x, *i[2:]])
                )

            return scalar.reduce("add", float32, 3, lambda y: matrix.at([i[0], y]) * row(y))

        return self.plan.tile.pack(b, View(float32, (side, side, *filters.shape[2:]), element), 0)

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, plan, tile = e.code, self.plan, self.plan.tile
        patches, panels = math.prod(plan.grid), ceil_div(plan.outputs, tile.columns)
        blocks = ceil_div(patches, plan.block)
        emitter = _BlockEmitter(e, self, Epilogue(e, out, kernel, float32, tile.vectors), kernel)
        with code.loop(e.begin, e.end) as unit:
            first, panel = unit // panels * plan.block, unit % panels
            count = (code.integer(patches) - first).at_most(plan.block)
            with code.when(unit.equals(e.begin) | panel.equals(0)), code.loop(0, count) as k:
                emitter.transform_input(first, k)
            emitter.multiply(panel, count)
            with code.loop(0, count) as k:
                emitter.transform_output(first, k, panel)
        unordered = code.compare("fcmp uno", emitter.poison.get(), 0)
        any_lane = code.call(BIT, f"llvm.vector.reduce.or.{unordered.type.suffix}", unordered)
        e.status = code.convert("zext", any_lane, "i64")
        # A share that starts within a block transforms that block again.
        shares = 8 if panels == 1 else min(max(typical(blocks) // 8, 1), 8)
        return Workload(blocks * panels, int(plan.cycles), shares, emitter.scratch_floats * 4)


class _BlockEmitter:
    """Scratch memory holds inputs[plane][patch][channel], then products[plane][patch][column]."""

    def __init__(self, e: Emitter, winograd: Winograd, epilogue: Epilogue, kernel: Kernel) -> None:
        self.e, self.code, self.winograd, self.epilogue, self.kernel = e, e.code, winograd, epilogue, kernel
        self.plan = plan = winograd.plan
        self.channels = Lanes.of(Var(plan.channels), plan.tile.lanes)
        self.patch_floats = self.channels.vector.extent * self.channels.width
        skew = LINE_BYTES // 4  # Keeps the planes out of one another's cache sets.
        self.input_plane = plan.block * self.patch_floats + skew
        self.product_plane = plan.block * plan.tile.columns + skew
        self.scratch_floats = plan.planes * (self.input_plane + self.product_plane)
        self.products = self.code.offset(e.scratch, _FLOAT, plan.planes * self.input_plane)
        self.grid = [Var(n) for n in plan.grid]
        self.poison = Variable(self.code.constant(plan.tile.vector, 0))  # NaN once a result is not finite

    def transform_input(self, first: Value, k: Value) -> None:
        e, code, plan, vector = self.e, self.code, self.plan, self.plan.tile.vector
        image, side, (batch, down, across) = self.winograd.image, plan.m + 2, self.grid
        corner = [
            batch.index,
            down.index * plan.m,
            across.index * plan.m,
            self.channels.vector.index * vector.lanes,
        ]

        def transform(mask: Value | None) -> None:
            source = e.address(self.winograd.operands[0], flatten(corner, image.shape))
            target = code.offset(e.scratch, _FLOAT, k * self.patch_floats + v * vector.lanes)
            _transform_both_axes(
                code,
                transforms(plan.m)[0],
                lambda y, x: code.load(
                    vector, code.offset(source, _FLOAT, (x + y * image.shape[2]) * plan.channels), mask
                ),
                lambda y, x, value: code.store(
                    value, code.offset(target, _FLOAT, (y * side + x) * self.input_plane)
                ),
            )

        with e.scope(e.digits(first + k, self.grid)), code.loop(0, self.channels.vector.extent) as v:
            e.across(self.channels, v, transform)

    def multiply(self, panel: Value, count: Value) -> None:
        e, code, plan, tile = self.e, self.code, self.plan, self.plan.tile
        _, filters, no_offset = self.winograd.operands
        rows, slab = code.stack(PTR, max(tile.rows, 2)), plan.channels * tile.columns
        with (
            code.loop(0, plan.planes) as plane,
            code.loop(0, (count + (tile.rows - 1)) // tile.rows) as strip,
        ):
            for r in range(tile.rows):
                patch = (strip * tile.rows + r).at_most(count - 1)
                row = code.offset(e.scratch, _FLOAT, plane * self.input_plane + patch * self.patch_floats)
                code.store(row, code.offset(rows, PTR, r))
            weights = code.offset(e.address(filters, ZERO), _FLOAT, (panel * plan.planes + plane) * slab)
            part = plan.channels * LINE_BYTES // 4
            upcoming = code.offset(weights, _FLOAT, strip.at_most(ceil_div(slab, part) - 1) * part + slab)
            sums = code.offset(
                self.products, _FLOAT, plane * self.product_plane + strip * (tile.rows * tile.columns)
            )
            tile.multiply(
                code, rows, (e.address(no_offset, ZERO), 1), (plan.channels, 1), weights, sums, upcoming
            )

    def transform_output(self, first: Value, k: Value, panel: Value) -> None:
        e, code, plan, tile = self.e, self.code, self.plan, self.plan.tile
        m, side, pixels = plan.m, plan.m + 2, code.stack(_FLOAT, plan.m**2 * tile.columns)
        with code.loop(0, tile.vectors) as v:
            source = code.offset(self.products, _FLOAT, k * tile.columns + v * tile.lanes)
            target = code.offset(pixels, _FLOAT, v * tile.lanes)

            def keep(y: Value, x: int, value: Value) -> None:
                code.store(value, code.offset(target, _FLOAT, (y * m + x) * tile.columns))
                self.poison.set(code.intrinsic("fmuladd", value, code.like(value, 0), self.poison.get()))

            _transform_both_axes(
                code,
                transforms(m)[2],
                lambda y, x: code.load(
                    tile.vector, code.offset(source, _FLOAT, (x + y * side) * self.product_plane)
                ),
                keep,
            )
        patch = dict.fromkeys(self.grid, code.integer(0)) | e.digits(first + k, self.grid)
        batch, row, column, _ = self.kernel.vars
        top, left = patch[self.grid[1]] * m, patch[self.grid[2]] * m
        height, width = (
            m if is_multiple(var.extent, m) else (code.integer(var.extent) - start).at_most(m)
            for var, start in ((row, top), (column, left))
        )
        with code.loop(0, height) as y, code.loop(0, width) as x:
            place = {batch: patch[self.grid[0]], row: top + y, column: left + x}
            sums = code.offset(pixels, _FLOAT, (y * m + x) * tile.columns)
            self.epilogue.store_row(place, sums, panel)


def _transform_both_axes(
    code: Code, matrix: Array, read: Callable[[int, Value], Value], write: Callable[[Value, int, Value], None]
) -> None:
    """matrix · square · matrixᵀ, as a loop over the columns and then one over the rows."""
    rows, side = matrix.shape
    with code.loop(0, side) as x:
        column = _apply(code, matrix, [read(y, x) for y in range(side)])
        vector = column[0].type
        halfway = code.stack(_FLOAT, rows * side * vector.lanes)
        for y, value in enumerate(column):
            code.store(value, code.offset(halfway, _FLOAT, (x + y * side) * vector.lanes))
    with code.loop(0, rows) as row:
        values = [
            code.load(vector, code.offset(halfway, _FLOAT, (row * side + k) * vector.lanes))
            for k in range(side)
        ]
        for k, value in enumerate(_apply(code, matrix, values)):
            write(row, k, value)


def _apply(code: Code, matrix: Array, values: Sequence[Value]) -> list[Value]:
    """Points come in ± pairs, so rows share their even and odd halves, or columns their sums."""
    shared: dict[tuple[tuple[float, Value], ...], Value] = {}

    def weighted(terms: Iterable[tuple[float, Value]]) -> Value:
        key = tuple(sorted((term for term in terms if term[0]), key=lambda term: term[0] != 1))
        if key not in shared:
            (factor, total), *rest = key
            total = total if factor == 1 else code.binary("fmul", total, factor)
            for factor, value in rest:
                if abs(factor) == 1:
                    total = code.binary("fadd" if factor > 0 else "fsub", total, value)
                else:
                    total = code.intrinsic("fmuladd", value, code.like(value, factor), total)
            shared[key] = total
        return shared[key]

    results = []
    for number, row in enumerate(matrix.tolist()):
        terms = list(zip(row, values, strict=True))
        if len(matrix) < len(values):
            for k in range(1, len(values) - 1, 2):
                terms[k : k + 2] = [
                    (row[k], weighted([(1, values[k]), (row[k + 1] / row[k], values[k + 1])])),
                    (0, values[k]),
                ]
        elif 0 < number < len(matrix) - 1:
            sign = 1 if number % 2 else -1
            terms = [(1, weighted(terms[::2])), (sign, weighted((sign * c, x) for c, x in terms[1::2]))]
        results.append(weighted(terms))
    return results
