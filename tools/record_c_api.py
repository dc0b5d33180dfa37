"""Record what the C programs of tests/capi print when they are linked to TensorFlow.

Usage: uv run --group tensorflow python -m tools.record_c_api [NAME...]
"""

import sys
import tempfile
from pathlib import Path

from tests.support.c_programs import FOLDER, PROGRAMS, compile_c, run_tensorflow, tensorflow_flags


def main():
    cflags, libs = tensorflow_flags()
    for name in sys.argv[1:] or PROGRAMS:
        with tempfile.TemporaryDirectory() as scratch:
            program = compile_c(PROGRAMS[name], Path(scratch, name), *cflags, *libs)
            (FOLDER / "recorded" / f"{name}.txt").write_text(run_tensorflow(program, Path(scratch)))


if __name__ == "__main__":
    main()
