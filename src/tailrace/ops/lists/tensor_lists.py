"""TensorList: the sequences that TF2 loops read from and accumulate into."""

from collections.abc import Iterable, Sequence

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, INDEX
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel, OpRole, as_array
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops.common import operands
from tailrace.ops.lists import gradients
from tailrace.ops.lists.element_types import (
    checked_length,
    declared_shape,
    element_type,
    fitting,
    list_type,
    merge_shapes,
    open_list,
    resized,
    with_item,
)
from tailrace.ops.lists.list_value import Element, TensorList
from tailrace.ops.lists.variants import blank


def _position(items: TensorList, index: int) -> int:
    if not 0 <= index < len(items):
        raise InvalidArgumentError(f"index {index} is outside a list of {len(items)} elements")
    return index


def _settled_shape(items: TensorList, declared: Array, examples: Iterable[Element]) -> tuple[int, ...]:
    """The shape of unset elements: what the list and the op declare, completed from those that are set."""
    shape = merge_shapes(items.element_shape, declared_shape(declared), "the element shapes")
    for example in {x.shape for x in examples if x is not None}:
        shape = merge_shapes(shape, example, "the element shapes")
    if not shapes.is_known(shape):
        raise InvalidArgumentError(
            f"no element is set, and their shape {shapes.show(shape)} is not fully known"
        )
    return shape


def _row_shape(tensor: Static | Array, declared: Static | Array) -> Shape:
    rows = shapes.with_rank_at_least(tensor.shape, 1, "the tensor")
    return merge_shapes(shapes.subshape(rows, 1), declared_shape(declared), "the element shapes")


def _read(items: TensorList, index: int, declared: Array, *, borrow_shape: bool) -> Array:
    """An element, or zeros if it is unset. Their shape may be borrowed from the other elements."""
    element = items.get(_position(items, index))
    if element is not None:
        return element
    shape = merge_shapes(items.element_shape, declared_shape(declared), "the element shapes")
    examples = items if borrow_shape and not shapes.is_known(shape) else ()
    return blank(_settled_shape(items, declared, examples), items.dtype)


def _stack(items: TensorList, chosen: Sequence[Element], declared: Array) -> Array:
    shape = _settled_shape(items, declared, chosen)
    if not chosen:
        return blank((0, *shape), items.dtype)
    elements = [element for element in chosen if element is not None]
    if len(elements) < len(chosen):
        zeros = blank(shape, items.dtype)
        elements = [zeros if element is None else element for element in chosen]
    # np.array is several times quicker than np.stack, but would nest object arrays of rank 0.
    return np.array(elements) if items.dtype.size else np.stack(elements)


@op(
    "element_shape: shape_type, max_num_elements: int32 -> handle: variant",
    element_dtype=ANY,
    shape_type=INDEX,
)
class EmptyTensorList:
    @staticmethod
    def shape(shape: Static, capacity: Static, *, element_dtype: DType) -> Static:
        return list_type(element_dtype, declared_shape(shape), 0, blank=True)

    @staticmethod
    def compute(shape: Array, capacity: Array, *, element_dtype: DType) -> Array:
        most = operands.scalar(capacity, "max_num_elements")
        element = declared_shape(shape)
        return as_array(TensorList(element_dtype, element, (), None if most == -1 else most))


@op("element_shape: shape_type, num_elements: int32 -> handle: variant", element_dtype=ANY, shape_type=INDEX)
class TensorListReserve:
    @staticmethod
    def shape(shape: Static, length: Static, *, element_dtype: DType) -> Static:
        return list_type(
            element_dtype, declared_shape(shape), checked_length(length, "num_elements"), blank=True
        )

    @staticmethod
    def compute(shape: Array, length: Array, *, element_dtype: DType) -> Array:
        unset = [None] * (checked_length(length, "num_elements") or 0)
        return as_array(TensorList.of(element_dtype, declared_shape(shape), unset))


@op(
    "tensor: element_dtype, element_shape: shape_type -> output_handle: variant",
    element_dtype=ANY,
    shape_type=INDEX,
)
class TensorListFromTensor:
    grad = gradients.of_from_tensor

    @staticmethod
    def shape(tensor: Static, shape: Static) -> Static:
        return list_type(tensor.dtype, _row_shape(tensor, shape), tensor.shape[0] if tensor.shape else None)

    @staticmethod
    def compute(tensor: Array, shape: Array, *, element_dtype: DType) -> Array:
        _row_shape(tensor, shape)
        rows = [tensor[i, ...] for i in range(len(tensor))]
        return as_array(TensorList.of(element_dtype, declared_shape(shape), rows))


@op(
    "input_handle: variant, index: int32, element_shape: Tshape -> item: element_dtype",
    element_dtype=ANY,
    Tshape=INDEX.default(dtypes.int32),
)
class TensorListGetItem:
    grad = gradients.of_get_item

    @staticmethod
    def shape(handle: Static, index: Static, shape: Static, *, element_dtype: DType) -> Shape:
        shapes.with_rank(index.shape, 0, "the index")
        return element_type(handle, shape, element_dtype)

    @staticmethod
    def compute(handle: Array, index: Array, shape: Array, *, element_dtype: DType) -> Array:
        at = operands.scalar(index, "the index")
        return _read(open_list(handle, element_dtype), at, shape, borrow_shape=True)


@op(
    "input_handle: variant, index: int32, item: element_dtype -> output_handle: variant",
    element_dtype=ANY,
    resize_if_index_out_of_bounds=False,
)
class TensorListSetItem:
    grad = gradients.of_set_item

    @staticmethod
    def shape(handle: Static, index: Static, item: Static, *, resize_if_index_out_of_bounds: bool) -> Static:
        shapes.with_rank(index.shape, 0, "the index")
        return with_item(handle, item, None if resize_if_index_out_of_bounds else handle.length)

    @staticmethod
    def compute(
        handle: Array, index: Array, item: Array, *, element_dtype: DType, resize_if_index_out_of_bounds: bool
    ) -> Array:
        items, at = open_list(handle, element_dtype), operands.scalar(index, "the index")
        if not (resize_if_index_out_of_bounds and at >= len(items)):
            _position(items, at)
        elif at > len(items):
            items = items.resize(checked_length(index, "the index") or 0)
        return as_array(items.set(at, fitting(items, item)))


@op("input_handle: variant, tensor: element_dtype -> output_handle: variant", element_dtype=ANY)
class TensorListPushBack:
    grad = gradients.of_push_back

    @staticmethod
    def shape(handle: Static, item: Static) -> Static:
        return with_item(handle, item, None if handle.length is None else handle.length + 1)

    @staticmethod
    def compute(handle: Array, item: Array, *, element_dtype: DType) -> Array:
        items = open_list(handle, element_dtype)
        if items.capacity is not None and len(items) >= items.capacity:
            raise InvalidArgumentError(f"the list is full: it holds at most {items.capacity} elements")
        return as_array(items.set(len(items), fitting(items, item)))


@op(
    "input_handle: variant, element_shape: int32 -> output_handle: variant, tensor: element_dtype",
    element_dtype=ANY,
)
class TensorListPopBack:
    grad = gradients.of_pop_back

    @staticmethod
    def shape(handle: Static, shape: Static, *, element_dtype: DType) -> tuple[Static, Shape]:
        rest = resized(handle, handle.length - 1 if handle.length else None)
        return rest, element_type(handle, shape, element_dtype)

    @staticmethod
    def compute(handle: Array, shape: Array, *, element_dtype: DType) -> tuple[Array, Array]:
        items = open_list(handle, element_dtype)
        last = _read(items, len(items) - 1, shape, borrow_shape=False)
        return as_array(items.pop()), last


@op(
    "input_handle: variant, element_shape: int32 -> tensor: element_dtype", element_dtype=ANY, num_elements=-1
)
class TensorListStack:
    grad = gradients.of_stack

    @staticmethod
    def shape(handle: Static, shape: Static, *, element_dtype: DType, num_elements: int) -> Shape:
        expected = None if num_elements == -1 else num_elements
        length = shapes.merge_dim(handle.length, expected, "the list's length and num_elements")
        return shapes.concatenate((length,), element_type(handle, shape, element_dtype))

    @staticmethod
    def compute(handle: Array, shape: Array, *, element_dtype: DType, num_elements: int) -> Array:
        items = open_list(handle, element_dtype)
        if num_elements != -1:
            shapes.merge_dim(len(items), num_elements, "the list's length and num_elements")
        return _stack(items, list(items), shape)


@op("input_handle: variant, indices: int32, element_shape: int32 -> values: element_dtype", element_dtype=ANY)
class TensorListGather:
    grad = gradients.of_gather

    @staticmethod
    def shape(handle: Static, indices: Static, shape: Static, *, element_dtype: DType) -> Shape:
        count = shapes.with_rank(indices.shape, 1, "indices")
        return shapes.concatenate(count, element_type(handle, shape, element_dtype))

    @staticmethod
    def compute(handle: Array, indices: Array, shape: Array, *, element_dtype: DType) -> Array:
        items = open_list(handle, element_dtype)
        return _stack(items, [items.get(_position(items, i)) for i in indices.ravel().tolist()], shape)


@op("input_handle: variant, size: int32 -> output_handle: variant")
class TensorListResize:
    grad = gradients.of_resize

    @staticmethod
    def shape(handle: Static, size: Static) -> Static:
        return resized(handle, checked_length(size, "size"))

    @staticmethod
    def kernel() -> Kernel:
        return lambda handle, size: as_array(open_list(handle).resize(checked_length(size, "size") or 0))


@op("input_handle: variant -> length: int32")
class TensorListLength:
    role = OpRole.SHAPE

    @staticmethod
    def shape(handle: Static) -> Static:
        return Static.of_entries(dtypes.int32, (), (handle.length,))

    @staticmethod
    def kernel() -> Kernel:
        return lambda handle: np.array(len(open_list(handle)), np.int32)


@op("input_handle: variant -> element_shape: shape_type", shape_type=INDEX)
class TensorListElementShape:
    @staticmethod
    def compute(handle: Array, *, shape_type: DType) -> Array:
        shape = open_list(handle).element_shape
        sizes = -1 if shape is None else [-1 if dim is None else dim for dim in shape]
        return np.array(sizes, shape_type.numpy)
