"""Beyond the recorded programs: batches that broadcast, unknown shapes, and operators as values."""

import numpy as np
import pytest

import tailrace as tr
from tailrace import linalg as la
from tests.support.cases import assert_close, noise

# Each is made of a tensor of shape [2, 4, 4].
KINDS = {
    "full": la.LinearOperatorFullMatrix,
    "triangle": la.LinearOperatorLowerTriangular,
    "scaled": lambda z: la.LinearOperatorScaledIdentity(tr.shape(z)[1], z[:, 0, 0]),
    "identity": lambda z: la.LinearOperatorIdentity(tr.shape(z)[1], tr.shape(z)[:1], z.dtype),
    "reflection": lambda z: la.LinearOperatorHouseholder(z[:, 0]),
    "permutation": lambda z: la.LinearOperatorPermutation(tr.argsort(abs(z[:, 0])), z.dtype),
    "toeplitz": lambda z: la.LinearOperatorToeplitz(z[0, 0], z[:, 1]),
    "tridiagonal": lambda z: la.LinearOperatorTridiag([z[0, 0], z[:, 1], z[:, 2]], "sequence"),
    "circulant": lambda z: la.LinearOperatorCirculant3D(z[:, :2, None, :2], z.dtype),
    "update": lambda z: la.LinearOperatorLowRankUpdate(
        la.LinearOperatorDiag(z[0, 0]), z[..., :2], z[0, 1, :2]
    ),
    "kronecker": lambda z: la.LinearOperatorKronecker(
        [KINDS["full"](z[0, :2, :2]), KINDS["triangle"](z[:, 2:, 2:])]
    ),
    "blocks": lambda z: la.LinearOperatorBlockLowerTriangular(
        [[KINDS["full"](z[0, :1, :1])], [KINDS["full"](z[:, 1:, :1]), la.LinearOperatorDiag(z[0, 1, 1:])]]
    ),
}


def complex_noise(*shape):
    return noise(*shape, dtype="float64") + 1j * noise(*shape, dtype="float64", seed=1)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_every_method_agrees_with_the_dense_matrix(kind, is_open):
    def uses(z, x):
        a = KINDS[kind](z)
        products = a.matmul(x), a.H @ x, a.solve(x, adjoint=True), a.inverse() @ x, a[1:].to_dense()
        return a.to_dense(), *products, a.determinant(), a.diag_part(), a.add_to_tensor(z[0])

    z, x = complex_noise(2, 4, 4), complex_noise(3, 1, 4, 2)
    specs = [tr.TensorSpec([None] * y.ndim, tr.complex128) for y in (z, x)]
    run = tr.function(uses, input_signature=specs, autograph=False) if is_open else uses
    a, *results = (y.numpy() for y in run(tr.constant(z), tr.constant(x)))
    assert a.shape == (2, 4, 4)
    adjoint = a.mT.conj()
    products = a @ x, adjoint @ x, np.linalg.solve(adjoint, x), np.linalg.solve(a, x), a[1:]
    for got, want in zip(results, (*products, np.linalg.det(a), a.diagonal(0, 1, 2), a + z[0]), strict=True):
        assert_close(got, want, 1e-9)


def test_an_operator_is_a_loop_variable():
    @tr.function
    def power(a):
        return tr.while_loop(lambda k, _: k < 2, lambda k, b: (k + 1, b @ b), (0, a))[1]

    assert power(la.LinearOperatorDiag([2.0, -1.0])).diag.numpy().tolist() == [16, 1]
    assert power(la.LinearOperatorDiag([1.0, 3.0])).diag.numpy().tolist() == [1, 81]
    assert power.experimental_get_tracing_count() == 1


class Doubling(la.LinearOperator):
    def __init__(self):
        super().__init__(tr.float32)
        self.factor = tr.Variable(2.0)

    def _shape(self):
        return tr.TensorShape([2, 2])

    @tr.function
    def _matmul(self, x, adjoint=False, adjoint_arg=False):
        return self.factor * x


def test_variables_in_operators_are_saved_and_trained(tmp_path):
    model, weights = tr.Module(), tr.Variable([1.0, 2.0])
    model.product = Doubling() @ la.LinearOperatorDiag(weights)
    path = tr.train.Checkpoint(model=model).save(str(tmp_path / "model"))
    for variable in model.trainable_variables:
        variable.assign(variable * 0)
    tr.train.Checkpoint(model=model).restore(path).assert_consumed()
    with tr.GradientTape() as tape:
        total = model.product.trace() + tr.function(la.trace)(model.product.operators[1])
    assert tape.gradient(total, weights).numpy().tolist() == [3, 3]


@pytest.mark.parametrize(
    ("error", "use"),
    [
        (ValueError, lambda: la.LinearOperatorDiag([1.0], is_self_adjoint=False)),
        (ValueError, lambda: la.LinearOperatorFullMatrix([[1.0, 2.0]], is_non_singular=True)),
        (ValueError, lambda: la.LinearOperatorDiag([1.0]).matmul([[1.0], [2.0]])),
        (ValueError, lambda: la.LinearOperatorPermutation([0, 0])),
        (ValueError, lambda: la.LinearOperatorIdentity(-1)),
        (TypeError, lambda: la.LinearOperatorDiag([1.0]).matvec([1])),
        (TypeError, lambda: tr.function(la.trace)(Doubling())),
        (NotImplementedError, lambda: la.LinearOperatorZeros(1).solve([[1.0]])),
        (tr.errors.InvalidArgumentError, lambda: la.LinearOperatorDiag([0.0]).assert_non_singular()),
        (tr.errors.InvalidArgumentError, lambda: KINDS["full"](np.ones((2, 2))).assert_non_singular()),
        (tr.errors.InvalidArgumentError, lambda: KINDS["full"](-np.eye(2)).assert_positive_definite()),
        (tr.errors.InvalidArgumentError, lambda: KINDS["full"](np.tri(2)).assert_self_adjoint()),
        (
            tr.errors.InvalidArgumentError,
            lambda: la.LinearOperatorCirculant([1j]).assert_hermitian_spectrum(),
        ),
    ],
)
def test_mistakes_are_refused(error, use):
    with pytest.raises(error):
        use()
