"""Emit a kernel that reads along one loop and writes along another, a square of vectors at a time.

The square is loaded as it lies and turned in registers, which is several times quicker than a gather.
"""

import math
from dataclasses import dataclass

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.codegen.vectorize import Lanes, lane_count
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Var, extents_of
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.llvm.builder import Value, type_of
from tailrace.compiler.passes import loops
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div, surely_below, typical

_MOST_TURNED = 3
_SQUARES_IN_A_BAND = 4  # Reading neighbouring squares in turn uses up the cache lines that they share.


@dataclass(frozen=True)
class Square:
    written: Var  # The loop along which the output is consecutive.
    read: Var  # The one along which the turned loads are.
    turned: tuple[Expr, ...]
    side: int

    @classmethod
    def of(cls, target: Target, kernel: Kernel) -> "Square | None":
        written = next((var for var in kernel.vars if kernel.address.stride(var) == 1), None)
        side = lane_count(target, kernel.value)
        if kernel.reduces or kernel.combiner or written is None or not surely_below(side - 1, written.extent):
            return None
        turned = tuple(load for load in kernel.loads if load.data[1].stride(written) not in (0, 1))
        if not 0 < len(turned) <= _MOST_TURNED or any(x.dtype.size < 2 or scalar.children(x) for x in turned):
            return None
        for read in kernel.vars:
            if (
                surely_below(side - 1, read.extent)
                and read is not written
                and all(x.data[1].stride(read) == 1 for x in turned)
            ):
                return cls(written, read, turned, side)
        return None

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        """Squares are all whole, so the last along each loop overlaps the one before it."""
        code, side = e.code, self.side
        top, left = (Var(var.extent - side + 1) for var in (self.read, self.written))
        row, column = Var(side), Var(side)
        lanes = Lanes.of(column, side)
        corner = {self.read: top.index + row.index, self.written: left.index + lanes.lane.index}
        stored = loops.reindexed(kernel, kernel.vars, corner)
        squares = ceil_div(self.read.extent, side)
        band = Var(ceil_div(squares, _SQUARES_IN_A_BAND))
        unit_vars = [band if var is self.read else var for var in kernel.vars if var is not self.written]
        buffers = [code.stack(type_of(load.dtype), side * side) for load in self.turned]

        def turn(_: Value | None) -> None:
            for load, buffer in zip(self.turned, buffers, strict=True):
                vector, (source, address) = type_of(load.dtype, side), load.data
                lines = [{self.read: top.index, self.written: left.index + k} for k in range(side)]
                rows = [
                    code.load(vector, e.address(source, scalar.Substitution(at).index(address)))
                    for at in lines
                ]
                for k, value in enumerate(code.transposed(rows)):
                    code.store_at(value, buffer, k * side)
            with code.loop(0, side) as r, e.scope({row: r}):
                for load, buffer in zip(self.turned, buffers, strict=True):
                    vector = type_of(load.dtype, side)
                    e.bind(scalar.Substitution(corner)(load), code.load_at(vector, buffer, r * side))
                e.store(out, stored.address, stored.value)

        with code.loop(e.begin, e.end) as unit:
            place = e.digits(unit, unit_vars)
            first = place[band] * _SQUARES_IN_A_BAND
            with (
                code.loop(0, ceil_div(self.written.extent, side)) as j,
                code.loop(first, (first + _SQUARES_IN_A_BAND).at_most(squares)) as i,
                e.scope(place | {top: (i * side).at_most(top.high), left: (j * side).at_most(left.high)}),
            ):
                e.across(lanes, code.integer(0), turn)
        return Workload(math.prod(extents_of(unit_vars)), (kernel.work + 4 * typical(kernel.size)) // side)
