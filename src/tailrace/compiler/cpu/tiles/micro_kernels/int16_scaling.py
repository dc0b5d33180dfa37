"""Round both operands of the int16 micro-kernel, so that its sums cannot overflow. See `int16`.

A block of a row or of a column is scaled to a Euclidean norm of at most `_NORM`. Rounding moves each of its
384 elements or fewer by at most 1/2, and so the norm by under 10, and the floats that find the scale err by
under 2 more. By Cauchy and Schwarz, the sum of two blocks' products is at most 46,312 ** 2 < 2 ** 31.

A short sum of weights has uneven norms instead, `_UNEVEN_NORMS`, whose product is no larger. One of its few
inputs often dominates, so a row could not use more, and the error of that input's weight is in every result.

First, each term's weights are divided by a *smoothing factor*, and its input is multiplied by that, as in
SmoothQuant. The factors are all alike, except where a term's weights are unusually small or large. An input
that is large only because of its unit, or meets only zeros, thus harms no other.

A block that holds NaN or an infinity gets NaN for its scale. Each function here takes its lengths at run
time, so a program has one copy for all its layers.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from operator import mul
from typing import NamedTuple

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.tiles.base import CpuTile
from tailrace.compiler.cpu.tiles.micro_kernels.dot_products import add_pair_products
from tailrace.compiler.cpu.tiles.micro_kernels.interface import LINE_BYTES, Panels, RowTable
from tailrace.compiler.ir.index import ZERO, Var
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.ir.scalar import consecutive_run
from tailrace.compiler.llvm.builder import I32, I64, PTR, Code, Int, Type, Value, Variable, type_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.elementwise import pointwise
from tailrace.compiler.lowering.reductions import reduce_axes
from tailrace.compiler.lowering.views import View
from tailrace.core import expr
from tailrace.core.dtypes import float32, int16
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div, typical

NOTES = 2  # words of a block: the correction for its pairs, and its scale
_FLOAT = type_of(float32)
_MOST_TERMS, _NORM = 384, 46_300
_UNEVEN_NORMS = 32_700, 65_400  # of a row and of a column
_LARGEST, _USUAL_PEAK = (1 << 15) - 1, 4.5  # The second is a column's, in root mean squares.
_SIZE_OF_A_BIAS = 1 / 32
_USUAL_SPREAD = 4  # of the sizes of terms' weights, either way from their mean
WORDS_IN_A_LINE = LINE_BYTES // 4
_LEAST_SMOOTHING, _LEAST_PEAK = 2.0**-60, 2.0**-110
_SQUARES_FIT, _RESCUE = 2.0**50, 2.0**80  # The second brings any float within the first of 1.
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in a float's low bits.
ELEMENT_CYCLES = 0.9  # to round one of a panel


class Blocks(NamedTuple):
    """Equal parts of the depth, each padded with zeros to whole groups of three words.

    A block is cut in *chunks* of three runs, and a group has a word from each run. A run is a vector of
    words, or less in the last chunk. A strip's block is a line of notes, and then [chunk, row, run, lane].
    Without pairs a group's words are neighbours instead, so a short row touches fewer lines.
    """

    depth: int
    number: int
    length: int

    @classmethod
    def of(cls, depth: int) -> "Blocks":
        number = ceil_div(depth, _MOST_TERMS)
        return cls(depth, number, ceil_div(depth, number))

    @property
    def groups(self) -> int:
        return ceil_div(self.length, 6)

    def row_words(self, lanes: int) -> int:
        """The room for one block of one row."""
        return (
            ceil_div(3 * ceil_div(self.groups, lanes) * lanes + WORDS_IN_A_LINE, WORDS_IN_A_LINE)
            * WORDS_IN_A_LINE
        )


@contextmanager
def each_chunk(groups: Value, lanes: int) -> Iterator[tuple[Value, Value]]:
    """Yields its first group, and how many it has."""
    with groups.code.loop(0, groups.ceil_div(lanes)) as chunk:
        yield chunk * lanes, (groups - chunk * lanes).at_most(lanes)


class Limits(NamedTuple):
    """What the integers of a block may reach."""

    peak: Value
    norm: int


class Rounding(NamedTuple):
    """Emits what rows and columns have in common. A lane stands for a block of one of them."""

    lanes: int
    has_vnni: bool
    pairs: bool
    is_uneven: bool  # If so, a row's norm limits its peak as well, and there are no pairs.

    def __str__(self) -> str:
        return "uneven" if self.is_uneven else "even"

    @property
    def vector(self) -> Type:
        return type_of(float32, self.lanes)

    def word(self, run: Int, group: Value, third: int) -> Value:
        """The place of one of a group's words in a row's chunk, whose runs are so far apart."""
        return group + group.code.integer(run) * third if self.pairs else group * 3 + third

    def words(self, terms: Value, factor: Value) -> Value:
        """A vector of them, from the floats at this address."""
        code, lanes = terms.code, self.lanes
        low, high = (self.rounded(code.load_at(self.vector, terms, k), factor) for k in (0, lanes))
        return code.reinterpret(code.shuffled(low, range(0, 4 * lanes, 2), high), self.vector.of("i32"))

    def rescue(self, peak: Value) -> Value:
        """A factor after which the squares of values up to the peak neither overflow nor vanish."""
        code, is_tiny = peak.code, (peak < 1 / _SQUARES_FIT) & (peak > 0)
        usual = code.select(is_tiny, code.like(peak, _RESCUE), 1)
        return code.select(peak > _SQUARES_FIT, code.like(peak, 1 / _RESCUE), usual)

    def limits(self, length: Value) -> tuple[Limits, Limits]:
        """For a row and for a column, in blocks of this length.

        A pair adds one of each. Rows have the outliers, so columns get only what they usually need.
        """
        code = length.code
        whole = code.constant(self.vector, _LARGEST)
        if not self.pairs:
            of_rows, of_columns = _UNEVEN_NORMS if self.is_uneven else (_NORM, _NORM)
            return Limits(whole, of_rows), Limits(whole, of_columns)
        root = code.intrinsic("sqrt", code.splat(code.convert("sitofp", length, "float"), self.lanes))
        usual = code.intrinsic("floor", code.like(root, _USUAL_PEAK * _NORM) / root)
        of_column = code.select(usual < _LARGEST // 2, usual, _LARGEST // 2)
        return Limits(whole - of_column, _NORM), Limits(of_column, _NORM)

    def factor_and_scale(
        self, peak: Value, squares: Value, rescue: Value, limits: Limits
    ) -> tuple[Value, Value]:
        """Into integers and back. The squares are those of the values times the rescue."""
        code = peak.code
        by_peak = limits.peak / larger(peak, code.like(peak, _LEAST_PEAK))
        by_norm = code.like(peak, limits.norm) / code.intrinsic("sqrt", squares) * rescue
        factor = code.select(by_norm < by_peak, by_norm, by_peak)
        return factor, code.select(squares < math.inf, code.like(peak, 1) / factor, math.nan)

    def rounded(self, x: Value, factor: Value) -> Value:
        """As int16, each followed by one that means nothing."""
        return x.code.reinterpret(
            x.code.fma(x, factor, x.code.like(x, _ROUNDER)), Type("i16", 2 * self.lanes)
        )


def larger(a: Value, b: Value) -> Value:
    return a.code.select(a > b, a, b)


def smoothing_factors(b: Builder, matrices: View) -> View:
    """One for each term. Each finite column that is not all zeros has the same say.

    Weights that all have one sign count as small. Such a term is a bias, and its input is often huge.
    """

    def relative(weight: Expr, peak: Expr) -> Expr:
        return expr.select(abs(weight / peak) <= 1, weight / peak, 0)

    def summed(term: Callable[[Expr, Expr], Expr]) -> View:
        return reduce_axes(b, "add", pointwise(b, term, matrices, peaks), [2])

    def beyond_usual(size: Expr, total: Expr) -> Expr:
        mean = total / matrices.shape[1]
        return size / expr.minimum(expr.maximum(size, mean / _USUAL_SPREAD), mean * _USUAL_SPREAD)

    def factor(size: Expr, total: Expr, largest: Expr) -> Expr:
        at_most_one = beyond_usual(size, total) / beyond_usual(largest, total)
        return expr.select(size > 0, expr.maximum(at_most_one, _LEAST_SMOOTHING), 0)

    peaks = reduce_axes(b, "larger", View(float32, matrices.shape, lambda i: abs(matrices.at(i))), [1])
    sizes = pointwise(
        b,
        lambda gross, net: gross - abs(net) * (1 - _SIZE_OF_A_BIAS),
        summed(lambda *x: abs(relative(*x))),
        summed(relative),
    )
    return pointwise(
        b, factor, sizes, *(reduce_axes(b, combiner, sizes, [1]) for combiner in ("add", "larger"))
    )


def lies_by_columns(matrices: View) -> bool:
    """Whether the terms of each column of [batch, depth, n] are neighbours in memory."""
    batch, term, column = (Var(n) for n in matrices.shape)
    return bool(consecutive_run(matrices.at([batch.index, term.index, column.index]), [term])[1])


class RoundedWeights(CpuTile):
    """Matrices [batch, depth, n] as panels of words [block, groups and notes, columns], and any smoothing."""

    flops = 0

    def __init__(
        self,
        b: Builder,
        rounding: Rounding,
        vectors: int,
        matrices: View,
        smoothing: View | None,
        planes: int = 0,
    ) -> None:
        """`smoothing` is [batch, depth, 1]. So many matrices, or else all, have interleaved panels."""
        self.rounding, self.vectors, (batch, depth, self.n) = rounding, vectors, matrices.shape
        self.blocks, self.planes, columns = Blocks.of(depth), planes or batch, vectors * rounding.lanes
        self.is_transposed = lies_by_columns(matrices)
        source = matrices.move_axis(1, 2) if self.is_transposed else matrices
        self.operands = [b.in_memory(x) for x in (source, smoothing) if x]
        number = ceil_div(self.n, columns) * batch
        size = 2 * self.blocks.number * (3 * self.blocks.groups + NOTES) * columns
        packed = self.result(b, int16, [Var(number * size + (2 * batch * depth if smoothing else 0))])
        self.panels = Panels(b.in_memory(packed), number, depth, size)

    def __str__(self) -> str:
        return "rounding to int16"

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, blocks, columns = e.code, self.blocks, self.vectors * self.rounding.lanes
        with code.loop(e.begin, e.end) as unit:
            rest, across = unit // self.planes, ceil_div(self.n, columns)
            matrix, first = rest // across * self.planes + unit % self.planes, rest % across * columns
            plain, *smoothing = (e.address(buffer, ZERO) for buffer in self.operands)
            plain = code.offset(
                plain,
                _FLOAT,
                matrix * (blocks.depth * self.n) + first * (blocks.depth if self.is_transposed else 1),
            )
            smoothing = [code.offset(x, _FLOAT, matrix * blocks.depth) for x in smoothing]
            for given in smoothing:
                with code.when(first.equals(0)), code.loop(0, blocks.depth) as k:
                    code.store_at(code.load_at(_FLOAT, given, k), stored_smoothing(e, self.panels, matrix), k)
            lengths = self.n, code.integer(self.n) - first, self.vectors, *blocks, blocks.groups
            body = partial(_rounding_panel, rounding=self.rounding, is_transposed=self.is_transposed)
            source = "columns" if self.is_transposed else "panel"
            name = f"round_{source}_{self.rounding}{'_smoothed' * len(smoothing)}"
            code.call_shared(name, body, plain, self.panels.at(e, unit), *lengths, *smoothing)
        return Workload(self.panels.number, int(ELEMENT_CYCLES * typical(out.size)))


def stored_smoothing(e: Emitter, panels: Panels, matrix: Value) -> Value:
    """The address of the factors for rows that meet this matrix."""
    return e.code.offset(panels.at(e, e.code.integer(panels.number)), _FLOAT, matrix * panels.depth)


def _rounding_panel(code: Code, rounding: Rounding, is_transposed: bool) -> None:
    plain, panel, stride, n, vectors, depth, blocks, length, groups, *smoothing = code.params
    lanes, vector, columns = rounding.lanes, rounding.vector, vectors * rounding.lanes
    zero, copy = code.constant(vector, 0), code.stack(vector, _MOST_TERMS + lanes)
    interleaved = [k + half for k in range(0, 2 * lanes, 2) for half in (0, 2 * lanes)]

    def weight(k: Value) -> Value:
        return code.load_at(vector, copy, k * lanes)

    def transpose(column: Value, first: Value, count: Value) -> None:
        """Into the copy. Columns past the last repeat it."""
        starts = [(column + j).at_most(n - 1) * depth + first for j in range(lanes)]
        with code.loop(0, count.ceil_div(lanes)) as square:
            k = square * lanes
            mask, sources = code.first_lanes(count - k, lanes), code.offset(plain, _FLOAT, k)
            for j, x in enumerate(
                code.transposed([code.load_at(vector, sources, at, mask) for at in starts])
            ):
                code.store_at(x, copy, (k + j) * lanes)

    _, limits = rounding.limits(length)
    with code.loop(0, blocks) as block, code.loop(0, vectors) as v:
        first, mask = block * length, code.first_lanes(n - v * lanes, lanes)
        count, peak = (depth - first).at_most(length), Variable(zero)
        if is_transposed:
            transpose(v * lanes, first, count)
        with code.loop(0, count) as k:
            x = (
                weight(k)
                if is_transposed
                else code.load_at(vector, plain, (first + k) * stride + v * lanes, mask)
            )
            for divisor in (code.load_at(_FLOAT, given, first + k) for given in smoothing):
                x *= code.splat(code.select(divisor > 0, code.like(divisor, 1) / divisor, 0), lanes)
            code.store_at(x, copy, k * lanes)
            peak.set(larger(peak.get(), abs(x)))
        with code.loop(count, groups * 6 + 1) as k:
            code.store_at(zero, copy, k * lanes)
        rescue, parts = rounding.rescue(peak.get()), [Variable(zero) for _ in range(6)]
        with code.loop(0, groups) as group:
            for term, part in enumerate(parts):
                x = weight(group * 6 + term) * rescue
                part.set(code.fma(x, x, part.get()))
        squares = sum((part.get() for part in parts[1:]), parts[0].get())
        factor, scale = rounding.factor_and_scale(peak.get(), squares, rescue, limits)
        out = code.offset(panel, I32, block * (groups * 3 + NOTES) * columns + v * lanes)
        own = Variable(nothing := code.constant(vector.of("i32"), 0))
        with each_chunk(groups, lanes) as (start, run), code.loop(0, run) as lane:
            words, group = [], start + lane
            for third in range(3):
                k = (start * 3 + rounding.word(run, lane, third)) * 2
                even, odd = (rounding.rounded(weight(at), factor) for at in (k, k + 1))
                words.append(code.shuffled(even, interleaved, odd))
                code.store(words[-1], code.offset(out, I32, (group * 3 + (third + 1)) * columns))
            own.set(add_pair_products(own.get(), words[0], words[1], rounding.has_vnni))
        code.store(nothing - own.get(), out)
        code.store_at(scale, out, (groups * 3 + 1) * columns)


def round_rows(
    rounding: Rounding, height: int, rows: RowTable, blocks: Blocks, smoothing: Value | None, out: Value
) -> None:
    """Copy a strip to `out` in words. Its step is 1."""
    body = partial(_rounding_rows, rounding=rounding, height=height)
    lengths = *blocks, blocks.groups, height * blocks.row_words(rounding.lanes)
    name, where = (
        f"round_{height}_rows_{rounding}{'_smoothed' * bool(smoothing)}",
        (rows.addresses, rows.taps, rows.run),
    )
    out.code.call_shared(name, body, *where, out, *lengths, *filter(None, [smoothing]))


def _each_vector(code: Code, count: Value, lanes: int, body: Callable[[Value, Value | None], None]) -> None:
    """The body gets the first element of each, and a mask for the last if that is not whole."""
    whole = count // lanes
    with code.when(whole > 0), code.loop(0, whole) as v:
        body(v * lanes, None)
    with code.when(whole * lanes < count):
        body(whole * lanes, code.first_lanes(count % lanes, lanes))


def _rounding_rows(code: Code, rounding: Rounding, height: int) -> None:
    row_table, taps, run, out, depth, blocks, length, groups, block_words, *smoothing = code.params
    lanes, vector, rows = rounding.lanes, rounding.vector, range(height)
    zero, room = code.constant(vector, 0), _MOST_TERMS + 4 * WORDS_IN_A_LINE
    copy = code.stack(_FLOAT, height * room)

    def copied(r: int, k: Int) -> Value:
        return code.offset(code.offset(copy, _FLOAT, k), _FLOAT, r * room)

    def gather(first: Value, stop: Value) -> tuple[Value, Value]:
        """Copy these terms, with any smoothing. Gives each row's peak and its sum of squares."""
        peaks, squares = ([Variable(zero) for _ in rows] for _ in range(2))
        sources = [code.load_at(PTR, row_table, r) for r in rows]

        def take(k: Value, mask: Value | None) -> None:
            factors = [code.load_at(vector, given, start + k, mask) for given in smoothing]
            source_at, copy_at = at + k, start - first + k
            for r in rows:
                x = reduce(mul, factors, code.load_at(vector, sources[r], source_at, mask))
                code.store(x, copied(r, copy_at))
                peaks[r].set(larger(peaks[r].get(), abs(x)))
                squares[r].set(code.fma(x, x, squares[r].get()))

        with code.loop(first // run, (stop - 1) // run + 1) as tap:
            start = (tap * run).at_least(first)
            at = code.load_at(I64, taps, tap) + (start - tap * run)
            _each_vector(code, (tap * run + run).at_most(stop) - start, lanes, take)
        peak = code.sums_of_lanes([x.get() for x in peaks], larger)
        return peak, code.sums_of_lanes([x.get() for x in squares])

    limits, _ = rounding.limits(length)
    with code.loop(0, blocks) as block:
        first = block * length
        stop = (first + length).at_most(depth)
        peak, usual = gather(first, stop)
        count, padded = stop - first, groups * 6
        with code.loop(0, (padded - count) // lanes + 2) as v:
            for r in rows:
                code.store(zero, copied(r, count + v * lanes))

        # From here a lane stands for a row.
        rescue, squares = rounding.rescue(peak), Variable(usual)
        with code.when(code.any_lane(rescue.differs(1))):
            totals = [Variable(zero) for _ in rows]
            with code.loop(0, count.ceil_div(lanes)) as v:
                for r, total in enumerate(totals):
                    x = code.load(vector, copied(r, v * lanes)) * code.shuffled(rescue, [r] * lanes)
                    total.set(code.fma(x, x, total.get()))
            squares.set(code.select(rescue.equals(1), usual, code.sums_of_lanes([x.get() for x in totals])))
        factor, scale = rounding.factor_and_scale(peak, squares.get(), rescue, limits)
        factors = [code.shuffled(factor, [r] * lanes) for r in rows]
        notes = code.offset(out, I32, block * block_words)
        corrections = [Variable(nothing := code.constant(vector.of("i32"), 0)) for _ in rows]
        with each_chunk(groups, lanes) as (start, run):
            chunk, mask = (
                code.offset(notes, I32, start * (3 * height) + WORDS_IN_A_LINE),
                code.first_lanes(run, lanes),
            )
            apart = run if rounding.pairs else code.integer(lanes)
            runs = [code.offset(copy, _FLOAT, (start * 3 + apart * third) * 2) for third in range(3)]
            for r, total in enumerate(corrections):
                words = []
                for third, terms in enumerate(runs):
                    words.append(rounding.words(code.offset(terms, _FLOAT, r * room), factors[r]))
                    code.store_at(words[-1], chunk, (3 * r + third) * lanes)
                if rounding.pairs:
                    more = add_pair_products(total.get(), words[0], words[1], rounding.has_vnni)
                    total.set(code.select(mask, more, total.get()))
        correction = nothing - code.sums_of_lanes([total.get() for total in corrections])
        by_row = [r + note * lanes for r in range(WORDS_IN_A_LINE // NOTES) for note in range(NOTES)]
        code.store(code.shuffled(correction, by_row, code.reinterpret(scale, nothing.type)), notes)
