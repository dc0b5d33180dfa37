"""Make elements on other threads before they are wanted: prefetching, and the parallel forms of stages.

Handing an element from one thread to another costs tens of microseconds, and slows whoever wants the GIL.
So the consumer makes its elements itself, and times that. Only if they are slow does it grant threads a
*lease* to make some more. When that has run out it times a few again, and grants a longer lease, or none
if they are now quick. If threads have slowed the consumer, as when all need the GIL, they get a long rest.

The order never depends on any of this. No thread waits for the consumer: it returns to the pool when the
buffer is full, or when the cursor has been dropped. Nor does one read past an error of the input: only the
consumer knows whether the pass goes on, and one that reached the end would complete a cache with a gap in it.
"""

import atexit
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any

from tailrace.core.cancellation import check_cancelled, run_cancellably
from tailrace.core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    OpError,
    exception_type_from_error_code,
)
from tailrace.core.process.locks import Condition, after_fork_in_child, new_lock
from tailrace.core.process.thread_limit import run_alone, thread_count
from tailrace.core.process.threads import POOL
from tailrace.ops.data.cursors import Cursor, Element, State, bytes_in
from tailrace.ops.data.datasets import AUTOTUNE, NAMED, Dataset, Transparent, dataset_op

SECONDS_WORTH_A_THREAD = 250e-6  # for one element
_SMOOTHING = 1 / 8
_FIRST_LEASE, _FIRST_REST, _LONGEST_LEASE, _GROWTH = 16, 64, 4096, 4  # elements
_ELEMENTS_COMPARED, _TOLERANCE = 3, 1.2
_MOST_ELEMENTS, _MOST_BYTES = 16, 64 << 20  # in a buffer whose size is left to us
_MOST_THREADS = 256  # of one stage
_SECONDS_BETWEEN_CHECKS, _SECONDS_AT_EXIT = 0.05, 2.0

_working: dict[object, "_Buffer"] = {}  # by each thread's token


def threads_for(num_parallel_calls: int) -> int:
    return (
        max(thread_count(), 2) if num_parallel_calls == AUTOTUNE else min(num_parallel_calls, _MOST_THREADS)
    )


class Pace:
    """What threads may do for one stage. The cursors of an interleave share one."""

    is_exiting = False

    def __init__(self, most_threads: int) -> None:
        self.most_threads = most_threads
        self.threads: set[object] = set()
        self.queued: deque[weakref.ref[_Buffer]] = deque()  # for the next thread that is free
        self.lease = 0
        self.room = 1  # for elements like the last that was timed
        self._mean_seconds = 0.0
        self._next_lease, self._next_rest = _FIRST_LEASE, _FIRST_REST
        self._rest = 0  # So many more elements are made without threads.
        # Since the last lease was granted or ran out: when that was, and the number of elements.
        self._since, self._count, self._is_leased = 0.0, 0, False
        self._threaded_period = 0.0  # from one element to the next, with the consumer's own work

    def note(self, began: float, element: Element) -> None:
        """The consumer has just made this element itself."""
        seconds = perf_counter() - began
        self._mean_seconds += (seconds - self._mean_seconds) * _SMOOTHING
        if self._is_leased:
            if self.lease > 0:
                return
            self._threaded_period, self._rest = (began - self._since) / self._count, _ELEMENTS_COMPARED
            self._since, self._count, self._is_leased = began, 0, False
        if self._rest:
            self._rest, self._count = self._rest - 1, self._count + 1
        elif seconds < SECONDS_WORTH_A_THREAD:
            self._next_lease, self._threaded_period = _FIRST_LEASE, 0.0
        elif self._mean_seconds >= SECONDS_WORTH_A_THREAD:
            self._grant(began, element)

    def _grant(self, began: float, element: Element) -> None:
        if self._threaded_period * self._count > _TOLERANCE * (began - self._since):
            self._rest, self._next_rest = self._next_rest, min(_GROWTH * self._next_rest, _LONGEST_LEASE)
            self._next_lease, self._threaded_period = _FIRST_LEASE, 0.0
            return
        self.room = min(max(_MOST_BYTES // max(bytes_in(element), 1), 1), _MOST_ELEMENTS)
        self.lease, self._next_lease = self._next_lease, min(_GROWTH * self._next_lease, _LONGEST_LEASE)
        self._since, self._count, self._is_leased = perf_counter(), self.lease, True


class _Slot:
    """The place of one element in the order."""

    __slots__ = ("is_done", "outcome")

    def __init__(self, outcome: Element | BaseException | None = None, is_done: bool = False) -> None:
        self.outcome, self.is_done = outcome, is_done


class _Buffer:
    """All that the threads refer to. They do not keep its cursor alive, and stop once that is gone."""

    def __init__(self, owner: "ReadAhead", capacity: int) -> None:
        self._owner, self._capacity = weakref.ref(owner), capacity
        self._input, self._work, self._pace = owner.input, owner.work, owner.pace
        self.slots: deque[_Slot] = deque()
        self.threads: set[object] = set()
        self.has_failed = False  # The input has raised an error, and the consumer has not gone past it.
        self.is_queued = self.is_paused = self.was_forked = self._has_ended = False
        self._changed, self._pulling = Condition(), new_lock()

    @property
    def is_cancelled(self) -> bool:
        return self._owner() is None

    @property
    def is_in_use(self) -> bool:
        """Without the lock. Other threads set each of these before they clear the one before it."""
        return bool(self.is_queued or self.threads or self.slots)

    @property
    def capacity(self) -> int:
        if self._capacity != AUTOTUNE:
            return self._capacity
        return max(self._pace.room, self._pace.most_threads if self._work else 1)

    def _wants_more(self) -> bool:
        has_no_input = self._has_ended or self.has_failed
        is_stopped = has_no_input or self.is_paused or self.is_cancelled or Pace.is_exiting
        return self._pace.lease > 0 and len(self.slots) < self.capacity and not is_stopped

    def start(self) -> None:
        """Not before the buffer is half empty, so that a thread has several elements to make."""
        with self._changed:
            pace = self._pace
            if len(self.slots) - len(self.threads) > self.capacity // 2 or not self._wants_more():
                return
            most = min(pace.most_threads if self._work else 1, self.capacity)
            while len(self.threads) < most and len(pace.threads) < pace.most_threads:
                if not POOL.try_submit(run_alone, self._serve, token := object()):
                    return
                _working[token] = self
                self.threads.add(token)  # If Ctrl-C comes before this, the thread leaves at once.
                pace.threads.add(token)
            if pace.most_threads and not (self.threads or self.is_queued):
                self.is_queued = True
                pace.queued.append(weakref.ref(self))

    def _start_if_queued(self) -> bool:
        with self._changed:
            if self.is_queued:
                self.start()
                self.is_queued = False
            return bool(self.threads)

    def take(self) -> _Slot | None:
        """None if no thread is making the next element."""
        with self._changed:
            while not (self.slots and self.slots[0].is_done):
                if not self.threads:
                    self._check_whole()
                    self.is_queued = False  # The consumer is about to pull from the input itself.
                    return None
                self._wait()
            self._check_whole()
            slot = self.slots.popleft()
            self.start()
            return slot

    def settle(self, most_seconds: float = float("inf")) -> None:
        """Wait for the elements that have been begun."""
        deadline = perf_counter() + most_seconds
        with self._changed:
            try:
                self.is_paused, self.is_queued = True, False
                while self.threads and perf_counter() < deadline:
                    self._wait()
            finally:
                self.is_paused = False

    def _wait(self) -> None:
        self._changed.wait(_SECONDS_BETWEEN_CHECKS)
        check_cancelled()

    def _check_whole(self) -> None:
        if self.was_forked:
            raise FailedPreconditionError(
                "the process was forked while a thread was making this iterator's next element",
                fix="make a new iterator in the child",
            )

    def _serve(self, token: object) -> None:
        with self._changed:
            if token not in self.threads:
                self.forget(token)
                return
        while self._make_one(token):
            pass
        with suppress(IndexError):
            while not ((buffer := self._pace.queued.popleft()()) and buffer._start_if_queued()):
                pass

    def _make_one(self, token: object) -> bool:
        with self._pulling:
            with self._changed:
                if not self._wants_more():
                    self.forget(token)
                    self._changed.notify_all()
                    return False
                self.slots.append(slot := _Slot())
                self._pace.lease -= 1
            outcome = self._attempt(self._input.next)
            self._has_ended, self.has_failed = outcome is None, isinstance(outcome, BaseException)
        if self._work and outcome is not None and not isinstance(outcome, BaseException):
            outcome = self._attempt(self._work, outcome)
        with self._changed:
            slot.outcome, slot.is_done = outcome, True
            if slot is self.slots[0]:
                self._changed.notify_all()
        return True

    def _attempt(self, run: Callable[..., Element | None], *arguments: Any) -> Element | BaseException | None:
        try:
            return run_cancellably([self], run, *arguments)
        except BaseException as error:
            return error

    def forget(self, token: object) -> None:
        self.threads.discard(token)
        self._pace.threads.discard(token)
        _working.pop(token, None)


class ReadAhead(Cursor):
    """Its input's elements, or what `work` makes of each. One thread pulls at a time, and several work."""

    def __init__(
        self,
        input: Cursor,
        pace: Pace | None = None,
        capacity: int = AUTOTUNE,
        work: Callable[[Element], Element] | None = None,
    ) -> None:
        self.input, self.work, self.pace = input, work, pace or Pace(1)
        self._capacity = capacity
        self._buffer: _Buffer | None = None  # Most never need one.

    def _buffered(self) -> _Buffer:
        self._buffer = self._buffer or _Buffer(self, self._capacity)
        return self._buffer

    def start(self) -> None:
        """Begin before the first element is wanted, if such elements are known to be slow."""
        if self.pace.lease > 0:
            self._buffered().start()

    def next(self) -> Element | None:
        if (buffer := self._buffer) and buffer.is_in_use and (slot := buffer.take()):
            if isinstance(slot.outcome, BaseException):
                raise slot.outcome
            return slot.outcome
        if buffer:
            buffer.has_failed = False
        began = perf_counter()
        if (element := self.input.next()) is None:
            return None
        if self.work:
            element = self.work(element)
        self.pace.note(began, element)
        if self.pace.lease > 0:
            self._buffered().start()
        return element

    def save(self) -> State:
        (buffer := self._buffered()).settle()
        outcomes = [slot.outcome for slot in buffer.slots if slot.outcome is not None]
        return [self.kind, self.input.save(), list(map(saved_outcome, outcomes))]

    def restore(self, state: State) -> None:
        position, outcomes = self.opened(state)
        self.input.restore(position)
        self._buffered().slots.extend(_Slot(restored_outcome(x), is_done=True) for x in outcomes)


def saved_outcome(outcome: Element | BaseException) -> State:
    """Of an element that was made ahead of its turn, or the error that stands for it."""
    if isinstance(outcome, OpError):
        return [outcome.error_code, outcome.message]
    if isinstance(outcome, BaseException):
        raise outcome
    return [0, list(outcome)]


def restored_outcome(state: State) -> Element | OpError:
    code, content = state
    return exception_type_from_error_code(code)(content) if code else content


@dataset_op(
    "input_dataset: variant, buffer_size: int64",
    **NAMED,
    slack_period=0,
    legacy_autotune=True,
    buffer_size_min=0,
)
class PrefetchDataset(Transparent):
    input_dataset: Dataset
    buffer_size: int

    def __post_init__(self) -> None:
        if self.buffer_size < AUTOTUNE:
            raise InvalidArgumentError(
                f"buffer_size is {self.buffer_size}, but must be 0 or more, or AUTOTUNE"
            )

    def skipping_no_ops(self) -> Dataset:
        return self if self.buffer_size else self.input_dataset.skipping_no_ops()

    def open(self) -> Cursor:
        input = self.input_dataset.open()
        return ReadAhead(input, capacity=self.buffer_size) if self.buffer_size else input


@atexit.register
def _stop_threads() -> None:
    """Native code must not be running while Python frees it. A thread may be stuck in a generator, though."""
    Pace.is_exiting = True
    deadline = perf_counter() + _SECONDS_AT_EXIT
    for buffer in list(_working.values()):
        buffer.settle(deadline - perf_counter())


def _forget_lost_threads() -> None:
    for token, buffer in list(_working.items()):
        buffer.forget(token)
        buffer.was_forked |= not all(slot.is_done for slot in buffer.slots)


after_fork_in_child(_forget_lost_threads)
