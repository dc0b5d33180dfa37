"""Factorisations, determinants and solutions of the matrices in a tensor's last two axes.

LAPACK does the work through NumPy, in double precision whatever the type. What NumPy lacks (LU and
triangular systems) is done by halving, so that nearly all the arithmetic is in matrix products.
Singular vectors and eigenvectors have LAPACK's signs, which need not be TensorFlow's.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, REAL
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.process import blas
from tailrace.core.registry import op
from tailrace.core.shapes import Dim, Dims, Shape
from tailrace.core.static import Static
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import INEXACT, Widened
from tailrace.ops.common.shape_functions import split_matrices
from tailrace.ops.linalg import decomposition_gradients as gradients

_SOLUTION = "matrix: T, rhs: T -> output: T"

_FACTORED = INEXACT - dtypes.bfloat16


_NEVER_THREADED_ELEMENTS = 16 * 16  # LAPACK turns to threads far sooner than a product does.


class OnLapack(Widened):
    """It works on some 128 columns at a time, so its calls of BLAS are that many times a matrix's size."""

    @classmethod
    def wide_kernel(cls, attrs: Attrs) -> Kernel:
        compute = super().wide_kernel(attrs)

        def run(*matrices: Array) -> Any:
            size = max([math.prod(x.shape[-2:]) for x in matrices])
            if size <= _NEVER_THREADED_ELEMENTS:
                return compute(*matrices)
            return blas.call(blas.NEVER_THREADED + 128 * size, compute, *matrices)

        return run


def _squares(shape: Shape) -> tuple[Shape, Dim]:
    batch, rows, columns = split_matrices(shape)
    return batch, shapes.merge_dim(rows, columns, "a square matrix's numbers of rows and columns")


def _batched(batch: Shape, *dims: Dim) -> Shape:
    return shapes.concatenate(batch, dims)


def square_shape(x: Array | Static) -> Shape:
    batch, order = _squares(x.shape)
    return _batched(batch, order, order)


def _adjoint(x: Array) -> Array:
    return x.mT.conj()


def _singular(x: Array) -> InvalidArgumentError:
    return InvalidArgumentError(f"a matrix in the input of shape {shapes.show(x.shape)} is not invertible")


def _solving(solve: Callable[..., Array], matrix: Array, *rhs: Array) -> Array:
    try:
        return solve(matrix, *rhs)
    except LinAlgError:
        raise _singular(matrix) from None


def _cholesky(x: Array) -> Array:
    try:
        return np.linalg.cholesky(x)
    except LinAlgError:  # NumPy gives up on the whole batch, so halve it until the culprits are alone.
        stack = x.reshape(-1, *x.shape[-2:])
        if len(stack) == 1:
            return np.tril(np.full_like(x, np.nan))
        return np.concatenate([_cholesky(half) for half in np.array_split(stack, 2)]).reshape(x.shape)


@op("input: T -> output: T", T=_FACTORED)
class Cholesky(OnLapack):
    """Reads only the lower triangle. A matrix that is not positive definite gives NaN."""

    shape = square_shape
    grad = gradients.of_cholesky

    @staticmethod
    def compute_wide(x: Array) -> Array:
        _squares(x.shape)
        return _cholesky(x)


def _substitute(lower: Array, x: Array, *, unit: bool = False) -> None:
    """Replace x by the solution of a lower triangular system, whose diagonal may be taken as ones."""
    half = lower.shape[-1] // 2
    if half:
        top, bottom = x[..., :half, :], x[..., half:, :]
        _substitute(lower[..., :half, :half], top, unit=unit)
        bottom -= _times(lower[..., half:, :half], top)
        _substitute(lower[..., half:, half:], bottom, unit=unit)
    elif not unit:
        x /= lower


def _times(a: Array, b: Array) -> Array:
    return a * b if a.shape[-1] == 1 else a @ b


def _eliminate(stack: Array, order: Array, start: int, stop: int) -> None:
    """Factor these columns of each matrix in place, with partial pivoting, and note the order of rows."""
    if stop - start == 1:
        each, pivots = np.arange(len(stack)), start + abs(stack[:, start:, start]).argmax(1)
        for rows in (stack, order):
            rows[each, pivots], rows[:, start] = rows[:, start].copy(), rows[each, pivots]
        stack[:, stop:, start] /= stack[:, start, start, None]
        return
    middle = (start + stop) // 2
    left, right = slice(start, middle), slice(middle, stop)
    _eliminate(stack, order, start, middle)
    _substitute(stack[:, left, left], stack[:, left, right], unit=True)
    stack[:, middle:, right] -= _times(stack[:, middle:, left], stack[:, left, right])
    _eliminate(stack, order, middle, stop)


@op("input: T -> lu: T, p: output_idx_type", T=_FACTORED, output_idx_type=INDEX.default(dtypes.int32))
class Lu(OnLapack):
    """Both triangles in one matrix, and the order of the input's rows of which they are the factors."""

    @staticmethod
    def shape(x: Static) -> tuple[Shape, Shape]:
        return square_shape(x), _batched(*_squares(x.shape))

    @staticmethod
    def compute_wide(x: Array, *, output_idx_type: DType) -> tuple[Array, Array]:
        _squares(x.shape)
        if not x.size:
            return x, np.zeros(x.shape[:-1], output_idx_type.numpy)
        stack = x.reshape(-1, *x.shape[-2:]).copy()
        order = np.tile(np.arange(x.shape[-1], dtype=output_idx_type.numpy), (len(stack), 1))
        _eliminate(stack, order, 0, x.shape[-1])
        if not stack.diagonal(0, 1, 2).all():
            raise _singular(x)
        return stack.reshape(x.shape), order.reshape(x.shape[:-1])


def _smaller(rows: Dim, columns: Dim) -> Dim:
    return None if rows is None or columns is None else min(rows, columns)


@op("input: T -> q: T, r: T", full_matrices=False, T=_FACTORED)
class Qr(OnLapack):
    grad = gradients.of_qr

    @staticmethod
    def shape(x: Static, *, full_matrices: bool) -> tuple[Shape, Shape]:
        batch, rows, columns = split_matrices(x.shape)
        inner = rows if full_matrices else _smaller(rows, columns)
        return _batched(batch, rows, inner), _batched(batch, inner, columns)

    @staticmethod
    def compute_wide(x: Array, *, full_matrices: bool) -> tuple[Array, Array]:
        # Adding 0 clears the sign of a zero pivot, which LAPACK would follow and TensorFlow does not.
        return np.linalg.qr(x + 0, "complete" if full_matrices else "reduced")


def _omitted(x: Array) -> Array:
    """What stands for an output that was not asked for."""
    return np.zeros((), x.dtype)


@op("input: T -> s: T, u: T, v: T", compute_uv=True, full_matrices=False, T=_FACTORED)
class Svd(OnLapack):
    """The input is `u @ diag(s) @ adjoint(v)`. A matrix that is not finite gives NaN."""

    grad = gradients.of_svd

    @staticmethod
    def shape(x: Static, *, compute_uv: bool, full_matrices: bool) -> tuple[Shape, ...]:
        batch, rows, columns = split_matrices(x.shape)
        count = _smaller(rows, columns)
        vectors = [_batched(batch, n, n if full_matrices else count) for n in (rows, columns)]
        return _batched(batch, count), *(vectors if compute_uv else [(), ()])

    @staticmethod
    def compute_wide(x: Array, *, compute_uv: bool, full_matrices: bool) -> tuple[Array, ...]:
        split_matrices(x.shape)
        # LAPACK may never return from such a matrix.
        spoiled = np.asarray(~np.isfinite(x).all((-2, -1)))
        if spoiled.any():
            x = np.where(spoiled[..., None, None], 0, x)
        if compute_uv:
            u, s, v = np.linalg.svd(x, full_matrices)
            outputs = [s.astype(x.dtype), u, _adjoint(v)]
        else:
            outputs = [np.linalg.svdvals(x).astype(x.dtype)]
        for output in outputs:
            output[spoiled] = np.nan
        return *outputs, *[_omitted(x)] * (3 - len(outputs))


@op("input: T -> e: T, v: T", compute_v=True, T=_FACTORED)
class SelfAdjointEigV2(OnLapack):
    """Reads only the lower triangle. The eigenvalues ascend."""

    grad = gradients.of_eigen

    @staticmethod
    def shape(x: Static, *, compute_v: bool) -> tuple[Shape, Shape]:
        return _batched(*_squares(x.shape)), square_shape(x) if compute_v else ()

    @staticmethod
    def compute_wide(x: Array, *, compute_v: bool) -> tuple[Array, Array]:
        _squares(x.shape)
        if not (np.isfinite(x).all() or np.isfinite(np.tril(x)).all()):
            raise InvalidArgumentError("a matrix with NaN or an infinity has no eigenvalues")
        values, vectors = np.linalg.eigh(x) if compute_v else (np.linalg.eigvalsh(x), _omitted(x))
        return values.astype(x.dtype, copy=False), vectors


def _keep_nan(results: Array, matrices: Array) -> Array:
    """LAPACK may pass over a NaN in its search for a pivot, and then call the matrix singular."""
    return np.where(np.isnan(matrices).any((-2, -1)), np.nan, results)


@op("input: T -> output: T", T=_FACTORED)
class MatrixDeterminant(OnLapack):
    grad = gradients.of_determinant

    @staticmethod
    def shape(x: Static) -> Shape:
        return _squares(x.shape)[0]

    @staticmethod
    def compute_wide(x: Array) -> Array:
        return _keep_nan(np.linalg.det(x), x)


@op("input: T -> sign: T, log_abs_determinant: T", T=_FACTORED)
class LogMatrixDeterminant(OnLapack):
    grad = gradients.of_log_determinant

    @staticmethod
    def shape(x: Static) -> tuple[Shape, Shape]:
        return MatrixDeterminant.shape(x), MatrixDeterminant.shape(x)

    @staticmethod
    def compute_wide(x: Array) -> tuple[Array, Array]:
        sign, size = np.linalg.slogdet(x)
        size = _keep_nan(size, x)
        return np.where(np.isnan(size), size, sign), size.astype(x.dtype)


@op("input: T -> output: T", adjoint=False, T=_FACTORED)
class MatrixInverse(OnLapack):
    shape = square_shape
    grad = gradients.of_inverse

    @staticmethod
    def compute_wide(x: Array, *, adjoint: bool) -> Array:
        _squares(x.shape)
        return _solving(np.linalg.inv, _adjoint(x) if adjoint else x)


def _solution_shape(matrix: Shape, rhs: Shape, *, square: bool = True, broadcast: bool = False) -> Shape:
    batch, rows, columns = split_matrices(matrix, "matrix")
    if square:
        rows = columns = _squares(matrix)[1]
    rhs_batch, rhs_rows, count = split_matrices(rhs, "rhs")
    shapes.merge_dim(rows, rhs_rows, "the numbers of rows of matrix and rhs")
    if broadcast:
        return _batched(shapes.broadcast(batch, rhs_batch), columns, count)
    return _batched(shapes.merge(batch, rhs_batch, "the batch shapes of matrix and rhs"), columns, count)


@op(_SOLUTION, adjoint=False, T=_FACTORED)
class MatrixSolve(OnLapack):
    grad = gradients.of_solve

    @staticmethod
    def shape(matrix: Static, rhs: Static) -> Shape:
        return _solution_shape(matrix.shape, rhs.shape)

    @staticmethod
    def compute_wide(matrix: Array, rhs: Array, *, adjoint: bool) -> Array:
        _solution_shape(matrix.shape, rhs.shape)
        return _solving(np.linalg.solve, _adjoint(matrix) if adjoint else matrix, rhs) if rhs.size else rhs


@op(_SOLUTION, lower=True, adjoint=False, T=INEXACT)
class MatrixTriangularSolve(OnLapack):
    """Reads only one triangle. Unlike in MatrixSolve, the batches broadcast."""

    grad = gradients.of_triangular_solve

    @staticmethod
    def shape(matrix: Static, rhs: Static) -> Shape:
        return _solution_shape(matrix.shape, rhs.shape, broadcast=True)

    @staticmethod
    def compute_wide(matrix: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
        # With its rows and columns reversed, an upper triangle is a lower one.
        rows = slice(None, None, 1 if lower != adjoint else -1)
        shape: Any = _solution_shape(matrix.shape, rhs.shape, broadcast=True)
        x = np.empty(shape, rhs.dtype)
        if x.size:
            x[...] = rhs[..., rows, :]
            triangle = (_adjoint(matrix) if adjoint else matrix)[..., rows, rows]
            _substitute(np.ascontiguousarray(triangle), x)
        return x[..., rows, :]


def _ridge(matrix: Array, rhs: Array, penalty: float) -> Array:
    """Solve the normal equations, in whichever of their two forms is smaller."""
    adjoint, tall = _adjoint(matrix), matrix.shape[-2] >= matrix.shape[-1]
    gram = adjoint @ matrix if tall else matrix @ adjoint
    gram += np.diag(np.full(gram.shape[-1], penalty, gram.dtype))
    try:
        np.linalg.cholesky(gram)
        return np.linalg.solve(gram, adjoint @ rhs) if tall else adjoint @ np.linalg.solve(gram, rhs)
    except LinAlgError:
        raise InvalidArgumentError(
            f"a matrix in the input of shape {shapes.show(matrix.shape)} does not have full rank",
            fix="use a larger l2_regularizer, or fast=False",
        ) from None


@op("matrix: T, rhs: T, l2_regularizer: float64 -> output: T", T=_FACTORED, fast=True)
class MatrixSolveLs(OnLapack):
    """Least squares. Without `fast` it gives the solution of least norm, and has no regularizer."""

    grad = gradients.of_least_squares

    @staticmethod
    def shape(matrix: Static | Array, rhs: Static | Array, penalty: Static | Array) -> Shape:
        operands.check_scalar(penalty, "l2_regularizer")
        return _solution_shape(matrix.shape, rhs.shape, square=False)

    @staticmethod
    def compute_wide(matrix: Array, rhs: Array, penalty: Array, *, fast: bool) -> Array:
        shape: Any = MatrixSolveLs.shape(matrix, rhs, penalty)
        if not penalty >= 0:
            raise InvalidArgumentError(f"l2_regularizer cannot be negative, but is {penalty}")
        if not (matrix.size and rhs.size):
            return np.zeros(shape, rhs.dtype)
        if fast:
            return _ridge(matrix, rhs, float(penalty))
        finite = np.isfinite(matrix).all((-2, -1), keepdims=True)
        cutoff = np.finfo(matrix.dtype).eps * min(matrix.shape[-2:])
        return np.where(finite, np.linalg.pinv(np.where(finite, matrix, 0), cutoff) @ rhs, math.nan)


def _vectors_shape(a: Static | Array, b: Static | Array) -> Dims | None:
    shape = shapes.with_rank_at_least(shapes.merge(a.shape, b.shape, "the shapes of a and b"), 1)
    if shape and shape[-1] not in (3, None):
        raise FailedPreconditionError(f"a and b must hold vectors of 3, but have shape {shapes.show(shape)}")
    return shape and (*shape[:-1], 3)


@op("a: T, b: T -> product: T", T=REAL)
class Cross(Widened):
    shape = _vectors_shape
    grad = gradients.of_cross

    @staticmethod
    def compute_wide(a: Array, b: Array) -> Array:
        _vectors_shape(a, b)
        product = np.empty(a.shape, a.dtype)
        for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
            np.subtract(a[..., j] * b[..., k], a[..., k] * b[..., j], out=product[..., i])
        return product
