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
    given = as_tensor(logits) if logits_time_major else raw.Transpose(logits, [1, 0, 2])
    x = converted(given, dtypes.float32) if given.dtype.size == 2 else given
    lengths, blank = converted(as_tensor(logit_length), dtypes.int32), (blank_index or 0) % length_of(x, 2)
    if not isinstance(labels, SparseTensor):
        dense = converted(as_tensor(labels), dtypes.int32)
        loss = _loss_of_dense_labels(dense, label_length, x, lengths, blank)
    elif blank_index is None:
        raise invalid("sparse labels need a blank_index")
    else:
        loss = _loss_of_sparse_labels(labels, x, lengths, blank)
    return raw.Identity(converted(loss, given.dtype), name=name)


def _loss_of_sparse_labels(labels: SparseTensor, x: Tensor, lengths: Tensor, blank: Any) -> Tensor:
    # The op's blank is the last class.
    x = raw.ConcatV2([x[..., :blank], x[..., blank + 1 :], x[..., blank : blank + 1]], 2)
    ids = converted(labels.values, dtypes.int32)
    return raw.CTCLoss(x, labels.indices, ids - converted(ids >= blank, dtypes.int32), lengths)[0]


def _loss_of_dense_labels(labels: Tensor, counts: Any, x: Tensor, lengths: Tensor, blank: Any) -> Tensor:
    """Unlike sparse labels, a row may be empty, and the blank's number may be among its labels."""
    counts, classes = converted(as_tensor(counts), dtypes.int32), length_of(x, 2)
    # As in TensorFlow, that label stands for the class before the blank, if there is one.
    labels = raw.SelectV2(raw.Equal(labels, blank), raw.Maximum(labels - 1, 0), labels)
    # The op's blank is one more class, a copy of ours. Alone in a row, it means that there are no labels.
    labels = raw.SelectV2(raw.Equal(counts, 0)[:, None], classes, raw.Pad(labels, [[0, 0], [0, 1]]))
    indices = raw.Where(sequence_mask(raw.Maximum(counts, 1), length_of(labels, 1)))
    scores = raw.LogSoftmax(x)
    blanks = scores[..., blank]
    scores = raw.ConcatV2([scores, blanks[..., None]], 2)
    loss = raw.CTCLoss(scores, indices, raw.GatherNd(labels, indices), lengths)[0]
    # With the copy, each step's probabilities add up to 1 + the blank's, which the op has divided by.
    is_live = raw.Range(0, length_of(x, 0), 1)[:, None] < lengths
    return loss - raw.Sum(raw.SelectV2(is_live, raw.Softplus(blanks), 0), 0)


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
