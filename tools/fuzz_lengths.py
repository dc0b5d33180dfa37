"""Call random programs with lengths that keep changing, eagerly and traced, from an empty code cache.

Usage: uv run python -m tools.fuzz_lengths [SECONDS [FIRST_SEED [MOST_PROGRAMS]]]

Every third program is a small network, and the lengths in the others depend on the data. It reports any
failure to compile, any access beyond a buffer, and any answer or error that is not the interpreter's.
"""

import faulthandler
import itertools
import multiprocessing
import os
import sys
import time
from collections import Counter

import numpy as np

import tailrace as tr
from tailrace.compiler import pipeline  # noqa: F401  (Imported once, for all the children.)
from tailrace.compiler.cpu.runtime import loader
from tailrace.runtime.jit import compiled_region, tiering
from tailrace.runtime.jit.compilation_planner import CompilationPlanner
from tests.support import changing_lengths, measured_lengths
from tests.support.graphs import fenced_memory

MOST_SECONDS = 120  # for one program


def compile_soon(seed, served):
    """Waiting for the usual thresholds would leave little time for compiled code."""
    tiering._COMPILE_SECONDS_PER_NODE, tiering._FEWEST_SHAPES = 0, 2 + seed // 3 % 3
    tiering._SMALL_JOB = -1 if seed % 2 else tiering._SMALL_JOB
    compile_region, run_native = CompilationPlanner.compile, compiled_region.CompiledRegion.run
    reason = tiering.POLICIES["always"].reason_to_interpret

    def compile_for_free(planner, *arguments, **options):
        code, hotness = compile_region(planner, *arguments, **options), planner.hotness
        hotness.compile_seconds = 0 if hotness.compilations < 3 else hotness.compile_seconds
        return code

    def counted(code, arguments, times=None, lengths=()):
        results = run_native(code, arguments, times, lengths)
        served["declined" if results is None else "general" if lengths else "exact"] += 1
        return results

    CompilationPlanner.compile, compiled_region.CompiledRegion.run = compile_for_free, counted
    tiering.TieringPolicy.reason_to_interpret = lambda _, error: reason(error)


def outcome(run, arguments):
    try:
        return [*map(np.asarray, run(*arguments))]
    except tr.errors.OpError as error:
        return error


def assert_same(results, wanted, tolerance, where):
    if isinstance(wanted, Exception) or isinstance(results, Exception):
        assert type(results) is type(wanted), f"{where}: {results!r} for {wanted!r}"
        return
    for got, want in zip(results, wanted, strict=True):
        assert np.isfinite(want).all(), where
        atol = tolerance * abs(want).max(initial=1)
        np.testing.assert_allclose(got, want, rtol=0, atol=atol, err_msg=where, strict=True)


def check(seed, report):
    """In a process of its own, since what eager ops have compiled lasts as long as that."""
    faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
    compile_soon(seed, served := Counter())
    if seed % 5 == 0:  # Threads share even the smallest step.
        loader.CYCLES_WORTH_A_THREAD = 1
    family = measured_lengths if seed % 3 else changing_lengths
    inputs, program = family.calls(seed), family.program(seed)
    os.environ["TAILRACE_JIT"] = "never"
    interpreted = tr.function(program, input_signature=family.SIGNATURE).get_concrete_function()
    wanted = [outcome(interpreted, arguments) for arguments in inputs]
    os.environ["TAILRACE_JIT"] = "blocking"
    ways = {"traced": tr.function(program, input_signature=family.SIGNATURE)}
    if family is changing_lengths:  # The others choose their steps afresh in each turn of an eager loop.
        ways["eager"] = program
    with fenced_memory():
        for (how, run), (arguments, results) in itertools.product(
            ways.items(), zip(inputs, wanted, strict=True)
        ):
            where = f"{how}, for {[x.shape for x in arguments]}"
            assert_same(outcome(run, arguments), results, family.TOLERANCE, where)
    report.send(served)


def main(seconds="600", first="1000", most=None):
    faulthandler.enable()
    os.environ["TAILRACE_CACHE_DIR"] = os.devnull
    served, faults, end = Counter(), [], time.monotonic() + float(seconds)
    seeds = itertools.islice(itertools.count(int(first)), most and int(most))
    for seed in itertools.takewhile(lambda _: time.monotonic() < end, seeds):
        reports, report = multiprocessing.Pipe()
        child = multiprocessing.get_context("fork").Process(
            target=check, args=(seed, report), name=f"seed {seed}"
        )
        child.start()
        child.join()
        served += Counter(programs=1) + (Counter() if child.exitcode else reports.recv())
        faults += [seed] * bool(child.exitcode)
    calls_served = ", ".join(f"{served[kind]} {kind}" for kind in ("exact", "general", "declined"))
    print(f"{served['programs']} programs; native calls: {calls_served}; seeds that failed: {faults}")
    return bool(faults) or not served["general"]


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
