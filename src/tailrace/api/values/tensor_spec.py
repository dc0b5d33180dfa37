"""The description of a tensor that a function takes or gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from tailrace.api.values.type_spec import TypeSpec, register
from tailrace.core import dtypes
from tailrace.core.dtypes import DType
from tailrace.core.errors import invalid
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Operand, Tensor


def batched(shape: TensorShape, batch_size: int | None) -> TensorShape:
    return TensorShape([batch_size]).concatenate(shape)


def unbatched(shape: TensorShape) -> TensorShape:
    if shape.rank == 0:
        raise invalid("a scalar has no batch axis")
    return shape[1:]


@dataclass(init=False, unsafe_hash=True)
@register("tf.TensorSpec")
class TensorSpec(TypeSpec):
    shape: TensorShape
    dtype: DType
    name: str | None

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> None:
        self.shape, self.dtype, self.name = TensorShape(shape), dtypes.as_dtype(dtype), name

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> Self:
        if not isinstance(tensor, Operand):
            raise invalid(f"expected a tensor, not a {type(tensor).__name__}")
        return cls(tensor.dims, tensor.dtype, name)

    @classmethod
    def from_spec(cls, spec: "TensorSpec", name: str | None = None) -> Self:
        return cls(spec.shape, spec.dtype, name or spec.name)

    @property
    def value_type(self) -> type[Tensor]:
        return Tensor

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.name

    @property
    def _component_specs(self) -> Self:
        return self

    def _to_components(self, value: Any) -> Any:
        return value

    def _from_components(self, components: Any) -> Any:
        return components

    def _batch(self, batch_size: int | None) -> "TensorSpec":
        return TensorSpec(batched(self.shape, batch_size), self.dtype)

    def _unbatch(self) -> "TensorSpec":
        return TensorSpec(unbatched(self.shape), self.dtype)

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        """Whether one tensor could fit both. Names do not count."""
        other = spec_or_tensor
        if not hasattr(other, "dtype") or not hasattr(other, "shape"):
            return False
        return self.dtype == other.dtype and self.shape.is_compatible_with(other.shape)

    def is_subtype_of(self, other: Any) -> bool:
        is_alike = isinstance(other, TensorSpec) and self.dtype is other.dtype
        return is_alike and other.name in (None, self.name) and self.shape.is_subtype_of(other.shape)

    def most_specific_common_supertype(self, others: Sequence[Any]) -> "TensorSpec | None":
        if not all(isinstance(x, TensorSpec) and x.dtype is self.dtype for x in others):
            return None
        shape = self.shape.most_specific_common_supertype([x.shape for x in others])
        return TensorSpec(shape, self.dtype, self.name if all(x.name == self.name for x in others) else None)

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype!r}, name={self.name!r})"
