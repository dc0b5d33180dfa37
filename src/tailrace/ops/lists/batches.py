"""Ops on a whole tensor of lists, which work on each list."""

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import no_gradient
from tailrace.ops.lists.element_types import check_dtype, checked_length, fitting, resized, rows_of
from tailrace.ops.lists.list_value import TensorList
from tailrace.ops.lists.variants import expect


def _open_all(handles: Array, dtype: DType) -> list[TensorList]:
    lists = [expect(handle, TensorList) for handle in handles.flat]
    for items in lists:
        check_dtype(items.dtype, dtype)
    return lists


@op("input_a: variant, input_b: variant -> output: variant", element_dtype=ANY)
class TensorListConcatLists:
    """Join each list of one tensor of lists to its counterpart in another."""

    grad = no_gradient

    @staticmethod
    def shape(a: Static, b: Static) -> Shape | Static:
        shape = shapes.merge(a.shape, b.shape, "the shapes of the two tensors of lists")
        return resized(a.relax(b), operands.add(a.length, b.length)) if shape == () else shape

    @staticmethod
    def kernel(element_dtype: DType) -> Kernel:
        def join(first: TensorList, second: TensorList) -> TensorList:
            if first.element_shape != second.element_shape:
                raise InvalidArgumentError(
                    "the lists must declare the same element shape, but declare "
                    f"{shapes.show(first.element_shape)} and {shapes.show(second.element_shape)}"
                )
            checked_length(Static.of(np.array(len(first) + len(second))), "the joined length")
            return first.holding([*first, *second])

        def join_all(a: Array, b: Array) -> Array:
            shapes.merge(a.shape, b.shape, "the shapes of the two tensors of lists")
            joined = map(join, _open_all(a, element_dtype), _open_all(b, element_dtype))
            return np.fromiter(joined, object, a.size).reshape(a.shape)

        return join_all


@op("input_handles: variant, tensor: element_dtype -> output_handles: variant", element_dtype=ANY)
class TensorListPushBackBatch:
    """Append row i to list i. As in TensorFlow, capacities do not count here."""

    grad = no_gradient

    @staticmethod
    def shape(handles: Static, tensor: Static) -> Shape:
        shape = shapes.with_rank(handles.shape, 1, "input_handles")
        rows_of(tensor.shape, shape[0], "lists")
        return shape

    @staticmethod
    def compute(handles: Array, tensor: Array, *, element_dtype: DType) -> Array:
        TensorListPushBackBatch.shape(Static(dtypes.variant, handles.shape), Static.of(tensor))
        lists = enumerate(_open_all(handles, element_dtype))
        longer = (items.set(len(items), fitting(items, tensor[row, ...])) for row, items in lists)
        return np.fromiter(longer, object, len(handles))
