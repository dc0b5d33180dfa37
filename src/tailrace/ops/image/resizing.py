"""Resize NHWC images, without antialiasing.

Source positions are computed in float32, in TensorFlow's order of operations: one rounding more
or less can choose another pixel.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import REAL
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Dims, Shape, show
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import (
    Grads,
    integers,
)


def source_step(size_in: int, size_out: int, align_corners: bool) -> np.float32:
    """How far apart the output pixels fall on the input axis."""
    ends = int(align_corners and size_out > 1)
    return np.float32(size_in - ends) / np.float32(size_out - ends)


def source_positions(size_in: int, size_out: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """Where each output pixel's corner, or centre, falls on the input axis."""
    scale = source_step(size_in, size_out, align_corners)
    return (np.arange(size_out, dtype=np.float32) + 0.5 * half_pixel_centers) * scale


def nearest_sources(size_in: int, size_out: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """The input pixel that each output pixel copies, along one axis."""
    positions = source_positions(size_in, size_out, align_corners, half_pixel_centers).astype(np.float64)
    # Halves round up, where NumPy's round would go to the even neighbour.
    return np.minimum((positions + 0.5 * align_corners).astype(np.intp), size_in - 1)


def bilinear_sources(
    size_in: int, size_out: int, align_corners: bool, half_pixel_centers: bool
) -> tuple[Array, Array, Array]:
    """The two input pixels that each output pixel mixes along one axis, and the weight of the upper."""
    positions = (
        source_positions(size_in, size_out, align_corners, half_pixel_centers) - 0.5 * half_pixel_centers
    )
    below = np.floor(positions)
    lower, upper = (np.clip(side.astype(np.intp), 0, size_in - 1) for side in (below, np.ceil(positions)))
    return lower, upper, positions - below


def check_convention(align_corners: bool, half_pixel_centers: bool) -> None:
    if align_corners and half_pixel_centers:
        raise InvalidArgumentError("align_corners and half_pixel_centers cannot both be set")


def with_size(images: Shape, size: Dims | None) -> Dims:
    """The shape of the images with another height and width."""
    batch, _, _, channels = shapes.with_rank(images, 4, "images")
    size = (None, None) if size is None else size
    if len(size) != 2 or any(length is not None and length < 1 for length in size):
        raise InvalidArgumentError(f"size must be a positive height and width, but is {show(size)}")
    return (batch, *size, channels)


def resized_shape(
    images: Array | Static, size: Array | Static, align_corners: bool = False, centers: bool = False
) -> Any:
    lengths, shape = operands.vector(size, "size"), images.shape
    check_convention(align_corners, centers)
    if shape and 0 in shape[1:]:
        raise InvalidArgumentError(f"an image needs pixels and channels, but the shape is {show(shape)}")
    return with_size(shape, lengths)


class Resize:
    @staticmethod
    def shape(images: Static, size: Static, *, align_corners: bool, half_pixel_centers: bool) -> Shape:
        return resized_shape(images, size, align_corners, half_pixel_centers)


def conventions(attrs: Attrs) -> dict[str, bool]:
    """The attributes that a resize and its backward op share."""
    return {name: attrs[name] for name in CONVENTIONS}


def size_of(images: Tensor) -> Tensor:
    """The height and width, as a constant where they are known."""
    size = images.dims and images.dims[1:3]
    return integers(size) if shapes.is_known(size) else raw.Shape(images)[1:3]


def mix(lower: Array, upper: Array, weight: Array) -> Array:
    """Overwrites `upper`."""
    upper -= lower
    upper *= weight
    upper += lower
    return upper


def bilinear(images: Array, size: Array, dtype: DTypeLike, *convention: bool) -> Array:
    shape = resized_shape(images, size, *convention)
    if shape == images.shape:
        return images.astype(dtype, copy=False)
    top, bottom, down = bilinear_sources(images.shape[1], shape[1], *convention)
    left, right, across = bilinear_sources(images.shape[2], shape[2], *convention)
    # Each row that is read at all is mixed across once.
    used, position = np.unique([top, bottom], return_inverse=True)
    top, bottom = position.reshape(2, -1)
    rows = images.take(used, 1)
    sides = (rows.take(side, 2).astype(dtype, copy=False) for side in (left, right))
    # With a weight for each channel, NumPy's inner loop runs over a row and not over a pixel.
    rows = mix(next(sides), next(sides), across[:, None].repeat(shape[3], 1))
    return mix(rows.take(top, 1), rows.take(bottom, 1), down[:, None, None])


PIXELS = REAL - dtypes.uint32 - dtypes.uint64
CONVENTIONS = {"align_corners": False, "half_pixel_centers": False}


@op("images: T, size: int32 -> resized_images: float32", T=PIXELS, **CONVENTIONS)
class ResizeBilinear(Resize):
    @staticmethod
    def kernel(align_corners: bool, half_pixel_centers: bool) -> Kernel:
        return lambda images, size: bilinear(images, size, np.float32, align_corners, half_pixel_centers)

    @staticmethod
    def grad(dy: Tensor, images: Tensor, size: Tensor, *, attrs: Attrs) -> Grads:
        return lambda: raw.ResizeBilinearGrad(dy, images, **conventions(attrs))


@op("images: T, size: int32 -> resized_images: T", T=PIXELS, **CONVENTIONS)
class ResizeNearestNeighbor(Resize):
    @staticmethod
    def compute(images: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool) -> Array:
        convention = align_corners, half_pixel_centers
        shape = resized_shape(images, size, *convention)
        # The axis that grows less goes first, which keeps the intermediate small.
        for axis in sorted((2, 1), key=lambda axis: shape[axis] / images.shape[axis]):
            images = images.take(nearest_sources(images.shape[axis], shape[axis], *convention), axis)
        return images

    @staticmethod
    def grad(dy: Tensor, images: Tensor, size: Tensor, *, attrs: Attrs) -> Grads:
        return raw.ResizeNearestNeighborGrad(dy, size_of(images), **conventions(attrs))
