"""What every kind of tile shares: its interface, and the epilogue that takes its results to memory."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.codegen.vectorize import Lanes, is_consecutive
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Var, extents_of, position
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.llvm.builder import Int, Value, type_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import View
from tailrace.core.dtypes import DType
from tailrace.core.expr import Expr
from tailrace.core.sizes import is_multiple, surely_below

_LONG_EPILOGUE = 14  # operations


class CpuTile(ABC):
    operands: Sequence[Buffer]
    flops: int
    may_repeat = False

    @abstractmethod
    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        """Emit the code for the units from `e.begin` to `e.end`."""

    def kernel(self, b: Builder, dtype: DType, axes: Sequence[Var]) -> Kernel:
        """With no epilogue yet."""
        address = position(axes)
        return Kernel(tuple(axes), address, Expr("accumulator", dtype, data=address), (b.label,), self)

    def result(self, b: Builder, dtype: DType, axes: Sequence[Var]) -> View:
        return b.define(dtype, extents_of(axes), [self.kernel(b, dtype, axes)])


class Rows(NamedTuple):
    """A tile's output as rows, and what each needs. A row may be a pixel or a line of them."""

    vars: Sequence[Var]  # A row is one setting of these, and rows are numbered with the first outermost.
    # Values that load what a row reads. Any other variable in them takes all its values.
    reads: Sequence[Expr] = ()  # An operand that none loads is needed whole.
    cycles: int = 0  # for all of them, apart from the epilogue
    height: int = 1  # It computes so many at once, and a row's rounding may depend on those beside it.
    least: int = 1  # It is slower for a shorter range.
    group_rank: int = 0  # So many of the variables number a batch's matrices, whose rows start afresh.

    @property
    def together(self) -> int:
        """Every range starts at a multiple of this."""
        return 1 if self.group_rank else self.height

    @property
    def groups(self) -> tuple[int, int]:
        """How many there are, and the rows in each."""
        extents = extents_of(self.vars)
        return math.prod(extents[: self.group_rank]), math.prod(extents[self.group_rank :])


class RowTile(CpuTile):
    """A tile that can compute any range of its rows by itself, and so be a stage of a `RowPipeline`."""

    @abstractmethod
    def rows(self, kernel: Kernel) -> Rows: ...

    @abstractmethod
    def emit_rows(self, e: Emitter, out: Buffer, kernel: Kernel, start: Value, stop: Value) -> Workload:
        """Emit a range that is not empty, touching only what `rows` declares. Cycles are for all rows."""


def store_result(e: Emitter, out: Buffer, kernel: Kernel, result: Value) -> None:
    """Run the epilogue on a vector that a tile has computed."""
    for node in kernel.nodes:
        if node.op == "accumulator":
            e.bind(node, result)
    e.store(out, kernel.address, kernel.value)


class Epilogue:
    """Takes rows of a tile's results through the kernel's expression to their places."""

    def __init__(self, e: Emitter, out: Buffer, kernel: Kernel, dtype: DType, vectors: int = 1) -> None:
        """A row comes `vectors` at a time."""
        self._e, self._out, self._dtype = e, out, dtype
        together = self.side_by_side(e.target, kernel, dtype, vectors)
        self.lanes = Lanes.of(kernel.vars[-1], together * e.target.lanes(dtype))
        self._most = vectors // together
        self._kernel, self._whole = self.lanes.split(kernel), kernel
        self.is_short = sum(map(scalar.cost, kernel.nodes)) <= _LONG_EPILOGUE
        self.cycles = kernel.work // e.target.lanes(dtype) // 2

    @staticmethod
    def side_by_side(target: Target, kernel: Kernel, dtype: DType, vectors: int) -> int:
        """How many of a row's vectors to take at once. Several hide the latency of a long expression.

        Targets without masks also have few registers, and gain only by sparing a short expression its loop.
        """
        cost = sum(map(scalar.cost, kernel.nodes))
        if cost > _LONG_EPILOGUE if target.has_masks else cost < 2 * _LONG_EPILOGUE:
            for count in (4, 3, 2):
                lanes = Lanes.of(kernel.vars[-1], count * target.lanes(dtype))
                fits = target.has_masks or is_multiple(lanes.var.extent, lanes.width)
                if vectors % count == 0 and fits and is_consecutive(kernel, lanes):
                    return count
        return 1

    def store_vectors(self, place: dict[Any, Value], sums: Sequence[Value], part: Value) -> None:
        """As `store_row`, from registers."""
        e, lanes = self._e, Lanes.of(self._whole.vars[-1], sums[0].type.lanes)
        kernel = lanes.split(self._whole)

        def store(vector: Value, _: Value | None) -> None:
            is_wider = lanes.width < vector.type.lanes
            store_result(
                e, self._out, kernel, e.code.lanes_of(vector, range(lanes.width)) if is_wider else vector
            )

        with e.scope(place):
            for k, vector in enumerate(sums):
                e.across(lanes, part * len(sums) + k, partial(store, vector))

    def store_row(self, place: dict[Any, Value], sums: Value, part: Value) -> None:
        """`sums` holds this part of a row's columns."""
        e, lanes, kernel, most = self._e, self.lanes, self._kernel, self._most
        first = part * most
        code, count = e.code, lanes.vector.extent
        stop: Int = most if is_multiple(count, most) else count
        if not (is_multiple(count, most) or surely_below(count, most)):
            stop = (code.integer(count) - first).at_most(most)
        vector = type_of(self._dtype, lanes.width)

        def store(k: Value) -> None:
            store_result(e, self._out, kernel, code.load_at(vector, sums, k * lanes.width))

        with e.scope(place), code.loop(0, stop) as k:
            e.across(lanes, first + k, lambda _: store(k))
