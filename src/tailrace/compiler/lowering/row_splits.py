"""Vectors that say where each row of a ragged or sparse tensor starts."""

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import View
from tailrace.core import expr
from tailrace.core.dtypes import int64
from tailrace.core.sizes import assume


def require_splits(b: Builder, splits: View, total: int) -> None:
    """They must rise from 0 to the total."""
    assume(splits.size - 1)
    first, last = (expr.cast(splits.at([ZERO + k]), int64) for k in (0, splits.size - 1))
    b.require_that(expr.equal(first, 0) & expr.equal(last, expr.constant(total, int64)))
    b.require([splits.size - 1], lambda i: splits.at(i) <= splits.at([i[0] + 1]))


def multiples(step: int, count: int) -> View:
    factor = expr.constant(step, int64)
    return View(int64, (count,), lambda i: expr.cast(scalar.index_value(i[0]), int64) * factor)
