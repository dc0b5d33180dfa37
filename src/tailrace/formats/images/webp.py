"""WebP, still or animated. Here Pillow reads the container too, with the library that TensorFlow uses."""

import io

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.process.extras import require
from tailrace.formats.images.streams import check_size, unpack

_ANIMATED = 2


def _canvas(data: bytes) -> tuple[int, int, bool]:
    """The height, the width and whether it is animated, read before Pillow allocates a canvas."""
    (kind,) = unpack("12x4s", data)
    if kind == b"VP8X":
        flags, *sides = unpack("20xB3x3s3s", data)
        width, height = (int.from_bytes(side, "little") + 1 for side in sides)
        return height, width, bool(flags & _ANIMATED)
    if kind == b"VP8L":
        (sides_less_one,) = unpack("<21xI", data)
        return (sides_less_one >> 14 & 0x3FFF) + 1, (sides_less_one & 0x3FFF) + 1, False
    width, height = unpack("<26xHH", data)
    return height & 0x3FFF, width & 0x3FFF, False


def decode(data: bytes, channels: int, first_only: bool) -> Array:
    """The result is [frames, height, width, channels]. Nothing is converted, so `channels` must fit."""
    height, width, animated = _canvas(data)
    check_size((1, height, width, 4), data)
    try:
        image = require("PIL.WebPImagePlugin").WebPImageFile(io.BytesIO(data))
        mode = "RGBA" if animated else image.mode
        if channels not in (0, len(mode)):
            raise InvalidArgumentError(f"the WebP image has {len(mode)} channels, not {channels}")
        shape = 1 if first_only else image.n_frames, height, width, len(mode)
        check_size(shape, data)
        frames = np.empty(shape, np.uint8)
        for i in range(len(frames)):
            image.seek(i)
            frames[i] = np.asarray(image.convert(mode))
    except (OSError, EOFError, SyntaxError, ValueError) as error:
        raise InvalidArgumentError(f"the WebP file is damaged: {error}") from None
    return frames
