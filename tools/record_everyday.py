"""Record what TensorFlow gives for the programs in tests/api/everyday_programs."""

import gzip
import json

from tests.support import everyday
from tools.oracle import tf


def record(program, mode):
    try:
        return [everyday.encode(x) for x in everyday.outcome(tf, program, mode)]
    except Exception as error:
        print(f"{type(error).__name__}: {program}")  # So that a mistake in a program is noticed.
        return type(error).__name__


def modes(table, program):
    return ("eager", "traced") if table == "random" and everyday.note(program) != "eager" else ("eager",)


outcomes = {
    program: {mode: record(program, mode) for mode in modes(table, program)}
    for table, program in everyday.programs()
}
everyday.RECORDING.write_bytes(gzip.compress(json.dumps(outcomes).encode(), mtime=0))
