"""TF1's TensorArray and Stack: mutable sequences that live for one call.

Most TensorArrays never get here, since preparing a graph turns them into tensor lists. These serve
the rest, above all those of gradients, which add up what is written twice.

Reads and writes cannot be differentiated here. TensorFlow does it through a second mutable array for
each backward pass, and an op's `grad` cannot tell one pass from the next. Lists have no such trouble.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from tailrace.core import shapes
from tailrace.core.attrs import ANY, Attr
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import (
    AbortedError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnimplementedError,
)
from tailrace.core.opdef import Effect, Kernel, OpRole, as_array
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import no_gradient
from tailrace.ops.common.numpy_extras import zeros
from tailrace.ops.common.shape_functions import scalar_shape

_Resource = TypeVar("_Resource")
_FLOW = np.zeros((), np.float32)
_UNKNOWN = Attr("shape", None)
_MAX_SIZE = 1 << 27


@dataclass
class _TensorArray:
    dtype: DType
    size: int
    element_shape: Shape
    grows: bool = False
    clears: bool = False
    identical_shapes: bool = False
    accumulates: bool = False
    closed: bool = False
    elements: dict[int, Array] = field(default_factory=dict)
    written: dict[int, tuple[int, ...]] = field(default_factory=dict)  # with the shape, which outlasts a read
    read_once: set[int] = field(default_factory=set)
    gradients: dict[str, "_TensorArray"] = field(default_factory=dict)

    def check(self, index: int, dtype: DType) -> None:
        if dtype is not self.dtype:
            raise InvalidArgumentError(f"the TensorArray holds {self.dtype}, but is used as {dtype}")
        if not 0 <= index < self.size:
            raise InvalidArgumentError(f"index {index} is outside a TensorArray of size {self.size}")

    def write(self, index: int, value: Array, dtype: DType) -> None:
        self.size = max(self.size, _checked_size(index + 1)) if self.grows else self.size
        self.check(index, dtype)
        merged = shapes.merge(
            self.element_shape, value.shape, "the shapes of the elements and of the new one"
        )
        self.element_shape = merged if self.identical_shapes else self.element_shape
        if index in self.read_once:
            raise InvalidArgumentError(f"element {index} cannot be written, because it has been read")
        if index in self.elements:
            if not self.accumulates:
                raise InvalidArgumentError(f"element {index} has been written already")
            shapes.merge(self.elements[index].shape, value.shape, "the shapes of gradients to be added")
            value = as_array(self.elements[index] + value)
        self.elements[index], self.written[index] = value, value.shape

    def read(self, index: int, dtype: DType) -> Array:
        self.check(index, dtype)
        if self.clears and index in self.read_once:
            raise InvalidArgumentError(
                f"element {index} was read before", fix="set clear_after_read to false"
            )
        self.read_once.add(index)
        if index in self.elements:
            return self.elements.pop(index) if self.clears else self.elements[index]
        shape = self.written.get(index, self.element_shape)
        if not shapes.is_known(shape):
            raise InvalidArgumentError(f"element {index} was never written, and its shape is not fully known")
        return zeros(shape, dtype.numpy)


@dataclass
class _Stack:
    dtype: DType
    capacity: int
    closed: bool = False
    elements: list[Array] = field(default_factory=list)


def _checked_size(size: int) -> int:
    if size > _MAX_SIZE:
        raise ResourceExhaustedError(f"a TensorArray of size {size} is over the limit of {_MAX_SIZE}")
    return size


def _open(handle: Array, kind: type[_Resource]) -> _Resource:
    resource: Any = handle.flat[0] if handle.size else None
    if not isinstance(resource, kind):
        raise InvalidArgumentError(f"the input is not the handle of a {kind.__name__[1:]}")
    if resource.closed:  # type: ignore[attr-defined]
        raise (AbortedError if kind is _Stack else InvalidArgumentError)(
            f"the {kind.__name__[1:]} has been closed"
        )
    return resource


def _empty(element: Shape, dtype: DType) -> Array:
    if not shapes.is_known(element):
        raise UnimplementedError(
            f"there are no elements, and their shape {shapes.show(element)} is not fully known"
        )
    return np.empty((0, *element), dtype.numpy)


class _Writes:
    effect = Effect.WRITES
    is_transient = True
    shape: Any = scalar_shape


class _Creates(_Writes):
    role = OpRole.STEP_RESOURCE
    grad = no_gradient

    @staticmethod
    def shape(*_: Static) -> Any:
        return None, ()


@op(
    "size: int32 -> handle: resource, flow: float32",
    dtype=ANY,
    element_shape=_UNKNOWN,
    dynamic_size=False,
    clear_after_read=True,
    identical_element_shapes=False,
    tensor_array_name="",
)
class TensorArrayV3(_Creates):
    @staticmethod
    def compute(
        size: Array,
        *,
        dtype: DType,
        element_shape: Shape,
        dynamic_size: bool,
        clear_after_read: bool,
        identical_element_shapes: bool,
    ) -> tuple[Array, Array]:
        count = operands.count(size, "size")
        options = dynamic_size, clear_after_read, identical_element_shapes
        return as_array(_TensorArray(dtype, _checked_size(count), element_shape, *options)), _FLOW


@op("handle: resource, flow_in: float32 -> grad_handle: resource, flow_out: float32", source=str)
class TensorArrayGradV3(_Creates):
    @staticmethod
    def compute(handle: Array, flow: Array, *, source: str) -> tuple[Array, Array]:
        array = _open(handle, _TensorArray)
        array.grows = False
        if source not in array.gradients:
            array.gradients[source] = _TensorArray(
                array.dtype,
                array.size,
                array.element_shape,
                accumulates=True,
                written=dict(array.written),
            )
        return as_array(array.gradients[source]), _FLOW


def _write_all(handle: Array, indices: Sequence[int], values: Sequence[Array], dtype: DType) -> Array:
    array = _open(handle, _TensorArray)
    shapes.merge_dim(len(indices), len(values), "the numbers of indices and of values")
    for index, value in zip(indices, values, strict=True):
        array.write(index, value, dtype)
    return _FLOW


@op("handle: resource, index: int32, value: T, flow_in: float32 -> flow_out: float32", T=ANY)
class TensorArrayWriteV3(_Writes):
    @staticmethod
    def kernel(T: DType) -> Kernel:
        return lambda handle, index, value, _: _write_all(
            handle, [operands.scalar(index, "index")], [value], T
        )


@op("handle: resource, indices: int32, value: T, flow_in: float32 -> flow_out: float32", T=ANY)
class TensorArrayScatterV3(_Writes):
    @staticmethod
    def compute(handle: Array, indices: Array, value: Array, _: Array, *, T: DType) -> Array:
        shapes.with_rank_at_least(value.shape, 1, "value")
        return _write_all(
            handle, operands.vector(indices, "indices"), [value[k, ...] for k in range(len(value))], T
        )


@op("handle: resource, value: T, lengths: int64, flow_in: float32 -> flow_out: float32", T=ANY)
class TensorArraySplitV3(_Writes):
    @staticmethod
    def compute(handle: Array, value: Array, lengths: Array, _: Array, *, T: DType) -> Array:
        array, counts = _open(handle, _TensorArray), operands.vector(lengths, "lengths")
        shapes.with_rank_at_least(value.shape, 1, "value")
        if min(counts, default=0) < 0 or sum(counts) != len(value):
            raise InvalidArgumentError(f"the lengths {list(counts)} do not divide {len(value)} rows")
        if not (array.grows and len(counts) > array.size):
            shapes.merge_dim(len(counts), array.size, "the number of lengths and the TensorArray's size")
        return _write_all(handle, range(len(counts)), np.split(value, np.cumsum(lengths))[:-1], T)


@op("handle: resource, index: int32, flow_in: float32 -> value: dtype", dtype=ANY)
class TensorArrayReadV3:
    effect = Effect.READS

    @staticmethod
    def shape(handle: Static, index: Static, flow: Static) -> Shape:
        shapes.with_rank(index.shape, 0, "index")
        return None

    @staticmethod
    def kernel(dtype: DType) -> Kernel:
        return lambda handle, index, _: _open(handle, _TensorArray).read(
            operands.scalar(index, "index"), dtype
        )


@op("handle: resource, indices: int32, flow_in: float32 -> value: dtype", dtype=ANY, element_shape=_UNKNOWN)
class TensorArrayGatherV3:
    effect = Effect.READS

    @staticmethod
    def shape(handle: Static, indices: Static, flow: Static, *, element_shape: Shape) -> Shape:
        return shapes.concatenate(shapes.with_rank(indices.shape, 1, "indices"), element_shape)

    @staticmethod
    def compute(handle: Array, indices: Array, _: Array, *, dtype: DType, element_shape: Shape) -> Array:
        array = _open(handle, _TensorArray)
        array.element_shape = shapes.merge(array.element_shape, element_shape, "the element shapes")
        elements = [array.read(index, dtype) for index in operands.vector(indices, "indices")]
        return np.stack(elements) if elements else _empty(array.element_shape, dtype)


@op(
    "handle: resource, flow_in: float32 -> value: dtype, lengths: int64",
    dtype=ANY,
    element_shape_except0=_UNKNOWN,
)
class TensorArrayConcatV3:
    effect = Effect.READS

    @staticmethod
    def shape(handle: Static, flow: Static, *, element_shape_except0: Shape) -> tuple[Shape, Shape]:
        return shapes.concatenate((None,), element_shape_except0), (None,)

    @staticmethod
    def compute(
        handle: Array, _: Array, *, dtype: DType, element_shape_except0: Shape
    ) -> tuple[Array, Array]:
        array = _open(handle, _TensorArray)
        elements = [array.read(index, dtype) for index in range(array.size)]
        joined = np.concatenate(elements) if elements else _empty(element_shape_except0, dtype)
        shapes.merge(joined.shape[1:], element_shape_except0, "the element shapes after the first axis")
        return joined, np.array([len(element) for element in elements], np.int64)


@op("handle: resource, flow_in: float32 -> size: int32")
class TensorArraySizeV3(_Writes):
    effect = Effect.READS

    @staticmethod
    def kernel() -> Kernel:
        return lambda handle, _: np.array(_open(handle, _TensorArray).size, np.int32)


@op("handle: resource ->")
class TensorArrayCloseV3(_Writes):
    @staticmethod
    def kernel() -> Kernel:
        return lambda handle: setattr(_open(handle, _TensorArray), "closed", True)


@op("max_size: int32 -> handle: resource", elem_type=ANY, stack_name="")
class StackV2(_Writes):
    role = OpRole.STEP_RESOURCE

    @staticmethod
    def kernel(elem_type: DType) -> Kernel:
        return lambda max_size: as_array(_Stack(elem_type, operands.scalar(max_size, "max_size")))


# There is no device memory to swap out of.
@op("handle: resource, elem: T -> output: T", T=ANY, swap_memory=False)
class StackPushV2:
    effect = Effect.WRITES
    is_transient = True

    @staticmethod
    def shape(handle: Static, element: Static) -> Shape:
        return element.shape

    @staticmethod
    def compute(handle: Array, element: Array, *, T: DType) -> Array:
        stack = _open(handle, _Stack)
        if T is not stack.dtype:
            raise InvalidArgumentError(f"the stack holds {stack.dtype}, but is given {T}")
        if 0 <= stack.capacity <= len(stack.elements):
            raise InvalidArgumentError(f"the stack is full: it holds at most {stack.capacity} elements")
        stack.elements.append(element)
        return element


@op("handle: resource -> elem: elem_type", elem_type=ANY)
class StackPopV2:
    effect = Effect.WRITES
    is_transient = True

    @staticmethod
    def compute(handle: Array, *, elem_type: DType) -> Array:
        stack = _open(handle, _Stack)
        if not stack.elements or elem_type is not stack.dtype:
            raise InvalidArgumentError(f"the stack has no {elem_type} element to give")
        return stack.elements.pop()


@op("handle: resource ->")
class StackCloseV2(_Writes):
    @staticmethod
    def kernel() -> Kernel:
        return lambda handle: setattr(_open(handle, _Stack), "closed", True)
