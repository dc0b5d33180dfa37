"""`tr.RaggedTensor`. Most of what works on one is in `ragged`, which is imported when it is needed."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, Self

import numpy as np

from tailrace.api.values import RaggedValue, ragged_functions
from tailrace.api.values.sparse_tensor import Conversions, component
from tailrace.core import dtypes, printing, shapes
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import DType
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Tensor


class _RaggedFunction:
    """The one of this attribute's name, as a method or a static method."""

    def __init__(self, is_static: bool = False) -> None:
        self._is_static = is_static

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> Callable[..., Any]:
        function = ragged_functions.get()[self._name]
        return function if self._is_static else function.__get__(instance, owner)


class RaggedTensor(RaggedValue):
    """Rows of different lengths: all the values, and where each row starts at each level, outermost first."""

    __array_priority__ = 100
    __array_ufunc__ = None

    def __init__(
        self, flat_values: Any, nested_row_splits: Sequence[Any], widths: Sequence[int | None] = ()
    ) -> None:
        """`widths` has, for each level, the length of its rows if they are known to have one."""
        self.given_values, self.given_splits = flat_values, tuple(nested_row_splits)
        self._values = Conversions()
        self.nested_row_splits = tuple(component(x, dtypes.int64) for x in self.given_splits)
        self.widths = tuple(widths) or (None,) * len(self.nested_row_splits)

    @classmethod
    def of_rows(cls, values: Any, row_splits: Any, width: int | None = None) -> "RaggedTensor":
        """`from_row_splits` without its checks."""
        if isinstance(values, RaggedTensor):
            return cls(values.given_values, (row_splits, *values.nested_row_splits), (width, *values.widths))
        return cls(values, (row_splits,), (width,))

    from_row_splits = _RaggedFunction(is_static=True)
    from_row_lengths = _RaggedFunction(is_static=True)
    from_row_starts = _RaggedFunction(is_static=True)
    from_row_limits = _RaggedFunction(is_static=True)
    from_value_rowids = _RaggedFunction(is_static=True)
    from_uniform_row_length = _RaggedFunction(is_static=True)
    from_nested_row_splits = _RaggedFunction(is_static=True)
    from_nested_row_lengths = _RaggedFunction(is_static=True)
    from_nested_value_rowids = _RaggedFunction(is_static=True)
    from_tensor = _RaggedFunction(is_static=True)
    from_sparse = _RaggedFunction(is_static=True)
    _from_row_partition = _RaggedFunction(is_static=True)
    to_tensor = _RaggedFunction()
    to_sparse = _RaggedFunction()
    bounding_shape = _RaggedFunction()
    merge_dims = _RaggedFunction()
    apply_op = _RaggedFunction()
    __getitem__ = _RaggedFunction()

    @property
    def flat_values(self) -> Any:
        return self._values.of(self.given_values)

    @property
    def row_splits(self) -> Any:
        return self.nested_row_splits[0]

    @property
    def values(self) -> Any:
        inner = self.nested_row_splits[1:]
        return RaggedTensor(self.flat_values, inner, self.widths[1:]) if inner else self.flat_values

    @property
    def dtype(self) -> DType:
        return self.flat_values.dtype

    @property
    def ragged_rank(self) -> int:
        return len(self.nested_row_splits)

    @property
    def uniform_row_length(self) -> Tensor | None:
        return None if self.widths[0] is None else raw.Cast(self.widths[0], DstT=self.row_splits.dtype)

    @property
    def shape(self) -> TensorShape:
        (count,) = shapes.with_rank(self.row_splits.shape.lengths, 1)
        outer = (None if count is None else count - 1, *self.widths)
        return TensorShape(shapes.concatenate(outer, shapes.subshape(self.flat_values.shape.lengths, 1)))

    def get_shape(self) -> TensorShape:
        return self.shape

    def nrows(self, out_type: Any = None, name: str | None = None) -> Tensor:
        return raw.Size(self.row_splits, out_type=out_type or self.row_splits.dtype, name=name) - 1

    def row_starts(self, name: str | None = None) -> Tensor:
        return self.row_splits[:-1]

    def row_limits(self, name: str | None = None) -> Tensor:
        return self.row_splits[1:]

    def row_lengths(self, axis: int = 1, name: str | None = None) -> Any:
        """The lengths along an axis, in the shape of the axes before it."""
        axis = axis if axis >= 0 else shapes.normalize_axis(axis, len(self.shape))
        if axis <= 1:
            return raw.Sub(self.row_limits(), self.row_starts(), name=name) if axis else self.nrows()
        if isinstance(values := self.values, RaggedTensor):
            return self.with_values(values.row_lengths(axis - 1))
        sizes = raw.Shape(values, out_type=self.row_splits.dtype)
        return self.with_values(raw.Fill(sizes[: axis - 1], sizes[axis - 1]))

    def value_rowids(self, name: str | None = None) -> Tensor:
        splits = self.row_splits
        positions = raw.Range(0, splits[-1], 1)
        return raw.UpperBound(splits[None, 1:], positions[None], out_type=splits.dtype, name=name)[0]

    def _levels(self) -> Iterator["RaggedTensor"]:
        return (RaggedTensor(self.given_values, self.nested_row_splits[k:]) for k in range(self.ragged_rank))

    def nested_row_lengths(self, name: str | None = None) -> tuple[Tensor, ...]:
        return tuple(level.row_lengths() for level in self._levels())

    def nested_value_rowids(self, name: str | None = None) -> tuple[Tensor, ...]:
        return tuple(level.value_rowids() for level in self._levels())

    def with_values(self, new_values: Any) -> "RaggedTensor":
        return self.of_rows(new_values, self.row_splits, self.widths[0])

    def with_flat_values(self, new_values: Any) -> "RaggedTensor":
        return reduce(
            lambda values, level: self.of_rows(values, *level),
            zip(self.nested_row_splits[::-1], self.widths[::-1], strict=True),
            new_values,
        )

    def with_row_splits_dtype(self, dtype: Any) -> "RaggedTensor":
        splits = [raw.Cast(x, DstT=dtype) for x in self.nested_row_splits]
        return RaggedTensor(self.given_values, splits, self.widths)

    def to_list(self) -> list[Any]:
        flat = self.given_values
        rows = flat if isinstance(flat, list) else np.asarray(flat).tolist()
        for splits in reversed(self.nested_row_splits):
            rows = [rows[start:stop] for start, stop in pairwise(np.asarray(splits).tolist())]
        return rows

    def numpy(self) -> Any:
        """An array of the rows as objects, unless they all have one length."""
        values, splits = self.values.numpy(), self.row_splits.numpy()
        if len(lengths := set(np.diff(splits).tolist())) <= 1:
            return values.reshape(len(splits) - 1, max(lengths, default=0), *values.shape[1:])
        return np.fromiter((values[start:stop] for start, stop in pairwise(splits)), object)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self.row_splits) - 1))

    def __bool__(self) -> bool:
        raise TypeError("a RaggedTensor is neither true nor false; use reduce_any or reduce_all")

    def __tf_flatten__(self) -> tuple[tuple[int | None, ...], tuple[Any, ...]]:
        return self.widths, (self.flat_values, *self.nested_row_splits)

    @classmethod
    def __tf_unflatten__(cls, widths: tuple[int | None, ...], components: tuple[Any, ...]) -> Self:
        return cls(components[0], components[1:], widths)

    def __hash__(self) -> int:
        """As for tensors, only one of a plain graph has a hash, so that it can be a key of feeds."""
        return hash(self.flat_values) ^ id(self)

    def __repr__(self) -> str:
        try:
            return f"<{printing.prefix}.RaggedTensor {_shown(self.numpy())}>"
        except TypeError:  # Its parts have no values yet.
            return f"{printing.prefix}.RaggedTensor(values={self.values!s}, row_splits={self.row_splits!s})"


def _shown(item: Any) -> str:
    """A row or a value. NumPy wraps long rows, and leaves out the middle of very long ones."""
    if isinstance(item, np.ndarray):
        return np.array2string(item, separator=", ", formatter={"all": _shown}) if item.size else "[]"
    return str(item)


def _operator(name: str) -> Callable[..., Any]:
    return lambda *operands: ragged_functions.get()["apply_operator"](name, operands)


_REFLECTED = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_UNREFLECTED = ("neg", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne")
for _name in (*_REFLECTED, *(f"r{x}" for x in _REFLECTED), *_UNREFLECTED):
    setattr(RaggedTensor, f"__{_name}__", _operator(f"__{_name}__"))
