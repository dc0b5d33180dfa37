"""Convolutions and their gradients by the input and by the filter, for any number of spatial axes.

A filter's axes are the spatial ones, then the input channels of one group, then all the output
channels. Channels-first layouts, dilations and groups work for every op here, also where
TensorFlow has them only on a GPU.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, INDEX, Attr, choice
from tailrace.core.caches import shape_cache
from tailrace.core.dispatch import function_for
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.process import blas
from tailrace.core.registry import declare
from tailrace.core.shapes import Dims, Shape, show
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.array.padding import interior, pad, padded_shape
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import widened
from tailrace.ops.common.gradients import (
    Grad,
    Grads,
    shape_of,
)
from tailrace.ops.common.summation import matrix_product, total_of_products
from tailrace.ops.nn import windows
from tailrace.ops.nn.windows import Window

_PATCH_BUDGET = 1 << 19  # Elements copied out for one matrix product: enough for BLAS, and near the cache.


@dataclass(frozen=True)
class Geometry:
    """A node's attributes, and the checks of shapes against them."""

    strides: tuple[int, ...]
    padding: str
    data_format: str = "NHWC"
    dilations: tuple[int, ...] = (1, 1, 1, 1)
    explicit_paddings: tuple[int, ...] = ()
    depthwise: bool = False

    @classmethod
    def of(cls, attrs: Attrs, depthwise: bool = False) -> "Geometry":
        return cls(**windows.geometry(attrs), depthwise=depthwise)

    def place(self, x: Shape, weights: Shape) -> tuple[Window, Dims]:
        """The window, and the shape of the convolution's output."""
        batch, _, channels = windows.split_shape(x, self.data_format)
        *size, fan_in, fan_out = shapes.with_rank(weights, len(self.data_format), "the filter")
        if self.depthwise:
            steps = windows.spatial_steps(self.strides, "strides", self.data_format, InvalidArgumentError)
            if len(set(steps)) > 1:
                raise InvalidArgumentError(f"the spatial strides must be equal, but are {show(steps)}")
            channels = shapes.merge_dim(channels, fan_in, "the channels of the input and of the filter")
            fan_out = shapes.size((channels, fan_out))
        elif 0 in (*size, fan_in):
            raise InvalidArgumentError(f"the filter needs taps and input channels, but is {show(weights)}")
        else:
            groups = operands.divide(channels, fan_in, "the number of input channels")
            operands.divide(
                fan_out, groups or None, "in a grouped convolution, the number of output channels"
            )
        if len(size) == 3:  # The 2-D ops call a step across batch or channels unimplemented instead.
            for what, entries in (("strides", self.strides), ("dilations", self.dilations)):
                windows.spatial_steps(entries, what, self.data_format, InvalidArgumentError)
        window = windows.window(
            x, size, self.strides, self.padding, self.data_format, self.dilations, self.explicit_paddings
        )
        return window, windows.join_axes(batch, window.output, fan_out, self.data_format)


_plan_forward = shape_cache(Geometry.place)


@shape_cache
def _plan_transposed(
    geometry: Geometry, sizes: Dims | None, weights: Shape, dy: Shape
) -> tuple[Window, Dims]:
    """The forward convolution's window, and the shape of its input."""
    data_format = geometry.data_format
    operands.check_not_negative(sizes, "input_sizes")
    batch = windows.split_shape(dy, data_format, "out_backprop")[0]
    fan_in = shapes.with_rank(weights, len(data_format), "the filter")[-2]
    if sizes is not None and len(sizes) == 2 and len(data_format) == 4 and not geometry.depthwise:
        sizes = windows.join_axes(batch, sizes, fan_in, data_format)  # They gave height and width alone.
    given_batch, lengths, channels = windows.split_shape(sizes, data_format, "the tensor of input_sizes")
    window, output = geometry.place(sizes, weights)
    shapes.merge(dy, output, "the shapes of out_backprop and of the convolution's output")
    return window, windows.join_axes(shapes.merge_dim(given_batch, batch), lengths, channels, data_format)


@shape_cache
def _plan_filter(geometry: Geometry, x: Shape, sizes: Dims | None, dy: Shape) -> tuple[Window, Dims]:
    """The forward convolution's window, and the shape of its filter."""
    operands.check_not_negative(sizes, "filter_sizes")
    window, output = geometry.place(x, sizes)
    shapes.merge(dy, output, "the shapes of out_backprop and of the convolution's output")
    return window, shapes.with_rank(sizes, len(geometry.data_format))


def _blocks(shape: Sequence[int], most: int) -> Iterator[tuple[slice, ...]]:
    """Cover a shape with contiguous blocks of at most so many elements."""
    inner = math.prod(shape[1:])
    step = max(most // inner, 1)
    for start in range(0, shape[0], step):
        for rest in [()] if inner <= most else _blocks(shape[1:], most):
            yield (slice(start, start + step), *rest)


def _patch_rows(x: Array, window: Window, groups: int) -> Iterator[tuple[tuple[slice, ...], Array]]:
    """Blocks of the output's places, each with a copy of its patches: for each group, a row per place."""
    patches = window.patches(pad(x, window.all_pads))
    taps, fan_in = math.prod(window.size), x.shape[-1] // groups
    for block in _blocks((len(x), *window.output), max(_PATCH_BUDGET // (taps * x.shape[-1]), 64)):
        part = patches[block]
        part = np.moveaxis(part.reshape(*part.shape[:-1], groups, fan_in), -2, 0)
        yield block, np.ascontiguousarray(part).reshape(groups, -1, taps * fan_in)


def _convolve(x: Array, weights: Array, window: Window) -> Array:
    """Copy out a block of patches at a time, and multiply it by each group's filters."""
    *size, fan_in, fan_out = weights.shape
    groups, taps = x.shape[-1] // fan_in, math.prod(size)
    if fan_in == 1 and groups > 1:
        return _convolve_depthwise(x, weights.reshape(*size, groups, -1), window)
    y = np.empty((len(x), *window.output, fan_out), x.dtype)
    filters = weights.reshape(taps * fan_in, groups, -1).transpose(1, 0, 2)
    for block, rows in _patch_rows(x, window, groups):
        blas.matmul(rows, filters, out=y[block].reshape(rows.shape[1], groups, -1).transpose(1, 0, 2))
    return y


def _convolve_depthwise(x: Array, weights: Array, window: Window) -> Array:
    """Give each channel its own filters. No patch is copied."""
    *size, channels, multiplier = weights.shape
    # NumPy's inner loop would be as short as the channels. Alone, each runs along a row.
    if 1 < channels <= 4:
        planes = [_convolve_depthwise(x[..., [c]], weights[..., [c], :], window) for c in range(channels)]
        return np.concatenate(planes, -1)
    patches = window.patches(pad(np.ascontiguousarray(x), window.all_pads))
    taps, shape = "ijk"[: len(size)], (len(x), *window.output, channels)
    if window.strides[-1] == 1:  # A line's pixels go as more channels, which makes the inner loop long.
        line = np.moveaxis(patches, len(size), 0)[0]
        steps = (*line.strides[:-1], x.itemsize)
        patches = as_strided(line, (*line.shape[:-1], window.output[-1] * channels), steps, writeable=False)
        weights = np.tile(weights, (window.output[-1], 1))
    parts = [
        np.einsum(f"...{taps}c,{taps}c->...c", patches, np.ascontiguousarray(weights[..., m])).reshape(shape)
        for m in range(multiplier)
    ]
    if multiplier == 1:
        return parts[0]
    return np.stack(parts, -1).reshape(len(x), *window.output, channels * multiplier)


def _spread_by_planes(dy: Array, weights: Array, window: Window, padded: tuple[int, ...]) -> Array:
    """With few channels, one product serves many taps, and sums run along rows and not along channels."""
    fan_in, fan_out = weights.shape[-2:]
    planes = np.zeros((fan_in, *padded[:-1]), dy.dtype)
    reaches, filters = [reached for _, reached in window.taps()], weights.reshape(-1, fan_in, fan_out)
    columns, step = dy.reshape(-1, fan_out).T, max(fan_out // fan_in, 1)  # The shares are as large as dy.
    for start in range(0, len(reaches), step):
        shares = blas.matmul(filters[start : start + step].reshape(-1, fan_out), columns)
        for reached, share in zip(
            reaches[start : start + step], shares.reshape(-1, fan_in, *dy.shape[:-1]), strict=True
        ):
            planes[:, *reached] += share
    return np.stack(list(planes), -1)


def _convolve_transposed(dy: Array, weights: Array, window: Window, shape: tuple[int, ...]) -> Array:
    """Add what each tap of the filter sends back, so that no temporary outgrows the result."""
    fan_in, fan_out = weights.shape[-2:]
    groups = shape[-1] // fan_in
    padded: Any = padded_shape(shape, window.all_pads)
    if groups == 1 and fan_in <= 4:
        return _spread_by_planes(dy, weights, window, padded)[interior(shape, window.all_pads)]
    dx = np.zeros(padded, dy.dtype)
    rows = np.ascontiguousarray(dy).reshape(-1, groups, fan_out // groups).transpose(1, 0, 2)
    share = np.empty((*dy.shape[:-1], shape[-1]), dy.dtype)
    grouped_share = share.reshape(-1, groups, fan_in).transpose(1, 0, 2)
    for tap, reached in window.taps():
        if groups == fan_out and fan_in == 1:  # Each product would be of single numbers.
            np.multiply(dy, weights[tap][0], out=share)
        else:
            blas.matmul(rows, weights[tap].reshape(fan_in, groups, -1).transpose(1, 2, 0), out=grouped_share)
        dx[reached] += share
    return dx[interior(shape, window.all_pads)]


def _correlate(x: Array, dy: Array, window: Window, fan_in: int) -> Array:
    """The filter's gradient, flattened: each tap's inputs times dy, summed over the batch and the places."""
    groups, fan_out = x.shape[-1] // fan_in, dy.shape[-1]
    if fan_in == 1 and groups > 4:
        x, step = pad(x, window.all_pads), fan_out // groups
        columns = [np.ascontiguousarray(dy[..., m::step]) for m in range(step)]
        sums = [[total_of_products(x[reached], part) for part in columns] for _, reached in window.taps()]
        return np.array(sums).mT.ravel()
    total = np.zeros((groups, math.prod(window.size) * fan_in, fan_out // groups), x.dtype)
    for block, rows in _patch_rows(x, window, groups):
        grouped = np.ascontiguousarray(dy[block]).reshape(rows.shape[1], groups, -1).swapaxes(0, 1)
        total += matrix_product(rows.mT, grouped)
    return total.swapaxes(0, 1).ravel()


def forward_shape(geometry: Geometry, x: Static, weights: Static) -> Shape:
    return _plan_forward(geometry, x.shape, weights.shape)[1]


def forward_kernel(geometry: Geometry, dtype: DType) -> Kernel:
    data_format = geometry.data_format
    convolve = _convolve_depthwise if geometry.depthwise else _convolve

    def forward(x: Array, weights: Array) -> Array:
        window, shape = _plan_forward(geometry, x.shape, weights.shape)
        if 0 in shape or not (x.size and weights.size):
            return np.zeros(shape, x.dtype)
        y = convolve(windows.to_channels_last(x, data_format), weights, window)
        return windows.from_channels_last(y, data_format)

    return widened(forward, dtype)


def _transposed_shape(geometry: Geometry, input_sizes: Static, weights: Static, dy: Static) -> Shape:
    return _plan_transposed(geometry, operands.vector(input_sizes, "input_sizes"), weights.shape, dy.shape)[1]


def _transposed_kernel(geometry: Geometry, dtype: DType) -> Kernel:
    data_format = geometry.data_format

    def transposed(input_sizes: Array, weights: Array, dy: Array) -> Array:
        shape: Any
        sizes = operands.vector(input_sizes, "input_sizes")
        window, shape = _plan_transposed(geometry, sizes, weights.shape, dy.shape)
        if 0 in shape or not (dy.size and weights.size):
            return np.zeros(shape, dy.dtype)
        if geometry.depthwise:  # The same as one group for each channel.
            weights = weights.reshape(*window.size, 1, -1)
        batch, lengths, channels = windows.split_axes(shape, data_format)
        spread = partial(_convolve_transposed, window=window, shape=(batch, *lengths, channels))
        dx = widened(spread, dtype)(windows.to_channels_last(dy, data_format), weights)
        return windows.from_channels_last(dx, data_format)

    return transposed


def _filter_shape(geometry: Geometry, x: Static, filter_sizes: Static, dy: Static) -> Shape:
    return _plan_filter(geometry, x.shape, operands.vector(filter_sizes, "filter_sizes"), dy.shape)[1]


def _filter_kernel(geometry: Geometry, dtype: DType) -> Kernel:
    def gradient(x: Array, filter_sizes: Array, dy: Array) -> Array:
        sizes = operands.vector(filter_sizes, "filter_sizes")
        window, _ = _plan_filter(geometry, x.shape, sizes, dy.shape)
        if 0 in sizes or not (x.size and dy.size):
            return np.zeros(sizes, x.dtype)
        x, dy = (windows.to_channels_last(image, geometry.data_format) for image in (x, dy))
        return _correlate(x, dy, window, 1 if geometry.depthwise else sizes[-2]).reshape(sizes)

    return widened(gradient, dtype)


def _declare_trio(names: Sequence[str], *declared: dict[str, Any], depthwise: bool = False) -> None:
    """Declare a convolution and its two backward ops. Each one's gradients are the other two."""
    forward, to_input, to_filter = map(function_for, names)

    def by_input(like: Tensor, weights: Tensor, dy: Tensor, attrs: Attrs) -> Grad:
        return lambda: to_input(shape_of(like), weights, dy, **windows.geometry(attrs))

    def by_filter(x: Tensor, like: Tensor, dy: Tensor, attrs: Attrs) -> Grad:
        return lambda: to_filter(x, shape_of(like), dy, **windows.geometry(attrs))

    def by_output(x: Tensor, weights: Tensor, attrs: Attrs) -> Grad:
        return lambda: forward(x, weights, **windows.geometry(attrs))

    def of_forward(dy: Tensor, x: Tensor, weights: Tensor, *, attrs: Attrs) -> Grads:
        return by_input(x, weights, dy, attrs), by_filter(x, weights, dy, attrs)

    def of_to_input(x: Tensor, sizes: Tensor, weights: Tensor, dy: Tensor, *, attrs: Attrs) -> Grads:
        return None, by_filter(x, weights, dy, attrs), by_output(x, weights, attrs)

    def of_to_filter(weights: Tensor, x: Tensor, sizes: Tensor, dy: Tensor, *, attrs: Attrs) -> Grads:
        return by_input(x, weights, dy, attrs), None, by_output(x, weights, attrs)

    def declare_one(k: int, inputs: str, infer: Any, build: Any, grad: Callable[..., Grads]) -> None:
        def shape(*given: Static, attrs: Attrs) -> Shape:
            return infer(Geometry.of(attrs, depthwise), *given)

        def kernel(T: DType, attrs: Attrs) -> Kernel:
            return build(Geometry.of(attrs, depthwise), T)

        declare(names[k], f"{inputs} -> output: T", declared[k], kernel=kernel, shape=shape, grad=grad)

    sizes = f"input_sizes: {'Tshape' if 'Tshape' in declared[1] else 'int32'}"
    declare_one(0, "input: T, filter: T", forward_shape, forward_kernel, of_forward)
    declare_one(1, f"{sizes}, filter: T, out_backprop: T", _transposed_shape, _transposed_kernel, of_to_input)
    inputs = "input: T, filter_sizes: int32, out_backprop: T"
    declare_one(2, inputs, _filter_shape, _filter_kernel, of_to_filter)


_PLANAR = {
    "T": FLOATS,
    "strides": Attr("list(int)"),
    "padding": choice("SAME", "VALID", "EXPLICIT"),
    "explicit_paddings": Attr("list(int)", ()),
    "data_format": choice("NHWC", "NCHW", default="NHWC"),
    "dilations": Attr("list(int)", (1,) * 4),
}
_CONV_2D = _PLANAR | {"T": FLOATS | dtypes.int32, "use_cudnn_on_gpu": True}
_CONV_3D = {
    "T": FLOATS,
    "strides": Attr("list(int)", minimum=5),
    "padding": choice("SAME", "VALID"),
    "data_format": choice("NDHWC", "NCDHW", default="NDHWC"),
    "dilations": Attr("list(int)", (1,) * 5),
}

_declare_trio(
    ("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"),
    _CONV_2D,
    _CONV_2D,
    _CONV_2D | {"T": FLOATS},
)
_declare_trio(
    ("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"),
    _CONV_3D,
    _CONV_3D | {"Tshape": INDEX.default(dtypes.int32)},
    _CONV_3D,
)
_declare_trio(
    ("DepthwiseConv2dNative", "DepthwiseConv2dNativeBackpropInput", "DepthwiseConv2dNativeBackpropFilter"),
    *[_PLANAR] * 3,
    depthwise=True,
)
