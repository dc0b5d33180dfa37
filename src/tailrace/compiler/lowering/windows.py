"""Convolutions, pooling and patches, channels last and for any number of spatial axes.

Padding is made real, so that windows need no bounds checks. It costs little, because fusion has the
layer before write straight into the padded tensor. The depthwise tile does without.
"""

import math
from collections.abc import Callable, Sequence

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Index, Var, indices_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.products import contract
from tailrace.compiler.lowering.reductions import over_window
from tailrace.compiler.lowering.retyping import as_declared
from tailrace.compiler.lowering.rules import (
    Gain,
    held_shape,
    integers,
    lowers,
    result_shape,
)
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.dtypes import DType
from tailrace.core.expr import Expr
from tailrace.graph.nodes import Node
from tailrace.ops.nn.windows import Window, channels_first, split_axes, window


def window_of(node: Node, input_shape: Sequence[int], size: Sequence[int], strides: Sequence[int]) -> Window:
    attrs = node.attrs
    extras = attrs.get("dilations"), attrs.get("explicit_paddings", ())
    return window(
        tuple(input_shape), tuple(size), tuple(strides), attrs["padding"], attrs["data_format"], *extras
    )


def to_channels_last(node: Node, x: View) -> View:
    return x.move_axis(1, -1) if channels_first(node.attrs["data_format"]) else x


def with_channels_last(node: Node, x: View, apply: Callable[[View], View]) -> View:
    y = apply(to_channels_last(node, x))
    return y.move_axis(-1, 1) if channels_first(node.attrs["data_format"]) else y


def tap_source(w: Window, place: Indices, tap: Indices) -> list[Index]:
    """What a tap meets in the padded image."""
    return [o * s + k * d for o, s, k, d in zip(place, w.strides, tap, w.dilations, strict=True)]


def convolve(b: Builder, image: View, filters: View, w: Window) -> View:
    """The filters are [*window, channels of a group, outputs]."""
    shape = (image.shape[0], *w.output, filters.shape[-1])
    if 0 in shape or not (image.size and filters.size):
        return View.full(shape, 0, image.dtype)
    return b.tiles.convolve(b, image, filters, w) or contract_windows(b, image, filters, w)


def contract_windows(b: Builder, image: View, filters: View, w: Window) -> View:
    batch, (depth, outputs) = image.shape[0], filters.shape[-2:]
    padded = b.zero_padded(image, w.all_pads)
    groups = image.shape[-1] // depth
    n, group, column, channel = Var(batch), Var(groups), Var(outputs // groups), Var(depth)
    place, tap = [Var(size) for size in w.output], [Var(size) for size in w.size]
    x = padded.at(
        [n.index, *tap_source(w, indices_of(place), indices_of(tap)), group.index * depth + channel.index]
    )
    y = filters.at([*indices_of(tap), channel.index, group.index * column.extent + column.index])
    return contract(b, [n, *place, group, column], [*tap, channel], x, y).reshape([batch, *w.output, outputs])


def grouped_filters(node: Node, filters: View) -> View:
    """As [*window, channels of a group, outputs]."""
    if node.op_name.startswith("Depthwise"):
        return filters.reshape([*filters.shape[:-2], 1, math.prod(filters.shape[-2:])])
    return filters


@lowers("Conv2D", "Conv3D", "DepthwiseConv2dNative", gain=Gain.ALWAYS)
def convolution(b: Builder, node: Node, image: View, filters: View) -> View:
    w = window_of(node, image.shape, filters.shape[:-2], node.attrs["strides"])
    return with_channels_last(node, image, lambda x: convolve(b, x, grouped_filters(node, filters), w))


def pool_settings(node: Node) -> tuple[Sequence[int], Sequence[int]]:
    if node.op_name == "MaxPoolV2":
        return integers(node, 1), integers(node, 2)
    return node.attrs["ksize"], node.attrs["strides"]


def _spatial(node: Node, values: Sequence[int]) -> Sequence[int]:
    return split_axes(values, node.attrs["data_format"])[1]


def pools_only_space(node: Node) -> bool:
    return all(math.prod(values) == math.prod(_spatial(node, values)) for values in pool_settings(node))


def pool_window(node: Node, input_shape: Sequence[int]) -> Window:
    size, strides = pool_settings(node)
    return window_of(node, input_shape, _spatial(node, size), strides)


def tap_count(w: Window, size: Sequence[int], place: Indices, dtype: DType) -> Expr:
    """How many taps of the window at a place fall on an image of this size."""
    count = expr.constant(1, dtypes.int64)
    for at, k, s, pads, length in zip(place, w.size, w.strides, w.pads, size, strict=True):
        start = scalar.index_value(at * s - pads[0])
        count *= expr.minimum(start + k, length) - expr.maximum(start, 0) if any(pads) else k
    return expr.cast(count, dtype)


@lowers("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D", fits=pools_only_space, gain=Gain.ALWAYS)
@lowers("MaxPoolV2", constants=("ksize", "strides"), fits=pools_only_space, gain=Gain.ALWAYS)
def pool(b: Builder, node: Node, image: View, *_: View) -> View:
    w = pool_window(node, image.shape)
    combiner = "add" if node.op_name.startswith("Avg") else "larger" if image.dtype.is_floating else "max"
    return with_channels_last(node, image, lambda x: _pool(b, x, w, combiner, as_declared(node).dtypes[0]))


def _pool(b: Builder, image: View, w: Window, combiner: str, declared: DType) -> View:
    dtype = image.dtype
    padded = b.pad(image, w.all_pads, View.holding(scalar.neutral(combiner, dtype)))

    def element(i: Indices) -> Expr:
        total = over_window(
            combiner, dtype, w.size, lambda tap: padded.at([i[0], *tap_source(w, i[1:-1], tap), i[-1]])
        )
        if combiner == "add":
            return total / tap_count(w, image.shape[1:-1], i[1:-1], dtype)
        # In two dimensions TensorFlow starts from the lowest finite number.
        return expr.maximum(total, declared.min) if combiner == "larger" and len(w.size) == 2 else total

    return b.compute(dtype, (image.shape[0], *w.output, image.shape[-1]), element)


def _patch_window(node: Node) -> Window:
    attrs, shape = node.attrs, held_shape(node.inputs[0].static) or ()
    return window(shape, attrs["ksizes"][1:-1], attrs["strides"], attrs["padding"], "NHWC", attrs["rates"])


def _pads_little(node: Node) -> bool:
    """Wide rates would make the padded image far larger than the result."""
    shape = held_shape(node.inputs[0].static) or ()
    return 0 not in result_shape(node) and sum(map(sum, _patch_window(node).pads)) <= 2 * sum(shape[1:-1])


@lowers("ExtractImagePatches", fits=_pads_little, gain=Gain.WHEN_LARGE)
def patches(b: Builder, node: Node, image: View) -> View:
    w = _patch_window(node)
    padded = b.pad(image, w.all_pads)
    taps = padded.remap(
        [image.shape[0], *w.output, *w.size, image.shape[-1]],
        lambda i: [i[0], *tap_source(w, i[1:3], i[3:5]), i[-1]],
    )
    return b.stored(taps).reshape(result_shape(node))
