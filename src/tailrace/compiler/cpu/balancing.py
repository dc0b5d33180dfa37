"""Bring both operands of a paired tile near 1, and work out their corrections. See `pairs`.

Each function here takes its lengths at run time, so a program has one copy for all its layers.
"""

import math

import numpy as np

from tailrace.compiler.cpu.emitter import Emitter, Workload
from tailrace.compiler.cpu.llvm import I64, PTR, VOID, Code, Int, Module, Type, Value, Variable, type_of
from tailrace.compiler.cpu.tiles import CpuTile, RegisterTile
from tailrace.compiler.index import ZERO, Var
from tailrace.compiler.kernels import Buffer, Kernel
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import View
from tailrace.core.dtypes import float32
from tailrace.core.sizes import ceil_div

NOTES = 2  # A row or column has a correction, and then the scale that restores its results.
_FLOAT = type_of(float32)
_EXPONENT = 0x7F800000
_DEAD_ROW, _DEAD_COLUMN, _LARGEST_SCALE = 2.0**-60, 2.0**-100, 2.0**30
_TINY = 2.0**-12  # of a balanced weight
# Times the square root of the depth; for a row, also times its mean square. Chance seldom goes so far.
_MOST_OF_A_COLUMN, _MOST_OF_A_ROW = 24, 7


def in_threes(depth: int) -> int:
    return ceil_div(depth, 3) * 3


def row_floats(depth: int, lanes: int) -> int:
    """The room for a balanced row, whose notes end it. An odd count of lines spreads rows over the cache."""
    return (ceil_div(in_threes(depth), lanes) + 2 | 1) * lanes


class BalancedWeights(CpuTile):
    """Matrices [batch, depth, n] as [panel, batch, notes and depth, columns], and then [batch, depth] scales.

    A row of the other operand is multiplied by those scales.
    """

    flops = 0

    def __init__(self, b: Builder, tile: RegisterTile, matrices: View) -> None:
        self.tile, (self.batch, self.depth, self.n) = tile, matrices.shape
        self.panels = ceil_div(self.n, tile.columns)
        self.panel_floats = (NOTES + in_threes(self.depth)) * tile.columns
        self.first_scale = self.panels * self.batch * self.panel_floats
        self.operands = [tile.pack(b, matrices, 0)]
        buffer = self.result(b, float32, [Var(self.first_scale + self.batch * self.depth)]).buffer
        assert buffer is not None
        self.buffer = buffer

    def __str__(self) -> str:
        return "balanced weights"

    def panel(self, e: Emitter, number: Value) -> Value:
        """They are numbered through the batch first."""
        return e.code.offset(e.address(self.buffer, ZERO), _FLOAT, number * self.panel_floats)

    def scales(self, e: Emitter, matrix: Value) -> Value:
        return e.code.offset(e.address(self.buffer, ZERO), _FLOAT, matrix * self.depth + self.first_scale)

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, tile = e.code, self.tile
        code.module.share("balance_weights", lambda: _balancing_weights(code.module, tile.vector))
        plain_floats = self.depth * tile.columns
        with code.loop(e.begin, e.end) as matrix:
            plain = code.offset(e.address(self.operands[0], ZERO), _FLOAT, matrix * plain_floats)
            places = plain, self.panel(e, matrix), self.scales(e, matrix), e.scratch
            steps = self.batch * plain_floats, self.batch * self.panel_floats
            limits = [
                code.constant(_FLOAT, x)
                for x in (1 / self.n, 1 / self.depth, _MOST_OF_A_COLUMN * math.sqrt(self.depth))
            ]
            sizes = ceil_div(self.panels * tile.columns, tile.lanes), tile.vectors, self.depth
            code.call(VOID, "balance_weights", *places, *steps, *sizes, *limits)
        return Workload(self.batch, out.size, scratch_bytes=4 * self.depth * tile.lanes)


def _power_of_two(x: Value, least: float, most: float) -> Value:
    """The one at or below x, within limits. NaN gives the most."""
    code, bits = x.code, x.code.convert("bitcast", x, "i32") & _EXPONENT
    low, high = (code.like(bits, int(np.float32(limit).view(np.int32))) for limit in (least, most))
    return code.convert("bitcast", code.intrinsic("smax", bits.at_most(high), low), "float")


def _balancing_weights(module: Module, vector: Type) -> Code:
    code = Code(module, VOID, (*[PTR] * 4, *[I64] * 5, *[_FLOAT] * 3))
    plain, out, scales, scratch, plain_step, out_step, vectors, width, depth, *floats = code.params
    per_column, per_row, limit = floats
    lanes, zero, columns = vector.lanes, code.constant(vector, 0), width * vector.lanes

    def place(matrix: Value, step: Value, v: Value, k: Int) -> Value:
        return code.offset(matrix, _FLOAT, v // width * step + v % width * lanes + columns * k)

    def of_row(k: Value) -> Value:
        return code.offset(scratch, _FLOAT, k * lanes)

    def weight(v: Value, k: Value) -> Value:
        return code.load(vector, place(plain, plain_step, v, k))

    def size(x: Value) -> Value:
        return code.intrinsic("fabs", x)

    def inverse(x: Value) -> Value:
        return code.binary("fdiv", code.like(x, 1), x)

    # A row's scale is its mean share of a column, so that no large column decides it alone.
    with code.loop(0, depth) as k:
        code.store(zero, of_row(k))
    with code.loop(0, vectors) as v:
        total = Variable(code.constant(vector, _DEAD_COLUMN))
        with code.loop(0, depth) as k:
            total.set(code.binary("fadd", total.get(), size(weight(v, k))))
        per_total = inverse(total.get())
        with code.loop(0, depth) as k:
            share = code.binary("fmul", size(weight(v, k)), per_total)
            share = code.select(code.compare("fcmp ord", share, 0), share, 0)
            code.store(code.binary("fadd", code.load(vector, of_row(k)), share), of_row(k))
    with code.loop(0, depth) as k:
        mean = code.binary("fmul", code.sum_of_lanes(code.load(vector, of_row(k))), per_column)
        scale, coin = _power_of_two(mean, _DEAD_ROW, 1), k * k * 0x9E3779B1 & 1 << 31
        scale = code.select(coin.equals(0), scale, code.binary("fmul", scale, -1))
        code.store(scale, code.offset(scales, _FLOAT, k))
        code.store(code.splat(inverse(scale), lanes), of_row(k))

    with code.loop(0, vectors) as v:
        total, own, odd, before = (Variable(zero) for _ in range(4))
        with code.loop(0, depth) as k:
            total.set(
                code.binary(
                    "fadd", total.get(), size(code.binary("fmul", weight(v, k), code.load(vector, of_row(k))))
                )
            )
        mean = code.binary("fmul", total.get(), code.splat(per_row, lanes))
        scale = _power_of_two(mean, _DEAD_COLUMN, _LARGEST_SCALE)
        per_scale = inverse(scale)
        for last in (1, 2):
            code.store(zero, place(out, out_step, v, (depth + 2) // 3 * 3 + (NOTES - last)))
        with code.loop(0, depth) as k:
            given, by_row = weight(v, k), code.load(vector, of_row(k))
            x = code.binary("fmul", code.binary("fmul", given, by_row), per_scale)
            code.store(x, place(out, out_step, v, k + NOTES))
            with code.when((k % 3).equals(1)):
                own.set(code.intrinsic("fmuladd", before.get(), x, own.get()))
            before.set(x)
            # Learned weights are seldom tiny or whole. Masks and sparse matrices need a plain sum's error.
            is_tiny = code.compare("fcmp ult", size(x), _TINY)
            is_odd = is_tiny | code.compare("fcmp oeq", code.intrinsic("rint", given), given)
            is_alive = code.compare("fcmp olt", size(by_row), 1 / _DEAD_ROW)
            odd.set(code.select(is_odd & is_alive, code.binary("fadd", odd.get(), 1), odd.get()))
        few = code.splat(code.convert("sitofp", depth // 128 + 2, "float"), lanes)
        is_usual = code.compare("fcmp ole", odd.get(), few) | code.compare("fcmp oeq", scale, _DEAD_COLUMN)
        is_fit = is_usual & code.compare("fcmp olt", size(own.get()), code.splat(limit, lanes))
        code.store(code.select(is_fit, own.get(), math.nan), place(out, out_step, v, 0))
        code.store(
            code.select(code.compare("fcmp une", total.get(), 0), scale, 0), place(out, out_step, v, 1)
        )
    code.finish()
    return code


def balance_rows(
    code: Code,
    tile: RegisterTile,
    rows: Value,
    taps: tuple[Value, int],
    count: int,
    scales: Value,
    out: Value,
) -> None:
    """Copy a strip's rows to `out`, balanced. They are given as to `multiply`, with a step of 1."""
    name, depth = f"balance_{tile.rows}_rows", taps[1] * count
    code.module.share(name, lambda: _balancing_rows(code.module, tile.vector, tile.rows))
    # A little less than the mean square, to come out as large as the weights, which go by their mean size.
    limits = [code.constant(_FLOAT, x) for x in (0.7 / depth, _MOST_OF_A_ROW * math.sqrt(depth))]
    code.call(VOID, name, rows, *taps, count, scales, out, row_floats(depth, tile.lanes), *limits)


def _balancing_rows(module: Module, vector: Type, height: int) -> Code:
    code = Code(module, VOID, (PTR, PTR, I64, I64, PTR, PTR, I64, _FLOAT, _FLOAT))
    row_table, taps, tap_count, count, scales, out, stride, per_term, limit = code.params
    lanes, numbers = vector.lanes, vector.of("i32")
    zero, depth = code.constant(vector, 0), tap_count * count
    sources = [code.load(PTR, code.offset(row_table, PTR, r)) for r in range(height)]
    squares = [Variable(zero) for _ in sources]

    def place(r: int, at: Int) -> Value:
        return code.offset(out, _FLOAT, stride * r + at)

    for r in range(height):
        code.store(zero, place(r, depth))
    with code.loop(0, tap_count) as tap, code.loop(0, (count + (lanes - 1)) // lanes) as v:
        left = code.splat(code.convert("trunc", count - v * lanes, "i32"), lanes)
        mask, k = code.sequence(numbers, range(lanes)) < left, tap * count + v * lanes
        at = code.load(I64, code.offset(taps, I64, tap)) + v * lanes
        scale = code.load(vector, code.offset(scales, _FLOAT, k), mask)
        given = [code.load(vector, code.offset(source, _FLOAT, at), mask) for source in sources]
        for r, total in enumerate(squares):  # All are read first, as they may lie where they are written.
            x = code.binary("fmul", given[r], scale)
            code.store(x, place(r, k))
            total.set(code.intrinsic("fmuladd", x, x, total.get()))

    factors, limits = [], []
    for r, total in enumerate(squares):
        mean = code.binary("fmul", code.sum_of_lanes(total.get()), per_term)
        bits = code.convert("bitcast", mean, "i32") & _EXPONENT
        root = code.binary("lshr", bits + (127 << 23), 1) & _EXPONENT
        code.store(code.convert("bitcast", root, "float"), place(r, stride - 1))
        factor = code.convert("bitcast", code.like(root, 254 << 23) - root, "float")
        factors.append(code.splat(factor, lanes))
        most = code.binary("fmul", code.binary("fmul", code.binary("fmul", mean, factor), factor), limit)
        limits.append(
            code.select((bits > 8 << 23) & (bits < _EXPONENT), most, 0)
        )  # if the squares fit a float
    corrections, previous = ([Variable(zero) for _ in sources] for _ in range(2))
    phase = Variable(code.sequence(numbers, [k % 3 for k in range(lanes)]))
    with code.loop(0, (depth + (lanes - 1)) // lanes) as v:
        ends_a_pair, following = phase.get().equals(1), phase.get() + lanes % 3
        phase.set(code.select(following > 2, following - 3, following))
        for r, (factor, total, before) in enumerate(zip(factors, corrections, previous, strict=True)):
            x = code.binary("fmul", code.load(vector, place(r, v * lanes)), factor)
            code.store(x, place(r, v * lanes))
            pairs = code.intrinsic("fmuladd", code.shifted_in(before.get(), x), x, total.get())
            total.set(code.select(ends_a_pair, pairs, total.get()))
            before.set(x)
    for r, total in enumerate(corrections):
        own = code.sum_of_lanes(total.get())
        is_small = code.compare("fcmp olt", code.intrinsic("fabs", own), limits[r])
        code.store(code.select(is_small, own, math.nan), place(r, stride - NOTES))
    code.finish()
    return code
