"""Parts of ragged tensors, chosen by their coordinates or divided into groups."""

from itertools import pairwise
from typing import Any

from tailrace.api.debugging import assert_equal
from tailrace.api.ragged.arrays import as_operand, expand_dims
from tailrace.api.ragged.partitions import (
    check_same_rows,
    count_rows,
    from_value_rowids,
    positions_in_rows,
    rank,
    take,
    wide,
    with_levels,
)
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import axis_of, refuse, static_value
from tailrace.core import dtypes
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


def gather_nd(
    params: Any, indices: Any, batch_dims: int = 0, name: str | None = None, bad_indices_policy: str = ""
) -> Any:
    refuse(batch_dims=batch_dims or None, bad_indices_policy=bad_indices_policy or None)
    params, indices = as_operand(params), as_operand(indices)
    if rank(indices) == 1:
        return gather_nd(params, indices[None])[0]
    if (depth := indices.shape.length(-1)) is None or getattr(indices, "ragged_rank", 0) == rank(indices) - 1:
        raise invalid("the last axis of the indices must be dense, and of known length")
    if rank(indices) > 2:
        rows = with_levels(indices, rank(indices) - 2)
        found = gather_nd(params, rows.flat_values)
        if isinstance(found, RaggedTensor) or isinstance(indices, RaggedTensor):
            return rows.with_flat_values(found)
        return raw.Reshape(found, raw.ConcatV2([raw.Shape(indices)[:-1], raw.Shape(found)[1:]], 0))
    if depth > rank(params):
        raise invalid(f"indices of {depth} coordinates do not suit a tensor of rank {rank(params)}")
    if not depth:
        return take(expand_dims(params, 0), raw.Fill([count_rows(indices)], 0))
    rows = indices[:, 0]
    for axis in range(1, depth):
        params = with_levels(params, 1)
        params, rows = params.values, positions_in_rows(params, rows, indices[:, axis])
    return take(params, rows)


def where(condition: Any) -> Tensor:
    """The coordinates of what is true."""
    if not isinstance(condition, RaggedTensor):
        return raw.Where(condition)
    inner = where(condition.values)
    rows = take(wide(condition.value_rowids()), inner[:, 0])
    columns = inner[:, 0] - take(wide(condition.row_starts()), rows)
    return raw.ConcatV2([rows[:, None], columns[:, None], inner[:, 1:]], 1)


def flattened_by(data: Any, ids: Any) -> tuple[Any, Tensor]:
    """Both with the axes of `ids` as one."""
    data, ids = as_operand(data), as_operand(ids)
    if not rank(ids):
        return expand_dims(data, 0), ids[None]
    while rank(ids) > 1:
        data, ids = with_levels(data, 1), with_levels(ids, 1)
        check_same_rows(data, ids)
        data, ids = data.values, ids.values
    assert_equal(count_rows(data), count_rows(ids), "there must be an id for each part of the data")
    return data, ids


def dynamic_partition(data: Any, partitions: Any, num_partitions: int) -> list[Any]:
    data, ids = flattened_by(data, partitions)
    positions = raw.Range(0, count_rows(data), 1)
    groups = raw.DynamicPartition(positions, converted(ids, dtypes.int32), num_partitions=num_partitions)
    return [take(data, rows) for rows in groups]


def stack_dynamic_partitions(data: Any, partitions: Any, num_partitions: Any, name: str | None = None) -> Any:
    """Row k has the parts of the data whose partition is k, in their order."""
    splits = [x.row_splits for x in (data, partitions) if isinstance(x, RaggedTensor)]
    data, ids = flattened_by(data, partitions)
    order = raw.TopKV2(-wide(ids), raw.Size(ids))[1]
    grouped = from_value_rowids(take(data, order), take(wide(ids), order), num_partitions, name)
    return grouped.with_row_splits_dtype([*splits, ids][0].dtype)


def _length(x: RaggedTensor, axis: int) -> Tensor:
    if 0 < axis <= x.ragged_rank and x.widths[axis - 1] is None:
        raise invalid(f"axis {axis} is ragged, so it cannot be split")
    return x.bounding_shape(axis, out_type=dtypes.int64)


def split_evenly(axis: Any, x: RaggedTensor, num_split: int) -> list[Any]:
    size = _length(x, axis_of(axis, rank(x), "split")) // num_split
    return split(x, raw.Fill([num_split], size), axis, num_split)


def split(x: RaggedTensor, sizes: Any, axis: Any, num_split: int) -> list[Any]:
    axis, sizes = axis_of(axis, rank(x), "split"), wide(sizes)
    length = _length(x, axis)
    sizes = raw.SelectV2(raw.Equal(sizes, -1), raw.Maximum(length - raw.Sum(sizes, 0) - 1, 0), sizes)
    assert_equal(raw.Sum(raw.Abs(sizes), 0), length, "the parts must make up the axis exactly")
    ends = [0, *raw.Unpack(raw.Cumsum(sizes, 0), num=num_split)]
    ends = [end if (known := static_value(end)) is None else known for end in ends]
    return [x[(*[slice(None)] * axis, slice(*bounds))] for bounds in pairwise(ends)]
