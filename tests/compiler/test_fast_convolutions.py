"""Winograd convolution in fast precision, against float64. docs/accuracy.md states the bound."""

import itertools

import numpy as np
import pytest

import tailrace as tr
from tailrace.compiler.cpu.runtime import loader
from tailrace.compiler.cpu.tiles import selection, winograd
from tailrace.compiler.cpu.tiles.winograd_transforms import Transform
from tests.support.targets import use_target

BOUND = 2.0**-8  # of the window's norm times the filter's
USUAL_ERROR = 1e-3  # of the result's norm
F2, F4 = Transform(2, 3), Transform(4, 3)

# The image, the filters, and the transforms by axis.
LAYERS = {
    "odd_lengths": ((2, 13, 10, 21), (3, 3, 21, 19), {0: F4, 1: F4}),
    "several_blocks": ((2, 6, 9, 179), (3, 3, 179, 9), {1: F4}),
    "small_patches": ((2, 7, 7, 112), (3, 3, 112, 40), {0: F2, 1: F2}),
    "wide_filter": ((2, 5, 17, 8), (1, 5, 8, 9), {1: Transform(2, 5)}),
    "large_filter": ((1, 7, 9, 17), (5, 5, 17, 9), {0: Transform(2, 5), 1: Transform(2, 5)}),
    "eight_points": ((2, 15, 4, 9), (7, 1, 9, 9), {0: Transform(2, 7)}),
    "taps_in_one_run": ((2, 14, 6, 7), (3, 3, 7, 9), {0: Transform(6, 3)}),
}


def convolved(x, w):
    """With SAME padding, in float64."""
    pads = [(0, 0), *((n // 2, n // 2) for n in w.shape[:2]), (0, 0)]
    padded, (height, width) = np.pad(np.float64(x), pads), x.shape[1:3]
    taps = itertools.product(*map(range, w.shape[:2]))
    with np.errstate(invalid="ignore"):
        return sum(
            np.einsum("nhwc,co->nhwo", padded[:, i : i + height, j : j + width], w[i, j]) for i, j in taps
        )


def images(rng, shape):
    """Named for what they would catch."""
    usual, pixels = rng.standard_normal(shape), (*shape[:-1], 1)
    yield "usual", usual
    yield "sums_that_could_overflow", np.ones(shape) * (-1) ** np.indices(pixels).sum(0)
    yield "rectified", np.maximum(usual - 1, 0)
    for size in (1e-25, 1e-10, 1e10, 1e25):
        yield f"scaled_by_{size}", usual * size
    for size in (30, 90, 1e3, 1e8, 1e30):
        yield f"pixels_of_{size}", usual * np.where(rng.random(pixels) < 0.03, size, 1)
        yield f"elements_of_{size}", usual * np.where(rng.random(shape) < 0.001, size, 1)
    yield "areas_of_zeros", usual * (rng.random(pixels) < 0.1)
    for special in (np.nan, np.inf):
        yield str(special), np.where(rng.random(shape) < 2 / usual.size, special, usual)


def layer(monkeypatch, cpu, w, axes):
    use_target(monkeypatch, cpu)
    monkeypatch.setenv("TAILRACE_THREADS", "3")
    monkeypatch.setattr(loader, "CYCLES_WORTH_A_THREAD", 1)
    monkeypatch.setenv("TAILRACE_JIT", "blocking")

    def plan(target, image, filters, window, is_weight, may_round):
        assert is_weight and may_round
        return winograd.Plan.of(target, axes, image.shape[0], window, filters, is_weight, rounds=True)

    monkeypatch.setattr(selection, "plan_winograd", plan)
    return lambda spec: tr.function(lambda x: tr.nn.conv2d(x, w, 1, "SAME"), [spec], precision="fast")


def cases(quick):
    others = pytest.mark.other_machine
    everything = itertools.product(("zen5", "avx512", "avx2"), LAYERS)
    return [pytest.param(*case, marks=() if case in quick else others) for case in everything]


@pytest.mark.parametrize(("cpu", "name"), cases({("zen5", "several_blocks"), ("avx2", "odd_lengths")}))
def test_the_error_is_in_proportion_to_each_window(cpu, name, monkeypatch):
    (shape, size, axes), rng = LAYERS[name], np.random.default_rng(0)
    w = np.float32(rng.standard_normal(size))
    w[..., 0] = np.abs(w[..., 0]) * (-1) ** np.indices(size[:3])[:2].sum(0)
    w[..., 1] *= 1e6
    convolve = layer(monkeypatch, cpu, w, axes)(tr.TensorSpec(shape))
    tr.warm_up(convolve, np.zeros(shape, np.float32))
    for kind, image in images(rng, shape):
        x = np.float32(image)
        got, wanted = convolve(x).numpy(), convolved(x, w)
        is_finite = np.isfinite(wanted)
        np.testing.assert_array_equal(got[~is_finite], wanted[~is_finite], kind)
        norms = np.sqrt(convolved(np.float64(x) ** 2, np.ones((*size[:3], 1))) * (w**2).sum((0, 1, 2)))
        error = np.abs(got[is_finite] - wanted[is_finite])
        assert (error <= BOUND * norms[is_finite]).all(), kind
        if kind == "usual":  # More than float32's, so it has been rounded.
            assert 1e-5 < np.linalg.norm(error) / np.linalg.norm(wanted) < USUAL_ERROR


def test_an_image_has_the_same_result_in_any_batch_and_at_any_size(monkeypatch):
    rng = np.random.default_rng(1)
    w = np.float32(rng.standard_normal((3, 3, 24, 20)))
    convolve = layer(monkeypatch, "avx2", w, {0: F4, 1: F2})(tr.TensorSpec([None, None, None, 24]))
    tr.warm_up(convolve, np.zeros((2, 9, 11, 24), np.float32))
    for space in ((9, 11), (14, 5), (3, 21)):
        x = np.float32(rng.standard_normal((3, *space, 24)))
        x[0] *= 1e6
        x[2, 1, 1, 1] = np.nan
        alone, wanted = convolve(x[1:2]).numpy(), convolved(x[1:2], w)
        assert 1e-5 < np.linalg.norm(alone - wanted) / np.linalg.norm(wanted) < USUAL_ERROR
        np.testing.assert_array_equal(convolve(x).numpy()[1:2], alone)
