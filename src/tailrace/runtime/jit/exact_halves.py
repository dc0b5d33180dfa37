"""Recognise float32 weights that a half type holds exactly, as it does those that were trained in one.

A program may pack such a weight in that type, which halves its memory traffic and changes no result.
"""

import numpy as np

from tailrace.core.dtypes import Array, DType, bfloat16, float16

_FEWEST_ELEMENTS = 1 << 16  # A smaller weight stays in the cache as it is.
_FIRST_LOOK, _BLOCK = 1 << 8, 1 << 16  # elements
_DROPPED_BITS = {bfloat16: 0xFFFF, float16: 0x1FFF}
_LARGEST_FLOAT16, _FLOAT16_STEPS_IN_ONE = 65504, 2**24


def half_holding(weight: Array) -> DType | None:
    if weight.dtype != np.float32 or weight.size < _FEWEST_ELEMENTS:
        return None
    return next((half for half in _DROPPED_BITS if holds(half, weight)), None)


def holds(half: DType, weight: Array) -> bool:
    """For a float32 weight. Most are ruled out by their first elements."""
    if not _holds_block(half, weight.flat[:_FIRST_LOOK]):
        return False
    flat = weight.ravel("K")
    return all(_holds_block(half, flat[at : at + _BLOCK]) for at in range(0, flat.size, _BLOCK))


def _holds_block(half: DType, block: Array) -> bool:
    if np.bitwise_or.reduce(block.view(np.uint32)) & _DROPPED_BITS[half]:
        return False
    if half is bfloat16:
        return True
    if not -_LARGEST_FLOAT16 <= block.min() <= block.max() <= _LARGEST_FLOAT16:
        return False
    steps = block * _FLOAT16_STEPS_IN_ONE  # Denormal halves have fewer digits.
    return bool((np.rint(steps) == steps).all())
