"""Whole programs give TensorFlow's results after `import tailrace as tf`."""

import pytest

import tailrace as tr
from tests.api import user_programs
from tests.support.everyday import assert_same_values


@pytest.mark.parametrize("mode", user_programs.MODES)
@pytest.mark.parametrize("name", user_programs.PROGRAMS)
def test_matches_tensorflow(name, mode):
    assert_same_values(user_programs.outcome(tr, name, mode), user_programs.recorded(name, mode))
