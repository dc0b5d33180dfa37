"""Operators of other forms that a few vectors describe."""

from typing import Any, ClassVar

import numpy as np

from tailrace.api.arrays.creation import eye
from tailrace.api.linalg import banded, solving
from tailrace.api.linalg.operators.base import Hint, LinearOperator, dense_solve, implied, with_batch
from tailrace.api.linalg.operators.circulant import LinearOperatorCirculant
from tailrace.api.linalg.operators.diagonal import LinearOperatorDiag, LinearOperatorIdentity
from tailrace.api.linalg.operators.structured import Structured, held, part
from tailrace.api.linalg.products import matmul
from tailrace.api.math.elementwise import conj
from tailrace.api.math.ordering import argsort
from tailrace.api.math.reductions import reduce_sum
from tailrace.api.signal.fourier import fft
from tailrace.api.wrapping import as_tensor, check_choice, length_of, rank_of
from tailrace.core import dtypes
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import shape_of
from tailrace.ops.linalg.banded import adjoint_diagonals


class _Unitary(Structured):
    def _apply_inverse(self, x: Tensor, adjoint: bool) -> Tensor:
        return self._apply(x, not adjoint)

    def _log_abs_determinant(self) -> Tensor:
        return self._filled(0)

    def _cond(self) -> Tensor:
        return self._filled(1, self.dtype.real_dtype)


class LinearOperatorHouseholder(_Unitary):
    """The reflection in the plane that is perpendicular to `reflection_axis`."""

    _PARTS: ClassVar = {"reflection_axis": 1}
    reflection_axis = part("reflection_axis")

    def __init__(
        self,
        reflection_axis: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorHouseholder",
    ) -> None:
        reflection_axis = held(reflection_axis)
        self._define(locals(), is_self_adjoint=True, is_positive_definite=False)

    def _sizes(self) -> tuple[Any, Any]:
        return (length_of(self.reflection_axis, -1),) * 2

    def _axis_and_dual(self) -> tuple[Tensor, Tensor]:
        """The matrix is the identity less the product of these two."""
        axis = as_tensor(self.reflection_axis)
        return axis, 2 * conj(axis) / reduce_sum(axis * conj(axis), -1, True)

    def _apply(self, x: Tensor, adjoint: bool) -> Tensor:
        axis, dual = self._axis_and_dual()
        return x - axis[..., None] * matmul(dual[..., None, :], x)

    def _linop_inverse(self) -> LinearOperator:
        return self

    def _diag_part(self) -> Tensor:
        return 1 - raw.Mul(*self._axis_and_dual())

    def _determinant(self) -> Tensor:
        return self._filled(-1)

    def _eigvals(self) -> Tensor:
        return self._batched(converted(raw.OneHot(0, self._length(-1), -1, 1), self.dtype), 1)


class LinearOperatorPermutation(_Unitary):
    """Row i of the product is row `perm[i]` of the argument."""

    _PARTS: ClassVar = {"perm": 1}
    _IS_INEXACT = False
    perm = part("perm")

    def __init__(
        self,
        perm: Any,
        dtype: Any = dtypes.float32,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorPermutation",
    ) -> None:
        if not (perm := held(perm)).dtype.is_integer:
            raise invalid(f"perm must hold integers, not {perm.dtype}", also=TypeError)
        self._define(locals(), dtype, is_square=True)
        if (known := as_tensor(perm).static.value) is not None and (
            np.sort(known) != np.arange(known.shape[-1])
        ).any():
            raise invalid(f"perm must hold each number below {known.shape[-1]} once, but is {known}")

    def _sizes(self) -> tuple[Any, Any]:
        return (length_of(self.perm, -1),) * 2

    def _apply(self, x: Tensor, adjoint: bool) -> Tensor:
        order = argsort(self.perm) if adjoint else as_tensor(self.perm)
        if order.ndim == 1:
            return raw.GatherV2(x, order, -2)
        x = self._batched(x, 2)
        return raw.GatherV2(
            x, with_batch(order, shape_of(x)[:-2], 1), -2, batch_dims=rank_of(x, self.name) - 2
        )

    def _diag_part(self) -> Tensor:
        perm = converted(as_tensor(self.perm), dtypes.int32)
        return converted(raw.Equal(perm, raw.Range(0, self._length(-1), 1)), self.dtype)


class LinearOperatorToeplitz(Structured):
    """Each diagonal is constant. The main one is the first entry of `col`."""

    _PARTS: ClassVar = {"col": 1, "row": 1}
    col, row = part("col"), part("row")

    def __init__(
        self,
        col: Any,
        row: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorToeplitz",
    ) -> None:
        col, row = held(col), held(row)
        self._define(locals(), is_square=True)

    def _sizes(self) -> tuple[Any, Any]:
        return length_of(self.col, -1), length_of(self.row, -1)

    def _cycle(self) -> Tensor:
        """The first column of a circulant matrix, twice as large, whose upper left quarter it is."""
        col, row = (self._batched(as_tensor(x), 1) for x in (self.col, self.row))
        return raw.ConcatV2([col, raw.ZerosLike(col[..., :1]), row[..., :0:-1]], -1)

    def _apply(self, x: Tensor, adjoint: bool) -> Tensor:
        kernel = converted(
            self._cycle(), dtypes.complex128 if self.dtype.real_dtype.size == 8 else dtypes.complex64
        )
        whole = LinearOperatorCirculant(fft(kernel), self.dtype)
        return whole.matmul(raw.ConcatV2([x, raw.ZerosLike(x)], -2), adjoint)[..., : self._length(-1), :]

    def _to_dense(self) -> Tensor:
        positions = raw.Range(0, order := self._length(-1), 1)
        return raw.GatherV2(self._cycle(), (positions[:, None] - positions) % (2 * order), -1)

    def _diag_part(self) -> Tensor:
        return self._batched(self.col[..., :1] * raw.OnesLike(self.col), 1)


class LinearOperatorTridiag(Structured):
    """The formats are those of `tridiagonal_solve`."""

    _PARTS: ClassVar = {"diagonals": 2}
    diagonals, diagonals_format = part("diagonals"), part("diagonals_format")

    def __init__(
        self,
        diagonals: Any,
        diagonals_format: str = "compact",
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorTridiag",
    ) -> None:
        check_choice("diagonals_format", diagonals_format, ("compact", "sequence", "matrix"))
        diagonals = list(map(held, diagonals)) if diagonals_format == "sequence" else held(diagonals)
        self._define(locals(), is_square=True)

    @property
    def _experimental_parameter_ndims_to_matrix_ndims(self) -> dict[str, int]:
        return {"diagonals": 1 if self.diagonals_format == "sequence" else 2}

    def _sizes(self) -> tuple[Any, Any]:
        return (
            length_of(self.diagonals[1] if self.diagonals_format == "sequence" else self.diagonals, -1),
        ) * 2

    def _three(self) -> list[Tensor]:
        if self.diagonals_format == "sequence":
            return banded.three_diagonals(
                [self._batched(as_tensor(x), 1) for x in self.diagonals], "sequence"
            )
        return banded.three_diagonals(self.diagonals, self.diagonals_format)

    def _operands(self, x: Tensor, adjoint: bool) -> tuple[Tensor, Tensor]:
        bands = raw.Pack(adjoint_diagonals(*self._three()) if adjoint else self._three(), axis=-2)
        return with_batch(bands, shape_of(x)[:-2], 2), self._batched(x, 2)

    def _apply(self, x: Tensor, adjoint: bool) -> Tensor:
        return banded.tridiagonal_matmul(*self._operands(x, adjoint))

    def _apply_inverse(self, x: Tensor, adjoint: bool) -> Tensor:
        return raw.TridiagonalSolve(*self._operands(x, adjoint))

    def _diag_part(self) -> Tensor:
        return self._three()[1]


class LinearOperatorLowRankUpdate(Structured):
    """`base_operator + u @ diag(diag_update) @ adjoint(v)`. By default v is u, and the diagonal is ones."""

    _PARTS: ClassVar = {"base_operator": 0, "u": 2, "diag_update": 1, "v": 2}
    base_operator, u, diag_update = part("base_operator"), part("u"), part("diag_update")

    def __init__(
        self,
        base_operator: LinearOperator,
        u: Any,
        diag_update: Any = None,
        v: Any = None,
        is_diag_update_positive: Hint = None,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorLowRankUpdate",
    ) -> None:
        v, u, diag_update = None if v is u else held(v), held(u), held(diag_update)
        is_diag_update_positive = implied(
            is_diag_update_positive, diag_update is None or None, "is_diag_update_positive"
        )
        self._define(locals(), **_hints_of_update(base_operator, v is None, is_diag_update_positive))
        base_operator._checked(self.u, -2, -2)
        base_operator._checked(self.v, -2, -1)
        for x in (self.u, self.v):
            self.diag_operator._checked(x, -1, -1)

    is_diag_update_positive = part("is_diag_update_positive")

    @property
    def v(self) -> Any:
        return self.u if (v := self.parameters["v"]) is None else v

    @property
    def diag_operator(self) -> LinearOperator:
        if self.diag_update is None:
            return LinearOperatorIdentity(length_of(self.u, -1), dtype=self.dtype)
        return LinearOperatorDiag(self.diag_update, is_positive_definite=self.is_diag_update_positive)

    def _sizes(self) -> tuple[Any, Any]:
        return self.base_operator._length(-2), self.base_operator._length(-1)

    def _factors(self, adjoint: bool) -> tuple[Tensor, Tensor]:
        """The update, or its adjoint, is the first of these times the adjoint of the second."""
        scaled = as_tensor(self.u) if self.diag_update is None else self.u * self.diag_update[..., None, :]
        return (as_tensor(self.v), scaled) if adjoint else (scaled, as_tensor(self.v))

    def _apply(self, x: Tensor, adjoint: bool) -> Tensor:
        left, right = self._factors(adjoint)
        return self.base_operator.matmul(x, adjoint) + matmul(left, matmul(right, x, adjoint_a=True))

    def _capacitance(self, adjoint: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The small matrix of Woodbury's identity, and the two factors of which it is made."""
        left, right = self._factors(adjoint)
        solved = self.base_operator.solve(left, adjoint)
        return (
            eye(length_of(left, -1), dtype=self.dtype) + matmul(right, solved, adjoint_a=True),
            solved,
            right,
        )

    def _apply_inverse(self, x: Tensor, adjoint: bool) -> Tensor:
        (capacitance, solved, right), y = self._capacitance(adjoint), self.base_operator.solve(x, adjoint)
        return y - matmul(solved, dense_solve(capacitance, matmul(right, y, adjoint_a=True)))

    def _determinant(self) -> Tensor:
        return self.base_operator.determinant() * solving.det(self._capacitance(False)[0])

    def _log_abs_determinant(self) -> Tensor:
        return self.base_operator.log_abs_determinant() + solving.slogdet(self._capacitance(False)[0])[1]

    def _diag_part(self) -> Tensor:
        if self.is_square is False:
            return super()._diag_part()
        left, right = self._factors(False)
        return self.base_operator.diag_part() + reduce_sum(left * conj(right), -1)


def _hints_of_update(base: LinearOperator, is_symmetric: bool, is_positive: Hint) -> dict[str, Any]:
    is_self_adjoint = is_symmetric and base.is_self_adjoint and (is_positive or not base.dtype.is_complex)
    is_definite = is_self_adjoint and is_positive and base.is_positive_definite
    return {"is_self_adjoint": is_self_adjoint or None, "is_positive_definite": is_definite or None}
