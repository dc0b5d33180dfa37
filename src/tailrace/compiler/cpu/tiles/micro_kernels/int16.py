"""The micro-kernel of precision="fast": floats rounded to block-scaled int16, and multiplied exactly.

The depth is cut into blocks, and each block of a row or a column has a scale of its own: see `int16_scaling`.
A word holds two terms, which one instruction multiplies and adds to a 32-bit sum. At a block's end the sums
become floats, take the two scales, and are added to those of the blocks before.

Where the processor has spare adders, two words of every three share one multiplication, as in `paired`.
In integers that is exact. Sums may wrap on the way, but the true one fits, so it is what remains.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from tailrace.compiler.cpu.codegen.emitter import Emitter
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles.micro_kernels.dot_products import add_pair_products
from tailrace.compiler.cpu.tiles.micro_kernels.int16_scaling import (
    ELEMENT_CYCLES,
    NOTES,
    WORDS_IN_A_LINE,
    Blocks,
    RoundedWeights,
    Rounding,
    each_chunk,
    lies_by_columns,
    round_rows,
    smoothing_factors,
    stored_smoothing,
)
from tailrace.compiler.cpu.tiles.micro_kernels.interface import (
    Locate,
    MicroKernel,
    Panels,
    Prefetch,
    ProductShape,
    Terms,
)
from tailrace.compiler.llvm.builder import BYTE, I32, Code, Type, Value, Variable
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import View
from tailrace.core.dtypes import float32, int16
from tailrace.core.sizes import ceil_div, is_symbolic, typical

_MOST_ROWS, _MOST_VECTORS = 8, 4
_SHORT_SUM = 80  # terms. It would gain little by pairs, and has better use for their bit.
_MOST_BLOCKS = 4  # in a turn
_LATENCY, _CYCLES_FOR_A_RUN = 4, 6
_CYCLES_FOR_THREE_WORDS = {False: 1.5, True: 1.07}  # of each sum, without and with pairs
_WORTH_ROUNDING = 0.85  # of the time in float32
_SHARE_FOR_A_MATRIX, _SLOWER_FROM_AFAR = 0.25, 1.7  # of the cache, and for rounding one that outgrows it
_PREFETCHES = 3  # for each group of terms


class _Rounded(NamedTuple):
    address: Value
    blocks: Blocks
    rows: int


@dataclass(frozen=True)
class Int16Kernel(MicroKernel):
    has_vnni: bool = False
    pairs: bool = False
    is_uneven: bool = False
    is_smoothed: bool = True  # The factors take too long to find for a right operand that changes.

    group: ClassVar[int] = 6
    packs_rows: ClassVar[bool] = True

    @classmethod
    def choose(cls, target: Target, sizes: ProductShape, is_weight: bool = True) -> "Int16Kernel":
        lanes, has_vnni = target.lanes(float32), target.has_byte_products
        is_short = is_weight and typical(sizes[2]) <= _SHORT_SUM
        pairs = has_vnni and target.has_spare_adders and not is_short
        # Besides the sums: a word or two of the panel and of a row, and what is made of them.
        words, spare = (2, 4) if pairs else (1, 1 if has_vnni else 2)
        candidates = [
            cls(int16, float32, rows, vectors, lanes, has_vnni=has_vnni, pairs=pairs, is_uneven=is_short)
            for rows in range(_MOST_ROWS, 0, -1)
            for vectors in range(1, _MOST_VECTORS + 1)
            if (rows + words) * vectors + spare <= target.registers
        ]
        return min(candidates, key=lambda micro: micro.cycles(*sizes))

    @classmethod
    def instead_of(
        cls, other: MicroKernel, target: Target, sizes: ProductShape, is_weight: bool = True, runs: int = 1
    ) -> "Int16Kernel | None":
        """The best shape, if it is clearly quicker. A row lies in so many runs."""
        if not target.gains_by_rounding or (is_weight and is_symbolic(*sizes[1:])):
            return None
        best = replace(cls.choose(target, sizes, is_weight), is_smoothed=is_weight)
        elements = 0 if is_weight else typical(sizes[1] * sizes[2])
        is_far = elements * float32.size > target.cache_bytes * _SHARE_FOR_A_MATRIX
        packing = elements * ELEMENT_CYCLES * (_SLOWER_FROM_AFAR if is_far else 1)
        packing += typical(sizes[0]) * (typical(runs) - 1) * _CYCLES_FOR_A_RUN
        return best if best.cycles(*sizes) + packing < _WORTH_ROUNDING * other.cycles(*sizes) else None

    @property
    def rounding(self) -> Rounding:
        return Rounding(self.lanes, self.has_vnni, self.pairs, self.is_uneven)

    def cycles(self, rows: int, columns: int, depth: int) -> float:
        rows, columns, depth = map(typical, (rows, columns, depth))
        blocks, sums = Blocks.of(depth), self.rows * self.vectors
        loads = 3 * (self.rows + self.vectors) / 2
        chain = _LATENCY * (2 if self.pairs else 3)
        step = max(sums * _CYCLES_FOR_THREE_WORDS[self.pairs], loads, chain, 6 * self.vectors) + loads / 8
        product = blocks.groups * step + 2 * sums + 25
        rounding = self.rows * (3 * ceil_div(blocks.length, self.lanes) + 8) + 100
        strip = blocks.number * (ceil_div(columns, self.columns) * product + rounding)
        return ceil_div(rows, self.rows) * strip

    def pack(self, b: Builder, right: View, batch_rank: int = 0, planes: int = 1) -> Panels:
        batch, (*depth, n) = math.prod(right.shape[:batch_rank]), right.shape[batch_rank:]
        matrices = right.reshape([batch * planes, math.prod(depth) // planes, n])
        if not lies_by_columns(matrices):
            matrices = b.stored(matrices)
        smoothing = smoothing_factors(b, matrices) if self.is_smoothed else None
        return RoundedWeights(b, self.rounding, self.vectors, matrices, smoothing, planes).panels

    def packed_row_length(self, depth: int) -> int:
        blocks = Blocks.of(depth)
        return 2 * blocks.number * blocks.row_words(self.lanes)

    def turn_length(self, depth: int) -> int:
        blocks = Blocks.of(depth)
        return ceil_div(blocks.number, ceil_div(blocks.number, _MOST_BLOCKS)) * blocks.length

    def pack_strip(
        self, e: Emitter, locate: Locate, panels: Panels, plane: Value, room: Value, is_new: Value
    ) -> _Rounded:
        blocks = Blocks.of(panels.depth)
        with e.code.when(is_new), e.scope():
            smoothing = stored_smoothing(e, panels, plane) if self.is_smoothed else None
            round_rows(self.rounding, self.rows, locate(), blocks, smoothing, room)
        return self.strip_at(room, panels.depth)

    def strip_at(self, room: Value, depth: int) -> _Rounded:
        """One that has been rounded already."""
        return _Rounded(room, Blocks.of(depth), self.rows)

    def multiply(
        self,
        strip: _Rounded,
        panel: Value,
        sums: Value,
        prefetch: Prefetch | None = None,
        terms: Terms = None,
    ) -> None:
        code, blocks, ahead = panel.code, strip.blocks, prefetch or Prefetch(panel, 0)
        start, stop = (code.integer(k).ceil_div(blocks.length) for k in terms or (0, blocks.depth))
        lengths = (
            strip.rows,
            strip.rows * blocks.row_words(self.lanes),
            blocks.groups,
            start,
            stop,
        )
        name = f"int16_{self.rows}x{self.vectors}{'_paired' * self.pairs}"
        code.call_shared(name, self._body, strip.address, panel, sums, *ahead, *lengths)

    def _body(self, code: Code) -> None:
        strip, panel, out, first_upcoming, fetched, height, block_words, groups, start, stop = code.params
        words, halves = self.vector.of("i32"), Type("i16", 2 * self.lanes)
        upcoming, step = Variable(first_upcoming), fetched * (self.group // _PREFETCHES)
        weights = Variable(code.offset(panel, I32, start * (groups * 3 + NOTES) * self.columns))

        def left(source: Value, k: int, type: Type = halves) -> Value:
            return code.reinterpret(code.splat(code.load_at(I32, source, k), self.lanes), type)

        def right(k: int, type: Type = halves) -> list[Value]:
            starts = range(k * self.columns, (k + 1) * self.columns, self.lanes)
            return [code.load(type, code.offset(weights.get(), I32, at)) for at in starts]

        def advance(count: int) -> None:
            weights.set(code.offset(weights.get(), I32, count * self.columns))

        def add(total: Variable, a: Value, b: Value) -> None:
            total.set(add_pair_products(total.get(), a, b, self.has_vnni))

        def word(third: int) -> Value:
            return code.offset(chunk, I32, self.rounding.word(self.lanes, lane, third))

        def plain_word(third: int) -> None:
            factors, source = right(third), word(third)
            for r, row_sums in enumerate(sums):
                a = left(source, 3 * r * self.lanes)
                for total, factor in zip(row_sums, factors, strict=True):
                    add(total, a, factor)
                    if not self.has_vnni:  # Else LLVM regroups the additions, and runs out of registers.
                        code.keep_alive(total.get())

        def paired_words() -> None:
            firsts, seconds, sources = right(0), right(1), (word(0), word(1))
            for r, row_sums in enumerate(sums):
                a1, a2 = (left(source, 3 * r * self.lanes) for source in sources)
                for total, b1, b2 in zip(row_sums, firsts, seconds, strict=True):
                    factors = a1 + b2, a2 + b1
                    add(total, *factors)
                    code.keep_alive(*factors)

        with code.loop(start, stop) as block:
            notes = code.offset(strip, I32, block * block_words)
            sums = [
                [Variable(code.constant(words, 0)) for _ in range(self.vectors)] for _ in range(self.rows)
            ]
            for r, row_sums in enumerate(sums) if self.pairs else ():
                of_row = left(notes, NOTES * r, words)
                for total, of_column in zip(row_sums, right(0, words), strict=True):
                    total.set(of_row + of_column)
            advance(1)
            with each_chunk(groups, self.lanes) as (first, run):
                chunk = code.offset(notes, I32, first * height * 3 + WORDS_IN_A_LINE)
                with code.loop(0, run) as lane:
                    if self.pairs:
                        paired_words()
                    for third in range(2 if self.pairs else 0, 3):
                        plain_word(third)
                    for _ in range(_PREFETCHES):
                        code.prefetch(upcoming.get())
                        upcoming.set(code.offset(upcoming.get(), BYTE, step))
                    advance(3)
            for adds in (False, True):
                with code.when(block > 0 if adds else block.equals(0)):
                    scales = right(0, self.vector)
                    for r, row_sums in enumerate(sums):
                        of_row = left(notes, NOTES * r + 1, self.vector)
                        for v, (total, scale) in enumerate(zip(row_sums, scales, strict=True)):
                            place = code.offset(out, I32, r * self.columns + v * self.lanes)
                            x = code.convert("sitofp", total.get(), "float") * scale
                            x = code.fma(x, of_row, code.load(self.vector, place)) if adds else x * of_row
                            code.store(x, place)
            advance(1)

    def __str__(self) -> str:
        return f"int16 {super().__str__()}"
