"""Which elements of a buffer a kernel's rows touch, and which rows touch given elements.

Each question is answered twice: by a bound when compiling, and exactly by code that runs in a call.
"""

import math
from collections.abc import Sequence
from functools import reduce

from tailrace.compiler.ir.index import ZERO, Index, Var, extents_of
from tailrace.compiler.ir.scalar import Substitution
from tailrace.compiler.llvm.builder import Value
from tailrace.core.sizes import ceil_div, maximum, minimum, surely_below


class Footprint:
    """A row touches `width` elements from its start. Each row starts at least a `step` after the last."""

    def __init__(self, extents: Sequence[int], strides: Sequence[int], low: int, high: int) -> None:
        self._axes, self._low, self.width = list(zip(extents, strides, strict=True)), low, high - low + 1
        self.step = strides[-1] if strides else self.width
        # For each axis, how far the start moves when that axis advances and those within it begin again.
        self._jumps = [
            stride - sum((n - 1) * inner for n, inner in self._axes[k + 1 :])
            for k, stride in enumerate(strides)
        ]

    @classmethod
    def of(cls, rows: Sequence[Var], addresses: Sequence[Index]) -> "Footprint | None":
        """Unless the addresses stand still, or move unevenly, backwards or at different rates."""
        rows = [var for var in rows if var.extent != 1]
        rates = [[address.stride(var) for var in rows] for address in addresses]
        strides = [stride for stride in rates[0] if stride is not None]
        if len(strides) < len(rows) or 0 in strides or any(other != strides for other in rates):
            return None
        within = [*map(Substitution(dict.fromkeys(rows, ZERO)).index, addresses)]
        low, high = reduce(minimum, (x.low for x in within)), reduce(maximum, (x.high for x in within))
        found = cls(extents_of(rows), strides, low, high)
        return found if all(surely_below(-1, jump) for jump in found._jumps) else None

    @property
    def keeps_rows_apart(self) -> bool:
        return all(surely_below(self.width - 1, jump) for jump in self._jumps)

    def most_elements(self, rows: int) -> int:
        """From the first to the last that so many rows touch, wherever they begin."""
        total, extents = self.width + (rows - 1) * self.step, [n for n, _ in self._axes]
        for k, jump in enumerate(self._jumps[:-1]):
            if surely_below(jump, self.step + 1):
                continue
            total += ceil_div(rows - 1, maximum(math.prod(extents[k + 1 :]), 1)) * jump
        return total

    def most_rows(self, elements: int) -> int:
        """That touch a range of so many, if it keeps rows apart."""
        return elements // maximum(self.width, 1) + 2

    def start(self, row: Value) -> Value:
        code, total = row.code, row.code.integer(self._low)
        for extent, stride in reversed(self._axes[1:]):
            count = code.integer(extent).at_least(1)
            total, row = total + row % count * stride, row // count
        return total + row * self._axes[0][1] if self._axes else total

    def stop(self, row: Value) -> Value:
        return self.start(row) + self.width

    def rows_with(self, start: Value, stop: Value) -> tuple[Value, Value]:
        """The range of those that touch a range of elements, if it keeps rows apart."""
        return self._count_until(start - self.width), self._count_until(stop - 1)

    def _count_until(self, element: Value) -> Value:
        """How many rows start at or before it."""
        code, offset = element.code, element - self._low
        rest, row = offset.at_least(0), code.integer(0)
        for extent, stride in self._axes:
            digit = (rest // code.integer(stride).at_least(1)).at_most(extent - 1)
            rest, row = rest - digit * stride, row * extent + digit
        return code.select(offset >= 0, row + 1, 0)
