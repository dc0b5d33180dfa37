"""Stages that choose, repeat and join elements without computing any."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any

from tailrace.core import dtypes
from tailrace.core.attrs import Attr
from tailrace.core.cancellation import check_cancelled
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import CancelledError, FailedPreconditionError, InvalidArgumentError, OpError
from tailrace.ops.data.cursors import Block, Cursor, Element, Following, Selecting, State, joined, pull_blocks
from tailrace.ops.data.datasets import (
    INFINITE,
    NAMED,
    TYPED,
    UNKNOWN,
    Dataset,
    Transparent,
    check_positive,
    dataset_op,
)
from tailrace.ops.data.shuffling import ShuffleDataset
from tailrace.ops.data.sources import TensorDataset

_COUNTED = "input_dataset: variant, count: int64"
_MOST_SKIPPED_AT_ONCE = 1 << 16


def repeated_count(each: int, count: int) -> int:
    if 0 in (each, count):
        return 0
    return INFINITE if count < 0 else each if each < 0 else each * count


@dataset_op(
    "input_dataset: variant, buffer_size: int64, seed: int64, seed2: int64, count: int64",
    **NAMED,
    reshuffle_each_iteration=True,
)
class ShuffleAndRepeatDataset(ShuffleDataset):
    count: int

    def _count(self) -> int:
        return repeated_count(self.input_dataset.cardinality, self.count)

    def open(self) -> Cursor:
        return _Repeat(super().open, self.count, opens_one_more=False)


@dataset_op(_COUNTED, **NAMED)
class RepeatDataset(Dataset):
    input_dataset: Dataset
    count: int

    def _count(self) -> int:
        return repeated_count(self.input_dataset.cardinality, self.count)

    def skipping_no_ops(self) -> Dataset:
        return self.input_dataset.skipping_no_ops() if self.count == 1 else self

    def open(self) -> Cursor:
        source = self.input_dataset
        if self.count == 1:
            return source.open()
        if isinstance(source, TensorDataset):
            return _Constant(source.components, self.count)
        is_fused = type(source.skipping_no_ops()) is ShuffleDataset
        return _Repeat(source.open, self.count, opens_one_more=not is_fused)


class _Constant(Cursor):
    saved = ("remaining",)

    def __init__(self, element: Element, count: int) -> None:
        self._element, self.remaining = element, max(count, -1)

    def next(self) -> Element | None:
        if not self.remaining:
            return None
        self.remaining -= self.remaining > 0
        return self._element


class _Repeat(Selecting):
    saved = ("remaining", "has_given", "input")

    def __init__(self, open: Callable[[], Cursor], count: int, opens_one_more: bool) -> None:
        """TensorFlow may open a pass after the last, and so use up the seeds of one more shuffle."""
        super().__init__(open() if count else _Constant((), 0))
        self._open, self._opens_one_more = open, opens_one_more
        self.remaining, self.has_given = max(count, -1), False

    def next(self) -> Element | None:
        while self.remaining:
            if (element := self.input.next()) is not None:
                self.has_given = True
                return element
            self._start_again()
        return None

    def block(self, most: int) -> Block | None:
        while self.remaining:
            if (block := self.input.block(most)) is not None:
                self.has_given = True
                return block
            self._start_again()
        return None

    def _start_again(self) -> None:
        check_cancelled()
        remaining = self.remaining - 1 if self.remaining > 0 else -self.has_given  # Nothing, forever, ends.
        if remaining or (self._opens_one_more and self.remaining > 0):
            self.input = self._open()
        self.remaining, self.has_given = remaining, False


@dataset_op(_COUNTED, **NAMED)
class TakeDataset(Dataset):
    input_dataset: Dataset
    count: int

    def _count(self) -> int:
        available = self.input_dataset.cardinality
        if available == UNKNOWN or self.count < 0:
            return available
        return self.count if available == INFINITE else min(available, self.count)

    def gatherer(self) -> Callable[[Array], Block] | None:
        return self.input_dataset.gatherer()

    def skipping_no_ops(self) -> Dataset:
        return self.input_dataset.skipping_no_ops() if self.count < 0 else self

    def open(self) -> Cursor:
        if not self.count:
            return _Constant((), 0)
        return self.input_dataset.open() if self.count < 0 else _Take(self.input_dataset.open(), self.count)


class _Take(Selecting):
    saved = ("remaining", "input")

    def __init__(self, input: Cursor, count: int) -> None:
        super().__init__(input)
        self.remaining = count

    def next(self) -> Element | None:
        if not self.remaining or (element := self.input.next()) is None:
            return None
        self.remaining -= 1
        return element

    def block(self, most: int) -> Block | None:
        if not self.remaining or (block := self.input.block(min(most, self.remaining))) is None:
            return None
        self.remaining -= len(block[0])
        return block


@dataset_op(_COUNTED, **NAMED)
class SkipDataset(Dataset):
    input_dataset: Dataset
    count: int

    def _count(self) -> int:
        if (available := self.input_dataset.cardinality) < 0:
            return available
        return 0 if self.count < 0 else max(available - self.count, 0)

    def gatherer(self) -> Callable[[Array], Block] | None:
        gather = self.input_dataset.gatherer()
        return gather and (lambda rows: gather(rows + self.count))

    def skipping_no_ops(self) -> Dataset:
        return self if self.count else self.input_dataset.skipping_no_ops()

    def open(self) -> Cursor:
        return _Constant((), 0) if self.count < 0 else Strided(self.input_dataset.open(), self.count, 1)


class Strided(Selecting):
    """Every so many elements, from some position on."""

    saved = ("to_skip", "input")

    def __init__(self, input: Cursor, first: int, stride: int) -> None:
        super().__init__(input)
        self.to_skip, self._stride = first, stride

    def _skip(self) -> None:
        while self.to_skip > 0:
            check_cancelled()
            if self.gives_blocks:
                block = self.input.block(min(self.to_skip, _MOST_SKIPPED_AT_ONCE))
                self.to_skip = 0 if block is None else self.to_skip - len(block[0])
            else:
                self.to_skip = 0 if self.input.next() is None else self.to_skip - 1

    def next(self) -> Element | None:
        if self.to_skip:
            self._skip()
        element = self.input.next()
        self.to_skip = self._stride - 1
        return element

    def block(self, most: int) -> Block | None:
        self._skip()
        if (block := self.input.block((most - 1) * self._stride + 1)) is None:
            return None
        self.to_skip = -len(block[0]) % self._stride
        return [column[:: self._stride] for column in block]


@dataset_op("input_dataset: variant, num_shards: int64, index: int64", require_non_empty=False, **NAMED)
class ShardDataset(Dataset):
    input_dataset: Dataset
    num_shards: int
    index: int
    require_non_empty: bool

    def __post_init__(self) -> None:
        check_positive("num_shards", self.num_shards)
        if not 0 <= self.index < self.num_shards:
            raise InvalidArgumentError(f"index is {self.index}, but must be in 0..{self.num_shards - 1}")
        if self.require_non_empty and not 0 < self.num_shards <= self.input_dataset.cardinality:
            raise InvalidArgumentError(f"the dataset is not known to fill {self.num_shards} shards")

    def _count(self) -> int:
        available = self.input_dataset.cardinality
        return available if available < 0 else len(range(self.index, available, self.num_shards))

    def gatherer(self) -> Callable[[Array], Block] | None:
        gather = self.input_dataset.gatherer()
        return gather and (lambda rows: gather(rows * self.num_shards + self.index))

    def skipping_no_ops(self) -> Dataset:
        return self.input_dataset.skipping_no_ops() if self.num_shards == 1 else self

    def open(self) -> Cursor:
        return Strided(self.input_dataset.open(), self.index, self.num_shards)


@dataset_op("input_dataset: variant, another_dataset: variant", **NAMED)
class ConcatenateDataset(Dataset):
    input_dataset: Dataset
    another_dataset: Dataset

    def _pieces(self) -> list[Dataset]:
        """Programs concatenate thousands in a loop, which would be too deep to recurse into."""
        pieces, waiting = [], [self.another_dataset, self.input_dataset]
        while waiting:
            if isinstance(piece := waiting.pop(), ConcatenateDataset):
                waiting += piece.another_dataset, piece.input_dataset
            else:
                pieces.append(piece)
        return pieces

    def _count(self) -> int:
        counts = [piece.cardinality for piece in self._pieces()]
        return INFINITE if INFINITE in counts else UNKNOWN if UNKNOWN in counts else sum(counts)

    def open(self) -> Cursor:
        return _Concatenation(self._pieces())


class _Concatenation(Following):
    def __init__(self, pieces: Sequence[Dataset]) -> None:
        super().__init__(pieces[0].open())
        self._pieces, self._number = pieces, 0

    def next(self) -> Element | None:
        while (element := self.input.next()) is None and self._number + 1 < len(self._pieces):
            self.input, self._number = self._pieces[self._number + 1].open(), self._number + 1
        return element

    def save(self) -> State:
        return [*super().save(), self._number]

    def restore(self, state: State) -> None:
        if number := self.opened(state)[-1]:
            self.input, self._number = self._pieces[number].open(), number
        super().restore(state)


@dataset_op("input_datasets: N*variant", **NAMED, N=Attr("int", minimum=1))
class ZipDataset(Dataset):
    input_datasets: list[Dataset]

    def _count(self) -> int:
        counts = [x.cardinality for x in self.input_datasets]
        return UNKNOWN if UNKNOWN in counts else min((n for n in counts if n != INFINITE), default=INFINITE)

    def gatherer(self) -> Callable[[Array], Block] | None:
        gatherers = [gather for x in self.input_datasets if (gather := x.gatherer())]
        if len(gatherers) < len(self.input_datasets):
            return None
        return lambda rows: [column for gather in gatherers for column in gather(rows)]

    def open(self) -> Cursor:
        inputs = [x.open() for x in self.input_datasets]
        gather = self.gatherer() if all(x.gives_blocks for x in inputs) else None
        return _Zip(inputs, self.cardinality if gather else None)


class Several(Cursor):
    """The base of a cursor that reads a list of others."""

    def __init__(self, inputs: Sequence[Cursor]) -> None:
        self.inputs = inputs

    def save(self) -> State:
        return [*super().save(), [x.save() for x in self.inputs]]

    def restore(self, state: State) -> None:
        super().restore(state)
        for input, position in zip(self.inputs, state[-1], strict=True):
            input.restore(position)


class _Zip(Several):
    saved = ("remaining",)

    def __init__(self, inputs: Sequence[Cursor], count: int | None) -> None:
        """`count` is given if all the inputs lie in memory, where none can fail or end early."""
        super().__init__(inputs)
        self.gives_blocks, self.remaining = count is not None, -1 if count is None else count

    def next(self) -> Element | None:
        if not self.remaining:
            return None
        components: list[Array] = []
        failure = None
        for input in self.inputs:  # All move on even if one fails, and so stay in step.
            try:
                if (element := input.next()) is None:
                    self.remaining = 0
                    break
                components += element
            except OpError as error:
                failure = failure or error
        if failure:
            raise failure
        if not self.remaining:
            return None
        self.remaining -= self.gives_blocks
        return components

    def block(self, most: int) -> Block | None:
        if not (count := min(most, self.remaining)):
            return None
        self.remaining -= count
        return [column for x in self.inputs for column in joined(pull_blocks(x.block, count))]


@dataset_op("input_dataset: variant", serialized_options=str, **NAMED)
class OptionsDataset(Transparent):
    input_dataset: Dataset
    serialized_options: str


def serialized_options(dataset: Dataset) -> bytes:
    """Messages that are written one after another are read as one, in which the later fields win."""
    parts = [x.serialized_options for x in dataset.stages() if isinstance(x, OptionsDataset)]
    return "".join(parts).encode(errors="surrogateescape")


@dataset_op("input_dataset: variant, cardinality: int64", **TYPED)
class AssertCardinalityDataset(Dataset):
    input_dataset: Dataset
    cardinality: int = field()

    def open(self) -> Cursor:
        return _Counted(self.input_dataset.open(), self.cardinality)


class _Counted(Following):
    saved = ("count", "input")

    def __init__(self, input: Cursor, expected: int) -> None:
        super().__init__(input)
        self._expected, self.count = expected, 0

    def next(self) -> Element | None:
        element = self.input.next()
        self.count += element is not None
        if self.count != self._expected if element is None else self.count > self._expected != INFINITE:
            expected = "endless" if self._expected == INFINITE else self._expected
            found = self.count if element is None else f"at least {self.count}"
            raise FailedPreconditionError(f"the dataset should have {expected} elements, but has {found}")
        return element


@dataset_op("input_dataset: variant", **TYPED, log_warning=False)
class IgnoreErrorsDataset(Dataset):
    drops_elements = True
    input_dataset: Dataset
    log_warning: bool

    def open(self) -> Cursor:
        return _IgnoreErrors(self.input_dataset.open(), self.log_warning)


class _IgnoreErrors(Selecting):
    def __init__(self, input: Cursor, warns: bool) -> None:
        super().__init__(input)
        self._warns = warns

    def _first_success(self, pull: Callable[..., Element | None], *arguments: int) -> Element | None:
        while True:
            try:
                return pull(*arguments)
            except CancelledError:
                raise
            except OpError as error:
                check_cancelled()
                if self._warns:
                    logging.getLogger("tailrace").warning("ignoring an error in a dataset: %s", error)

    def next(self) -> Element | None:
        return self._first_success(self.input.next)

    def block(self, most: int) -> Block | None:
        return self._first_success(self.input.block, most)


@dataset_op("input_dataset: variant", **NAMED)
class UniqueDataset(Dataset):
    drops_elements = True
    input_dataset: Dataset
    output_types: tuple[DType, ...]

    def __post_init__(self) -> None:
        if self.output_types not in [(dtypes.int32,), (dtypes.int64,), (dtypes.string,)]:
            raise InvalidArgumentError("unique needs elements of one int32, int64 or string tensor")

    def open(self) -> Cursor:
        return _Unique(self.input_dataset.open())


class _Unique(Following):
    saved = ("seen", "input")

    def __init__(self, input: Cursor) -> None:
        super().__init__(input)
        self._seen: set[tuple[Any, ...]] = set()

    @property
    def seen(self) -> State:
        return [list(map(list, key)) for key in self._seen]

    @seen.setter
    def seen(self, keys: State) -> None:
        self._seen = {tuple(map(tuple, key)) for key in keys}

    def next(self) -> Element | None:
        while (element := self.input.next()) is not None:
            if (key := (element[0].shape, tuple(element[0].ravel().tolist()))) not in self._seen:
                self._seen.add(key)
                break
            check_cancelled()
        return element
