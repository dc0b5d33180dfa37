"""TensorFlow goes on from the checkpoint, meta graph and SavedModel that a TF1 script writes on tailrace."""

import pytest

import tailrace.compat.v1 as v1
from tests.support.recordings import assert_same_plain, read_recording
from tests.v1 import scripts
from tools.oracle import tf


@pytest.mark.parametrize("kind", scripts.KINDS)
def test_tensorflow_resumes_training(kind, tmp_path):
    scripts.outcome(v1, scripts.write_files, kind, tmp_path)
    found = scripts.outcome(tf.compat.v1, scripts.read_files, kind, tmp_path)
    assert_same_plain(found, read_recording(scripts.RECORDING)[f"read_files/{kind}"], 1e-4)
