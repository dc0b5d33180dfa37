"""Rows of a table, by id. A variable's gradient is sparse."""

from typing import Any

from tailrace.api.arrays.selection import gather
from tailrace.api.math.clipping import clip_by_norm
from tailrace.api.wrapping import as_tensor, check_choice, converted, invalid, rank_of, reshaped
from tailrace.core.dispatch import raw
from tailrace.core.tensor import Operand, Tensor


def embedding_lookup(params: Any, ids: Any, max_norm: Any = None, name: str | None = None) -> Tensor:
    """`params` may be a list of tables, each with the next rows. Longer rows are scaled to `max_norm`."""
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
    rows, segments = embedding_lookup(params, sp_ids.values, max_norm), as_tensor(sp_ids.indices)[:, 0]
    weights = converted(
        raw.OnesLike(segments) if sp_weights is None else as_tensor(sp_weights.values), rows.dtype
    )
    weights = reshaped(weights, [-1] + [1] * (rank_of(rows, "embedding_lookup_sparse") - 1))
    sums = raw.SegmentSum(rows * weights, segments, name=name)
    if combiner == "sum":
        return sums
    totals = raw.SegmentSum(weights * weights if combiner == "sqrtn" else weights, segments)
    return raw.DivNoNan(sums, raw.Sqrt(totals) if combiner == "sqrtn" else totals)
