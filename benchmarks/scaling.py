"""How much models gain from more threads: by the compiler's cost model, and measured where there are cores.

    python benchmarks/scaling.py ../bench/models/resnet50 ../bench/models/mobilenet_v2 --worst 5

Each count of threads runs in a process of its own, which also checks the outputs against TensorFlow's.
The modelled gains leave out what `cpu/cost_model.py` does, above all the limit of the memory's bandwidth.
So the last column has the rate at which the weights would have to arrive, on 16 threads.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from cases import Case, to_numpy

import tailrace as tr
from tailrace.compiler.cpu.cost_model import step_cycles
from tailrace.core.process.topology import core_count
from tailrace.runtime.jit.profile import profile
from tailrace.runtime.jit.tiering import Purpose, purpose

EXAMINED = 16  # threads


def run(folder: Path, threads: int, seconds: float) -> dict[str, Any]:
    case = Case.read(folder)
    signature = tr.load(case.path, tags=case.spec["tags"]).signatures[case.spec["signature"]]
    request = dict(zip(case.spec["inputs"], case.inputs, strict=True))
    purpose.set(Purpose.REHEARSAL)  # Calls wait for code for exactly their shapes.
    *_, outputs = (signature(**request) for _ in range(3))
    case.check([to_numpy(outputs[name].numpy()) for name in case.spec["outputs"]])
    times, end = [], time.perf_counter() + seconds
    while threads <= core_count() and (start := time.perf_counter()) < end:
        signature(**request)
        times.append(time.perf_counter() - start)
    found = profile(signature.executable(request), lambda: signature(**request), 1)
    return {
        "seconds": min(times, default=None),
        "weight_bytes": sum(native.program.packed_bytes for native in found.programs),
        "steps": [
            (
                k.step.detail.partition(": ")[2] or k.step.detail,
                k.runs * k.step.cycles,
                k.runs * step_cycles(k.step, threads),
            )
            for k in found.kernels
        ],
    }


def in_a_process(folder: Path, threads: int, seconds: float) -> dict[str, Any]:
    command = [sys.executable, __file__, str(folder), "--only", str(threads), "--seconds", str(seconds)]
    found: dict[str, Any] = json.loads(
        subprocess.check_output(
            command, env=os.environ | {"TAILRACE_THREADS": str(threads), "TAILRACE_JIT": "always"}
        )
    )
    return found | {"cycles": sum(shared for *_, shared in found["steps"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", type=Path, help="folders that setup.sh has exported")
    parser.add_argument("--threads", nargs="+", type=int, default=[2, 4, 8, EXAMINED, 32, 64])
    parser.add_argument("--seconds", type=float, default=2, help="of timing, for each count")
    parser.add_argument(
        "--worst", type=int, default=0, help=f"list the steps that lose most on {EXAMINED} threads"
    )
    parser.add_argument("--only", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        print(json.dumps(run(options.cases[0], options.only, options.seconds)))
        return
    print(f"{'modelled (measured)':20}", *(f"{n:>13}" for n in options.threads), "   GB/s")
    for folder in options.cases:
        one, *others = (in_a_process(folder, n, options.seconds) for n in (1, *options.threads))
        cells = [
            f"{one['cycles'] / x['cycles']:.2f}x"
            + (f" ({one['seconds'] / x['seconds']:.2f}x)" if x["seconds"] else "")
            for x in others
        ]
        examined, losses = dict(zip(options.threads, others, strict=True)).get(EXAMINED), Counter[str]()
        if examined and one["seconds"]:
            seconds = one["seconds"] * examined["cycles"] / one["cycles"]
            cells.append(f"{one['weight_bytes'] / seconds / 1e9:7.0f}")
        print(
            f"{folder.name:20}",
            *(f"{cell:>13}" for cell in cells[: len(others)]),
            *cells[len(others) :],
            flush=True,
        )
        for what, alone, shared in examined["steps"] if examined else ():
            losses[what] += (shared - alone / EXAMINED) / examined["cycles"]
        for what, loss in losses.most_common(options.worst):
            print(f"    {loss:5.1%} of the time is lost in {what}")


if __name__ == "__main__":
    main()
