"""Shapes that may be partly known, and the algebra that shape functions and kernels share.

Inside tailrace a shape is a plain tuple, with None for an unknown length, or None for an unknown
rank. `TensorShape` wraps one for users. Every check passes on what is unknown and raises
InvalidArgumentError on a contradiction.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import zip_longest
from typing import Any, TypeAlias, TypeGuard

from tailrace.core.dimension import Dimension, as_seen_by_caller
from tailrace.core.errors import InvalidArgumentError, invalid
from tailrace.core.sizes import Size

Dim: TypeAlias = int | None
Dims: TypeAlias = tuple[Dim, ...]
Shape: TypeAlias = Dims | None

MAX_RANK = 254


def show(shape: Sequence[Dim] | None) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def _whole(size: Any) -> Any:
    return size if type(size) is Size else None if type(size) is Dimension else int(size)


def from_sizes(sizes: Iterable[Dim]) -> Dims:
    """Read lengths from outside, where -1 means unknown."""
    dims = tuple(None if size is None or size == -1 else _whole(size) for size in sizes)
    if len(dims) > MAX_RANK:
        raise InvalidArgumentError(f"a shape has rank {len(dims)}, but the limit is {MAX_RANK}")
    if any(dim is not None and dim < 0 for dim in dims):
        raise InvalidArgumentError(f"shape {show(dims)} has a negative length")
    return dims


def is_known(shape: Shape) -> TypeGuard[tuple[int, ...]]:
    return shape is not None and None not in shape


def size(shape: Shape) -> Dim:
    """The number of elements."""
    if shape is not None and 0 in shape:
        return 0
    return math.prod(shape) if is_known(shape) else None


def row_major(shape: Sequence[int]) -> list[int]:
    """The stride of each axis."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def unknown(rank: int | None) -> Shape:
    return None if rank is None else (None,) * rank


def with_rank(shape: Shape, rank: int, what: str = "the input") -> Dims:
    if shape is None:
        return (None,) * rank
    if len(shape) != rank:
        raise InvalidArgumentError(f"{what} must have rank {rank}, but its shape is {show(shape)}")
    return shape


def with_rank_at_least(shape: Shape, rank: int, what: str = "the input") -> Shape:
    if shape is not None and len(shape) < rank:
        raise InvalidArgumentError(f"{what} must have rank {rank} or more, but its shape is {show(shape)}")
    return shape


def with_rank_at_most(shape: Shape, rank: int, what: str = "the input") -> Shape:
    if shape is not None and len(shape) > rank:
        raise InvalidArgumentError(f"{what} must have rank {rank} or less, but its shape is {show(shape)}")
    return shape


def concatenate(*shapes: Shape) -> Shape:
    joined: Dims = ()
    for shape in shapes:
        if shape is None:
            return None
        joined += shape
    return joined


def subshape(shape: Shape, start: int | None = None, stop: int | None = None) -> Shape:
    return None if shape is None else shape[start:stop]


def compatible(a: Shape, b: Shape) -> bool:
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(x is None or y is None or x == y for x, y in zip(a, b, strict=True))


def merge_dim(a: Dim, b: Dim, what: str = "lengths") -> Dim:
    if a is not None and b is not None and a != b:
        raise InvalidArgumentError(f"{what} must be equal, but are {a} and {b}")
    return b if a is None else a


def merge(a: Shape, b: Shape, what: str = "shapes") -> Shape:
    """All that is known about a tensor that has both shapes."""
    if a == b:
        return a
    if not compatible(a, b):
        raise InvalidArgumentError(f"{what} must be equal, but are {show(a)} and {show(b)}")
    if a is None or b is None:
        return b if a is None else a
    return tuple(y if x is None else x for x, y in zip(a, b, strict=True))


def relax(a: Shape, b: Shape) -> Shape:
    """All that is known about a tensor that has either shape."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def broadcast(a: Shape, b: Shape) -> Shape:
    if a is None or b is None:
        return None
    if a == b:
        return a
    dims: list[Dim] = []
    for x, y in zip_longest(reversed(a), reversed(b), fillvalue=1):
        if x == 1 or y == 1:
            dims.append(y if x == 1 else x)
        elif x is None or y is None or x == y:
            dims.append(y if x is None else x)
        else:
            raise InvalidArgumentError(f"shapes {show(a)} and {show(b)} cannot be broadcast together")
    return tuple(reversed(dims))


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidArgumentError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def _checked(check: Callable[..., Shape], *arguments: Any) -> Shape:
    try:
        return check(*arguments)
    except InvalidArgumentError as error:
        raise error.also(ValueError) from None


def as_proto(shape: Shape) -> Any:
    """A TensorShapeProto."""
    from tailrace.core import protos

    if shape is None:
        return protos.TensorShapeProto(unknown_rank=True)
    return protos.TensorShapeProto(dim=[{"size": -1 if dim is None else dim} for dim in shape])


class TensorShape:
    """A tensor's shape as TensorFlow's Python API presents it."""

    __slots__ = ("_dims",)

    _dims: Shape
    gives_dimensions = False  # Whether an index gives a `Dimension`, as in TF1.
    lists_dimensions = False  # Whether `dims` is a list of them in any case, as in TF2.

    def __init__(self, dims: "Iterable[Dim] | TensorShape | int | None") -> None:
        if type(dims) is tuple and len(dims) <= MAX_RANK:
            for dim in dims:
                if type(dim) is not int or dim < 0:
                    break
            else:
                self._dims = dims
                return
        if isinstance(dims, TensorShape):
            self._dims = dims._dims
        elif dims is None or getattr(dims, "unknown_rank", False):
            self._dims = None
        elif hasattr(dims, "unknown_rank"):  # A TensorShapeProto, perhaps TensorFlow's own.
            self._dims = _checked(from_sizes, [dim.size for dim in dims.dim])  # type: ignore[union-attr]
        else:
            self._dims = _checked(from_sizes, dims if isinstance(dims, Iterable) else [dims])

    @property
    def dims(self) -> Shape:
        wraps = self.lists_dimensions or self.gives_dimensions
        return as_seen_by_caller(self._dims) if wraps and self._dims is not None else self._dims

    @property
    def rank(self) -> int | None:
        return None if self._dims is None else len(self._dims)

    ndims = rank

    def as_list(self) -> list[Dim]:
        return list(self._ranked())

    def as_proto(self) -> Any:
        return as_proto(self._dims)

    def num_elements(self) -> Dim:
        return size(self._dims)

    def is_fully_defined(self) -> bool:
        return is_known(self._dims)

    def is_compatible_with(self, other: Any) -> bool:
        return compatible(self._dims, TensorShape(other)._dims)

    def merge_with(self, other: Any) -> "TensorShape":
        return TensorShape(_checked(merge, self._dims, TensorShape(other)._dims))

    def most_specific_common_supertype(self, others: Sequence[Any]) -> "TensorShape | None":
        if not all(isinstance(other, TensorShape) for other in others):
            return None
        return reduce(TensorShape.most_specific_compatible_shape, others, self)

    def most_specific_compatible_shape(self, other: Any) -> "TensorShape":
        return TensorShape(relax(self._dims, TensorShape(other)._dims))

    def is_subtype_of(self, other: Any) -> bool:
        return isinstance(other, TensorShape) and relax(self._dims, other._dims) == other._dims

    def concatenate(self, other: Any) -> "TensorShape":
        return TensorShape(concatenate(self._dims, TensorShape(other)._dims))

    __add__ = concatenate

    def __radd__(self, other: Any) -> "TensorShape":
        return TensorShape(other).concatenate(self)

    def with_rank(self, rank: int | None) -> "TensorShape":
        return self if rank is None else TensorShape(_checked(with_rank, self._dims, rank, "the tensor"))

    def with_rank_at_least(self, rank: int) -> "TensorShape":
        return TensorShape(_checked(with_rank_at_least, self._dims, rank, "the tensor"))

    def with_rank_at_most(self, rank: int) -> "TensorShape":
        return TensorShape(_checked(with_rank_at_most, self._dims, rank, "the tensor"))

    def assert_has_rank(self, rank: int) -> None:
        self.with_rank(rank)

    def assert_same_rank(self, other: Any) -> None:
        self.with_rank(TensorShape(other).rank)

    def assert_is_compatible_with(self, other: Any) -> None:
        self.merge_with(other)

    def assert_is_fully_defined(self) -> None:
        if not is_known(self._dims):
            raise invalid(f"the shape {self} is not fully defined")

    def _ranked(self) -> Dims:
        if self._dims is None:
            raise ValueError("the shape's rank is unknown")
        return self._dims

    def __len__(self) -> int:
        return len(self._ranked())

    def __bool__(self) -> bool:
        return self._dims is not None

    def __iter__(self) -> Iterator[Dim]:
        return iter(as_seen_by_caller(self._ranked()) if self.gives_dimensions else self._ranked())

    def __getitem__(self, key: int | slice) -> Any:
        if isinstance(key, slice):
            return self if self._dims is None else TensorShape(self._dims[key])
        dim = None if self._dims is None else self._dims[key]
        return as_seen_by_caller([dim])[0] if self.gives_dimensions else dim

    def __eq__(self, other: Any) -> bool:
        if isinstance(other, TensorShape):
            return self._dims == other._dims
        if other is None:
            return self._dims is None
        is_vector = isinstance(other, list | tuple) or getattr(other, "ndim", None) == 1
        return self._dims == tuple(other) if is_vector else NotImplemented

    def __hash__(self) -> int:
        return hash(self._dims)

    def __str__(self) -> str:
        return "<unknown>" if self._dims is None else str(self._dims)

    def __repr__(self) -> str:
        return f"TensorShape({None if self._dims is None else list(self._dims)})"


def dimension_at_index(shape: TensorShape, index: int) -> Dimension:
    return Dimension(shape[index])
