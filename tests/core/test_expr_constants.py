"""Constants of expressions, which have shortcuts around NumPy."""

import numpy as np
import pytest

from tailrace.core import dtypes, expr


@pytest.mark.parametrize("dtype", sorted(expr.NATIVE_TYPES, key=str), ids=str)
def test_zero_has_the_bytes_that_numpy_gives_it(dtype):
    assert expr.constant(0, dtype) is expr.constant(np.float32(0), dtype)


@pytest.mark.parametrize("number", [-0.0, 1.5, -3e38, 1e-40, np.inf])
def test_a_bfloat16_has_the_value_that_numpy_gives_it(number):
    assert expr.constant(number, dtypes.bfloat16).value.hex() == float(dtypes.bfloat16.scalar(number)).hex()
