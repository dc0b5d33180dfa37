"""The maximum or the mean of each window, for any number of spatial axes.

Padding never counts. As on TensorFlow's CPU, a maximum passes over NaN, and the 2-D one is never
below the type's lowest finite value.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, REAL, Attr, choice
from tailrace.core.caches import shape_cache
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, UnimplementedError
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Dims, Shape, show
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops import also_op
from tailrace.ops.array.padding import pad
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import widened
from tailrace.ops.common.gradients import (
    Grads,
    shape_of,
)
from tailrace.ops.common.numpy_extras import lowest_value
from tailrace.ops.common.summation import SHORT, reduce_axes
from tailrace.ops.nn import windows
from tailrace.ops.nn.windows import Window

_Ints = tuple[int, ...]


class Pool(NamedTuple):
    """The attributes that place a pool's window."""

    ksize: _Ints
    strides: _Ints
    padding: str
    data_format: str = "NHWC"
    explicit_paddings: _Ints = ()

    @classmethod
    def of(cls, attrs: Attrs) -> "Pool":
        return cls(**windows.geometry(attrs))


def with_window(attrs: Attrs, ksize: Any, strides: Any) -> Attrs:
    """The second version of an op takes as inputs what the first has as attributes."""
    return {**attrs, "ksize": operands.vector(ksize, "ksize"), "strides": operands.vector(strides, "strides")}


@shape_cache
def plan(shape: Shape, pool: Pool) -> tuple[Window, Dims]:
    """The window, and the shape of the output."""
    ksize, strides, padding, data_format, explicit_paddings = pool
    batch, _, channels = windows.split_shape(shape, data_format)
    size = windows.spatial_steps(ksize, "ksize", data_format)
    window = windows.window(shape, size, strides, padding, data_format, None, explicit_paddings)
    if explicit_paddings and any(max(pair) >= extent for pair, extent in zip(window.pads, size, strict=True)):
        raise InvalidArgumentError(
            f"explicit_paddings {show(explicit_paddings)} must be smaller than the window, {show(ksize)}"
        )
    return window, windows.join_axes(batch, window.output, channels, data_format)


def _pool(combine: np.ufunc, x: Array, window: Window, identity: Any) -> Array:
    """Reduce one spatial axis after another, which takes the sum of the window's sides in passes."""
    for axis, size in enumerate(window.size):
        pads = [window.pads[axis] if other == axis + 1 else (0, 0) for other in range(x.ndim)]
        x = pad(x, pads, identity)
        before = (slice(None),) * (axis + 1)
        if window.output[axis] == 1:
            x = reduce_axes(combine, x[*before, :size], (axis + 1,), True)
            continue
        if size > SHORT and window.output[axis]:
            spans = sliding_window_view(x, size, axis + 1)[*before, window.reach(axis, 0)]
            x = reduce_axes(combine, spans, (x.ndim,))
            continue
        first, *rest = (x[*before, window.reach(axis, offset)] for offset in range(size))
        x = combine(first, rest[0]) if rest else first
        for part in rest[1:]:
            combine(x, part, out=x)
    return x


def _max_pool(x: Array, window: Window, lowest: Any, data_format: str) -> Array:
    y = _pool(np.fmax, windows.to_channels_last(x, data_format), window, lowest)
    return windows.from_channels_last(np.fmax(y, lowest), data_format)


def _channel_window(pool: Pool) -> int:
    """How many channels a 2-D maximum takes at a time. It pools either them or space."""
    ksize, strides, _, data_format, _ = pool
    if len(ksize) != 4 or len(strides) != 4 or min(ksize) < 1:
        raise InvalidArgumentError(f"ksize {show(ksize)} and strides {show(strides)} need 4 positive entries")
    batch, spatial, depth = windows.split_axes(ksize, data_format)
    if depth > 1 and (batch != 1 or spatial != (1, 1) or strides != ksize):
        raise UnimplementedError(
            f"cannot pool channels with ksize {show(ksize)} and strides {show(strides)}",
            fix="make the two equal, and 1 for every other axis",
        )
    return depth


def _channel_pooled(shape: Shape, depth: int, data_format: str) -> Dims:
    batch, spatial, channels = windows.split_shape(shape, data_format)
    if channels and channels % depth:
        raise UnimplementedError(f"cannot pool {channels} channels in windows of {depth}: some are left over")
    return windows.join_axes(batch, spatial, channels and channels // depth, data_format)


_MAX_2D = {
    "T": (REAL - dtypes.uint32 - dtypes.uint64).default(dtypes.float32),
    "data_format": choice("NHWC", "NCHW", "NCHW_VECT_C", default="NHWC"),
}


def window_attrs(*formats: str) -> dict[str, Any]:
    per_axis = Attr("list(int)", minimum=len(formats[0]))
    return {
        "ksize": per_axis,
        "strides": per_axis,
        "padding": choice("SAME", "VALID"),
        "data_format": choice(*formats, default=formats[0]),
    }


@op(
    "input: T -> output: T",
    **window_attrs("NHWC") | _MAX_2D | {"padding": choice("SAME", "VALID", "EXPLICIT")},
    explicit_paddings=Attr("list(int)", ()),
)
class MaxPool:
    @staticmethod
    def shape(x: Static, *, attrs: Attrs) -> Shape:
        if (depth := _channel_window(pool := Pool.of(attrs))) > 1:
            return _channel_pooled(x.shape, depth, pool.data_format)
        return plan(x.shape, pool)[1]

    @staticmethod
    def kernel(T: DType, attrs: Attrs) -> Kernel:
        _, _, padding, data_format, pads = pool = Pool.of(attrs)
        depth, lowest = _channel_window(pool), lowest_value(T)
        if padding == "EXPLICIT" and len(pads) != 8:
            raise InvalidArgumentError(f"explicit_paddings needs 8 entries, but is {show(pads)}")

        def over_space(x: Array) -> Array:
            return _max_pool(x, plan(x.shape, pool)[0], lowest, data_format)

        def over_channels(x: Array) -> Array:
            _channel_pooled(x.shape, depth, data_format)
            x = windows.to_channels_last(x, data_format)
            groups = x.reshape(*x.shape[:-1], x.shape[-1] // depth, depth)
            return windows.from_channels_last(np.fmax.reduce(groups, -1), data_format)

        return widened(over_channels if depth > 1 else over_space, T)

    @staticmethod
    def grad(dy: Tensor, x: Tensor, *, result: Tensor, attrs: Attrs) -> Grads:
        return raw.MaxPoolGrad(x, result, dy, **windows.geometry(attrs))


@op("input: T, ksize: int32, strides: int32 -> output: T", padding=choice("SAME", "VALID"), **_MAX_2D)
class MaxPoolV2:
    @staticmethod
    def shape(x: Static, *window: Static, attrs: Attrs) -> Shape:
        attrs = with_window(attrs, *window)
        if shapes.is_known(attrs["ksize"]) and shapes.is_known(attrs["strides"]):
            return MaxPool.shape(x, attrs=attrs)
        return (windows.split_shape(x.shape, attrs["data_format"])[0], None, None, None)

    @staticmethod
    def kernel(T: DType, attrs: Attrs) -> Kernel:
        return lambda x, *window: MaxPool.kernel(T, with_window(attrs, *window))(x)

    @staticmethod
    def grad(dy: Tensor, x: Tensor, ksize: Tensor, strides: Tensor, *, result: Tensor, attrs: Attrs) -> Grads:
        return raw.MaxPoolGradV2(x, result, dy, ksize, strides, **windows.geometry(attrs))


class _SpatialPool:
    @staticmethod
    def shape(x: Static, *, attrs: Attrs) -> Shape:
        return plan(x.shape, Pool.of(attrs))[1]


@op("input: T -> output: T", **window_attrs("NDHWC", "NCDHW"), T=FLOATS - dtypes.float64)
class MaxPool3D(_SpatialPool):
    @staticmethod
    def kernel(T: DType, data_format: str, attrs: Attrs) -> Kernel:
        pool = Pool.of(attrs)
        return widened(lambda x: _max_pool(x, plan(x.shape, pool)[0], -np.inf, data_format), T)

    @staticmethod
    def grad(dy: Tensor, x: Tensor, *, result: Tensor, attrs: Attrs) -> Grads:
        return raw.MaxPool3DGrad(x, result, dy, **windows.geometry(attrs))


def counts(window: Window, lengths: _Ints) -> Array:
    """How many elements that are not padding each window holds."""
    sides = []
    for axis, length in enumerate(lengths):
        starts = np.arange(window.output[axis]) * window.strides[axis] - window.pads[axis][0]
        sides.append(np.minimum(starts + window.size[axis], length) - np.maximum(starts, 0))
    return reduce(np.multiply.outer, sides)[..., None]


@also_op("AvgPool3D", "input: T -> output: T", **window_attrs("NDHWC", "NCDHW"), T=FLOATS)
@op("value: T -> output: T", **window_attrs("NHWC", "NCHW"), T=FLOATS)
class AvgPool(_SpatialPool):
    @staticmethod
    def kernel(T: DType, data_format: str, attrs: Attrs) -> Kernel:
        pool = Pool.of(attrs)

        def average(x: Array) -> Array:
            window, _ = plan(x.shape, pool)
            x = windows.to_channels_last(x, data_format)
            y = _pool(np.add, x, window, None) / counts(window, x.shape[1:-1]).astype(x.dtype)
            return windows.from_channels_last(y, data_format)

        return widened(average, T)

    @staticmethod
    def grad(dy: Tensor, x: Tensor, *, data_format: str, attrs: Attrs) -> Grads:
        backward = raw.AvgPoolGrad if len(data_format) == 4 else raw.AvgPool3DGrad
        return backward(shape_of(x), dy, **windows.geometry(attrs))
