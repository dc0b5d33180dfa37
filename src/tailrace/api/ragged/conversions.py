"""Between ragged tensors and padded or sparse ones."""

from typing import Any

from tailrace.api.debugging import assert_equal
from tailrace.api.ragged.partitions import (
    count_rows,
    from_value_rowids,
    rank,
    spans,
    splits_of,
    take,
    wide,
    with_levels,
)
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.values.sparse_tensor import SparseTensor
from tailrace.api.wrapping import as_tensor
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Operand, Tensor


def bounding_shape(
    x: RaggedTensor, axis: Any = None, name: str | None = None, out_type: Any = None
) -> Tensor:
    """The shape of the smallest dense tensor that would hold it."""
    longest = [
        wide(raw.Maximum(raw.Max(lengths, 0), 0) if width is None else width)
        for lengths, width in zip(x.nested_row_lengths(), x.widths, strict=True)
    ]
    sizes = raw.ConcatV2([[count_rows(x), *longest], wide(raw.Shape(x.flat_values)[1:])], 0)
    sizes = converted(sizes, dtypes.as_dtype(out_type or x.row_splits.dtype))
    return sizes if axis is None else raw.GatherV2(sizes, as_tensor(axis) % raw.Size(sizes), 0, name=name)


def to_tensor(
    x: RaggedTensor, default_value: Any = None, name: str | None = None, shape: Any = None
) -> Tensor:
    """Padded, or cut, to `shape`, in which None is the longest row's length."""
    blank = "" if x.dtype is dtypes.string else False if x.dtype.is_bool else 0
    default = convert_to_tensor(blank if default_value is None else default_value, x.dtype)
    if isinstance(shape, Operand):
        sizes = wide(shape)
    elif shape is None or (isinstance(shape, TensorShape) and shape.rank is None):
        sizes = bounding_shape(x, out_type=dtypes.int64) if any(x.widths) else wide(-1)
    else:
        sizes = raw.Pack([wide(-1 if n is None else n) for n in shape])
    kinds = ["ROW_SPLITS"] * x.ragged_rank
    splits = list(map(wide, x.nested_row_splits))
    dense = raw.RaggedTensorToTensor(
        sizes, x.flat_values, default, splits, row_partition_types=kinds, name=name
    )
    if shape is None:
        dense.set_shape(x.shape)
    return dense


def to_sparse(x: RaggedTensor, name: str | None = None) -> SparseTensor:
    return SparseTensor(
        *raw.RaggedTensorToSparse(list(map(wide, x.nested_row_splits)), x.flat_values, name=name)
    )


def from_sparse(st_input: SparseTensor, name: str | None = None, row_splits_dtype: Any = dtypes.int64) -> Any:
    """Of a matrix whose values are at the starts of their rows."""
    st_input.shape.with_rank(2)
    rows, columns = raw.Unpack(st_input.indices, num=2, axis=1)
    x = from_value_rowids(st_input.values, rows, st_input.dense_shape[0])
    assert_equal(columns, spans(0, x.row_lengths())[1], "the sparse tensor's rows must have no gaps")
    return x.with_row_splits_dtype(row_splits_dtype)


def _shortened(x: RaggedTensor, lengths: Any, level: int) -> RaggedTensor:
    if level:
        return x.with_values(_shortened(x.values, lengths, level - 1))
    lengths = raw.Minimum(raw.Maximum(wide(lengths), 0), x.row_lengths())
    return RaggedTensor.of_rows(
        take(x.values, spans(x.row_starts(), x.row_starts() + lengths)[1]), splits_of(lengths)
    )


def _lengths_without(padding: Any, rows: RaggedTensor) -> Tensor:
    """Only what ends a row counts as padding."""
    values = rows.values
    is_kept = raw.Any(
        raw.NotEqual(values, convert_to_tensor(padding, values.dtype)), wide(list(range(1, rank(values))))
    )
    ends = raw.SelectV2(is_kept, spans(0, rows.row_lengths())[1] + 1, 0)
    return raw.UnsortedSegmentMax(ends, rows.value_rowids(), rows.nrows())


def from_tensor(
    tensor: Any,
    lengths: Any = None,
    padding: Any = None,
    ragged_rank: int = 1,
    name: str | None = None,
    row_splits_dtype: Any = dtypes.int64,
) -> RaggedTensor:
    """The innermost rows are cut to `lengths`, or lose their `padding`. A list has lengths for each level."""
    if lengths is not None and padding is not None:
        raise invalid("give lengths or padding, not both")
    if ragged_rank < 1:
        raise invalid(f"ragged_rank must be 1 or more, but is {ragged_rank}")
    is_nested = isinstance(lengths, list | tuple) and bool(lengths) and rank(lengths[0]) > 0
    x = with_levels(as_tensor(tensor), levels := len(lengths) if is_nested else ragged_rank)
    if padding is not None:
        lengths = _lengths_without(padding, RaggedTensor(x.flat_values, x.nested_row_splits[-1:]))
    for level, wanted in (
        enumerate(lengths) if is_nested else [] if lengths is None else [(levels - 1, lengths)]
    ):
        x = _shortened(x, wanted, level)
    return x.with_row_splits_dtype(row_splits_dtype)
