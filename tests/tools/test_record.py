"""The recording command and what it shares with the tests, as far as they work without TensorFlow."""

import ast
import subprocess
import sys

import numpy as np
import pytest

import tailrace as tr
from tests.support.clusters import ROOT
from tests.support.recordings import assert_same_plain, plain, read_recording, typed, write_recording
from tools.record.__main__ import RECORDINGS


def record(*names):
    command = [sys.executable, "-m", "tools.record", *names]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_the_table_has_every_recording_and_no_other():
    defined = {
        (path.stem, node.name, bool(node.args.vararg))
        for path in (ROOT / "tools/record").glob("*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.FunctionDef) and node.name.startswith("record_")
    }
    assert defined == {(x.module, f"record_{name}", bool(x.part)) for name, x in RECORDINGS.items()}


def test_no_name_lists_them():
    assert [line.split()[0].partition("[")[0] for line in record().stdout.splitlines()] == list(RECORDINGS)


@pytest.mark.parametrize("name", ["nothing", "gfile/part"])
def test_a_wrong_name_is_refused_before_anything_is_recorded(name):
    result = record("lookup", name)
    assert (result.returncode, result.stdout) == (2, "")
    assert f"there is no recording {name!r}" in result.stderr


@pytest.mark.parametrize("name", ["recorded.json", "recorded.json.gz"])
def test_outcomes_are_read_as_they_were_written(name, tmp_path):
    result = {"x": (tr.constant([1, 2]), tr.constant(b"text")), "y": [None, 0.5]}
    outcomes = {"plain": plain(result), "typed": typed(result)}
    write_recording(tmp_path / name, outcomes)
    assert read_recording(tmp_path / name) == outcomes
    assert outcomes["plain"] == {"x": [[1, 2], "text"], "y": [None, 0.5]}


def test_the_typed_form_tells_types_apart():
    assert typed([1]) != typed((1,))
    assert typed(np.int32(1)) != typed(np.int64(1))


@pytest.mark.parametrize("wrong", [[1, 0.6], [True, 0.5], [1], "10"])
def test_plain_results_must_match(wrong):
    assert_same_plain([1, 0.500001], [1, 0.5], rtol=1e-5)
    with pytest.raises((AssertionError, ValueError)):
        assert_same_plain(wrong, [1, 0.5], rtol=1e-5)
