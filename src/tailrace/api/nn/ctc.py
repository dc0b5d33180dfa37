"""Connectionist temporal classification. Logits are [time, batch, classes]."""

from typing import Any

from tailrace.api.arrays.creation import sequence_mask
from tailrace.api.values.sparse_tensor import SparseTensor
from tailrace.api.wrapping import as_index, as_tensor, length_of, named_outputs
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


def _packed_left(values: Tensor, is_kept: Tensor, width: Any) -> Tensor:
    """The kept values of each row, and zeros after them."""
    places, kept = raw.Cumsum(converted(is_kept, dtypes.int64), 1, exclusive=True), raw.Where(is_kept)
    indices = raw.Pack([kept[:, 0], raw.GatherNd(places, kept)], axis=1)
    shape = converted(as_index([length_of(values, 0), width]), dtypes.int64)
    return raw.ScatterNd(indices, raw.GatherNd(values, kept), shape)


def collapse_repeated(labels: Any, seq_length: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Each row with every run of a label as one, padded with zeros; and the new lengths."""
    labels, lengths = as_tensor(labels), as_tensor(seq_length)
    is_new = raw.PadV2(raw.NotEqual(labels[:, 1:], labels[:, :-1]), [[0, 0], [1, 0]], True)
    is_kept = is_new & sequence_mask(lengths, length_of(labels, 1))
    counts = raw.Sum(converted(is_kept, dtypes.int32), 1)
    return _packed_left(labels, is_kept, raw.Max(counts, 0)), converted(counts, lengths.dtype)


def ctc_unique_labels(labels: Any, name: str | None = None) -> list[Tensor]:
    """Each row's different labels, padded with zeros, and the place of each label among them."""
    labels = converted(as_tensor(labels), dtypes.int64)
    width = length_of(labels, 1)
    is_same = raw.Equal(labels[:, :, None], labels[:, None, :])
    firsts = raw.ArgMax(converted(is_same, dtypes.int32), 2, output_type=dtypes.int32)
    is_first = raw.Equal(firsts, raw.Range(0, width, 1))
    places = raw.Cumsum(converted(is_first, dtypes.int32), 1, exclusive=True)
    return [_packed_left(labels, is_first, width), raw.GatherV2(places, firsts, 1, batch_dims=1)]
