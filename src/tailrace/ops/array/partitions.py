"""Deal the slices of a tensor out among several, and stitch several back into one."""

from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tailrace.core import shapes
from tailrace.core.attrs import ANY, Attr
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops import also_op
from tailrace.ops.common.gradients import Grads, integers, or_zeros, reshaped_like, shape_of
from tailrace.ops.common.grouping import check_range, put_rows, stable_order
from tailrace.ops.common.numpy_extras import splits_of
from tailrace.ops.common.shape_arithmetic import count_to, rank_of, size_of, with_unit_axes
from tailrace.ops.common.shape_functions import row_shape
from tailrace.ops.lists.variants import blank

_FEW_PARTITIONS = 4  # For these, a pass over the ids for each is quicker than sorting them.


def _numbered(x: Tensor) -> Tensor:
    return raw.Reshape(count_to(size_of(x)), shape_of(x))


@op(
    "data: T, partitions: int32 -> outputs: num_partitions*T",
    num_partitions=Attr("int", minimum=1),
    T=ANY,
)
class DynamicPartition:
    @staticmethod
    def shape(data: Static, partitions: Static, *, num_partitions: int) -> list[Shape]:
        inner = row_shape(data.shape, partitions.shape, "partitions")
        counts = [None] * num_partitions
        if partitions.value is not None:
            check_range(partitions.value, num_partitions, "partitions")
            counts = np.bincount(partitions.value.ravel(), minlength=num_partitions).tolist()
        return [shapes.concatenate((count,), inner) for count in counts]

    @staticmethod
    def compute(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
        inner: Any = row_shape(data.shape, partitions.shape, "partitions")
        check_range(partitions, num_partitions, "partitions")
        rows, ids = data.reshape(partitions.size, *inner), partitions.ravel()
        if num_partitions <= _FEW_PARTITIONS:
            return [rows.compress(ids == part, 0) for part in range(num_partitions)]
        rows = rows.take(stable_order(ids), 0)
        splits = splits_of(np.bincount(ids, minlength=num_partitions))
        return [rows[start:stop] for start, stop in pairwise(splits.tolist())]

    @staticmethod
    def grad(dys: list[Tensor | None], data: Tensor, partitions: Tensor, *, result: list[Tensor]) -> Grads:
        origins = raw.DynamicPartition(_numbered(partitions), partitions, num_partitions=len(dys))
        return reshaped_like(raw.DynamicStitch(origins, or_zeros(dys, result)), data)


def _common_row_shape(indices: list[Any], data: list[Any]) -> Any:
    inner = None
    for ids, part in zip(indices, data, strict=True):
        inner = shapes.merge(inner, row_shape(part.shape, ids.shape, "indices"), "the shapes of the slices")
    return inner


def _stitched_length(indices: list[Any]) -> int:
    return max(check_range(ids, None, "indices") for ids in indices) + 1


@also_op("ParallelDynamicStitch", "indices: N*int32, data: N*T -> merged: T", N=Attr("int", minimum=1), T=ANY)
@op("indices: N*int32, data: N*T -> merged: T", N=Attr("int", minimum=1), T=ANY)
class DynamicStitch:
    """Of slices with one index the last wins. Rows that no index names are zeros."""

    @staticmethod
    def shape(indices: list[Static], data: list[Static]) -> Shape:
        values = [ids.value for ids in indices]
        length = None if any(ids is None for ids in values) else _stitched_length(values)
        return shapes.concatenate((length,), _common_row_shape(indices, data))

    @staticmethod
    def compute(indices: list[Array], data: list[Array], *, T: DType) -> Array:
        merged = blank((_stitched_length(indices), *_common_row_shape(indices, data)), T)
        for ids, part in zip(indices, data, strict=True):
            put_rows(merged, ids.ravel(), part.reshape(ids.size, *merged.shape[1:]))
        return merged

    @staticmethod
    def grad(dy: Tensor, indices: list[Tensor], data: list[Tensor]) -> Grads:
        """A slice that was overwritten gets zeros."""
        starts = accumulate(map(size_of, indices[:-1]), initial=0)
        numbers = [_numbered(ids) + start for ids, start in zip(indices, starts, strict=True)]
        winners, first = raw.DynamicStitch(indices, numbers), integers(0)

        def of_part(ids: Tensor, own: Tensor) -> Tensor:
            won = with_unit_axes(raw.Equal(raw.GatherV2(winners, ids, first), own), rank_of(dy) - 1)
            return raw.SelectV2(won, raw.GatherV2(dy, ids, first), 0)

        return None, [partial(of_part, *pair) for pair in zip(indices, numbers, strict=True)]
