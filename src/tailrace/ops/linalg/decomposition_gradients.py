"""The gradients of the ops in `decompositions` and `spectral`.

The formulas follow Giles, "Collected matrix derivative results" (2008), and Townsend, "Differentiating
the singular value decomposition" (2016). Each holds for tall and for wide matrices, since a graph may
not know which it has.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tailrace.core.dispatch import converted, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import UnimplementedError
from tailrace.core.tensor import Tensor
from tailrace.ops.common.elementwise import real_part
from tailrace.ops.common.gradients import (
    Grads,
    conjugate,
    integers,
    number,
    or_zeros,
    reshaped_like,
    shape_of,
    unbroadcast,
)
from tailrace.ops.common.shape_arithmetic import Length, as_scalar, as_vector, count_to, length_of
from tailrace.ops.math.reduction_gradients import product_of_others

Upstream: TypeAlias = tuple[Tensor | None, ...]
Results: TypeAlias = tuple[Tensor, ...]

# TensorFlow's, by which equal eigenvalues or singular values give a finite gradient.
_DAMPING = 1e-20


def _times(a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return raw.BatchMatMulV2(a, b, adj_x=adj_x, adj_y=adj_y)


def _adjoint(x: Tensor) -> Tensor:
    return conjugate(raw.Einsum([x], equation="...ij->...ji"))


def _triangle(x: Tensor, lower: bool = True) -> Tensor:
    return raw.MatrixBandPart(x, integers(-1 if lower else 0), integers(0 if lower else -1))


def _lower_half(x: Tensor) -> Tensor:
    """The lower triangle with half the diagonal."""
    return raw.MatrixSetDiag(_triangle(x), raw.MatrixDiagPart(x) * number(0.5, x))


def _as_row(x: Tensor) -> Tensor:
    return raw.ExpandDims(x, integers(-2))


def _as_column(x: Tensor) -> Tensor:
    return raw.ExpandDims(x, integers(-1))


def _per_matrix(x: Tensor) -> Tensor:
    return _as_column(_as_column(x))


def _identity(rows: Length, columns: Length, like: Tensor) -> Tensor:
    return converted(raw.Equal(_as_column(count_to(rows)), count_to(columns)), like.dtype)


def _exceeds(a: Length, b: Length) -> bool | Tensor:
    return a > b if isinstance(a, int) and isinstance(b, int) else as_scalar(a) > as_scalar(b)


def _either(flag: bool | Tensor, first: Callable[[], Tensor], second: Callable[[], Tensor]) -> Tensor:
    if isinstance(flag, bool):
        return first() if flag else second()
    return raw.SelectV2(flag, first(), second())


def _damped_reciprocal(x: Tensor) -> Tensor:
    return raw.DivNoNan(x, x * x + number(_DAMPING, x))


def _inverse_gaps(values: Tensor) -> Tensor:
    """Element (i, j) is 1 / (values[j] - values[i]), or 0 where they are equal."""
    inverses = _damped_reciprocal(_as_row(values) - _as_column(values))
    return raw.MatrixSetDiag(inverses, raw.ZerosLike(values))  # The damped function is steep at 0.


def of_cholesky(dl: Tensor, a: Tensor, *, result: Tensor) -> Grads:
    """It is Hermitian, as the input is taken to be."""
    half = raw.MatrixTriangularSolve(result, _lower_half(_times(result, dl, adj_x=True)), adjoint=True)
    whole = raw.MatrixTriangularSolve(result, _adjoint(half), adjoint=True)
    return (whole + _adjoint(whole)) * number(0.5, a)


def of_qr(dy: Upstream, a: Tensor, *, result: Results) -> Grads:
    """The columns of a wide matrix beyond its square part are only multiplied by the adjoint of q."""
    (q, r), (dq, dr) = result, or_zeros(dy, result)
    count = length_of(r, -2)
    if _exceeds(count, length_of(r, -1)) is True:
        raise UnimplementedError(
            "the further columns of a tall matrix's full q have no gradient", fix="use full_matrices=False"
        ).also(NotImplementedError)
    square, dsquare, drest = r[..., :count], dr[..., :count], dr[..., count:]
    dq += _times(a[..., count:], drest, adj_y=True)
    half = _lower_half(_times(square, dsquare, adj_y=True) - _times(dq, q, adj_x=True))
    scaled = dq + _times(q, half + _adjoint(half))
    front = _adjoint(raw.MatrixTriangularSolve(square, _adjoint(scaled), lower=False))
    return raw.ConcatV2([front, _times(q, drest)], integers(-1))


def _through_vectors(vectors: Tensor, dvectors: Tensor, count: Length) -> tuple[Tensor, Tensor]:
    """What of the gradient turns the first `count` vectors among themselves, and what out of their span."""
    own, further, down, dfurther = (
        x[..., part] for x in (vectors, dvectors) for part in np.s_[:count, count:]
    )
    within = _times(own, down, adj_x=True)
    beyond = _either(
        _exceeds(length_of(own, -2), count),
        lambda: down - _times(own, within) - _times(further, _times(dfurther, own, adj_x=True)),
        lambda: raw.ZerosLike(own),
    )
    return within - _adjoint(within), beyond


def of_svd(dy: Upstream, a: Tensor, *, result: Results, compute_uv: bool) -> Grads:
    (s, all_u, all_v), (_, du, dv) = (result, dy) if compute_uv else (raw.Svd(a), (None, None, None))
    count, ds = length_of(s, -1), real_part(or_zeros(dy[:1], [s])[0])
    u, v = all_u[..., :count], all_v[..., :count]
    if du is None and dv is None:
        return _times(u * _as_row(ds), v, adj_y=True)
    du, dv = or_zeros([du, dv], [all_u, all_v])
    (turn_u, beyond_u), (turn_v, beyond_v) = (_through_vectors(*x, count) for x in ((all_u, du), (all_v, dv)))
    inverse = _damped_reciprocal(s)
    if a.dtype.is_complex:  # The phase of a left vector against that of its right one.
        ds -= raw.MatrixDiagPart(turn_v) * inverse * number(0.5, s)
    core = (turn_u * _as_row(s) + _as_column(s) * turn_v) * _inverse_gaps(s * s) + raw.MatrixDiag(ds)
    left = _times(u, core) + beyond_u * _as_row(inverse)
    return _times(left, v, adj_y=True) + _times(u * _as_row(inverse), beyond_v, adj_y=True)


def of_eigen(dy: Upstream, a: Tensor, *, result: Results, compute_v: bool) -> Grads:
    """It is all in the lower triangle, which is all that the op reads."""
    values, vectors = result if compute_v else raw.SelfAdjointEigV2(a)
    core = raw.MatrixDiag(or_zeros(dy[:1], [values])[0])
    if compute_v and dy[1] is not None:
        core += _inverse_gaps(values) * _times(vectors, dy[1], adj_x=True)
    whole = _times(_times(vectors, core), vectors, adj_y=True)
    return _lower_half(whole + _adjoint(whole))


def of_general_eigen(dy: Upstream, a: Tensor, *, result: Results, compute_v: bool, Tout: DType) -> Grads:
    """Of vectors of unit length, for a loss that their phases do not change (Boeddeker et al., 2017)."""
    values, vectors = result if compute_v else raw.Eig(a, Tout=Tout)
    core = raw.MatrixDiag(or_zeros(dy[:1], [values])[0])
    if compute_v and dy[1] is not None:
        turns = _times(vectors, dy[1], adj_x=True)
        stretches = _times(vectors, vectors, adj_x=True) * _as_row(real_part(raw.MatrixDiagPart(turns)))
        core += conjugate(_inverse_gaps(values)) * (turns - stretches)
    whole = raw.MatrixSolve(vectors, _times(core, vectors, adj_y=True), adjoint=True)
    return whole if a.dtype.is_complex else raw.Real(whole, Tout=a.dtype)


def of_square_root(dy: Tensor, a: Tensor, *, result: Tensor) -> Grads:
    """It solves Sylvester's equation as one linear system, with an unknown for each element."""
    order, root, batch = length_of(a, -1), _adjoint(result), shape_of(a)[:-2]
    identity, size = _identity(order, order, a), order * order
    system = raw.Einsum([root, identity], equation="...ik,jl->...ijkl")
    system += raw.Einsum([root, identity], equation="...lj,ik->...ijkl")
    system, known = (
        raw.Reshape(x, raw.ConcatV2([batch, as_vector(size, n)], integers(0)))
        for x, n in ((system, size), (dy, 1))
    )
    return reshaped_like(raw.MatrixSolve(system, known), a)


class _Spectrum:
    """The SVD of square matrices, for those that are singular, and the inverse of the others.

    The SVD alone would do, but its gradient, and so a second derivative, fails where singular values repeat.
    """

    def __init__(self, a: Tensor) -> None:
        self.s, self.u, self.v = raw.Svd(a)
        sizes = converted(self.s, a.dtype.real_dtype)
        epsilon = number(float(np.finfo(sizes.dtype.numpy).eps), sizes)
        cutoff = epsilon * as_scalar(length_of(a, -1), sizes.dtype) * sizes[..., :1]
        self.is_significant = sizes > cutoff
        self.is_regular = _per_matrix(raw.All(self.is_significant, integers(-1)))
        invertible = raw.SelectV2(self.is_regular, a, raw.MatrixDiag(raw.OnesLike(self.s)))
        self.inverse_adjoint = raw.MatrixInverse(invertible, adjoint=True)

    def with_values(self, values: Tensor) -> Tensor:
        return _times(self.u * _as_row(values), self.v, adj_y=True)


def of_determinant(dy: Tensor, a: Tensor, *, result: Tensor) -> Grads:
    """The conjugate of the cofactors, which a singular matrix has too."""
    spectrum = _Spectrum(a)
    phase = conjugate(raw.MatrixDeterminant(spectrum.u)) * raw.MatrixDeterminant(spectrum.v)
    singular = _per_matrix(phase) * spectrum.with_values(product_of_others(spectrum.s, integers(-1)))
    regular = _per_matrix(conjugate(result)) * spectrum.inverse_adjoint
    return _per_matrix(dy) * raw.SelectV2(spectrum.is_regular, regular, singular)


def of_log_determinant(dy: Upstream, a: Tensor, *, result: Results) -> Grads:
    """A singular matrix's pseudo-inverse stands in for its inverse."""
    dsign, dlog = or_zeros(dy, result)
    if a.dtype.is_complex:  # The sign turns with the imaginary part of the logarithm.
        turn = dsign * conjugate(result[0])
        dlog = real_part(dlog) + turn - real_part(turn)
    spectrum = _Spectrum(a)
    kept = raw.SelectV2(spectrum.is_significant, spectrum.s, number(0, a))
    singular = spectrum.with_values(raw.DivNoNan(number(1, a), kept))
    return _per_matrix(dlog) * raw.SelectV2(spectrum.is_regular, spectrum.inverse_adjoint, singular)


def of_inverse(dy: Tensor, a: Tensor, *, result: Tensor, adjoint: bool) -> Grads:
    return -_times(result, _times(dy, result, adj_x=adjoint, adj_y=not adjoint), adj_x=not adjoint)


def _of_coefficients(drhs: Tensor, solution: Tensor, adjoint: bool = False) -> Tensor:
    return -(_times(solution, drhs, adj_y=True) if adjoint else _times(drhs, solution, adj_y=True))


def of_solve(dy: Tensor, a: Tensor, rhs: Tensor, *, result: Tensor, adjoint: bool) -> Grads:
    drhs = raw.MatrixSolve(a, dy, adjoint=not adjoint)
    return lambda: _of_coefficients(drhs, result, adjoint), drhs


def of_triangular_solve(
    dy: Tensor, a: Tensor, rhs: Tensor, *, result: Tensor, lower: bool, adjoint: bool
) -> Grads:
    drhs = raw.MatrixTriangularSolve(a, dy, lower=lower, adjoint=not adjoint)
    return (
        lambda: _triangle(unbroadcast(_of_coefficients(drhs, result, adjoint), a), lower),
        lambda: unbroadcast(drhs, rhs),
    )


def of_least_squares(
    dy: Tensor, a: Tensor, rhs: Tensor, penalty: Tensor, *, result: Tensor, fast: bool
) -> Grads:
    """It solves with the smaller of the two Gram matrices. Cut to that size, both forms can be computed."""
    if not fast:
        raise UnimplementedError("least squares has a gradient only with fast=True").also(ValueError)
    drhs = raw.MatrixSolveLs(_adjoint(a), dy, penalty)

    def of_matrix() -> Tensor:
        rows, columns = length_of(a, -2), length_of(a, -1)
        is_wide, count = _exceeds(columns, rows), raw.Minimum(as_scalar(rows), as_scalar(columns))
        top, left = a[..., :count, :], a[..., :count]
        gram = _either(is_wide, lambda: _times(top, top, adj_y=True), lambda: _times(left, left, adj_x=True))
        known = _either(is_wide, lambda: rhs[..., :count, :], lambda: dy[..., :count, :])
        solved = raw.MatrixSolve(gram + converted(penalty, a.dtype) * _identity(count, count, a), known)
        return _of_coefficients(drhs, result) + _either(
            is_wide,
            lambda: _times(_identity(rows, count, a) @ solved, dy - _times(a, drhs, adj_x=True), adj_y=True),
            lambda: _times(rhs - _times(a, result), _identity(columns, count, a) @ solved, adj_y=True),
        )

    return of_matrix, drhs


def of_cross(dy: Tensor, a: Tensor, b: Tensor) -> Grads:
    return lambda: raw.Cross(b, dy), lambda: raw.Cross(dy, a)
