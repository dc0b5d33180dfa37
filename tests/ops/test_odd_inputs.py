"""On seeded and often damaged inputs, routines give the same outcome in every form, inside their arrays.

tests/live/test_odd_inputs.py compares the same inputs with TensorFlow. TAILRACE_TEST_SEEDS asks for more.
"""

import os

import numpy as np
import pytest

from tailrace.core.strings import Strings
from tailrace.ops.lookup.hash_map import HashMap
from tailrace.ops.math import distinct
from tests.ops.test_tables import outcome_or_refusal
from tests.support.odd_texts import FAMILIES, odd_case
from tests.support.routine_forms import routines_in
from tests.support.worker import Refusal

SEEDS = int(os.environ.get("TAILRACE_TEST_SEEDS", "30"))


def exact_outcome(case, form):
    with routines_in(form):
        outcome = outcome_or_refusal(case)
    if isinstance(outcome, Refusal):
        assert "the kernel failed" not in outcome.message, case
        return outcome
    return [(x.dtype, x.shape, x.tolist() if x.dtype.hasobject else x.tobytes()) for x in outcome]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_forms_agree(family):
    for seed in range(SEEDS):
        expected = exact_outcome(case := odd_case(family, seed), "python")
        for form in ("bypassed", "draft", "optimized"):
            assert exact_outcome(case, form) == expected, f"odd_case({family!r}, {seed}) with routines {form}"


@pytest.mark.parametrize("form", ["python", "bypassed", "draft"])
@pytest.mark.parametrize("key_of", [lambda n: n + 3, lambda n: 2**63 - 2 - n, lambda n: b"k" * n])
def test_hash_maps_agree_with_a_dict(form, key_of):
    def keys(numbers):
        array = np.array([key_of(n) for n in numbers], object if type(key_of(0)) is bytes else np.int64)
        return Strings.of(array) if array.dtype.hasobject else array

    held, removed = [0, 1, 2, 3, 20, 5, 17], [2]
    with routines_in(form):
        table = HashMap(keys(held), np.array(held))
        table.remove(keys(removed))
        rows, missing = table.find(keys(range(24)))
    expected = [n if n in held and n not in removed else None for n in range(24)]
    assert [table.values[row] if row >= 0 else None for row in rows] == expected
    assert missing == expected.count(None)


def test_strings_that_share_a_hash_stay_distinct(monkeypatch):
    monkeypatch.setattr(distinct, "hashed", lambda _, x, buckets: np.zeros(x.size, np.int64))
    firsts, numbers = distinct.first_seen(Strings.of(np.array([b"a", b"b", b"a"], object)))
    assert (firsts.tolist(), numbers.tolist()) == ([0, 1], [0, 1, 0])
