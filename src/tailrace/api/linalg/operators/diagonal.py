"""Operators that scale each row by its own number."""

from typing import Any, ClassVar

from tailrace.api.arrays.creation import ones, zeros
from tailrace.api.debugging import (
    assert_equal,
    assert_non_negative,
    assert_positive,
    assert_rank,
)
from tailrace.api.linalg.matrices import diag, diag_part, set_diag
from tailrace.api.linalg.operators.base import HINTS, Hint, LinearOperator, with_batch
from tailrace.api.linalg.operators.general import LinearOperatorLowerTriangular, Triangular
from tailrace.api.linalg.operators.structured import Structured, held, part, shared_hints
from tailrace.api.math.elementwise import conj, imag, real
from tailrace.api.math.reductions import reduce_max, reduce_min
from tailrace.api.wrapping import as_index, as_tensor, length_of
from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import shape_of


def _count(value: Any, name: str, rank: int, is_asserted: bool) -> Any:
    """A length or a shape: in Python where it is known, else as a tensor."""
    tensor = as_index(value)
    if not tensor.dtype.is_integer:
        raise invalid(f"{name} must hold integers, not {tensor.dtype}", also=TypeError)
    tensor.shape.assert_has_rank(rank)
    if (known := tensor.static.value) is not None and (known < 0).any():
        raise invalid(f"{name} cannot be negative, but is {known}")
    if is_asserted:
        assert_rank(tensor, rank, f"{name} has the wrong rank.")
        assert_non_negative(tensor, f"{name} cannot be negative.")
    return converted(tensor, dtypes.int32) if known is None else known.tolist()


def real_hint(x: Any) -> Hint:
    return None if x.dtype.is_complex else True


class Scaling(Triangular):
    """Its first part holds its eigenvalues, and those of one class share their eigenvectors."""

    def _values(self) -> Tensor:
        return as_tensor(self.parameters[next(iter(self._PARTS))])

    def _with_values(self, values: Tensor, hints: dict[str, Any]) -> LinearOperator:
        return self._replaced(**{next(iter(self._PARTS)): values}, **dict.fromkeys(HINTS) | hints)

    def _apply(self, x: Tensor, adjoint: bool) -> Tensor:
        return (conj(self._diag_part()) if adjoint else self._diag_part())[..., None] * x

    def _apply_inverse(self, x: Tensor, adjoint: bool) -> Tensor:
        return x / (conj(self._diag_part()) if adjoint else self._diag_part())[..., None]

    def _linop_adjoint(self) -> LinearOperator:
        return self._with_values(conj(self._values()), self._hints())

    def _linop_inverse(self) -> LinearOperator:
        return self._with_values(1 / self._values(), self._hints())

    def _linop_matmul(self, left_operator: LinearOperator, right_operator: LinearOperator) -> LinearOperator:
        right = right_operator
        if not isinstance(right, type(self)) or right._values().dtype is not self._values().dtype:
            return right._multiplied_by(self)
        return self._with_values(self._values() * right._values(), _hints_of_commuting(self, right))

    def _cond(self) -> Tensor:
        return reduce_max(sizes := abs(self._eigvals()), -1) / reduce_min(sizes, -1)

    def _assert_positive_definite(self) -> Any:
        return assert_positive(real(self._eigvals()), f"{self.name} is not positive definite.")

    def _assert_self_adjoint(self) -> Any:
        return assert_equal(
            parts := imag(self._eigvals()), raw.ZerosLike(parts), f"{self.name} is not self-adjoint."
        )


def _hints_of_commuting(*operators: LinearOperator) -> dict[str, Any]:
    hints = shared_hints(operators, "is_non_singular", "is_self_adjoint")
    return hints | (shared_hints(operators, "is_positive_definite") if "is_self_adjoint" in hints else {})


class _Diagonal(Scaling):
    def _sizes(self) -> tuple[Any, Any]:
        return (length_of(self._values(), -1),) * 2

    def _to_dense(self) -> Tensor:
        return diag(self._diag_part())

    def _add_to_tensor(self, x: Tensor) -> Tensor:
        return set_diag(x := self._batched(x, 2), diag_part(x) + self._diag_part())

    def _linop_cholesky(self) -> LinearOperator:
        return self._with_values(raw.Sqrt(self._values()), self._hints())

    def _linop_matmul(self, left_operator: LinearOperator, right_operator: LinearOperator) -> LinearOperator:
        if isinstance(right_operator, LinearOperatorLowerTriangular):
            hints = shared_hints([self, right_operator], "is_non_singular")
            return LinearOperatorLowerTriangular(self.matmul(right_operator.tril), **hints)
        return super()._linop_matmul(self, right_operator)

    def _multiplied_by(self, left: LinearOperator) -> LinearOperator:
        if isinstance(left, _Diagonal):
            return LinearOperatorDiag(
                left._diag_part() * self._diag_part(), **_hints_of_commuting(left, self)
            )
        if isinstance(left, LinearOperatorLowerTriangular):
            hints = shared_hints([left, self], "is_non_singular")
            return LinearOperatorLowerTriangular(left.tril * self._diag_part()[..., None, :], **hints)
        return super()._multiplied_by(left)


class LinearOperatorDiag(_Diagonal):
    _PARTS: ClassVar = {"diag": 1}
    diag = part("diag")

    def __init__(
        self,
        diag: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorDiag",
    ) -> None:
        diag = held(diag)
        self._define(locals(), is_self_adjoint=real_hint(diag), is_square=True)

    def _diag_part(self) -> Tensor:
        return self._values()


class LinearOperatorScaledIdentity(_Diagonal):
    """The shape of `multiplier` is the batch shape."""

    _PARTS: ClassVar = {"multiplier": 0}
    multiplier, _num_rows = part("multiplier"), part("num_rows")

    def __init__(
        self,
        num_rows: Any,
        multiplier: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        assert_proper_shapes: bool = False,
        name: str = "LinearOperatorScaledIdentity",
    ) -> None:
        num_rows, multiplier = _count(num_rows, "num_rows", 0, assert_proper_shapes), held(multiplier)
        self._define(locals(), is_self_adjoint=real_hint(multiplier), is_square=True)

    def _sizes(self) -> tuple[Any, Any]:
        return self._num_rows, self._num_rows

    def _diag_part(self) -> Tensor:
        return self._values()[..., None] * ones([self._num_rows], self.dtype)


class _Constant(Structured):
    """It holds no tensors, and is told its shape."""

    _PARTS: ClassVar = {}
    _num_rows, _batch = part("num_rows"), part("batch_shape")

    def _own_batch(self) -> shapes.Shape:
        return self._batch.static.entries() if isinstance(self._batch, Tensor) else tuple(self._batch or ())

    def _batch_tensor(self) -> Tensor:
        return as_index(self._batch if self._batch is not None else ())

    def _sliced(self, batch: Tensor, slices: tuple[Any, ...]) -> LinearOperator:
        return self._replaced(batch_shape=shape_of(zeros(batch, dtypes.bool_)[slices]))


class LinearOperatorIdentity(_Constant, _Diagonal):
    def __init__(
        self,
        num_rows: Any,
        batch_shape: Any = None,
        dtype: Any = None,
        is_non_singular: Hint = True,
        is_self_adjoint: Hint = True,
        is_positive_definite: Hint = True,
        is_square: Hint = True,
        assert_proper_shapes: bool = False,
        name: str = "LinearOperatorIdentity",
    ) -> None:
        num_rows = _count(num_rows, "num_rows", 0, assert_proper_shapes)
        batch_shape = (
            None if batch_shape is None else _count(batch_shape, "batch_shape", 1, assert_proper_shapes)
        )
        self._define(locals(), dtype or dtypes.float32, **dict.fromkeys(HINTS, True))

    def _sizes(self) -> tuple[Any, Any]:
        return self._num_rows, self._num_rows

    def _diag_part(self) -> Tensor:
        return self._batched(ones([self._num_rows], self.dtype), 1)

    def _apply(self, x: Tensor, adjoint: bool) -> Tensor:
        return self._batched(x, 2)

    _apply_inverse = _apply

    def _linop_inverse(self) -> LinearOperator:
        return self

    _linop_cholesky = _linop_inverse

    def _linop_matmul(self, left_operator: LinearOperator, right_operator: LinearOperator) -> LinearOperator:
        return right_operator if self._is_within(right_operator) else right_operator._multiplied_by(self)

    def _multiplied_by(self, left: LinearOperator) -> LinearOperator:
        return left if self._is_within(left) else super()._multiplied_by(left)

    def _is_within(self, other: LinearOperator) -> bool:
        """Whether its batch adds nothing to the other's."""
        own = self.batch_shape.lengths
        return own == () or (shapes.is_known(own) and own == other.batch_shape.lengths)


class LinearOperatorZeros(_Constant):
    def __init__(
        self,
        num_rows: Any,
        num_columns: Any = None,
        batch_shape: Any = None,
        dtype: Any = None,
        is_non_singular: Hint = False,
        is_self_adjoint: Hint = True,
        is_positive_definite: Hint = False,
        is_square: Hint = True,
        assert_proper_shapes: bool = False,
        name: str = "LinearOperatorZeros",
    ) -> None:
        num_rows = _count(num_rows, "num_rows", 0, assert_proper_shapes)
        num_columns = (
            num_rows if num_columns is None else _count(num_columns, "num_columns", 0, assert_proper_shapes)
        )
        batch_shape = (
            None if batch_shape is None else _count(batch_shape, "batch_shape", 1, assert_proper_shapes)
        )
        self._define(
            locals(),
            dtype or dtypes.float32,
            is_non_singular=False,
            is_positive_definite=False,
            is_self_adjoint=is_square or None,
        )

    def _sizes(self) -> tuple[Any, Any]:
        return self._num_rows, self.parameters["num_columns"]

    def _apply(self, x: Tensor, adjoint: bool) -> Tensor:
        product = zeros([self._length(-1 if adjoint else -2), length_of(x, -1)], self.dtype)
        return self._batched(with_batch(product, shape_of(x)[:-2], 2), 2)

    def _diag_part(self) -> Tensor:
        return self._batched(zeros([raw.Minimum(*self._sizes())], self.dtype), 1)

    _eigvals = _diag_part

    def _determinant(self) -> Tensor:
        return self._filled(0)

    def _add_to_tensor(self, x: Tensor) -> Tensor:
        return self._batched(x, 2)

    def _linop_matmul(self, left_operator: LinearOperator, right_operator: LinearOperator) -> LinearOperator:
        return _zero_product(self, right_operator)

    def _multiplied_by(self, left: LinearOperator) -> LinearOperator:
        return _zero_product(left, self)


def _zero_product(left: LinearOperator, right: LinearOperator) -> LinearOperator:
    batch, is_square = (
        raw.BroadcastArgs(left.batch_shape_tensor(), right.batch_shape_tensor()),
        left.is_square and right.is_square,
    )
    hints = dict.fromkeys(("is_square", "is_self_adjoint"), is_square or None)
    return LinearOperatorZeros(left._length(-2), right._length(-1), batch, left.dtype, **hints)
