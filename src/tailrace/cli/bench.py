"""tailrace bench"""

import json
import os
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.cli import arrays, bench_report, display
from tailrace.cli.bench_inputs import Requests
from tailrace.cli.bench_precision import against_float32
from tailrace.cli.request import open_model, resolve
from tailrace.cli.trace import MOST_SPANS, write_trace
from tailrace.core.convert import to_array
from tailrace.core.errors import invalid, redact
from tailrace.core.process.thread_limit import pool_size
from tailrace.core.process.with_blocks import call_with
from tailrace.runtime.jit.profile import profile
from tailrace.runtime.jit.tiering import Purpose, purpose
from tailrace.saving.load.signatures import Signature

_FEWEST_CALLS = 3
_PERCENTILES = {"min": 0, "median": 50, "p90": 90, "p99": 99, "max": 100}


def main(options: Namespace) -> None:
    if options.trace is not None:
        _check_trace(options)
    start = time.perf_counter()
    model = open_model(options, options.precision)
    load_seconds = time.perf_counter() - start
    signature, given = resolve(model, options)
    requests = Requests(signature, given, options.shape, options.length)
    series = iter(requests)
    first = _timed(signature, series)
    for key, value in given.items():  # So that converting the inputs is not part of the latency.
        if isinstance(spec := signature.inputs[key], TensorSpec):
            requests.given[key] = to_array(value, spec.dtype)
    warm_up = _warm_up(signature, series, requests.vary)
    times: list[float] = []
    end = time.perf_counter() + (0 if options.show else options.seconds)
    series = iter(requests)
    while time.perf_counter() < end or len(times) < _FEWEST_CALLS:
        times.append(_timed(signature, series))
    process_memory = bench_report.process_memory()  # The profile's own records are not part of it.
    series, request = iter(requests), next(series).copy()
    executable, most_spans = signature.executable(request), MOST_SPANS if options.trace else 0
    found = profile(
        executable,
        lambda: signature(**request),
        max(len(times) // 2, 1),
        most_spans,
        lambda: request.update(next(series)),
    )
    if options.show:
        for native, region in found.programs.items():
            region.planner.compile(
                native.specification,
                lambda level, text: level == options.show and print(display.printable(text)),
            )
        return
    if options.trace:
        arrays.write_with(options.trace, lambda file: write_trace(file, found.spans, redact(options.path)))
    report = {
        "path": redact(options.path),
        "signature": signature.name,
        "inputs": requests.shapes,
        "cpu": next((native.program.target for native in found.programs), None),
        "threads": pool_size(),
        "precision": signature.loaded.precision,
        "load_seconds": load_seconds,
        "first_call_seconds": first,
        "warm_up_seconds": sum(warm_up),
        "warm_up_calls": len(warm_up),
        "calls": len(times),
        "seconds": {
            "mean": np.mean(times),
            **{name: np.percentile(times, q) for name, q in _PERCENTILES.items()},
        },
        **process_memory,
        **bench_report.model_memory(executable.function, found),
        **bench_report.account(found),
    }
    if signature.loaded.precision != "float32":
        plain, _ = resolve(open_model(options, "float32"), options)
        _warm_up(plain, iter(requests), requests.vary)
        report["against_float32"] = against_float32(signature, plain, requests, options.seconds)
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        bench_report.show(display.console(), report, options.top, options.by)


def _warm_up(signature: Signature, series: Iterator[dict[str, Any]], shapes_vary: bool) -> list[float]:
    return [call_with(purpose, why, _timed, signature, series) for why in _warm_up_calls(shapes_vary)]


def _warm_up_calls(shapes_vary: bool) -> list[Purpose]:
    """Each waits for the compiler. Several are needed, since a region may have to be split again.

    A rehearsal gets code for exactly its shapes. A warm-up gets general code, and whatever else is missing.
    If a node refuses general code, rehearsing other shapes shows which lengths vary, as serving would.
    """
    if shapes_vary:
        return [Purpose.WARM_UP] * 2 + [Purpose.REHEARSAL] * 6 + [Purpose.WARM_UP] * 4
    return [Purpose.REHEARSAL] * 3 + [Purpose.WARM_UP]


def _check_trace(options: Namespace) -> None:
    """Before the model runs, so that a slip costs nothing."""
    if options.show:
        raise invalid("--show times nothing, so there is no trace to write", fix="give only one of the two")
    if not options.trace or os.path.isdir(options.trace):
        raise invalid(f"--trace {options.trace!r} does not name a file", fix="write it as --trace trace.json")
    arrays.check_folder(options.trace)


def _timed(signature: Signature, series: Iterator[dict[str, Any]]) -> float:
    inputs = next(series)
    start = time.perf_counter()
    signature(**inputs)
    return time.perf_counter() - start
