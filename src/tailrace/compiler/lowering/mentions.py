"""A few rows of a large tensor, held aside so that changing them does not cost a pass over the rest.

To find a row, a table with a place for every row of the variable gives the position that mentions it.
The table is never cleared: an entry counts only if the row at that position is indeed this one
(Briggs and Torczon's sparse set).
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Index, flatten, indices_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.gathering import points
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.expr import Expr


class Mentions:
    """The rows that an update names, in order. All mentions of one row share the slot of the last."""

    def __init__(self, b: Builder, coordinates: View, shape: Sequence[int]) -> None:
        self.count, self._depth = coordinates.shape
        self._shape, self.row = shape, shape[self._depth :]
        self._place = points(b, coordinates, shape)
        self._numbers = b.snapshot(View(dtypes.int64, (self.count,), lambda i: self._number(self._place(i))))
        note = b.kernel(View(dtypes.int32, (self.count,), _position))
        address = flatten(self._place(indices_of(note.vars)), shape[: self._depth])
        size = math.prod(shape[: self._depth])
        table = b.partly_filled(dtypes.int32, size, replace(note, address=address, combiner="replace"))
        self._last = View.of(table, shape[: self._depth])
        self.slots = b.snapshot(View(dtypes.int32, (self.count,), lambda i: self._last.at(self._place(i))))

    def _number(self, i: Indices) -> Expr:
        return scalar.index_value(flatten(i[: self._depth], self._shape[: self._depth]))

    def slot(self, mention: Index) -> Index:
        return scalar.clamped(self.slots.at([mention]), self.count)

    def rows_of(self, variable: View) -> View:
        return variable.remap([self.count, *self.row], self._place)

    def patched(self, variable: View, rows: View) -> View:
        def element(i: Indices) -> Expr:
            slot = scalar.clamped(self._last.at(i[: self._depth]), self.count)
            is_changed = expr.equal(self._numbers.at([slot]), self._number(i))
            return expr.select(is_changed, rows.at([slot, *i[self._depth :]]), variable.at(i))

        return View(variable.dtype, variable.shape, element, layers=variable.layers + 1)


def _position(i: Indices) -> Expr:
    return expr.cast(scalar.index_value(i[0]), dtypes.int32)
