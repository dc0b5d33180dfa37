"""Python's values as the results of branches and the variables of loops."""

from typing import Any

from tailrace.api.arrays.creation import zeros
from tailrace.core import dtypes, nest, shapes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import OpError, UnimplementedError, invalid
from tailrace.core.scope import current
from tailrace.core.tensor import Operand, Tensor
from tailrace.ops.common.gradients import element_shape


def is_staged(value: Any) -> bool:
    """Whether it is a tensor, or stands for one, while a graph is being built."""
    return hasattr(type(value), "__tf_tensor__") and current().graph is not None


def condition(value: Any, what: str) -> Tensor:
    x = convert_to_tensor(value)
    if x.dtype is not dtypes.bool_ or any(length not in (1, None) for length in x.dims or ()):
        raise invalid(
            f"the condition of {what} must be one bool, but is {x.dtype}{shapes.show(x.dims)}",
            fix="compare it, use reduce_all or reduce_any, or to test for None write `is not None`",
        )
    return x if x.dims == () else raw.Reshape(x, convert_to_tensor([], dtypes.int32))


def tensor_or_none(leaf: Any, like: Any = None) -> Tensor | None:
    """None for what no tensor can hold. A Python number takes the dtype of `like`, if it can."""
    try:
        # NumPy's numbers keep their own, since a hint would truncate them.
        hint = like.dtype if isinstance(like, Operand) and not hasattr(leaf, "dtype") else None
        return None if leaf is None else convert_to_tensor(leaf, dtype_hint=hint)
    except (OpError, TypeError, ValueError):
        if isinstance(leaf, Operand):
            raise
        return None


def filler(value: Any, label: str) -> Any:
    """Something like the value, for a path on which nothing will read it."""

    def like(leaf: Any) -> Any:
        if not hasattr(type(leaf), "__tf_tensor__"):
            return leaf
        x = leaf if isinstance(leaf, Operand) else convert_to_tensor(leaf)
        if x.dtype is dtypes.variant and (element := x.as_tensor().static.content):
            return raw.TensorListReserve(element_shape(element.shape), 0, element_dtype=element.dtype)
        if x.dtype in (dtypes.variant, dtypes.resource):
            cause = f"{label} holds a {x.dtype} on some paths only"
            raise UnimplementedError(cause, fix="give it a value before the branch or loop").also(ValueError)
        return zeros([1 if length is None else length for length in x.dims or ()], x.dtype)

    return nest.map_leaves(like, value)
