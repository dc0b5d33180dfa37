"""The loops of non-maximum suppression. A box is its top, left, bottom, right and area, in float32."""

import math
from typing import NamedTuple

from tailrace.core.routines import Float32s, Int64s, copy, f32, routine_with_work

BOX = 5  # numbers
_TURNS_FOR_A_PAIR = 2


class Kept(NamedTuple):
    """The boxes so far. Those of one class are chained, from the latest back to -1."""

    boxes: Float32s
    ranks: Int64s
    earlier: Int64s
    latest: Int64s  # of each class
    room: Int64s  # for more of each class


def _intersection_over_union(a: Float32s, i: int, b: Float32s, j: int) -> float:
    """Of the boxes that start at these places. One with a NaN or without area overlaps nothing."""
    height = min(a[i + 2], b[j + 2]) - max(a[i], b[j])
    width = min(a[i + 3], b[j + 3]) - max(a[i + 1], b[j + 1])
    if not (height > 0) & (width > 0):
        return 0.0
    shared = f32(f32(height) * f32(width))
    union = f32(f32(a[i + 4] + b[j + 4]) - shared)
    return f32(shared / union) if union > 0 else 0.0


def _pairs(boxes: Float32s, labels: Int64s, first: int, threshold: float, kept: Kept, count: int) -> int:
    rivals = min(count + len(labels) // 2, len(kept.ranks) // 2) // len(kept.latest)
    return _TURNS_FOR_A_PAIR * len(labels) * (rivals + 1)


@routine_with_work(_pairs)
def suppress(boxes: Float32s, labels: Int64s, first: int, threshold: float, kept: Kept, count: int) -> int:
    """Go down boxes whose ranks start at `first`, keeping each that none of its class overlaps too much."""
    for at, label in enumerate(labels):
        if count == len(kept.ranks):
            break
        if not kept.room[label]:
            continue
        rival = kept.latest[label]
        while rival >= 0 and _intersection_over_union(boxes, at * BOX, kept.boxes, rival * BOX) <= threshold:
            rival = kept.earlier[rival]
        if rival < 0:
            copy(kept.boxes, count * BOX, boxes, at * BOX, at * BOX + BOX)
            kept.ranks[count], kept.earlier[count], kept.latest[label] = first + at, kept.latest[label], count
            kept.room[label] -= 1
            count += 1
    return count


@routine_with_work(lambda alive, *rest: _TURNS_FOR_A_PAIR * len(alive) * min(len(alive), rest[-1]))
def demote(
    alive: Int64s,
    boxes: Float32s,
    scores: Float32s,
    current: Float32s,
    rate: float,
    floor: float,
    wanted: int,
) -> tuple[int, int]:
    """Choose the best box that is alive, and scale down the current scores of those that it overlaps.

    Gives that box, and how many are still above the floor. `wanted` is how many more will be chosen.
    """
    best, count = alive[0], 0
    for box in alive:  # Scaling raises a negative score, but not its rank.
        best = box if min(current[box], scores[box]) > min(current[best], scores[best]) else best
    for box in alive:
        if box != best:
            overlap = _intersection_over_union(boxes, best * BOX, boxes, box * BOX)
            if overlap > 0:
                current[box] *= f32(math.exp(f32(f32(rate * overlap) * overlap)))
            if current[box] > floor:
                alive[count] = box
                count += 1
    return best, count
