"""List ops that deal the rows of a tensor out among the elements, or join the elements into a tensor."""

from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from tailrace.core import shapes
from tailrace.core.attrs import ANY, INDEX, Attr
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel, as_array
from tailrace.core.registry import op
from tailrace.core.shapes import Dim, Shape
from tailrace.core.static import Static
from tailrace.ops import also_op
from tailrace.ops.common import operands
from tailrace.ops.lists import gradients
from tailrace.ops.lists.element_types import (
    checked_length,
    declared_shape,
    element_type,
    fitting,
    list_type,
    open_list,
    resized,
    rows_of,
    with_item,
)
from tailrace.ops.lists.list_value import Element, TensorList
from tailrace.ops.lists.variants import blank

_OPEN = Static.of(np.array(-1, np.int32))


def _reach(indices: Static) -> Dim:
    """The length of the shortest list that has all these positions."""
    if indices.value is None:
        return 0 if shapes.size(indices.shape) == 0 else None
    if indices.value.min(initial=0) < 0:
        raise InvalidArgumentError(f"indices cannot be negative, but one is {indices.value.min()}")
    return checked_length(Static.of(np.array(int(indices.value.max(initial=-1)) + 1)), "the length needed")


def _scattered(elements: list[Element], tensor: Array, indices: Array) -> list[Element]:
    for row, index in enumerate(indices.ravel().tolist()):
        elements[index] = tensor[row, ...]
    return elements


@also_op(
    "TensorListScatter",
    "tensor: element_dtype, indices: int32, element_shape: shape_type -> output_handle: variant",
    element_dtype=ANY,
    shape_type=INDEX,
)
@op(
    "tensor: element_dtype, indices: int32, element_shape: shape_type, num_elements: int32"
    " -> output_handle: variant",
    element_dtype=ANY,
    shape_type=INDEX,
)
class TensorListScatterV2:
    """A new list with row i at position indices[i]. A length of -1 means just long enough."""

    grad = gradients.of_scatter

    @staticmethod
    def shape(tensor: Static, indices: Static, shape: Static, num_elements: Static = _OPEN) -> Static:
        count, declared = shapes.size(indices.shape), declared_shape(shape)
        element = shapes.merge(rows_of(tensor.shape, count, "indices"), declared, "the element shapes")
        reach = _reach(indices)
        is_open = operands.scalar(num_elements, "num_elements") == -1
        length = reach if is_open else checked_length(num_elements, "num_elements")
        if reach is not None and length is not None and reach > length:
            raise InvalidArgumentError(f"index {reach - 1} is outside a list of {length} elements")
        return list_type(tensor.dtype, element if count else declared, length, blank=count == 0)

    @staticmethod
    def compute(
        tensor: Array, indices: Array, shape: Array, *num_elements: Array, element_dtype: DType
    ) -> Array:
        length = TensorListScatterV2.shape(*map(Static.of, (tensor, indices, shape, *num_elements))).length
        elements = _scattered([None] * (length or 0), tensor, indices)
        return as_array(TensorList.of(element_dtype, declared_shape(shape), elements))


@op(
    "input_handle: variant, tensor: element_dtype, indices: int32 -> output_handle: variant",
    element_dtype=ANY,
)
class TensorListScatterIntoExistingList:
    """The list grows to reach the highest index."""

    grad = gradients.of_scatter_into

    @staticmethod
    def shape(handle: Static, tensor: Static, indices: Static) -> Static:
        (count,) = shapes.with_rank(indices.shape, 1, "indices")
        item = Static(tensor.dtype, rows_of(tensor.shape, count, "indices"))
        reach = _reach(indices)
        length = None if reach is None or handle.length is None else max(reach, handle.length)
        if count == 0:
            return resized(handle, length)
        # Unless a row is sure to arrive, a blank list may stay as it was declared.
        return with_item(handle if count else replace(handle, blank=False), item, length)

    @staticmethod
    def compute(handle: Array, tensor: Array, indices: Array, *, element_dtype: DType) -> Array:
        items = open_list(handle, element_dtype)
        rows_of(tensor.shape, shapes.with_rank(indices.shape, 1, "indices")[0], "indices")
        reach = _reach(Static.of(indices)) or 0
        if reach:
            fitting(items, tensor[0, ...])
        if items.capacity is not None and reach > max(items.capacity, 0):
            raise InvalidArgumentError(f"index {reach - 1} is beyond the list's capacity, {items.capacity}")
        elements = _scattered([*items, *[None] * (reach - len(items))], tensor, indices)
        return as_array(items.holding(elements))


@op(
    "tensor: element_dtype, element_shape: shape_type, lengths: int64 -> output_handle: variant",
    element_dtype=ANY,
    shape_type=INDEX,
)
class TensorListSplit:
    grad = gradients.of_split

    @staticmethod
    def shape(tensor: Static, shape: Static, lengths: Static) -> Static:
        declared = shapes.with_rank_at_least(declared_shape(shape), 1, "an element")
        (count,) = shapes.with_rank(lengths.shape, 1, "lengths")
        sizes = lengths.entries()
        operands.check_not_negative(sizes, "lengths")
        rows = rows_of(tensor.shape, None if sizes is None else operands.add(*sizes), "those in lengths")
        rows = shapes.merge(rows, shapes.subshape(declared, 1), "the shapes of the rows")
        if count == 0:
            return list_type(tensor.dtype, declared, 0, blank=True)
        leading = sizes[0] if sizes and len(set(sizes)) == 1 else None
        return list_type(tensor.dtype, shapes.concatenate((leading,), rows), count)

    @staticmethod
    def compute(tensor: Array, shape: Array, lengths: Array, *, element_dtype: DType) -> Array:
        TensorListSplit.shape(Static.of(tensor), Static.of(shape), Static.of(lengths))
        parts = [tensor[start:stop] for start, stop in pairwise(accumulate(lengths.tolist(), initial=0))]
        return as_array(TensorList.of(element_dtype, declared_shape(shape), parts))


def _concatenated_shapes(handle: Static, element: Shape) -> tuple[Shape, Shape]:
    shapes.with_rank_at_least(element, 1, "an element")
    # An unset element's length may come from leading_dims, so only that of no elements is certain.
    total = 0 if handle.length == 0 else None
    return shapes.concatenate((total,), shapes.subshape(element, 1)), (handle.length,)


def _concatenate(items: TensorList, declared: Shape, leading_dims: list[int]) -> tuple[Array, Array]:
    """Unset elements are zeros, as long as `leading_dims` says, or else as all the others."""
    shapes.with_rank_at_least(declared, 1, "an element")
    present = {element.shape for element in items if element is not None}
    rows, usual = shapes.subshape(declared, 1), declared[0] if declared else None
    for shape in present:
        shapes.with_rank_at_least(shape, 1, "an element")
        shapes.merge_dim(usual, shape[0], "the declared and the actual length of an element")
        rows = shapes.merge(rows, shape[1:], "the shapes of the elements' rows")
    if not shapes.is_known(rows):
        raise InvalidArgumentError(f"no element is set, and their rows have the shape {shapes.show(rows)}")
    if len(present) == 1:
        usual = present.pop()[0]

    def unset(index: int) -> Array:
        length = leading_dims[index] if index < len(leading_dims) else usual
        if length is None or length < 0:
            raise InvalidArgumentError(f"element {index} is unset, and leading_dims gives it no valid length")
        return np.broadcast_to(blank((), items.dtype), (length, *rows))

    parts = [unset(index) if element is None else element for index, element in enumerate(items)]
    joined = np.concatenate(parts) if parts else blank((0, *rows), items.dtype)
    return joined, np.fromiter(map(len, parts), np.int64, len(parts))


@op(
    "input_handle: variant -> tensor: element_dtype, lengths: int64",
    element_dtype=ANY,
    element_shape=Attr("shape", None),
)
class TensorListConcat:
    """The first version takes no notice of the first length in `element_shape`."""

    grad = gradients.of_concat

    @staticmethod
    def shape(handle: Static, *, element_shape: Shape) -> tuple[Shape, Shape]:
        held = handle.content.shape if handle.content and not handle.blank else None
        return _concatenated_shapes(
            handle, shapes.merge(held, _any_length(element_shape), "the element shapes")
        )

    @staticmethod
    def kernel(element_dtype: DType, element_shape: Shape) -> Kernel:
        return lambda handle: _concatenate(open_list(handle, element_dtype), _any_length(element_shape), [])


def _any_length(shape: Shape) -> Shape:
    return shape and (None, *shape[1:])


@op(
    "input_handle: variant, element_shape: shape_type, leading_dims: int64"
    " -> tensor: element_dtype, lengths: int64",
    element_dtype=ANY,
    shape_type=INDEX,
)
class TensorListConcatV2:
    grad = gradients.of_concat

    @staticmethod
    def shape(
        handle: Static, shape: Static, leading_dims: Static, *, element_dtype: DType
    ) -> tuple[Shape, Shape]:
        element = element_type(handle, shape, element_dtype)
        joined, lengths = _concatenated_shapes(handle, element)
        if element and shapes.size(leading_dims.shape) == 0:
            joined = (shapes.size((handle.length, element[0])), *element[1:])
        return joined, lengths

    @staticmethod
    def compute(
        handle: Array, shape: Array, leading_dims: Array, *, element_dtype: DType
    ) -> tuple[Array, Array]:
        items = open_list(handle, element_dtype)
        declared = shapes.merge(items.element_shape, declared_shape(shape), "the element shapes")
        return _concatenate(items, declared, leading_dims.ravel().tolist())
