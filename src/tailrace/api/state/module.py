"""`tr.Module`: a named owner of variables and of other modules."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

from tailrace.api.control.graph_scopes import name_scope
from tailrace.api.state.trackable import Trackable
from tailrace.api.state.variable import Variable
from tailrace.core import nest
from tailrace.core.errors import invalid

_Method = TypeVar("_Method", bound=Callable[..., Any])
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])")


class Module(Trackable):
    """Variables and modules in its attributes, alone or in lists, tuples and dicts, are found and saved."""

    def __init__(self, name: str | None = None) -> None:
        if name is None:
            name = _WORD_START.sub("_", type(self).__name__).lower()
        elif not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise invalid(
                f"{name!r} cannot name a module", fix="use letters, digits and underscores, as for a class"
            )
        with name_scope(name) as scope:
            self._name, self._scope = name, scope

    @property
    def name(self) -> str:
        return self._name

    @property
    def name_scope(self) -> AbstractContextManager[str]:
        return name_scope(self._scope)

    @classmethod
    def with_name_scope(cls, method: _Method) -> _Method:
        """Decorate a method, so that the names of what it makes start with the module's."""

        @functools.wraps(method)
        def scoped(self: Module, /, *args: Any, **kwargs: Any) -> Any:
            with self.name_scope:
                return method(self, *args, **kwargs)

        return cast(_Method, scoped)

    @property
    def variables(self) -> tuple[Variable, ...]:
        """Its own, by the names of their attributes, and then those of each submodule."""
        return tuple(x for x in _members(self) if isinstance(x, Variable))

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return tuple(x for x in _members(self) if isinstance(x, Variable) and x.trainable)

    @property
    def non_trainable_variables(self) -> tuple[Variable, ...]:
        return tuple(x for x in _members(self) if isinstance(x, Variable) and not x.trainable)

    @property
    def submodules(self) -> tuple["Module", ...]:
        """At any depth."""
        return tuple(x for x in _members(self) if isinstance(x, Module))


def _members(root: Module) -> Iterator[Variable | Module]:
    """Each once: all that a module holds itself, before anything that its submodules hold."""
    seen: dict[int, Any] = {id(root): root}
    modules = [root]
    while modules:
        own = list(_held_by(modules.pop(), seen))
        yield from own
        modules += [x for x in reversed(own) if isinstance(x, Module)]


def _held_by(module: Module, seen: dict[int, Any]) -> Iterator[Variable | Module]:
    waiting = _in_key_order(vars(module))[::-1]
    while waiting:
        value = waiting.pop()
        is_member = isinstance(value, Variable | Module)
        if id(value) in seen or not (is_member or nest.is_nested(value)):
            continue
        seen[id(value)] = value
        if is_member:
            yield value
        else:
            parts = _in_key_order(value) if isinstance(value, Mapping) else nest.open_one_level(value)[0]
            waiting += reversed(parts)


def _in_key_order(mapping: Mapping[Any, Any]) -> list[Any]:
    try:
        return [mapping[key] for key in sorted(mapping)]
    except TypeError:  # The keys cannot be compared.
        return list(mapping.values())
