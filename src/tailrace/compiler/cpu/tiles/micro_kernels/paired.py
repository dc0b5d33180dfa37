"""A micro-kernel that trades multiplications for additions, for processors that do both at once.

Winograd's identity for inner products (1968) takes two terms with one multiplication:

    a1 b1 + a2 b2 = (a1 + b2)(a2 + b1) - a1 a2 - b1 b2

The last two products belong to a row or a column alone, so they are summed once and not for each
result. Of every three terms, two are paired and one is not, which makes two multiply-adds and
two additions. The processor starts all four together, where a plain sum needs three multiply-adds.

Adding a to b loses the smaller, so both are first brought near 1 by powers of two, which is exact.
Weights are balanced once, by rows and columns, and each row of the other operand as it is used.
Random signs keep the sum of a1 a2 from growing. The error is then close to that of a plain sum.
Where it might not be, as `weight_statistics` explains, the row's or column's correction is NaN, and
every term is taken plainly.
"""

from typing import NamedTuple

from tailrace.compiler.cpu.codegen.emitter import Emitter
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles.micro_kernels.interface import (
    Locate,
    MicroKernel,
    Panels,
    Prefetch,
    ProductShape,
    Terms,
)
from tailrace.compiler.cpu.tiles.micro_kernels.paired_scaling import (
    NOTES,
    BalancedWeights,
    balance_rows,
    row_floats,
    row_scales,
)
from tailrace.compiler.llvm.builder import BYTE, Code, Value, Variable, type_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import View
from tailrace.core.dtypes import float32
from tailrace.core.sizes import ceil_div, is_symbolic, typical

_FLOAT = type_of(float32)
# Rows and vectors, with the terms that a lane was measured to take in a cycle. A plain kernel takes 2.
_RATES = {(7, 3): 2.8, (6, 3): 2.75, (8, 2): 2.63, (7, 2): 2.55, (5, 4): 2.57, (4, 4): 2.55}
_FEW_ROWS = 8  # With so few, the time goes into reading the weights.
_WORTH_PAIRING = 0.93  # of a plain kernel's time


class _Balanced(NamedTuple):
    address: Value
    depth: int


class PairedKernel(MicroKernel):
    group, packs_rows = 3, True

    @classmethod
    def instead_of(cls, other: MicroKernel, target: Target, sizes: ProductShape) -> "PairedKernel | None":
        """The best shape, if it is clearly quicker."""
        rows, columns, depth = sizes
        if not target.has_spare_adders or other.operand is not float32 or is_symbolic(columns, depth):
            return None
        shapes = (cls(float32, float32, *shape, other.lanes) for shape in _RATES)
        best = min(shapes, key=lambda micro: micro.cycles(*sizes))
        pays = best.cycles(*sizes) < _WORTH_PAIRING * other.cycles(*sizes)
        return best if pays and typical(rows) > _FEW_ROWS else None

    def cycles(self, rows: int, columns: int, depth: int) -> float:
        product = self.rows * self.vectors * (depth / _RATES[self.rows, self.vectors] + 3) + 25
        balancing = self.rows * (5 * ceil_div(depth, self.lanes) + 30)
        return ceil_div(typical(rows), self.rows) * (ceil_div(columns, self.columns) * product + balancing)

    def pack(self, b: Builder, right: View, batch_rank: int = 0, planes: int = 1) -> Panels:
        n = right.shape[-1]
        return BalancedWeights(b, self, right.reshape([planes, right.size // (planes * n), n])).panels

    def packed_row_length(self, depth: int) -> int:
        return row_floats(depth, self.lanes)

    def pack_strip(
        self, e: Emitter, locate: Locate, panels: Panels, plane: Value, room: Value, is_new: Value
    ) -> _Balanced:
        with e.code.when(is_new), e.scope():
            scales = row_scales(e, panels, plane)
            balance_rows(e.code, self, locate(), panels.depth, scales, room)
        return _Balanced(room, panels.depth)

    def multiply(
        self,
        strip: _Balanced,
        panel: Value,
        sums: Value,
        prefetch: Prefetch | None = None,
        terms: Terms = None,
    ) -> None:
        ahead = prefetch or Prefetch(panel, 0)
        name = f"pairs_{self.rows}x{self.vectors}"
        lengths = row_floats(strip.depth, self.lanes), strip.depth, *(terms or (0, strip.depth))
        panel.code.call_shared(name, self._body, strip.address, panel, sums, *ahead, *lengths)

    def _body(self, code: Code) -> None:
        first_row, panel, out, first_upcoming, fetched, stride, depth, start, stop = code.params
        rows = [code.offset(first_row, _FLOAT, stride * r) for r in range(self.rows)]
        sums = [[Variable(code.constant(self.vector, 0)) for _ in range(self.vectors)] for _ in rows]
        totals = [total for row_sums in sums for total in row_sums]

        def left(row: Value, k: Value) -> Value:
            return code.splat(code.load_at(_FLOAT, row, k), self.lanes)

        def right(source: Value, k: int) -> list[Value]:
            starts = range(k * self.columns, (k + 1) * self.columns, self.lanes)
            return [code.load_at(self.vector, source, at) for at in starts]

        def plain_term(k: Value, weights: list[Value]) -> None:
            for row, row_sums in zip(rows, sums, strict=True):
                a = left(row, k)
                for total, weight in zip(row_sums, weights, strict=True):
                    total.set(code.fma(a, weight, total.get()))

        def paired_terms(k: Value, firsts: list[Value], seconds: list[Value]) -> None:
            for row, row_sums in zip(rows, sums, strict=True):
                a1, a2 = left(row, k), left(row, k + 1)
                for total, b1, b2 in zip(row_sums, firsts, seconds, strict=True):
                    factors = a1 + b2, a2 + b1
                    total.set(code.fma(*factors, total.get()))
                    code.keep_alive(*factors)  # Else LLVM moves every sum, and runs out of registers.

        of_rows, of_columns = [left(row, stride - NOTES) for row in rows], right(panel, 0)
        every = of_columns[0]
        for x in (*of_columns[1:], *of_rows):
            every = every + x
        is_fit = code.any_lane(code.compare("fcmp uno", every, 0)).equals(0)
        with code.when(is_fit & start.equals(0)):
            for of_row, row_sums in zip(of_rows, sums, strict=True):
                negated = code.emit(self.vector, f"fneg {of_row}")
                for of_column, total in zip(of_columns, row_sums, strict=True):
                    total.set(negated - of_column)
        with code.when(is_fit.equals(0)), code.loop(start, stop) as k:
            plain_term(k, right(code.offset(panel, _FLOAT, k * self.columns), NOTES))
        weights = Variable(code.offset(panel, _FLOAT, (start + NOTES) * self.columns))
        upcoming = Variable(first_upcoming)
        with code.when(is_fit), code.loop(start // 3, stop.ceil_div(3)) as three:
            paired_terms(three * 3, right(weights.get(), 0), right(weights.get(), 1))
            plain_term(three * 3 + 2, right(weights.get(), 2))
            for _ in range(3):
                code.prefetch(upcoming.get(), level=1)  # On Zen 5, memory streams up to a third faster so.
                upcoming.set(code.offset(upcoming.get(), BYTE, fetched))
            weights.set(code.offset(weights.get(), _FLOAT, 3 * self.columns))
        self._add_stored(totals, out, start > 0)
        with code.when(stop.equals(depth)):
            scales = right(panel, 1)
            for row, row_sums in zip(rows, sums, strict=True):
                root = left(row, stride - 1)
                for total, scale in zip(row_sums, scales, strict=True):
                    total.set(total.get() * scale * root)
        self._store(totals, out)

    def __str__(self) -> str:
        return f"paired {super().__str__()}"
