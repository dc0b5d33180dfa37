"""The base class of linear operators. Each public method checks its arguments and calls a private one."""

import abc
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np

from tailrace.api.arrays.creation import eye
from tailrace.api.control.graph_scopes import name_scope
from tailrace.api.debugging import assert_equal, assert_less, assert_positive
from tailrace.api.linalg import solving
from tailrace.api.linalg.implicit import ImplicitMatrix
from tailrace.api.linalg.matrices import adjoint as adjoint_of
from tailrace.api.linalg.matrices import diag_part
from tailrace.api.linalg.operators.spec import LinearOperatorSpec
from tailrace.api.math.elementwise import real
from tailrace.api.math.reductions import reduce_max, reduce_min, reduce_sum
from tailrace.api.state.module import Module
from tailrace.api.wrapping import as_index, as_tensor
from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import UnimplementedError, invalid
from tailrace.core.providers import Provided
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Operand, Tensor
from tailrace.ops.common.gradients import shape_of

Hint: TypeAlias = bool | None
HINTS = ("is_non_singular", "is_self_adjoint", "is_positive_definite", "is_square")


# The module `general`, whose operators derive from this class and are what its methods give.
algebra = Provided[Any]()


def implied(given: Hint, fact: Hint, name: str) -> Hint:
    """A hint, filled in by what follows from others or from the operator's structure."""
    if fact is not None and given is not None and bool(given) != fact:
        raise invalid(f"{name} is {given}, but this operator's structure or other hints make it {fact}")
    return given if fact is None else fact


def not_implemented(cause: str) -> UnimplementedError:
    return UnimplementedError(cause).also(NotImplementedError)


def with_batch(x: Tensor, batch: Tensor, inner: int) -> Tensor:
    """Broadcast against a batch shape, but for its last `inner` axes."""
    if batch.dims == (0,):
        return x
    return raw.BroadcastTo(x, raw.BroadcastArgs(shape_of(x), raw.ConcatV2([batch, as_index([1] * inner)], 0)))


def dense_solve(matrix: Tensor, rhs: Tensor, adjoint: bool = False) -> Tensor:
    """Unlike the op, it broadcasts."""
    if not (
        shapes.is_known(batch := shapes.subshape(matrix.dims, 0, -2))
        and batch == shapes.subshape(rhs.dims, 0, -2)
    ):
        matrix, rhs = with_batch(matrix, shape_of(rhs)[:-2], 2), with_batch(rhs, shape_of(matrix)[:-2], 2)
    return solving.solve(matrix, rhs, adjoint)


class LinearOperator(Module, ImplicitMatrix, abc.ABC):
    """A batch of matrices of shape [..., M, N], given by what they do.

    A subclass defines `_shape` and `_matmul`, and `_shape_tensor` if its shape may be unknown. The other
    private methods work on the dense matrix until they are overridden. The hints `is_*` are promises that
    select methods, and are not checked: None promises nothing.
    """

    __iter__ = None  # Indexing selects from the batch.

    def __init__(
        self,
        dtype: Any,
        graph_parents: Any = None,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__("linear_operator")
        self._name = name or type(self).__name__
        self._dtype = dtype and dtypes.as_dtype(dtype)
        self._graph_parents = list(graph_parents or ())
        self._parameters = None if parameters is None else dict(parameters)
        self._is_self_adjoint, self._is_positive_definite = is_self_adjoint, is_positive_definite
        self._is_non_singular = implied(is_non_singular, is_positive_definite or None, "is_non_singular")
        self._is_square = implied(is_square, self._is_non_singular or is_self_adjoint or None, "is_square")

    dtype = property(lambda self: self._dtype)
    graph_parents = property(lambda self: self._graph_parents)
    is_non_singular = property(lambda self: self._is_non_singular)
    is_self_adjoint = property(lambda self: self._is_self_adjoint)
    is_positive_definite = property(lambda self: self._is_positive_definite)

    @property
    def is_square(self) -> Hint:
        rows, columns = self.shape.length(-2), self.shape.length(-1)
        return implied(
            self._is_square, None if rows is None or columns is None else rows == columns, "is_square"
        )

    @property
    def parameters(self) -> dict[str, Any]:
        """The arguments that made it."""
        return dict(self._parameters or {})

    def _hints(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in HINTS}

    def _name_scope(self, name: str | None = None) -> AbstractContextManager[str]:
        return name_scope(self.name if name is None else f"{self.name}/{name}")

    @abc.abstractmethod
    def _shape(self) -> TensorShape: ...

    def _shape_tensor(self) -> Tensor:
        raise not_implemented(f"the shape of {self.name} is not fully known, and it lacks _shape_tensor")

    @property
    def shape(self) -> TensorShape:
        return self._shape()

    @property
    def batch_shape(self) -> TensorShape:
        return TensorShape(shapes.subshape(self.shape.lengths, 0, -2))

    @property
    def tensor_rank(self) -> int | None:
        return self.shape.rank

    @property
    def range_dimension(self) -> Any:
        return self._dimension(-2)

    @property
    def domain_dimension(self) -> Any:
        return self._dimension(-1)

    def _dimension(self, axis: int) -> Any:
        """A `Dimension` wherever a shape's `dims` has those, as in TensorFlow."""
        (dimension,) = TensorShape([self.shape.length(axis)]).dims or ()
        return dimension

    def shape_tensor(self, name: str = "shape_tensor") -> Tensor:
        return as_index(self.shape) if self.shape.is_fully_defined() else self._shape_tensor()

    def batch_shape_tensor(self, name: str = "batch_shape_tensor") -> Tensor:
        return as_index(self.batch_shape) if self.batch_shape.is_fully_defined() else self.shape_tensor()[:-2]

    def tensor_rank_tensor(self, name: str = "tensor_rank_tensor") -> Tensor:
        return raw.Size(self.shape_tensor()) if self.tensor_rank is None else as_index(self.tensor_rank)

    def range_dimension_tensor(self, name: str = "range_dimension_tensor") -> Tensor:
        return as_index(self._length(-2))

    def domain_dimension_tensor(self, name: str = "domain_dimension_tensor") -> Tensor:
        return as_index(self._length(-1))

    def _length(self, axis: int) -> Any:
        """The number of rows for -2, or of columns for -1: an int where it is known, else a tensor."""
        known = self.shape.length(axis)
        return self.shape_tensor()[axis] if known is None else known

    def _require_square(self, what: str) -> None:
        if self.is_square is False:
            raise not_implemented(f"{self.name} is not square, and so has no {what}")

    def _check_input_dtype(self, arg: Any) -> None:
        if arg.dtype != self.dtype:
            raise invalid(
                f"{self.name} is of type {self.dtype}, but its argument is {arg.dtype}", also=TypeError
            )

    def _checked(self, x: Any, axis: int, own_axis: int) -> Any:
        """The argument, whose axis must be as long as this one of the operator's."""
        x = x if isinstance(x, LinearOperator) else convert_to_tensor(x)
        self._check_input_dtype(x)
        x.shape.with_rank_at_least(1 if axis == -1 else 2)
        if (
            self.shape.lengths
            and x.shape.lengths
            and not shapes.compatible((self.shape.length(own_axis),), (x.shape.length(axis),))
        ):
            raise invalid(
                f"{self.name} has shape {self.shape}, which does not suit an argument of shape {x.shape}"
            )
        return x

    @abc.abstractmethod
    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor: ...

    def matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "matmul") -> Any:
        """The product with matrices, or with another operator, which gives an operator."""
        x = self._checked(x, -1 if adjoint_arg else -2, -2 if adjoint else -1)
        if not isinstance(x, LinearOperator):
            return self._matmul(x, adjoint=adjoint, adjoint_arg=adjoint_arg)
        left = self.adjoint() if adjoint else self
        return left._linop_matmul(left, x.adjoint() if adjoint_arg else x)

    def __matmul__(self, other: Any) -> Any:
        return self.matmul(other)

    def _linop_matmul(
        self, left_operator: "LinearOperator", right_operator: "LinearOperator"
    ) -> "LinearOperator":
        return right_operator._multiplied_by(left_operator)

    def _multiplied_by(self, left: "LinearOperator") -> "LinearOperator":
        """The product, where the left operator knows no better form for it."""
        return algebra.get().LinearOperatorComposition([left, self])

    def _matvec(self, x: Tensor, adjoint: bool = False) -> Tensor:
        return self.matmul(x[..., None], adjoint=adjoint)[..., 0]

    def matvec(self, x: Any, adjoint: bool = False, name: str = "matvec") -> Any:
        return self._matvec(self._checked(x, -1, -2 if adjoint else -1), adjoint=adjoint)

    def _can_use_cholesky(self) -> bool:
        return bool(self.is_self_adjoint and self.is_positive_definite)

    def _dense_solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        rhs = adjoint_of(rhs) if adjoint_arg else rhs
        if self._can_use_cholesky():
            return solving.cholesky_solve(solving.cholesky(self.to_dense()), rhs)
        return dense_solve(self.to_dense(), rhs, adjoint)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._dense_solve(rhs, adjoint, adjoint_arg)

    def solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "solve") -> Any:
        """The product of its inverse with matrices, or with another operator, which gives an operator."""
        self._require_square("exact solutions")
        if self.is_non_singular is False:
            raise not_implemented(f"{self.name} is singular, and so has no exact solutions")
        rhs = self._checked(rhs, -1 if adjoint_arg else -2, -1 if adjoint else -2)
        if not isinstance(rhs, LinearOperator):
            return self._solve(rhs, adjoint=adjoint, adjoint_arg=adjoint_arg)
        left = self.adjoint() if adjoint else self
        return left._linop_solve(left, rhs.adjoint() if adjoint_arg else rhs)

    def _linop_solve(
        self, left_operator: "LinearOperator", right_operator: "LinearOperator"
    ) -> "LinearOperator":
        return left_operator.inverse().matmul(right_operator)

    def _solvevec(self, rhs: Tensor, adjoint: bool = False) -> Tensor:
        return self.solve(rhs[..., None], adjoint=adjoint)[..., 0]

    def solvevec(self, rhs: Any, adjoint: bool = False, name: str = "solve") -> Any:
        return self._solvevec(self._checked(rhs, -1, -1 if adjoint else -2), adjoint=adjoint)

    def _linop_adjoint(self) -> "LinearOperator":
        return algebra.get().LinearOperatorAdjoint(self)

    def adjoint(self, name: str = "adjoint") -> "LinearOperator":
        return self if self.is_self_adjoint else self._linop_adjoint()

    @property
    def H(self) -> "LinearOperator":
        return self.adjoint()

    def _linop_inverse(self) -> "LinearOperator":
        return algebra.get().LinearOperatorInversion(self)

    def inverse(self, name: str = "inverse") -> "LinearOperator":
        if self.is_square is False or self.is_non_singular is False:
            raise invalid(f"{self.name} is singular or not square, and so has no inverse")
        return self._linop_inverse()

    def _linop_cholesky(self) -> "LinearOperator":
        return algebra.get().cholesky_factor(self)

    def cholesky(self, name: str = "cholesky") -> "LinearOperator":
        if not self._can_use_cholesky():
            raise invalid(
                f"{self.name} needs the hints is_self_adjoint and is_positive_definite for a Cholesky factor"
            )
        return self._linop_cholesky()

    def _determinant(self) -> Tensor:
        return (
            raw.Exp(self.log_abs_determinant()) if self._can_use_cholesky() else solving.det(self.to_dense())
        )

    def determinant(self, name: str = "det") -> Tensor:
        self._require_square("determinant")
        return self._determinant()

    def _log_abs_determinant(self) -> Tensor:
        if self._can_use_cholesky():
            return converted(solving.logdet(self.to_dense()), self.dtype)
        return solving.slogdet(self.to_dense())[1]

    def log_abs_determinant(self, name: str = "log_abs_det") -> Tensor:
        self._require_square("determinant")
        return self._log_abs_determinant()

    def _to_dense(self) -> Tensor:
        return self.matmul(with_batch(eye(self._length(-1), dtype=self.dtype), self.batch_shape_tensor(), 2))

    def to_dense(self, name: str = "to_dense") -> Tensor:
        return self._to_dense()

    def _diag_part(self) -> Tensor:
        return diag_part(self.to_dense())

    def diag_part(self, name: str = "diag_part") -> Tensor:
        return self._diag_part()

    def _trace(self) -> Tensor:
        return reduce_sum(self.diag_part(), -1)

    def trace(self, name: str = "trace") -> Tensor:
        return self._trace()

    def _add_to_tensor(self, x: Tensor) -> Tensor:
        return self.to_dense() + x

    def add_to_tensor(self, x: Any, name: str = "add_to_tensor") -> Tensor:
        self._check_input_dtype(x := as_tensor(x))
        return self._add_to_tensor(x)

    def _eigvals(self) -> Tensor:
        return solving.eigvalsh(self.to_dense())

    def eigvals(self, name: str = "eigvals") -> Tensor:
        """Of a self-adjoint operator, in no certain order."""
        if not self.is_self_adjoint:
            raise not_implemented(f"{self.name} needs the hint is_self_adjoint for eigenvalues")
        return self._eigvals()

    def _cond(self) -> Tensor:
        sizes = (
            abs(self._eigvals()) if self.is_self_adjoint else solving.svd(self.to_dense(), compute_uv=False)
        )
        return reduce_max(sizes, -1) / reduce_min(sizes, -1)

    def cond(self, name: str = "cond") -> Tensor:
        """The ratio of the greatest singular value to the least."""
        return self._cond()

    def _assert_non_singular(self) -> Any:
        if self._can_use_cholesky():
            return self.assert_positive_definite()
        longest = raw.Maximum(raw.Maximum(self._length(-1), self._length(-2)), 100)
        error = converted(longest, self.dtype.real_dtype) * np.finfo(self.dtype.numpy).eps
        return assert_less(self.cond(), 1 / error, f"{self.name} is singular, up to rounding.")

    def assert_non_singular(self, name: str = "assert_non_singular") -> Any:
        return self._assert_non_singular()

    def _assert_positive_definite(self) -> Any:
        """That is, `adjoint(x) @ A @ x` has a positive real part for every x but zero."""
        matrix = self.to_dense()
        pivots = diag_part(solving.cholesky(matrix + adjoint_of(matrix)))
        return assert_positive(real(pivots), f"{self.name} is not positive definite.")

    def assert_positive_definite(self, name: str = "assert_positive_definite") -> Any:
        return self._assert_positive_definite()

    def _assert_self_adjoint(self) -> Any:
        return assert_equal(
            matrix := self.to_dense(), adjoint_of(matrix), f"{self.name} is not self-adjoint."
        )

    def assert_self_adjoint(self, name: str = "assert_self_adjoint") -> Any:
        return self._assert_self_adjoint()

    @property
    def _experimental_parameter_ndims_to_matrix_ndims(self) -> Mapping[str, int]:
        """For each parameter with a batch, how many of its last axes are not the batch's."""
        return {}

    @property
    def _composite_tensor_fields(self) -> tuple[str, ...]:
        """The parameters that hold tensors or operators."""
        return ()

    @property
    def _type_spec(self) -> LinearOperatorSpec:
        return LinearOperatorSpec.from_operator(self)

    def __getitem__(self, slices: Any) -> "LinearOperator":
        """Part of the batch."""
        return self._sliced(self.batch_shape_tensor(), slices if isinstance(slices, tuple) else (slices,))

    def _sliced(self, batch: Tensor, slices: tuple[Any, ...]) -> "LinearOperator":
        def part_of(x: Any, inner: int) -> Any:
            if isinstance(x, LinearOperator):
                return x._sliced(batch, slices)
            if isinstance(x, list | tuple) and all(
                isinstance(y, list | tuple | Operand | LinearOperator) for y in x
            ):
                return [part_of(y, inner) for y in x]
            rest = () if any(entry is ... for entry in slices) else (...,)
            return with_batch(as_tensor(x), batch, inner)[(*slices, *rest, *[slice(None)] * inner)]

        given, ranks = self.parameters, self._experimental_parameter_ndims_to_matrix_ndims
        if not ranks:
            raise not_implemented(f"{self.name} does not say which of its parameters have a batch")
        sliced = {
            name: part_of(given[name], inner) for name, inner in ranks.items() if given[name] is not None
        }
        return self._replaced(**sliced)

    def _replaced(self, **arguments: Any) -> "LinearOperator":
        return type(self)(**self.parameters | arguments)
