"""Means and variances, and values brought to a standard scale."""

import math
from typing import Any

from tailrace.api.math.reductions import reduce_mean, reduce_sum
from tailrace.api.wrapping import as_tensor, from_op, length_of
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor

local_response_normalization = from_op("LRN", "input", "depth_radius=5, bias=1, alpha=1, beta=0.5")


def _widened(x: Tensor) -> Tensor:
    return converted(x, dtypes.float32) if x.dtype is dtypes.float16 else x


def moments(
    x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and the variance. `shift` would change neither."""
    wide = _widened(x := as_tensor(x))
    mean = reduce_mean(wide, axes, True)
    variance = reduce_mean(raw.SquaredDifference(wide, raw.StopGradient(mean)), axes, keepdims, name)
    return converted(mean if keepdims else reduce_sum(mean, axes), x.dtype), converted(variance, x.dtype)


def weighted_moments(
    x: Any, axes: Any, frequency_weights: Any, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    wide = _widened(x := as_tensor(x))
    weights = converted(as_tensor(frequency_weights), wide.dtype) + raw.ZerosLike(wide)

    def average(values: Tensor, keepdims: bool) -> Tensor:
        return raw.DivNoNan(reduce_sum(weights * values, axes, keepdims), reduce_sum(weights, axes, keepdims))

    variance = average(raw.SquaredDifference(wide, average(wide, True)), keepdims)
    return converted(average(wide, keepdims), x.dtype), converted(variance, x.dtype)


def batch_normalization(
    x: Any, mean: Any, variance: Any, offset: Any, scale: Any, variance_epsilon: Any, name: str | None = None
) -> Tensor:
    """scale * (x - mean) / sqrt(variance + epsilon) + offset. Scale and offset may be None."""
    x = as_tensor(x)
    factor = raw.Rsqrt(convert_to_tensor(variance, dtype_hint=x.dtype) + variance_epsilon)
    factor = factor if scale is None else factor * scale
    shift = -(factor * mean) if offset is None else offset - factor * mean
    return raw.AddV2(x * converted(factor, x.dtype), converted(shift, x.dtype), name=name)


def sufficient_statistics(
    x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """The count, the sum of x - shift and of its squares, and the shift."""
    x, axes = as_tensor(x), sorted(set(axes))
    shift = None if shift is None else as_tensor(shift)
    count = raw.Cast(math.prod(length_of(x, axis) for axis in axes), DstT=x.dtype)
    x = x if shift is None else x - shift
    return count, reduce_sum(x, axes, keepdims), reduce_sum(raw.Square(x), axes, keepdims), shift


def normalize_moments(
    counts: Any, mean_ss: Any, variance_ss: Any, shift: Any, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and the variance, from `sufficient_statistics`."""
    share = raw.Reciprocal(counts)
    mean = share * mean_ss
    return mean if shift is None else mean + shift, share * variance_ss - raw.Square(mean)


def batch_norm_with_global_normalization(
    input: Any,
    mean: Any,
    variance: Any,
    beta: Any,
    gamma: Any,
    variance_epsilon: Any,
    scale_after_normalization: bool,
    name: str | None = None,
) -> Tensor:
    """An older form of `batch_normalization`."""
    scale = gamma if scale_after_normalization else None
    return batch_normalization(input, mean, variance, beta, scale, variance_epsilon, name)


name_functions(__name__)
