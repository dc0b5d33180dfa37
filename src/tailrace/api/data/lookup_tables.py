"""Lookup tables whose entries come from a dataset."""

from typing import Any

from tailrace.api.data.dataset import DatasetV2, checked
from tailrace.api.lookup.initializers import TableInitializer
from tailrace.api.lookup.tables import StaticHashTable, StaticVocabularyTable
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.api.wrapping import refuse
from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid


class DatasetInitializer(TableInitializer):
    """Each element is a pair of scalars: a key and its value."""

    def __init__(self, dataset: DatasetV2) -> None:
        spec = checked(dataset, "dataset").element_spec
        is_pair = isinstance(spec, tuple) and len(spec) == 2
        if not (is_pair and all(isinstance(x, TensorSpec) and x.shape.rank == 0 for x in spec)):
            raise invalid(f"a table needs pairs of scalars, but the dataset has {spec!r}")
        self.dataset, (self.key_dtype, self.value_dtype) = dataset, (x.dtype for x in spec)

    def initialize(self, table: Any) -> None:
        raw.InitializeTableFromDataset(table.resource_handle, self.dataset._variant_tensor)


def table_from_dataset(
    dataset: Any = None,
    num_oov_buckets: int = 0,
    vocab_size: int | None = None,
    default_value: Any = None,
    hasher_spec: Any = None,
    key_dtype: Any = dtypes.string,
    name: str | None = None,
) -> StaticHashTable | StaticVocabularyTable:
    """Of the first `vocab_size` pairs. Other keys get the default, or are hashed into further buckets."""
    refuse(hasher_spec=hasher_spec)
    if num_oov_buckets < 0 or (vocab_size is not None and vocab_size < 1):
        raise invalid(
            f"num_oov_buckets is {num_oov_buckets} and vocab_size {vocab_size}; neither may be negative"
        )
    if vocab_size is not None:
        dataset = checked(dataset, "dataset").take(vocab_size)._then("AssertCardinalityDataset", vocab_size)
    initializer = DatasetInitializer(dataset)
    if initializer.key_dtype is not dtypes.as_dtype(key_dtype):
        raise invalid(f"key_dtype is {key_dtype}, but the keys are {initializer.key_dtype}", also=TypeError)
    if num_oov_buckets:
        return StaticVocabularyTable(initializer, num_oov_buckets, name=name)
    blank = "" if initializer.value_dtype is dtypes.string else -1
    return StaticHashTable(initializer, blank if default_value is None else default_value, name=name)


def index_table_from_dataset(
    dataset: Any = None,
    num_oov_buckets: int = 0,
    vocab_size: int | None = None,
    default_value: Any = -1,
    hasher_spec: Any = None,
    key_dtype: Any = dtypes.string,
    name: str | None = None,
) -> StaticHashTable | StaticVocabularyTable:
    """From each element to its position."""
    pairs = DatasetV2.zip(checked(dataset, "dataset"), DatasetV2.counter())
    return table_from_dataset(pairs, num_oov_buckets, vocab_size, default_value, hasher_spec, key_dtype, name)
