"""Random programs with control flow and state give TensorFlow's results in every tier.

The programs are the same in every run. TAILRACE_PROGRAMS says how many there are of each kind.
"""

import os
from functools import partial

import numpy as np
import pytest

from tailrace.core import errors, protos
from tailrace.graph.build.graph import Graph
from tailrace.graph.proto.importer import import_graph_def
from tailrace.runtime.jit.tiering import POLICIES
from tests.support.graphs import session_of
from tests.support.programs import optimized, program
from tools.oracle import tf

PROGRAMS = int(os.environ.get("TAILRACE_PROGRAMS", "6"))
LENGTHS = 3, 3, 3, 5, 3, 3, 5, 5

pytestmark = pytest.mark.filterwarnings("ignore:Converting sparse IndexedSlices")


def calls(seed):
    random = np.random.default_rng(seed)
    for length in LENGTHS:
        vectors = random.uniform(-1, 1, (2, length)).astype(np.float32)
        integers = random.integers(0, 7, 2, np.int32)
        yield dict(zip(["x:0", "y:0", "j:0", "k:0"], [*vectors, *integers], strict=True))


def history(run, reset, refusal, seed, results, variables):
    """Each call's results and the variables after it, or None where an assertion failed."""
    reset()
    for feeds in calls(seed):
        try:
            yield [*run(results, feeds), *run(variables)]
        except refusal as error:
            if "assertion failed" not in str(error):
                raise
            reset()
            yield None


def in_tensorflow(source, seed, names):
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.compat.v1.Session(graph=source, config=config) as session:
        reset = partial(session.run, "reset")
        return list(history(session.run, reset, tf.errors.InvalidArgumentError, seed, *names))


@pytest.mark.parametrize("optimizes", [False, True], ids=["as_built", "optimized"])
@pytest.mark.parametrize("version", [1, 2], ids=["tf1", "tf2"])
@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_program_agrees(seed, version, optimizes):
    source, *names = program(seed, version)
    try:
        source = optimized(source, [name for part in names for name in part]) if optimizes else source
        expected = in_tensorflow(source, seed, names)
    except tf.errors.InternalError:
        if optimizes:
            pytest.skip("TensorFlow cannot run what its optimizer made")
        raise
    graph = Graph()
    import_graph_def(graph, protos.GraphDef.FromString(source.as_graph_def().SerializeToString()))
    for mode in reversed(POLICIES):
        ours = session_of(graph, mode)
        reset = partial(ours.run, [], targets=["reset"])
        found = history(ours.run, reset, errors.InvalidArgumentError, seed, *names)
        for number, (got, want) in enumerate(zip(found, expected, strict=True)):
            where = f"call {number} under {mode}"
            assert (got is None) == (want is None), where
            for a, b in zip(got or (), want or (), strict=True):
                np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4, err_msg=where, strict=True)
