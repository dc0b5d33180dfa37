"""Jacobians, as one backward pass for each element of the target."""

from collections.abc import Callable
from typing import Any

from tailrace.autodiff.backprop import dense
from tailrace.core import nest
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor
from tailrace.graph.build.control_flow import loop
from tailrace.graph.build.tracing import trace
from tailrace.ops.common.gradients import element_shape, list_of_zeros, shape_of


def jacobian(gradient: Callable[..., Any], target: Any, sources: Any, batch_axes: int) -> Any:
    """`gradient` takes the target, the sources and the target's gradient. Leading axes are not crossed."""
    y, (leaves, structure) = convert_to_tensor(target), nest.flatten(sources)
    if batch_axes and not all(
        x.ndim != 0 and x.shape[:1].is_compatible_with(y.shape[:1]) for x in (y, *leaves)
    ):
        raise invalid("the target and the source must have the same first axis")
    whole = shape_of(y)
    own = whole[batch_axes:]
    count = raw.Prod(own, 0)

    def row(k: Tensor) -> list[Tensor | None]:
        one, zero = (raw.Cast(value, DstT=y.dtype) for value in (1, 0))
        seed = raw.BroadcastTo(raw.Reshape(raw.OneHot(k, count, one, zero), own), whole)
        seed.set_shape(y.dims)
        return [dense(g) for g in gradient(y, leaves, seed)]

    # Traced once, the backward pass runs compiled, even in eager code.
    closure = trace("jacobian", row, [convert_to_tensor(0).static.without_value()])
    statics = [x.static.without_value() for x in closure.function.results]

    def step(k: Tensor, *lists: Tensor) -> list[Tensor]:
        rows = closure.call_flat([k])
        return [k + 1, *(raw.TensorListSetItem(items, k, x) for items, x in zip(lists, rows, strict=True))]

    _, *lists = loop(
        lambda k, *_: k < count, step, [convert_to_tensor(0), *(list_of_zeros(x, count) for x in statics)]
    )
    stacked = [
        raw.TensorListStack(items, element_shape(x.shape), element_dtype=x.dtype)
        for items, x in zip(lists, statics, strict=True)
    ]
    return structure.fill(
        None if rows is None else _arranged(rows, own, batch_axes) for rows in closure.pack(stacked)
    )


def _arranged(rows: Tensor, own: Tensor, batch_axes: int) -> Tensor:
    """From [element, *batch, *source] to [*batch, *target, *source]."""
    sizes = shape_of(rows)
    if batch_axes:
        rows = raw.Transpose(rows, raw.ConcatV2([[1, 0], raw.Range(2, raw.Rank(rows), 1)], 0))
    return raw.Reshape(rows, raw.ConcatV2([sizes[1 : 1 + batch_axes], own, sizes[1 + batch_axes :]], 0))
