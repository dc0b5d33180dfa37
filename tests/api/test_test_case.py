"""What `tr.test` does that TensorFlow cannot show: messages, protos, and being run as a program."""

import subprocess
import sys

import pytest

import tailrace as tr

_PROGRAM = """
import tailrace as tr
from absl.testing import parameterized

class Squares(tr.test.TestCase, parameterized.TestCase):
    @parameterized.parameters((2.0, 4.0), (3.0, 10.0))
    def test_square(self, x, y):
        self.assertAllClose({"y": tr.square([1.0, x])}, {"y": [1.0, y]})

tr.test.main()
"""


def test_main_runs_parameterized_cases_and_says_where_values_differ():
    run = subprocess.run([sys.executable, "-c", _PROGRAM], capture_output=True, text=True)
    assert run.returncode == 1
    assert "FAILED (failures=1, skipped=1)" in run.stderr
    assert "At ['y']: 1 of 2 elements differ:\n  at [1]: first 9.0, second 10.0" in run.stderr


def test_protos_and_graphs_are_compared_by_their_fields():
    def graph(value):
        with tr.Graph().as_default() as built:
            tr.constant(value) + 1
        return built.as_graph_def()

    tr.test.assert_equal_graph_def(graph(1.0), graph(1.0))
    with pytest.raises(AssertionError, match="/Const/attr/value"):
        tr.test.assert_equal_graph_def(graph(1.0), graph(2.0))
    case, feature = tr.test.TestCase(), tr.train.FloatList(value=[1.0, 2.0])
    case.assertProtoEquals("value: [1, 2.001]", feature, relative_tolerance=1e-3)
    for other in ("value: [1, 2.001]", "value: 1", ""):
        with pytest.raises(AssertionError, match="/value"):
            case.assertProtoEquals(other, feature)
