"""The gradient of a 3x3 filter with a quarter of the multiplications.

Patches of the image and of the result's gradient are both spread over Winograd's planes. In each plane
their products are summed over the patches, and the transposed filter transform turns the sums into taps.

The planes round in proportion to all that they mix, where a plain sum rounds in proportion to its own terms.
The patches are therefore summed in a few parts, whose magnitudes add up to no more than the terms' do.
Results for which that is too little, as those of a channel that is seldom active, are summed again plainly.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles.base import CpuTile
from tailrace.compiler.cpu.tiles.micro_kernels.interface import Prefetch, RowTable
from tailrace.compiler.cpu.tiles.micro_kernels.plain import PlainKernel
from tailrace.compiler.cpu.tiles.recomputation import repair_product
from tailrace.compiler.cpu.tiles.winograd_guard import LEAST_SQUARE
from tailrace.compiler.cpu.tiles.winograd_transforms import (
    Transform,
    matrices,
    transform_input,
    transform_output,
)
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Index, Var, indices_of
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.llvm.builder import PTR, Code, Int, Type, Value, type_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.elementwise import pointwise
from tailrace.compiler.lowering.reductions import reduce_axes
from tailrace.compiler.lowering.views import Indices, View
from tailrace.compiler.lowering.windows import tap_source
from tailrace.core import dtypes, expr
from tailrace.core.dtypes import float32
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div, is_symbolic
from tailrace.ops.nn.windows import Window

_AXIS = Transform(4, 3)
_PLANES = _AXIS.points**2
_CHANNELS, _PATCHES = 32, 32  # at a time, so that the planes and their sums stay in the cache
_PARTS, _FEWEST_PATCHES = 8, 128
_LEAST_TERMS, _MOST_ERROR = 2.0**-8, 2.0**-17  # as fractions of the scale of the rounding
_RESULTS = 10  # nine taps, and the size of the planes' sums
_FEWEST_CHANNELS, _FEWEST_PIXELS = 16, 9  # the second for each patch, of its 16
_FLOAT = type_of(float32)


def winograd_filter_gradient(b: Builder, target: Target, image: View, dy: View, w: Window) -> View | None:
    is_plain = w.size == (3, 3) and w.strides == w.dilations == (1, 1) and image.dtype is float32
    if (
        not is_plain
        or is_symbolic(image.size, dy.size)
        or min(image.shape[-1], dy.shape[-1]) < _FEWEST_CHANNELS
    ):
        return None
    grid = (dy.shape[0], *(ceil_div(n, _AXIS.m) for n in w.output))
    if not _FEWEST_PATCHES <= math.prod(grid) <= math.prod(dy.shape[:-1]) // _FEWEST_PIXELS:
        return None
    tile = _PartialGradients(b, target, image, dy, w, grid)
    _, panels, groups, _, _, columns = tile.shape
    parts = tile.result(b, float32, [Var(math.prod(tile.shape))]).reshape(tile.shape)
    parts = parts.along(4, range(tile.group)).transpose([0, 3, 2, 4, 1, 5])
    parts = parts.reshape([_PARTS, _RESULTS, groups * tile.group, panels * columns])
    parts = parts.slice([*map(range, (_PARTS, _RESULTS, image.shape[-1], dy.shape[-1]))])

    def over_pixels(combiner: str, x: View, term: Callable[[Expr], Expr]) -> View:
        return reduce_axes(b, combiner, pointwise(b, term, x), range(3)).reshape(x.shape[-1:])

    largest = over_pixels("max", image, abs)
    squares = over_pixels("add", dy, lambda v: expr.fma(v, v, expr.minimum(abs(v), LEAST_SQUARE)))
    norms = pointwise(b, lambda v: expr.call("sqrt", v), squares)

    def each_part(i: Indices) -> list[Expr]:
        return [parts.at([ZERO + k, *i]) for k in range(_PARTS)]

    def is_accurate(i: Indices) -> Expr:
        # Terms of either sign round in proportion to their norm, and those that pile up to their sum.
        scale = largest.at(i[1:2]) * norms.at(i[2:]) + scalar.fold("add", each_part([ZERO + 9, *i[1:]]))
        sizes = [abs(part) for part in each_part(i)]
        terms, error = scalar.fold("add", sizes), scale * _MOST_ERROR
        has_enough = (terms >= scale * _LEAST_TERMS) & (terms < math.inf)
        # A plain sum of a single term is exact, and so is one of whole numbers.
        has_several = terms - scalar.fold("larger", sizes) >= error
        fractions = scalar.fold("larger", [abs(size - expr.call("rint", size)) for size in sizes])
        return has_enough & has_several & ((fractions >= error) | (terms > 2.0**24))

    shape = (9, *parts.shape[2:])
    gradient = b.snapshot(View(float32, shape, lambda i: scalar.fold("add", each_part(i))))
    axes, depth = [Var(n) for n in (3, 3, *shape[1:])], [Var(n) for n in dy.shape[:-1]]
    (*tap, channel, column), (batch, *place) = indices_of(axes), indices_of(depth)
    factors = tile.padded.at([batch, *tap_source(w, place, tap), channel]), dy.at([batch, *place, column])
    repair_product(b, target, gradient, b.compute(dtypes.bool_, shape, is_accurate), axes, depth, factors)
    return gradient


def _weigh_planes(code: Code, vector: Type, planes: tuple[Value, int], count: int, out: Value) -> None:
    """Add up the magnitudes of the planes' sums, each by as much as it can count in a tap."""
    (first, apart), shares = planes, abs(matrices(_AXIS)[1]).max(1)
    with code.loop(0, count // vector.lanes) as v:
        sums, totals = code.offset(first, _FLOAT, v * vector.lanes), [code.constant(vector, 0)] * 4
        for plane, share in enumerate(np.outer(shares, shares).flat):
            size = abs(code.load_at(vector, sums, plane * apart))
            totals = [*totals[1:], code.fma(size, code.like(size, share), totals[0])]
        total = sum(totals[1:], totals[0])
        code.store_at(total, out, v * vector.lanes)


class _Patches:
    """Where the patches of a padded tensor lie."""

    def __init__(self, padded: View, grid: Sequence[Var]) -> None:
        batch, down, across = indices_of(grid)
        y, x = (Var(_AXIS.m) for _ in range(2))
        self.buffer: Buffer
        self.buffer, address = padded.at(
            [batch, down * _AXIS.m + y.index, across * _AXIS.m + x.index, ZERO]
        ).data
        self.steps = [address.stride(var) or 0 for var in (y, x)]
        self.corner: Index = address - y.index * self.steps[0] - x.index * self.steps[1]
        self.channels = padded.shape[-1]


class _PartialGradients(CpuTile):
    """As [part, panel, group of channels, result, channel, column]."""

    def __init__(
        self, b: Builder, target: Target, image: View, dy: View, w: Window, grid: tuple[int, ...]
    ) -> None:
        self.grid, self.patches = [Var(n) for n in grid], math.prod(grid)
        spare = [n * _AXIS.m - length for n, length in zip(grid[1:], w.output, strict=True)]
        pads = [(before, after + more) for (before, after), more in zip(w.pads, spare, strict=True)]
        self.padded = b.zero_padded(image, [(0, 0), *pads, (0, 0)])
        self.image = _Patches(self.padded, self.grid)
        self.dy = _Patches(b.zero_padded(dy, [(0, 0), *((0, more) for more in spare), (0, 0)]), self.grid)
        self.operands = [self.image.buffer, self.dy.buffer, b.literal(np.zeros(1, np.int64))]
        self.flops = 2 * 9 * dy.size * image.shape[-1]
        self.group = min(_CHANNELS, image.shape[-1])
        self.micro = micro = PlainKernel.choose(
            target, float32, (self.group, min(dy.shape[-1], 64), _PATCHES)
        )
        panels, groups = ceil_div(dy.shape[-1], micro.columns), ceil_div(image.shape[-1], self.group)
        rows = ceil_div(self.group, micro.rows) * micro.rows
        self.shape = _PARTS, panels, groups, _RESULTS, rows, micro.columns

    def __str__(self) -> str:
        return f"winograd sums {self.image.channels}x{self.patches}x{self.dy.channels} in {self.micro} tiles"

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, micro = e.code, self.micro
        parts, panels, groups, _, rows, columns = self.shape
        # Planes are skewed, which keeps them out of one another's cache sets.
        left_plane, right_plane = (_PATCHES * width + micro.lanes for width in (_CHANNELS, columns))
        right = code.offset(e.scratch, _FLOAT, _PLANES * left_plane)
        totals, total_plane = code.offset(right, _FLOAT, _PLANES * right_plane), rows * columns + micro.lanes

        def spread(
            source: _Patches, first: Value, width: int, planes: tuple[Value, int], is_result: bool
        ) -> None:
            count: Int = (code.integer(source.channels) - first).at_most(width)
            patch = code.offset(e.address(source.buffer, source.corner), _FLOAT, first)
            transform_input(code, [_AXIS] * 2, micro.vector, patch, source.steps, count, planes, is_result)

        blocks = ceil_div(self.patches, parts * _PATCHES)  # in a part
        with code.loop(e.begin, e.end) as unit:
            part, panel, group = unit // (panels * groups), unit // groups % panels, unit % groups
            with code.loop(part * blocks, (part + 1) * blocks) as block:
                first, following = (n * self.patches // (parts * blocks) for n in (block, block + 1))
                count = following - first
                with code.loop(0, count) as k, e.scope(e.digits(first + k, self.grid)):
                    planes = code.offset(e.scratch, _FLOAT, k * _CHANNELS), left_plane
                    spread(self.image, group * self.group, self.group, planes, False)
                    column = panel * columns
                    planes = code.offset(right, _FLOAT, k * columns), right_plane
                    spread(self.dy, column, columns, planes, True)
                with e.scope(e.digits(following, self.grid)):
                    upcoming = [e.address(x.buffer, x.corner) for x in (self.image, self.dy)]
                with code.loop(0, _PLANES) as plane:
                    # Planes take turns to fetch the next block's pixels from either tensor.
                    ahead = code.select((plane % 2).equals(0), *upcoming)
                    ahead = code.offset(
                        ahead, _FLOAT, plane // 2 * (rows // micro.rows * _PATCHES * micro.lanes)
                    )
                    pixels = code.offset(e.scratch, _FLOAT, plane * left_plane)
                    gradients = code.offset(right, _FLOAT, plane * right_plane)
                    sums = code.offset(totals, _FLOAT, plane * total_plane)
                    self._accumulate(e, pixels, gradients, count, ahead, sums, block > part * blocks)
            taps = code.offset(e.address(out, ZERO), _FLOAT, unit * (_RESULTS * rows * columns))
            transform_output(
                code, [_AXIS] * 2, micro.vector, (totals, total_plane), rows * columns, taps, True
            )
            sizes = code.offset(taps, _FLOAT, 9 * rows * columns)
            _weigh_planes(code, micro.vector, (totals, total_plane), rows * columns, sizes)
        cycles = int(_PLANES * panels * groups * micro.cycles(rows, columns, self.patches))
        scratch_floats = _PLANES * (left_plane + right_plane + total_plane)
        return Workload(parts * panels * groups, cycles, scratch_bytes=4 * scratch_floats)

    def _accumulate(
        self,
        e: Emitter,
        left: Value,
        right: Value,
        count: Value,
        ahead: Value,
        totals: Value,
        is_later: Value,
    ) -> None:
        code, micro = e.code, self.micro
        rows, sums = code.stack(PTR, max(micro.rows, 2)), micro.room_for_sums(code)
        with code.loop(0, ceil_div(self.group, micro.rows)) as strip:
            for r in range(micro.rows):
                channel = (strip * micro.rows + r).at_most(self.group - 1)
                code.store_at(code.offset(left, _FLOAT, channel), rows, r)
            upcoming = code.offset(ahead, _FLOAT, strip * (_PATCHES * micro.lanes))
            first, taps = code.offset(totals, _FLOAT, strip * (micro.rows * micro.columns)), self.operands[2]
            into = code.select(is_later, sums, first)
            table = RowTable(rows, e.address(taps, ZERO), 1, count, _CHANNELS)
            micro.multiply(table, right, into, Prefetch(upcoming))
            with code.when(is_later):
                for at in range(0, micro.rows * micro.columns, micro.lanes):
                    total, term = (code.load_at(micro.vector, x, at) for x in (first, sums))
                    code.store_at(total + term, first, at)
