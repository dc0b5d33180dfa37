"""Keras models' checkpoints and SavedModels pass between TensorFlow and the stand-in, in both directions."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tools.oracle import tf

ROOT = Path(__file__).parents[2]


@pytest.mark.filterwarnings("ignore")  # Keras's own use of NumPy is out of date.
def test_each_resumes_and_serves_what_the_other_wrote(tmp_path):
    from tests.live import keras_files

    assert keras_files.tf is tf
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    keras_files.write(theirs)
    path = os.pathsep.join(filter(None, [str(ROOT / "standin/src"), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", keras_files.__name__, theirs, ours]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, cwd=ROOT, check=True)
    keras_files.read(ours)
