"""The gradients of the ops in `reductions`.

Known axes need no shapes, or constant ones. Otherwise a mask of the reduced axes is computed.
"""

import math

from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import converted, raw
from tailrace.core.tensor import Tensor
from tailrace.ops.common.elementwise import HALVES, real_part
from tailrace.ops.common.gradients import Grads, conjugate, integers, number, shape_of
from tailrace.ops.common.shape_arithmetic import as_scalar, count_to, rank_of


def _known_axes(x: Tensor, axes: Tensor) -> list[int] | None:
    """In order, and counted from the front if the rank is known."""
    value, rank = axes._array if type(axes) is Tensor else axes.static.value, x.ndim
    if value is None:
        return None
    return sorted([axis % rank if rank else axis for axis in value.ravel().tolist()])


def _is_reduced(x: Tensor, axes: Tensor) -> Tensor:
    """A flag for each axis of x."""
    rank = as_scalar(rank_of(x))
    column, each = raw.Reshape(converted(axes, dtypes.int32), integers([-1, 1])), count_to(rank)
    return raw.Any(raw.Equal(column, each) | raw.Equal(column + rank, each), integers(0))


def _aligned(reduced: Tensor, x: Tensor, axes: Tensor, keep_dims: bool) -> Tensor:
    """Something shaped like the result, in a shape that broadcasts to that of x."""
    if keep_dims or reduced.dims == ():
        return reduced
    listed = _known_axes(x, axes)
    # Of axes that count from both ends, which comes first depends on the rank.
    if listed is None or (listed and listed[0] < 0 <= listed[-1]):
        return raw.Reshape(reduced, raw.SelectV2(_is_reduced(x, axes), integers(1), shape_of(x)))
    if listed == [*range(len(listed))]:
        return reduced
    for axis in sorted(listed, key=abs):
        reduced = raw.ExpandDims(reduced, integers(axis))
    return reduced


def of_sum(dy: Tensor, x: Tensor, axes: Tensor, *, keep_dims: bool) -> Grads:
    if dy.dims == ():
        return raw.Fill(shape_of(x), dy)
    return raw.BroadcastTo(_aligned(dy, x, axes, keep_dims), shape_of(x))


def _count(x: Tensor, axes: Tensor, like: Tensor) -> Tensor:
    """How many elements each result stands for, but at least 1."""
    listed, dims = _known_axes(x, axes), x.dims
    lengths = None if listed is None or dims is None else tuple(map(dims.__getitem__, listed))
    if shapes.is_known(lengths):
        return number(max(math.prod(lengths), 1), like)
    one = integers(1, dtypes.int64)
    count = raw.Prod(raw.SelectV2(_is_reduced(x, axes), shape_of(x, dtypes.int64), one), integers(0))
    return raw.Cast(raw.Maximum(count, one), DstT=like.dtype)


def of_mean(dy: Tensor, x: Tensor, axes: Tensor, *, keep_dims: bool) -> Grads:
    if dy.dtype in HALVES.members:  # They cannot hold a large count.
        wide = raw.Cast(dy, DstT=dtypes.float32)
        share = raw.Cast(wide / _count(x, axes, wide), DstT=dy.dtype)
    else:
        share = dy / _count(x, axes, dy)
    return of_sum(share, x, axes, keep_dims=keep_dims)


def of_extreme(dy: Tensor, x: Tensor, axes: Tensor, *, result: Tensor, keep_dims: bool) -> Grads:
    """Ties share it equally."""
    chosen = raw.Cast(raw.Equal(x, _aligned(result, x, axes, keep_dims)), DstT=dy.dtype)
    return chosen / raw.Sum(chosen, axes, keep_dims=True) * _aligned(dy, x, axes, keep_dims)


def of_norm(dy: Tensor, x: Tensor, axes: Tensor, *, result: Tensor, keep_dims: bool) -> Grads:
    return raw.DivNoNan(x, _aligned(result, x, axes, keep_dims)) * _aligned(real_part(dy), x, axes, keep_dims)


def product_of_others(x: Tensor, axis: Tensor) -> Tensor:
    """For each element, the product of the others. Dividing the whole product would fail at zeros."""
    return raw.Cumprod(x, axis, exclusive=True) * raw.Cumprod(x, axis, exclusive=True, reverse=True)


def _product_of_others_along(x: Tensor, flags: Tensor) -> Tensor:
    """The flagged axes are moved to the front and merged."""
    zero, one = integers(0), integers(1)
    flagged = raw.Cast(flags, DstT=dtypes.int32)
    front, back = (raw.Cumsum(part, zero, exclusive=True) for part in (flagged, one - flagged))
    places = raw.SelectV2(flags, front, back + raw.Sum(flagged, zero))
    moved, lengths = raw.Transpose(x, raw.InvertPermutation(places)), shape_of(x)
    sides = [raw.Prod(raw.SelectV2(side, lengths, one), zero) for side in (flags, ~flags)]
    others = product_of_others(raw.Reshape(moved, raw.Pack(sides)), zero)
    return raw.Transpose(raw.Reshape(others, shape_of(moved)), places)


def of_product(dy: Tensor, x: Tensor, axes: Tensor, *, keep_dims: bool) -> Grads:
    dx, listed, rest = _aligned(dy, x, axes, keep_dims), _known_axes(x, axes), conjugate(x)
    if listed is None:
        return dx * _product_of_others_along(rest, _is_reduced(x, axes))
    for axis in listed:
        dx *= product_of_others(rest, integers(axis))
        if axis != listed[-1]:
            rest = raw.Prod(rest, integers(axis), keep_dims=True)
    return dx
