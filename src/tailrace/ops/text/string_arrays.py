"""What the ops on strings share, whether they take them packed or as object arrays of `bytes`."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, ResourceExhaustedError
from tailrace.core.routines import Int64s, routine
from tailrace.core.strings import Strings, unpacked
from tailrace.ops.common import operands
from tailrace.ops.common.numpy_extras import splits_of

# Strings are allocated one by one, so a result that cannot fit would not fail at once as an array does.
MAX_TEXT_BYTES = 4 << 30


def attr_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def quote(text: bytes) -> str:
    """A string as an error message shows it."""
    return repr(text[:80].decode(errors="backslashreplace")) + ("..." if len(text) > 80 else "")


def is_space(byte: int) -> bool:
    return byte == ord(" ") or ord("\t") <= byte <= ord("\r")


def scalar_text(x: Array | Strings, what: str) -> bytes:
    if x.ndim:
        operands.check_scalar(unpacked(x), what)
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


def check_room(size: float, what: str) -> None:
    if size > MAX_TEXT_BYTES:
        raise ResourceExhaustedError(f"{what} would take {size:.0f} bytes, but the limit is {MAX_TEXT_BYTES}")


def read_splits(splits: Array, total: int, what: str) -> Array:
    """Where each row of a ragged tensor of `total` values starts, and where the last one stops, as int64."""
    if splits.ndim != 1:
        operands.vector(splits, what)
    bounds = splits.astype(np.int64, copy=False)
    if not len(bounds) or bounds[0] != 0 or bounds[-1] != total or (bounds[1:] < bounds[:-1]).any():
        raise InvalidArgumentError(
            f"{what} must rise from 0 to the number of values, {total}, but is {splits}"
        )
    return bounds


def sparse_layout(counts: Array) -> tuple[Array, Array]:
    """The indices and the shape of a sparse matrix whose rows begin with this many values each."""
    return sparse_rows(splits_of(counts))


def sparse_rows(splits: Array) -> tuple[Array, Array]:
    """`sparse_layout`, given the row splits."""
    indices, shape = np.empty((splits[-1], 2), np.int64), np.empty(2, np.int64)
    number_entries(indices, splits, shape)
    return indices, shape


@routine
def number_entries(indices: Int64s, splits: Int64s, shape: Int64s) -> None:
    widest = 0
    for row in range(len(splits) - 1):
        first, width = splits[row], splits[row + 1] - splits[row]
        for column in range(width):
            indices[2 * (first + column)], indices[2 * (first + column) + 1] = row, column
        widest = max(widest, width)
    shape[0], shape[1] = len(splits) - 1, widest
