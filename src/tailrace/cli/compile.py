"""tailrace compile"""

import json
import os
import time
from argparse import Namespace

from tailrace.cli import display
from tailrace.cli.request import open_model, resolve
from tailrace.compiler import backend_for, cache
from tailrace.core.errors import FailedPreconditionError, OpError, redact
from tailrace.saving.load.model import Model
from tailrace.saving.load.warm_up import WarmUp

_SETTINGS = {"cache": "TAILRACE_CACHE_DIR", "cpu": "TAILRACE_CPU"}


def main(options: Namespace) -> None:
    os.environ.update({name: value for key, name in _SETTINGS.items() if (value := getattr(options, key))})
    if os.environ.get("TAILRACE_JIT") == "never" or not backend_for().supports_host():
        raise FailedPreconditionError(
            "nothing is compiled here: TAILRACE_JIT is never, or the platform has no back end",
            fix="unset TAILRACE_JIT, on x86-64 or Arm under Linux or macOS",
        )
    os.environ["TAILRACE_JIT"] = "blocking"  # Another machine's code in the cache will not do.
    wanted = backend_for().default_options()
    try:
        target = backend_for().target(wanted)
    except OpError as error:
        raise error.at("--cpu, which sets TAILRACE_CPU") if options.cpu else error from None
    cache.require_writable()
    start = time.perf_counter()
    sources, failures = _warm_up(model := open_model(options, options.precision), options)
    seconds = time.perf_counter() - start
    report = {
        "path": redact(options.path),
        "cache": str(cache.folder().absolute()),
        "cpu": target,
        "threads": wanted.threads,
        "precision": (precision := model._loaded_from.precision),
        "seconds": seconds,
        "signatures": sources,
    }
    if options.json and not failures:
        print(json.dumps(report, indent=2))
    elif sources and not options.json:
        out = display.console()
        took = display.amount(seconds, "s")
        how = target if precision == "float32" else f"{target}, {precision} precision"
        display.heading(out, f"Compiled into {report['cache']}", f"{how}, {wanted.threads} threads, {took}")
        display.table(out, ["signature*", "inputs"], ((name, f"with {x}") for name, x in sources.items()))
    if failures:
        raise failures[0]


def _warm_up(model: Model, options: Namespace) -> tuple[dict[str, str], list[OpError]]:
    """This process keeps no state, so even a signature that trains may have made-up inputs."""
    run, failures = WarmUp(model._loaded_from, lambda: model.default_signature), []
    if options.input or options.fetch:
        signature, inputs = resolve(model, options)
        run.with_requests(signature, [inputs])
        return run.sources, []
    for cold in run.with_saved_requests(options.signature):
        try:
            run.with_made_up_inputs(
                cold, f"give a real request with --signature {cold.name} --input NAME=VALUE"
            )
        except OpError as error:  # The other signatures are still worth having.
            failures.append(error)
    if not (run.sources or failures):
        raise FailedPreconditionError(
            "the model has no signature", fix="name tensors with --input and --fetch"
        )
    return run.sources, failures
