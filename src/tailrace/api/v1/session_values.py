"""Sparse and ragged tensors as the arrays that a session gives and is fed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

from tailrace.api.values.composite import RaggedTensor, SparseTensor, spec_of
from tailrace.core import nest
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.sparse_gradients import IndexedSlices


class SparseTensorValue(NamedTuple):
    indices: Any
    values: Any
    dense_shape: Any


class IndexedSlicesValue(NamedTuple):
    values: Any
    indices: Any
    dense_shape: Any


@dataclass(frozen=True, eq=False)
class RaggedTensorValue:
    values: Any  # An array, or another of these.
    row_splits: Array

    @property
    def flat_values(self) -> Array:
        return getattr(self.values, "flat_values", self.values)

    @property
    def nested_row_splits(self) -> tuple[Array, ...]:
        return self.row_splits, *getattr(self.values, "nested_row_splits", ())

    @property
    def ragged_rank(self) -> int:
        return len(self.nested_row_splits)

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def shape(self) -> tuple[int | None, ...]:
        return len(self.row_splits) - 1, None, *self.values.shape[1:]

    def to_list(self) -> list[Any]:
        items = self.values.to_list() if self.ragged_rank > 1 else self.values.tolist()
        return [items[start:stop] for start, stop in pairwise(self.row_splits)]


def value_of(composite: nest.Composite, parts: Sequence[Any]) -> Any:
    """What a fetch gives, from the arrays of its parts."""
    if isinstance(composite, RaggedTensor):
        return reduce(RaggedTensorValue, parts[:0:-1], parts[0])
    if isinstance(composite, SparseTensor):
        return SparseTensorValue(*parts)
    if isinstance(composite, IndexedSlices):
        return IndexedSlicesValue(*parts)
    return nest.flatten(composite)[1].fill(parts)


def fed_parts(key: Any, value: Any) -> list[tuple[Any, Any]]:
    """Each tensor of a key of `feed_dict`, with its value."""
    if not isinstance(key, nest.Composite | tuple):
        return [(key, value)]
    parts = nest.open_one_level(key)[0]
    if isinstance(key, RaggedTensor):
        value = spec_of(key).split(value)
    elif isinstance(value, nest.Composite):
        value = nest.open_one_level(value)[0]
    if not hasattr(value, "__len__") or len(value) != len(parts):
        cause = f"a {type(key).__name__} in feed_dict needs a value for each of its {len(parts)} parts"
        raise InvalidArgumentError(cause).also(ValueError, TypeError)
    pairs = zip(parts, value, strict=True)
    return [pair for part, entry in pairs if part is not None for pair in fed_parts(part, entry)]
