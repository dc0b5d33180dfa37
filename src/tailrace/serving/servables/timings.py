"""How long an endpoint's calls take, by the size of their arguments."""

import math

_MOST_DOUBLINGS = 2  # of a size that has been timed, beyond which nothing is assumed
_RANGES = 64
_FADING = 0.95


class Timings:
    """For each range of sizes, the seconds for each byte, with the pool's threads and on one core.

    Other work can only delay a call, so a quicker one is believed at once, and a slower one by degrees.
    Threads share it without a lock, since a lost update is harmless.
    """

    def __init__(self) -> None:
        self._pooled, self._serial = [math.inf] * _RANGES, [math.inf] * _RANGES
        self.backoff_until = 0.0  # Before this time, no call is taken to be short.

    def note(self, size: int, seconds: float, is_serial: bool) -> None:
        rates, k = self._serial if is_serial else self._pooled, size.bit_length()
        rate = rates[k] = min(max(seconds, 1e-9) / size, 2 * rates[k])
        if rates[k + 1] > rate:  # It may have been unlucky, and would never be tried again.
            rates[k + 1] *= _FADING

    def expected(self, size: int) -> float:
        """Infinite if no call has been of about that size."""
        own = size.bit_length()
        for k in range(own, max(own - _MOST_DOUBLINGS - 1, 0), -1):
            if (rate := min(self._pooled[k], self._serial[k])) < math.inf:
                return rate * size
        return math.inf

    def gain_of_pool(self, size: int) -> float | None:
        """How many times quicker a call is with the pool's threads, once it has been run both ways."""
        pooled, alone = self._pooled[size.bit_length()], self._serial[size.bit_length()]
        return alone / pooled if max(pooled, alone) < math.inf else None
