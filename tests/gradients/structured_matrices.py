import numpy as np

from tests.ops.structured_matrices import complex_, real
from tests.support.cases import case
from tests.support.gradient_cases import row

CASES = {
    "eigenvalues": row(
        case("Eig", complex_(2, 3, 3), compute_v=False, Tout="complex128"),
        outputs=(0,),
        tensorflow=1,
        numerical=1,
    ),
    "root": case("MatrixSquareRoot", real(2, 3, 3) + 4 * np.eye(3)),
    # TensorFlow's leaves out a conjugate.
    "root_of_complex": row(case("MatrixSquareRoot", complex_(2, 2)), tensorflow=0),
    "tridiagonal_product": case("TridiagonalMatMul", *complex_(3, 2, 1, 3), complex_(2, 3, 2)),
    "tridiagonal": case("TridiagonalSolve", real(2, 3, 4), real(2, 4, 2)),
    # Here too.
    "tridiagonal_complex": row(case("TridiagonalSolve", complex_(3, 3), complex_(3, 1)), tensorflow=0),
    "banded": case("BandedTriangularSolve", real(2, 4), real(2, 4, 2)),
    "banded_adjoint": case(
        "BandedTriangularSolve", complex_(2, 3), complex_(3, 1), lower=False, adjoint=True
    ),
}
