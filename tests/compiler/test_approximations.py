import math

import numpy as np
import pytest

from tailrace.core.dispatch import raw
from tests.support.graphs import run_natively

TINY = np.finfo(np.float32).tiny
EXACT = {
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": np.log1p,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Erfc": np.vectorize(math.erfc),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sin": np.sin,
    "Cos": np.cos,
}


@pytest.mark.parametrize("op", EXACT)
def test_float32_functions_are_within_ten_ulps_everywhere(machine, op):
    every_size = np.arange(0, 2**32, 104_729, dtype=np.uint32).view(np.float32)
    specials = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 88.72, 88.73]
    x = np.concatenate(
        [every_size, np.linspace(-12, 12, 20_001), np.arange(6000) * np.pi / 2, specials], dtype=np.float32
    )
    x = x[~((x != 0) & (abs(x) < TINY))]  # These count as zero.
    (got,), _ = run_natively(lambda x: getattr(raw, op)(x), x)
    with np.errstate(all="ignore"):
        want = EXACT[op](x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(got, want, rtol=10 * 2.0**-23, atol=2 * TINY)
    np.testing.assert_array_equal(np.signbit(got[x == 0]), np.signbit(want[x == 0]))


def test_pow_is_within_ten_ulps_with_cs_special_cases(machine):
    specials = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2**24 + 2, 1e30]
    x = np.concatenate(
        [specials, np.geomspace(1e-37, 1e38, 150), np.linspace(0.9, 1.1, 50)], dtype=np.float32
    )
    y = np.concatenate([specials, np.linspace(-700, 700, 51), np.linspace(-3, 3, 50)], dtype=np.float32)
    (got,), _ = run_natively(lambda x, y: raw.Pow(x, y), x[:, None], y)
    with np.errstate(all="ignore"):
        want = np.power(x[:, None], y, dtype=np.float64).astype(np.float32)
    np.testing.assert_allclose(got, want, rtol=10 * 2.0**-23, atol=2 * TINY)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("op", ["Exp", "Expm1", "Log", "Log1p", "Tanh"])
def test_float64_functions_are_within_ten_ulps_everywhere(machine, op):
    sizes = np.geomspace(1e-307, 1e308, 20_000)
    x = np.concatenate(
        [sizes, -sizes, np.linspace(-3, 3, 9001), np.linspace(-712, 712, 9001), [np.inf, -np.inf, np.nan]]
    )
    (got,), _ = run_natively(lambda x: getattr(raw, op)(x), x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, EXACT[op](x), rtol=10 * 2.0**-52, atol=2 * np.finfo(np.float64).tiny)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tanh_of_softplus_is_within_ten_ulps(machine, dtype):
    x = np.concatenate([np.linspace(-120, 120, 40_001), [np.inf, -np.inf, np.nan, 1e30, -1e30]], dtype=dtype)
    (got,), _ = run_natively(lambda x: raw.Tanh(raw.Softplus(x)), x)
    with np.errstate(all="ignore"):
        want = np.tanh(np.logaddexp(x.astype(np.float64), 0))
    np.testing.assert_allclose(got, want, rtol=10 * np.finfo(dtype).eps, atol=2 * np.finfo(dtype).tiny)


def test_denormals_are_flushed_only_inside_native_code(machine):
    x = np.full(5000, TINY, np.float32)
    (got,), _ = run_natively(lambda x: raw.Mul(x, 0.25), x)
    assert not got.any() and (x * 0.25).all()
