"""The gradients of the ops that change part of a tensor."""

from collections.abc import Callable

from tailrace.core.dispatch import raw
from tailrace.core.opdef import Attrs
from tailrace.core.tensor import Tensor
from tailrace.ops.array.slicing import masks_of
from tailrace.ops.common.gradients import Grads, shape_of, unbroadcast


def _of_update(dy: Tensor, x: Tensor, indices: Tensor, updates: Tensor, *, attrs: Attrs) -> Grads:
    """As in TensorFlow, an update gets its gradient even if a later one overwrote it."""
    return (
        lambda: raw.TensorScatterUpdate(dy, indices, raw.ZerosLike(updates), **_policy(attrs)),
        None,
        lambda: raw.GatherNd(dy, indices, **_policy(attrs)),
    )


def _of_add(dy: Tensor, x: Tensor, indices: Tensor, updates: Tensor, *, attrs: Attrs) -> Grads:
    return dy, None, lambda: raw.GatherNd(dy, indices, **_policy(attrs))


def _of_subtract(dy: Tensor, x: Tensor, indices: Tensor, updates: Tensor, *, attrs: Attrs) -> Grads:
    return dy, None, lambda: -raw.GatherNd(dy, indices, **_policy(attrs))


def _of_extreme(
    dy: Tensor, x: Tensor, indices: Tensor, updates: Tensor, *, result: Tensor, attrs: Attrs
) -> Grads:
    """All that tie for a place share its gradient."""
    policy = _policy(attrs)
    kept = raw.Cast(raw.Equal(x, result), DstT=dy.dtype)
    won = raw.Cast(raw.Equal(updates, raw.GatherNd(result, indices, **policy)), DstT=dy.dtype)
    share = dy / raw.TensorScatterAdd(kept, indices, won, **policy)
    return lambda: share * kept, None, lambda: raw.GatherNd(share, indices, **policy) * won


def _policy(attrs: Attrs) -> Attrs:
    return {"bad_indices_policy": attrs["bad_indices_policy"]}


AT_POINTS: dict[str, Callable[..., Grads]] = {
    "Update": _of_update,
    "Add": _of_add,
    "Sub": _of_subtract,
    "Max": _of_extreme,
    "Min": _of_extreme,
}


def of_slice_update(dy: Tensor, x: Tensor, *others: Tensor, attrs: Attrs) -> Grads:
    (*bounds, value), masks = others, masks_of(attrs)
    part = raw.StridedSlice(dy, *bounds, **masks)

    def of_value() -> Tensor:
        if 0 in (part.dims or ()):  # Then the value may have any shape.
            return raw.ZerosLike(value)
        if value.ndim is not None and part.ndim is not None and value.ndim <= part.ndim:
            return unbroadcast(part, value)
        # The value may start with axes of length 1 that the slice lacks.
        return unbroadcast(raw.BroadcastTo(part, raw.BroadcastArgs(shape_of(part), shape_of(value))), value)

    return (
        lambda: raw.TensorStridedSliceUpdate(dy, *bounds, raw.ZerosLike(part), **masks),
        None,
        None,
        None,
        of_value,
    )
