"""When to move from the interpreter to native code, and what to do if compiling fails.

Compiling costs as much as many interpreted calls, so by default:

- A function is interpreted once, since many are called only once.
- A region is compiled for the first few sets of shapes that it meets twice. After those, a set of shapes
  is compiled once the time lost on it equals the cost of compiling.
- A region whose shapes keep changing is compiled once for all of them.
"""

import math
import os
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple

from tailrace.core.caches import BoundedCache
from tailrace.core.errors import BadSetting, InvalidArgumentError, OpError, ResourceExhaustedError

# Below this many elements of inputs and weights, interpreting is quicker than loading the compiler's cache.
_SMALL_JOB = 1 << 20
_SECONDS_IN_A_NESTED_FUNCTION = 0.25
_EARLY_COMPILATIONS = 4  # of each region, before they have paid for themselves
_MOST_NODES_COMPILED_EARLY = 20_000
_COMPILE_SECONDS_PER_NODE = 0.002
_MOST_SHAPES_TIMED = 4096
_FEWEST_SHAPES = 4
_MOST_GENERALIZATIONS = 6
_SHARE_BEFORE_GENERALIZING = 0.05
_GAIN_OF_EXACT_SHAPES = 0.1  # over general code
_SECONDS_BEFORE_TRYING_AGAIN = 60


class Hotness:
    """A region's counters, from which a policy decides."""

    def __init__(self, nodes: int, has_run: bool) -> None:
        self.nodes = nodes
        self.is_hot = has_run  # Its next shapes count as seen before.
        self.seconds_lost = BoundedCache[Hashable, float](_MOST_SHAPES_TIMED)  # for want of exact code
        self.seconds_on_new_shapes = 0.0
        self.compile_seconds = max(nodes, 5) * _COMPILE_SECONDS_PER_NODE  # A guess, until it is measured.
        self.compilations = self.generalizations = 0

    def note_run(self, key: Hashable, seconds: float, was_general: bool) -> None:
        lost = seconds * _GAIN_OF_EXACT_SHAPES if was_general else seconds
        self.seconds_lost.put(key, self.seconds_lost.get(key, 0.0) + lost)

    def note_generalization(self) -> None:
        """Each further attempt must be paid for in full."""
        self.seconds_on_new_shapes = -self.compile_seconds * self.generalizations
        self.generalizations += 1


class TieringPolicy(NamedTuple):
    compiles: bool = True
    is_forced: bool = False  # It compiles on the first call, and raises the compiler's errors.
    is_patient: bool = False  # It compiles nothing until interpreting has cost as much as compiling would.

    def should_partition(self, seconds: float, count_elements: Callable[[], int], is_nested: bool) -> bool:
        """For a function that has been interpreted for so long. The elements are its inputs' and weights'.

        A nested one is a loop's body or a branch, which will probably be compiled as part of its caller.
        """
        if self.is_forced or self.is_patient:  # Its regions will decide.
            return True
        if is_nested:
            return seconds > _SECONDS_IN_A_NESTED_FUNCTION
        return seconds > 0 or count_elements() > _SMALL_JOB

    def should_specialize(self, hotness: Hotness, key: Hashable, has_general_code: bool) -> bool:
        """Whether to compile a region for just these shapes."""
        may_hurry = not self.is_patient and hotness.nodes <= _MOST_NODES_COMPILED_EARLY
        if self.is_forced or (may_hurry and hotness.is_hot):
            return True
        is_early = may_hurry and hotness.compilations < _EARLY_COMPILATIONS and not has_general_code
        return hotness.seconds_lost.get(key, -math.inf) >= (0.0 if is_early else hotness.compile_seconds)

    def should_generalize(self, hotness: Hotness, shapes_seen: int) -> bool:
        """Whether to compile a region for all shapes like those."""
        share = 1 if self.is_patient else _SHARE_BEFORE_GENERALIZING
        return (
            hotness.generalizations < _MOST_GENERALIZATIONS
            and shapes_seen >= _FEWEST_SHAPES
            and hotness.seconds_on_new_shapes >= share * hotness.compile_seconds
        )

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
    "always": TieringPolicy(is_forced=True),
    "never": TieringPolicy(compiles=False),
}


def default_policy() -> TieringPolicy:
    """The one that TAILRACE_JIT names."""
    name = os.environ.get("TAILRACE_JIT") or "auto"
    if name not in POLICIES:
        raise InvalidArgumentError(f"TAILRACE_JIT is {name!r}", fix="use auto, always or never")
    return POLICIES[name]
