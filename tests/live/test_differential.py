"""Variations on the tables' rows give the same values, or the same class of error, as in TensorFlow.

The variations are the same in every run. TAILRACE_VARIATIONS says how many each row gets.
"""

import os

import pytest

import tailrace.ops  # noqa: F401
from tests.ops.test_tables import outcome_or_refusal
from tests.support.cases import table_names
from tests.support.excuses import excuse
from tests.support.expectations import Trial, agree
from tests.support.mutations import valid_rows, variation
from tests.support.worker import Worker

VARIATIONS = int(os.environ.get("TAILRACE_VARIATIONS", "10"))


@pytest.fixture(scope="module")
def worker():
    yield (started := Worker())
    started.close()


def difference(case, worker):
    ours = outcome_or_refusal(case)
    for _ in range(2):
        theirs = worker.run(case)
        if agree(ours, theirs) or excuse(Trial(case, theirs, worker.run), ours):
            return None
        worker.close()  # An earlier bad input may have damaged its memory, so a fresh one gets a say.
    return f"{case}\n  tailrace: {ours}\n  TensorFlow: {theirs}"


@pytest.mark.parametrize("table", table_names())
def test_variations(table, worker):
    found, seen = [], set()
    for name in valid_rows(table):
        for number in range(VARIATIONS):
            change, case = variation(table, name, number)
            if (fingerprint := case.fingerprint()) not in seen:
                seen.add(fingerprint)
                if report := difference(case, worker):
                    found.append(f"variation({table!r}, {name!r}, {number}) changes the {change}: {report}")
    if found:
        pytest.fail(f"{len(found)} variations differ\n" + "\n".join(found[:5]), pytrace=False)
