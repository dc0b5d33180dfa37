"""Compute only the pixels that strided convolutions read.

A 1x1 convolution with a stride of 2, with which a residual network may start a stage, skips three pixels in
four. The stride moves up through elementwise ops and other such convolutions, into the first with a window.
As in `narrowing`, it stops at a tensor that something needs whole, and at any op that can fail.
"""

from collections import defaultdict
from itertools import zip_longest
from operator import mul
from typing import TypeAlias

from tailrace.compiler.lowering.rules import RULES, gives_plain_tensors, result_shape, rule_for
from tailrace.compiler.lowering.windows import window_of
from tailrace.compiler.passes.narrowing import elementwise_axes, indexing_node, shape_of
from tailrace.core import dtypes
from tailrace.core.sizes import ceil_div, is_symbolic
from tailrace.core.static import Static
from tailrace.graph.nodes import Function, Node, Output
from tailrace.ops.nn.windows import Window

Steps: TypeAlias = tuple[int, ...]  # between the elements that are wanted, along each axis

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
_EVERY_PIXEL = (1, 1, 1, 1)


def propagate_strides(function: Function) -> Function:
    """For a specialised function, whose nodes it changes."""
    needs: defaultdict[Output, set[Steps | None]] = defaultdict(set, {x: {None} for x in function.results})
    plans: dict[Node, tuple[Steps, list[Steps | None]]] = {}  # the result's steps, and the inputs'
    for node in reversed(function.nodes):
        wanted = needs[Output(node, 0)]
        steps = (next(iter(wanted)) if len(wanted) == 1 else None) or _EVERY_PIXEL
        if (steps != _EVERY_PIXEL or node.op_name in _CONVOLUTIONS) and (found := _of_inputs(node, steps)):
            plans[node] = steps, [None if x == _EVERY_PIXEL else x for x in found]
        for x, need in zip_longest(node.inputs, plans[node][1] if node in plans else ()):
            needs[x].add(need)
    subsampled = {node for node, (steps, _) in plans.items() if steps != _EVERY_PIXEL}
    if not any(node.op_name in _CONVOLUTIONS for node in subsampled):
        return function  # Fusion spares other work by itself.
    for node, (steps, needed) in plans.items():  # Readers come first, so each finds its inputs' shapes whole.
        statics = [Static(node.dtypes[0], _subsampled(result_shape(node), steps)), *node.statics[1:]]
        if node.op_name not in _CONVOLUTIONS:
            node.inputs = [
                x if need is None or x.node in subsampled else _sliced(x, need)
                for x, need in zip_longest(node.inputs, needed)
            ]
        elif needed[0] and node.inputs[0].node in subsampled:
            _set_strides(node, _EVERY_PIXEL)
        elif node in subsampled:
            _set_strides(node, tuple(map(mul, node.attrs["strides"], steps)))
        node.statics = statics
    return Function(function.name, function.params, function.results, function.targets)


def _of_inputs(node: Node, steps: Steps) -> list[Steps] | None:
    """What it needs of its first inputs for these pixels of its result, if it can compute them alone."""
    if not gives_plain_tensors(node) or node.attrs.get("data_format", "NHWC") != "NHWC":
        return None
    shapes = [result_shape(node), *map(shape_of, node.inputs)]
    if any(0 in x or is_symbolic(*x[-3:-1]) for x in shapes):
        return None
    if node.op_name in _CONVOLUTIONS:
        if is_symbolic(*shapes[2]) or (w := _window(node)).dilations != (1, 1):
            return None
        reads_one_pixel = w.size == (1, 1) and w.pads == ((0, 0), (0, 0))
        return [tuple(map(mul, node.attrs["strides"], steps)) if reads_one_pixel else _EVERY_PIXEL]
    if node.op_name in _BATCH_NORMS:
        return None if node.attrs["is_training"] else [steps]
    is_elementwise = node.op_name in ("AddN", "BiasAdd", "Identity") or rule_for(node) is RULES["elementwise"]
    if not (is_elementwise and elementwise_axes(node, 0)):
        return None
    return [
        tuple(1 if n == 1 else k for n, k in zip(_in_four_axes(x), steps, strict=True)) for x in shapes[1:]
    ]


def _in_four_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1,) * (4 - len(shape)) + shape


def _subsampled(shape: tuple[int, ...], steps: Steps) -> tuple[int, ...]:
    return tuple(map(ceil_div, shape, steps[4 - len(shape) :]))


def _window(node: Node) -> Window:
    image, filters = map(shape_of, node.inputs)
    return window_of(node, image, filters[:2], node.attrs["strides"])


def _set_strides(node: Node, strides: Steps) -> None:
    """Its windows stay where they were, which SAME padding would not see to."""
    pads = tuple(n for pair in _window(node).all_pads for n in pair)
    node.set_attrs({**node.attrs, "strides": strides, "padding": "EXPLICIT", "explicit_paddings": pads})


def _sliced(x: Output, steps: Steps) -> Output:
    rank = len(shape_of(x))
    attrs = {"Index": dtypes.int64, "begin_mask": 2**rank - 1, "end_mask": 2**rank - 1}
    bounds = (0,) * rank, (0,) * rank, steps[4 - rank :]
    return indexing_node("StridedSlice", x, bounds, _subsampled(shape_of(x), steps), attrs)
