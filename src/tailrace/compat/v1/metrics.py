"""`tr.compat.v1.metrics`: totals in a graph's local variables.

Each gives two tensors: the metric so far, and the metric after adding a batch to its totals.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import tailrace as tr
from tailrace.api.v1.graph_collections import add_to_collections
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.api.v1.variable_scopes import variable_scope
from tailrace.api.v1.variables import new_variable
from tailrace.api.wrapping import check_choice
from tailrace.compat.weighting import floats, paired, spread, squeezed_to
from tailrace.core.dtypes import bool_
from tailrace.core.errors import FailedPreconditionError
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor

Metric: TypeAlias = tuple[Tensor, Tensor]

# Each is a label, and a prediction.
_OUTCOMES = {
    "true_positives": (True, True),
    "false_negatives": (True, False),
    "true_negatives": (False, False),
    "false_positives": (False, True),
}
_KEPT_IN = [GraphKeys.LOCAL_VARIABLES, GraphKeys.METRIC_VARIABLES]


def _metric(
    name: str | None,
    default_name: str,
    batch: dict[str, Tensor],
    formula: Callable[..., Any],
    collections: Sequence[Any],
    summary: Callable[[Tensor], Tensor] = tr.identity,
) -> Metric:
    """`batch` has what to add to each total, and `formula` takes the totals. The update skips `summary`."""
    if tr.executing_eagerly():
        raise FailedPreconditionError("TF1's metrics need a graph", fix="use Keras's").also(RuntimeError)
    with variable_scope(name, default_name):
        totals = [
            new_variable(tr.zeros(x.shape, x.dtype), False, _KEPT_IN, name=key) for key, x in batch.items()
        ]
        value = tr.identity(summary(formula(*map(tr.convert_to_tensor, totals))), name="value")
        updated = [total.assign_add(x) for total, x in zip(totals, batch.values(), strict=True)]
        results = value, tr.identity(formula(*updated), name="update_op")
    for names, result in zip(collections, results, strict=True):
        add_to_collections(names or (), result)
    return results


def _aligned(labels: Any, predictions: Any) -> tuple[Tensor, Tensor]:
    labels = squeezed_to(labels, (predictions := tr.convert_to_tensor(predictions)).ndim)
    return paired(labels, squeezed_to(predictions, labels.ndim))


def _weights(weights: Any, values: Tensor) -> Tensor:
    weights = squeezed_to(1.0 if weights is None else weights, values.ndim)
    return spread(weights[..., None] if weights.ndim and weights.ndim + 1 == values.ndim else weights, values)


def _sums(values: Any, weights: Any) -> dict[str, Tensor]:
    weights = _weights(weights, values := floats(values))
    return {"total": tr.reduce_sum(values * weights), "count": tr.reduce_sum(weights)}


def _ratio(part: Tensor, whole: Tensor) -> Tensor:
    return tr.math.divide_no_nan(part, tr.maximum(whole, 0))


def mean(
    values: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    return _metric(name, "mean", _sums(values, weights), _ratio, (metrics_collections, updates_collections))


def percentage_below(
    values: Any,
    threshold: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    collections = metrics_collections, updates_collections
    return mean(tr.less(values, threshold), weights, *collections, name or "percentage_below_threshold")


def _of_pairs(
    default_name: str, batch: Callable[[Tensor, Tensor, Any], dict[str, Tensor]], formula: Callable[..., Any]
) -> Callable[..., Metric]:
    def metric(
        labels: Any,
        predictions: Any,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        sums = batch(*_aligned(labels, predictions), weights)
        return _metric(name, default_name, sums, formula, (metrics_collections, updates_collections))

    return metric


def _hits(labels: Tensor, predictions: Tensor, weights: Any) -> dict[str, Tensor]:
    return _sums(tr.equal(tr.cast(predictions, labels.dtype), labels), weights)


def _distances(labels: Tensor, predictions: Tensor, weights: Any) -> dict[str, Tensor]:
    return _sums(tr.abs(predictions - labels), weights)


def _squares(labels: Tensor, predictions: Tensor, weights: Any) -> dict[str, Tensor]:
    return _sums(tr.math.squared_difference(labels, predictions), weights)


def _outcomes(kinds: Sequence[str], labels: Tensor, verdicts: Tensor) -> Iterator[Tensor]:
    labels = tr.cast(labels, bool_)
    return (floats(tr.equal(labels, _OUTCOMES[x][0]) & tr.equal(verdicts, _OUTCOMES[x][1])) for x in kinds)


def _counts(*kinds: str) -> Callable[[Tensor, Tensor, Any], dict[str, Tensor]]:
    names = [f"{kind}/count" for kind in kinds] if len(kinds) > 1 else ["count"]

    def batch(labels: Tensor, predictions: Tensor, weights: Any) -> dict[str, Tensor]:
        found = _outcomes(kinds, labels, tr.cast(predictions, bool_))
        return {name: _sums(x, weights)["total"] for name, x in zip(names, found, strict=True)}

    return batch


def _share(part: Tensor, rest: Tensor) -> Tensor:
    return _ratio(part, part + rest)


accuracy = _of_pairs("accuracy", _hits, _ratio)
mean_absolute_error = _of_pairs("mean_absolute_error", _distances, _ratio)
mean_squared_error = _of_pairs("mean_squared_error", _squares, _ratio)
root_mean_squared_error = _of_pairs("root_mean_squared_error", _squares, lambda *x: tr.sqrt(_ratio(*x)))
precision = _of_pairs("precision", _counts("true_positives", "false_positives"), _share)
recall = _of_pairs("recall", _counts("true_positives", "false_negatives"), _share)
true_positives, false_negatives, true_negatives, false_positives = (
    _of_pairs(kind, _counts(kind), tr.identity) for kind in _OUTCOMES
)


def _counts_above(
    kinds: Sequence[str], labels: Any, predictions: Any, thresholds: Sequence[float], weights: Any
) -> dict[str, Tensor]:
    labels, predictions = _aligned(labels, floats(predictions))
    is_valid = tr.reduce_all((predictions >= 0) & (predictions <= 1))
    with tr.control_dependencies([tr.Assert(is_valid, ["predictions must be in [0, 1]"])]):
        weights = tr.reshape(_weights(weights, predictions), [-1])
        verdicts = tr.reshape(predictions, [-1]) > tr.constant(thresholds, tr.float32)[:, None]
    found = _outcomes(kinds, tr.reshape(labels, [-1]), verdicts)
    return {kind: tr.reduce_sum(x * weights, 1) for kind, x in zip(kinds, found, strict=True)}


def _at_thresholds(default_name: str, formula: Callable[..., Any], *kinds: str) -> Callable[..., Metric]:
    def metric(
        labels: Any,
        predictions: Any,
        thresholds: Sequence[float],
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        counts = _counts_above(kinds, labels, predictions, thresholds, weights)
        return _metric(name, default_name, counts, formula, (metrics_collections, updates_collections))

    return metric


def _guarded_share(part: Tensor, rest: Tensor) -> Tensor:
    return part / (1e-7 + part + rest)


precision_at_thresholds = _at_thresholds(
    "precision_at_thresholds", _guarded_share, "true_positives", "false_positives"
)
recall_at_thresholds = _at_thresholds(
    "recall_at_thresholds", _guarded_share, "true_positives", "false_negatives"
)
(
    true_positives_at_thresholds,
    false_negatives_at_thresholds,
    true_negatives_at_thresholds,
    false_positives_at_thresholds,
) = (_at_thresholds(kind, tr.identity, kind) for kind in _OUTCOMES)


def _interpolated_precision_area(tp: Tensor, fn: Tensor, fp: Tensor) -> Tensor:
    """Davis and Goadrich's: between two thresholds, the counts change evenly, and the precision does not."""
    gained, positives = tp[:-1] - tp[1:], tp + fp
    slope = _ratio(gained, positives[:-1] - positives[1:])
    growth = tr.where((positives[:-1] > 0) & (positives[1:] > 0), _ratio(positives[:-1], positives[1:]), 1)
    areas = slope * (gained + (tp[1:] - slope * positives[1:]) * tr.math.log(growth))
    return tr.reduce_sum(_ratio(areas, tp[1:] + fn[1:]))


def auc(
    labels: Any,
    predictions: Any,
    weights: Any = None,
    num_thresholds: int = 200,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    curve: str = "ROC",
    name: str | None = None,
    summation_method: str = "trapezoidal",
    thresholds: Sequence[float] | None = None,
) -> Metric:
    """The area under the curve, from its points at evenly spaced thresholds."""
    check_choice("curve", curve, ("ROC", "PR"))
    check_choice(
        "summation_method", summation_method, ("trapezoidal", "careful_interpolation", "minoring", "majoring")
    )
    inner = (
        [k / (num_thresholds - 1) for k in range(1, num_thresholds - 1)] if thresholds is None else thresholds
    )

    def area(tp: Tensor, fn: Tensor, tn: Tensor, fp: Tensor) -> Tensor:
        if (curve, summation_method) == ("PR", "careful_interpolation"):
            return _interpolated_precision_area(tp, fn, fp)
        recalls = (tp + 1e-6) / (tp + fn + 1e-6)
        x, y = (
            (fp / (fp + tn + 1e-6), recalls) if curve == "ROC" else (recalls, (tp + 1e-6) / (tp + fp + 1e-6))
        )
        bound = {"minoring": tr.minimum, "majoring": tr.maximum}.get(summation_method)
        return tr.reduce_sum((x[:-1] - x[1:]) * (bound(y[:-1], y[1:]) if bound else (y[:-1] + y[1:]) / 2))

    counts = _counts_above([*_OUTCOMES], labels, predictions, [-1e-7, *sorted(inner), 1 + 1e-7], weights)
    return _metric(name, "auc", counts, area, (metrics_collections, updates_collections))


def _flat(labels: Any, predictions: Any, weights: Any) -> list[Tensor]:
    flat = paired(*(tr.reshape(tr.cast(x, tr.int64), [-1]) for x in (labels, predictions)))
    weights = tr.reshape(floats(1 if weights is None else weights), [-1])
    return [*flat, tr.broadcast_to(weights, tr.shape(flat[0]))]


def mean_iou(
    labels: Any,
    predictions: Any,
    num_classes: int,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """The mean intersection over union of the classes that occur. The update gives the confusion matrix."""
    labels, predictions, weights = _flat(labels, predictions, weights)
    matrix = tr.math.confusion_matrix(
        labels, predictions, num_classes, tr.cast(weights, tr.float64), tr.float64
    )

    def overlap(total: Tensor) -> Tensor:
        shared = floats(tr.linalg.diag_part(total))
        unions = floats(tr.reduce_sum(total, 0)) + floats(tr.reduce_sum(total, 1)) - shared
        return _ratio(tr.reduce_sum(_ratio(shared, unions)), tr.reduce_sum(floats(unions > 0)))

    batch = {"total_confusion_matrix": tr.ensure_shape(matrix, [num_classes] * 2)}
    return _metric(name, "mean_iou", batch, tr.identity, (metrics_collections, updates_collections), overlap)


def mean_per_class_accuracy(
    labels: Any,
    predictions: Any,
    num_classes: int,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """The update gives the accuracy for each class."""
    labels, predictions, weights = _flat(labels, predictions, weights)
    parts = {"total": weights, "count": weights * floats(tr.equal(labels, predictions))}
    batch = {key: tr.math.unsorted_segment_sum(x, labels, num_classes) for key, x in parts.items()}
    collections = metrics_collections, updates_collections
    return _metric(
        name, "mean_accuracy", batch, lambda total, count: _ratio(count, total), collections, tr.reduce_mean
    )


name_functions(__name__)
