"""Workers and batch inference on Ray, which only a process in a namespace of its own ever imports."""

import json
import tempfile

import numpy as np
import pytest

from tests.support.clusters import NO_NAMESPACE, namespace, ray_environment, run_isolated

pytestmark = pytest.mark.skipif(not namespace(), reason=NO_NAMESPACE)


@pytest.fixture(scope="module")
def outcomes():
    with tempfile.TemporaryDirectory() as home:  # Short, since Ray's sockets are in it.
        return json.loads(
            run_isolated("-m", "tests.support.ray_programs", env=ray_environment(home)).splitlines()[-1]
        )


def test_training_ends_with_the_same_weights_though_workers_are_killed_and_frozen(outcomes):
    """NET-7, NET-16"""
    assert outcomes["replacements"] == 3
    assert np.ptp(outcomes["undisturbed"]) > 0.1
    # A new worker interprets its first call, where the old one ran compiled code.
    np.testing.assert_allclose(outcomes["disturbed"], outcomes["undisturbed"], rtol=0, atol=1e-6)


def test_an_idle_worker_is_replaced_too(outcomes):
    assert (outcomes["is_replaced_when_idle"], outcomes["on_the_replacement"]) == (True, 2)


def test_a_programs_own_error_is_not_retried(outcomes):
    assert outcomes["own_error"] == "InvalidArgumentError"


def test_closing_disconnects(outcomes):
    assert outcomes["devices_afterwards"] == 1


def test_the_batch_inference_example(outcomes):
    assert "digits: {3: 5000, 7: 5000}" in outcomes["example"]
