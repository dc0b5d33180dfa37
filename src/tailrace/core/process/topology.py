"""The processors that this process may run on, and the physical cores that they belong to."""

import os
from collections.abc import Collection
from functools import cache
from pathlib import Path

_PROCESSORS = Path("/sys/devices/system/cpu")


def processors() -> Collection[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)


def core_count() -> int:
    return len(set(map(_core_of, processors())))


@cache
def _core_of(processor: int) -> str:
    """Its list of processors. Where the system does not say, each is a core."""
    try:
        return (_PROCESSORS / f"cpu{processor}/topology/thread_siblings_list").read_text().strip() or str(
            processor
        )
    except OSError:
        return str(processor)
