"""Reductions, and the normalising ops that are made of them."""

import itertools
import math
from collections.abc import Callable, Sequence

from tailrace.compiler.ir import scalar
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.movement import concatenate
from tailrace.compiler.lowering.rules import Gain, integers, lowers, result_shape
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.expr import Expr
from tailrace.core.sizes import is_multiple, maximum, span, typical
from tailrace.graph.nodes import Node
from tailrace.ops.math.reductions import reduced_axes
from tailrace.ops.nn.windows import channels_first

BATCH_NORM_OPS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")

# Long axes are reduced in blocks, which threads can share and which keep rounding error small.
_BLOCK = 1024
_COMBINERS = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min", "All": "and", "Any": "or"}


def _is_long(length: int, combiner: str, x: View) -> bool:
    """A length that varies, but is usually short, is summed in one run as long as rounding allows."""
    if typical(length) > 2 * _BLOCK:
        return length > _BLOCK
    return combiner == "add" and x.dtype.is_floating and length > 4 * _BLOCK


def reduce_axis(b: Builder, combiner: str, x: View, axis: int) -> View:
    """The axis is kept, with length 1."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if _is_long(length, combiner, x):
        block = next((n for n in range(_BLOCK, _BLOCK // 8, -16) if is_multiple(length, n)), _BLOCK)
        whole = length if is_multiple(length, block) else (length - 1) // block * block
        blocks = x.along(axis, span(whole)).reshape([*before, whole // block, block, *after])
        parts = [reduce_axis(b, combiner, blocks, axis + 1).reshape([*before, whole // block, *after])]
        if whole != length:
            parts.append(reduce_axis(b, combiner, x.along(axis, span(whole, length)), axis))
        return reduce_axis(b, combiner, concatenate(b, parts, axis), axis)

    def element(i: Indices) -> Expr:
        return scalar.reduce(combiner, x.dtype, length, lambda k: x.at([*i[:axis], k, *i[axis + 1 :]]))

    return b.compute(x.dtype, [*before, 1, *after], element)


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


def pointwise(b: Builder, function: Callable[..., Expr], x: View, *others: View) -> View:
    """Apply a function to x and to views that broadcast to its shape."""
    views = [x, *(other.broadcast(x.shape) for other in others)]
    dtype = function(*(Expr("operand", view.dtype) for view in views)).dtype
    return b.compute(dtype, x.shape, lambda i: function(*(view.at(i) for view in views)))


@lowers(*_COMBINERS, constants=("reduction_indices",), gain=Gain.WHEN_LARGE)
def reduction(b: Builder, node: Node, x: View, _: View) -> View:
    axes = reduced_axes(integers(node, 1), x.rank)
    return reduce_axes(b, _COMBINERS[node.op_name], x, axes).reshape(result_shape(node))


@lowers(
    "Mean",
    constants=("reduction_indices",),
    when=lambda node: node.dtypes[0].is_floating,
    gain=Gain.WHEN_LARGE,
)
def mean(b: Builder, node: Node, x: View, _: View) -> View:
    return _average(b, x, reduced_axes(integers(node, 1), x.rank)).reshape(result_shape(node))


def _average(b: Builder, x: View, axes: Sequence[int]) -> View:
    count = math.prod(x.shape[axis] for axis in axes)
    return pointwise(b, lambda total: total / count, reduce_axes(b, "add", x, axes))


@lowers("L2Loss", gain=Gain.WHEN_LARGE)
def l2_loss(b: Builder, node: Node, x: View) -> View:
    squares = reduce_axes(b, "add", pointwise(b, lambda v: v * v, x), range(x.rank))
    return pointwise(b, lambda total: total / 2, squares).reshape(())


@lowers(
    "EuclideanNorm",
    constants=("reduction_indices",),
    when=lambda node: node.dtypes[0].is_floating,
    gain=Gain.WHEN_LARGE,
)
def euclidean_norm(b: Builder, node: Node, x: View, _: View) -> View:
    squares = reduce_axes(b, "add", pointwise(b, lambda v: v * v, x), reduced_axes(integers(node, 1), x.rank))
    return pointwise(b, lambda total: expr.call("sqrt", total), squares).reshape(result_shape(node))


def softmax_parts(b: Builder, x: View) -> tuple[View, View, View]:
    """Along the last axis: x less its largest, the exponentials of that, and their sum."""
    last = [x.rank - 1]
    shifted = pointwise(b, lambda v, top: v - top, x, reduce_axes(b, "max", x, last))
    powers = pointwise(b, lambda v: expr.call("exp", v), shifted)
    return shifted, powers, reduce_axes(b, "add", powers, last)


@lowers("Softmax", "LogSoftmax", gain=Gain.WHEN_LARGE)
def softmax(b: Builder, node: Node, x: View) -> View:
    shifted, powers, total = softmax_parts(b, x)
    if node.op_name == "Softmax":
        return pointwise(b, lambda v, scale: v * scale, powers, pointwise(b, lambda v: 1 / v, total))
    return pointwise(
        b, lambda v, offset: v - offset, shifted, pointwise(b, lambda v: expr.call("log", v), total)
    )


class Channels:
    """The axis of a tensor that has one entry of each per-channel vector, as the node's format says."""

    def __init__(self, node: Node, x: View) -> None:
        axis = 1 if channels_first(node.attrs["data_format"]) else x.rank - 1
        self.others = [a for a in range(x.rank) if a != axis]
        self.count = math.prod(x.shape[a] for a in self.others)
        self._shape = [n if a == axis else 1 for a, n in enumerate(x.shape)]

    def spread(self, vector: View) -> View:
        return vector.reshape(self._shape)

    def flat(self, spread: View) -> View:
        return spread.reshape([spread.size])


@lowers(*BATCH_NORM_OPS, fits=lambda node: 0 not in result_shape(node), gain=Gain.WHEN_LARGE)
def batch_norm(b: Builder, node: Node, x: View, *vectors: View) -> list[View]:
    channels, factor = Channels(node, x), node.attrs["exponential_avg_factor"]
    scale, offset = map(channels.spread, vectors[:2])
    if node.attrs["is_training"]:
        mean = _average(b, x, channels.others)
        variance = _average(b, pointwise(b, lambda v, m: (v - m) * (v - m), x, mean), channels.others)
        estimates = [
            mean,
            pointwise(b, lambda v: v * channels.count / maximum(channels.count - 1, 1), variance),
        ]
        if factor != 1:
            pairs = zip(estimates, map(channels.spread, vectors[2:]), strict=True)
            estimates = [
                pointwise(b, lambda new, old: old * (1 - factor) + new * factor, *pair) for pair in pairs
            ]
    else:
        mean, variance = estimates = list(map(channels.spread, vectors[2:]))
    gain = pointwise(b, lambda s, v: s / expr.call("sqrt", v + node.attrs["epsilon"]), scale, variance)
    y = pointwise(b, lambda v, m, g, o: expr.fma(v - m, g, o), x, mean, gain, offset)
    moments = map(channels.flat, (*estimates, mean, variance))
    return [y, *moments, View.full((), 0, x.dtype)][: len(node.dtypes)]


def _has_plain_epilogue(node: Node) -> bool:
    shape, sides = result_shape(node), [x.static.shape for x in node.inputs[5:]]
    return 0 not in shape and sides in ([], [shape]) and node.attrs["activation_mode"] in ("Identity", "Relu")


@lowers("_FusedBatchNormEx", fits=_has_plain_epilogue, gain=Gain.WHEN_LARGE)
def batch_norm_and_more(b: Builder, node: Node, *inputs: View) -> list[View]:
    y, *moments = batch_norm(b, node, *inputs[:5])
    for side in inputs[5:]:
        y = pointwise(b, lambda v, other: v + other, y, side)
    if node.attrs["activation_mode"] == "Relu":
        y = pointwise(b, lambda v: expr.maximum(v, 0), y)
    return [y, *moments]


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
