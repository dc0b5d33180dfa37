"""Distributions over classes, using each word exactly as TensorFlow's candidate samplers do."""

import math
from typing import Protocol

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.ops.random.distributions import to_unit_interval


class Distribution(Protocol):
    def draw(self, words: Array) -> Array:
        """Use up the words for as many classes as they give. More words give the same ones first."""

    def probabilities(self, classes: Array) -> Array: ...


def _least_fair(count: int, bits: int) -> int:
    """Words below it are passed over, so that each remainder is as likely as any other."""
    return (2**bits - 1) % count + 1 if count & (count - 1) else 0


def _fair_remainders(words: Array, count: int) -> Array:
    return (words[words >= _least_fair(count, 8 * words.itemsize)] % count).astype(np.int64)


class Uniform:
    def __init__(self, count: int) -> None:
        self._count = count

    def draw(self, words: Array) -> Array:
        return _fair_remainders(words.view(np.uint64), self._count)

    def probabilities(self, classes: Array) -> Array:
        return np.full(classes.shape, 1 / self._count, np.float32)


class LogUniform:
    """Zipf's law, roughly."""

    def __init__(self, count: int) -> None:
        self._count, self._log_range = count, math.log1p(count)

    def draw(self, words: Array) -> Array:
        logs = to_unit_interval(words, dtypes.float64) * self._log_range
        return (np.exp(logs).astype(np.int64) - 1) % self._count

    def probabilities(self, classes: Array) -> Array:
        return (np.log((classes + 2.0) / (classes + 1.0)) / self._log_range).astype(np.float32)


class Counted:
    """In proportion to whole numbers."""

    def __init__(self, counts: Array) -> None:
        self._counts, self._totals = counts, counts.cumsum()

    def draw(self, words: Array) -> Array:
        return self._totals.searchsorted(_fair_remainders(words, int(self._totals[-1])), "right")

    def probabilities(self, classes: Array) -> Array:
        return self._counts[classes].astype(np.float32) / np.float32(self._totals[-1])


class Weighted:
    """Walker's alias method: each class has an equal slot, and gives what it does not need to one other."""

    def __init__(self, weights: Array) -> None:
        self._probabilities = weights / weights.cumsum()[-1]
        needs = ((weights * len(weights)).astype(np.float64) / weights.sum(dtype=np.float64)).tolist()
        givers, takers = (
            [k for k, need in enumerate(needs) if (need < 1) == gives] for gives in (True, False)
        )
        self._aliases = np.arange(len(weights))
        while givers and takers:
            giver, taker = givers.pop(), takers.pop()
            self._aliases[giver] = taker
            needs[taker] -= 1 - needs[giver]
            (givers if needs[taker] < 1 else takers).append(taker)
        self._kept = np.array(needs, np.float32)

    def draw(self, words: Array) -> Array:
        """A word chooses within a slot, and the next fair one chooses the slot."""
        is_used, dropped = np.ones(len(words), bool), 0
        for at in np.flatnonzero(words < _least_fair(len(self._kept), 32)).tolist():
            if (at - dropped) % 2:
                is_used[at], dropped = False, dropped + 1
        words = words[is_used]
        slots = (words[1::2] % len(self._kept)).astype(np.int64)
        chances = to_unit_interval(words[: 2 * len(slots) : 2], dtypes.float32)
        return np.where(chances < self._kept[slots], slots, self._aliases[slots])

    def probabilities(self, classes: Array) -> Array:
        return self._probabilities[classes]
