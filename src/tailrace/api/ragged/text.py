"""A ragged tensor as the text that `print` and `strings.format` show."""

from typing import Any

from tailrace.api.ragged.arrays import expand_dims
from tailrace.api.ragged.partitions import count_rows, rank, spans, take, wide, with_levels
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tailrace.core.tensor import Tensor


def as_text(x: RaggedTensor, summarize: int) -> Tensor:
    """Of each row, the first and last `summarize` entries are shown, or all for -1."""
    rows: Any = with_levels(expand_dims(x, 0), rank(x))
    values = rows.flat_values
    if x.dtype is dtypes.string:
        texts = "'" + raw.StaticRegexReplace(values, pattern=r"(['\\])", rewrite=r"\\\1") + "'"
    else:
        texts = raw.AsString(values)
    for splits in reversed(rows.nested_row_splits):
        level = RaggedTensor(texts, [splits])
        ids, lengths = level.value_rowids(), wide(level.row_lengths())
        if summarize >= 0:
            offsets = spans(0, lengths)[1]
            is_shown = (offsets < summarize) | (offsets >= take(lengths, ids) - summarize)
            is_kept = is_shown | raw.Equal(offsets, summarize)
            texts, ids = raw.SelectV2(is_shown, texts, "...")[is_kept], ids[is_kept]
        texts = "[" + raw.UnsortedSegmentJoin(texts, ids, count_rows(level), separator=", ") + "]"
    return texts[0]
