"""What the ops on strings share. A string tensor is an object array of `bytes`."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, ResourceExhaustedError
from tailrace.ops.common import operands

# Strings are allocated one by one, so a result that cannot fit would not fail at once as an array does.
MAX_TEXT_BYTES = 4 << 30


def attr_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def quote(text: bytes) -> str:
    """A string as an error message shows it."""
    return repr(text[:80].decode(errors="backslashreplace")) + ("..." if len(text) > 80 else "")


def scalar_text(x: Array, what: str) -> bytes:
    if x.ndim:
        operands.check_scalar(x, what)
    return x.item()


def items(x: Array) -> list[Any]:
    return x.ravel().tolist()


def vector_of(texts: Iterable[bytes], count: int = -1) -> Array:
    return np.fromiter(texts, object, count)


def shaped_like(x: Array, results: Iterable[Any], dtype: Any = object) -> Array:
    return np.fromiter(results, dtype, x.size).reshape(x.shape)


def each(function: Callable[[Any], Any], dtype: Any = object) -> Callable[[Array], Array]:
    """A kernel that applies the function to every element."""
    return lambda x: shaped_like(x, map(function, items(x)), dtype)


def each_distinct(function: Callable[[bytes], Any], dtype: Any = object) -> Callable[[Array], Array]:
    """Like `each`, for a function that costs far more than finding the strings that repeat."""

    def apply(x: Array) -> Array:
        texts = items(x)
        results = {text: function(text) for text in dict.fromkeys(texts)}
        found = results.values() if len(results) == len(texts) else map(results.__getitem__, texts)
        return shaped_like(x, found, dtype)

    return apply


def check_room(size: float, what: str) -> None:
    if size > MAX_TEXT_BYTES:
        raise ResourceExhaustedError(f"{what} would take {size:.0f} bytes, but the limit is {MAX_TEXT_BYTES}")


def read_splits(splits: Array, total: int, what: str) -> list[int]:
    """Where each row of a ragged tensor of `total` values starts, and where the last one stops."""
    bounds = list(operands.vector(splits, what))
    if not bounds or bounds[0] != 0 or bounds[-1] != total or bounds != sorted(bounds):
        raise InvalidArgumentError(
            f"{what} must rise from 0 to the number of values, {total}, but is {splits}"
        )
    return bounds


def sparse_layout(counts: Array) -> tuple[Array, Array]:
    """The indices and the shape of a sparse matrix whose rows begin with this many values each."""
    if len(counts) == 1:
        indices = np.zeros((width := counts.item(), 2), np.int64)
        indices[:, 1] = np.arange(width)
        return indices, np.array((1, width), np.int64)
    rows = np.arange(len(counts)).repeat(counts)
    indices = np.empty((len(rows), 2), np.int64)
    indices[:, 0] = rows
    np.subtract(np.arange(len(rows)), (counts.cumsum() - counts).repeat(counts), out=indices[:, 1])
    return indices, np.array((len(counts), counts.max(initial=0)), np.int64)
