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
_Path = tuple[Any, ...]
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])")


class Module(Trackable):
    """Variables and modules in its attributes, alone or in lists, tuples and dicts, are found and saved."""

    _TF_MODULE_IGNORED_PROPERTIES = frozenset[str]()  # A subclass may name attributes that are not searched.

    def __init__(self, name: str | None = None) -> None:
        if name is None:
            name = _WORD_START.sub("_", type(self).__name__).lower()
        elif not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise invalid(
                f"{name!r} is not a valid module name",
                fix="use letters, digits and underscores, as for a class",
            )
        with name_scope(name) as scope:
            self._name, self._scope_name = name, scope

    @property
    def name(self) -> str:
        return self._name

    @property
    def name_scope(self) -> AbstractContextManager[str]:
        return name_scope(self._scope_name)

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
        return tuple(_variables(self))

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return tuple(x for x in _variables(self) if x.trainable)

    @property
    def non_trainable_variables(self) -> tuple[Variable, ...]:
        return tuple(x for x in _variables(self) if not x.trainable)

    @property
    def submodules(self) -> tuple["Module", ...]:
        """At any depth."""
        return tuple(self._flatten(predicate=lambda x: isinstance(x, Module)))

    def _flatten(
        self,
        recursive: bool = True,
        predicate: Callable[[Any], bool] | None = None,
        attribute_traversal_key: Callable[[str], Any] | None = None,
        with_path: bool = False,
        expand_composites: bool = False,
    ) -> Iterator[Any]:
        """The leaves of its attributes that satisfy the predicate, and then those of each submodule.

        Each comes once. With `with_path`, it comes with each path to it, as a pair of the path and the leaf.
        """
        seen: dict[int, Any] = {id(self): self}
        waiting: list[tuple[_Path, Module, tuple[int, ...]]] = [((), self, (id(self),))]
        while waiting:
            prefix, module, ancestors = waiting.pop()
            held, submodules = vars(module), []
            names = sorted(held.keys() - self._TF_MODULE_IGNORED_PROPERTIES, key=attribute_traversal_key)
            for path, leaf in _leaves(prefix, [(name, held[name]) for name in names], expand_composites):
                if id(leaf) in seen and not with_path:
                    continue
                seen[id(leaf)] = leaf
                if predicate is None or predicate(leaf):
                    yield (path, leaf) if with_path else leaf
                if recursive and isinstance(leaf, Module) and id(leaf) not in ancestors:
                    submodules.append((path, leaf, (*ancestors, id(leaf))))
            waiting += reversed(submodules)


_NEVER_OPENED = (str, int, float, type(None), Variable, Module)  # The commonest come first, for speed.


def _variables(module: Module) -> Iterator[Variable]:
    return module._flatten(predicate=lambda x: isinstance(x, Variable), expand_composites=True)


def _leaves(
    prefix: _Path, items: list[tuple[Any, Any]], expand_composites: bool, enclosing: tuple[int, ...] = ()
) -> Iterator[tuple[_Path, Any]]:
    """Unlike `nest`, it takes containers that hold themselves, and keys that cannot be sorted."""
    for key, value in items:
        if isinstance(value, _NEVER_OPENED) or not nest.is_nested(value, expand_composites):
            yield (*prefix, key), value
        elif id(value) not in enclosing:
            yield from _leaves((*prefix, key), _items(value), expand_composites, (*enclosing, id(value)))


def _items(container: Any) -> list[tuple[Any, Any]]:
    if not isinstance(container, Mapping):
        parts = nest.open_one_level(container)[0]
        return list(zip(getattr(container, "_fields", range(len(parts))), parts, strict=True))
    try:
        return [(key, container[key]) for key in sorted(container)]
    except TypeError:  # The keys cannot be compared.
        return list(container.items())
