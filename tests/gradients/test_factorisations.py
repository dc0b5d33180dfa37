"""Gradients through singular vectors and eigenvectors, of what does not depend on their signs or phases."""

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.dispatch import raw
from tests.support.cases import assert_close, noise
from tests.support.gradient_cases import complex_noise


def outer(a, b):
    return raw.BatchMatMulV2(a, b, adj_y=True)


def leading_pair(x):
    _, u, v = raw.Svd(x)
    return outer(u[..., :1], v[..., :1])


def complement(x):
    """The projection onto what the longer side's further vectors span."""
    _, u, v = raw.Svd(x, full_matrices=True)
    further = (u if x.shape[0] > x.shape[1] else v)[..., min(x.shape) :]
    return outer(further, further)


def lowest_mode(x):
    _, vectors = raw.SelfAdjointEigV2(x)
    return outer(vectors[..., :1], vectors[..., :1])


@pytest.mark.parametrize("make", [lambda *shape: noise(*shape, dtype="float64"), complex_noise])
@pytest.mark.parametrize(
    ("f", "shape"),
    [
        *((leading_pair, shape) for shape in [(3, 3), (4, 2), (2, 4)]),
        *((complement, shape) for shape in [(4, 2), (2, 4)]),
        (lowest_mode, (3, 3)),
    ],
)
def test_agrees_with_the_checker(f, shape, make):
    """GRAD-14."""
    (taped,), (numerical,) = tr.test.compute_gradient(f, [make(*shape)], delta=1e-6)
    assert_close(taped, numerical, 1e-6)


@pytest.mark.parametrize(
    ("f", "builtin"),
    [
        (lambda x: raw.Qr(x, full_matrices=True)[0], NotImplementedError),
        (lambda x: raw.MatrixSolveLs(x, x, np.float64(0), fast=False), ValueError),
    ],
)
def test_refuses_what_has_no_gradient(f, builtin):
    with pytest.raises(tr.errors.UnimplementedError) as caught:
        tr.test.compute_gradient(f, [noise(3, 2)])
    assert isinstance(caught.value, builtin)
