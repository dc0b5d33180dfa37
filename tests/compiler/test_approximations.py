import numpy as np
import pytest

from tailrace.core.dispatch import raw
from tests.support.function_promises import PROMISES, TINY, broken_promises
from tests.support.graphs import run_natively


@pytest.mark.parametrize("name", PROMISES)
def test_float32_functions_keep_their_promises(machine, name):
    """On a sample; tools/check_functions.py tries every float32."""
    every_size = np.arange(0, 2**32, 104_729, dtype=np.uint32).view(np.float32)
    specials = [0.0, -0.0, np.inf, -np.inf, np.nan, 88.72, 88.73, *2.0 ** np.arange(-126, 128)]
    peaks = np.arange(6000)[:, None] * np.pi / 2 + [-1e-4, 0, 1e-4]
    whole = [*range(-130, 130), *np.arange(4096) ** 2]
    x = np.concatenate(
        [every_size, np.linspace(-12, 12, 20_001), *peaks.T, whole, specials], dtype=np.float32
    )
    (got,), _ = run_natively(lambda x: PROMISES[name].op(x), x)
    assert not broken_promises(name, x, got)


def test_powers_that_are_floats_are_exact(machine):
    roots, exponents = np.arange(1, 4096.0)[:, None], np.arange(-24, 25) / 2
    powers = roots ** (2 * exponents)
    (got,), _ = run_natively(lambda x, y: raw.Pow(x, y), np.float32(roots**2), np.float32(exponents))
    with np.errstate(over="ignore"):
        is_float = (powers == np.float32(powers)) & (powers >= TINY)
    assert is_float.sum() > 12_000
    np.testing.assert_array_equal(got[is_float], powers[is_float])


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


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh"])
def test_float64_functions_are_within_ten_ulps_and_their_ranges(machine, name):
    sizes = np.geomspace(1e-307, 1e308, 20_000)
    x = np.concatenate(
        [
            sizes,
            -sizes,
            np.linspace(-3, 3, 9001),
            np.linspace(-712, 712, 9001),
            [0, 1, np.inf, -np.inf, np.nan],
        ]
    )
    promise = PROMISES[name]
    (got,), _ = run_natively(lambda x: promise.op(x), x)
    with np.errstate(all="ignore"):
        want = promise.exact(x)
    np.testing.assert_allclose(got, want, rtol=10 * 2.0**-52, atol=2 * np.finfo(np.float64).tiny)
    assert not ((got < promise.low) | (got > promise.high)).any()
    np.testing.assert_array_equal(got[is_point := (x == 0) | (want == 0)], want[is_point])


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
