"""`tr.SparseTensor`. What works on one is in `sparse`, which is imported when it is needed."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from tailrace.core import dtypes, nest
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import DType
from tailrace.core.scope import current
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Operand, Tensor, stands_for_tensor

_KEEPING_ZEROS = frozenset({"Abs", "Erf", "Erfinv", "Neg", "Sign", "Sqrt", "Square", "Tanh"})


def _converts_itself(value: Any) -> bool:
    return stands_for_tensor(value) and not isinstance(value, Operand)


def component(value: Any, dtype: DType | None = None) -> Any:
    """Lists and arrays are converted only when they are read, since a signature may want another dtype."""
    if isinstance(value, range):
        value = list(value)
    if isinstance(value, list | tuple | np.ndarray):
        return convert_to_tensor(value, None if hasattr(value, "dtype") else dtype)
    if _converts_itself(value):
        return convert_to_tensor(value)
    return value


class Conversions(dict[Any, Any]):
    """A part as a tensor, by graph. Every read must give the same one, since that is what a tape watches."""

    def of(self, part: Any) -> Any:
        if isinstance(part, Tensor):
            return part
        here = graph = current().graph
        while graph not in self and graph is not None and graph.building_function:
            graph = graph.outer.graph
        return self[graph] if graph in self else self.setdefault(here, component(part))

    def __reduce__(self) -> tuple[Any, ...]:
        return Conversions, ()


def positions(indices: Any, dense_shape: Any) -> tuple[Any, Any]:
    indices, dense_shape = (
        convert_to_tensor(part, dtypes.int64)
        if isinstance(part, list | tuple | np.ndarray | TensorShape) or _converts_itself(part)
        else part
        for part in (indices, dense_shape)
    )
    if isinstance(indices, Tensor) and indices.dims == (0,):
        indices = raw.Reshape(indices, [0, len(dense_shape)])
    return indices, dense_shape


class _Parts(NamedTuple):
    indices: Any
    values: Any
    dense_shape: Any


class SparseTensor(_Parts, nest.Composite):
    """Zeros, but for these values at these indices. As a tuple, it has its parts as they were given."""

    __array_priority__ = 100
    __hash__ = object.__hash__  # So that it can be a key of a session's feeds.

    @cached_property
    def _values(self) -> Conversions:
        return Conversions()

    @property
    def indices(self) -> Any:
        return positions(self[0], self[2])[0]

    @property
    def values(self) -> Any:
        return self._values.of(self[1])

    @property
    def dense_shape(self) -> Any:
        return positions(None, self[2])[1]

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def shape(self) -> TensorShape:
        return TensorShape(convert_to_tensor(self.dense_shape).static.entries())

    def get_shape(self) -> TensorShape:
        return self.shape

    def with_values(self, new_values: Any) -> Self:
        return self._replace(values=new_values)

    def _scaled(self, op: Callable[..., Tensor], dense: Any) -> Self:
        return self.with_values(op(self.indices, self.values, self.dense_shape, dense))

    def __mul__(self, dense: Any) -> Self:
        return self._scaled(raw.SparseDenseCwiseMul, dense)

    __rmul__ = __mul__

    def __truediv__(self, dense: Any) -> Self:
        if not self.dtype.is_integer:
            return self._scaled(raw.SparseDenseCwiseDiv, dense)
        wide = dtypes.float32 if self.dtype.size <= 2 else dtypes.float64
        return self.with_values(raw.Cast(self.values, DstT=wide)) / raw.Cast(dense, DstT=wide)

    def __add__(self, other: Any) -> Any:
        raise TypeError("a SparseTensor has no +; use sparse.add")

    def apply_op(self, op_name: str, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        if op_name not in _KEEPING_ZEROS:
            return NotImplemented
        return self.with_values(getattr(raw, op_name)(self.values, **attrs))

    def __tf_flatten__(self) -> tuple[None, tuple[Any, ...]]:
        return None, (self.indices, self.values, self.dense_shape)

    @classmethod
    def __tf_unflatten__(cls, _: None, components: tuple[Any, ...]) -> Self:
        return cls(*components)
