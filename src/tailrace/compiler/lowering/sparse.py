"""Sparse tensors and segments. The ops' own routines find where each value goes, and kernels move it."""

import math
from collections.abc import Callable
from typing import Any

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO
from tailrace.compiler.ir.routine_call import Scratch, Share
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.gathering import gather, gather_unchecked
from tailrace.compiler.lowering.routines import blank, call, filled
from tailrace.compiler.lowering.rules import gives_plain_tensors, lowers, new_lengths, result_shape
from tailrace.compiler.lowering.scattering import combine_by_id, measure_reach, placed
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.dtypes import int64
from tailrace.core.expr import Expr
from tailrace.core.sizes import maximum, span
from tailrace.graph.nodes import Node
from tailrace.ops.math import distinct
from tailrace.ops.math.segment_sums import sum_segments
from tailrace.ops.sparse import entries

_DIVISORS: dict[str, Callable[[Expr], Expr] | None] = {
    "Sum": None,
    "Mean": lambda count: count,
    "SqrtN": lambda count: expr.call("sqrt", count),
}
_CYCLES_FOR_A_ROW = 12  # of a segment's sum, besides its elements
_SORTED_COMBINERS = {"SegmentMax": "max", "SegmentMin": "min", "SegmentProd": "mul"}
_LOOKUPS = {f"SparseSegment{kind}{suffix}": kind for kind in _DIVISORS for suffix in ("", "WithNumSegments")}


@lowers("SparseToDense", lengths=("output_shape",), when=gives_plain_tensors, moves=True, takes_empty=True)
def to_dense(b: Builder, node: Node, indices: View, shape: View, values: View, default: View) -> View:
    base, (count, *_) = default.broadcast(result_shape(node)), indices.shape or (1,)
    positions = blank(b, int64, count)
    b.require_that(call(b, entries.locate, indices, shape, node.attrs["validate_indices"], positions))
    return placed(b, base.reshape([base.size]), values.broadcast([count]), positions).reshape(base.shape)


@lowers("SparseReshape", takes_empty=True)
def reshape(b: Builder, node: Node, indices: View, old: View, new: View) -> list[View]:
    count, rank = result_shape(node)
    moved, shape = blank(b, int64, count * rank), blank(b, int64, rank)
    b.require_that(call(b, entries.reshape, indices, count, old, new, moved, shape))
    return [View.of(moved, [count, rank]), View.of(shape, [rank])]


def _filled_shapes(node: Node, new: Callable[[], Any]) -> list[Any]:
    indices, _, *others = new_lengths(node, new)
    return [indices, indices[:1], *others]


@lowers(
    "SparseFillEmptyRows", when=gives_plain_tensors, measures=_filled_shapes, moves=True, takes_empty=True
)
def fill_empty_rows(b: Builder, node: Node, indices: View, values: View, shape: View, default: View) -> Any:
    (total, rank), _, (height,), (count,) = (result_shape(node, slot) for slot in range(4))
    b.require(shape.shape, lambda i: shape.at(i) >= 0)
    b.measure(height, shape.at([ZERO]))
    indices, starts, is_empty = b.stored(indices), filled(b, int64, height), blank(b, dtypes.bool_, height)
    b.measure(total, call(b, entries.count_filled, indices, rank, starts, is_empty))
    moved, slots = blank(b, int64, total * rank), blank(b, int64, count)
    call(b, entries.fill_rows, moved, indices, rank, starts, is_empty, slots)
    values = placed(b, default.broadcast([total]), values, slots)
    return View.of(moved, [total, rank]), values, View.of(is_empty, [height]), View.of(slots, [count])


def _distinct_shapes(node: Node, new: Callable[[], Any]) -> list[Any]:
    return [found := (new(),), node.statics[1].shape, found][: len(node.statics)]


def _keys(x: View) -> View:
    """As in `distinct`."""

    def key(i: Indices) -> Expr:
        value = expr.cast(x.at(i), dtypes.float64)
        bits = expr.select(expr.equal(value, 0), 0, expr.bitcast(value, int64))
        return expr.select(expr.equal(value, value), bits, scalar.index_value(i[0]) + distinct.QUIET_NAN)

    return View(int64, x.shape, key) if x.dtype.is_floating else x


@lowers("Unique", "UniqueWithCounts", when=gives_plain_tensors, measures=_distinct_shapes, takes_empty=True)
def unique(b: Builder, node: Node, x: View) -> list[View]:
    (count,), index_type, x = result_shape(node), node.dtypes[1], b.stored(x)
    table = filled(b, int64, distinct.table_size(x.size))
    numbers, firsts = blank(b, int64, x.size), blank(b, int64, x.size)
    b.measure(count, call(b, distinct.number_keys, _keys(x), 0, table, numbers, firsts))
    values = gather_unchecked(b, x, View.of(firsts, x.shape).along(0, span(count)), 0)
    found = [values, View.of(numbers, x.shape).cast(index_type)]
    if node.dtypes[2:]:
        zeros, ones = View.full([count], 0, index_type), View.full(x.shape, 1, index_type)
        found.append(combine_by_id(b, zeros, ones, found[1], "add"))
    return found


@lowers("SparseTensorDenseMatMul", lengths=("a_shape",), when=gives_plain_tensors, takes_empty=True)
def multiply(b: Builder, node: Node, indices: View, values: View, _: View, table: View) -> View:
    table = b.stored(table.transpose([1, 0]) if node.attrs["adjoint_b"] else table)
    flipped, shape = int(node.attrs["adjoint_a"]), result_shape(node)
    targets, sources = (indices.take(1, ZERO + k) for k in (flipped, 1 - flipped))
    b.require_below(targets, shape[0])
    rows = gather(b, table, sources, 0)
    terms = View(rows.dtype, rows.shape, lambda i: values.at(i[:1]) * rows.at(i))
    return combine_by_id(b, View.full(shape, 0, rows.dtype), terms, targets, "add")


@lowers(*_SORTED_COMBINERS, when=gives_plain_tensors, measures=new_lengths, takes_empty=True)
def combine_in_order(b: Builder, node: Node, data: View, ids: View) -> View:
    combiner, shape, ids = _SORTED_COMBINERS[node.op_name], result_shape(node), b.stored(ids)
    measure_reach(b, shape[0], ids)
    b.require_below(ids, shape[0])
    b.require([maximum(ids.size - 1, 0)], lambda i: ids.at(i) <= ids.at([i[0] + 1]))
    found = combine_by_id(b, View.holding(scalar.neutral(combiner, data.dtype), shape), data, ids, combiner)
    if combiner == "mul":
        return found
    has_rows = combine_by_id(
        b, View.full(shape[:1], 0, int64), View.full(ids.shape, 1, int64), ids, "replace"
    )
    return b.compute(data.dtype, shape, lambda i: expr.select(has_rows.at(i[:1]) > 0, found.at(i), 0))


def _sums_floats(node: Node) -> bool:
    return node.dtypes[0].is_floating


def _segment_sums(b: Builder, node: Node, kind: str, data: View, rows: Any, ids: View) -> View:
    (count, *row), ids = result_shape(node), b.stored(ids)
    if not node.op_name.endswith("WithNumSegments"):
        measure_reach(b, count, ids)
    width = math.prod(row)
    sums, counts = filled(b, data.dtype, count * width), filled(b, int64, count)
    wide, share = Scratch(width, dtypes.float64), Share(ids.size, ids.size * (_CYCLES_FOR_A_ROW + width // 4))
    call(b, sum_segments[data.dtype.numpy], ids, rows, data, data.shape[0], sums, counts, wide, share)
    result = View.of(sums, [count, *row])
    if (divisor := _DIVISORS[kind]) is None:
        return result

    def element(i: Indices) -> Expr:
        return result.at(i) / divisor(expr.cast(expr.maximum(scalar.load(counts, i[0]), 1), data.dtype))

    return b.compute(data.dtype, result.shape, element)


_LOOKUP: dict[str, Any] = {"when": _sums_floats, "measures": new_lengths, "takes_empty": True}


@lowers(*(f"SparseSegment{kind}" for kind in _DIVISORS), **_LOOKUP)
@lowers(*(f"SparseSegment{kind}WithNumSegments" for kind in _DIVISORS), lengths=("num_segments",), **_LOOKUP)
def sum_looked_up(b: Builder, node: Node, data: View, indices: View, ids: View, *_: View) -> View:
    return _segment_sums(b, node, _LOOKUPS[node.op_name], data, indices, ids)


@lowers("SegmentSum", "SegmentMean", when=_sums_floats, measures=new_lengths, takes_empty=True)
def sum_in_order(b: Builder, node: Node, data: View, ids: View) -> View:
    return _segment_sums(b, node, node.op_name.removeprefix("Segment"), data, (), ids)
