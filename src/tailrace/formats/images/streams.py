"""What the image formats share: bounded reading, a limit on size, and the call into Pillow."""

import struct
from typing import Any

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.process.extras import require

_MOST_VALUES = 1 << 29  # TensorFlow's limit.
_ALWAYS_ALLOWED = 1 << 24


def unpack(layout: str, data: bytes, offset: int = 0) -> tuple[Any, ...]:
    try:
        return struct.unpack_from(layout, data, offset)
    except struct.error:
        raise InvalidArgumentError("the image file is cut short") from None


def check_size(shape: tuple[int, int, int, int], data: bytes, most_per_byte: int = 1 << 15) -> None:
    """Refuse frames, height, width and channels that are more than a file of this length can describe."""
    frames, height, width, channels = shape
    limit = min(_MOST_VALUES, _ALWAYS_ALLOWED + most_per_byte * len(data))
    if min(shape) < 1 or frames * height * width * channels >= limit:
        raise InvalidArgumentError(
            f"a file of {len(data)} bytes declares {frames} frame(s) of {height} x {width} x {channels}"
            f" values, but may have between 1 and {limit}"
        )


def decompress(codec: str, mode: str, height: int, width: int, stream: bytes, *options: Any) -> Array:
    """Run one of Pillow's decoders. The result has a channel for each band of `mode`."""
    image = require("PIL.Image").new(mode, (width, height))
    _fill(image, stream, codec, options)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, -1)


def decompress_into(
    words: Array, pitch: int, codec: str, height: int, width: int, stream: bytes, *options: Any
) -> None:
    """Likewise, with no copy: to a word for each RGB pixel, in rows that start `pitch` words apart."""
    image = require("PIL.Image").frombuffer("RGBX", (width, height), words, "raw", "RGBX", 4 * pitch, 1)
    image.readonly = 0  # Or Pillow may write to a copy.
    _fill(image, stream, codec, options)


def _fill(image: Any, stream: bytes, codec: str, options: tuple[Any, ...]) -> None:
    try:
        image.frombytes(stream, codec, *options)
    except (ValueError, OSError) as error:
        raise InvalidArgumentError(f"the image's compressed data is damaged: {error}") from None


def with_alpha(colors: Array, alpha: Array | int) -> Array:
    result = np.empty((*colors.shape[:-1], colors.shape[-1] + 1), colors.dtype)
    result[..., :-1], result[..., -1] = colors, alpha
    return result
