"""Batch and response normalization, and the gradients that sum over all but the channels."""

import math

from tailrace.compiler.ir import scalar
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.elementwise import pointwise
from tailrace.compiler.lowering.reductions import average, reduce_axes
from tailrace.compiler.lowering.rules import (
    Gain,
    has_elements,
    lowers,
    reads_elements,
    result_shape,
)
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import expr
from tailrace.core.expr import Expr
from tailrace.core.sizes import maximum
from tailrace.graph.nodes import Node
from tailrace.ops.nn.windows import channels_first


class _Channels:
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


@lowers("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", fits=has_elements, gain=Gain.WHEN_LARGE)
def batch_norm(b: Builder, node: Node, x: View, *vectors: View) -> list[View]:
    channels, factor = _Channels(node, x), node.attrs["exponential_avg_factor"]
    scale, offset = map(channels.spread, vectors[:2])
    if node.attrs["is_training"]:
        mean = average(b, x, channels.others)
        variance = average(b, pointwise(b, lambda v, m: (v - m) * (v - m), x, mean), channels.others)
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
    "FusedBatchNormGrad",
    "FusedBatchNormGradV2",
    "FusedBatchNormGradV3",
    fits=reads_elements,
    gain=Gain.WHEN_LARGE,
)
def batch_norm_gradient(b: Builder, node: Node, dy: View, x: View, *vectors: View) -> list[View]:
    channels = _Channels(node, x)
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


@lowers("BiasAddGrad", gain=Gain.WHEN_LARGE)
def bias_gradient(b: Builder, node: Node, dy: View) -> View:
    channels = _Channels(node, dy)
    return channels.flat(reduce_axes(b, "add", dy, channels.others))


def _inverse_power(x: Expr, exponent: float) -> Expr:
    """The usual exponents need only square roots."""
    root = expr.call("sqrt", x)
    powers = {0.5: root, 0.75: root * expr.call("sqrt", root), 1.0: x}
    return 1 / powers[exponent] if exponent in powers else expr.call("pow", x, -exponent)


@lowers("LRN", fits=has_elements, gain=Gain.WHEN_LARGE)
def local_response(b: Builder, node: Node, x: View) -> View:
    attrs, radius = node.attrs, min(node.attrs["depth_radius"], x.shape[-1] - 1)
    squares = b.pad(pointwise(b, lambda v: v * v, x), [(0, 0)] * 3 + [(radius, radius)])

    def element(i: Indices) -> Expr:
        total = scalar.reduce("add", x.dtype, 2 * radius + 1, lambda k: squares.at([*i[:-1], i[-1] + k]))
        return x.at(i) * _inverse_power(attrs["bias"] + attrs["alpha"] * total, attrs["beta"])

    return b.compute(x.dtype, x.shape, element)
