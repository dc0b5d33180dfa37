"""Convert between RGB and HSV, and adjust contrast, hue and saturation.

Work is done on one contiguous plane per channel: NumPy is slow along an axis of length 3.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, SIGNED, Types
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError
from tailrace.core.formulas import NUMPY_OPS, Ops
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import FULL_FLOATS, widened
from tailrace.ops.common.gradients import (
    Grads,
    integers,
)
from tailrace.ops.common.summation import total

_ADJUSTABLE = Types(dtypes.float16, dtypes.float32).default(dtypes.float32)
_PIXELS_IN_CACHE = 1 << 14


# These formulas take the three channels, as arrays or as the compiler's expressions, and give three.
Planes: TypeAlias = Sequence[Any]


def _extremes(ops: Ops, planes: Planes) -> tuple[Any, Any]:
    """Each pixel's largest channel and its smallest."""
    return reduce(ops.maximum, planes), reduce(ops.minimum, planes)


def _if_positive(ops: Ops, x: Any, value: Any, otherwise: float) -> Any:
    return ops.select(~(x > 0), otherwise, value)


def _clipped(ops: Ops, x: Any) -> Any:
    return ops.minimum(ops.maximum(x, 0), 1)


def _hue(ops: Ops, planes: Planes, value: Any, chroma: Any) -> Any:
    """In sixths of a turn, from -1 to 5."""
    red, green, blue = planes
    others = ops.select(ops.equal(green, value), (blue - red) / chroma + 2, (red - green) / chroma + 4)
    return _if_positive(ops, chroma, ops.select(ops.equal(red, value), (green - blue) / chroma, others), 0)


def _pure_color(ops: Ops, hue: Any) -> Planes:
    """The red, green and blue of a hue between 0 and 6."""
    return [_clipped(ops, x) for x in (abs(hue - 3) - 1, 2 - abs(hue - 2), 2 - abs(hue - 4))]


def _to_hsv(ops: Ops, planes: Planes) -> Planes:
    value, least = _extremes(ops, planes)
    hue = _hue(ops, planes, value, chroma := value - least) / 6
    return ops.select(hue < 0, hue + 1, hue), _if_positive(ops, value, chroma / value, 0), value


def _to_rgb(ops: Ops, planes: Planes) -> Planes:
    hue, saturation, value = planes
    return [(1 - saturation + saturation * x) * value for x in _pure_color(ops, hue * 6)]


def _turn_hue(ops: Ops, planes: Planes, delta: Any) -> Planes:
    value, least = _extremes(ops, planes)
    hue = _hue(ops, planes, value, chroma := value - least) + delta * 6
    return [least + chroma * x for x in _pure_color(ops, hue - 6 * ops.floor(hue / 6))]


def _scale_saturation(ops: Ops, planes: Planes, scale: Any) -> Planes:
    value, least = _extremes(ops, planes)
    chroma = value - least
    new_chroma = _clipped(ops, _if_positive(ops, value, chroma / value, 0) * scale) * value
    divisor = _if_positive(ops, chroma, chroma, 1)
    return [value - new_chroma * ((value - x) / divisor) for x in planes]


FORMULAS: dict[str, Callable[..., Planes]] = {
    "RGBToHSV": _to_hsv,
    "HSVToRGB": _to_rgb,
    "AdjustHue": _turn_hue,
    "AdjustSaturation": _scale_saturation,
}


def _hsv_gradient(dy: Tensor, rgb: Tensor) -> Grads:
    """Of equal channels the first counts as the largest and the last as the smallest."""
    last, one, zero = integers(-1), convert_to_tensor(1, rgb.dtype), convert_to_tensor(0, rgb.dtype)

    def in_order(x: Tensor, *channels: int) -> Tensor:
        return raw.GatherV2(x, integers(channels), last)

    def weighted(weights: Tensor) -> Tensor:
        return raw.Sum(rgb * weights, last, keep_dims=True)

    def if_positive(x: Tensor) -> Tensor:
        return raw.Cast(x > zero, DstT=rgb.dtype)

    is_largest = raw.OneHot(raw.ArgMax(rgb, last), integers(3), one, zero)
    is_smallest = raw.OneHot(2 - raw.ArgMin(in_order(rgb, 2, 1, 0), last), integers(3), one, zero)
    # The hue moves with the channel after the largest, and against the one before it.
    turn = in_order(is_largest, 2, 0, 1) - in_order(is_largest, 1, 2, 0)
    value, least = weighted(is_largest), weighted(is_smallest)
    per_value, per_chroma = raw.DivNoNan(one, value), raw.DivNoNan(one, value - least)
    of_hue = (turn - (is_largest - is_smallest) * weighted(turn) * per_chroma) * per_chroma / 6
    of_saturation = (is_largest * least * per_value - is_smallest) * per_value
    d_hue, d_saturation, d_value = raw.Split(last, dy, num_split=3)
    return (
        d_hue * if_positive(value) * of_hue
        + d_saturation * if_positive(rgb) * of_saturation
        + d_value * is_largest
    )


def _rgb_gradient(dy: Tensor, hsv: Tensor) -> Grads:
    """Where two sixths of the circle of hues meet, the slope is that of the later."""
    last = integers(-1)
    hue, saturation, value = raw.Split(last, hsv, num_split=3)
    sixth, ones = raw.Floor(hue * 6), raw.OnesLike(hue)
    rises, falls = (
        raw.Cast(raw.Equal(sixth, convert_to_tensor(sixths, hsv.dtype)), DstT=hsv.dtype)
        for sixths in ([4, 0, 2], [1, 3, 5])  # of red, green and blue
    )
    below_white = raw.HSVToRGB(raw.ConcatV2([hue, ones, ones], last)) - 1
    slopes = (rises - falls) * saturation * value * 6, below_white * value, below_white * saturation + 1
    return raw.ConcatV2([raw.Sum(dy * slope, last, keep_dims=True) for slope in slopes], last)


def _declare_per_pixel(name: str, amount: str = "", grad: Callable[..., Grads] | None = None) -> None:
    """`amount` names its scalar input, if it has one."""

    def shape(images: Array | Static, *amounts: Array | Static) -> Shape:
        for x in amounts:
            operands.check_scalar(x, amount)
        if shapes.with_rank_at_least(images.shape, 3 if amount else 1, "images") is None:
            return None
        *outer, channels = images.shape or ()
        if channels not in (3, None):
            refusal = InvalidArgumentError if amount else FailedPreconditionError
            raise refusal(f"images need 3 channels, but have shape {shapes.show(images.shape)}")
        return (*outer, 3)

    def convert(images: Array, *amounts: Array) -> Array:
        shape(images, *amounts)
        pixels = images.reshape(-1, 3)
        result = np.empty(pixels.shape, pixels.dtype)
        for start in range(0, len(pixels), _PIXELS_IN_CACHE):
            part = slice(start, start + _PIXELS_IN_CACHE)
            for channel, plane in enumerate(FORMULAS[name](NUMPY_OPS, list(pixels[part].T.copy()), *amounts)):
                result[part, channel] = plane
        return result.reshape(images.shape)

    declare(
        name,
        f"images: T, {amount}: float32 -> output: T" if amount else "images: T -> output: T",
        {"T": _ADJUSTABLE if amount else FLOATS.default(dtypes.float32)},
        kernel=lambda T: widened(convert, T),
        shape=shape,
        grad=grad,
    )


_declare_per_pixel("RGBToHSV", grad=_hsv_gradient)
_declare_per_pixel("HSVToRGB", grad=_rgb_gradient)
_declare_per_pixel("AdjustHue", "delta")
_declare_per_pixel("AdjustSaturation", "scale")


def _contrast_shape(images: Array | Static, *scalars: Array | Static) -> Shape:
    for scalar in scalars:
        operands.check_scalar(scalar, "the contrast factor, like each limit,")
    return shapes.with_rank_at_least(images.shape, 3, "images")


def _scale_contrast(images: Array, factor: Array) -> Array:
    """Move each value away from the mean of its channel in its image."""
    _contrast_shape(images, factor)
    if not images.size:
        return images
    height, width, channels = images.shape[-3:]
    rows = images.reshape(-1, height, width * channels)
    totals = total(rows.reshape(-1, height * width, channels), (1,), True)
    mean = np.tile(totals / (height * width), width)
    result = rows - mean
    result *= factor
    result += mean
    return result.reshape(images.shape)


@op("images: T, contrast_factor: float32 -> output: T", T=_ADJUSTABLE)
class AdjustContrastv2:
    shape = _contrast_shape

    @staticmethod
    def kernel(T: DType) -> Kernel:
        return widened(_scale_contrast, T)

    @staticmethod
    def grad(dy: Tensor, images: Tensor, factor: Tensor) -> Grads:
        def mean(x: Tensor) -> Tensor:
            return raw.Mean(x, integers([-3, -2]), keep_dims=True)

        def by_images() -> Tensor:
            scale = raw.Cast(factor, DstT=images.dtype)
            return dy * scale + (1 - scale) * mean(dy)

        def by_factor() -> Tensor:
            upstream, x, center = (raw.Cast(v, DstT=dtypes.float32) for v in (dy, images, mean(images)))
            return raw.Sum(raw.Reshape(upstream * (x - center), integers([-1])), integers(0))

        return by_images, by_factor


@op(
    "images: T, contrast_factor: float32, min_value: float32, max_value: float32 -> output: float32",
    T=SIGNED | FULL_FLOATS | dtypes.uint8,
)
class AdjustContrast:
    shape = _contrast_shape

    @staticmethod
    def compute(images: Array, factor: Array, lowest: Array, highest: Array) -> Array:
        _contrast_shape(images, lowest, highest)
        adjusted = _scale_contrast(images.astype(np.float32, copy=False), factor)
        return np.maximum(np.minimum(adjusted, highest), lowest)
