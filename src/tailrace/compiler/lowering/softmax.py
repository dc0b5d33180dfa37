"""The softmax, and the cross entropies that are made of the same parts."""

from tailrace.compiler.ir import scalar
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.elementwise import pointwise
from tailrace.compiler.lowering.reductions import reduce_axes
from tailrace.compiler.lowering.rules import (
    Gain,
    lowers,
    reads_elements,
    result_shape,
)
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.graph.nodes import Node


def _softmax_parts(b: Builder, x: View) -> tuple[View, View, View]:
    """Along the last axis: x less its largest, the exponentials of that, and their sum."""
    last = [x.rank - 1]
    shifted = pointwise(b, lambda v, top: v - top, x, reduce_axes(b, "max", x, last))
    powers = pointwise(b, lambda v: expr.call("exp", v), shifted)
    return shifted, powers, reduce_axes(b, "add", powers, last)


@lowers("Softmax", "LogSoftmax", gain=Gain.WHEN_LARGE, takes_empty=True)
def softmax(b: Builder, node: Node, x: View) -> View:
    shifted, powers, total = _softmax_parts(b, x)
    if node.op_name == "Softmax":
        return pointwise(b, lambda v, scale: v * scale, powers, pointwise(b, lambda v: 1 / v, total))
    return pointwise(
        b, lambda v, offset: v - offset, shifted, pointwise(b, lambda v: expr.call("log", v), total)
    )


def _cross_entropy(b: Builder, logits: View, labels: View, is_one_hot: bool) -> list[View]:
    shifted, powers, total = _softmax_parts(b, logits)
    log_total = pointwise(b, lambda v: expr.call("log", v), total)

    def term(score: expr.Expr, label: expr.Expr, offset: expr.Expr) -> expr.Expr:
        # A class that is not the label does not count, even if its logit is infinite.
        return expr.select(label > 0, offset - score, 0) if is_one_hot else label * (offset - score)

    loss = reduce_axes(b, "add", pointwise(b, term, shifted, labels, log_total), [1])
    return [loss.reshape(logits.shape[:1]), pointwise(b, lambda p, t, y: p / t - y, powers, total, labels)]


@lowers("SoftmaxCrossEntropyWithLogits", fits=reads_elements, gain=Gain.WHEN_LARGE, takes_empty=True)
def cross_entropy(b: Builder, node: Node, logits: View, labels: View) -> list[View]:
    shape = result_shape(node, 1)
    return _cross_entropy(b, logits.broadcast(shape), labels.broadcast(shape), is_one_hot=False)


@lowers("SparseSoftmaxCrossEntropyWithLogits", fits=reads_elements, gain=Gain.WHEN_LARGE, takes_empty=True)
def sparse_cross_entropy(b: Builder, node: Node, logits: View, labels: View) -> list[View]:
    b.require_below(labels, logits.shape[1])

    def one_hot(i: Indices) -> expr.Expr:
        label = expr.cast(labels.at(i[:1]), dtypes.int32)
        return expr.cast(expr.equal(label, expr.cast(scalar.index_value(i[1]), dtypes.int32)), logits.dtype)

    return _cross_entropy(b, logits, View(logits.dtype, logits.shape, one_hot), is_one_hot=True)
