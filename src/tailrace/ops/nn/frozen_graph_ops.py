"""Ops that only old frozen graphs hold: the first batch norm, and what `optimize_for_inference` fused."""

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, Attr, choice
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Attrs, Kernel, OpRole
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.array.padding import MirrorPad
from tailrace.ops.common.elementwise import Widened
from tailrace.ops.common.gradients import (
    Grads,
    integers,
)
from tailrace.ops.image.resizing import bilinear, resized_shape
from tailrace.ops.nn.convolution import Geometry, forward_kernel, forward_shape

_FLOATS = FLOATS - dtypes.bfloat16


def _normalized_shape(x: Array | Static, *vectors: Array | Static) -> Shape:
    *leading, channels = shapes.with_rank(x.shape, 4, "t")
    for name, vector in zip(("m", "v", "beta", "gamma"), vectors, strict=True):
        (length,) = shapes.with_rank(vector.shape, 1, name)
        channels = shapes.merge_dim(channels, length, f"the channels of t and the length of {name}")
    return *leading, channels


@op(
    "t: T, m: T, v: T, beta: T, gamma: T -> result: T",
    T=_FLOATS,
    variance_epsilon=float,
    scale_after_normalization=bool,
)
class BatchNormWithGlobalNormalization(Widened):
    """In a prepared graph it is a FusedBatchNorm, if of float32."""

    shape = _normalized_shape

    @staticmethod
    def compute_wide(
        x: Array,
        mean: Array,
        variance: Array,
        beta: Array,
        gamma: Array,
        *,
        variance_epsilon: float,
        scale_after_normalization: bool,
    ) -> Array:
        _normalized_shape(x, mean, variance, beta, gamma)
        scale = gamma if scale_after_normalization else 1
        return (x - mean) * (scale / np.sqrt(variance + variance_epsilon)) + beta

    @staticmethod
    def grad(
        dy: Tensor, x: Tensor, *vectors: Tensor, variance_epsilon: float, scale_after_normalization: bool
    ) -> Grads:
        mean, variance, _, gamma = vectors
        pixels, inverse = integers([0, 1, 2]), raw.Rsqrt(variance + variance_epsilon)
        gain = gamma * inverse if scale_after_normalization else inverse
        total, moment = raw.Sum(dy, pixels), raw.Sum(dy * (x - mean), pixels)
        return (
            lambda: dy * gain,
            lambda: -total * gain,
            lambda: moment * gain * inverse * inverse * -0.5,
            total,
            lambda: moment * inverse if scale_after_normalization else raw.ZerosLike(gamma),
        )


_PADDED_CONVOLUTION = {
    "mode": choice("REFLECT", "SYMMETRIC"),
    "strides": Attr("list(int)"),
    "padding": choice("SAME", "VALID"),
}


@op("input: T, paddings: int32, filter: T -> output: T", T=FLOATS, **_PADDED_CONVOLUTION)
class FusedPadConv2D:
    role = OpRole.FUSED

    @staticmethod
    def shape(x: Static, paddings: Static, weights: Static, *, attrs: Attrs) -> Shape:
        padded = Static(x.dtype, MirrorPad.shape(x, paddings, mode=attrs["mode"]))
        return forward_shape(Geometry.of(attrs), padded, weights)

    @staticmethod
    def kernel(T: DType, attrs: Attrs) -> Kernel:
        convolve = forward_kernel(Geometry.of(attrs), T)

        def pad_and_convolve(x: Array, paddings: Array, weights: Array) -> Array:
            padded = MirrorPad.compute(x, paddings, mode=attrs["mode"])
            if paddings[::3].any():
                raise InvalidArgumentError(f"only height and width may be padded, not {paddings.tolist()}")
            return convolve(padded, weights)

        return pad_and_convolve


@op(
    "input: T, size: int32, paddings: int32, filter: T -> output: T",
    T=_FLOATS,
    resize_align_corners=False,
    **_PADDED_CONVOLUTION,
)
class FusedResizeAndPadConv2D:
    @staticmethod
    def shape(x: Static, size: Static, *rest: Static, attrs: Attrs) -> Shape:
        resized = resized_shape(x, size)
        return FusedPadConv2D.shape(Static(x.dtype, resized), *rest, attrs=attrs)

    @staticmethod
    def kernel(T: DType, resize_align_corners: bool, attrs: Attrs) -> Kernel:
        convolve, wide = FusedPadConv2D.kernel(T, attrs), np.promote_types(T.numpy, np.float32)

        def resize_and_convolve(x: Array, size: Array, *rest: Array) -> Array:
            resized = bilinear(x, size, wide, resize_align_corners, False)
            return convolve(resized.astype(x.dtype, copy=False), *rest)

        return resize_and_convolve
