"""Collectives between real processes. They need the dependency group `mpi`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tailrace as tr

MPIEXEC = Path(sys.executable).with_name("mpiexec")
LOOPBACK = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
JOBS = Path(__file__).with_name("jobs.py")
EXAMPLE = Path(__file__).parents[2] / "examples" / "data_parallel" / "train.py"

pytestmark = pytest.mark.skipif(not MPIEXEC.exists(), reason="needs: uv sync --group mpi")


def launch(count, *arguments):
    command = [MPIEXEC, *LOOPBACK, "-n", str(count), sys.executable, *arguments]
    environment = os.environ | {"MPIEXEC_TIMEOUT": "120"}  # Unlike a kill from here, it ends every process.
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def assert_passes(count, *jobs):
    finished = launch(count, JOBS, *jobs)
    assert (finished.returncode, finished.stderr, finished.stdout) == (0, "", "done\n" * count)


def test_two_clients():
    """NET-18."""
    assert_passes(2, "two_clients", "with_a_parallel_device", "disagreements")


def test_every_collective():
    assert_passes(3, "every_collective")


def test_aborting():
    """NET-19."""
    assert_passes(2, "aborting")


def test_a_peer_that_ends_is_noticed():
    assert_passes(2, "one_leaves")


@pytest.mark.parametrize(
    ("job", "error"), [("one_raises", "UnavailableError"), ("one_freezes", "DeadlineExceededError")]
)
def test_a_failing_peer_ends_the_job(job, error):
    finished = launch(2, JOBS, job)
    assert finished.returncode and error in finished.stderr
    assert "TIMED OUT" not in finished.stdout + finished.stderr


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    def weights(count, *options):
        prefix = str(tmp_path_factory.mktemp("trained") / "weights")
        finished = launch(count, EXAMPLE, "--steps", "30", "--checkpoint", prefix, *options)
        assert finished.returncode == 0, finished.stderr
        losses = [float(line.split()[-1]) for line in finished.stdout.splitlines()]
        assert losses[-1] < losses[0]
        reader, names = tr.train.load_checkpoint(prefix), ("hidden", "bias", "output")
        return np.concatenate(
            [reader.get_tensor(f"model/{x}/.ATTRIBUTES/VARIABLE_VALUE") for x in names], None
        )

    return weights


def test_two_ranks_give_the_weights_of_one_process_on_the_joint_batch(train):
    alone = train(1)
    np.testing.assert_allclose(train(2), alone, atol=1e-5)
    np.testing.assert_allclose(train(2, "--eager"), alone, atol=1e-5)
