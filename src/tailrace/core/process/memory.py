"""Memory for native code, aligned and used again, and how to tell that an array has only one holder.

The C library gives large freed blocks back to the system, and faulting their pages in on the next call
can cost more than computing them.
"""

import gc
import math
import mmap
import os
import sys
import weakref
from collections import deque
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.process import memory_budget

ALIGNMENT = 64  # A cache line, and the widest vector load.
RECYCLED_FROM = 1 << 20  # bytes
_MAPPED_FROM = 1 << 16
_MOST_IDLE_BYTES = 64 << 20
_SHARE_OF_BUDGET = 4
_LARGEST_IN_THE_HEAP = 31 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MALLOC_SETTINGS = ("GLIBC_TUNABLES", "MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_")


class _BlockLoan(weakref.ref[Array]):
    """Refers to the array that a block has been given out as."""

    block: Array


class _Lent(np.ndarray):
    """A view of a block, which lives as long as the array that was made of it."""

    loan: _BlockLoan


# Only atomic operations touch these, since a block can come back in any thread at any time.
_idle: deque[Array] = deque()  # oldest first
# Blocks come back through `append`, since Python code would swallow Ctrl-C. So each range of sizes, by its
# number of bits, has a limit of its own until the next is taken.
_returned: dict[int, deque[Any]] = {
    bits: deque(maxlen=_MOST_IDLE_BYTES >> bits)
    for bits in range((RECYCLED_FROM - 1).bit_length(), _MOST_IDLE_BYTES.bit_length())
}


def allocate(size: int) -> Array:
    """Bytes that start on a cache line."""
    block = np.empty(size + ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % ALIGNMENT :][:size]


def allocate_lasting(size: int) -> Array:
    """Like `allocate`, for bytes that stay long. Large ones go back to the system as soon as they are freed.

    Linux joins neighbouring mappings, so several that are made before any is written share large pages.
    """
    if size < _MAPPED_FROM or not hasattr(mmap, "MADV_HUGEPAGE"):
        return allocate(size)
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"cannot map {size} bytes: {error.strerror}") from None
    with suppress(OSError):  # The system may have no large pages.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


@cache
def keep_freed_arrays() -> None:
    """Have glibc use the memory of NumPy's temporaries again, rather than fault in new pages for each.

    It adapts to the largest block that has been freed, up to 32 MiB, and keeps twice that. This one is never
    touched. Unlike `mallopt`, it leaves alone any limits that the user has set.
    """
    with suppress(MemoryError):
        np.empty(_largest_kept(), np.uint8)


def _largest_kept() -> int:
    return min(_LARGEST_IN_THE_HEAP, memory_budget.limit() // (2 * _SHARE_OF_BUDGET))


def resident_bytes() -> int:
    """0 where the system does not tell."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0


def limit_heaps(count: int) -> None:
    """Each of glibc's heaps keeps freed memory of its own, and it makes up to eight for each core."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc" and not {"GLIBC_TUNABLES", "MALLOC_ARENA_MAX"} & os.environ.keys():
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, count)


def release_unused() -> None:
    """Collect all garbage, and give the free memory back to the system."""
    gc.collect()
    release_freed()


def release_freed() -> None:
    """Only what is free already. Unlike a collection, this does not stop the other threads."""
    import ctypes

    for blocks in (*_returned.values(), _idle):
        blocks.clear()
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def release_unused_in_all_threads() -> None:
    """`malloc_trim` spares the ends of other threads' heaps, which glibc cuts back only as blocks are freed.

    So it is told to keep nothing meanwhile. That stops it adapting, and its limits are then fixed where
    `keep_freed_arrays` would have left them. Limits that the user has set are left alone.
    """
    import ctypes
    import platform

    is_tuned = any(name in os.environ for name in _MALLOC_SETTINGS)
    if is_tuned or platform.libc_ver()[0] != "glibc":
        release_unused()
        return
    mallopt = ctypes.CDLL(None).mallopt
    try:
        mallopt(_M_MMAP_THRESHOLD, _largest_kept())
        mallopt(_M_TRIM_THRESHOLD, 0)
        release_unused()
    finally:
        mallopt(_M_TRIM_THRESHOLD, 2 * _largest_kept())


def recycled(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Like `np.empty`. The memory is kept for a later result once nothing refers to this one."""
    size = math.prod(shape) * dtype.itemsize
    if size < RECYCLED_FROM or size > (
        most := min(_MOST_IDLE_BYTES, memory_budget.limit() // _SHARE_OF_BUDGET)
    ):
        return np.empty(shape, dtype)
    lent = (block := _take(size, most)).view(_Lent)
    root = np.frombuffer(lent.data, dtype)  # Every view of the result refers to it.
    lent.loan = _BlockLoan(root, _returned[(size - 1).bit_length()].append)
    lent.loan.block = block
    return root.reshape(shape)


def _take(size: int, most_idle: int) -> Array:
    try:
        for loans in _returned.values():
            while loans:
                _idle.append(loans.popleft().block)
        while sum(map(len, list(_idle))) > most_idle:
            _idle.popleft()
        for _ in range(len(_idle)):
            if len(block := _idle.pop()) == size:
                return block
            _idle.appendleft(block)
    except IndexError:
        pass
    return allocate(size)


def is_unshared(array: Array, like: object) -> bool:
    """Whether only its caller can reach the array's memory. That holds `like`, a new object, just as it."""
    if sys.getrefcount(array) != sys.getrefcount(like) or not array.flags.carray:
        return False
    if array.base is None:
        return array.flags.owndata
    only_view = np.empty(1)[:]
    is_lent = type(getattr(getattr(array.base, "base", None), "obj", None)) is _Lent
    return is_lent and sys.getrefcount(array.base) == sys.getrefcount(only_view.base)
