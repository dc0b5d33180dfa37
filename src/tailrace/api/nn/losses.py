"""Cross-entropies and other losses, each per example."""

import math
from typing import Any

from tailrace.api.distribute.context import replica_count, standpoint
from tailrace.api.math.reductions import reduce_sum
from tailrace.api.wrapping import (
    as_rows,
    as_tensor,
    as_value_error,
    elementwise,
    from_op,
    length_of,
    moved_axis,
    reshaped,
)
from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import shape_of

l2_loss = from_op("L2Loss", "t")


def _matching(labels: Any, logits: Any, place: str) -> tuple[Tensor, Tensor]:
    if labels is None or logits is None:
        raise invalid("both labels and logits are needed").at(place)
    logits = as_tensor(logits)
    labels = convert_to_tensor(labels, dtype_hint=logits.dtype)
    with as_value_error(place):
        shapes.merge(labels.dims, logits.dims, "the shapes of the labels and the logits")
    return labels, logits


def _precise(logits: Tensor) -> Tensor:
    return converted(logits, dtypes.float32) if logits.dtype.size == 2 else logits


def sparse_softmax_cross_entropy_with_logits(labels: Any, logits: Any, name: str | None = None) -> Tensor:
    """Each label is the number of a class. The logits have one more axis, the last."""
    labels, logits = as_tensor(labels), as_tensor(logits)
    dims = logits.dims
    outer = None if dims is None else dims[:-1]
    if dims == () or not (labels.dims == outer or shapes.compatible(labels.dims, outer)):
        raise invalid(f"labels of shape {labels.shape} need logits with one more axis, not {logits.shape}")
    if dims and len(dims) == 2:
        losses = raw.SparseSoftmaxCrossEntropyWithLogits(_precise(logits), labels, name=name)[0]
        return converted(losses, logits.dtype)
    if not shapes.is_known(outer) or not shapes.is_known(labels.dims):
        sizes = raw.Shape(labels), raw.Shape(logits)[:-1]
        raw.Assert(raw.All(raw.Equal(*sizes), 0), ["the labels' and the logits' shapes differ:", *sizes])
    losses = sparse_softmax_cross_entropy_with_logits(reshaped(labels, [-1]), as_rows(logits), name)
    return raw.Reshape(losses, shape_of(labels))


def softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, axis: int = -1, name: str | None = None
) -> Tensor:
    """The labels are probabilities along the axis. The gradient reaches them too."""
    logits = as_tensor(logits)
    scores = _precise(logits)
    scores, targets = (moved_axis(x, axis, -1) for x in (scores, converted(as_tensor(labels), scores.dtype)))
    losses = raw.SoftmaxCrossEntropyWithLogits(as_rows(scores), as_rows(targets), name=name)[0]
    return converted(losses if scores.ndim == 2 else raw.Reshape(losses, shape_of(scores)[:-1]), logits.dtype)


@elementwise(2)
def sigmoid_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, name: str | None = None
) -> Tensor:
    labels, logits = _matching(labels, logits, "sigmoid_cross_entropy_with_logits")
    # With relu and abs, the gradient at 0 would be wrong.
    is_positive = logits >= 0
    positive_part, negated = raw.SelectV2(is_positive, logits, 0), raw.SelectV2(is_positive, -logits, logits)
    return raw.AddV2(positive_part - logits * labels, raw.Log1p(raw.Exp(negated)), name=name)


def weighted_cross_entropy_with_logits(
    labels: Any, logits: Any, pos_weight: Any, name: str | None = None
) -> Tensor:
    """The sigmoid cross-entropy, with the positive labels' part scaled."""
    labels, logits = _matching(labels, logits, "weighted_cross_entropy_with_logits")
    weight = 1 + (convert_to_tensor(pos_weight, logits.dtype) - 1) * labels
    softplus = raw.Log1p(raw.Exp(-abs(logits))) + raw.Relu(-logits)
    return raw.AddV2((1 - labels) * logits, weight * softplus, name=name)


def log_poisson_loss(
    targets: Any, log_input: Any, compute_full_loss: bool = False, name: str | None = None
) -> Tensor:
    """The full loss adds Stirling's approximation of log(targets!)."""
    targets, log_input = _matching(targets, log_input, "log_poisson_loss")
    loss = raw.Sub(raw.Exp(log_input), log_input * targets, name=name)
    if not compute_full_loss:
        return loss
    stirling = targets * raw.Log(targets) - targets + 0.5 * raw.Log(2 * math.pi * targets)
    return loss + raw.SelectV2((targets >= 0) & (targets <= 1), 0, stirling)


def compute_average_loss(
    per_example_loss: Any, sample_weight: Any = None, global_batch_size: Any = None
) -> Tensor:
    """The sum over the batch's size, which by default is the length of the first axis in all replicas."""
    losses = as_tensor(per_example_loss)
    count = length_of(losses, 0) * _replicas() if global_batch_size is None else global_batch_size
    if sample_weight is not None:
        weights = converted(as_tensor(sample_weight), losses.dtype)
        if weights.ndim and losses.ndim and weights.ndim != losses.ndim:
            weights = raw.ExpandDims(weights, -1) if weights.ndim < losses.ndim else weights[..., 0]
        losses = losses * weights
    return raw.DivNoNan(reduce_sum(losses), converted(as_tensor(count), losses.dtype))


def scale_regularization_loss(regularization_loss: Any) -> Tensor:
    """The sum over the number of replicas."""
    total, count = reduce_sum(regularization_loss), _replicas()
    return total if count == 1 else total / count


def _replicas() -> int:
    if (count := replica_count()) > 1 and standpoint.get().replica_context is None:  # type: ignore[union-attr]
        raise invalid("a loss is scaled for one replica", fix="do it inside strategy.run", also=RuntimeError)
    return count


name_functions(__name__)
