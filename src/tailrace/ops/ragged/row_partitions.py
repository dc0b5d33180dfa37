"""Row partitions: how a ragged tensor divides its values, or the rows of the level below, into rows."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, INDEX
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.shapes import Dim, Shape
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import integers
from tailrace.ops.common.grouping import check_sorted, spread

SPLITS = INDEX.default(dtypes.int64)
VALUES = ANY - dtypes.resource - dtypes.variant


def row_count(splits: Shape) -> Dim:
    (length,) = shapes.with_rank(splits, 1, "row splits")
    if length == 0:
        raise InvalidArgumentError("row splits cannot be empty", fix="for no rows, pass [0]")
    return None if length is None else length - 1


def row_lengths(splits: Array, total: int | None = None) -> Array:
    """The splits must rise from 0, and end at `total` if that is given."""
    row_count(splits.shape)
    if splits[0] != 0 or (total is not None and splits[-1] != total):
        wanted = "start at 0" if total is None else f"run from 0 to {total}"
        raise InvalidArgumentError(f"row splits must {wanted}, but run from {splits[0]} to {splits[-1]}")
    check_sorted(splits, "row splits")
    return splits[1:] - splits[:-1]


def nested_lengths(nested: Sequence[Array], values: Array) -> list[Array]:
    """The row lengths of each level, which must use up the level below."""
    shapes.with_rank_at_least(values.shape, 1, "the values")
    totals = [*(row_count(splits.shape) for splits in nested), len(values)][1:]
    return list(map(row_lengths, nested, totals))


def row_ids(lengths: Array) -> Array:
    return np.arange(len(lengths)).repeat(lengths)


def columns(lengths: Array) -> Array:
    """The position of each value within its row."""
    return spread(np.zeros_like(lengths), lengths)


def uniform_splits(shape: tuple[int, ...]) -> list[Array]:
    """The splits that describe each axis of a dense shape after the first."""
    return [np.arange(math.prod(shape[:axis]) + 1) * shape[axis] for axis in range(1, len(shape))]


def value_splits(nested: Sequence[Tensor]) -> Tensor:
    """Where each outermost row starts among the values, in ops."""
    return reduce(lambda outer, inner: raw.GatherV2(inner, outer, integers(0)), nested)
