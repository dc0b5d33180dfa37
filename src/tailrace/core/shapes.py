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

from tailrace.core.dimension import Dimension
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

    __slots__ = ("lengths",)

    lengths: Shape  # Plain numbers, whatever the two switches say. tailrace's own code reads these.
    gives_dimensions = False  # Whether an index gives a `Dimension`, as in TF1.
    lists_dimensions = False  # Whether `dims` is a list of them in any case, as in TF2.

    def __init__(self, dims: "Iterable[Dim] | TensorShape | int | None") -> None:
        if type(dims) is tuple and len(dims) <= MAX_RANK:
            for dim in dims:
                if type(dim) is not int or dim < 0:
                    break
            else:
                self.lengths = dims
                return
        if isinstance(dims, TensorShape):
            self.lengths = dims.lengths
        elif dims is None or getattr(dims, "unknown_rank", False):
            self.lengths = None
        elif hasattr(dims, "unknown_rank"):  # A TensorShapeProto, perhaps TensorFlow's own.
            self.lengths = _checked(from_sizes, [dim.size for dim in dims.dim])  # type: ignore[union-attr]
        else:
            self.lengths = _checked(from_sizes, dims if isinstance(dims, Iterable) else [dims])

    @property
    def dims(self) -> Sequence[object] | None:
        wraps = self.lists_dimensions or self.gives_dimensions
        return list(map(Dimension, self.lengths)) if wraps and self.lengths is not None else self.lengths

    _dims = property(lambda self: self.lengths)  # TensorFlow's name, which libraries read.

    def length(self, axis: int) -> Dim:
        """A plain number, or None if it is unknown."""
        return None if self.lengths is None else self.lengths[axis]

    @property
    def rank(self) -> int | None:
        return None if self.lengths is None else len(self.lengths)

    ndims = rank

    def as_list(self) -> list[Dim]:
        return list(self._ranked())

    def as_proto(self) -> Any:
        return as_proto(self.lengths)

    def num_elements(self) -> Dim:
        return size(self.lengths)

    def is_fully_defined(self) -> bool:
        return is_known(self.lengths)

    def is_compatible_with(self, other: Any) -> bool:
        return compatible(self.lengths, TensorShape(other).lengths)

    def merge_with(self, other: Any) -> "TensorShape":
        return TensorShape(_checked(merge, self.lengths, TensorShape(other).lengths))

    def most_specific_common_supertype(self, others: Sequence[Any]) -> "TensorShape | None":
        if not all(isinstance(other, TensorShape) for other in others):
            return None
        return reduce(TensorShape.most_specific_compatible_shape, others, self)

    def most_specific_compatible_shape(self, other: Any) -> "TensorShape":
        return TensorShape(relax(self.lengths, TensorShape(other).lengths))

    def is_subtype_of(self, other: Any) -> bool:
        return isinstance(other, TensorShape) and relax(self.lengths, other.lengths) == other.lengths

    def concatenate(self, other: Any) -> "TensorShape":
        return TensorShape(concatenate(self.lengths, TensorShape(other).lengths))

    __add__ = concatenate

    def __radd__(self, other: Any) -> "TensorShape":
        return TensorShape(other).concatenate(self)

    def with_rank(self, rank: int | None) -> "TensorShape":
        return self if rank is None else TensorShape(_checked(with_rank, self.lengths, rank, "the tensor"))

    def with_rank_at_least(self, rank: int) -> "TensorShape":
        return TensorShape(_checked(with_rank_at_least, self.lengths, rank, "the tensor"))

    def with_rank_at_most(self, rank: int) -> "TensorShape":
        return TensorShape(_checked(with_rank_at_most, self.lengths, rank, "the tensor"))

    def assert_has_rank(self, rank: int) -> None:
        self.with_rank(rank)

    def assert_same_rank(self, other: Any) -> None:
        self.with_rank(TensorShape(other).rank)

    def assert_is_compatible_with(self, other: Any) -> None:
        self.merge_with(other)

    def assert_is_fully_defined(self) -> None:
        if not is_known(self.lengths):
            raise invalid(f"the shape {self} is not fully defined")

    def _ranked(self) -> Dims:
        if self.lengths is None:
            raise ValueError("the shape's rank is unknown")
        return self.lengths

    def __len__(self) -> int:
        return len(self._ranked())

    def __bool__(self) -> bool:
        return self.lengths is not None

    def __iter__(self) -> Iterator[Any]:
        return map(Dimension, self._ranked()) if self.gives_dimensions else iter(self._ranked())

    def __getitem__(self, key: int | slice) -> Any:
        if isinstance(key, slice):
            return self if self.lengths is None else TensorShape(self.lengths[key])
        dim = None if self.lengths is None else self.lengths[key]
        return Dimension(dim) if self.gives_dimensions else dim

    def __eq__(self, other: Any) -> bool:
        if isinstance(other, TensorShape):
            return self.lengths == other.lengths
        if other is None:
            return self.lengths is None
        is_vector = isinstance(other, list | tuple) or getattr(other, "ndim", None) == 1
        return self.lengths == tuple(other) if is_vector else NotImplemented

    def __hash__(self) -> int:
        return hash(self.lengths)

    def __str__(self) -> str:
        return "<unknown>" if self.lengths is None else str(self.lengths)

    def __repr__(self) -> str:
        return f"TensorShape({None if self.lengths is None else list(self.lengths)})"


def dimension_at_index(shape: TensorShape, index: int) -> Dimension:
    return Dimension(shape[index])
