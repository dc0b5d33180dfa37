"""The gradients of gathers, from a tensor or a variable alike: each part goes back where it came from."""

from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import converted, raw
from tailrace.core.sparse_gradients import IndexedSlices
from tailrace.core.tensor import Operand, Tensor
from tailrace.ops.common.gradients import integers, shape_of
from tailrace.ops.common.shape_arithmetic import (
    Length,
    as_scalar,
    as_vector,
    count_to,
    product,
    rank_of,
    size_of,
)


def gather_gradient(
    dy: Tensor, table_shape: Tensor, indices: Tensor, axis: Length, batch_dims: int
) -> Operand:
    """IndexedSlices along axis 0, and otherwise dense."""
    if not isinstance(axis, int) or axis:
        return dense_gather_gradient(dy, table_shape, indices, axis, batch_dims)
    if indices.ndim != 1:
        count, entries = size_of(indices), table_shape.static.entries()
        if entries and shapes.is_known(row := entries[1:]):
            rows = as_vector(count, *row)
        else:
            rows = raw.ConcatV2([as_vector(count), converted(table_shape[1:], dtypes.int32)], integers(0))
        dy, indices = raw.Reshape(dy, rows), raw.Reshape(indices, integers([-1]))
    return IndexedSlices(dy, _wide(indices), table_shape)


def dense_gather_gradient(
    dy: Tensor, table_shape: Tensor, indices: Tensor, axis: Length, batch_dims: int
) -> Tensor:
    """The table is seen as [batch, outer, length, inner], and the indices as [batch, count]."""
    shared = batch_dims if batch_dims >= 0 else rank_of(indices) + batch_dims
    if not isinstance(axis, int) or axis < 0:
        axis = axis % size_of(table_shape)
    batch, outer = product(table_shape, 0, shared), product(table_shape, shared, axis)
    length, inner = product(table_shape, axis, axis + 1), product(table_shape, axis + 1)
    count = product(shape_of(indices), shared)
    rows = raw.Reshape(_wide(indices), as_vector(batch, count))
    if not _is_one(batch):
        starts = count_to(batch, rows.dtype) * as_scalar(length, rows.dtype)
        rows += raw.ExpandDims(starts, integers(1))
    total = raw.UnsortedSegmentSum(_swapped(dy, batch, outer, count, inner), rows, as_scalar(batch * length))
    return raw.Reshape(total if _is_one(outer) else _swapped(total, batch, length, outer, inner), table_shape)


def _is_one(length: Length) -> bool:
    return isinstance(length, int) and length == 1


def _swapped(x: Tensor, first: Length, second: Length, third: Length, last: Length) -> Tensor:
    """Seen as having these four axes, with the middle two exchanged."""
    if _is_one(second) or _is_one(third):
        return raw.Reshape(x, as_vector(first, third, second, last))
    return raw.Transpose(raw.Reshape(x, as_vector(first, second, third, last)), integers([0, 2, 1, 3]))


def _wide(indices: Tensor) -> Tensor:
    """Gathers take int16, but scatters do not."""
    return converted(indices, dtypes.int32) if indices.dtype is dtypes.int16 else indices


def gather_nd_gradient(
    dy: Tensor, table_shape: Tensor, indices: Tensor, bad_indices_policy: str = ""
) -> Operand:
    """IndexedSlices for a column of row numbers, and otherwise dense."""
    indices, dims = _wide(indices), indices.dims
    table_shape = converted(table_shape, indices.dtype)
    if dims and dims[1:] == (1,) and bad_indices_policy != "IGNORE":
        return IndexedSlices(dy, raw.Squeeze(indices, squeeze_dims=(1,)), table_shape)
    if dims and dims[-1] == 0:  # Each index took the whole table.
        return raw.Sum(dy, integers(range(len(dims) - 1)))
    if dims is None or len(dims) == 1:  # ScatterNd does not take a lone point.
        dy, indices = raw.ExpandDims(dy, integers(0)), raw.ExpandDims(indices, integers(0))
    return raw.ScatterNd(indices, dy, table_shape, bad_indices_policy=bad_indices_policy)
