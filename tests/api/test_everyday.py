"""The everyday functions give TensorFlow's values, gradients and errors, eagerly and traced."""

import pytest

import tailrace as tr
from tests.support import everyday

SKIPPED_MODES = {"static": {"open"}, "eager": {"traced", "open"}}


def cases():
    for number, (table, program) in enumerate(everyday.programs()):
        for mode in ("eager", "traced", "open"):
            if mode not in SKIPPED_MODES.get(everyday.note(program), ()):
                yield pytest.param(table, program, mode, id=f"{table}-{number}-{mode}")


@pytest.mark.parametrize(("table", "program", "mode"), list(cases()))
def test_matches_tensorflow(table, program, mode, request):
    if table == "numpy_behavior":
        request.getfixturevalue("restores_tensor_behavior")
    want = everyday.recorded(table, program, mode)
    if not isinstance(want, str):
        everyday.assert_same_values(everyday.outcome(tr, program, mode), want)
        return
    with pytest.raises(tr.errors.OpError) as raised:
        everyday.outcome(tr, program, mode)
    # In a graph, the class depends on whether the check could be made while it was built.
    if mode == "eager" and everyday.note(program) != "any error":
        assert want in [cls.__name__ for cls in type(raised.value).__mro__]
