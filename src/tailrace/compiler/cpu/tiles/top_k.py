"""The positions of each row's few largest elements, in order, with ties to the earlier.

The leaders are kept sorted in a vector. Most of a long row is only compared with the last of them.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.codegen.vectorize import Lanes
from tailrace.compiler.cpu.tiles.base import CpuTile, store_result
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Var, position
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.llvm import instructions
from tailrace.compiler.llvm.builder import BIT, I32, Code, Type, Value, Variable, type_of
from tailrace.core import dtypes
from tailrace.core.expr import Expr
from tailrace.core.sizes import is_symbolic, typical

_CYCLES_TO_RANK = 12
_FEW, _MOST_LEADERS = 16, 128  # An insertion takes time in proportion.
_LONG_ROW = 8192


def keeps_leaders(length: int, count: int) -> bool:
    """Whether that is quicker than sorting."""
    return not is_symbolic(count) and count <= (_FEW if typical(length) >= _LONG_ROW else _MOST_LEADERS)


@contextmanager
def set_lanes(code: Code, mask: Value) -> Iterator[Value]:
    """Loop over the numbers of the lanes that are set."""
    bits = Type(f"i{mask.type.lanes}")
    pending = Variable(code.emit(bits, f"bitcast {mask} to {bits}"))
    with code.forever() as done:
        code.jump_if((rest := pending.get()).equals(0), done)
        pending.set(rest & (rest - 1))
        yield code.convert("zext", code.intrinsic("cttz", rest, code.constant(BIT, 1)), "i64")


class TopK(CpuTile):
    flops = 0

    def __init__(self, source: Buffer, length: int) -> None:
        self.source, self.length, self.operands = source, length, [source]

    def __str__(self) -> str:
        return "top-k"

    def _floor(self, row: Var, count: int) -> Expr:
        """No leader is below all of the last few. Without this, each element of a rising row would enter."""
        if typical(self.length) < 4 * count:
            return scalar.neutral("max", self.source.dtype)
        first = (row.index + 1) * self.length - count
        return scalar.reduce("min", self.source.dtype, count, lambda k: scalar.load(self.source, first + k))

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, dtype, (row, rank) = e.code, self.source.dtype, kernel.vars
        count, column = rank.extent, Var(self.length)
        ranks = Lanes.of(rank, 2 * count)
        lanes = Lanes.one_by_one(e.target, column, dtype)
        element = scalar.load(self.source, position([row, column]))

        def offer(mask: Value | None) -> None:
            terms = e.value(scalar.Substitution(lanes.substitution)(element))
            places = e.value(Expr("cast", dtypes.int32, (scalar.index_value(lanes.substitution[column]),)))
            last = code.splat(code.lanes_of(leaders.values.get(), range(count - 1, count)), lanes.width)
            enters = instructions.operation(code, "lt", dtype, [last, terms])
            enters &= instructions.operation(code, "le", dtype, [code.splat(floor, lanes.width), terms])
            enters |= places < count
            with (
                set_lanes(code, enters & mask if mask else enters) as lane,
                e.scope({column: (place := vector * lanes.width + lane)}),
            ):
                leaders.insert(e.value(element), code.convert("trunc", place, "i32"))

        with code.loop(e.begin, e.end) as unit, e.scope({row: unit}):
            leaders = _Leaders(code, dtype, max(ranks.width, 2))
            floor = e.value(self._floor(row, count))
            with code.loop(0, lanes.vector.extent) as vector:
                e.across(lanes, vector, offer)
            found, split = code.lanes_of(leaders.places.get(), range(ranks.width)), ranks.split(kernel)
            e.across(ranks, code.integer(0), lambda _: store_result(e, out, split, found))
        entries = count * (typical(self.length) // count).bit_length()
        cycles = 3 * typical(lanes.vector.extent) + _CYCLES_TO_RANK * entries
        return Workload(row.extent, typical(row.extent) * cycles)


class _Leaders:
    """The largest elements so far, in falling order, and where each was found."""

    def __init__(self, code: Code, dtype: dtypes.DType, width: int) -> None:
        self._code, self._dtype, self._width = code, dtype, width
        self.values = Variable(code.constant(type_of(dtype, width), scalar.neutral("max", dtype).value))
        self.places = Variable(code.constant(Type(I32.element, width), 0))

    def insert(self, value: Value, place: Value) -> None:
        """Every place below the count must be offered, in order: the lanes from there on are still empty."""
        code, width = self._code, self._width
        value, place = code.splat(value, width), code.splat(place, width)
        is_empty = place <= code.sequence(place.type, range(width))
        gives_way = instructions.operation(code, "lt", self._dtype, [self.values.get(), value]) | is_empty
        follows = code.shifted_in(code.constant(gives_way.type, 0), gives_way)
        for held, new in ((self.values, value), (self.places, place)):
            old = held.get()
            held.set(code.select(follows, code.shifted_in(old, old), code.select(gives_way, new, old)))
