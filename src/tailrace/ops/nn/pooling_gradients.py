"""The gradients of pooling, and the maximum that tells where it was found.

Ties follow TensorFlow's CPU: in two dimensions a window's first maximum takes the whole gradient,
while in three every element within 1e-5 of the maximum gets all of it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, INDEX, REAL, Attr, choice
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.formulas import NUMPY_OPS
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Dims, Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops import also_op
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import widened
from tailrace.ops.common.gradients import (
    Grads,
    integers,
    shape_of,
)
from tailrace.ops.nn import pooling, windows
from tailrace.ops.nn.pooling import Pool, with_window
from tailrace.ops.nn.windows import Window

_Ints = tuple[int, ...]

_ALL = slice(None)
TIE_3D = 1e-5
_WINDOWS_IN_CACHE = 1 << 16
_PLANAR, _SOLID = pooling.window_attrs("NHWC", "NCHW"), pooling.window_attrs("NDHWC", "NCDHW")
_MAX_TYPE = REAL.default(dtypes.float32)
_FROM_BOTH_ENDS = "orig_input: {0}, orig_output: {0}, grad: T"
_SECOND_VERSION = f"{_FROM_BOTH_ENDS.format('T')}, ksize: int32, strides: int32 -> output: T"


def _place(x: Shape, pooled: Sequence[Array | Static], pool: Pool) -> Window:
    """The window over x, once the tensors that should have the pooled shape are seen to have it."""
    window, expected = pooling.plan(x, pool)
    for y in pooled:
        shapes.merge(y.shape, expected, "the shapes of what comes back and of the pool's output")
    return window


def _pooled_size(window: Window, x: Array) -> int:
    return x.size and math.prod(window.output)


def _argmax(x: Array, window: Window) -> Array:
    """The flat index within its image of each window's first maximum. NaN wins only by coming first."""
    batch, height, width, channels = x.shape
    if not _pooled_size(window, x):
        return np.zeros((batch, *window.output, channels), np.int64)
    rows, columns = (
        np.maximum(np.arange(count) * stride - before, 0)
        for count, stride, (before, _) in zip(window.output, window.strides, window.pads, strict=True)
    )
    positions = np.arange(height * width, dtype=np.min_scalar_type(height * width)).reshape(
        1, height, width, 1
    )
    best, first = x[:, rows[:, None], columns], positions[:, rows[:, None], columns]
    stuck, found = best != best, np.broadcast_to(first, best.shape).copy()
    for _, places, met in window.meetings(x):
        # Positions only grow, so a maximum does the work of a selection, without its branches.
        np.maximum(found[places], (x[met] > best[places]) * positions[met], out=found[places])
        np.fmax(best[places], x[met], out=best[places])
    np.copyto(found, first, where=stuck)
    return found * np.int64(channels) + np.arange(channels)


def _image_starts(x: Array) -> Array:
    return np.arange(len(x)).reshape(-1, 1, 1, 1) * math.prod(x.shape[1:])


def _transposed_by(other: str) -> Callable[..., Grads]:
    """The gradient of an op that moves its third input along routes which the first two only choose."""

    def grad(upstream: Tensor, x: Tensor, y: Tensor, moved: Tensor, *window: Tensor, attrs: Attrs) -> Grads:
        def moved_back() -> Tensor:
            geometry, source, values = windows.geometry(attrs), x, upstream
            if pads := geometry.pop("explicit_paddings", ()):  # Only MaxPoolGrad can pad like this.
                pairs, geometry["padding"] = raw.Reshape(integers(pads), integers([4, 2])), "VALID"
                source, values = raw.PadV2(x, pairs, -math.inf), raw.Pad(upstream, pairs)
            return getattr(raw, other)(source, y, values, *window, **geometry)

        return lambda: raw.ZerosLike(x), lambda: raw.ZerosLike(y), moved_back

    return grad


@op(
    f"{_FROM_BOTH_ENDS.format('T')} -> output: T",
    **_PLANAR | {"padding": choice("SAME", "VALID", "EXPLICIT")},
    explicit_paddings=Attr("list(int)", ()),
    T=_MAX_TYPE,
)
class MaxPoolGrad:
    grad = _transposed_by("MaxPoolGradGrad")

    @staticmethod
    def shape(x: Static, *pooled: Static, attrs: Attrs) -> Shape:
        _place(x.shape, pooled, pool := Pool.of(attrs))
        return shapes.with_rank(x.shape, len(pool.data_format))

    @staticmethod
    def kernel(T: DType, data_format: str, attrs: Attrs) -> Kernel:
        pool = Pool.of(attrs)

        def gradient(x: Array, y: Array, dy: Array) -> Array:
            window = _place(x.shape, (y, dy), pool)
            x, dy = (windows.to_channels_last(image, data_format) for image in (x, dy))
            dx, step = np.zeros(x.shape, dy.dtype), max(_WINDOWS_IN_CACHE // (dy[:1].size or 1), 1)
            for start in range(0, len(x) if x.size else 0, step):
                part = slice(start, start + step)
                indices = _argmax(x[part], window)
                indices += _image_starts(x[part])
                np.add.at(dx[part].ravel(), indices.ravel(), dy[part].ravel())
            return windows.from_channels_last(dx, data_format)

        return widened(gradient, T)


@op(_SECOND_VERSION, padding=_PLANAR["padding"], data_format=_PLANAR["data_format"], T=_MAX_TYPE)
class MaxPoolGradV2:
    grad = _transposed_by("MaxPoolGradGradV2")

    @staticmethod
    def shape(x: Static, *_: Static) -> Shape:
        return shapes.with_rank(x.shape, 4)

    @staticmethod
    def kernel(T: DType, data_format: str, attrs: Attrs) -> Kernel:
        return lambda *x: MaxPoolGrad.kernel(T, data_format, with_window(attrs, *x[3:]))(*x[:3])


_NARROW_TYPE = (FLOATS - dtypes.float64).default(dtypes.float32)


@op(f"{_FROM_BOTH_ENDS.format('TInput')} -> output: T", **_SOLID, T=_NARROW_TYPE, TInput=_NARROW_TYPE)
class MaxPool3DGrad:
    shape = MaxPoolGrad.shape
    grad = _transposed_by("MaxPool3DGradGrad")

    @staticmethod
    def kernel(T: DType, data_format: str, attrs: Attrs) -> Kernel:
        pool = Pool.of(attrs)

        def gradient(*images: Array) -> Array:
            window = _place(images[0].shape, images[1:], pool)
            x, y, dy = (
                windows.to_channels_last(v, data_format).astype(np.float32, copy=False) for v in images
            )
            dx = np.zeros(x.shape, np.float32)
            for _, places, met in window.meetings(x) if _pooled_size(window, x) else ():
                dx[met] += NUMPY_OPS.select(
                    abs(x[met] - y[places]) < TIE_3D, dy[places], np.zeros((), dx.dtype)
                )
            return windows.from_channels_last(dx.astype(T.numpy, copy=False), data_format)

        return gradient


@op(f"{_FROM_BOTH_ENDS.format('T')} -> output: T", **_PLANAR, T=REAL)
class MaxPoolGradGrad:
    """From each window of `grad`, take the element at the first place where the input equals the output."""

    grad = _transposed_by("MaxPoolGrad")

    @staticmethod
    def shape(x: Static, y: Static, values: Static, *, attrs: Attrs) -> Shape:
        shape = shapes.merge(x.shape, values.shape, "the shapes of orig_input and grad")
        pooled = pooling.plan(shape, Pool.of(attrs))[1]
        return shapes.merge(y.shape, pooled, "the shapes of orig_output and of the pool's output")

    @staticmethod
    def kernel(data_format: str, attrs: Attrs) -> Kernel:
        pool = Pool.of(attrs)

        def pick(*images: Array) -> Array:
            shapes.merge(images[0].shape, images[2].shape, "the shapes of orig_input and grad")
            window = _place(images[0].shape, images[1:2], pool)
            x, y, values = (windows.to_channels_last(image, data_format) for image in images)
            picked = np.zeros(y.shape, values.dtype)
            for _, places, met in reversed(list(window.meetings(x))) if y.size else ():
                np.copyto(picked[places], values[met], where=x[met] == y[places])
            return windows.from_channels_last(picked, data_format)

        return pick


@op(_SECOND_VERSION, padding=_PLANAR["padding"], data_format=_PLANAR["data_format"], T=REAL)
class MaxPoolGradGradV2:
    grad = _transposed_by("MaxPoolGradV2")

    @staticmethod
    def shape(x: Static, y: Static, *_: Static) -> Shape:
        return shapes.with_rank(y.shape, 4)

    @staticmethod
    def kernel(data_format: str, attrs: Attrs) -> Kernel:
        return lambda *x: MaxPoolGradGrad.kernel(data_format, with_window(attrs, *x[3:]))(*x[:3])


@op(f"{_FROM_BOTH_ENDS.format('T')} -> output: T", **_SOLID, T=REAL)
class MaxPool3DGradGrad(MaxPoolGradGrad):
    grad = _transposed_by("MaxPool3DGrad")


_WITH_ARGMAX = {name: _PLANAR[name] for name in ("ksize", "strides", "padding")}
_WITH_ARGMAX["include_batch_in_index"] = False


@op("input: T -> output: T, argmax: Targmax", **_WITH_ARGMAX, T=REAL, Targmax=INDEX.default(dtypes.int64))
class MaxPoolWithArgmax:
    @staticmethod
    def shape(x: Static, *, attrs: Attrs) -> tuple[Shape, Shape]:
        shape = pooling.plan(x.shape, Pool.of(attrs))[1]
        return shape, shape

    @staticmethod
    def kernel(T: DType, Targmax: DType, include_batch_in_index: bool, attrs: Attrs) -> Kernel:
        pool = Pool.of(attrs)

        def maximum(x: Array) -> tuple[Array, Array]:
            if not x.size:
                raise InvalidArgumentError(
                    f"the input cannot be empty, but its shape is {shapes.show(x.shape)}"
                )
            within = _argmax(x, _place(x.shape, (), pool))
            indices = within + _image_starts(x)
            chosen = indices if include_batch_in_index else within
            return x.ravel()[indices], chosen.astype(Targmax.numpy, copy=False)

        return widened(maximum, T)

    @staticmethod
    def grad(dys: Sequence[Tensor], x: Tensor, *, result: Sequence[Tensor], attrs: Attrs) -> Grads:
        argmax = raw.Cast(result[1], DstT=dtypes.int64)  # TensorFlow has no kernel for narrower indices.
        return raw.MaxPoolGradWithArgmax(x, dys[0], argmax, **{name: attrs[name] for name in _WITH_ARGMAX})


@op("input: T, grad: T, argmax: Targmax -> output: T", **_WITH_ARGMAX, T=REAL, Targmax=INDEX)
class MaxPoolGradWithArgmax:
    shape = MaxPoolGrad.shape

    @staticmethod
    def kernel(T: DType, include_batch_in_index: bool, attrs: Attrs) -> Kernel:
        pool = Pool.of(attrs)

        def gradient(x: Array, dy: Array, argmax: Array) -> Array:
            _place(x.shape, (dy, argmax), pool)
            indices = argmax if include_batch_in_index else argmax + _image_starts(x)
            if indices.size and (indices.min() < 0 or indices.max() >= x.size):
                raise InvalidArgumentError(
                    f"argmax ranges from {argmax.min()} to {argmax.max()}, "
                    f"which reaches outside an input of shape {shapes.show(x.shape)}",
                    fix="give include_batch_in_index the value that it had in the pooling",
                )
            dx = np.zeros(x.shape, dy.dtype)
            np.add.at(dx.ravel(), indices.ravel(), dy.ravel())
            return dx

        return widened(gradient, T)

    @staticmethod
    def grad(
        upstream: Tensor, x: Tensor, dy: Tensor, argmax: Tensor, *, include_batch_in_index: bool
    ) -> Grads:
        batch_dims = int(not include_batch_in_index)
        flat = raw.Reshape(upstream, [shape_of(x)[0], -1] if batch_dims else integers([-1]))
        return None, raw.GatherV2(flat, argmax, integers(batch_dims), batch_dims=batch_dims)


def _averaged_input(sizes: Any, data_format: str) -> Dims:
    dims = operands.counts(sizes, "orig_input_shape")
    return shapes.with_rank(dims, len(data_format), "the tensor of orig_input_shape")


@also_op("AvgPool3DGrad", "orig_input_shape: int32, grad: T -> output: T", **_SOLID, T=FLOATS)
@op("orig_input_shape: int32, grad: T -> output: T", **_PLANAR, T=FLOATS)
class AvgPoolGrad:
    @staticmethod
    def shape(sizes: Static, dy: Static, *, data_format: str, attrs: Attrs) -> Shape:
        shape = _averaged_input(sizes, data_format)
        _place(shape, (dy,), Pool.of(attrs))
        return shape

    @staticmethod
    def kernel(T: DType, data_format: str, attrs: Attrs) -> Kernel:
        pool = Pool.of(attrs)

        def gradient(sizes: Array, dy: Array) -> Array:
            shape: Any = _averaged_input(sizes, data_format)
            window = _place(shape, (dy,), pool)
            if not dy.size:
                return np.zeros(shape, dy.dtype)
            _, lengths, _ = windows.split_axes(shape, data_format)
            dy = windows.to_channels_last(dy, data_format) / pooling.counts(window, lengths).astype(dy.dtype)
            # Spread along one axis after another; the first last, where the runs are longest.
            for axis, length in reversed(list(enumerate(lengths))):
                spread: Any = operands.replace(dy.shape, axis + 1, length)
                dx, before = np.zeros(spread, dy.dtype), (_ALL,) * (axis + 1)
                for _, places, met in window.overlaps(axis, length):
                    dx[*before, met] += dy[*before, places]
                dy = dx
            return windows.from_channels_last(dy, data_format)

        return widened(gradient, T)

    @staticmethod
    def grad(upstream: Tensor, *_: Tensor, data_format: str, attrs: Attrs) -> Grads:
        average = raw.AvgPool if len(data_format) == 4 else raw.AvgPool3D
        return None, average(upstream, **windows.geometry(attrs))
