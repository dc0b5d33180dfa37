"""Run TensorFlow in other processes.

This does not import `tools.oracle`, whose settings a cluster's client would inherit.
"""

import json
import sys
import tempfile
from pathlib import Path

from tests.support import c_programs, cluster_programs, clusters
from tests.support.recordings import write_recording


def record_c_api(*names):
    cflags, libs = c_programs.tensorflow_flags()
    for name in names or c_programs.PROGRAMS:
        with tempfile.TemporaryDirectory() as scratch:
            program = c_programs.compile_c(c_programs.PROGRAMS[name], Path(scratch, name), *cflags, *libs)
            printed = c_programs.run_tensorflow(program, Path(scratch))
        (c_programs.FOLDER / "recorded" / f"{name}.txt").write_text(printed)


def record_cluster():
    if not clusters.namespace():
        sys.exit(clusters.NO_NAMESPACE)
    pair = "tensorflow:tensorflow"
    outcomes = json.loads(clusters.run_isolated("-m", cluster_programs.__name__, pair))
    write_recording(cluster_programs.RECORDING, outcomes[pair])
