"""The specs of sparse and ragged tensors and the like, as signatures and functions take and give them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from tailrace.api.values.ragged_tensor import RaggedTensor as RaggedTensor
from tailrace.api.values.sparse_tensor import SparseTensor as SparseTensor
from tailrace.api.values.sparse_tensor import positions
from tailrace.api.values.tensor_spec import TensorSpec, batched, unbatched
from tailrace.api.values.type_spec import Described, TypeSpec, register
from tailrace.core import dtypes, nest, shapes
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError, UnimplementedError, invalid
from tailrace.core.shapes import TensorShape
from tailrace.core.sparse_gradients import IndexedSlices
from tailrace.core.tensor import Operand, Tensor


@dataclass(frozen=True, eq=False, repr=False)
class CompositeSpec(TypeSpec):
    """A value made of several tensors of the graph. Used as it is, it takes and gives a tuple of them."""

    shape: TensorShape
    dtype: DType
    components: tuple[TensorSpec, ...]
    kind = "composite"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CompositeSpec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[Any, ...]:
        return self.kind, self.shape.lengths, *(part.dtype for part in self.components)

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.components

    @classmethod
    def from_value(cls, value: Any) -> Any:
        return spec_of(value)

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        return super().is_compatible_with(spec_of(spec_or_value))

    @property
    def _component_specs(self) -> list[TensorSpec]:
        return list(self.components)

    def _to_components(self, value: Any) -> list[Any]:
        return [x for x in nest.flatten(value)[0] if x is not None]

    def _from_components(self, components: Any) -> Any:
        return self.join(components)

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


@register("tf.SparseTensorSpec")
class SparseTensorSpec(CompositeSpec):
    kind = "sparse"
    value_type = SparseTensor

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

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype

    def _batch(self, batch_size: int | None) -> "SparseTensorSpec":
        return SparseTensorSpec(batched(self.shape, batch_size), self.dtype)

    def _unbatch(self) -> "SparseTensorSpec":
        return SparseTensorSpec(unbatched(self.shape), self.dtype)

    def split(self, value: Any) -> Sequence[Any]:
        fields = SparseTensor.PARTS
        if isinstance(value, dict) and set(value) == set(fields):
            value = SparseTensor(**value)
        if not all(hasattr(value, name) for name in fields):
            raise InvalidArgumentError(
                "expected a sparse tensor", fix="pass SparseTensor(indices, values, dense_shape)"
            )
        indices, dense_shape = positions(value.indices, value.dense_shape)
        return indices, value.given_values if isinstance(value, SparseTensor) else value.values, dense_shape

    def join(self, parts: Sequence[Any]) -> SparseTensor:
        joined = SparseTensor(*parts)
        joined.set_shape(self.shape)
        return joined

    @property
    def component_names(self) -> Sequence[str]:
        return SparseTensor.PARTS


@register("tf.RaggedTensorSpec")
class RaggedTensorSpec(CompositeSpec):
    kind = "ragged"
    value_type = RaggedTensor

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = dtypes.float32,
        ragged_rank: int | None = None,
        row_splits_dtype: Any = dtypes.int64,
        flat_values_spec: TensorSpec | None = None,
        *,
        components: Sequence[TensorSpec] = (),
    ) -> None:
        if flat_values_spec is not None:
            raise UnimplementedError("flat_values_spec is not supported", fix="give the whole shape")
        self._splits_dtype = components[1].dtype if components[1:] else dtypes.as_dtype(row_splits_dtype)
        shape, dtype = TensorShape(shape), dtypes.as_dtype(dtype)
        if not components:
            limit = shapes.MAX_RANK if shape.rank is None else shape.rank
            levels = (shape.rank or 0) - 1 if ragged_rank is None else ragged_rank
            if not 0 <= levels < limit:
                raise invalid(
                    f"a tensor of shape {shapes.show(shape.lengths)} cannot have ragged_rank={ragged_rank}",
                    fix="give a shape of known rank, and a ragged_rank below that rank",
                )
            rows = shape.lengths[0] if shape.lengths else None
            components = (
                TensorSpec(shapes.concatenate((None,), shapes.subshape(shape.lengths, levels + 1)), dtype),
                TensorSpec([None if rows is None else rows + 1], row_splits_dtype),
                *[TensorSpec([None], row_splits_dtype)] * (levels - 1),
            )[: levels + 1]
        super().__init__(shape, dtype, tuple(components))

    @property
    def ragged_rank(self) -> int:
        return len(self.components) - 1

    @property
    def row_splits_dtype(self) -> DType:
        return self._splits_dtype

    flat_values_spec = None

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.ragged_rank, self.row_splits_dtype

    def _batch(self, batch_size: int | None) -> "RaggedTensorSpec":
        shape = batched(self.shape, batch_size)
        return RaggedTensorSpec(shape, self.dtype, self.ragged_rank + 1, self.row_splits_dtype)

    def _unbatch(self) -> "RaggedTensorSpec":
        return RaggedTensorSpec(
            unbatched(self.shape), self.dtype, self.ragged_rank - 1, self.row_splits_dtype
        )

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        """With no ragged axes, it describes a dense tensor."""
        if not self.ragged_rank and isinstance(spec_or_value, TensorSpec | Tensor):
            return TensorSpec(self.shape, self.dtype).is_compatible_with(spec_or_value)
        return super().is_compatible_with(spec_or_value)

    def split(self, value: Any) -> Sequence[Any]:
        levels = self.ragged_rank
        if hasattr(value, "nested_row_splits"):
            if len(value.nested_row_splits) != levels:
                raise InvalidArgumentError(
                    f"expected {levels} ragged axes, not {len(value.nested_row_splits)}"
                )
            if not isinstance(value, RaggedTensor):
                return value.flat_values, *value.nested_row_splits
            return value.given_values, *value.given_splits
        splits = []
        for _ in range(levels):
            if not _is_row(value) or not all(map(_is_row, value)):
                raise InvalidArgumentError(
                    "expected a ragged tensor", fix="pass nested lists or a RaggedTensor"
                )
            splits.append(list(accumulate(map(len, value), initial=0)))
            value = [item for row in value for item in row]
        inner = self.components[0].shape[1:]
        return value or np.empty([0, *(n or 0 for n in inner.lengths or ())], self.dtype.numpy), *splits

    def join(self, parts: Sequence[Any]) -> Any:
        widths = (self.shape.lengths or ())[1 : len(parts)]
        for width, splits in zip(widths, parts[1:], strict=False):
            if width is not None and type(splits) is Tensor and (np.diff(splits) != width).any():
                raise InvalidArgumentError(
                    f"every row must have length {width}, as in the shape {self.shape}"
                )
        return RaggedTensor(parts[0], parts[1:], widths) if self.ragged_rank else parts[0]

    def parts_of(self, result: RaggedTensor) -> Sequence[Tensor]:
        return result.flat_values, *result.nested_row_splits

    @property
    def component_names(self) -> Sequence[str]:
        return ["flat_values", *(f"row_splits_{k}" for k in range(len(self.components) - 1))]


class IndexedSlicesSpec(CompositeSpec):
    kind = "slices"
    value_type = IndexedSlices

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = dtypes.float32,
        indices_dtype: Any = dtypes.int64,
        dense_shape_dtype: Any = None,
        indices_shape: Any = None,
    ) -> None:
        shape, count = TensorShape(shape), TensorShape(indices_shape).with_rank(1)
        parts = [TensorSpec(count.concatenate(shape[1:]), dtype), TensorSpec(count, indices_dtype)]
        parts += [] if dense_shape_dtype is None else [TensorSpec([shape.rank], dense_shape_dtype)]
        super().__init__(shape, parts[0].dtype, tuple(parts))

    def _serialize(self) -> tuple[Any, ...]:
        _, indices, *whole = self.components
        return self.shape, self.dtype, indices.dtype, whole[0].dtype if whole else None, indices.shape

    def split(self, value: Any) -> Sequence[Any]:
        if not isinstance(value, IndexedSlices) or len(parts := self.parts_of(value)) != len(self.components):
            raise InvalidArgumentError(f"expected IndexedSlices that fit {self!r}")
        return parts

    def join(self, parts: Sequence[Any]) -> IndexedSlices:
        return IndexedSlices.__tf_unflatten__(None, (*parts, None)[:3])

    def parts_of(self, result: IndexedSlices) -> Sequence[Tensor]:
        return self._to_components(result)


def _is_row(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


Spec = TensorSpec | CompositeSpec


def components(spec: Spec) -> Sequence[TensorSpec]:
    return (spec,) if isinstance(spec, TensorSpec) else spec.components


def spec_of(value: Any) -> Any:
    """That of a composite, whose parts may themselves be specs. Anything else is as it is."""
    if not isinstance(value, nest.Composite):
        return value
    if isinstance(value, IndexedSlices):
        whole, indices = value.dense_shape, value.indices
        shape = batched(value.values.shape[1:], None)
        return IndexedSlicesSpec(
            shape, value.dtype, indices.dtype, None if whole is None else whole.dtype, indices.shape
        )
    if not isinstance(value, SparseTensor | RaggedTensor):
        return getattr(value, "_type_spec", value)
    parts = value.__tf_flatten__()[1]
    if not all(isinstance(part, Operand | TensorSpec) for part in parts):
        raise invalid(f"the parts of a {type(value).__name__} must be tensors", also=TypeError)
    first, second, *_ = parts
    if isinstance(value, SparseTensor):
        return SparseTensorSpec(value.shape, second.dtype)
    return RaggedTensorSpec(value.shape, first.dtype, len(parts) - 1, second.dtype)


for _kind in (SparseTensor, RaggedTensor, IndexedSlices):
    _kind._type_spec = property(spec_of)


def as_parts(value: Any) -> Any:
    """A composite's spec as a composite of its parts' specs. Anything else is as it is."""
    if isinstance(value, CompositeSpec):
        return value.join(value.components)
    if not isinstance(value, TypeSpec) or isinstance(value, TensorSpec):
        return value
    return Described(value, nest.map_leaves(as_parts, value._component_specs, expand_composites=False))
