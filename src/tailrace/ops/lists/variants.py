"""What a variant tensor's elements can be, and the operations that work on any of them.

An element is a TensorList, an Optional, a Ragged or EMPTY. Those of a constant stay as the file
had them until `unwrap` first meets them.
"""

from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from tailrace.core import dtypes, protos, shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import DataLossError, InternalError, InvalidArgumentError
from tailrace.formats import varints
from tailrace.formats.tensors import SavedVariant, decode_shape, stored_dtype
from tailrace.ops.lists.list_value import Element, TensorList

_Kind = TypeVar("_Kind")

EMPTY = SavedVariant()  # What an unset element of a list of variants reads as.

_NO_CAPACITY = 2**64 - 1


@dataclass(frozen=True, eq=False)
class Optional:
    components: tuple[tuple[DType, Array], ...] | None


@dataclass(frozen=True, eq=False)
class Ragged:
    splits: tuple[Array, ...]  # outermost first
    values: Array
    dtype: DType


_revived: WeakKeyDictionary[SavedVariant, Any] = WeakKeyDictionary()


def unwrap(element: Any) -> Any:
    """The value that an element of a variant tensor stands for."""
    if not isinstance(element, SavedVariant) or element.type_name not in _DECODERS:
        return element
    if element not in _revived:
        try:
            _revived[element] = _DECODERS[element.type_name](element)
        except DataLossError as error:
            raise InvalidArgumentError(f"the stored {element.type_name} is damaged: {error.cause}") from None
    return _revived[element]


def expect(element: Any, kind: type[_Kind]) -> _Kind:
    value = element if isinstance(element, kind) else unwrap(element)
    if not isinstance(value, kind):
        raise InvalidArgumentError(f"the variant should hold {kind.__name__}, but holds {_describe(value)}")
    return value


def open_scalar(handle: Array, kind: type[_Kind]) -> _Kind:
    if handle.ndim:
        raise InvalidArgumentError(
            f"expected one {kind.__name__}, but the variant has shape {shapes.show(handle.shape)}"
        )
    return expect(handle.item(), kind)


def _describe(value: Any) -> str:
    return (value.type_name or "nothing") if isinstance(value, SavedVariant) else type(value).__name__


def _decode_list(saved: SavedVariant) -> TensorList:
    """The metadata is varints (unset count, unset positions, dtype, capacity), then the element shape."""
    count, at = varints.read(saved.metadata, 0)
    (*unset, number, capacity), at = varints.read_many(saved.metadata, at, count + 2)
    dtype = dtypes.from_enum(number)
    shape = decode_shape(protos.parse(protos.TensorShapeProto, saved.metadata[at:], "the element shape"))
    length, gaps = count + len(saved.tensors), set(unset)
    if len(gaps) != count or max(gaps, default=-1) >= length:
        raise DataLossError(f"its unset positions are not {count} different ones below {length}")
    for x in saved.tensors:
        if x.dtype != dtype.numpy or (
            x.size and (stored_dtype(x) is dtypes.variant) != (dtype is dtypes.variant)
        ):
            raise DataLossError(f"a list of {dtype} has a {stored_dtype(x)} element")
        shapes.merge(shape, x.shape, "the shapes of the stored list's elements")
    stored = iter(saved.tensors)
    elements = [None if i in gaps else next(stored) for i in range(length)]
    return TensorList.of(dtype, shape, elements, None if capacity == _NO_CAPACITY else capacity)


def _decode_optional(saved: SavedVariant) -> Optional:
    return Optional(tuple((stored_dtype(x), x) for x in saved.tensors) if any(saved.metadata) else None)


def _decode_ragged(saved: SavedVariant) -> Ragged:
    if not saved.tensors:
        raise DataLossError("it has no values")
    return Ragged(saved.tensors[:-1], saved.tensors[-1], stored_dtype(saved.tensors[-1]))


_DECODERS = {
    "tensorflow::TensorList": _decode_list,
    "tensorflow::data::Optional": _decode_optional,
    "RaggedTensorVariant": _decode_ragged,
}


def blank(shape: tuple[int, ...], dtype: DType) -> Array:
    """What stands where nothing was put: zeros, empty strings or empty variants."""
    if dtype.size:
        return np.zeros(shape, dtype.numpy)
    return np.full(shape, b"" if dtype is dtypes.string else EMPTY, object)


def zeros_like(x: Array, dtype: DType) -> Array:
    """A variant keeps its structure: a list its length, and its unset elements stay unset."""
    if dtype is not dtypes.variant:
        return blank(x.shape, dtype)
    return np.fromiter(map(_zeroed, x.flat), object, x.size).reshape(x.shape)


def _zeroed(element: Any) -> Any:
    match value := unwrap(element):
        case TensorList():
            zeroed = [None if x is None else zeros_like(x, value.dtype) for x in value]
            return TensorList.of(value.dtype, value.element_shape, zeroed)
        case Optional(components):
            return Optional(components and tuple((dtype, zeros_like(x, dtype)) for dtype, x in components))
        case Ragged(splits, values, dtype):
            return Ragged(splits, zeros_like(values, dtype), dtype)
    raise InternalError(f"a variant that holds {_describe(value)} has no zero")


def add_all(terms: list[Array]) -> Array:
    """The sum of scalar variants."""
    if len(terms) > 1:
        shapes.with_rank(terms[0].shape, 0, "a variant that is added")
    return reduce(partial(add, dtype=dtypes.variant), terms)


def add(x: Array, y: Array, dtype: DType) -> Array:
    """The sum of two tensors of one shape. Variants are added part by part."""
    shapes.merge(x.shape, y.shape, "the shapes of the terms")
    if dtype is dtypes.variant:
        return np.fromiter(map(_sum, x.flat, y.flat), object, x.size).reshape(x.shape)
    if dtype is dtypes.resource:
        raise InvalidArgumentError("resources cannot be added")
    return np.asarray(x + y, x.dtype)


def _sum(first: Any, second: Any) -> Any:
    match a := unwrap(first), b := unwrap(second):
        case TensorList(), TensorList():
            dtype = _same_dtype(a.dtype, b.dtype)
            shapes.merge_dim(len(a), len(b), "the lengths of the lists")
            shape = shapes.merge(a.element_shape, b.element_shape, "the lists' element shapes")
            return TensorList.of(dtype, shape, [_add_set(x, y, dtype) for x, y in zip(a, b, strict=True)])
        case Optional(), Optional():
            left, right = a.components or (), b.components or ()
            shapes.merge_dim(len(left), len(right), "the numbers of components in the optionals")
            sums = [(s, add(x, y, _same_dtype(s, t))) for (s, x), (t, y) in zip(left, right, strict=True)]
            return Optional(tuple(sums) or None)
        case Ragged(), Ragged():
            if len(a.splits) != len(b.splits) or not all(map(np.array_equal, a.splits, b.splits)):
                raise InvalidArgumentError("ragged tensors with different row splits cannot be added")
            return Ragged(a.splits, add(a.values, b.values, _same_dtype(a.dtype, b.dtype)), a.dtype)
    raise InternalError(f"variants that hold {_describe(a)} and {_describe(b)} cannot be added")


def _add_set(x: Element, y: Element, dtype: DType) -> Element:
    return y if x is None else x if y is None else add(x, y, dtype)


def _same_dtype(a: DType, b: DType) -> DType:
    if a is not b:
        raise InvalidArgumentError(f"variants that hold {a} and {b} cannot be added")
    return a
