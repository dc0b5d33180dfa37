"""Sum again, plainly, those rows of a product that a quicker method did not get accurate."""

from collections.abc import Sequence

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles.base import CpuTile
from tailrace.compiler.cpu.tiles.gemm import Gemm, Product, Strips
from tailrace.compiler.cpu.tiles.micro_kernels.plain import PlainKernel
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Var
from tailrace.compiler.ir.kernels import Buffer, Kernel, Write
from tailrace.compiler.llvm.builder import BYTE, I64, Value, Variable
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.reductions import reduce_axes
from tailrace.compiler.lowering.views import View
from tailrace.core import dtypes
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div

_UNITS_FOR_A_THREAD = 2
_USUAL_SHARE = 1 / 8  # of the rows


def repair_product(
    b: Builder,
    target: Target,
    result: View,
    is_accurate: View,
    axes: Sequence[Var],
    depth: Sequence[Var],
    factors: tuple[Expr, Expr],
) -> None:
    """`result` is a snapshot of the factors' product, summed over the depth, and is changed in place."""
    rows, columns = result.size // axes[-1].extent, axes[-1].extent
    micro = PlainKernel.choose(target, result.dtype, (rows, columns, 1))
    panels = ceil_div(columns, micro.columns)
    pads, true = [(0, 0), (0, panels * micro.columns - columns)], View.full((), True, dtypes.bool_)
    by_panel = b.pad(is_accurate.reshape([rows, columns]), pads, true).reshape([rows, panels, micro.columns])
    kept = b.snapshot(reduce_axes(b, "and", by_panel, [2])).reshape([rows * panels])
    with b.when(~scalar.reduce("and", dtypes.bool_, kept.size, lambda k: kept.at([k]))):
        repair = _Repair(Gemm.of(b, Product(b, axes, depth, *factors), micro), b.in_memory(kept))
        b.emit(Write(b.in_memory(result), [repair.kernel(b, result.dtype, axes)]))


class _Repair(CpuTile):
    flops = 0

    def __init__(self, gemm: Gemm, kept: Buffer) -> None:
        """`kept` says, for each row and panel, whether to leave it."""
        self.gemm, self.kept, self.operands = gemm, kept, [*gemm.operands, kept]

    def __str__(self) -> str:
        return f"repair of a {self.gemm}"

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        code, micro, product = e.code, self.gemm.micro, self.gemm.product
        strips = Strips(e, out, kernel, self.gemm)
        panels = ceil_div(product.n, micro.columns)
        parts = min(ceil_div(_UNITS_FOR_A_THREAD * e.threads, panels), product.m)
        chosen, sums = code.stack(I64, max(micro.rows, 2)), micro.room_for_sums(code)
        count = Variable(code.integer(0))

        def number(r: Value) -> Value:
            return code.load_at(I64, chosen, r.at_most(count.get() - 1))

        with code.loop(e.begin, e.end) as unit:
            p, part = unit // parts, unit % parts
            panel = self.gemm.panels.at(e, p)
            start, stop = (n * product.m // parts for n in (part, part + 1))
            with code.loop(start, stop) as row:
                is_kept = code.load_at(BYTE, e.address(self.kept, ZERO), row * panels + p)
                with code.when(is_kept.equals(0)):
                    code.store_at(row, chosen, count.get())
                    count.set(count.get() + 1)
                with code.when(count.get().equals(micro.rows) | (row.equals(stop - 1) & (count.get() > 0))):
                    micro.multiply(strips.find_rows(number), panel, sums)
                    strips.store_rows(number, count.get(), p, sums)
                    count.set(code.integer(0))
        return Workload(panels * parts, int(self.gemm.cycles * _USUAL_SHARE))
