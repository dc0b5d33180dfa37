"""The micro-kernel for any type and target: one multiply-add for each term, on rows read in place.

Its panels may have a narrower type than its sums, and are then widened as they are read.
"""

import itertools
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles.micro_kernels.interface import (
    MicroKernel,
    Panels,
    Prefetch,
    ProductShape,
    RowTable,
    Terms,
)
from tailrace.compiler.ir.index import flatten, indices_of
from tailrace.compiler.ir.kernels import Buffer
from tailrace.compiler.ir.narrow_types import narrowed
from tailrace.compiler.llvm import instructions
from tailrace.compiler.llvm.builder import BIT, BYTE, I64, PTR, Code, Int, Value, Variable, type_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import View
from tailrace.core.dtypes import DType
from tailrace.core.sizes import Span, ceil_div, is_symbolic, span, surely_below, typical

_MOST_ROWS = 8  # Each needs a general register.
_MOST_VECTORS = 8
_FMA_LATENCY = 4
_EVEN_ROWS = 24
_SUMS_SIDE_BY_SIDE, _MOST_STREAMS = 12, 4
TERMS_IN_A_PART = 512  # A sum of twice as many is taken in parts, which round less.


@dataclass(frozen=True)
class PlainKernel(MicroKernel):
    # Between the terms of a right operand that is not packed. Its panels are then columns of one matrix.
    stride: int | None = None

    spare_registers: ClassVar[int] = 1  # besides the sums and a row of the panel

    @classmethod
    def choose(cls, target: Target, dtype: DType, sizes: ProductShape) -> "PlainKernel":
        rows, columns, depth = sizes
        lanes, depth = target.lanes(dtype), typical(depth)
        # Where a length varies, no shape should be favoured for dividing it, and a narrow one wastes less.
        rows = ceil_div(typical(rows), _EVEN_ROWS) * _EVEN_ROWS if is_symbolic(rows) else rows
        columns = (2 if typical(columns) <= 6 * lanes else 4) * lanes if is_symbolic(columns) else columns
        candidates = [
            cls(dtype, dtype, height, width, lanes)
            for height in range(min(rows, _MOST_ROWS), 0, -1)
            for width in range(1, min(ceil_div(columns, lanes), _MOST_VECTORS) + 1)
            if (height + 1) * width + cls.spare_registers <= target.registers
        ]

        def cost(micro: PlainKernel) -> float:
            spills = depth * micro.columns * dtype.size > 0.6 * target.cache_bytes and rows > micro.rows
            return micro.cycles(rows, columns, depth) * (1.1 if spills else 1)

        return min(candidates, key=cost)

    def cycles(self, rows: int, columns: int, depth: int) -> float:
        """At two multiply-adds and two loads a cycle, with the panel coming from the second-level cache."""
        rows, columns, depth = map(typical, (rows, columns, depth))
        loads = (self.rows + self.vectors) / 2
        step = max(self.rows * self.vectors / 2, loads, _FMA_LATENCY, 2 * self.vectors) + loads / 8
        return ceil_div(rows, self.rows) * ceil_div(columns, self.columns) * (depth * step + 20)

    def side_by_side(self, most: int) -> Self:
        fitting = _SUMS_SIDE_BY_SIDE // (self.rows * self.vectors)
        # Two busy the processor as three would, and threads share the usual widths evenly in twos.
        fitting = 2 if fitting == 3 else fitting
        return replace(self, panels=max(min(fitting, most, _MOST_STREAMS), 1))

    def pack(self, b: Builder, right: View, batch_rank: int = 0, planes: int = 1) -> Panels:
        *batch, n = *right.shape[:batch_rank], right.shape[-1]
        number = math.prod(batch) * ceil_div(n, self.columns) * planes
        depth = math.prod(right.shape[batch_rank:-1]) // planes
        packed = View(self.operand, right.shape, lambda i: narrowed(right.at(i), self.operand))
        return Panels(self._by_panel(b, packed, batch_rank), number, depth, depth * self.columns)

    def _by_panel(self, b: Builder, matrix: View, batch_rank: int) -> Buffer:
        """[*batch, *depth, n] as [*batch, panel, *depth, columns], with zeros after the last column."""
        *leading, n = matrix.shape
        if is_symbolic(n):  # What lies after the last column reaches no result, so it is left as it is.
            shape = [*leading[:batch_rank], ceil_div(n, self.columns), *leading[batch_rank:], self.columns]
            kernel = b.kernel(matrix)
            *i, j = indices_of(kernel.vars)
            address = flatten([*i[:batch_rank], j // self.columns, *i[batch_rank:], j % self.columns], shape)
            return b.partly_filled(self.operand, math.prod(shape), replace(kernel, address=address))
        whole, rest = divmod(n, self.columns)

        def piece(panels: range, columns: range, part: View) -> tuple[list[Span], View]:
            into = [*map(span, leading[:batch_rank]), panels, *map(span, leading[batch_rank:]), columns]
            return into, part.reshape([*leading, len(panels), len(columns)]).move_axis(-2, batch_rank)

        last, tail = range(whole, ceil_div(n, self.columns)), range(n - rest, n)
        zeros = View.full([*leading, len(last) * (self.columns - rest)], 0, self.operand)
        pieces = [
            piece(range(whole), range(self.columns), matrix.along(len(leading), range(n - rest))),
            piece(last, range(rest), matrix.along(len(leading), tail)),
            piece(last, range(rest, self.columns), zeros),
        ]
        shape = [*leading[:batch_rank], last.stop, *leading[batch_rank:], self.columns]
        return b.in_memory(b.assemble(shape, pieces))

    def multiply(
        self,
        strip: RowTable,
        panel: Value,
        sums: Value,
        prefetch: Prefetch | None = None,
        terms: Terms = None,
    ) -> None:
        run, taps = strip.run, strip.tap_count
        is_long = not isinstance(run, Value) and not surely_below(taps * run, 2 * TERMS_IN_A_PART)
        is_long = is_long and self.accumulator.is_floating
        ahead = prefetch if self.panels == 1 else None  # Several streams fill the memory's queues as it is.
        shape = f"{self.vector.suffix}_{self.rows}x{self.vectors}x{self.panels}"
        shape += f"_by{self.stride}" if self.stride else ""
        name = f"{type(self).__name__}_{self.operand}_{shape}{'_fetching' * bool(ahead)}{'_long' * is_long}"
        body = partial(self._body, fetches=bool(ahead), is_long=is_long)
        upcoming, step = ahead or Prefetch(panel)
        panel.code.call_shared(name, body, *strip, panel, sums, upcoming, step)

    def _load_right(self, code: Code, panel: Value, index: int) -> Value:
        stored = code.load_at(type_of(self.operand, self.lanes), panel, index)
        return instructions.cast(code, stored, self.operand, self.accumulator)

    def _multiply_add(self, code: Code, left: Value, right: Value, total: Value) -> Value:
        return code.fma(left, right, total) if self.accumulator.is_floating else total + left * right

    def _body(self, code: Code, fetches: bool, is_long: bool) -> None:
        row_table, taps, tap_count, count, step, first_panel, out, first_upcoming, fetched = code.params
        element, vector = type_of(self.operand), self.vector
        rows = [code.load_at(PTR, row_table, r) for r in range(self.rows)]
        totals = [Variable(code.constant(vector, 0)) for _ in range(self.panels * self.rows * self.vectors)]
        firsts = range(self.columns, self.panels * self.columns, self.columns)
        starts: list[Int] = [0, *(first if self.stride else tap_count * count * first for first in firsts)]
        panel, upcoming = Variable(first_panel), Variable(first_upcoming)

        def left_term(row: Value) -> Value:
            return code.splat(code.load_at(type_of(self.accumulator), row, at.get()), self.lanes)

        def add(p: int, r: int, v: int, left: Value, right: Value) -> None:
            total = totals[(p * self.rows + r) * self.vectors + v]
            total.set(self._multiply_add(code, left, right, total.get()))

        def add_terms(number: Value) -> None:
            with code.loop(0, number):
                if self.panels == 1:
                    right = [self._load_right(code, panel.get(), v * self.lanes) for v in range(self.vectors)]
                    for r, row in enumerate(rows):
                        left = left_term(row)
                        for v, factor in enumerate(right):
                            add(0, r, v, left, factor)
                else:  # The rows are few, so it is they that stay in registers.
                    lefts = [*map(left_term, rows)]
                    for (p, start), v in itertools.product(enumerate(starts), range(self.vectors)):
                        factor = self._load_right(
                            code, code.offset(panel.get(), element, start), v * self.lanes
                        )
                        for r, left in enumerate(lefts):
                            add(p, r, v, left, factor)
                if fetches:
                    code.prefetch(upcoming.get())
                    upcoming.set(code.offset(upcoming.get(), BYTE, fetched))
                panel.set(code.offset(panel.get(), element, self.stride or self.columns))
                at.set(at.get() + step)

        pending, has_parts = Variable(code.integer(0)), Variable(code.constant(BIT, 0))
        with code.loop(0, tap_count) as tap:
            at = Variable(code.load_at(I64, taps, tap))
            if not is_long:
                add_terms(count)
            else:
                with code.loop(0, count.ceil_div(TERMS_IN_A_PART)) as part:
                    with code.when(pending.get() >= TERMS_IN_A_PART):
                        self._add_stored(totals, out, has_parts.get())
                        self._store(totals, out)
                        for variable in (pending, *totals):
                            variable.set(code.like(variable.get(), 0))
                        has_parts.set(code.constant(BIT, 1))
                    add_terms(number := (count - part * TERMS_IN_A_PART).at_most(TERMS_IN_A_PART))
                    pending.set(pending.get() + number)
        if is_long:
            self._add_stored(totals, out, has_parts.get())
        self._store(totals, out)
