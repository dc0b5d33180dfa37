"""Stages that take their elements from several datasets in turn."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from tailrace.core import dtypes
from tailrace.core.attrs import Attr
from tailrace.core.cancellation import check_cancelled
from tailrace.core.dtypes import Array
from tailrace.core.errors import CancelledError, InvalidArgumentError, OpError
from tailrace.core.process import determinism
from tailrace.core.process.thread_limit import thread_count
from tailrace.ops.data.cursors import Cursor, Element, Following, State
from tailrace.ops.data.datasets import (
    AUTOTUNE,
    CAPTURES,
    FUNCTION,
    INFINITE,
    NAMED,
    TYPED,
    UNKNOWN,
    Body,
    Dataset,
    check_positive,
    dataset_op,
    only_dataset,
    only_scalar,
)
from tailrace.ops.data.mapping import CALLING
from tailrace.ops.data.read_ahead import Pace, ReadAhead, restored_outcome, saved_outcome, threads_for
from tailrace.ops.data.sequences import Several

_ATTRS = {"f": FUNCTION, "Targuments": CAPTURES, **NAMED}
_CYCLING = f"{CALLING}, cycle_length: int64, block_length: int64"
_BUFFERS = "buffer_output_elements: int64, prefetch_input_elements: int64"
_LONGEST_CYCLE = 1 << 20


@dataset_op(
    f"{_CYCLING}, {_BUFFERS}, num_parallel_calls: int64",
    name="ParallelInterleaveDatasetV4",
    **_ATTRS,
    deterministic="default",
)
@dataset_op(
    f"{_CYCLING}, num_parallel_calls: int64",
    name="ParallelInterleaveDatasetV3",
    **_ATTRS,
    deterministic="default",
)
@dataset_op(
    f"{_CYCLING}, num_parallel_calls: int64", name="ParallelInterleaveDatasetV2", **_ATTRS, sloppy=False
)
@dataset_op(CALLING, name="FlatMapDataset", **_ATTRS)
@dataset_op(_CYCLING, **_ATTRS)
class InterleaveDataset(Dataset):
    input_dataset: Dataset
    other_arguments: list[Array]
    f: Body
    cycle_length: int = 1
    block_length: int = 1
    num_parallel_calls: int = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        calls = self.num_parallel_calls
        check_positive("cycle_length", self.cycle_length, or_autotune=True)
        check_positive("block_length", self.block_length)
        if calls is not None:
            check_positive("num_parallel_calls", calls, or_autotune=True)
        if self.cycle_length == AUTOTUNE:  # As in TensorFlow, the order then depends on the machine.
            cores = thread_count()
            self.cycle_length = cores if calls is None else -(-cores // 3) if calls < 0 else min(calls, cores)
        elif (calls or 0) > self.cycle_length:
            raise InvalidArgumentError(
                f"num_parallel_calls is {calls}, but cycle_length only {self.cycle_length}"
            )
        if self.cycle_length > _LONGEST_CYCLE:
            raise InvalidArgumentError(f"cycle_length is {self.cycle_length}; the limit is {_LONGEST_CYCLE}")

    def open(self) -> Cursor:
        call, calls = self.f.over(self.other_arguments), self.num_parallel_calls
        pace = None if calls is None else Pace(0 if determinism.is_enabled else threads_for(calls))

        def open_inner(element: Element) -> Cursor:
            cursor = only_dataset(call(element), "the function").open()
            return ReadAhead(cursor, pace, 2 * self.block_length) if pace else cursor

        return _Interleave(self.input_dataset.open(), open_inner, self.cycle_length, self.block_length, pace)


class _Inner(NamedTuple):
    element: Element  # from which its dataset can be made again
    cursor: Cursor


class _Interleave(Following):
    saved = ("turn", "given", "has_drained", "input")

    def __init__(
        self, input: Cursor, open: Callable[[Element], Cursor], cycle: int, block: int, pace: Pace | None
    ) -> None:
        super().__init__(input)
        self._open, self._block_length, self._pace = open, block, pace
        self._cycle: list[_Inner | None] = [None] * cycle
        self._upcoming: deque[_Inner | OpError] = deque()  # opened early, so that threads can begin them
        self.turn = self.given = 0
        self.has_drained = False

    def next(self) -> Element | None:
        cycle = self._cycle
        while True:
            if (inner := cycle[self.turn]) is None:
                check_cancelled()
                inner = cycle[self.turn] = self._following()
                if inner is None and not any(cycle):
                    return None
            if inner is not None:
                if (element := inner.cursor.next()) is not None:
                    self.given += 1
                    if self.given >= self._block_length:
                        self.turn, self.given = (self.turn + 1) % len(cycle), 0
                    return element
                cycle[self.turn] = None
            self.turn, self.given = (self.turn + 1) % len(cycle), 0

    def _opened(self) -> _Inner | None:
        element = None if self.has_drained else self.input.next()
        self.has_drained = element is None
        return None if element is None else _Inner(element, self._open(element))

    def _following(self) -> _Inner | None:
        if self._pace and self._pace.lease > 0:
            self._open_ahead()
        if not self._upcoming:
            return self._opened()
        if isinstance(inner := self._upcoming.popleft(), OpError):
            raise inner
        return inner

    def _open_ahead(self) -> None:
        while len(self._upcoming) < len(self._cycle) and not self.has_drained:
            try:
                if inner := self._opened():
                    self._upcoming.append(inner)
            except CancelledError:
                raise
            except OpError as error:
                self._upcoming.append(error)
        for waiting in (*self._cycle, *self._upcoming):
            if isinstance(waiting, _Inner) and isinstance(waiting.cursor, ReadAhead):
                waiting.cursor.start()

    def save(self) -> State:
        def saved(inner: _Inner | OpError | None) -> State | None:
            if isinstance(inner, _Inner):
                return [saved_outcome(inner.element), inner.cursor.save()]
            return None if inner is None else [saved_outcome(inner), None]

        return [*super().save(), [saved(x) for x in (*self._cycle, *self._upcoming)]]

    def restore(self, state: State) -> None:
        def restored(outcome: State, position: State) -> _Inner | OpError:
            if isinstance(element := restored_outcome(outcome), OpError):
                return element
            (cursor := self._open(element)).restore(position)
            return _Inner(element, cursor)

        super().restore(state)
        inners: list[Any] = [x and restored(*x) for x in state[-1]]
        length = len(self._cycle)
        self._cycle[:] = inners[:length]
        self._upcoming.extend(inners[length:])


@dataset_op(
    "selector_input_dataset: variant, data_input_datasets: N*variant",
    **TYPED,
    N=Attr("int", minimum=1),
    stop_on_empty_dataset=False,
)
class DirectedInterleaveDataset(Dataset):
    selector_input_dataset: Dataset
    data_input_datasets: list[Dataset]
    stop_on_empty_dataset: bool

    def _count(self) -> int:
        return INFINITE if any(x.cardinality == INFINITE for x in self.data_input_datasets) else UNKNOWN

    def open(self) -> Cursor:
        selector = self.selector_input_dataset.open()
        return _Directed(selector, [x.open() for x in self.data_input_datasets], self.stop_on_empty_dataset)


class _Directed(Several):
    saved = ("has_more", "selector")

    def __init__(self, selector: Cursor, inputs: list[Cursor], stops_on_empty: bool) -> None:
        super().__init__(inputs)
        self.selector, self._stops_on_empty, self.has_more = selector, stops_on_empty, [True] * len(inputs)

    def next(self) -> Element | None:
        goes_on = all if self._stops_on_empty else any
        while goes_on(self.has_more) and (choice := self.selector.next()) is not None:
            number = only_scalar(choice, dtypes.int64, "the dataset of choices")
            if not 0 <= number < len(self.inputs):
                raise InvalidArgumentError(
                    f"the choice is {number}, but there are {len(self.inputs)} datasets"
                )
            if self.has_more[number] and (element := self.inputs[number].next()) is not None:
                return element
            self.has_more[number] = False
            check_cancelled()
        return None
