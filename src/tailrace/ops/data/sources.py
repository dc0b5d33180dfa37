"""Datasets of values in memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.ops.data.cursors import Block, Cursor, Element
from tailrace.ops.data.datasets import INFINITE, NAMED, SHAPES, Dataset, dataset_op

_COMPONENTS: dict[str, Any] = {"Toutput_types": ANY.list(minimum=1), "output_shapes": SHAPES, "metadata": ""}
_ENDLESS = (2**63 - 1, -(2**63))  # A counter stops at these.


class Elements(Dataset):
    """Those of a list, as a window has."""

    def __init__(self, elements: Sequence[Element]) -> None:
        self.elements = tuple(elements)

    def _count(self) -> int:
        return len(self.elements)

    def ingredients(self) -> Sequence[object]:
        return self.elements

    def open(self) -> Cursor:
        return Listed(self.elements)


class Listed(Cursor):
    saved = ("position",)

    def __init__(self, elements: Sequence[Element]) -> None:
        self._elements, self.position = elements, 0

    def next(self) -> Element | None:
        if (position := self.position) >= len(self._elements):
            return None
        self.position = position + 1
        return self._elements[position]


@dataset_op("components: Toutput_types", is_stateful=True, **_COMPONENTS)
class TensorDataset(Dataset):
    components: list[Array]

    def _count(self) -> int:
        return 1

    def open(self) -> Cursor:
        return Listed([self.components])


@dataset_op("tensors: Tinput_types", is_stateful=True, Tinput_types=ANY.list(minimum=1), **NAMED)
class ListDataset(Dataset):
    tensors: list[Array]
    output_types: tuple[DType, ...]

    def __post_init__(self) -> None:
        if len(self.tensors) % len(self.output_types):
            raise InvalidArgumentError(
                f"{len(self.tensors)} tensors do not make elements of {len(self.output_types)} components"
            )

    def _count(self) -> int:
        return len(self.tensors) // len(self.output_types)

    def open(self) -> Cursor:
        width = len(self.output_types)
        return Listed([self.tensors[at : at + width] for at in range(0, len(self.tensors), width)])


def check_sliceable(components: Element) -> None:
    for x in components:
        shapes.with_rank_at_least(x.shape, 1, "a component that is sliced")
        shapes.merge_dim(len(components[0]), len(x), "the lengths of the components that are sliced")


@dataset_op(
    "components: Toutput_types", is_stateful=True, **_COMPONENTS, is_files=False, replicate_on_split=False
)
class TensorSliceDataset(Dataset):
    components: list[Array]

    def __post_init__(self) -> None:
        check_sliceable(self.components)

    def _count(self) -> int:
        return len(self.components[0])

    def gatherer(self) -> Callable[[Array], Block]:
        return lambda rows: [take_rows(column, rows) for column in self.components]

    def open(self) -> Cursor:
        return Slices(self.components)


def take_rows(column: Array, rows: Array) -> Array:
    """`take` is quicker, but would first copy the whole of a strided array."""
    return column.take(rows, 0) if column.flags.c_contiguous else column[rows]


class Slices(Cursor):
    gives_blocks = True
    saved = ("position",)

    def __init__(self, columns: Block) -> None:
        self._columns, self._length, self.position = columns, len(columns[0]), 0

    def next(self) -> Element | None:
        if (row := self.position) >= self._length:
            return None
        self.position = row + 1
        return [column[row, ...] for column in self._columns]

    def block(self, most: int) -> Block | None:
        if (start := self.position) >= self._length:
            return None
        self.position = stop = min(start + most, self._length)
        return [column[start:stop] for column in self._columns]


@dataset_op("start: int64, stop: int64, step: int64", is_stateful=True, **NAMED, replicate_on_split=False)
class RangeDataset(Dataset):
    start: int
    stop: int
    step: int
    output_types: tuple[DType, ...]

    def __post_init__(self) -> None:
        if not self.step:
            raise InvalidArgumentError("the step of a range must not be 0")
        if not ((dtype := self.output_types[0]).is_integer or dtype.is_floating or dtype is dtypes.bool_):
            raise InvalidArgumentError(f"a range cannot have the type {dtype}")
        self.length = max(-((self.start - self.stop) // self.step), 0)

    def _count(self) -> int:
        return INFINITE if self.stop == _ENDLESS[self.step < 0] else min(self.length, _ENDLESS[0])

    def at(self, positions: Array) -> Block:
        return [(positions * self.step + self.start).astype(self.output_types[0].numpy, copy=False)]

    def gatherer(self) -> Callable[[Array], Block] | None:
        return None if self.cardinality == INFINITE else self.at

    def open(self) -> Cursor:
        return _Range(self)


class _Range(Cursor):
    gives_blocks = True
    saved = ("position",)
    _MOST_AT_ONCE = 1 << 20

    def __init__(self, dataset: RangeDataset) -> None:
        self._dataset, self._type, self.position = dataset, dataset.output_types[0].numpy, 0

    def next(self) -> Element | None:
        dataset = self._dataset
        if (position := self.position) >= dataset.length:
            return None
        self.position = position + 1
        return [np.array(dataset.start + position * dataset.step, np.int64).astype(self._type, copy=False)]

    def block(self, most: int) -> Block | None:
        if (start := self.position) >= self._dataset.length:
            return None
        self.position = min(start + min(most, self._MOST_AT_ONCE), self._dataset.length)
        return self._dataset.at(np.arange(start, self.position, dtype=np.int64))
