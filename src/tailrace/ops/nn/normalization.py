"""Batch normalization and local response normalization, with their gradients."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, Types, choice
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Dim, Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops import also_op
from tailrace.ops.common.blocks import in_blocks
from tailrace.ops.common.elementwise import Widened
from tailrace.ops.common.gradients import (
    Grads,
)
from tailrace.ops.common.halves import astype
from tailrace.ops.common.summation import channel_totals
from tailrace.ops.nn import windows
from tailrace.ops.nn.normalization_gradients import of_batch_norm, of_batch_norm_gradient

_FLOAT32 = Types(dtypes.float32)
_NARROW_FLOATS = FLOATS - dtypes.float64
_VECTORS = ("scale", "offset", "mean", "variance")


def _reads_estimates(attrs: Attrs) -> bool:
    return not attrs["is_training"] or attrs["exponential_avg_factor"] != 1


def _batch_norm_shapes(
    x: Shape, vectors: list[Shape], data_format: str, reads_estimates: bool
) -> tuple[Shape, Dim]:
    named = dict(zip(_VECTORS, vectors, strict=True))
    if not reads_estimates:  # Their lengths do not matter then.
        for name in ("mean", "variance"):
            shapes.with_rank(named.pop(name), 1, name)
    return _per_channel(x, named, data_format)


def _per_channel(x: Shape, vectors: Mapping[str, Shape], data_format: str) -> tuple[Shape, Dim]:
    """The shape of x, and the number of its channels, for each of which the vectors have an entry."""
    # TensorFlow's kernel takes either rank under either kind of name.
    rank = len(x) if x is not None and len(x) in (4, 5) else len(data_format)
    dims = list(shapes.with_rank(x, rank, "x"))
    axis = 1 if windows.channels_first(data_format) else -1
    for name, shape in vectors.items():
        (length,) = shapes.with_rank(shape, 1, name)
        dims[axis] = shapes.merge_dim(dims[axis], length, f"the channels of x and the length of {name}")
    return None if x is None else tuple(dims), dims[axis]


def _channel_means(x: Array) -> Array:
    return channel_totals(x) / (x.size // x.shape[-1])


def _normalized(x: Array, mean: Array, factor: Array, offset: Array) -> Array:
    y = astype(x, np.float32) - mean
    y *= factor
    y += offset
    return astype(y, x.dtype)


def _signature(statistic: str, reserves: int) -> str:
    inputs = ["x: T", *(f"{name}: {statistic}" for name in _VECTORS)]
    names = ["batch_mean", "batch_variance", *(f"reserve_space_{i + 1}" for i in range(reserves))]
    return f"{', '.join(inputs)} -> y: T, {', '.join(f'{name}: {statistic}' for name in names)}"


_BATCH_NORM: dict[str, Any] = {
    "epsilon": 1e-4,
    "exponential_avg_factor": 1.0,
    "data_format": choice("NHWC", "NCHW", default="NHWC"),
    "is_training": True,
}
_ANY_FORMAT = {"data_format": choice("NHWC", "NCHW", "NDHWC", "NCDHW", default="NHWC")}


@op(_signature("T", 2), T=_FLOAT32, **_BATCH_NORM)
class FusedBatchNorm:
    """Normalize each channel by the given estimates, or in training by the batch's own moments.

    After y come the estimates, which training moves toward the batch's mean and unbiased variance,
    and then the two moments that y was made with, for the gradient.
    """

    grad = of_batch_norm("FusedBatchNormGrad")

    @staticmethod
    def shape(x: Static, *vectors: Static, attrs: Attrs) -> tuple[Shape, ...]:
        given = [v.shape for v in vectors]
        y, channels = _batch_norm_shapes(x.shape, given, attrs["data_format"], _reads_estimates(attrs))
        return y, *[(channels,)] * 4

    @staticmethod
    def kernel(attrs: Attrs) -> Kernel:
        epsilon, data_format, is_training = attrs["epsilon"], attrs["data_format"], attrs["is_training"]
        factor, reads_estimates = attrs["exponential_avg_factor"], _reads_estimates(attrs)

        def normalize(x: Array, *vectors: Array) -> tuple[Array, ...]:
            _batch_norm_shapes(x.shape, [v.shape for v in vectors], data_format, reads_estimates)
            scale, offset, estimated_mean, estimated_variance = vectors
            if not x.size:
                return x, *[np.full_like(scale, np.nan)] * 4
            x = windows.to_channels_last(x, data_format)
            mean, variance = estimates = estimated_mean, estimated_variance
            if is_training:
                mean = _channel_means(wide := astype(x, np.float32))
                variance = _channel_means(np.square(centred := wide - mean, out=centred))
                count = x.size // scale.size
                estimates = mean, variance * (count / max(count - 1, 1))
                if reads_estimates:
                    estimates = (
                        (1 - factor) * estimated_mean + factor * estimates[0],
                        (1 - factor) * estimated_variance + factor * estimates[1],
                    )
            y = in_blocks(_normalized, x, mean, scale / np.sqrt(variance + epsilon), offset)
            return windows.from_channels_last(y, data_format), *estimates, mean, variance

        return normalize


@op(_signature("U", 2), T=_NARROW_FLOATS, U=_FLOAT32, **_BATCH_NORM)
class FusedBatchNormV2(FusedBatchNorm):
    grad = of_batch_norm("FusedBatchNormGradV2")


@op(_signature("U", 3), T=_NARROW_FLOATS, U=_FLOAT32, **_BATCH_NORM | _ANY_FORMAT)
class FusedBatchNormV3:
    """Adds an output for cuDNN's own use, which elsewhere is a zero."""

    grad = of_batch_norm("FusedBatchNormGradV3")

    @staticmethod
    def shape(*inputs: Static, attrs: Attrs) -> tuple[Shape, ...]:
        return *FusedBatchNorm.shape(*inputs, attrs=attrs), ()

    @staticmethod
    def kernel(attrs: Attrs) -> Kernel:
        normalize = FusedBatchNorm.kernel(attrs)
        return lambda *inputs: (*normalize(*inputs), np.zeros((), np.float32))


def _gradient_shapes(inputs: Sequence[Array | Static], data_format: str) -> tuple[Shape, Dim]:
    dy, x, *vectors = (value.shape for value in inputs[:5])
    named = dict(zip(("scale", "reserve_space_1", "reserve_space_2"), vectors, strict=True))
    return _per_channel(shapes.merge(dy, x, "the shapes of y_backprop and x"), named, data_format)


def _gradient_signature(scale: str, statistic: str, reserves: int) -> str:
    spaces = [f"reserve_space_{i + 1}: {statistic}" for i in range(reserves + 2)]
    inputs = ["y_backprop: T", "x: T", f"scale: {scale}", *spaces[:reserves]]
    outputs = [f"scale_backprop: {statistic}", f"offset_backprop: {statistic}", *spaces[reserves:]]
    return f"{', '.join(inputs)} -> x_backprop: T, {', '.join(outputs)}"


_GRADIENT = {name: attr for name, attr in _BATCH_NORM.items() if name != "exponential_avg_factor"}


@also_op(
    "FusedBatchNormGradV3",
    _gradient_signature("float32", "U", 3),
    T=_NARROW_FLOATS,
    U=_FLOAT32,
    **_GRADIENT | _ANY_FORMAT,
)
@also_op(
    "FusedBatchNormGradV2", _gradient_signature("float32", "U", 2), T=_NARROW_FLOATS, U=_FLOAT32, **_GRADIENT
)
@op(_gradient_signature("T", "T", 2), T=_FLOAT32, **_GRADIENT)
class FusedBatchNormGrad:
    """The reserves hold the mean and variance that y was made with. Only in training do they depend on x."""

    grad = of_batch_norm_gradient

    @staticmethod
    def shape(*inputs: Static, data_format: str) -> tuple[Shape, ...]:
        x, channels = _gradient_shapes(inputs, data_format)
        return x, (channels,), (channels,), (0,), (0,)

    @staticmethod
    def compute(*inputs: Array, epsilon: float, data_format: str, is_training: bool) -> tuple[Array, ...]:
        _gradient_shapes(inputs, data_format)
        dy, x = (windows.to_channels_last(astype(v, np.float32), data_format) for v in inputs[:2])
        scale, mean, variance = inputs[2:5]
        unused = [np.zeros(0, np.float32)] * 2
        if not x.size:
            return inputs[1], *[np.zeros_like(scale)] * 2, *unused
        inverse, dx = 1 / np.sqrt(variance + epsilon), x - mean
        d_offset, d_scale = channel_totals(dy), channel_totals(dy * dx) * inverse
        if is_training:
            count = x.size // scale.size
            dx *= d_scale * inverse / -count
            dx += dy
            dx -= d_offset / count
        np.multiply(dx if is_training else dy, scale * inverse, out=dx)
        dx = windows.from_channels_last(astype(dx, inputs[1].dtype), data_format)
        return dx, d_scale, d_offset, *unused


def _nearby_sums(x: Array, radius: int) -> Array:
    sums = x.copy()
    for shift in range(1, min(radius + 1, x.shape[-1]) if x.size else 0):
        sums[..., shift:] += x[..., :-shift]
        sums[..., :-shift] += x[..., shift:]
    return sums


_LRN = {
    "depth_radius": 5,
    "bias": 1.0,
    "alpha": 1.0,
    "beta": 0.5,
    "T": _NARROW_FLOATS.default(dtypes.float32),
}


@op("input: T -> output: T", **_LRN)
class LRN(Widened):
    """Divide by `(bias + alpha * s) ** beta`, where s sums the squares of the nearby channels."""

    @staticmethod
    def shape(*images: Static | Array, depth_radius: int) -> Shape:
        if depth_radius < 0:
            raise InvalidArgumentError(f"depth_radius cannot be negative, but is {depth_radius}")
        merge = partial(shapes.merge, what="the shapes of the gradient, the input and the output")
        return shapes.with_rank(reduce(merge, [image.shape for image in images]), 4)

    @staticmethod
    def compute_wide(x: Array, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Array:
        LRN.shape(x, depth_radius=depth_radius)
        return x * (bias + alpha * _nearby_sums(x * x, depth_radius)) ** -beta

    @staticmethod
    def grad(dy: Tensor, x: Tensor, *, result: Tensor, attrs: Attrs) -> Grads:
        return raw.LRNGrad(dy, x, result, **{name: attrs[name] for name in _LRN})


@op("input_grads: T, input_image: T, output_image: T -> output: T", **_LRN)
class LRNGrad(Widened):
    shape = LRN.shape

    @staticmethod
    def compute_wide(
        dy: Array, x: Array, y: Array, *, depth_radius: int, bias: float, alpha: float, beta: float
    ) -> Array:
        LRN.shape(dy, x, y, depth_radius=depth_radius)
        norm = bias + alpha * _nearby_sums(x * x, depth_radius)
        return dy * norm**-beta - 2 * alpha * beta * x * _nearby_sums(dy * y / norm, depth_radius)
