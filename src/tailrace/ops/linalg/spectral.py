"""Eigenvalues of any square matrices, and the square root and logarithm, which follow from the Schur form."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.attrs import COMPLEX
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.process import thread_limit
from tailrace.core.registry import op
from tailrace.ops.common.elementwise import FULL_FLOATS, INEXACT
from tailrace.ops.linalg import decomposition_gradients as gradients
from tailrace.ops.linalg.decompositions import OnLapack, SelfAdjointEigV2, square_shape

# So near the identity, quadrature at so many points gives the logarithm in full precision (Higham, 2001).
_NEAR, _POINTS = 0.25, 8
_MOST_ROOTS = 64


@op("input: T -> e: Tout, v: Tout", compute_v=True, T=FULL_FLOATS | COMPLEX, Tout=COMPLEX)
class Eig(OnLapack):
    """A complex matrix's eigenvalues rise in size. A real one's are in LAPACK's order."""

    shape = SelfAdjointEigV2.shape
    grad = gradients.of_general_eigen

    @staticmethod
    def compute_wide(x: Array, *, compute_v: bool, T: DType, Tout: DType) -> tuple[Array, Array]:
        square_shape(x)
        if T.real_dtype is not Tout.real_dtype:
            raise InvalidArgumentError(f"{T} and {Tout} must have the same precision")
        if not np.isfinite(x).all():
            raise InvalidArgumentError("a matrix with NaN or an infinity has no eigenvalues")
        values, vectors = np.linalg.eig(x) if compute_v else (np.linalg.eigvals(x), np.zeros(()))
        if T.is_complex:
            order = abs(values).argsort(kind="stable")
            values = np.take_along_axis(values, order, -1)
            vectors = np.take_along_axis(vectors, order[..., None, :], -1) if compute_v else vectors
        return values.astype(Tout.numpy), vectors.astype(Tout.numpy)


def _root(linalg: Any, triangle: Array) -> Array:
    """Of an upper triangle: those of its halves, and the corner that solves Sylvester's equation."""
    if not (half := len(triangle) // 2):
        return np.sqrt(triangle + 0)  # Adding 0 puts a negative number on the upper side of the cut.
    root = np.zeros_like(triangle)
    top = root[:half, :half] = _root(linalg, triangle[:half, :half])
    bottom = root[half:, half:] = _root(linalg, triangle[half:, half:])
    corner, scale, is_singular = linalg.lapack.ztrsyl(top, bottom, triangle[:half, half:])
    root[:half, half:] = np.nan if is_singular else corner / scale
    return root


def _logarithm(linalg: Any, triangle: Array) -> Array:
    """Roots bring it near the identity, and each halves the logarithm."""
    identity, diagonal = np.eye(len(triangle)), triangle.diagonal() + 0
    for roots in range(_MOST_ROOTS if diagonal.all() else 0):
        if np.linalg.norm(excess := triangle - identity, 1) <= _NEAR:
            rule = zip(*np.polynomial.legendre.leggauss(_POINTS), strict=True)
            terms = [weight * np.linalg.solve(2 * identity + (t + 1) * excess, excess) for t, weight in rule]
            result = np.sum(terms, 0) * 2.0**roots
            np.fill_diagonal(result, np.log(diagonal))
            return result
        triangle = _root(linalg, triangle)
    return np.full_like(triangle, np.nan)


def _through_schur(function: Callable[[Any, Array], Array], x: Array) -> Array:
    """It is NaN for a matrix that is not finite, and for a real one with a negative eigenvalue."""
    square_shape(x)
    linalg, result = thread_limit.scipy_module("linalg"), np.full_like(x, np.nan)
    is_real = x.dtype.kind == "f"
    for at in np.ndindex(x.shape[:-2]) if x.size else ():
        if np.isfinite(x[at]).all():
            form = linalg.schur(x[at].astype(np.float64 if is_real else np.complex128))
            triangle, basis = linalg.rsf2csf(*form) if is_real else form
            values = triangle.diagonal()
            if not (is_real and ((values.real < 0) & (values.imag == 0)).any()):
                whole = basis @ function(linalg, triangle) @ basis.T.conj()
                result[at] = whole.real if is_real else whole
    return result


@op("input: T -> output: T", T=INEXACT - dtypes.bfloat16)
class MatrixSquareRoot(OnLapack):
    shape = square_shape
    grad = gradients.of_square_root

    @staticmethod
    def compute_wide(x: Array) -> Array:
        return _through_schur(_root, x)


@op("input: T -> output: T", T=COMPLEX)
class MatrixLogarithm(OnLapack):
    shape = square_shape

    @staticmethod
    def compute_wide(x: Array) -> Array:
        return _through_schur(_logarithm, x)
