"""Score a job's chunks on Ray Data.

The driver reads the files and writes the output, so the cluster needs no access to either, nor to the model.
A pool of actors parses and scores, with the same code as a local job. Errors come back as data, in their
place among the rows, so that the first one in the input is the one reported.
"""

import logging
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, redirect_stdout, suppress
from functools import partial
from typing import Any

import numpy as np

from tailrace.core.errors import CancelledError, OpError, UnavailableError
from tailrace.core.process.extras import require
from tailrace.core.process.threads import POOL
from tailrace.runtime.jit.tiering import updates_state
from tailrace.scoring.job import SECONDS_TO_END_A_READ, Results, Runner, Work
from tailrace.scoring.scorer import Scorer

_CHUNKS_WAITING = 4


def runner_for(address: str) -> Runner:
    """Without an address, here or in RAY_ADDRESS, the job gets a cluster of its own on this machine."""
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    # Ray reads these as it is imported.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address == "local":
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On any system, it means loopback.
    for module in ("ray.data", "ray.util.queue"):
        require(module, "--ray")
    return partial(_run, require("ray"), address)


def _run(ray: Any, address: str, scorer: Scorer, work: Iterator[Work]) -> Results:
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            _connect(ray, address)
        sender = stack.enter_context(closing(_Sender(ray, work)))
        done = 0
        try:
            for batch in _dataset(ray, scorer, sender.queue).iter_batches(batch_size=None):
                for number, result in map(pickle.loads, batch.get("data", ())):
                    if number != done:
                        raise _lost_rows()
                    if isinstance(result, OpError):
                        raise result
                    yield result
                    done += result[0].share == 1
            if sender.count() != done:
                raise _lost_rows()
        except ray.exceptions.RayError as error:
            raise UnavailableError(
                f"the job failed on Ray: {error}", fix="check that every node has this version of tailrace"
            ) from None


def _lost_rows() -> OpError:
    """Ray runs a lost task again, but the one that receives the chunks cannot have them a second time."""
    return UnavailableError("Ray lost some of the rows when a node failed", fix="run the job again")


class _Sender:
    """A thread that numbers the work, and puts it in a short queue."""

    def __init__(self, ray: Any, work: Iterator[Work]) -> None:
        self.queue = ray.util.queue.Queue(_CHUNKS_WAITING, actor_options={"num_cpus": 0})
        self._is_closed = False
        self.count = POOL.submit(self._send, work).result  # It raises any error of the reading.

    def _send(self, work: Iterator[Work]) -> int:
        count = 0
        try:
            for count, item in enumerate(work, 1):
                self._put(pickle.dumps((count - 1, item)))
        finally:
            self._put(None)
        return count

    def _put(self, data: bytes | None) -> None:
        if self._is_closed:  # A call after Ray has shut down would start it again.
            raise CancelledError("the job has ended")
        self.queue.put(data)

    def close(self) -> None:
        self._is_closed = True
        self.queue.shutdown(force=True)
        with suppress(Exception):
            self.count(SECONDS_TO_END_A_READ)


def _connect(ray: Any, address: str) -> None:
    try:
        with redirect_stdout(sys.stderr):  # The rows may be going there.
            ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise UnavailableError(
            f"cannot connect to Ray: {error}", fix="give --ray the head node's HOST:PORT, or no address"
        ) from None


def _dataset(ray: Any, scorer: Scorer, queue: Any) -> Any:
    """Each row is one pickled chunk, or one pickled portion of results."""
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.target_max_block_size = 1  # Each row moves on at once.
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    signature = scorer.signature
    has_state = updates_state(signature.executable(signature.inputs).function.nodes)
    # A reference that is pickled keeps its object alive, for any actor that is restarted.
    model = ray.cloudpickle.dumps(ray.put(pickle.dumps(scorer)))
    chunks = ray.data.from_items([0]).map_batches(_receive, batch_size=None, fn_args=[queue], num_cpus=0)
    return chunks.map_batches(
        _Actor,
        batch_size=None,
        fn_constructor_args=[model],
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=1 if has_state else None),
        num_cpus=1,
    )


def _row(data: bytes) -> dict[str, Any]:
    return {"data": np.array([data], object)}


def _receive(_: object, queue: Any) -> Iterator[dict[str, Any]]:
    yield from map(_row, iter(queue.get, None))


class _Actor:
    def __init__(self, model: bytes) -> None:
        os.environ.setdefault("TAILRACE_THREADS", "1")
        self._scorer: Scorer = pickle.loads(require("ray").get(pickle.loads(model)))

    def __call__(self, batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
        for data in batch.get("data", ()):
            number, item = pickle.loads(data)
            try:
                for scored in self._scorer.score(item.binding, item.parser(item.chunk)):
                    yield _row(pickle.dumps((number, (scored, item.share(scored)))))
            except OpError as error:
                yield _row(pickle.dumps((number, error)))
