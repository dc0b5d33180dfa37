"""Ops that build a larger tensor from others: by joining, repeating or padding."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, Attr, choice
from tailrace.core.dispatch import converted, raw
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Dims, Shape, show
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.array.filling import zeros
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import Grads, integers, known, shape_of
from tailrace.ops.common.operands import INDEX_32
from tailrace.ops.common.shape_arithmetic import as_length, as_scalar, as_vector, count_to, length_of, rank_of

_PADDABLE = ANY - dtypes.resource - dtypes.variant


def _concat_axis(axis: Array | Static) -> Any:
    return operands.scalar(axis, "the axis", any_rank=len(axis.shape or ()) == 1)


def _concatenate(values: list[Array], axis: Array) -> Array:
    return np.concatenate(values, _concat_axis(axis))


def _parted(dy: Tensor, values: list[Tensor], axis: Tensor) -> list[Tensor]:
    along = as_length(axis)
    sizes = as_vector(*[length_of(x, along) for x in values])
    parts: list[Tensor] = raw.SplitV(dy, sizes, as_scalar(along), num_split=len(values))
    return parts


@op("values: N*T, axis: Tidx -> output: T", N=Attr("int", minimum=2), T=ANY, Tidx=INDEX_32)
class ConcatV2:
    moves = ("values",)

    @staticmethod
    def shape(values: list[Static], axis: Static) -> Shape:
        along = _concat_axis(axis)
        ranked = [x.shape for x in values if x.shape is not None]
        if not ranked:
            return None
        first = ranked[0]
        for shape in ranked:
            if len(shape) != len(first):
                raise InvalidArgumentError(f"cannot join {show(first)} and {show(shape)}: the ranks differ")
        if along is None:
            return shapes.unknown(len(first))
        along = shapes.normalize_axis(along, len(first))
        others = operands.replace(first, along, None)
        for shape in ranked:
            masked = operands.replace(shape, along, None)
            if not shapes.compatible(others, masked):
                raise InvalidArgumentError(
                    f"cannot join {show(first)} and {show(shape)} along axis {along}: another axis differs"
                )
            others = shapes.merge(others, masked) or ()
        length = operands.add(*(None if x.shape is None else x.shape[along] for x in values))
        return operands.replace(others, along, length)

    @staticmethod
    def kernel() -> Kernel:
        return _concatenate

    @staticmethod
    def grad(dy: Tensor, values: list[Tensor], axis: Tensor) -> Grads:
        return _parted(dy, values, axis)


@op("concat_dim: int32, values: N*T -> output: T", N=Attr("int", minimum=2), T=ANY)
class Concat:
    moves = ("values",)

    @staticmethod
    def shape(axis: Static, values: list[Static]) -> Shape:
        return ConcatV2.shape(values, axis)

    @staticmethod
    def kernel() -> Kernel:
        return lambda axis, values: _concatenate(values, axis)

    @staticmethod
    def grad(dy: Tensor, axis: Tensor, values: list[Tensor]) -> Grads:
        return None, _parted(dy, values, axis)


@op("values: N*T -> output: T", N=Attr("int", minimum=1), T=ANY, axis=0)
class Pack:
    moves = ("values",)

    @staticmethod
    def shape(values: list[Static], *, axis: int) -> Shape:
        shape = reduce(lambda a, b: shapes.merge(a, b, "the shapes to stack"), (x.shape for x in values))
        if shape is None:
            return None
        axis = shapes.normalize_axis(axis, len(shape) + 1)
        return (*shape[:axis], len(values), *shape[axis:])

    @staticmethod
    def kernel(axis: int) -> Kernel:
        def pack(values: list[Array]) -> Array:
            # np.array is far quicker for a few scalars, but it would nest object arrays.
            if axis == 0 and values[0].dtype.kind != "O":
                return np.array(values)
            return np.stack(values, axis)

        return pack

    @staticmethod
    def grad(dy: Tensor, values: list[Tensor], *, axis: int) -> Grads:
        return raw.Unpack(dy, num=len(values), axis=axis)


def _tiled(shape: Shape, multiples: Dims) -> Dims:
    operands.check_not_negative(multiples, "multiples")
    dims = operands.one_per_axis(shape, len(multiples), "multiples")
    return tuple(map(shapes.size, zip(dims, multiples, strict=True)))


@op("input: T, multiples: Tmultiples -> output: T", T=ANY, Tmultiples=INDEX_32)
class Tile:
    moves = ("input",)

    @staticmethod
    def shape(x: Static, multiples: Static) -> Shape:
        counts = operands.vector(multiples, "multiples")
        return shapes.unknown(x.rank) if counts is None else _tiled(x.shape, counts)

    @staticmethod
    def kernel() -> Kernel:
        def tile(x: Array, multiples: Array) -> Array:
            counts = operands.vector(multiples, "multiples")
            _tiled(x.shape, counts)
            return np.tile(x, counts)

        return tile

    @staticmethod
    def grad(dy: Tensor, x: Tensor, multiples: Tensor) -> Grads:
        """Each repeated axis is split in two, and the copies are summed."""
        counts, dims = known(multiples), x.dims
        if counts is None or not shapes.is_known(dims):
            split = raw.Reshape(
                raw.Pack([converted(multiples, dtypes.int32), shape_of(x)], axis=1), integers([-1])
            )
            return raw.Sum(raw.Reshape(dy, split), count_to(rank_of(x)) * 2)
        lengths: list[int] = []
        copies = []
        for count, dim in zip(counts, dims, strict=True):
            if count != 1:
                copies.append(len(lengths))
                lengths.append(count)
            lengths.append(dim)
        return raw.Sum(raw.Reshape(dy, integers(lengths)), integers(copies))


def padded_shape(shape: Shape, pads: operands.Pairs | None) -> Shape:
    if pads is None:
        return None if shape is None else shapes.unknown(len(shape))
    dims = operands.one_per_axis(shape, len(pads), "paddings")
    return tuple(operands.add(dim, *pair) for dim, pair in zip(dims, pads, strict=True))


def pad(x: Array, pads: Sequence[tuple[int, int]], value: Any = None) -> Array:
    """Surround x with a constant, by default its type's zero. Much quicker to start than `np.pad`."""
    shape: Any = padded_shape(x.shape, pads)
    if shape == x.shape:
        return x
    result = zeros(shape, x.dtype) if value is None else np.full(shape, value, x.dtype)
    result[interior(x.shape, pads)] = x
    return result


def interior(shape: Sequence[int], pads: Sequence[tuple[int, int]]) -> tuple[slice, ...]:
    """Where a tensor of this shape lies once it is padded."""
    return tuple(slice(before, before + dim) for dim, (before, _) in zip(shape, pads, strict=True))


def _unpadded(dy: Tensor, x: Tensor, paddings: Tensor) -> Tensor:
    pads = known(paddings)
    begin = paddings[:, 0] if pads is None else integers([before for before, _ in pads])
    return raw.Slice(dy, begin, shape_of(x, begin.dtype))


@op("input: T, paddings: Tpaddings -> output: T", T=_PADDABLE, Tpaddings=INDEX_32)
class Pad:
    grad = _unpadded

    @staticmethod
    def shape(x: Static, paddings: Static) -> Shape:
        return padded_shape(x.shape, operands.pairs(paddings, "paddings"))

    @staticmethod
    def kernel() -> Kernel:
        return lambda x, paddings: pad(x, operands.pairs(paddings, "paddings"))


@op("input: T, paddings: Tpaddings, constant_values: T -> output: T", T=_PADDABLE, Tpaddings=INDEX_32)
class PadV2:
    @staticmethod
    def shape(x: Static, paddings: Static, value: Static) -> Shape:
        operands.check_scalar(value, "constant_values")
        return Pad.shape(x, paddings)

    @staticmethod
    def kernel() -> Kernel:
        def pad_with(x: Array, paddings: Array, value: Array) -> Array:
            operands.check_scalar(value, "constant_values")
            return pad(x, operands.pairs(paddings, "paddings"), value)

        return pad_with

    @staticmethod
    def grad(dy: Tensor, x: Tensor, paddings: Tensor, value: Tensor) -> Grads:
        def of_value() -> Tensor:
            is_inside = raw.Pad(raw.Fill(shape_of(x), True), paddings)
            return raw.Sum(raw.Reshape(raw.SelectV2(is_inside, 0, dy), integers([-1])), integers(0))

        return lambda: _unpadded(dy, x, paddings), None, of_value


def _mirrored_shape(shape: Shape, pads: operands.Pairs | None, mode: str) -> Shape:
    padded = padded_shape(shape, pads)
    for axis, (dim, pair) in enumerate(zip(shape or (), pads or (), strict=False)):
        widest = max(width or 0 for width in pair)
        if dim is not None and widest > dim - (mode == "REFLECT"):
            raise InvalidArgumentError(
                f"axis {axis} of shape {show(shape)} is too short to mirror {widest} elements in mode {mode}"
            )
    return padded


@op(
    "input: T, paddings: Tpaddings -> output: T",
    T=_PADDABLE,
    Tpaddings=INDEX_32,
    mode=choice("REFLECT", "SYMMETRIC"),
)
class MirrorPad:
    """Pad with a mirror image, which repeats the edge if SYMMETRIC and not if REFLECT."""

    @staticmethod
    def shape(x: Static, paddings: Static, *, mode: str) -> Shape:
        return _mirrored_shape(x.shape, operands.pairs(paddings, "paddings"), mode)

    @staticmethod
    def kernel(mode: str) -> Kernel:
        numpy_mode: Any = mode.lower()

        def mirror(x: Array, paddings: Array) -> Array:
            pads = operands.pairs(paddings, "paddings")
            return x if _mirrored_shape(x.shape, pads, mode) == x.shape else np.pad(x, pads, numpy_mode)

        return mirror

    @staticmethod
    def grad(dy: Tensor, x: Tensor, paddings: Tensor, *, mode: str) -> Grads:
        return raw.MirrorPadGrad(dy, paddings, mode=mode)
