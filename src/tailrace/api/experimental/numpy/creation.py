"""Arrays made from values, or from a shape and a rule."""

import math
from typing import Any

from tailrace.api.arrays import creation, shaping
from tailrace.api.experimental.numpy.elementwise import log10, power, sign
from tailrace.api.experimental.numpy.promotion import as_dtype, as_inexact, asarray, common_dtype, promoted
from tailrace.api.experimental.numpy.shaping import broadcast_to, ravel, with_rank
from tailrace.api.wrapping import as_index, as_shape, check_choice, length_of, rank_of, refuse, static_value
from tailrace.core import dtypes
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


def array(val: Any, dtype: Any = None, copy: bool = True, ndmin: int = 0) -> Tensor:
    """As `asarray`, with at least `ndmin` axes."""
    x = asarray(val, dtype)
    x = raw.Identity(x) if copy and x is val else x
    return with_rank(x, ndmin) if ndmin else x


def ascontiguousarray(a: Any, dtype: Any = None) -> Tensor:
    return array(a, dtype, False, 1)


def copy(a: Any) -> Tensor:
    return array(a)


def zeros(shape: Any, dtype: Any = float) -> Tensor:
    return creation.zeros(shape, as_dtype(dtype))


def ones(shape: Any, dtype: Any = float) -> Tensor:
    return creation.ones(shape, as_dtype(dtype))


def zeros_like(a: Any, dtype: Any = None) -> Tensor:
    return creation.zeros_like(asarray(a), None if dtype is None else as_dtype(dtype))


def ones_like(a: Any, dtype: Any = None) -> Tensor:
    return creation.ones_like(asarray(a), None if dtype is None else as_dtype(dtype))


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return broadcast_to(asarray(fill_value, dtype), shape)


def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Tensor:
    check_choice("order", order, ("K",))
    refuse(subok=not subok, shape=shape)
    x = asarray(a)
    return full(raw.Shape(x), fill_value, x.dtype if dtype is None else dtype)


def _diagonal_numbers(rows: Any, columns: Any) -> Tensor:
    """For each place in a matrix, how far above the main diagonal it is."""
    down, across = (raw.Range(0, converted(as_index(n), dtypes.int32), 1) for n in (rows, columns))
    return across - raw.ExpandDims(down, 1)


def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Tensor:
    numbers = _diagonal_numbers(N, N if M is None else M)
    return asarray(raw.Equal(numbers, asarray(k, dtypes.int32)), as_dtype(dtype))


def identity(n: Any, dtype: Any = float) -> Tensor:
    return eye(n, dtype=dtype)


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tensor:
    numbers = _diagonal_numbers(N, N if M is None else M)
    return asarray(raw.LessEqual(numbers, asarray(k, dtypes.int32)), as_dtype(dtype))


def _is_lower(x: Tensor, k: Any, place: str) -> Tensor:
    if rank_of(x, place) < 2:
        raise invalid(f"the array needs 2 axes or more, but has shape {x.shape}").at(place)
    return tri(length_of(x, -2), length_of(x, -1), k, bool)


def tril(m: Any, k: Any = 0) -> Tensor:
    x = asarray(m)
    return raw.SelectV2(_is_lower(x, k, "tril"), x, zeros((), x.dtype))


def triu(m: Any, k: Any = 0) -> Tensor:
    x = asarray(m)
    return raw.SelectV2(_is_lower(x, k - 1, "triu"), zeros((), x.dtype), x)


def vander(x: Any, N: Any = None, increasing: bool = False) -> Tensor:
    x = asarray(x)
    if x.ndim not in (1, None):
        raise invalid(f"x must be a vector, but has shape {x.shape}").at("vander")
    count = converted(as_index(length_of(x, 0) if N is None else N), dtypes.int32)
    exponents = raw.Range(0, count, 1)
    return raw.Pow(raw.ExpandDims(x, -1), converted(exponents if increasing else exponents[::-1], x.dtype))


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """A step that leads away from `stop` gives an empty array."""
    if stop is None:
        start, stop = 0, start
    if type(step) in (int, float) and not step:
        raise invalid("the step must not be zero").at("arange")
    given = common_dtype(start, stop, step)
    dtype = given if dtype is None else as_dtype(dtype)
    counted = dtype if dtype.is_floating else given if given.is_floating else dtypes.int64
    first, last, delta = (asarray(x, counted) for x in (start, stop, step))
    last = raw.SelectV2(delta > 0, raw.Maximum(first, last), raw.Minimum(first, last))
    return converted(raw.Range(first, last, delta), dtype)


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = float,
    axis: int = 0,
) -> Any:
    """With the dtype `float`, as in TensorFlow, the values have whichever float type the ends have."""
    first, last = (x if x.dtype.is_floating else as_inexact(x) for x in promoted(start, stop))
    if (count := static_value(num)) is None or count < 0:
        raise invalid(f"num must be a constant that is not negative, but is {num}").at("linspace")
    steps = count - 1 if endpoint else count
    step = (last - first) / steps if count > 1 else asarray(math.nan, dtypes.float32)
    if count > 1 and not endpoint:
        last -= step
    values = creation.linspace(first, last, count, axis=axis)
    if dtype is not None and dtype is not float:
        values = asarray(raw.Floor(values) if as_dtype(dtype).is_integer else values, dtype)
    return (values, step) if retstep else values


def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    exponents = linspace(start, stop, num, endpoint, axis=axis)
    return asarray(power(asarray(base, exponents.dtype), exponents), dtype)


def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Tensor:
    dtype = common_dtype(start, stop, common_dtype(0.0)) if dtype is None else as_dtype(dtype)
    first, last = (asarray(x, common_dtype(dtype, dtypes.float32)) for x in (start, stop))
    signs = [converted(sign(asarray(x, x.dtype.real_dtype)), x.dtype) for x in (first, last)]
    flip = 1 - (1 - signs[0]) * (1 - signs[1]) / 2  # -1 where both ends are negative
    values = logspace(log10(flip * first), log10(flip * last), num, endpoint, dtype=first.dtype, axis=axis)
    return converted(values * raw.ExpandDims(converted(flip, values.dtype), axis), dtype)


def meshgrid(*xi: Any, indexing: str = "xy", sparse: bool = False, copy: bool = True) -> list[Tensor]:
    refuse(sparse=sparse, copy=not copy)
    vectors = list(map(asarray, xi))
    return creation.meshgrid(*(promoted(vectors[0], x)[1] for x in vectors), indexing=indexing)


def diag_indices(n: int, ndim: int = 2) -> tuple[Tensor, ...]:
    if n < 0 or ndim < 0:
        raise invalid(f"n and ndim must not be negative, but are {n} and {ndim}").at("diag_indices")
    return (raw.Range(0, n, 1),) * ndim


def ix_(*args: Any) -> list[Tensor]:
    """Index vectors, or masks, as arrays that broadcast to their grid."""
    lines = []
    for axis, x in enumerate(map(asarray, args)):
        if x.ndim != 1 or not (x.dtype.is_bool or x.dtype.is_integer):
            raise invalid(f"argument {axis} of ix_ must be a vector of integers or bools, not {x.static}")
        positions = ravel(raw.Where(x)) if x.dtype.is_bool else x
        lines.append(shaping.reshape(positions, as_shape([-1 if k == axis else 1 for k in range(len(args))])))
    return lines
