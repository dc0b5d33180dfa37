"""Combining the replicas' values. They share one memory, so this is plain arithmetic."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import UnimplementedError, invalid
from tailrace.core.sparse_gradients import IndexedSlices


class ReduceOp(Enum):
    SUM = "SUM"
    MEAN = "MEAN"


def as_reduce_op(reduce_op: ReduceOp | str) -> ReduceOp:
    try:
        return ReduceOp(reduce_op.upper() if isinstance(reduce_op, str) else reduce_op)
    except ValueError:
        raise invalid(f"{reduce_op!r} is not a reduction", fix="use 'SUM' or 'MEAN'") from None


def reduced(reduce_op: ReduceOp, parts: Sequence[Any]) -> Any:
    """The sum or mean of one value from each replica. It is sparse if any of them is."""
    if len(parts) == 1:
        return parts[0]
    if not any(isinstance(part, IndexedSlices) for part in parts):
        total = raw.AddN(list(map(convert_to_tensor, parts)))
        return total if reduce_op is ReduceOp.SUM else total / len(parts)
    slices = list(map(_as_slices, parts))
    values = raw.ConcatV2([part.values for part in slices], 0)
    indices = raw.ConcatV2([raw.Cast(part.indices, DstT=slices[0].indices.dtype) for part in slices], 0)
    return IndexedSlices(
        values if reduce_op is ReduceOp.SUM else values / len(parts), indices, slices[0].dense_shape
    )


def _as_slices(part: Any) -> IndexedSlices:
    if isinstance(part, IndexedSlices):
        return part
    shape = raw.Shape(part)
    return IndexedSlices(convert_to_tensor(part), raw.Range(0, shape[0], 1), shape)


def gathered(parts: Sequence[Any], axis: int) -> Any:
    if len(parts) == 1:
        return parts[0]
    if any(isinstance(part, IndexedSlices) for part in parts):
        raise invalid("IndexedSlices cannot be gathered", fix="convert them", also=NotImplementedError)
    return raw.ConcatV2(list(parts), axis)


class CrossDeviceOps:
    """A choice of how values travel between devices. Here they need not travel, so all are alike."""


class ReductionToOneDevice(CrossDeviceOps):
    def __init__(self, reduce_to_device: Any = None, accumulation_fn: None = None) -> None:
        if accumulation_fn is not None:
            raise UnimplementedError("values are always added with add_n", fix="leave accumulation_fn out")


class NcclAllReduce(CrossDeviceOps):
    def __init__(self, num_packs: int = 1) -> None:
        if num_packs < 0:
            raise invalid(f"num_packs must be 0 or more, not {num_packs}")


class HierarchicalCopyAllReduce(NcclAllReduce):
    pass
