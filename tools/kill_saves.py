"""Kill overwriting saves at random moments, and check that each leaves one whole version.

    python -m tools.kill_saves --kills 100

A child process saves version after version to one place, and gets SIGKILL. The files must then load,
and hold either the last version that the child reported as saved or the one after it, unmixed.
"""

import argparse
import itertools
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tailrace as tr

TENSORS = 4


def model(version, size):
    """The version is in every variable, and as a constant in the graph."""
    root = tr.Module()
    root.weights = [tr.Variable(np.full(size, version, np.int32)) for _ in range(TENSORS)]
    root.version = tr.function(lambda: tr.constant(version), input_signature=[])
    return root


def versions_in(root):
    return {int(x) for weight in root.weights for x in (np.min(weight.numpy()), np.max(weight.numpy()))}


def restored(prefix, size):
    tr.train.Checkpoint(root := model(-1, size)).restore(prefix)
    return versions_in(root)


def loaded(folder):
    root = tr.load(folder)
    return versions_in(root) | {int(root.version())}


def managed(root, folder, version):
    tr.train.CheckpointManager(tr.train.Checkpoint(root), folder, max_to_keep=1).save(version % 3)


# How to save a version in a folder, and how to find the versions that are there.
KINDS = {
    "checkpoint": (
        lambda root, folder, version: tr.train.Checkpoint(root).write(folder / "model"),
        lambda folder, size: restored(folder / "model", size),
    ),
    "manager": (managed, lambda folder, size: restored(tr.train.latest_checkpoint(folder), size)),
    "saved_model": (
        lambda root, folder, version: tr.saved_model.save(root, folder / "model"),
        lambda folder, size: loaded(folder / "model"),
    ),
}


def save_until_killed(save, first, delay):
    """Give the last version whose save had returned, and whether another save was under way."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            for version in itertools.count(first):
                save(version, lambda mark: os.write(writing, mark))
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(1)
    os.close(writing)
    with os.fdopen(reading, "rb") as marks:
        progress = marks.read(1)
        time.sleep(delay)
        os.kill(child, signal.SIGKILL)
        if not os.WIFSIGNALED(os.waitpid(child, 0)[1]):
            raise SystemExit("a save failed by itself")
        progress += marks.read()
    return first - 1 + progress.count(b")"), progress.endswith(b"(")


def run(kind, folder, kills, size, chance):
    """Give the number of failures."""
    write, read = KINDS[kind]

    def save(version, report=lambda mark: None):
        root = model(version, size)
        report(b"(")
        write(root, folder, version)
        report(b")")

    for version in range(3):
        start = time.perf_counter()
        save(version)
    seconds, clean = time.perf_counter() - start, count_files(folder)
    counts = dict.fromkeys(("old", "new", "lost or mixed"), 0)
    while sum(counts.values()) < kills:
        last, was_saving = save_until_killed(save, version + 1, chance.uniform(0, 3 * seconds))
        try:
            found = read(folder, size)
        except tr.errors.OpError as error:
            found = error
        outcome = "old" if found == {last} else "new" if found == {last + 1} else "lost or mixed"
        if outcome == "lost or mixed":
            print(f"{kind}: expected version {last} or {last + 1}, but found {found}")
        counts[outcome] += was_saving or outcome == "lost or mixed"
        version = last + (outcome == "new")
    for further in range(1, 4):
        save(version + further)
    left = count_files(folder) - clean
    print(f"{kind}: {kills} kills during a save: {counts}; {left} files left over after further saves")
    return counts["lost or mixed"] + left


def count_files(folder):
    return sum(path.is_file() for path in folder.rglob("*"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="for each kind")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--megabytes", type=float, default=4, help="the size of the model")
    parser.add_argument("--folder", type=Path, help="where to work, to try another filesystem")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    os.environ["TAILRACE_JIT"] = "never"  # The compiler's threads would not survive a fork.
    size, failures = max(1, int(args.megabytes * 2**20 / 4 / TENSORS)), 0
    for kind in args.kinds:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            failures += run(kind, Path(folder), args.kills, size, random.Random(args.seed))
    sys.exit(failures != 0)


if __name__ == "__main__":
    main()
