"""The damage that JPEG does to an image, as a way to vary training data."""

from typing import Any

from tailrace.api.image.color import convert_image_dtype
from tailrace.api.random.stateful import uniform
from tailrace.api.random.stateless import stateless_uniform
from tailrace.api.wrapping import as_tensor
from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


def adjust_jpeg_quality(
    image: Any, jpeg_quality: Any, dct_method: str = "", name: str | None = None
) -> Tensor:
    """One image, encoded at a quality from 0 to 100 and decoded again."""
    x = as_tensor(image)
    file = raw.EncodeJpegVariableQuality(convert_image_dtype(x, dtypes.uint8, saturate=True), jpeg_quality)
    decoded = raw.DecodeJpeg(file, channels=x.shape.length(-1), dct_method=dct_method)
    return convert_image_dtype(decoded, x.dtype, saturate=True, name=name)


def _qualities(least: int, most: int) -> dict[str, Any]:
    if not 0 <= least < most <= 100:
        raise invalid(f"the qualities must be 0 <= least < most <= 100, but are {least} and {most}")
    return {"minval": least, "maxval": most, "dtype": dtypes.int32}


def random_jpeg_quality(
    image: Any, min_jpeg_quality: int, max_jpeg_quality: int, seed: int | None = None
) -> Tensor:
    return adjust_jpeg_quality(
        image, uniform([], seed=seed, **_qualities(min_jpeg_quality, max_jpeg_quality))
    )


def stateless_random_jpeg_quality(
    image: Any, min_jpeg_quality: int, max_jpeg_quality: int, seed: Any
) -> Tensor:
    quality = stateless_uniform([], seed, **_qualities(min_jpeg_quality, max_jpeg_quality))
    return adjust_jpeg_quality(image, quality)
