"""Call random programs with lengths that keep changing, eagerly and traced, from an empty code cache.

Usage: uv run python -m tools.fuzz_lengths [SECONDS [FIRST_SEED [MOST_PROGRAMS]]]

It reports any exception, any failure to compile, and any answer that is not the interpreter's.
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
from tailrace.runtime.jit import compiled_region, tiering
from tailrace.runtime.jit.compilation_planner import CompilationPlanner
from tests.support.changing_lengths import calls, program

MOST_SECONDS = 120  # for one program
TOLERANCE = 2e-4  # of the largest element


def compile_soon(seed, served):
    """Waiting for the usual thresholds would leave little time for compiled code."""
    tiering._COMPILE_SECONDS_PER_NODE, tiering._FEWEST_SHAPES = 0, 2 + seed % 3
    tiering._SMALL_JOB = -1 if seed % 2 else tiering._SMALL_JOB
    compile_region, run_native = CompilationPlanner.compile, compiled_region.CompiledRegion.run
    reason = tiering.POLICIES["always"].reason_to_interpret

    def compile_for_free(planner, *arguments, **options):
        code, hotness = compile_region(planner, *arguments, **options), planner.hotness
        hotness.compile_seconds = 0 if hotness.compilations < 3 else hotness.compile_seconds
        return code

    def counted(code, arguments, times=None, lengths=()):
        served["general" if lengths else "exact"] += 1
        return run_native(code, arguments, times, lengths)

    CompilationPlanner.compile, compiled_region.CompiledRegion.run = compile_for_free, counted
    tiering.TieringPolicy.reason_to_interpret = lambda _, error: reason(error)


def check(seed, report):
    """In a process of its own, since what eager ops have compiled lasts as long as that."""
    faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
    compile_soon(seed, served := Counter())
    inputs, specs = calls(seed), [tr.TensorSpec([None] * 4)] * 2
    os.environ["TAILRACE_JIT"] = "never"
    interpreted = tr.function(program(seed), input_signature=specs)
    wanted = [interpreted(*arguments) for arguments in inputs]
    os.environ["TAILRACE_JIT"] = "blocking"
    for how, run in (("traced", tr.function(program(seed), input_signature=specs)), ("eager", program(seed))):
        for arguments, results in zip(inputs, wanted, strict=True):
            where = f"{how}, for {[x.shape for x in arguments]}"
            for got, want in zip(map(np.asarray, run(*arguments)), map(np.asarray, results), strict=True):
                assert np.isfinite(want).all(), where
                atol = TOLERANCE * abs(want).max(initial=1)
                np.testing.assert_allclose(got, want, rtol=0, atol=atol, err_msg=where, strict=True)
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
    calls_served = f"{served['exact']} calls of code for exact shapes, {served['general']} of general code"
    print(f"{served['programs']} programs, {calls_served}; seeds that failed: {faults}")
    return bool(faults) or not served["general"]


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
