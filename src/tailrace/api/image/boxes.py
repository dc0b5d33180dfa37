"""Bounding boxes, each a top, left, bottom and right: chosen among, drawn, and cut out."""

import math
from typing import Any

from tailrace.api.control.mapping import map_fn
from tailrace.api.random.seeds import seed_pair
from tailrace.api.wrapping import as_tensor, from_op, lengths_of, named_outputs, reshaped
from tailrace.core import dtypes
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor

non_max_suppression = from_op(
    "NonMaxSuppressionV3",
    "boxes, scores, max_output_size, iou_threshold=0.5, score_threshold=-inf",
    doc="The positions of the best boxes that overlap no better one too much.",
)
combined_non_max_suppression = from_op(
    "CombinedNonMaxSuppression",
    "boxes, scores, max_output_size_per_class, max_total_size, iou_threshold=0.5, score_threshold=-inf",
    "pad_per_class=False, clip_boxes=True",
    doc="For each image and class.",
    as_tuple=True,
)


def non_max_suppression_with_scores(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = float("-inf"),
    soft_nms_sigma: Any = 0.0,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """With a sigma, overlapping boxes lose some of their score rather than their place."""
    limits = max_output_size, iou_threshold, score_threshold, soft_nms_sigma
    return raw.NonMaxSuppressionV5(boxes, scores, *limits, name=name)[:2]


non_max_suppression_overlaps = from_op(
    "NonMaxSuppressionWithOverlaps",
    "overlaps, scores, max_output_size, overlap_threshold=0.5, score_threshold=-inf",
    doc="Given how much each box overlaps each other one.",
)


def non_max_suppression_padded(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_to_max_output_size: bool = False,
    name: str | None = None,
    sorted_input: bool = False,
    canonicalized_coordinates: bool = False,
    tile_size: int = 512,
) -> tuple[Tensor, Tensor]:
    """For each image, the positions of the best boxes, and how many there are.

    An overlap that equals the threshold is too much, and a box with no coordinate above 0 is padding.
    `canonicalized_coordinates` and `tile_size` are hints for speed, which are not needed.
    """
    boxes, scores, threshold = (
        converted(as_tensor(x), dtypes.float32) for x in (boxes, scores, iou_threshold)
    )
    *batch, count, _ = lengths_of(boxes, "non_max_suppression_padded")
    if batch and not pad_to_max_output_size:
        raise invalid("a batch of images needs pad_to_max_output_size=True")
    merits = -converted(raw.Range(0, count, 1), dtypes.float32) if sorted_input else scores
    merits = raw.SelectV2(scores > score_threshold, merits, -math.inf)

    def select(image: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        is_padding = ~raw.Any(image[0] > 0, -1)
        most = max_output_size + raw.Sum(converted(is_padding, dtypes.int32), 0)
        chosen = raw.NonMaxSuppressionV3(*image, most, threshold * (1 - 2**-24), -math.inf, name=name)
        chosen = chosen[~raw.GatherV2(is_padding, chosen, 0)][:max_output_size]
        found = raw.Size(chosen)
        if pad_to_max_output_size:
            chosen = reshaped(raw.Pad(chosen, [[0, max_output_size - found]]), [max_output_size])
        return chosen, found

    if not batch:
        return select((boxes, merits))
    images = reshaped(boxes, [math.prod(batch), count, 4]), reshaped(merits, [math.prod(batch), count])
    chosen, counts = map_fn(select, images, fn_output_signature=(dtypes.int32, dtypes.int32))
    return reshaped(chosen, [*batch, max_output_size]), reshaped(counts, batch)


def draw_bounding_boxes(images: Any, boxes: Any, colors: Any, name: str | None = None) -> Tensor:
    """The colours, one in each row, take turns. None gives a set of ten."""
    if colors is None:
        return raw.DrawBoundingBoxes(images, boxes, name=name)
    return raw.DrawBoundingBoxesV2(images, boxes, colors, name=name)


def extract_glimpse(
    input: Any,
    size: Any,
    offsets: Any,
    centered: bool = True,
    normalized: bool = True,
    noise: str = "uniform",
    name: str | None = None,
) -> Tensor:
    """A window of each image. What lies outside the image is noise: uniform, gaussian or zero."""
    attrs = {"centered": centered, "normalized": normalized, "noise": noise, "uniform_noise": False}
    return raw.ExtractGlimpseV2(input, size, offsets, **attrs, name=name)


def _given(*values: Any) -> dict[str, Any]:
    names = "aspect_ratio_range", "area_range", "max_attempts", "use_image_if_no_bounding_boxes"
    return {name: value for name, value in zip(names, values, strict=True) if value is not None}


def sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: int | None = 0,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> Any:
    """A random crop with enough of some box: its `begin` and `size` for `slice`, and itself as a box."""
    attrs = _given(aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes)
    attrs["seed"], attrs["seed2"] = seed_pair(seed) if seed else (0, 0)
    inputs = image_size, bounding_boxes, min_object_covered
    return named_outputs("SampleDistortedBoundingBoxV2", *inputs, name=name, **attrs)


def stateless_sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: Any,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> Any:
    attrs = _given(aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes)
    inputs = image_size, bounding_boxes, min_object_covered, seed
    return named_outputs("StatelessSampleDistortedBoundingBox", *inputs, name=name, **attrs)


name_functions(__name__)
