"""Rows of a table, by id. A variable's gradient is sparse."""

from typing import Any

from tailrace.api import sparse
from tailrace.api.arrays.selection import gather
from tailrace.api.math.clipping import clip_by_norm
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import as_tensor, check_choice, rank_of, reshaped
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Operand, Tensor


def embedding_lookup(params: Any, ids: Any, max_norm: Any = None, name: str | None = None) -> Any:
    """`params` may be a list of tables, each with the next rows. Longer rows are scaled to `max_norm`."""
    if isinstance(ids, RaggedTensor):
        return ids.with_flat_values(embedding_lookup(params, ids.flat_values, max_norm, name))
    if isinstance(params, list | tuple):
        if not params:
            raise invalid("embedding_lookup needs at least one table")
        if isinstance(params[0], Operand) or hasattr(params[0], "dtype"):
            params = params[0] if len(params) == 1 else raw.ConcatV2(params, 0)
    rows = gather(params, ids := as_tensor(ids), name=name)
    if max_norm is None:
        return rows
    return clip_by_norm(rows, max_norm, range(*(rank_of(x, "embedding_lookup") for x in (ids, rows))))


def embedding_lookup_sparse(
    params: Any,
    sp_ids: Any,
    sp_weights: Any,
    combiner: str | None = None,
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
) -> Tensor:
    """For each row of a sparse tensor of ids, their embeddings combined, by default as the mean."""
    check_choice("combiner", combiner, ("mean", "sqrtn", "sum", None))
    rows = embedding_lookup(params, sp_ids.values, max_norm)
    segments = sp_ids.value_rowids() if isinstance(sp_ids, RaggedTensor) else sp_ids.indices[:, 0]
    weights = converted(
        raw.OnesLike(segments) if sp_weights is None else as_tensor(sp_weights.values), rows.dtype
    )
    weights = reshaped(weights, [-1] + [1] * (rank_of(rows, "embedding_lookup_sparse") - 1))
    sums = raw.SegmentSum(rows * weights, segments, name=name)
    if combiner == "sum":
        return sums
    totals = raw.SegmentSum(weights * weights if combiner == "sqrtn" else weights, segments)
    return raw.DivNoNan(sums, raw.Sqrt(totals) if combiner == "sqrtn" else totals)


def safe_embedding_lookup_sparse(
    embedding_weights: Any,
    sparse_ids: Any,
    sparse_weights: Any = None,
    combiner: str | None = "mean",
    default_id: Any = None,
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
) -> Tensor:
    """Negative ids are skipped. A row without any gets zeros, or the embedding of `default_id`."""
    ids = sparse_ids.to_sparse() if isinstance(sparse_ids, RaggedTensor) else sparse_ids
    outer = ids.dense_shape[:-1]
    ids = sparse.reshape(ids, [raw.Prod(outer, 0), ids.dense_shape[-1]])
    given = getattr(sparse_weights, "flat_values", None if sparse_weights is None else sparse_weights.values)
    weights = ids.with_values(raw.OnesLike(ids.values) if given is None else given)
    kept = ids.values >= 0 if combiner == "sum" else (ids.values >= 0) & (weights.values > 0)
    ids, was_empty = sparse.fill_empty_rows(sparse.retain(ids, kept), 0 if default_id is None else default_id)
    weights, _ = sparse.fill_empty_rows(sparse.retain(weights, kept), 1)
    rows = embedding_lookup_sparse(embedding_weights, ids, weights, combiner, max_norm, name)
    rows = raw.Select(was_empty, raw.ZerosLike(rows), rows) if default_id is None else rows
    return raw.Reshape(rows, raw.ConcatV2([outer, raw.Shape(rows, out_type=outer.dtype)[1:]], 0))
