"""Memory for native code, aligned and used again, and how to tell that an array has only one holder.

The C library gives large freed blocks back to the system, and faulting their pages in on the next call
can cost more than computing them.
"""

import math
import sys
import weakref
from collections import deque
from typing import Any

import numpy as np

from tailrace.core.dtypes import Array

ALIGNMENT = 64  # A cache line, and the widest vector load.
RECYCLED_FROM = 1 << 20  # bytes
_MOST_IDLE_BYTES = 64 << 20

# Oldest first. Only atomic operations touch it, since a block can come back in any thread at any time.
_idle: deque[Array] = deque()
_lent: set[int] = set()  # the identities of the arrays that blocks have been given out as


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
    _lent.add(id(root))
    weakref.finalize(root, _give_back, block, id(root)).atexit = False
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


def _give_back(block: Array, root: int) -> None:
    _lent.discard(root)
    _idle.append(block)
    try:
        while sum(map(len, list(_idle))) > _MOST_IDLE_BYTES:
            _idle.popleft()
    except IndexError:
        pass


def is_unshared(array: Array, like: object) -> bool:
    """Whether only its caller can reach the array's memory. That holds `like`, a new object, just as it."""
    if sys.getrefcount(array) != sys.getrefcount(like) or not array.flags.carray:
        return False
    if array.base is None:
        return array.flags.owndata
    only_view = np.empty(1)[:]
    return id(array.base) in _lent and sys.getrefcount(array.base) == sys.getrefcount(only_view.base)
