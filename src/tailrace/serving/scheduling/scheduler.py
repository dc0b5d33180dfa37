"""Decides when and where each call runs, and refuses those that there is no room for.

Requests wait in their endpoint's queue until their event loop's iteration ends, so those that came together
can share a batch. A batch that is sure to be short then runs inline, on the loop. Any other gets a thread,
which goes on to the next batch when it is done. A timer thread wakes only when something may be due. Each
request is answered exactly once, by whoever takes its `done`.

If a merged call fails or overruns, its requests run again one by one. So a bad request never fails its
neighbours, and no request runs more than twice. The merged call's error is dropped, since it may quote any
client's data.
"""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from tailrace.core.cancellation import run_cancellably
from tailrace.core.dtypes import Array
from tailrace.core.errors import (
    CancelledError,
    DeadlineExceededError,
    OpError,
    ResourceExhaustedError,
)
from tailrace.core.process.locks import Condition, new_lock
from tailrace.core.process.thread_limit import run_alone, thread_count
from tailrace.core.process.threads import POOL
from tailrace.serving import metrics
from tailrace.serving.failures import as_op_error, overloaded, shutting_down
from tailrace.serving.scheduling.batches import run_together
from tailrace.serving.scheduling.policies import ConfiguredQueue, OpportunisticQueue
from tailrace.serving.scheduling.queues import SHORT_SECONDS, Batch, Done, Loop, Queue, Request, Totals
from tailrace.serving.servables.endpoint import Endpoint, count_bytes
from tailrace.serving.servables.inference import Call
from tailrace.serving.settings import Batching, Limits

_Outcome = tuple[Any, OpError | None]
_Answer = tuple[Loop, Done, Any, OpError | None]

_MOST_INLINE_SECONDS = 2 * SHORT_SECONDS  # that a loop may spend on calls in one iteration
# After a call on a loop fails or stalls, its endpoint keeps off the loop for so many times as long.
_BACKOFF_FACTOR, _STALL_SECONDS = 20, 0.05
# A merged call may hold a request that never ends. It is split after this long, and so many times its due.
_SECONDS_BEFORE_SPLITTING, _TIMES_EXPECTED = 1.0, 20
_SECONDS_BETWEEN_EXPIRIES = 0.002
_LONGEST_SLEEP = 3600.0  # A client may give a deadline that no lock could wait for.

_log = logging.getLogger("tailrace.serving")


class Scheduler:
    def __init__(self, limits: Limits, batching: Batching | None = None) -> None:
        """`batching` is for the servables that have none of their own."""
        self._limits, self._batching, self._cores = limits, batching, thread_count()
        self._lock = new_lock()
        self._alarm_changed, self._emptied = Condition(self._lock), Condition(self._lock)
        self._queues: dict[Endpoint, Queue] = {}  # The one that was served last comes last.
        self._totals: dict[object, Totals] = {}  # by servable
        self._due: set[Loop] = set()  # Each will look at the queues when its iteration ends.
        self._held = self._running = 0  # bytes, and the batches of configured queues
        self._most_charged = limits.most_charged
        self._alarm, self._is_watching, self._is_draining = math.inf, False, False

    def reserve(self, size: int) -> None:
        """Take room for a body before it is read. Raises ResourceExhaustedError if there is none."""
        with self._lock:
            if self._held + size > self._limits.held_bytes:
                raise self._lack_of_room(size)
            self._held += size

    def release(self, size: int) -> None:
        with self._lock:
            self._held -= size

    def submit(self, call: Call[Any], loop: Loop, done: Done, seconds: float | None = None) -> Request:
        """Call it on the loop's thread. `done` is called there once, later, unless this raises a refusal."""
        now = monotonic()
        deadline = now + (self._limits.seconds if seconds is None else seconds)
        request = Request(call, loop, done, now, deadline, self._withdraw)
        with self._lock:
            self._admit(request)
            if loop in self._due:
                return request
            self._due.add(loop)
        loop.call_soon(self._dispatch, loop)
        return request

    def drain(self, seconds: float) -> bool:
        """Refuse new requests, and wait for the others. False if some are left."""
        with self._lock:
            self._is_draining = True
            for queue in self._queues.values():
                queue.flush()
            self._start_threads()
            return self._emptied.wait_for(lambda: not self._queues, max(seconds, 0))

    def close(self) -> None:
        """Answer whatever is left with UnavailableError, and cancel its calls."""
        answers: list[_Answer] = []
        with self._lock:
            self._is_draining = True
            for queue in list(self._queues.values()):
                for request in queue.requests():
                    self._give_up(queue, request, shutting_down(), answers)
                for batch in queue.running:
                    batch.is_cancelled = True
            self._alarm = 0.0
            self._alarm_changed.notify()
        _deliver(answers)

    # Admission. From here on, a method needs the lock unless it takes it.

    def _admit(self, request: Request) -> None:
        call, limits = request.call, self._limits
        if self._is_draining:
            raise shutting_down()
        if request.deadline <= request.arrived:
            raise _late(request, "before it could be queued")
        if request.size > limits.tensor_bytes:
            raise _too_large("inputs", request.size, limits.tensor_bytes)
        if self._queues and self._held + request.size > limits.held_bytes:
            raise self._lack_of_room(request.size)
        queue = self._queues.get(call.endpoint) or self._new_queue(call)
        if self._refusal(queue, request):
            self._start_threads()  # Some may be waiting only for the end of this iteration.
            if refusals := [*filter(None, [self._refusal(queue, request)])]:
                raise refusals.pop()  # A local name would make a cycle, and so keep the arguments.
        if call.endpoint not in self._queues:
            self._queues[call.endpoint], self._totals[call.servable] = queue, queue.totals
            queue.totals.queues += 1
        queue.add(request)
        self._held += min(request.size, self._most_charged)

    def _new_queue(self, call: Call[Any]) -> Queue:
        totals = self._totals.get(servable := call.servable) or Totals()
        if batching := servable.batching or self._batching:
            return ConfiguredQueue(call.endpoint, servable, totals, self._cores, batching)
        return OpportunisticQueue(call.endpoint, servable, totals, self._cores)

    def _refusal(self, queue: Queue, request: Request) -> OpError | None:
        """Each servable has its own allowance, so a slow one cannot use up another's."""
        if queue.totals.waiting >= max(self._limits.waiting_requests, 1):
            return overloaded(f"{queue.totals.waiting} requests for this model are waiting")
        return queue.refusal(request)

    def _lack_of_room(self, size: int) -> OpError:
        return overloaded(
            f"requests hold {self._held} bytes, this one needs {size}, "
            f"and the limit is {self._limits.held_bytes}"
        )

    def _withdraw(self, request: Request) -> None:
        answers: list[_Answer] = []
        with self._lock:
            if request.done:
                queue = self._queues[request.call.endpoint]
                self._give_up(queue, request, CancelledError("the client has gone"), answers)
                for batch in queue.running:  # Half of an update would be worse than a wasted one.
                    batch.is_cancelled |= not (queue.changes_state or any(x.done for x in batch.requests))
        _deliver(answers)

    def _give_up(self, queue: Queue, request: Request, error: OpError, answers: list[_Answer]) -> None:
        """If it is running, its bytes are held until that ends."""
        if request.done:
            answers.append((request.loop, request.done, None, error))
            request.done = None
        if request in queue.waiting:
            queue.remove(request)
            self._held -= min(request.size, self._most_charged)
            self._forget_if_empty(queue)

    def _forget_if_empty(self, queue: Queue) -> None:
        if not (queue.waiting or queue.running):
            del self._queues[queue.endpoint]
            queue.totals.queues -= 1
            if not queue.totals.queues:
                del self._totals[queue.servable]
            if self._is_draining:
                self._emptied.notify_all()

    # Starting and ending batches.

    def _next_batch(self, now: float) -> Batch | None:
        """Start one, if any may."""
        for queue in self._queues.values():
            if queue.waiting and queue.starts_at(self._running, now) <= now:
                break
        else:
            return None
        batch = queue.next_batch(now)
        for request in batch.requests:
            queue.remove(request)
        batch.started = now
        queue.running.append(batch)
        batch.is_serial = queue.prefers_one_core(batch)
        queue.totals.running += 1
        self._running += queue.batching is not None
        self._queues[queue.endpoint] = self._queues.pop(queue.endpoint)
        return batch

    def _start_threads(self) -> None:
        """For all the batches that may start now."""
        while batch := self._next_batch(monotonic()):
            self._hand_over(batch)
        for queue in self._queues.values():
            if queue.waiting:
                self._wake_by(queue.starts_at(self._running, monotonic()))
                self._wake_by(queue.first_deadline)

    def _hand_over(self, batch: Batch) -> None:
        self._plan_for_thread(batch)
        if not POOL.try_submit(self._work, [batch]):
            error = partial(ResourceExhaustedError, "the server cannot start a thread", fix="try again later")
            _deliver(self._end(batch, [(None, error()) for _ in batch.requests]))

    def _plan_for_thread(self, batch: Batch) -> None:
        deadlines = [request.deadline for request in batch.requests]
        if len(deadlines) > 1:
            usual = _TIMES_EXPECTED * batch.expected
            spare = (max(deadlines) - batch.started) / 2
            batch.split_at = batch.started + min(max(_SECONDS_BEFORE_SPLITTING, usual), spare)
        self._wake_by(min(batch.split_at, *deadlines))

    def _dispatch(self, loop: Loop) -> None:
        answers: list[_Answer] = []
        batch, outcomes, start = None, None, monotonic()
        while True:
            with self._lock:
                if batch:
                    answers += self._end(batch, outcomes)
                else:
                    self._due.discard(loop)
                while (batch := self._next_batch(now := monotonic())) and not _is_short(batch, now, start):
                    self._hand_over(batch)
                if not batch:
                    if self._queues:
                        self._start_threads()
                    break
            outcomes = run_alone(self._execute, batch) if batch.is_serial else self._execute(batch)
            seconds = monotonic() - now
            if not outcomes or outcomes[0][1] or seconds > _STALL_SECONDS:
                batch.queue.endpoint.timings.backoff_until = now + _BACKOFF_FACTOR * seconds
        _deliver(answers, loop)

    def _work(self, first: list[Batch]) -> None:
        """The pool holds its arguments to the end, so the batch comes in a list that can be emptied."""
        batch: Batch | None = first.pop()
        while batch:
            try:
                run = partial(run_alone, self._execute) if batch.is_serial else self._execute
                outcomes = run_cancellably([batch], run, batch)
            except CancelledError:  # before it began
                outcomes = None
            with self._lock:
                answers = self._end(batch, outcomes)
                if batch := self._next_batch(monotonic()):
                    self._plan_for_thread(batch)
                self._start_threads()
            _deliver(answers)
            del answers, outcomes

    def _end(self, batch: Batch, outcomes: Sequence[_Outcome] | None) -> list[_Answer]:
        """Without outcomes, the requests that are still wanted go back to the front, each to run alone."""
        queue, answers, again = batch.queue, list[_Answer](), []
        queue.running.remove(batch)
        queue.totals.running -= 1
        self._running -= queue.batching is not None
        for k, request in enumerate(batch.requests):
            if request.done and not outcomes:
                request.batch_key = False
                again.append(request)
                continue
            self._held -= min(request.size, self._most_charged)
            if request.done and outcomes:
                answers.append((request.loop, request.done, *outcomes[k]))
                request.done = None
        if again:
            queue.put_first(again)
        self._forget_if_empty(queue)
        return answers

    # Running a batch, without the lock.

    def _execute(self, batch: Batch) -> list[_Outcome] | None:
        """It never raises. None means that the requests must run one by one."""
        requests, endpoint, most = batch.requests, batch.queue.endpoint, self._limits.tensor_bytes
        first, batching, start = requests[0], batch.queue.batching, monotonic()
        if len(requests) == 1 and first.deadline <= batch.started:
            return [(None, _late(first, "while it waited"))]
        try:
            if len(requests) > 1 or (batching and first.rows and not endpoint.prepare().changes_state):
                results = run_together(endpoint.run, [x.call.arguments for x in requests], batching, most)
            else:
                metrics.record_batch(first.rows or 1)
                results = [endpoint.run(first.call.arguments)]
        except BaseException as error:
            return [(None, _as_answer(error))] if len(requests) == 1 else None
        seconds = monotonic() - start
        if batch.size:
            endpoint.timings.note(batch.size, seconds, batch.is_serial)
        outcomes: list[_Outcome] = []
        for request, outputs in zip(requests, results, strict=True):
            metrics.record_queuing(start - request.arrived)
            metrics.record_runtime(request.call.servable.name, request.call.api, seconds)
            try:
                _check_size(outputs, most)
                outcomes.append((request.call.finish(outputs), None))
            except Exception as error:
                outcomes.append((None, _as_answer(error)))
        return outcomes

    # The timer thread.

    def _wake_by(self, time: float) -> None:
        if time < self._alarm:
            self._alarm = time
            if self._is_watching:
                self._alarm_changed.notify()
            elif POOL.try_submit(self._watch):
                self._is_watching = True
            else:
                self._alarm = math.inf

    def _watch(self) -> None:
        while True:
            with self._lock:
                while self._alarm < math.inf and (left := self._alarm - monotonic()) > 0:
                    self._alarm_changed.wait(min(left, _LONGEST_SLEEP))
                if self._alarm == math.inf:
                    self._is_watching = False
                    return
                self._alarm = math.inf
                answers = self._expire(monotonic())
                self._start_threads()
            _deliver(answers)
            del answers

    def _expire(self, now: float) -> list[_Answer]:
        answers: list[_Answer] = []
        soon = now + _SECONDS_BETWEEN_EXPIRIES
        for queue in list(self._queues.values()):
            for request in queue.requests():
                if request.deadline <= now and request.done:
                    stage = "while it waited" if request in queue.waiting else "while the model ran"
                    self._give_up(queue, request, _late(request, stage), answers)
            queue.first_deadline = max(min((x.deadline for x in queue.waiting), default=math.inf), soon)
            for batch in queue.running:
                # One that changes state goes on until its deadline, even if its client has gone.
                ends = [
                    x.deadline for x in batch.requests if x.deadline > now and (x.done or queue.changes_state)
                ]
                batch.is_cancelled |= not ends or batch.split_at <= now
                if ends:
                    self._wake_by(max(min(math.inf if batch.is_cancelled else batch.split_at, *ends), soon))
        return answers


def _is_short(batch: Batch, now: float, start: float) -> bool:
    """Whether an event loop may run it."""
    endpoint = batch.queue.endpoint
    if batch.expected > SHORT_SECONDS or now - start > _MOST_INLINE_SECONDS:
        return False
    return now >= endpoint.timings.backoff_until and bool(
        endpoint.prepared and endpoint.prepared.is_predictable()
    )


def _deliver(answers: list[_Answer], here: Loop | None = None) -> None:
    """Each loop is woken once."""
    elsewhere: dict[Loop, list[_Answer]] = {}
    for answer in answers:
        if answer[0] is not here:
            elsewhere.setdefault(answer[0], []).append(answer)
            continue
        try:
            answer[1](answer[2], answer[3])
        except Exception:  # The others must still have theirs.
            _log.exception("an answer could not be sent")
    for loop, own in elsewhere.items():
        with suppress(RuntimeError):  # It has been closed.
            loop.call_soon_threadsafe(_deliver, own, loop)


def _as_answer(error: BaseException) -> OpError:
    """Without its traceback, which would keep the call's arrays."""
    answer = as_op_error(error)
    answer.__cause__ = answer.__context__ = None
    return answer.with_traceback(None)


def _check_size(outputs: Sequence[Array], most: int) -> None:
    size = 0
    for x in outputs:
        size += x.nbytes
    if size > most or (size := count_bytes(outputs)) > most:  # A huge view is refused without a look at it.
        raise _too_large("outputs", size, most)


def _too_large(what: str, size: int, most: int) -> OpError:
    return ResourceExhaustedError(
        f"the request's {what} take {size} bytes, but the limit is {most}", fix="send a smaller request"
    )


def _late(request: Request, stage: str) -> OpError:
    seconds = max(request.deadline - request.arrived, 0)
    return DeadlineExceededError(f"Deadline exceeded: the request's {seconds:.3g} seconds ran out {stage}")
