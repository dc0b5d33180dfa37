"""Scans, rankings, spectra and other less common ops: tails, epilogues, loops and lengths that vary."""

import itertools

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.dispatch import raw
from tests.compiler.test_sizes import assert_agree, generalizing  # noqa: F401
from tests.support.cases import noise
from tests.support.graphs import Runner, assert_compiles, const, run_natively, while_loop


def assert_exact(body, *inputs):
    return assert_compiles(body, *inputs, tolerance=0)


def few_values(*shape, dtype="float32"):
    """Full of ties."""
    return np.random.default_rng(0).integers(0, 9, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
def test_a_scan_rounds_as_the_interpreter_does(machine, dtype):
    def scans(x):
        options = itertools.product(range(3), (False, True))
        return [
            op(x, axis, reverse=back, exclusive=back == (op is raw.Cumsum))
            for axis, back in options
            for op in (raw.Cumsum, raw.Cumprod)
        ]

    assert_exact(scans, (1 + noise(3, 5, 37) * (0.1 if dtype != "int8" else 9)).astype(dtype))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_scan_takes_its_readers_as_an_epilogue(machine, axis):
    def body(x):
        return tr.pad(tr.transpose(tr.tanh(tr.cumsum(x, axis)) * x[0]), [[1, 0], [0, 2]])

    assert_compiles(body, noise(19, 70))
    assert len(assert_compiles(lambda x: tr.cumsum(x, axis) > x, noise(19, 70)).kernels) == 1


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint8"])
def test_top_k_gives_ties_to_the_earlier(machine, dtype):
    x = few_values(5, 131, dtype=dtype)
    x[1], x[2], x[3] = np.sort(x[1]), -np.inf if x.dtype.kind == "f" else np.iinfo(dtype).min, np.arange(131)
    x[2, 77] = 1
    assert_exact(lambda x: [y for k in (1, 3, 17, 64) for y in raw.TopKV2(x, k)], x)


def test_top_k_serves_any_reader(machine):
    def body(x):
        return [
            raw.TopK(x, k=5)[0] * 2,
            tr.gather(x[0], raw.TopKV2(-x, 2, index_type=tr.int64)[1]),
            *raw.TopKV2(x[0], 1),
            *raw.TopKV2(x[:, :2], 2),
        ]

    assert_exact(body, noise(7, 5) - 9)


@pytest.mark.parametrize(
    "body",
    [
        lambda x: raw.TopKV2(x, 3),
        lambda x: raw.TensorScatterMax(tr.ones([2, 40]), [[1], [1]], x),
        lambda x: raw.UnsortedSegmentMin(x, [1, 1], 3),
        lambda x: raw.Bucketize(x, boundaries=[-1.0, 0.0, 0.0, 2.0]),
        lambda x: raw.Bucketize(x, boundaries=np.linspace(-2, 2, 301).tolist()),
        lambda x: tr.abs(raw.RFFT(x, [40])),
    ],
)
@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_what_is_not_finite_gives_the_interpreters_answer(body, odd):
    x = noise(2, 40).copy()
    x[:, 7] = odd
    for got, want in zip(*(Runner(body, [x], mode)(x) for mode in ("always", "never")), strict=True):
        np.testing.assert_array_equal(got, want)


def test_a_roll_by_any_amount(machine):
    def rolls(x, shift):
        return [raw.Roll(x, by, axis) for axis in (0, 1, -1) for by in (1, -40, 0, shift, -shift)] + [
            raw.Roll(x, tr.stack([shift, 2, 3]), [0, 2, 0])
        ]

    assert_exact(rolls, noise(5, 4, 19), np.array(23, np.int32))


@pytest.mark.parametrize("k", [-3, -1, 0, 1, 3])
@pytest.mark.parametrize("shape", [(4, 19), (19, 4), (5, 5)])
def test_one_diagonal(k, shape):
    def body(x):
        part = raw.MatrixDiagPartV3(x, k, 0.0)
        return part, raw.MatrixSetDiagV3(x, -part, k), raw.MatrixDiagV3(part, k, *shape, 7.0)

    assert_exact(body, noise(2, *shape))


def test_only_a_permutation_is_inverted():
    assert_exact(raw.InvertPermutation, np.random.default_rng(0).permutation(37))
    for wrong in ([0, 1, 1], [1, 2, 3], [-1, 1, 2]):
        with pytest.raises(tr.errors.InvalidArgumentError):
            Runner(raw.InvertPermutation, [np.array(wrong)], "always")(np.array(wrong))


@pytest.mark.parametrize("length", [1, 2, 15, 64, 101, 126, 400, 512, 882, 2048])
def test_a_spectrum_is_as_accurate_as_an_fft(length):
    def parts(x):
        spectrum = raw.RFFT(x, [length])
        return tr.math.real(spectrum), tr.math.imag(spectrum), tr.abs(spectrum)

    x = noise(2, 3, length + 2) * np.float32(1e25)  # The squares would overflow.
    results, found = run_natively(parts, x)
    exact = np.fft.rfft(x[..., :length].astype(float))
    for got, want in zip(results, (exact.real, exact.imag, abs(exact)), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-6 * abs(exact).max())
    assert sum("product" in kernel.step.detail for kernel in found.kernels) <= 2


def test_an_audio_front_end_is_one_program(machine):
    def body(x):
        x.set_shape([None, None])
        return tr.abs(tr.signal.stft(x, 400, 160, 512)) @ noise(257, 9)

    assert_compiles(body, noise(2, 1500))


@pytest.mark.parametrize("activation", ["Relu6", "LeakyRelu", "GeluExact", "GeluApproximate"])
def test_fused_ops_give_what_their_kernels_do(activation):
    def body(x):
        window = {"strides": [1, 1, 1, 1], "padding": "SAME"}
        bias, norm = [const(noise(5))], [const(noise(5, seed=k) ** 2) for k in range(4)]
        steps = {"fused_ops": ["BiasAdd", "Add", activation]}
        weights, mirror = const(noise(3, 3, 5, 5)), [[0, 0], [1, 2], [2, 0], [0, 0]]
        return [
            raw._FusedMatMul(x[0, 0], const(noise(5, 5)), [*bias, x[0, 1]], **steps),
            raw._FusedConv2D(
                x, weights, norm, [], num_args=4, fused_ops=["FusedBatchNorm", activation], **window
            ),
            raw._FusedDepthwiseConv2dNative(x, weights[..., :1], [*bias, x], **steps, **window),
            raw.FusedPadConv2D(x, mirror, weights, mode="REFLECT", **window),
            raw._FusedBatchNormEx(x, *norm, [x], activation_mode="Relu")[0],
        ]

    x = noise(2, 6, 7, 5)
    for got, want in zip(run_natively(body, x)[0], body(tr.constant(x)), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def test_random_bits_carry_into_the_upper_half_of_the_counter(machine):
    def body(key, counter):
        return [
            raw.StatelessRandomUniformV2([3, 23], key, counter, 1, dtype=t) for t in (tr.float32, tr.float64)
        ]

    assert_exact(body, np.array([2**63 + 5], np.uint64), np.array([2**64 - 3, 2**64 - 1], np.uint64))


def test_a_loop_over_them_is_native(machine):
    def turn(t, x):
        x = tr.cumsum(raw.Roll(x, t, 1), 1, reverse=True) / 9 + raw.Cross(x, raw.Roll(x, 1, 0))
        x += raw.StatelessRandomNormal([21, 3], tr.stack([t, -1])) * raw.TopKV2(x, 1)[0]
        return t + 1, tr.cumsum(tr.tanh(x), 0) / raw.EuclideanNorm(x, [0, 1])

    assert_compiles(lambda x: while_loop(lambda t, x: t < 4, turn, [const(0, "int32"), x]), noise(21, 3))


def test_a_loop_may_scan_its_own_state(machine):
    def turn(t, x):
        return t + 1, tr.cumsum(x, 1, reverse=True) - x

    assert_exact(lambda x: while_loop(lambda t, x: t < 3, turn, [const(0, "int32"), x]), noise(4, 35))


@pytest.mark.parametrize(
    "body",
    [
        lambda x: [tr.cumsum(x, axis, reverse=True) for axis in range(3)],
        lambda x: raw.TopKV2(tr.transpose(x, [0, 2, 1]), 2),
        lambda x: [raw.Roll(x, -7, axis) for axis in range(3)],
        lambda x: tr.abs(raw.RFFT(tr.tile(x, [1, 1, 8]), [192])),
        lambda x: x * raw.StatelessRandomUniform(tr.shape(x), [1, 2]),
        lambda x: raw.MatrixDiag(x[..., 0]),
        lambda x: raw.ResizeBicubic(x[None], [5, 9]),
    ],
)
def test_one_program_serves_many_lengths(generalizing, body):  # noqa: F811
    assert_agree(body, [[noise(*shape, 24)] for shape in [(2, 20), (3, 37), (1, 16), (4, 129), (2, 10)]])
    assert len(generalizing) >= 2
