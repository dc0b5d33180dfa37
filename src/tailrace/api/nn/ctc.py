"""Connectionist temporal classification. Logits are [time, batch, classes]."""

from typing import Any

from tailrace.api.arrays.creation import sequence_mask
from tailrace.api.values.sparse_tensor import SparseTensor
from tailrace.api.wrapping import as_tensor, length_of, named_outputs
from tailrace.core import dtypes
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


def ctc_loss(
    labels: Any,
    logits: Any,
    label_length: Any,
    logit_length: Any,
    logits_time_major: bool = True,
    unique: Any = None,
    blank_index: int | None = None,
    name: str | None = None,
) -> Tensor:
    """The negative log probability of each row of labels. `unique` is a hint that changes no result."""
    x = as_tensor(logits) if logits_time_major else raw.Transpose(logits, [1, 0, 2])
    if not isinstance(labels, SparseTensor):
        dense = as_tensor(labels)
        indices = raw.Where(sequence_mask(label_length, length_of(dense, 1)))
        labels = SparseTensor(indices, raw.GatherNd(dense, indices), raw.Shape(dense, out_type=dtypes.int64))
    elif blank_index is None:
        raise invalid("sparse labels need a blank_index")
    # The op's blank is the last class.
    blank = (blank_index or 0) % length_of(x, 2)
    x = raw.ConcatV2([x[..., :blank], x[..., blank + 1 :], x[..., blank : blank + 1]], 2)
    ids, lengths = (converted(as_tensor(part), dtypes.int32) for part in (labels.values, logit_length))
    return raw.CTCLoss(x, labels.indices, ids - converted(ids >= blank, dtypes.int32), lengths, name=name)[0]


def ctc_greedy_decoder(
    inputs: Any, sequence_length: Any, merge_repeated: bool = True, blank_index: int | None = None
) -> tuple[list[SparseTensor], Tensor]:
    *parts, scores = raw.CTCGreedyDecoder(
        inputs, sequence_length, merge_repeated=merge_repeated, blank_index=blank_index
    )
    return [SparseTensor(*parts)], scores


def ctc_beam_search_decoder(
    inputs: Any, sequence_length: Any, beam_width: int = 100, top_paths: int = 1
) -> tuple[list[SparseTensor], Tensor]:
    attrs: dict[str, Any] = {"beam_width": beam_width, "top_paths": top_paths, "merge_repeated": False}
    *parts, scores = named_outputs("CTCBeamSearchDecoder", inputs, sequence_length, **attrs)
    return list(map(SparseTensor, *parts)), scores
