import itertools
import random

import pytest

from tailrace.compiler.ir.index import ZERO, Var, flatten, position, unflatten
from tailrace.compiler.ir.scalar import Substitution
from tailrace.core.dispatch import raw
from tests.support.cases import noise
from tests.support.graphs import assert_compiles


@pytest.mark.parametrize("seed", range(200))
def test_simplification_keeps_values_and_bounds(seed):
    rng = random.Random(seed)
    variables = [Var(rng.choice([2, 3, 4, 6, 8])) for _ in range(3)]
    points = list(itertools.product(*(range(var.extent) for var in variables)))
    pool = [(var.index, [point[k] for point in points]) for k, var in enumerate(variables)]
    for _ in range(12):
        (a, xs), (b, ys), n, c = *rng.choices(pool, k=2), rng.choice([2, 3, 4, 6, 12]), rng.randint(-5, 5)
        steps = [
            lambda p, q: p * n + q,  # noqa: B023
            lambda p, q: p * c - q + n,  # noqa: B023
            lambda p, q: p // n,  # noqa: B023
            lambda p, q: p % n,  # noqa: B023
            lambda p, q: p // n % 3 * n + p % n + q,  # noqa: B023
        ]
        step = rng.choice(steps)
        pool.append((step(a, b), list(map(step, xs, ys))))
    for index, values in pool[-4:]:
        assert index.low <= min(values) and max(values) <= index.high
        for point, value in list(zip(points, values, strict=True))[::7]:
            at = {var: ZERO + k for var, k in zip(variables, point, strict=True)}
            assert Substitution(at).index(index) == ZERO + value


@pytest.mark.parametrize("shape", [(360,), (4, 90), (9, 5, 8), (2, 3, 2, 30), (1, 360, 1)])
def test_a_reshape_and_its_inverse_leave_no_division(shape):
    flat = position([Var(6), Var(4), Var(15)])
    assert flatten(unflatten(flat, shape), shape) == flat


def test_a_long_chain_of_shuffles_compiles():
    """Each reshape doubles the paths through an index, which must not be followed one by one."""

    def shuffled(x):
        for _ in range(40):
            x = raw.Relu(raw.Reshape(raw.Transpose(raw.Reshape(x, [4, 2, 58]), [0, 2, 1]), [4, 116]))
        return x

    assert_compiles(shuffled, noise(4, 116))
