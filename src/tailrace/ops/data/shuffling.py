"""Random orders and random numbers, drawn from TensorFlow's streams so that a seed gives the same ones."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from tailrace.core import shapes
from tailrace.core.caches import cached_property
from tailrace.core.cancellation import check_cancelled
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Effect, as_array
from tailrace.core.process.locks import new_lock
from tailrace.core.process.with_blocks import call_with
from tailrace.core.registry import declare
from tailrace.ops.common.shape_functions import scalar_shape
from tailrace.ops.data.cursors import (
    Block,
    BlockCursor,
    Cursor,
    Element,
    Following,
    State,
    bytes_in,
    detached,
    rows_of,
)
from tailrace.ops.data.datasets import INFINITE, NAMED, UNKNOWN, Dataset, check_positive, dataset_op
from tailrace.ops.random.philox import WORDS_PER_BLOCK, Philox, fresh

_SHUFFLE = "input_dataset: variant, buffer_size: int64, seed: int64, seed2: int64"
_FEWEST_WORDS, _MOST_WORDS = 64, 8192  # drawn at once
_MOST_ROWS_AT_ONCE, _MOST_BYTES_AT_ONCE = 1024, 1 << 20
# TensorFlow opens a shuffle's input only when it is read, so a pass that is never read takes no seeds there.
_is_under_a_shuffle = ContextVar("is_under_a_shuffle", default=False)


def _words(seeds: tuple[int, int], start: int, count: int) -> Array:
    blocks, offset = divmod(start, WORDS_PER_BLOCK)
    return Philox.of(seeds[0], 0, seeds[1]).skip(blocks).words(offset + count)[offset:]


class _Seeder:
    """Gives each pass over a dataset its seeds."""

    def __init__(self, seed: int, seed2: int, varies: bool) -> None:
        self.seeds = (seed, seed2) if seed or seed2 else tuple(fresh().words(4).view(np.int64).tolist())
        self._varies, self.passes, self._lock = varies, 0, new_lock()

    def draw(self) -> tuple[int, int]:
        with self._lock:
            number, self.passes = self.passes, self.passes + 1
        return tuple(_words(self.seeds, 2 * number, 2).tolist()) if self._varies else self.seeds


class _Stream(Cursor):
    """The 32-bit words of one pass. As a cursor it only saves and restores, and the later passes with it."""

    def __init__(self, seeder: _Seeder) -> None:
        self._seeder, self._drawn = seeder, 0
        if not _is_under_a_shuffle.get():
            self._seeds = seeder.draw()
        self._unread: list[int] = []  # last first

    @cached_property
    def _seeds(self) -> tuple[int, int]:
        return self._seeder.draw()

    def more(self, most: int = _MOST_WORDS) -> Array:
        """A short pass does not pay for many."""
        count = min(max(self._drawn * 2, _FEWEST_WORDS), _MOST_WORDS, most)
        self._drawn += count
        return _words(self._seeds, self._drawn - count, count)

    def word(self) -> int:
        if not self._unread:
            self._unread = self.more()[::-1].tolist()
        return self._unread.pop()

    def save(self) -> State:
        seeder, seeds = self._seeder, self._seeds
        return [
            self.kind,
            list(seeder.seeds),
            seeder.passes,
            list(seeds),
            self._drawn - len(self._unread),
        ]

    def restore(self, state: State) -> None:
        first_seeds, self._seeder.passes, seeds, self._drawn = self.opened(state)
        self._seeder.seeds, self._seeds = tuple(first_seeds), tuple(seeds)


def _declare_dummy(name: str) -> None:
    """The dataset that takes its handle keeps that state itself. The handle only names its op."""
    parts = {"compute": lambda: as_array(name), "shape": scalar_shape, "effect": Effect.READS}
    declare(name, "-> handle: resource", {}, **parts)


_declare_dummy("DummySeedGenerator")
_declare_dummy("DummyMemoryCache")


@dataset_op(
    f"{_SHUFFLE}, seed_generator: resource",
    name="ShuffleDatasetV3",
    is_stateful=True,
    reshuffle_each_iteration=True,
    **NAMED,
)
@dataset_op(_SHUFFLE, reshuffle_each_iteration=True, **NAMED)
class ShuffleDataset(Dataset):
    """Each step gives a random element of the buffer, and moves the buffer's first element to its place."""

    input_dataset: Dataset
    buffer_size: int
    seed: int
    seed2: int
    reshuffle_each_iteration: bool

    def __post_init__(self) -> None:
        if self.buffer_size != UNKNOWN:  # That asks for room for all.
            check_positive("buffer_size", self.buffer_size)
        self._seeder = _Seeder(self.seed, self.seed2, self.reshuffle_each_iteration)

    def _count(self) -> int:
        return self.input_dataset.cardinality

    def open(self) -> Cursor:
        source, stream = self.input_dataset, _Stream(self._seeder)
        capacity = 2**63 if self.buffer_size == UNKNOWN else self.buffer_size
        if gather := source.gatherer():
            return _Gathered(_ShuffledPositions(source.cardinality, capacity, stream), gather)
        if (input := call_with(_is_under_a_shuffle, True, source.open)).gives_blocks and all(
            map(shapes.is_known, source.declared_shapes)
        ):
            return _ShuffledBlocks(input, capacity, stream)
        return _Shuffle(input, capacity, stream)


class _Shuffle(Following):
    saved = ("stream", "buffer", "has_drained", "input")

    def __init__(self, input: Cursor, capacity: int, stream: _Stream) -> None:
        super().__init__(input)
        self._capacity, self.stream, self.has_drained = capacity, stream, False
        self.buffer = []

    @property
    def buffer(self) -> list[Any]:
        return self._elements[self._first :]

    @buffer.setter
    def buffer(self, elements: list[Any]) -> None:
        self._elements, self._first = elements, 0

    def next(self) -> Element | None:
        if self._first > _MOST_ROWS_AT_ONCE and 2 * self._first > len(self._elements):
            self.buffer = self.buffer
        elements, first = self._elements, self._first
        while not self.has_drained and (room := self._capacity - len(elements) + first) > 0:
            if room > 1:
                check_cancelled()
            if room > 1 and self.input.gives_blocks:
                found = self.input.block(min(room, _MOST_ROWS_AT_ONCE))
                elements += rows_of(found) if found else ()
            elif (found := self.input.next()) is not None:
                elements.append(detached(found))
            self.has_drained = found is None
        if first == len(elements):
            return None
        chosen = first + self.stream.word() % (len(elements) - first)
        element, elements[chosen], elements[first] = elements[chosen], elements[first], None
        self._first = first + 1
        return element


class _ShuffledBlocks(BlockCursor):
    """The same order, of elements of one shape. They lie in a table, and only row numbers move."""

    saved = ("stream", "buffer", "has_drained", "unread", "input")

    def __init__(self, input: Cursor, capacity: int, stream: _Stream) -> None:
        self.input, self._capacity, self.stream, self.has_drained = input, capacity, stream, False
        self._table: list[Array] = []
        self._rows: list[int] = []  # The buffer is those from `_first` on.
        self._free: list[int] = []
        self._first, self._at_once = 0, 1

    @property
    def buffer(self) -> Block:
        return [column[self._rows[self._first :]] for column in self._table]

    @buffer.setter
    def buffer(self, block: Block) -> None:
        if block and len(block[0]):
            self._add(block)

    def _add(self, block: Block) -> None:
        if not self._table:
            self._table = [np.empty((0, *x.shape[1:]), x.dtype) for x in block]
            row_bytes = max(bytes_in([x[:1] for x in block]), 1)
            self._at_once = max(min(_MOST_ROWS_AT_ONCE, _MOST_BYTES_AT_ONCE // row_bytes), 1)
        for column, x in zip(self._table, block, strict=True):
            if x.shape[1:] != column.shape[1:] or x.dtype != column.dtype:
                raise InvalidArgumentError(
                    f"the elements are declared to be alike, but one is {column.dtype}"
                    f"{shapes.show(column.shape[1:])} and another {x.dtype}{shapes.show(x.shape[1:])}"
                )
        if (count := len(block[0])) > len(self._free):
            length = len(self._table[0])
            longer = length + max(count - len(self._free), min(length // 4, self._capacity - length))
            for column in self._table:  # In place, which for a large table only maps more pages.
                column.resize((longer, *column.shape[1:]), refcheck=False)
            self._free += range(length, longer)
        rows = self._free[-count:]
        del self._free[-count:]
        places = np.array(rows)
        for column, x in zip(self._table, block, strict=True):
            column[places] = x
        self._rows += rows

    def refill(self) -> Block | None:
        rows, capacity = self._rows, self._capacity
        if 2 * self._first > len(rows):
            del rows[: self._first]
            self._first = 0
        if not self.has_drained and len(rows) - self._first < capacity:
            if (block := self.input.block(self._at_once)) is not None:
                self._add(block)
            self.has_drained = block is None
        first, end, word, chosen = self._first, len(rows), self.stream.word, []
        stop = min(end if self.has_drained else end - capacity + 1, first + self._at_once)
        if stop <= first:
            return None if self.has_drained else ()
        for at in range(first, stop):
            chosen.append(rows[place := at + word() % min(end - at, capacity)])
            rows[place] = rows[at]
        self._first, places = stop, np.array(chosen)
        self._free += chosen
        return [column.take(places, 0) for column in self._table]


class _ShuffledPositions(BlockCursor):
    """The same order, of the positions of elements that lie in memory."""

    saved = ("stream", "given", "buffer", "unread")

    def __init__(self, count: int, capacity: int, stream: _Stream) -> None:
        self._count, self._capacity, self.stream, self.given = count, capacity, stream, 0
        self._moved: dict[int, int] = {}  # What the buffer has at each place that has changed.

    @property
    def buffer(self) -> Array:
        return np.array(list(self._moved.items()), np.int64).reshape(-1, 2)

    @buffer.setter
    def buffer(self, pairs: Array) -> None:
        self._moved = dict(pairs.tolist())

    def refill(self) -> Block | None:
        if self.given >= self._count:
            return None
        words = self.stream.more(min(self._count - self.given, _MOST_WORDS))
        firsts = np.arange(self.given, self.given + len(words))
        places = firsts + words % np.minimum(self._count - firsts, min(self._capacity, self._count))
        moved, order = self._moved, []
        for first, place in enumerate(places.tolist(), self.given):
            displaced = moved.pop(first, first)
            if place == first:
                order.append(displaced)
            else:
                order.append(moved.get(place, place))
                moved[place] = displaced
        self.given += len(order)
        return [np.array(order, np.int64)]


class _Gathered(Following):
    gives_blocks = True

    def __init__(self, positions: Cursor, gather: Callable[[Array], Block]) -> None:
        super().__init__(positions)
        self._gather = gather

    def next(self) -> Element | None:
        block = self.input.block(1)
        return block and [column[0, ...] for column in self._gather(block[0])]

    def block(self, most: int) -> Block | None:
        block = self.input.block(most)
        return block and self._gather(block[0])


@dataset_op(
    "seed: int64, seed2: int64, seed_generator: resource",
    name="RandomDatasetV2",
    is_stateful=True,
    rerandomize_each_iteration=False,
    **NAMED,
)
@dataset_op("seed: int64, seed2: int64", is_stateful=True, **NAMED)
class RandomDataset(Dataset):
    seed: int
    seed2: int
    rerandomize_each_iteration: bool = False

    def __post_init__(self) -> None:
        self._seeder = _Seeder(self.seed, self.seed2, self.rerandomize_each_iteration)

    def _count(self) -> int:
        return INFINITE

    def open(self) -> Cursor:
        return _Random(_Stream(self._seeder))


class _Random(BlockCursor):
    saved = ("stream", "unread")

    def __init__(self, stream: _Stream) -> None:
        self.stream = stream

    def refill(self) -> Block:
        return [self.stream.more().astype(np.int64)]
