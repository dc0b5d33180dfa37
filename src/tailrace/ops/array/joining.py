"""Ops that build a larger tensor by joining or repeating others."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, NUMBERS, Attr
from tailrace.core.dispatch import converted, raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Dims, Shape, show
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import Grads, integers, known, shape_of
from tailrace.ops.common.operands import INDEX_32
from tailrace.ops.common.shape_arithmetic import as_length, as_scalar, as_vector, count_to, length_of, rank_of


def _concat_axis(axis: Array | Static) -> Any:
    return operands.scalar(axis, "the axis", any_rank=len(axis.shape or ()) == 1)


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
    def compute(values: list[Array], axis: Array) -> Array:
        return np.concatenate(values, _concat_axis(axis))

    @staticmethod
    def grad(dy: Tensor, values: list[Tensor], axis: Tensor) -> Grads:
        along = as_length(axis)
        sizes = as_vector(*[length_of(x, along) for x in values])
        return raw.SplitV(dy, sizes, as_scalar(along), num_split=len(values))


@op("concat_dim: int32, values: N*T -> output: T", N=Attr("int", minimum=2), T=ANY)
class Concat:
    moves = ("values",)

    @staticmethod
    def shape(axis: Static, values: list[Static]) -> Shape:
        return ConcatV2.shape(values, axis)

    @staticmethod
    def kernel() -> Kernel:
        return lambda axis, values: ConcatV2.compute(values, axis)

    @staticmethod
    def grad(dy: Tensor, axis: Tensor, values: list[Tensor]) -> Grads:
        return None, ConcatV2.grad(dy, values, axis)


@op(
    "concat_dim: int32, shape: N*shape_type -> offset: N*shape_type",
    N=Attr("int", minimum=2),
    shape_type=INDEX_32,
)
class ConcatOffset:
    """Where each of the tensors with these shapes starts in their concatenation."""

    @staticmethod
    def shape(axis: Static, parts: list[Static], *, shape_type: DType) -> Sequence[Shape | Static]:
        operands.check_scalar(axis, "concat_dim")
        if axis.value is not None and all(part.is_settled for part in parts):
            return [
                Static.of_entries(shape_type, (len(x),), x) for x in _starts(axis.value, parts, shape_type)
            ]
        return [shapes.with_rank(part.shape, 1, "each shape") for part in parts]

    @staticmethod
    def compute(concat_dim: Array, parts: list[Array], *, shape_type: DType) -> list[Array]:
        return list(np.array(_starts(concat_dim, parts, shape_type)).astype(shape_type.numpy))


def _starts(concat_dim: Array, parts: Sequence[Any], dtype: DType) -> list[Dims]:
    axis = operands.scalar(concat_dim, "concat_dim")
    given = [operands.vector(part, "each shape") for part in parts]
    ConcatV2.shape([Static(dtype, dims) for dims in given], Static.of(concat_dim, dtypes.int32))
    zeros, starts = (0,) * len(given[0]), accumulate((dims[axis] for dims in given[:-1]), initial=0)
    return [operands.replace(zeros, axis % len(zeros), start) for start in starts]


@op("values: N*T -> output: T", N=Attr("int", minimum=1), T=ANY, axis=0)
class Pack:
    moves = ("values",)

    @staticmethod
    def shape(values: list[Static], *, axis: int) -> Shape:
        shape = reduce(lambda a, b: shapes.merge(a, b, "the shapes to stack"), (x.shape for x in values))
        return operands.insert(shape, axis, len(values))

    @staticmethod
    def compute(values: list[Array], *, axis: int) -> Array:
        if len(values) == 1:  # A view, since models stack a whole embedding table on every turn of a loop.
            return values[0][None] if axis == 0 else np.expand_dims(values[0], axis)
        # np.array is far quicker for a few scalars, but it would nest object arrays.
        if axis == 0 and values[0].dtype.kind != "O":
            return np.array(values)
        return np.stack(values, axis)

    @staticmethod
    def grad(dy: Tensor, values: list[Tensor], *, axis: int) -> Grads:
        return raw.Unpack(dy, num=len(values), axis=axis)


@op(
    "values: N*T -> output: T",
    N=Attr("int", minimum=1),
    T=NUMBERS | dtypes.bool_ | dtypes.string,
    shape=Attr("shape"),
)
class ParallelConcat:
    @staticmethod
    def shape(parts: list[Any], *, shape: Shape) -> Shape:
        if not shapes.is_known(shape) or shape[:1] != (len(parts),):
            raise InvalidArgumentError(
                f"shape must be fully known and start with {len(parts)}, but is {show(shape)}"
            )
        for part in parts:
            shapes.merge(part.shape, (1, *shape[1:]), "the shapes of each value and of one row of the result")
        return shape

    @staticmethod
    def compute(values: list[Array], *, shape: Shape) -> Array:
        ParallelConcat.shape(values, shape=shape)
        return np.concatenate(values)


@op("input: T, multiples: Tmultiples -> output: T", T=ANY, Tmultiples=INDEX_32)
class Tile:
    moves = ("input",)

    @staticmethod
    def shape(x: Array | Static, multiples: Array | Static) -> Shape:
        counts = operands.counts(multiples, "multiples")
        if counts is None:
            return None if x.shape is None else shapes.unknown(len(x.shape))
        dims = operands.one_per_axis(x.shape, len(counts), "multiples")
        return tuple(map(shapes.size, zip(dims, counts, strict=True)))

    @staticmethod
    def compute(x: Array, multiples: Array) -> Array:
        Tile.shape(x, multiples)
        return np.tile(x, multiples.tolist())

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
