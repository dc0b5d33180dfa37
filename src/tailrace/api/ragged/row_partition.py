"""`tr.experimental.RowPartition`: how values are divided into rows, apart from the values."""

from typing import Any, Self

from tailrace.api.debugging import assert_equal
from tailrace.api.ragged.partitions import (
    checked_splits,
    from_row_splits,
    from_value_rowids,
    spans,
    splits_of,
)
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import static_value
from tailrace.core import dtypes, nest, printing
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


def _indices(value: Any, dtype: Any, dtype_hint: Any) -> Tensor:
    x = convert_to_tensor(value, dtype_hint=dtype or dtype_hint or dtypes.int64)
    return converted(x, dtypes.as_dtype(dtype or x.dtype))


class RowPartition(nest.Composite):
    """Make one with a `from_` method. It is uniform only if its rows' one length is a constant."""

    def __init__(self, row_splits: Any, width: int | None = None) -> None:
        self._rows = RaggedTensor.of_rows(None, row_splits, width)

    @classmethod
    def from_row_splits(
        cls, row_splits: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> Self:
        return cls(checked_splits(_indices(row_splits, dtype, dtype_hint), validate))

    @classmethod
    def from_row_lengths(
        cls, row_lengths: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> Self:
        return cls.from_row_splits(splits_of(_indices(row_lengths, dtype, dtype_hint)), validate)

    @classmethod
    def from_row_starts(
        cls, row_starts: Any, nvals: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> Self:
        starts = _indices(row_starts, dtype, dtype_hint)
        return cls.from_row_splits(
            raw.ConcatV2([starts, _indices(nvals, starts.dtype, None)[None]], 0), validate
        )

    @classmethod
    def from_row_limits(
        cls, row_limits: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> Self:
        return cls.from_row_splits(raw.Pad(_indices(row_limits, dtype, dtype_hint), [[1, 0]]), validate)

    @classmethod
    def from_value_rowids(
        cls,
        value_rowids: Any,
        nrows: Any = None,
        validate: bool = True,
        dtype: Any = None,
        dtype_hint: Any = None,
    ) -> Self:
        ids = _indices(value_rowids, dtype, dtype_hint)
        return cls(from_value_rowids(ids, ids, nrows, validate=validate).row_splits)

    @classmethod
    def from_uniform_row_length(
        cls,
        uniform_row_length: Any,
        nvals: Any = None,
        nrows: Any = None,
        validate: bool = True,
        dtype: Any = None,
        dtype_hint: Any = None,
    ) -> Self:
        if nvals is None and nrows is None:
            raise invalid("give nvals or nrows")
        width = _indices(uniform_row_length, dtype, dtype_hint)
        total = None if nvals is None else _indices(nvals, width.dtype, None)
        count = total // raw.Maximum(width, 1) if nrows is None else _indices(nrows, width.dtype, None)
        if validate and total is not None:
            assert_equal(count * width, total, "the rows must cover the values exactly")
        return cls(checked_splits(raw.Range(0, count + 1, 1) * width, validate), static_value(width))

    @property
    def dtype(self) -> DType:
        return self.row_splits().dtype

    def row_splits(self) -> Tensor:
        return self._rows.row_splits

    def row_starts(self) -> Tensor:
        return self._rows.row_starts()

    def row_limits(self) -> Tensor:
        return self._rows.row_limits()

    def row_lengths(self) -> Tensor:
        return self._rows.row_lengths()

    def value_rowids(self) -> Tensor:
        return self._rows.value_rowids()

    def offsets_in_rows(self) -> Tensor:
        return converted(spans(0, self.row_lengths())[1], self.dtype)

    def nrows(self) -> Tensor:
        return self._rows.nrows()

    def nvals(self) -> Tensor:
        return self.row_splits()[-1]

    def uniform_row_length(self) -> Tensor | None:
        return self._rows.uniform_row_length

    def is_uniform(self) -> bool:
        return self.static_uniform_row_length is not None

    @property
    def static_nrows(self) -> int | None:
        return None if (count := self.row_splits().shape.length(0)) is None else count - 1

    @property
    def static_nvals(self) -> int | None:
        return None if (splits := static_value(self.row_splits())) is None else splits[-1]

    @property
    def static_uniform_row_length(self) -> int | None:
        return self._rows.widths[0]

    def with_dtype(self, dtype: Any) -> Self:
        return type(self)(_indices(self.row_splits(), dtype, None), self.static_uniform_row_length)

    def __tf_flatten__(self) -> tuple[int | None, tuple[Any, ...]]:
        return self.static_uniform_row_length, (self.row_splits(),)

    @classmethod
    def __tf_unflatten__(cls, width: int | None, components: tuple[Any, ...]) -> Self:
        return cls(components[0], width)

    def __repr__(self) -> str:
        return f"{printing.prefix}.RowPartition(row_splits={self.row_splits()})"


def _from_row_partition(values: Any, row_partition: RowPartition, validate: bool = True) -> RaggedTensor:
    splits = from_row_splits(values, row_partition.row_splits(), validate=validate).row_splits
    return RaggedTensor.of_rows(values, splits, row_partition.static_uniform_row_length)
