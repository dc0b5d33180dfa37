"""tailrace score"""

import dataclasses
import os
import signal
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.cli import request
from tailrace.cli.score_report import Report
from tailrace.core import dtypes
from tailrace.core.convert import to_array
from tailrace.core.errors import InvalidArgumentError, OpError, listing
from tailrace.formats.files import as_path
from tailrace.saving.load.signatures import Signature
from tailrace.scoring.binding import Binder, Choices, ModelInputs
from tailrace.scoring.job import Job, Runner, run_here
from tailrace.scoring.outputs import column_names
from tailrace.scoring.readers import ReadOptions, list_inputs
from tailrace.scoring.readers.conversion import cast
from tailrace.scoring.readers.inputs import format_of
from tailrace.scoring.scorer import Scorer
from tailrace.scoring.writers.destination import Destination


def main(options: Namespace) -> None:
    start = time.monotonic()
    if format_of(options.path) not in (None, "text", "jsonl") and os.path.isfile(options.path):
        raise InvalidArgumentError(
            f"{options.path} is not a model", fix="name the model first, then the input"
        )
    destination = Destination(options.output, options.output_format)
    fields = {field.name for field in dataclasses.fields(ReadOptions)}
    reading = ReadOptions(**{name: value for name, value in vars(options).items() if name in fields})
    sources = list_inputs(options.sources, reading)
    destination.refuse_among(path for x in sources for path in [x.path, *map(as_path, x.images)])
    runner = _runner(options.ray)
    inputs, choices = _understand(options, destination)
    scorer = Scorer(inputs.signature, choices.constants, options.batch_size, options.skip_bad_rows)
    with ExitStack() as stack:
        if not destination.is_stream:  # A pipe has no draft, and a write to it may never end.
            stack.enter_context(_exiting_on_termination())
        report = Report(options.json)
        # A bar would be drawn over rows that go to the same terminal.
        if sys.stderr.isatty() and not (options.json or (destination.is_stream and sys.stdout.isatty())):
            from tailrace.cli.progress import showing_rows

            report.show_progress = stack.enter_context(showing_rows())
        job = Job(Binder(inputs, choices), scorer, destination, report)
        job.run(sources, reading, runner)
    report.summarize(job, destination, time.monotonic() - start)


def _runner(ray_address: str | None) -> Runner:
    if ray_address is None:
        return run_here
    from tailrace.scoring.ray_runner import runner_for

    return runner_for(ray_address)


def _understand(options: Namespace, destination: Destination) -> tuple[ModelInputs, Choices]:
    named = [word.partition("=")[0] for word in (*options.columns, *options.constant) if "=" in word]
    model = request.open_model(options, options.precision)
    signature = _selected(request.signature_of(model, options, named), options.select)
    written = [name for key, spec in signature.outputs.items() for name in column_names(key, spec)]
    if destination.format == "npy" and (len(written) > 1 or options.key):
        raise InvalidArgumentError(
            f"a .npy file holds one array, but there are {listing([*(options.key or ()), *written])}",
            fix="write .npz, or choose one output with --select",
        )
    inputs = ModelInputs(signature)
    columns = _by_name(options.columns, inputs, "--columns NAME=COLUMNS")
    constants = _by_name(options.constant, inputs, "--constant NAME=VALUE")
    if both := [name for name in columns if name in constants]:
        raise InvalidArgumentError(f"both --columns and --constant are given for {listing(both)}")
    fills = _fills(options.fill, inputs)
    return inputs, Choices(columns, _values(constants, inputs), options.key, options.no_batch_axis, fills)


def _selected(signature: Signature, lists: list[str] | None) -> Signature:
    every = signature.outputs
    keys = [key for text in lists or every for key in ([text] if text in every else text.split(","))]
    if not keys or any(key not in every for key in keys):
        cause = f"there is no output {listing(key for key in keys if key not in every)}"
        raise InvalidArgumentError(
            cause if keys else "it has no outputs", fix=f"its outputs are {listing(every)}"
        ).at(f"signature {signature.name!r}")
    outputs = {key: every[key] for key in keys}
    return Signature(signature.name, signature.loaded, signature.inputs, outputs, signature.defaults)


def _by_name(words: Iterable[str], inputs: ModelInputs, usage: str) -> dict[str, str]:
    """For inputs and features. A lone input's name may be left out."""
    found: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        try:
            if not (equals and inputs.feature(name)):
                name = request.key_of(inputs.signature, name if equals else None)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(error.cause, fix=f"use {usage} with {listing(inputs.names)}") from None
        if name in found:
            raise InvalidArgumentError(f"{usage.split()[0]} is given twice for {name!r}")
        found[name] = value if equals else word
    return found


def _values(words: Mapping[str, str], inputs: ModelInputs) -> dict[str, Any]:
    values = {}
    for name, word in words.items():
        feature = inputs.feature(name)
        spec = TensorSpec([], feature.dtype) if feature else inputs.signature.inputs[name]
        try:
            value = request.single_value(word, name, spec)
            values[name] = to_array(value, spec.dtype) if isinstance(spec, TensorSpec) else value
        except OpError as error:
            raise error.at(f"--constant {name}") from None
    return values


def _fills(words: list[str], inputs: ModelInputs) -> dict[str, float | bytes]:
    """One without a name is for all the numbers that have no default and can hold it."""
    fills: dict[str, float | bytes] = {}
    for word in (word for word in words if "=" not in word):
        for name in inputs.names:
            feature = inputs.feature(name)
            with suppress(OpError):
                if not isinstance(fill := _fill(word, name, inputs), bytes) and (
                    not feature or feature.is_required
                ):
                    fills[name] = fill
        if not fills:
            raise InvalidArgumentError(
                f"--fill {word} suits no input of numbers",
                fix=f"use --fill NAME=VALUE with {listing(inputs.names)}",
            )
    named = _by_name((word for word in words if "=" in word), inputs, "--fill NAME=VALUE")
    return fills | {name: _fill(word, name, inputs) for name, word in named.items()}


def _fill(word: str, name: str, inputs: ModelInputs) -> float | bytes:
    dtype = (inputs.feature(name) or inputs.signature.inputs[name]).dtype
    if dtype is dtypes.string:
        return os.fsencode(word)
    for number in (int, float):
        with suppress(ValueError, OverflowError):
            value, is_wrong = cast(np.array([number(word)], number), dtype)
            if is_wrong is None:
                fill: float = value.item()
                return fill
    raise InvalidArgumentError(f"--fill {name} needs a valid {dtype.name}, but is {word!r}")


@contextmanager
def _exiting_on_termination() -> Iterator[None]:
    """By way of an exception, so that the output's draft is removed."""
    with ExitStack() as stack:
        for name in ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ():
            if (number := getattr(signal, name, None)) and signal.getsignal(number) is signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, lambda n, _: sys.exit(128 + n)))
        yield
