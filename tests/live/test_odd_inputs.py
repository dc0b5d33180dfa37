"""Seeded and often damaged records, texts and layouts give TensorFlow's outcome in native code."""

import pytest

from tests.live.test_differential import VARIATIONS, difference, worker  # noqa: F401
from tests.support.odd_texts import FAMILIES, odd_case
from tests.support.routine_forms import routines_in


@pytest.mark.parametrize("family", FAMILIES)
def test_matches_tensorflow(family, worker):  # noqa: F811
    with routines_in("optimized"):
        reports = {seed: difference(odd_case(family, seed), worker) for seed in range(20 * VARIATIONS)}
    if found := [f"odd_case({family!r}, {seed}): {report}" for seed, report in reports.items() if report]:
        pytest.fail(f"{len(found)} inputs differ\n" + "\n".join(found[:5]), pytrace=False)
