"""TF1 scripts give TensorFlow's results, and go on from TensorFlow's files."""

import pytest

import tailrace.compat.v1 as v1
from tests.support.recordings import assert_same_plain, read_recording
from tests.v1 import scripts

RECORDED = read_recording(scripts.RECORDING)
pytestmark = pytest.mark.parametrize("kind", scripts.KINDS)


@pytest.mark.parametrize("name", scripts.SCRIPTS)
def test_script(name, kind, tmp_path, monkeypatch):
    if (name, kind) != ("trains_a_recurrent_language_model", "reference"):
        monkeypatch.setenv("TAILRACE_JIT", "never")  # To compile them all would take seconds.
    assert_same_plain(
        scripts.outcome(v1, scripts.SCRIPTS[name], kind, tmp_path), RECORDED[f"{name}/{kind}"], 1e-4
    )


def test_training_resumes_from_tensorflows_files(kind, monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "never")
    found = scripts.outcome(v1, scripts.read_files, kind, scripts.FOLDER / kind)
    assert_same_plain(found, RECORDED[f"read_files/{kind}"], 1e-4)
