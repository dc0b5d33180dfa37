"""When to move from the interpreter to native code, and what to do if compiling fails.

Compiling costs as much as many interpreted calls, so by default:

- A function is interpreted once, since many are called only once.
- Then each region is compiled in the background, while the interpreter answers. Where the signature leaves
  lengths open, or shapes keep changing, the program is a general one.
- A region without one is compiled for the first few sets of shapes that it meets twice. After those, a set of
  shapes is compiled once the time lost on it equals the cost of compiling.
"""

import math
import os
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from enum import IntEnum
from typing import NamedTuple

from tailrace.core import dtypes
from tailrace.core.caches import BoundedCache
from tailrace.core.errors import BadSetting, OpError, ResourceExhaustedError, invalid
from tailrace.core.opdef import Effect
from tailrace.core.process import determinism
from tailrace.graph.nodes import Node

# Below this many elements of inputs and weights, interpreting is quicker than loading the compiler's cache.
_SMALL_JOB = 1 << 20
_SECONDS_IN_A_NESTED_FUNCTION, _NODES_IN_A_SMALL_FUNCTION = 0.25, 125  # A larger one waits longer.
_EARLY_COMPILATIONS = 4  # of each region, before they have paid for themselves
_MOST_NODES_COMPILED_EARLY = 20_000
_LEEWAY_OF_TRAINING = 4  # A step may have so many times as many, since it will surely run again.
_COMPILE_SECONDS_PER_NODE = 0.002
_MOST_SHAPES_TIMED = 4096
_FEWEST_SHAPES = 4
_MOST_GENERALIZATIONS = 6
_MOST_DECLINED_RUNS = 16
_COMPILATIONS_IN_A_LONG_LIFE = 20
_SHARE_BEFORE_GENERALIZING = 0.05
_GAIN_OF_EXACT_SHAPES = 0.05  # over general code
_SECONDS_BEFORE_TRYING_AGAIN = 60
_SHARE_BETWEEN_DECISIONS = 0.03  # of the time to compile
_SHARE_IN_A_LOOP = 0.25  # An op that has earned one program is likely to go on running.
_BRIEFEST_RUN = 1e-5  # seconds


class Purpose(IntEnum):
    """Why a function is being called, as far as is known."""

    ANSWER = 0
    REHEARSAL = 1  # It has only ever had these very inputs, so its caller is warming it up or timing it.
    WARM_UP = 2  # Its caller has said so.


purpose = ContextVar("purpose", default=Purpose.ANSWER)


def updates_state(nodes: Iterable[Node]) -> bool:
    """As a training step does."""
    writers = (node for node in nodes if node.effect is Effect.WRITES)
    return any(x.dtype is dtypes.resource for node in writers for x in node.inputs)


class Hotness:
    """A region's counters, from which a policy decides."""

    def __init__(self, nodes: Sequence[Node], has_run: bool) -> None:
        self.has_run, excess = has_run, len(nodes) / _MOST_NODES_COMPILED_EARLY
        self.is_huge = excess > 1 and not (excess <= _LEEWAY_OF_TRAINING and updates_state(nodes))
        self.is_hot = has_run  # Its next shapes count as seen before.
        self.seconds_lost = BoundedCache[Hashable, float](_MOST_SHAPES_TIMED)  # for want of exact code
        self.seconds_without_code = 0.0
        self.compile_seconds = max(len(nodes), 5) * _COMPILE_SECONDS_PER_NODE  # until it is measured
        self.compilations = self.generalizations = self.declined_runs = 0
        self.has_answered = False  # natively
        self._general_since, self._short_lives = 0.0, 0

    def note_run(self, key: Hashable, seconds: float, was_general: bool) -> None:
        lost = seconds * _GAIN_OF_EXACT_SHAPES if was_general else seconds
        self.seconds_lost.put(key, self.seconds_lost.get(key, 0.0) + lost)
        self.seconds_without_code += 0 if was_general else seconds
        self.has_run = True

    def note_generalization(self, has_code: bool) -> None:
        """Each further attempt must be paid for in full."""
        self.seconds_without_code = -self.compile_seconds * self.generalizations
        self.generalizations += 1
        if has_code:
            self.seconds_lost.clear()
            self._general_since = time.monotonic()

    def note_stale_general_code(self) -> None:
        """The next is due at once, unless programs keep going stale, as when a variable keeps growing."""
        is_repaid = (
            time.monotonic() - self._general_since > _COMPILATIONS_IN_A_LONG_LIFE * self.compile_seconds
        )
        self._short_lives = 0 if is_repaid else self._short_lives + 1
        self.generalizations = int(self._short_lives > 1)
        self.seconds_without_code = -self.compile_seconds * (2**self._short_lives - 2) * self.generalizations


class TieringPolicy(NamedTuple):
    compiles: bool = True
    is_forced: bool = False  # It compiles on the first call, and raises the compiler's errors.
    is_patient: bool = False  # It compiles nothing until interpreting has cost as much as compiling would.
    is_blocking: bool = False  # The call that finds a program due compiles it.
    waits_for_helper: bool = False  # A call that waits has the helper compile, which leaves the GIL free.

    @property
    def compiles_ahead(self) -> bool:
        """Whether a call that has no code gets some before it runs."""
        is_asked = determinism.is_enabled or purpose.get() is Purpose.WARM_UP
        return self.is_forced or (is_asked and not self.is_patient)

    @property
    def waits(self) -> bool:
        """Whether the present call compiles what is due itself, rather than leave it to the background."""
        return self.is_blocking or self.is_patient or self.compiles_ahead or purpose.get() > Purpose.ANSWER

    @property
    def takes_any_stored_code(self) -> bool:
        """Whether a program in the cache may answer before one would have been compiled, or in its place."""
        return not (determinism.is_enabled or self.is_forced)

    @property
    def takes_stand_ins(self) -> bool:
        """Whether another machine's program may answer until the background has replaced it."""
        return not (self.is_blocking or self.is_patient)

    def should_partition(self, seconds: float, count_elements: Callable[[], int]) -> bool:
        """For a function that has been interpreted for so long. The elements are its inputs' and weights'."""
        if self.is_forced or self.is_patient:  # Its regions will decide.
            return True
        return self.compiles_ahead or seconds > 0 or count_elements() > _SMALL_JOB

    def should_partition_nested(self, seconds: float, nodes: int) -> bool:
        """For a loop's body or a branch, which will probably be compiled as part of its caller."""
        if self.is_forced or self.is_patient:
            return True
        due = _SECONDS_IN_A_NESTED_FUNCTION * max(nodes / _NODES_IN_A_SMALL_FUNCTION, 1)
        if seconds <= due or determinism.is_enabled:
            return False
        from tailrace.core.process import background

        return self.is_blocking or not background.is_busy()  # perhaps with that caller

    def should_take_open_lengths(self, hotness: Hotness) -> bool:
        """Whether to compile a region for all the shapes that its signature allows. A call has no code."""
        if self.is_forced or self.is_patient or hotness.generalizations >= _MOST_GENERALIZATIONS:
            return False
        if self.compiles_ahead:
            return True
        if purpose.get() is Purpose.REHEARSAL or not hotness.has_run:
            return False
        is_first = hotness.generalizations == 0 and not hotness.is_huge
        return is_first or self._has_paid_for_general_code(hotness)

    def should_generalize(self, hotness: Hotness, shapes_seen: int) -> bool:
        """Whether to compile a region for all shapes like those that it has had no code for."""
        return (
            not (self.is_forced or (self.is_patient and determinism.is_enabled))
            and hotness.generalizations < _MOST_GENERALIZATIONS
            and shapes_seen >= _FEWEST_SHAPES
            and (self.compiles_ahead or self._has_paid_for_general_code(hotness))
        )

    def _has_paid_for_general_code(self, hotness: Hotness) -> bool:
        is_eager = not (self.is_patient or hotness.is_huge)
        share = _SHARE_BEFORE_GENERALIZING if is_eager else 1
        return hotness.seconds_without_code >= share * hotness.compile_seconds

    def should_specialize(self, hotness: Hotness, key: Hashable, is_served: bool) -> bool:
        """Whether to compile a region for just these shapes, which general code may serve already."""
        may_hurry = not (is_served or self.is_patient or hotness.is_huge)
        if (self.compiles_ahead and not is_served) or (may_hurry and hotness.is_hot):
            return True
        if is_served and purpose.get() is Purpose.REHEARSAL and not determinism.is_enabled:
            return True
        is_early = may_hurry and hotness.compilations < _EARLY_COMPILATIONS
        due = 0.0 if is_early else hotness.compile_seconds
        if self.is_patient and hotness.compilations and not is_served:
            due *= _SHARE_IN_A_LOOP
        return not determinism.is_enabled and hotness.seconds_lost.get(key, -math.inf) >= due

    def untimed_runs(self, hotness: Hotness, seconds: float) -> int:
        """How many more runs like this may be interpreted unseen. Deciding costs more than a brief one."""
        unseen = _SHARE_BETWEEN_DECISIONS * hotness.compile_seconds if self.is_patient else 0
        return int(unseen / max(seconds, _BRIEFEST_RUN))

    def should_stop_measuring(self, hotness: Hotness) -> bool:
        """Whether to cut a region where its lengths depend on data. Its code has just declined a call."""
        return hotness.declined_runs == _MOST_DECLINED_RUNS and not (hotness.has_answered or self.is_forced)

    def reason_to_interpret(self, error: Exception) -> str:
        """The compiler is an optimisation, so the interpreter answers when it fails. `bench` shows why."""
        if self.is_forced or isinstance(error, BadSetting):
            raise error
        cause = error.cause if isinstance(error, OpError) else f"{type(error).__name__}: {error}"
        return f"compiling failed: {cause}"

    def retry_at(self, error: Exception) -> float:
        """When, by `time.monotonic`, to try again a compilation that failed like this."""
        may_pass = isinstance(error, MemoryError | ResourceExhaustedError)
        return time.monotonic() + _SECONDS_BEFORE_TRYING_AGAIN if may_pass else math.inf


POLICIES = {
    "auto": TieringPolicy(),
    "blocking": TieringPolicy(is_blocking=True),
    "always": TieringPolicy(is_forced=True),
    "never": TieringPolicy(compiles=False),
}


def default_policy() -> TieringPolicy:
    """The one that TAILRACE_JIT names."""
    name = os.environ.get("TAILRACE_JIT") or "auto"
    if name not in POLICIES:
        raise invalid(f"TAILRACE_JIT is {name!r}", fix="use auto, blocking, always or never", also=BadSetting)
    return POLICIES[name]
