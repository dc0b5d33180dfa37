"""Sort, group and reduce by integer keys: the machinery under the segment, sparse and ragged ops.

A run is a stretch of consecutive rows, given by where it starts and how long it is.
"""

import math
import operator
from collections.abc import Iterator

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.ops.common.numpy_extras import splits_of
from tailrace.ops.common.summation import SHORT, combine_at, reduce_axes

FEW = 48  # Up to here, Python's own loops finish before NumPy's have started.

_KEY_LIMIT = 1 << 62
_BLOCK = 1 << 16  # Elements gathered at a time, so that they are still in the cache when reduced.
_WORTH_BATCHING = 4096


def extremes(x: Array) -> tuple[int, int]:
    """The lowest and highest of some integers; (0, -1) if there are none."""
    if x.size > FEW:
        return int(x.min()), int(x.max())
    entries = x.ravel().tolist()
    return (min(entries), max(entries)) if entries else (0, -1)


def check_range(x: Array, stop: int | None, what: str) -> int:
    """Refuse entries outside 0..stop-1, which NumPy would wrap or clip. Gives the highest."""
    lowest, highest = extremes(x)
    if lowest < 0 or (stop is not None and highest >= stop):
        at = np.argwhere(x == (lowest if lowest < 0 else highest))[0].tolist()
        rule = "cannot be negative" if lowest < 0 else f"must be below {stop}"
        raise InvalidArgumentError(f"{what}{at or ''} is {x[tuple(at)]}, but {rule}")
    return highest


def is_sorted(x: Array, *, strictly: bool = False) -> bool:
    if len(x) <= FEW // 4:
        entries = x.tolist()
        return not any(map(operator.ge if strictly else operator.gt, entries, entries[1:]))
    return not np.count_nonzero(x[1:] <= x[:-1] if strictly else x[1:] < x[:-1])


def check_sorted(x: Array, what: str) -> None:
    if not is_sorted(x):
        at = int(np.argmax(x[1:] < x[:-1])) + 1
        raise InvalidArgumentError(f"{what} must be sorted, but entry {at} is {x[at]}, after {x[at - 1]}")


def stable_order(keys: Array) -> Array:
    """The permutation that sorts integer keys, with ties in their original order."""
    if len(keys) > 1024:
        lowest, highest = extremes(keys)
        bits = len(keys).bit_length()
        if (highest - lowest + 1) << bits < _KEY_LIMIT and highest < _KEY_LIMIT:
            # With each position packed under its key, the far quicker unstable sort will do.
            packed = np.subtract(keys, lowest, dtype=np.int64, casting="unsafe")
            packed <<= bits
            packed |= np.arange(len(keys))
            packed.sort()
            packed &= (1 << bits) - 1
            return packed
    return keys.argsort(kind="stable")


def row_keys(rows: Array) -> Array:
    """An integer for each row of an integer matrix. They compare as the rows do, column by column."""
    count, width = rows.shape
    if not rows.size:
        return np.zeros(count, np.int64)
    lowest, highest = extremes(rows)
    radix = highest - lowest + 1
    if width < 64 and max(radix, abs(lowest), highest) ** width < _KEY_LIMIT // width:
        keys = rows[:, 0].astype(np.int64)
        for column in range(1, width):
            keys *= radix
            keys += rows[:, column]
        return keys
    order = np.lexsort(rows.T[::-1])
    ordered, keys = rows.take(order, 0), np.zeros(count, np.int64)
    keys[order[1:]] = (ordered[1:] != ordered[:-1]).any(1).cumsum()
    return keys


def runs(keys: Array) -> tuple[Array, Array]:
    """The start and length of each run of equal keys."""
    edges = np.empty(len(keys) + 1, bool)
    edges[0] = edges[-1] = True
    np.not_equal(keys[1:], keys[:-1], out=edges[1:-1])
    (bounds,) = edges.nonzero()
    return bounds[:-1], bounds[1:] - bounds[:-1]


def spread(starts: Array, lengths: Array) -> Array:
    """All the positions in the runs, one run after another."""
    splits = splits_of(lengths)
    positions = (starts - splits[:-1]).repeat(lengths)
    positions += np.arange(len(positions))
    return positions


def alike(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct key, with the positions that hold it."""
    order = stable_order(keys)
    starts, lengths = runs(keys[order])
    for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
        yield int(keys[order[start]]), order[start : start + length]


def put_rows(target: Array, at: Array, rows: Array) -> None:
    """`target[at] = rows` for a contiguous target. Short rows go quicker as single opaque elements."""
    if target.ndim > 1 and len(at) > 8 * FEW and rows.size and not target.dtype.hasobject:
        opaque = np.dtype((np.void, rows[0].nbytes))
        target, rows = (np.ascontiguousarray(x).reshape(-1).view(opaque) for x in (target, rows))
    target[at] = rows


def per_row(x: Array, like: Array) -> Array:
    """Factors shaped to broadcast along the rows of another array."""
    return x.reshape(x.shape + (1,) * (like.ndim - 1))


def _terms(data: Array, rows: Array | None, weights: Array | None) -> Array:
    chosen = data if rows is None else data.take(rows, 0)
    return chosen if weights is None else chosen * per_row(weights, data)


def reduce_runs(
    combine: np.ufunc,
    data: Array,
    starts: Array,
    lengths: Array,
    rows: Array | None = None,
    weights: Array | None = None,
) -> Array:
    """Reduce each run of `data[rows] * weights`. The runs are not empty and cover it in order.

    Weights are only for sums. The result may be `data` itself.
    """
    count, width = len(data if rows is None else rows), math.prod(data.shape[1:])
    if len(starts) == count:
        return _terms(data, rows, weights)
    if width < 4 or width * count < _WORTH_BATCHING:
        return combine.reduceat(_terms(data, rows, weights), starts, 0, data.dtype)
    # `reduceat` walks down one column at a time. Runs of one length can go together, a row at a time.
    result = np.empty((len(starts), *data.shape[1:]), data.dtype)
    for length, members in alike(lengths):
        offsets, step = np.arange(length)[:, None], max(_BLOCK // (length * width), 1)
        for first in range(0, len(members), step):
            batch = members[first : first + step]
            at = starts[batch] + offsets
            terms = data.take(at if rows is None else rows[at], 0)
            if weights is not None and length <= SHORT:
                put_rows(result, batch, np.einsum("ij,ij...->j...", weights[at], terms))
                continue
            if weights is not None:
                terms *= per_row(weights[at], data)
            put_rows(result, batch, reduce_axes(combine, terms, (0,)))
    return result


def reduce_into(
    combine: np.ufunc,
    result: Array,
    ids: Array,
    data: Array,
    rows: Array | None = None,
    weights: Array | None = None,
) -> Array:
    """Combine each row of `data[rows] * weights` into `result[id]`. The ids are in range, in any order."""
    width = math.prod(data.shape[1:])
    if width >= 4 and width * len(ids) >= _WORTH_BATCHING:
        if not is_sorted(ids):
            order = stable_order(ids)
            ids, rows = ids[order], order if rows is None else rows[order]
            weights = None if weights is None else weights[order]
        starts, lengths = runs(ids)
        reduced = reduce_runs(combine, data, starts, lengths, rows, weights)
        put_rows(result, ids[starts], combine(result.take(ids[starts], 0), reduced))
        return result
    # `at` is quick only for vectors.
    flat = ids if width == 1 else (ids.astype(np.intp)[:, None] * width + np.arange(width)).ravel()
    combine_at(combine, result.reshape(-1), flat, _terms(data, rows, weights).ravel())
    return result
