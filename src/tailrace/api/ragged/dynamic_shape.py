"""`tr.experimental.DynamicRaggedShape`, the `shape` of a ragged tensor, and the ops that take one."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from tailrace.api.debugging import assert_equal
from tailrace.api.ragged.elementwise import broadcast
from tailrace.api.ragged.partitions import as_ragged_or_tensor, count_rows, rank, wide
from tailrace.api.ragged.row_partition import RowPartition
from tailrace.api.values import RaggedValue, ragged_functions
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import as_index, static_value
from tailrace.core import dtypes
from tailrace.core.dispatch import converted, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


class DynamicRaggedShape(RaggedValue):
    """The partitions of a ragged tensor, outermost first, and the shape of its flat values."""

    def __init__(
        self,
        row_partitions: Sequence[RowPartition],
        inner_shape: Any,
        dtype: Any = None,
        validate: bool = False,
        static_inner_shape: Any = None,
    ) -> None:
        """`static_inner_shape` is a hint for tracing, which is not needed."""
        given = (x.dtype for x in (*row_partitions, inner_shape) if isinstance(x, RowPartition | Tensor))
        kinds = set(given)
        dtype = dtypes.as_dtype(dtype or (dtypes.int32 if kinds == {dtypes.int32} else dtypes.int64))
        self.row_partitions = tuple(x.with_dtype(dtype) for x in row_partitions)
        self.inner_shape = converted(as_index(inner_shape), dtype)
        for k, outer in enumerate(self.row_partitions if validate else (), 1):
            count = self.row_partitions[k].nrows() if k < len(row_partitions) else self.inner_shape[0]
            assert_equal(outer.nvals(), count, "each partition must cover the rows of the next exactly")

    @classmethod
    def from_lengths(
        cls, lengths: Sequence[Any], num_row_partitions: int | None = None, dtype: Any = dtypes.int64
    ) -> Self:
        """For each axis its one length, or a tuple of its rows' lengths."""
        if not isinstance(lengths, list) or not all(isinstance(n, int | tuple) for n in lengths):
            raise invalid(f"lengths must be a list of integers and tuples of them, not {lengths!r}")
        least = max((axis for axis, n in enumerate(lengths) if isinstance(n, tuple)), default=0)
        levels = least if num_row_partitions is None else num_row_partitions
        if not least <= levels < max(len(lengths), 1) or (lengths and isinstance(lengths[0], tuple)):
            raise invalid(f"the lengths {lengths} cannot have {levels} row partitions")
        if not levels:
            return cls((), lengths, dtype)
        count, found = lengths[0], []
        for n in lengths[1 : levels + 1]:
            rows = n if isinstance(n, tuple) else (n,) * count
            if len(rows) != count:
                raise invalid(f"there are {count} rows, but lengths for {len(rows)}")
            found.append(
                RowPartition(
                    RowPartition.from_row_lengths(wide(list(rows))).row_splits(), None if rows is n else n
                )
            )
            count = sum(rows)
        return cls(found, [count, *lengths[levels + 1 :]], dtype)

    @classmethod
    def from_row_partitions(cls, row_partitions: Sequence[RowPartition], dtype: Any = None) -> Self:
        if not row_partitions:
            raise invalid("there are no row partitions")
        return cls(row_partitions, row_partitions[-1].nvals()[None], dtype)

    @classmethod
    def from_tensor(cls, t: Any, dtype: Any = None) -> Self:
        if not isinstance(t, RaggedTensor):
            return cls((), raw.Shape(t), dtype)
        levels = list(map(RowPartition, t.nested_row_splits, t.widths))
        return cls(levels, raw.Shape(t.flat_values), dtype or t.row_splits.dtype)

    @property
    def dtype(self) -> DType:
        return self.inner_shape.dtype

    @property
    def num_row_partitions(self) -> int:
        return len(self.row_partitions)

    @property
    def inner_rank(self) -> int | None:
        return self.inner_shape.shape.length(0)

    @property
    def rank(self) -> int | None:
        return None if self.inner_rank is None else self.num_row_partitions + self.inner_rank

    def is_uniform(self, axis: int) -> bool:
        if not isinstance(axis, int) or not 0 <= axis < (self.rank or axis + 1):
            raise invalid(f"a shape of rank {self.rank} has no axis {axis!r}", also=IndexError)
        return not 0 < axis <= self.num_row_partitions or self.row_partitions[axis - 1].is_uniform()

    def static_lengths(self, ragged_lengths: bool = True) -> list[Any]:
        """As `from_lengths` takes them, with None for what is not known yet."""
        inner = [...] if (known := self.inner_shape.static.entries()) is None else list(known)
        if not self.row_partitions:
            return inner

        def lengths(rows: RowPartition) -> Any:
            if rows.is_uniform() or not ragged_lengths or (found := static_value(rows.row_lengths())) is None:
                return rows.static_uniform_row_length
            return tuple(found)

        return [
            self.row_partitions[0].static_nrows,
            *map(lengths, self.row_partitions),
            *inner[known is not None :],
        ]

    def with_dtype(self, dtype: Any) -> Self:
        return type(self)(self.row_partitions, self.inner_shape, dtype)

    def __getitem__(self, index: Any) -> Any:
        """The length of a uniform axis, or the shape of some of the axes."""
        if isinstance(index, slice):
            return self._sliced(index)
        if not isinstance(index, int):
            raise invalid(f"a shape's index must be an int or a slice, not {index!r}", also=TypeError)
        if not self.is_uniform(axis := index + (self.rank or 0) if index < 0 else index):
            raise invalid(f"axis {axis} is ragged, so it has no one length")
        if axis > self.num_row_partitions or not self.row_partitions:
            return self.inner_shape[axis - self.num_row_partitions]
        return self.row_partitions[axis - 1].uniform_row_length() if axis else self.row_partitions[0].nrows()

    def _sliced(self, part: slice) -> Self:
        if self.rank is None or part.step not in (None, 1):
            raise invalid("only a shape of known rank can be sliced, and only in steps of 1", also=IndexError)
        start, stop, _ = part.indices(self.rank)
        if start or stop <= 1 or not self.row_partitions:
            return type(self)((), [self[axis] for axis in range(start, stop)], self.dtype)
        if stop <= self.num_row_partitions:
            return self.from_row_partitions(self.row_partitions[: stop - 1])
        return type(self)(self.row_partitions, self.inner_shape[: stop - self.num_row_partitions])

    def around(self, flat_values: Tensor) -> Any:
        """The tensor of this shape that has these values."""
        if not (levels := self.row_partitions):
            return flat_values
        return RaggedTensor(
            flat_values, [x.row_splits() for x in levels], [x.static_uniform_row_length for x in levels]
        )

    def apply_op(self, op_name: str, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        return ragged_functions.get()["apply_op"](self, op_name, inputs, attrs)

    def __tf_flatten__(self) -> tuple[None, tuple[Any, ...]]:
        return None, (*self.row_partitions, self.inner_shape)

    @classmethod
    def __tf_unflatten__(cls, _: None, components: tuple[Any, ...]) -> Self:
        shape = object.__new__(cls)  # The components need not be tensors.
        shape.row_partitions, shape.inner_shape = components[:-1], components[-1]
        return shape

    def __repr__(self) -> str:
        lengths = self.static_lengths()
        return f"<DynamicRaggedShape lengths={lengths} num_row_partitions={self.num_row_partitions}>"


def _as_shape(shape: Any) -> DynamicRaggedShape:
    return shape if isinstance(shape, DynamicRaggedShape) else DynamicRaggedShape((), shape)


def shape_of(x: RaggedTensor, out_type: Any = None) -> DynamicRaggedShape:
    return DynamicRaggedShape.from_tensor(x, out_type)


def fill(shape: DynamicRaggedShape, value: Any) -> Any:
    return shape.around(raw.Fill(shape.inner_shape, value))


def reshape(x: Any, shape: Any) -> Any:
    shape = _as_shape(shape)
    return shape.around(raw.Reshape(getattr(x, "flat_values", x), shape.inner_shape))


def broadcast_shapes(a: Any, b: Any) -> DynamicRaggedShape:
    a, b = _as_shape(a), _as_shape(b)
    dtype = (a if a.row_partitions else b).dtype
    return DynamicRaggedShape.from_tensor(broadcast(raw.LogicalOr, fill(a, False), fill(b, False)), dtype)


def broadcast_to(x: Any, shape: Any) -> Any:
    x, model = as_ragged_or_tensor(x), fill(shape := _as_shape(shape), False)
    if rank(x) > rank(model):
        raise invalid(f"a tensor of rank {rank(x)} cannot be broadcast to rank {rank(model)}")
    spread = broadcast(lambda values, like: raw.BroadcastTo(values, raw.Shape(like)), x, model)
    assert_equal(count_rows(spread), count_rows(model), "the tensor has more rows than the shape")
    return reshape(spread, shape)
