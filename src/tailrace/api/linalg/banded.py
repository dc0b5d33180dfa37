"""Matrices that are given by a few diagonals."""

from typing import Any

from tailrace.api.arrays.selection import boolean_mask
from tailrace.api.linalg.matrices import diag, diag_part, matrix_transpose
from tailrace.api.math.elementwise import conj, real
from tailrace.api.wrapping import as_tensor, check_choice, from_op, length_of
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor

banded_triangular_solve = from_op("BandedTriangularSolve", "bands, rhs", "lower=True, adjoint=False")


def three_diagonals(diagonals: Any, diagonals_format: str) -> list[Tensor]:
    """The upper, main and lower ones, equally long: entry i of each lies in row i."""
    check_choice("diagonals_format", diagonals_format, ("compact", "sequence", "matrix"))
    if diagonals_format == "compact":
        return list(raw.Unpack(diagonals, num=3, axis=-2))
    if diagonals_format == "matrix":
        (matrix := as_tensor(diagonals)).shape[-1:].assert_is_compatible_with(matrix.shape[-2:-1])
        # Padded, so that a matrix of one element has three diagonals too.
        padded = raw.Pad(matrix, raw.Pad([[0, 1], [0, 1]], [[raw.Rank(matrix) - 2, 0], [0, 0]]))
        return list(raw.Unpack(diag_part(padded, k=(-1, 1), align="LEFT_RIGHT")[..., :-1], num=3, axis=-2))
    if not isinstance(diagonals, list | tuple) or len(diagonals) != 3:
        raise invalid("diagonals in the format 'sequence' must be a list of three")
    upper, main, lower = map(as_tensor, diagonals)
    order, zero = length_of(main, -1), raw.ZerosLike(main[..., :1])
    for side in (upper, lower):
        if isinstance(order, int) and side.dims and side.dims[-1] not in (None, order, order - 1):
            raise invalid(f"beside a main diagonal of {order}, there cannot be one of {side.dims[-1]}")
    return [raw.ConcatV2([upper, zero], -1)[..., :order], main, raw.ConcatV2([zero, lower], -1)[..., -order:]]


def tridiagonal_matmul(
    diagonals: Any, rhs: Any, diagonals_format: str = "compact", name: str | None = None
) -> Tensor:
    """The diagonals are the rows of a 'compact' matrix, a 'sequence' of three, or those of a 'matrix'."""
    rows = [x[..., None, :] for x in three_diagonals(diagonals, diagonals_format)]
    return raw.TridiagonalMatMul(*rows, rhs, name=name)


def tridiagonal_solve(
    diagonals: Any,
    rhs: Any,
    diagonals_format: str = "compact",
    transpose_rhs: bool = False,
    conjugate_rhs: bool = False,
    name: str | None = None,
    partial_pivoting: bool = True,
    perturb_singular: bool = False,
) -> Tensor:
    """`rhs` may be vectors. A singular matrix gives NaN. `partial_pivoting=False` is only a hint."""
    bands, rhs = raw.Pack(three_diagonals(diagonals, diagonals_format), axis=-2), as_tensor(rhs)
    rhs = conj(rhs) if conjugate_rhs else rhs
    is_vector = bands.ndim is not None and rhs.ndim == bands.ndim - 1
    columns = rhs[..., None] if is_vector else matrix_transpose(rhs) if transpose_rhs else rhs
    solution = raw.TridiagonalSolve(
        bands, columns, partial_pivoting=partial_pivoting, perturb_singular=perturb_singular, name=name
    )
    return solution[..., 0] if is_vector else solution


def eigh_tridiagonal(
    alpha: Any,
    beta: Any,
    eigvals_only: bool = True,
    select: str = "a",
    select_range: Any = None,
    tol: Any = None,
    name: str | None = None,
) -> Any:
    """The rising eigenvalues of a Hermitian matrix with the diagonal `alpha` and with `beta` below it.

    `select` is 'a' for all, or 'i' or 'v' for a closed range of indices or of values. The whole matrix is
    formed, and solved in full precision whatever `tol`.
    """
    check_choice("select", select, ("a", "i", "v"))
    if select != "a" and select_range[0] > select_range[1]:
        raise invalid(f"select_range is empty: {select_range}")
    alpha, beta = as_tensor(alpha), as_tensor(beta)
    alpha.shape.assert_has_rank(1)
    values, vectors = raw.SelfAdjointEigV2(
        diag(alpha) + diag(beta, k=-1), compute_v=not eigvals_only, name=name
    )
    values = real(values)
    if select != "a":
        measure = raw.Range(0, length_of(values, 0), 1) if select == "i" else values
        is_kept = (measure >= select_range[0]) & (measure <= select_range[1])
        values, vectors = (
            boolean_mask(values, is_kept),
            vectors if eigvals_only else boolean_mask(vectors, is_kept, 1),
        )
    return values if eigvals_only else (values, vectors)


name_functions(__name__)
