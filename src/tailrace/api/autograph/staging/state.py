"""The variables, attributes and items that a branch or a loop assigns to."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from tailrace.api.autograph.syntax import RESULT, RUNTIME
from tailrace.core.tensor import Operand

UNBOUND: Any = type("Unbound", (), {"__repr__": lambda _: "nothing"})()


class Place:
    """Its value may be wanted if control goes on in order, if it jumps, or by code that is elsewhere."""

    label: str
    onward = at_jump = is_result = is_flag = False
    elsewhere = True

    def get(self) -> Any:
        raise NotImplementedError

    def _store(self, value: Any) -> None:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        if self.get() is not value:
            self._store(value)

    @property
    def is_wanted(self) -> bool:
        return self.onward or self.at_jump or self.elsewhere


class Variable(Place):
    """The one that the lambda reads."""

    def __init__(
        self, read: Any, onward: bool = False, at_jump: bool = False, elsewhere: bool = False
    ) -> None:
        self._read, self.onward, self.at_jump, self.elsewhere = read, onward, at_jump, elsewhere
        (self._name,) = read.__code__.co_freevars or read.__code__.co_names
        self.is_result = self._name == RESULT
        self.is_flag = self._name.startswith(RUNTIME) and not self.is_result
        self.label = "the returned value" if self.is_result else repr(self._name)

    def get(self) -> Any:
        if not self._read.__closure__:
            return self._read.__globals__.get(self._name, UNBOUND)
        try:
            return self._read()
        except NameError:
            return UNBOUND

    def _store(self, value: Any) -> None:
        cells, namespace = self._read.__closure__, self._read.__globals__
        if cells and value is UNBOUND:
            del cells[0].cell_contents
        elif cells:
            cells[0].cell_contents = value
        elif value is UNBOUND:
            del namespace[self._name]
        else:
            namespace[self._name] = value


class _Part(Place):
    def __init__(self, text: str, reach: Callable[[], tuple[Any, Any]]) -> None:
        self.label, self._owner, self._key = repr(text), UNBOUND, UNBOUND
        # The code that assigns to it may be guarded against this.
        with suppress(NameError, AttributeError, LookupError, TypeError):
            self._owner, self._key = reach()


class Attribute(_Part):
    def get(self) -> Any:
        return UNBOUND if self._owner is UNBOUND else getattr(self._owner, self._key, UNBOUND)

    def _store(self, value: Any) -> None:
        if value is UNBOUND:
            delattr(self._owner, self._key)
        else:
            setattr(self._owner, self._key, value)


class Item(_Part):
    def get(self) -> Any:
        if isinstance(self._owner, Operand):  # It is replaced whole, if at all.
            return UNBOUND
        try:
            return self._owner[self._key]
        except (LookupError, TypeError):
            return UNBOUND

    def _store(self, value: Any) -> None:
        if value is UNBOUND:
            del self._owner[self._key]
        else:
            self._owner[self._key] = value


class State:
    def __init__(self, places: Sequence[Place], jumped: Callable[[], Any] | None = None) -> None:
        """`jumped` reads the flag that says whether a break, continue or return is under way."""
        self.places, self.jumped = places, jumped or (lambda: False)

    def get(self) -> list[Any]:
        return [place.get() for place in self.places]

    def set(self, values: Sequence[Any]) -> None:
        for place, value in zip(self.places, values, strict=True):
            place.set(value)


def local(read: Any) -> Any:
    """To a block, the function's variables are free ones, for which Python has another error."""
    try:
        return read()
    except NameError:
        name = read.__code__.co_freevars[0]
        cause = f"cannot access local variable {name!r} where it is not associated with a value"
        raise UnboundLocalError(cause) from None


def result(read: Any) -> Any:
    return None if (value := Variable(read).get()) is UNBOUND else value
