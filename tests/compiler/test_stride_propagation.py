"""Pixels that strided convolutions skip are not computed, and the others are the interpreter's."""

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.dispatch import raw
from tests.compiler.test_narrowing import arithmetic
from tests.support.cases import noise
from tests.support.graphs import Runner

WIDTH = 6


def conv(x, size=1, strides=1, padding="SAME", seed=0, **more):
    return tr.nn.conv2d(x, noise(size, size, WIDTH, WIDTH, seed=seed) / 4, strides, padding, **more)


def normalised(x, is_training=False):
    vectors = (np.abs(noise(WIDTH, seed=seed)) for seed in range(4))
    return raw.FusedBatchNormV3(x, *vectors, is_training=is_training)[0]


def block(x):
    y = tr.nn.relu(normalised(conv(x, 3)))
    return tr.nn.relu(tr.nn.bias_add(conv(y, seed=1), noise(WIDTH)) + x)


def two_readers(y):
    return conv(y, strides=2) + conv(y, strides=2, padding="VALID", seed=2)


def broadcasting(x):
    y = conv(x, 4) * tr.tanh(x[0, :, :1]) + x[0, 0] + x[:, :1, :1]
    return conv(y, strides=[3, 2])


def also_needed_whole(x):
    return conv(y := block(x), strides=2) + tr.reduce_mean(y)


# Each with the most of its arithmetic that may be left.
BODIES = {
    "residual_block": (lambda x: two_readers(block(x)), 0.45),
    "broadcasting_and_an_even_window": (broadcasting, 0.3),
    "strides_that_multiply": (lambda x: conv(conv(conv(x, 3, 2), strides=[1, 2]), strides=2), 0.4),
    "depthwise": (
        lambda x: conv(tr.nn.depthwise_conv2d(x, noise(5, 5, WIDTH, 1), [1] * 4, "VALID"), 1, 2),
        0.6,
    ),
    "padding_around_one_tap": (lambda x: conv(block(x), 1, 2, [[0, 0], [1, 0], [0, 1], [0, 0]]), 1),
    "dilated": (lambda x: conv(conv(x, 3, dilations=2), strides=2), 1),
    "statistics_of_the_batch": (lambda x: conv(normalised(conv(x, 3), is_training=True), strides=2), 1),
    "different_strides": (
        lambda x: conv(y := block(x), strides=2)[:, :2, :2] + conv(y, strides=3)[:, :2, :2],
        1,
    ),
    "also_needed_whole": (also_needed_whole, 1),
}


@pytest.mark.parametrize("name", BODIES)
def test_only_the_pixels_that_are_read_are_computed(name, monkeypatch):
    (body, left), x = BODIES[name], noise(2, 12, 11, WIDTH)
    got, flops = arithmetic(body, x)
    np.testing.assert_allclose(got, Runner(body, [x], "never")(x)[0], atol=1e-4)
    if left < 1:
        monkeypatch.setattr(
            "tailrace.compiler.passes.specialize.propagate_strides", lambda function: function
        )
        monkeypatch.setattr("tailrace.compiler.cache.read", lambda *_: None)
        assert flops <= left * arithmetic(body, x)[1]
