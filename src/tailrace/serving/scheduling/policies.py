"""The two batching policies, which say when a queue's next batch starts and what it holds."""

import math
from collections.abc import Hashable

from tailrace.core import shapes
from tailrace.core.errors import InvalidArgumentError, OpError, ResourceExhaustedError
from tailrace.serving.scheduling.batches import most_rows_in_a_call
from tailrace.serving.scheduling.queues import (
    GAIN_WORTH_THE_POOL,
    SHORT_SECONDS,
    Batch,
    Queue,
    Request,
    Totals,
)
from tailrace.serving.servables.endpoint import Endpoint
from tailrace.serving.settings import Batching

_LONGEST_MERGED_SECONDS = 0.04  # A longer batch gains little, and all in it wait for its end.
_SPARE_THREADS = 4  # of an endpoint, for when its calls are stuck
_STRAGGLER_SECONDS, _TIMES_ITS_OWN_LENGTH = 0.25, 8


class OpportunisticQueue(Queue):
    """The default. Nothing waits for a batch to fill, and only what is proved safe is merged.

    Every endpoint may always have a call running, so a slow one never holds up another.
    """

    def refusal(self, request: Request) -> None:
        return None

    def starts_at(self, running: int, now: float) -> float:
        most = self._cores + _SPARE_THREADS
        if len(self.running) >= most or self.totals.running >= 2 * most:
            return math.inf
        if not self.running:
            return now
        if not self.endpoint.prepared:
            return now + _STRAGGLER_SECONDS
        # A call that has run much longer than the next would take no longer stands in its way.
        own = self.endpoint.timings.expected(next(iter(self.waiting)).size or 1)
        straggles_after = max(_STRAGGLER_SECONDS, _TIMES_ITS_OWN_LENGTH * own if own < math.inf else 0)
        active = [batch for batch in self.running if batch.started + straggles_after > now]
        if len(active) < self._cores and not any(map(self._excludes_others, active)):
            return now
        return active[0].started + straggles_after

    def _excludes_others(self, batch: Batch) -> bool:
        """It uses all the cores, or it is so quick that those who come meanwhile had better be merged."""
        if batch.expected < SHORT_SECONDS:
            return True
        gain = self.endpoint.timings.gain_of_pool(batch.size)
        return not batch.is_serial and (gain is None or gain >= GAIN_WORTH_THE_POOL)

    def _batch_key(self, request: Request) -> Hashable:
        proved = self.endpoint.prepared and self.endpoint.prepared.row_shapes
        if not proved:
            return False
        key: list[Hashable] = []
        for x, shape in zip(request.call.arguments, proved, strict=True):
            if shape[:1] != (None,) or not shapes.compatible(shape, x.shape):
                return False
            key += x.dtype, x.shape[1:]
        return tuple(key)

    def _fits(self, rows: int, size: int) -> bool:
        return self.endpoint.timings.expected(size) <= _LONGEST_MERGED_SECONDS


class ConfiguredQueue(Queue):
    """TF Serving's batching. Its threads are shared by all endpoints, in rotation."""

    batching: Batching

    def __init__(
        self, endpoint: Endpoint, servable: object, totals: Totals, cores: int, batching: Batching
    ) -> None:
        super().__init__(endpoint, servable, totals, cores)
        self.batching, self._most_rows = batching, most_rows_in_a_call(batching)
        self._threads = batching.num_batch_threads or cores
        self._timeout = batching.batch_timeout_micros / 1e6

    def flush(self) -> None:
        self._timeout = 0.0

    def refusal(self, request: Request) -> OpError | None:
        if request.rows > (most := self.batching.max_batch_size):
            return InvalidArgumentError(
                f"Task size {request.rows} is larger than maximum input batch size {most}",
                fix="send fewer rows in each request, or raise max_batch_size",
            )
        room = self.batching.max_enqueued_batches * self._most_rows
        if self.waiting and max(self.rows, len(self.waiting)) + max(request.rows, 1) > room:
            return ResourceExhaustedError(
                "The batch scheduling queue to which this task was submitted is full",
                fix="try again later, or raise max_enqueued_batches",
            )
        return None

    def starts_at(self, running: int, now: float) -> float:
        if running >= self._threads:
            return math.inf
        first = next(iter(self.waiting))
        if self.rows >= self._most_rows or not self._batch_key_of(first):
            return now
        return first.arrived + self._timeout

    def _batch_key(self, request: Request) -> Hashable:
        pads = self.batching.pad_variable_length_inputs
        return tuple((x.dtype, x.ndim if pads else x.shape[1:]) for x in request.call.arguments)

    def _fits(self, rows: int, size: int) -> bool:
        return rows <= self._most_rows
