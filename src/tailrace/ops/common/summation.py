"""Sums whose rounding error does not grow with their length. Every kernel's long sums come here.

NumPy adds in pairs only along the axis that is innermost in memory. Along any other, and in `add.at`,
it adds one term after another, and the float32 mean of two million rows is then off by a percent.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.process import blas
from tailrace.ops.common.integer_products import integer_product

SHORT = 1024  # So many terms may be added one after another, as compiled code does too.

_FAN_IN = 32  # Terms in each partial sum of a longer one.
_LANES = 2048  # Partial sums that grow side by side: enough to hide NumPy's overhead, and still in the cache.
# BLAS sums a product with a vector in one run, and a product of matrices in runs of a few hundred terms.
_VECTOR_BLOCK, _MATRIX_BLOCK = 1024, 1 << 16
# For so few rows, reading a large matrix once for each is quicker than the copy that BLAS would make of it.
_FEW_ROWS, _SMALL_MATRIX = 3, 1 << 16
SHORT_PRODUCT = 4 * _VECTOR_BLOCK  # Up to this inner length, BLAS alone will do.


_reduce: Callable[..., Array] = np.add.reduce


def total(x: Array, axes: tuple[int, ...], keep_dims: bool = False) -> Array:
    """The sum in x's own type, which is not a half. Axes count from the front."""
    if x.size <= SHORT or _is_accurate_in_numpy(x, axes):
        return _reduce(x, axes, x.dtype, keepdims=keep_dims)
    in_memory = sorted(range(x.ndim), key=lambda axis: (x.shape[axis] > 1, -abs(x.strides[axis])))
    sums, is_summed = x.transpose(in_memory), [axis in axes for axis in in_memory]
    shape = [1 if summed else length for summed, length in zip(is_summed, sums.shape, strict=True)]
    if sums.flags.c_contiguous:  # Neighbouring axes go as one.
        runs = [list(run) for _, run in itertools.groupby(in_memory, axes.__contains__)]
        sums = sums.reshape([math.prod([x.shape[axis] for axis in run]) for run in runs])
        is_summed = [run[0] in axes for run in runs]
    for axis in sorted(itertools.compress(range(sums.ndim), is_summed), key=lambda axis: -sums.shape[axis]):
        sums = _total_along(sums, axis)
    sums = sums.reshape(shape).transpose([in_memory.index(axis) for axis in range(x.ndim)])
    return sums if keep_dims else sums.squeeze(axes)


def _is_accurate_in_numpy(x: Array, axes: tuple[int, ...]) -> bool:
    count = 1
    for axis in axes:
        count *= x.shape[axis]
    return (
        count <= SHORT or x.dtype.kind in "iu" or (x.flags.c_contiguous and min(axes) == x.ndim - len(axes))
    )


def _total_along(x: Array, axis: int) -> Array:
    """The axes of x are in the order of memory. The summed one is kept."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if length <= 4 * _FAN_IN or (not after and x.strides[axis]):
        return _reduce(x, axis, keepdims=True)
    groups = length // _FAN_IN
    blocks = max(groups // max(_LANES // math.prod(after), 1), 1)
    lanes, leading = groups // blocks, (slice(None),) * axis
    whole = blocks * _FAN_IN * lanes
    partial = _reduce(x[*leading, :whole].reshape(*before, blocks, _FAN_IN, lanes, *after), axis + 1)
    sums = _total_along(partial.reshape(*before, blocks * lanes, *after), axis)
    return sums if whole == length else sums + _total_along(x[*leading, whole:], axis)


def reduce_axes(combine: np.ufunc, x: Array, axes: tuple[int, ...], keep_dims: bool = False) -> Array:
    """`combine.reduce` in x's own type."""
    if combine is np.add and x.size > SHORT:
        return total(x, axes, keep_dims)
    return combine.reduce(x, axes, x.dtype, keepdims=keep_dims)


def channel_totals(x: Array) -> Array:
    """The sum over all axes but the last."""
    return total(x, tuple(range(x.ndim - 1)))


def total_of_products(x: Array, y: Array) -> Array:
    """`channel_totals(x * y)`, without making all the products first if that can be done in short runs."""
    return channel_totals(np.einsum("...jc,...jc->...c", x, y) if x.shape[-2] <= SHORT else x * y)


def row_totals(x: Array) -> Array:
    """The sum of floats over the last axis, which is kept."""
    return _reduce(x, -1, keepdims=True) if x.flags.c_contiguous else total(x, (x.ndim - 1,), True)


def matrix_product(x: Array, y: Array) -> Array:
    """`np.matmul` of matrices or of batches of them, with a long inner axis summed in blocks."""
    if x.dtype.kind == "i":
        return integer_product(x, y, x.dtype)
    return blas.call(x.shape[-2] * x.shape[-1] * y.shape[-1], _product_in_blocks, x, y)


def _product_in_blocks(x: Array, y: Array) -> Array:
    (rows, length), columns = x.shape[-2:], y.shape[-1]
    if 1 < rows <= _FEW_ROWS and length * columns > _SMALL_MATRIX and y.ndim == 2 and x.dtype.kind == "f":
        return _product_in_blocks(x[..., None, :], y)[..., 0, :]
    block = _VECTOR_BLOCK if 1 in (rows, columns) else _MATRIX_BLOCK
    if length <= 4 * block or x.dtype.kind in "iu":
        return np.matmul(x, y)
    count, whole = length // block, length - length % block
    left = x[..., :whole].reshape(*x.shape[:-1], count, block).swapaxes(-3, -2)
    partial = left @ y[..., :whole, :].reshape(*y.shape[:-2], count, block, columns)
    return total(partial, (partial.ndim - 3,)) + x[..., whole:] @ y[..., whole:, :]


def combine_at(combine: np.ufunc, target: Array, positions: Array, terms: Array) -> None:
    """`combine.at` for vectors. Many terms may meet at one position, so sums run in double precision."""
    if combine is not np.add or len(positions) <= SHORT or target.dtype not in (np.float32, np.complex64):
        combine.at(target, positions, terms)
        return
    touched: Array | slice = slice(None)
    if len(target) > _FAN_IN * len(positions):  # Sorting costs less than widening all of it.
        touched, positions = np.unique(positions, return_inverse=True)
    sums = target[touched].astype(np.promote_types(target.dtype, np.float64))
    np.add.at(sums, positions, terms.astype(sums.dtype))
    target[touched] = sums
