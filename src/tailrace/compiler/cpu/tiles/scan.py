"""Tiles that carry something along an axis: a running total, or the largest elements so far."""

from dataclasses import dataclass

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.codegen.vectorize import Lanes
from tailrace.compiler.cpu.tiles.base import CpuTile
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Var, position
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.llvm import instructions
from tailrace.compiler.llvm.builder import BIT, I32, Code, Type, Value, Variable, type_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import View
from tailrace.compiler.passes import loops
from tailrace.core import dtypes
from tailrace.core.expr import Expr
from tailrace.core.sizes import typical

_VECTORS_OF_TOTALS = 4  # Independent chains, which also use up whole cache lines.
_CYCLES_TO_RANK = 12


class Sweeps:
    """The CPU's part of the `Products` protocol that is not about products."""

    def scan(self, b: Builder, x: View, combiner: str, *, exclusive: bool, reverse: bool) -> View:
        tile = Scan(b.in_memory(x), combiner, exclusive, reverse)
        return tile.result(b, x.dtype, [Var(n) for n in x.shape])

    def top_k(self, b: Builder, x: View, count: int) -> View:
        rows, length = x.shape
        return Ranking(b.in_memory(x), length).result(b, dtypes.int32, [Var(rows), Var(count)])


def _lanes_along(e: Emitter, var: Var, dtype: dtypes.DType) -> Lanes:
    """Narrow integers get no more lanes than floats, since each lane costs scalar work."""
    return Lanes.of(var, e.target.lanes(dtypes.float64 if dtype.size == 8 else dtypes.float32))


def _split(kernel: Kernel, lanes: Lanes) -> Kernel:
    variables = [lanes.vector if var is lanes.var else var for var in kernel.vars]
    return loops.reindexed(kernel, variables, lanes.substitution)


def _finish(e: Emitter, out: Buffer, kernel: Kernel, result: Value) -> None:
    """Run the epilogue on what the tile has computed."""
    for node in kernel.nodes:
        if node.op == "accumulator":
            e.bind(node, result)
    e.store(out, kernel.address, kernel.value)


def _joined(code: Code, lanes: list[Value]) -> Value:
    vector = code.splat(lanes[0], len(lanes))
    for k, lane in enumerate(lanes[1:], 1):
        vector = code.emit(vector.type, f"insertelement {vector}, {lane}, i32 {k}")
    return vector


@dataclass(frozen=True, eq=False)
class Scan(CpuTile):
    """Running totals along the middle one of three axes. Terms are taken in order, so rounding is NumPy's."""

    source: Buffer
    combiner: str
    exclusive: bool
    reverse: bool

    def __post_init__(self) -> None:
        vars(self).update(operands=[self.source], flops=typical(self.source.size))

    def __str__(self) -> str:
        return f"running {self.combiner}"

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        emit = self._along_rows if kernel.vars[2].extent == 1 else self._down_columns
        return emit(e, out, kernel)

    def _step(self, e: Emitter, total: Variable, term: Value) -> Value:
        before = total.get()
        total.set(after := instructions.operation(e.code, self.combiner, self.source.dtype, [before, term]))
        return before if self.exclusive else after

    def _terms(self, kernel: Kernel, lanes: Lanes) -> Expr:
        return scalar.Substitution(lanes.substitution)(scalar.load(self.source, position(kernel.vars)))

    def _turn(self, code: Code, turn: Value, count: int) -> Value:
        return code.integer(count - 1) - turn if self.reverse else turn

    def _down_columns(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, dtype, (outer, along, columns) = e.code, self.source.dtype, kernel.vars
        most = e.target.lanes(dtype)
        lanes = Lanes.of(columns, most * (_VECTORS_OF_TOTALS if typical(columns.extent) > 2 * most else 1))
        terms, split = self._terms(kernel, lanes), _split(kernel, lanes)

        def sweep(_: Value | None) -> None:
            total = Variable(code.splat(e.value(scalar.neutral(self.combiner, dtype)), lanes.width))
            with code.loop(0, along.extent) as turn, e.scope({along: self._turn(code, turn, along.extent)}):
                _finish(e, out, split, self._step(e, total, e.value(terms)))

        with code.loop(e.begin, e.end) as unit:
            place = {lanes.vector: code.integer(0)} | e.digits(unit, [outer, lanes.vector])
            with e.scope(place):
                e.across(lanes, place[lanes.vector], sweep)
        return Workload(outer.extent * lanes.vector.extent, (kernel.work + 4 * self.flops) // most)

    def _along_rows(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, dtype, (row, along, _) = e.code, self.source.dtype, kernel.vars
        lanes = _lanes_along(e, along, dtype)
        terms, split = self._terms(kernel, lanes), _split(kernel, lanes)
        nothing, direction = e.value(scalar.neutral(self.combiner, dtype)), -1 if self.reverse else 1

        def advance(mask: Value | None) -> None:
            vector = e.value(terms)
            vector = code.select(mask, vector, code.splat(nothing, lanes.width)) if mask else vector
            each = [code.lanes_of(vector, range(k, k + 1)) for k in range(lanes.width)]
            totals = [self._step(e, total, term) for term in each[::direction]]
            _finish(e, out, split, _joined(code, totals[::direction]))

        with code.loop(e.begin, e.end) as unit, e.scope({row: unit}):
            total = Variable(nothing)
            with code.loop(0, lanes.vector.extent) as turn:
                e.across(lanes, self._turn(code, turn, lanes.vector.extent), advance)
        return Workload(row.extent, 3 * self.flops + kernel.work // lanes.width)


@dataclass(frozen=True, eq=False)
class Ranking(CpuTile):
    """The positions of each row's largest elements, in order, with ties to the earlier.

    The leaders are kept sorted in a vector. Most of a long row is only compared with the last of them.
    """

    source: Buffer
    length: int

    def __post_init__(self) -> None:
        vars(self).update(operands=[self.source], flops=0)

    def __str__(self) -> str:
        return "ranking"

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
        lanes = _lanes_along(e, column, dtype)
        element = scalar.load(self.source, position([row, column]))

        def offer(mask: Value | None) -> None:
            terms = e.value(scalar.Substitution(lanes.substitution)(element))
            places = e.value(Expr("cast", dtypes.int32, (scalar.index_value(lanes.substitution[column]),)))
            last = code.splat(code.lanes_of(leaders.values.get(), range(count - 1, count)), lanes.width)
            enters = instructions.operation(code, "lt", dtype, [last, terms])
            enters &= instructions.operation(code, "le", dtype, [code.splat(floor, lanes.width), terms])
            enters |= places < count
            bits = Type(f"i{lanes.width}")
            pending = Variable(code.emit(bits, f"bitcast {enters & mask if mask else enters} to {bits}"))
            with code.forever() as done:
                code.jump_if((rest := pending.get()).equals(0), done)
                pending.set(rest & (rest - 1))
                lane = code.convert("zext", code.intrinsic("cttz", rest, code.constant(BIT, 1)), "i64")
                with e.scope({column: (place := vector * lanes.width + lane)}):
                    leaders.insert(e.value(element), code.convert("trunc", place, "i32"))

        with code.loop(e.begin, e.end) as unit, e.scope({row: unit}):
            leaders = _Leaders(code, dtype, max(ranks.width, 2))
            floor = e.value(self._floor(row, count))
            with code.loop(0, lanes.vector.extent) as vector:
                e.across(lanes, vector, offer)
            found, split = code.lanes_of(leaders.places.get(), range(ranks.width)), _split(kernel, ranks)
            e.across(ranks, code.integer(0), lambda _: _finish(e, out, split, found))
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
