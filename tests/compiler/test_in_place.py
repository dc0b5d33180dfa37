"""A tile's result takes the place of an operand only where nothing still needs that."""

import numpy as np
import pytest

import tailrace as tr
from tests.support.cases import noise
from tests.support.graphs import Runner, run_natively

N = 40


def dense(x, seed):
    return x @ (noise(N, N, seed=seed) / 6)


def residual(x, shortcut, finish=lambda y, z: dense(z, 2)):
    y = dense(x, 0)
    return finish(y, dense(tr.sin(dense(y, 3)), 1) + shortcut(y))


def read_in_a_loop(y, z):
    return tr.while_loop(lambda k, _: k < 2, lambda k, x: (k + 1, dense(x, 2) + y), [0, z])[1]


BODIES = {
    "last_read": lambda x: residual(x, lambda y: y),
    "read_again": lambda x: residual(x, lambda y: y, lambda y, z: dense(z, 2) + y),
    "read_in_a_loop": lambda x: residual(x, lambda y: y, read_in_a_loop),
    "read_elsewhere": lambda x: residual(x, lambda y: y + y[::-1]),
    "also_multiplied": lambda x: dense(dense(y := dense(x, 0), 1) + y, 2),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_residual_sum_overwrites_only_what_is_spent(name):
    body, x = BODIES[name], noise(N, N, seed=9)
    (got,), found = run_natively(body, x)
    np.testing.assert_allclose(got, Runner(body, [x], "never")(x)[0], atol=1e-4)
    if name == "last_read":
        (code,) = found.programs
        assert code.program.arena_bytes == 2 * x.nbytes
