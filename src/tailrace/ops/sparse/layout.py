"""The three parts of a sparse tensor: a matrix of coordinates, their values, and the dense shape.

Entries are canonical when their coordinates are in row-major order and do not repeat. As in
TensorFlow, most ops take that on trust.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import shapes
from tailrace.core.caches import shape_cache
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.shapes import Dim, Shape
from tailrace.core.static import Static
from tailrace.ops.common import operands
from tailrace.ops.common.grouping import FEW, extremes, is_sorted, row_keys, stable_order
from tailrace.ops.sparse import entries

Part: TypeAlias = Array | Static
Shapes: TypeAlias = tuple[Shape, Shape, Shape]


def measure(indices: Part, values: Part | None, shape: Part | None) -> tuple[Any, Any]:
    """The number of entries and the rank, on which the parts that are given must agree."""
    return _measure(
        indices.shape, None if values is None else values.shape, None if shape is None else shape.shape
    )


@shape_cache
def _measure(indices: Shape, values: Shape, shape: Shape) -> tuple[Dim, Dim]:
    count, rank = shapes.with_rank(indices, 2, "a sparse tensor's indices")
    (length,) = shapes.with_rank(values, 1, "a sparse tensor's values")
    count = shapes.merge_dim(count, length, "a sparse tensor's numbers of indices and of values")
    (length,) = shapes.with_rank(shape, 1, "a sparse tensor's shape")
    return count, shapes.merge_dim(rank, length, "the lengths of a sparse tensor's indices and of its shape")


def part_shapes(count: Dim, rank: Dim) -> Shapes:
    return (count, rank), (count,), (rank,)


def dense_shape(shape: Any) -> Any:
    return operands.counts(shape, "a sparse tensor's shape")


def first_length(shape: Part) -> Any:
    lengths = dense_shape(shape)
    if lengths == ():
        raise InvalidArgumentError("the sparse tensor must have rank 1 or more, but is a scalar")
    return lengths and lengths[0]


def check_has_room(count: int, shape: Sequence[int]) -> None:
    if count and 0 in shape:
        raise InvalidArgumentError(
            f"a sparse tensor of shape {shapes.show(shape)} cannot have {count} entries"
        )


def check_inside(indices: Array, shape: Sequence[int]) -> None:
    for column, length in zip(indices.T, shape, strict=True):
        lowest, highest = extremes(column)
        if lowest < 0 or highest >= length:
            at = int(np.argmax((column < 0) | (column >= length)))
            raise InvalidArgumentError(
                f"indices[{at}] is {indices[at].tolist()}, which is outside shape {shapes.show(shape)}"
            )


def flat_positions(indices: Array, shape: Sequence[int]) -> Array:
    """The row-major position of each entry."""
    if not shape:
        return np.zeros(len(indices), np.int64)
    positions = indices[:, 0].astype(np.int64)
    for axis in range(1, len(shape)):
        positions *= shape[axis]
        positions += indices[:, axis]
    return positions


def check_canonical(indices: Array, keys: Array) -> None:
    if not is_sorted(keys, strictly=True):
        at = int(np.argmax(keys[1:] <= keys[:-1])) + 1
        problem = "repeated" if keys[at] == keys[at - 1] else "out of order"
        raise InvalidArgumentError(
            f"indices[{at}] is {indices[at].tolist()}, which is {problem}",
            fix="sort the entries with SparseReorder, and give each position once",
        )


def checked_positions(indices: Array, shape: tuple[int, ...], canonical: bool) -> Array:
    """The row-major position of each entry, which must be inside the shape."""
    indices, positions = indices.astype(np.int64, copy=False), np.empty(len(indices), np.int64)
    if not entries.locate(indices, np.array(shape, np.int64), canonical, positions):
        check_inside(indices, shape)
        check_canonical(indices, positions := flat_positions(indices, shape))
    return positions


def in_order(indices: Array, values: Array) -> tuple[Array, Array]:
    keys = row_keys(indices)
    if is_sorted(keys):
        return indices, values
    order = stable_order(keys)
    return indices.take(order, 0), values[order]


def joint_keys(a: Array, b: Array) -> tuple[Array, Array]:
    """Keys by which the rows of two matrices of coordinates compare with each other."""
    keys = row_keys(np.concatenate([a, b]))
    return keys[: len(a)], keys[len(a) :]


def merge(a: Array, b: Array) -> tuple[Array, Array, int]:
    """Merge sorted keys, pairing off equal ones. Gives the slot of each key, and the number of slots."""
    is_canonical = is_sorted(a, strictly=True) and is_sorted(b, strictly=True)
    if len(a) + len(b) <= FEW or not (is_canonical and len(b)):
        return _merge_stepwise(a.tolist(), b.tolist())
    below = b.searchsorted(a)
    alone = b.take(below, mode="clip") != a
    a_slots = below + alone.cumsum() - alone
    is_of_b = np.ones(len(b) + np.count_nonzero(alone), bool)
    is_of_b[a_slots[alone]] = False
    return a_slots, is_of_b.nonzero()[0], len(is_of_b)


def _merge_stepwise(a: list[int], b: list[int]) -> tuple[Array, Array, int]:
    a_slots: list[int] = []
    b_slots: list[int] = []
    slot = 0
    while (i := len(a_slots)) < len(a) and (j := len(b_slots)) < len(b):
        if a[i] <= b[j]:
            a_slots.append(slot)
        if a[i] >= b[j]:
            b_slots.append(slot)
        slot += 1
    total = slot + len(a) - len(a_slots) + len(b) - len(b_slots)
    (a_slots if len(a_slots) < len(a) else b_slots).extend(range(slot, total))
    return np.array(a_slots, np.intp), np.array(b_slots, np.intp), total


def values_at(indices: Array, values: Array, wanted: Array) -> tuple[Array, int]:
    """The value at each of the wanted coordinates, or 0, and how many values were not wanted.

    Repeated coordinates are paired off in their order.
    """
    held_keys, wanted_keys = joint_keys(indices, wanted)
    held_order, wanted_order = stable_order(held_keys), stable_order(wanted_keys)
    held_slots, wanted_slots, total = merge(held_keys[held_order], wanted_keys[wanted_order])
    slots, result = np.zeros(total, values.dtype), np.empty(len(wanted), values.dtype)
    slots[held_slots] = values[held_order]
    result[wanted_order] = slots[wanted_slots]
    return result, total - len(wanted)
