"""Limits on values and on norms. Of IndexedSlices, the values are clipped, and they stay sparse."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tailrace.api.math.reductions import reduce_sum
from tailrace.api.wrapping import as_tensor, elementwise, values_of, with_values
from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.scope import PLAIN, current
from tailrace.core.tensor import Operand, Tensor


def _unwidened(t: Any, values: Tensor, clipped: Tensor) -> Any:
    if not shapes.compatible(values.dims, clipped.dims):
        raise invalid(f"the limits would broadcast a tensor of shape {values.shape} to {clipped.shape}")
    return with_values(t, clipped)


@elementwise(3)
def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None) -> Any:
    values = values_of(t)
    return _unwidened(t, values, raw.Maximum(raw.Minimum(values, clip_value_max), clip_value_min, name=name))


def root_of_squares(squares: Tensor, name: str | None = None) -> Tensor:
    """A square root whose gradient at 0 is 0, not infinite."""
    if current() is PLAIN:  # Nothing will ask for a gradient.
        return raw.Sqrt(squares, name=name)
    is_zero = raw.Equal(squares, raw.ZerosLike(squares))
    root = raw.Sqrt(squares + converted(is_zero, squares.dtype))
    return raw.Mul(root, converted(~is_zero, squares.dtype), name=name)


def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Any:
    """Scaled down where the Euclidean norm along the axes, by default all, exceeds `clip_norm`."""
    values = values_of(t)
    limit = raw.Maximum(converted(convert_to_tensor(clip_norm, dtype_hint=values.dtype), values.dtype), 0)
    is_unlimited = raw.IsInf(limit)
    limit = raw.SelectV2(is_unlimited, 1, limit)
    norm = root_of_squares(reduce_sum(values * values, axes, True))
    clipped = values * limit / raw.Maximum(norm, limit)
    return _unwidened(t, values, raw.SelectV2(is_unlimited, values, clipped, name=name))


def _listed(t_list: Any) -> list[Any]:
    if isinstance(t_list, Operand | str | np.ndarray) or not isinstance(t_list, Iterable):
        raise invalid(f"t_list must be a list of tensors, not a {type(t_list).__name__}", also=TypeError)
    return list(t_list)


def global_norm(t_list: Any, name: str | None = None) -> Tensor:
    """The Euclidean norm of all the tensors together. None is skipped."""
    halves = [raw.L2Loss(values_of(t)) for t in _listed(t_list) if t is not None]
    return raw.Sqrt(raw.AddN(halves or [0.0]) * 2, name=name)


def clip_by_global_norm(
    t_list: Any, clip_norm: Any, use_norm: Any = None, name: str | None = None
) -> tuple[list[Any], Tensor]:
    """All scaled by one factor, and their norm before. If that is not finite, all become NaN."""
    t_list = _listed(t_list)
    norm = global_norm(t_list, name) if use_norm is None else as_tensor(use_norm)
    limit = convert_to_tensor(clip_norm, norm.dtype)
    scale = raw.Minimum(limit / norm, 1) + (norm - norm)

    def clipped(t: Any) -> Any:
        values = values_of(t)
        return with_values(t, values * converted(scale, values.dtype))

    return [None if t is None else clipped(t) for t in t_list], norm


@elementwise(1)
def saturate_cast(value: Any, dtype: Any, name: str | None = None) -> Tensor:
    """A cast in which what does not fit becomes the least or the greatest value that does."""
    x, dtype = as_tensor(value), dtypes.as_dtype(dtype)
    source, target = x.dtype.real_dtype, dtype.real_dtype
    if x.dtype.is_complex and dtype.is_complex:
        if dtype.size >= x.dtype.size:
            return converted(x, dtype, name)
        parts = (saturate_cast(part(x, Tout=source), target) for part in (raw.Real, raw.Imag))
        return raw.Complex(*parts, Tout=dtype, name=name)
    low, high = (
        _nearest(min(a, b, key=abs), source) for a, b in zip(_range(source), _range(target), strict=True)
    )
    x = converted(x, source)
    if source.is_floating or (low, high) != _range(source):  # Infinity fits no type.
        x = raw.Maximum(raw.Minimum(x, high), low)
    return converted(x, dtype, name)


def _range(dtype: dtypes.DType) -> tuple[int, int]:
    return (
        (int(float(dtype.min)), int(float(dtype.max)))
        if dtype.is_floating
        else (int(dtype.min), int(dtype.max))
    )


def _nearest(limit: int, dtype: dtypes.DType) -> Any:
    """The value of this type that is nearest to the limit without passing it."""
    if not dtype.is_floating:
        return dtype.scalar(limit)
    nearest = dtype.scalar(float(limit))
    return np.nextafter(nearest, dtype.scalar(0)) if abs(float(nearest)) > abs(limit) else nearest
