"""`tr.data.experimental`. Most of these give a transformation for `Dataset.apply`, and are also methods."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from inspect import Signature, signature
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tailrace.api.data import functions, padding, resampling
from tailrace.api.data.dataset import DatasetV2, checked, key_function, made_by
from tailrace.api.data.elements import Layout, common_spec, element_spec_of, map_parts, normalized
from tailrace.api.data.iterator import Iterator
from tailrace.api.data.lookup_tables import DatasetInitializer, index_table_from_dataset, table_from_dataset
from tailrace.api.data.optional import Optional
from tailrace.api.data.options import (
    AutoShardPolicy,
    AutotuneAlgorithm,
    AutotuneOptions,
    DistributeOptions,
    ExternalStatePolicy,
    OptimizationOptions,
    ServiceOptions,
    ThreadingOptions,
)
from tailrace.api.data.readers import CsvDataset, TFRecordWriter
from tailrace.api.data.tables import make_batched_features_dataset, make_csv_dataset, parse_example_dataset
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import dtypes
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.dispatch import raw
from tailrace.core.errors import UnimplementedError, invalid
from tailrace.core.naming import name_functions
from tailrace.core.scope import current
from tailrace.core.tensor import Tensor
from tailrace.ops.data.datasets import AUTOTUNE
from tailrace.ops.data.datasets import INFINITE as INFINITE_CARDINALITY
from tailrace.ops.data.datasets import UNKNOWN as UNKNOWN_CARDINALITY

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "AutoShardPolicy",
    "AutotuneAlgorithm",
    "AutotuneOptions",
    "Counter",
    "CsvDataset",
    "DatasetInitializer",
    "DistributeOptions",
    "ExternalStatePolicy",
    "OptimizationOptions",
    "Optional",
    "RandomDataset",
    "Reducer",
    "ServiceOptions",
    "TFRecordWriter",
    "ThreadingOptions",
    "assert_cardinality",
    "at",
    "bucket_by_sequence_length",
    "cardinality",
    "choose_from_datasets",
    "copy_to_device",
    "dense_to_ragged_batch",
    "dense_to_sparse_batch",
    "enable_debug_mode",
    "enumerate_dataset",
    "from_list",
    "from_variant",
    "get_next_as_optional",
    "get_single_element",
    "get_structure",
    "group_by_reducer",
    "group_by_window",
    "ignore_errors",
    "index_table_from_dataset",
    "load",
    "make_batched_features_dataset",
    "make_csv_dataset",
    "map_and_batch",
    "pad_to_cardinality",
    "parallel_interleave",
    "parse_example_dataset",
    "prefetch_to_device",
    "rejection_resample",
    "sample_from_datasets",
    "save",
    "scan",
    "shuffle_and_repeat",
    "snapshot",
    "table_from_dataset",
    "take_while",
    "to_variant",
    "unbatch",
    "unique",
]

Transformation: TypeAlias = Callable[[DatasetV2], DatasetV2]


def _deferred(method: Callable[..., DatasetV2]) -> Callable[..., Transformation]:
    """A function of the method's arguments, which gives the transformation that calls it."""

    def transformation(*args: Any, **kwargs: Any) -> Transformation:
        return lambda dataset: method(dataset, *args, **kwargs)

    own = [x for x in list(signature(method).parameters.values())[1:] if x.name != "name"]
    transformation.__signature__ = Signature(own)  # type: ignore[attr-defined]
    transformation.__doc__ = method.__doc__
    return transformation


bucket_by_sequence_length = _deferred(DatasetV2.bucket_by_sequence_length)
dense_to_ragged_batch = _deferred(DatasetV2.ragged_batch)
dense_to_sparse_batch = _deferred(DatasetV2.sparse_batch)
enumerate_dataset = _deferred(DatasetV2.enumerate)
group_by_window = _deferred(DatasetV2.group_by_window)
ignore_errors = _deferred(DatasetV2.ignore_errors)
rejection_resample = _deferred(DatasetV2.rejection_resample)
scan = _deferred(DatasetV2.scan)
snapshot = _deferred(DatasetV2.snapshot)
take_while = _deferred(DatasetV2.take_while)
unbatch = _deferred(DatasetV2.unbatch)
unique = _deferred(DatasetV2.unique)
RandomDataset = DatasetV2.random


def Counter(start: Any = 0, step: Any = 1, dtype: Any = dtypes.int64) -> DatasetV2:
    return DatasetV2.counter(start, step, dtype)


def choose_from_datasets(
    datasets: Sequence[DatasetV2], choice_dataset: DatasetV2, stop_on_empty_dataset: bool = False
) -> DatasetV2:
    return DatasetV2.choose_from_datasets(datasets, choice_dataset, stop_on_empty_dataset)


def sample_from_datasets(
    datasets: Sequence[DatasetV2], weights: Any = None, seed: Any = None, stop_on_empty_dataset: bool = False
) -> DatasetV2:
    return DatasetV2.sample_from_datasets(datasets, weights, seed, stop_on_empty_dataset)


def cardinality(dataset: DatasetV2) -> Tensor:
    return dataset.cardinality()


def get_single_element(dataset: DatasetV2) -> Any:
    return checked(dataset, "dataset").get_single_element()


def get_next_as_optional(iterator: Iterator) -> Optional:
    return iterator.get_next_as_optional()


def get_structure(dataset_or_iterator: Any) -> Any:
    if not hasattr(dataset_or_iterator, "element_spec"):
        raise invalid(f"expected a dataset or an iterator, but got {dataset_or_iterator!r}", also=TypeError)
    return dataset_or_iterator.element_spec


def at(dataset: DatasetV2, index: Any) -> Any:
    """The element at a position. Those before it are computed too."""
    attrs = dataset._layout.attrs
    return dataset._layout.pack(raw.GetElementAtIndex(dataset._variant_tensor, index, **attrs))


def save(
    dataset: DatasetV2,
    path: Any,
    compression: str | None = None,
    shard_func: Any = None,
    checkpoint_args: Any = None,
) -> None:
    dataset.save(path, compression, shard_func, checkpoint_args)


def load(
    path: Any, element_spec: Any = None, compression: str | None = None, reader_func: Any = None
) -> DatasetV2:
    return DatasetV2.load(path, element_spec, compression, reader_func)


def to_variant(dataset: DatasetV2) -> Tensor:
    return dataset._variant_tensor


def from_variant(variant: Tensor, structure: Any) -> DatasetV2:
    return DatasetV2(variant, structure)


def from_list(elements: list[Any], name: str | None = None) -> DatasetV2:
    """These elements, whose shapes may differ."""
    if not isinstance(elements, list) or not elements:
        raise invalid("from_list needs a list that is not empty")
    elements = list(map(normalized, elements))
    layout = Layout(reduce(partial(common_spec, what="the list"), map(element_spec_of, elements)))
    return made_by("ListDataset", layout.spec, [x for y in elements for x in layout.flatten(y)], name=name)


def assert_cardinality(expected_cardinality: Any) -> Transformation:
    """State the number of elements. Reading the dataset raises an error if it has another."""
    return lambda dataset: dataset._then("AssertCardinalityDataset", expected_cardinality)


def pad_to_cardinality(cardinality: int, mask_key: str = "valid") -> Transformation:
    """Add elements of zeros until there are so many. Each is a dict, and gains whether it is a real one."""

    def pad(dataset: DatasetV2) -> DatasetV2:
        if not isinstance(spec := dataset.element_spec, dict):
            raise invalid(f"pad_to_cardinality needs elements that are dicts, not {spec!r}")
        if current().graph is None and not 0 <= (count := int(dataset.cardinality())) <= cardinality:
            raise invalid(
                f"the dataset's cardinality is {count}, but must be known and at most {cardinality}"
            )

        def zeros(part: Any) -> Tensor:
            if not (isinstance(part, TensorSpec) and part.shape.is_fully_defined()):
                raise invalid(f"only tensors of a known shape can be padded, not {part!r}")
            return raw.Fill(np.array(part.shape.lengths, np.int64), padding.blank(part.dtype))

        filler = DatasetV2.from_tensors({**map_parts(zeros, spec), mask_key: False}).repeat()
        return dataset.map(lambda element: {**element, mask_key: True}).concatenate(filler).take(cardinality)

    return pad


def map_and_batch(
    map_func: Callable[..., Any],
    batch_size: Any,
    num_parallel_batches: Any = None,
    drop_remainder: Any = False,
    num_parallel_calls: Any = None,
) -> Transformation:
    if num_parallel_batches is not None and num_parallel_calls is not None:
        raise invalid("give num_parallel_batches or num_parallel_calls, but not both")
    calls = AUTOTUNE if num_parallel_calls is None else num_parallel_calls
    return lambda dataset: dataset.map(map_func, calls).batch(batch_size, drop_remainder)


def shuffle_and_repeat(buffer_size: Any, count: Any = None, seed: Any = None) -> Transformation:
    def transform(dataset: DatasetV2) -> DatasetV2:
        inputs = buffer_size, *resampling.seeds_for(seed), -1 if count is None else count
        return dataset._then("ShuffleAndRepeatDataset", *inputs)

    return transform


def parallel_interleave(
    map_func: Callable[..., Any],
    cycle_length: Any,
    block_length: Any = 1,
    sloppy: bool = False,
    buffer_output_elements: Any = None,
    prefetch_input_elements: Any = None,
) -> Transformation:
    """The last three arguments are hints, and change nothing."""
    return lambda dataset: dataset.interleave(map_func, cycle_length, block_length, cycle_length)


def _check_local(device: str) -> None:
    if DeviceSpec.from_string(device).device_type not in (None, "CPU"):
        raise UnimplementedError(f"a dataset cannot be put on {device!r}", fix="use a CPU")


def copy_to_device(target_device: str, source_device: str = "/cpu:0") -> Transformation:
    """CPU devices share their memory, so nothing is copied."""
    _check_local(target_device)
    return lambda dataset: dataset


def prefetch_to_device(device: str, buffer_size: Any = None) -> Transformation:
    _check_local(device)
    return lambda dataset: dataset.prefetch(buffer_size)


class Reducer(NamedTuple):
    """`init_func(key)` gives a state, `reduce_func` the next, and `finalize_func` an element."""

    init_func: Callable[..., Any]
    reduce_func: Callable[..., Any]
    finalize_func: Callable[..., Any]


def group_by_reducer(key_func: Callable[..., Any], reducer: Reducer) -> Transformation:
    """One element for each int64 key, in the order of the keys."""

    def group(dataset: DatasetV2) -> DatasetV2:
        start = functions.traced(reducer.init_func, TensorSpec((), dtypes.int64), "init_func")
        step, state = functions.traced_with_state(
            reducer.reduce_func, start.result_spec, dataset.element_spec, "reduce_func"
        )
        parts = {
            "key_func": key_function(key_func, dataset.element_spec),
            "init_func": start,
            "reduce_func": step,
            "finalize_func": functions.traced(reducer.finalize_func, state, "finalize_func"),
        }
        inputs, attrs = [x.captures for x in parts.values()], {name: x.function for name, x in parts.items()}
        return made_by("GroupByReducerDataset", parts["finalize_func"].result_spec, dataset, *inputs, **attrs)

    return group


def enable_debug_mode() -> None:
    """The functions of datasets that are made from now on run as eager Python."""
    if current().graph is not None:
        raise invalid("the debug mode can be enabled only eagerly")
    functions.runs_eagerly = True


name_functions(__name__)
