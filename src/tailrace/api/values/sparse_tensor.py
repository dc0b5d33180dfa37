"""`tr.SparseTensor`. What works on one is in `sparse`, which is imported when it is needed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import dtypes, nest, shapes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import invalid
from tailrace.core.scope import current
from tailrace.core.shapes import Shape, TensorShape
from tailrace.core.tensor import Operand, Tensor, stands_for_tensor
from tailrace.graph.build.symbolic import run_in_session

_KEEPING_ZEROS = frozenset({"Abs", "Erf", "Erfinv", "Neg", "Sign", "Sqrt", "Square", "Tanh"})


def _converts_itself(value: Any) -> bool:
    """Another library's array or variable."""
    return not isinstance(value, Operand) and (hasattr(value, "__array__") or stands_for_tensor(value))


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


class SparseTensor(nest.Composite):
    """Zeros, but for these values at these indices. It unpacks into its parts as they were given."""

    __array_priority__ = 100
    PARTS = ("indices", "values", "dense_shape")

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        self._indices, self.given_values, self._dense_shape = indices, values, dense_shape
        self._values = Conversions()
        self._declared: Shape = (
            None  # What a signature or `set_shape` says of a dense shape that is not known.
        )

    @classmethod
    def from_value(cls, sparse_tensor_value: Any) -> Self:
        if not all(hasattr(sparse_tensor_value, name) for name in cls.PARTS):
            raise invalid(
                f"expected a sparse tensor, not a {type(sparse_tensor_value).__name__}", also=TypeError
            )
        return cls(*(getattr(sparse_tensor_value, name) for name in cls.PARTS))

    def __iter__(self) -> Iterator[Any]:
        return iter((self._indices, self.given_values, self._dense_shape))

    @property
    def indices(self) -> Any:
        return positions(self._indices, self._dense_shape)[0]

    @property
    def values(self) -> Any:
        return self._values.of(self.given_values)

    @property
    def dense_shape(self) -> Any:
        """In a function, it has constants for the declared lengths, so that ops' results know them too."""
        sizes = positions(None, self._dense_shape)[1]
        graph = current().graph  # In one that is not a function's, it must stay what a session is fed.
        if not self._declared or not isinstance(sizes, Tensor) or not (graph and graph.building_function):
            return sizes
        if (dims := self.shape.lengths or ()) == sizes.static.entries():
            return sizes
        return convert_to_tensor([sizes[k] if n is None else n for k, n in enumerate(dims)], dtypes.int64)

    @property
    def op(self) -> Any:
        return self.values.op

    @property
    def graph(self) -> Any:
        return self.indices.graph

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        return run_in_session(self, feed_dict, session)

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def shape(self) -> TensorShape:
        sizes = positions(None, self._dense_shape)[1]
        if isinstance(sizes, TensorSpec):
            known = shapes.unknown(shapes.size(sizes.shape.lengths))
        else:
            known = convert_to_tensor(sizes).static.entries()
        return TensorShape(known).merge_with(self._declared)

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        self._declared = self.shape.merge_with(shape).lengths

    def with_values(self, new_values: Any) -> Self:
        return self.__tf_unflatten__(self._declared, (self._indices, new_values, self._dense_shape))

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

    def __tf_flatten__(self) -> tuple[Shape, tuple[Any, ...]]:
        """Only a description keeps its declared shape, for branches and turns may differ in theirs."""
        dims = self.shape.lengths if isinstance(self._dense_shape, TensorSpec) else None
        return dims, (self.indices, self.values, self.dense_shape)

    @classmethod
    def __tf_unflatten__(cls, dims: Shape, components: tuple[Any, ...]) -> Self:
        rebuilt = cls(*components)
        rebuilt._declared = dims
        return rebuilt

    def __repr__(self) -> str:
        return f"SparseTensor({', '.join(f'{name}={getattr(self, name)!s}' for name in self.PARTS)})"
