"""Draw a crop that keeps enough of an object, as Inception's training does.

The arithmetic is in float32, and uses each random word as TensorFlow does, so that seeds give its crops.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, Attr
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Attrs, Effect, Kernel
from tailrace.core.registry import declare
from tailrace.core.resources import KernelContext
from tailrace.core.shapes import Shape
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import no_gradient
from tailrace.ops.random.philox import Bits
from tailrace.ops.random.streams import bits_source, seeded_bits

_Box: TypeAlias = Sequence[int]  # top, left, bottom, right
_BLOCKS_AT_ONCE = 8
_MOST_ATTEMPTS = 1_000_000


def _words(bits: Bits) -> Iterator[int]:
    for first in count(0, _BLOCKS_AT_ONCE):
        yield from bits.blocks(np.arange(first, first + _BLOCKS_AT_ONCE, dtype=np.uint64)).ravel().tolist()


def _below(words: Iterator[int], limit: int) -> int:
    """The least words are passed over, or they would favour some results."""
    return next(word for word in words if word >= 2**32 % limit) % limit


def _attempt(words: Iterator[int], rows: int, columns: int, attrs: Attrs) -> _Box | None:
    narrowest, widest = np.array(attrs["aspect_ratio_range"], np.float32)
    aspect = np.float32(next(words) % 2**23 / 2**23) * (widest - narrowest) + narrowest
    least, most = np.array(attrs["area_range"], np.float32) * columns * rows
    if least > most:
        return None

    def width_for(height: int) -> int:
        return round(float(height * aspect))

    def area_for(height: int) -> Any:
        return np.float32(height * width_for(height))

    height, tallest = (round(float(np.sqrt(area / aspect))) for area in (least, most))
    if width_for(tallest) > columns:
        tallest = int((columns + 0.5 - 1e-7) / float(aspect))
        tallest -= width_for(tallest) > columns
    tallest = min(tallest, rows)
    height = height + _below(words, tallest - height + 1) if height < tallest else tallest
    height += bool(area_for(height) < least)
    height -= bool(area_for(height) > most)
    width = width_for(height)
    if not (least <= area_for(height) <= most and 0 < width <= columns and 0 < height <= rows):
        return None
    top, left = (_below(words, room) if room else 0 for room in (rows - height, columns - width))
    return top, left, top + height, left + width


def _covers(crop: _Box, box: _Box, fraction: Any) -> bool:
    area = (box[2] - box[0]) * (box[3] - box[1])
    height, width = (max(min(crop[k + 2], box[k + 2]) - max(crop[k], box[k]), 0) for k in (0, 1))
    return area >= 1 and bool(np.float32(height * width) / np.float32(area) >= fraction)


def _shapes(image_size: Any, boxes: Any, *others: Any) -> tuple[Shape, ...]:
    shapes.merge(image_size.shape, (3,), "the shape of image_size and that of [height, width, channels]")
    shapes.merge(boxes.shape, (None, None, 4), "the shape of bounding_boxes and [batch, boxes, 4]")
    return (3,), (3,), (1, 1, 4)


def _sample(bits: Bits, attrs: Attrs, size: Array, boxes: Array, covered: Array | None = None) -> Any:
    _shapes(size, boxes)
    covered = np.array(attrs["min_object_covered"], np.float32) if covered is None else covered
    operands.check_scalar(covered, "min_object_covered")
    rows, columns, _ = size.tolist()
    if not (0 < rows < 2**31 and 0 < columns < 2**31):
        raise InvalidArgumentError(f"an image cannot have {rows} rows and {columns} columns")
    if not (covered >= 0 and ((boxes >= 0) & (boxes <= 1)).all()):
        raise InvalidArgumentError(
            "min_object_covered must not be negative, and boxes must lie within [0, 1]"
        )
    if not boxes.size and not attrs["use_image_if_no_bounding_boxes"]:
        raise InvalidArgumentError("there are no bounding boxes", fix="set use_image_if_no_bounding_boxes")
    whole, scale = (0, 0, rows, columns), np.array([rows, columns] * 2, np.float32)
    objects = (boxes.reshape(-1, 4) * scale).astype(np.int64).tolist() or [whole]
    words = _words(bits)
    crops = filter(None, (_attempt(words, rows, columns, attrs) for _ in range(attrs["max_attempts"])))
    crop = next((x for x in crops if any(_covers(x, box, covered) for box in objects)), whole)
    top, left, bottom, right = crop
    begin, extent = np.array([[top, left, 0], [bottom - top, right - left, -1]]).astype(size.dtype)
    return begin, extent, np.array([[crop]], np.float32) / scale


def _check(attrs: Attrs) -> None:
    for name, limit in (("aspect_ratio_range", 1e30), ("area_range", 1)):
        if len(ends := attrs[name]) != 2 or not all(1e-20 < end <= limit for end in ends):
            raise InvalidArgumentError(f"{name} must be two positive numbers up to {limit}, not {list(ends)}")
    if not 0 < attrs["max_attempts"] <= _MOST_ATTEMPTS:
        raise InvalidArgumentError(f"max_attempts must be from 1 to {_MOST_ATTEMPTS}")


def _declare_stateful(name: str, inputs: str, **extra: Any) -> None:
    def kernel(seed: int, seed2: int, attrs: Attrs, context: KernelContext, node: Any) -> Kernel:
        _check(attrs)
        source = bits_source(context, seed, seed2, name, node, T=attrs["T"])
        return lambda *inputs: _sample(source(attrs["max_attempts"]), attrs, *inputs)

    attrs = {"T": _SIZES, "seed": 0, "seed2": 0, **extra, **_LIMITS}
    declare(name, _SIGNATURE.format(inputs), attrs, kernel=kernel, effect=Effect.READS, **_PARTS)


def _stateless_kernel(attrs: Attrs) -> Kernel:
    _check(attrs)
    return lambda size, boxes, covered, seed: _sample(seeded_bits(seed), attrs, size, boxes, covered)


_SIGNATURE = "image_size: T, bounding_boxes: float32{} -> begin: T, size: T, bboxes: float32"
_SIZES = INDEX | dtypes.uint8 | dtypes.int8 | dtypes.int16
_LIMITS: dict[str, Any] = {
    "aspect_ratio_range": Attr("list(float)", (0.75, 1.33)),
    "area_range": Attr("list(float)", (0.05, 1.0)),
    "max_attempts": 100,
    "use_image_if_no_bounding_boxes": False,
}
_PARTS: dict[str, Any] = {"shape": _shapes, "grad": no_gradient}

_declare_stateful("SampleDistortedBoundingBox", "", min_object_covered=0.1)
_declare_stateful("SampleDistortedBoundingBoxV2", ", min_object_covered: float32")
declare(
    "StatelessSampleDistortedBoundingBox",
    _SIGNATURE.format(", min_object_covered: float32, seed: Tseed"),
    {"T": _SIZES, "Tseed": INDEX, **_LIMITS},
    kernel=_stateless_kernel,
    **_PARTS,
)
