"""Which patches of an image may go through Winograd's transforms. `weight_statistics` explains the bound.

The transforms round in proportion to the norm of the whole patch, in which they amplify some places more
than others. So each window in it needs a margin of a fair part of that.
A patch that holds NaN, an infinity or a value too large to square has none.
"""

import math
from collections.abc import Mapping
from functools import partial, reduce

import numpy as np

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles.base import CpuTile
from tailrace.compiler.cpu.tiles.weight_statistics import WeightStatistics
from tailrace.compiler.cpu.tiles.winograd_transforms import Transform, amplification
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Var, flatten
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.llvm.builder import Code, Variable, type_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.reductions import over_window
from tailrace.compiler.lowering.views import Indices, View
from tailrace.compiler.lowering.windows import tap_source
from tailrace.core import dtypes, expr
from tailrace.core.dtypes import float32
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div, span, typical
from tailrace.ops.nn.windows import Window

_FLOAT = type_of(float32)
_LEAST_MARGIN = 1 / 8  # of the patch's amplified norm, for even weights
# Squares that underflow must not make a norm look small.
LEAST_SQUARE, _LEAST_SQUARED_SHARE = 2.0**-100, 2.0**-120


class PatchGuard:
    def __init__(
        self, b: Builder, target: Target, image: View, filters: View, w: Window, axes: Mapping[int, Transform]
    ) -> None:
        """The image is padded to whole patches, along the axes that are transformed."""
        self._window, self._steps = w, [axes[a].m if a in axes else 1 for a in range(len(w.size))]
        statistics = WeightStatistics(b, filters.reshape([1, math.prod(w.size), *filters.shape[-2:]]))
        norms = _PixelNorms(b, target, image, statistics)
        self._squares, self._least = norms.squares, statistics.unevenness.item() * _LEAST_MARGIN
        by_axis = [amplification(axes[a]) ** 2 if a in axes else np.ones(r) for a, r in enumerate(w.size)]
        gains = reduce(np.multiply.outer, by_axis).astype(np.float32)
        self._gains = View.of(b.literal(gains), gains.shape)

        def margin(i: Indices) -> Expr:
            def weighted(pixels: View, power: int) -> Expr:
                def term(tap: Indices) -> Expr:
                    share = statistics.tap_shares.at([ZERO, flatten(tap, w.size)]) * statistics.taps
                    return pixels.at([i[0], *tap_source(w, i[1:], tap)]) * scalar.fold("mul", [share] * power)

                return over_window("add", float32, w.size, term)

            norm = expr.call("sqrt", weighted(norms.squares, 2))
            value = expr.fma(-statistics.exposure.item(), norm, weighted(norms.sums, 1))
            for a in axes:  # The last patches may reach past the result.
                is_wanted = expr.cast(scalar.index_value(i[a + 1]), dtypes.int32) < w.output[a]
                value = expr.select(is_wanted, value, math.inf)
            return value

        covered = [ceil_div(n, m) * m for n, m in zip(w.output, self._steps, strict=True)]
        self._margins = b.compute(float32, [image.shape[0], *covered], margin)
        self.operands = [statistics.buffer, norms.buffer, *map(b.in_memory, (self._margins, self._gains))]

    def admits(self, patch: Indices) -> Expr:
        """For the patch at this place in the batch and the grid."""
        w, steps, (batch, *place) = self._window, self._steps, patch
        first = [k * m for k, m in zip(place, steps, strict=True)]

        def amplified(tap: Indices) -> Expr:
            return self._squares.at([batch, *tap_source(w, first, tap)]) * self._gains.at(tap)

        least = expr.call("sqrt", over_window("add", float32, self._gains.shape, amplified)) * self._least

        def is_wide(within: Indices) -> Expr:
            return self._margins.at([batch, *(k + j for k, j in zip(first, within, strict=True))]) >= least

        return over_window("and", dtypes.bool_, steps, is_wide) & (least < math.inf)


class _PixelNorms(CpuTile):
    """Over each pixel's channels, scaled by their shares: the sum of the magnitudes, and of the squares."""

    flops = 0

    def __init__(self, b: Builder, target: Target, image: View, statistics: WeightStatistics) -> None:
        self._statistics, self._lanes = statistics, target.lanes(float32)
        self._pixels = math.prod(image.shape[:-1])
        self._groups = ceil_div(self._pixels, self._lanes // 2)
        self.operands = [b.in_memory(image), statistics.buffer]
        both = self.result(b, float32, [Var(2), Var(self._groups * (self._lanes // 2))])
        self.buffer = b.in_memory(both)
        self.sums, self.squares = (
            both.take(0, ZERO + k).along(0, span(self._pixels)).reshape(image.shape[:-1]) for k in range(2)
        )

    def __str__(self) -> str:
        return "norms of pixels"

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, lanes, channels = e.code, self._lanes, self._statistics.channels
        has_tail = channels % lanes > 0
        name, body = f"pixel_norms_{has_tail:d}", partial(_norms, lanes=lanes, has_tail=has_tail)
        image, (shares, *_) = e.address(self.operands[0], ZERO), self._statistics.locate(e, code.integer(0))
        sums = e.address(out, ZERO)
        squares = code.offset(sums, _FLOAT, self._groups * (lanes // 2))
        code.call_shared(name, body, image, shares, sums, squares, e.begin, e.end, self._pixels, channels)
        return Workload(self._groups, typical(self._pixels) * (2 * ceil_div(channels, lanes) + 2))


def _norms(code: Code, lanes: int, has_tail: bool) -> None:
    """A group of pixels at a time, whose two totals fill one vector."""
    image, shares, all_sums, all_squares, begin, end, pixels, channels = code.params
    vector, half = type_of(float32, lanes), lanes // 2
    with code.loop(begin, end) as group:
        first = group * half
        rows = [code.offset(image, _FLOAT, (first + k).at_most(pixels - 1) * channels) for k in range(half)]
        totals = [Variable(code.constant(vector, 0)) for _ in range(lanes)]
        with code.loop(0, channels.ceil_div(lanes)) as v:
            at = v * lanes
            mask = code.first_lanes(channels - at, lanes) if has_tail else None
            share = code.load_at(vector, shares, at, mask)
            squared = code.fma(share, share, code.constant(vector, _LEAST_SQUARED_SHARE))
            for row, size, square in zip(rows, totals[:half], totals[half:], strict=True):
                x = code.load_at(vector, row, at, mask)
                size.set(code.fma(abs(x), share, size.get()))
                square.set(code.fma(x * x, squared, square.get()))
        both = code.sums_of_lanes([total.get() for total in totals])
        sums, squares = (code.lanes_of(both, range(k, k + half)) for k in (0, half))
        floor = code.select(sums < LEAST_SQUARE, sums, LEAST_SQUARE)
        code.store_at(sums, all_sums, first)
        code.store_at(squares + floor, all_squares, first)
