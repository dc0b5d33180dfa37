"""The record that a program keeps of its steps while it is profiled.

It is one array of int64: a header, then the nanoseconds and the number of runs of each step, and then a log
with the step, the start and the end of each run, for as long as there is room. The clock is CLOCK_MONOTONIC.
"""

import numpy as np

from tailrace.core.dtypes import Array

# The header: where the log goes on and where it ends, and the nanoseconds of all steps together.
LOG_NEXT, LOG_END, TOTAL, FIRST_STEP = range(4)
LOG_FIELDS = 3


class StepTimes:
    def __init__(self, steps: int, most_logged: int) -> None:
        self._log_start = FIRST_STEP + 2 * steps
        self.words = np.zeros(self._log_start + LOG_FIELDS * most_logged, np.int64)
        self.words[[LOG_NEXT, LOG_END]] = self._log_start, len(self.words)

    @property
    def by_step(self) -> Array:
        return self.words[FIRST_STEP : self._log_start].reshape(-1, 2)

    @property
    def log(self) -> Array:
        return self.words[self._log_start : self.words[LOG_NEXT]].reshape(-1, LOG_FIELDS)

    def take_total(self) -> int:
        """The nanoseconds since this was last asked."""
        total, self.words[TOTAL] = self.words.item(TOTAL), 0
        return total
