"""Ops that only training uses: cross entropies, and the gradients of biases, batch norms and slices."""

import math

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Index
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.movement import SliceKey
from tailrace.compiler.lowering.reductions import Channels, pointwise, reduce_axes, softmax_parts
from tailrace.compiler.lowering.rules import Gain, gives_plain_tensors, lowers, result_shape
from tailrace.compiler.lowering.scattering import scatter
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.sizes import length_of, span
from tailrace.graph.nodes import Node


def _has_elements(node: Node) -> bool:
    return all(0 not in (x.static.shape or ()) for x in node.inputs[:2])


def _cross_entropy(b: Builder, logits: View, labels: View, is_one_hot: bool) -> list[View]:
    shifted, powers, total = softmax_parts(b, logits)
    log_total = pointwise(b, lambda v: expr.call("log", v), total)

    def term(score: expr.Expr, label: expr.Expr, offset: expr.Expr) -> expr.Expr:
        # A class that is not the label does not count, even if its logit is infinite.
        return expr.select(label > 0, offset - score, 0) if is_one_hot else label * (offset - score)

    loss = reduce_axes(b, "add", pointwise(b, term, shifted, labels, log_total), [1])
    return [loss.reshape(logits.shape[:1]), pointwise(b, lambda p, t, y: p / t - y, powers, total, labels)]


@lowers("SoftmaxCrossEntropyWithLogits", fits=_has_elements, gain=Gain.WHEN_LARGE)
def cross_entropy(b: Builder, node: Node, logits: View, labels: View) -> list[View]:
    shape = result_shape(node, 1)
    return _cross_entropy(b, logits.broadcast(shape), labels.broadcast(shape), is_one_hot=False)


@lowers("SparseSoftmaxCrossEntropyWithLogits", fits=_has_elements, gain=Gain.WHEN_LARGE)
def sparse_cross_entropy(b: Builder, node: Node, logits: View, labels: View) -> list[View]:
    b.require_below(labels, logits.shape[1])

    def one_hot(i: Indices) -> expr.Expr:
        label = expr.cast(labels.at(i[:1]), dtypes.int32)
        return expr.cast(expr.equal(label, expr.cast(scalar.index_value(i[1]), dtypes.int32)), logits.dtype)

    return _cross_entropy(b, logits, View(logits.dtype, logits.shape, one_hot), is_one_hot=True)


@lowers("BiasAddGrad", gain=Gain.WHEN_LARGE)
def bias_gradient(b: Builder, node: Node, dy: View) -> View:
    channels = Channels(node, dy)
    return channels.flat(reduce_axes(b, "add", dy, channels.others))


@lowers(
    "FusedBatchNormGrad",
    "FusedBatchNormGradV2",
    "FusedBatchNormGradV3",
    fits=_has_elements,
    gain=Gain.WHEN_LARGE,
)
def batch_norm_gradient(b: Builder, node: Node, dy: View, x: View, *vectors: View) -> list[View]:
    channels = Channels(node, x)
    scale, mean, variance = map(channels.spread, vectors[:3])
    inverse = pointwise(b, lambda v: 1 / expr.call("sqrt", v + node.attrs["epsilon"]), variance)
    d_offset = reduce_axes(b, "add", dy, channels.others)
    moment = reduce_axes(b, "add", pointwise(b, lambda g, v, m: g * (v - m), dy, x, mean), channels.others)
    d_scale = pointwise(b, lambda total, r: total * r, moment, inverse)
    gain = pointwise(b, lambda s, r: s * r, scale, inverse)
    if node.attrs["is_training"]:  # The batch's own moments depend on x too.
        slope = pointwise(b, lambda d, r: d * r / -channels.count, d_scale, inverse)
        drift = pointwise(b, lambda d: d / channels.count, d_offset)
        dx = pointwise(b, lambda g, v, m, s, d, k: ((v - m) * s + g - d) * k, dy, x, mean, slope, drift, gain)
    else:
        dx = pointwise(b, lambda g, k: g * k, dy, gain)
    return [dx, channels.flat(d_scale), channels.flat(d_offset), *[View.full([0], 0, x.dtype)] * 2]


@lowers(
    "StridedSliceGrad",
    constants=("strides",),
    lengths=lambda node: ("shape", *SliceKey.lengths(node)),
    when=gives_plain_tensors,
    fits=lambda node: _key(node).computes_only_indices,
    gain=Gain.WHEN_LARGE,
)
def slice_gradient(b: Builder, node: Node, _: View, begin: View, end: View, strides: View, dy: View) -> View:
    shape = result_shape(node)
    terms = _key(node).terms(b, begin, shape)
    zeros = View.full(shape, 0, dy.dtype)
    if not (dy.size and math.prod(shape)):
        return zeros
    dy = dy.reshape([1 if isinstance(term, Index) else length_of(term) for term in terms])
    spans = [span(term.constant, term.constant + 1) if isinstance(term, Index) else term for term in terms]
    if all(part.step == 1 for part in spans) and not any(isinstance(t, Index) and t.terms for t in terms):
        return b.pad(dy, [(part.start, n - part.stop) for part, n in zip(spans, shape, strict=True)])

    def place(i: Indices) -> Indices:
        return [t if isinstance(t, Index) else k * t.step + t.start for k, t in zip(i, terms, strict=True)]

    return scatter(b, zeros, dy, place, None)


def _key(node: Node) -> SliceKey:
    return SliceKey(node, node.inputs[1:4], len(result_shape(node)))
