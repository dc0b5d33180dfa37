"""Decode several of a loop's files at once, although its turns run one after another.

A loop offers its lists of strings. A decoder that is given an element of one also decodes the next few, on
other threads, and keeps the results for the turns that will ask. A file that fails is left for its own turn.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.core.opdef import Kernel
from tailrace.core.process.thread_limit import thread_count
from tailrace.ops.lists.list_value import TensorList

_LEAST_BYTES = 4096  # A smaller file is decoded before a thread would wake.


def _content(file: Array | None) -> Any:
    return file.item() if file is not None and file.ndim == 0 else None


class _Reader:
    """One decoder's progress through a loop's files."""

    def __init__(self, decode: Kernel, files: list[Array | None], at_once: int) -> None:
        self._decode, self._files, self._at_once = decode, files, at_once
        self._position = 0
        self._results: dict[int, Any] = {}

    def read(self, file: Array) -> Any:
        """It passes over the files that no turn has asked for, and never goes back."""
        files, content = self._files, file.item()
        at = next((k for k in range(self._position, len(files)) if _content(files[k]) is content), len(files))
        self._position = at + 1
        if at in self._results:
            return self._results.pop(at)
        from tailrace.core.process.threads import POOL

        following = range(at + 1, min(at + self._at_once, len(files)))
        futures = {k: POOL.try_submit(self._decode, files[k]) for k in following}
        result = self._decode(file)
        self._results = {k: x.result() for k, x in futures.items() if x and not x.exception()}
        return result


class _Offer(threading.local):
    current: tuple[list[Array | None], int, dict[Kernel, _Reader]] | None = None


_offer = _Offer()


def offering_files(
    loop: Callable[[Sequence[Array]], Sequence[Array]], state: Sequence[Array], most_at_once: int
) -> Sequence[Array]:
    """Run a loop from this state."""
    held = (x.item() for x in state if x.dtype.hasobject and x.ndim == 0)
    lists = [x for x in held if isinstance(x, TensorList) and x.dtype is dtypes.string and len(x) > 1]
    if not lists:
        return loop(state)
    outer = _offer.current
    try:
        _offer.current = [file for files in lists for file in files], min(most_at_once, thread_count()), {}
        return loop(state)
    finally:
        _offer.current = outer


def decoding_ahead(decode: Kernel) -> Kernel:
    """For a kernel of one file, which has no effects and mostly runs without the GIL."""

    def run(file: Array) -> Any:
        if (offer := _offer.current) is None or len(_content(file) or b"") < _LEAST_BYTES:
            return decode(file)
        files, at_once, readers = offer
        return readers.setdefault(decode, _Reader(decode, files, at_once)).read(file)

    return run
