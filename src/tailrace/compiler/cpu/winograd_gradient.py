"""The gradient of a 3x3 filter with a quarter of the multiplications.

Patches of the image and of the result's gradient are both spread over Winograd's planes. In each plane
their products are summed over the patches, and the transposed filter transform turns the sums into taps.
"""

import math
from collections.abc import Sequence

import numpy as np

from tailrace.compiler.cpu.emitter import Emitter, Workload
from tailrace.compiler.cpu.llvm import PTR, Int, Value, type_of
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles import CpuTile, RegisterTile
from tailrace.compiler.cpu.transforms import Transform, matrices, transform_input
from tailrace.compiler.cpu.winograd import times
from tailrace.compiler.index import ZERO, Index, Var, indices_of
from tailrace.compiler.kernels import Buffer, Kernel
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.reductions import reduce_axes
from tailrace.compiler.lowering.views import View
from tailrace.core.dtypes import float32
from tailrace.core.sizes import ceil_div, is_symbolic
from tailrace.ops.windows import Window

_AXIS = Transform(4, 3)
_PLANES = _AXIS.points**2
_CHANNELS, _PATCHES = 32, 32  # at a time, so that the planes and their sums stay in the cache
_ENOUGH_UNITS = 8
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
    if not 2 * _PATCHES <= math.prod(grid) <= math.prod(dy.shape[:-1]) // _FEWEST_PIXELS:
        return None
    tile = _PlaneSums(b, target, image, dy, w, grid)
    _, panels, groups, _, rows, columns = tile.shape
    sums = reduce_axes(
        b, "add", tile.result(b, float32, [Var(math.prod(tile.shape))]).reshape(tile.shape), [0]
    )
    sums = b.stored(sums).reshape([panels, groups, _AXIS.points, _AXIS.points, rows, columns])
    on_filter = b.constant(matrices(_AXIS)[1].T.astype(np.float32))
    taps = b.snapshot(times(on_filter, b.snapshot(times(on_filter, sums, 2)), 3)).along(4, range(tile.group))
    taps = taps.transpose([2, 3, 1, 4, 0, 5]).reshape([3, 3, groups * tile.group, panels * columns])
    taps = b.stored(taps.slice([*map(range, (3, 3, image.shape[-1], dy.shape[-1]))]))
    b.require(taps.shape, lambda i: abs(taps.at(i)) < math.inf)  # The transforms would spread a NaN.
    return taps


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


class _PlaneSums(CpuTile):
    def __init__(
        self, b: Builder, target: Target, image: View, dy: View, w: Window, grid: tuple[int, ...]
    ) -> None:
        self.grid, self.patches = [Var(n) for n in grid], math.prod(grid)
        spare = [n * _AXIS.m - length for n, length in zip(grid[1:], w.output, strict=True)]
        pads = [(before, after + more) for (before, after), more in zip(w.pads, spare, strict=True)]
        self.image = _Patches(b.zero_padded(image, [(0, 0), *pads, (0, 0)]), self.grid)
        self.dy = _Patches(b.zero_padded(dy, [(0, 0), *((0, more) for more in spare), (0, 0)]), self.grid)
        self.operands = [self.image.buffer, self.dy.buffer, b.literal(np.zeros(1, np.int64))]
        self.flops = 2 * 9 * dy.size * image.shape[-1]
        self.group = min(_CHANNELS, image.shape[-1])
        self.tile = tile = RegisterTile.choose(target, float32, self.group, min(dy.shape[-1], 64), _PATCHES)
        panels, groups = ceil_div(dy.shape[-1], tile.columns), ceil_div(image.shape[-1], self.group)
        self.blocks = ceil_div(self.patches, _PATCHES)
        parts = min(ceil_div(_ENOUGH_UNITS, panels * groups), self.blocks)
        self.shape = parts, panels, groups, _PLANES, ceil_div(self.group, tile.rows) * tile.rows, tile.columns

    def __str__(self) -> str:
        return f"winograd sums {self.image.channels}x{self.patches}x{self.dy.channels} in {self.tile} tiles"

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, tile = e.code, self.tile
        parts, panels, groups, _, rows, columns = self.shape
        widths = _CHANNELS, columns
        left_plane, right_plane = (
            _PATCHES * width + tile.lanes for width in widths
        )  # skewed, for the cache's sake
        right = code.offset(e.scratch, _FLOAT, _PLANES * left_plane)

        def spread(
            source: _Patches, first: Value, width: int, planes: tuple[Value, int], is_result: bool
        ) -> None:
            count: Int = (code.integer(source.channels) - first).at_most(width)
            patch = code.offset(e.address(source.buffer, source.corner), _FLOAT, first)
            transform_input(code, [_AXIS] * 2, tile.vector, patch, source.steps, count, planes, is_result)

        with code.loop(e.begin, e.end) as unit:
            part, panel, group = unit // (panels * groups), unit // groups % panels, unit % groups
            totals = code.offset(e.address(out, ZERO), _FLOAT, unit * (_PLANES * rows * columns))
            with code.loop(0, _PLANES * rows * tile.vectors) as v:
                code.store(code.constant(tile.vector, 0), code.offset(totals, _FLOAT, v * tile.lanes))
            with code.loop(part * self.blocks // parts, (part + 1) * self.blocks // parts) as block:
                count = (code.integer(self.patches) - block * _PATCHES).at_most(_PATCHES)
                with code.loop(0, count) as k, e.scope(e.digits(block * _PATCHES + k, self.grid)):
                    planes = code.offset(e.scratch, _FLOAT, k * _CHANNELS), left_plane
                    spread(self.image, group * self.group, self.group, planes, False)
                    spread(
                        self.dy,
                        panel * columns,
                        columns,
                        (code.offset(right, _FLOAT, k * columns), right_plane),
                        True,
                    )
                with e.scope(e.digits((block + 1) * _PATCHES, self.grid)):
                    upcoming = [e.address(x.buffer, x.corner) for x in (self.image, self.dy)]
                with code.loop(0, _PLANES) as plane:
                    # Planes take turns to fetch the next block's pixels from either tensor.
                    ahead = code.select((plane % 2).equals(0), *upcoming)
                    ahead = code.offset(
                        ahead, _FLOAT, plane // 2 * (rows // tile.rows * _PATCHES * tile.lanes)
                    )
                    pixels = code.offset(e.scratch, _FLOAT, plane * left_plane)
                    gradients = code.offset(right, _FLOAT, plane * right_plane)
                    sums = code.offset(totals, _FLOAT, plane * (rows * columns))
                    self._accumulate(e, pixels, gradients, count, ahead, sums)
        cycles = int(_PLANES * self.blocks * panels * groups * tile.cycles(rows, columns, _PATCHES))
        return Workload(
            parts * panels * groups, cycles, scratch_bytes=4 * _PLANES * (left_plane + right_plane)
        )

    def _accumulate(
        self, e: Emitter, left: Value, right: Value, count: Value, ahead: Value, totals: Value
    ) -> None:
        code, tile = e.code, self.tile
        rows, sums = code.stack(PTR, max(tile.rows, 2)), code.stack(_FLOAT, tile.rows * tile.columns)
        with code.loop(0, ceil_div(self.group, tile.rows)) as strip:
            for r in range(tile.rows):
                channel = (strip * tile.rows + r).at_most(self.group - 1)
                code.store(code.offset(left, _FLOAT, channel), code.offset(rows, PTR, r))
            upcoming = code.offset(ahead, _FLOAT, strip * (_PATCHES * tile.lanes))
            tile.multiply(
                code, rows, (e.address(self.operands[2], ZERO), 1), (count, _CHANNELS), right, sums, upcoming
            )
            first = code.offset(totals, _FLOAT, strip * (tile.rows * tile.columns))
            for at in range(0, tile.rows * tile.columns, tile.lanes):
                total, term = (code.load(tile.vector, code.offset(x, _FLOAT, at)) for x in (first, sums))
                code.store(code.binary("fadd", total, term), code.offset(first, _FLOAT, at))
