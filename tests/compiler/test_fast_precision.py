"""Products in block-scaled int16 keep what docs/accuracy.md promises of fast precision.

Set TAILRACE_TEST_SEEDS for a longer search.
"""

import os
import re
from functools import cache

import numpy as np
import pytest

import tailrace as tr
from tailrace.compiler.cpu.runtime import loader
from tailrace.compiler.cpu.target import TARGETS
from tailrace.core.sizes import Space
from tailrace.core.static import Static
from tests.support.cases import noise
from tests.support.graphs import fenced_copy, fenced_memory
from tests.support.hard_operands import hard_operands
from tests.support.targets import compile_for, use_target

SEEDS = int(os.environ.get("TAILRACE_TEST_SEEDS", "32"))
WORST, TYPICAL = 2.0**-9, 2.0**-16  # of the product of the norms
INSTRUCTIONS = {
    "zen5": "vpdpwssd.512",
    "avx512vnni": "vpdpwssd.512",
    "avx512": "pmaddw.d.512",
    "avxvnni": "vpdpwssd.256",
    "avx2": "avx2.pmadd.wd",
}
ROWS, DEPTH, COLUMNS = 23, 1001, 141


def usual(*cases):
    """Those that are not listed by default."""
    return [pytest.param(x, marks=() if x in cases else pytest.mark.other_machine) for x in INSTRUCTIONS]


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def fast(cpu, body, *shapes, weights=(1,), rounded=1):
    """A function of arrays. In a shape, a string is a length that varies, followed by its sample."""
    space, names = Space(), list(dict.fromkeys(n for shape in shapes for n in shape if isinstance(n, str)))
    sizes = {name: space.given(k, int(name[1:])) for k, name in enumerate(names)}
    statics = [Static(tr.float32, tuple(sizes.get(n, n) for n in shape)) for shape in shapes]
    with pytest.MonkeyPatch.context() as patch:
        program = compile_for(use_target(patch, cpu), body, statics, weights=weights, precision="fast")
        assert sum(len(re.findall(r"int16 \d", step.detail)) for step in program.call) == rounded
        code = loader.LoadedProgram(program)

    def run(*arrays):
        given = {
            n: k for shape, x in zip(shapes, arrays, strict=True) for n, k in zip(shape, x.shape, strict=True)
        }
        packed, inputs = (
            [fenced_copy(arrays[k]) for k in part] for part in (program.weights, program.inputs)
        )
        with fenced_memory():
            (result,) = code.bind(packed).run(inputs, None, tuple(given[name] for name in names))
        return result

    return run


@cache
def product(cpu, rows=ROWS, depth=DEPTH, columns=COLUMNS):
    return fast(cpu, tr.matmul, (rows, depth), (depth, columns))


def balance(w):
    """The factors d of the bound."""
    relative = w / np.maximum(abs(w).max(0), 1e-300)
    sizes = abs(relative).sum(1) - abs(relative.sum(1)) * 31 / 32
    sizes /= max(sizes.mean(), 1e-300)
    return sizes / sizes.clip(1 / 4, 4)


def errors(got, x, w, is_weight=True):
    """Over the product of the norms, where the operands and the result are in range."""
    x, w = x.astype(np.float64), w.astype(np.float64)
    d = balance(w) if is_weight else np.ones(len(w))
    rows, columns = np.linalg.norm(x * d, axis=1), np.linalg.norm(w / np.where(d, d, 1)[:, None], axis=0)
    norms, want = np.outer(rows, columns), x @ w
    np.testing.assert_array_equal(got[norms == 0], 0)
    in_range = (norms > 1e-25) & (norms < 1e37) & (abs(w).max(0) < 1e29)
    return abs(got - want)[in_range] / norms[in_range]


@pytest.mark.parametrize("cpu", usual("zen5", "avx2"))
def test_the_error_is_within_its_bound(cpu):
    for seed in range(SEEDS):
        x, w = hard_operands(seed, (ROWS, DEPTH), (DEPTH, COLUMNS))
        assert errors(product(cpu)(x, w), x, w).max(initial=0) <= WORST, f"seed {seed}"
    x, w = normal(0, ROWS, DEPTH), normal(1, DEPTH, COLUMNS)
    assert errors(product(cpu)(x, w), x, w).mean() < TYPICAL / 2


@pytest.mark.stress
@pytest.mark.parametrize("cpu", ["zen5", "avx2"])
def test_odd_shapes(cpu):
    for m, k, n in [(1, 97, 130), (9, 33, 257), (130, 385, 100), (300, 2309, 200), (5, 9001, 70)]:
        for seed in range(4):
            x, w = hard_operands(seed + k, (m, k), (k, n))
            assert errors(product(cpu, m, k, n)(x, w), x, w).max(initial=0) <= WORST, f"seed {seed + k}"


@pytest.mark.parametrize("cpu", usual("zen5", "avx2"))
def test_the_largest_sums_do_not_overflow(cpu):
    """Each row meets itself and its opposite, so their sum is the product of their norms."""
    for seed in range(4):
        x = np.sign(normal(seed, ROWS, DEPTH)) + normal(0, ROWS, DEPTH) * np.float32(seed / 10)
        w = np.tile(np.concatenate([x.T, -x.T], 1), 4)[:, :COLUMNS]
        np.testing.assert_allclose(product(cpu)(x, w), x @ w, atol=1e-3 * DEPTH)


@pytest.mark.parametrize("cpu", usual("zen5", "avx2"))
def test_special_values_reach_only_their_row_or_column(cpu):
    x, w = normal(0, ROWS, DEPTH), normal(1, DEPTH, COLUMNS)
    x[5], w[:, 7] = 0, 0
    clean = product(cpu)(x, w)
    assert not clean[5].any() and not clean[:, 7].any()
    x[1, 0], x[9, 500], x[-1, -1], w[0, 3], w[700, 50], w[-1, -1] = [np.nan, np.inf, -np.inf] * 2
    spoilt = ~np.isfinite(x).all(1)[:, None] | ~np.isfinite(w).all(0)
    got = product(cpu)(x, w)
    np.testing.assert_array_equal(np.isnan(got), spoilt)
    np.testing.assert_array_equal(got[~spoilt], clean[~spoilt])


@pytest.mark.parametrize("cpu", usual("zen5", "avx2"))
def test_huge_and_tiny_rows_and_columns_lose_nothing(cpu):
    x, w = normal(0, ROWS, DEPTH), normal(1, DEPTH, COLUMNS) / 1024
    plain = product(cpu)(x, w)
    rows, columns = (
        np.float32(2) ** np.float32(np.linspace(-88, most, n).round())
        for most, n in ((125, ROWS), (99, COLUMNS))
    )
    for got in (product(cpu)(x * rows[:, None], w) / rows[:, None], product(cpu)(x, w * columns) / columns):
        np.testing.assert_allclose(got, plain, atol=2e-4 * abs(plain).max())


@pytest.mark.parametrize("kind", ["units", "ignored", "bias"])
def test_an_outlier_channel_does_not_ruin_the_rest(kind):
    x, w = normal(0, ROWS, DEPTH), normal(1, DEPTH, COLUMNS)
    if kind == "units":
        x[:, 3], w[3], x[:, 600], w[600] = x[:, 3] * 1e9, w[3] / 1e9, x[:, 600] / 1e9, w[600] * 1e9
    else:
        x[:, 3], w[3] = (1e30, 0) if kind == "ignored" else (300, 1 + w[3] / 100)
    error = product("zen5")(x, w) - x.astype(np.float64) @ w
    assert error.std() < 1e-3 * DEPTH**0.5 * (4 if kind == "bias" else 1)


@pytest.mark.parametrize("cpu", usual("zen5"))
def test_a_row_has_the_same_bits_in_any_batch(cpu):
    x, w = normal(0, 150, DEPTH) * np.exp(20 * normal(2, 150, 1)), normal(1, DEPTH, COLUMNS)
    general = product(cpu, "n9")
    whole = general(x, w)
    for start, count in [*enumerate(range(1, 10)), (20, 130)]:
        np.testing.assert_array_equal(general(x[start : start + count], w), whole[start : start + count])
    np.testing.assert_array_equal(product(cpu)(x[4 : 4 + ROWS], w), whole[4 : 4 + ROWS])
    np.testing.assert_array_equal(product(cpu, 1)(x[-1:], w), whole[-1:])


@pytest.mark.parametrize("cpu", usual("avx2"))
def test_a_convolutions_blocks_cut_across_its_taps(cpu):
    def convolve(x, w):
        return tr.nn.conv2d(x, w, 2, "SAME")

    shapes = (2, 9, 8, 53), (3, 3, 53, 96)
    run = fast(cpu, convolve, *shapes)
    for seed in range(SEEDS // 4):
        x, w = hard_operands(seed, *shapes)
        padded = np.pad(x, [(0, 0), (1, 1), (0, 1), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3, 53), (1, 2, 3))[:, ::2, ::2]
        found = errors(run(x, w).reshape(-1, 96), windows.reshape(-1, 477), w.reshape(477, 96))
        assert found.max(initial=0) <= WORST, f"seed {seed}"


@pytest.mark.parametrize("cpu", usual("zen5"))
def test_batches_of_operands_that_change_in_every_length(cpu):
    run = fast(cpu, tr.matmul, ("b2", "m200", "k200"), ("b2", "k200", "n200"), weights=())
    for seed, (batch, m, k, n) in enumerate(
        [(1, 1, 1, 1), (3, 9, 5, 33), (2, 130, 385, 49), (1, 7, 1541, 100)]
    ):
        x, w = hard_operands(seed, (batch, m, k), (batch, k, n))
        for matrices in zip(run(x, w), x, w, strict=True):
            assert errors(*matrices, is_weight=False).max(initial=0) <= WORST, f"seed {seed}"


@pytest.mark.parametrize("cpu", usual("avx2"))
def test_weights_that_are_stored_by_columns(cpu):
    run = fast(cpu, lambda x, w: tr.matmul(x, w, transpose_b=True), (5, DEPTH), (COLUMNS, DEPTH))
    for seed in range(SEEDS // 4):
        x, w = hard_operands(seed, (5, DEPTH), (DEPTH, COLUMNS))
        assert errors(run(x, np.ascontiguousarray(w.T)), x, w).max(initial=0) <= WORST, f"seed {seed}"


@pytest.mark.parametrize("cpu", usual("avx2"))
def test_each_matrix_of_weights_has_its_own_balance(cpu):
    x, w = normal(0, 3, 20, 200), normal(1, 3, 200, 70)
    units = np.float32(np.where(np.eye(3, 200), 1e-9, 1))[:, None]
    got = fast(cpu, tr.matmul, x.shape, w.shape)(x / units, w * units.swapaxes(1, 2))
    np.testing.assert_allclose(got, x @ w, atol=0.02)


@pytest.mark.parametrize("cpu", usual("zen5"))
def test_attention_at_any_length(cpu):
    def attend(q, k, v):
        return tr.nn.softmax(tr.matmul(q, k, transpose_b=True) / 8) @ v

    run = fast(cpu, attend, *[("b3", "n300", 64)] * 3, weights=(), rounded=2)
    for batch, length in [(1, 1), (2, 7), (3, 97), (1, 401)]:
        q, k, v = (normal(seed, batch, length, 64) for seed in range(3))
        powers = np.exp(q @ k.swapaxes(1, 2) / 8)
        np.testing.assert_allclose(run(q, k, v), powers / powers.sum(-1, keepdims=True) @ v, atol=1e-3)


def test_assigned_weights_are_rounded_again(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "always")
    x, w = noise(9, 200), tr.Variable(noise(200, 96))
    layer = tr.function(lambda x: x @ w, precision="fast")
    for step in range(8):
        want = x @ w.numpy()
        np.testing.assert_allclose(layer(x), want, atol=1e-3 * abs(want).max())
        w.assign(normal(step, 200, 96) * 10.0**step)


@pytest.mark.parametrize("cpu", TARGETS)
def test_each_target_has_only_its_own_instruction(cpu):
    shown, inputs = {}, [noise(1, 256), noise(256, 256)]
    assert compile_for(TARGETS[cpu], tr.matmul, inputs, shown.__setitem__, [1], precision="fast").code
    assert {x for x in INSTRUCTIONS.values() if x in shown["llvm"]} == {INSTRUCTIONS.get(cpu)} - {None}


@pytest.mark.parametrize("shapes", [((64, 16), (16, 256)), ((64, 256), (256, 8))])
def test_what_would_not_gain_stays_exact(shapes):
    x, w = (np.rint(normal(0, *shape) * 100) for shape in shapes)
    np.testing.assert_array_equal(fast("zen5", tr.matmul, *shapes, rounded=0)(x, w), x @ w)
