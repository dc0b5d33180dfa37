"""Sorting and searching."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tailrace.api.wrapping import (
    as_index,
    as_rows,
    as_tensor,
    axis_of,
    check_choice,
    from_op,
    length_of,
    moved_axis,
    named_outputs,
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


def _sorted(
    values: Any, axis: Any, direction: str, name: str | None, count: Any = None
) -> tuple[Tensor, Tensor]:
    check_choice("direction", direction, ("ASCENDING", "DESCENDING"))
    x = as_tensor(values)
    if not (x.dtype.is_floating or x.dtype.is_integer):
        raise invalid(f"only real numbers can be sorted, not {x.dtype}")
    axis = axis if x.ndim is None else axis_of(axis, x.ndim, "sort")
    # Negation would leave zero among unsigned integers, and the least signed one, in their places.
    flip = as_tensor if direction == "DESCENDING" else raw.Invert if x.dtype.is_integer else raw.Neg
    x = moved_axis(flip(x), axis, -1)
    ordered, positions = top_k(x, length_of(x, -1) if count is None else count, name=name)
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


class ApproxTopK(NamedTuple):
    values: Tensor
    indices: Tensor


def approx_top_k(
    input: Any,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    is_max_k: bool = True,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
    name: str | None = None,
) -> ApproxTopK:
    """Exactly the k greatest or least, in order. The arguments that allow a rougher answer are only hints."""
    if not 0 < recall_target <= 1:
        raise invalid(f"recall_target must be in (0, 1], but is {recall_target}")
    return ApproxTopK(
        *_sorted(input, reduction_dimension, "DESCENDING" if is_max_k else "ASCENDING", name, k)
    )


def _approximate(is_max_k: bool) -> Callable[..., ApproxTopK]:
    def extremes(
        operand: Any,
        k: int,
        reduction_dimension: int = -1,
        recall_target: float = 0.95,
        reduction_input_size_override: int = -1,
        aggregate_to_topk: bool = True,
        name: str | None = None,
    ) -> ApproxTopK:
        """See `approx_top_k`."""
        return approx_top_k(operand, k, reduction_dimension, recall_target, is_max_k, name=name)

    return extremes


approx_max_k, approx_min_k = _approximate(True), _approximate(False)


def isotonic_regression(inputs: Any, decreasing: bool = True, axis: int = -1) -> Any:
    """The nearest monotonic sequence along the axis, and for each element the number of its level stretch."""
    x = as_tensor(inputs)
    x = x if x.dtype.is_floating else converted(x, dtypes.float32 if x.dtype.size < 4 else dtypes.float64)
    x = moved_axis(x if decreasing else -x, axis, -1)
    fit = named_outputs("IsotonicRegression", x, output_dtype=x.dtype)
    return fit._make(
        moved_axis(y, -1, axis) for y in (fit.output if decreasing else -fit.output, fit.segments)
    )


name_functions(__name__)
