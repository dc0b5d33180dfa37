"""Draw boxes on images, and cut windows out of them."""

from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import Types
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Shape, show
from tailrace.core.static import Static
from tailrace.ops import also_op
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import no_gradient
from tailrace.ops.random.philox import fresh

_PIXELS = Types(dtypes.float16, dtypes.float32).default(dtypes.float32)
_NO_COLORS = np.empty(0, np.float32)
_RED = (1, 0, 1, 0, 0.5, 0.5, 0.5, 0, 0, 1)
_GREEN = (1, 0, 0, 1, 0, 0.5, 0, 0, 1, 0)
_BLUE = (0, 1, 0, 0, 0.5, 0, 0, 0.5, 1, 1)
_PALETTE = np.column_stack([_RED, _GREEN, _BLUE, np.ones(len(_RED))])
_FAR = 2**40  # Beyond any image, and safe to make an integer of.


def _to_pixels(positions: Array) -> Any:
    return np.nan_to_num(positions, nan=-_FAR).clip(-_FAR, _FAR).astype(np.int64).tolist()


def _palette(colors: Array, channels: int) -> Array:
    if not colors.size:
        return np.ones((1, 1)) if channels == 1 else _PALETTE[:, :channels]
    if colors.ndim != 2 or colors.shape[1] < channels:
        raise InvalidArgumentError(f"colors needs a column for each channel, not shape {show(colors.shape)}")
    return colors[:, :channels]


def _outline(image: Array, top: int, left: int, bottom: int, right: int, color: Array) -> None:
    height, width, _ = image.shape
    if top > bottom or left > right or bottom < 0 or right < 0:
        return
    for row in (top, bottom):
        if 0 <= row < height:
            image[row, max(left, 0) : right + 1] = color
    for column in (left, right):
        if 0 <= column < width:
            image[max(top, 0) : bottom + 1, column] = color


@also_op("DrawBoundingBoxesV2", "images: T, boxes: float32, colors: float32 -> output: T", T=_PIXELS)
@op("images: T, boxes: float32 -> output: T", T=_PIXELS)
class DrawBoundingBoxes:
    """A box is its top, left, bottom and right, as fractions of the image. The colours take turns."""

    grad = no_gradient

    @staticmethod
    def shape(images: Array | Static, boxes: Array | Static, *colors: Static) -> Shape:
        dims = shapes.with_rank(images.shape, 4, "images")
        shapes.merge(boxes.shape, (dims[0], None, 4), "the shape of boxes and [images, boxes, 4]")
        if dims[3] not in (None, 1, 3, 4):
            raise InvalidArgumentError(f"the images need 1, 3 or 4 channels, but have {dims[3]}")
        return dims

    @staticmethod
    def compute(images: Array, boxes: Array, colors: Array = _NO_COLORS) -> Array:
        DrawBoundingBoxes.shape(images, boxes)
        palette, result = _palette(colors, images.shape[3]), images.copy()
        last = np.array(images.shape[1:3] * 2, np.float32) - 1
        for image, corners in zip(result, _to_pixels(boxes * last), strict=True):
            for k, (top, left, bottom, right) in enumerate(corners):
                _outline(image, top, left, bottom, right, palette[k % len(palette)])
        return result


def _glimpse_shape(images: Any, size: Any, offsets: Any) -> Any:
    count, _, _, channels = shapes.with_rank(images.shape, 4, "input")
    shapes.merge(offsets.shape, (count, 2), "the shape of offsets and [images, 2]")
    return count, *shapes.with_rank(operands.counts(size, "size"), 2, "a glimpse"), channels


def _background(image: Array, shape: tuple[int, ...], noise: str) -> Any:
    """Noise has the range of the image's values, or the spread of each channel's."""
    if noise == "zero" or not image.size:
        return 0
    if noise == "uniform":
        return image.min() + np.ptp(image) * fresh().generator.random(shape)
    pixels = image.reshape(-1, shape[2])
    values = pixels.mean(0) + pixels.std(0) * fresh().generator.standard_normal(shape)
    return values.clip(pixels.min(0), pixels.max(0))


def _declare_glimpse(name: str, always_about_centre: bool) -> None:
    """In the second version, offsets are those of the window's centre only if centred and normalised."""

    def kernel(centered: bool, normalized: bool, attrs: Attrs) -> Kernel:
        noise = attrs["noise"] or ("uniform" if attrs["uniform_noise"] else "gaussian")
        if noise not in ("uniform", "gaussian", "zero") or (attrs["uniform_noise"] and noise != "uniform"):
            raise InvalidArgumentError(
                f"cannot fill with the noise {noise!r}",
                fix="choose uniform, gaussian or zero, and leave uniform_noise false",
            )
        is_about_centre = always_about_centre or (centered and normalized)

        def extract(images: Array, size: Array, offsets: Array) -> Array:
            result = np.empty(_glimpse_shape(images, size, offsets), np.float32)
            extent, window = (np.array(x.shape[1:3], np.float32) for x in (images, result))
            corners = offsets * extent if normalized else offsets
            if centered:
                corners = (corners / 2 if is_about_centre else corners) + extent / 2
            corners = corners - window / 2 if is_about_centre else corners
            height, width = result.shape[1:3]
            for glimpse, image, (top, left) in zip(result, images, _to_pixels(corners), strict=True):
                seen = image[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
                if seen.shape != glimpse.shape:
                    glimpse[:] = _background(image, glimpse.shape, noise)
                glimpse[max(-top, 0) :, max(-left, 0) :][: seen.shape[0], : seen.shape[1]] = seen
            return result

        return extract

    declare(
        name,
        "input: float32, size: int32, offsets: float32 -> glimpse: float32",
        {"centered": True, "normalized": True, "uniform_noise": True, "noise": "uniform"},
        kernel=kernel,
        shape=_glimpse_shape,
        grad=no_gradient,
    )


_declare_glimpse("ExtractGlimpse", always_about_centre=True)
_declare_glimpse("ExtractGlimpseV2", always_about_centre=False)
