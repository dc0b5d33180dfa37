"""`tailrace score --ray` gives what a local job gives."""

import json
import tempfile

import pytest

from tests.support.clusters import NO_NAMESPACE, namespace, ray_environment, run_isolated

pytestmark = pytest.mark.skipif(not namespace(), reason=NO_NAMESPACE)


@pytest.fixture(scope="module")
def outcomes():
    with tempfile.TemporaryDirectory() as home:  # Short, since Ray's sockets are in it.
        printed = run_isolated("-m", "tests.support.scoring_on_ray", env=ray_environment(home))
    return json.loads(printed.splitlines()[-1])


def test_the_rows_keep_their_order_and_the_same_ones_are_skipped(outcomes):
    skips = outcomes["skips"]
    assert (skips["are_same"], skips["status"]) == (True, 0)
    assert skips["end"].endswith("row 149999,150029.0\na,11.0\nd,22.0\n")
    assert [line.split(":")[0] for line in skips["said"]] == [f"skipped line {n} of bad.csv" for n in (3, 4)]


def test_the_first_bad_row_stops_the_job_and_the_output_stays(outcomes):
    stops = outcomes["stops"]
    assert (stops["are_same"], stops["status"], stops["end"]) == (True, 1, "old")
    assert "line 3 of bad.csv" in stops["said"][0]
