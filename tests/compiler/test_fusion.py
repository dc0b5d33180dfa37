"""What should be one kernel is, and work on weights is done once."""

import numpy as np
import pytest

from tailrace.core.dispatch import raw
from tests.support.cases import noise
from tests.support.graphs import assert_compiles

PLAIN = {"strides": [1, 1, 1, 1], "padding": "VALID"}


def kernels(body, *inputs):
    return [kernel.step.detail for kernel in assert_compiles(body, *inputs).kernels]


@pytest.mark.parametrize("kind", ["plain", "biased", "depthwise"])
def test_batch_norm_goes_into_the_epilogue(kind):
    def block(x):
        convolve = raw.DepthwiseConv2dNative if kind == "depthwise" else raw.Conv2D
        y = convolve(x, noise(2, 2, 12, 2 if kind == "depthwise" else 24), **PLAIN)
        y = raw.BiasAdd(y, noise(24, seed=1)) if kind == "biased" else y
        vectors = [noise(24, seed=seed) for seed in range(3)]
        return raw.Relu(raw.FusedBatchNormV3(y, *vectors, noise(24) + 3, is_training=False)[0])

    found = kernels(block, noise(1, 9, 9, 12))
    assert "FusedBatchNormV3 Relu" in found[-1] and len(found) == 1 + (kind == "depthwise")


@pytest.mark.parametrize("transpose_b", [False, True])
def test_scale_goes_into_the_epilogue(transpose_b):
    def dense(x):
        return raw.Mul(
            noise(20), raw.BiasAdd(raw.MatMul(x, noise(20, 20), transpose_b=transpose_b), noise(20, seed=1))
        )

    (only,) = kernels(dense, noise(5, 20))
    assert "Mul" in only.split() and "product" in only


def test_a_shared_product_is_not_scaled_in_place():
    def both(x):
        y = raw.MatMul(x, noise(20, 20))
        return y, raw.Mul(y, noise(20))

    assert_compiles(both, noise(5, 20))


def test_layer_norm_and_softmax_are_one_kernel_each():
    def layer_norm(x):
        centred = raw.Sub(x, raw.Mean(x, -1, keep_dims=True))
        return raw.Mul(centred, raw.Rsqrt(raw.AddV2(raw.Mean(raw.Square(centred), -1, keep_dims=True), 1e-3)))

    assert len(kernels(layer_norm, noise(40, 100))) == 1
    assert len(kernels(lambda x: raw.Softmax(x), noise(40, 100))) == 1


def test_pairwise_work_needs_no_square_buffer():
    def energy(x):
        squares = raw.Sum(raw.Square(raw.Sub(raw.ExpandDims(x, 1), x)), -1)
        return raw.Sum(raw.Exp(raw.Neg(squares)), -1)

    (native,) = assert_compiles(energy, noise(300, 3)).programs
    assert native.program.arena_bytes == 0


def test_products_write_straight_into_a_concatenation():
    def towers(x):
        return raw.Tanh(raw.ConcatV2([raw.MatMul(x, noise(9, n)) for n in (17, 30)], 1))

    assert ["product" in detail for detail in kernels(towers, noise(6, 9))] == [True, True]


def test_the_arena_is_reused():
    def chain(x):
        for seed in range(12):
            x = raw.Tanh(raw.MatMul(x, noise(32, 32, seed=seed) / 4))
        return x

    (native,) = assert_compiles(chain, noise(64, 32), tolerance=1e-4).programs
    assert native.program.arena_bytes == 2 * 64 * 32 * 4


def test_long_chains_compile():
    def chain(x):
        for k in range(600):
            x = raw.Transpose(raw.Tanh(x) if k % 300 < 250 else x, [1, 0])
        return x

    assert_compiles(chain, noise(3, 5))


def test_long_sums_stay_accurate(machine):
    x = np.full(3_000_017, 0.1, np.float32)
    assert_compiles(lambda x: raw.Sum(x, 0), x)


@pytest.mark.parametrize("shape", [(300, 48), (1024, 35), (131, 1024)])
def test_large_transposes_and_column_sums(machine, shape):
    def both(x, y):
        return raw.Transpose(raw.Neg(x), [1, 0]), raw.Sum(y, 0), raw.Max(y, 0)

    assert_compiles(both, noise(*shape), noise(*shape, seed=1))


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("length", [5, 64, 77])
def test_lanes_a_few_elements_apart(machine, dtype, count, length):
    def rotate(x):
        first, *rest = raw.Unpack(x, num=count, axis=1)
        parts = [*rest, raw.ReverseV2(first, [0])]
        return raw.Pack([raw.Mul(x, x) for x in parts], axis=1), raw.Pack(
            [raw.Less(x, first) for x in parts], axis=1
        )

    assert_compiles(rotate, noise(length, count, dtype=dtype))


@pytest.mark.parametrize(("dtype", "power"), [("float32", 2), ("float32", 3), ("float64", 2)])
def test_small_powers_are_products(dtype, power):
    found = assert_compiles(lambda x: raw.Pow(x, np.array(power, dtype)), noise(100, dtype=dtype))
    assert [kernel.step.flops for kernel in found.kernels] == [100 * (power - 1)]


@pytest.mark.parametrize("axes", [[0, 1, 2], [1, 2]])
def test_work_around_a_long_reduction_can_be_shared(axes):
    found = assert_compiles(lambda x: raw.Sub(x, raw.Mean(x, axes, keep_dims=True)), noise(2, 500, 500))
    assert min(k.step.units for k in found.kernels if k.step.traffic > 100_000) > 8


@pytest.mark.parametrize(("centres", "depth"), [(23, 11), (8, 5), (40, 64)])
def test_tables_of_distances(machine, centres, depth):
    def shares(x, y):
        return raw.Softmax(
            raw.Neg(raw.Sum(raw.SquaredDifference(raw.ExpandDims(x, 2), raw.ExpandDims(y, 1)), 3))
        )

    assert_compiles(shares, noise(2, 70, depth) / 4, noise(2, centres, depth, seed=1) / 4)
