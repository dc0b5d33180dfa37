"""Non-maximum suppression: keep the best boxes, and drop or demote those that overlap them.

Equal scores rank by index. Overlaps are computed in float32 whatever the type of the boxes.
"""

from functools import partial
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import Types
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Dim, Shape, show
from tailrace.core.static import Static
from tailrace.ops import also_op
from tailrace.ops.common import operands
from tailrace.ops.image.suppression import BOX, Kept, demote, suppress

# Candidates go in blocks that grow, so that little is done where the first few are enough.
_FIRST_BLOCK, _LARGEST_BLOCK = 128, 4096
_HALF_OR_FLOAT = Types(dtypes.float16, dtypes.float32).default(dtypes.float32)


def _extents(boxes: Array) -> Array:
    """Boxes as `suppression` takes them. One may be given by either diagonal."""
    corners, extents = boxes.astype(np.float32, copy=False), np.empty((len(boxes), BOX), np.float32)
    low = np.minimum(corners[:, :2], corners[:, 2:], out=extents[:, :2])
    sides = np.maximum(corners[:, :2], corners[:, 2:], out=extents[:, 2:4]) - low
    extents[:, 4] = sides[:, 0] * sides[:, 1]
    return extents


def _ranked(scores: Array, threshold: Any) -> Array:
    """The indices of the scores above the threshold, best first."""
    (candidates,) = np.nonzero(scores > threshold)
    # One integer holds score and index, since NumPy's stable sort is ten times slower than its plain one.
    bits = (0 - scores[candidates].astype(np.float32)).view(np.int32).astype(np.int64)
    keys = (bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | candidates
    keys.sort()
    return keys & 0xFFFFFFFF


def _suppress(
    boxes: Array, scores: Array, threshold: Any, floor: Any, each: int, total: int
) -> tuple[Array, Array]:
    """The box and class of each detection, best first. A box has corners for one class or for each.

    All classes go down one ranking together, so the work ends as soon as enough are found.
    """
    classes, ranked = scores.shape[1], _ranked(scores.ravel(), floor)
    total = min(total, each * classes, len(ranked))
    ranks, earlier = np.empty((2, total), np.int64)
    kept = Kept(
        np.empty((total, BOX), np.float32), ranks, earlier, np.full(classes, -1), np.full(classes, each)
    )
    start, count, step = 0, 0, _FIRST_BLOCK
    while start < len(ranked) and count < total:
        index, labels = np.divmod(ranked[start : start + step], classes)
        extents = _extents(boxes[index, labels % boxes.shape[1]])
        count = suppress(extents, labels, start, float(threshold), kept, count)
        start, step = start + step, min(2 * step, _LARGEST_BLOCK)
    return np.divmod(ranked[ranks[:count]], classes)


def _demote(boxes: Array, scores: Array, floor: Any, sigma: float, limit: int) -> tuple[Array, Array]:
    """Soft suppression (Bodla et al., 2017): each choice scales down the scores of the boxes it overlaps."""
    (alive,) = np.nonzero(scores > floor)
    extents, current, rate = _extents(boxes), scores.copy(), float(np.float32(-0.5 / sigma))
    chosen: list[int] = []
    while len(alive) and len(chosen) < limit:
        best, count = demote(alive, extents, scores, current, rate, float(floor), limit - len(chosen))
        chosen.append(best)
        alive = alive[:count]
    return np.array(chosen, np.intp), current[chosen]


def _number(x: Array, what: str, low: float = -np.inf, high: float = np.inf) -> Any:
    operands.check_scalar(x, what)
    if x.item() < low or x.item() > high or (np.isnan(x) and low > -np.inf):
        raise InvalidArgumentError(f"{what} must be between {low} and {high}, but is {x}")
    return x[()]


def _check_one_each(scores: Array, table: Array, columns: int, what: str) -> None:
    if scores.ndim != 1 or table.shape != (len(scores), columns):
        raise InvalidArgumentError(
            f"{what} of shape {show(table.shape)} and scores of shape {show(scores.shape)} "
            f"must have shapes [n, {columns}] and [n]"
        )


_NO_FLOOR = np.array(-np.inf, np.float32)
_NO_SIGMA = np.array(0, np.float32)


def _select(
    boxes: Array,
    scores: Array,
    max_output_size: Array,
    iou_threshold: Array,
    score_threshold: Array = _NO_FLOOR,
    soft_nms_sigma: Array = _NO_SIGMA,
    *,
    padded: bool = False,
) -> tuple[Array, Array, Array]:
    """The chosen indices, their scores and their count."""
    _check_one_each(scores, boxes, 4, "boxes")
    limit = int(_number(max_output_size, "max_output_size", 0))
    threshold = _number(iou_threshold, "iou_threshold", 0, 1).astype(scores.dtype)
    floor = _number(score_threshold, "score_threshold").astype(scores.dtype)
    if sigma := _number(soft_nms_sigma, "soft_nms_sigma", 0):
        chosen, final = _demote(boxes, scores.astype(np.float32), floor, float(sigma), limit)
    else:
        chosen, _ = _suppress(boxes[:, None], scores[:, None], threshold, floor, limit, limit)
        final = scores[chosen]
    length, count = limit if padded else len(chosen), len(chosen)
    indices, kept_scores = np.zeros(length, np.int32), np.zeros(length, scores.dtype)
    indices[:count], kept_scores[:count] = chosen, final
    return indices, kept_scores, np.array(count, np.int32)


_V2_INPUTS = "boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold"
_V3_INPUTS = f"{_V2_INPUTS}, score_threshold: T_threshold"
_TYPES = {"T": _HALF_OR_FLOAT, "T_threshold": _HALF_OR_FLOAT}


@also_op(
    "NonMaxSuppression",
    "boxes: float32, scores: float32, max_output_size: int32 -> selected_indices: int32",
    iou_threshold=0.5,
)
@also_op("NonMaxSuppressionV2", f"{_V2_INPUTS} -> selected_indices: int32", **_TYPES)
@op(f"{_V3_INPUTS} -> selected_indices: int32", **_TYPES)
class NonMaxSuppressionV3:
    @staticmethod
    def shape(*inputs: Static) -> Shape:
        return (None,)

    @staticmethod
    def kernel(iou_threshold: float | None = None) -> Kernel:
        """Only the first version has the threshold as an attribute."""
        fixed = [] if iou_threshold is None else [np.array(iou_threshold, np.float32)]
        return lambda *inputs: _select(*inputs, *fixed)[0]


def _selection_shape(max_output_size: Static, padded: bool) -> Shape:
    return (operands.count(max_output_size, "max_output_size") if padded else None,)


@op(f"{_V3_INPUTS} -> selected_indices: int32, valid_outputs: int32", **_TYPES, pad_to_max_output_size=False)
class NonMaxSuppressionV4:
    @staticmethod
    def shape(*inputs: Static, pad_to_max_output_size: bool) -> tuple[Shape, Shape]:
        return _selection_shape(inputs[2], pad_to_max_output_size), ()

    @staticmethod
    def kernel(pad_to_max_output_size: bool) -> Kernel:
        return lambda *inputs: _select(*inputs, padded=pad_to_max_output_size)[::2]


@op(
    "boxes: T, scores: T, max_output_size: int32, iou_threshold: T, score_threshold: T, soft_nms_sigma: T"
    " -> selected_indices: int32, selected_scores: T, valid_outputs: int32",
    T=_HALF_OR_FLOAT,
    pad_to_max_output_size=False,
)
class NonMaxSuppressionV5:
    @staticmethod
    def shape(*inputs: Static, pad_to_max_output_size: bool) -> tuple[Shape, Shape, Shape]:
        selection = _selection_shape(inputs[2], pad_to_max_output_size)
        return selection, selection, ()

    @staticmethod
    def kernel(pad_to_max_output_size: bool) -> Kernel:
        return partial(_select, padded=pad_to_max_output_size)


@op(
    "overlaps: float32, scores: float32, max_output_size: int32, overlap_threshold: float32,"
    " score_threshold: float32 -> selected_indices: int32"
)
class NonMaxSuppressionWithOverlaps(NonMaxSuppressionV3):
    @staticmethod
    def compute(overlaps: Array, scores: Array, limit: Array, threshold: Array, floor: Array) -> Array:
        _check_one_each(scores, overlaps, scores.size, "overlaps")
        waiting, highest = (
            _ranked(scores, _number(floor, "score_threshold")),
            _number(threshold, "overlap_threshold"),
        )
        chosen = []
        for _ in range(int(_number(limit, "max_output_size", 0))):
            if not len(waiting):
                break
            best, rest = waiting[0], waiting[1:]
            chosen.append(best)
            waiting = rest[~(overlaps[rest, best] > highest)]
        return np.array(chosen, np.int32)


def _combined_shape(
    boxes: Shape, scores: Shape, each: Dim, total: Dim, pad_per_class: bool
) -> tuple[Dim, Dim]:
    """The batch size and the number of detections for each image."""
    batch, count, classes = shapes.with_rank(scores, 3, "scores")
    fits = any(shapes.compatible(boxes, (batch, count, versions, 4)) for versions in (1, classes))
    if not fits:
        raise InvalidArgumentError(
            f"boxes must have 4 corners for one class or for each, but has shape {show(boxes)} "
            f"beside scores of shape {show(scores)}"
        )
    if any(size is not None and size < 1 for size in (each, total)):
        raise InvalidArgumentError(f"the sizes per class and in all must be positive, not {each} and {total}")
    if not pad_per_class:
        return batch, total
    most = shapes.size((each, classes))
    return batch, None if most is None or total is None else min(most, total)


@op(
    "boxes: float32, scores: float32, max_output_size_per_class: int32, max_total_size: int32,"
    " iou_threshold: float32, score_threshold: float32"
    " -> nmsed_boxes: float32, nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32",
    pad_per_class=False,
    clip_boxes=True,
)
class CombinedNonMaxSuppression:
    @staticmethod
    def shape(
        boxes: Static, scores: Static, each: Static, total: Static, *thresholds: Static, pad_per_class: bool
    ) -> tuple[Shape, ...]:
        rows = _combined_shape(boxes.shape, scores.shape, each.integer(), total.integer(), pad_per_class)
        return (*rows, 4), rows, rows, rows[:1]

    @staticmethod
    def compute(
        boxes: Array,
        scores: Array,
        per_class: Array,
        in_all: Array,
        iou: Array,
        score_threshold: Array,
        *,
        pad_per_class: bool,
        clip_boxes: bool,
    ) -> tuple[Array, ...]:
        each = operands.scalar(per_class, "max_output_size_per_class")
        total = operands.scalar(in_all, "max_total_size")
        rows: Any = _combined_shape(boxes.shape, scores.shape, each, total, pad_per_class)
        thresholds = _number(iou, "iou_threshold", 0, 1), _number(score_threshold, "score_threshold")
        corners, counts = np.zeros((*rows, 4), np.float32), np.zeros(rows[0], np.int32)
        best, labels = np.zeros(rows, np.float32), np.zeros(rows, np.float32)
        for i in range(len(scores) if scores.size else 0):
            index, label = _suppress(boxes[i], scores[i], *thresholds, each, rows[1])
            counts[i] = count = len(index)
            found = boxes[i, index, label % boxes.shape[2]]
            corners[i, :count] = found.clip(0, 1) if clip_boxes else found
            best[i, :count], labels[i, :count] = scores[i, index, label], label
        return corners, best, labels, counts
