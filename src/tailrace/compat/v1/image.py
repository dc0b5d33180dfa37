"""`tr.compat.v1.image`. Its resizing takes a pixel's place to be its corner, where TF2's takes its centre."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tailrace as tr
from tailrace.api.image import geometry
from tailrace.compat import fallback
from tailrace.compat.retired_functions import extract_image_patches as extract_image_patches
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor


class ResizeMethod:
    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = range(4)


def _resizer(op_name: str) -> Callable[..., Tensor]:
    def resize(
        images: Any,
        size: Any,
        align_corners: bool = False,
        name: str | None = None,
        half_pixel_centers: bool = False,
    ) -> Tensor:
        attrs = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
        return getattr(raw, op_name)(images, size, **attrs, name=name)

    return resize


resize_bilinear, resize_bicubic = _resizer("ResizeBilinear"), _resizer("ResizeBicubic")
resize_nearest_neighbor = _resizer("ResizeNearestNeighbor")


def resize_area(images: Any, size: Any, align_corners: bool = False, name: str | None = None) -> Tensor:
    return raw.ResizeArea(images, size, align_corners=align_corners, name=name)


_RESIZERS: dict[Any, Callable[..., Tensor]] = {
    **dict.fromkeys([ResizeMethod.BILINEAR, "bilinear"], resize_bilinear),
    **dict.fromkeys([ResizeMethod.NEAREST_NEIGHBOR, "nearest"], resize_nearest_neighbor),
    **dict.fromkeys([ResizeMethod.BICUBIC, "bicubic"], resize_bicubic),
    **dict.fromkeys([ResizeMethod.AREA, "area"], resize_area),
}


def resize_images(
    images: Any,
    size: Any,
    method: Any = ResizeMethod.BILINEAR,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
    name: str | None = None,
) -> Tensor:
    """Images that are known to have the size already are given back, with their dtype."""
    if method not in _RESIZERS:
        raise invalid(f"{method!r} is not a method", fix="use one from compat.v1.image.ResizeMethod")

    def resize(batch: Tensor, size: Tensor) -> Tensor:
        if (known := tr.get_static_value(size)) is not None and batch.shape[1:3] == known:
            return batch
        return _RESIZERS[method](batch, size, align_corners, name)

    return geometry.resize_by(resize, images, size, preserve_aspect_ratio)


resize = resize_images


def resize_image_with_pad(
    image: Any,
    target_height: Any,
    target_width: Any,
    method: Any = ResizeMethod.BILINEAR,
    align_corners: bool = False,
) -> Tensor:
    resize = partial(resize_images, method=method, align_corners=align_corners)
    return geometry.fit_and_pad(resize, image, target_height, target_width)


def sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: int | None = None,
    seed2: int | None = None,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> Any:
    """The seeds go to the op as they are, whatever the global seed is."""
    return tr.raw_ops.SampleDistortedBoundingBoxV2(**locals())


name_functions(__name__)
__getattr__, __dir__ = fallback.names(globals())
