"""Reductions and running totals along axes."""

import itertools
import math
from collections.abc import Callable, Sequence

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Index
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.elementwise import pointwise
from tailrace.compiler.lowering.joining import concatenate
from tailrace.compiler.lowering.rules import (
    Gain,
    integers,
    lowers,
    result_shape,
)
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.dtypes import DType
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div, is_multiple, is_symbolic, maximum, minimum, span, typical
from tailrace.graph.nodes import Node
from tailrace.ops.common.operands import distinct_axes

# Long axes are reduced in blocks, which threads can share and which keep rounding error small.
_BLOCK = 1024
_COMBINERS = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min", "All": "and", "Any": "or"}


def over_window(combiner: str, dtype: DType, size: Sequence[int], term: Callable[[Indices], Expr]) -> Expr:
    """Combine a term for each tap of a window."""

    def over(tap: list[Index]) -> Expr:
        if len(tap) == len(size):
            return term(tap)
        return scalar.reduce(combiner, dtype, size[len(tap)], lambda k: over([*tap, k]))

    return over([])


def reduce_axis(b: Builder, combiner: str, x: View, axis: int) -> View:
    """The axis is kept, with length 1."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if typical(length) > 2 * _BLOCK:
        block = next((n for n in range(_BLOCK, _BLOCK // 8, -16) if is_multiple(length, n)), _BLOCK)
        if is_symbolic(length) and not is_multiple(length, block):
            return reduce_axis(b, combiner, _overlapping_blocks(b, combiner, x, axis), axis)
        whole = length if is_multiple(length, block) else (length - 1) // block * block
        blocks = x.along(axis, span(whole)).reshape([*before, whole // block, block, *after])
        parts = [reduce_axis(b, combiner, blocks, axis + 1).reshape([*before, whole // block, *after])]
        if whole != length:
            parts.append(reduce_axis(b, combiner, x.along(axis, span(whole, length)), axis))
        return reduce_axis(b, combiner, concatenate(b, parts, axis), axis)

    def element(i: Indices) -> Expr:
        return scalar.reduce(combiner, x.dtype, length, lambda k: x.at([*i[:axis], k, *i[axis + 1 :]]))

    return b.compute(x.dtype, [*before, 1, *after], element)


def _overlapping_blocks(b: Builder, combiner: str, x: View, axis: int) -> View:
    """Each block reduced, for any length. The last one ends with the axis, and skips what it shares."""
    length = x.shape[axis]
    block = maximum(minimum(length, _BLOCK), 1)

    def element(i: Indices) -> Expr:
        own = scalar.index_value(i[axis] * _BLOCK)
        start = scalar.clamped(own, length - block + 1)
        shared = expr.cast(own - scalar.index_value(start), dtypes.int32)

        def term(k: Index) -> Expr:
            is_shared = expr.cast(scalar.index_value(k), dtypes.int32) < shared
            value = x.at([*i[:axis], start + k, *i[axis + 1 :]])
            return expr.select(is_shared, scalar.neutral(combiner, x.dtype), value)

        return scalar.reduce(combiner, x.dtype, block, term)

    return b.compute(x.dtype, [*x.shape[:axis], ceil_div(length, _BLOCK), *x.shape[axis + 1 :]], element)


def reduce_axes(b: Builder, combiner: str, x: View, axes: Sequence[int]) -> View:
    """The axes are kept, with length 1. Neighbouring ones are reduced as one."""
    kept = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    real = [(axis in axes, n) for axis, n in enumerate(x.shape) if n != 1]
    runs = [
        (reduced, math.prod(n for _, n in run)) for reduced, run in itertools.groupby(real, lambda a: a[0])
    ]
    x = x.reshape([n for _, n in runs])
    for axis in reversed(range(len(runs))):
        x = reduce_axis(b, combiner, x, axis) if runs[axis][0] else x
    return x.reshape(kept)


@lowers(*_COMBINERS, constants=("reduction_indices",), gain=Gain.WHEN_LARGE, takes_empty=True)
def reduction(b: Builder, node: Node, x: View, _: View) -> View:
    axes = distinct_axes(integers(node, 1), x.rank)
    return reduce_axes(b, _COMBINERS[node.op_name], x, axes).reshape(result_shape(node))


@lowers(
    "Mean",
    constants=("reduction_indices",),
    when=lambda node: node.dtypes[0].is_floating,
    gain=Gain.WHEN_LARGE,
    takes_empty=True,
)
def mean(b: Builder, node: Node, x: View, _: View) -> View:
    return average(b, x, distinct_axes(integers(node, 1), x.rank)).reshape(result_shape(node))


def average(b: Builder, x: View, axes: Sequence[int]) -> View:
    count = math.prod(x.shape[axis] for axis in axes)
    return pointwise(b, lambda total: total / count, reduce_axes(b, "add", x, axes))


@lowers("L2Loss", gain=Gain.WHEN_LARGE, takes_empty=True)
def l2_loss(b: Builder, node: Node, x: View) -> View:
    squares = reduce_axes(b, "add", pointwise(b, lambda v: v * v, x), range(x.rank))
    return pointwise(b, lambda total: total / 2, squares).reshape(())


@lowers(
    "EuclideanNorm",
    constants=("reduction_indices",),
    when=lambda node: node.dtypes[0].is_floating,
    gain=Gain.WHEN_LARGE,
    takes_empty=True,
)
def euclidean_norm(b: Builder, node: Node, x: View, _: View) -> View:
    squares = reduce_axes(
        b, "add", pointwise(b, lambda v: v * v, x), distinct_axes(integers(node, 1), x.rank)
    )
    return pointwise(b, lambda total: expr.call("sqrt", total), squares).reshape(result_shape(node))


@lowers("Cumsum", "Cumprod", constants=("axis",), gain=Gain.WHEN_LARGE, keeps_halves=True, takes_empty=True)
def scan(b: Builder, node: Node, x: View, _: View) -> View:
    axis, combiner = integers(node, 1)[0] % x.rank, "add" if node.op_name == "Cumsum" else "mul"
    exclusive, reverse = node.attrs["exclusive"], node.attrs["reverse"]
    if not x.size or x.shape[axis] == 1:
        return View.holding(scalar.neutral(combiner, x.dtype), x.shape) if exclusive else x
    runs = x.reshape([math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])])
    return b.tiles.scan(b, runs, combiner, exclusive=exclusive, reverse=reverse).reshape(x.shape)


@lowers(
    "ArgMax",
    "ArgMin",
    constants=("dimension",),
    when=lambda node: not node.inputs[0].dtype.is_bool,
    gain=Gain.WHEN_LARGE,
)
def arg_extreme(b: Builder, node: Node, x: View, _: View) -> View:
    """The first position that holds the extreme value. Rows with NaN are left to the interpreter."""
    axis = integers(node, 1)[0] % x.rank
    best = reduce_axes(b, "max" if node.op_name == "ArgMax" else "min", x, [axis])
    if x.dtype.is_floating:
        worst = scalar.neutral("max" if node.op_name == "ArgMax" else "min", x.dtype)
        b.require(best.shape, lambda i: (best.at(i) < worst) | (best.at(i) > worst))
    positions = View(dtypes.int64, x.shape, lambda i: scalar.index_value(i[axis]))
    hits = pointwise(
        b, lambda v, top, k: expr.select(expr.equal(v, top), k, x.shape[axis]), x, best, positions
    )
    first = reduce_axes(b, "min", hits, [axis])
    return pointwise(b, lambda k: expr.cast(k, node.dtypes[0]), first).reshape(result_shape(node))
