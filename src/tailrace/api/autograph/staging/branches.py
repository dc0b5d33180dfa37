"""`if`, conditional expressions, `and`, `or`, `not` and chained comparisons."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tailrace.api.autograph.staging.state import UNBOUND, Place, State, Variable
from tailrace.api.autograph.staging.values import condition, filler, is_staged, tensor_or_none
from tailrace.core import dtypes, nest
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import InvalidArgumentError, invalid
from tailrace.core.tensor import Tensor
from tailrace.graph.build.control_flow import select
from tailrace.graph.build.tracing import Trace

Thunk = Callable[[], Any]


class _Branches:
    """Two traces, whose results are chosen once both have run."""

    def __init__(self, test: Tensor) -> None:
        self._test, self._traces = test, (Trace("cond_true"), Trace("cond_false"))
        self._results: list[tuple[Tensor, Tensor]] = []

    def run(self, side: int, function: Thunk) -> Any:
        with self._traces[side].as_default():
            return function()

    def merge(self, label: str, a: Any, b: Any) -> Callable[[Sequence[Tensor]], Any]:
        """Gives what makes the value from the outputs. Where one side has none, the other's shape serves."""
        a = self.run(0, partial(filler, b, label)) if a is UNBOUND else a
        b = self.run(1, partial(filler, a, label)) if b is UNBOUND else b
        if (a is None) != (b is None):
            raise _misfit(f"{label} is None after one branch only", "give it a value in both, or in neither")
        (lefts, structure), (rights, other) = nest.flatten(a), nest.flatten(b)
        nest.check_same(structure, other, f"the values of {label} after the two branches")
        slots = [self._slot(label, x, y) for x, y in zip(lefts, rights, strict=True)]
        if all(slot is None for slot in slots) and a is b:
            return lambda _: a
        return lambda outputs: structure.fill(
            leaf if slot is None else outputs[slot] for leaf, slot in zip(lefts, slots, strict=True)
        )

    def _slot(self, label: str, a: Any, b: Any) -> int | None:
        """The number of its output, or None for an object that both sides leave there."""
        x, y = self.run(0, partial(tensor_or_none, a, b)), self.run(1, partial(tensor_or_none, b, a))
        if x is None or y is None:
            if a is b:
                return None
            cause = f"{label} holds {a!r} after one branch and {b!r} after the other"
            raise _misfit(cause, "a branch on a tensor can only choose between tensors")
        if x.dtype is not y.dtype:
            raise _misfit(f"{label} is {x.dtype} after one branch, but {y.dtype} after the other", "cast one")
        self._results.append((x, y))
        return len(self._results) - 1

    def outputs(self) -> Sequence[Tensor]:
        closures = [trace.finish([pair[k] for pair in self._results]) for k, trace in enumerate(self._traces)]
        return select(self._test, closures, "If", "cond")


def _misfit(cause: str, fix: str) -> InvalidArgumentError:
    return invalid(cause, fix).also(TypeError)


def if_(test: Any, body: Thunk, orelse: Thunk, state: Callable[[], State]) -> None:
    if is_staged(test):
        staged_if(condition(test, "an if statement"), body, orelse, state())
    elif test:
        body()
    else:
        orelse()


def staged_if(test: Tensor, body: Thunk, orelse: Thunk, state: State) -> None:
    branches, before = _Branches(test), state.get()
    sides = []
    for side, block in enumerate((body, orelse)):
        try:
            state.set(copies := list(map(_own_copy, before)))
            branches.run(side, block)
            after = map(_as_before, state.get(), copies, before)
            sides.append([(value, state.jumped()) for value in after])
        finally:
            state.set(before)
    merged = [_merged(branches, *each) for each in zip(state.places, before, *sides, strict=True)]
    outputs = branches.outputs()
    state.set([make(outputs) for make in merged])


def _own_copy(value: Any) -> Any:
    """`+=` changes a list or an array in place, which the other branch must not see."""
    return value.copy() if type(value) in (list, np.ndarray) else value


def _as_before(value: Any, copy: Any, original: Any) -> Any:
    """The original, if the value is its copy and has not changed."""
    if value is not copy or copy is original:
        return value
    is_same = (
        [*map(id, copy)] == [*map(id, original)]
        if type(copy) is list
        else copy.tobytes() == original.tobytes()
    )
    return original if is_same else copy


def _merged(
    branches: _Branches, place: Place, before: Any, *sides: tuple[Any, Any]
) -> Callable[[Sequence[Tensor]], Any]:
    """Each side has the place's value, and whether it has jumped: True, False or a tensor."""
    values = []
    for value, jumped in sides:
        goes_on = place.onward and jumped is not True
        if value is UNBOUND and goes_on and any(other is not UNBOUND for other, _ in sides):
            cause = f"{place.label} gets a value in one branch only, and is read afterwards"
            raise invalid(cause, fix="give it a value before the `if`, or in both branches")
        is_wanted = place.elsewhere or goes_on or (place.at_jump and jumped is not False)
        values.append(value if is_wanted else UNBOUND)
    a, b = values
    if all(value is before for value, _ in sides):
        return lambda _: before
    if a is b and (a is UNBOUND or (type(a) is bool and place.is_flag)):
        return lambda _: a
    if (a is UNBOUND or b is UNBOUND) and place.elsewhere and not (place.onward or place.at_jump):
        # An attribute that is set on first use, such as a layer's weights, stays.
        return lambda _: UNBOUND if isinstance(place, Variable) else b if a is UNBOUND else a
    return branches.merge(place.label, a, b)


def _chosen(test: Any, body: Thunk, orelse: Thunk, what: str) -> Any:
    branches = _Branches(condition(test, what))
    make = branches.merge(f"the result of {what}", branches.run(0, body), branches.run(1, orelse))
    return make(branches.outputs())


def choose(test: Any, body: Thunk, orelse: Thunk) -> Any:
    if is_staged(test):
        return _chosen(test, body, orelse, "a conditional expression")
    return body() if test else orelse()


def and_(value: Any, following: Thunk, *rest: Thunk) -> Any:
    go_on: Thunk = (lambda: and_(following(), *rest)) if rest else following
    if is_staged(value):
        return _chosen(_truth(value), go_on, lambda: value, "`and`")
    return value and go_on()


def or_(value: Any, following: Thunk, *rest: Thunk) -> Any:
    go_on: Thunk = (lambda: or_(following(), *rest)) if rest else following
    if is_staged(value):
        return _chosen(_truth(value), lambda: value, go_on, "`or`")
    return value or go_on()


def _truth(value: Any) -> Tensor:
    """Unlike `if`, `and` and `or` take numbers and strings."""
    x = convert_to_tensor(value)
    return x if x.dtype is dtypes.bool_ else raw.NotEqual(x, raw.ZerosLike(x))


def not_(value: Any) -> Any:
    return raw.LogicalNot(value) if is_staged(value) else not value


def chain(left: Any, *links: tuple[Callable[[Any, Any], Any], Thunk]) -> Any:
    """`a < b < c`, which evaluates `b` once, and `c` only if it has to."""
    (compare, operand), *rest = links
    holds = compare(left, right := operand())
    return and_(holds, lambda: chain(right, *rest)) if rest else holds
