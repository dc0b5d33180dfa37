"""Score CSV files with `tailrace score` and with a TensorFlow script, whole process against whole process.

Usage, with the Python that has tailrace: scoring.py DIR [--rows 100000,1000000] [--turns N] [--only MODEL]
DIR is the folder that setup.sh filled. A time is the lowest of the turns, and memory the highest.
scoring_peer.py has the models, the data and TensorFlow's script.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from measuring import print_table

MODELS = ("numeric", "examples")
PEER = Path(__file__).with_name("scoring_peer.py")


def run(command: Sequence[object], **variables: object) -> tuple[float, float]:
    """Its seconds, and the peak megabytes of its largest process, which are at least those of this one."""
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"} | {k: str(x) for k, x in variables.items()}
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), env=environment, stderr=subprocess.PIPE) as process:
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(process.args)} failed:\n{said.decode()}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def measure(peer: Sequence[object], folder: Path, name: str, rows: int, turns: int) -> list[object]:
    model, table = folder / name, folder / f"{name}-{rows}.csv"
    ours = [sys.executable, "-m", "tailrace", "score", model, table, "--output"]
    run([*ours, folder / "filled.csv"], TAILRACE_CACHE_DIR=folder / "code", TAILRACE_JIT="blocking")
    taken = [
        (
            run([*peer, "score", name, model, table, folder / "expected.csv"]),
            run([*ours, folder / "empty.csv"], TAILRACE_CACHE_DIR=tempfile.mkdtemp(dir=folder)),
            run([*ours, folder / "filled.csv"], TAILRACE_CACHE_DIR=folder / "code"),
        )
        for _ in range(turns)
    ]
    run([*peer, "compare", folder / "expected.csv", folder / "empty.csv", folder / "filled.csv"])
    seconds = [min(time for time, _ in own) for own in zip(*taken, strict=True)]
    megabytes = [max(peak for _, peak in own) for own in zip(*taken, strict=True)]
    return [name, f"{rows:,}", *seconds, seconds[1] / seconds[0], seconds[2] / seconds[0], *megabytes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", default="100000,1000000")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--only", choices=MODELS)
    options = parser.parse_args()
    peer, sizes = [options.folder / "venv/bin/python", PEER], list(map(int, options.rows.split(",")))
    with tempfile.TemporaryDirectory() as folder:
        run([*peer, "prepare", folder, *sizes])
        names = [options.only] if options.only else MODELS
        results = [measure(peer, Path(folder), name, rows, options.turns) for name in names for rows in sizes]
    caches = ("empty cache", "filled cache")
    heads = [f"{name}, s" for name in ("TensorFlow", *caches)] + [f"share, {name}" for name in caches]
    print_table(["Model", "Rows", *heads, *(f"{name}, MB" for name in ("TensorFlow", *caches))], results)


if __name__ == "__main__":
    main()
