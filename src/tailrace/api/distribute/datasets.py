"""Datasets whose elements have a part for each replica.

Each is an ordinary dataset of PerReplica values, so iterators, optionals and loops need know nothing of it.
"""

from collections import abc
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, Self

from tailrace.api import sparse
from tailrace.api.control.flow import cond
from tailrace.api.data.dataset import DatasetV2, checked
from tailrace.api.data.elements import HandleSpec, map_parts, parts_of
from tailrace.api.data.iterator import Iterator
from tailrace.api.distribute.values import PerReplica
from tailrace.api.values.composite import RaggedTensor, SparseTensor
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import invalid
from tailrace.core.nest import Composite
from tailrace.core.tensor import Tensor
from tailrace.graph.nodes import functions_in
from tailrace.ops.data.datasets import Dataset, dataset_in

# TensorFlow looks through these for the size of the batches, which decides the rows that a replica gets.
_KEEP_BATCHES = (
    *("AssertCardinality", "Cache", "Concatenate", "Filter", "Options", "Prefetch"),
    *("Repeat", "Shard", "Shuffle", "Skip", "Take", "Zip"),
)
_READ_FILES = ("FixedLengthRecordDataset", "TFRecordDataset", "TextLineDataset")


class DistributedIterator(Iterator):
    """Gives a value for each replica at every step."""


class DistributedDatasetSpec(HandleSpec):
    @property
    def value_type(self) -> type:
        return DistributedDataset

    def _to_components(self, value: "DistributedDataset") -> list[Tensor]:
        return [value._steps._variant_tensor]

    def _from_components(self, components: Any) -> "DistributedDataset":
        return DistributedDataset(DatasetV2(components[0], self.element_spec))


class DistributedDataset(abc.Iterable[Any], Composite):
    """What a strategy makes of a dataset. Where the rows run out, the last replicas get empty batches."""

    def __init__(self, steps: DatasetV2) -> None:
        self._steps = steps

    @classmethod
    def of_batches(cls, dataset: Any, replicas: int) -> Self:
        """Each batch is shared out."""
        dataset = checked(dataset, "what is distributed")
        if replicas == 1:
            return cls(dataset)
        if any(spec.shape.rank == 0 for (spec,) in parts_of(dataset.element_spec)):
            raise invalid("scalars cannot be shared among replicas", fix="batch the dataset", also=IndexError)
        if (size := None if _is_cut_batch_by_batch(dataset) else _batch_size(dataset)) is not None:
            dataset = dataset.rebatch(size)
        return cls(_mapped(dataset, lambda batch: map_parts(lambda x: _shared(x, size, replicas), batch)))

    @classmethod
    def in_turns(cls, dataset: Any, replicas: int) -> Self:
        """Each element goes to the next replica."""
        dataset = checked(dataset, "what is distributed")
        if replicas == 1:
            return cls(dataset)
        return cls(_mapped(dataset.window(replicas), lambda windows: _dealt(windows, replicas)))

    @property
    def element_spec(self) -> Any:
        return self._steps.element_spec

    @property
    def _type_spec(self) -> DistributedDatasetSpec:
        return DistributedDatasetSpec(self.element_spec)

    @property
    def cardinality(self) -> Any:
        """The number of steps, or a negative number if that is infinite or unknown."""
        return self._steps.cardinality().numpy()

    def __iter__(self) -> DistributedIterator:
        return DistributedIterator.over(self._steps._variant_tensor, self._steps._layout)

    def reduce(self, initial_state: Any, reduce_func: Callable[[Any, Any], Any]) -> Any:
        return self._steps.reduce(initial_state, reduce_func)


def _mapped(dataset: DatasetV2, function: Callable[[Any], Any]) -> DatasetV2:
    """The function gets each element whole, even a tuple."""
    is_unpacked = type(dataset.element_spec) is tuple
    return dataset.map(lambda *parts: function(parts if is_unpacked else parts[0]))


def _is_cut_batch_by_batch(dataset: DatasetV2) -> bool:
    """As TensorFlow does where it would shard by data. Elsewhere, rows of later batches fill a short one."""
    policy, variant = dataset.options().experimental_distribute.auto_shard_policy, dataset._variant_tensor
    if policy.name != "AUTO":
        return policy.name == "DATA"
    stages = dataset_in(variant._array).stages() if type(variant) is Tensor else []
    recipes = [stage.recipe for stage in stages if stage.recipe]
    functions = [x for recipe in recipes for x in functions_in(recipe.attrs)]
    ops = [*(recipe.op.name for recipe in recipes), *(node.op_name for x in functions for node in x.nodes)]
    return not any(name.startswith(_READ_FILES) for name in ops)


def compute_batch_size(dataset: DatasetV2) -> Tensor:
    """The size of its full batches, or -1 if that is not known."""
    size = _batch_size(dataset)
    return convert_to_tensor(-1 if size is None else size, dtypes.int64)


def _batch_size(dataset: DatasetV2) -> int | None:
    lengths = {
        spec.shape.length(0) if spec.shape.rank else None for (spec,) in parts_of(dataset.element_spec)
    }
    if len(lengths) == 1 and None not in lengths:
        return lengths.pop()
    variant = dataset._variant_tensor
    return _declared_batch_size(dataset_in(variant._array)) if type(variant) is Tensor else None


def _declared_batch_size(stage: Dataset) -> int | None:
    if stage.recipe is None:
        return None
    if (name := stage.recipe.op.name).startswith(("Batch", "PaddedBatch")):
        return int(stage.recipe.arguments[1])
    sizes = set(map(_declared_batch_size, stage.inputs())) if name.startswith(_KEEP_BATCHES) else set()
    return sizes.pop() if len(sizes) == 1 else None


def _shared(batch: Any, size: int | None, replicas: int) -> PerReplica:
    """With a size, a full batch is shared evenly. Without, it is cut into equal runs, rounded up."""
    if size is None:
        run = (_row_count(batch) + (replicas - 1)) // replicas
        bounds = [run * k for k in range(replicas + 1)]
    else:
        bounds = [0, *accumulate(size // replicas + (k < size % replicas) for k in range(replicas))]
    return PerReplica([_rows(batch, start, stop) for start, stop in pairwise(bounds)])


def _row_count(batch: Any) -> Any:
    if batch.shape.rank and batch.shape.length(0) is not None:
        return batch.shape.length(0)
    if isinstance(batch, RaggedTensor):
        return batch.nrows(dtypes.int64)
    return (
        batch.dense_shape if isinstance(batch, SparseTensor) else raw.Shape(batch, out_type=dtypes.int64)
    )[0]


def _rows(batch: Any, start: Any, stop: Any) -> Any:
    if not isinstance(batch, SparseTensor):
        return batch[start:stop]
    rest = batch.dense_shape[1:]
    corner = raw.ConcatV2([[start], raw.ZerosLike(rest)], 0)
    return sparse.slice(batch, corner, raw.ConcatV2([[stop - start], rest], 0))


def _dealt(windows: Any, replicas: int) -> Any:
    elements = iter(DatasetV2.zip(windows))
    first = elements.get_next()

    def nothing() -> Any:
        return map_parts(lambda x: raw.ZerosLike(x) if x.shape.rank == 0 else _rows(x, 0, 0), first)

    others = [elements.get_next_as_optional() for _ in range(replicas - 1)]
    dealt = [cond(other.has_value(), other.get_value, nothing) for other in others]
    return map_parts(lambda *parts: PerReplica(parts), first, *dealt)
