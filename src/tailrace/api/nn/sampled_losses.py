"""Losses over very many classes, which score only the true ones and a sample of the others."""

from typing import Any

from tailrace.api.linalg.products import matmul, matvec
from tailrace.api.math.reductions import reduce_sum
from tailrace.api.nn.embeddings import embedding_lookup
from tailrace.api.nn.losses import sigmoid_cross_entropy_with_logits, softmax_cross_entropy_with_logits
from tailrace.api.random.candidates import compute_accidental_hits, log_uniform_candidate_sampler
from tailrace.api.wrapping import as_tensor, length_of, reshaped
from tailrace.core import dtypes
from tailrace.core.dispatch import converted, raw
from tailrace.core.tensor import Tensor


def _targets_and_logits(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int,
    sampled_values: Any,
    remove_accidental_hits: bool,
    seed: int | None,
) -> tuple[Tensor, Tensor]:
    """Each row has its true classes, and then the sampled ones."""
    x, labels = as_tensor(inputs), converted(as_tensor(labels), dtypes.int64)
    if sampled_values is None:
        sampled_values = log_uniform_candidate_sampler(labels, num_true, num_sampled, True, num_classes, seed)
    sampled, *expected = (raw.StopGradient(part) for part in sampled_values)
    sampled, flat = converted(sampled, dtypes.int64), reshaped(labels, [-1])
    ids, count = raw.ConcatV2([flat, sampled], 0), length_of(flat, 0)
    rows, offsets = (converted(embedding_lookup(table, ids), x.dtype) for table in (weights, biases))
    true = matvec(reshaped(rows[:count], [-1, num_true, length_of(x, 1)]), x) + reshaped(
        offsets[:count], [-1, num_true]
    )
    others = matmul(x, rows[count:], transpose_b=True) + offsets[count:]
    if remove_accidental_hits:
        examples, places, penalties = compute_accidental_hits(labels, sampled, num_true)
        hits = raw.Pack([converted(examples, dtypes.int64), places], axis=1)
        others += raw.TensorScatterUpdate(raw.ZerosLike(others), hits, converted(penalties, x.dtype))
    true, others = (y - raw.Log(converted(n, x.dtype)) for y, n in zip((true, others), expected, strict=True))
    return raw.ConcatV2([raw.OnesLike(true) / num_true, raw.ZerosLike(others)], 1), raw.ConcatV2(
        [true, others], 1
    )


def nce_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = False,
    name: str | None = "nce_loss",
) -> Tensor:
    """Noise-contrastive estimation. By default, classes are taken to be in order of falling frequency."""
    sampling = num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits, None
    targets, logits = _targets_and_logits(weights, biases, labels, inputs, *sampling)
    return reduce_sum(sigmoid_cross_entropy_with_logits(targets, logits), 1, name=name)


def sampled_softmax_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = True,
    seed: int | None = None,
    name: str | None = "sampled_softmax_loss",
) -> Tensor:
    """An estimate, for training, of the softmax cross entropy of `inputs @ transpose(weights) + biases`."""
    sampling = num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits, seed
    targets, logits = _targets_and_logits(weights, biases, labels, inputs, *sampling)
    return softmax_cross_entropy_with_logits(targets, logits, name=name)
