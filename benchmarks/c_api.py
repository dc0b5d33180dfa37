"""Time TF_SessionRun and eager ops beside TensorFlow's own library and our Python calls, and watch memory.

Usage: uv run --group tensorflow python benchmarks/c_api.py MODELS [NAME...]
MODELS is the folder that make_models.py has filled. A name is a model's, or `eager`.
"""

import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

import tailrace as tr
from tailrace.capi.build import install

ROUNDS, SECONDS_PER_ROUND = 15, 0.2
OPS = 500  # in a round


def build(scratch, name):
    ours = install()
    libraries = {"tailrace from C": ours.libs}
    if found := importlib.util.find_spec("tensorflow"):
        wheel = Path(found.origin).parent
        names = ["-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2"]
        libraries["TensorFlow from C"] = [f"-L{wheel}", f"-Wl,-rpath,{wheel},--allow-shlib-undefined", *names]
    programs = {label: scratch / f"{name} {label}" for label in libraries}
    for label, flags in libraries.items():
        source = Path(__file__).with_name(f"{name}.c")
        subprocess.run(["cc", "-O2", source, "-o", programs[label], *ours.cflags, *flags], check=True)
    return programs


def describe(folder):
    """The C program's arguments, and the same call in Python."""
    case, model = json.loads((folder / "case.json").read_text()), tr.load(folder / "model")
    saved = model.file.meta_graph.signature_def[case["signature"]]
    (key,), fetched = case["inputs"], saved.outputs[case["outputs"][0]].name
    shape = np.load(folder / "expected.npz")["in_0"].shape
    x = (np.arange(np.prod(shape)) % 17 / 17).astype(np.float32).reshape(shape)
    signature, fed = model.signatures[case["signature"]], saved.inputs[key].name.partition(":")[0]
    return [folder / "model", *fetched.split(":"), fed, *map(str, shape)], lambda: signature(**{key: x})


def median_seconds(call, count):
    seconds = []
    for _ in range(count):
        began = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def start(*command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, text=True, bufsize=1, **pipes)


def one_round(process):
    process.stdin.write("\n")
    return float(process.stdout.readline())


def compare_eager(programs):
    """The mean of a short round, since reading the clock would weigh on one op."""
    x = tr.constant([[1.0, 2.0], [3.0, 4.0]])
    calls = {
        "add": lambda: x + x,
        "matmul": lambda: tr.matmul(x, x, transpose_b=True),
        "round_trip": lambda: ((y := tr.constant(x.numpy())) + y).numpy(),
    }
    for name, call in calls.items():
        print(f"eager {name}")
        with ExitStack() as stack:
            running = {label: stack.enter_context(start(x, name, str(OPS))) for label, x in programs.items()}
            rounds = {"tailrace from Python": lambda call=call: timeit.timeit(call, number=OPS) / OPS}
            rounds |= {label: partial(one_round, process) for label, process in running.items()}
            seconds = [[run() for run in rounds.values()] for _ in range(4 * ROUNDS)]
        for label, best in zip(rounds, np.min(seconds, axis=0), strict=True):
            print(f"  {label:21} {best * 1e6:10.1f} us", flush=True)


def compare(programs, arguments, call):
    """The three take turns, and the best round of each counts."""
    count = max(int(SECONDS_PER_ROUND / median_seconds(call, 7) / 4), 9)
    rounds, notes = {"tailrace from Python": []}, {}
    with ExitStack() as stack:
        running = {}
        for label, program in programs.items():
            process = start(program, "time", str(count), *arguments)
            running[label], rounds[label] = stack.enter_context(process), []
            first, mib = map(float, process.stdout.readline().split())
            notes[label] = f"first answer after {first:.2f} s, {mib:.0f} MiB"
        for _ in range(ROUNDS):
            rounds["tailrace from Python"].append(median_seconds(call, count))
            for label, process in running.items():
                rounds[label].append(one_round(process))
    for label, seconds in rounds.items():
        print(f"  {label:21} {min(seconds) * 1e6:10.1f} us  {notes.get(label, '')}", flush=True)


def main():
    models, *names = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        programs = build(Path(scratch), "c_api")
        for name in names or ["eager", "mlp", "resnet50"]:
            if name == "eager":
                compare_eager(build(Path(scratch), "c_api_eager"))
                continue
            print(name)
            arguments, call = describe(Path(models, name))
            compare(programs, arguments, call)
            for mode, count in [("runs", 100_000), ("loads", 500)] if name == "mlp" else []:
                print(f"  after each fifth of {count:,} {mode}: ", end="", flush=True)
                subprocess.run([programs["tailrace from C"], mode, str(count), *arguments], check=True)


if __name__ == "__main__":
    main()
