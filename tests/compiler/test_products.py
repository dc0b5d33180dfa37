"""Each kind of tile, at sizes that leave a tail in every direction."""

import numpy as np
import pytest

from tailrace.compiler.cpu import chains
from tailrace.compiler.cpu.tiles import selection, winograd
from tailrace.core.dispatch import raw
from tests.support.cases import noise
from tests.support.graphs import Runner, assert_compiles, run_natively

SAME = {"strides": [1, 1, 1, 1], "padding": "SAME"}


def details(found):
    return [kernel.step.detail for kernel in found.kernels]


@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 1, 1), (1, 300, 131), (7, 13, 1), (97, 5, 17), (49, 600, 257), (0, 4, 4), (5, 0, 3)]
)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_matmul(machine, m, k, n, dtype):
    weights, bias = noise(k, n, dtype=dtype), noise(n, dtype=dtype)

    def dense(x, y):
        return raw.Relu(raw.BiasAdd(raw.MatMul(x, weights), bias)), raw.MatMul(x, y, transpose_b=True)

    assert_compiles(dense, noise(m, k, dtype=dtype), noise(n, k, dtype=dtype))


@pytest.fixture(params=[0, 1, 2])
def force_winograd(request, monkeypatch):
    """Takes the most planes, the fewest, or some others."""

    def plan(target, image, filters, w, may_pair, may_round):
        plans = [
            winograd.Plan.of(target, x, image.shape[0], w, filters, may_pair) for x in winograd.choices(w)
        ]
        plans.sort(key=lambda plan: -plan.planes)
        return plans[(0, -1, len(plans) // 2)[request.param]]

    monkeypatch.setattr(selection, "plan_winograd", plan)


@pytest.mark.parametrize(
    ("space", "size", "strides", "dilations"),
    [
        ((1, 50), (1, 2), (1, 1), (1, 1)),
        ((17, 9), (7, 1), (1, 1), (1, 1)),
        ((11, 12), (5, 4), (1, 1), (1, 1)),
        ((11, 12), (3, 3), (1, 2), (1, 1)),
        ((11, 12), (3, 5), (1, 1), (2, 1)),
        ((11, 12), (6, 2), (1, 1), (1, 3)),
        ((5, 6, 7), (3, 3, 3), (1, 1, 1), (1, 1, 1)),
        ((5, 6, 7), (2, 3, 2), (2, 1, 1), (1, 1, 1)),
    ],
)
def test_winograd_along_any_axes(machine, force_winograd, space, size, strides, dilations):
    filters, convolve = noise(*size, 11, 21), raw.Conv2D if len(space) == 2 else raw.Conv3D
    attrs = {"strides": [1, *strides, 1], "dilations": [1, *dilations, 1], "padding": "SAME"}
    found = assert_compiles(lambda x: convolve(x, filters, **attrs), noise(2, *space, 11))
    assert any("winograd" in detail for detail in details(found))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(
    ("size", "stride", "channels"),
    [(2, 2, 32), (4, 2, 25), (5, 2, 3), (3, 2, 2), (3, 3, 16), (1, 2, 1), (7, 4, 5)],
)
def test_transposed_convolution_takes_its_phases_together(machine, padding, size, stride, channels):
    shape, filters = [2, 24, 21, channels], noise(size, size, channels, 9)
    small = [-(-(n if padding == "SAME" else n - size + 1) // stride) for n in shape[1:3]]

    def upsample(x):
        y = raw.Conv2DBackpropInput(shape, filters, x, strides=[1, stride, stride, 1], padding=padding)
        return raw.Mul(y, raw.Sigmoid(y))

    x = noise(2, *small, 9)
    assert_compiles(upsample, x)
    x[0, 2, 2, 0] = np.inf
    got, want = (Runner(upsample, [x], mode)(x)[0] for mode in ("always", "never"))
    np.testing.assert_array_equal(np.isfinite(got), np.isfinite(want))


@pytest.mark.parametrize(
    ("shape", "outputs", "padding"),
    [((1, 1, 1, 16), 16, "SAME"), ((2, 13, 7, 19), 67, "SAME"), ((1, 34, 30, 32), 150, "VALID")],
)
def test_winograd(machine, force_winograd, shape, outputs, padding):
    filters = noise(3, 3, shape[-1], outputs)
    found = assert_compiles(
        lambda x: raw.Relu(raw.Conv2D(x, filters, **SAME | {"padding": padding})), noise(*shape)
    )
    assert any("winograd" in detail for detail in details(found))


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_winograd_does_not_spread_special_values(machine, force_winograd, bad):
    x, filters = noise(1, 12, 12, 16), abs(noise(3, 3, 16, 16))
    x[0, 9, 9, 3] = bad
    assert_compiles(lambda x: raw.Conv2D(x, filters, **SAME), x)
    (got,), _ = run_natively(lambda x: raw.Conv2D(x, filters, **SAME), x)
    assert (~np.isfinite(got)).sum() == 9 * 16


@pytest.mark.parametrize(
    ("shape", "size", "stride"), [((1, 9, 19, 35), 3, 1), ((2, 17, 17, 16), 5, 2), ((1, 1, 64, 3), 7, 1)]
)
def test_depthwise(machine, shape, size, stride):
    filters, attrs = noise(size, size, shape[-1], 1), SAME | {"strides": [1, stride, stride, 1]}
    found = assert_compiles(
        lambda x: raw.Relu6(raw.DepthwiseConv2dNative(x, filters, **attrs)), noise(*shape)
    )
    assert any("depthwise" in detail and "Relu6" in detail for detail in details(found))


@pytest.mark.parametrize("activation", [raw.Relu, lambda x: raw.Mul(x, raw.Sigmoid(x))])
@pytest.mark.parametrize("channels", [24, 48, 64, 96])
def test_short_and_long_epilogues(machine, activation, channels):
    def block(x):
        x = activation(raw.Conv2D(x, noise(1, 1, 7, channels), **SAME))
        return activation(raw.DepthwiseConv2dNative(x, noise(3, 3, channels, 1), **SAME))

    assert_compiles(block, noise(1, 5, 11, 7))


@pytest.mark.parametrize(("channels", "group", "stride"), [(24, 8, 1), (40, 4, 2), (6, 2, 1), (64, 8, 2)])
def test_narrow_groups(machine, channels, group, stride):
    filters, attrs = noise(3, 3, group, channels), SAME | {"strides": [1, stride, stride, 1]}

    def layer(x):
        y = raw.Conv2D(x, filters, **attrs)
        return raw.Mul(y, raw.Sigmoid(y))

    assert_compiles(layer, noise(2, 7, 11, channels))


@pytest.mark.parametrize(
    ("size", "outputs", "stride", "dilation"), [(9, 3, 1, 1), (3, 2, 1, 2), (5, 1, 2, 1)]
)
def test_taps_become_outputs_where_there_are_few(machine, size, outputs, stride, dilation):
    attrs = SAME | {"strides": [1, stride, stride, 1], "dilations": [1, dilation, dilation, 1]}
    assert_compiles(lambda x: raw.Conv2D(x, noise(size, size, 33, outputs), **attrs), noise(2, 21, 30, 33))


@pytest.mark.parametrize(
    ("heads", "queries", "keys", "depth"), [(6, 77, 101, 24), (1, 300, 130, 9), (40, 9, 100, 16)]
)
@pytest.mark.parametrize("by_einsum", [False, True])
def test_attention_is_one_step(machine, monkeypatch, heads, queries, keys, depth, by_einsum):
    monkeypatch.setattr(chains, "_OWN_BYTES_A_CYCLE", 1)  # Else such small scores would not repay it.

    def attend(q, k, v, mask):
        if by_einsum:
            scores = raw.Einsum([k, q], equation="bkhd,bqhd->bhqk")
            return raw.Einsum([raw.Softmax(raw.AddV2(scores, mask)), v], equation="bhqk,bkhd->bqhd")
        q, k, v = (raw.Transpose(x, [0, 2, 1, 3]) for x in (q, k, v))
        scores = raw.Mul(raw.BatchMatMulV2(q, k, adj_y=True), 0.3)
        return raw.Tanh(raw.BatchMatMulV2(raw.Softmax(raw.AddV2(scores, mask)), v))

    inputs = [noise(2, n, heads, depth, seed=seed) / 2 for seed, n in enumerate((queries, keys, keys))]
    found = assert_compiles(attend, *inputs, noise(2, 1, queries, keys))
    assert sum("pipeline" in detail for detail in details(found)) == 1


def test_scores_that_are_wanted_or_read_across_rows_are_stored(machine):
    def attend(q, k, v):
        weights = raw.Softmax(raw.BatchMatMulV2(q, k, adj_y=True))
        across = raw.Softmax(raw.Transpose(raw.BatchMatMulV2(k, q, adj_y=True), [0, 2, 1]))
        return weights, raw.BatchMatMulV2(weights, v), raw.BatchMatMulV2(across, v)

    assert_compiles(attend, *(noise(3, 120, 20, seed=seed) / 2 for seed in range(3)))


@pytest.mark.parametrize(
    ("shape", "outputs", "padding"),
    [((15, 12, 11, 19), 21, "SAME"), ((11, 26, 18, 70), 83, "VALID"), ((130, 4, 4, 16), 16, "SAME")],
)
def test_winograd_filter_gradient(machine, shape, outputs, padding):
    def gradients(x, dy):
        filters, attrs = noise(3, 3, shape[-1], outputs), SAME | {"padding": padding}
        return raw.Conv2DBackpropInput(shape, filters, dy, **attrs), raw.Conv2DBackpropFilter(
            x, filters.shape, dy, **attrs
        )

    x, dy = (
        noise(*shape),
        noise(shape[0], *(n - 2 * (padding == "VALID") for n in shape[1:3]), outputs, seed=1),
    )
    assert any("winograd sums" in detail for detail in details(assert_compiles(gradients, x, dy)))
    dy[0, 1, 1, 0] = np.inf
    got, want = (Runner(gradients, [x, dy], mode)(x, dy)[1] for mode in ("always", "never"))
    np.testing.assert_array_equal(np.isfinite(got), np.isfinite(want))


@pytest.mark.parametrize(("channels", "repeats", "size"), [(1, 1, 3), (1, 2, 5), (3, 1, 5), (3, 2, 2)])
def test_stencils(machine, channels, repeats, size):
    filters, attrs = noise(size, size, channels, repeats), SAME | {"dilations": [1, 1, 2, 1]}
    assert_compiles(
        lambda x: raw.Abs(raw.DepthwiseConv2dNative(x, filters, **attrs)), noise(2, 9, 45, channels)
    )


def test_volumes_and_channels_first(machine):
    filters, strides = noise(2, 3, 3, 5, 18), [1, 1, 2, 1, 2]

    def both_ways(x):
        y = raw.Conv3D(x, filters, strides=strides, padding="SAME", data_format="NCDHW")
        back = raw.Conv3DBackpropInputV2(
            raw.Shape(x), filters, y, strides=strides, padding="SAME", data_format="NCDHW"
        )
        return y, back

    assert_compiles(both_ways, noise(2, 5, 7, 6, 9))


@pytest.mark.parametrize(("size", "channels", "outputs"), [(5, 8, 1), (3, 33, 2), (1, 200, 3), (1, 200, 1)])
def test_few_outputs_use_dot_products(machine, size, channels, outputs):
    filters = noise(size, size, channels, outputs)
    found = assert_compiles(lambda x: raw.Relu(raw.Conv2D(x, filters, **SAME)), noise(2, 9, 7, channels))
    assert outputs * size > 1 or not any("tiles" in detail for detail in details(found))


@pytest.mark.parametrize("steps", [0, 4, 6])
def test_a_whole_lstm_layer_is_native(machine, steps):
    def layer(count, x, cs, h):
        vectors = [noise(19, seed=seed) for seed in range(3)]
        return raw.BlockLSTM(count, x, cs, h, noise(5 + 19, 76) / 4, *vectors, noise(76), use_peephole=True)

    assert_compiles(layer, np.array(steps), noise(6, 3, 5), noise(3, 19), noise(3, 19, seed=1))
