"""`tr.TensorArray`: a list of tensors that a traced loop can read and write."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from tailrace.api.values.composite import CompositeSpec
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.api.wrapping import as_index, as_value_error, refuse
from tailrace.core import dtypes, printing, shapes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import invalid
from tailrace.core.nest import Composite
from tailrace.core.scope import current
from tailrace.core.shapes import Shape, TensorShape
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import element_shape as shape_argument


@dataclass(frozen=True, slots=True)
class _Settings:
    dtype: DType
    dynamic_size: bool
    infer_shape: bool


def _position(value: Any) -> Tensor:
    index = as_index(value)
    return converted(index, dtypes.int32) if index.dtype.is_integer else index


class TensorArray(Composite):
    """Always go on with the array that `write`, `scatter`, `unstack` and `split` give.

    Elements can be read and written any number of times, whatever `clear_after_read` says. One that
    has not been written is zeros. A loop over an array of fixed size can be compiled.
    """

    def __init__(
        self,
        dtype: Any,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: Any = None,
        flow: Any = None,
        infer_shape: bool = True,
        element_shape: Any = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        """With `infer_shape`, all elements have one shape."""
        refuse(handle=handle)
        if (size is None) == (flow is None):
            raise invalid("a TensorArray needs either a size or a flow")
        self._settings = _Settings(dtypes.as_dtype(dtype), bool(dynamic_size), infer_shape)
        if flow is None:
            declared = shape_argument(TensorShape(element_shape).lengths)
            flow = raw.TensorListReserve(declared, _position(size), element_dtype=self.dtype, name=name)
        self.flow: Tensor = flow
        self._written: Shape = None  # What this code has learnt of the elements, beyond what the flow says.

    def __tf_flatten__(self) -> tuple[_Settings, tuple[Tensor]]:
        return self._settings, (self.flow,)

    @classmethod
    def __tf_unflatten__(cls, settings: _Settings, components: tuple[Any]) -> Self:
        array = object.__new__(cls)
        array._settings, (array.flow,), array._written = settings, components, None
        return array

    @property
    def _type_spec(self) -> "TensorArraySpec":
        shape = self.element_shape if isinstance(self.flow, Tensor) else self._written
        return TensorArraySpec(shape, self.dtype, self.dynamic_size, self._settings.infer_shape)

    @property
    def dtype(self) -> DType:
        return self._settings.dtype

    @property
    def dynamic_size(self) -> bool:
        return self._settings.dynamic_size

    @property
    def element_shape(self) -> TensorShape:
        content = self.flow.static.content
        return TensorShape(shapes.merge(self._written, content.shape if content else None))

    def _holding(self, flow: Tensor, written: Shape) -> Self:
        """As in TensorFlow, eager code changes the array itself."""
        if self._settings.infer_shape:
            with as_value_error("TensorArray"):
                written = shapes.merge(self._written, written, "the shapes of the elements")
        array = self.identity() if current().graph else self
        array.flow, array._written = flow, written if self._settings.infer_shape else None
        return array

    def _element_arguments(self) -> dict[str, Any]:
        return {"element_shape": shape_argument(self._written), "element_dtype": self.dtype}

    def identity(self) -> Self:
        array = self.__tf_unflatten__(self._settings, (self.flow,))
        array._written = self._written
        return array

    def size(self, name: str | None = None) -> Tensor:
        return raw.TensorListLength(self.flow, name=name)

    def read(self, index: Any, name: str | None = None) -> Tensor:
        return raw.TensorListGetItem(self.flow, _position(index), **self._element_arguments(), name=name)

    def gather(self, indices: Any, name: str | None = None) -> Tensor:
        return raw.TensorListGather(self.flow, _position(indices), **self._element_arguments(), name=name)

    def stack(self, name: str | None = None) -> Tensor:
        return self.stack_as(self.element_shape.lengths, name)

    def stack_as(self, row: Shape, name: str | None = None) -> Tensor:
        """For a caller that knows the elements' shape. Eagerly, what no element settles is 0."""
        if current().graph is None and not int(self.size()):
            row = tuple(length or 0 for length in row or ())
        return raw.TensorListStack(self.flow, shape_argument(row), element_dtype=self.dtype, name=name)

    def concat(self, name: str | None = None) -> Tensor:
        """Along the elements' first axis."""
        row = self.element_shape.lengths
        declared = shape_argument((None, *row[1:]) if row else None)
        no_lengths = convert_to_tensor([], dtypes.int64)
        return raw.TensorListConcatV2(self.flow, declared, no_lengths, element_dtype=self.dtype, name=name)[0]

    def write(self, index: Any, value: Any, name: str | None = None) -> Self:
        item = convert_to_tensor(value, self.dtype)
        flow = raw.TensorListSetItem(
            self.flow, _position(index), item, resize_if_index_out_of_bounds=self.dynamic_size, name=name
        )
        return self._holding(flow, item.dims)

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> Self:
        """Write the rows of the value at the indices."""
        rows, indices = convert_to_tensor(value, self.dtype), _position(indices)
        if not self.dynamic_size:
            raw.Assert(raw.All(indices < self.size(), 0), ["an index is outside the TensorArray:", indices])
        flow = raw.TensorListScatterIntoExistingList(self.flow, rows, indices, name=name)
        return self._holding(flow, shapes.subshape(rows.dims, 1))

    def unstack(self, value: Any, name: str | None = None) -> Self:
        """The rows of the value become the elements."""
        rows = convert_to_tensor(value, self.dtype)
        row = shapes.subshape(rows.dims, 1)
        declared = shape_argument(row if self._settings.infer_shape else None)
        return self._holding(raw.TensorListFromTensor(rows, declared, name=name), row)

    def split(self, value: Any, lengths: Any, name: str | None = None) -> Self:
        """Runs of rows of these lengths become the elements."""
        rows, lengths = convert_to_tensor(value, self.dtype), converted(as_index(lengths), dtypes.int64)
        part = shapes.concatenate((None,), shapes.subshape(rows.dims, 1))
        return self._holding(raw.TensorListSplit(rows, shape_argument(part), lengths, name=name), part)

    def close(self, name: str | None = None) -> None:
        """There is nothing to free but what Python frees."""

    def mark_used(self) -> None:
        """TensorFlow warns of an array that is dropped unless this is called. Nothing warns here."""

    def __repr__(self) -> str:
        return f"<{printing.prefix}.TensorArray dtype={self.dtype} element_shape={self.element_shape}>"


class TensorArraySpec(CompositeSpec):
    kind = "array"
    value_type = TensorArray

    def __init__(
        self,
        element_shape: Any = None,
        dtype: Any = dtypes.float32,
        dynamic_size: bool = False,
        infer_shape: bool = True,
    ) -> None:
        self._settings = _Settings(dtypes.as_dtype(dtype), bool(dynamic_size), infer_shape)
        super().__init__(TensorShape(element_shape), self._settings.dtype, (TensorSpec((), dtypes.variant),))

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self._settings.dynamic_size, self._settings.infer_shape

    def _key(self) -> tuple[Any, ...]:
        return self.shape.lengths, self._settings

    def split(self, value: Any) -> Sequence[Any]:
        if not isinstance(value, TensorArray) or value.dtype is not self.dtype:
            raise invalid(f"expected a TensorArray of {self.dtype}")
        return self.parts_of(value)

    def join(self, parts: Sequence[Any]) -> TensorArray:
        array = TensorArray.__tf_unflatten__(self._settings, (parts[0],))
        array._written = self.shape.lengths
        return array

    def parts_of(self, result: TensorArray) -> Sequence[Tensor]:
        return (result.flow,)
