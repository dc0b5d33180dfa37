"""On seeded and often damaged inputs, routines give the same outcome in every form, inside their arrays.

tests/live/test_odd_inputs.py compares the same inputs with TensorFlow. TAILRACE_TEST_SEEDS asks for more.
"""

import os

import pytest

from tests.ops.test_tables import outcome_or_refusal
from tests.support.odd_texts import FAMILIES, odd_case
from tests.support.routine_forms import routines_in
from tests.support.worker import Refusal

SEEDS = int(os.environ.get("TAILRACE_TEST_SEEDS", "40"))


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
        for form in ("draft", "optimized"):
            assert exact_outcome(case, form) == expected, f"odd_case({family!r}, {seed}) as {form} code"
