"""The paired micro-kernel must be as right as a plain one on operands that are hard for it."""

import numpy as np
import pytest

from tailrace.compiler.cpu.runtime import loader
from tailrace.compiler.cpu.tiles.micro_kernels import paired
from tailrace.core.dispatch import raw
from tests.support.cases import noise
from tests.support.graphs import assert_compiles, run_natively
from tests.support.targets import use_target

M, K, N = 45, 200, 100


@pytest.fixture(autouse=True, params=[1, 3])
def always_paired(request, monkeypatch):
    use_target(monkeypatch, "zen5")
    monkeypatch.setenv("TAILRACE_THREADS", str(request.param))
    monkeypatch.setattr(loader, "CYCLES_WORTH_A_THREAD", 1)
    monkeypatch.setattr(paired, "_WORTH_PAIRING", np.inf)


def is_paired(found):
    return any("paired" in kernel.step.detail for kernel in found.kernels)


def product(x, w):
    (got,), found = run_natively(lambda x: raw.MatMul(x, w), x)
    assert is_paired(found)
    return got


def gaussian(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def spread(count, decades, seed):
    return (10 ** np.random.default_rng(seed).uniform(-decades, decades, count)).astype(np.float32)


def changed(array, at, value):
    array = array.copy()
    array[at] = value
    return array


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(9, 32, 17), (50, 97, 48), (130, 128, 150), (23, 1700, 70), (300, 35, 33), (150, 900, 200)],
)
def test_tails_in_every_direction(m, k, n):
    weights, bias = gaussian(k, n), noise(n)
    assert is_paired(
        assert_compiles(lambda x: raw.Tanh(raw.BiasAdd(raw.MatMul(x, weights), bias)), gaussian(m, k) / k)
    )


@pytest.mark.parametrize("stride", [1, 2])
def test_convolutions(stride):
    filters, attrs = gaussian(3, 3, 37, 50), {"strides": [1, stride, stride, 1], "padding": "SAME"}
    assert is_paired(assert_compiles(lambda x: raw.Conv2D(x, filters, **attrs), gaussian(2, 15, 14, 37)))


X, W, UNITS = gaussian(M, K), gaussian(K, N, seed=1), spread(K, 6, 2)
ONE_HOT = np.eye(M, K, dtype=np.float32)
HARD = {
    "plain": (X, W),
    "all_positive": (abs(X) + 3, abs(W) + 3),
    "rows_of_every_size": (X * spread(M, 15, 3)[:, None], W),
    "columns_of_every_size": (X, W * spread(N, 6, 4)),
    "features_in_different_units": (X * UNITS, W / UNITS[:, None]),
    "huge_ignored_feature": (changed(X, np.s_[:, 7], 1e12), changed(W, 7, 0)),
    "two_huge_neighbours": (changed(X, np.s_[:, 3:5], 1e4), W),
    "huge_and_tiny": (X * np.float32(1e30), W * np.float32(1e-25)),
    "tiny_rows": (X * np.float32(1e-30), W),
    "huge_weights": (X, W * np.float32(1e25)),
    "zero_rows_and_columns": (changed(X, 5, 0), changed(W, np.s_[:, 9], 0)),
    "separate_blocks": (
        X * np.repeat(np.float32([1e6, 1]), K // 2),
        W * np.kron(np.eye(2, dtype="f"), np.ones((K // 2, N // 2), "f")),
    ),
    "one_masked_weight": (changed(X, np.s_[:, 150], 0), changed(W, (150, 3), -1e9)),
    "mostly_masked": (ONE_HOT, np.where(gaussian(K, N, seed=5) < 1, np.float32(-1e4), W)),
}


@pytest.mark.parametrize("name", HARD)
def test_error_is_that_of_a_plain_sum(name, monkeypatch):
    """Each result is measured against the sizes of its own terms."""
    x, w = HARD[name]
    exact, sizes = x.astype(np.float64) @ w, abs(x.astype(np.float64)) @ abs(w) + 1e-300
    paired = product(x, w)
    use_target(monkeypatch, "avx512")
    (plain,), _ = run_natively(lambda x: raw.MatMul(x, w), x)
    assert (abs(paired - exact) / sizes).max() <= 2 * (abs(plain - exact) / sizes).max()


def test_whole_numbers_stay_exact():
    x, w = np.rint(abs(X) * 100), np.rint(W * 3)
    np.testing.assert_array_equal(product(x, w), x.astype(np.float64) @ w)


@pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan])
def test_special_values_reach_only_their_rows_and_columns(bad):
    for x, w in ((changed(X, (8, 3), bad), W), (X, changed(W, (3, 8), bad))):
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(product(x, w), x @ w, atol=1e-4)
