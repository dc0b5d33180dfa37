"""The lengths that differ between the turns of a loop, or between the arms of a branch. Each is measured.

Lengths that change together, as those of a model's key-value caches do, share one unknown.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from tailrace.compiler.lowering.rules import is_settled
from tailrace.compiler.passes.measuring import lengths_in
from tailrace.core import dtypes
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.sizes import Space, measured_in, sample
from tailrace.core.static import Static
from tailrace.graph.nodes import Function, Node

_MOST_PASSES = 8
_TURNS_IN_SAMPLE, _MOST_GROWTH = 16, 64


def _lengths(static: Static) -> tuple[Any, ...]:
    """Those that may change."""
    return (static.length,) if static.dtype is dtypes.variant else static.shape or ()


def _with_lengths(static: Static, lengths: Sequence[Any]) -> Static:
    if static.dtype is dtypes.variant:
        return replace(static, length=lengths[0])
    return static if static.shape is None else replace(static, shape=tuple(lengths))


def _unsettled() -> InvalidArgumentError:
    return InvalidArgumentError(
        "the rank of a result, or the shape of a list's elements, depends on the data"
    )


def _checked(statics: list[Static], first_inner: int, own: Sequence[Any]) -> list[Static]:
    """What is measured inside a body must not be seen outside it."""
    seen = measured_in(*(n for static in statics for n in lengths_in(static))) - measured_in(*own)
    if not all(map(is_settled, statics)) or any(unknown.serial >= first_inner for unknown in seen):
        raise _unsettled()
    return statics


def after_branch(space: Space, arms: Sequence[Function], first_inner: int) -> list[Static]:
    """What is known of a branch's results. Unknowns from this serial on were measured in its arms."""
    joined, shared = [], dict[Hashable, Any]()
    for results in zip(*([x.static for x in arm.results] for arm in arms), strict=True):
        if (static := reduce(Static.relax, results)).shape is None:
            raise _unsettled()
        lengths = []
        for choices in zip(*map(_lengths, results), strict=True):
            if len(set(choices)) > 1 and choices not in shared:
                shared[choices] = space.measured(max(2, *map(sample, choices)))
            lengths.append(shared.get(choices, choices[0]))
        joined.append(_with_lengths(static, lengths))
    return _checked(joined, first_inner, list(shared.values()))


class LoopState:
    """What holds of a loop's variables at the top of every turn, and its body specialised for that."""

    def __init__(
        self, space: Space, loop: Node, specialize: Callable[[Function, list[Static]], Function]
    ) -> None:
        self._space, self._initial = space, [x.static for x in loop.inputs]
        self._own: list[Any] = []  # the lengths that are measured at the top of a turn
        first_inner, body = len(space.unknowns), loop.attrs["body"]
        with space.withdrawing_guards(bool):  # Inference, which cannot measure, gives only a first guess.
            guesses = loop.op.infer(loop.attrs, self._initial)
            self.statics = [
                x if is_settled(x) else _as_at_first(start)
                for x, start in zip(guesses, self._initial, strict=True)
            ]
            if not all(map(is_settled, guesses)):
                self._follow(
                    [
                        _or_as_before(*pair)
                        for pair in zip(body.infer(self.statics), self.statics, strict=True)
                    ]
                )
        for _ in range(_MOST_PASSES):
            with space.withdrawing_guards(bool) as guards:
                self.body = specialize(body, _checked(self.statics, first_inner, self._own))
            if not self._follow([x.static for x in self.body.results]):
                space.guards |= dict.fromkeys(guards)
                return
        raise _unsettled()

    def _follow(self, results: Sequence[Static]) -> bool:
        """Make the state cover these results of a turn as well. Says whether it had to change."""
        relaxed = [state.relax(result) for state, result in zip(self.statics, results, strict=True)]
        if any(x.shape is None and x.dtype is not dtypes.variant for x in relaxed):
            raise _unsettled()
        histories = [
            list(zip(*map(_lengths, versions), strict=True))
            for versions in zip(self._initial, self.statics, results, strict=True)
        ]
        changing = {x: None for history in histories for x in history if x[1] != x[2] or x[1] in self._own}
        lengths = {(first, now, then): now for first, now, then in changing}
        if len(changing) != len(self._own):
            lengths = {x: self._space.measured(_typical_length(*map(sample, x))) for x in changing}
            self._own = list(lengths.values())
        before = [static.key() for static in self.statics]
        self.statics = [
            _with_lengths(static, [lengths.get(x, x[1]) for x in history])
            for static, history in zip(relaxed, histories, strict=True)
        ]
        return before != [static.key() for static in self.statics]

    def at_exit(self) -> list[Static]:
        """The lengths are measured afresh, so that what follows the loop guards only their last values."""
        last = {length: self._space.measured(sample(length)) for length in self._own}
        return [_with_lengths(x, [last.get(n, n) for n in _lengths(x)]) for x in self.statics]


def _as_at_first(initial: Static) -> Static:
    return initial if initial.content else initial.without_value()


def _or_as_before(result: Static, before: Static) -> Static:
    if len(_lengths(result)) != len(_lengths(before)):
        return before
    pairs = zip(_lengths(result), _lengths(before), strict=True)
    return _with_lengths(before, [old if new is None else new for new, old in pairs])


def _typical_length(first: int, now: int, then: int) -> int:
    return max(first + min(max(then - now, 0) * _TURNS_IN_SAMPLE, _MOST_GROWTH), 2)
