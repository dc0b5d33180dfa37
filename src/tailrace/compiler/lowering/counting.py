"""Count values into bins, in one row or in several."""

import math

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.gathering import points
from tailrace.compiler.lowering.routines import blank, call
from tailrace.compiler.lowering.row_splits import multiples, require_splits
from tailrace.compiler.lowering.rules import integers, lowers, result_shape
from tailrace.compiler.lowering.scattering import combine_by_id
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import expr
from tailrace.core.dtypes import int32, int64
from tailrace.core.sizes import assume, assume_equal, is_symbolic, span
from tailrace.graph.nodes import Node
from tailrace.ops.ragged import row_loops


def _may_have_a_weight_for_each(node: Node, position: int = 0) -> bool:
    """The values are the input at this position. No weights at all stand for ones."""
    values, weights = (node.inputs[k].static.shape or () for k in (position, -1))
    pairs = zip(values, weights, strict=False)
    return 0 in weights or (
        len(values) == len(weights) and all(a == b or is_symbolic(a, b) for a, b in pairs)
    )


def _count(b: Builder, node: Node, values: View, weights: View, rows: View | None = None) -> View:
    """`rows` has each value's row, which must be in range."""
    shape, dtype = result_shape(node), weights.dtype
    width, total, flat = shape[-1], math.prod(shape), b.stored(values.reshape([values.size]))
    b.require(flat.shape, lambda i: flat.at(i) >= 0)
    has_weights = is_symbolic(weights.size) or weights.size > 0
    for lengths in zip(values.shape, weights.shape, strict=True) if has_weights else ():
        assume_equal(*lengths)

    def slot(i: Indices) -> expr.Expr:
        value, limit = expr.cast(flat.at(i), int64), expr.constant(width, int64)
        within = value if rows is None else rows.at(i) * limit + value
        return expr.select(value < limit, within, expr.constant(total, int64))  # A spare bin takes the rest.

    if node.attrs.get("binary_output"):
        terms, combiner = View.full(flat.shape, 1, dtype), "replace"
    elif has_weights:
        terms, combiner = View(dtype, values.shape, weights.at).reshape(flat.shape), "add"
    else:
        assume(int32.max - flat.size)
        terms, combiner = View.full(flat.shape, 1, int32), "add"
    bins = combine_by_id(
        b, View.full([total + 1], 0, terms.dtype), terms, View(int64, flat.shape, slot), combiner
    )
    return bins.along(0, span(total)).reshape(shape).cast(dtype)


@lowers("Bincount", "DenseBincount", lengths=("size",), fits=_may_have_a_weight_for_each, takes_empty=True)
def count_dense(b: Builder, node: Node, values: View, _: View, weights: View) -> View:
    rows = View(int64, values.shape, lambda i: expr.cast(scalar.index_value(i[0]), int64))
    return _count(b, node, values, weights, rows.reshape([rows.size]) if result_shape(node)[1:] else None)


def _has_weights_for_second_input(node: Node) -> bool:
    return _may_have_a_weight_for_each(node, 1)


@lowers("RaggedBincount", lengths=("size",), fits=_has_weights_for_second_input, takes_empty=True)
def count_ragged(b: Builder, node: Node, splits: View, values: View, _: View, weights: View) -> View:
    height, rows = result_shape(node)[0], blank(b, int64, values.size)
    assume(height)
    require_splits(b, splits := b.stored(splits), values.size)
    call(b, row_loops.fill_ranges[int64.numpy], rows, splits, multiples(1, height), multiples(0, height))
    return _count(b, node, values, weights, View.of(rows, [values.size]))


@lowers(
    "SparseBincount", lengths=("dense_shape", "size"), fits=_has_weights_for_second_input, takes_empty=True
)
def count_sparse(b: Builder, node: Node, indices: View, values: View, *others: View) -> View:
    points(b, indices, integers(node, 2))  # It checks them.
    return _count(b, node, values, others[-1], indices.take(1, ZERO) if result_shape(node)[1:] else None)
