"""Joining packed strings, side by side or in groups."""

import math
from collections.abc import Sequence

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.routines import Bytes, Int64s, append, copy, routine
from tailrace.core.strings import Packed, Strings
from tailrace.ops.text.string_arrays import items, vector_of


def join_columns(columns: Sequence[Strings], separator: bytes, shape: tuple[int, ...]) -> Strings:
    """Each column has this shape, or one string that every row gets."""
    size = math.prod(shape)
    if columns and max(columns, key=lambda x: x.size).should_bypass(fill_columns):
        rows = zip(*(items(np.broadcast_to(x.objects(), shape)) for x in columns), strict=True)
        return Strings.of(vector_of(map(separator.join, rows), size).reshape(shape))
    total = sum(x.nbytes * (size if x.size == 1 else 1) for x in columns)
    total += len(separator) * size * max(len(columns) - 1, 0)
    offsets, data = np.empty(size + 1, np.int64), np.empty(total, np.uint8)
    fill_columns(offsets, data, [x.packed() for x in columns], separator)
    return Strings(offsets, data, shape)


@routine
def fill_columns(offsets: Int64s, data: Bytes, columns: list[Packed], separator: Bytes) -> None:
    at = 0
    offsets[0] = 0
    for row in range(len(offsets) - 1):
        for k, column in enumerate(columns):
            bounds, source = column
            if k:
                at = copy(data, at, separator, 0, len(separator))
            own = row if len(bounds) > 2 else 0
            at = append(data, at, source, bounds[own], bounds[own + 1])
        offsets[row + 1] = at


def join_groups(x: Strings, order: Array, splits: Array, separator: bytes, waits_for_text: bool) -> Strings:
    """String k joins those at `order[splits[k] : splits[k + 1]]`. The order names each string once.

    With `waits_for_text`, there is no separator until a group has some text.
    """
    offsets = np.empty(len(splits), np.int64)
    data = np.empty(x.nbytes + len(separator) * x.size, np.uint8)
    fill_groups(x.packed(), order, splits, separator, waits_for_text, offsets, data)
    return Strings(offsets, data)


@routine
def fill_groups(
    x: Packed,
    order: Int64s,
    splits: Int64s,
    separator: Bytes,
    waits_for_text: bool,
    offsets: Int64s,
    data: Bytes,
) -> None:
    bounds, source = x
    at = 0
    offsets[0] = 0
    for group in range(len(splits) - 1):
        for k, member in enumerate(order[splits[group] : splits[group + 1]]):
            if at > offsets[group] if waits_for_text else k > 0:
                at = copy(data, at, separator, 0, len(separator))
            at = append(data, at, source, bounds[member], bounds[member + 1])
        offsets[group + 1] = at
