"""Resizes that filter each axis with a banded matrix, and the gradients of resizes, which transpose one."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, Types
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.process import blas
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Dims, Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import FULL_FLOATS, Widened
from tailrace.ops.common.gradients import (
    Grads,
)
from tailrace.ops.image import resizing

_BLOCK = 16  # Output pixels per dense piece of a band.
CUBIC_STEPS = 1024  # TensorFlow reads bicubic weights from a table of this length.
_LEAST_TOTAL = 1000 * np.finfo(np.float32).tiny


class _Band:
    """A sparse matrix: output pixel `targets[i]`, which ascend, gets `weights[i]` of `sources[i]`."""

    def __init__(self, size_in: int, size_out: int, targets: Array, sources: Array, weights: Array) -> None:
        self.size_in, self.size_out = size_in, size_out
        self.targets, self.sources, self.weights = targets, sources.clip(0, size_in - 1), weights

    @classmethod
    def of_rows(cls, size_in: int, sources: Array, weights: Array) -> "_Band":
        """From equally many sources for each output pixel."""
        size_out, taps = sources.shape
        return cls(size_in, size_out, np.arange(size_out).repeat(taps), sources.ravel(), weights.ravel())

    @cached_property
    def _blocks(self) -> list[tuple[slice, slice, Array]]:
        blocks = []
        for first in range(0, self.size_out, _BLOCK):
            last = min(first + _BLOCK, self.size_out)
            part = slice(*self.targets.searchsorted([first, last]))
            if (sources := self.sources[part]).size:
                low, high = sources.min(), sources.max() + 1
                dense = np.zeros((last - first, high - low), np.float32)
                np.add.at(dense, (self.targets[part] - first, sources - low), self.weights[part])
                blocks.append((slice(first, last), slice(low, high), dense))
        return blocks

    def apply(self, x: Array, transposed: bool, dense: bool) -> Array:
        """Filter the middle axis of three."""
        result = np.zeros((len(x), self.size_in if transposed else self.size_out, x.shape[2]), x.dtype)
        if not dense:
            into, out_of = (self.sources, self.targets) if transposed else (self.targets, self.sources)
            shares = x[:, out_of] * self.weights[:, None].astype(x.dtype)
            np.add.at(result.swapaxes(0, 1), into, shares.swapaxes(0, 1))
            return result
        for targets, sources, matrix in self._blocks:
            if transposed:
                result[:, sources] += blas.matmul(matrix.T, x[:, targets])
            else:
                blas.matmul(matrix, x[:, sources], out=result[:, targets])
        return result


def _filter(images: Array, down: _Band, across: _Band, *, transposed: bool = False) -> Array:
    # The zeros of a dense block would spread an infinity or a NaN over its neighbours.
    dense = images.dtype.kind == "f" and bool(np.isfinite(images).all())
    bands = {1: down, 2: across}
    lengths = {axis: band.size_in if transposed else band.size_out for axis, band in bands.items()}
    # The axis that grows less goes first, which keeps the intermediate small.
    for axis in sorted(bands, key=lambda axis: lengths[axis] / images.shape[axis]):
        shape: Any = operands.replace(images.shape, axis, lengths[axis])
        stacked = images.reshape(-1, images.shape[axis], int(np.prod(shape[axis + 1 :])))
        images = bands[axis].apply(stacked, transposed, dense).reshape(shape)
    return images


# From the input and output lengths, align_corners and half_pixel_centers.
_Method: TypeAlias = Callable[[int, int, bool, bool], _Band]


@lru_cache(maxsize=64)
def _band(method: _Method, size_in: int, size_out: int, align_corners: bool, centers: bool) -> _Band:
    return method(size_in, size_out, align_corners, centers)


def _nearest(size_in: int, size_out: int, align_corners: bool, centers: bool) -> _Band:
    sources = resizing.nearest_sources(size_in, size_out, align_corners, centers)
    return _Band.of_rows(size_in, sources[:, None], np.ones(size_out, np.float32))


def _bilinear(size_in: int, size_out: int, align_corners: bool, centers: bool) -> _Band:
    lower, upper, weight = resizing.bilinear_sources(size_in, size_out, align_corners, centers)
    return _Band.of_rows(size_in, np.stack([lower, upper], 1), np.stack([1 - weight, weight], 1))


def _keys_cubic(x: Array, slope: float = -0.5) -> Array:
    near = ((slope + 2) * x - (slope + 3)) * x * x + 1
    return np.where(x < 1, near, (((x - 5) * x + 8) * x - 4) * slope * (x < 2))


def bicubic_taps(size_in: int, size_out: int, align_corners: bool, centers: bool) -> tuple[Array, Array]:
    """For each output pixel, four input pixels, which may lie beyond the edge, and their weights."""
    positions = resizing.source_positions(size_in, size_out, align_corners, centers)[:, None] - 0.5 * centers
    below, offsets = np.floor(positions), np.arange(-1, 3)
    fraction = np.rint((positions - below) * CUBIC_STEPS) / CUBIC_STEPS
    sources = below.astype(np.intp) + offsets
    weights = _keys_cubic(abs(fraction - offsets), -0.5 if centers else -0.75)
    if centers:  # Pixels beyond the edge are left out, where the older convention repeats the edge.
        weights *= (sources >= 0) & (sources < size_in)
        weights /= weights.sum(1, keepdims=True)
    return sources, weights


def _bicubic(size_in: int, size_out: int, align_corners: bool, centers: bool) -> _Band:
    return _Band.of_rows(size_in, *bicubic_taps(size_in, size_out, align_corners, centers))


def _spans(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Every member of every range: which range it is in, and its value."""
    counts = (stops - starts).astype(np.intp)
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) + (starts.astype(np.intp) - counts.cumsum() + counts)[owners]


def _area(size_in: int, size_out: int, align_corners: bool, centers: bool) -> _Band:
    scale = resizing.source_step(size_in, size_out, align_corners)
    edges = np.arange(size_out + 1, dtype=np.float32) * scale
    targets, sources = _spans(np.floor(edges[:-1]), np.maximum(np.ceil(edges[1:]), 1))
    start, stop = edges[targets], edges[targets + 1]
    within = (sources < start) & (sources + 1 > stop)
    covered = np.where(within, scale, np.minimum(sources + 1, stop) - np.maximum(sources, start))
    # With aligned corners an axis of one pixel has no extent, and is copied.
    return _Band(size_in, size_out, targets, sources, covered / scale if scale else covered + 1)


def _resize_kernel(method: _Method, align_corners: bool, centers: bool) -> Kernel:
    def resize(images: Array, size: Array) -> Array:
        shape = resizing.resized_shape(images, size, align_corners, centers)
        bands = (_band(method, images.shape[i], shape[i], align_corners, centers) for i in (1, 2))
        return _filter(images.astype(np.float32, copy=False), *bands)

    return resize


_RESIZE = "images: T, size: int32 -> resized_images: float32"


@op(_RESIZE, T=resizing.PIXELS, **resizing.CONVENTIONS)
class ResizeBicubic(resizing.Resize):
    @staticmethod
    def kernel(align_corners: bool, half_pixel_centers: bool) -> Kernel:
        return _resize_kernel(_bicubic, align_corners, half_pixel_centers)

    @staticmethod
    def grad(dy: Tensor, images: Tensor, size: Tensor, *, attrs: Attrs) -> Grads:
        if images.dtype in FULL_FLOATS.members:
            return raw.ResizeBicubicGrad(dy, images, **resizing.conventions(attrs))
        wide = raw.Cast(images, DstT=dy.dtype)
        return raw.Cast(raw.ResizeBicubicGrad(dy, wide, **resizing.conventions(attrs)), DstT=images.dtype)


@op(_RESIZE, T=resizing.PIXELS, align_corners=False)
class ResizeArea:
    shape = resizing.resized_shape

    @staticmethod
    def kernel(align_corners: bool) -> Kernel:
        return _resize_kernel(_area, align_corners, False)


def _spread(method: _Method, grads: Array, size: tuple[int, ...], *convention: bool) -> Array:
    """Hand each output pixel's gradient back to the pixels that it was made from."""
    if not grads.size or 0 in size:
        return np.zeros((len(grads), *size, grads.shape[3]), grads.dtype)
    bands = (_band(method, size[i], grads.shape[i + 1], *convention) for i in (0, 1))
    return _filter(grads, *bands, transposed=True)


def _spread_shape(grads: Array | Static, original: Array | Static, *_: Static) -> Dims:
    batch, height, width, channels = shapes.with_rank(grads.shape, 4, "grads")
    if 0 in (height, width):
        raise InvalidArgumentError(f"grads needs pixels, but its shape is {shapes.show(grads.shape)}")
    size = shapes.with_rank(original.shape, 4, "original_image")[1:3]
    if 0 in size:
        raise InvalidArgumentError(
            f"original_image has no pixels: its shape is {shapes.show(original.shape)}"
        )
    return (batch, *size, channels)


def _declare_gradient(resize: str, method: _Method, types: Any) -> None:
    def kernel(T: DType, align_corners: bool, half_pixel_centers: bool) -> Kernel:
        resizing.check_convention(align_corners, half_pixel_centers)

        def gradient(grads: Array, original: Array) -> Array:
            _spread_shape(grads, original)
            spread = _spread(method, grads, original.shape[1:3], align_corners, half_pixel_centers)
            return spread.astype(T.numpy, copy=False)

        return gradient

    def grad(upstream: Tensor, grads: Tensor, original: Tensor, *, attrs: Attrs) -> Grads:
        return getattr(raw, resize)(upstream, resizing.size_of(grads), **resizing.conventions(attrs))

    attrs = {"T": types, **resizing.CONVENTIONS}
    signature = "grads: float32, original_image: T -> output: T"
    declare(f"{resize}Grad", signature, attrs, kernel=kernel, shape=_spread_shape, grad=grad)


_declare_gradient("ResizeBilinear", _bilinear, FLOATS)
_declare_gradient("ResizeBicubic", _bicubic, FULL_FLOATS)


@op(
    "grads: T, size: int32 -> output: T",
    T=FLOATS | dtypes.uint8 | dtypes.int8 | dtypes.int32,
    **resizing.CONVENTIONS,
)
class ResizeNearestNeighborGrad(Widened):
    @staticmethod
    def shape(grads: Static, size: Static) -> Shape:
        return resizing.with_size(grads.shape, operands.vector(size, "size"))

    @staticmethod
    def compute_wide(grads: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool) -> Array:
        lengths = operands.vector(size, "size")
        resizing.with_size(grads.shape, lengths)
        return _spread(_nearest, grads, lengths, align_corners, half_pixel_centers)

    @staticmethod
    def grad(upstream: Tensor, grads: Tensor, size: Tensor, *, attrs: Attrs) -> Grads:
        return raw.ResizeNearestNeighbor(upstream, resizing.size_of(grads), **resizing.conventions(attrs))


def _lanczos(x: Array, radius: int) -> Array:
    return np.where(x <= 1e-3, 1, np.sinc(x) * np.sinc(x / radius) * (x <= radius))


def _mitchell_cubic(x: Array) -> Array:
    far = ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return np.where(x < 1, (7 / 6 * x - 2) * x * x + 8 / 9, far * (x < 2))


# The radius of each, and its weight as a function of distance.
_KERNELS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius=radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "box": (1, lambda x: np.heaviside(0.5 - x, 0.5)),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": (2, _keys_cubic),
    "mitchellcubic": (2, _mitchell_cubic),
}


@lru_cache(maxsize=64)
def _sampled(size_in: int, size_out: int, scale: float, shift: float, kernel: str, antialias: bool) -> _Band:
    radius, weigh = _KERNELS[kernel]
    step = 1 / np.float32(scale)
    stretch = max(step, np.float32(1)) if antialias else np.float32(1)
    centers = (np.arange(size_out, dtype=np.float32) + 0.5) * step - step * shift
    (inside,) = np.nonzero((centers >= 0) & (centers <= size_in))
    centers = centers[inside]
    first = np.ceil(centers - radius * stretch - 0.5).clip(0, size_in - 1)
    last = np.floor(centers + radius * stretch - 0.5).clip(0, size_in - 1)
    owners, sources = _spans(first, last + 1)
    weights = weigh(abs((sources.astype(np.float32) + 0.5 - centers[owners]) * (1 / stretch)))
    totals = np.bincount(owners, weights)[owners]
    weights = np.where(abs(totals) >= _LEAST_TOTAL, weights / totals, 0)
    return _Band(size_in, size_out, inside[owners], sources, weights)


def _sampler(kernel_type: str, antialias: bool) -> Callable[..., list[_Band]]:
    """Gives the band of each axis from the input's size, the output's, the scale and the translation."""
    name = kernel_type.lower()
    if name not in _KERNELS:
        raise InvalidArgumentError(f"kernel_type {kernel_type!r} is not one of {', '.join(_KERNELS)}")

    def bands(size_in: Dims, size_out: Dims, scale: Array, translation: Array) -> list[_Band]:
        if scale.shape != (2,) or translation.shape != (2,) or not scale.min() > 0:
            raise InvalidArgumentError(
                f"need two positive scales and two translations, but got {scale} and {translation}"
            )
        axes = zip(size_in, size_out, scale.tolist(), translation.tolist(), strict=True)
        return [_sampled(*axis, name, antialias) for axis in axes]

    return bands


_SAMPLING: dict[str, Any] = {"kernel_type": "lanczos3", "antialias": True}
_PLACEMENT = "scale: float32, translation: float32"


@op(f"images: T, size: int32, {_PLACEMENT} -> resized_images: float32", T=resizing.PIXELS, **_SAMPLING)
class ScaleAndTranslate:
    """Output pixels whose centres fall outside the input are zero."""

    @staticmethod
    def shape(images: Static, size: Static, scale: Static, translation: Static) -> Shape:
        return resizing.resized_shape(images, size)

    @staticmethod
    def kernel(kernel_type: str, antialias: bool) -> Kernel:
        bands = _sampler(kernel_type, antialias)

        def resample(images: Array, size: Array, *placement: Array) -> Array:
            down, across = bands(images.shape[1:3], resizing.resized_shape(images, size)[1:3], *placement)
            return _filter(images.astype(np.float32, copy=False), down, across)

        return resample

    @staticmethod
    def grad(dy: Tensor, images: Tensor, size: Tensor, *placement: Tensor, attrs: Attrs) -> Grads:
        def by_images() -> Tensor:
            original, sampling = raw.Cast(images, DstT=dtypes.float32), {key: attrs[key] for key in _SAMPLING}
            return raw.Cast(
                raw.ScaleAndTranslateGrad(dy, original, *placement, **sampling), DstT=images.dtype
            )

        return by_images


@op(f"grads: T, original_image: T, {_PLACEMENT} -> output: T", T=Types(dtypes.float32), **_SAMPLING)
class ScaleAndTranslateGrad:
    shape = _spread_shape

    @staticmethod
    def kernel(kernel_type: str, antialias: bool) -> Kernel:
        bands = _sampler(kernel_type, antialias)

        def gradient(grads: Array, original: Array, *placement: Array) -> Array:
            shape: Any = _spread_shape(grads, original)
            down, across = bands(shape[1:3], grads.shape[1:3], *placement)
            return (
                _filter(grads, down, across, transposed=True) if grads.size else np.zeros(shape, grads.dtype)
            )

        return gradient

    @staticmethod
    def grad(upstream: Tensor, grads: Tensor, original: Tensor, *placement: Tensor, attrs: Attrs) -> Grads:
        sampling = {key: attrs[key] for key in _SAMPLING}
        return raw.ScaleAndTranslate(upstream, resizing.size_of(grads), *placement, **sampling)
