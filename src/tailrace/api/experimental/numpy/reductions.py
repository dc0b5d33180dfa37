"""Functions that reduce some axes, or accumulate or sort along one."""

from collections.abc import Callable
from typing import Any

from tailrace.api.experimental.numpy import elementwise
from tailrace.api.experimental.numpy.promotion import as_inexact, asarray, common_dtype, is_inexact
from tailrace.api.experimental.numpy.selection import diagonal
from tailrace.api.experimental.numpy.shaping import along, moveaxis, with_rank
from tailrace.api.math import ordering
from tailrace.api.math import reductions as tf
from tailrace.api.wrapping import axis_of, check_choice, rank_of, refuse
from tailrace.core import dtypes
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


def _accumulated(a: Any, dtype: Any) -> Tensor:
    """Unless a dtype is given, integers and bools are added up in 64 bits."""
    x = asarray(a, dtype)
    if dtype is not None or not (x.dtype.is_integer or x.dtype.is_bool):
        return x
    return converted(x, dtypes.uint64 if x.dtype.is_unsigned else dtypes.int64)


def _averaged(a: Any, dtype: Any = None) -> Tensor:
    x = asarray(a, dtype)
    return as_inexact(x) if dtype is None and not x.dtype.is_floating else x


def all(a: Any, axis: Any = None, keepdims: Any = None) -> Tensor:
    return tf.reduce_all(asarray(a, bool), axis, keepdims)


def any(a: Any, axis: Any = None, keepdims: Any = None) -> Tensor:
    return tf.reduce_any(asarray(a, bool), axis, keepdims)


def sum(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = None) -> Tensor:
    x = _accumulated(a, dtype)
    return (tf.reduce_any if x.dtype.is_bool else tf.reduce_sum)(x, axis, keepdims)


def prod(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = None) -> Tensor:
    x = _accumulated(a, dtype)
    return (tf.reduce_all if x.dtype.is_bool else tf.reduce_prod)(x, axis, keepdims)


def max(a: Any, axis: Any = None, keepdims: Any = None) -> Tensor:
    x = asarray(a)
    return (tf.reduce_any if x.dtype.is_bool else tf.reduce_max)(x, axis, keepdims)


def min(a: Any, axis: Any = None, keepdims: Any = None) -> Tensor:
    x = asarray(a)
    return (tf.reduce_all if x.dtype.is_bool else tf.reduce_min)(x, axis, keepdims)


def amax(a: Any, axis: Any = None, out: Any = None, keepdims: Any = None) -> Tensor:
    refuse(out=out)
    return max(a, axis, keepdims)


def amin(a: Any, axis: Any = None, out: Any = None, keepdims: Any = None) -> Tensor:
    refuse(out=out)
    return min(a, axis, keepdims)


def ptp(a: Any, axis: Any = None, keepdims: Any = None) -> Tensor:
    return max(a, axis, keepdims) - min(a, axis, keepdims)


def count_nonzero(a: Any, axis: Any = None) -> Tensor:
    return tf.count_nonzero(asarray(a), axis)


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    x = asarray(a, dtype)
    rank = rank_of(x, "trace")
    is_plain = not offset and (axis1 % (rank or 1), axis2 % (rank or 1)) == (rank - 2, rank - 1)
    # In TensorFlow only the other cases widen integers.
    return sum(diagonal(x, offset, axis1, axis2), -1, x.dtype if is_plain else dtype)


def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = None) -> Tensor:
    refuse(out=out)
    return tf.reduce_mean(_averaged(a, dtype), axis, keepdims)


def var(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0, keepdims: Any = None
) -> Tensor:
    refuse(out=out)
    x = _averaged(a, None if dtype is None else common_dtype(a, asarray(0, dtype)))
    variance = tf.reduce_variance(x, axis, keepdims)
    if ddof:
        count = converted(raw.Size(x) // raw.Maximum(raw.Size(variance), 1), variance.dtype)
        variance *= count / (count - ddof)
    return asarray(variance, dtype)


def std(a: Any, axis: Any = None, keepdims: Any = None) -> Tensor:
    return tf.reduce_std(_averaged(a), axis, keepdims)


def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False) -> Any:
    """The weights have the array's shape, or are a vector along the axis."""
    x = asarray(a)
    weights = raw.OnesLike(x) if weights is None else weights
    dtype = common_dtype(x, weights, *([] if is_inexact(x.dtype) else [dtypes.float64]))
    x, weights = converted(x, dtype), asarray(weights, dtype)
    if axis is not None and weights.ndim == 1 and (rank := rank_of(x, "average")) > 1:
        weights = moveaxis(with_rank(weights, rank), -1, axis)
    elif not weights.shape.is_compatible_with(x.shape):
        raise invalid(f"the weights have shape {weights.shape}, and the array {x.shape}").at("average")
    total = tf.reduce_sum(weights, axis)
    result = tf.reduce_sum(x * weights, axis) / total
    return (result, raw.BroadcastTo(total, raw.Shape(result))) if returned else result


def _without_nans(a: Any, neutral: int) -> Tensor:
    x = asarray(a)
    return raw.SelectV2(raw.NotEqual(x, x), neutral, x)


def nansum(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> Tensor:
    return sum(_without_nans(a, 0), axis, dtype, keepdims)


def nanprod(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> Tensor:
    return prod(_without_nans(a, 1), axis, dtype, keepdims)


def nanmean(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = None) -> Tensor:
    x = asarray(a)
    if x.dtype.is_bool or x.dtype.is_integer:
        return mean(x, axis, dtype, keepdims=keepdims)
    dtype = x.dtype if dtype is None else dtype
    return nansum(x, axis, dtype, keepdims) / sum(raw.Equal(x, x), axis, dtype, keepdims)


def _running(a: Any, dtype: Any) -> Tensor:
    x = asarray(a, dtype)
    is_whole = x.dtype.is_integer or x.dtype.is_bool
    return converted(x, common_dtype(x, dtypes.int64)) if dtype is None and is_whole else x


def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Tensor:
    return tf.cumsum(*along(_running(a, dtype), axis))


def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Tensor:
    return tf.cumprod(*along(_running(a, dtype), axis))


def diff(a: Any, n: int = 1, axis: int = -1) -> Tensor:
    if n < 0:
        raise invalid(f"n must not be negative, but is {n}").at("diff")
    x = asarray(a)
    before = (slice(None),) * axis_of(axis, rank_of(x, "diff"), "diff")
    subtract = elementwise.not_equal if x.dtype.is_bool else elementwise.subtract
    for _ in range(n):
        x = subtract(x[*before, 1:], x[*before, :-1])
    return x


def argmax(a: Any, axis: Any = None) -> Tensor:
    return tf.argmax(*along(with_rank(asarray(a), 1), axis))


def argmin(a: Any, axis: Any = None) -> Tensor:
    return tf.argmin(*along(with_rank(asarray(a), 1), axis))


def _ordered(function: Callable[..., Tensor], a: Any, axis: Any, kind: str, order: Any) -> Tensor:
    check_choice("kind", kind, ("quicksort", "stable"))
    refuse(order=order)
    return function(*along(with_rank(asarray(a), 1), axis))


def sort(a: Any, axis: Any = -1, kind: str = "quicksort", order: Any = None) -> Tensor:
    return _ordered(ordering.sort, a, axis, kind, order)


def argsort(a: Any, axis: Any = -1, kind: str = "quicksort", order: Any = None) -> Tensor:
    """It is always stable."""
    return converted(_ordered(ordering.argsort, a, axis, kind, order), dtypes.int64)
