"""How to read each feature of an Example: the descriptions, and what is built from the lists they name."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tailrace.api.debugging import assert_equal
from tailrace.api.ragged import partitions
from tailrace.api.values.composite import RaggedTensor, SparseTensor
from tailrace.api.wrapping import as_tensor, lengths_of, reshaped
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


class FixedLenFeature(NamedTuple):
    """Without a default, it is required."""

    shape: Any
    dtype: Any
    default_value: Any = None


class FixedLenSequenceFeature(NamedTuple):
    """Any number of blocks of this shape. Shorter sequences are padded with the default."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """Any number of values, as a sparse tensor."""

    dtype: Any


class SparseFeature(NamedTuple):
    """A sparse tensor whose values are one feature. For each axis, another has the indices."""

    index_key: Any
    value_key: str
    dtype: Any
    size: Any
    already_sorted: bool = False


class RowSplits(NamedTuple):
    key: str


class RowLengths(NamedTuple):
    key: str


class RowStarts(NamedTuple):
    key: str


class RowLimits(NamedTuple):
    key: str


class ValueRowIds(NamedTuple):
    key: str


class UniformRowLength(NamedTuple):
    length: int


_BUILDERS: dict[type, Any] = {
    RowSplits: partitions.from_row_splits,
    RowLengths: partitions.from_row_lengths,
    RowStarts: partitions.from_row_starts,
    RowLimits: partitions.from_row_limits,
    ValueRowIds: partitions.from_value_rowids,
}


class _RaggedFields(NamedTuple):
    dtype: Any
    value_key: str | None = None
    partitions: Any = ()
    row_splits_dtype: Any = dtypes.int32
    validate: bool = False


class RaggedFeature(_RaggedFields):
    """Any number of values. Each of `partitions`, outermost first, divides them into rows once more."""

    __slots__ = ()
    RowSplits, RowLengths, RowStarts, RowLimits = RowSplits, RowLengths, RowStarts, RowLimits
    ValueRowIds, UniformRowLength = ValueRowIds, UniformRowLength


def csv_defaults(defaults: Any) -> list[Tensor]:
    """A dtype stands for an empty default, which makes its column required."""
    return [convert_to_tensor([], x) if isinstance(x, dtypes.DType) else as_tensor(x) for x in defaults]


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def partition_keys(feature: RaggedFeature) -> list[str]:
    for partition in feature.partitions:
        if type(partition) not in (*_BUILDERS, UniformRowLength):
            raise invalid(f"{partition!r} is not a partition", "use RaggedFeature.RowLengths or the like")
    return [x.key for x in feature.partitions if not isinstance(x, UniformRowLength)]


def sparse_from(feature: SparseFeature, lists: Mapping[str, Any]) -> SparseTensor:
    """`lists` has each feature that it names, as a sparse tensor."""
    axes, sizes = [lists[key] for key in as_list(feature.index_key)], as_list(feature.size)
    if len(axes) != len(sizes):
        raise invalid(f"a SparseFeature has {len(axes)} index keys, but {len(sizes)} sizes")
    indices = raw.ConcatV2([axes[0].indices[:, :-1], *(x.values[:, None] for x in axes)], 1)
    shape = raw.ConcatV2([axes[0].dense_shape[:-1], convert_to_tensor(sizes, dtypes.int64)], 0)
    values = lists[feature.value_key].values
    if not feature.already_sorted:
        indices, values = raw.SparseReorder(indices, values, shape)
    return SparseTensor(indices, values, shape)


def _in_equal_rows(values: Any, length: int, feature: RaggedFeature) -> Any:
    if not isinstance(values, RaggedTensor):
        return reshaped(values, [-1, length, *lengths_of(values, "a ragged feature")[1:]])
    rows = partitions.from_uniform_row_length(values, length, validate=feature.validate)
    return rows.with_row_splits_dtype(feature.row_splits_dtype)


def ragged_from_one(key: str, feature: RaggedFeature, lists: Mapping[str, Tensor]) -> Any:
    """`lists` has each feature of one message that it names, as a vector."""
    values: Any = lists[feature.value_key or key]
    for partition in reversed(feature.partitions):
        if isinstance(partition, UniformRowLength):
            values = _in_equal_rows(values, partition.length, feature)
        else:
            numbers = converted(lists[partition.key], dtypes.as_dtype(feature.row_splits_dtype))
            values = _BUILDERS[type(partition)](values, numbers, validate=feature.validate)
    return values


def _divided(batch: RaggedTensor, kind: type, given: RaggedTensor, validate: bool) -> RaggedTensor:
    """Each message's numbers count from its own start, so they are shifted to count from the batch's."""
    given = given[:, 1:] if kind is RowSplits else given
    numbers, splits = converted(given.values, batch.row_splits.dtype), given.row_splits
    owners = given.value_rowids()
    if kind is ValueRowIds:
        counts = raw.Maximum(raw.UnsortedSegmentMax(numbers + 1, owners, given.nrows()), 0)
        splits = partitions.splits_of(counts)
        numbers += raw.GatherV2(splits, owners, 0)
        rows = partitions.from_value_rowids(batch.values, numbers, splits[-1], validate=validate)
    else:
        numbers = numbers if kind is RowLengths else numbers + raw.GatherV2(batch.row_splits, owners, 0)
        rows = _BUILDERS[RowLimits if kind is RowSplits else kind](batch.values, numbers, validate=validate)
    if validate:
        starts = raw.GatherV2(rows.row_splits, splits, 0)
        assert_equal(starts, batch.row_splits, "a ragged feature's rows must cover each message's values")
    return RaggedTensor.of_rows(rows, splits)


def ragged_from_batch(key: str, feature: RaggedFeature, lists: Mapping[str, RaggedTensor]) -> RaggedTensor:
    """`lists` has each feature that it names, with a row for each message."""
    batch = lists[feature.value_key or key]
    for partition in reversed(feature.partitions):
        if isinstance(partition, UniformRowLength):
            rows = _in_equal_rows(batch.values, partition.length, feature)
            batch = RaggedTensor.of_rows(rows, batch.row_splits // partition.length)
        else:
            batch = _divided(batch, type(partition), lists[partition.key], feature.validate)
    return batch
