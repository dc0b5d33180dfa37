"""Pack ragged tensors, or each of their rows, into variants, so that lists and loops can carry them."""

from itertools import pairwise
from typing import Any

import numpy as np

from tailrace.core import shapes
from tailrace.core.attrs import Attr
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import as_array
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import Grads, shape_of
from tailrace.ops.common.numpy_extras import splits_of
from tailrace.ops.common.shape_arithmetic import as_vector, count_to, length_of
from tailrace.ops.lists.variants import Ragged, blank, expect, unwrap
from tailrace.ops.ragged.row_partitions import (
    SPLITS,
    VALUES,
    nested_lengths,
    row_count,
    row_lengths,
    uniform_splits,
    value_splits,
)


def _row(whole: Ragged, start: int, stop: int) -> Ragged:
    """The items from start to stop of the level below the outermost."""
    inner = []
    for splits in whole.splits[1:]:
        inner.append(splits[start : stop + 1] - splits[start])
        start, stop = splits[start], splits[stop]
    return Ragged(tuple(inner), whole.values[start:stop], whole.dtype)


@op(
    "rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: Tvalues -> encoded_ragged: variant",
    RAGGED_RANK=Attr("int", minimum=0),
    Tvalues=VALUES,
    Tsplits=SPLITS,
    batched_input=bool,
)
class RaggedTensorToVariant:
    @staticmethod
    def shape(nested: list[Static], values: Static, *, batched_input: bool) -> Shape:
        if not batched_input:
            return ()
        return (row_count(nested[0].shape) if nested else values.shape[0] if values.shape else None,)

    @staticmethod
    def compute(nested: list[Array], values: Array, *, Tvalues: DType, batched_input: bool) -> Array:
        for splits in nested:
            row_count(splits.shape)
        whole = Ragged(tuple(nested), values, Tvalues)
        if not batched_input:
            return as_array(whole)
        nested_lengths(nested, values)
        if nested:
            rows = [_row(whole, *span) for span in pairwise(nested[0].tolist())]
        else:
            shapes.with_rank_at_least(values.shape, 2, "values without row splits")
            rows = [Ragged((), row, Tvalues) for row in values]
        return np.fromiter(rows, object, len(rows))

    @staticmethod
    def grad(dy: Tensor, nested: list[Tensor], values: Tensor, *, batched_input: bool) -> Grads:
        if not batched_input:
            splits = as_vector(0, length_of(values))
        else:
            splits = value_splits(nested) if nested else count_to(length_of(values) + 1)
        return None, raw.RaggedTensorToVariantGradient(dy, splits, shape_of(values), Tvalues=values.dtype)


def _open(element: Any, rank: int, values_type: DType, splits_type: DType) -> Ragged:
    ragged = expect(element, Ragged)
    if ragged.dtype is not values_type or any(x.dtype != splits_type.numpy for x in ragged.splits):
        raise InvalidArgumentError(
            f"expected {values_type} values and {splits_type} splits, but the ragged tensor has "
            f"{ragged.dtype} and {[str(x.dtype) for x in ragged.splits]}"
        )
    shapes.merge_dim(len(ragged.splits), rank, "the actual and the expected ragged rank")
    shapes.with_rank_at_least(ragged.values.shape, 1, "the values")
    return ragged


def _stacked(
    rows: list[Ragged], shape: tuple[int, ...], rank: int, dtype: DType
) -> tuple[list[Array], Array]:
    """One ragged tensor from a dense arrangement of them, each of this ragged rank."""
    heights = [len(row.splits[0]) - 1 if rank else len(row.values) for row in rows]
    nested = [*uniform_splits(shape), splits_of(np.array(heights, np.int64))]
    for level in range(rank):
        lengths = [row_lengths(row.splits[level]) for row in rows]
        nested.append(splits_of(np.concatenate([np.zeros(0, np.int64), *lengths])))
    return nested, np.concatenate([row.values for row in rows]) if rows else blank((0,), dtype)


@op(
    "encoded_ragged: variant"
    " -> output_nested_splits: output_ragged_rank*Tsplits, output_dense_values: Tvalues",
    input_ragged_rank=Attr("int", minimum=-1),
    output_ragged_rank=Attr("int", minimum=0),
    Tvalues=VALUES,
    Tsplits=SPLITS,
)
class RaggedTensorFromVariant:
    """Each axis of the variant tensor adds one to the ragged rank. An input rank of -1 is worked out."""

    @staticmethod
    def shape(encoded: Static, *, output_ragged_rank: int) -> tuple[list[Shape], Shape]:
        return [(None,)] * output_ragged_rank, None

    @staticmethod
    def compute(
        encoded: Array, *, input_ragged_rank: int, output_ragged_rank: int, Tvalues: DType, Tsplits: DType
    ) -> tuple[list[Array], Array]:
        rank = output_ragged_rank - encoded.ndim
        if output_ragged_rank == 0 and encoded.ndim == 1 and input_ragged_rank <= 0:
            rows = [_open(element, 0, Tvalues, Tsplits).values for element in encoded]
            return [], np.stack(rows) if rows else blank((0,), Tvalues)
        if rank < 0 or input_ragged_rank not in (-1, rank):
            raise InvalidArgumentError(
                f"variants of shape {shapes.show(encoded.shape)} and ragged rank {input_ragged_rank} "
                f"do not make ragged rank {output_ragged_rank}"
            )
        parts = [_open(element, rank, Tvalues, Tsplits) for element in encoded.flat]
        if not encoded.ndim:
            return list(parts[0].splits), parts[0].values
        nested, values = _stacked(parts, encoded.shape, rank, Tvalues)
        return [splits.astype(Tsplits.numpy, copy=False) for splits in nested], values

    @staticmethod
    def grad(
        dys: tuple[Any, Tensor],
        encoded: Tensor,
        *,
        result: tuple[list[Tensor], Tensor],
        input_ragged_rank: int,
    ) -> Grads:
        nested, rank = result[0], encoded.ndim
        if rank is None:  # If the guess is wrong, the reshape says so.
            rank = len(nested) - input_ragged_rank if input_ragged_rank >= 0 else min(len(nested), 1)
        rows = raw.RaggedTensorToVariant(nested[max(rank - 1, 0) :], dys[1], batched_input=rank > 0)
        return rows if encoded.ndim in (0, 1) else raw.Reshape(rows, raw.Shape(encoded))


@op(
    "encoded_ragged_grad: variant, row_splits: Tsplits, dense_values_shape: int32"
    " -> dense_values_grad: Tvalues",
    Tvalues=VALUES,
    Tsplits=SPLITS,
)
class RaggedTensorToVariantGradient:
    """The values of the gradients, end to end. A row that got no gradient counts as zeros."""

    @staticmethod
    def shape(grads: Static, splits: Static, shape: Static) -> Shape:
        return operands.vector(shape, "dense_values_shape")

    @staticmethod
    def compute(grads: Array, splits: Array, shape: Array, *, Tvalues: DType) -> Array:
        dims = operands.counts(shape, "dense_values_shape")

        def values(row: int, grad: Any) -> Array:
            if isinstance(grad, Ragged):
                if grad.dtype is not Tvalues:
                    raise InvalidArgumentError(f"the gradient is {grad.dtype}, but is read as {Tvalues}")
                return grad.values.ravel()
            if splits.ndim != 1 or row + 1 >= len(splits):
                raise InvalidArgumentError(f"row {row} has no gradient, and row_splits does not cover it")
            return blank((int(splits[row + 1] - splits[row]), *dims[1:]), Tvalues).ravel()

        parts = [values(row, unwrap(grad)) for row, grad in enumerate(grads.flat)]
        return np.concatenate([blank((0,), Tvalues), *parts]).reshape(dims)
