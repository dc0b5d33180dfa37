"""How TF1's losses and metrics line up their labels, predictions and weights."""

from typing import Any

import tailrace as tr
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


def floats(x: Any) -> Tensor:
    return tr.cast(x, tr.float32)


def paired(labels: Any, predictions: Any) -> tuple[Tensor, Tensor]:
    if labels is None or predictions is None:
        raise invalid("both the labels and the predictions are needed")
    labels, predictions = tr.convert_to_tensor(labels), tr.convert_to_tensor(predictions)
    predictions.shape.assert_is_compatible_with(labels.shape)
    return labels, predictions


def squeezed_to(x: Any, rank: int | None) -> Tensor:
    """Without a last axis of length 1 that takes it past this rank."""
    x = tr.convert_to_tensor(x)
    return (
        tr.squeeze(x, -1)
        if rank is not None and x.ndim == rank + 1 and x.shape.length(-1) in (1, None)
        else x
    )


def spread(weights: Any, values: Tensor) -> Tensor:
    """A weight for each value. Weights are a scalar, or have the values' rank."""
    weights = tr.cast(weights, values.dtype)
    if weights.ndim and values.ndim is not None:
        lengths = zip(weights.shape.as_list(), values.shape.as_list(), strict=False)
        if weights.ndim != values.ndim or any(
            None not in pair and pair[0] not in (1, pair[1]) for pair in lengths
        ):
            raise invalid(f"weights of shape {weights.shape} do not suit values of shape {values.shape}")
    return tr.broadcast_to(weights, tr.shape(values))
