"""What the server counts and times, under TF Serving's Prometheus names, labels and buckets.

As there, the figures belong to the process. Times are given in seconds, and shown in microseconds.

No label takes its value from a client alone: a model's name is used once the model is known to exist, and
requests for any other are counted under the empty name.
"""

import mmap
import os
import time
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from tailrace.core import errors
from tailrace.core.process.locks import new_lock

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
DEFAULT_PATH = "/monitoring/prometheus/metrics"

_MOST_SERIES_BY_PATH = 256  # Every version has a path of its own, so the oldest are forgotten.
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
CODE_NAMES = {code: name for name, code in vars(errors).items() if name[0] != "_" and type(code) is int}

_Labels = tuple[str, ...]
_lock = new_lock()
_started = time.time()
_models: set[str] = set()


class _Counter:
    kind = "counter"

    def __init__(self, name: str, *labels: str) -> None:
        self.name, self.labels = name, labels
        self.series: dict[_Labels, list[float]] = {}
        _METRICS.append(self)

    def add(self, labels: _Labels, amount: float = 1) -> None:
        with _lock:
            (self.series.get(labels) or self._begin(labels, 1))[0] += amount

    def lines(self) -> Iterator[str]:
        with _lock:
            series = [(labels, numbers.copy()) for labels, numbers in self.series.items()]
        yield f"# TYPE {self.name} {self.kind}"
        for values, numbers in series:
            pairs = zip(self.labels, values, strict=True)
            yield from self._samples([f'{key}="{text.translate(_ESCAPES)}"' for key, text in pairs], numbers)

    def _samples(self, labels: list[str], numbers: list[float]) -> Iterator[str]:
        yield f"{self.name}{{{','.join(labels)}}} {numbers[0]}"

    def _begin(self, labels: _Labels, size: int) -> list[float]:
        if "model_path" in self.labels and len(self.series) >= _MOST_SERIES_BY_PATH:
            del self.series[next(iter(self.series))]
        return self.series.setdefault(labels, [0] * size)


class _Histogram(_Counter):
    """A series has a count for each bucket, and then the sum. TF Serving's buckets exclude their bounds."""

    kind = "histogram"

    def __init__(self, name: str, bounds: Sequence[float], *labels: str) -> None:
        super().__init__(name, *labels)
        self.bounds = bounds

    def add(self, labels: _Labels, amount: float = 1) -> None:
        bucket = bisect_right(self.bounds, amount)
        with _lock:
            numbers = self.series.get(labels) or self._begin(labels, len(self.bounds) + 2)
            numbers[bucket] += 1
            numbers[-1] += amount

    def _samples(self, labels: list[str], numbers: list[float]) -> Iterator[str]:
        counts = list(accumulate(numbers[:-1]))
        for bound, count in zip([*map("{:g}".format, self.bounds), "+Inf"], counts, strict=True):
            yield "{}_bucket{{{}}} {}".format(self.name, ",".join([*labels, f'le="{bound}"']), count)
        yield f"{self.name}_sum{{{','.join(labels)}}} {numbers[-1]}"
        yield f"{self.name}_count{{{','.join(labels)}}} {counts[-1]}"


def _growing(first: float, factor: float, count: int) -> list[float]:
    return [first * factor**step for step in range(count)]


_METRICS: list[_Counter] = []
_SERVING, _BATCHING = ":tensorflow:serving:", ":tensorflow:serving:batching_session:"
_LATENCIES, _BATCH_SIZES = _growing(10, 1.8, 33), _growing(1, 2, 14)

_load_attempts = _Counter(":tensorflow:cc:saved_model:load_attempt_count", "model_path", "status")
_load_latency = _Counter(":tensorflow:cc:saved_model:load_latency", "model_path")
_warm_up_latency = _Histogram(_SERVING + "model_warmup_latency", _LATENCIES, "model_path", "status")
_warm_up_records = _Counter(_SERVING + "model_warmup_records_read", "model_path", "status")
_requests = _Counter(_SERVING + "request_count", "model_name", "status")
_request_latency = _Histogram(_SERVING + "request_latency", _LATENCIES, "model_name", "API", "entrypoint")
_runtime_latency = _Histogram(_SERVING + "runtime_latency", _LATENCIES, "model_name", "API", "runtime")
_example_counts = _Histogram(_SERVING + "request_example_counts", _growing(1, 2, 15), "model")
_examples = _Counter(_SERVING + "request_example_count_total", "model")
_queuing_latency = _Histogram(_BATCHING + "queuing_latency", _growing(100, 1.2, 52), "thread_pool_name")
_input_batch_size = _Histogram(_BATCHING + "input_batch_size", _BATCH_SIZES)
_processed_batch_size = _Histogram(_BATCHING + "processed_batch_size", _BATCH_SIZES)
_padding_size = _Histogram(_BATCHING + "padding_size", _BATCH_SIZES, "execution_batch_size")
_batches = _Counter(_BATCHING + "wrapped_run_count")


def declare_model(name: str) -> None:
    """Count failed requests under this name too, which the operator has configured."""
    _models.add(name)


def record_request(model: str, api: str, entrypoint: str, code: int, seconds: float) -> None:
    """`entrypoint` is REST or GRPC, and `code` is 0 or an `error_code`. Only a success is timed."""
    if code:
        _requests.add((model if model in _models else "", CODE_NAMES[code]))
    else:
        _models.add(model)
        _requests.add((model, "OK"))
        _request_latency.add((model, api, entrypoint), int(seconds * 1e6))


def record_runtime(model: str, api: str, seconds: float) -> None:
    """`api` is Predict, Classify or Regress. TF1 is what TF Serving calls its usual runtime."""
    _runtime_latency.add((model, api, "TF1"), int(seconds * 1e6))


def record_examples(model: str, count: int) -> None:
    _example_counts.add((model,), count)
    _examples.add((model,), count)


def record_queuing(seconds: float) -> None:
    _queuing_latency.add(("",), int(seconds * 1e6))


def record_batch(rows: int, padding: int | None = None) -> None:
    """`padding` is given only for an allowed size, since each size makes a series."""
    _batches.add(())
    _input_batch_size.add((), rows)
    _processed_batch_size.add((), rows + (padding or 0))
    if padding is not None:
        _padding_size.add((str(rows + padding),), padding)


def record_load(path: str, has_succeeded: bool, seconds: float) -> None:
    path = errors.redact(path)
    _load_attempts.add((path, "success" if has_succeeded else "fail"))
    _load_latency.add((path,), int(seconds * 1e6))


def record_warm_up(path: str, code: int, records: int, seconds: float) -> None:
    path = errors.redact(path)
    _warm_up_latency.add((path, CODE_NAMES[code]), int(seconds * 1e6))
    _warm_up_records.add((path, CODE_NAMES[code]), records)


def page() -> bytes:
    """Everything, in Prometheus's text format."""
    lines = [line for metric in _METRICS for line in metric.lines()]
    for name, kind, value in _process_figures():
        lines += [f"# TYPE process_{name} {kind}", f"process_{name} {value}"]
    return "\n".join([*lines, ""]).encode(errors="replace")


def _process_figures() -> Iterator[tuple[str, str, float]]:
    yield "start_time_seconds", "gauge", _started
    yield "cpu_seconds_total", "counter", time.process_time()
    with suppress(OSError):  # Only Linux has these.
        virtual, resident, *_ = Path("/proc/self/statm").read_bytes().split()
        yield "virtual_memory_bytes", "gauge", int(virtual) * mmap.PAGESIZE
        yield "resident_memory_bytes", "gauge", int(resident) * mmap.PAGESIZE
        yield "open_fds", "gauge", len(os.listdir("/proc/self/fd"))
        yield "threads", "gauge", len(os.listdir("/proc/self/task"))
