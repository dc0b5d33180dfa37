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
from tailrace.core.shapes import Shape
from tailrace.ops.common import operands
from tailrace.ops.common.numpy_extras import splits_of
from tailrace.ops.text import hash_functions, string_arrays

_VALUES = Types(dtypes.int64, dtypes.string)
_COUNT = Attr("int", minimum=0)
_SEPARATOR = b"_X_"
_INPUTS = "indices: N*int64, values: sparse_types, shapes: N*int64, dense_inputs: dense_types"
_OUTPUTS = "output_indices: int64, output_values: {}, output_shape: int64"
_COLUMNS: dict[str, Any] = {"N": _COUNT, "sparse_types": _VALUES.list(0), "dense_types": _VALUES.list(0)}
_HASHING: dict[str, Any] = {"hashed_output": bool, "num_buckets": _COUNT, "hash_key": int}


class _Column(NamedTuple):
    values: Array
    counts: Array  # how many of them belong to each row


class _Crosser(NamedTuple):
    prepare: Callable[[Array], Array]  # applied to each column's values
    combine: Callable[[list[Array]], Array]  # applied to those that were picked


_Sparse: TypeAlias = tuple[Array, Array, Array]


def _dense_column(x: Array) -> _Column:
    shapes.with_rank(x.shape, 2, "a dense input")
    return _Column(x.ravel(), np.full(len(x), x.shape[1]))


def _sparse_column(indices: Array, values: Array, shape: Array, keeps_strays: bool = False) -> _Column:
    shapes.with_rank(values.shape, 1, "a sparse input's values")
    shapes.merge(indices.shape, (len(values), 2), "the actual and the expected shape of the indices")
    shapes.merge(shape.shape, (2,), "the actual and the expected shape of a sparse input's shape")
    rows, batch = indices[:, 0], shape.item(0)
    operands.check_not_negative([batch], "the number of rows")
    if keeps_strays:  # An entry whose row has gone by joins the current one.
        rows = np.maximum.accumulate(rows.clip(0))
    misplaced = (rows < 0) | (rows >= batch)
    misplaced[1:] |= rows[1:] < rows[:-1]
    if misplaced.any():  # TensorFlow reads no further.
        rows = rows[: misplaced.argmax()]
    return _Column(values, np.bincount(rows, minlength=batch))


def _ragged_column(values: Array, splits: Array) -> _Column:
    shapes.with_rank(values.shape, 1, "a ragged input's values")
    string_arrays.read_splits(splits, len(values), "a ragged input's row splits")
    return _Column(values, np.diff(splits).astype(np.int64))


def _columns(make: Callable[..., _Column], *parts: list[Array]) -> list[_Column]:
    if len(lengths := {len(part) for part in parts}) > 1:
        raise InvalidArgumentError(f"the lists that make up the inputs differ in length: {sorted(lengths)}")
    return list(map(make, *parts))


def _cross(columns: Sequence[_Column], crosser: _Crosser) -> _Sparse:
    if len(batches := {len(column.counts) for column in columns}) > 1:
        raise InvalidArgumentError(f"the inputs must have equally many rows, but have {sorted(batches)}")
    if not columns:
        return (
            np.zeros((0, 2), np.int64),
            crosser.combine([crosser.prepare(np.zeros(0, object))]),
            np.zeros(2, np.int64),
        )
    counts = np.prod([column.counts for column in columns], axis=0, dtype=np.float64)
    string_arrays.check_room(np.nan_to_num(counts).sum() * 8 * (len(columns) + 3), "the crosses")
    indices, shape = string_arrays.sparse_layout(np.nan_to_num(counts).astype(np.int64))
    rows, rest = indices.T
    picked = []
    for values, widths in reversed(columns):  # The last column varies fastest.
        at = (widths.cumsum() - widths)[rows]
        if widths.max(initial=0) > 1:
            rest, within = np.divmod(rest, widths[rows])
            at += within
        picked.append(crosser.prepare(values)[at])
    return indices, crosser.combine(picked[::-1]), shape


def _joiner(separator: bytes) -> _Crosser:
    as_text = string_arrays.each(b"%d".__mod__)
    return _Crosser(
        lambda values: values if values.dtype == object else as_text(values),
        lambda picked: string_arrays.vector_of(
            map(separator.join, zip(*map(string_arrays.items, picked), strict=True))
        ),
    )


def _fingerprints(values: Array) -> Array:
    return (
        hash_functions.hash_all(hash_functions.farm, values.tolist())
        if values.dtype == object
        else values.view(np.uint64)
    )


def _hasher(num_buckets: int, key: int | None, prepare: Callable[[Array], Array] = _fingerprints) -> _Crosser:
    def combine(picked: list[Array]) -> Array:
        state, *rest = picked if key is None else [np.array([key & hash_functions.MASK], np.uint64), *picked]
        for part in rest:
            state = hash_functions.concatenate_fingerprints(state, part)
        return (state % np.uint64(num_buckets if num_buckets > 0 else (1 << 63) - 1)).view(np.int64)

    return _Crosser(prepare, combine)


def _crosser_for(dtype: DType, num_buckets: int, hash_key: int) -> _Crosser:
    """The output's type decides, in TensorFlow too: `hashed_output` only repeats it."""
    return _joiner(_SEPARATOR) if dtype is dtypes.string else _hasher(num_buckets, hash_key)


def _sparse_cross(crosser: _Crosser, *inputs: list[Array]) -> _Sparse:
    *sparse, dense = inputs
    return _cross(_columns(_sparse_column, *sparse) + _columns(_dense_column, dense), crosser)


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

    @staticmethod
    def kernel() -> Kernel:
        def low_bytes(x: Array) -> Array:
            """TensorFlow hashes only the first four bytes of an integer."""
            return x if x.dtype == object else x.astype("<u4").view("V4").astype(object)

        def cross(*inputs: Any) -> _Sparse:
            indices, values, sizes, dense, num_buckets, strong_hash, salt = inputs
            shapes.merge(salt.shape, (2,), "the actual and the expected shape of salt")
            buckets = operands.scalar(num_buckets, "num_buckets")
            if operands.scalar(strong_hash, "strong_hash"):
                crosser = _hasher(
                    buckets, None, lambda x: hash_functions.sip_all(salt.tolist(), low_bytes(x).tolist())
                )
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
    @staticmethod
    def shape(*inputs: Any) -> tuple[Shape, Shape]:
        return (None,), (None,)

    @staticmethod
    def kernel(
        input_order: str, num_buckets: int, hash_key: int, out_values_type: DType, out_row_splits_type: DType
    ) -> Kernel:
        crosser = _crosser_for(out_values_type, num_buckets, hash_key)

        def cross(*inputs: list[Array]) -> tuple[Array, Array]:
            kinds = {
                "R": _columns(_ragged_column, *inputs[:2]),
                "S": _columns(partial(_sparse_column, keeps_strays=True), *inputs[2:5]),
                "D": _columns(_dense_column, inputs[5]),
            }
            letters = "".join(letter * len(columns) for letter, columns in kinds.items())
            if sorted(input_order) != sorted(letters):
                raise InvalidArgumentError(f"input_order must rearrange {letters!r}, but is {input_order!r}")
            indices, values, shape = _cross([kinds[letter].pop(0) for letter in input_order], crosser)
            counts = np.bincount(indices[:, 0], minlength=shape[0])
            return values, splits_of(counts, out_row_splits_type.numpy)

        return cross
