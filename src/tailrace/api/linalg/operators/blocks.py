"""Operators that are laid out in blocks, each of which is another operator."""

import abc
import math
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any, ClassVar

import numpy as np

from tailrace.api.linalg.matrices import adjoint as adjoint_of
from tailrace.api.linalg.matrices import matrix_transpose
from tailrace.api.linalg.operators.base import HINTS, Hint, LinearOperator, with_batch
from tailrace.api.linalg.operators.structured import Structured, operator_list, part, shared_hints
from tailrace.api.wrapping import as_tensor, length_of, with_last_axes
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Operand, Tensor
from tailrace.ops.common.gradients import shape_of


class _OfEach(Structured):
    """Its adjoint, inverse and Cholesky factor are made in the same way of its operators'."""

    _PARTS: ClassVar = {"operators": 0}
    operators = part("operators")

    def _mapped(self, method: str, hints: dict[str, Any]) -> LinearOperator:
        return type(self)([getattr(x, method)() for x in self.operators], **hints)

    def _linop_adjoint(self) -> LinearOperator:
        return self._mapped("adjoint", self._hints())

    def _linop_inverse(self) -> LinearOperator:
        return (
            self._mapped("inverse", self._hints()) if self._has_square_parts() else super()._linop_inverse()
        )

    def _linop_cholesky(self) -> LinearOperator:
        if not all(x._can_use_cholesky() for x in self.operators):
            return super()._linop_cholesky()
        return self._mapped("cholesky", {"is_non_singular": True})

    def _has_square_parts(self) -> bool:
        return all(x.is_square is not False for x in self.operators)


def _hints_of_kronecker(operators: Sequence[LinearOperator]) -> dict[str, Any]:
    hints = shared_hints(operators, *HINTS)
    return hints if "is_self_adjoint" in hints else hints | {"is_positive_definite": None}


class LinearOperatorKronecker(_OfEach):
    """Each element of the first operator scales a block that is the Kronecker product of the others."""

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
        name = name or "_x_".join(x.name for x in operators)
        self._define(locals(), **_hints_of_kronecker(operators))

    def _sizes(self) -> tuple[Any, Any]:
        return math.prod(x._length(-2) for x in self.operators), math.prod(
            x._length(-1) for x in self.operators
        )

    def _along_each_axis(self, method: str, x: Tensor, adjoint: bool, given: int) -> Tensor:
        """A column is an array with an axis for each operator. Each acts on the last, and puts it first."""
        y = matrix_transpose(x)
        for operator in self.operators[::-1]:
            rows = matrix_transpose(with_last_axes(y, 2, [-1, operator._length(given)]))
            y = getattr(operator, method)(rows, adjoint=adjoint)
        return with_last_axes(y, 2, [self._length(-3 - given), length_of(x, -1)])

    def _apply(self, x: Tensor, adjoint: bool) -> Tensor:
        return self._along_each_axis("matmul", x, adjoint, -2 if adjoint else -1)

    def _apply_inverse(self, x: Tensor, adjoint: bool) -> Tensor:
        return self._along_each_axis("solve", x, adjoint, -1)

    def _outer(self, vectors: Sequence[Tensor]) -> Tensor:
        product, *others = vectors
        for x in others:
            product = with_last_axes(
                product[..., None] * x[..., None, :], 2, [length_of(product, -1) * length_of(x, -1)]
            )
        return product

    def _diag_part(self) -> Tensor:
        return (
            self._outer([x.diag_part() for x in self.operators])
            if self._has_square_parts()
            else super()._diag_part()
        )

    def _eigvals(self) -> Tensor:
        if not all(x.is_self_adjoint for x in self.operators):
            return super()._eigvals()
        return self._outer([x.eigvals() for x in self.operators])

    def _repeats(self, operator: LinearOperator) -> Tensor:
        return raw.Cast(self._length(-1) // operator._length(-1), DstT=self.dtype)

    def _determinant(self) -> Tensor:
        return reduce(raw.Mul, [x.determinant() ** self._repeats(x) for x in self.operators])

    def _log_abs_determinant(self) -> Tensor:
        return reduce(raw.AddV2, [x.log_abs_determinant() * self._repeats(x) for x in self.operators])


def _joined(pieces: Sequence[Tensor], inner: int, axis: int) -> Tensor:
    """Their batches, before the last `inner` axes, are broadcast."""
    batch = reduce(raw.BroadcastArgs, [shape_of(x)[:-inner] for x in pieces])
    return raw.ConcatV2([with_batch(x, batch, inner) for x in pieces], axis)


class _Blocks(Structured):
    """Zero above its diagonal blocks. Products and solutions take and give tensors or lists of blocks."""

    @abc.abstractmethod
    def _grid(self) -> dict[tuple[int, int], LinearOperator]:
        """The blocks that are not zero, by row and column."""

    def _diagonal(self) -> list[LinearOperator]:
        return [x for (i, j), x in self._grid().items() if i == j]

    def _sizes(self) -> tuple[Any, Any]:
        return sum(x._length(-2) for x in self._diagonal()), sum(x._length(-1) for x in self._diagonal())

    def _split(self, x: Tensor, own_axis: int) -> list[Tensor]:
        ends = accumulate((block._length(own_axis) for block in self._diagonal()), initial=0)
        return [x[..., start:stop, :] for start, stop in pairwise(ends)]

    def _row(self, k: int, adjoint: bool) -> dict[int, LinearOperator]:
        """The blocks that make the kth of a product, by the block of the argument that each takes."""
        return {at[not adjoint]: x for at, x in self._grid().items() if at[adjoint] == k}

    def _products(self, pieces: Sequence[Tensor], adjoint: bool) -> list[Tensor]:
        rows = [self._row(k, adjoint) for k in range(len(pieces))]
        return [reduce(raw.AddV2, [a.matmul(pieces[j], adjoint) for j, a in row.items()]) for row in rows]

    def _solutions(self, pieces: Sequence[Tensor], adjoint: bool) -> list[Tensor]:
        solved = list(pieces)
        for k in range(len(pieces))[:: -1 if adjoint else 1]:
            own = (row := self._row(k, adjoint)).pop(k)
            rest = reduce(raw.Sub, [a.matmul(solved[j], adjoint) for j, a in row.items()], pieces[k])
            solved[k] = own.solve(rest, adjoint)
        return solved

    def _apply(self, x: Tensor, adjoint: bool) -> Tensor:
        return _joined(self._products(self._split(x, -2 if adjoint else -1), adjoint), 2, -2)

    def _apply_inverse(self, x: Tensor, adjoint: bool) -> Tensor:
        return _joined(self._solutions(self._split(x, -1), adjoint), 2, -2)

    def _pieces(self, x: Any, rank: int, axis: int, own_axis: int) -> list[Tensor]:
        """Empty unless it is a list of blocks of at least this rank, whose `axis` meets `own_axis`."""
        if not isinstance(x, list | tuple) or len(x) != len(self._diagonal()):
            return []
        pieces = [as_tensor(piece) for piece in x]
        if any(piece.ndim is not None and piece.ndim < rank for piece in pieces):
            return []
        is_nested_list = not any(isinstance(piece, Operand | np.ndarray) for piece in x)
        is_batch = is_nested_list and all(
            piece.shape.length(axis) == self.shape.length(own_axis) for piece in pieces
        )
        return [] if is_batch else pieces

    def matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "matmul") -> Any:
        if pieces := self._pieces(x, 2, -1 if adjoint_arg else -2, -2 if adjoint else -1):
            return self._products([adjoint_of(y) if adjoint_arg else y for y in pieces], adjoint)
        return super().matmul(x, adjoint, adjoint_arg)

    def solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "solve") -> Any:
        if pieces := self._pieces(rhs, 2, -1 if adjoint_arg else -2, -1):
            return self._solutions([adjoint_of(y) if adjoint_arg else y for y in pieces], adjoint)
        return super().solve(rhs, adjoint, adjoint_arg)

    def matvec(self, x: Any, adjoint: bool = False, name: str = "matvec") -> Any:
        if pieces := self._pieces(x, 1, -1, -2 if adjoint else -1):
            return [y[..., 0] for y in self._products([y[..., None] for y in pieces], adjoint)]
        return super().matvec(x, adjoint)

    def solvevec(self, rhs: Any, adjoint: bool = False, name: str = "solve") -> Any:
        if pieces := self._pieces(rhs, 1, -1, -1):
            return [y[..., 0] for y in self._solutions([y[..., None] for y in pieces], adjoint)]
        return super().solvevec(rhs, adjoint)

    def _diag_part(self) -> Tensor:
        if any(x.is_square is False for x in self._diagonal()):
            return super()._diag_part()
        return self._batched(_joined([x.diag_part() for x in self._diagonal()], 1, -1), 1)

    def _eigvals(self) -> Tensor:
        return self._batched(_joined([x._eigvals() for x in self._diagonal()], 1, -1), 1)

    def _determinant(self) -> Tensor:
        return math.prod((x.determinant() for x in self._diagonal()), start=self._filled(1))

    def _log_abs_determinant(self) -> Tensor:
        return sum((x.log_abs_determinant() for x in self._diagonal()), self._filled(0))


class LinearOperatorBlockDiag(_Blocks, _OfEach):
    def __init__(
        self,
        operators: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        name: str | None = None,
    ) -> None:
        operators = operator_list(operators)
        name = name or "_ds_".join(x.name for x in operators)
        is_square = is_square if all(x.is_square is not False for x in operators) else None
        self._define(locals(), **shared_hints(operators, *HINTS))

    def _grid(self) -> dict[tuple[int, int], LinearOperator]:
        return {(k, k): x for k, x in enumerate(self.operators)}

    def _linop_matmul(self, left_operator: LinearOperator, right_operator: LinearOperator) -> LinearOperator:
        if isinstance(right_operator, LinearOperatorBlockDiag):
            sizes = [x.shape.length(-1) for x in self.operators]
            if None not in sizes and sizes == [x.shape.length(-2) for x in right_operator.operators]:
                return LinearOperatorBlockDiag(
                    map(LinearOperator.__matmul__, self.operators, right_operator.operators)
                )
        return super()._linop_matmul(self, right_operator)


class LinearOperatorBlockLowerTriangular(_Blocks):
    """Row i of `operators` has i + 1 of them, of which the last is square."""

    _PARTS: ClassVar = {"operators": 0}
    operators = part("operators")

    def __init__(
        self,
        operators: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorBlockLowerTriangular",
    ) -> None:
        operators = list(map(operator_list, operators))
        if not operators or any(
            len(row) != k + 1 or row[k].is_square is False for k, row in enumerate(operators)
        ):
            raise invalid("row i must have i + 1 operators, of which the last is square")
        self._define(
            locals(), is_square=True, **shared_hints([row[-1] for row in operators], "is_non_singular")
        )
        for (i, j), block in self._grid().items():
            operators[i][i]._checked(block, -2, -2)
            operators[j][j]._checked(block, -1, -1)

    def _grid(self) -> dict[tuple[int, int], LinearOperator]:
        return {(i, j): x for i, row in enumerate(self.operators) for j, x in enumerate(row)}
