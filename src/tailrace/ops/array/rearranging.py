"""The less common ops that reorder or lay out elements, some of them older forms of others."""

from collections import Counter
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, INDEX, NUMBERS, REAL, Attr, Types
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Shape, show
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.array.filling import zeros
from tailrace.ops.array.space_to_batch import BatchToSpaceND, SpaceToBatchND
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import Grads, no_gradient
from tailrace.ops.common.operands import INDEX_32

_VALUES = NUMBERS | dtypes.bool_ | dtypes.string
_FORMATS: dict[str, Any] = {"T": INDEX_32, "src_format": "NHWC", "dst_format": "NCHW"}


def _declare_square_blocks(name: str, inverse: str, general: Any, margins: str, margin_type: str) -> None:
    def shape(x: Static, margin: Static, *, block_size: int) -> Shape:
        image = Static(x.dtype, shapes.with_rank(x.shape, 4))
        return general.shape(image, Static.of(np.full(2, block_size)), margin)

    def kernel(block_size: int) -> Kernel:
        move, block = general.kernel(), np.full(2, block_size)

        def move_squares(x: Array, margin: Array) -> Array:
            shapes.with_rank(x.shape, 4)
            return move(x, block, margin)

        return move_squares

    def grad(dy: Tensor, x: Tensor, margin: Tensor, *, block_size: int) -> Grads:
        return getattr(raw, inverse)(dy, margin, block_size=block_size)

    attrs = {"T": REAL, margin_type: INDEX_32, "block_size": Attr("int", minimum=2)}
    signature = f"input: T, {margins}: {margin_type} -> output: T"
    declare(name, signature, attrs, kernel=kernel, shape=shape, grad=grad)


_declare_square_blocks("SpaceToBatch", "BatchToSpace", SpaceToBatchND, "paddings", "Tpaddings")
_declare_square_blocks("BatchToSpace", "SpaceToBatch", BatchToSpaceND, "crops", "Tidx")


class _SameShape:
    @staticmethod
    def shape(x: Static, *_: Static) -> Shape:
        return x.shape


def _check_formats(source: str, target: str) -> None:
    if len(source) not in (4, 5) or sorted(source) != sorted(target) or len(set(source)) < len(source):
        raise InvalidArgumentError(f"{source!r} and {target!r} must be orders of the same 4 or 5 letters")


@op("x: T -> y: T", **_FORMATS)
class DataFormatDimMap(_SameShape):
    """Where axes of one layout lie in another."""

    @staticmethod
    def kernel(T: DType, src_format: str, dst_format: str) -> Kernel:
        _check_formats(src_format, dst_format)
        places = np.array([dst_format.index(letter) for letter in src_format], T.numpy)
        return lambda x: places.take(x % len(places))


@op("x: T -> y: T", **_FORMATS)
class DataFormatVecPermute(_SameShape):
    """Reorder a value, or a pair, for each axis or for each spatial axis."""

    @staticmethod
    def kernel(src_format: str, dst_format: str) -> Kernel:
        _check_formats(src_format, dst_format)
        spatial = "HW" if len(src_format) == 4 else "DHW"
        orders = {}
        for kept in (src_format, spatial):
            source = [letter for letter in src_format if letter in kept]
            if len(source) == len(kept):
                orders[len(kept)] = [source.index(letter) for letter in dst_format if letter in kept]

        def permute(x: Array) -> Array:
            if not x.ndim or x.shape[1:] not in ((), (2,)) or len(x) not in orders:
                raise InvalidArgumentError(
                    f"shape {show(x.shape)} does not hold a value or a pair for each axis of {src_format!r}, "
                    "or for each spatial one"
                )
            return x[orders[len(x)]]

        return permute


@op("shape: int32 -> output: dtype", dtype=_VALUES, init=False)
class Empty:
    """It gives zeros even where any values are allowed, so that no old memory shows."""

    @staticmethod
    def shape(shape: Static) -> Shape:
        return operands.counts(shape, "shape")

    @staticmethod
    def kernel(dtype: DType) -> Kernel:
        return lambda shape: zeros(operands.vector(shape, "shape"), dtype.numpy)


def _point_count(start: Array | Static, stop: Array | Static, num: Array | Static) -> Any:
    operands.check_scalar(start, "start")
    operands.check_scalar(stop, "stop")
    count = operands.scalar(num, "num")
    if count is not None and count < 1:
        raise InvalidArgumentError(f"num must be positive, but is {count}")
    return count


@op("start: T, stop: T, num: Tidx -> output: T", T=Types(dtypes.float32, dtypes.float64), Tidx=INDEX_32)
class LinSpace:
    grad = no_gradient

    @staticmethod
    def shape(start: Static, stop: Static, num: Static) -> Shape:
        return (_point_count(start, stop, num),)

    @staticmethod
    def kernel(T: DType) -> Kernel:
        def space(start: Array, stop: Array, num: Array) -> Array:
            count = _point_count(start, stop, num)
            points = np.arange(count, dtype=T.numpy)
            points *= (stop - start) / T.scalar(count - 1)
            points += start
            points[-1], points[0] = stop, start
            return points

        return space


def _stacked_shape(parts: list[Any], shape: Shape) -> Shape:
    if not shapes.is_known(shape) or shape[:1] != (len(parts),):
        raise InvalidArgumentError(
            f"shape must be fully known and start with {len(parts)}, but is {show(shape)}"
        )
    for part in parts:
        shapes.merge(part.shape, (1, *shape[1:]), "the shapes of each value and of one row of the result")
    return shape


@op("values: N*T -> output: T", N=Attr("int", minimum=1), T=_VALUES, shape=Attr("shape"))
class ParallelConcat:
    @staticmethod
    def shape(values: list[Static], *, shape: Shape) -> Shape:
        return _stacked_shape(values, shape)

    @staticmethod
    def kernel(shape: Shape) -> Kernel:
        def join(values: list[Array]) -> Array:
            _stacked_shape(values, shape)
            return np.concatenate(values)

        return join


@op("tensor: T, dims: bool -> output: T", T=_VALUES)
class Reverse(_SameShape):
    @staticmethod
    def kernel() -> Kernel:
        def reverse(x: Array, dims: Array) -> Array:
            if not x.ndim:
                return x
            if not len(x):
                raise InvalidArgumentError(f"shape {show(x.shape)} has no rows", fix="use ReverseV2")
            flags = operands.vector(dims, "dims")
            operands.one_per_axis(x.shape, len(flags), "dims")
            return x[tuple(slice(None, None, -1 if flag else 1) for flag in flags)]

        return reverse

    @staticmethod
    def grad(dy: Tensor, x: Tensor, dims: Tensor) -> Grads:
        return raw.Reverse(dy, dims)


def _sequence_axes(shape: tuple[int, ...], lengths: Array, seq_dim: int, batch_dim: int) -> tuple[int, int]:
    if seq_dim == batch_dim or not (0 <= seq_dim < len(shape) and 0 <= batch_dim < len(shape)):
        raise InvalidArgumentError(
            f"seq_dim {seq_dim} and batch_dim {batch_dim} must be different axes of shape {show(shape)}"
        )
    batch, steps = shape[batch_dim], shape[seq_dim]
    shapes.merge(lengths.shape, (batch,), "the shapes of seq_lengths and of the batch")
    if batch and not 0 <= lengths.min() <= lengths.max() <= steps:
        raise InvalidArgumentError(
            f"seq_lengths must lie in 0..{steps}, but run from {lengths.min()} to {lengths.max()}"
        )
    return batch, steps


@op(
    "input: T, seq_lengths: Tlen -> output: T",
    seq_dim=int,
    batch_dim=0,
    T=_VALUES,
    Tlen=INDEX.default(dtypes.int64),
)
class ReverseSequence(_SameShape):
    """Reverse the start of each sequence, and leave its padding in place."""

    @staticmethod
    def kernel(seq_dim: int, batch_dim: int) -> Kernel:
        outer, inner = sorted((seq_dim, batch_dim))

        def reverse(x: Array, lengths: Array) -> Array:
            batch, steps = _sequence_axes(x.shape, lengths, seq_dim, batch_dim)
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

        return reverse

    @staticmethod
    def grad(dy: Tensor, x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int) -> Grads:
        return raw.ReverseSequence(dy, lengths, seq_dim=seq_dim, batch_dim=batch_dim)


@op("input: T, shift: Tshift, axis: Taxis -> output: T", T=ANY, Tshift=INDEX, Taxis=INDEX)
class Roll(_SameShape):
    """Shifts along the same axis add up."""

    @staticmethod
    def kernel() -> Kernel:
        def roll(x: Array, shift: Array, axis: Array) -> Array:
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

        return roll

    @staticmethod
    def grad(dy: Tensor, x: Tensor, shift: Tensor, axis: Tensor) -> Grads:
        return raw.Roll(dy, -shift, axis)
