"""Work on large arrays of 16-bit floats that gives NumPy's results, sooner.

NumPy converts float16 one element at a time, with branches that real data makes unpredictable. Here a cast is
a few vectorised passes, or a look-up in a table of all 65,536 values.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.ops.common.blocks import in_blocks

_LEAST = 8192  # With fewer elements, the extra calls cost more than they save.
_VALUES = 1 << 16
_LARGEST, _OVERFLOWS = 65504.0, 65520.0
_DENORMAL, _CHANGE_OF_BIAS = np.uint32(1 << 13).view(np.float32), np.float32(2.0 ** (127 - 15))
_LEAST_EXPONENT = 127 - 14  # of a normal float16, with float32's bias


def astype(x: Array, dtype: np.dtype[np.generic] | type[np.generic]) -> Array:
    """Like `x.astype(dtype, copy=False)`."""
    if x.size >= _LEAST and x.flags.forc:
        if x.dtype == np.float16 and dtype == np.float32:
            return _widen(x)
        if x.dtype == np.float32 and dtype == np.float16:
            return _in_order_of_memory(_narrow, x)
    return x.astype(dtype, copy=False)


def _in_order_of_memory(convert: Callable[[Array], Array], x: Array) -> Array:
    return in_blocks(convert, x) if x.flags.c_contiguous else in_blocks(convert, x.T).T


def rectified(x: Array, top: float) -> Array | None:
    """Clipped between 0 and `top`, for which the bits can stand in. None if x has a NaN, or is small."""
    if x.size < _LEAST or _goes_beyond(x, np.inf):
        return None
    return x.view(np.int16).clip(np.int16(0), np.array(top, x.dtype).view(np.int16)).view(x.dtype)


def _goes_beyond(x: Array, size: float) -> bool:
    """In either direction. A NaN goes beyond infinity."""
    bits = int(np.array(size, x.dtype).view(np.uint16))
    return bool(x.view(np.int16).max() > bits or x.view(np.uint16).max() > bits + 0x8000)


def tabulated(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """An elementwise function of one 16-bit type, which looks up the results for a large array."""
    tables: list[Array] = []

    def apply(x: Array) -> Array:
        if x.size < (_LEAST if tables else _VALUES) or not x.flags.forc:
            return function(x)
        if not tables:
            tables.append(function(_every_value(x.dtype)))
        return _in_order_of_memory(partial(_look_up, tables[0]), x)

    return apply


def _every_value(dtype: np.dtype[np.generic]) -> Array:
    return np.arange(_VALUES, dtype=np.uint16).view(dtype)


@cache
def _widened() -> Array:
    return _every_value(np.dtype(np.float16)).astype(np.float32)


def _look_up(table: Array, x: Array) -> Array:
    return table.take(x.view(np.uint16), mode="wrap")  # The other modes are slower.


def _widen(x: Array) -> Array:
    """Moved to their places in a float32, a finite half's bits give its value with another bias."""
    flushes_denormals = not _DENORMAL * _CHANGE_OF_BIAS  # Some libraries set the processor to.
    if flushes_denormals or _goes_beyond(x, _LARGEST):
        return _in_order_of_memory(partial(_look_up, _widened()), x)
    bits = x.view(np.int16).astype(np.int32)
    bits <<= 13
    bits &= ~(0b111 << 28)  # copies of the sign
    return np.multiply(wide := bits.view(np.float32), _CHANGE_OF_BIAS, out=wide)


def _narrow(x: Array) -> Array:
    """Adding 2 ** 13 times its power of two rounds a number, and leaves its 11 bits at the end of the sum.

    The addend also has the half's exponent in its own last bits, so the sum ends in the whole result.
    """
    size = np.abs(x)
    if not size.max() < _OVERFLOWS:
        return x.astype(np.float16)
    bits = size.view(np.int32)
    addend = bits >> 23
    addend.clip(np.int32(_LEAST_EXPONENT), np.int32(255), out=addend)  # It is quicker than a maximum.
    addend *= (1 << 23) + (1 << 10)
    addend += (13 << 23) - (_LEAST_EXPONENT << 10)
    size += addend.view(np.float32)
    signs = np.right_shift(x.view(np.int32), 16, out=addend)
    signs &= 0x8000
    bits |= signs
    return bits.astype(np.uint16).view(np.float16)
