"""An endpoint's queue, and the two policies that say when its next batch starts and what that holds.

The scheduler's lock guards everything here.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, Protocol

from tailrace.core import shapes
from tailrace.core.errors import InvalidArgumentError, OpError, ResourceExhaustedError
from tailrace.serving.scheduling.batches import count_bytes, count_rows, most_rows_in_a_call
from tailrace.serving.servables.endpoint import Endpoint
from tailrace.serving.servables.inference import Call
from tailrace.serving.settings import Batching

SHORT_SECONDS = 0.001  # Handing such a call to another thread would add much to its cost.
_LONGEST_MERGED_SECONDS = 0.04  # A longer batch gains little, and all in it wait for its end.
_SPARE_THREADS = 4  # of an endpoint, for when its calls are stuck
_SECONDS_OF_PATIENCE, _TIMES_ITS_OWN_LENGTH = 0.25, 8
_GAIN_WORTH_THE_POOL, _SECONDS_WORTH_THE_POOL = 1.5, 0.0002


class Loop(Protocol):
    """An event loop, such as asyncio's."""

    def call_soon(self, callback: Callable[..., object], /, *arguments: Any) -> object: ...

    def call_soon_threadsafe(self, callback: Callable[..., object], /, *arguments: Any) -> object: ...


Done = Callable[[Any, OpError | None], object]  # It takes the result, or else the error.


class Request:
    __slots__ = ("arrived", "call", "deadline", "done", "kind", "loop", "rows", "size", "withdraw")

    def __init__(
        self,
        call: Call[Any],
        loop: Loop,
        done: Done,
        arrived: float,
        deadline: float,
        withdraw: Callable[["Request"], None],
    ) -> None:
        self.call, self.loop, self.withdraw = call, loop, withdraw
        self.done: Done | None = done  # None once it has been answered.
        self.arrived, self.deadline = arrived, deadline
        self.rows, self.size = count_rows(call.arguments), count_bytes(call.arguments)
        self.kind: Hashable = (
            None  # Those of a kind may be merged. False keeps it alone, and None is unknown.
        )

    def abandon(self) -> None:
        """Its client has gone. Unless it has been answered, it is answered with CancelledError."""
        self.withdraw(self)


class Batch:
    """Requests that share a call. It is that call's Cancellable."""

    __slots__ = ("expected", "is_alone", "is_cancelled", "lane", "part_at", "requests", "size", "started")

    def __init__(self, lane: "Lane", requests: list[Request], size: int, expected: float) -> None:
        self.lane, self.requests, self.size, self.expected = lane, requests, size, expected
        self.is_alone = False  # It computes on one core, and leaves the pool's threads asleep.
        self.is_cancelled = False
        self.started, self.part_at = 0.0, math.inf  # If it is still running then, each request runs alone.


class Load:
    """What the lanes of one servable have between them."""

    __slots__ = ("lanes", "running", "waiting")

    def __init__(self) -> None:
        self.lanes = self.waiting = self.running = 0


class Lane:
    """It exists only while it has requests, so that it never keeps a servable alive."""

    __slots__ = ("endpoint", "first_deadline", "load", "rows", "running", "servable", "waiting")

    def __init__(self, endpoint: Endpoint, servable: object, load: Load) -> None:
        self.endpoint, self.servable, self.load = endpoint, servable, load
        self.waiting: dict[Request, None] = {}  # the oldest first
        self.running: list[Batch] = []
        self.rows = 0  # that are waiting
        self.first_deadline = math.inf  # None of those is due sooner.

    def add(self, request: Request) -> None:
        self.waiting[request] = None
        self.first_deadline = min(self.first_deadline, request.deadline)
        self.rows += request.rows
        self.load.waiting += 1

    def remove(self, request: Request) -> None:
        del self.waiting[request]
        self.rows -= request.rows
        self.load.waiting -= 1

    def put_first(self, requests: list[Request]) -> None:
        for request in requests:
            self.add(request)
        self.waiting = dict.fromkeys([*requests, *self.waiting])

    def requests(self) -> list[Request]:
        return [*self.waiting, *(request for batch in self.running for request in batch.requests)]

    @property
    def changes_state(self) -> bool:
        prepared = self.endpoint.prepared
        return prepared is None or prepared.changes_state


class Policy(ABC):
    def __init__(self, cores: int) -> None:
        self._cores, self._timeout = cores, 0.0

    def hurry(self) -> None:
        """No more requests will come, so no batch should wait for them."""
        self._timeout = 0.0

    @abstractmethod
    def refusal(self, lane: Lane, request: Request) -> OpError | None:
        """Why the request may not join the lane."""

    @abstractmethod
    def starts_at(self, lane: Lane, running: int, now: float) -> float:
        """When its next batch may start, if none of the `running` batches of all lanes ends before."""

    @abstractmethod
    def _kind(self, lane: Lane, request: Request) -> Hashable: ...

    @abstractmethod
    def _fits(self, lane: Lane, rows: int, size: int) -> bool: ...

    def next_batch(self, lane: Lane, now: float) -> Batch:
        """The oldest request, with those of its kind that fit. They stay in the lane."""
        others = iter(lane.waiting)
        requests = [first := next(others)]
        rows, size = first.rows, first.size
        if len(lane.waiting) > 1 and first.deadline > now and (kind := self._kind_of(lane, first)):
            for request in others:
                if self._kind_of(lane, request) == kind and request.deadline > now:
                    if not self._fits(lane, rows + request.rows, size + request.size):
                        break
                    requests.append(request)
                    rows, size = rows + request.rows, size + request.size
        # An empty array can have a huge length, so its size says nothing of the work.
        if not rows and not all(x.size for x in first.call.arguments):
            return Batch(lane, requests, 0, math.inf)
        return Batch(lane, requests, size or 1, lane.endpoint.timings.expected(size or 1))

    def _kind_of(self, lane: Lane, request: Request) -> Hashable:
        if request.kind is None and (prepared := lane.endpoint.prepared):
            request.kind = request.rows > 0 and not prepared.changes_state and self._kind(lane, request)
        return request.kind

    def prefers_one_core(self, batch: Batch) -> bool:
        """One call at a time has the pool. Calls side by side do better once they outnumber its gain."""
        if self._cores == 1:
            return False
        gain = batch.lane.endpoint.timings.gain_of_pool(batch.size) or 1
        if batch.expected <= SHORT_SECONDS:  # The pool's threads would spin for longer than they had helped.
            return gain < _GAIN_WORTH_THE_POOL or batch.expected * (gain - 1) < _SECONDS_WORTH_THE_POOL
        demand = len(batch.lane.running) + len(batch.lane.waiting)  # This batch is among them.
        return demand >= max(min(gain, self._cores), 2)


class WhenBusy(Policy):
    """The default. Nothing waits for a batch to fill, and only what is proved safe is merged.

    Every endpoint may always have a call running, so a slow one never holds up another.
    """

    def refusal(self, lane: Lane, request: Request) -> None:
        return None

    def starts_at(self, lane: Lane, running: int, now: float) -> float:
        most = self._cores + _SPARE_THREADS
        if len(lane.running) >= most or lane.load.running >= 2 * most:
            return math.inf
        if not lane.running:
            return now
        if not lane.endpoint.prepared:
            return now + _SECONDS_OF_PATIENCE
        # A call that has run much longer than the next would take no longer stands in its way.
        own = lane.endpoint.timings.expected(next(iter(lane.waiting)).size or 1)
        patience = max(_SECONDS_OF_PATIENCE, _TIMES_ITS_OWN_LENGTH * own if own < math.inf else 0)
        active = [batch for batch in lane.running if batch.started + patience > now]
        if len(active) < self._cores and not any(map(self._excludes_others, active)):
            return now
        return active[0].started + patience

    def _excludes_others(self, batch: Batch) -> bool:
        """It uses all the cores, or it is so quick that those who come meanwhile had better be merged."""
        endpoint = batch.lane.endpoint
        if batch.expected < SHORT_SECONDS:
            return True
        gain = endpoint.timings.gain_of_pool(batch.size)
        return not batch.is_alone and (gain is None or gain >= _GAIN_WORTH_THE_POOL)

    def _kind(self, lane: Lane, request: Request) -> Hashable:
        proved = lane.endpoint.prepared and lane.endpoint.prepared.row_shapes
        if not proved:
            return False
        kind: list[Hashable] = []
        for x, shape in zip(request.call.arguments, proved, strict=True):
            if shape[:1] != (None,) or not shapes.compatible(shape, x.shape):
                return False
            kind += x.dtype, x.shape[1:]
        return tuple(kind)

    def _fits(self, lane: Lane, rows: int, size: int) -> bool:
        return lane.endpoint.timings.expected(size) <= _LONGEST_MERGED_SECONDS


class AsConfigured(Policy):
    """TF Serving's batching. Its threads are shared by all endpoints, which take turns."""

    def __init__(self, cores: int, batching: Batching) -> None:
        super().__init__(cores)
        self._batching, self._most_rows = batching, most_rows_in_a_call(batching)
        self._threads = batching.num_batch_threads or cores
        self._timeout = batching.batch_timeout_micros / 1e6

    def refusal(self, lane: Lane, request: Request) -> OpError | None:
        if request.rows > (most := self._batching.max_batch_size):
            return InvalidArgumentError(
                f"Task size {request.rows} is larger than maximum input batch size {most}",
                fix="send fewer rows in each request, or raise max_batch_size",
            )
        room = self._batching.max_enqueued_batches * self._most_rows
        if lane.waiting and max(lane.rows, len(lane.waiting)) + max(request.rows, 1) > room:
            return ResourceExhaustedError(
                "The batch scheduling queue to which this task was submitted is full",
                fix="try again later, or raise max_enqueued_batches",
            )
        return None

    def starts_at(self, lane: Lane, running: int, now: float) -> float:
        if running >= self._threads:
            return math.inf
        first = next(iter(lane.waiting))
        if lane.rows >= self._most_rows or not self._kind_of(lane, first):
            return now
        return first.arrived + self._timeout

    def _kind(self, lane: Lane, request: Request) -> Hashable:
        pads = self._batching.pad_variable_length_inputs
        return tuple((x.dtype, x.ndim if pads else x.shape[1:]) for x in request.call.arguments)

    def _fits(self, lane: Lane, rows: int, size: int) -> bool:
        return rows <= self._most_rows
