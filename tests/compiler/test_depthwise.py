"""Depthwise convolution finds its padding by arithmetic, which must hold at every edge."""

import numpy as np
import pytest

from tailrace.core.dispatch import raw
from tests.support.cases import noise
from tests.support.graphs import assert_compiles


@pytest.mark.parametrize("seed", range(8))
def test_padding_counts_as_zeros_even_under_an_infinite_weight(machine, seed):
    rng = np.random.default_rng([seed, machine])
    size, channels = rng.integers(1, 6, 2).tolist(), int(rng.integers(2, 40))
    stride, dilation = [(1, 1), (2, 1), (3, 1), (1, 3)][seed % 4]
    margins = [[0, 0], *rng.integers(0, 5, (2, 2)).tolist(), [0, 0]]
    filters = noise(*size, channels, 1)
    filters[0, 0, 0], filters[-1, -1, 1] = np.inf, -np.inf
    steps = {"strides": [1, stride, stride, 1], "dilations": [1, dilation, dilation, 1]}

    def body(x):
        y = raw.DepthwiseConv2dNative(raw.Pad(x, margins), filters, padding="SAME", **steps)
        return raw.Tanh(raw.Erf(raw.Sin(y))) if seed % 3 == 0 else y  # too long to unroll

    found = assert_compiles(body, noise(2, *rng.integers(1, 20, 2).tolist(), channels))
    assert len(found.kernels) == 1 and "depthwise" in found.kernels[0].step.detail


def test_a_single_pixel_takes_its_bias():
    def body(x):
        y = raw.DepthwiseConv2dNative(x, noise(3, 3, 21, 1), strides=[1] * 4, padding="SAME")
        return raw.Relu(raw.BiasAdd(y, noise(21)))

    assert_compiles(body, noise(1, 1, 1, 21))
