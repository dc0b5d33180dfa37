"""Which lengths a general program takes to be related."""

import numpy as np

from tailrace.runtime.jit.shape_patterns import CallShapes, declared_patterns


def test_a_length_follows_its_equal_rather_than_a_chance_multiple():
    calls = [CallShapes.of([np.empty(shape)] * 2, (), ()) for shape in ((2, 22), (1, 11))]
    boldest = next(declared_patterns(calls, {0: (0, 0), 1: (0, 1), 2: (1, 0), 3: (1, 1)}))
    assert [(factor, list(at)) for factor, at in boldest.terms] == [(1, [0]), (1, [1])] * 2
