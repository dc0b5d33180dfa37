"""Make an allocation that the machine cannot hold fail, before the system kills the process for it.

Linux grants memory that it does not have, and knows nothing of a container's limit until the pages are used.
"""

import re
from contextlib import suppress
from pathlib import Path

from tailrace.core.process.memory_budget import machine_memory
from tailrace.core.process.thread_limit import thread_count

_SHARE_OF_MEMORY = 0.9
# A thread's stack counts against the limit, although little of it is ever used.
_STACK_BYTES, _THREADS_PER_CORE, _OTHER_THREADS = 8 << 20, 4, 32


def limit_allocations() -> None:
    """From now on, such a request raises MemoryError. For a process of our own, on Linux."""
    with suppress(OSError, KeyError):
        sizes = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text(errors="replace")))
        unused = max(int(sizes["VmData"]) - int(sizes["RssAnon"]), 0) << 10
        stacks = _STACK_BYTES * (_THREADS_PER_CORE * thread_count() + _OTHER_THREADS)
        _lower_limit_to(int(machine_memory() * _SHARE_OF_MEMORY) + unused + stacks)


def _lower_limit_to(nbytes: int) -> None:
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or nbytes < soft:
        resource.setrlimit(resource.RLIMIT_DATA, (nbytes, hard))
