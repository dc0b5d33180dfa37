"""An endpoint's queue, its requests and its batches.

The scheduler's lock guards everything here.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, Protocol

from tailrace.core.errors import OpError
from tailrace.serving.scheduling.batches import count_rows
from tailrace.serving.servables.endpoint import Endpoint, count_bytes
from tailrace.serving.servables.inference import Call
from tailrace.serving.settings import Batching

SHORT_SECONDS = 0.001  # Handing such a call to another thread would add much to its cost.
GAIN_WORTH_THE_POOL, _SECONDS_WORTH_THE_POOL = 1.5, 0.0002


class Loop(Protocol):
    """An event loop, such as asyncio's."""

    def call_soon(self, callback: Callable[..., object], /, *arguments: Any) -> object: ...

    def call_soon_threadsafe(self, callback: Callable[..., object], /, *arguments: Any) -> object: ...


Done = Callable[[Any, OpError | None], object]  # It takes the result, or else the error.


class Request:
    __slots__ = ("arrived", "batch_key", "call", "deadline", "done", "loop", "rows", "size", "withdraw")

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
        # Requests with equal keys may be merged. False keeps it alone, and None is not yet known.
        self.batch_key: Hashable = None

    def abandon(self) -> None:
        """Its client has gone. Unless it has been answered, it is answered with CancelledError."""
        self.withdraw(self)


class Batch:
    """Requests that share a call. It is that call's Cancellable."""

    __slots__ = ("expected", "is_cancelled", "is_serial", "queue", "requests", "size", "split_at", "started")

    def __init__(self, queue: "Queue", requests: list[Request], size: int, expected: float) -> None:
        self.queue, self.requests, self.size, self.expected = queue, requests, size, expected
        self.is_serial = False  # It computes on one core, and leaves the pool's threads asleep.
        self.is_cancelled = False
        self.started, self.split_at = 0.0, math.inf  # If it is still running then, each request runs alone.


class Totals:
    """Of all the queues of one servable."""

    __slots__ = ("queues", "running", "waiting")

    def __init__(self) -> None:
        self.queues = self.waiting = self.running = 0


class Queue(ABC):
    """It exists only while it has requests, so it keeps no servable alive. Each subclass is a policy."""

    batching: Batching | None = None

    def __init__(self, endpoint: Endpoint, servable: object, totals: Totals, cores: int) -> None:
        self.endpoint, self.servable, self.totals, self._cores = endpoint, servable, totals, cores
        self.waiting: dict[Request, None] = {}  # the oldest first
        self.running: list[Batch] = []
        self.rows = 0  # that are waiting
        self.first_deadline = math.inf  # None of those is due sooner.

    def add(self, request: Request) -> None:
        self.waiting[request] = None
        self.first_deadline = min(self.first_deadline, request.deadline)
        self.rows += request.rows
        self.totals.waiting += 1

    def remove(self, request: Request) -> None:
        del self.waiting[request]
        self.rows -= request.rows
        self.totals.waiting -= 1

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

    def flush(self) -> None:  # noqa: B027
        """No more requests will come, so no batch should wait for them."""

    @abstractmethod
    def refusal(self, request: Request) -> OpError | None:
        """Why the request may not join the queue."""

    @abstractmethod
    def starts_at(self, running: int, now: float) -> float:
        """When its next batch may start, if none ends before. `running` counts the configured batches."""

    @abstractmethod
    def _batch_key(self, request: Request) -> Hashable: ...

    @abstractmethod
    def _fits(self, rows: int, size: int) -> bool: ...

    def next_batch(self, now: float) -> Batch:
        """The oldest request, with those of its key that fit. They stay in the queue."""
        others = iter(self.waiting)
        requests = [first := next(others)]
        rows, size = first.rows, first.size
        if len(self.waiting) > 1 and first.deadline > now and (key := self._batch_key_of(first)):
            for request in others:
                if self._batch_key_of(request) == key and request.deadline > now:
                    if not self._fits(rows + request.rows, size + request.size):
                        break
                    requests.append(request)
                    rows, size = rows + request.rows, size + request.size
        # An empty array can have a huge length, so its size says nothing of the work.
        if not rows and not all(x.size for x in first.call.arguments):
            return Batch(self, requests, 0, math.inf)
        return Batch(self, requests, size or 1, self.endpoint.timings.expected(size or 1))

    def _batch_key_of(self, request: Request) -> Hashable:
        if request.batch_key is None and (prepared := self.endpoint.prepared):
            request.batch_key = request.rows > 0 and not prepared.changes_state and self._batch_key(request)
        return request.batch_key

    def prefers_one_core(self, batch: Batch) -> bool:
        """One call at a time has the pool. Calls side by side do better once they outnumber its gain."""
        if self._cores == 1:
            return False
        gain = self.endpoint.timings.gain_of_pool(batch.size) or 1
        if batch.expected <= SHORT_SECONDS:  # The pool's threads would spin for longer than they had helped.
            return gain < GAIN_WORTH_THE_POOL or batch.expected * (gain - 1) < _SECONDS_WORTH_THE_POOL
        demand = len(self.running) + len(self.waiting)  # This batch is among them.
        return demand >= max(min(gain, self._cores), 2)
