"""Small routines that NumPy lacks, and that the kernels of several families need."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tailrace.core.dtypes import Array, DType


def round_half_away(x: Array) -> Array:
    """C's `round`. Adding a whole half would carry the largest value below 0.5 up to 1."""
    almost_half = np.nextafter(x.dtype.type(0.5), x.dtype.type(0))
    return np.trunc(x + np.copysign(almost_half, x))


def zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Like `np.zeros`, but the zero of strings is the empty string."""
    return np.full(shape, b"", object) if dtype.kind == "O" else np.zeros(shape, dtype)


def divide_toward_zero(x: Array, y: Array | int) -> Array:
    """Integer division as in C. Taking off the remainder first leaves NumPy nothing to round down."""
    return np.floor_divide(x - np.fmod(x, y), y)


def splits_of(lengths: Sequence[int] | Array, dtype: Any = np.int64) -> Array:
    """Where runs of these lengths start when laid end to end, and where the last one stops."""
    if not isinstance(lengths, np.ndarray):
        return np.fromiter(accumulate(lengths, initial=0), dtype, len(lengths) + 1)
    splits = np.zeros(len(lengths) + 1, dtype)
    np.add.accumulate(lengths, dtype=dtype, out=splits[1:])
    return splits


def lowest_value(dtype: DType) -> Any:
    """The lowest that is finite. `np.finfo` does not know bfloat16."""
    if dtype.is_integer:
        return np.iinfo(dtype.numpy).min
    return float(np.nextafter(dtype.scalar(-np.inf), dtype.scalar(0)))


def search_rows(haystack: Array, needles: Array, upper: bool) -> Array:
    """A binary search of all rows in step, without branches."""
    rows, length = haystack.shape
    flat, origins = haystack.ravel(), np.arange(rows)[:, None] * length
    found = origins.repeat(needles.shape[1], 1)
    while length:
        step = max(length // 2, 1)
        probes = flat[step - 1 :].take(found)
        found += step * (~(needles < probes) if upper else probes < needles)
        length -= step
    return found - origins
