"""Ops that rank values: the largest few of each row, and places among boundaries."""

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from tailrace.compiler.ir import scalar
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.elementwise import pointwise
from tailrace.compiler.lowering.gathering import gather_unchecked
from tailrace.compiler.lowering.rules import Gain, lowers, result_shape
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.expr import Expr
from tailrace.core.sizes import assume, is_symbolic, minimum
from tailrace.graph.nodes import Node

_LONGEST_ROW = 2**31 - 256  # Positions are int32, also in the lanes past the end.
_LONGEST_SEARCH = 2**30 - 1  # A step of the search may reach as far again.
_FEW_BOUNDARIES = 192  # Comparing with each of these beats a search, which gathers.
_USUAL_BITS = 18  # of a length that varies. A longer one needs a program of its own.


def _can_number(node: Node, most: int = _LONGEST_ROW) -> bool:
    return ((node.inputs[0].static.shape or (0,))[-1] or 0) <= most


@lowers("TopK", fits=_can_number, gain=Gain.WHEN_LARGE, takes_empty=True)
@lowers("TopKV2", lengths=("k",), fits=_can_number, gain=Gain.WHEN_LARGE, takes_empty=True)
def top_k(b: Builder, node: Node, x: View, *_: View) -> list[View]:
    shape = result_shape(node)
    if 0 in shape or x.shape[-1] == 1:
        return [x.remap(shape, lambda i: i), View.full(shape, 0, node.dtypes[1])]
    rows = b.stored(x.reshape([math.prod(shape[:-1]), x.shape[-1]]))
    places = b.tiles.top_k(b, rows, shape[-1])
    values = b.stored(gather_unchecked(b, rows, places, 1, batch_dims=1))
    return [
        values.reshape(shape),
        pointwise(b, lambda k: expr.cast(k, node.dtypes[1]), places).reshape(shape),
    ]


@lowers("InTopK", "InTopKV2", fits=_can_number)
def in_top_k(b: Builder, node: Node, predictions: View, targets: View, *given: View) -> View:
    if not predictions.size:
        return View.full(targets.shape, False, dtypes.bool_)
    k = expr.cast(given[0].item(), dtypes.int64) if given else expr.constant(node.attrs["k"], dtypes.int64)
    classes, none = predictions.shape[1], expr.constant(0, dtypes.int32)

    def is_in(i: Indices) -> Expr:
        row, target = predictions.take(0, i[0]), expr.cast(targets.at(i), dtypes.int64)
        chosen = row.at([scalar.clamped(target, classes)])
        ahead = scalar.reduce(
            "add", none.dtype, classes, lambda c: expr.select(row.at([c]) <= chosen, none, 1)
        )
        is_finite = scalar.reduce("and", dtypes.bool_, classes, lambda c: abs(row.at([c])) < math.inf)
        return (target >= 0) & (target < classes) & is_finite & (expr.cast(ahead, dtypes.int64) < k)

    return b.compute(dtypes.bool_, targets.shape, is_in)


def upper_bound(rising: View, value: Expr, precedes: Callable[[Expr, Expr], Expr] = operator.lt) -> Expr:
    """How many of a vector's elements the value does not precede, by a binary search."""
    (length,), found = rising.shape, expr.constant(0, dtypes.int32)
    bits = _USUAL_BITS if is_symbolic(length) else 0
    while length >= 1 << bits:
        bits += 1
    for step in (1 << bit for bit in reversed(range(bits))):
        further = expr.minimum(found + step, length)
        found = expr.select(precedes(value, rising.at([scalar.clamped(further - 1, length)])), found, further)
    return found


@lowers("UpperBound", "LowerBound", fits=partial(_can_number, most=_LONGEST_SEARCH), takes_empty=True)
def search_sorted(b: Builder, node: Node, haystack: View, needles: View) -> View:
    if not haystack.size:
        return View.full(needles.shape, 0, node.dtypes[0])
    assume(haystack.shape[1] - minimum(needles.size, 1))
    haystack = b.stored(haystack)

    def precedes(value: Expr, element: Expr) -> Expr:
        return value < element if node.op_name == "UpperBound" else expr.equal(element < value, False)

    def place(i: Indices) -> Expr:
        return expr.cast(upper_bound(haystack.take(0, i[0]), needles.at(i), precedes), node.dtypes[0])

    return b.compute(node.dtypes[0], needles.shape, place)


def _boundaries_rise(node: Node) -> bool:
    edges = np.array(node.attrs["boundaries"], np.float32)
    return bool((edges[:-1] <= edges[1:]).all())


@lowers("Bucketize", when=_boundaries_rise, gain=Gain.WHEN_LARGE, takes_empty=True)
def bucketize(b: Builder, node: Node, x: View) -> View:
    compared = dtypes.float64 if x.dtype is dtypes.float64 else dtypes.float32
    edges = np.array(node.attrs["boundaries"], np.float32).astype(compared.numpy)
    table, none = b.literal(edges), expr.constant(0, dtypes.int32)

    def count(value: Expr) -> Expr:
        return scalar.reduce(
            "add", none.dtype, len(edges), lambda k: expr.select(value < scalar.load(table, k), none, 1)
        )

    def search(value: Expr) -> Expr:
        return upper_bound(View.of(table, edges.shape), value)

    locate = count if len(edges) <= _FEW_BOUNDARIES else search
    return b.compute(dtypes.int32, x.shape, lambda i: locate(expr.cast(x.at(i), compared)))
