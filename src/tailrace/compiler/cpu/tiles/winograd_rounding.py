"""Winograd's planes in fast precision: transformed in float32, and then rounded for the int16 micro-kernel.

Each plane of each patch has a scale of its own, since in a smooth image most planes are far smaller than the
pixels. A patch is rounded as soon as it is transformed, while its floats are in the first-level cache.

The error is in proportion to the norm of the whole patch. So a patch is admitted only if each of its windows
holds a *witness*, a pixel that is not much smaller than the patch's mean. One with NaN or an infinity is not.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import partial

from tailrace.compiler.cpu.codegen.emitter import Emitter
from tailrace.compiler.cpu.tiles.micro_kernels.dot_products import add_pair_products
from tailrace.compiler.cpu.tiles.micro_kernels.int16 import Int16Kernel
from tailrace.compiler.cpu.tiles.micro_kernels.int16_scaling import (
    NOTES,
    WORDS_IN_A_LINE,
    Blocks,
    RoundedWeights,
    Rounding,
    each_chunk,
    larger,
    smoothing_factors,
)
from tailrace.compiler.cpu.tiles.winograd_transforms import Transform, matrices
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Index
from tailrace.compiler.llvm.builder import I32, I64, Code, Int, Value, Variable, type_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.reductions import over_window
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core.dtypes import float32
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div
from tailrace.ops.nn.windows import Window

_FLOAT = type_of(float32)
_LEAST_WITNESS = 1 / 16  # of the norm of the patch's mean pixel
_ALL_BUT_THE_SIGN, _LEAST_FLOAT = (1 << 31) - 1, 2.0**-126
_SQUARES_FIT = 2.0**80  # Beyond it, or below its inverse, those of a patch may have overflowed or vanished.


def noise_gain(axes: Mapping[int, Transform]) -> float:
    """How many times a direct sum's error the transforms give, on uncorrelated pixels and weights."""

    def along(transform: Transform) -> float:
        on_input, on_filter, on_output = (x**2 for x in matrices(transform))
        return float((on_output @ (on_input.sum(1) * on_filter.sum(1))).mean()) / transform.r

    return math.sqrt(math.prod(map(along, axes.values())))


def rounding_cycles(micro: Int16Kernel, depth: int) -> int:
    """For one plane of one patch."""
    return 2 * ceil_div(depth, micro.lanes) + 14 * Blocks.of(depth).number


class RoundedPlanes:
    """A patch's floats are staged as [plane][term], and go from there to a row of each plane's strip."""

    def __init__(
        self,
        b: Builder,
        micro: Int16Kernel,
        image: View,
        filters: View,
        w: Window,
        axes: Mapping[int, Transform],
    ) -> None:
        """The image is padded to whole patches. The filters are transformed, as [plane, depth, outputs]."""
        self._micro, self._image, self._window, self._axes = micro, image, w, axes
        filters, (self._planes, depth, outputs) = b.stored(filters), filters.shape
        self._smoothing = b.stored(
            smoothing_factors(b, filters.move_axis(0, 1).reshape([1, depth, self._planes * outputs]))
        )
        for_each_plane = self._smoothing.reshape([1, depth, 1]).broadcast([self._planes, depth, 1])
        self.panels = RoundedWeights(b, micro.rounding, micro.vectors, filters, for_each_plane).panels
        self.smoothing = b.in_memory(self._smoothing)
        self.operands = [self.smoothing]
        self._blocks = blocks = Blocks.of(depth)
        # A block's padding reaches past the depth, and a chunk's last vector further still.
        self.stage_row = (ceil_div(blocks.number * blocks.length + 6, micro.lanes) + 2) * micro.lanes
        self.stage_floats = self._planes * self.stage_row

    def least_witness(self, patch: Indices) -> Expr:
        """Its sum of squares, for the patch at this place in the batch and the grid."""
        w, (batch, *grid), channels = self._window, patch, self._image.shape[-1]
        others = [a for a in range(len(w.size)) if a not in self._axes]
        smoothing = self._smoothing.reshape([*(w.size[a] for a in others), channels])

        def places(a: int) -> list[Index]:
            """The last patch may reach past the result, into padding that no wanted window holds."""
            (m, r), last = self._axes[a], w.output[a] - 1 + (w.size[a] - 1) // 2
            within = [min(k, max(m, r) - 1) for k in range(r - 1, m + r - 1, r)]
            return [scalar.clamped(scalar.index_value(grid[a] * m + k), last + 1) for k in within]

        def squares(chosen: Indices) -> Expr:
            def term(i: Indices) -> Expr:
                place = dict(zip(self._axes, chosen, strict=True))
                place |= {
                    a: grid[a] * w.strides[a] + k * w.dilations[a] for a, k in zip(others, i, strict=False)
                }
                x = self._image.at([batch, *(place[a] for a in sorted(place)), i[-1]]) * smoothing.at(i)
                return x * x

            return over_window("add", float32, smoothing.shape, term)

        return scalar.fold("min", [*map(squares, itertools.product(*map(places, self._axes)))])

    def clear(self, code: Code, stage: Value) -> None:
        """The floats after each plane's last term, which no transform writes."""
        lanes, zero = self._micro.lanes, code.constant(self._micro.vector, 0)
        with (
            code.loop(0, self._planes) as plane,
            code.loop(self._blocks.depth // lanes, self.stage_row // lanes) as v,
        ):
            code.store_at(zero, stage, plane * self.stage_row + v * lanes)

    def round(self, e: Emitter, stage: Value, witness: Value, strips: tuple[Value, int], row: Value) -> Value:
        """Into this row of a strip in each of the evenly spaced planes. Gives whether it is admitted."""
        code, micro, blocks = e.code, self._micro, self._blocks
        most = min(micro.lanes, e.target.registers // 2 - 2)
        together = max(n for n in range(1, most + 1) if self._planes % n == 0)
        # Padding must be as small as the terms, so where it is not zeros it counts.
        measured = ceil_div(blocks.length if blocks.number == 1 else 6 * blocks.groups, micro.lanes)
        code.store(code.constant(_FLOAT, 0), found := code.stack(_FLOAT))
        body = partial(_round, rounding=micro.rounding, planes=self._planes, together=together)
        with code.loop(0, blocks.number) as block:
            terms = code.offset(stage, _FLOAT, block * blocks.length)
            out = code.offset(strips[0], I32, block * (micro.rows * blocks.row_words(micro.lanes)))
            lengths = self.stage_row, strips[1], micro.rows, measured, blocks.length, blocks.groups
            code.call_shared(
                f"round_{self._planes}_planes_{micro.rounding}", body, terms, out, row, found, *lengths
            )
        squares = code.load(_FLOAT, found)
        gain = math.prod(float((matrices(x)[0] ** 2).sum()) for x in self._axes.values())
        fits = (squares < _SQUARES_FIT) & ((squares > 1 / _SQUARES_FIT) | squares.equals(0))
        return fits & (squares * (_LEAST_WITNESS**2 / gain) <= witness)


def _round(code: Code, rounding: Rounding, planes: int, together: int) -> None:
    """One block of each plane. All scales are found first, so that their latencies overlap."""
    terms, out, row, found, stage_row, apart, height, measured, length, groups = code.params
    lanes, vector, words = rounding.lanes, rounding.vector, rounding.vector.of("i32")
    zero, nothing = code.constant(vector, 0), code.constant(words, 0)
    factors, scales, notes = (code.stack(_FLOAT, planes + 2 * lanes) for _ in range(3))
    all_squares, all_bits, (limits, _) = Variable(zero), Variable(nothing), rounding.limits(length)

    def each_plane(start: Value, step: Value) -> Iterator[Value]:
        for _ in range(together):
            yield start
            start = code.offset(start, I32, step)

    def sources(term: Value) -> Iterator[Value]:
        return each_plane(code.offset(terms, _FLOAT, first * stage_row + term), stage_row)

    def convert(word: Value, chunk: Value, third: Int) -> Iterator[Value]:
        """A vector of each plane's words, from this one on, to this run of a chunk."""
        at = ((chunk * height + row) * 3 + third) * lanes + WORDS_IN_A_LINE
        targets = each_plane(code.offset(strips, I32, at), apart)
        for k, (source, target) in enumerate(zip(sources(word * 2), targets, strict=True)):
            factor = code.splat(code.load_at(_FLOAT, code.offset(factors, _FLOAT, first), k), lanes)
            code.store(made := rounding.words(source, factor), target)
            yield made

    with code.loop(0, planes // together) as part:
        first = part * together
        peaks, squares = ([Variable(zero) for _ in range(together)] for _ in range(2))
        with code.loop(0, measured) as v:
            loaded = (code.load(vector, source) for source in sources(v * lanes))
            for x, peak, total in zip(loaded, peaks, squares, strict=True):
                total.set(code.fma(x, x, total.get()))
                if rounding.is_uneven:
                    all_bits.set(all_bits.get() | code.reinterpret(x, words))
                else:
                    peak.set(larger(peak.get(), abs(x)))
        sums = code.sums_of_lanes([x.get() for x in squares])
        most = zero if rounding.is_uneven else code.sums_of_lanes([x.get() for x in peaks], larger)
        factor, scale = rounding.factor_and_scale(most, sums, code.constant(vector, 1), limits)
        code.store_at(factor, factors, first)
        code.store_at(scale, scales, first)
        all_squares.set(all_squares.get() + code.select(code.first_lanes(together, lanes), sums, 0))
        all_bits.set(all_bits.get() | code.reinterpret(most, words))
    # Values whose squares have vanished must not pass for zeros.
    has_any = code.any_lane((all_bits.get() & _ALL_BUT_THE_SIGN).differs(0))
    least = code.select(has_any, code.constant(_FLOAT, _LEAST_FLOAT), 0)
    code.store(code.load(_FLOAT, found) + code.sum_of_lanes(all_squares.get()) + least, found)

    with code.loop(0, planes // together) as part:
        first, correction = part * together, nothing
        strips = code.offset(out, I32, first * apart)
        if rounding.pairs:
            totals = [Variable(nothing) for _ in range(together)]
            with each_chunk(groups, lanes) as (start, run):
                runs = [convert(start * 3 + run * third, start // lanes, third) for third in range(3)]
                mask = code.first_lanes(run, lanes)
                for total, a1, a2, _ in zip(totals, *runs, strict=True):
                    more = add_pair_products(total.get(), a1, a2, rounding.has_vnni)
                    total.set(code.select(mask, more, total.get()))
            correction -= code.sums_of_lanes([x.get() for x in totals])
        else:
            with code.loop(0, length.ceil_div(2 * lanes)) as v:
                list(convert(v * lanes, v // 3, v % 3))
        by_row = [k + note * lanes for k in range(lanes) for note in range(NOTES)]
        code.store(code.shuffled(correction, by_row, code.load_at(words, scales, first)), notes)
        for k, target in enumerate(each_plane(code.offset(strips, I32, row * NOTES), apart)):
            code.store(code.load_at(I64, notes, k), target)
