"""The optimizer's fused ops. TensorFlow runs them only in graphs, so they are recorded there."""

import math

import numpy as np
import pytest

from tailrace.core.dispatch import raw
from tailrace.core.errors import OpError
from tests.ops.test_tables import compiled, eager, interpreted
from tests.support.cases import assert_close, assert_same_outcome, case, noise, recorded_outcome

BIAS, MOMENTS = [noise(4)], [noise(4), noise(4, seed=1), noise(4, seed=2), abs(noise(4, seed=3))]
IMAGES, GEOMETRY = (noise(2, 4, 5, 3), noise(2, 3, 3, 4)), {"strides": [1, 2, 1, 1], "padding": "SAME"}
ACTIVATIONS = [[], ["Relu"], ["Relu6"], ["Elu"], ["LeakyRelu"]]


def product(fused_ops, args=BIAS, operands=None, **attrs):
    operands = operands or (noise(2, 3) * 3, noise(3, 4))
    return case("_FusedMatMul", *operands, args, fused_ops=fused_ops, **attrs)


def convolution(fused_ops, args, **attrs):
    return case(
        "_FusedConv2D", *IMAGES, args, [], fused_ops=fused_ops, num_args=len(args), **GEOMETRY | attrs
    )


CASES = {
    **{
        "_".join(["product", *last]): product(["BiasAdd", *last], leakyrelu_alpha=0.3)
        for last in [*ACTIVATIONS, ["Tanh"], ["Sigmoid"]]
    },
    "product_transposed": product(
        ["BiasAdd"], BIAS, (noise(3, 2), noise(4, 3)), transpose_a=True, transpose_b=True
    ),
    "product_of_nothing_fused": product([]),
    "product_unknown_fusion": product(["BiasAdd", "Softplus"]),
    "product_too_many_arguments": product(["BiasAdd"], BIAS * 2),
    **{
        "_".join(["convolution", first, *last]): convolution([first, *last], args, epsilon=0.1)
        for first, args in (("BiasAdd", BIAS), ("FusedBatchNorm", MOMENTS))
        for last in ACTIVATIONS
    },
    "convolution_dilated": convolution(["BiasAdd"], BIAS, strides=[1] * 4, dilations=[1, 2, 1, 1]),
    "depthwise_alone": case("DepthwiseConv2dNative", *IMAGES, strides=[1, 2, 2, 1], padding="SAME"),
    **{
        f"normalization_training_{training}": case(
            "FusedBatchNormV3", noise(2, 2, 3, 4), *MOMENTS, compared=3, is_training=training
        )
        for training in (True, False)
    },
}


@pytest.mark.parametrize("run", [eager, interpreted, compiled])
@pytest.mark.parametrize("name", CASES)
def test_matches_tensorflow(name, run):
    try:
        outcome = [np.asarray(x) for x in run(CASES[name])][: CASES[name].compared]
    except OpError as error:
        outcome = type(error).__name__
    assert_same_outcome(outcome, recorded_outcome("test_fused", name))


# TensorFlow's plain CPU kernels lack the rest, so they are checked against what was recorded without them.


@pytest.mark.parametrize(("name", "tolerance"), [("GeluExact", None), ("GeluApproximate", 1e-3)])
def test_gelu(name, tolerance):
    (x,) = recorded_outcome("test_fused", "product")
    expected = x * np.vectorize(math.erfc)(-x / math.sqrt(2)).astype(np.float32) / 2
    assert_close(np.asarray(eager(product(["BiasAdd", name]))[0]), expected, tolerance)


def test_a_residual_is_added_before_the_activation():
    (y,) = recorded_outcome("test_fused", "convolution_BiasAdd")
    residual = noise(*y.shape)
    (got,) = eager(convolution(["BiasAdd", "Add", "Relu"], [*BIAS, residual]))
    assert_close(np.asarray(got), np.maximum(y + residual, 0))


def test_a_depthwise_convolution_is_followed_by_its_bias_and_activation():
    (y,), plain = recorded_outcome("test_fused", "depthwise_alone"), CASES["depthwise_alone"]
    bias = noise(y.shape[-1])
    got = raw._FusedDepthwiseConv2dNative(
        *plain.inputs, [bias], fused_ops=["BiasAdd", "Relu6"], **plain.attrs
    )
    assert_close(np.asarray(got), np.clip(y + bias, 0, 6))


@pytest.mark.parametrize("training", [True, False])
def test_a_side_input_is_added_before_the_activation(training):
    y, *estimates = recorded_outcome("test_fused", f"normalization_training_{training}")
    side = noise(*y.shape, seed=1)
    got = raw._FusedBatchNormEx(
        noise(*y.shape), *MOMENTS, [side], activation_mode="Relu", is_training=training
    )
    assert_same_outcome([np.asarray(x) for x in got[:3]], [np.maximum(y + side, 0), *estimates])


@pytest.mark.parametrize(("first", "args"), [("BiasAdd", BIAS), ("FusedBatchNorm", MOMENTS)])
def test_channels_first_is_the_transpose(first, args):
    (y,) = recorded_outcome("test_fused", f"convolution_{first}")
    attrs = {"strides": [1, 1, 2, 1], "padding": "SAME", "data_format": "NCHW", "epsilon": 0.1}
    got = raw._FusedConv2D(
        np.moveaxis(IMAGES[0], -1, 1), IMAGES[1], args, [], fused_ops=[first], num_args=len(args), **attrs
    )
    assert_close(np.moveaxis(np.asarray(got), 1, -1), y)
