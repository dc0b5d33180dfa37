"""Rows that a slice drops are not computed, and those that it keeps are the interpreter's."""

import numpy as np
import pytest

import tailrace as tr
from tests.support.cases import noise
from tests.support.graphs import Runner, run_natively

WIDTH, HEADS = 24, 3


def dense(x, seed):
    return tr.nn.bias_add(tr.tensordot(x, noise(WIDTH, WIDTH, seed=seed) / 5, 1), noise(WIDTH, seed=seed))


def layer(x):
    x = tr.ensure_shape(x, [None, None, WIDTH])
    split = tr.concat([tr.shape(x)[:2], [HEADS, WIDTH // HEADS]], 0)
    q, k, v = (tr.transpose(tr.reshape(dense(x, seed), split), [0, 2, 1, 3]) for seed in range(3))
    y = tr.nn.softmax(tr.matmul(q, k, transpose_b=True) + x[:, None, :, :1] * x[:, None, None, :, 0]) @ v
    x = x + dense(tr.reshape(tr.transpose(y, [0, 2, 1, 3]), tr.shape(x)), 3)
    mean, variance = tr.nn.moments(x, [-1], keepdims=True)
    return tr.einsum("btd,de->bte", tr.tanh((x - mean) * tr.math.rsqrt(variance + 1)), noise(WIDTH, 16))


def both(x):
    y = layer(x)
    return y[:, 0] + y[:, 1]


# Each with the least share of the whole layer's arithmetic that it must spare.
BODIES = {
    "first": (lambda x: layer(x)[:, 0], 0.5),
    "last": (lambda x: layer(x)[:, -1, :], 0.5),
    "a_few": (lambda x: layer(x)[:, 3:5], 0.5),
    "one_of_the_batch": (lambda x: layer(x)[1], 0.4),
    "after_a_sum": (lambda x: tr.reduce_sum(layer(x), 0)[2], 0.5),
    "transposed_operand": (lambda x: tr.matmul(x, x, transpose_a=True)[:, 2], 0.5),
    "columns": (lambda x: layer(x)[..., 2:4], 0),
    "softmax_across_the_slice": (lambda x: tr.nn.softmax(tr.transpose(layer(x), [0, 2, 1]))[..., 0], 0),
    "two_different_slices": (both, -0.1),
}


def arithmetic(body, x):
    (got,), found = run_natively(body, x)
    return got, sum(kernel.step.flops for kernel in found.kernels)


@pytest.mark.parametrize("name", BODIES)
def test_only_what_a_slice_keeps_is_computed(name):
    (body, spared), x = BODIES[name], noise(2, 19, WIDTH)
    got, flops = arithmetic(body, x)
    np.testing.assert_allclose(got, Runner(body, [x], "never")(x)[0], atol=1e-4)
    assert spared <= 0 or flops <= (1 - spared) * arithmetic(layer, x)[1]


def test_a_division_by_zero_in_a_dropped_row_is_still_reported():
    def body(x, y):
        return (tr.cast(x // y, tr.float32) @ noise(4, 4))[0]

    x, y = np.ones((3, 4), np.int32), np.array([[1], [1], [0]], np.int32)
    with pytest.raises(tr.errors.InvalidArgumentError):
        Runner(body, [x, y], "always")(x, y)
