"""One limit on the memory that the process keeps between calls, only so that later ones are quicker.

That is the programs for exact shapes, and the working memory of calls that have ended. Whatever is given up
can be made again. Weights and their packed copies are outside the budget, as is a call in progress.
"""

import os
import re
import weakref
from contextlib import suppress
from functools import cache
from typing import Protocol

from tailrace.core.errors import BadSetting, invalid
from tailrace.core.process import cgroups
from tailrace.core.process.locks import new_lock

_SHARE_OF_MEMORY = 1 / 8


class Holder(Protocol):
    def release(self) -> None:
        """Let go of the memory. Any thread may call it, and it must not wait."""


_requested: int | None = None
_charges: dict[weakref.ref[Holder], int] = {}  # oldest first
_lock = new_lock()


def parse_size(text: str) -> int | None:
    """Such as 512M or 8GiB, in bytes."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([KMGT])i?)?B?", text.strip(), re.IGNORECASE | re.ASCII)
    return match and int(float(match[1]) * 1024 ** " KMGT".index((match[2] or " ").upper()))


@cache
def machine_memory() -> int:
    """In bytes, within the limit of the process's cgroup."""
    sizes = [cgroups.memory_bytes() or 1 << 62]
    with suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    return min(sizes)


def limit() -> int:
    """As requested, else TAILRACE_MEMORY_BUDGET, else a share of the machine's memory."""
    if _requested is not None:
        return _requested
    if not (text := os.environ.get("TAILRACE_MEMORY_BUDGET")):
        return int(machine_memory() * _SHARE_OF_MEMORY)
    if (size := parse_size(text)) is None:
        raise invalid(
            f"TAILRACE_MEMORY_BUDGET is {text!r}", fix="use a size such as 512M or 2G", also=BadSetting
        )
    return size


def request(nbytes: int | None) -> None:
    global _requested
    _requested = nbytes
    with _lock:
        _make_room(0)


def charge(holder: Holder, nbytes: int) -> bool:
    """Note what it keeps now, and have the oldest holders make room. False if that is more than all."""
    with _lock:
        _charges.pop(known := weakref.ref(holder), None)
        if fits := nbytes <= limit():
            _make_room(nbytes)
            _charges[known] = nbytes
        return fits


def used() -> int:
    return sum(nbytes for known, nbytes in list(_charges.items()) if known() is not None)


def _make_room(nbytes: int) -> None:
    excess = used() + nbytes - limit()
    for known in list(_charges):
        if (holder := known()) is None:
            del _charges[known]
        elif excess > 0:
            excess -= _charges.pop(known)
            holder.release()
