"""Sorting and searching."""

from typing import Any

from tailrace.api.wrapping import (
    as_index,
    as_rows,
    as_tensor,
    axis_of,
    check_choice,
    from_op,
    length_of,
    moved_axis,
)
from tailrace.core import dtypes, operators
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import shape_of

invert_permutation = from_op("InvertPermutation")
_TOP_K = "(values, indices) of the k greatest along the last axis. Of equal values, the first comes first."
top_k = from_op("TopKV2", "input, k=1", "sorted=True, index_type=int32", doc=_TOP_K, as_tuple=True)


def in_top_k(targets: Any, predictions: Any, k: Any, name: str | None = None) -> Tensor:
    targets = as_tensor(targets)
    return raw.InTopKV2(predictions, targets, converted(as_index(k), targets.dtype), name=name)


def _sorted(values: Any, axis: Any, direction: str, name: str | None) -> tuple[Tensor, Tensor]:
    check_choice("direction", direction, ("ASCENDING", "DESCENDING"))
    x = as_tensor(values)
    if not (x.dtype.is_floating or x.dtype.is_integer):
        raise invalid(f"only real numbers can be sorted, not {x.dtype}")
    axis = axis if x.ndim is None else axis_of(axis, x.ndim, "sort")
    # Negation would leave zero among unsigned integers, and the least signed one, in their places.
    flip = as_tensor if direction == "DESCENDING" else raw.Invert if x.dtype.is_integer else raw.Neg
    x = moved_axis(flip(x), axis, -1)
    ordered, positions = top_k(x, length_of(x, -1), name=name)
    return moved_axis(flip(ordered), -1, axis), moved_axis(positions, -1, axis)


def sort(values: Any, axis: Any = -1, direction: str = "ASCENDING", name: str | None = None) -> Tensor:
    return _sorted(values, axis, direction, name)[0]


def argsort(
    values: Any, axis: Any = -1, direction: str = "ASCENDING", stable: bool = False, name: str | None = None
) -> Tensor:
    """It is always stable."""
    return _sorted(values, axis, direction, name)[1]


def searchsorted(
    sorted_sequence: Any,
    values: Any,
    side: str = "left",
    out_type: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Where each value would go along the last axis."""
    check_choice("side", side, ("left", "right"))
    sequence, values = operators.operands(sorted_sequence, values)
    bound = raw.LowerBound if side == "left" else raw.UpperBound
    return raw.Reshape(
        bound(as_rows(sequence), as_rows(values), out_type=out_type), shape_of(values), name=name
    )


name_functions(__name__)
