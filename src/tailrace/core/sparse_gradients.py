"""Gradients that are zero in all but a few rows, and stay so until an op needs them whole."""

from operator import attrgetter
from typing import Any, Self

from tailrace.core import shapes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import invalid
from tailrace.core.nest import Composite
from tailrace.core.shapes import Shape
from tailrace.core.tensor import Operand, Tensor


class SparseGradient(Operand):
    def added_to(self, dense: Tensor) -> Tensor:
        raise NotImplementedError

    def joined(self, other: Self) -> Self:
        """The sum, which is sparse too."""
        raise NotImplementedError


class IndexedSlices(SparseGradient, Composite):
    """Row `indices[k]` of a tensor of `dense_shape` is `values[k]`. Rows that are named twice add up."""

    __hash__ = object.__hash__  # So that it can be a key of a session's feeds.

    def __init__(self, values: Any, indices: Any, dense_shape: Any = None) -> None:
        self.values, self.indices = convert_to_tensor(values), convert_to_tensor(indices)
        self.dense_shape = None if dense_shape is None else convert_to_tensor(dense_shape)
        self.dtype = self.values.dtype

    @property
    def dims(self) -> Shape:
        known = None if self.dense_shape is None else self.dense_shape.static.entries()
        return known or shapes.concatenate((None,), shapes.subshape(self.values.dims, 1))

    name = property(attrgetter("values.name"))
    device = property(attrgetter("values.device"))
    op = property(attrgetter("values.op"))
    graph = property(attrgetter("values.graph"))

    def as_tensor(self) -> Tensor:
        if self.dense_shape is None:
            raise invalid("IndexedSlices without a dense_shape cannot be made dense")
        return raw.UnsortedSegmentSum(self.values, self.indices, self.dense_shape[0])

    def added_to(self, dense: Tensor) -> Tensor:
        return raw.TensorScatterAdd(dense, raw.ExpandDims(self.indices, -1), self.values)

    def joined(self, other: Self) -> Self:
        more = other.indices
        if more.dtype is not self.indices.dtype:
            more = raw.Cast(more, DstT=self.indices.dtype)
        values, indices = raw.ConcatV2([self.values, other.values], 0), raw.ConcatV2([self.indices, more], 0)
        return type(self)(values, indices, self.dense_shape)

    def __neg__(self) -> Self:  # type: ignore[override]
        return type(self)(-self.values, self.indices, self.dense_shape)

    def __tf_flatten__(self) -> tuple[None, tuple[Any, ...]]:
        return None, (self.values, self.indices, self.dense_shape)

    @classmethod
    def __tf_unflatten__(cls, _: None, components: tuple[Any, ...]) -> Self:
        rebuilt = object.__new__(cls)  # The components need not be tensors.
        rebuilt.values, rebuilt.indices, rebuilt.dense_shape = components
        rebuilt.dtype = getattr(rebuilt.values, "dtype", None)  # type: ignore[assignment]
        return rebuilt

    def __repr__(self) -> str:
        shape = "" if self.dense_shape is None else f", dense_shape={self.dense_shape!s}"
        return f"IndexedSlices(indices={self.indices!s}, values={self.values!s}{shape})"


def add_gradients(a: Operand, b: Operand) -> Operand:
    if isinstance(a, SparseGradient):
        return a.joined(b) if isinstance(b, type(a)) else a.added_to(b.as_tensor())
    if isinstance(b, SparseGradient):
        return b.added_to(a.as_tensor())
    return raw.AddV2(a, b) if a.dtype.size else raw.AddN([a, b])
