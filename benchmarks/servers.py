"""Run a model server in a process of its own, on free ports of the loopback, with an empty code cache."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

SECONDS_TO_END = 60


class Running(NamedTuple):
    process: subprocess.Popen[bytes]
    grpc: str
    rest: str
    log: Path  # It holds the standard error.
    seconds_to_start: float

    @property
    def pid(self) -> int:
        return self.process.pid


def serving(
    model: Path, *flags: str, program: Sequence[str] = ("-m", "tailrace", "serve")
) -> AbstractContextManager[Running]:
    """The model, or the folder of its versions, is served under the name "model"."""
    return running(
        *program, model, "--model_name=model", "--port=any", "--rest_api_port=any", "--json", *flags
    )


@contextmanager
def running(*arguments: object) -> Iterator[Running]:
    """Python with these arguments, once it has printed its addresses as a line of JSON."""
    with tempfile.TemporaryDirectory() as scratch, open(log := Path(scratch, "log"), "wb") as errors:
        environment, start = os.environ | {"TAILRACE_CACHE_DIR": f"{scratch}/cache"}, time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=environment) as process:
            try:
                if not (line := process.stdout.readline()):
                    sys.exit(log.read_text())
                ready = json.loads(line)
                yield Running(process, ready["grpc"], ready.get("rest"), log, time.perf_counter() - start)
                process.terminate()
                process.wait(SECONDS_TO_END)
            finally:
                process.kill()
