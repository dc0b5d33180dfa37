"""Gradients of the ops of neural networks that a row of a table cannot show."""

import numpy as np
import pytest

import tailrace as tr
import tailrace.ops
from tailrace.core.dispatch import raw
from tests.ops.ctc import loss
from tests.support.cases import assert_close, i32, noise


def derivative(function):
    def slope(x):
        with tr.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    return slope


def test_third_derivative_of_batch_norm_is_that_of_its_formula():
    scale, offset = noise(3), noise(3, seed=1)

    def fused(x):
        return raw.FusedBatchNormV3(x, scale, offset, scale, scale, epsilon=0.1)[0]

    def formula(x):
        centered = x - raw.Mean(x, [0, 1, 2])
        return centered * raw.Rsqrt(raw.Mean(centered * centered, [0, 1, 2]) + 0.1) * scale + offset

    def third(function):
        for seed in (1, 2, 3):
            function = derivative(
                lambda x, inner=function, seed=seed: inner(x) * noise(2, 2, 2, 3, seed=seed)
            )
        return function(tr.constant(noise(2, 2, 2, 3))).numpy()

    assert_close(third(fused), third(formula), 1e-4)


def test_ctc_loss_refuses_a_second_derivative():
    logits, *labels = loss([[0, 1]], [4]).inputs
    with pytest.raises(LookupError, match="CTCLoss has no second derivative"):
        derivative(derivative(lambda x: raw.CTCLoss(x, *labels)[0]))(tr.constant(logits))


def test_the_first_quantize_and_dequantize_passes_gradients_on():
    """TensorFlow no longer runs it eagerly."""
    x = tr.constant(noise(4))
    assert_close(derivative(lambda x: raw.QuantizeAndDequantize(x) * 3)(x).numpy(), np.full(4, 3, "f"))


def test_some_ops_stop_gradients_without_an_error():
    """GRAD-7."""
    assert derivative(raw.RandomShuffle)(tr.constant(noise(2, 3))) is None


@pytest.mark.parametrize("seed", range(20))
def test_spreading_over_few_channels_is_the_adjoint_of_convolution(seed):
    rng = np.random.RandomState(seed)
    fan_in, fan_out, height, width = rng.randint(1, [5, 12, 5, 5])
    x, weights = rng.randn(2, 11, 12, fan_in), rng.randn(height, width, fan_in, fan_out)
    attrs = {name: [1, *rng.randint(1, 4, 2).tolist(), 1] for name in ("strides", "dilations")}
    attrs["padding"] = ("SAME", "VALID")[seed % 2]
    y = raw.Conv2D(x, weights, **attrs).numpy()
    dy = rng.randn(*y.shape)
    dx = raw.Conv2DBackpropInput(i32(x.shape), weights, dy, **attrs).numpy()
    assert_close(np.vdot(dx, x), np.vdot(dy, y))


def test_max_pool_gradient_of_a_batch_that_takes_several_blocks():
    x, pool = noise(5, 64, 64, 32), {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
    y, argmax = raw.MaxPoolWithArgmax(x, **pool)
    expected = raw.MaxPoolGradWithArgmax(x, y, argmax, **pool)
    assert_close(raw.MaxPoolGrad(x, y, y, **pool).numpy(), expected.numpy())
