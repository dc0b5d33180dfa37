"""Loop variables and results of branches whose lengths are measured.

Such a value is built in memory of its own, which the state then takes over. Its lengths are noted beside it.
"""

import math
from collections.abc import Sequence
from typing import Any

from tailrace.compiler.ir.kernels import Move, Role
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.rules import held_shape
from tailrace.compiler.lowering.views import View
from tailrace.core import dtypes, expr
from tailrace.core.static import Static


def shape_for(state: Static, value: Static) -> tuple[Any, ...]:
    """That of the value in memory. A blank list has elements like the state's."""
    shape = held_shape(state) or ()
    return (value.length, *shape[1:]) if value.blank and shape else held_shape(value) or ()


class ChangingLengths:
    """Those in which any of these versions of some states differs from the states."""

    def __init__(self, b: Builder, states: Sequence[Static], versions: Sequence[Sequence[Static]]) -> None:
        self._b, self._states = b, states
        self._places: dict[Any, tuple[int, int]] = {}  # for each, a state and an axis that has it
        for values in versions:
            for k, (state, value) in enumerate(zip(states, values, strict=True)):
                for axis, length in enumerate(held_shape(state) or ()):
                    if shape_for(state, value)[axis] != length:
                        self._places.setdefault(length, (k, axis))
        self.notes = [View.of(b.buffer(dtypes.int64, 1, Role.STATE), ()) for _ in self._places]

    def affects(self, state: View) -> bool:
        return any(length in self._places for length in state.shape)

    def _of(self, values: Sequence[Static]) -> list[Any]:
        return [shape_for(self._states[k], values[k])[axis] for k, axis in self._places.values()]

    def note(self, values: Sequence[Static]) -> None:
        """These are what the states hold now."""
        for note, length in zip(self.notes, self._of(values), strict=True):
            self._b.overwrite(note, View.holding(expr.constant(length, dtypes.int64)))

    def measure(self, statics: Sequence[Static]) -> None:
        """The lengths that these have in those places get the values that were last noted."""
        for note, length in zip(self.notes, self._of(statics), strict=True):
            self._b.measure(length, note.item())


def handed_to(b: Builder, state: View, value: View) -> Move:
    """Copy the value now, and give the statement that makes it the state's."""
    source = b.snapshot(value).buffer
    assert state.buffer is not None and source is not None
    return Move(state.buffer, source)


def with_shape(b: Builder, state: View, shape: Sequence[int]) -> View:
    """The same memory, with its lengths under other names."""
    assert state.buffer is not None
    b.emit(Move(out := b.buffer(state.dtype, math.prod(shape), Role.STATE), state.buffer))
    return View.of(out, shape)
