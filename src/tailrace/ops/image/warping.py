"""Sample NHWC images at computed positions: boxes to crop and resize, and projective transforms.

As in `resizing`, positions are computed in float32 and in TensorFlow's order of operations.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, INDEX, choice
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, OutOfRangeError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Dim, Shape, show
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops import also_op
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import (
    Grads,
    integers,
    shape_of,
)
from tailrace.ops.common.numpy_extras import round_half_away
from tailrace.ops.image import resizing

_VALUES_IN_CACHE = 1 << 16


def _batches(count: int, values_each: int) -> Iterator[slice]:
    step = max(1, _VALUES_IN_CACHE // max(1, values_each))
    return (slice(start, start + step) for start in range(0, count, step))


def _per_channel(weights: Array, channels: int) -> Array:
    """Spelled out for few channels, since NumPy is slow to broadcast along a short last axis."""
    return weights[..., None].repeat(channels, -1) if channels < 16 else weights[..., None]


class _Axis:
    """Where each box's samples fall along one axis of the image, as [boxes, samples] arrays."""

    def __init__(self, start: Array, stop: Array, length: int, samples: int, method: str) -> None:
        if samples > 1:
            step = (stop - start) * (length - 1) / (samples - 1)
            at = (start * (length - 1))[:, None] + np.arange(samples, dtype=np.float32) * step[:, None]
        else:
            at = (0.5 * (start + stop) * (length - 1))[:, None]
        self.inside = (at >= 0) & (at <= length - 1)
        at = np.where(self.inside, at, 0)
        sides = [round_half_away(at)] if method == "nearest" else [np.floor(at), np.ceil(at)]
        self.fraction = at - sides[0]
        self.sides = [side.astype(np.intp) for side in sides]


class _Crops:
    """The sampling grid of some boxes, as [boxes, height, width] arrays."""

    def __init__(
        self, image: tuple[int, ...], boxes: Array, owners: Array, size: tuple[int, ...], method: str
    ) -> None:
        _, height, width, self.channels = image
        rows = _Axis(boxes[:, 0], boxes[:, 2], height, size[0], method)
        columns = _Axis(boxes[:, 1], boxes[:, 3], width, size[1], method)
        starts = [(owners[:, None].astype(np.intp) * height + side) * width for side in rows.sides]
        # The number of the nearest pixel, or of those at top left, top right, bottom left and bottom right.
        self.corners = [start[:, :, None] + side[:, None] for start in starts for side in columns.sides]
        self.outside = ~(rows.inside[:, :, None] & columns.inside[:, None])
        self.down = rows.fraction[:, :, None, None]
        self.across = _per_channel(columns.fraction[:, None], self.channels)

    def read(self, pixels: Array) -> list[Array]:
        return [pixels.take(corner, 0).astype(np.float32, copy=False) for corner in self.corners]


def _box_count(boxes: Shape, owners: Shape) -> Dim:
    if shapes.size(boxes) == 0 and shapes.size(owners) == 0:
        return 0
    if shapes.size(boxes) is None and shapes.size(owners) in (0, None):
        return None  # Both may be empty, and then any shapes will do.
    count, corners = shapes.with_rank(boxes, 2, "boxes")
    shapes.merge_dim(corners, 4, "the columns of boxes and the coordinates of a box")
    return shapes.merge_dim(count, shapes.with_rank(owners, 1, "box_ind")[0], "the box counts")


def _check_crops(image: tuple[int, ...], boxes: Array, owners: Array) -> None:
    _box_count(boxes.shape, owners.shape)
    if len(image) != 4 or min(image[1:3]) < 1:
        raise InvalidArgumentError(f"the images need rank 4 and some pixels, but have shape {show(image)}")
    if not np.isfinite(boxes).all():
        raise InvalidArgumentError("boxes holds an infinity or a NaN")
    if (stray := (owners < 0) | (owners >= image[0])).any():
        raise OutOfRangeError(f"box_ind holds {owners[stray][0]}, but there are {image[0]} images")


def _check_grads(grads: Array, owners: Array, image: tuple[int, ...]) -> None:
    shapes.merge(grads.shape, (owners.size, None, None, image[3]), "the shapes of grads and the crops")
    if 0 in grads.shape[1:3]:
        raise InvalidArgumentError(f"grads needs pixels, but its shape is {show(grads.shape)}")


def _as_pixels(images: Array) -> Array:
    batch, height, width, channels = images.shape
    return images.reshape(batch * height * width, channels)


_METHOD = choice("bilinear", "nearest", default="bilinear")


@op(
    "image: T, boxes: float32, box_ind: int32, crop_size: int32 -> crops: float32",
    T=resizing.PIXELS - dtypes.bfloat16,
    method=_METHOD,
    extrapolation_value=0.0,
)
class CropAndResize:
    @staticmethod
    def shape(image: Static, boxes: Static, owners: Static, crop_size: Static) -> Shape:
        each = resizing.with_size(image.shape, operands.vector(crop_size, "crop_size"))[1:]
        return (_box_count(boxes.shape, owners.shape), *each)

    @staticmethod
    def compute(
        image: Array,
        boxes: Array,
        owners: Array,
        crop_size: Array,
        *,
        method: str,
        extrapolation_value: float,
    ) -> Array:
        size = operands.vector(crop_size, "crop_size")
        each: Any = resizing.with_size(image.shape, size)[1:]
        _check_crops(image.shape, boxes, owners)
        result, pixels = np.empty((owners.size, *each), np.float32), _as_pixels(image)
        for part in _batches(len(result), result[:1].size):
            crops = _Crops(image.shape, boxes[part], owners[part], size, method)
            values = crops.read(pixels)
            if method == "bilinear":
                top, bottom = (resizing.mix(values[i], values[i + 1], crops.across) for i in (0, 2))
                values = [resizing.mix(top, bottom, crops.down)]
            values[0][crops.outside] = extrapolation_value
            result[part] = values[0]
        return result

    @staticmethod
    def grad(
        dy: Tensor, image: Tensor, boxes: Tensor, owners: Tensor, crop_size: Tensor, *, method: str
    ) -> Grads:
        """As in TensorFlow, the boxes get the bilinear gradient whatever the method."""
        return (
            lambda: raw.CropAndResizeGradImage(
                dy, boxes, owners, shape_of(image), T=image.dtype, method=method
            ),
            lambda: raw.CropAndResizeGradBoxes(dy, image, boxes, owners),
        )


@op(
    "grads: float32, boxes: float32, box_ind: int32, image_size: int32 -> output: T",
    T=FLOATS - dtypes.bfloat16,
    method=_METHOD,
)
class CropAndResizeGradImage:
    @staticmethod
    def shape(grads: Static, boxes: Static, owners: Static, image_size: Static) -> Shape:
        dims = operands.counts(image_size, "image_size")
        return shapes.with_rank(dims, 4, "the image")

    @staticmethod
    def compute(
        grads: Array, boxes: Array, owners: Array, image_size: Array, *, T: DType, method: str
    ) -> Array:
        image = operands.vector(image_size, "image_size")
        _check_crops(image, boxes, owners)
        _check_grads(grads, owners, image)
        total = np.zeros(image, np.float64 if T is dtypes.float64 else np.float32)
        for part in _batches(len(grads), grads[:1].size):
            crops = _Crops(image, boxes[part], owners[part], grads.shape[1:3], method)
            shares = [np.where(crops.outside[..., None], 0, grads[part])]
            for weight in (crops.down, crops.across) if method == "bilinear" else ():
                shares = [share * side for share in shares for side in (1 - weight, weight)]
            for corner, share in zip(crops.corners, shares, strict=True):
                places = corner[..., None] * image[3] + np.arange(image[3])
                np.add.at(total.ravel(), places.ravel(), share.ravel().astype(total.dtype, copy=False))
        return total.astype(T.numpy, copy=False)


def _edge_gradients(slopes: Array, length: int) -> tuple[Array, Array]:
    """From the gradient of each sample's position, those of the two edges that the samples lie between."""
    samples = slopes.shape[1]
    along = np.linspace(0, 1, samples) if samples > 1 else np.array([0.5])
    return slopes @ (1 - along) * (length - 1), slopes @ along * (length - 1)


@op(
    "grads: float32, image: T, boxes: float32, box_ind: int32 -> output: float32",
    T=resizing.PIXELS - dtypes.bfloat16,
    method=choice("bilinear", default="bilinear"),
)
class CropAndResizeGradBoxes:
    @staticmethod
    def shape(grads: Static, image: Static, boxes: Static, owners: Static) -> Shape:
        return _box_count(boxes.shape, owners.shape), 4

    @staticmethod
    def compute(grads: Array, image: Array, boxes: Array, owners: Array, *, method: str) -> Array:
        _check_crops(image.shape, boxes, owners)
        _check_grads(grads, owners, image.shape)
        result, pixels = np.empty((len(grads), 4), np.float32), _as_pixels(image)
        for part in _batches(len(grads), grads[:1].size):
            crops = _Crops(image.shape, boxes[part], owners[part], grads.shape[1:3], method)
            top_left, top_right, low_left, low_right = crops.read(pixels)
            slopes = (
                resizing.mix(low_left - top_left, low_right - top_right, crops.across),
                resizing.mix(top_right - top_left, low_right - low_left, crops.down),
            )
            for axis, slope in enumerate(slopes):
                moved = np.where(crops.outside, 0, np.einsum("...c,...c", slope, grads[part]))
                edges = _edge_gradients(moved.sum(2 - axis), image.shape[axis + 1])
                result[part, axis], result[part, axis + 2] = edges
        return result


def _reflect(at: Array, length: int) -> Array:
    period = 2 * length
    at = at - period * np.trunc(at / period)
    before = np.where(at < -length, at + period, -at - 1)
    return np.where(at < 0, before, np.where(at >= length, period - at - 1, at))


def _wrap(at: Array, length: int) -> Array:
    """TensorFlow counts the laps in steps of one pixel less than it moves by."""
    laps = np.trunc(at / max(length - 1, 1))
    return at - length * np.where(at < 0, laps - 1, laps * (at > length - 1))


# How each mode moves a position toward the image, to which it is then clamped.
_FILL_MODES: dict[str, Callable[[Array, int], Array] | None] = {
    "CONSTANT": None,
    "NEAREST": lambda at, length: at,
    "REFLECT": _reflect,
    "WRAP": _wrap,
}


def _project(
    framed: Array, transform: Array, rows: Array, width: int, bilinear: bool, fill_mode: str
) -> Array:
    """Some output rows of one image, which has a frame of the fill value, one pixel wide."""
    x, y = np.arange(width, dtype=np.float32), rows[:, None]
    divisor = transform[6] * x + transform[7] * y + 1
    channels, move = framed.shape[2], _FILL_MODES[fill_mode]
    pixels = framed.reshape(-1, channels)

    def source(coefficients: Array, length: int) -> Array:
        at = (coefficients[0] * x + coefficients[1] * y + coefficients[2]) / divisor
        return np.where(divisor == 0, -2, move(at, length).clip(0, length - 1) if move else at)

    def index(at: Array, axis: int) -> Array:
        return np.fmin(np.fmax(at + 1, 0), framed.shape[axis] - 1).astype(np.intp)

    down, across = source(transform[3:], framed.shape[0] - 2), source(transform, framed.shape[1] - 2)
    if not bilinear:
        return pixels.take(
            index(round_half_away(down), 0) * framed.shape[1] + index(round_half_away(across), 1), 0
        )

    def neighbours(at: Array, axis: int) -> list[tuple[Array, Array]]:
        below = np.floor(at)
        pairs = (below, below + 1 - at), (below + 1, at - below)
        return [(index(side, axis), _per_channel(weight, channels)) for side, weight in pairs]

    def mixed_across(row: Array) -> Array:
        left, right = (
            pixels.take(row + column, 0).astype(np.float32, copy=False) * w for column, w in columns
        )
        return left + right

    columns = neighbours(across, 1)
    top, bottom = (mixed_across(row * framed.shape[1]) * weight for row, weight in neighbours(down, 0))
    return top + bottom


_TRANSFORM = "images: dtype, transforms: float32, output_shape: int32{} -> transformed_images: dtype"
_TRANSFORM_ATTRS = {"dtype": FLOATS | INDEX | dtypes.uint8, "interpolation": str, "fill_mode": "CONSTANT"}


@also_op("ImageProjectiveTransformV3", _TRANSFORM.format(", fill_value: float32"), **_TRANSFORM_ATTRS)
@op(_TRANSFORM.format(""), **_TRANSFORM_ATTRS)
class ImageProjectiveTransformV2:
    """Each transform maps a position in the output to the one in the input that it shows."""

    @staticmethod
    def shape(images: Array | Static, transforms: Array | Static, size: Array | Static, *_: Static) -> Any:
        result = resizing.with_size(images.shape, operands.vector(size, "output_shape"))
        count, entries = shapes.with_rank(transforms.shape, 2, "transforms")
        if entries not in (8, None) or (result[0] is not None and count not in (1, None, result[0])):
            raise InvalidArgumentError(
                f"transforms must have 8 columns and 1 or {result[0]} rows, not {show(transforms.shape)}"
            )
        return result

    @staticmethod
    def kernel(interpolation: str, fill_mode: str) -> Kernel:
        if interpolation not in ("NEAREST", "BILINEAR") or fill_mode not in _FILL_MODES:
            raise InvalidArgumentError(
                f"cannot interpolate by {interpolation!r} and fill by {fill_mode!r}",
                fix=f"interpolate by NEAREST or BILINEAR, and fill by one of {', '.join(_FILL_MODES)}",
            )
        manner = interpolation == "BILINEAR", fill_mode
        zero = np.zeros((), np.float32)

        def warp(images: Array, transforms: Array, output_shape: Array, fill_value: Array = zero) -> Array:
            operands.check_scalar(fill_value, "fill_value")
            shape = ImageProjectiveTransformV2.shape(images, transforms, output_shape)
            result = np.empty(shape, images.dtype)
            if not result.size:
                return result
            if not images.size:
                return np.full(shape, fill_value, images.dtype)
            rows = np.arange(shape[1], dtype=np.float32)
            framed = np.full((images.shape[1] + 2, images.shape[2] + 2, shape[3]), fill_value, images.dtype)
            for i, image in enumerate(images):
                framed[1:-1, 1:-1] = image
                transform = transforms[i % len(transforms)]
                for part in _batches(shape[1], shape[2] * shape[3]):
                    result[i, part] = _project(framed, transform, rows[part], shape[2], *manner)
            return result

        return warp

    @staticmethod
    def grad(
        dy: Tensor, images: Tensor, transforms: Tensor, *_: Tensor, interpolation: str, fill_mode: str
    ) -> Grads:
        """TensorFlow's stand-in for a gradient: dy warped back. It is exact only if pixels map one to one."""

        def by_images() -> Tensor:
            entries = raw.PadV2(transforms, [[0, 0], [0, 1]], 1.0)
            inverse = raw.Reshape(
                raw.MatrixInverse(raw.Reshape(entries, integers([-1, 3, 3]))), integers([-1, 9])
            )
            back, size = inverse[:, :8] / inverse[:, 8:], resizing.size_of(images)
            return raw.ImageProjectiveTransformV3(
                dy, back, size, 0.0, interpolation=interpolation, fill_mode=fill_mode
            )

        return by_images
