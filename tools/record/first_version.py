"""Record the TF1 scripts of tests/v1, and the files that TensorFlow leaves for tailrace to go on from."""

import shutil
import tempfile

from tests.support.recordings import write_recording
from tests.v1 import scripts
from tools.oracle import tf


def record_v1_scripts():
    outcomes = {}
    for kind in scripts.KINDS:
        for name, script in scripts.SCRIPTS.items():
            with tempfile.TemporaryDirectory() as folder:
                outcomes[f"{name}/{kind}"] = scripts.outcome(tf.compat.v1, script, kind, folder)
        shutil.rmtree(files := scripts.FOLDER / kind, ignore_errors=True)
        scripts.outcome(tf.compat.v1, scripts.write_files, kind, files)
        outcomes[f"read_files/{kind}"] = scripts.outcome(tf.compat.v1, scripts.read_files, kind, files)
    write_recording(scripts.RECORDING, outcomes)
