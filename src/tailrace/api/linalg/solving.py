"""Decompositions of matrices, and what follows from them."""

import math
from typing import Any

import numpy as np

from tailrace.api.arrays.creation import eye
from tailrace.api.arrays.selection import gather
from tailrace.api.control.flow import while_loop
from tailrace.api.linalg.implicit import or_method
from tailrace.api.linalg.matrices import band_part, diag_part
from tailrace.api.linalg.products import matmul
from tailrace.api.math.elementwise import real
from tailrace.api.math.ordering import argsort
from tailrace.api.math.reductions import reduce_max, reduce_sum
from tailrace.api.wrapping import as_tensor, from_op, length_of, rank_of
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import shape_of

cholesky, det = or_method("cholesky")(from_op("Cholesky", "input")), from_op("MatrixDeterminant", "input")
inv = or_method("inverse")(from_op("MatrixInverse", "input", "adjoint=False"))
solve = or_method("solve")(from_op("MatrixSolve", "matrix, rhs", "adjoint=False"))
triangular_solve = from_op("MatrixTriangularSolve", "matrix, rhs", "lower=True, adjoint=False")
lstsq = from_op("MatrixSolveLs", "matrix, rhs, l2_regularizer=0.0", "fast=True")
slogdet = from_op("LogMatrixDeterminant", "input", doc="(sign, log_abs_determinant)", as_tuple=True)
qr = from_op("Qr", "input", "full_matrices=False", doc="(q, r)", as_tuple=True)
_LU = "(lu, p): both triangles in one matrix, and the order of the rows."
lu = from_op("Lu", "input", "output_idx_type=int32", doc=_LU, as_tuple=True)
_EIGH = "The eigenvalues of a Hermitian matrix, rising, and its eigenvectors as columns."
eigh = from_op("SelfAdjointEigV2", "tensor", doc=_EIGH)
_SQRTM = "The principal square root. That of a real matrix with a negative eigenvalue is NaN."
sqrtm, logm = from_op("MatrixSquareRoot", "input", doc=_SQRTM), from_op("MatrixLogarithm", "input")

# Below a norm of 1, this degree of Padé approximant to exp is exact in float64.
_PADE_DEGREE = 8


def cholesky_solve(chol: Any, rhs: Any, name: str | None = None) -> Tensor:
    return triangular_solve(chol, triangular_solve(chol, rhs), adjoint=True, name=name)


@or_method("log_abs_determinant")
def logdet(matrix: Any, name: str | None = None) -> Tensor:
    """Of a Hermitian, positive definite matrix."""
    return 2 * reduce_sum(raw.Log(real(diag_part(cholesky(matrix)))), -1, name=name)


def _unit_lower(factors: Tensor) -> Tensor:
    return factors - band_part(factors, 0, -1) + eye(length_of(factors, -1), dtype=factors.dtype)


def lu_solve(
    lower_upper: Any, perm: Any, rhs: Any, validate_args: bool = False, name: str | None = None
) -> Tensor:
    """The ops always check their arguments."""
    factors, perm = as_tensor(lower_upper), as_tensor(perm)
    rhs = convert_to_tensor(rhs, factors.dtype)
    rhs = raw.BroadcastTo(rhs, raw.BroadcastArgs(raw.Shape(rhs), raw.Shape(perm[..., None])))
    perm = raw.BroadcastTo(perm, raw.Shape(rhs)[:-1])
    permuted = gather(rhs, perm, batch_dims=rank_of(rhs, "lu_solve") - 2)
    return triangular_solve(factors, triangular_solve(_unit_lower(factors), permuted), lower=False, name=name)


def lu_matrix_inverse(
    lower_upper: Any, perm: Any, validate_args: bool = False, name: str | None = None
) -> Tensor:
    factors = as_tensor(lower_upper)
    identity = raw.BroadcastTo(eye(length_of(factors, -1), dtype=factors.dtype), shape_of(factors))
    return lu_solve(factors, perm, identity, validate_args, name)


def lu_reconstruct(
    lower_upper: Any, perm: Any, validate_args: bool = False, name: str | None = None
) -> Tensor:
    """The matrix of which `lu` gave these. The ops always check their arguments."""
    factors = as_tensor(lower_upper)
    product = matmul(_unit_lower(factors), band_part(factors, 0, -1))
    return gather(product, argsort(perm), batch_dims=rank_of(factors, "lu_reconstruct") - 2, name=name)


def _eig(tensor: Any, compute_v: bool, name: str | None) -> tuple[Tensor, Tensor]:
    x = as_tensor(tensor)
    dtype = dtypes.complex128 if x.dtype.real_dtype is dtypes.float64 else dtypes.complex64
    return raw.Eig(x, compute_v=compute_v, Tout=dtype, name=name)


def eig(tensor: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The complex eigenvalues of any square matrix, and its eigenvectors as columns of unit length."""
    return _eig(tensor, True, name)


def eigvals(tensor: Any, name: str | None = None) -> Tensor:
    return _eig(tensor, False, name)[0]


def svd(tensor: Any, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None) -> Any:
    """(s, u, v), where the tensor is u @ diag(s) @ adjoint(v); or without `compute_uv`, s."""
    s, u, v = raw.Svd(tensor, compute_uv=compute_uv, full_matrices=full_matrices, name=name)
    return (real(s), u, v) if compute_uv else real(s)


def eigvalsh(tensor: Any, name: str | None = None) -> Tensor:
    return raw.SelfAdjointEigV2(tensor, compute_v=False, name=name)[0]


def _rounding_error(a: Tensor) -> Tensor:
    longest = raw.Maximum(length_of(a, -1), length_of(a, -2))
    return converted(longest, a.dtype) * np.finfo(a.dtype.numpy).eps


def pinv(a: Any, rcond: Any = None, validate_args: bool = False, name: str | None = None) -> Tensor:
    """Singular values up to `rcond` times the greatest count as zero. Arguments are always checked."""
    s, u, v = svd(a := as_tensor(a))
    cutoff = reduce_max(s, -1) * (10 * _rounding_error(a) if rcond is None else rcond)
    s = raw.SelectV2(s > cutoff[..., None], s, math.inf)
    return matmul(v / s[..., None, :], u, adjoint_b=True, name=name)


def matrix_rank(a: Any, tol: Any = None, validate_args: bool = False, name: str | None = None) -> Tensor:
    """The number of singular values above `tol`. The ops always check their arguments."""
    s = svd(a := convert_to_tensor(a, dtype_hint=dtypes.float32), compute_uv=False)
    tol = _rounding_error(a) * reduce_max(s, -1, True) if tol is None else tol
    return reduce_sum(converted(s > tol, dtypes.int32), -1, name=name)


def expm(input: Any, name: str | None = None) -> Tensor:
    """The matrix exponential, by scaling and squaring."""
    x = as_tensor(input)
    norms = raw.StopGradient(reduce_max(reduce_sum(abs(x), -2, True), -1, True))
    halvings = raw.SelectV2(raw.IsFinite(norms), raw.Maximum(raw.Ceil(raw.Log(norms) / math.log(2)), 0), 0)
    scaled = x / converted(2**halvings, x.dtype)
    term = above = below = eye(length_of(x, -1), dtype=x.dtype)
    for k in range(1, _PADE_DEGREE + 1):
        term = matmul(term, scaled) * ((_PADE_DEGREE - k + 1) / (k * (2 * _PADE_DEGREE - k + 1)))
        above, below = above + term, below - term if k % 2 else below + term
    most = reduce_max(halvings)
    return while_loop(
        lambda turn, _: turn < most,
        lambda turn, y: (turn + 1, raw.SelectV2(turn < halvings, matmul(y, y), y)),
        (raw.ZerosLike(most), solve(below, above)),
        name=name,
    )[1]


name_functions(__name__)
