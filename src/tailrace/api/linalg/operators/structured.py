"""What tailrace's own operators share: they are made of parts, which give them a dtype and a batch shape."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, ClassVar

from tailrace.api.linalg.matrices import adjoint as adjoint_of
from tailrace.api.linalg.operators.base import HINTS, Hint, LinearOperator, implied, with_batch
from tailrace.api.wrapping import as_index, as_tensor, as_value_error, static_value
from tailrace.core import dtypes, nest, shapes
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Operand, Tensor
from tailrace.ops.common.gradients import shape_of


def part(name: str) -> Any:
    """A property for one of the constructor's arguments."""
    return property(lambda self: self._parameters[name])


def held(value: Any) -> Any:
    """As a tensor. A variable stays one, so that the operator follows it and tapes see each read."""
    return value if value is None or isinstance(value, Operand) else as_tensor(value)


def operator_list(operators: Iterable[Any]) -> list[LinearOperator]:
    listed = list(operators)
    if not listed:
        raise invalid("the list of operators is empty")
    if not all(isinstance(x, LinearOperator) for x in listed):
        raise invalid(f"expected a list of LinearOperators, but got {listed}", also=TypeError)
    return listed


def shared_hints(operators: Sequence[LinearOperator], *names: str) -> dict[str, Any]:
    """Those of these hints that all the operators give."""
    return {name: True for name in names if all(getattr(x, name) for x in operators)}


def log_abs(x: Tensor) -> Tensor:
    return converted(raw.Log(abs(x)), x.dtype)


class Structured(LinearOperator):
    """A subclass names its parts, gives its `_sizes`, and defines `_apply` and perhaps `_apply_inverse`."""

    # The arguments that hold tensors or operators, each with the number of its axes after the batch.
    _PARTS: ClassVar[Mapping[str, int]]
    _IS_INEXACT = True

    def _define(self, arguments: Mapping[str, Any], dtype: Any = None, **facts: Hint) -> None:
        """`arguments` are the constructor's locals. `facts` are the hints that the structure implies."""
        parameters = {name: x for name, x in arguments.items() if name not in ("self", "__class__")}
        self._parameters = parameters
        parts = self._each_part()
        if dtype is None:
            dtype = parts[0][0].dtype
            if any(x.dtype != dtype for x, _ in parts):
                raise invalid(
                    f"an operator's parts must have one dtype, not {[x.dtype for x, _ in parts]}",
                    also=TypeError,
                )
        if self._IS_INEXACT and not ((dtype := dtypes.as_dtype(dtype)).is_floating or dtype.is_complex):
            raise invalid(f"an operator holds floats or complex numbers, not {dtype}", also=TypeError)
        hints = {name: implied(parameters[name], facts.get(name), name) for name in HINTS}
        super().__init__(dtype, **hints, name=parameters["name"], parameters=parameters)
        batches = [
            shapes.subshape(x.shape.with_rank_at_least(inner).lengths, 0, -inner or None)
            for x, inner in parts
        ]
        with as_value_error(self.name):
            batch = reduce(shapes.broadcast, batches, self._own_batch())
        self._dims = shapes.concatenate(batch, tuple(map(static_value, self._sizes())))
        self._is_square = self.is_square

    def _each_part(self) -> list[tuple[Any, int]]:
        given = self.parameters
        return [
            (x, 2 if isinstance(x, LinearOperator) else inner)
            for name, inner in self._experimental_parameter_ndims_to_matrix_ndims.items()
            for x in nest.flatten(given[name], False)[0]
            if x is not None
        ]

    @abc.abstractmethod
    def _sizes(self) -> tuple[Any, Any]:
        """The numbers of rows and columns: ints where they are known, else tensors."""

    def _own_batch(self) -> shapes.Shape:
        return ()

    def _shape(self) -> TensorShape:
        return TensorShape(self._dims)

    def _batch_tensor(self) -> Tensor:
        batches = [
            x.batch_shape_tensor()
            if isinstance(x, LinearOperator)
            else shape_of(as_tensor(x))[: -inner or None]
            for x, inner in self._each_part()
        ]
        return reduce(raw.BroadcastArgs, batches)

    def _shape_tensor(self) -> Tensor:
        return raw.ConcatV2([self._batch_tensor(), converted(as_index(self._sizes()), dtypes.int32)], 0)

    def _batched(self, x: Tensor, inner: int) -> Tensor:
        return with_batch(x, self.batch_shape_tensor(), inner)

    def _filled(self, value: float, dtype: Any = None) -> Tensor:
        """The same number for each matrix."""
        return raw.Fill(self.batch_shape_tensor(), raw.Cast(value, DstT=dtype or self.dtype))

    @abc.abstractmethod
    def _apply(self, x: Tensor, adjoint: bool) -> Tensor: ...

    def _apply_inverse(self, x: Tensor, adjoint: bool) -> Tensor:
        return self._dense_solve(x, adjoint)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._apply(adjoint_of(x) if adjoint_arg else x, adjoint)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._apply_inverse(adjoint_of(rhs) if adjoint_arg else rhs, adjoint)

    @property
    def _experimental_parameter_ndims_to_matrix_ndims(self) -> Mapping[str, int]:
        return self._PARTS

    @property
    def _composite_tensor_fields(self) -> tuple[str, ...]:
        return tuple(self._PARTS)
