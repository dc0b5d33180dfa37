"""`tr.compat.v1.losses`. Each is weighted, reduced, and in a graph added to `loss_collection`."""

from typing import Any

import tailrace as tr
from tailrace.api.v1.graph_collections import add_to_collection, get_collection
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.compat.scopes import name_scope
from tailrace.compat.weighting import floats, paired, spread, squeezed_to
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


class Reduction:
    NONE = "none"
    SUM = "weighted_sum"
    MEAN = "weighted_mean"
    SUM_OVER_BATCH_SIZE = "weighted_sum_over_batch_size"
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"

    @classmethod
    def all(cls) -> tuple[str, ...]:
        return tuple(value for name, value in vars(cls).items() if name.isupper())

    @classmethod
    def validate(cls, key: str) -> None:
        if key not in cls.all():
            raise invalid(f"{key!r} is not a reduction", fix="use one from compat.v1.losses.Reduction")


_LOSSES, _BY_NONZERO = GraphKeys.LOSSES, Reduction.SUM_BY_NONZERO_WEIGHTS


def add_loss(loss: Any, loss_collection: str | None = _LOSSES) -> None:
    if loss_collection and not tr.executing_eagerly():
        add_to_collection(loss_collection, loss)


def get_losses(scope: str | None = None, loss_collection: str = _LOSSES) -> list[Any]:
    return get_collection(loss_collection, scope)


def get_regularization_losses(scope: str | None = None) -> list[Any]:
    return get_collection(GraphKeys.REGULARIZATION_LOSSES, scope)


def get_regularization_loss(scope: str | None = None, name: str = "total_regularization_loss") -> Tensor:
    losses = get_regularization_losses(scope)
    return tr.add_n(losses, name=name) if losses else tr.constant(0.0)


def get_total_loss(
    add_regularization_losses: bool = True, name: str = "total_loss", scope: str | None = None
) -> Tensor:
    penalties = get_regularization_losses(scope) if add_regularization_losses else []
    return tr.add_n([*get_losses(scope), *penalties], name=name)


def compute_weighted_loss(
    losses: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _BY_NONZERO,
) -> Tensor:
    Reduction.validate(reduction)
    with name_scope(scope, "weighted_loss"):
        losses = tr.convert_to_tensor(losses)
        weights = spread(weights, floats(losses))
        loss = floats(losses) * weights
        if reduction != Reduction.NONE:
            loss = tr.reduce_sum(loss)
        if reduction == Reduction.MEAN:
            loss = tr.math.divide_no_nan(loss, tr.reduce_sum(weights))
        elif reduction == _BY_NONZERO:
            loss = tr.math.divide_no_nan(loss, tr.reduce_sum(floats(tr.not_equal(weights, 0))))
        elif reduction == Reduction.SUM_OVER_BATCH_SIZE:
            loss = tr.math.divide_no_nan(loss, floats(tr.size(losses)))
        add_loss(loss := tr.identity(tr.cast(loss, losses.dtype), name="value"), loss_collection)
        return loss


def _as_floats(labels: Any, predictions: Any) -> tuple[Tensor, ...]:
    return tuple(map(floats, paired(labels, predictions)))


def _like_logits(labels: Any, logits: Any) -> tuple[Tensor, Tensor]:
    labels, logits = paired(labels, logits)
    return tr.cast(labels, logits.dtype), logits


def absolute_difference(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _BY_NONZERO,
) -> Tensor:
    labels, predictions = _as_floats(labels, predictions)
    losses = tr.abs(predictions - labels)
    return compute_weighted_loss(losses, weights, scope or "absolute_difference", loss_collection, reduction)


def mean_squared_error(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _BY_NONZERO,
) -> Tensor:
    labels, predictions = _as_floats(labels, predictions)
    losses = tr.math.squared_difference(predictions, labels)
    return compute_weighted_loss(losses, weights, scope or "mean_squared_error", loss_collection, reduction)


def huber_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    delta: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _BY_NONZERO,
) -> Tensor:
    labels, predictions = _as_floats(labels, predictions)
    error = tr.abs(predictions - labels)
    quadratic = tr.minimum(error, delta)
    losses = 0.5 * quadratic * quadratic + delta * (error - quadratic)
    return compute_weighted_loss(losses, weights, scope or "huber_loss", loss_collection, reduction)


def log_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    epsilon: Any = 1e-7,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _BY_NONZERO,
) -> Tensor:
    labels, predictions = _as_floats(labels, predictions)
    losses = -labels * tr.math.log(predictions + epsilon) - (1 - labels) * tr.math.log(
        1 - predictions + epsilon
    )
    return compute_weighted_loss(losses, weights, scope or "log_loss", loss_collection, reduction)


def hinge_loss(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _BY_NONZERO,
) -> Tensor:
    """The labels are 0 or 1."""
    labels, logits = _as_floats(labels, logits)
    losses = tr.nn.relu(1 - (2 * labels - 1) * logits)
    return compute_weighted_loss(losses, weights, scope or "hinge_loss", loss_collection, reduction)


def cosine_distance(
    labels: Any,
    predictions: Any,
    axis: Any = None,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _BY_NONZERO,
    dim: Any = None,
) -> Tensor:
    """Both must have unit length already."""
    if (axis is None) == (dim is None):
        raise invalid("cosine_distance takes either axis or dim")
    labels, predictions = _as_floats(labels, predictions)
    losses = 1 - tr.reduce_sum(labels * predictions, dim if axis is None else axis, keepdims=True)
    return compute_weighted_loss(losses, weights, scope or "cosine_distance", loss_collection, reduction)


def sigmoid_cross_entropy(
    multi_class_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _BY_NONZERO,
) -> Tensor:
    labels, logits = _like_logits(multi_class_labels, logits)
    if label_smoothing > 0:
        labels = labels * (1 - label_smoothing) + 0.5 * label_smoothing
    losses = tr.nn.sigmoid_cross_entropy_with_logits(labels, logits)
    return compute_weighted_loss(
        losses, weights, scope or "sigmoid_cross_entropy_loss", loss_collection, reduction
    )


def softmax_cross_entropy(
    onehot_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _BY_NONZERO,
) -> Tensor:
    labels, logits = _like_logits(onehot_labels, logits)
    if label_smoothing > 0:
        labels = labels * (1 - label_smoothing) + label_smoothing / tr.cast(
            tr.shape(labels)[-1], labels.dtype
        )
    losses = tr.nn.softmax_cross_entropy_with_logits(tr.stop_gradient(labels), logits)
    return compute_weighted_loss(
        losses, weights, scope or "softmax_cross_entropy_loss", loss_collection, reduction
    )


def sparse_softmax_cross_entropy(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _BY_NONZERO,
) -> Tensor:
    logits = tr.convert_to_tensor(logits)
    labels = squeezed_to(labels, logits.ndim and logits.ndim - 1)
    weights = squeezed_to(weights, labels.ndim)
    losses = tr.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    return compute_weighted_loss(
        losses, weights, scope or "sparse_softmax_cross_entropy_loss", loss_collection, reduction
    )
