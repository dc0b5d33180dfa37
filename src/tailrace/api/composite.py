"""Sparse and ragged tensors, as the values that signatures and functions take and give."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from tailrace.api.tensor_spec import TensorSpec
from tailrace.core import dtypes, nest, shapes
from tailrace.core.convert import to_array
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Operand, Tensor, constant


def _component(value: Any, dtype: DType | None = None) -> Any:
    """Lists and arrays are converted only when needed, since a signature may want another dtype."""
    if isinstance(value, list | tuple | range | np.ndarray):
        return constant(value, None if hasattr(value, "dtype") else dtype)
    return value


class _SparseParts(NamedTuple):
    indices: Any
    values: Any
    dense_shape: Any


class SparseTensor(_SparseParts, nest.Composite):
    __slots__ = ()

    def __tf_flatten__(self) -> tuple[None, tuple[Any, ...]]:
        indices, dense_shape = _sparse_positions(self)
        return None, (_component(indices), _component(self.values), _component(dense_shape))

    @classmethod
    def __tf_unflatten__(cls, _: None, components: tuple[Any, ...]) -> Self:
        return cls(*components)


def _sparse_positions(value: Any) -> tuple[Any, Any]:
    """Its indices and its dense shape."""
    indices, dense_shape = (
        to_array(part, dtypes.int64) if isinstance(part, list | tuple | np.ndarray) else part
        for part in (value.indices, value.dense_shape)
    )
    if isinstance(indices, np.ndarray) and not indices.size:
        indices = indices.reshape(0, len(dense_shape))
    return indices, dense_shape


class RaggedTensor(nest.Composite):
    """Rows of different lengths: all the values, and where each row starts at each level, outermost first."""

    def __init__(self, flat_values: Any, nested_row_splits: Sequence[Any]) -> None:
        self.flat_values, self.nested_row_splits = flat_values, tuple(nested_row_splits)

    @classmethod
    def from_row_splits(cls, values: Any, row_splits: Any) -> "RaggedTensor":
        if isinstance(values, RaggedTensor):
            return cls(values.flat_values, (row_splits, *values.nested_row_splits))
        return cls(values, (row_splits,))

    @property
    def row_splits(self) -> Any:
        return self.nested_row_splits[0]

    @property
    def values(self) -> Any:
        inner = self.nested_row_splits[1:]
        return RaggedTensor(self.flat_values, inner) if inner else self.flat_values

    def to_list(self) -> list[Any]:
        flat = self.flat_values
        rows = flat if isinstance(flat, list) else np.asarray(flat).tolist()
        for splits in reversed(self.nested_row_splits):
            rows = [rows[start:stop] for start, stop in pairwise(np.asarray(splits).tolist())]
        return rows

    def __tf_flatten__(self) -> tuple[None, tuple[Any, ...]]:
        splits = (_component(x, dtypes.int64) for x in self.nested_row_splits)
        return None, (_component(self.flat_values), *splits)

    @classmethod
    def __tf_unflatten__(cls, _: None, components: tuple[Any, ...]) -> Self:
        return cls(components[0], components[1:])

    def __repr__(self) -> str:
        try:
            return f"<tr.RaggedTensor {self.to_list()}>"
        except TypeError:  # Its parts have no values yet.
            return f"tr.RaggedTensor({self.flat_values!r}, {self.nested_row_splits!r})"


@dataclass(frozen=True, eq=False)
class CompositeSpec:
    """A value made of several tensors of the graph. Used as it is, it takes and gives a tuple of them."""

    shape: TensorShape
    dtype: DType
    components: tuple[TensorSpec, ...] = field(repr=False)
    kind = "composite"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CompositeSpec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[Any, ...]:
        return self.kind, self.shape.dims, *(part.dtype for part in self.components)

    def split(self, value: Any) -> Sequence[Any]:
        if not isinstance(value, tuple) or len(value) != len(self.components):
            raise InvalidArgumentError(f"expected a tuple of its {len(self.components)} components")
        return value

    def join(self, parts: Sequence[Any]) -> Any:
        return tuple(parts)

    def parts_of(self, result: Any) -> Sequence[Tensor]:
        """The inverse of `join`."""
        return result

    @property
    def component_names(self) -> Sequence[str]:
        return [str(k) for k in range(len(self.components))]


class SparseTensorSpec(CompositeSpec):
    kind = "sparse"

    def __init__(
        self, shape: Any = None, dtype: Any = dtypes.float32, *, components: Sequence[TensorSpec] = ()
    ) -> None:
        shape, dtype = TensorShape(shape), dtypes.as_dtype(dtype)
        components = components or (
            TensorSpec([None, shape.rank], dtypes.int64),
            TensorSpec([None], dtype),
            TensorSpec([shape.rank], dtypes.int64),
        )
        super().__init__(shape, dtype, tuple(components))

    def split(self, value: Any) -> Sequence[Any]:
        fields = SparseTensor._fields
        if isinstance(value, dict) and set(value) == set(fields):
            value = SparseTensor(**value)
        if not all(hasattr(value, name) for name in fields):
            raise InvalidArgumentError(
                "expected a sparse tensor", fix="pass SparseTensor(indices, values, dense_shape)"
            )
        indices, dense_shape = _sparse_positions(value)
        return indices, value.values, dense_shape

    def join(self, parts: Sequence[Any]) -> SparseTensor:
        return SparseTensor(*parts)

    @property
    def component_names(self) -> Sequence[str]:
        return SparseTensor._fields


class RaggedTensorSpec(CompositeSpec):
    kind = "ragged"

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = dtypes.float32,
        ragged_rank: int | None = None,
        row_splits_dtype: Any = dtypes.int64,
        *,
        components: Sequence[TensorSpec] = (),
    ) -> None:
        shape, dtype = TensorShape(shape), dtypes.as_dtype(dtype)
        if not components:
            limit = shapes.MAX_RANK if shape.rank is None else shape.rank
            levels = (shape.rank or 0) - 1 if ragged_rank is None else ragged_rank
            if not 0 < levels < limit:
                raise InvalidArgumentError(
                    f"a tensor of shape {shapes.show(shape.dims)} cannot have ragged_rank={ragged_rank}",
                    fix="give a shape of rank 2 or more, and a ragged_rank from 1 to below that rank",
                ).also(ValueError)
            rows = shape.dims[0] if shape.dims else None
            components = (
                TensorSpec(shapes.concatenate((None,), shapes.subshape(shape.dims, levels + 1)), dtype),
                TensorSpec([None if rows is None else rows + 1], row_splits_dtype),
                *[TensorSpec([None], row_splits_dtype)] * (levels - 1),
            )
        super().__init__(shape, dtype, tuple(components))

    @property
    def ragged_rank(self) -> int:
        return len(self.components) - 1

    @property
    def row_splits_dtype(self) -> DType:
        return self.components[1].dtype

    def split(self, value: Any) -> Sequence[Any]:
        levels = self.ragged_rank
        if hasattr(value, "nested_row_splits"):
            if len(value.nested_row_splits) != levels:
                raise InvalidArgumentError(
                    f"expected {levels} ragged axes, not {len(value.nested_row_splits)}"
                )
            return value.flat_values, *value.nested_row_splits
        splits = []
        for _ in range(levels):
            if not _is_row(value) or not all(map(_is_row, value)):
                raise InvalidArgumentError(
                    "expected a ragged tensor", fix="pass nested lists or a RaggedTensor"
                )
            splits.append(list(accumulate(map(len, value), initial=0)))
            value = [item for row in value for item in row]
        inner = self.components[0].shape[1:]
        return value or np.empty([0, *(n or 0 for n in inner.dims or ())], self.dtype.numpy), *splits

    def join(self, parts: Sequence[Any]) -> RaggedTensor:
        return RaggedTensor(parts[0], parts[1:])

    def parts_of(self, result: RaggedTensor) -> Sequence[Tensor]:
        return result.flat_values, *result.nested_row_splits

    @property
    def component_names(self) -> Sequence[str]:
        return ["flat_values", *(f"row_splits_{k}" for k in range(len(self.components) - 1))]


def _is_row(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


Spec = TensorSpec | CompositeSpec


def components(spec: Spec) -> Sequence[TensorSpec]:
    return (spec,) if isinstance(spec, TensorSpec) else spec.components


def spec_of(value: Any) -> Any:
    """That of a sparse or ragged tensor, whose parts may themselves be specs. Anything else is as it is."""
    if not isinstance(value, SparseTensor | RaggedTensor):
        return value
    parts = value.__tf_flatten__()[1]
    if not all(isinstance(part, Operand | TensorSpec) for part in parts):
        raise InvalidArgumentError(f"the parts of a {type(value).__name__} must be tensors").also(TypeError)
    first, second, *rest = parts
    (length,) = shapes.with_rank((rest[0] if isinstance(value, SparseTensor) else second).shape.dims, 1)
    if isinstance(value, SparseTensor):
        return SparseTensorSpec(None if length is None else [None] * length, second.dtype)
    outer = (None if length is None else length - 1, *[None] * (len(parts) - 1))
    shape = shapes.concatenate(outer, shapes.subshape(first.shape.dims, 1))
    return RaggedTensorSpec(shape, first.dtype, len(parts) - 1, second.dtype)


def as_parts(value: Any) -> Any:
    """A composite's spec as a composite of its parts' specs. Anything else is as it is."""
    return value.join(value.components) if isinstance(value, CompositeSpec) else value
