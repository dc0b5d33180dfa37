"""Products and solutions of matrices that are given by a few diagonals.

Entry i of each diagonal lies in row i of the matrix, and those that would lie outside it are ignored.
"""

from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import COMPLEX
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, UnimplementedError
from tailrace.core.process import thread_limit
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common.elementwise import FULL_FLOATS, INEXACT, Widened
from tailrace.ops.common.gradients import Grads, conjugate, integers, number, unbroadcast
from tailrace.ops.common.shape_arithmetic import Length, as_scalar, count_to, length_of
from tailrace.ops.common.shape_functions import split_matrices

_TYPES = FULL_FLOATS | COMPLEX


def _result_shape(bands: Shape, rhs: Shape, count: int | None, combine: Any = shapes.merge) -> Shape:
    batch, given, order = split_matrices(bands, "the diagonals")
    rhs_batch, rows, columns = split_matrices(rhs, "rhs")
    shapes.merge_dim(given, count, "the numbers of diagonals given and needed")
    rows = shapes.merge_dim(order, rows, "the length of the diagonals and the number of rows of rhs")
    return shapes.concatenate(combine(batch, rhs_batch), (rows, columns))


def _bands_of_product(left: Tensor, right: Tensor, above: Length, count: Length) -> Tensor:
    """So many diagonals of `left @ adjoint(right)`, from the highest."""
    order = as_scalar(length_of(left, -2))
    columns = count_to(order) + as_scalar(above) - count_to(count)[:, None]
    inside = raw.ClipByValue(columns, integers(0), order - 1)
    terms = raw.ExpandDims(left, integers(-3)) * raw.GatherV2(conjugate(right), inside, integers(-2))
    return raw.SelectV2(raw.Equal(columns, inside), raw.Sum(terms, integers(-1)), number(0, left))


def adjoint_diagonals(upper: Tensor, main: Tensor, lower: Tensor) -> list[Tensor]:
    return [conjugate(x) for x in (raw.Roll(lower, -1, -1), main, raw.Roll(upper, 1, -1))]


def _each_diagonal(bands: Tensor) -> list[Tensor]:
    return [bands[..., k : k + 1, :] for k in range(3)]


@op("superdiag: T, maindiag: T, subdiag: T, rhs: T -> output: T", T=_TYPES)
class TridiagonalMatMul:
    @staticmethod
    def shape(*inputs: Array | Static) -> Shape:
        *diagonals, rhs = inputs
        shape = rhs.shape
        for diagonal in diagonals:
            shape = _result_shape(diagonal.shape, shape, 1)
        return shape

    @staticmethod
    def compute(upper: Array, main: Array, lower: Array, rhs: Array) -> Array:
        TridiagonalMatMul.shape(upper, main, lower, rhs)
        product = main.mT * rhs
        product[..., :-1, :] += upper[..., :-1].mT * rhs[..., 1:, :]
        product[..., 1:, :] += lower[..., 1:].mT * rhs[..., :-1, :]
        return product

    @staticmethod
    def grad(dy: Tensor, upper: Tensor, main: Tensor, lower: Tensor, rhs: Tensor) -> Grads:
        drhs = raw.TridiagonalMatMul(*adjoint_diagonals(upper, main, lower), dy)
        return *_each_diagonal(_bands_of_product(dy, rhs, 1, 3)), drhs


@op("diagonals: T, rhs: T -> output: T", partial_pivoting=True, perturb_singular=False, T=_TYPES)
class TridiagonalSolve:
    """A singular matrix gives NaN. It always pivots: `partial_pivoting=False` is only a hint for speed."""

    @staticmethod
    def shape(diagonals: Array | Static, rhs: Array | Static) -> Shape:
        return _result_shape(diagonals.shape, rhs.shape, 3)

    @staticmethod
    def compute(diagonals: Array, rhs: Array, *, perturb_singular: bool) -> Array:
        if perturb_singular:
            raise UnimplementedError("perturb_singular is not supported", fix="add to the main diagonal")
        TridiagonalSolve.shape(diagonals, rhs)
        if not rhs.size or rhs.shape[-2] == 1:
            main = diagonals[..., 1, :, None]
            return np.where(main == 0, np.nan, rhs / main)
        solve, result = (
            thread_limit.scipy_module("linalg").get_lapack_funcs("gtsv", [rhs]),
            np.empty_like(rhs),
        )
        for at in np.ndindex(rhs.shape[:-2]):
            upper, main, lower = diagonals[at]
            *_, solution, is_singular = solve(lower[1:], main, upper[:-1], rhs[at])
            result[at] = np.nan if is_singular else solution
        return result

    @staticmethod
    def grad(dy: Tensor, diagonals: Tensor, rhs: Tensor, *, result: Tensor) -> Grads:
        adjoint = raw.ConcatV2(adjoint_diagonals(*_each_diagonal(diagonals)), integers(-2))
        drhs = raw.TridiagonalSolve(adjoint, dy)
        return lambda: -_bands_of_product(drhs, result, 1, 3), drhs


@op("matrix: T, rhs: T -> output: T", lower=True, adjoint=False, T=INEXACT - dtypes.bfloat16)
class BandedTriangularSolve(Widened):
    """The main diagonal is the first of a lower triangle's, and the last of an upper one's."""

    @staticmethod
    def shape(bands: Array | Static, rhs: Array | Static) -> Shape:
        return _result_shape(bands.shape, rhs.shape, None, shapes.broadcast)

    @staticmethod
    def compute_wide(bands: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
        shape: Any = BandedTriangularSolve.shape(bands, rhs)
        if not bands.shape[-2] or not bands[..., 0 if lower else -1, :].all():
            raise InvalidArgumentError(
                f"a matrix in the bands of shape {shapes.show(bands.shape)} is not invertible"
            )
        solve, result = (
            thread_limit.scipy_module("linalg").get_lapack_funcs("tbtrs", [rhs]),
            np.empty(shape, rhs.dtype),
        )
        # From the last to the first, the bands are the transposed matrix as LAPACK stores it.
        stored = (bands.conj() if adjoint else bands)[..., ::-1, :]
        stored, rhs = (np.broadcast_to(x, (*shape[:-2], *x.shape[-2:])) for x in (stored, rhs))
        for at in np.ndindex(shape[:-2]) if result.size else ():
            result[at] = solve(stored[at], rhs[at], "U" if lower else "L", "N" if adjoint else "T")[0]
        return result

    @staticmethod
    def grad(dy: Tensor, bands: Tensor, rhs: Tensor, *, result: Tensor, lower: bool, adjoint: bool) -> Grads:
        drhs, count = (
            raw.BandedTriangularSolve(bands, dy, lower=lower, adjoint=not adjoint),
            length_of(bands, -2),
        )
        left, right = (result, drhs) if adjoint else (drhs, result)
        return (
            lambda: unbroadcast(-_bands_of_product(left, right, 0 if lower else count - 1, count), bands),
            lambda: unbroadcast(drhs, rhs),
        )
