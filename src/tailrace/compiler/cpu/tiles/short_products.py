"""Many rows times a few weights, as in the first layers of a convolutional network.

The sums are so short that calling a micro-kernel, and passing its results through memory, would take a good
part of the time. So the loop is emitted in place, and the epilogue takes the sums from their registers.

Where the columns would leave half a vector empty, or fill only one, the depth is *folded*: neighbouring lanes
take two neighbouring terms of one column, and are added at the end.
"""

from dataclasses import dataclass

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles.gemm import Gemm, Product, Strips
from tailrace.compiler.cpu.tiles.micro_kernels.interface import Panels, RowTable
from tailrace.compiler.cpu.tiles.micro_kernels.plain import TERMS_IN_A_PART, PlainKernel
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.llvm.builder import I64, PTR, Int, Type, Value, Variable
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import View
from tailrace.core.dtypes import float32
from tailrace.core.sizes import ceil_div, is_multiple, is_symbolic

FEWEST_ROWS = 512  # that repay the longer code
_MOST_WEIGHT_BYTES = 40 << 10  # They stay in the first-level cache.
_LONGEST_SUM = 48  # unless it is folded
_LONGEST_FOLDED_SUM = 2 * TERMS_IN_A_PART  # Each half is added up in one part, which must not round too much.
_MOST_ROWS, _FEWEST_FOLDED_ROWS = 8, 4
_MOST_SUMS = 16  # More would not overlap with the next strip's.
_WORTH_A_WORSE_SHAPE = 1.1


@dataclass(frozen=True)
class ShortKernel(PlainKernel):
    folded_vectors: int = 0  # A row's sums before their lanes are added, if the depth is folded.

    @classmethod
    def of(cls, target: Target, product: Product) -> "ShortKernel | None":
        """For a product with weights. The number of rows has no say."""
        (run, step), n, k, lanes = product.run, product.n, product.k, target.lanes(float32)
        if product.batch or product.right.dtype is not float32 or is_symbolic(run, step, n, k):
            return None
        if n * k * float32.size > _MOST_WEIGHT_BYTES:
            return None

        def height(width: int) -> int:
            return min((target.registers - cls.spare_registers) // width - 1, _MOST_ROWS)

        vectors, folded = ceil_div(n, lanes), ceil_div(2 * n, lanes)
        may_fold = step == 1 and run % 2 == 0 and 2 * lanes <= k <= _LONGEST_FOLDED_SUM
        if may_fold and height(folded) >= _FEWEST_FOLDED_ROWS and (vectors == 1 or folded % 2):
            return cls(float32, float32, height(folded), vectors, lanes, folded_vectors=folded)
        shapes = [
            cls(float32, float32, rows, width, lanes)
            for width in range(1, vectors + 1)
            if vectors % width == 0 and (rows := min(height(width), _MOST_SUMS // width)) > 1
        ]
        sizes = FEWEST_ROWS, n, k
        best, usual = min(shapes, key=lambda x: x.cycles(*sizes)), PlainKernel.choose(target, float32, sizes)
        pays = k <= _LONGEST_SUM and best.cycles(*sizes) < _WORTH_A_WORSE_SHAPE * usual.cycles(*sizes)
        return best if pays else None

    @property
    def _as_plain(self) -> PlainKernel:
        """One that does the same arithmetic, on half the depth and twice the columns."""
        return PlainKernel(self.operand, self.accumulator, self.rows, self.folded_vectors, self.lanes)

    def cycles(self, rows: int, columns: int, depth: int) -> float:
        if self.folded_vectors:
            return self._as_plain.cycles(rows, 2 * columns, depth // 2)
        return super().cycles(rows, columns, depth)

    def pack(self, b: Builder, right: View, batch_rank: int = 0, planes: int = 1) -> Panels:
        if not self.folded_vectors:
            return super().pack(b, right)
        n = right.shape[-1]
        pairs = right.reshape([right.size // (2 * n), 2, n]).transpose([0, 2, 1])
        return self._as_plain.pack(b, pairs.reshape([pairs.shape[0], 2 * n]))

    def sums(self, rows: list[Value], strip: RowTable, panel: Value) -> list[list[Value]]:
        """The vectors of each row."""
        code, fold, width = panel.code, 2 if self.folded_vectors else 1, self.folded_vectors or self.vectors
        totals = [[Variable(code.constant(self.vector, 0)) for _ in range(width)] for _ in rows]
        weights, terms = Variable(panel), Type("double" if fold == 2 else "float")
        with code.loop(0, strip.tap_count) as tap:
            first = code.load_at(I64, strip.taps, tap) if strip.tap_count > 1 else code.integer(0)
            with code.loop(0, strip.run // fold) as k:
                right = [code.load_at(self.vector, weights.get(), v * self.lanes) for v in range(width)]
                weights.set(code.offset(weights.get(), self.vector, width * self.lanes))
                for row, row_totals in zip(rows, totals, strict=True):
                    address = code.offset(row, self.vector, first + k * (fold * strip.step))
                    spread = code.splat(code.load(terms, address), self.lanes // fold)
                    left = code.reinterpret(spread, self.vector)
                    for total, factor in zip(row_totals, right, strict=True):
                        total.set(code.fma(left, factor, total.get()))
        sums = [[total.get() for total in row] for row in totals]
        if not self.folded_vectors:
            return sums
        return [[self._added(row[v : v + 2]) for v in range(0, width, 2)] for row in sums]

    def _added(self, halves: list[Value]) -> Value:
        first, last = halves[0], halves[-1]
        even, odd = (first.code.shuffled(first, range(k, 2 * self.lanes, 2), last) for k in (0, 1))
        return even + odd

    def __str__(self) -> str:
        return f"{'folded' if self.folded_vectors else 'short'} {super().__str__()}"


class ShortGemm(Gemm):
    """A unit is a strip. A short last one repeats its last row."""

    micro: ShortKernel

    def __init__(self, b: Builder, product: Product, micro: ShortKernel) -> None:
        super().__init__(b, product, micro)
        self.may_repeat = not is_multiple(product.m, micro.rows)

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        strips = Strips(e, out, kernel, self)
        self._emit_range(e, strips, e.begin, e.end)
        return Workload(ceil_div(self.product.m, self.micro.rows), self.cycles + strips.epilogue.cycles)

    def _emit_strips(self, e: Emitter, strips: Strips) -> int:
        self._emit_range(e, strips, 0, strips.count)
        return 0

    def _emit_range(self, e: Emitter, strips: Strips, begin: Int, end: Int) -> None:
        code, micro = e.code, self.micro
        with code.loop(begin, end) as strip, e.scope():
            table = strips.find(first_row := strips.first_row(strip), unrolled=True)
            rows = [code.load_at(PTR, table.addresses, r) for r in range(micro.rows)]
            with code.loop(0, self.panels.number) as p:
                strips.store_from_registers(first_row, p, micro.sums(rows, table, self.panels.at(e, p)))
