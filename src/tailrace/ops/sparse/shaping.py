"""Ops that move the entries of sparse tensors without changing their values."""

import math
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, INDEX, NUMBERS, Attr
from tailrace.core.caches import shape_cache
from tailrace.core.dtypes import Array
from tailrace.core.errors import InternalError, InvalidArgumentError
from tailrace.core.registry import op
from tailrace.core.shapes import Shape, show
from tailrace.core.static import Static
from tailrace.core.strings import Strings, concatenate, unpacked
from tailrace.ops import also_op
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import no_gradient
from tailrace.ops.common.grouping import check_range, stable_order
from tailrace.ops.common.numpy_extras import splits_of
from tailrace.ops.sparse import entries, gradients
from tailrace.ops.sparse.layout import (
    Part,
    Shapes,
    check_has_room,
    check_inside,
    checked_positions,
    dense_shape,
    first_length,
    in_order,
    measure,
    part_shapes,
    values_at,
)

_SPARSE_OUTPUT = "output_indices: int64, output_values: T, output_shape: int64"


def _to_dense_shape(indices: Part, shape: Part, values: Part, default: Part) -> Any:
    operands.check_scalar(default, "default_value")
    lengths = dense_shape(shape)
    _check_entries(indices.shape, shape.shape, values.shape)
    return lengths


@shape_cache
def _check_entries(indices: Shape, shape: Shape, values: Shape) -> None:
    """Indices may be a scalar or a vector where the result is a vector. One value serves for all."""
    shapes.with_rank_at_most(values, 1, "sparse_values")
    if shapes.with_rank_at_most(indices, 2, "sparse_indices") is not None:
        count, rank = (*(indices or ()), 1, 1)[:2]
        shapes.merge(shape, (rank,), "the shapes of output_shape and of one index")
        if values:
            shapes.merge_dim(count, values[0], "the numbers of indices and of values")


@op(
    "sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T -> dense: T",
    validate_indices=True,
    T=ANY - dtypes.resource - dtypes.variant,
    Tindices=INDEX,
)
class SparseToDense:
    shape = _to_dense_shape
    grad = gradients.of_to_dense

    @staticmethod
    def compute(
        indices: Array, shape: Array, values: Array, default: Array, *, validate_indices: bool
    ) -> Array:
        lengths = _to_dense_shape(indices, shape, values, default)
        indices = indices if indices.ndim == 2 else indices.reshape(-1, 1)
        dense = np.empty(lengths, values.dtype)
        dense[...] = default
        if values.ndim and values.itemsize <= 8 and not values.dtype.hasobject:
            bits, wide = np.dtype(f"u{values.itemsize}"), indices.astype(np.int64, copy=False)
            arguments = wide, shape.astype(np.int64), validate_indices, values.view(bits), dense.view(bits)
            if entries.place[bits](*arguments):
                return dense
        dense.ravel()[checked_positions(indices, lengths, validate_indices)] = values
        return dense


@op(
    "input_indices: int64, input_values: T, input_shape: int64 -> output_indices: int64, output_values: T",
    T=ANY,
)
class SparseReorder:
    grad = gradients.of_reorder

    @staticmethod
    def shape(indices: Static, values: Static, shape: Static) -> tuple[Shape, Shape]:
        return part_shapes(*measure(indices, values, shape))[:2]

    @staticmethod
    def compute(indices: Array, values: Array, shape: Array) -> tuple[Array, Array]:
        measure(indices, values, shape)
        dense_shape(shape)
        return in_order(indices, values)


def _refuse_reshape(count: int, old: tuple[int, ...], new: tuple[int, ...]) -> NoReturn:
    size, known = math.prod(old), math.prod(length for length in new if length != -1)
    if new.count(-1) == 1 and known > 0:
        new = operands.replace(new, new.index(-1), size // known)  # type: ignore[assignment]
    if min(new, default=0) >= 0 and math.prod(new) == size:
        check_has_room(count, old)
    raise InvalidArgumentError(f"a sparse tensor of shape {show(old)} cannot take the shape {show(new)}")


@op(
    "input_indices: int64, input_shape: int64, new_shape: int64 -> output_indices: int64, output_shape: int64"
)
class SparseReshape:
    @staticmethod
    def shape(indices: Part, shape: Part, new_shape: Part) -> tuple[Shape, Shape]:
        count, _ = measure(indices, None, shape)
        (rank,) = shapes.with_rank(new_shape.shape, 1, "new_shape")
        return (count, rank), (rank,)

    @staticmethod
    def compute(indices: Array, shape: Array, new_shape: Array) -> tuple[Array, Array]:
        count, _ = measure(indices, None, shape)
        old, new = dense_shape(shape), operands.vector(new_shape, "new_shape")
        moved, resolved = np.empty((count, len(new)), np.int64), np.empty(len(new), np.int64)
        if not entries.reshape(indices, count, shape, new_shape, moved, resolved):
            _refuse_reshape(count, old, new)
        return moved, resolved


@op(
    f"indices: N*int64, values: N*T, shapes: N*int64 -> {_SPARSE_OUTPUT}",
    concat_dim=int,
    N=Attr("int", minimum=2),
    T=ANY,
)
class SparseConcat:
    grad = no_gradient

    @staticmethod
    def shape(indices: list[Any], values: list[Any], dense_shapes: list[Any]) -> Shapes:
        counts, ranks = zip(*map(measure, indices, values, dense_shapes), strict=True)
        rank = reduce(partial(shapes.merge_dim, what="the ranks of the sparse tensors"), ranks)
        return part_shapes(operands.add(*counts), rank)

    @staticmethod
    def compute(
        indices: list[Array], values: list[Array], dense_shapes: list[Array], *, concat_dim: int
    ) -> Any:
        SparseConcat.shape(indices, values, dense_shapes)
        axis = shapes.normalize_axis(concat_dim, len(dense_shapes[0]))
        common = operands.replace(dense_shape(dense_shapes[0]), axis, None)
        joined, start, offset = np.concatenate(indices), 0, 0
        for part, lengths in zip(indices, map(dense_shape, dense_shapes), strict=True):
            shapes.merge(common, lengths, f"the shapes, but for axis {axis},")
            check_has_room(len(part), lengths)
            joined[start : start + len(part), axis] += offset
            start, offset = start + len(part), offset + lengths[axis]
        shape = np.array(operands.replace(common, axis, offset), np.int64)
        return *in_order(joined, np.concatenate(values)), shape


@op(f"indices: int64, values: T, shape: int64, start: int64, size: int64 -> {_SPARSE_OUTPUT}", T=ANY)
class SparseSlice:
    """The window is clipped to the tensor."""

    grad = gradients.of_slice

    @staticmethod
    def shape(indices: Part, values: Part, shape: Part, start: Part, size: Part) -> Shapes:
        _, rank = measure(indices, values, shape)
        for name, vector in (("start", start), ("size", size)):
            shapes.merge(vector.shape, (rank,), f"the shapes of {name} and of the dense shape")
        return part_shapes(None, rank)

    @staticmethod
    def compute(indices: Array, values: Array, shape: Array, start: Array, size: Array) -> Any:
        SparseSlice.shape(indices, values, shape, start, size)
        inside, lengths = np.ones(len(values), bool), []
        windows = zip(indices.T, dense_shape(shape), start.tolist(), size.tolist(), strict=True)
        for column, length, first, count in windows:
            inside &= (column >= first) & (column < first + count)
            lengths.append(min(count, length - first) if first < length else 0)
        operands.check_not_negative(lengths, "size")
        return indices.compress(inside, 0) - start, values.compress(inside), np.array(lengths, np.int64)


@op(
    "backprop_val_grad: T, input_indices: int64, input_start: int64, output_indices: int64 -> val_grad: T",
    T=NUMBERS,
)
class SparseSliceGrad:
    @staticmethod
    def shape(grad: Part, indices: Part, start: Part, kept: Part) -> Shape:
        measure(kept, grad, start)
        return (measure(indices, None, start)[0],)

    @staticmethod
    def compute(grad: Array, indices: Array, start: Array, kept: Array) -> Array:
        SparseSliceGrad.shape(grad, indices, start, kept)
        result, unused = values_at(kept + start, grad, indices)
        if unused:  # TensorFlow counts this as its own fault.
            raise InternalError(f"{unused} of output_indices are not in the input, once shifted by the start")
        return result


@op(
    "split_dim: int64, indices: int64, values: T, shape: int64"
    " -> output_indices: num_split*int64, output_values: num_split*T, output_shape: num_split*int64",
    num_split=Attr("int", minimum=1),
    T=ANY,
)
class SparseSplit:
    """Where the length does not divide, the first pieces are one longer."""

    @staticmethod
    def shape(axis: Static, indices: Static, values: Static, shape: Static, *, num_split: int) -> Any:
        return [[part] * num_split for part in part_shapes(None, measure(indices, values, shape)[1])]

    @staticmethod
    def compute(split_dim: Array, indices: Array, values: Array, shape: Array, *, num_split: int) -> Any:
        _, rank = measure(indices, values, shape)
        axis = shapes.normalize_axis(operands.scalar(split_dim, "split_dim"), rank)
        length = dense_shape(shape)[axis]
        if num_split > length:
            raise InvalidArgumentError(f"an axis of length {length} cannot make {num_split} pieces")
        check_inside(indices, shape.tolist())
        piece_shapes = shape[None].repeat(num_split, 0)
        piece_shapes[:, axis] = length // num_split + (np.arange(num_split) < length % num_split)
        offsets = splits_of(piece_shapes[:, axis])
        pieces = offsets[1:].searchsorted(indices[:, axis], "right")
        order = stable_order(pieces)
        indices, values = indices.take(order, 0), values[order]
        indices[:, axis] -= offsets[pieces[order]]
        bounds = splits_of(np.bincount(pieces, minlength=num_split)).tolist()
        spans = [slice(*span) for span in pairwise(bounds)]
        return [indices[span] for span in spans], [values[span] for span in spans], list(piece_shapes)


def _fill_empty_rows(indices: Array, values: Array | Strings, height: int, default: Any) -> tuple[Any, ...]:
    """Sort the entries by row, and put the default at the start of each row that has none."""
    operands.check_scalar(unpacked(default), "default_value")
    count, rank = indices.shape
    starts, is_empty, slots = np.zeros(height, np.int64), np.empty(height, bool), np.empty(count, np.int64)
    if (total := entries.count_filled(indices, rank, starts, is_empty)) < 0:
        check_range(indices[:, 0], height, "the rows of indices")
    entries.fill_rows(moved := np.empty((total, rank), np.int64), indices, rank, starts, is_empty, slots)
    if isinstance(values, Strings) and not values.has_objects:
        (origins := np.full(total, count))[slots] = np.arange(count)
        return moved, concatenate([values, default]).take(origins), is_empty, slots
    filled = np.empty(total, unpacked(values).dtype)
    filled[starts[is_empty]], filled[slots] = unpacked(default), unpacked(values)
    return moved, Strings.of(filled) if isinstance(values, Strings) else filled, is_empty, slots


_FILLED = "output_values: T, empty_row_indicator: bool, reverse_index_map: int64"


@op(
    f"indices: int64, values: T, dense_shape: int64, default_value: T -> output_indices: int64, {_FILLED}",
    T=ANY,
)
class SparseFillEmptyRows:
    takes_packed = True
    grad = gradients.of_fill_empty_rows

    @staticmethod
    def shape(indices: Static, values: Static, shape: Static, default: Static) -> tuple[Shape, ...]:
        count, rank = measure(indices, values, shape)
        return (None, rank), (None,), (first_length(shape),), (count,)

    @staticmethod
    def compute(indices: Array, values: Array, shape: Array, default: Array) -> tuple[Array, ...]:
        measure(indices, values, shape)
        return _fill_empty_rows(indices, values, first_length(shape), default)


@op(
    f"value_rowids: int64, values: T, nrows: int64, default_value: T"
    f" -> output_value_rowids: int64, {_FILLED}",
    T=ANY,
)
class RaggedFillEmptyRows:
    grad = gradients.of_fill_empty_rows

    @staticmethod
    def shape(rows: Part, values: Part, nrows: Any, default: Part) -> tuple[Any, ...]:
        count = shapes.merge(
            shapes.with_rank(rows.shape, 1), values.shape, "the shapes of row ids and values"
        )
        height = operands.count(nrows, "nrows")
        return (None,), (None,), (height,), count

    @staticmethod
    def compute(rows: Array, values: Array, nrows: Array, default: Array) -> tuple[Array, ...]:
        RaggedFillEmptyRows.shape(rows, values, nrows, default)
        indices, *others = _fill_empty_rows(rows[:, None], values, nrows.item(), default)
        return indices[:, 0], *others


_UNFILL = "reverse_index_map: int64, grad_values: T -> d_values: T, d_default_value: T"


@also_op("RaggedFillEmptyRowsGrad", _UNFILL, T=NUMBERS)
@op(_UNFILL, T=NUMBERS)
class SparseFillEmptyRowsGrad:
    grad = gradients.of_unfill

    @staticmethod
    def shape(slots: Part, grad: Part) -> tuple[Shape, Shape]:
        shapes.with_rank(grad.shape, 1, "grad_values")
        return shapes.with_rank(slots.shape, 1, "reverse_index_map"), ()

    @staticmethod
    def compute(slots: Array, grad: Array) -> tuple[Array, Array]:
        SparseFillEmptyRowsGrad.shape(slots, grad)
        check_range(slots, len(grad), "reverse_index_map")
        is_default = np.ones(len(grad), bool)
        is_default[slots] = False
        return grad[slots], grad.compress(is_default).sum(dtype=grad.dtype)
