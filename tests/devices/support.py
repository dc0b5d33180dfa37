import subprocess
import sys
import textwrap
from pathlib import Path

import tailrace as tr

CPU = "/job:localhost/replica:0/task:0/device:CPU:"
MATRIX, SQUARED = [[1.0, 2.0], [3.0, 4.0]], [[7, 10], [15, 22]]


def endless():
    """A function that never returns, unless its argument is negative."""
    return tr.function(lambda x: tr.while_loop(lambda y: y >= 0, lambda y: (y * 0.5 + 1,), (x,))[0])


def run_python(code):
    """In a new process, for what can happen only once in one."""
    root = Path(__file__).parents[2]
    command = [sys.executable, "-c", textwrap.dedent(code)]
    finished = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120, check=False)
    assert finished.returncode == 0, finished.stderr
    return finished
