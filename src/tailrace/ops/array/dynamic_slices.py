"""XLA's slices, with which text generation and Keras 3's `slice_update` keep their shapes fixed.

Unlike Slice, they move a window that would reach outside the input back in.
"""

from typing import Any

from tailrace.core import shapes
from tailrace.core.attrs import ANY, INDEX
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Shape, show
from tailrace.core.static import Static
from tailrace.ops.common import operands

_TYPES = {"T": ANY, "Tindices": INDEX}


def _check_type(dtype: DType) -> None:
    if not dtype.size:
        raise InvalidArgumentError(f"XLA has no {dtype} tensors")


def _check_window(shape: Shape, starts: Shape, size: Shape) -> None:
    (count,) = shapes.with_rank(starts, 1, "the start indices")
    if shape is not None and count is not None:
        operands.one_per_axis(shape, count, "the start indices")
    if size is not None:
        operands.check_not_negative(size, "the window's size")
        for dim, length in zip(operands.one_per_axis(shape, len(size), "the window"), size, strict=True):
            if dim is not None and length is not None and length > dim:
                raise InvalidArgumentError(f"a window of size {show(size)} does not fit in {show(shape)}")


def _window(shape: tuple[int, ...], starts: Array, size: tuple[int, ...]) -> Any:
    _check_window(shape, starts.shape, size)
    key = []
    for dim, start, length in zip(shape, starts.tolist(), size, strict=True):
        first = min(max(start, 0), dim - length)
        key.append(slice(first, first + length))
    return *key, ...


@op("input: T, start_indices: Tindices, size_indices: Tindices -> output: T", **_TYPES)
class XlaDynamicSlice:
    @staticmethod
    def shape(x: Static, starts: Static, sizes: Static) -> Shape:
        size = operands.vector(sizes, "size_indices")
        _check_window(x.shape, starts.shape, size)
        return shapes.unknown(x.rank) if size is None else size

    @staticmethod
    def kernel(T: DType) -> Kernel:
        _check_type(T)
        return lambda x, starts, sizes: x[_window(x.shape, starts, operands.vector(sizes, "size_indices"))]


@op("input: T, update: T, indices: Tindices -> output: T", **_TYPES)
class XlaDynamicUpdateSlice:
    @staticmethod
    def shape(x: Static, update: Static, starts: Static) -> Shape:
        _check_window(x.shape, starts.shape, update.shape)
        return x.shape

    @staticmethod
    def kernel(T: DType) -> Kernel:
        _check_type(T)

        def replace(x: Array, update: Array, starts: Array) -> Array:
            y = x.copy()
            y[_window(x.shape, starts, update.shape)] = update
            return y

        return replace
