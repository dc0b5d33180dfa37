"""Elements picked out, or put in place, by index or by condition."""

import math
from typing import Any

from tailrace.api.wrapping import (
    as_index,
    as_tensor,
    axis_of,
    from_op,
    lengths_of,
    or_ragged,
    reshaped,
    static_value,
)
from tailrace.core import dtypes, indexing
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor

dynamic_partition = from_op("DynamicPartition", "data, partitions", "num_partitions")
dynamic_stitch = from_op("DynamicStitch", "indices, data")
unravel_index = from_op("UnravelIndex", "indices, dims")
tensor_scatter_nd_update = from_op("TensorScatterUpdate", "tensor, indices, updates")
tensor_scatter_nd_add, tensor_scatter_nd_sub, tensor_scatter_nd_max, tensor_scatter_nd_min = (
    from_op(f"TensorScatter{kind}", "tensor, indices, updates", "bad_indices_policy=''")
    for kind in ("Add", "Sub", "Max", "Min")
)
_UNIQUE = "(y, idx): the distinct values in order of first appearance, and where each element is among them."
unique = from_op("Unique", "x", "out_idx=int32", doc=_UNIQUE, as_tuple=True)
unique_with_counts = from_op("UniqueWithCounts", "x", "out_idx=int32", as_tuple=True)


def scatter_nd(
    indices: Any, updates: Any, shape: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """Zeros, with the updates added at the indices."""
    indices = as_tensor(indices)
    sizes = converted(as_index(shape), indices.dtype)
    return raw.ScatterNd(indices, updates, sizes, bad_indices_policy=bad_indices_policy, name=name)


@or_ragged
def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Tensor:
    """Slices along an axis. Of a variable's rows, the gradient is sparse. Indices are always checked."""
    axis = batch_dims if axis is None else axis
    indices = as_index(indices) if isinstance(indices, list | tuple) and not indices else indices
    if not batch_dims and hasattr(params, "sparse_read") and static_value(axis) == 0:
        return params.sparse_read(indices, name=name)
    return raw.GatherV2(params, indices, as_index(axis), batch_dims=batch_dims, name=name)


@or_ragged
def gather_nd(
    params: Any, indices: Any, batch_dims: int = 0, name: str | None = None, bad_indices_policy: str = ""
) -> Tensor:
    """The last axis of `indices` indexes the first axes of `params` that follow the batch's."""
    if not (batch_dims or bad_indices_policy) and hasattr(params, "gather_nd"):
        return params.gather_nd(indices, name=name)
    if batch_dims:
        params, indices = as_tensor(params), as_tensor(indices)
        sizes = lengths_of(indices, "gather_nd")
        if not 0 < batch_dims < min(len(sizes), params.ndim or math.inf):
            raise invalid(
                f"batch_dims is {batch_dims}, but must be less than the ranks of params and indices"
            )
        positions = []
        for axis in range(batch_dims):
            line = reshaped(raw.Range(0, sizes[axis], 1), [-1] + [1] * (len(sizes) - axis - 1))
            positions.append(raw.BroadcastTo(converted(line, indices.dtype), as_index([*sizes[:-1], 1])))
        indices = raw.ConcatV2([*positions, indices], -1)
    return raw.GatherNd(params, indices, bad_indices_policy=bad_indices_policy, name=name)


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """x where the condition holds and y elsewhere; without them, the indices at which it holds."""
    if x is None and y is None:
        return raw.Where(condition, name=name)
    if x is None or y is None:
        raise invalid("where takes both x and y, or neither")
    return raw.SelectV2(condition, x, y, name=name)


def boolean_mask(tensor: Any, mask: Any, axis: Any = None, name: str | None = "boolean_mask") -> Tensor:
    """The mask covers the axes from `axis` on, which become one."""
    x = as_tensor(tensor)
    start = 0 if axis is None else axis if x.ndim is None else axis_of(axis, x.ndim, "boolean_mask")
    return indexing.boolean_mask(x, convert_to_tensor(mask), start)


def slice(input_: Any, begin: Any, size: Any, name: str | None = None) -> Tensor:
    """A size of -1 means the rest of that axis."""
    return raw.Slice(input_, *_bounds(begin, size), name=name)


def _bounds(*vectors: Any) -> list[Tensor]:
    bounds = list(map(as_index, vectors))
    is_wide = any(x.dtype is dtypes.int64 for x in bounds)
    return [converted(x, dtypes.int64) if is_wide and x.dtype.is_integer else x for x in bounds]


def strided_slice(
    input_: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    var: Any = None,
    name: str | None = None,
) -> Tensor:
    """What `tensor[...]` runs. With `var`, the result has `assign`, which writes to that variable."""
    bounds = _bounds(begin, end, raw.OnesLike(as_index(begin)) if strides is None else strides)
    masks = {"begin_mask": begin_mask, "end_mask": end_mask, "ellipsis_mask": ellipsis_mask}
    masks |= {"new_axis_mask": new_axis_mask, "shrink_axis_mask": shrink_axis_mask}
    part = raw.StridedSlice(input_, *bounds, **masks, name=name)

    def assign(value: Any, name: str | None = None) -> Any:
        raw.ResourceStridedSliceAssign(var, *bounds, convert_to_tensor(value, var.dtype), **masks, name=name)
        return var

    if var is not None:
        part.assign = assign
    return part


name_functions(__name__)
