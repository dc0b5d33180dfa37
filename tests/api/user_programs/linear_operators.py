"""Each kind of linear operator, put through every method."""

import numpy as np

from tests.support.cases import noise


def _real(*shape, seed=0):
    return noise(*shape, dtype="float64", seed=seed)


def _complex(*shape, seed=0):
    return _real(*shape, seed=seed) + 1j * _real(*shape, seed=seed + 1)


def _definite(tf, order):
    root = _complex(order, order)
    return tf.linalg.LinearOperatorFullMatrix(root @ root.T.conj() + np.eye(order), None, True, True)


def _uses(tf, operator):
    *batch, rows, columns = operator.shape
    make = _complex if operator.dtype.is_complex else _real
    x, y = tf.constant(make(*batch, columns, 2)), tf.constant(make(*batch, 2, rows))
    results = [operator.to_dense(), operator.shape_tensor(), operator.diag_part(), operator.trace()]
    results += [operator.matmul(x), operator.matmul(y, True, True), operator.matvec(y[..., 0, :], True)]
    if operator.is_square and operator.is_non_singular is not False:
        results += [
            operator.solve(x),
            operator.solvevec(y[..., 0, :], True),
        ]
        results += [operator.determinant(), tf.math.real(operator.log_abs_determinant()), operator.cond()]
        results += [operator.add_to_tensor(make(*batch, rows, rows))]
        if not hasattr(operator, "spectrum"):  # TensorFlow's would be complex64.
            results += [operator.inverse().to_dense(), (operator @ operator.H).to_dense()]
    if operator.is_self_adjoint:
        results.append(tf.sort(tf.math.real(operator.eigvals())))
    if operator.is_self_adjoint and operator.is_positive_definite:
        results.append(operator.cholesky().to_dense())
    hints = operator.is_non_singular, operator.is_self_adjoint, operator.is_positive_definite
    return [*results, tf.constant([-1 if hint is None else int(hint) for hint in hints])]


def _passed_in(tf, jit, *operators):
    return [jit(lambda operator: _uses(tf, operator))(x) for x in operators]


def plain_operators(tf, jit):
    la = tf.linalg
    return _passed_in(
        tf,
        jit,
        la.LinearOperatorFullMatrix(_real(2, 3)),
        _definite(tf, 3),
        la.LinearOperatorLowerTriangular(_complex(2, 3, 3)),
        la.LinearOperatorDiag(_complex(2, 3)),
        la.LinearOperatorScaledIdentity(2, abs(_real(3)), is_positive_definite=True),
        la.LinearOperatorIdentity(2, [3], tf.float64),
        la.LinearOperatorZeros(2, dtype=tf.float64),
    )


def patterned_operators(tf, jit):
    la = tf.linalg
    return _passed_in(
        tf,
        jit,
        la.LinearOperatorHouseholder(_real(2, 3)),
        la.LinearOperatorPermutation([[2, 0, 1], [0, 2, 1]], tf.float64),
        la.LinearOperatorToeplitz(_real(3), np.r_[_real(3)[0], 0.5, -1]),
        la.LinearOperatorTridiag(_complex(2, 3, 4)),
        la.LinearOperatorCirculant(np.fft.fft(_real(2, 3)), tf.float64),
        la.LinearOperatorCirculant2D(_complex(2, 3), tf.complex128),
    )


def compound_operators(tf, jit):
    la = tf.linalg
    full, scale = la.LinearOperatorFullMatrix(_complex(3, 2, 2)), la.LinearOperatorDiag(_complex(3))
    tall = la.LinearOperatorFullMatrix(_complex(3, 2))
    return _passed_in(
        tf,
        jit,
        la.LinearOperatorComposition(
            [la.LinearOperatorAdjoint(full), la.LinearOperatorInversion(_definite(tf, 2))]
        ),
        la.LinearOperatorKronecker([full, scale]),
        la.LinearOperatorKronecker([tall, full]),
        la.LinearOperatorBlockDiag([_definite(tf, 1), _definite(tf, 2)]),
        la.LinearOperatorBlockLowerTriangular([[full], [tall, scale]]),
        la.LinearOperatorLowRankUpdate(scale, _complex(3, 2), _complex(2), _complex(3, 2, seed=4)),
    )


def operator_algebra(tf, jit):
    la = tf.linalg
    weights = tf.Variable(_real(2, 3))
    scale, lower = la.LinearOperatorDiag(weights), la.LinearOperatorLowerTriangular(_real(3, 3))
    blocks = la.LinearOperatorBlockDiag([lower, scale])
    system = la.LinearOperatorLowRankUpdate(la.LinearOperatorIdentity(3, dtype=tf.float64), _real(2, 3, 2))

    @jit
    def run(x):
        with tf.GradientTape() as tape:
            products = [
                scale @ lower,
                lower @ scale,
                scale.solve(scale @ scale),
                blocks @ blocks,
                blocks[1],
                scale[:, None],
            ]
            dense = [product.to_dense() for product in products]
        results = [dense, tape.gradient(dense, weights), blocks.matmul([x, x]), blocks.solvevec([x[0], x[1]])]
        results += [
            la.matmul(x, lower, adjoint_a=True),
            la.matvec(lower, x[0]),
            la.solve(lower, x),
            la.trace(scale),
        ]
        solved = la.experimental.conjugate_gradient(system, x[0], max_iter=2)
        return results, la.inv(lower).to_dense(), la.logdet(system), list(solved), la.adjoint(lower)

    x = tf.constant(_real(3, 3, seed=2))
    before = run(x)
    weights.assign_add(tf.ones_like(weights))
    return before[:-1], before[-1].to_dense(), run(x)[0], len(blocks.trainable_variables)


def own_operator(tf, jit):
    class Reversal(tf.linalg.LinearOperator):
        def __init__(self, factor):
            super().__init__(tf.float64, is_self_adjoint=True, parameters={"factor": factor})
            self._factor = factor

        def _shape(self):
            return tf.TensorShape([3, 3])

        def _shape_tensor(self):
            return tf.constant([3, 3])

        def _matmul(self, x, adjoint=False, adjoint_arg=False):
            return self._factor * (tf.linalg.adjoint(x) if adjoint_arg else x)[..., ::-1, :]

    return jit(lambda factor: _uses(tf, Reversal(factor)))(tf.constant(2.0, tf.float64))
