"""Exact products of integer matrices through BLAS, which NumPy uses only for floats.

A float sum of whole numbers is exact, in any order, while its mantissa holds the sum of their magnitudes. So
the inner axis is cut into blocks that short, and the blocks' sums are added as integers, which wrap.
"""

from functools import reduce

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.process import blas

_LEAST_WORK = 1 << 14  # multiplications
_SHORTEST_BLOCK = 128
_EXACT_UP_TO = {np.float32: 1 << 24, np.float64: 1 << 53}
_PIECE_BITS = 16


def integer_product(x: Array, y: Array, dtype: np.dtype[np.generic]) -> Array:
    """`np.matmul` of operands that are first cast to this type, which is signed and no narrower."""
    work = x.shape[-2] * x.shape[-1] * y.shape[-1]
    if work < _LEAST_WORK or not (x.size and y.size):
        return np.matmul(x, y, dtype=dtype)
    return blas.call(work, _exactly, x, y, dtype)


def _largest(x: Array) -> int:
    return max(-int(x.min()), int(x.max()), 1)


def _exactly(x: Array, y: Array, dtype: np.dtype[np.generic]) -> Array:
    left, right, length = _largest(x), _largest(y), x.shape[-1]
    for real, limit in _EXACT_UP_TO.items():
        if (block := limit // (left * right)) >= min(length, _SHORTEST_BLOCK):
            x, y = x.astype(real), y.astype(real)
            whole = np.int32 if real is np.float32 else np.int64
            parts = (x[..., k : k + block] @ y[..., k : k + block, :] for k in range(0, length, block))
            return reduce(np.add, (part.astype(whole).astype(dtype, copy=False) for part in parts))
    # The larger operand is taken in two pieces.
    mask = (1 << _PIECE_BITS) - 1
    if left > right:
        high, low = _exactly(x >> _PIECE_BITS, y, dtype), _exactly(x & mask, y, dtype)
    else:
        high, low = _exactly(x, y >> _PIECE_BITS, dtype), _exactly(x, y & mask, dtype)
    return (high << _PIECE_BITS) + low
