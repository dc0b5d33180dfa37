"""Time TF_SessionRun and eager ops beside TensorFlow's own library and our Python calls, and watch memory.

Usage: uv run --group tensorflow python benchmarks/c_api.py MODELS [NAME...]
MODELS is DIR/models, which setup.sh has filled. A name is a model's, or `eager`.
"""

import importlib.util
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from measuring import lowest_of_turns, print_table, turn
from peers import Peer

import tailrace as tr
from tailrace.capi.build import install

FROM_PYTHON = "tailrace from Python"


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


def time_beside(call, peers):
    """The microseconds of a call in Python, and of the same in each C program."""
    turns = {FROM_PYTHON: partial(turn, call)} | {label: partial(x.ask, "turn") for label, x in peers.items()}
    return {label: 1e6 * seconds for label, seconds in lowest_of_turns(turns).items()}


def compare_eager(programs):
    x = tr.constant([[1.0, 2.0], [3.0, 4.0]])
    calls = {
        "add": lambda: x + x,
        "matmul": lambda: tr.matmul(x, x, transpose_b=True),
        "round_trip": lambda: ((y := tr.constant(x.numpy())) + y).numpy(),
    }
    rows = []
    for name, call in calls.items():
        with ExitStack() as stack:
            peers = {
                label: stack.enter_context(Peer(x, name, is_quiet=True)) for label, x in programs.items()
            }
            rows.append([name, *time_beside(call, peers).values()])
    print_table(["Eager, microseconds", FROM_PYTHON, *programs], rows)


def compare(name, programs, arguments, call):
    peers, starts = {}, {FROM_PYTHON: [None, None]}
    with ExitStack() as stack:
        for label, program in programs.items():
            peers[label] = stack.enter_context(Peer(program, "time", 0, *arguments, is_quiet=True))
            starts[label] = peers[label].read()
        rows = [[label, time, *starts[label]] for label, time in time_beside(call, peers).items()]
    print_table([name, "Microseconds", "First answer, s", "MiB"], rows)


def main():
    models, *names = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        programs = build(Path(scratch), "c_api")
        for name in names or ["eager", "mlp", "resnet50"]:
            if name == "eager":
                compare_eager(build(Path(scratch), "c_api_eager"))
                continue
            arguments, call = describe(Path(models, name))
            compare(name, programs, arguments, call)
            for mode, count in [("runs", 100_000), ("loads", 500)] if name == "mlp" else []:
                print(f"After each fifth of {count:,} {mode}: ", end="", flush=True)
                subprocess.run([programs["tailrace from C"], mode, str(count), *arguments], check=True)


if __name__ == "__main__":
    main()
