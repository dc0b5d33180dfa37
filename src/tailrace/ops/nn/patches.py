"""Sliding windows that are copied out whole, or combined by grayscale dilation."""

from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import NUMBERS, REAL, Attr, choice
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Dims, Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.array.padding import pad
from tailrace.ops.common.elementwise import widened
from tailrace.ops.common.gradients import (
    Grads,
    integers,
    shape_of,
)
from tailrace.ops.common.numpy_extras import lowest_value
from tailrace.ops.nn import windows
from tailrace.ops.nn.windows import Window

_Ints = tuple[int, ...]
_PADDING = choice("SAME", "VALID")
_PER_AXIS = Attr("list(int)", minimum=4)


def _plan(shape: Shape, attrs: Attrs) -> tuple[Window, Dims]:
    """The window, and the shape of the output. Only images have rates."""
    layout = "NHWC" if "rates" in attrs else "NDHWC"
    batch, _, channels = windows.split_shape(shape, layout)
    size = windows.spatial_steps(attrs["ksizes"], "ksizes", layout)
    window = windows.window(shape, size, attrs["strides"], attrs["padding"], layout, attrs.get("rates"))
    return window, (batch, *window.output, shapes.size((*size, channels)))


def _patches_shape(x: Static, *, attrs: Attrs) -> Shape:
    return _plan(x.shape, attrs)[1]


def _extract(x: Array, window: Window, shape: Any) -> Array:
    result = np.zeros(shape, x.dtype)
    if not result.size:
        return result
    taps = result.reshape(*shape[:-1], *window.size, x.shape[-1])
    if sum(map(sum, window.pads)) <= sum(x.shape[1:-1]):
        taps[...] = window.patches(pad(x, window.all_pads))
    else:  # Wide rates would make the padded input far larger than the output.
        for tap, targets, sources in window.meetings(x):
            key: Any = (*targets, *tap)
            taps[key] = x[sources]
    return result


def _added_back(dy: Tensor, x: Tensor, *, ksizes: _Ints, attrs: Attrs) -> Grads:
    """Patches of the pixels' numbers tell where each part of dy belongs. Padding gets -1, and is dropped."""
    extract, rank = (raw.ExtractImagePatches, 4) if "rates" in attrs else (raw.ExtractVolumePatches, 5)
    shape = shape_of(x)
    pixels, channels = shape[: rank - 1], shape[rank - 1 :]
    count = raw.Prod(pixels, integers(0))
    numbers = raw.Reshape(raw.Range(1, count + 1, 1), raw.ConcatV2([pixels, integers([1])], integers(0)))
    sources = extract(numbers, ksizes=ksizes, **windows.geometry(attrs)) - 1
    parts = raw.Reshape(dy, raw.ConcatV2([shape_of(sources), channels], integers(0)))
    return raw.Reshape(raw.UnsortedSegmentSum(parts, sources, count), shape)


@op(
    "images: T -> patches: T",
    ksizes=_PER_AXIS,
    strides=_PER_AXIS,
    rates=_PER_AXIS,
    T=NUMBERS | dtypes.bool_,
    padding=_PADDING,
)
class ExtractImagePatches:
    shape = _patches_shape
    grad = _added_back

    @staticmethod
    def kernel(attrs: Attrs) -> Kernel:
        return lambda x: _extract(x, *_plan(x.shape, attrs))


@op(
    "input: T -> patches: T",
    ksizes=Attr("list(int)", minimum=5),
    strides=Attr("list(int)", minimum=5),
    T=REAL,
    padding=_PADDING,
)
class ExtractVolumePatches:
    shape = _patches_shape
    grad = _added_back

    @staticmethod
    def compute(x: Array, *, padding: str, attrs: Attrs) -> Array:
        window, shape = _plan(x.shape, attrs)
        # Unlike every other op, this one centres windows that stop short of the end.
        if padding == "SAME":
            axes = zip(x.shape[1:], window.output, window.strides, window.size, strict=False)
            spare = [max(0, length - (count - 1) * step - size) for length, count, step, size in axes]
            x = x[:, *(slice(unused // 2, None) for unused in spare)]
        return _extract(x, window, shape)


def _dilation_plan(x: Shape, heights: Shape, attrs: Attrs) -> tuple[Window, Dims]:
    batch, _, channels = windows.split_shape(x, "NHWC")
    *size, depth = shapes.with_rank(heights, 3, "the filter")
    window = windows.window(x, size, attrs["strides"], attrs["padding"], "NHWC", attrs["rates"])
    return window, (batch, *window.output, shapes.merge_dim(channels, depth, "the input and filter depths"))


_DILATION = {"T": REAL, "strides": _PER_AXIS, "rates": _PER_AXIS, "padding": _PADDING}


@op("input: T, filter: T -> output: T", **_DILATION)
class Dilation2D:
    """The largest sum of input and filter in each window. Padding and NaN never count."""

    @staticmethod
    def shape(x: Static, heights: Static, *, attrs: Attrs) -> Shape:
        return _dilation_plan(x.shape, heights.shape, attrs)[1]

    @staticmethod
    def kernel(T: DType, attrs: Attrs) -> Kernel:
        lowest = lowest_value(T)

        def dilate(x: Array, heights: Array) -> Array:
            shape: Any
            window, shape = _dilation_plan(x.shape, heights.shape, attrs)
            result = np.full(shape, lowest, x.dtype)
            for tap, targets, sources in window.meetings(x) if result.size else ():
                best = result[targets]
                # A whole row of heights lets NumPy run along rows and not only along channels.
                np.fmax(best, x[sources] + heights[tap][None].repeat(best.shape[2], 0), out=best)
            return result

        return widened(dilate, T)

    @staticmethod
    def grad(dy: Tensor, x: Tensor, heights: Tensor, *, attrs: Attrs) -> Grads:
        return (
            lambda: raw.Dilation2DBackpropInput(x, heights, dy, **windows.geometry(attrs)),
            lambda: raw.Dilation2DBackpropFilter(x, heights, dy, **windows.geometry(attrs)),
        )


def _winners(x: Array, heights: Array, window: Window, lowest: Any) -> Array:
    """The number of the first tap that gives each window's largest sum, or 0 if none counts."""
    best = np.full((len(x), *window.output, x.shape[-1]), lowest, x.dtype)
    winners = np.zeros(best.shape, np.intp)
    for tap, targets, sources in window.meetings(x):
        sums = x[sources] + heights[tap]
        np.copyto(winners[targets], tap[0] * window.size[1] + tap[1], where=sums > best[targets])
        np.fmax(best[targets], sums, out=best[targets])
    return winners


def _declare_dilation_gradient(name: str, output: str, *, of_filter: bool) -> None:
    def shape(x: Array | Static, heights: Array | Static, dy: Array | Static, *, attrs: Attrs) -> Dims:
        dilated = _dilation_plan(x.shape, heights.shape, attrs)[1]
        shapes.merge(dy.shape, dilated, "the shapes of out_backprop and of the dilation's output")
        return shapes.with_rank(heights.shape, 3) if of_filter else shapes.with_rank(x.shape, 4)

    def kernel(T: DType, attrs: Attrs) -> Kernel:
        def gradient(x: Array, heights: Array, dy: Array) -> Array:
            dims: Any = shape(x, heights, dy, attrs=attrs)
            total = np.zeros(dims, dy.dtype)
            if not (dy.size and total.size):
                return total
            window, _ = _dilation_plan(x.shape, heights.shape, attrs)
            image, *places, channel = np.ix_(*map(range, dy.shape))
            tap = np.divmod(_winners(x, heights, window, lowest_value(T)), window.size[1] or 1)
            met = (
                np.maximum(place * stride + offset * rate - before, 0)
                for place, offset, stride, rate, (before, _) in zip(
                    places, tap, window.strides, window.dilations, window.pads, strict=True
                )
            )
            indices = np.ravel_multi_index((*tap, channel) if of_filter else (image, *met, channel), dims)
            np.add.at(total.ravel(), indices.ravel(), dy.ravel())
            return total

        return widened(gradient, T)

    declare(
        name, f"input: T, filter: T, out_backprop: T -> {output}: T", _DILATION, kernel=kernel, shape=shape
    )


_declare_dilation_gradient("Dilation2DBackpropInput", "in_backprop", of_filter=False)
_declare_dilation_gradient("Dilation2DBackpropFilter", "filter_backprop", of_filter=True)
