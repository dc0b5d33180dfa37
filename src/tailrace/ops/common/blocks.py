"""Elementwise work on large arrays, a block at a time, so that its temporaries stay in the cache."""

from collections.abc import Callable

import numpy as np

from tailrace.core.dtypes import Array

_BLOCK = 3 << 14  # elements


def in_blocks(function: Callable[..., Array], *operands: Array) -> Array:
    """`function(*operands)`, where the function is elementwise and broadcasts.

    An operand that repeats along the leading axes, as a bias does, is tiled to the length of a block. NumPy
    would otherwise start its inner loop again for each row.
    """
    largest = operands[0]
    for x in operands:
        largest = x if x.size > largest.size else largest
    shape, size = largest.shape, largest.size
    if size < 2 * _BLOCK or not all(_is_flat_or_repeats(x, shape, size) for x in operands):
        return function(*operands)
    period = max((x.size for x in operands if x.size < size), default=1)
    length = _BLOCK // period * period
    flat = [x.ravel() if x.size in (1, size) else np.tile(x.ravel(), length // x.size) for x in operands]

    def block(start: int) -> Array:
        count = min(length, size - start)
        return function(*(x[start : start + count] if x.size == size else x[:count] for x in flat))

    first = block(0)
    result = np.empty(size, first.dtype)
    result[:length] = first
    for start in range(length, size, length):
        result[start : start + length] = block(start)
    return result.reshape(shape)


def _is_flat_or_repeats(x: Array, shape: tuple[int, ...], size: int) -> bool:
    if x.size == size:
        return x.shape == shape and x.flags.c_contiguous
    if not 0 < x.size <= _BLOCK or x.ndim > len(shape):
        return False
    own = x.shape[next((axis for axis, n in enumerate(x.shape) if n != 1), x.ndim) :]
    return own == shape[len(shape) - len(own) :]
