"""Products whose loop is emitted in place, with tails in every direction."""

import numpy as np
import pytest

from tailrace.compiler import backend_for
from tailrace.compiler.cpu.target import host_target
from tailrace.compiler.cpu.tiles import selection
from tailrace.core.dispatch import raw
from tests.compiler.test_every_length import assert_serves
from tests.support.cases import noise
from tests.support.graphs import assert_compiles
from tests.support.targets import compile_for


@pytest.fixture(autouse=True)
def for_any_rows(monkeypatch):
    monkeypatch.setattr(selection, "FEWEST_ROWS", 1)


@pytest.mark.parametrize(("k", "n"), [(5, 3), (27, 32), (16, 93), (34, 4), (32, 16), (96, 20), (70, 12)])
def test_a_residual_is_added_once_to_a_row_that_is_repeated(machine, k, n):
    def body(x, y):
        hidden = raw.Relu(raw.MatMul(x, noise(k, n)) + noise(n))
        return raw.Tanh(raw.MatMul(y, noise(k, n))) + hidden, raw.MatMul(x, noise(k, n, seed=1)) + noise(n)

    found = assert_compiles(body, noise(53, k), noise(53, k, seed=1))
    assert k > 48 or any("short" in x.step.detail or "folded" in x.step.detail for x in found.kernels)


@pytest.mark.parametrize(("channels", "outputs"), [(3, 32), (4, 4)])
def test_a_stem_serves_images_of_any_size(channels, outputs):
    def stem(x):
        return raw.Relu(raw.Conv2D(x, noise(3, 3, channels, outputs), strides=[1, 2, 2, 1], padding="SAME"))

    program = assert_serves(stem, [3, 37, 41], [channels], [(1, 1, 1), (2, 2, 9), (1, 17, 11)])
    assert any("short" in step.detail or "folded" in step.detail for step in program.call)


def test_a_long_sum_of_few_weights_keeps_its_small_terms(machine):
    """Each is too small to change the first, so one chain of additions would lose them all."""
    x, w = np.full((16, 5120), 0.99 * 2.0**-24, np.float32), np.ones((5120, 2), np.float32)
    x[:, :2] = 1
    program = compile_for(host_target(), raw.MatMul, [x, w], weights=[1])
    (got,) = backend_for().load(program).bind([w]).run([x])
    np.testing.assert_allclose(got, np.float64(x) @ w, rtol=1024 * 2.0**-23)
