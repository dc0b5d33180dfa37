import numpy as np

from tests.support.cases import c64, case, f32, f64, noise


def real(*shape, seed=0):
    return noise(*shape, dtype="float64", seed=seed)


def complex_(*shape):
    return real(*shape) + 1j * real(*shape, seed=1)


SHIFTED = real(2, 5, 5) + 4 * np.eye(5)

CASES = {
    "eigenvalues_of_a_triangle": case(
        "Eig", np.triu(real(2, 3, 3)), compute_v=False, Tout="complex128", compared=1
    ),
    "complex_eigenvalues_rise_in_size": case("Eig", complex_(2, 5, 5), Tout="complex128", compared=1),
    "eigenvalues_of_a_rotation": case("Eig", f32([[1, -2], [2, 1]]), Tout="complex64", compared=1),
    "eigenvalues_of_nan": case("Eig", f32([[np.nan, 1], [1, 1]]), Tout="complex64"),
    "eigenvalues_of_oblong": case("Eig", noise(2, 3), Tout="complex64"),
    "root": case("MatrixSquareRoot", SHIFTED),
    "root_is_real_despite_complex_eigenvalues": case("MatrixSquareRoot", f32([[-3, -1], [1, -3]])),
    "root_of_complex": case("MatrixSquareRoot", complex_(4, 4)),
    "root_of_defective": case("MatrixSquareRoot", f64([[4, 1, 0], [0, 4, 1], [0, 0, 4]])),
    "no_real_root": case(
        "MatrixSquareRoot", f32([np.diag(d) for d in ([1, -1], [1, 0], [0, 0], [np.nan, 1])])
    ),
    "root_of_nothing": case("MatrixSquareRoot", noise(2, 0, 0)),
    "logarithm": case("MatrixLogarithm", complex_(2, 4, 4)),
    "logarithm_far_from_one": case(
        "MatrixLogarithm", c64([[[1e6, 3], [0, 1e-3]], [[1, 0], [0, -1]], [[2, 1], [0, 2]]])
    ),
    "tridiagonal_product": case("TridiagonalMatMul", *noise(3, 2, 1, 4), noise(2, 4, 3)),
    "tridiagonal_product_of_one": case("TridiagonalMatMul", *complex_(3, 1, 1), complex_(1, 2)),
    "tridiagonal_product_lengths_differ": case("TridiagonalMatMul", *noise(3, 1, 4), noise(3, 3)),
    "tridiagonal": case("TridiagonalSolve", real(2, 3, 5), real(2, 5, 2)),
    "tridiagonal_complex": case("TridiagonalSolve", complex_(3, 2), complex_(2, 1), partial_pivoting=False),
    "tridiagonal_of_one": case("TridiagonalSolve", noise(2, 3, 1), noise(2, 1, 2)),
    "tridiagonal_needs_a_pivot": case(
        "TridiagonalSolve", f32([[1, 2, 9], [0, 1, 3], [9, 4, 5]]), noise(3, 1)
    ),
    "tridiagonal_singular": case(
        "TridiagonalSolve", f32([np.ones((3, 2)), np.eye(3, 2) + 1]), noise(2, 2, 1)
    ),
    "tridiagonal_with_two_diagonals": case("TridiagonalSolve", noise(2, 4), noise(4, 1)),
    **{
        f"banded_{lower}_{adjoint}": case(
            "BandedTriangularSolve", complex_(2, 1, 3, 5), complex_(3, 5, 2), lower=lower, adjoint=adjoint
        )
        for lower in (False, True)
        for adjoint in (False, True)
    },
    "banded_diagonal": case("BandedTriangularSolve", noise(1, 3), noise(3, 2)),
    "banded_singular": case("BandedTriangularSolve", f32([[1, 0], [1, 1]]), noise(2, 2)),
}
