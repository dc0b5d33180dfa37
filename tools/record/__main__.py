"""Record what TensorFlow does, for the tests to compare with.

Usage: uv run --group tensorflow python -m tools.record NAME[/PART] ...

NAME/PART records one part of a recording that has them, as in `ops/pooling`. With no name, this
lists the recordings.
"""

import argparse
import importlib
import subprocess
import sys
from typing import NamedTuple


class Recording(NamedTuple):
    """The function `record_NAME` of a module in this package makes it, given the parts to record."""

    module: str
    purpose: str
    part: str = ""  # What a part is, if it has them.


RECORDINGS = {
    "ops": Recording("tables", "Outputs or errors for the rows of tests/ops", "TABLE"),
    "gradients": Recording("tables", "First and second derivatives for the rows of tests/gradients", "TABLE"),
    "lookup": Recording("programs", "Each step of the scripts on lookup tables"),
    "everyday": Recording("programs", "Values and gradients of the one-line programs of tests/api", "TABLE"),
    "user_programs": Recording("programs", "Results of the whole programs of tests/api", "MODULE"),
    "keras": Recording("programs", "Results of the Keras programs of tests/keras"),
    "autodiff": Recording("programs", "Tapes, traced functions, branches and loops"),
    "devices": Recording("programs", "Placement, executors and the configuration of devices"),
    "distribute": Recording("programs", "Distribution strategies on two logical CPUs"),
    "parallel": Recording("programs", "The parallel device"),
    "graphs": Recording("programs", "Graphs and sessions under their Python names, and a TF1 graph's file"),
    "v1_scripts": Recording("first_version", "TF1 scripts, and the files that they write"),
    "plugins": Recording("programs", "How op declarations are read, and the hooks for Python code"),
    "gfile": Recording("programs", "What `io.gfile` does with local files"),
    "c_api": Recording("processes", "What the C programs of tests/capi print", "PROGRAM"),
    "cluster": Recording("processes", "A client's results on two workers, in a network namespace"),
    "models": Recording("models", "Small saved models, with the answers to a few calls", "MODEL"),
    "formats": Recording("formats", "Files of each format, and what is read from them"),
    "saved_objects": Recording("saving", "SavedModels of Python objects, with the answers to each use"),
    "training": Recording("saving", "Modules, optimizers and checkpoints, with some of their files"),
    "v1_names": Recording("package_data", "For the package: how the names of `compat.v1` differ from TF2's"),
    "tensorflow_names": Recording("standin_names", "For the stand-in: TensorFlow's public and private names"),
    "lacking_ops": Recording("package_data", "For the package: the outputs of the ops that tailrace lacks"),
}


def listing():
    usages = {name: f"{name}[/{x.part}]" if x.part else name for name, x in RECORDINGS.items()}
    return "\n".join(f"{usages[name]:24}{recording.purpose}" for name, recording in RECORDINGS.items())


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.record", description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME[/PART]", help="with none, list the recordings")
    wanted = {}
    for argument in parser.parse_args().names:
        name, _, part = argument.partition("/")
        if name not in RECORDINGS or (part and not RECORDINGS[name].part):
            parser.error(f"there is no recording {argument!r}. There are:\n{listing()}")
        wanted.setdefault(name, []).append(part)

    if not wanted:
        print(listing())
    elif len(wanted) == 1:
        ((name, parts),) = wanted.items()
        module = importlib.import_module(f"tools.record.{RECORDINGS[name].module}")
        getattr(module, f"record_{name}")(*(parts if all(parts) else ()))
    else:
        # Each gets a process, since some change TensorFlow for good: its devices, or eager execution.
        for name, parts in wanted.items():
            print(f"== {name}", flush=True)
            command = [sys.executable, "-m", "tools.record", *(f"{name}/{part}" for part in parts)]
            if status := subprocess.run(command).returncode:
                sys.exit(status)


if __name__ == "__main__":
    main()
