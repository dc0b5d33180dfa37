"""Ops that select elements by index, or find the indices of elements."""

import math
from typing import Any, NoReturn

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, INDEX, NUMBERS
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, NotFoundError, listing
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Dims, Shape, show
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops import also_op
from tailrace.ops.array.gather_gradients import gather_gradient, gather_nd_gradient
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import Grads, shape_of
from tailrace.ops.common.numpy_extras import zeros
from tailrace.ops.common.shape_arithmetic import as_length

_INDICES = INDEX | dtypes.int16
_POLICIES = ("", "DEFAULT", "ERROR", "IGNORE")


def _gather_axes(params: Dims, indices: Dims, axis: int, batch_dims: int) -> tuple[int, int]:
    """The axis and the number of batch axes, checked and counted from the front."""
    axis = shapes.normalize_axis(axis, len(params))
    if batch_dims:
        if abs(batch_dims) > len(indices):
            raise InvalidArgumentError(f"batch_dims is {batch_dims}, but indices has shape {show(indices)}")
        batch_dims += len(indices) if batch_dims < 0 else 0
        if batch_dims > axis:
            raise InvalidArgumentError(f"axis {axis} is one of the {batch_dims} batch axes")
        shapes.merge(params[:batch_dims], indices[:batch_dims], "the batch axes of params and indices")
    return axis, batch_dims


def gather_shape(params: Shape, indices: Shape, axis: int | None, batch_dims: int) -> Shape:
    """The shape of `gather`'s result. An axis of None is unknown."""
    shapes.with_rank_at_least(params, 1, "params")
    if params is None or indices is None:
        return None
    if axis is None:
        return shapes.unknown(len(params) - 1 + len(indices[batch_dims:]))
    axis, batch_dims = _gather_axes(params, indices, axis, batch_dims)
    batch = shapes.merge(params[:batch_dims], indices[:batch_dims])
    return shapes.concatenate(batch, params[batch_dims:axis], indices[batch_dims:], params[axis + 1 :])


def check_indices(indices: Array, length: int) -> None:
    """NumPy would wrap a negative index silently."""
    if indices.size < 16:  # A reduction takes longer than this to start.
        few = indices.ravel().tolist()
        lowest, highest = min(few), max(few)
    else:
        lowest, highest = indices.min(), indices.max()
    if lowest < 0 or highest >= length:
        _refuse(indices, (indices < 0) | (indices >= length), f"an axis of length {length}")


def _refuse(indices: Array, outside: Array, bounds: str) -> NoReturn:
    at = np.argwhere(outside)[0].tolist()
    raise InvalidArgumentError(
        f"indices{at or ''} is {indices[tuple(at)].tolist()}, which is outside {bounds}",
        fix="indices count from 0 and cannot be negative",
    )


def gather(params: Array, indices: Array, axis: int, batch_dims: int) -> Array:
    """Take slices along an axis. The first `batch_dims` axes of params and indices go together."""
    axis, batch_dims = _gather_axes(params.shape, indices.shape, axis, batch_dims)
    outer, length, inner = params.shape[:axis], params.shape[axis], params.shape[axis + 1 :]
    shape = (*outer, *indices.shape[batch_dims:], *inner)
    if 0 in shape:  # No index is used, so none is wrong.
        return np.empty(shape, params.dtype)
    check_indices(indices, length)
    before: Any = (slice(None),) * axis
    if not indices.ndim:
        return params[*before, indices.item(), ...]
    if not batch_dims:
        # `take` is quicker, but would first copy the whole of a strided table.
        return params.take(indices, axis) if params.flags.c_contiguous else params[*before, indices]
    batch, rows = math.prod(outer[:batch_dims]), math.prod(outer)
    starts = np.arange(0, rows * length, length).reshape(batch, -1, 1)
    flat = starts + indices.reshape(batch, 1, -1)
    return params.reshape(rows * length, -1).take(flat, 0).reshape(shape)


@also_op(
    "Gather",
    "params: Tparams, indices: Tindices -> output: Tparams",
    validate_indices=True,
    Tparams=ANY,
    Tindices=INDEX,
)
@op(
    "params: Tparams, indices: Tindices, axis: Taxis -> output: Tparams",
    batch_dims=0,
    Tparams=ANY,
    Tindices=_INDICES,
    Taxis=INDEX,
)
class GatherV2:
    """Version 1 takes axis 0, and checks indices whatever `validate_indices` says, as in TensorFlow."""

    moves = ("params",)

    @staticmethod
    def shape(params: Static, indices: Static, axis: Static | None = None, *, batch_dims: int = 0) -> Shape:
        along = 0 if axis is None else operands.scalar(axis, "the axis")
        shape = gather_shape(params.shape, indices.shape, along, batch_dims)
        length = None if params.shape is None or along is None else params.shape[along]
        if indices.value is not None and length is not None and shapes.size(shape):
            check_indices(indices.value, length)
        return shape

    @staticmethod
    def compute(params: Array, indices: Array, axis: Array | None = None, *, batch_dims: int = 0) -> Array:
        return gather(params, indices, 0 if axis is None else operands.scalar(axis, "the axis"), batch_dims)

    @staticmethod
    def grad(dy: Tensor, params: Tensor, indices: Tensor, *axis: Tensor, batch_dims: int = 0) -> Grads:
        return gather_gradient(dy, shape_of(params), indices, as_length(*axis) if axis else 0, batch_dims)


def _gather_nd_shape(params: Shape, indices: Shape) -> Shape:
    shapes.with_rank_at_least(params, 1, "params")
    shapes.with_rank_at_least(indices, 1, "indices")
    if params is None or indices is None or indices[-1] is None:
        return None
    if indices[-1] > len(params):
        raise InvalidArgumentError(f"each index has {indices[-1]} parts, but params has shape {show(params)}")
    if 0 in params and shapes.size(indices[:-1]):
        raise InvalidArgumentError(f"cannot gather from params of shape {show(params)}, which is empty")
    return indices[:-1] + params[indices[-1] :]


def ignores_misses(policy: str) -> bool:
    if policy not in _POLICIES:
        raise NotFoundError(
            f"there is no bad_indices_policy {policy!r}", fix=f"use one of {listing(_POLICIES)}"
        )
    return policy == "IGNORE"


def points_outside(shape: tuple[int, ...], indices: Array, ignore: bool) -> Array | None:
    """A mask of the indices that miss, if there are any and they are let pass."""
    lengths = np.array(shape[: indices.shape[-1]], np.int64)
    misses = np.asarray(((indices < 0) | (indices >= lengths)).any(-1))
    if not misses.any():
        return None
    if not ignore:
        _refuse(indices, misses, f"shape {show(shape)}")
    return misses


@op(
    "params: Tparams, indices: Tindices -> output: Tparams",
    Tparams=ANY,
    Tindices=_INDICES,
    bad_indices_policy="",
)
class GatherNd:
    """The last axis of indices holds coordinates. Under the policy IGNORE a miss gives zeros."""

    @staticmethod
    def shape(params: Static, indices: Static, *, bad_indices_policy: str) -> Shape:
        ignore = ignores_misses(bad_indices_policy)
        shape = _gather_nd_shape(params.shape, indices.shape)
        if indices.value is not None and shapes.is_known(params.shape):
            points_outside(params.shape, indices.value, ignore)
        return shape

    @staticmethod
    def kernel(bad_indices_policy: str) -> Kernel:
        ignore = ignores_misses(bad_indices_policy)

        def gather_nd(params: Array, indices: Array) -> Array:
            shape: Any = _gather_nd_shape(params.shape, indices.shape)
            if not indices.shape[-1]:
                return np.broadcast_to(params, shape)
            points = indices.reshape(-1, indices.shape[-1])
            outside = points_outside(params.shape, indices, ignore)
            if outside is None:
                return params[tuple(points.T)].reshape(shape)
            inside = ~outside.ravel()
            result = zeros((len(points), *params.shape[indices.shape[-1] :]), params.dtype)
            result[inside] = params[tuple(points[inside].T)]
            return result.reshape(shape)

        return gather_nd

    @staticmethod
    def grad(dy: Tensor, params: Tensor, indices: Tensor, *, bad_indices_policy: str) -> Grads:
        return gather_nd_gradient(dy, shape_of(params), indices, bad_indices_policy)


@op("input: T -> index: int64", T=(NUMBERS | dtypes.bool_).default(dtypes.bool_))
class Where:
    """The coordinates of the elements that are not zero, one to a row."""

    @staticmethod
    def shape(x: Static) -> Shape:
        shapes.with_rank_at_least(x.shape, 1)
        return (None if x.value is None else int(np.count_nonzero(x.value)), x.rank)

    @staticmethod
    def compute(x: Array) -> Array:
        shapes.with_rank_at_least(x.shape, 1)
        (flat,) = x.ravel().nonzero()  # Far quicker than on several axes.
        if x.ndim == 1 or not x.size:
            return flat.reshape(len(flat), x.ndim)
        return np.array(np.unravel_index(flat, x.shape)).T.copy()
