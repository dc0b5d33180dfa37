"""Arrange the columns of parsed records as sparse, dense and ragged tensors.

Every parsing op is `parse` with some of its outputs left out. One record on its own is read as a
batch of one, and the batch axis is then dropped.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tailrace.core import shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.shapes import Dims, Shape
from tailrace.formats.examples import MISSING, Column, read_examples
from tailrace.ops.common import operands
from tailrace.ops.common.numpy_extras import splits_of, zeros
from tailrace.ops.text.string_arrays import items, quote, sparse_layout

_SMALL_LAYOUT = 512


@dataclass(frozen=True)
class Group:
    """The features to take from the records, or the feature lists."""

    sparse_count: int
    sparse_types: Sequence[DType]
    dense_types: Sequence[DType]
    dense_shapes: Sequence[Shape]
    ragged_types: Sequence[DType] = ()
    split_types: Sequence[DType] = ()

    def __post_init__(self) -> None:
        shapes.merge_dim(
            self.sparse_count, len(self.sparse_types), "the numbers of sparse features and types"
        )
        shapes.merge_dim(
            len(self.dense_types), len(self.dense_shapes), "the numbers of dense types and shapes"
        )
        shapes.merge_dim(
            len(self.ragged_types), len(self.split_types), "the numbers of ragged and split types"
        )
        for shape in self.dense_shapes:
            if shape is None or None in shape[1:]:
                raise InvalidArgumentError(
                    f"only a feature's first length may be unknown: {shapes.show(shape)}"
                )

    def check_fixed(self, dense_count: int) -> None:
        """What the ops for sequences also require."""
        shapes.merge_dim(dense_count, len(self.dense_types), "the numbers of dense features and types")
        for shape in self.dense_shapes:
            if not shapes.is_known(shape):
                raise InvalidArgumentError(f"a feature's shape must be known, but is {shapes.show(shape)}")

    def wanted(self, keys: Sequence[Sequence[bytes]]) -> list[tuple[bytes, DType]]:
        """Pair the sparse, dense and ragged keys with their types."""
        pairs: list[tuple[bytes, DType]] = []
        for names, types in zip(keys, (self.sparse_types, self.dense_types, self.ragged_types), strict=True):
            if names or types:
                shapes.merge_dim(len(names), len(types), "the numbers of keys and of their types")
                pairs += zip(names, types, strict=True)
        return pairs


def output_shapes(
    batch: Shape, sparse: int, dense: Sequence[Shape], ragged: int, steps: Dims = ()
) -> list[list[Shape]]:
    """Of the sparse indices, values and shapes, the dense values, and the ragged values and splits."""
    rank = None if batch is None else len(batch) + len(steps) + 1
    return [
        [(None, rank)] * sparse,
        [(None,)] * sparse,
        [(rank,)] * sparse,
        [shapes.concatenate(batch, steps, shape) for shape in dense],
        [(None,)] * ragged,
        [(operands.add(shapes.size(batch), 1),)] * ragged,
    ]


def parse(
    serialized: Array,
    features: Group,
    keys: Sequence[Sequence[bytes]],
    defaults: Sequence[Array],
    lists: Group | None = None,
    list_keys: Sequence[Sequence[bytes]] = (),
    optional_lists: Collection[bytes] = (),
) -> list[Sequence[Array]]:
    """The six kinds of output that `output_shapes` names, and with `lists` eight more for those."""
    shapes.with_rank_at_most(serialized.shape, 1, "serialized")
    wanted_lists = lists.wanted(list_keys) if lists else None
    columns = iter(read_examples(items(serialized), features.wanted(keys), wanted_lists))
    sparse = [_sparse(next(columns), serialized.ndim) for _ in keys[0]]
    dense = [
        _dense(next(columns), key, shape or (), default, serialized.shape)
        for key, shape, default in zip(keys[1], features.dense_shapes, defaults, strict=True)
    ]
    ragged = [_ragged(next(columns), dtype) for dtype in features.split_types]
    outputs = [*_transpose(sparse, 3), dense, *_transpose(ragged, 2)]
    if lists is None:
        return outputs
    sparse = [_sparse(next(columns), serialized.ndim) for _ in list_keys[0]]
    padded = [
        _dense_steps(next(columns), key, shape, key in optional_lists, serialized.shape)
        for key, shape in zip(list_keys[1], lists.dense_shapes, strict=True)
    ]
    ragged = [_ragged(next(columns), dtype) for dtype in lists.split_types]
    return [*outputs, *_transpose(sparse, 3), *_transpose(padded, 2), *_transpose(ragged, 3)]


def _transpose(rows: Sequence[Sequence[Array]], width: int) -> Iterable[Sequence[Array]]:
    return zip(*rows, strict=True) if rows else ((),) * width


def _sparse(column: Column, batched: int) -> tuple[Array, Array, Array]:
    values, counts, steps = column
    if len(values) + len(counts) > _SMALL_LAYOUT or (steps is not None and len(steps) > _SMALL_LAYOUT):
        indices, shape = _layout(counts, steps, batched)
        return indices, values, shape
    indices, shape = _small_layout(counts.tobytes(), None if steps is None else steps.tobytes(), batched)
    return indices.copy(), values, shape.copy()


def _layout(counts: Array, steps: Array | None, batched: int) -> tuple[Array, Array]:
    """The indices and the shape of a sparse feature."""
    indices, shape = sparse_layout(np.maximum(counts, 0))
    if steps is not None:
        outer, outer_shape = sparse_layout(np.maximum(steps, 0))
        indices = np.concatenate([outer.take(indices[:, 0], 0), indices[:, 1:]], 1)
        shape = np.concatenate([outer_shape, shape[1:]])
    return (indices, shape) if batched else (indices[:, 1:].copy(), shape[1:])


@lru_cache(256)
def _small_layout(counts: bytes, steps: bytes | None, batched: int) -> tuple[Array, Array]:
    """Most features have as many values as their neighbours, and as they had in the last request."""
    per_record = None if steps is None else np.frombuffer(steps, np.int64)
    return _layout(np.frombuffer(counts, np.int64), per_record, batched)


def _ragged(column: Column, dtype: DType) -> tuple[Array, ...]:
    levels = [column.counts] if column.steps is None else [column.steps, column.counts]
    return column.values, *(splits_of(np.maximum(counts, 0), dtype.numpy) for counts in levels)


def _refuse_counts(key: bytes, counts: Array, wrong: Array, rule: str, place: str = "record") -> None:
    if wrong.any():
        at = wrong.argmax()
        raise InvalidArgumentError(
            f"feature {quote(key)} must have {rule} values, but has {max(counts[at], 0)} in {place} {at}"
        )


def _pad(rows: Array, counts: Array, filled: Any) -> Array:
    """Put each record's rows at the start of its place in an array that is full of padding."""
    filled[np.arange(filled.shape[1]) < counts[:, None]] = rows
    return filled


def _dense(column: Column, key: bytes, shape: Any, default: Array, batch: tuple[int, ...]) -> Array:
    values, counts, _ = column
    if shape and shape[0] is None:
        return _dense_varying(column, key, shape[1:], default, batch)
    if default.size and default.shape != shape:
        shapes.merge(default.shape, shape, f"the shapes of feature {quote(key)} and of its default")
    size = math.prod(shape)
    if counts.item() == size if len(counts) == 1 else (counts == size).all():
        return values.reshape(batch + shape)
    missing = counts == MISSING
    _refuse_counts(key, counts, (counts != size) & ~missing, str(size))
    if not default.size:
        raise InvalidArgumentError(
            f"record {missing.argmax()} lacks feature {quote(key)}, which has no default",
            fix="add the feature to the record",
        )
    result = np.full((len(counts), *shape), default, values.dtype)
    result[~missing] = values.reshape(-1, *shape)
    return result.reshape(batch + shape)


def _dense_varying(
    column: Column, key: bytes, inner: tuple[int, ...], padding: Array, batch: tuple[int, ...]
) -> Array:
    if padding.size != 1:
        raise InvalidArgumentError(
            f"feature {quote(key)} varies in length, so its default must be one value to pad with, "
            f"but has shape {shapes.show(padding.shape)}"
        )
    size, counts = math.prod(inner), np.maximum(column.counts, 0)
    _refuse_counts(key, counts, (counts % size if size else counts) != 0, f"a multiple of {size}")
    filled = np.full((len(counts), counts.max(initial=0)), padding.reshape(()), padding.dtype)
    return _pad(column.values, counts, filled).reshape(*batch, filled.shape[1] // max(size, 1), *inner)


def _dense_steps(
    column: Any, key: bytes, shape: Any, optional: bool, batch: tuple[int, ...]
) -> tuple[Array, Array]:
    values, counts, steps = column
    if not optional and (missing := steps == MISSING).any():
        raise InvalidArgumentError(
            f"record {missing.argmax()} lacks feature list {quote(key)}",
            fix="add it to the record, or parse it with allow_missing=True",
        )
    size, steps = math.prod(shape), np.maximum(steps, 0)
    _refuse_counts(key, counts, np.maximum(counts, 0) != size, str(size), "step")
    longest = steps.max(initial=0)
    if len(counts) != len(steps) * longest:
        values = _pad(
            values.reshape(len(counts), size), steps, zeros((len(steps), longest, size), values.dtype)
        )
    return values.reshape(*batch, longest, *shape), steps.reshape(batch)
