"""Operators that any other can be turned into: dense ones, adjoints, inverses and products."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, ClassVar

from tailrace.api.debugging import assert_positive
from tailrace.api.linalg import solving
from tailrace.api.linalg.matrices import adjoint as adjoint_of
from tailrace.api.linalg.matrices import band_part, diag_part
from tailrace.api.linalg.operators.base import Hint, LinearOperator
from tailrace.api.linalg.operators.structured import (
    Structured,
    held,
    log_abs,
    operator_list,
    part,
    shared_hints,
)
from tailrace.api.linalg.products import matmul
from tailrace.api.math.elementwise import conj
from tailrace.api.math.reductions import reduce_prod, reduce_sum
from tailrace.api.wrapping import as_tensor, length_of
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


class LinearOperatorFullMatrix(Structured):
    _PARTS: ClassVar = {"matrix": 2}
    matrix = part("matrix")

    def __init__(
        self,
        matrix: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorFullMatrix",
    ) -> None:
        matrix = held(matrix)
        self._define(locals())

    def _sizes(self) -> tuple[Any, Any]:
        return length_of(self.matrix, -2), length_of(self.matrix, -1)

    def _apply(self, x: Tensor, adjoint: bool) -> Tensor:
        return matmul(self.matrix, x, adjoint_a=adjoint)

    def _to_dense(self) -> Tensor:
        return as_tensor(self.matrix)


class Triangular(Structured):
    """One whose eigenvalues are its diagonal."""

    def _determinant(self) -> Tensor:
        return reduce_prod(self._eigvals(), -1)

    def _log_abs_determinant(self) -> Tensor:
        return reduce_sum(log_abs(self._eigvals()), -1)

    def _eigvals(self) -> Tensor:
        return self._diag_part()

    def _assert_non_singular(self) -> Any:
        return assert_positive(abs(self._eigvals()), f"{self.name} is singular: an eigenvalue is zero.")


class LinearOperatorLowerTriangular(Triangular):
    """What lies above the diagonal of `tril` is ignored."""

    _PARTS: ClassVar = {"tril": 2}
    tril = part("tril")

    def __init__(
        self,
        tril: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorLowerTriangular",
    ) -> None:
        tril = held(tril)
        self._define(locals(), is_square=True)

    def _sizes(self) -> tuple[Any, Any]:
        return length_of(self.tril, -2), length_of(self.tril, -1)

    def _apply(self, x: Tensor, adjoint: bool) -> Tensor:
        return matmul(self._to_dense(), x, adjoint_a=adjoint)

    def _apply_inverse(self, x: Tensor, adjoint: bool) -> Tensor:
        return solving.triangular_solve(self.tril, x, adjoint=adjoint)

    def _to_dense(self) -> Tensor:
        return band_part(self.tril, -1, 0)

    def _diag_part(self) -> Tensor:
        return diag_part(self.tril)


def cholesky_factor(operator: LinearOperator) -> LinearOperator:
    return LinearOperatorLowerTriangular(solving.cholesky(operator.to_dense()), True, False)


class LinearOperatorAdjoint(Structured):
    _PARTS: ClassVar = {"operator": 0}
    operator = part("operator")

    def __init__(
        self,
        operator: LinearOperator,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        name = name or f"{operator.name}_adjoint"
        self._define(locals(), **operator._hints())

    def _sizes(self) -> tuple[Any, Any]:
        return self.operator._length(-1), self.operator._length(-2)

    def _apply(self, x: Tensor, adjoint: bool) -> Tensor:
        return self.operator.matmul(x, adjoint=not adjoint)

    def _apply_inverse(self, x: Tensor, adjoint: bool) -> Tensor:
        return self.operator.solve(x, adjoint=not adjoint)

    def _linop_adjoint(self) -> LinearOperator:
        return self.operator

    def _to_dense(self) -> Tensor:
        return adjoint_of(self.operator.to_dense())

    def _diag_part(self) -> Tensor:
        return conj(self.operator.diag_part())

    def _determinant(self) -> Tensor:
        return conj(self.operator.determinant())

    def _log_abs_determinant(self) -> Tensor:
        return self.operator.log_abs_determinant()

    def _cond(self) -> Tensor:
        return self.operator.cond()


class LinearOperatorInversion(Structured):
    _PARTS: ClassVar = {"operator": 0}
    operator = part("operator")

    def __init__(
        self,
        operator: LinearOperator,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        if is_non_singular is False or operator.is_non_singular is False or operator.is_square is False:
            raise invalid(f"{operator.name} is singular or not square, and so has no inverse")
        name = name or f"{operator.name}_inv"
        self._define(locals(), **operator._hints() | {"is_square": True})

    def _sizes(self) -> tuple[Any, Any]:
        return self.operator._length(-1), self.operator._length(-2)

    def _apply(self, x: Tensor, adjoint: bool) -> Tensor:
        return self.operator.solve(x, adjoint=adjoint)

    def _apply_inverse(self, x: Tensor, adjoint: bool) -> Tensor:
        return self.operator.matmul(x, adjoint=adjoint)

    def _linop_inverse(self) -> LinearOperator:
        return self.operator

    def _determinant(self) -> Tensor:
        return 1 / self.operator.determinant()

    def _log_abs_determinant(self) -> Tensor:
        return -self.operator.log_abs_determinant()

    def _eigvals(self) -> Tensor:
        return 1 / self.operator._eigvals()

    def _cond(self) -> Tensor:
        return self.operator.cond()


def _are_adjoints(a: LinearOperator, b: LinearOperator) -> bool:
    is_wrapped = any(isinstance(x, LinearOperatorAdjoint) and x.operator is y for x, y in ((a, b), (b, a)))
    return is_wrapped or (a is b and bool(a.is_self_adjoint))


def _hints_of_product(operators: Sequence[LinearOperator]) -> dict[str, Any]:
    hints = shared_hints(operators, "is_non_singular", "is_square")
    if all(map(_are_adjoints, operators, operators[::-1])):
        hints["is_self_adjoint"] = True
        is_gram = len(operators) % 2 == 0 or operators[len(operators) // 2].is_positive_definite
        hints["is_positive_definite"] = (is_gram and hints.get("is_non_singular")) or None
    return hints


class LinearOperatorComposition(Structured):
    """The product of the operators, in their order."""

    _PARTS: ClassVar = {"operators": 0}
    operators = part("operators")

    def __init__(
        self,
        operators: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        operators = operator_list(operators)
        name = name or "_o_".join(x.name for x in operators)
        self._define(locals(), **_hints_of_product(operators))
        for left, right in pairwise(operators):
            left._checked(right, -2, -1)

    def _sizes(self) -> tuple[Any, Any]:
        return self.operators[0]._length(-2), self.operators[-1]._length(-1)

    def _has_square_factors(self) -> bool:
        return all(x.is_square is not False for x in self.operators)

    def _apply(self, x: Tensor, adjoint: bool) -> Tensor:
        for operator in self.operators[:: 1 if adjoint else -1]:
            x = operator.matmul(x, adjoint=adjoint)
        return x

    def _apply_inverse(self, x: Tensor, adjoint: bool) -> Tensor:
        if not self._has_square_factors():
            return self._dense_solve(x, adjoint)
        for operator in self.operators[:: -1 if adjoint else 1]:
            x = operator.solve(x, adjoint=adjoint)
        return x

    def _determinant(self) -> Tensor:
        if not self._has_square_factors():
            return super()._determinant()
        return reduce(raw.Mul, [x.determinant() for x in self.operators])

    def _log_abs_determinant(self) -> Tensor:
        if not self._has_square_factors():
            return super()._log_abs_determinant()
        return reduce(raw.AddV2, [x.log_abs_determinant() for x in self.operators])
