"""The values of pixels. Floats run from 0 to 1, and integers from 0 to their type's greatest."""

import math
from collections.abc import Callable
from typing import Any

from tailrace.api.linalg.products import tensordot
from tailrace.api.math.clipping import saturate_cast
from tailrace.api.math.reductions import reduce_mean, reduce_std, reduce_sum
from tailrace.api.random.stateful import uniform
from tailrace.api.random.stateless import stateless_uniform
from tailrace.api.wrapping import as_tensor, elementwise, from_op, length_of
from tailrace.core import dtypes, operators
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor

_WITHIN_IMAGE = (-1, -2, -3)
_LUMINANCE = (0.2989, 0.5870, 0.1140)

rgb_to_hsv, hsv_to_rgb = (from_op(name, "images") for name in ("RGBToHSV", "HSVToRGB"))


@elementwise(1)
def convert_image_dtype(image: Any, dtype: Any, saturate: bool = False, name: str | None = None) -> Tensor:
    """A cast that keeps the brightness."""
    x, dtype = as_tensor(image), dtypes.as_dtype(dtype)
    if not (dtype.is_floating or dtype.is_integer):
        raise invalid(f"an image holds floats or integers, not {dtype}", also=AttributeError)
    cast = saturate_cast if saturate else converted
    if x.dtype is dtype or (x.dtype.is_floating and dtype.is_floating):
        return converted(x, dtype)
    if dtype.is_floating:
        return raw.Mul(converted(x, dtype), 1 / x.dtype.max, name=name)
    if x.dtype.is_floating:
        return cast(x * (dtype.max + 0.5), dtype)
    if x.dtype.max > dtype.max:
        return cast(x // ((x.dtype.max + 1) // (dtype.max + 1)), dtype)
    return raw.Mul(cast(x, dtype), (dtype.max + 1) // (x.dtype.max + 1), name=name)


def _in_floats(image: Any, change: Callable[[Tensor], Tensor]) -> Tensor:
    x = as_tensor(image)
    floats = x if x.dtype is dtypes.float16 else convert_image_dtype(x, dtypes.float32)
    return convert_image_dtype(change(floats), x.dtype, saturate=True)


@elementwise(1)
def adjust_brightness(image: Any, delta: Any) -> Tensor:
    return _in_floats(image, lambda x: x + converted(as_tensor(delta), x.dtype))


def adjust_contrast(images: Any, contrast_factor: Any) -> Tensor:
    return _in_floats(images, lambda x: raw.AdjustContrastv2(x, contrast_factor))


@elementwise(1)
def adjust_gamma(image: Any, gamma: Any = 1, gain: Any = 1) -> Tensor:
    if not isinstance(gamma, Tensor) and gamma < 0:
        raise invalid(f"gamma must not be negative, but is {gamma}")
    return _in_floats(image, lambda x: gain * x**gamma)


def adjust_hue(image: Any, delta: Any, name: str | None = None) -> Tensor:
    return _in_floats(image, lambda x: raw.AdjustHue(x, delta, name=name))


def adjust_saturation(image: Any, saturation_factor: Any, name: str | None = None) -> Tensor:
    return _in_floats(image, lambda x: raw.AdjustSaturation(x, saturation_factor, name=name))


Adjustment = Callable[..., Tensor]


def _randomly_by_delta(adjust: Adjustment, most: float) -> tuple[Adjustment, Adjustment]:
    def bounds(max_delta: float) -> tuple[float, float]:
        if not 0 <= max_delta <= most:
            raise invalid(f"max_delta must be from 0 to {most}, but is {max_delta}")
        return -max_delta, max_delta

    def stateful(image: Any, max_delta: float, seed: int | None = None) -> Tensor:
        return adjust(image, uniform([], *bounds(max_delta), seed=seed))

    def stateless(image: Any, max_delta: float, seed: Any) -> Tensor:
        return adjust(image, stateless_uniform([], seed, *bounds(max_delta)))

    return stateful, stateless


def _factors(lower: float, upper: float) -> tuple[float, float]:
    if not 0 <= lower < upper:
        raise invalid(f"the bounds must be 0 <= lower < upper, but are {lower} and {upper}")
    return lower, upper


def _randomly_by_factor(adjust: Adjustment) -> Adjustment:
    def adjusted(image: Any, lower: float, upper: float, seed: int | None = None) -> Tensor:
        return adjust(image, uniform([], *_factors(lower, upper), seed=seed))

    return adjusted


random_brightness, stateless_random_brightness = _randomly_by_delta(adjust_brightness, math.inf)
random_hue, stateless_random_hue = _randomly_by_delta(adjust_hue, 0.5)
random_contrast = _randomly_by_factor(adjust_contrast)
random_saturation = _randomly_by_factor(adjust_saturation)


def stateless_random_contrast(image: Any, lower: float, upper: float, seed: Any) -> Tensor:
    return adjust_contrast(image, stateless_uniform([], seed, *_factors(lower, upper)))


def stateless_random_saturation(image: Any, lower: float, upper: float, seed: Any = None) -> Tensor:
    return adjust_saturation(image, stateless_uniform([], seed, *_factors(lower, upper)))


def _mixing(*weights: tuple[float, float, float]) -> Adjustment:
    """Each new channel is a weighted sum of the old ones."""

    def convert(images: Any) -> Tensor:
        return tensordot(x := as_tensor(images), convert_to_tensor(weights, x.dtype), [[-1], [1]])

    return convert


_LUMA = (0.299, 0.587, 0.114)
rgb_to_yuv = _mixing(_LUMA, (-0.14714119, -0.28886916, 0.43601035), (0.61497538, -0.51496512, -0.10001026))
yuv_to_rgb = _mixing((1, 0, 1.13988303), (1, -0.394642334, -0.58062185), (1, 2.03206185, 0))
rgb_to_yiq = _mixing(_LUMA, (0.59590059, -0.27455667, -0.32134392), (0.2115, -0.52273617, 0.31119955))
yiq_to_rgb = _mixing((1, 0.95598634, 0.6208248), (1, -0.27201283, -0.64720424), (1, -1.10674021, 1.70423049))


def rgb_to_grayscale(images: Any, name: str | None = None) -> Tensor:
    x = as_tensor(images)
    x.shape[-1:].assert_is_compatible_with([3])
    gray = reduce_sum(convert_image_dtype(x, dtypes.float32) * _LUMINANCE, -1, True)
    return convert_image_dtype(gray, x.dtype, name=name)


def grayscale_to_rgb(images: Any, name: str | None = None) -> Tensor:
    x = as_tensor(images)
    x.shape[-1:].assert_is_compatible_with([1])
    return raw.ConcatV2([x, x, x], -1, name=name)


def per_image_standardization(image: Any) -> Tensor:
    """Each image with mean 0 and variance 1, as float32."""
    x = converted(as_tensor(image), dtypes.float32)
    count = raw.Cast(math.prod(length_of(x, axis) for axis in _WITHIN_IMAGE), DstT=x.dtype)
    deviation = raw.Maximum(reduce_std(x, _WITHIN_IMAGE, True), raw.Rsqrt(count))
    return (x - reduce_mean(x, _WITHIN_IMAGE, True)) / deviation


def total_variation(images: Any, name: str | None = None) -> Tensor:
    """For each image, the sum of the differences between neighbouring pixels."""
    x = as_tensor(images)
    down, across = x[..., 1:, :, :] - x[..., :-1, :, :], x[..., 1:, :] - x[..., :-1, :]
    return reduce_sum(abs(down), _WITHIN_IMAGE) + reduce_sum(abs(across), _WITHIN_IMAGE)


def psnr(a: Any, b: Any, max_val: Any, name: str | None = None) -> Tensor:
    """The peak signal-to-noise ratio of each pair of images, in decibels."""
    a, b = operators.operands(a, b)
    peak = converted(as_tensor(max_val), a.dtype)
    a, b, peak = (convert_image_dtype(x, dtypes.float32) for x in (a, b, peak))
    error = reduce_mean(raw.SquaredDifference(a, b), _WITHIN_IMAGE)
    return raw.Mul(2 * raw.Log(peak) - raw.Log(error), 10 / math.log(10), name=name)


name_functions(__name__)
