"""Running totals along the middle one of three axes. Terms are taken in order, so rounding is NumPy's."""

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.codegen.vectorize import Lanes
from tailrace.compiler.cpu.tiles.base import CpuTile, store_result
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import position
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.llvm.builder import Code, Value, Variable
from tailrace.core.expr import Expr
from tailrace.core.sizes import typical

_VECTORS_OF_TOTALS = 4  # Independent chains, which also use up whole cache lines.


def _joined(code: Code, lanes: list[Value]) -> Value:
    vector = code.splat(lanes[0], len(lanes))
    for k, lane in enumerate(lanes[1:], 1):
        vector = code.emit(vector.type, f"insertelement {vector}, {lane}, i32 {k}")
    return vector


class Scan(CpuTile):
    def __init__(self, source: Buffer, combiner: str, exclusive: bool, reverse: bool) -> None:
        self.source, self.combiner, self.exclusive, self.reverse = source, combiner, exclusive, reverse
        self.operands, self.flops = [source], typical(source.size)

    def __str__(self) -> str:
        return f"running {self.combiner}"

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        emit = self._along_rows if kernel.vars[2].extent == 1 else self._down_columns
        return emit(e, out, kernel, e.begin, e.end)

    def _across_columns(self, e: Emitter, kernel: Kernel) -> Lanes:
        most, columns = e.target.lanes(self.source.dtype), kernel.vars[2]
        return Lanes.of(columns, most * (_VECTORS_OF_TOTALS if typical(columns.extent) > 2 * most else 1))

    def _step(self, e: Emitter, total: Variable, term: Value) -> Value:
        before = total.get()
        total.set(after := e.operation(self.combiner, self.source.dtype, [before, term]))
        return before if self.exclusive else after

    def _terms(self, kernel: Kernel, lanes: Lanes) -> Expr:
        return scalar.Substitution(lanes.substitution)(scalar.load(self.source, position(kernel.vars)))

    def _turn(self, code: Code, turn: Value, count: int) -> Value:
        return code.integer(count - 1) - turn if self.reverse else turn

    def _down_columns(self, e: Emitter, out: Buffer, kernel: Kernel, begin: Value, end: Value) -> Workload:
        """A unit is a vector of one row's columns."""
        code, dtype, (outer, along, _) = e.code, self.source.dtype, kernel.vars
        lanes, most = self._across_columns(e, kernel), e.target.lanes(dtype)
        terms, split = self._terms(kernel, lanes), lanes.split(kernel)

        def sweep(_: Value | None) -> None:
            total = Variable(code.splat(e.value(scalar.neutral(self.combiner, dtype)), lanes.width))
            with code.loop(0, along.extent) as turn, e.scope({along: self._turn(code, turn, along.extent)}):
                store_result(e, out, split, self._step(e, total, e.value(terms)))

        with code.loop(begin, end) as unit, e.scope(place := e.digits(unit, [outer, lanes.vector])):
            e.across(lanes, place[lanes.vector], sweep)
        return Workload(outer.extent * lanes.vector.extent, (kernel.work + 4 * self.flops) // most)

    def _along_rows(self, e: Emitter, out: Buffer, kernel: Kernel, begin: Value, end: Value) -> Workload:
        code, dtype, (row, along, _) = e.code, self.source.dtype, kernel.vars
        lanes = Lanes.one_by_one(e.target, along, dtype)
        terms, split = self._terms(kernel, lanes), lanes.split(kernel)
        nothing, direction = e.value(scalar.neutral(self.combiner, dtype)), -1 if self.reverse else 1

        def advance(mask: Value | None) -> None:
            vector = e.value(terms)
            vector = code.select(mask, vector, code.splat(nothing, lanes.width)) if mask else vector
            each = [code.lanes_of(vector, range(k, k + 1)) for k in range(lanes.width)]
            totals = [self._step(e, total, term) for term in each[::direction]]
            store_result(e, out, split, _joined(code, totals[::direction]))

        with code.loop(begin, end) as unit, e.scope({row: unit}):
            total = Variable(nothing)
            with code.loop(0, lanes.vector.extent) as turn:
                e.across(lanes, self._turn(code, turn, lanes.vector.extent), advance)
        return Workload(row.extent, 3 * self.flops + kernel.work // lanes.width)
