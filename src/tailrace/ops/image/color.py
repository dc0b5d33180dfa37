"""Convert between RGB and HSV, and adjust contrast, hue and saturation.

Work is done on one contiguous plane per channel: NumPy is slow along an axis of length 3.
"""

from collections.abc import Callable, Iterable

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, SIGNED, Types
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError
from tailrace.core.formulas import NUMPY_OPS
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


def _extremes(planes: Array) -> tuple[Array, Array]:
    """Each pixel's largest channel, and by how much it exceeds the smallest."""
    value = planes.max(0)
    return value, value - planes.min(0)


def _hue(planes: Array, value: Array, chroma: Array) -> Array:
    """In sixths of a turn, from -1 to 5."""
    red, green, blue = planes
    others = NUMPY_OPS.select(green == value, (blue - red) / chroma + 2, (red - green) / chroma + 4)
    return np.where(chroma > 0, NUMPY_OPS.select(red == value, (green - blue) / chroma, others), 0)


def _saturation(value: Array, chroma: Array) -> Array:
    return np.where(value > 0, chroma / value, 0)


def _pure_color(hue: Array) -> Array:
    """The red, green and blue planes of a hue between 0 and 6."""
    return np.array([abs(hue - 3) - 1, 2 - abs(hue - 2), 2 - abs(hue - 4)]).clip(0, 1)


def _to_hsv(planes: Array) -> Iterable[Array]:
    value, chroma = _extremes(planes)
    hue = _hue(planes, value, chroma) / 6
    return hue + (hue < 0), _saturation(value, chroma), value


def _to_rgb(planes: Array) -> Array:
    hue, saturation, value = planes
    return (1 - saturation + saturation * _pure_color(hue * 6)) * value


def _turn_hue(planes: Array, delta: Array) -> Array:
    value, chroma = _extremes(planes)
    hue = _hue(planes, value, chroma) + delta * 6
    return planes.min(0) + chroma * _pure_color(hue - 6 * np.floor(hue / 6))


def _scale_saturation(planes: Array, scale: Array) -> Array:
    value, chroma = _extremes(planes)
    new_chroma = (_saturation(value, chroma) * scale).clip(0, 1) * value
    return value - new_chroma * ((value - planes) / np.where(chroma > 0, chroma, 1))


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


def _declare_per_pixel(
    name: str,
    function: Callable[..., Iterable[Array]],
    amount: str = "",
    grad: Callable[..., Grads] | None = None,
) -> None:
    """`function` maps three planes, and the scalar input named `amount` if any, to three planes."""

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
            for channel, plane in enumerate(function(pixels[part].T.copy(), *amounts)):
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


_declare_per_pixel("RGBToHSV", _to_hsv, grad=_hsv_gradient)
_declare_per_pixel("HSVToRGB", _to_rgb, grad=_rgb_gradient)
_declare_per_pixel("AdjustHue", _turn_hue, "delta")
_declare_per_pixel("AdjustSaturation", _scale_saturation, "scale")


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
