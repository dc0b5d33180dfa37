"""How an op declares its gradient, and what gradients share.

    @staticmethod
    def grad(dy: Tensor, x: Tensor, y: Tensor, *, result: Tensor) -> Grads:
        return lambda: unbroadcast(dy / y, x), lambda: unbroadcast(-dy * result / y, y)

`grad` takes the gradient of the output, then the inputs by position. By keyword it may name any
attribute, `attrs` for all of them, and `result` for the output. With several outputs, `dy` and `result`
are tuples, a list argument is a list, and an output that nothing depends on has None.

It gives the first input's gradient, or a tuple with one for each argument; the last may be left
out. Each is a tensor, IndexedSlices, None, or a function that gives one of those and is called only
if that gradient is wanted.

A short `grad` stays on its declaration. Long ones go in a `*_gradients` module beside it, and so do the
backward ops that only training needs, if they would slow the loading of a model that does not train.

It is written in ops, so it serves eager, traced and loaded code, and can be differentiated again.
In a graph, shapes and even ranks may be unknown: `x.dims` says what is known.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.scope import current
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Operand, Tensor

Grad: TypeAlias = Operand | Callable[[], Operand | None] | None
Grads: TypeAlias = Grad | list[Any] | tuple[Any, ...]


def no_gradient(*_: Any) -> Grads:
    """For an op whose outputs do not change when its inputs change a little."""
    return ()


def passed_on(dy: Any, *_: Any) -> Grads:
    """For an op whose outputs are its inputs. A sparse gradient stays so."""
    return dy


@lru_cache(4096)
def _constant(values: tuple[int, ...] | float, dtype: DType) -> Array:
    return np.array(values, dtype.numpy)


def integers(values: Sequence[int] | int, dtype: DType = dtypes.int32) -> Tensor:
    """A constant such as axes or a shape, made more quickly than by conversion."""
    key = values if isinstance(values, int) else tuple(values)
    return current().literal(Tensor(_constant(key, dtype), dtype))


def number(value: float, like: Tensor) -> Tensor:
    """A scalar constant of a tensor's type, made more quickly than by conversion."""
    return current().literal(Tensor(_constant(value, like.dtype), like.dtype))


def known(x: Tensor) -> Any:
    """The value as a Python number or nested list, or None if a graph cannot know it yet."""
    return None if (value := x.static.value) is None else value.tolist()


def shape_of(x: Tensor, dtype: DType = dtypes.int32) -> Tensor:
    """A constant where it can be. Of a handle, the shape is the variable's."""
    is_handle = x.dtype is dtypes.resource
    if type(x) is Tensor and not is_handle:
        return current().literal(Tensor(_constant(x._array.shape, dtype), dtype))
    dims = (x.static.content or Static(x.dtype)).shape if is_handle else x.dims
    if shapes.is_known(dims):
        return integers(dims, dtype)
    return (raw.VariableShape if is_handle else raw.Shape)(x, out_type=dtype)


def reshaped_like(gradient: Tensor, x: Tensor) -> Tensor:
    dims = x.dims
    return gradient if dims == gradient.dims and shapes.is_known(dims) else raw.Reshape(gradient, shape_of(x))


def unbroadcast(gradient: Tensor, x: Tensor) -> Tensor:
    """Sum a gradient over the axes along which x was broadcast to its shape."""
    if type(gradient) is Tensor is type(x) and gradient._array.shape == x._array.shape:
        return gradient
    whole, own = gradient.dims, x.dims
    if whole is None or own is None:
        return _unbroadcast_at_run_time(gradient, x)
    if whole == own and None not in own:
        return gradient
    extra = len(whole) - len(own)
    if whole[extra:] == own and None not in own:  # as for a bias
        return raw.Sum(gradient, integers(range(extra)))
    pairs = list(zip(own, whole[extra:], strict=True))
    if any(dim is None and other != 1 for dim, other in pairs):  # It may turn out to be 1.
        return _unbroadcast_at_run_time(gradient, x)
    stretched = [extra + axis for axis, (dim, other) in enumerate(pairs) if dim == 1 and other != 1]
    total = raw.Sum(gradient, integers([*range(extra), *stretched])) if extra or stretched else gradient
    return reshaped_like(total, x) if stretched else total


def _unbroadcast_at_run_time(gradient: Tensor, x: Tensor) -> Tensor:
    own = shape_of(x)
    axes, _ = raw.BroadcastGradientArgs(own, shape_of(gradient))
    return raw.Reshape(raw.Sum(gradient, axes), own)


def conjugate(x: Tensor) -> Tensor:
    return raw.Conj(x) if x.dtype.is_complex else x


def or_zeros(dys: Sequence[Tensor | None], results: Sequence[Tensor]) -> list[Tensor]:
    """The gradients of several outputs, with zeros for those that nothing depends on."""
    return [zero_gradient(y) if dy is None else dy for dy, y in zip(dys, results, strict=True)]


def has_known_size(x: Static) -> bool:
    """Whether `zero_gradient` can do without the tensor itself."""
    if x.dtype is dtypes.variant:
        return x.content is not None and x.length is not None
    return shapes.is_known((x.content or Static(x.dtype)).shape if x.dtype is dtypes.resource else x.shape)


def zero_gradient(x: Tensor) -> Tensor:
    """Of a tensor, of a variable given its handle, or of a list."""
    if x.dtype is dtypes.variant:
        held, length = x.static.content, x.static.length
        if held is None:
            return raw.ZerosLike(x)
        return list_of_zeros(held, raw.TensorListLength(x) if length is None else length)
    dtype = held.dtype if x.dtype is dtypes.resource and (held := x.static.content) else x.dtype
    return raw.Fill(shape_of(x), integers(0, dtype))


def element_shape(shape: Shape) -> Tensor:
    """As the list ops take it."""
    return integers(-1 if shape is None else [-1 if dim is None else dim for dim in shape])


def list_of_zeros(element: Static, length: Tensor | int) -> Tensor:
    """An element that has not been set reads as zeros."""
    return raw.TensorListReserve(element_shape(element.shape), length, element_dtype=element.dtype)
