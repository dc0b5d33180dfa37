"""Make ragged tensors, select from them, and convert them to dense and sparse ones."""

import math
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, INDEX, Attr
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Dim, Shape, show
from tailrace.core.sparse_gradients import IndexedSlices
from tailrace.core.static import Static
from tailrace.core.strings import copy_taken
from tailrace.core.tensor import Tensor
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import FULL_FLOATS
from tailrace.ops.common.gradients import Grads, integers, no_gradient, reshaped_like, shape_of, unbroadcast
from tailrace.ops.common.grouping import check_range, check_sorted, put_rows
from tailrace.ops.common.numpy_extras import splits_of
from tailrace.ops.common.shape_arithmetic import as_scalar, count_to, length_of
from tailrace.ops.lists.element_types import declared_shape
from tailrace.ops.ragged.row_loops import (
    count_gathered,
    count_ranges,
    fill_ranges,
    list_gathered,
    measure_level,
    place_level,
)
from tailrace.ops.ragged.row_partitions import (
    SPLITS,
    VALUES,
    columns,
    nested_lengths,
    row_count,
    row_lengths,
    uniform_splits,
    value_splits,
)
from tailrace.ops.sparse.layout import Part, Shapes, part_shapes
from tailrace.ops.text.string_arrays import sparse_layout


def _range_count(*bounds: Part) -> Dim:
    """The number of rows. A scalar bound serves for all of them."""
    count, scalars = None, 0
    for bound in bounds:
        if shape := bound.shape:
            shapes.with_rank_at_most(shape, 1, "each of starts, limits and deltas")
            count = shapes.merge_dim(count, shape[0], "the lengths of starts, limits and deltas")
        scalars += shape == ()
    return 1 if scalars == len(bounds) else count


def _range_splits(starts: Array, limits: Array, deltas: Array, most: int) -> Array:
    if np.count_nonzero(deltas) < len(deltas):
        raise InvalidArgumentError(f"deltas[{np.argmax(deltas == 0)}] is 0")
    if starts.dtype.kind == "f":
        lengths = np.ceil(np.abs((limits - starts) / deltas))
        lengths[(deltas > 0) & (limits < starts) | (deltas < 0) & (limits > starts)] = 0
        if lengths.sum(dtype=np.float64) < most:
            return splits_of(lengths.astype(np.int64))
    else:
        starts, limits, deltas = (x.astype(np.int64, copy=False) for x in (starts, limits, deltas))
        if count_ranges(splits := np.empty(len(starts) + 1, np.int64), starts, limits, deltas, most) >= 0:
            return splits
    raise InvalidArgumentError(f"the ranges must have fewer than {most} values in all")


@op(
    "starts: T, limits: T, deltas: T -> rt_nested_splits: Tsplits, rt_dense_values: T",
    T=(FULL_FLOATS | INDEX).default(dtypes.int32),
    Tsplits=SPLITS,
)
class RaggedRange:
    """A range that leads away from its limit is empty."""

    grad = no_gradient

    @staticmethod
    def shape(*bounds: Static) -> tuple[Shape, Shape]:
        return (operands.add(_range_count(*bounds), 1),), (None,)

    @staticmethod
    def kernel(T: DType, Tsplits: DType) -> Kernel:
        most = np.iinfo(Tsplits.numpy).max

        def ranges(*bounds: Array) -> tuple[Array, Array]:
            count = _range_count(*bounds) or 0
            starts, limits, deltas = (x if x.ndim else x.repeat(count) for x in bounds)
            splits = _range_splits(starts, limits, deltas, most)
            fill_ranges[T.numpy](values := np.empty(splits[-1], T.numpy), splits, starts, deltas)
            return splits.astype(Tsplits.numpy, copy=False), values

        return ranges


def _check_gathered_rank(indices: Shape, params_rank: int, output_rank: int) -> None:
    shapes.with_rank(indices, max(output_rank - params_rank + 1, 0), "indices, for these ragged ranks,")
    if output_rank < params_rank - 1:
        raise InvalidArgumentError(f"ragged rank {params_rank} cannot be gathered into {output_rank}")


@op(
    "params_nested_splits: PARAMS_RAGGED_RANK*Tsplits, params_dense_values: Tvalues, indices: Tindices"
    " -> output_nested_splits: OUTPUT_RAGGED_RANK*Tsplits, output_dense_values: Tvalues",
    Tvalues=VALUES,
    Tindices=INDEX,
    Tsplits=SPLITS,
    PARAMS_RAGGED_RANK=Attr("int", minimum=1),
    OUTPUT_RAGGED_RANK=Attr("int", minimum=0),
)
class RaggedGather:
    @staticmethod
    def shape(nested: list[Static], values: Static, indices: Static, *, OUTPUT_RAGGED_RANK: int) -> Any:
        _check_gathered_rank(indices.shape, len(nested), OUTPUT_RAGGED_RANK)
        inner = shapes.subshape(shapes.with_rank_at_least(values.shape, 1, "the values"), 1)
        return [(None,)] * OUTPUT_RAGGED_RANK, shapes.concatenate((None,), inner)

    @staticmethod
    def compute(
        nested: list[Array], values: Array, indices: Array, *, Tsplits: DType, OUTPUT_RAGGED_RANK: int
    ) -> tuple[list[Array], Array]:
        _check_gathered_rank(indices.shape, len(nested), OUTPUT_RAGGED_RANK)
        shapes.with_rank_at_least(values.shape, 1, "the values")
        counts = [*(row_count(splits.shape) for splits in nested), len(values)]
        check_range(indices, counts[0], "indices")
        chosen, gathered = indices.ravel().astype(np.int64), uniform_splits(indices.shape)
        for level, below in enumerate(counts[1:]):
            splits, rows, below = nested[level].astype(np.int64, copy=False), chosen, below or 0
            gathered.append(np.empty(len(rows) + 1, np.int64))
            if (total := count_gathered(rows, splits, below, gathered[-1])) < 0:
                check_sorted(splits, "row splits")
                check_range(splits, below + 1, "row splits")
            if level + 1 < len(nested) or values.dtype.hasobject:
                list_gathered(chosen := np.empty(total, np.int64), rows, splits)
        if values.dtype.hasobject:
            taken = values.take(chosen, 0)
        else:  # A row's values lie together, as a string's bytes do.
            taken = np.empty((total, *values.shape[1:]), values.dtype)
            source, target = (x.ravel().view(np.uint8) for x in (values, taken))
            copy_taken(rows, (splits * values[:1].nbytes, source), target)
        # A scalar index takes the outermost axis away.
        kept = gathered[len(gathered) - OUTPUT_RAGGED_RANK :]
        return [splits.astype(Tsplits.numpy, copy=False) for splits in kept], taken

    @staticmethod
    def grad(dys: tuple[Any, Tensor], nested: list[Tensor], values: Tensor, indices: Tensor) -> Grads:
        splits, rows = value_splits(nested), raw.Reshape(indices, integers([-1]))
        starts, limits = (raw.GatherV2(splits, at, integers(0)) for at in (rows, rows + 1))
        _, taken = raw.RaggedRange(starts, limits, 1)
        return None, IndexedSlices(dys[1], taken, shape_of(values))


@op(
    "rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: T"
    " -> sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64",
    RAGGED_RANK=Attr("int", minimum=1),
    T=ANY,
    Tsplits=SPLITS,
)
class RaggedTensorToSparse:
    @staticmethod
    def shape(nested: list[Static], values: Static) -> Shapes:
        shapes.with_rank_at_least(values.shape, 1, "the values")
        return part_shapes(shapes.size(values.shape), operands.add(len(nested), values.rank))

    @staticmethod
    def compute(nested: list[Array], values: Array) -> tuple[Array, Array, Array]:
        levels = nested_lengths(nested, values)
        shape = [len(levels[0]), *(lengths.max(initial=0) for lengths in levels), *values.shape[1:]]
        levels += [np.full(math.prod(values.shape[:k]), values.shape[k]) for k in range(1, values.ndim)]
        indices, _ = sparse_layout(levels[0])
        for lengths in levels[1:]:
            indices = np.column_stack([indices.repeat(lengths, 0), columns(lengths)])
        return indices, values.ravel(), np.array(shape, np.int64)

    @staticmethod
    def grad(dys: tuple[None, Tensor, None], nested: list[Tensor], values: Tensor) -> Grads:
        return None, reshaped_like(dys[1], values)


def _ragged_kinds(kinds: tuple[str, ...], count: int) -> tuple[str, ...]:
    """How each ragged axis is partitioned. The number of rows comes first unless row splits give it."""
    shapes.merge_dim(len(kinds), count, "the numbers of row_partition_types and of partitions")
    levels = kinds[1:] if kinds[0] == "FIRST_DIM_SIZE" else kinds
    if kinds[0] == "VALUE_ROWIDS" or not levels or not {"ROW_SPLITS", "VALUE_ROWIDS"}.issuperset(levels):
        raise InvalidArgumentError(
            f"row_partition_types cannot be {list(kinds)}",
            fix="start with ROW_SPLITS or FIRST_DIM_SIZE, and go on with ROW_SPLITS or VALUE_ROWIDS",
        )
    return levels


def _padded_shape(wanted: Shape, values: Shape, default: Shape, ragged_rank: int) -> Shape:
    inner = shapes.subshape(shapes.with_rank_at_least(values, 1, "the values"), 1)
    if shapes.is_known(inner) and shapes.is_known(default) and shapes.broadcast(inner, default) != inner:
        raise InvalidArgumentError(f"a default of shape {show(default)} cannot fill values of {show(inner)}")
    implied = shapes.concatenate(shapes.unknown(ragged_rank + 1), inner)
    return shapes.merge(wanted, implied, "the shape asked for and that of the ragged tensor")


def _height(kind: str, partition: Array) -> int:
    if kind == "ROW_SPLITS":
        return row_count(partition.shape) or 0
    return operands.count(partition, "the number of rows")


def _measured_level(kind: str, partition: Array, rows: int) -> tuple[int, int]:
    """How many members a level has, and its longest row."""
    count, longest = measure_level(partition, kind == "ROW_SPLITS", rows) if partition.ndim == 1 else (-1, 0)
    if count < 0 and kind == "ROW_SPLITS":
        described = len(row_lengths(partition))
        raise InvalidArgumentError(f"row splits describe {described} rows, but there are {rows}")
    if count < 0:
        shapes.with_rank(partition.shape, 1, "row ids")
        check_sorted(partition, "row ids")
        check_range(np.unique(partition), rows, "the distinct row ids")
    return count, longest


@op(
    "shape: Tshape, values: T, default_value: T, row_partition_tensors: num_row_partition_tensors*Tindex"
    " -> result: T",
    T=VALUES,
    Tindex=INDEX,
    Tshape=INDEX,
    num_row_partition_tensors=Attr("int", minimum=1),
    row_partition_types=Attr("list(string)"),
)
class RaggedTensorToTensor:
    """Pad or cut the rows to a shape. An axis of -1, or any if the shape is -1, fits its longest row."""

    @staticmethod
    def shape(
        shape: Static, values: Static, default: Static, partitions: list[Static], *, row_partition_types: Any
    ) -> Shape:
        rank = len(_ragged_kinds(row_partition_types, len(partitions)))
        return _padded_shape(declared_shape(shape), values.shape, default.shape, rank)

    @staticmethod
    def kernel(row_partition_types: tuple[str, ...], num_row_partition_tensors: int) -> Kernel:
        kinds = _ragged_kinds(row_partition_types, num_row_partition_tensors)

        def to_dense(shape: Array, values: Array, default: Array, partitions: list[Array]) -> Array:
            declared = declared_shape(Static(dtypes.int64, shape.shape, shape))
            wanted: Any = _padded_shape(declared, values.shape, default.shape, len(kinds))
            height = _height(row_partition_types[0], partitions[0])
            levels = [x.astype(np.int64, copy=False) for x in partitions[-len(kinds) :]]
            counts, bounds = [height], [height]
            for kind, partition in zip(kinds, levels, strict=True):
                count, longest = _measured_level(kind, partition, counts[-1])
                counts.append(count)
                bounds.append(longest)
            if count > len(values):
                raise InvalidArgumentError(f"the rows take {count} values, but there are {len(values)}")
            dims = [bound if dim is None else dim for dim, bound in zip(wanted, bounds, strict=False)]
            dense = np.empty((math.prod(dims) + 1, *values.shape[1:]), values.dtype)
            dense[...] = default
            if dense[1:].size:
                places = np.empty(0, np.int64)
                for kind, partition, members, width in zip(kinds, levels, counts[1:], dims[1:], strict=True):
                    parents, places = places, np.empty(members, np.int64)
                    place_level(places, partition, kind == "ROW_SPLITS", parents, dims[0], width)
                put_rows(dense, places, values[:count])  # What is cut off lands in the spare row.
            return dense[:-1].reshape(*dims, *values.shape[1:])

        return to_dense

    @staticmethod
    def grad(
        dy: Tensor,
        shape: Tensor,
        values: Tensor,
        default: Tensor,
        partitions: list[Tensor],
        *,
        row_partition_types: Any,
    ) -> Grads:
        """Padding the values' numbers with -1 shows where each went."""
        count, rank = length_of(values), len(_ragged_kinds(row_partition_types, len(partitions))) + 1
        origins = raw.RaggedTensorToTensor(
            shape_of(dy)[:rank], count_to(count), -1, partitions, row_partition_types=row_partition_types
        )
        return (
            None,
            lambda: raw.UnsortedSegmentSum(dy, origins, as_scalar(count)),
            lambda: unbroadcast(raw.UnsortedSegmentSum(dy, -1 - origins, integers(1)), default),
        )
