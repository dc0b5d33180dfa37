"""The values of pixels. Floats run from 0 to 1, and integers from 0 to their type's greatest."""

import math
from collections.abc import Callable
from typing import Any

from tailrace.api.math.clipping import saturate_cast
from tailrace.api.math.reductions import reduce_mean, reduce_std, reduce_sum
from tailrace.api.random.stateful import uniform
from tailrace.api.wrapping import as_tensor, converted, from_op, invalid, length_of
from tailrace.core import dtypes, operators
from tailrace.core.dispatch import raw
from tailrace.core.tensor import Tensor

_WITHIN_IMAGE = (-1, -2, -3)
_LUMINANCE = (0.2989, 0.5870, 0.1140)

rgb_to_hsv, hsv_to_rgb = (from_op(name, "images") for name in ("RGBToHSV", "HSVToRGB"))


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


def adjust_brightness(image: Any, delta: Any) -> Tensor:
    return _in_floats(image, lambda x: x + converted(as_tensor(delta), x.dtype))


def adjust_contrast(images: Any, contrast_factor: Any) -> Tensor:
    return _in_floats(images, lambda x: raw.AdjustContrastv2(x, contrast_factor))


def adjust_gamma(image: Any, gamma: Any = 1, gain: Any = 1) -> Tensor:
    if not isinstance(gamma, Tensor) and gamma < 0:
        raise invalid(f"gamma must not be negative, but is {gamma}")
    return _in_floats(image, lambda x: gain * x**gamma)


def adjust_hue(image: Any, delta: Any, name: str | None = None) -> Tensor:
    return _in_floats(image, lambda x: raw.AdjustHue(x, delta, name=name))


def adjust_saturation(image: Any, saturation_factor: Any, name: str | None = None) -> Tensor:
    return _in_floats(image, lambda x: raw.AdjustSaturation(x, saturation_factor, name=name))


def _randomly_by_delta(adjust: Callable[[Any, Any], Tensor], most: float) -> Callable[..., Tensor]:
    def adjusted(image: Any, max_delta: float, seed: int | None = None) -> Tensor:
        if not 0 <= max_delta <= most:
            raise invalid(f"max_delta must be from 0 to {most}, but is {max_delta}")
        return adjust(image, uniform([], -max_delta, max_delta, seed=seed))

    return adjusted


def _randomly_by_factor(adjust: Callable[[Any, Any], Tensor]) -> Callable[..., Tensor]:
    def adjusted(image: Any, lower: float, upper: float, seed: int | None = None) -> Tensor:
        if not 0 <= lower < upper:
            raise invalid(f"the bounds must be 0 <= lower < upper, but are {lower} and {upper}")
        return adjust(image, uniform([], lower, upper, seed=seed))

    return adjusted


random_brightness = _randomly_by_delta(adjust_brightness, math.inf)
random_hue = _randomly_by_delta(adjust_hue, 0.5)
random_contrast = _randomly_by_factor(adjust_contrast)
random_saturation = _randomly_by_factor(adjust_saturation)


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
