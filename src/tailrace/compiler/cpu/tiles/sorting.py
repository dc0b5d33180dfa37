"""The positions of any number of each row's largest elements, up to all of them, in linear time.

Each element has an integer key, and a smaller key comes earlier. One pass over the row finds a threshold that
enough keys are sure not to exceed. A second collects those below it, which are then sorted. Keys that equal
the threshold are in order as they stand, so a row that is mostly masked costs little more than the passes.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.codegen.vectorize import Lanes
from tailrace.compiler.cpu.tiles.base import CpuTile, store_result
from tailrace.compiler.cpu.tiles.top_k import set_lanes
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Var, position
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.llvm.builder import BYTE, I32, Code, Type, Value, Variable, type_of
from tailrace.core import dtypes, expr
from tailrace.core.expr import Expr
from tailrace.core.sizes import typical

_GROUPS_PER_RANK = 4  # With so many, the threshold lets through about 15% more keys than are wanted.
_FEWEST_GROUPS = 256
_MOST_INSERTED = 40  # Up to so many keys, insertion is quicker than a radix sort.
_DIGIT_BITS = 8
_CYCLES_TO_SORT = 30  # one key


def _key(x: Expr) -> Expr:
    """Both zeros have the same, and NaN has the largest."""
    signed = dtypes.int64 if x.dtype.size == 8 else dtypes.int32
    limits = np.iinfo(signed.numpy)
    if not x.dtype.is_floating:
        return expr.cast(x, signed) ^ (limits.max if x.dtype.is_unsigned and x.dtype.size >= 4 else -1)
    bits, infinity = expr.bitcast(x, signed), np.array(np.inf, x.dtype.numpy).view(signed.numpy).item()
    magnitude = bits & limits.max
    return expr.select(magnitude > infinity, limits.max, expr.select(bits < 0, magnitude, -magnitude))


class _Entries(NamedTuple):
    """Two arrays: keys, and where in the row each was found."""

    keys: Value
    places: Value

    def put(self, at: Value, key: Value, place: Value) -> None:
        at.code.store_at(key, self.keys, at)
        at.code.store_at(place, self.places, at)


class Sort(CpuTile):
    flops = 0

    def __init__(self, source: Buffer, length: int) -> None:
        self.source, self.length, self.operands = source, length, [source]

    def __str__(self) -> str:
        return "top-k by sorting"

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, (row, rank), column = e.code, kernel.vars, Var(self.length)
        key = _key(scalar.load(self.source, position([row, column])))
        lanes, ranks = Lanes.of(column, e.target.lanes(key.dtype)), Lanes.of(rank, e.target.lanes(key.dtype))
        nbytes = (self.length + lanes.width) * key.dtype.size  # of each array, with room for a last vector
        arrays = [code.offset(e.scratch, BYTE, k * nbytes) for k in range(4)]
        entries, count = _Entries(*arrays[:2]), code.integer(rank.extent)

        def collect(found: Variable, wanted: Callable[[Value], Value], most: Value | None = None) -> None:
            """Append the keys that are wanted, up to the vector in which there come to be so many."""

            def append(mask: Value | None) -> None:
                chosen = wanted(keys := e.value(scalar.Substitution(lanes.substitution)(key)))
                chosen, first = chosen & mask if mask else chosen, vector * lanes.width
                with code.when(code.any_lane(chosen)):
                    with code.when((skips := code.any_lane(chosen.equals(0))).equals(0)):
                        places = code.splat(code.convert("trunc", first, "i32"), lanes.width)
                        entries.put(
                            found.get(), keys, places + code.sequence(places.type, range(lanes.width))
                        )
                        found.set(found.get() + lanes.width)
                    with code.when(skips), set_lanes(code, chosen) as lane, e.scope({column: first + lane}):
                        entries.put(found.get(), e.value(key), code.convert("trunc", first + lane, "i32"))
                        found.set(found.get() + 1)

            done = code.label()
            with code.loop(0, lanes.vector.extent) as vector:
                if most:
                    code.jump_if(found.get() >= most, done)
                e.across(lanes, vector, append)
            code.place(done)

        def store(_: Value | None) -> None:
            places = code.load_at(Type(I32.element, ranks.width), entries.places, vector * ranks.width)
            store_result(e, out, ranks.split(kernel), places)

        with code.loop(e.begin, e.end) as unit, e.scope({row: unit}):
            bound, is_all = Variable(code.constant(type_of(key.dtype), 0)), count.equals(self.length)
            with code.when(is_all), e.scope():
                bound.set(e.value(Expr("reduce", key.dtype, (key,), ("max", column))))
            with code.when(is_all.equals(0)):
                bound.set(_threshold(e, key, lanes, count, entries.keys))
            threshold = code.splat(bound.get(), lanes.width)
            collect(found := Variable(code.integer(0)), lambda keys: keys < threshold)
            element = type_of(key.dtype)
            code.call_shared(f"sort_{element}", partial(_sort, element=element), *arrays, found.get())
            collect(found, threshold.equals, count)
            with code.loop(0, ranks.vector.extent) as vector:
                e.across(ranks, vector, store)
        cycles = 4 * typical(lanes.vector.extent) + _CYCLES_TO_SORT * typical(rank.extent)
        return Workload(row.extent, typical(row.extent) * cycles, scratch_bytes=4 * nbytes)


def _threshold(e: Emitter, key: Expr, lanes: Lanes, count: Value, minima: Value) -> Value:
    """A key that so many of the row's do not exceed: the count-th smallest of the least keys of groups.

    Elements are dealt to the groups in turn, so a sorted row gives the tightest threshold.
    """
    code, width, limits = e.code, lanes.width, np.iinfo(key.dtype.numpy)
    type, vectors = type_of(key.dtype, width), code.integer(lanes.vector.extent)
    stripe = (count * _GROUPS_PER_RANK).at_least(_FEWEST_GROUPS).ceil_div(width).at_most(vectors)
    with code.loop(0, stripe) as slot:
        code.store_at(code.constant(type, limits.max), minima, slot * width)

    def lower(mask: Value | None) -> None:
        old = code.load_at(type, minima, slot * width)
        new = old.at_most(code.splat(e.value(scalar.Substitution(lanes.substitution)(key)), width))
        code.store_at(code.select(mask, new, old) if mask else new, minima, slot * width)

    with code.loop(0, (vectors + stripe - 1) // stripe) as turn:
        with code.loop(0, (vectors - (first := turn * stripe)).at_most(stripe)) as slot:
            e.across(lanes, first + slot, lower)
    # Bit by bit, find the highest number with too few keys below it.
    threshold = Variable(code.constant(Type(type.element), limits.min))
    bit = Variable(threshold.get())
    with code.loop(0, limits.bits):
        trial, below = threshold.get() + bit.get(), Variable(code.constant(type, 0))
        with code.loop(0, stripe) as slot:
            is_below = code.load_at(type, minima, slot * width) < code.splat(trial, width)
            below.set(below.get() - code.convert("sext", is_below, type.element))
        total = code.call(Type(type.element), f"llvm.vector.reduce.add.{type.suffix}", below.get())
        threshold.set(code.select(code.convert("zext", total, "i64") < count, trial, threshold.get()))
        bit.set(code.binary("lshr", bit.get(), 1))
    return threshold.get()


def _sort(code: Code, element: Type) -> None:
    """A stable sort of the first two arrays, for which the other two give room."""
    *arrays, count = code.params
    with code.when((count > 1) & (count <= _MOST_INSERTED)):
        _insertion_sort(code, element, _Entries(*arrays[:2]), count)
    with code.when(count > _MOST_INSERTED):
        _radix_sort(code, element, _Entries(*arrays[:2]), _Entries(*arrays[2:]), count)


def _insertion_sort(code: Code, element: Type, entries: _Entries, count: Value) -> None:
    with code.loop(1, count) as k:
        key, place = code.load_at(element, entries.keys, k), code.load_at(I32, entries.places, k)
        gap = Variable(k)
        with code.forever() as done:
            code.jump_if((at := gap.get()).equals(0), done)
            code.jump_if((before := code.load_at(element, entries.keys, at - 1)) <= key, done)
            entries.put(at, before, code.load_at(I32, entries.places, at - 1))
            gap.set(at - 1)
        entries.put(gap.get(), key, place)


def _radix_sort(code: Code, element: Type, entries: _Entries, spare: _Entries, count: Value) -> None:
    """From the lowest digit up. There is an even number of digits, so the entries end where they began."""
    bits, buckets = int(element.element[1:]), 1 << _DIGIT_BITS
    digits = bits // _DIGIT_BITS
    counters = code.stack(I32, digits * buckets)

    def take_turn(key: Value, digit: int) -> Value:
        """Count the key in its bucket, and give the number that was there."""
        unsigned = code.binary("xor", key, -(1 << bits - 1))
        bucket = code.convert("zext", code.binary("lshr", unsigned, digit * _DIGIT_BITS) & buckets - 1, "i64")
        counter = code.offset(counters, I32, bucket + digit * buckets)
        code.store((before := code.load(I32, counter)) + 1, counter)
        return code.convert("zext", before, "i64")

    with code.loop(0, digits * buckets // 16) as k:
        code.store_at(code.constant(Type(I32.element, 16), 0), counters, k * 16)
    with code.loop(0, count) as k:
        key = code.load_at(element, entries.keys, k)
        for digit in range(digits):
            take_turn(key, digit)
    for digit in range(digits):
        start = Variable(code.constant(I32, 0))
        with code.loop(digit * buckets, (digit + 1) * buckets) as bucket:
            size = code.load_at(I32, counters, bucket)
            code.store_at(start.get(), counters, bucket)
            start.set(start.get() + size)
        with code.loop(0, count) as k:
            key = code.load_at(element, entries.keys, k)
            spare.put(take_turn(key, digit), key, code.load_at(I32, entries.places, k))
        entries, spare = spare, entries
