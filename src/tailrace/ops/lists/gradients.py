"""Gradients of the list ops. That of a list is as long, and its unset elements are zeros."""

from collections.abc import Sequence
from typing import Any, Self

from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tailrace.core.sparse_gradients import SparseGradient
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import Grads, element_shape, integers, or_zeros, shape_of, zero_gradient


class ListItems(SparseGradient):
    """The gradient of a list of which a few elements were read. A loop adds it to its total in place."""

    dtype = dtypes.variant

    def __init__(self, whole: Tensor, items: Sequence[tuple[Tensor, Tensor]]) -> None:
        self._whole, self._items = whole, items

    def as_tensor(self) -> Tensor:
        return self.added_to(zero_gradient(self._whole))

    def added_to(self, dense: Tensor) -> Tensor:
        for index, dy in self._items:
            if dy.dtype is dtypes.variant:  # An unset list of a list of lists cannot be read as zeros.
                dense = raw.AddN([dense, raw.TensorListSetItem(zero_gradient(dense), index, dy)])
            else:
                dense = raw.TensorListSetItem(dense, index, _item(dense, index, dy) + dy)
        return dense

    def joined(self, other: Self) -> Self:
        return type(self)(self._whole, [*self._items, *other._items])


def _item(items: Tensor, index: Tensor, like: Tensor) -> Tensor:
    return raw.TensorListGetItem(items, index, shape_of(like), element_dtype=like.dtype)


def _rows(items: Tensor, indices: Tensor, like: Tensor) -> Tensor:
    return raw.TensorListGather(items, indices, shape_of(like)[1:], element_dtype=like.dtype)


def _as_long_as(dy: Tensor, items: Tensor) -> Tensor:
    length = items.static.length
    if length is not None and length == dy.static.length:
        return dy
    return raw.TensorListResize(dy, raw.TensorListLength(items))


def of_from_tensor(dy: Tensor, tensor: Tensor, shape: Tensor) -> Grads:
    return raw.TensorListStack(dy, shape_of(tensor)[1:], element_dtype=tensor.dtype)


def of_stack(dy: Tensor, items: Tensor, shape: Tensor) -> Grads:
    return raw.TensorListFromTensor(dy, element_shape(dy.dims and dy.dims[1:]))


def of_get_item(dy: Tensor, items: Tensor, index: Tensor, shape: Tensor) -> Grads:
    return ListItems(items, [(index, dy)])


def of_set_item(
    dy: Tensor, items: Tensor, index: Tensor, item: Tensor, *, resize_if_index_out_of_bounds: bool
) -> Grads:
    def of_the_rest() -> Tensor:
        rest = raw.TensorListSetItem(dy, index, zero_gradient(item))
        return _as_long_as(rest, items) if resize_if_index_out_of_bounds else rest

    return of_the_rest, None, lambda: _item(dy, index, item)


def of_push_back(dy: Tensor, items: Tensor, item: Tensor) -> Grads:
    return raw.TensorListPopBack(dy, shape_of(item), element_dtype=item.dtype)


def of_pop_back(dy: tuple[Any, Any], items: Tensor, shape: Tensor, *, result: tuple[Tensor, Tensor]) -> Grads:
    return raw.TensorListPushBack(*or_zeros(dy, result))


def of_gather(dy: Tensor, items: Tensor, indices: Tensor, shape: Tensor) -> Grads:
    totals = raw.UnsortedSegmentSum(dy, indices, raw.TensorListLength(items))  # An element may be read twice.
    return raw.TensorListScatterIntoExistingList(
        zero_gradient(items), raw.GatherV2(totals, indices, 0), indices
    )


def of_resize(dy: Tensor, items: Tensor, size: Tensor) -> Grads:
    return _as_long_as(dy, items)


def of_scatter(dy: Tensor, tensor: Tensor, indices: Tensor, *_: Tensor) -> Grads:
    return _rows(dy, indices, tensor)


def of_scatter_into(dy: Tensor, items: Tensor, tensor: Tensor, indices: Tensor) -> Grads:
    def of_the_rest() -> Tensor:
        return _as_long_as(raw.TensorListScatterIntoExistingList(dy, raw.ZerosLike(tensor), indices), items)

    return of_the_rest, lambda: _rows(dy, indices, tensor)


def _any_leading_length(tensor: Tensor) -> Tensor:
    return raw.ConcatV2([integers([-1]), shape_of(tensor)[1:]], 0)


def of_split(dy: Tensor, tensor: Tensor, shape: Tensor, lengths: Tensor) -> Grads:
    return raw.TensorListConcatV2(dy, _any_leading_length(tensor), lengths, element_dtype=tensor.dtype)[0]


def of_concat(dy: tuple[Tensor, None], *_: Tensor, result: tuple[Tensor, Tensor]) -> Grads:
    return raw.TensorListSplit(dy[0], _any_leading_length(dy[0]), result[1])
