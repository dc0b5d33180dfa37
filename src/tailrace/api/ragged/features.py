"""Rows of features crossed with each other, and filled where they are empty."""

from typing import Any

from tailrace.api.ragged.arrays import as_operand
from tailrace.api.sparse import DEFAULT_HASH_KEY, feature_values
from tailrace.api.values.composite import RaggedTensor, SparseTensor
from tailrace.api.wrapping import from_op
from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions


def _crossed(inputs: Any, **attrs: Any) -> RaggedTensor:
    if not isinstance(inputs, list | tuple):
        raise invalid(f"inputs must be a list, not a {type(inputs).__name__}", also=TypeError)
    columns: list[Any] = [x if isinstance(x, SparseTensor) else as_operand(x) for x in inputs]
    order = "".join({RaggedTensor: "R", SparseTensor: "S"}.get(type(x), "D") for x in columns)
    ragged, sparse, dense = ([x for x, kind in zip(columns, order, strict=True) if kind == k] for k in "RSD")
    if any(x.ragged_rank != 1 for x in ragged):
        raise invalid("only tensors of rank 2 can be crossed")
    is_narrow = ragged and all(x.row_splits.dtype is dtypes.int32 for x in ragged)
    values, splits = raw.RaggedCross(
        [feature_values(x.values) for x in ragged],
        [x.row_splits for x in ragged],
        [x.indices for x in sparse],
        [feature_values(x.values) for x in sparse],
        [x.dense_shape for x in sparse],
        list(map(feature_values, dense)),
        input_order=order,
        out_values_type=dtypes.int64 if attrs["hashed_output"] else dtypes.string,
        out_row_splits_type=dtypes.int32 if is_narrow else dtypes.int64,
        **attrs,
    )
    return RaggedTensor(values, [splits])


def cross(inputs: Any, name: str | None = None) -> RaggedTensor:
    """In each row, every way to take one value from each input, joined by "_X_"."""
    return _crossed(inputs, hashed_output=False, num_buckets=0, hash_key=0, name=name)


def cross_hashed(
    inputs: Any, num_buckets: int = 0, hash_key: int | None = None, name: str | None = None
) -> RaggedTensor:
    key = DEFAULT_HASH_KEY if hash_key is None else (hash_key + 2**63) % 2**64 - 2**63
    return _crossed(inputs, hashed_output=True, num_buckets=num_buckets or 0, hash_key=key, name=name)


ragged_fill_empty_rows = from_op(
    "RaggedFillEmptyRows", "value_rowids, values, nrows, default_value", as_tuple=True
)
ragged_fill_empty_rows_grad = from_op(
    "RaggedFillEmptyRowsGrad", "reverse_index_map, grad_values", as_tuple=True
)

name_functions(__name__)
