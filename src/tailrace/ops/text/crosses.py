"""Feature crosses: for each row, every way to pick one value from each column, joined or hashed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, Attr, Types
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.routines import Int64s, routine, u64
from tailrace.core.shapes import Shape
from tailrace.core.strings import Strings
from tailrace.ops.common import operands
from tailrace.ops.text import string_arrays
from tailrace.ops.text.hash_functions import (
    bucket_of,
    concatenate_fingerprints,
    farm_all,
    hashed,
    reciprocal_of,
    rows_as_strings,
    sip_all,
)
from tailrace.ops.text.joining import join_columns

_VALUES = Types(dtypes.int64, dtypes.string)
_COUNT = Attr("int", minimum=0)
SEPARATOR = b"_X_"
_COUNTLESS = 2.0**62
_INPUTS = "indices: N*int64, values: sparse_types, shapes: N*int64, dense_inputs: dense_types"
_OUTPUTS = "output_indices: int64, output_values: {}, output_shape: int64"
_COLUMNS: dict[str, Any] = {"N": _COUNT, "sparse_types": _VALUES.list(0), "dense_types": _VALUES.list(0)}
_HASHING: dict[str, Any] = {"hashed_output": bool, "num_buckets": _COUNT, "hash_key": int}


_Values: TypeAlias = Array | Strings
_Sparse: TypeAlias = tuple[Array, _Values, Array]
# Given each column's values, and which of them each cross picks, as a row for each column.
_Crosser: TypeAlias = Callable[[Sequence[_Values], Array], _Values]


class _Column(NamedTuple):
    values: _Values
    splits: Array  # where each row's values start, and where the last row's stop


def _dense_column(x: _Values) -> _Column:
    shapes.with_rank(x.shape, 2, "a dense input")
    return _Column(x, np.arange(x.shape[0] + 1) * x.shape[1])


@routine
def split_rows(indices: Int64s, keeps_strays: bool, splits: Int64s) -> None:
    """TensorFlow reads no further than a misplaced entry. If strays are kept, one joins the current row."""
    row, count = 0, 0
    splits[0] = 0
    for at in range(0, len(indices), 2):
        own = max(indices[at], row) if keeps_strays else indices[at]
        if own < row or own >= len(splits) - 1:
            break
        for passed in range(row, own):
            splits[passed + 1] = count
        row, count = own, count + 1
    for passed in range(row, len(splits) - 1):
        splits[passed + 1] = count


def _sparse_column(indices: Array, values: _Values, shape: Array, keeps_strays: bool = False) -> _Column:
    shapes.with_rank(values.shape, 1, "a sparse input's values")
    shapes.merge(indices.shape, (values.size, 2), "the actual and the expected shape of the indices")
    shapes.merge(shape.shape, (2,), "the actual and the expected shape of a sparse input's shape")
    operands.check_not_negative([batch := shape.item(0)], "the number of rows")
    split_rows(indices, keeps_strays, splits := np.empty(batch + 1, np.int64))
    return _Column(values, splits)


def _ragged_column(values: _Values, splits: Array) -> _Column:
    shapes.with_rank(values.shape, 1, "a ragged input's values")
    return _Column(values, string_arrays.read_splits(splits, values.size, "a ragged input's row splits"))


def _columns(make: Callable[..., _Column], *parts: list[Any]) -> list[_Column]:
    if len(lengths := {len(part) for part in parts}) > 1:
        raise InvalidArgumentError(f"the lists that make up the inputs differ in length: {sorted(lengths)}")
    return list(map(make, *parts))


@routine
def count_crosses(splits: Int64s, columns: list[Int64s]) -> float:
    """The splits are right only if the total is small enough to be of any use."""
    total = 0.0
    splits[0] = 0
    for row in range(len(splits) - 1):
        count = 1.0
        for column in columns:
            count = min(count * float(column[row + 1] - column[row]), _COUNTLESS)
        total += count
        splits[row + 1] = int(min(total, _COUNTLESS))
    return total


@routine
def pick(picks: Int64s, splits: Int64s, columns: list[Int64s]) -> None:
    total = splits[-1]
    for row in range(len(splits) - 1):
        run = splits[row + 1] - splits[row]
        for k, column in enumerate(columns):
            if run == 0:
                break
            # The last column varies fastest. This one keeps each value for `run` crosses.
            first, stop = column[row], column[row + 1]
            run //= stop - first
            picked, left = first, run
            for at in range(splits[row], splits[row + 1]):
                picks[k * total + at], left = picked, left - 1
                if left == 0:
                    picked, left = picked + 1 if picked + 1 < stop else first, run


def bytes_of_a_cross(columns: int) -> int:
    return 8 * (columns + 3)


def _cross(columns: Sequence[_Column], crosser: _Crosser) -> tuple[_Values, Array]:
    """The values and the row splits."""
    bounds = [column.splits for column in columns]
    if len(batches := {len(x) - 1 for x in bounds}) > 1:
        raise InvalidArgumentError(f"the inputs must have equally many rows, but have {sorted(batches)}")
    total = count_crosses(splits := np.empty(max(batches, default=0) + 1, np.int64), bounds)
    string_arrays.check_room(total * bytes_of_a_cross(len(columns)), "the crosses")
    pick(picks := np.empty((len(columns), int(total)), np.int64), splits, bounds)
    return crosser([column.values for column in columns], picks), splits


def _as_text(values: _Values) -> Strings:
    return values if isinstance(values, Strings) else Strings.of(string_arrays.each(b"%d".__mod__)(values))


def _joiner(separator: bytes) -> _Crosser:
    return lambda columns, picks: join_columns(
        [_as_text(x).take(own) for x, own in zip(columns, picks, strict=True)], separator, picks.shape[1:]
    )


@routine
def hash_crosses(
    out: Int64s, columns: list[Int64s], picks: Int64s, has_key: bool, key: int, buckets: int
) -> None:
    buckets = buckets if buckets > 0 else (1 << 63) - 1
    reciprocal = reciprocal_of(buckets)
    for at in range(len(out)):
        state = u64(key)
        for k, column in enumerate(columns):
            code = u64(column[picks[k * len(out) + at]])
            state = concatenate_fingerprints(state, code) if has_key or k > 0 else code
        out[at] = bucket_of(state, buckets, reciprocal)


def _fingerprints(values: _Values) -> Array:
    return hashed(farm_all, values, 0) if isinstance(values, Strings) else values


def _hasher(
    num_buckets: int, key: int | None, prepare: Callable[[_Values], Array] = _fingerprints
) -> _Crosser:
    def combine(columns: Sequence[_Values], picks: Array) -> Array:
        out = np.empty(picks.shape[1], np.int64)
        hash_crosses(out, [*map(prepare, columns)], picks, key is not None, key or 0, num_buckets)
        return out

    return combine


def _crosser_for(dtype: DType, num_buckets: int, hash_key: int) -> _Crosser:
    """The output's type decides, in TensorFlow too: `hashed_output` only repeats it."""
    return _joiner(SEPARATOR) if dtype is dtypes.string else _hasher(num_buckets, hash_key)


def _sparse_cross(crosser: _Crosser, *inputs: list[Any]) -> _Sparse:
    *sparse, dense = inputs
    values, splits = _cross(_columns(_sparse_column, *sparse) + _columns(_dense_column, dense), crosser)
    indices, shape = string_arrays.sparse_rows(splits)
    return indices, values, shape


def _sparse_shapes(*inputs: Any) -> tuple[Shape, ...]:
    return (None, 2), (None,), (2,)


@op(
    f"{_INPUTS} -> {_OUTPUTS.format('out_type')}",
    **_COLUMNS,
    **_HASHING,
    out_type=_VALUES,
    internal_type=_VALUES,
)
class SparseCross:
    shape = _sparse_shapes
    takes_packed = True

    @staticmethod
    def kernel(
        sparse_types: Sequence[DType],
        dense_types: Sequence[DType],
        out_type: DType,
        internal_type: DType,
        num_buckets: int,
        hash_key: int,
    ) -> Kernel:
        if internal_type is dtypes.string and dtypes.int64 in (*sparse_types, *dense_types):
            raise InvalidArgumentError("internal_type must be int64 where any input is")
        crosser = _crosser_for(out_type, num_buckets, hash_key)
        return lambda *inputs: _sparse_cross(crosser, *inputs)


@op(f"{_INPUTS}, sep: string -> {_OUTPUTS.format('string')}", **_COLUMNS)
class SparseCrossV2:
    shape = _sparse_shapes
    takes_packed = True

    @staticmethod
    def kernel() -> Kernel:
        return lambda *inputs: _sparse_cross(
            _joiner(string_arrays.scalar_text(inputs[4], "sep")), *inputs[:4]
        )


@op(
    f"{_INPUTS}, num_buckets: int64, strong_hash: bool, salt: int64 -> {_OUTPUTS.format('int64')}", **_COLUMNS
)
class SparseCrossHashed:
    shape = _sparse_shapes
    takes_packed = True

    @staticmethod
    def kernel() -> Kernel:
        def low_bytes(x: _Values) -> Strings:
            """TensorFlow hashes only the first four bytes of an integer."""
            return x if isinstance(x, Strings) else rows_as_strings(x.astype("<u4").ravel())

        def cross(*inputs: Any) -> _Sparse:
            indices, values, sizes, dense, num_buckets, strong_hash, salt = inputs
            shapes.merge(salt.shape, (2,), "the actual and the expected shape of salt")
            buckets = operands.scalar(num_buckets, "num_buckets")
            if operands.scalar(strong_hash, "strong_hash"):
                crosser = _hasher(buckets, None, lambda x: hashed(sip_all, low_bytes(x), 0, *salt.tolist()))
            else:
                crosser, values = _hasher(buckets, None), list(map(low_bytes, values))
            return _sparse_cross(crosser, indices, values, sizes, dense)

        return cross


@op(
    "ragged_values: ragged_values_types, ragged_row_splits: ragged_splits_types, "
    "sparse_indices: Nsparse*int64, sparse_values: sparse_values_types, sparse_shape: Nsparse*int64, "
    "dense_inputs: dense_types -> output_values: out_values_type, output_row_splits: out_row_splits_type",
    Nsparse=_COUNT,
    input_order=str,
    **_HASHING,
    ragged_values_types=_VALUES.list(0),
    ragged_splits_types=INDEX.list(0),
    sparse_values_types=_VALUES.list(0),
    dense_types=_VALUES.list(0),
    out_values_type=_VALUES,
    out_row_splits_type=INDEX,
)
class RaggedCross:
    takes_packed = True

    @staticmethod
    def shape(*inputs: Any) -> tuple[Shape, Shape]:
        return (None,), (None,)

    @staticmethod
    def kernel(
        input_order: str, num_buckets: int, hash_key: int, out_values_type: DType, out_row_splits_type: DType
    ) -> Kernel:
        crosser = _crosser_for(out_values_type, num_buckets, hash_key)

        def cross(*inputs: list[Any]) -> tuple[_Values, Array]:
            kinds = {
                "R": _columns(_ragged_column, *inputs[:2]),
                "S": _columns(partial(_sparse_column, keeps_strays=True), *inputs[2:5]),
                "D": _columns(_dense_column, inputs[5]),
            }
            letters = "".join(letter * len(columns) for letter, columns in kinds.items())
            if sorted(input_order) != sorted(letters):
                raise InvalidArgumentError(f"input_order must rearrange {letters!r}, but is {input_order!r}")
            values, splits = _cross([kinds[letter].pop(0) for letter in input_order], crosser)
            return values, splits.astype(out_row_splits_type.numpy, copy=False)

        return cross
