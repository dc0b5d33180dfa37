"""tailrace bench"""

import json
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from rich.console import Console

from tailrace.api.values.composite import Spec
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.cli import display
from tailrace.cli.display import amount
from tailrace.cli.request import key_of, open_model, resolve
from tailrace.core import dtypes, shapes
from tailrace.core.convert import to_array
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, redact
from tailrace.core.process.thread_limit import thread_count
from tailrace.runtime.jit.profile import KernelTime, Profile, profile
from tailrace.saving.load.signatures import Signature

Report = dict[str, Any]

_WARM_UP_CALLS = 3  # Enough for regions that have to be split again to settle.
_FEWEST_CALLS = 3


def main(options: Namespace) -> None:
    start = time.perf_counter()
    model = open_model(options)
    load_seconds = time.perf_counter() - start
    signature, inputs = resolve(model, options)
    inputs = _made_up(signature, inputs, options.shape)

    def call() -> None:
        signature(**inputs)

    first = _timed(call)
    for key, spec in signature.inputs.items():  # So that converting the inputs is not part of the latency.
        if key in inputs and isinstance(spec, TensorSpec):
            inputs[key] = to_array(inputs[key], spec.dtype)
    warm_up = sum(_timed(call) for _ in range(_WARM_UP_CALLS))
    times: list[float] = []
    end = time.perf_counter() + (0 if options.show else options.seconds)
    while time.perf_counter() < end or len(times) < _FEWEST_CALLS:
        times.append(_timed(call))
    found = profile(signature.executable(inputs), call, max(len(times) // 2, 1))
    if options.show:
        for native, region in found.programs.items():
            region.planner.compile(
                native.specification,
                lambda level, text: level == options.show and print(display.printable(text)),
            )
        return
    report = {
        "path": redact(options.path),
        "signature": signature.name,
        "inputs": {key: getattr(value, "shape", None) for key, value in inputs.items()},
        "cpu": next((native.program.target for native in found.programs), None),
        "threads": thread_count(),
        "load_seconds": load_seconds,
        "first_call_seconds": first,
        "warm_up_seconds": warm_up,
        "calls": len(times),
        "seconds": dict(
            zip(("min", "median", "p90", "p99"), np.percentile(times, [0, 50, 90, 99]), strict=True)
        ),
        **_summary(found),
    }
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        _show(display.console(), report, options.top)


def _timed(call: Callable[[], None]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _made_up(signature: Signature, given: dict[str, Any], shape_words: list[str]) -> dict[str, Any]:
    chosen = {}
    for word in shape_words:
        name, _, lengths = word.rpartition("=")
        parts = lengths.strip("[]() ").replace("x", ",").replace(",", " ").split()
        if not all(part.isdecimal() for part in parts):
            raise InvalidArgumentError(f"cannot read the shape {word!r}", fix="write it as --shape x=8,128")
        chosen[key_of(signature, name or None)] = tuple(map(int, parts))
    missing = {
        key: spec
        for key, spec in signature.inputs.items()
        if key not in given and key not in signature.defaults
    }
    return given | {key: _sample(key, spec, chosen.get(key)) for key, spec in missing.items()}


def _sample(key: str, spec: Spec, shape: tuple[int, ...] | None) -> Array:
    if not isinstance(spec, TensorSpec):
        raise InvalidArgumentError(
            f"the {spec.kind} input {key!r} cannot be made up", fix="give it with --input"
        )
    if shape is None:
        if spec.shape.dims is None:
            raise InvalidArgumentError(
                f"the shape of input {key!r} is unknown", fix=f"give --shape {key}=... or --input"
            )
        shape = tuple(1 if n is None else n for n in spec.shape.dims)
    try:
        if spec.dtype.is_floating:
            return np.random.default_rng(0).random(shape, np.float32).astype(spec.dtype.numpy)
        return np.full(
            shape, b"" if spec.dtype is dtypes.string else int(not spec.dtype.is_bool), spec.dtype.numpy
        )
    except ValueError as error:
        raise InvalidArgumentError(
            f"cannot make input {key!r} of shape {shapes.show(shape)}: {error}"
        ) from None


def _summary(found: Profile) -> Report:
    def kernel(k: KernelTime) -> Report:
        rate = k.runs / max(k.seconds, 1e-12) / 1e9
        return {
            "node": k.step.label,
            "kernel": k.step.detail,
            "runs": k.runs,
            "seconds": k.seconds,
            "gflops": k.step.flops * rate,
            "gigabytes_per_second": k.step.traffic * rate,
        }

    return {
        "native_programs": len(found.programs),
        "arena_bytes": sum(native.program.fixed_arena_bytes for native in found.programs),
        "packed_bytes": sum(native.program.packed_bytes for native in found.programs),
        "profiled_seconds": found.seconds,
        "kernels": [kernel(k) for k in found.kernels],
        "interpreted": [
            {"node": n.name, "op": n.op_name, "reason": why} for n, why in found.interpreted.items()
        ],
    }


def _show(out: Console, report: Report, top: int) -> None:
    inputs = ", ".join(f"{key}{shapes.show(shape)}" for key, shape in report["inputs"].items())
    display.heading(out, report["path"], f"{report['signature']}({inputs})")
    seconds = {name: amount(value, "s") for name, value in report["seconds"].items()}
    programs = report["native_programs"]
    memory = (
        f"arena {amount(report['arena_bytes'], 'B')}, packed weights {amount(report['packed_bytes'], 'B')}"
    )
    code = (
        f"for {report['cpu']} on up to {report['threads']} threads; {memory}"
        if programs
        else "all is interpreted"
    )
    rows = [
        (
            "latency",
            seconds["median"],
            f"min {seconds['min']}, p90 {seconds['p90']}, p99 {seconds['p99']} in {report['calls']} calls",
        ),
        ("load", amount(report["load_seconds"], "s"), ""),
        ("first call", amount(report["first_call_seconds"], "s"), ""),
        (
            "warm-up",
            amount(report["warm_up_seconds"], "s"),
            f"the next {_WARM_UP_CALLS} calls, with any compiling",
        ),
        ("native programs", programs, code),
    ]
    display.table(out, ["what", "value*", "note"], rows)
    if kernels := report["kernels"]:
        total = report["profiled_seconds"]
        shown = sorted(kernels, key=lambda k: -k["seconds"])[:top] if top > 0 else kernels
        share = sum(k["seconds"] for k in kernels) / total
        out.print()
        display.heading(
            out, "Kernels", f"{len(shown)} of {len(kernels)}; together they take {share:.0%} of a call"
        )
        lines = [
            (
                amount(k["seconds"], "s"),
                f"{k['seconds'] / total:.1%}",
                f"{k['runs']:g}",
                f"{k['gflops']:.0f}",
                f"{k['gigabytes_per_second']:.0f}",
                k["kernel"],
                "/".join(k["node"].split("/")[-2:]),
            )
            for k in shown
        ]
        display.table(
            out, ["time>", "share>", "runs>", "GFLOP/s>", "GB/s>", "kernel*", "node"], lines, header=True
        )
    if interpreted := report["interpreted"]:
        out.print()
        display.heading(out, "Interpreted", f"{len(interpreted)} nodes")
        counts = Counter((node["op"], node["reason"]) for node in interpreted)
        display.table(out, ["nodes>", "op*", "reason"], [(n, *entry) for entry, n in counts.most_common()])
