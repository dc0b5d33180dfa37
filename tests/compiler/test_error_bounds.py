"""Every way to compute a product or a convolution, on every target, is held to a plain sum's promises.

Set TAILRACE_TEST_SEEDS for a longer search.
"""

import os
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pytest

import tailrace as tr
from tailrace.compiler.cpu.runtime import loader
from tailrace.compiler.cpu.target import TARGETS
from tailrace.compiler.cpu.tiles import selection, winograd, winograd_gradient, winograd_guard
from tailrace.compiler.cpu.tiles.micro_kernels import paired, paired_scaling
from tailrace.compiler.cpu.tiles.winograd_transforms import Transform
from tailrace.core.dispatch import raw
from tests.support.graphs import Runner, fenced, fenced_copy, run_natively
from tests.support.hard_operands import hard_operands
from tests.support.targets import compile_for, use_target

SEEDS = int(os.environ.get("TAILRACE_TEST_SEEDS", "32"))
EPSILONS = 1024  # as docs/accuracy.md states
SMALLEST, LARGEST = 1e-30, 1e37


class Method(NamedTuple):
    op: Any
    x: tuple
    w: tuple
    shown: str  # among the details of its kernels
    is_weight: bool = True
    channel_axis: int | None = -2
    transforms: dict | None = None


def convolution(x, w, shown, stride=1, op="Conv2D", **options):
    attrs = {"strides": [1, *[stride] * (len(x) - 2), 1], "padding": "SAME"}
    return Method(lambda x, w: getattr(raw, op)(x, w, **attrs), x, w, shown, **options)


def transposed(dy, w, shown, stride, **options):
    shape, attrs = [dy[0], dy[1] * stride, dy[2] * stride, w[2]], {"strides": [1, stride, stride, 1]}

    def op(dy, w):
        return raw.Conv2DBackpropInput(shape, w, dy, padding="SAME", **attrs)

    return Method(op, dy, w, shown, channel_axis=-1, **options)


def filter_gradient(x, outputs, shown, op="Conv2DBackpropFilter"):
    shape = [3, 3, x[-1], 1 if "Depthwise" in op else outputs]

    def gradient(x, dy):
        return getattr(raw, op)(x, shape, dy, strides=[1] * 4, padding="SAME")

    return Method(gradient, x, (*x[:-1], outputs), shown, is_weight=False, channel_axis=None)


def along(*axes):
    return {"transforms": {axis: Transform(*sizes) for axis, sizes in enumerate(axes) if sizes}}


METHODS = {
    "product": Method(raw.MatMul, (45, 200), (200, 50), "product"),
    "long product": Method(raw.MatMul, (10, 20_001), (20_001, 20), "product"),
    "product in parts": Method(raw.MatMul, (9, 6144), (6144, 20), "product", is_weight=False),
    "batched product": Method(raw.BatchMatMulV2, (3, 20, 70), (3, 70, 33), "product", is_weight=False),
    "dot products": Method(raw.MatMul, (20, 5000), (5000, 1), "MatMul"),
    "direct": convolution((2, 13, 14, 20), (3, 3, 20, 24), "product", stride=2),
    "depthwise": convolution((2, 9, 11, 20), (3, 3, 20, 1), "depthwise", op="DepthwiseConv2dNative"),
    "narrow groups": convolution((2, 9, 11, 20), (3, 3, 2, 20), "depthwise"),
    "stencil": convolution((2, 9, 40, 1), (5, 5, 1, 1), "Conv2D"),
    "taps as outputs": convolution((2, 12, 30, 33), (5, 5, 33, 1), "product"),
    "winograd 4x4": convolution((2, 18, 15, 35), (3, 3, 35, 21), "winograd", **along((4, 3), (4, 3))),
    "winograd 2x2": convolution((1, 9, 12, 64), (3, 3, 64, 16), "winograd", **along((2, 3), (2, 3))),
    "winograd of 3 channels": convolution((1, 21, 20, 3), (3, 3, 3, 16), "winograd", **along((4, 3), (4, 3))),
    "winograd of 5 taps": convolution((1, 12, 13, 16), (5, 5, 16, 9), "winograd", **along((2, 5), (2, 5))),
    "winograd of 2 taps": convolution((3, 1, 90, 48), (1, 2, 48, 17), "winograd", **along(None, (7, 2))),
    "winograd of 7 taps": convolution((1, 30, 7, 16), (7, 3, 16, 17), "winograd", **along((2, 7))),
    "winograd of a volume": convolution(
        (1, 5, 9, 10, 9), (3, 3, 3, 9, 12), "winograd", op="Conv3D", **along(None, (4, 3), (4, 3))
    ),
    "winograd of data": convolution(
        (2, 9, 30, 16), (3, 3, 16, 16), "winograd", is_weight=False, **along(None, (6, 3))
    ),
    "transposed": transposed((2, 7, 8, 20), (3, 3, 24, 20), "product", 2),
    "transposed winograd": transposed(
        (2, 14, 13, 20), (3, 3, 17, 20), "winograd", 1, **along((4, 3), (4, 3))
    ),
    "phases in winograd": transposed((1, 9, 11, 32), (4, 4, 8, 32), "winograd", 2, **along((5, 2), (5, 2))),
    "filter gradient": filter_gradient((4, 20, 21, 9), 17, "product"),
    "winograd filter gradient": filter_gradient((6, 20, 19, 19), 21, "winograd sums"),
    "depthwise filter gradient": filter_gradient(
        (4, 20, 21, 9), 9, "Depthwise", "DepthwiseConv2dNativeBackpropFilter"
    ),
}
PAIRED = ["product", "long product", "direct", "winograd 4x4", "transposed winograd"]
CASES = [
    (cpu, name) for name in METHODS for cpu in TARGETS if name in PAIRED or not TARGETS[cpu].has_byte_products
]


@pytest.fixture
def compiled(monkeypatch):
    """Gives a function of both operands, which has been checked to use the method."""

    def build(cpu, name):
        method = METHODS[name]
        target = use_target(monkeypatch, cpu)
        monkeypatch.setenv("TAILRACE_THREADS", "2")
        monkeypatch.setattr(loader, "CYCLES_WORTH_A_THREAD", 1)
        monkeypatch.setattr(loader, "allocate", lambda size: fenced([size], np.uint8))
        monkeypatch.setattr(paired, "_WORTH_PAIRING", np.inf)

        def plan(target, image, filters, w, may_pair, may_round):
            axes = method.transforms
            return axes and winograd.Plan.of(target, axes, image.shape[0], w, filters, may_pair)

        monkeypatch.setattr(selection, "plan_winograd", plan)

        examples = [np.empty(shape, np.float32) for shape in (method.x, method.w)]
        program = compile_for(target, lambda x, w: method.op(x, w), examples, weights=[1] * method.is_weight)
        shown = " ".join(step.detail for step in program.call)
        assert method.shown in shown and ("paired" in shown) == target.has_spare_adders
        code = loader.LoadedProgram(program)

        def run(*operands):
            weights, inputs = (
                [fenced_copy(operands[k]) for k in part] for part in (program.weights, program.inputs)
            )
            (result,) = code.bind(weights).run(inputs)
            return result

        return run

    return build


@lru_cache(SEEDS)
def problem(name, seed):
    """Operands, the result in float64, the sizes of its terms, and where a plain sum is exact."""
    method = METHODS[name]
    x, w = hard_operands(seed, method.x, method.w, method.channel_axis)
    wide = [x.astype(np.float64), w.astype(np.float64)]
    runner = Runner(lambda x, w: method.op(x, w), wide, "never")

    def total(*operands):
        return runner(*(operand.astype(np.float64) for operand in operands))[0]

    sizes, fractions = total(abs(x), abs(w)), total(x % 1 != 0, w != 0) + total(x != 0, w % 1 != 0)
    is_exact = (total(x != 0, w != 0) <= 1) | ((fractions == 0) & (sizes < 2**24))
    return x, w, total(x, w), sizes, is_exact


@pytest.mark.parametrize(("cpu", "name"), CASES)
def test_each_result_is_as_good_as_a_plain_sum_of_its_own_terms(compiled, cpu, name):
    run = compiled(cpu, name)
    for seed in range(SEEDS):
        x, w, want, sizes, is_exact = problem(name, seed := 1000 * list(METHODS).index(name) + seed)
        in_range = (sizes < LARGEST) & ((sizes > SMALLEST) | (sizes == 0))
        got, want, sizes, is_exact = (array[in_range] for array in (run(x, w), want, sizes, is_exact))
        np.testing.assert_array_equal(got[is_exact], want[is_exact].astype(np.float32), f"seed {seed}")
        # This also keeps the sign of terms that all have the same.
        worst = (abs(got - want)[sizes > 0] / sizes[sizes > 0]).max(initial=0) * 2**23
        assert worst <= EPSILONS, f"seed {seed}"


@pytest.mark.parametrize(
    ("cpu", "name", "module", "limit"),
    [
        ("avx2", "winograd 4x4", winograd_guard, "_LEAST_MARGIN"),
        ("avx512", "winograd of 2 taps", winograd_guard, "_LEAST_MARGIN"),
        ("avx2", "winograd filter gradient", winograd_gradient, "_LEAST_TERMS"),
        ("zen5", "product", paired_scaling, "_LEAST_MARGIN"),
    ],
)
def test_the_guards_admit_usual_operands(compiled, monkeypatch, cpu, name, module, limit):
    """Few results then round as they do when nothing is admitted."""
    rng, method, run = np.random.default_rng(0), METHODS[name], compiled(cpu, name)
    x, w = np.maximum(rng.standard_normal(method.x, np.float32), 0), rng.standard_normal(method.w, np.float32)
    quick = run(x, w)
    monkeypatch.setattr(module, limit, np.inf)
    assert (quick == compiled(cpu, name)(x, w)).mean() < 0.3


@pytest.mark.parametrize("shortfall", [1, 1e-2, 1e-3, 1e-4])
def test_a_filters_gradient_over_many_pixels_of_one_sign(shortfall):
    """The planes' sums, and so their rounding, grow with the count of pixels and not with its root."""
    method = filter_gradient((24, 64, 64, 16), 16, "winograd sums")
    x = np.random.default_rng(0).uniform(0.5, 1, method.x) if shortfall < 1 else np.ones(method.x)
    x[:, :, 1::2] *= shortfall
    x = x.astype(np.float32)
    (got,), found = run_natively(lambda x: method.op(x, x), x)
    (want,) = Runner(lambda x: method.op(x, x), [wide := x.astype(np.float64)], "never")(wide)
    assert any(method.shown in kernel.step.detail for kernel in found.kernels)
    np.testing.assert_allclose(got, want, rtol=EPSILONS * 2.0**-23 * (shortfall < 1))


@pytest.mark.parametrize("loudness", [1, 30, 100, 458])
def test_flat_operands_of_one_sign_with_a_loud_tap(loudness):
    """Every channel rounds alike, and at the border the loud tap meets only padding."""
    method = convolution((1, 24, 24, 256), (3, 3, 256, 32), "winograd")
    x, w = np.full(method.x, 0.7, np.float32), np.full(method.w, 0.01, np.float32)
    w[0, 0, :, 0] *= loudness
    (got,), found = run_natively(lambda x: method.op(x, w), x)
    (want,) = Runner(lambda x, w: method.op(x, w), wide := [x.astype("f8"), w.astype("f8")], "never")(*wide)
    assert any(method.shown in kernel.step.detail for kernel in found.kernels)
    np.testing.assert_allclose(got, want, rtol=EPSILONS * 2.0**-23)


def test_a_weight_that_is_not_finite_reaches_only_its_own_results_when_transposed():
    method = transposed((1, 6, 6, 8), (3, 3, 8, 8), "", 1)
    dy, w = np.ones(method.x, np.float32), np.ones(method.w, np.float32)
    w[0, 0, 0, 0] = np.nan
    got, want = (Runner(lambda dy: method.op(dy, w), [dy], mode)(dy)[0] for mode in ("always", "never"))
    np.testing.assert_array_equal(got, want)
    assert np.isnan(got).sum() == 5 * 5


def test_a_scale_is_applied_after_the_sum(machine):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(1, 4, shape).astype(np.float32) for shape in ((16, 64), (64, 32)))
    scale, ones = np.float32([0.1] * 31 + [-np.inf]), np.ones(32, np.float32)

    def scaled(x):
        image = raw.Conv2D(tr.reshape(x, [1, 4, 4, 64]), w[None, None], strides=[1] * 4, padding="SAME")
        normalized = raw.FusedBatchNormV3(
            image, scale, 0 * ones, ones, 0 * ones, epsilon=1, is_training=False
        )
        return raw.Mul(raw.MatMul(x, w), scale), normalized[0]

    (product, normalized), _ = run_natively(scaled, x)
    np.testing.assert_array_equal(product, (x @ w) * scale)
    np.testing.assert_array_equal(normalized.reshape(16, 32), (x @ w - 1) * scale)
