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
from contextlib import ExitStack, redirect_stdout
from typing import Any

import numpy as np

from tailrace.core.errors import OpError, UnavailableError
from tailrace.core.process.extras import require
from tailrace.core.process.threads import POOL
from tailrace.runtime.jit.tiering import updates_state
from tailrace.scoring.job import Results, Work
from tailrace.scoring.scorer import Scorer

_CHUNKS_WAITING = 4


def require_ray() -> Any:
    for module in ("ray", "ray.data", "ray.util.queue"):
        require(module, "--ray")
    return require("ray")


def run_on_ray(address: str | None, scorer: Scorer, work: Iterator[Work]) -> Results:
    """Without an address, it joins the cluster that Ray would choose, or starts one on this machine."""
    ray = require_ray()
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            _connect(ray, address)
        queue = ray.util.queue.Queue(_CHUNKS_WAITING, actor_options={"num_cpus": 0})
        stack.callback(queue.shutdown, force=True)
        reading = POOL.submit(_send, work, queue)
        try:
            for batch in _dataset(ray, scorer, queue).iter_batches(batch_size=None, prefetch_batches=0):
                for data in batch["data"]:
                    if isinstance(result := pickle.loads(data), OpError):
                        raise result
                    yield result
        except ray.exceptions.RayError as error:
            raise UnavailableError(
                f"the job failed on Ray: {error}", fix="every node needs this version of tailrace"
            ) from None
        reading.result()


def _connect(ray: Any, address: str | None) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        with redirect_stdout(sys.stderr):  # The rows may be going there.
            ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise UnavailableError(
            f"cannot connect to Ray: {error}", fix="give --ray the head node's HOST:PORT, or no address"
        ) from None


def _dataset(ray: Any, scorer: Scorer, queue: Any) -> Any:
    """Each row is one pickled chunk, or one pickled portion of results."""
    context = ray.data.DataContext.get_current().copy()
    context.execution_options.preserve_order = True
    context.target_max_block_size = 1  # Each row moves on at once.
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    signature = scorer.signature
    has_state = updates_state(signature.executable(signature.inputs).function.nodes)
    actors = 1 if has_state else max(int(ray.cluster_resources().get("CPU", 1)), 1)
    with ray.data.DataContext.current(context):
        # A task that was run again would not get the chunks that it took the first time.
        chunks = ray.data.from_items([0]).map_batches(
            _receive, batch_size=None, fn_args=[queue], num_cpus=0, max_retries=0
        )
        return chunks.map_batches(
            _Actor,
            batch_size=None,
            fn_constructor_args=[ray.put(pickle.dumps(scorer))],
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=actors),
            num_cpus=1,
        )


def _send(work: Iterator[Work], queue: Any) -> None:
    try:
        for item in work:
            queue.put(pickle.dumps(item))
    finally:
        queue.put(None)


def _row(data: bytes) -> dict[str, Any]:
    return {"data": np.array([data], object)}


def _receive(_: object, queue: Any) -> Iterator[dict[str, Any]]:
    yield from map(_row, iter(queue.get, None))


class _Actor:
    def __init__(self, scorer: Any) -> None:
        os.environ.setdefault("TAILRACE_THREADS", "1")
        self._scorer: Scorer = pickle.loads(require("ray").get(scorer))

    def __call__(self, batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
        for data in batch.get("data", ()):
            item: Work = pickle.loads(data)
            try:
                for scored in self._scorer.score(item.binding, item.parser(item.chunk)):
                    yield _row(pickle.dumps((scored, item.share(scored))))
            except OpError as error:
                yield _row(pickle.dumps(error))
