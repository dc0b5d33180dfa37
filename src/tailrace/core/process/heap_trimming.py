"""Have a long-running process shrink again after a burst of large allocations.

The C library keeps freed memory for reuse, in a heap for each thread, so the process would stay at its peak.
"""

import time

from tailrace.core.process import memory

_SLACK_BYTES = 32 << 20
_BUSY_SHARE = 0.5  # of one core


class HeapTrimmer:
    """A busy process would soon need its pages again, so it may first grow by `most_growth` bytes."""

    def __init__(self, most_growth: int) -> None:
        self._most_growth = most_growth
        self._at_rest = self._when_busy = memory.resident_bytes()
        self._checked = time.monotonic(), time.process_time()

    def check(self) -> None:
        """Call this about once a second."""
        (then, cpu_then), self._checked = self._checked, (time.monotonic(), time.process_time())
        is_busy = self._checked[1] - cpu_then > _BUSY_SHARE * (self._checked[0] - then)
        resident = memory.resident_bytes()
        if resident > (self._when_busy + self._most_growth if is_busy else self._at_rest + _SLACK_BYTES):
            memory.release_freed()
            self._when_busy = resident = memory.resident_bytes()
            if not is_busy:
                self._at_rest = resident
        self._at_rest, self._when_busy = min(self._at_rest, resident), min(self._when_busy, resident)
