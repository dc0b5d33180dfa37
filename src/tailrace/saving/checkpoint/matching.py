"""Pair a program's objects with a checkpoint's, by following children of the same name from both roots."""

import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from tailrace.api.state.trackable import Trackable
from tailrace.api.state.variable import Variable
from tailrace.api.training.base_optimizer import Optimizer
from tailrace.core.dtypes import Array
from tailrace.core.process.signals import uninterrupted
from tailrace.saving.checkpoint.stored_objects import StoredGraph
from tailrace.saving.objects import children_of, identity, state_of


class Pair(NamedTuple):
    value: Any
    number: int
    owner: Any = None  # For what lies in a list, tuple or dict, the trackable that holds that.


class Matches:
    """What has been paired so far. It keeps none of the program's objects alive."""

    def __init__(self, stored: StoredGraph) -> None:
        self.stored = stored
        self.taken: set[int] = set()
        self._pairs: dict[Hashable, tuple[weakref.ref[Any], int]] = {}

    def number_of(self, value: Any) -> int | None:
        reference, number = self._pairs.get(identity(value), (None, None))
        return number if reference is not None and reference() is not None else None

    def add(self, value: Any, number: int) -> None:
        held = value.state if isinstance(value, Variable) else value
        self._pairs[identity(value)] = weakref.ref(held), number
        self.taken.add(number)


class Search:
    """The further pairs that can be reached from some. Nothing changes until it is assigned."""

    def __init__(
        self, matches: Matches, starts: Iterable[Pair], accepts: Callable[[Pair], bool] = lambda pair: True
    ) -> None:
        self._matches, self._stored, self._accepts = matches, matches.stored, accepts
        self.found: dict[Hashable, Pair] = {}  # Variables and trackables.
        self.containers: list[Pair] = []
        self._seen: set[tuple[int, int]] = set()
        self._waiting: deque[Pair] = deque()
        self._with_slots: deque[Pair] = deque()
        for start in starts:
            if matches.number_of(start.value) is None:
                self._offer(start.value, start.number)
            else:
                self._waiting.append(start)
        while self._waiting or self._with_slots:  # Slots go by their variables, so those come first.
            if self._waiting:
                self._follow_children(self._waiting.popleft())
            else:
                self._follow_slots(self._with_slots.popleft())

    def number_of(self, value: Any) -> int | None:
        pair = self.found.get(identity(value))
        return pair.number if pair else self._matches.number_of(value)

    def _offer(self, value: Any, number: int | None, owner: Any = None) -> None:
        if self._stored.is_by_name:
            names = self._stored.objects[0].children
            number = names.get(value.state.name) if isinstance(value, Variable) else 0
        if number is None:
            return
        pair = Pair(value, number, owner)
        if not isinstance(value, Variable | Trackable):
            if (id(value), number) not in self._seen:
                self._seen.add((id(value), number))
                self.containers.append(pair)
                self._waiting.append(pair)
            return
        # What replaces a restored object, such as a new head for a trained model, keeps its own values.
        is_replacement = number != 0 and number in self._matches.taken
        if is_replacement or self.number_of(value) is not None or not self._accepts(pair):
            return
        if (state := state_of(value)) is None or self._stored.objects[number].keys_for(state):
            self.found[identity(value)] = pair
        elif isinstance(value, Variable) or (id(value), number) in self._seen:
            return
        self._seen.add((id(value), number))
        self._waiting.append(pair)

    def _follow_children(self, pair: Pair) -> None:
        value, stored = pair.value, self._stored.objects[pair.number].children
        if isinstance(value, Trackable) and not self._stored.is_by_name:
            self._with_slots.append(pair)
            if isinstance(value, Optimizer):
                return
        for name, child in children_of(value).items():
            is_direct = isinstance(value, Trackable) and isinstance(child, Variable | Trackable)
            owner = value if isinstance(value, Trackable) else pair.owner
            self._offer(child, stored.get(name), None if is_direct else owner)

    def _follow_slots(self, pair: Pair) -> None:
        if isinstance(pair.value, Optimizer):
            self._follow_optimizer(pair.value, pair.number)
        stored = self._stored.objects[pair.number].slots
        for variable, name, slot in pair.value._slot_variables():
            if (number := self.number_of(variable)) is not None:
                self._offer(slot, stored.get((number, name)))

    def _follow_optimizer(self, optimizer: Optimizer, number: int) -> None:
        """Slots follow their variables, in whatever order those are listed, and in Keras 2's layout too."""
        stored = self._stored.objects[number]

        def listed(name: str) -> dict[str, int]:
            return self._stored.objects[stored.children[name]].children if name in stored.children else {}

        children = children_of(optimizer)
        for name, legacy_name in (("_iterations", "iter"), ("_learning_rate", "learning_rate")):
            if name in children:
                self._offer(children[name], stored.children.get(name, stored.children.get(legacy_name)))
        if not optimizer.built:
            return
        variables, saved = children["_trainable_variables"], listed("_trainable_variables")
        if all(self.number_of(variable) is None for variable in variables):  # Only the optimizer has them.
            for position, variable in enumerate(variables):
                self._offer(variable, saved.get(str(position)))
        positions: dict[int | None, str] = {variable: position for position, variable in saved.items()}
        for kind, slots in optimizer.slots.items():
            saved_slots = listed(kind.child)
            for position, (variable, slot) in enumerate(zip(variables, slots, strict=True)):
                match = self.number_of(variable)
                if match is not None and stored.slots:
                    self._offer(slot, stored.slots.get((match, kind.legacy_name)))
                else:
                    self._offer(slot, saved_slots.get(positions.get(match, "") if saved else str(position)))

    def read(self) -> Callable[[], None]:
        """Check and read every value, and give the function that assigns them, which cannot fail."""
        wanted = [
            (state, keys)
            for pair in self.found.values()
            if (state := state_of(pair.value)) and (keys := self._stored.objects[pair.number].keys_for(state))
        ]
        for state, keys in wanted:
            self._stored.check(state, keys)
        with self._stored.reading_ahead(key for _, keys in wanted for key in keys):
            values: list[list[Array]] = [list(map(self._stored.read, keys)) for _, keys in wanted]
        parsed = [state.parse(x) if state.parse else x for (state, _), x in zip(wanted, values, strict=True)]

        @uninterrupted
        def assign() -> None:
            for pair in self.found.values():
                self._matches.add(pair.value, pair.number)
            for (state, _), arrays in zip(wanted, parsed, strict=True):
                state.write(arrays)

        return assign
