"""Tensors made from a shape and a rule."""

from typing import Any

import numpy as np

from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import (
    as_index,
    as_shape,
    as_tensor,
    axis_of,
    check_choice,
    elementwise,
    length_of,
    moved_axis,
    rank_of,
    refuse,
    reshaped,
)
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import invalid
from tailrace.core.tensor import Operand, Tensor
from tailrace.ops.common.gradients import shape_of

_RANGE_TYPES = (dtypes.int32, dtypes.int64, dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64)


def fill(dims: Any, value: Any, name: str | None = None, layout: Any = None) -> Tensor:
    refuse(layout=layout)
    return raw.Fill(as_shape(dims), as_tensor(value), name=name)


def _scalar(number: int, dtype: DType) -> Tensor:
    return convert_to_tensor("" if dtype is dtypes.string and not number else number, dtype)


def zeros(shape: Any, dtype: Any = dtypes.float32, name: str | None = None, layout: Any = None) -> Tensor:
    return fill(shape, _scalar(0, dtypes.as_dtype(dtype)), name, layout)


def ones(shape: Any, dtype: Any = dtypes.float32, name: str | None = None, layout: Any = None) -> Tensor:
    return fill(shape, _scalar(1, dtypes.as_dtype(dtype)), name, layout)


@elementwise(1)
def zeros_like(input: Any, dtype: Any = None, name: str | None = None, layout: Any = None) -> Tensor:
    x = as_tensor(input)
    return zeros(shape_of(x), x.dtype if dtype is None else dtype, name, layout)


@elementwise(1)
def ones_like(input: Any, dtype: Any = None, name: str | None = None, layout: Any = None) -> Tensor:
    x = as_tensor(input)
    return ones(shape_of(x), x.dtype if dtype is None else dtype, name, layout)


def range(
    start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: str | None = "range"
) -> Tensor:
    """As Python's. Without a dtype, it is the widest of the arguments'."""
    bounds = range_bounds(start, limit, delta, dtype)
    if (wanted := bounds[0].dtype).is_integer and wanted not in _RANGE_TYPES:  # The op lacks these.
        return converted(raw.Range(*(converted(x, dtypes.int64) for x in bounds)), wanted, name)
    return raw.Range(*bounds, name=name)


def range_bounds(start: Any, limit: Any, delta: Any, dtype: Any) -> list[Tensor]:
    given = (0, start, delta) if limit is None else (start, limit, delta)
    bounds = [x.as_tensor() if isinstance(x, Operand) else convert_to_tensor(x, dtype) for x in given]
    if dtype is None:
        if unfit := [x.dtype for x in bounds if x.dtype not in _RANGE_TYPES]:
            raise invalid(f"a range cannot be made of {unfit[0]}", "give a dtype", TypeError)
        dtype = max((x.dtype for x in bounds), key=_RANGE_TYPES.index)
    return [converted(x, dtypes.as_dtype(dtype)) for x in bounds]


def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: int = 0) -> Tensor:
    """Evenly spaced values along a new axis. The first and last are exactly `start` and `stop`."""
    first = as_tensor(start)
    first, last = (raw.ExpandDims(x, -1) for x in (first, convert_to_tensor(stop, first.dtype)))
    count = converted(as_index(num), dtypes.int32)
    step = (last - first) / converted(raw.Maximum(count - 1, 1), first.dtype)
    positions = raw.Range(0, count, 1)
    first, last = converted(first, step.dtype), converted(last, step.dtype)
    values = raw.SelectV2(
        raw.Equal(positions, count - 1), last, first + step * converted(positions, step.dtype)
    )
    values = raw.SelectV2(raw.Equal(positions, 0), first, values, name=name)
    return moved_axis(values, -1, axis_of(axis, rank_of(values, "linspace"), "linspace"))


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    sizes = [as_index(num_rows), as_index(num_rows if num_columns is None else num_columns)]
    if not all(x.dtype.is_integer for x in sizes):
        raise invalid("the numbers of rows and columns must be integers", also=TypeError)
    rows, columns = (raw.Range(0, converted(x, dtypes.int32), 1) for x in sizes)
    matrix = raw.Cast(raw.Equal(raw.ExpandDims(rows, 1), columns), DstT=dtype, name=name)
    if batch_shape is None:
        return matrix
    batch = converted(as_shape(batch_shape), dtypes.int32)
    return raw.BroadcastTo(matrix, raw.ConcatV2([batch, shape_of(matrix)], 0))


def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Tensor:
    """An index outside 0..depth-1 gives a row of `off_value`."""
    if isinstance(indices, RaggedTensor):
        axis = axis_of(-1 if axis is None else axis, len(indices.shape) + 1, "one_hot") - indices.ragged_rank
        if axis < 1:
            raise invalid("the axis of one_hot must come after the ragged axes")
        rows: Any = indices.with_flat_values(
            one_hot(indices.flat_values, depth, on_value, off_value, axis, dtype)
        )
        return rows
    given = [None if x is None else convert_to_tensor(x, dtype_hint=dtype) for x in (on_value, off_value)]
    found = {x.dtype for x in given if x is not None} | (set() if dtype is None else {dtypes.as_dtype(dtype)})
    if len(found) > 1:
        raise invalid(f"on_value, off_value and dtype disagree: {sorted(map(str, found))}", also=TypeError)
    dtype = found.pop() if found else dtypes.float32
    on, off = (_scalar(number, dtype) if x is None else x for x, number in zip(given, (1, 0), strict=True))
    depth = converted(as_index(depth), dtypes.int32)
    return raw.OneHot(indices, depth, on, off, axis=axis, name=name)


def sequence_mask(
    lengths: Any, maxlen: Any = None, dtype: Any = dtypes.bool_, name: str | None = None
) -> Tensor:
    """Along a new last axis, true at the first `lengths` positions."""
    lengths = as_tensor(lengths)
    maxlen = raw.Maximum(raw.Max(raw.Reshape(lengths, [-1]), 0), 0) if maxlen is None else as_tensor(maxlen)
    if maxlen.ndim:
        raise invalid(f"maxlen must be a scalar, but has shape {maxlen.shape}")
    limits = converted(raw.ExpandDims(lengths, -1), maxlen.dtype)
    return converted(raw.Less(raw.Range(0, maxlen, 1), limits, name=name), dtypes.as_dtype(dtype))


def meshgrid(*args: Any, indexing: str = "xy", name: str | None = "meshgrid") -> list[Tensor]:
    """With "xy" indexing, the first two axes are exchanged."""
    check_choice("indexing", indexing, ("xy", "ij"))
    vectors = [raw.Reshape(x, [-1]) for x in args]
    axes = np.arange(len(vectors)).tolist()
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    sizes = as_index([length_of(vectors[axis], 0) for axis in axes])
    lines = (
        reshaped(x, [-1 if k == own else 1 for k in sorted(axes)])
        for x, own in zip(vectors, axes, strict=True)
    )
    return [raw.BroadcastTo(line, sizes, name=name) for line in lines]


def sobol_sample(
    dim: Any, num_results: Any, skip: Any = 0, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """Points of Sobol's sequence in the unit cube, as rows. It needs SciPy."""
    return raw.SobolSample(dim, num_results, skip, dtype=dtype, name=name)
