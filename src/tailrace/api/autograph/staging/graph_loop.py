"""A loop of the graph whose variables are Python's."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tailrace.api.autograph.experimental import LoopOptions
from tailrace.api.autograph.staging.state import UNBOUND, Place, State, Variable
from tailrace.api.autograph.staging.values import filler, tensor_or_none
from tailrace.api.control.flow import invariants_of, traced_loop
from tailrace.core import nest
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import invalid
from tailrace.core.scope import current
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Tensor
from tailrace.graph.build.tracing import Trace


def unknown_like(x: Tensor) -> Tensor:
    """For a sample turn, in which no shape may depend on a first value."""
    return current().graph.parameter(x.static.without_value())


class _Carried:
    """A place's value as some of the loop's tensors. Its other leaves must stay as they are."""

    def __init__(self, place: Place, value: Any, shape: Any = None) -> None:
        self.place, self.value = place, value
        self._leaves, self._structure = nest.flatten(value)
        self._tensors = [tensor_or_none(leaf) for leaf in self._leaves]
        self.initial = [x for x in self._tensors if x is not None]
        if isinstance(shape, list | tuple) and not nest.is_nested(value):
            shape = TensorShape(shape)
        variables = [self._structure.fill(self._tensors)]
        self.invariants = invariants_of(variables, self._tensors, None if shape is None else [shape])

    def put(self, tensors: Iterator[Tensor]) -> None:
        pairs = zip(self._leaves, self._tensors, strict=True)
        self.place.set(self._structure.fill([leaf if x is None else next(tensors) for leaf, x in pairs]))

    def take(self) -> Iterator[Tensor]:
        label = self.place.label
        if (value := self.place.get()) is UNBOUND:  # Nothing reads it after a turn that ends like this.
            yield from self.initial
            return
        leaves, structure = nest.flatten(value)
        nest.check_same(self._structure, structure, f"the values of {label} before and after a turn")
        for leaf, before, like in zip(leaves, self._leaves, self._tensors, strict=True):
            if like is not None and (x := tensor_or_none(leaf, like)) is not None:
                yield x
            elif like is not None or leaf is not before:
                cause = f"{label} holds {before!r} before the loop and {leaf!r} after a turn"
                raise invalid(cause, fix="a loop over tensors can only change tensors").also(TypeError)


class GraphLoop:
    """Its variables are the wanted places, and a few of its own, which steer it."""

    def __init__(self, state: State, options: LoopOptions, sample_turn: Callable[[], Any]) -> None:
        """`sample_turn` is traced aside, if that is the only way to learn what some place will hold."""
        self._state, self._options = state, options
        self._before = [UNBOUND if place.is_result else place.get() for place in state.places]
        self._carried: dict[Place, _Carried] = {}
        self._late: list[str] = []  # Those that are read later, but have a value only if a turn has run.
        declared = {id(variable): shape for variable, shape in options.shape_invariants}
        empty = []
        for place, value in zip(state.places, self._before, strict=True):
            if place.is_wanted and value is not UNBOUND:
                self._carried[place] = _Carried(place, value, declared.get(id(value)))
            if (value is None and place.is_wanted) or (value is UNBOUND and (place.onward or place.at_jump)):
                empty.append(place)
        for place, sample in self._sampled(sample_turn, empty).items() if empty else ():
            self._carried[place] = _Carried(place, filler(sample.value, place.label))
            self._carried[place].invariants = sample.invariants
            self._late += [place.label] * (sample.value is not None and (place.onward or place.elsewhere))

    def _sampled(self, turn: Callable[[], Any], places: Sequence[Place]) -> dict[Place, _Carried]:
        with Trace("sample_turn").as_default():
            try:
                self._enter([unknown_like(x) for carried in self._carried.values() for x in carried.initial])
                turn()
                return {place: _Carried(place, x) for place in places if (x := place.get()) is not UNBOUND}
            finally:
                self._state.set(self._before)

    def require_a_turn(self, runs: Callable[[], Tensor]) -> None:
        if self._late:
            raw.Assert(
                runs(), [f"the loop must run at least once, to give a value to {', '.join(self._late)}"]
            )

    def _enter(self, tensors: Sequence[Tensor]) -> None:
        """A variable that is not carried loses its value, so that a stale one is never read."""
        rest = iter(tensors)
        for carried in self._carried.values():
            carried.put(rest)
        for place in self._state.places:
            if isinstance(place, Variable) and place not in self._carried:
                place.set(UNBOUND)

    def run(
        self,
        own: Sequence[Tensor],
        test: Callable[..., Any],
        turn: Callable[..., Sequence[Any]],
        keeps_shapes: bool = True,
    ) -> list[Tensor]:
        """`test` and `turn` take the loop's own variables. `turn` gives their next values."""
        count, carried = len(own), self._carried.values()

        def cond(values: Sequence[Tensor]) -> Any:
            self._enter(values[count:])
            return test(*values[:count])

        def body(values: Sequence[Tensor]) -> list[Tensor]:
            self._enter(values[count:])
            following = [*map(convert_to_tensor, turn(*values[:count]))]
            return [*following, *(x for each in carried for x in each.take())]

        final = traced_loop(
            cond,
            body,
            [*own, *(x for each in carried for x in each.initial)],
            [*(x.dims for x in own), *(shape for each in carried for shape in each.invariants)],
            self._options.maximum_iterations,
            labels=["the counter"] * count + [each.place.label for each in carried for _ in each.initial],
            keeps_shapes=keeps_shapes,
        )
        self._enter(final[count:])
        return final[:count]
