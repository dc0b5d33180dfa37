"""What the guards of Winograd's transforms and of pairs need to know about the weights.

Both methods round in proportion to the largest values that they mix, where a plain sum rounds in proportion
to its own terms. So they may be used only where each result's own terms are not much smaller than that.
Adding those up would cost as much as the product, but there is a cheap lower bound.

A weight is expected to be its column's size, times a share for its tap, times a share for its channel. Scale
each input x by the two shares, and let u be a weight over what is expected of it. A weight's shortfall is
how far u lies below `_SMALL`, as a fraction of that. By Cauchy and Schwarz, in units of the column's size,

    sum |x| u  >=  _SMALL * (sum |x| - norm(shortfalls) * norm(x))

The last factor is the *margin*, and the largest norm of any column's shortfalls is the *exposure*. Trained
weights are seldom small and meet many inputs of like size, which leaves a wide margin. An outlier, a one-hot
row or weights with many zeros leave none. Whole numbers count as zeros, because a plain sum of them is exact.

Large weights add to the rounding instead. The *unevenness* is the largest root mean square of any column's
weights, over what their channels alone would lead one to expect. In a column of nearly one sign, the
channels' errors may pile up and not cancel, which multiplies that by up to the root of their count.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.tiles.base import CpuTile
from tailrace.compiler.ir.index import ZERO, Var
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.llvm.builder import Code, Value, Variable, type_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import View
from tailrace.core.dtypes import float32
from tailrace.core.sizes import ceil_div

_FLOAT = type_of(float32)
_SMALL = 1 / 16
_LARGEST_SIZE = 2.0**50  # of a column, so that nothing overflows on the way to a finite result
_FIXED_POINT_BITS = 18  # A column that fits in so few is as good as whole numbers.
_LEAST_SHARE = 2.0**-100
_OPERATIONS, _TOTALS = 26, 6  # for each weight, and for each column


class WeightStatistics(CpuTile):
    """For each matrix of [batch, taps, channels, columns]: the shares, exposure and unevenness."""

    flops = 0

    def __init__(self, b: Builder, weights: View) -> None:
        self.batch, self.taps, self.channels, self.columns = weights.shape
        self.operands = [b.in_memory(weights)]
        self._length = self.channels + self.taps + 2
        self.buffer = b.in_memory(self.result(b, float32, [Var(self.batch * self._length)]))
        found = View.of(self.buffer, [self.batch, self._length])
        self.tap_shares = found.along(1, range(self.channels, self._length - 2))  # They add up to 1.
        self.exposure, self.unevenness = (found.take(1, ZERO + (self._length - k)) for k in (2, 1))

    def __str__(self) -> str:
        return "statistics of weights"

    def locate(self, e: Emitter, matrix: Value) -> list[Value]:
        """The addresses of its channels' shares, its exposure and its unevenness."""
        shares = e.code.offset(e.address(self.buffer, ZERO), _FLOAT, matrix * self._length)
        return [shares, *(e.code.offset(shares, _FLOAT, self._length - k) for k in (2, 1))]

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, lanes, (source,) = e.code, e.target.lanes(float32), self.operands
        with code.loop(e.begin, e.end) as matrix:
            weights = code.offset(e.address(source, ZERO), _FLOAT, matrix * (source.size // self.batch))
            lengths = self.taps, self.channels, self.columns
            body = partial(_measuring, lanes=lanes)
            code.call_shared(
                "weight_statistics", body, weights, self.locate(e, matrix)[0], e.scratch, *lengths
            )
        scratch_floats = _TOTALS * ceil_div(self.columns, lanes) * lanes
        return Workload(self.batch, _OPERATIONS * source.size // lanes // 2, scratch_bytes=4 * scratch_floats)


def _measuring(code: Code, lanes: int) -> None:
    """It takes its lengths at run time, so a program has one copy for all its layers."""
    weights, found, scratch, taps, channels, columns = code.params
    vector = type_of(float32, lanes)
    zero, vectors = code.constant(vector, 0), columns.ceil_div(lanes)
    totals = [code.offset(scratch, _FLOAT, vectors * (k * lanes)) for k in range(_TOTALS)]
    sizes, inverses, shortfalls, squares, fractions, signed = totals

    def at(array: Value, v: Value) -> Value:
        return code.offset(array, _FLOAT, v * lanes)

    def add_to(address: Value, term: Value) -> None:
        code.store(code.load(term.type, address) + term, address)

    @contextmanager
    def each_row() -> Iterator[tuple[Value, list[Value]]]:
        """Its address, and those of its two shares."""
        with code.loop(0, taps) as tap, code.loop(0, channels) as channel:
            row = code.offset(weights, _FLOAT, (tap * channels + channel) * columns)
            yield row, [code.offset(found, _FLOAT, k) for k in (channel, channels + tap)]

    def read(row: Value, v: Value) -> Value:
        return code.load(vector, at(row, v), code.first_lanes(columns - v * lanes, lanes))

    def is_whole(x: Value) -> Value:
        return code.intrinsic("rint", x).equals(x)

    with code.loop(0, _TOTALS * vectors) as v:
        code.store(zero, at(scratch, v))
    with code.loop(0, channels + taps) as k:
        code.store_at(code.constant(_FLOAT, 0), found, k)
    with each_row() as (row, _), code.loop(0, vectors) as v:
        add_to(at(sizes, v), abs(read(row, v)))
        add_to(at(signed, v), read(row, v))

    # Each column that is not all zeros has the same say in the shares.
    alive = Variable(zero)
    with code.loop(0, vectors) as v:
        size = code.load(vector, at(sizes, v))
        is_alive, one = size.differs(0), code.constant(vector, 1)
        code.store(code.select(is_alive, one / size, 0), at(inverses, v))
        alive.set(alive.get() + code.select(is_alive, one, 0))
    count = code.intrinsic("maxnum", code.sum_of_lanes(alive.get()), code.constant(_FLOAT, 1))
    with each_row() as (row, shares):
        total = Variable(zero)
        with code.loop(0, vectors) as v:
            inverse = code.load(vector, at(inverses, v))
            total.set(code.fma(abs(read(row, v)), inverse, total.get()))
        share = code.sum_of_lanes(total.get()) / count
        for address in shares:
            add_to(address, share)

    with each_row() as (row, shares):
        of_channel, of_tap = (code.load(_FLOAT, address) for address in shares)
        small_share = code.splat(of_channel * of_tap * _SMALL, lanes)
        floored = of_channel + _LEAST_SHARE
        per_share = code.splat(code.convert("sitofp", taps, "float") / floored, lanes)
        with code.loop(0, vectors) as v:
            weight = abs(read(row, v))
            size, inverse = (code.load(vector, at(x, v)) for x in (sizes, inverses))
            small = small_share * size
            short = (small - weight) / small
            short = code.select(weight < small, short * short, 0)
            is_exact = is_whole(weight) & code.compare("fcmp one", weight, 0)
            add_to(at(shortfalls, v), code.select(is_exact, code.constant(vector, 1), short))
            relative = weight * inverse * per_share
            add_to(at(squares, v), relative * relative)
            steps = weight * _inverse_power_of_two(size, _FIXED_POINT_BITS)
            add_to(at(fractions, v), code.select(is_whole(steps), zero, 1))

    # Even without small weights, one input alone must leave no margin.
    exposure, unevenness = (Variable(code.constant(vector, 1)) for _ in range(2))
    rows, depth = (code.splat(code.convert("sitofp", n, "float"), lanes) for n in (taps * channels, channels))
    with code.loop(0, vectors) as v:
        size, inverse, short, square, fraction, net = (code.load(vector, at(x, v)) for x in totals)
        bias = net * inverse
        for _ in range(3):  # Trained weights lean to one sign too, by less than a half.
            bias = bias * bias
        square = code.fma(bias * depth, square, square)
        is_usual = (fraction > 0) | size.equals(0)
        short = code.select(is_usual & (size < _LARGEST_SIZE), short, math.inf)
        for worst, value in ((exposure, short), (unevenness, square / rows)):
            worst.set(code.intrinsic("maxnum", worst.get(), value))
    for slot, worst in enumerate((exposure, unevenness)):
        largest = code.call(_FLOAT, f"llvm.vector.reduce.fmax.{vector.suffix}", worst.get())
        code.store_at(code.intrinsic("sqrt", largest), found, channels + taps + slot)


def _inverse_power_of_two(x: Value, exponent: int) -> Value:
    """2 ** exponent over the power of two at or below x, as far as floats go."""
    code = x.code
    biased = code.binary("lshr", code.convert("bitcast", x, "i32"), 23)
    wanted = (code.like(biased, 254 + exponent) - biased).at_most(254)
    return code.convert("bitcast", code.binary("shl", wanted, 23), "float")
