"""Stages that stack elements into batches, and take batches apart."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, Attr
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import CancelledError, DataLossError, InvalidArgumentError, OpError
from tailrace.core.shapes import Shape
from tailrace.ops.data.cursors import (
    Block,
    BlockCursor,
    Cursor,
    Element,
    Following,
    joined,
    pull,
    pull_blocks,
    stacked,
)
from tailrace.ops.data.datasets import (
    INFINITE,
    NAMED,
    SHAPES,
    TYPED,
    UNKNOWN,
    Dataset,
    check_positive,
    dataset_op,
)
from tailrace.ops.data.mapping import MapDataset
from tailrace.ops.data.sources import check_sliceable
from tailrace.ops.sparse.serialization import SerializeSparse

_SIZED = "input_dataset: variant, batch_size: int64"
_PADDING = f"{_SIZED}, padded_shapes: N*int64, padding_values: Toutput_types"
_PADDED: dict[str, Any] = {
    "Toutput_types": ANY.list(minimum=1),
    "output_shapes": SHAPES,
    "N": Attr("int", minimum=1),
    "metadata": "",
}


@dataset_op(
    f"{_SIZED}, num_parallel_calls: int64, drop_remainder: bool",
    name="ParallelBatchDataset",
    parallel_copy=False,
    **NAMED,
    deterministic="default",
)
@dataset_op(f"{_SIZED}, drop_remainder: bool", name="BatchDatasetV2", parallel_copy=False, **NAMED)
@dataset_op(_SIZED, **NAMED)
class BatchDataset(Dataset):
    input_dataset: Dataset
    batch_size: int
    drop_remainder: bool = False
    num_parallel_calls: int = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        check_positive("batch_size", self.batch_size)

    def _count(self) -> int:
        if (count := self.input_dataset.cardinality) < 0:
            return count
        return count // self.batch_size if self.drop_remainder else -(-count // self.batch_size)

    def open(self) -> Cursor:
        source = self.input_dataset
        is_fused = self.num_parallel_calls is None and isinstance(source.skipping_no_ops(), MapDataset)
        return _Batch(source.open(), self.batch_size, self.drop_remainder, is_fused)


class _Batch(Following):
    def __init__(self, input: Cursor, size: int, drops_remainder: bool, fails_whole: bool) -> None:
        """An error loses the batch's earlier elements. After a map, TensorFlow loses its later ones too."""
        super().__init__(input)
        self._size, self._drops_remainder, self._fails_whole = size, drops_remainder, fails_whole

    def next(self) -> Element | None:
        input, parts, count = self.input, [], 0
        try:
            if input.gives_blocks:
                while count < self._size and (part := input.block(self._size - count)) is not None:
                    parts.append(part)
                    count += len(part[0])
            else:
                while count < self._size and (part := input.next()) is not None:
                    parts.append(part)
                    count += 1
        except OpError as error:
            if self._fails_whole and not isinstance(error, CancelledError):
                self._discard(self._size - count - 1)
            raise
        if not count or (count < self._size and self._drops_remainder):
            return None
        return joined(parts) if input.gives_blocks else stacked(parts)

    def _discard(self, count: int) -> None:
        for _ in range(count):
            try:
                if self.input.next() is None:
                    return
            except CancelledError:
                raise
            except OpError:
                pass


class _Combining(Following):
    """Batches that `combine` makes of lists of elements."""

    def __init__(self, dataset: BatchDataset, combine: Callable[[list[Element]], Element]) -> None:
        super().__init__(dataset.input_dataset.open())
        self._size, self._combine = dataset.batch_size, combine
        self._fewest = dataset.batch_size if dataset.drop_remainder else 1

    def next(self) -> Element | None:
        elements = pull(self.input, self._size)
        return self._combine(elements) if len(elements) >= self._fewest else None


@dataset_op(f"{_PADDING}, drop_remainder: bool", name="PaddedBatchDatasetV2", parallel_copy=False, **_PADDED)
@dataset_op(_PADDING, **_PADDED)
class PaddedBatchDataset(BatchDataset):
    padded_shapes: list[Array]
    padding_values: list[Array]

    def __post_init__(self) -> None:
        super().__post_init__()
        counts = len(self.padded_shapes), len(self.padding_values)
        shapes.merge_dim(*counts, "the numbers of padded shapes and of padding values")
        for shape, value in zip(self.padded_shapes, self.padding_values, strict=True):
            shapes.with_rank(shape.shape, 1, "a padded shape")
            shapes.with_rank(value.shape, 0, "a padding value")

    def open(self) -> Cursor:
        return _Combining(self, self._padded)

    def _padded(self, elements: list[Element]) -> Element:
        columns = zip(zip(*elements, strict=True), self.padded_shapes, self.padding_values, strict=True)
        return [_pad(parts, shape.tolist(), value) for parts, shape, value in columns]


def _longest(parts: Sequence[Array], declared: Sequence[int]) -> list[int]:
    """The declared lengths, with the longest of the parts' in the place of each -1."""
    for x in parts:
        shapes.with_rank(x.shape, len(declared), "an element of the batch")
        if any(0 <= limit < length for length, limit in zip(x.shape, declared, strict=True)):
            raise DataLossError(
                f"an element has the shape {shapes.show(x.shape)}, which does not fit in {list(declared)}"
            )
    return [max(x.shape[axis] for x in parts) if n < 0 else n for axis, n in enumerate(declared)]


def _pad(parts: Sequence[Array], declared: Sequence[int], value: Array) -> Array:
    if parts[0].dtype != value.dtype:
        raise InvalidArgumentError(f"a {parts[0].dtype} component cannot be padded with {value.dtype}")
    batch = np.full((len(parts), *_longest(parts, declared)), value, value.dtype)
    for row, x in enumerate(parts):
        batch[(slice(row, row + 1), *map(slice, x.shape))] = x
    return batch


@dataset_op(f"{_SIZED}, row_shape: int64", **TYPED)
class DenseToSparseBatchDataset(BatchDataset):
    row_shape: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        shapes.with_rank(self.row_shape.shape, 1, "row_shape")
        if (self.row_shape < -1).any():
            raise InvalidArgumentError(
                f"row_shape is {self.row_shape.tolist()}, but no length may be below -1"
            )

    def open(self) -> Cursor:
        return _Combining(self, self._sparse)

    def _sparse(self, elements: list[Element]) -> Element:
        parts = [x for (x,) in elements]
        shape = np.array([len(parts), *_longest(parts, self.row_shape.tolist())], np.int64)
        places = [np.indices((1, *x.shape), np.int64).reshape(len(shape), -1).T for x in parts]
        indices, values = np.concatenate(places), np.concatenate([x.ravel() for x in parts])
        indices[:, 0] = np.repeat(np.arange(len(parts)), [x.size for x in parts])
        dtype: DType = dtypes.from_numpy(values.dtype)
        return [SerializeSparse.compute(indices, values, shape, T=dtype, out_type=dtypes.variant)]


@dataset_op("input_dataset: variant", **NAMED)
class UnbatchDataset(Dataset):
    input_dataset: Dataset

    def _count(self) -> int:
        source = self.input_dataset
        count, declared = (
            source.cardinality,
            source.recipe.attrs.get("output_shapes") if source.recipe else (),
        )
        lengths = [shape[0] for shape in declared or () if shape and shape[0] is not None]
        if not lengths or count == UNKNOWN:
            return INFINITE if count == INFINITE else UNKNOWN
        return count if count == INFINITE else count * lengths[0]

    def open(self) -> Cursor:
        return _Unbatch(self.input_dataset.open())


class _Unbatch(BlockCursor):
    saved = ("unread", "input")

    def __init__(self, input: Cursor) -> None:
        self.input = input

    def refill(self) -> Block | None:
        if (batch := self.input.next()) is not None:
            check_sliceable(batch)
        return batch


@dataset_op("input_dataset: variant, batch_sizes: int64, drop_remainder: bool", **TYPED)
class RebatchDatasetV2(Dataset):
    input_dataset: Dataset
    batch_sizes: Array
    drop_remainder: bool
    output_types: tuple[DType, ...]
    output_shapes: tuple[Shape, ...]

    def __post_init__(self) -> None:
        if self.batch_sizes.ndim > 1 or not self.batch_sizes.any() or (self.batch_sizes < 0).any():
            raise InvalidArgumentError(
                f"the batch sizes are {self.batch_sizes.tolist()}, but must be a number or a list, with "
                "none negative and some positive"
            )

    def open(self) -> Cursor:
        return _Rebatch(self)


class _Rebatch(Following):
    saved = ("turn", "has_ended", "input")

    def __init__(self, dataset: RebatchDatasetV2) -> None:
        super().__init__(_Unbatch(dataset.input_dataset.open()))
        self._dataset, self._sizes = dataset, dataset.batch_sizes.ravel().tolist()
        self.turn, self.has_ended = 0, False

    def next(self) -> Element | None:
        if self.has_ended:
            return None
        size, self.turn = self._sizes[self.turn], (self.turn + 1) % len(self._sizes)
        if not size:
            declared = zip(self._dataset.output_shapes, self._dataset.output_types, strict=True)
            return [
                np.empty([0, *(n or 0 for n in (shape or ())[1:])], dtype.numpy) for shape, dtype in declared
            ]
        blocks = pull_blocks(self.input.block, size)
        self.has_ended = sum(len(block[0]) for block in blocks) < size
        return None if not blocks or (self.has_ended and self._dataset.drop_remainder) else joined(blocks)
