"""Run ops in order on a thread of their own, while the caller goes on.

The thread exists only while there is work, and a moment longer. The process's exit waits for every
queued op that has an effect. The rest then have a few seconds to finish, and are cancelled after that.
"""

import atexit
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from tailrace.core.bound_op import BoundOp
from tailrace.core.cancellation import StopFlag, run_cancellably
from tailrace.core.errors import AbortedError, InternalError, InvalidArgumentError, OpError, fresh
from tailrace.core.opdef import Effect
from tailrace.core.process.locks import Condition, after_fork_in_child
from tailrace.core.process.signals import uninterrupted
from tailrace.core.tensor import Tensor
from tailrace.graph.nodes import effect_of
from tailrace.runtime.devices.pending import Job, Progress

_IDLE_SECONDS = 0.1
_SECONDS_AT_EXIT = 2.0


class OpQueue:
    """The first op that fails drops those behind it, and new ops fail alike until `clear_error`."""

    def __init__(self, is_async: bool = True, in_flight_limit: int = 0) -> None:
        """With `in_flight_limit` unfinished ops, queueing another waits; 0 means no limit."""
        if not isinstance(in_flight_limit, int) or in_flight_limit < 0:
            raise InvalidArgumentError(f"in_flight_limit is {in_flight_limit!r}, but must be 0 or more")
        self.is_async, self.in_flight_limit = is_async, in_flight_limit
        self._jobs: deque[Job] = deque()  # The first is running.
        self._error: OpError | None = None
        self._progress, self._stop = Progress(), StopFlag()
        _queues[id(self)] = self

    def enqueue(
        self, run: Callable[[], Sequence[Tensor]], bound: BoundOp, inputs: Sequence[Tensor], device: str
    ) -> Sequence[Tensor]:
        """The pending outputs of an op, which `run` executes."""
        progress = self._progress
        job = Job(run, bound, inputs, device, progress)
        with progress.changed:
            if self.in_flight_limit:
                progress.wait_until(lambda: len(self._jobs) < self.in_flight_limit)
            self._raise_error()
            if progress.worker is None:
                self._start_worker()
            self._jobs.append(job)
            if len(self._jobs) == 1:
                progress.changed.notify_all()
        return list(job.outputs)

    def wait(self) -> None:
        """Wait for the queued ops. If one has failed, raise its error, which stays set."""
        self._drain()
        self._raise_error()

    def clear_error(self) -> OpError | None:
        """Accept ops again. Gives the error, if there was one."""
        with self._progress.changed:
            error, self._error = self._error, None
        return error and fresh(error)

    def finish(self) -> OpError | None:
        """Wait for the queued ops, and then `clear_error`."""
        self._drain()
        return self.clear_error()

    def cancel(self) -> None:
        """Stop the queued ops, a running loop included, as if one had raised CancelledError."""
        with self._progress.changed:
            self._stop.is_cancelled = bool(self._jobs)

    def _drain(self) -> None:
        if self._jobs:
            self._progress.wait_until(lambda: not self._jobs)

    def _raise_error(self) -> None:
        if error := self._error:
            raise fresh(error)

    @uninterrupted
    def _start_worker(self) -> None:
        worker = threading.Thread(target=self._work, name="tailrace executor", daemon=True)
        worker.start()
        self._progress.worker = worker

    def _work(self) -> None:
        changed = self._progress.changed
        while True:
            with changed:
                if not changed.wait_for(self._jobs.__len__, _IDLE_SECONDS):
                    self._progress.worker = None
                    return
            self._run_first()

    def _run_first(self) -> None:
        job = self._jobs[0]
        outcome: Sequence[Tensor] | OpError
        try:
            outcome = run_cancellably([self._stop], job.run)
        except OpError as error:
            outcome = fresh(error)  # Its traceback would keep the inputs alive.
        except BaseException as error:
            outcome = InternalError(f"a queued op raised {error!r}")
            outcome.__cause__ = error
        del job.run  # Whoever wakes finds the inputs released.
        with self._progress.changed:
            if isinstance(outcome, OpError):
                self._fail(outcome)
            else:
                job.finish(outcome)
                self._jobs.popleft()
            self._stop.is_cancelled &= bool(self._jobs)
            del job, outcome
            self._progress.changed.notify_all()

    def _fail(self, error: OpError) -> None:
        self._error = error
        for job in self._jobs:
            job.finish(error)
        self._jobs.clear()

    def _finish_effects(self) -> None:
        with self._progress.changed:
            jobs = [x for x in self._jobs if effect_of(x.bound.op, x.bound.attrs) is Effect.WRITES]
            if jobs:
                self._progress.wait_until(lambda: jobs[-1] not in self._jobs)
                if error := self._error:
                    print(f"tailrace: a queued op failed at exit: {error}", file=sys.stderr)

    def _ends_by(self, deadline: float) -> bool:
        with self._progress.changed:
            return self._progress.changed.wait_for(lambda: not self._jobs, deadline - time.monotonic())


_queues: weakref.WeakValueDictionary[int, OpQueue] = weakref.WeakValueDictionary()


@atexit.register
def _finish_all() -> None:
    with suppress(KeyboardInterrupt):  # Ctrl-C gives up on them.
        for queue in list(_queues.values()):
            queue._finish_effects()
    deadline = time.monotonic() + _SECONDS_AT_EXIT
    late = [queue for queue in list(_queues.values()) if not queue._ends_by(deadline)]
    for queue in late:
        print("tailrace: cancelled the ops that were still queued at exit", file=sys.stderr)
        queue.cancel()
    for queue in late:
        queue._ends_by(deadline + _SECONDS_AT_EXIT)


def _forget_threads() -> None:
    for queue in list(_queues.values()):
        queue._progress.changed, queue._progress.worker = Condition(), None
        if queue._jobs:
            queue._fail(AbortedError("the process forked while ops were queued", fix="wait before forking"))


after_fork_in_child(_forget_threads)
