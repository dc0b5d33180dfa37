"""Run a benchmark's contenders in processes of their own, which share no threads, memory or packages.

A script passes `run_script` its `main` and a class. `main` starts a `Peer` for each runtime, which runs
the script again to make an instance of the class, and then asks for its methods by lines of JSON.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

SERVE = "--serve"


class PeerEndedError(Exception):
    pass


class Peer:
    """A process that answers each line with a line of JSON."""

    def __init__(self, *command: object, is_quiet: bool = False, **variables: str) -> None:
        # Inherited settings for OpenBLAS would help or hinder only some of the runtimes.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS")}
        self._process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if is_quiet else None,
            env=inherited | variables,
            text=True,
        )

    @classmethod
    def of_runtime(cls, runtime: str, folder: Path, *arguments: object, **variables: str) -> "Peer":
        """Start this script again: in this Python for tailrace, or else in that of setup.sh's `folder`."""
        is_ours = runtime.startswith("tailrace")
        python = sys.executable if is_ours else folder / "venv/bin/python"
        return cls(python, sys.argv[0], SERVE, runtime, *arguments, is_quiet=not is_ours, **variables)

    def read(self) -> Any:
        if not (line := self._process.stdout.readline()):
            raise PeerEndedError(f"`{' '.join(self._process.args)}` ended with status {self._process.wait()}")
        return json.loads(line)

    def ask(self, method: str, *arguments: object) -> Any:
        with suppress(BrokenPipeError):  # Reading reports it.
            print(json.dumps([method, *arguments]), file=self._process.stdin, flush=True)
        return self.read()

    def __enter__(self) -> "Peer":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()


def run_script(main: Callable[[], None], contender: Callable[..., object]) -> None:
    """Call `main`. In a peer's process, make the contender from the command's arguments and answer for it."""
    if sys.argv[1:2] != [SERVE]:
        main()
        return
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Some runtimes print.
    instance = contender(*sys.argv[2:])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(instance, method)(*arguments)), file=replies, flush=True)
