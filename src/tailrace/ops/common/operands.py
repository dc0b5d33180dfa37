"""Read the small integer inputs that steer an op: axes, sizes and paddings.

Each reader takes an array in a kernel and a Static in a shape function, so that both make the same
checks. From an array, everything is known.
"""

from collections.abc import Container, Sequence
from typing import Any, TypeAlias, overload

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.shapes import Dim, Dims
from tailrace.core.static import Static

Pairs: TypeAlias = Sequence[tuple[Dim, Dim]]

# Type attributes that take either width of index, named for their defaults.
INDEX_32, INDEX_64 = INDEX.default(dtypes.int32), INDEX.default(dtypes.int64)


@overload
def scalar(x: Array, what: str, *, any_rank: bool = False) -> int: ...
@overload
def scalar(x: Static, what: str, *, any_rank: bool = False) -> Dim: ...
def scalar(x: Array | Static, what: str, *, any_rank: bool = False) -> Dim:
    """One integer. With `any_rank` it may be wrapped in axes of length 1, as old graphs do."""
    if x.shape:
        check_scalar(x, what, any_rank=any_rank)
    return x.integer() if isinstance(x, Static) else x.item()


def count(x: Any, what: str) -> Any:
    """One integer that is not negative."""
    number = scalar(x, what)
    check_not_negative([number], what)
    return number


def positive(x: Any, what: str) -> Any:
    """One integer above zero."""
    number = scalar(x, what)
    if number is not None and number < 1:
        raise InvalidArgumentError(f"{what} must be positive, but is {number}")
    return number


def check_scalar(x: Array | Static, what: str, *, any_rank: bool = False) -> None:
    if x.shape and not (any_rank and shapes.size(x.shape) in (1, None)):
        raise InvalidArgumentError(f"{what} must be a scalar, but its shape is {shapes.show(x.shape)}")


@overload
def vector(x: Array, what: str, *, or_scalar: bool = False) -> tuple[int, ...]: ...
@overload
def vector(x: Static, what: str, *, or_scalar: bool = False) -> Dims | None: ...
def vector(x: Array | Static, what: str, *, or_scalar: bool = False) -> Dims | None:
    """A vector's entries. With `or_scalar`, a scalar counts as a vector of one."""
    if x.shape is not None and len(x.shape) != 1 and (x.shape or not or_scalar):
        raise InvalidArgumentError(f"{what} must be a vector, but its shape is {shapes.show(x.shape)}")
    if isinstance(x, Static):
        return x.entries()
    return tuple(x.tolist()) if x.shape else (x.item(),)


@overload
def counts(x: Array, what: str, *, or_scalar: bool = False) -> tuple[int, ...]: ...
@overload
def counts(x: Static, what: str, *, or_scalar: bool = False) -> Dims | None: ...
def counts(x: Array | Static, what: str, *, or_scalar: bool = False) -> Dims | None:
    """A vector's entries, none of them negative."""
    entries = vector(x, what, or_scalar=or_scalar)
    check_not_negative(entries, what)
    return entries


@overload
def pairs(x: Array, what: str) -> list[tuple[int, int]]: ...
@overload
def pairs(x: Static, what: str) -> Pairs | None: ...
def pairs(x: Array | Static, what: str) -> Pairs | None:
    """The (before, after) rows of a matrix of paddings or crops, none of them negative."""
    if not shapes.compatible(x.shape, (None, 2)):
        raise InvalidArgumentError(f"{what} must have shape [?, 2], but has {shapes.show(x.shape)}")
    flat = x.entries() if isinstance(x, Static) else x.ravel().tolist()
    if flat is None:
        rows = x.shape[0] if x.shape else None
        return None if rows is None or rows > shapes.MAX_RANK else [(None, None)] * rows
    check_not_negative(flat, what)
    return list(zip(flat[::2], flat[1::2], strict=True))


def check_not_negative(entries: Sequence[Dim] | None, what: str) -> None:
    for entry in entries or ():
        if entry is not None and entry < 0:
            raise InvalidArgumentError(f"{what} cannot be negative, but is {shapes.show(entries)}")


def one_per_axis(shape: shapes.Shape, count: int, what: str) -> Dims:
    """The shape of an input for which an operand has `count` entries."""
    if shape is not None and len(shape) != count:
        raise InvalidArgumentError(
            f"{what} must have an entry for each axis of shape {shapes.show(shape)}, but has {count}"
        )
    return (None,) * count if shape is None else shape


def add(*dims: Dim) -> Dim:
    """The sum of lengths that may be unknown. `shapes.size` is their product."""
    return sum(dims) if shapes.is_known(dims) else None


def divide(dim: Dim, divisor: Dim, what: str) -> Dim:
    """The exact quotient of lengths that may be unknown."""
    if dim is None or divisor is None:
        return None
    if divisor == 0 or dim % divisor != 0:
        raise InvalidArgumentError(f"{what} must be a multiple of {divisor}, but is {dim}")
    return dim // divisor


def replace(dims: Dims, axis: int, *new: Dim) -> Dims:
    """The shape with any number of lengths in place of one."""
    return (*dims[:axis], *new, *dims[axis + 1 :])


def insert(shape: shapes.Shape, axis: int, length: Dim) -> shapes.Shape:
    """The shape with a new axis, which may count from the end."""
    if shape is None:
        return None
    axis = shapes.normalize_axis(axis, len(shape) + 1)
    return (*shape[:axis], length, *shape[axis:])


def distinct_axes(axes: Sequence[Dim], rank: int) -> tuple[int, ...]:
    """Those that are known, counted from the front and in order. Each must exist and be named once."""
    known = sorted([shapes.normalize_axis(axis, rank) for axis in axes if axis is not None])
    if len(set(known)) != len(known):
        raise InvalidArgumentError(f"the axes {shapes.show(axes)} name an axis of a rank-{rank} input twice")
    return tuple(known)


def reduced(dims: Dims, axes: Container[int], keep_dims: bool) -> Dims:
    """The shape without these axes, or with them of length 1."""
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(dims) if keep_dims or axis not in axes)
