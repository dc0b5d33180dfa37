"""Count the numbers in a dense, sparse or ragged tensor."""

from typing import Any

from tailrace.api.math.reductions import reduce_all, reduce_max
from tailrace.api.values.composite import RaggedTensor, SparseTensor
from tailrace.api.wrapping import as_index, as_tensor, reshaped
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


def _layout(x: Any) -> tuple[list[Tensor], Tensor]:
    """What says where the values are, and the values."""
    if isinstance(x, RaggedTensor):
        return [converted(splits, dtypes.int64) for splits in x.nested_row_splits], x.flat_values
    return ([x.indices, x.dense_shape], x.values) if isinstance(x, SparseTensor) else ([], as_index(x))


def counted(
    x: Any, weights: Any, axis: int | None, binary_output: bool
) -> tuple[str, dict[str, Tensor], Any]:
    """The kind of op that counts it, that op's first inputs, and the weights' values or None."""
    if axis not in (None, 0, -1):
        raise invalid(f"axis must be 0 or -1, but is {axis}").at("bincount")
    if weights is not None and binary_output:
        raise invalid("give weights or binary_output, not both").at("bincount")
    layout, values = _layout(x)
    if weights is not None and layout:
        if type(weights) is not type(x):
            raise invalid(f"the weights of a {type(x).__name__} must be one too").at("bincount")
        other, weights = _layout(weights)
        if len(layout) != len(other):
            raise invalid("the values and the weights differ in rank").at("bincount")
        for ours, theirs in zip(layout, other, strict=True):
            is_same = raw.Equal(ours, theirs, incompatible_shape_error=False)
            raw.Assert(reduce_all(is_same), ["the values and the weights are laid out differently"])
    if axis != -1:
        return (
            "Dense",
            {"values": reshaped(values, [-1])},
            None if weights is None else reshaped(weights, [-1]),
        )
    if isinstance(x, SparseTensor):
        return "Sparse", {"indices": x.indices, "values": values, "dense_shape": x.dense_shape}, weights
    if len(layout) > 1:
        raise invalid("only a tensor of rank 2 can be counted by rows").at("bincount")
    return (
        ("Ragged", {"splits": layout[0], "values": values}, weights)
        if layout
        else ("Dense", {"values": values}, weights)
    )


def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Tensor:
    """How often each number occurs: in all of `arr`, or with axis -1 in each row."""
    kind, parts, weights = counted(arr, weights, axis, binary_output)
    if parts["values"].dtype is not dtypes.int64:
        parts["values"] = converted(parts["values"], dtypes.int32)
    size = raw.Maximum(reduce_max(parts["values"]), -1) + 1
    for limit, bounded in ((minlength, raw.Maximum), (maxlength, raw.Minimum)):
        size = size if limit is None else bounded(size, converted(as_index(limit), size.dtype))
    terms = convert_to_tensor([], dtype) if weights is None else as_tensor(weights)
    return getattr(raw, f"{kind}Bincount")(
        *parts.values(), size, terms, binary_output=binary_output, name=name
    )
