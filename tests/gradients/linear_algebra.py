import numpy as np

from tests.support.cases import case, f64, noise
from tests.support.gradient_cases import complex_noise, row


def real(*shape, seed=0):
    return noise(*shape, dtype="float64", seed=seed)


A, Z = real(2, 3, 3), complex_noise(3, 3)
TALL, WIDE = real(2, 4, 2), real(2, 4)
SINGULAR = f64([[[1, 2], [2, 4]], [[0, 0], [0, 0]], [[1, 2], [3, 4]]])

CASES = {
    # The gradient is symmetric, though the op reads one triangle. Products are rounded, as BLAS varies.
    "cholesky": row(case("Cholesky", (A @ A.mT).round(6) + np.eye(3)), numerical=0),
    "cholesky_complex": row(case("Cholesky", (Z @ Z.mT.conj()).round(6) + 0 + np.eye(3)), numerical=0),
    **{f"qr_{name}": case("Qr", x) for name, x in {"square": A, "tall": TALL, "wide": WIDE}.items()},
    "qr_full_wide": case("Qr", WIDE, full_matrices=True),
    "qr_of_r": row(case("Qr", TALL), outputs=(1,)),
    "qr_complex": case("Qr", complex_noise(3, 2)),
    "qr_complex_wide": case("Qr", complex_noise(2, 3)),
    "singular_values": row(case("Svd", TALL, compute_uv=False), outputs=(0,)),
    "singular_values_of_full": row(case("Svd", WIDE[:, :3], full_matrices=True), outputs=(0,)),
    "eigenvalues": row(case("SelfAdjointEigV2", A, compute_v=False), outputs=(0,)),
    "eigenvalues_complex": row(case("SelfAdjointEigV2", Z), outputs=(0,)),
    # The signs of vectors are not TensorFlow's. test_factorisations.py has what does not depend on them.
    **{
        f"svd_{name}": row(case("Svd", x), tensorflow=0)
        for name, x in {"square": A, "tall": TALL, "wide": WIDE}.items()
    },
    "svd_full": row(case("Svd", real(3, 2), full_matrices=True), tensorflow=0),
    "eigenvectors": row(case("SelfAdjointEigV2", A), tensorflow=0),
    "determinant": case("MatrixDeterminant", A),
    "determinant_complex": row(case("MatrixDeterminant", Z), tensorflow=1),
    "determinant_singular": row(case("MatrixDeterminant", SINGULAR), tensorflow=1, numerical=1),
    "log_determinant": case("LogMatrixDeterminant", A),
    "log_determinant_singular": row(case("LogMatrixDeterminant", SINGULAR), tensorflow=1, numerical=0),
    # TensorFlow's second derivative is wrong where singular values repeat, and it takes a sign as constant.
    "determinant_of_identity": row(case("MatrixDeterminant", np.eye(3)), tensorflow=1),
    "log_determinant_of_identity": row(case("LogMatrixDeterminant", np.eye(3)), tensorflow=1),
    "log_determinant_complex": row(case("LogMatrixDeterminant", Z), tensorflow=0),
    "inverse": case("MatrixInverse", A),
    "inverse_adjoint": case("MatrixInverse", Z, adjoint=True),
    "inverse_of_none": case("MatrixInverse", real(0, 2, 2)),
    "solve": case("MatrixSolve", A, real(2, 3, 2)),
    "solve_adjoint": case("MatrixSolve", Z, complex_noise(3, 2), adjoint=True),
    "triangular_broadcasts": case("MatrixTriangularSolve", A, real(2, 1, 3, 1)),
    "triangular_upper_adjoint": case(
        "MatrixTriangularSolve", Z, complex_noise(3, 2), lower=False, adjoint=True
    ),
    **{
        f"least_squares_{name}_{penalty}": row(case("MatrixSolveLs", a, rhs, f64(penalty)), wrt=(0, 1))
        for name, (a, rhs) in {"tall": (TALL, real(2, 4, 3)), "wide": (WIDE, real(2, 1))}.items()
        for penalty in (0, 0.5)
    },
    # TensorFlow leaves out a conjugate.
    "least_squares_complex": row(
        case("MatrixSolveLs", complex_noise(3, 2), complex_noise(3, 1), f64(0.1)), wrt=(0, 1), tensorflow=0
    ),
    "cross": case("Cross", noise(2, 3), noise(2, 3, seed=1)),
}
