"""A micro-kernel multiplies a strip of a few rows by a panel of a few columns, with the sums in registers.

The right operand is always packed into panels, in whatever form the micro-kernel reads quickest. The
left one is read where it lies or, if the micro-kernel `packs_rows`, copied a strip at a time.

Its loop is a small function that all of a program's products share. The sums go through the
first-level cache to the epilogue, which keeps the code of each layer short.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from tailrace.compiler.cpu.codegen.emitter import Emitter
from tailrace.compiler.ir.index import ZERO
from tailrace.compiler.ir.kernels import Buffer
from tailrace.compiler.llvm.builder import BYTE, Code, Int, Type, Value, Variable, type_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import View
from tailrace.core.dtypes import DType
from tailrace.core.sizes import ceil_div

LINE_BYTES = 64
_MOST_TERMS = 800  # in a turn
_NEAR_BYTES = 4096

ProductShape: TypeAlias = tuple[int, int, int]  # a product's rows, columns and depth
Strip: TypeAlias = Any  # What `pack_strip` gives to `multiply`. For rows that are read in place, a RowTable.
Terms: TypeAlias = tuple[Int, Int] | None  # a range of the depth, or all of it
Locate: TypeAlias = Callable[[], "RowTable"]  # Emits the code that finds a strip.


class RowTable(NamedTuple):
    """Where a strip lies. Term k of tap t in row r is addresses[r][taps[t] + k * step], for k < run."""

    addresses: Value
    taps: Value
    tap_count: int
    run: Int  # If it is computed, it must be small.
    step: int


class Panels(NamedTuple):
    """A packed right operand."""

    buffer: Buffer
    number: int
    depth: int
    size: int  # of each, in elements

    def at(self, e: Emitter, number: Value) -> Value:
        return e.code.offset(e.address(self.buffer, ZERO), type_of(self.buffer.dtype), number * self.size)


class Prefetch(NamedTuple):
    """Memory to bring into the cache while multiplying."""

    address: Value
    step: Int = LINE_BYTES  # for each term. A shorter one fetches a line in several turns, at a gentler rate.

    def unless(self, condition: Value, other: "Prefetch") -> "Prefetch":
        code = condition.code
        address, step = (code.select(condition, code.integer(x), y) for x, y in zip(other, self, strict=True))
        return Prefetch(address, step)


@dataclass(frozen=True)
class MicroKernel(ABC):
    operand: DType  # of the packed elements. Rows that are read in place have the accumulator's type.
    accumulator: DType  # of the sums that it stores
    rows: int
    vectors: int
    lanes: int
    panels: int = 1  # It takes so many neighbours side by side, and stores their sums one after the other.

    group: ClassVar[int] = 1  # Terms are taken so many at a time.
    packs_rows: ClassVar[bool] = False

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def vector(self) -> Type:
        """Of sums."""
        return type_of(self.accumulator, self.lanes)

    def room_for_sums(self, code: Code) -> Value:
        return code.stack(type_of(self.accumulator), self.panels * self.rows * self.columns)

    def shortened(self, rows: int) -> Self:
        """One for fewer rows of the same operands."""
        return replace(self, rows=rows)

    def side_by_side(self, most: int) -> Self:
        """If its sums are too few to keep the processor busy, one that takes up to so many panels."""
        return self

    @abstractmethod
    def cycles(self, rows: int, columns: int, depth: int) -> float:
        """An estimate for a whole product."""

    @abstractmethod
    def pack(self, b: Builder, right: View, batch_rank: int = 0, planes: int = 1) -> Panels:
        """[*batch, *depth, n] as panels, numbered by batch, then by columns, then by plane.

        Planes are equal parts of the depth, each of them a product of its own.
        """

    def packed_row_length(self, depth: int) -> int:
        """The operands that a row takes up once it is packed."""
        return 0

    def turn_length(self, depth: int) -> int:
        """A long panel is taken in turns, which round less and keep what the strips share in the cache."""
        return ceil_div(depth, ceil_div(depth, _MOST_TERMS) * self.group) * self.group

    def pack_strip(
        self, e: Emitter, locate: Locate, panels: Panels, plane: Value, room: Value, is_new: Value
    ) -> Strip:
        """Rows are packed into `room` if they are new there. That may be where the first of them lies."""
        return locate()

    @abstractmethod
    def multiply(
        self, strip: Strip, panel: Value, sums: Value, prefetch: Prefetch | None = None, terms: Terms = None
    ) -> None:
        """Store the strip times the panel at `sums`, as [rows, columns].

        A packed strip may be taken in turns, each a range of `terms` as long as `turn_length` or up to the
        depth. `sums` holds what it has so far.
        """

    def prefetch_share(self, following: Value, terms: int, strip: Value, strips: Int) -> Prefetch:
        """One strip's part in fetching as many terms of the next panel.

        Each strip takes an equal part, so that the memory is never idle and never swamped.
        """
        code, term_bytes = strip.code, self.columns * self.operand.size
        step = ((code.integer(strips) + (term_bytes - 1)) // strips).at_most(LINE_BYTES)
        start = (strip * step).at_most(code.integer(term_bytes) - step) * terms
        return Prefetch(code.offset(following, BYTE, start), step)

    def prefetch_near(self, panel: Value, first_term: Value) -> Prefetch:
        """A lone strip reads the panels in one stream, and does best to run just ahead of itself."""
        term_bytes = self.columns * self.operand.size
        return Prefetch(panel.code.offset(panel, BYTE, first_term * term_bytes + _NEAR_BYTES), term_bytes)

    def _add_stored(self, totals: Sequence[Variable], sums: Value, has_any: Value) -> None:
        with sums.code.when(has_any):
            for k, total in enumerate(totals):
                earlier = sums.code.load_at(self.vector, sums, k * self.lanes)
                total.set(total.get() + earlier)

    def _store(self, totals: Sequence[Variable], sums: Value) -> None:
        for k, total in enumerate(totals):
            sums.code.store_at(total.get(), sums, k * self.lanes)

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}"
