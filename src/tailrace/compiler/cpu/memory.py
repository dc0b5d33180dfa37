"""Memory for native code: aligned, and for large results, used again.

The C library gives large freed blocks back to the system, and faulting their pages in on the next call
can cost more than computing them.
"""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np

from tailrace.compiler.program import ALIGNMENT
from tailrace.core.dtypes import Array

RECYCLED_FROM = 1 << 20  # bytes
_MOST_IDLE_BYTES = 64 << 20

# Oldest first. Only atomic operations touch it, since a block can come back in any thread at any time.
_idle: deque[Array] = deque()


def allocate(size: int) -> Array:
    """Bytes that start on a cache line."""
    block = np.empty(size + ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % ALIGNMENT :][:size]


def recycled(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Like `np.empty`. The memory is kept for a later result once nothing refers to this one."""
    size = math.prod(shape) * dtype.itemsize
    if not RECYCLED_FROM <= size <= _MOST_IDLE_BYTES:
        return np.empty(shape, dtype)
    block = _take(size)
    root = np.frombuffer(block.data, dtype)  # Every view of the result refers to it.
    weakref.finalize(root, _give_back, block).atexit = False
    return root.reshape(shape)


def _take(size: int) -> Array:
    try:
        for _ in range(len(_idle)):
            if len(block := _idle.pop()) == size:
                return block
            _idle.appendleft(block)
    except IndexError:
        pass
    return allocate(size)


def _give_back(block: Array) -> None:
    _idle.append(block)
    try:
        while sum(map(len, list(_idle))) > _MOST_IDLE_BYTES:
            _idle.popleft()
    except IndexError:
        pass
