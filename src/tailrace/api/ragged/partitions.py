"""The ways to say which values make up each row."""

from collections.abc import Callable, Sequence
from typing import Any

from tailrace.api.debugging import assert_equal, assert_non_negative
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import as_tensor, length_of, rank_of, static_value
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


def as_ragged_or_tensor(value: Any) -> Any:
    return value if isinstance(value, RaggedTensor) else as_tensor(value)


def rank(x: Any) -> int:
    if isinstance(x, RaggedTensor):
        return x.ragged_rank + rank(x.flat_values)
    return rank_of(as_tensor(x), "a function of ragged tensors")


def wide(value: Any) -> Tensor:
    return converted(convert_to_tensor(value, dtype_hint=dtypes.int64), dtypes.int64)


def count_rows(x: Any) -> Tensor:
    if isinstance(x, RaggedTensor):
        return wide(length_of(x.row_splits, 0) - 1)
    if (x := as_tensor(x)).dims == ():
        raise invalid("the values of a ragged tensor must have rank 1 or more")
    return wide(length_of(x, 0))


def splits_of(lengths: Tensor) -> Tensor:
    return raw.Pad(raw.Cumsum(lengths, 0), [[1, 0]])


def spans(starts: Any, limits: Any, step: Any = 1) -> tuple[Tensor, Tensor]:
    """The row splits and the values of a range for each start and limit."""
    return raw.RaggedRange(wide(starts), wide(limits), wide(step))


def _vector(value: Any, what: str) -> Tensor:
    x = convert_to_tensor(value, dtype_hint=dtypes.int64)
    if x.dtype not in (dtypes.int32, dtypes.int64) or x.ndim not in (None, 1):
        raise invalid(f"{what} must be a vector of int32 or int64, but is {x.dtype} of shape {x.shape}")
    return x if x.ndim else raw.EnsureShape(x, shape=(None,))


def row_splits_to_segment_ids(splits: Any, name: str | None = None, out_type: Any = None) -> Tensor:
    """The row of each value."""
    ids = RaggedTensor(None, [_vector(splits, "splits")]).value_rowids(name)
    return converted(ids, dtypes.as_dtype(out_type or ids.dtype))


def segment_ids_to_row_splits(
    segment_ids: Any, num_segments: Any = None, out_type: Any = None, name: str | None = None
) -> Tensor:
    ids = _vector(segment_ids, "segment_ids")
    count = raw.Maximum(raw.Max(ids, 0), -1) + 1 if num_segments is None else num_segments
    lengths = raw.UnsortedSegmentSum(raw.OnesLike(ids), ids, count, name=name)
    return converted(splits_of(lengths), dtypes.as_dtype(out_type or ids.dtype))


def checked_splits(row_splits: Any, validate: bool) -> Tensor:
    splits = _vector(row_splits, "row_splits")
    if splits.dims == (0,):
        raise invalid("row_splits is empty, but must start with 0")
    if validate:
        assert_equal(splits[0], 0, "the first row must start at 0")
        assert_non_negative(splits[1:] - splits[:-1], "a row's length must not be negative")
    return splits


def from_row_splits(
    values: Any, row_splits: Any, name: str | None = None, validate: bool = True
) -> RaggedTensor:
    splits = checked_splits(row_splits, validate)
    if validate:
        assert_equal(wide(splits[-1]), count_rows(values), "the rows must cover the values exactly")
    return RaggedTensor.of_rows(values, splits)


def from_row_lengths(
    values: Any, row_lengths: Any, name: str | None = None, validate: bool = True
) -> RaggedTensor:
    return from_row_splits(values, splits_of(_vector(row_lengths, "row_lengths")), name, validate)


def from_row_starts(
    values: Any, row_starts: Any, name: str | None = None, validate: bool = True
) -> RaggedTensor:
    starts = _vector(row_starts, "row_starts")
    end = converted(count_rows(values), starts.dtype)
    return from_row_splits(values, raw.ConcatV2([starts, end[None]], 0), name, validate)


def from_row_limits(
    values: Any, row_limits: Any, name: str | None = None, validate: bool = True
) -> RaggedTensor:
    return from_row_splits(values, raw.Pad(_vector(row_limits, "row_limits"), [[1, 0]]), name, validate)


def from_value_rowids(
    values: Any, value_rowids: Any, nrows: Any = None, name: str | None = None, validate: bool = True
) -> RaggedTensor:
    ids = _vector(value_rowids, "value_rowids")
    if validate:
        assert_non_negative(ids - raw.Pad(ids, [[1, 0]])[:-1], "value_rowids must be sorted, from 0 up")
    return from_row_splits(values, segment_ids_to_row_splits(ids, nrows), name, validate)


def from_uniform_row_length(
    values: Any, uniform_row_length: Any, nrows: Any = None, validate: bool = True, name: str | None = None
) -> RaggedTensor:
    width = wide(uniform_row_length)
    count = count_rows(values) // raw.Maximum(width, 1) if nrows is None else wide(nrows)
    splits = from_row_splits(values, raw.Range(0, count + 1, 1) * width, name, validate).row_splits
    return RaggedTensor.of_rows(values, splits, static_value(width))


def _nested(build: Callable[..., RaggedTensor], values: Any, *levels: Sequence[Any], validate: bool) -> Any:
    for level in reversed(list(zip(*levels, strict=True))):
        values = build(values, *level, validate=validate)
    return as_ragged_or_tensor(values)


def from_nested_row_splits(
    flat_values: Any, nested_row_splits: Any, name: str | None = None, validate: bool = True
) -> Any:
    return _nested(from_row_splits, flat_values, nested_row_splits, validate=validate)


def from_nested_row_lengths(
    flat_values: Any, nested_row_lengths: Any, name: str | None = None, validate: bool = True
) -> Any:
    return _nested(from_row_lengths, flat_values, nested_row_lengths, validate=validate)


def from_nested_value_rowids(
    flat_values: Any,
    nested_value_rowids: Any,
    nested_nrows: Any = None,
    name: str | None = None,
    validate: bool = True,
) -> Any:
    counts = [None] * len(nested_value_rowids) if nested_nrows is None else nested_nrows
    return _nested(from_value_rowids, flat_values, nested_value_rowids, counts, validate=validate)


def with_levels(x: Any, levels: int) -> Any:
    """The same elements, with at least this many axes held as rows."""
    if levels <= 0:
        return x
    if isinstance(x, RaggedTensor):
        return x if x.ragged_rank >= levels else x.with_values(with_levels(x.values, levels - 1))
    if rank(x) < 2:
        raise invalid(f"a tensor of shape {x.shape} has too few axes to be ragged")
    count, width, *inner = (wide(length_of(x, axis)) for axis in range(rank(x)))
    values = with_levels(raw.Reshape(x, [count * width, *inner]), levels - 1)
    return from_uniform_row_length(values, width, count, validate=False)


def take(x: Any, rows: Tensor) -> Any:
    """The rows with these numbers."""
    if not isinstance(x, RaggedTensor):
        return raw.GatherV2(x, rows, 0)
    splits, positions = spans(raw.GatherV2(x.row_starts(), rows, 0), raw.GatherV2(x.row_limits(), rows, 0))
    return RaggedTensor.of_rows(take(x.values, positions), converted(splits, x.row_splits.dtype), x.widths[0])


def positions_in_rows(x: RaggedTensor, rows: Tensor, offsets: Tensor) -> Tensor:
    """Where among the values each offset into its row lies."""
    offsets, lengths = wide(offsets), wide(take(x.row_lengths(), rows))
    assert_equal((offsets >= 0) & (offsets < lengths), True, "an index is outside its row")
    return wide(take(x.row_starts(), rows)) + offsets


def check_same_rows(a: RaggedTensor, b: RaggedTensor) -> None:
    if a.row_splits is not b.row_splits:
        assert_equal(count_rows(a), count_rows(b), "the ragged tensors differ in their numbers of rows")
        assert_equal(wide(a.row_splits), wide(b.row_splits), "the ragged tensors differ in their rows")
