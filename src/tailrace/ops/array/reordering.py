"""Ops that reverse or rotate the elements along axes."""

from collections import Counter
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, INDEX, NUMBERS
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.registry import op
from tailrace.core.shapes import Shape, show
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import Grads
from tailrace.ops.common.shape_functions import same_shape

_VALUES = NUMBERS | dtypes.bool_ | dtypes.string


@op("tensor: T, dims: bool -> output: T", T=_VALUES)
class Reverse:
    shape = same_shape

    @staticmethod
    def compute(x: Array, dims: Array) -> Array:
        if not x.ndim:
            return x
        if not len(x):
            raise InvalidArgumentError(f"shape {show(x.shape)} has no rows", fix="use ReverseV2")
        flags = operands.vector(dims, "dims")
        operands.one_per_axis(x.shape, len(flags), "dims")
        return x[tuple(slice(None, None, -1 if flag else 1) for flag in flags)]

    @staticmethod
    def grad(dy: Tensor, x: Tensor, dims: Tensor) -> Grads:
        return raw.Reverse(dy, dims)


@op("tensor: T, axis: Tidx -> output: T", Tidx=INDEX.default(dtypes.int32), T=_VALUES)
class ReverseV2:
    moves = ("tensor",)

    @staticmethod
    def shape(x: Static, axis: Static) -> Shape:
        axes = operands.vector(axis, "axis")
        if x.shape is not None:
            operands.distinct_axes(axes or (), len(x.shape))
        return x.shape

    @staticmethod
    def compute(x: Array, axis: Array) -> Array:
        key: Any = [slice(None)] * x.ndim
        for flipped in operands.distinct_axes(operands.vector(axis, "axis"), x.ndim):
            key[flipped] = slice(None, None, -1)
        return x[*key, ...]

    @staticmethod
    def grad(dy: Tensor, x: Tensor, axis: Tensor) -> Grads:
        return raw.ReverseV2(dy, axis)


@op(
    "input: T, seq_lengths: Tlen -> output: T",
    seq_dim=int,
    batch_dim=0,
    T=_VALUES,
    Tlen=INDEX.default(dtypes.int64),
)
class ReverseSequence:
    """Reverse the start of each sequence, and leave its padding in place."""

    shape = same_shape

    @staticmethod
    def compute(x: Array, lengths: Array, *, seq_dim: int, batch_dim: int) -> Array:
        outer, inner = sorted((seq_dim, batch_dim))
        if not 0 <= outer < inner < x.ndim:
            raise InvalidArgumentError(
                f"seq_dim {seq_dim} and batch_dim {batch_dim} must be different axes of shape {show(x.shape)}"
            )
        batch, steps = x.shape[batch_dim], x.shape[seq_dim]
        shapes.merge(lengths.shape, (batch,), "the shapes of seq_lengths and of the batch")
        if batch and not 0 <= lengths.min() <= lengths.max() <= steps:
            raise InvalidArgumentError(
                f"seq_lengths must lie in 0..{steps}, but run from {lengths.min()} to {lengths.max()}"
            )
        if not x.size:
            return x
        times = np.arange(steps)
        mirrored = lengths[:, None] - 1 - times
        sources, members = np.where(mirrored < 0, times, mirrored), np.arange(batch)[:, None]
        flat = members * steps + sources if batch_dim < seq_dim else (sources * batch + members).T
        # With the two axes side by side, one `take` moves whole rows.
        x = x.swapaxes(outer + 1, inner)
        merged = x.reshape(*x.shape[:outer], -1, *x.shape[outer + 2 :])
        return merged.take(flat, outer).swapaxes(outer + 1, inner)

    @staticmethod
    def grad(dy: Tensor, x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int) -> Grads:
        return raw.ReverseSequence(dy, lengths, seq_dim=seq_dim, batch_dim=batch_dim)


@op("input: T, shift: Tshift, axis: Taxis -> output: T", T=ANY, Tshift=INDEX, Taxis=INDEX)
class Roll:
    """Shifts along the same axis add up."""

    shape = same_shape

    @staticmethod
    def compute(x: Array, shift: Array, axis: Array) -> Array:
        shapes.with_rank_at_least(x.shape, 1)
        shapes.merge(shift.shape, axis.shape, "the shapes of shift and axis")
        totals: Counter[int] = Counter()
        axes = operands.vector(axis, "axis", or_scalar=True)
        for along, by in zip(axes, shift.ravel().tolist(), strict=True):
            totals[shapes.normalize_axis(along, x.ndim)] += by
        for along, by in totals.items():  # All at once would take a copy for each corner.
            if x.size and (cut := -by % x.shape[along]):
                before: Any = (slice(None),) * along
                x = np.concatenate([x[*before, cut:], x[*before, :cut]], along)
        return x

    @staticmethod
    def grad(dy: Tensor, x: Tensor, shift: Tensor, axis: Tensor) -> Grads:
        return raw.Roll(dy, -shift, axis)
