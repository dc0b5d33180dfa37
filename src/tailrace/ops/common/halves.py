"""Work on large arrays of 16-bit floats that gives NumPy's results, sooner.

NumPy converts float16 one element at a time, with branches that real data makes unpredictable. Here a cast is
a few vectorised passes over blocks that stay in the cache, or a look-up in a table of all 65,536 values.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from tailrace.core.dtypes import Array

_LEAST = 8192  # With fewer elements, the extra calls cost more than they save.
_BLOCK = 1 << 15
_VALUES = 1 << 16
_OVERFLOWS = 65520.0
_LEAST_EXPONENT = 127 - 14  # of a normal float16, with float32's bias


def astype(x: Array, dtype: np.dtype[np.generic] | type[np.generic]) -> Array:
    """Like `x.astype(dtype, copy=False)`."""
    if x.size >= _LEAST and x.flags.forc:
        if x.dtype == np.float16 and dtype == np.float32:
            return _in_blocks(partial(_look_up, _widened()), x, np.empty_like(x, dtype))
        if x.dtype == np.float32 and dtype == np.float16:
            return _in_blocks(_narrow, x, np.empty_like(x, dtype))
    return x.astype(dtype, copy=False)


def _in_blocks(convert: Callable[[Array, Array], None], x: Array, out: Array) -> Array:
    source, target = x.ravel("K"), out.ravel("K")
    for start in range(0, x.size, _BLOCK):
        convert(source[start : start + _BLOCK], target[start : start + _BLOCK])
    return out


def tabulated(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """An elementwise function of one 16-bit type, which looks up the results for a large array."""
    tables: list[Array] = []

    def apply(x: Array) -> Array:
        if x.size < (_LEAST if tables else _VALUES) or not x.flags.forc:
            return function(x)
        if not tables:
            tables.append(function(_every_value(x.dtype)))
        return _in_blocks(partial(_look_up, tables[0]), x, np.empty_like(x, tables[0].dtype))

    return apply


def _every_value(dtype: np.dtype[np.generic]) -> Array:
    return np.arange(_VALUES, dtype=np.uint16).view(dtype)


@cache
def _widened() -> Array:
    return _every_value(np.dtype(np.float16)).astype(np.float32)


def _look_up(table: Array, x: Array, out: Array) -> None:
    table.take(x.view(np.uint16), out=out, mode="wrap")  # The other modes are slower.


def _narrow(x: Array, out: Array) -> None:
    """Adding 2 ** 13 times its power of two rounds a number, and leaves its 11 bits at the end of the sum.

    The addend also has the half's exponent in its own last bits, so the sum ends in the whole result.
    """
    size = np.abs(x)
    if not size.max() < _OVERFLOWS:
        out[...] = x
        return
    bits = size.view(np.int32)
    addend = bits >> 23
    addend.clip(np.int32(_LEAST_EXPONENT), np.int32(255), out=addend)  # It is quicker than a maximum.
    addend *= (1 << 23) + (1 << 10)
    addend += (13 << 23) - (_LEAST_EXPONENT << 10)
    size += addend.view(np.float32)
    signs = np.right_shift(x.view(np.int32), 16, out=addend)
    signs &= 0x8000
    bits |= signs
    out.view(np.uint16)[...] = bits
