"""Shape arithmetic for gradients: in Python where a length is known, and in ops where it is not."""

import math
from typing import Any, TypeAlias

from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import converted, raw
from tailrace.core.dtypes import DType
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import integers, shape_of

Length: TypeAlias = int | Tensor  # The tensor is an int32 scalar.


def as_length(x: Tensor) -> Length:
    """Of an integer tensor with one element."""
    if (number := x.static.integer()) is not None:
        return number
    return converted(x if x.dims == () else raw.Reshape(x, integers(())), dtypes.int32)


def as_scalar(length: Length, dtype: DType = dtypes.int32) -> Tensor:
    return integers(length, dtype) if isinstance(length, int) else converted(length, dtype)


def as_vector(*lengths: Any) -> Tensor:
    if all(isinstance(length, int) for length in lengths):
        return integers(lengths)
    return raw.Pack([*map(as_scalar, lengths)])


def rank_of(x: Tensor) -> Length:
    return raw.Rank(x) if (rank := x.ndim) is None else rank


def length_of(x: Tensor, axis: Length = 0) -> Length:
    if isinstance(axis, int) and (dims := x.dims) is not None and (dim := dims[axis]) is not None:
        return dim
    return raw.Shape(x)[axis]


def size_of(x: Tensor) -> Length:
    return raw.Size(x) if (size := shapes.size(x.dims)) is None else size


def product(shape: Tensor, start: Length | None, stop: Length | None = None) -> Length:
    """Of `shape[start:stop]`."""
    entries = None if isinstance(start, Tensor) or isinstance(stop, Tensor) else shape.static.entries()
    if entries is not None and shapes.is_known(part := entries[start:stop]):
        return math.prod(part)
    return converted(raw.Prod(shape[start:stop], integers(0)), dtypes.int32)


def count_to(length: Length, dtype: DType = dtypes.int32) -> Tensor:
    return raw.Range(integers(0, dtype), as_scalar(length, dtype), integers(1, dtype))


def with_unit_axes(x: Tensor, count: Length) -> Tensor:
    """With more axes at the end, so that each element broadcasts over a slice."""
    if isinstance(count, int) and count == 0:
        return x
    ones = integers([1] * count) if isinstance(count, int) else raw.Fill(as_vector(count), integers(1))
    return raw.Reshape(x, raw.ConcatV2([shape_of(x), ones], integers(0)))


def as_points(indices: Tensor) -> Tensor:
    """For ops that take a scalar or a vector of row numbers in place of rows of coordinates."""
    missing = 2 - rank_of(indices)
    return with_unit_axes(indices, max(missing, 0) if isinstance(missing, int) else raw.Maximum(missing, 0))
