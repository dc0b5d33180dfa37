"""Images, [height, width, channels] or a batch of them, resized, cropped, padded and turned."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tailrace.api.control.flow import switch_case
from tailrace.api.control.mapping import map_fn
from tailrace.api.debugging import assert_non_negative, assert_positive
from tailrace.api.random.stateful import uniform
from tailrace.api.random.stateless import stateless_uniform
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import (
    as_index,
    as_tensor,
    check_choice,
    from_op,
    length_of,
    moved_axis,
)
from tailrace.core import dtypes
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import shape_of


class ResizeMethod:
    BILINEAR = "bilinear"
    NEAREST_NEIGHBOR = "nearest"
    BICUBIC = "bicubic"
    AREA = "area"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"
    GAUSSIAN = "gaussian"
    MITCHELLCUBIC = "mitchellcubic"


_METHODS = [value for name, value in vars(ResizeMethod).items() if name.isupper()]
_PLAIN_RESIZES = {
    "bilinear": "ResizeBilinear",
    "bicubic": "ResizeBicubic",
    "nearest": "ResizeNearestNeighbor",
}
_SMOOTHING_KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic"}


def as_images(value: Any) -> Tensor:
    """If its rank is unknown, it is taken to be one image."""
    x = as_tensor(value)
    if x.ndim not in (None, 3, 4):
        raise invalid(f"an image has rank 3 and a batch rank 4, but the shape is {x.shape}")
    return raw.EnsureShape(x, shape=(None,) * 3) if x.ndim is None else x


def _extent(x: Tensor) -> Tensor:
    return as_index([length_of(x, -3), length_of(x, -2)])


def _floats(x: Any) -> Tensor:
    return converted(as_tensor(x), dtypes.float32)


def _integers(x: Any) -> Tensor:
    return converted(as_index(x), dtypes.int32)


def resize(
    images: Any,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """The result is float32, but for the method "nearest". An array of fractional sizes is rounded down."""
    check_choice("method", method, _METHODS)
    if isinstance(images, RaggedTensor):
        return _resize_each(images, size, method, preserve_aspect_ratio, antialias)

    def resize_batch(x: Tensor, size: Tensor) -> Tensor:
        if method == "area":
            return raw.ResizeArea(x, size, name=name)
        if method == "nearest" or (method in _PLAIN_RESIZES and not antialias):
            return getattr(raw, _PLAIN_RESIZES[method])(x, size, half_pixel_centers=True, name=name)
        kernel, scale = _SMOOTHING_KERNELS.get(method, method), _floats(size) / _floats(_extent(x))
        return raw.ScaleAndTranslate(
            x, size, scale, [0, 0], kernel_type=kernel, antialias=antialias, name=name
        )

    return resize_by(resize_batch, images, size, preserve_aspect_ratio)


def resize_by(
    resize_batch: Callable[[Tensor, Tensor], Tensor], images: Any, size: Any, preserve_aspect_ratio: bool
) -> Tensor:
    x, size = as_images(images), as_index(size)
    if not size.dtype.is_integer or not size.shape.is_compatible_with([2]):
        raise invalid(
            f"size must be two integers, height and width, but is {size.dtype} of shape {size.shape}"
        )
    size = _integers(size)
    if preserve_aspect_ratio:
        extent = _floats(_extent(x))
        size = raw.Maximum(_integers(raw.Round(extent * raw.Min(_floats(size) / extent, 0))), 1)
    return resize_batch(x[None], size)[0] if x.ndim == 3 else resize_batch(x, size)


def _resize_each(images: RaggedTensor, size: Any, method: str, *options: Any) -> Tensor:
    """A batch of images of different sizes."""
    if images.shape.rank != 4:
        raise invalid(f"a ragged batch of images must have rank 4, but the shape is {images.shape}")

    def resize_one(image: Any) -> Tensor:
        return resize(image.to_tensor() if isinstance(image, RaggedTensor) else image, size, method, *options)

    return map_fn(
        resize_one, images, fn_output_signature=images.dtype if method == "nearest" else dtypes.float32
    )


def _cropped(x: Tensor, corner: Tensor, extent: Tensor) -> Tensor:
    batch = x.ndim == 4
    return raw.Slice(x, [*[0] * batch, corner[0], corner[1], 0], [*[-1] * batch, extent[0], extent[1], -1])


def _padded(x: Tensor, corner: Tensor, extent: Tensor) -> Tensor:
    margins = raw.Pack([corner, extent - corner - _extent(x)], axis=1)
    assert_non_negative(margins, "the image, at its offset, must lie within the target")
    padded = raw.Pad(x, raw.Pad(margins, [[int(x.ndim == 4), 1], [0, 0]]))
    padded.set_shape(x.shape[:-3] + extent.static.entries() + x.shape[-1:])
    return padded


def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    x, corner = as_images(image), _integers([offset_height, offset_width])
    extent = _integers([target_height, target_width])
    assert_positive(extent, "the box must not be empty")
    assert_non_negative([corner, _extent(x) - corner - extent], "the box must lie within the image")
    return _cropped(x, corner, extent)


def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    corner, extent = _integers([offset_height, offset_width]), _integers([target_height, target_width])
    return _padded(as_images(image), corner, extent)


def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Tensor:
    """Around the centre."""
    x, target = as_images(image), _integers([target_height, target_width])
    assert_positive(target, "the target must not be empty")
    gain = target - _extent(x)
    x = _cropped(x, raw.Maximum(-gain // 2, 0), raw.Minimum(target, _extent(x)))
    return _padded(x, raw.Maximum(gain // 2, 0), target)


def resize_with_pad(
    image: Any, target_height: Any, target_width: Any, method: str = "bilinear", antialias: bool = False
) -> Tensor:
    """As large as fits without distortion, in the middle of zeros."""
    return fit_and_pad(
        partial(resize, method=method, antialias=antialias), image, target_height, target_width
    )


def fit_and_pad(
    resize: Callable[[Tensor, Tensor], Tensor], image: Any, target_height: Any, target_width: Any
) -> Tensor:
    x, target = as_images(image), _integers([target_height, target_width])
    extent = _floats(_extent(x))
    fitted = extent / raw.Max(extent / _floats(target), 0)
    corner = raw.Maximum(_integers(raw.Floor((_floats(target) - fitted) / 2)), 0)
    return _padded(resize(x, _integers(raw.Floor(fitted))), corner, target)


def central_crop(image: Any, central_fraction: Any) -> Tensor:
    if not isinstance(central_fraction, Tensor) and not 0 < central_fraction <= 1:
        raise invalid(f"central_fraction must be in (0, 1], but is {central_fraction}")
    extent = converted(_extent(x := as_images(image)), dtypes.float64)
    if isinstance(central_fraction, Tensor):
        central_fraction = converted(central_fraction, dtypes.float64)
    corner = _integers((extent - extent * central_fraction) / 2)
    return _cropped(x, corner, _extent(x) - 2 * corner)


def _random_crop(value: Any, size: Any, draw: Callable[..., Tensor], name: str | None) -> Tensor:
    x, size = as_tensor(value), _integers(size)
    assert_non_negative(room := shape_of(x) - size, "the crop must be no larger than the tensor")
    draws = draw(shape_of(room), maxval=dtypes.int32.max, dtype=dtypes.int32)
    return raw.Slice(x, draws % (room + 1), size, name=name)


def random_crop(value: Any, size: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """`size` has a length for each axis."""
    return _random_crop(value, size, partial(uniform, seed=seed), name)


def stateless_random_crop(value: Any, size: Any, seed: Any, name: str | None = None) -> Tensor:
    return _random_crop(value, size, partial(stateless_uniform, seed=seed), name)


def _flips(axis: int) -> tuple[Callable[..., Tensor], ...]:
    def flip(image: Any) -> Tensor:
        return raw.ReverseV2(as_images(image), [axis])

    def flip_half(x: Tensor, draw: Callable[..., Tensor], seed: Any) -> Tensor:
        if x.ndim == 3:
            return raw.SelectV2(draw([], seed=seed) < 0.5, flip(x), x)
        return raw.SelectV2(draw([length_of(x, 0), 1, 1, 1], seed=seed) > 0.5, flip(x), x)

    def random_flip(image: Any, seed: int | None = None) -> Tensor:
        """Each image with a probability of one half."""
        return flip_half(as_images(image), uniform, seed)

    def stateless_random_flip(image: Any, seed: Any) -> Tensor:
        return flip_half(as_images(image), stateless_uniform, seed)

    return flip, random_flip, stateless_random_flip


flip_up_down, random_flip_up_down, stateless_random_flip_up_down = _flips(-3)
flip_left_right, random_flip_left_right, stateless_random_flip_left_right = _flips(-2)


def transpose(image: Any, name: str | None = None) -> Tensor:
    return moved_axis(as_images(image), -3, -2)


def rot90(image: Any, k: Any = 1, name: str | None = None) -> Tensor:
    """Anticlockwise, k times."""
    x = as_images(image)
    turns: list[Callable[[], Tensor]] = [
        lambda: x,
        lambda: transpose(flip_left_right(x)),
        lambda: flip_up_down(flip_left_right(x)),
        lambda: flip_left_right(transpose(x)),
    ]
    if isinstance(k, int):
        return turns[k % 4]()
    return switch_case(_integers(k) % 4, turns)


def extract_patches(
    images: Any, sizes: Any, strides: Any, rates: Any, padding: str, name: str | None = None
) -> Tensor:
    return raw.ExtractImagePatches(
        images, ksizes=sizes, strides=strides, rates=rates, padding=padding, name=name
    )


crop_and_resize = from_op(
    "CropAndResize", "image, boxes, box_indices, crop_size", "method='bilinear', extrapolation_value=0.0"
)


def extract_volume_patches(
    input: Any, ksizes: Any, strides: Any, padding: str, name: str | None = None
) -> Tensor:
    return raw.ExtractVolumePatches(input, ksizes=ksizes, strides=strides, padding=padding, name=name)


name_functions(__name__)
