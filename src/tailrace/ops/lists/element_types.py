"""What is known about a list before it exists, and the checks that the list ops share.

In a list's Static, `content` describes every element that is set and `blank` promises that none is.
The compiler lays a list out from these and `length`, so none of them may be a guess.
"""

from tailrace.core import dtypes, shapes
from tailrace.core.caches import shape_cache
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, ResourceExhaustedError
from tailrace.core.shapes import Dim, Dims, Shape
from tailrace.core.static import Static
from tailrace.ops.lists.list_value import TensorList
from tailrace.ops.lists.variants import open_scalar

MAX_LENGTH = 1 << 27

# A loop asks the same questions about shapes in every step.
merge_shapes = shape_cache(shapes.merge)


def declared_shape(shape: Static | Array) -> Shape:
    """An element_shape input: a vector with -1 for unknown lengths, or the scalar -1."""
    entries = shape.entries() if isinstance(shape, Static) else tuple(shape.ravel().tolist())
    return _shape_from(entries, shape.shape)


@shape_cache
def _shape_from(entries: Dims | None, layout: Shape) -> Shape:
    if layout == () and entries and entries[0] not in (-1, None):
        raise InvalidArgumentError(f"a scalar element_shape must be -1, not {entries[0]}")
    shapes.with_rank_at_most(layout, 1, "element_shape")
    return shapes.from_sizes(entries) if layout and entries is not None else None


def checked_length(value: Static | Array, what: str) -> Dim:
    shapes.with_rank(value.shape, 0, what)
    count = value.integer() if isinstance(value, Static) else value.item()
    if count is not None and count < 0:
        raise InvalidArgumentError(f"{what} is {count}, but cannot be negative")
    if count is not None and count > MAX_LENGTH:
        raise ResourceExhaustedError(f"{what} is {count}, but a list holds at most {MAX_LENGTH} elements")
    return count


def list_type(dtype: DType, element: Shape, length: Dim, blank: bool = False) -> Static:
    return Static(dtypes.variant, (), content=Static(dtype, element), length=length, blank=blank)


def check_dtype(held: DType, wanted: DType) -> None:
    if held is not wanted:
        raise InvalidArgumentError(f"the list holds {held}, but is used as {wanted}")


def element_type(handle: Static, declared: Static, dtype: DType) -> Shape:
    if handle.content is None:
        return declared_shape(declared)
    check_dtype(handle.content.dtype, dtype)
    return shapes.merge(handle.content.shape, declared_shape(declared), "the element shapes")


def with_item(handle: Static, item: Static, length: Dim) -> Static:
    """The list once an element like this one has been put in it."""
    if handle.content is None:
        return list_type(item.dtype, None, length)
    check_dtype(handle.content.dtype, item.dtype)
    combine = shapes.merge if handle.blank else shapes.relax
    return list_type(item.dtype, combine(handle.content.shape, item.shape), length)


def open_list(handle: Array, dtype: DType | None = None) -> TensorList:
    items = open_scalar(handle, TensorList)
    if dtype is not None:
        check_dtype(items.dtype, dtype)
    return items


def fitting(items: TensorList, item: Array) -> Array:
    if items.element_shape is not None:
        merge_shapes(items.element_shape, item.shape, "the shapes of the list's elements and of the new one")
    return item


def resized(handle: Static, length: Dim) -> Static:
    return Static(dtypes.variant, (), content=handle.content, length=length, blank=handle.blank)


def rows_of(tensor: Shape, count: Dim, what: str) -> Shape:
    """The shape of the rows of a tensor that must have `count` of them."""
    shapes.with_rank_at_least(tensor, 1, "the tensor")
    shapes.merge_dim(tensor[0] if tensor else None, count, f"the numbers of rows and of {what}")
    return shapes.subshape(tensor, 1)
