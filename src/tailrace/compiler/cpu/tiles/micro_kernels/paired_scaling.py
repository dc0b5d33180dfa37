"""Bring both operands of the paired micro-kernel near 1, and work out their corrections. See `paired`.

Each function here takes its lengths at run time, so a program has one copy for all its layers.
"""

import math
from functools import partial

import numpy as np

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.tiles.base import CpuTile
from tailrace.compiler.cpu.tiles.micro_kernels.interface import MicroKernel, Panels, RowTable
from tailrace.compiler.cpu.tiles.weight_statistics import WeightStatistics
from tailrace.compiler.ir.index import ZERO, Var
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.llvm.builder import I64, PTR, Code, Int, Type, Value, Variable, type_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import View
from tailrace.core.dtypes import float32
from tailrace.core.sizes import ceil_div

NOTES = 2  # A row or column has a correction, and then the scale that restores its results.
_FLOAT = type_of(float32)
_EXPONENT = 0x7F800000
_LEAST_SHARE, _DEAD_COLUMN, _LARGEST_SCALE = 2.0**-126, 2.0**-100, 2.0**30
# Times the square root of the depth; for a row, also times its mean square. Chance seldom goes so far.
_MOST_OF_A_COLUMN, _MOST_OF_A_ROW = 24, 7
_LEAST_MARGIN = 1 / 48  # of the product of a row's norm and a column's, with which the error grows


def in_threes(depth: int) -> int:
    return ceil_div(depth, 3) * 3


def row_floats(depth: int, lanes: int) -> int:
    """The room for a balanced row, whose notes end it. An odd count of lines spreads rows over the cache."""
    return (ceil_div(in_threes(depth), lanes) + 2 | 1) * lanes


class BalancedWeights(CpuTile):
    """Matrices [batch, depth, n] as [panel, batch, notes and depth, columns], and then [batch, 1 + depth].

    Those are the margin that a row of the other operand needs, in norms, and the scales that it takes.
    """

    flops = 0

    def __init__(self, b: Builder, micro: MicroKernel, matrices: View) -> None:
        self.micro, (self.batch, self.depth, self.n) = micro, matrices.shape
        matrices = b.stored(matrices)
        self.statistics = WeightStatistics(b, matrices.reshape([self.batch, 1, self.depth, self.n]))
        self.operands = [b.in_memory(matrices), self.statistics.buffer]
        number = ceil_div(self.n, micro.columns) * self.batch
        size = (NOTES + in_threes(self.depth)) * micro.columns
        packed = self.result(b, float32, [Var(number * size + self.batch * (1 + self.depth))])
        self.panels = Panels(b.in_memory(packed), number, self.depth, size)

    def __str__(self) -> str:
        return "balanced weights"

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, micro = e.code, self.micro
        root = math.sqrt(self.depth)
        with code.loop(e.begin, e.end) as matrix:
            plain = code.offset(e.address(self.operands[0], ZERO), _FLOAT, matrix * (self.depth * self.n))
            scales, (shares, *found) = row_scales(e, self.panels, matrix), self.statistics.locate(e, matrix)
            exposure, unevenness = (code.load(_FLOAT, address) for address in found)
            margin = exposure + unevenness * (_LEAST_MARGIN * root)
            code.store_at(margin, scales, -1)
            places = plain, shares, self.panels.at(e, matrix), scales, e.scratch
            vectors = ceil_div(self.n, micro.columns) * micro.vectors
            sizes = self.n, self.batch * self.panels.size, vectors, micro.vectors, self.depth
            limits = [code.constant(_FLOAT, x) for x in (1 / self.depth, _MOST_OF_A_COLUMN * root)]
            body = partial(_balancing_weights, vector=micro.vector)
            code.call_shared("balance_weights", body, *places, *sizes, *limits)
        return Workload(self.batch, out.size, scratch_bytes=4 * self.depth)


def row_scales(e: Emitter, panels: Panels, matrix: Value) -> Value:
    """The address of the scales for rows that meet this matrix. Their margin lies just before."""
    at = matrix * (1 + panels.depth) + (panels.number * panels.size + 1)
    return e.code.offset(e.address(panels.buffer, ZERO), _FLOAT, at)


def _power_of_two(x: Value, least: float, most: float) -> Value:
    """The one at or below x, within limits. NaN gives the most."""
    code, bits = x.code, x.code.convert("bitcast", x, "i32") & _EXPONENT
    low, high = (code.like(bits, int(np.float32(limit).view(np.int32))) for limit in (least, most))
    return code.convert("bitcast", bits.at_most(high).at_least(low), "float")


def _balancing_weights(code: Code, vector: Type) -> None:
    plain, shares, out, scales, inverses, n, out_step, vectors, width, depth, per_row, limit = code.params
    lanes, zero, columns = vector.lanes, code.constant(vector, 0), width * vector.lanes

    def place(v: Value, k: Int) -> Value:
        return code.offset(out, _FLOAT, v // width * out_step + v % width * lanes + columns * k)

    def scaled_weight(v: Value, k: Value) -> Value:
        mask = code.first_lanes(n - v * lanes, lanes)
        weight = code.load_at(vector, plain, k * n + v * lanes, mask)
        inverse = code.load_at(_FLOAT, inverses, k)
        return weight * code.splat(inverse, lanes)

    def inverse(x: Value) -> Value:
        return code.like(x, 1) / x

    with code.loop(0, depth) as k:
        share = code.load_at(_FLOAT, shares, k)
        scale, coin = _power_of_two(share, _LEAST_SHARE, 1), k * k * 0x9E3779B1 & 1 << 31
        scale = code.select(coin.equals(0), scale, scale * -1)
        code.store_at(inverse(scale), inverses, k)
        # What meets only zeros must not pass for a term.
        code.store_at(code.select(share.differs(0), scale, 0), scales, k)

    with code.loop(0, vectors) as v:
        total, own, before = (Variable(zero) for _ in range(3))
        with code.loop(0, depth) as k:
            total.set(total.get() + abs(scaled_weight(v, k)))
        mean = total.get() * code.splat(per_row, lanes)
        scale = _power_of_two(mean, _DEAD_COLUMN, _LARGEST_SCALE)
        per_scale = inverse(scale)
        for last in (1, 2):
            code.store(zero, place(v, (depth + 2) // 3 * 3 + (NOTES - last)))
        with code.loop(0, depth) as k:
            x = scaled_weight(v, k) * per_scale
            code.store(x, place(v, k + NOTES))
            with code.when((k % 3).equals(1)):
                own.set(code.fma(before.get(), x, own.get()))
            before.set(x)
        is_fit = abs(own.get()) < code.splat(limit, lanes)
        is_fit &= mean <= 2 * _LARGEST_SCALE
        is_dead = total.get().equals(0)
        is_fit &= is_dead | (mean >= _DEAD_COLUMN)
        code.store(code.select(is_fit, own.get(), math.nan), place(v, 0))
        code.store(code.select(is_dead, zero, scale), place(v, 1))


def balance_rows(
    code: Code, micro: MicroKernel, rows: RowTable, depth: int, scales: Value, out: Value
) -> None:
    """Copy a strip to `out`, balanced. Its step is 1."""
    body = partial(_balancing_rows, vector=micro.vector, height=micro.rows)
    # A little less than the mean square, to come out as large as the weights, which go by their mean size.
    limits = [code.constant(_FLOAT, x) for x in (0.7 / depth, _MOST_OF_A_ROW * math.sqrt(depth))]
    where, stride = (rows.addresses, rows.taps, rows.tap_count, rows.run), row_floats(depth, micro.lanes)
    code.call_shared(f"balance_{micro.rows}_rows", body, *where, scales, out, stride, *limits)


def _balancing_rows(code: Code, vector: Type, height: int) -> None:
    row_table, taps, tap_count, count, scales, out, stride, per_term, limit = code.params
    lanes, numbers = vector.lanes, vector.of("i32")
    zero, depth = code.constant(vector, 0), tap_count * count
    sources = [code.load_at(PTR, row_table, r) for r in range(height)]
    sizes, squares = ([Variable(zero) for _ in sources] for _ in range(2))

    def place(r: int, at: Int) -> Value:
        return code.offset(out, _FLOAT, stride * r + at)

    for r in range(height):
        code.store(zero, place(r, depth))
    with code.loop(0, tap_count) as tap, code.loop(0, count.ceil_div(lanes)) as v:
        mask, k = code.first_lanes(count - v * lanes, lanes), tap * count + v * lanes
        at = code.load_at(I64, taps, tap) + v * lanes
        scale = code.load_at(vector, scales, k, mask)
        given = [code.load_at(vector, source, at, mask) for source in sources]
        for r in range(height):
            x = given[r] * scale  # All are read first, as they may lie where x goes.
            code.store(x, place(r, k))
            sizes[r].set(sizes[r].get() + abs(x))
            squares[r].set(code.fma(x, x, squares[r].get()))

    # From here a lane stands for a row.
    size, square = (code.sums_of_lanes([x.get() for x in totals]) for totals in (sizes, squares))
    margin = code.splat(code.load_at(_FLOAT, scales, -1), lanes)
    mean = square * code.splat(per_term, lanes)
    bits = code.convert("bitcast", mean, "i32") & _EXPONENT
    is_fit = size >= margin * code.intrinsic("sqrt", square)
    is_fit &= (bits > 32 << 23) & (bits < _EXPONENT)  # if the squares fit a float
    # A row that will be summed plainly keeps its size, lest its small values underflow beside an outlier.
    root = code.select(is_fit, code.binary("lshr", bits + (127 << 23), 1) & _EXPONENT, 127 << 23)
    factor = code.convert("bitcast", code.like(root, 254 << 23) - root, "float")
    most = mean * factor * factor
    most = code.select(is_fit, most * code.splat(limit, lanes), 0)
    factors = [code.shuffled(factor, [r] * lanes) for r in range(height)]

    corrections, previous = ([Variable(zero) for _ in sources] for _ in range(2))
    phase = Variable(code.sequence(numbers, [k % 3 for k in range(lanes)]))
    with code.loop(0, depth.ceil_div(lanes)) as v:
        ends_a_pair, following = phase.get().equals(1), phase.get() + lanes % 3
        phase.set(code.select(following > 2, following - 3, following))
        for r, (factor, total, before) in enumerate(zip(factors, corrections, previous, strict=True)):
            x = code.load(vector, place(r, v * lanes)) * factor
            code.store(x, place(r, v * lanes))
            pairs = code.fma(code.shifted_in(before.get(), x), x, total.get())
            total.set(code.select(ends_a_pair, pairs, total.get()))
            before.set(x)
    own = code.sums_of_lanes([total.get() for total in corrections])
    own = code.select(abs(own) < most, own, math.nan)
    for r in range(height):
        for note, values in enumerate((own, code.convert("bitcast", root, "float"))):
            code.store(code.lanes_of(values, range(r, r + 1)), place(r, stride - (NOTES - note)))
