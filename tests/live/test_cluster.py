"""Our client on TensorFlow's workers, TensorFlow's on ours, and clusters that have one of each."""

import json

import pytest

from tests.support.cluster_programs import PROGRAMS, RECORDING, assert_same
from tests.support.clusters import NO_NAMESPACE, namespace, run_isolated
from tests.support.recordings import read_recording

pytestmark = pytest.mark.skipif(not namespace(), reason=NO_NAMESPACE)
PAIRS = [
    "tailrace:tensorflow",
    "tensorflow:tailrace",
    "tailrace:tailrace+tensorflow",
    "tensorflow:tensorflow+tailrace",
]
RECORDED = read_recording(RECORDING)

_FROZEN = """
import tailrace as tr
from tests.support.clusters import Worker, definition

@tr.function
def endless(x):
    return tr.while_loop(lambda y: y > 0, lambda y: [y + 1 - 1], [x])

def outcome(run):
    try:
        with tr.device("/job:worker"):
            return run()
    except tr.errors.OpError as error:
        return type(error).__name__

with Worker.of_tensorflow(0, 7000) as worker:
    from concurrent.futures import ThreadPoolExecutor, wait
    tr.cluster.Cluster.of().set_server_def(definition(worker), failure_timeout_ms=2000)
    call = ThreadPoolExecutor(1).submit(outcome, lambda: endless(tr.constant(1.0)))
    wait([call], timeout=4)
    print(call.done())
    worker.freeze()
    print(call.result(), outcome(lambda: tr.constant(1) + 1))
"""


@pytest.fixture(scope="module")
def outcomes():
    return json.loads(run_isolated("-m", "tests.support.cluster_programs", *PAIRS))


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("pair", PAIRS)
def test_programs_give_what_tensorflow_alone_gives(outcomes, pair, name):
    """NET-4, NET-5"""
    assert_same(outcomes[pair][name], RECORDED[name])


def test_a_busy_tensorflow_worker_is_waited_for_and_a_frozen_one_is_not():
    """NET-16"""
    assert run_isolated("-c", _FROZEN).split() == ["False", "UnavailableError", "UnavailableError"]
