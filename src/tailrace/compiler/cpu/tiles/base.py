"""What every kind of tile shares: the register tile, packed weights and the epilogue.

The register tile multiplies a few rows of the left operand, read where they lie, by one panel of
the right operand, packed so that it is read in order. It is a small function that all of a
program's products share. Its result goes through the first-level cache to the epilogue, which
keeps the code of each layer short.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.codegen.vectorize import Lanes, is_consecutive
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Var, extents_of, flatten, indices_of, position
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.llvm.builder import (
    BIT,
    I64,
    PTR,
    VOID,
    Code,
    Int,
    Module,
    Type,
    Value,
    Variable,
    type_of,
)
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import View
from tailrace.compiler.passes import loops
from tailrace.core.dtypes import DType
from tailrace.core.expr import Expr
from tailrace.core.sizes import Span, ceil_div, is_multiple, is_symbolic, span, surely_below, typical

_MOST_ROWS = 8  # Each needs a general register.
_MOST_VECTORS = 8
_FMA_LATENCY = 4
_EVEN_ROWS = 24
_LONG_EPILOGUE = 14  # operations
LINE_BYTES = 64
TERMS_IN_A_PART = 512  # A sum of twice as many is taken in parts, which round less.


class CpuTile(ABC):
    operands: Sequence[Buffer]
    flops: int
    may_repeat = False

    @abstractmethod
    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload: ...

    def kernel(self, b: Builder, dtype: DType, axes: Sequence[Var]) -> Kernel:
        """With no epilogue yet."""
        address = position(axes)
        return Kernel(tuple(axes), address, Expr("accumulator", dtype, data=address), (b.label,), self)

    def result(self, b: Builder, dtype: DType, axes: Sequence[Var]) -> View:
        return b.define(dtype, extents_of(axes), [self.kernel(b, dtype, axes)])


@dataclass(frozen=True)
class RegisterTile:
    dtype: DType
    rows: int
    vectors: int
    lanes: int

    @classmethod
    def choose(cls, target: Target, dtype: DType, rows: int, columns: int, depth: int) -> "RegisterTile":
        lanes, depth = target.lanes(dtype), typical(depth)
        # Where a length varies, no tile should be favoured for dividing it, and a narrow one wastes less.
        rows = ceil_div(typical(rows), _EVEN_ROWS) * _EVEN_ROWS if is_symbolic(rows) else rows
        columns = (2 if typical(columns) <= 6 * lanes else 4) * lanes if is_symbolic(columns) else columns
        candidates = [
            cls(dtype, height, width, lanes)
            for height in range(min(rows, _MOST_ROWS), 0, -1)
            for width in range(1, min(ceil_div(columns, lanes), _MOST_VECTORS) + 1)
            if (height + 1) * width < target.registers
        ]

        def cost(tile: RegisterTile) -> float:
            spills = depth * tile.columns * dtype.size > 0.6 * target.cache_bytes and rows > tile.rows
            return tile.cycles(rows, columns, depth) * (1.1 if spills else 1)

        return min(candidates, key=cost)

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def vector(self) -> Type:
        return type_of(self.dtype, self.lanes)

    def cycles(self, rows: int, columns: int, depth: int) -> float:
        """At two multiply-adds and two loads a cycle, with the panel coming from the second-level cache."""
        rows, columns, depth = map(typical, (rows, columns, depth))
        loads = (self.rows + self.vectors) / 2
        step = max(self.rows * self.vectors / 2, loads, _FMA_LATENCY, 2 * self.vectors) + loads / 8
        return ceil_div(rows, self.rows) * ceil_div(columns, self.columns) * (depth * step + 20)

    def pack(self, b: Builder, matrix: View, batch_rank: int) -> Buffer:
        """[*batch, *depth, n] as [*batch, panel, *depth, columns], with zeros after the last column."""
        *leading, n = matrix.shape
        if is_symbolic(n):  # What lies after the last column reaches no result, so it is left as it is.
            shape = [*leading[:batch_rank], ceil_div(n, self.columns), *leading[batch_rank:], self.columns]
            kernel = b.kernel(matrix)
            *i, j = indices_of(kernel.vars)
            address = flatten([*i[:batch_rank], j // self.columns, *i[batch_rank:], j % self.columns], shape)
            return b.partly_filled(self.dtype, math.prod(shape), replace(kernel, address=address))
        whole, rest = divmod(n, self.columns)

        def piece(panels: range, columns: range, part: View) -> tuple[list[Span], View]:
            into = [*map(span, leading[:batch_rank]), panels, *map(span, leading[batch_rank:]), columns]
            return into, part.reshape([*leading, len(panels), len(columns)]).move_axis(-2, batch_rank)

        last, tail = range(whole, ceil_div(n, self.columns)), range(n - rest, n)
        zeros = View.full([*leading, len(last) * (self.columns - rest)], 0, self.dtype)
        pieces = [
            piece(range(whole), range(self.columns), matrix.along(len(leading), range(n - rest))),
            piece(last, range(rest), matrix.along(len(leading), tail)),
            piece(last, range(rest, self.columns), zeros),
        ]
        shape = [*leading[:batch_rank], last.stop, *leading[batch_rank:], self.columns]
        return b.in_memory(b.assemble(shape, pieces))

    def multiply(
        self,
        code: Code,
        rows: Value,
        taps: tuple[Value, int],
        run: tuple[Int, int],
        panel: Value,
        out: Value,
        upcoming: Value | None,
    ) -> None:
        """out[r, c] = the sum over taps t and k < count of rows[r][taps[t] + k * step] * panel[t, k, c].

        `taps` is a table with its length, and `run` is (count, step). Meanwhile one cache line for
        each t and k is fetched from `upcoming` on, if that is given. A computed count must be small.
        """
        fetches, (count, _) = upcoming is not None, run
        is_long = not isinstance(count, Value) and not surely_below(taps[1] * count, 2 * TERMS_IN_A_PART)
        name = (
            f"tile_{self.vector.suffix}_{self.rows}x{self.vectors}{'_fetching' * fetches}{'_long' * is_long}"
        )
        code.module.share(name, lambda: self._body(code.module, fetches, is_long))
        code.call(VOID, name, rows, *taps, *run, panel, out, upcoming or panel)

    def _body(self, module: Module, fetches: bool, is_long: bool) -> Code:
        code = Code(module, VOID, (PTR, PTR, I64, I64, I64, PTR, PTR, PTR))
        row_table, taps, tap_count, count, step, first_panel, out, first_upcoming = code.params
        element, vector = type_of(self.dtype), self.vector
        rows = [code.load_at(PTR, row_table, r) for r in range(self.rows)]
        sums = [[Variable(code.constant(vector, 0)) for _ in range(self.vectors)] for _ in rows]
        totals = [total for row_sums in sums for total in row_sums]
        panel, upcoming = Variable(first_panel), Variable(first_upcoming)

        def add_terms(number: Value) -> None:
            with code.loop(0, number):
                right = [code.load_at(vector, panel.get(), v * self.lanes) for v in range(self.vectors)]
                for row, row_sums in zip(rows, sums, strict=True):
                    left = code.splat(code.load_at(element, row, at.get()), self.lanes)
                    for total, factor in zip(row_sums, right, strict=True):
                        total.set(code.fma(left, factor, total.get()))
                if fetches:
                    code.prefetch(upcoming.get())
                    upcoming.set(code.offset(upcoming.get(), element, LINE_BYTES // self.dtype.size))
                panel.set(code.offset(panel.get(), element, self.columns))
                at.set(at.get() + step)

        pending, has_parts = Variable(code.integer(0)), Variable(code.constant(BIT, 0))
        with code.loop(0, tap_count) as tap:
            at = Variable(code.load_at(I64, taps, tap))
            if not is_long:
                add_terms(count)
            else:
                with code.loop(0, (count + (TERMS_IN_A_PART - 1)) // TERMS_IN_A_PART) as part:
                    with code.when(pending.get() >= TERMS_IN_A_PART):
                        self.add_earlier_parts(totals, out, has_parts.get())
                        self.store_sums(totals, out)
                        for variable in (pending, *totals):
                            variable.set(code.like(variable.get(), 0))
                        has_parts.set(code.constant(BIT, 1))
                    add_terms(number := (count - part * TERMS_IN_A_PART).at_most(TERMS_IN_A_PART))
                    pending.set(pending.get() + number)
        if is_long:
            self.add_earlier_parts(totals, out, has_parts.get())
        self.store_sums(totals, out)
        code.finish()
        return code

    def add_earlier_parts(self, totals: Sequence[Variable], out: Value, has_parts: Value) -> None:
        code = out.code
        with code.when(has_parts):
            for k, total in enumerate(totals):
                earlier = code.load_at(self.vector, out, k * self.lanes)
                total.set(total.get() + earlier)

    def store_sums(self, totals: Sequence[Variable], out: Value) -> None:
        for k, total in enumerate(totals):
            out.code.store_at(total.get(), out, k * self.lanes)

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}"


class Epilogue:
    """Takes rows of a tile's results through the kernel's expression to their places."""

    def __init__(self, e: Emitter, out: Buffer, kernel: Kernel, dtype: DType, vectors: int = 1) -> None:
        """A row comes `vectors` at a time."""
        self._e, self._out, self._dtype = e, out, dtype
        together = self.side_by_side(e.target, kernel, dtype, vectors)
        self.lanes = Lanes.of(kernel.vars[-1], together * e.target.lanes(dtype))
        self._most = vectors // together
        self._kernel = loops.reindexed(kernel, kernel.vars, self.lanes.substitution)
        self._sums = [node for node in self._kernel.nodes if node.op == "accumulator"]
        self.cycles = kernel.work // e.target.lanes(dtype) // 2

    @staticmethod
    def side_by_side(target: Target, kernel: Kernel, dtype: DType, vectors: int) -> int:
        """How many of a row's vectors to take at once. Several hide the latency of a long expression."""
        if target.has_masks and sum(map(scalar.cost, kernel.nodes)) > _LONG_EPILOGUE:
            for count in (4, 3, 2):
                lanes = Lanes.of(kernel.vars[-1], count * target.lanes(dtype))
                if vectors % count == 0 and is_consecutive(kernel, lanes):
                    return count
        return 1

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
            for node in self._sums:
                e.bind(node, code.load_at(vector, sums, k * lanes.width))
            e.store(self._out, kernel.address, kernel.value)

        with e.scope(place), code.loop(0, stop) as k:
            e.across(lanes, first + k, lambda _: store(k))
