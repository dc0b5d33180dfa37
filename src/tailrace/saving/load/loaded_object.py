"""A saved object, whose children come to life when they are asked for."""

from collections.abc import Iterable, Mapping
from typing import Any

from tailrace.api.state.trackable import Slot, Trackable
from tailrace.core.errors import listing
from tailrace.saving.load.loaded_graph import LoadedGraph


class LoadedObject(Trackable):
    """Its attributes are the variables, functions and other objects that were saved with it."""

    __slots__ = ("_loaded_as", "_loaded_from", "_loaded_names")

    def __init__(self, loaded: LoadedGraph, number: int) -> None:
        self._loaded_from, self._loaded_as = loaded, number
        self._loaded_names = loaded.children(number)  # less any that are deleted

    def _loaded_child(self, name: str) -> Any:
        return self._loaded_from.reviver.get(self._loaded_names[name], name)

    def __getattr__(self, name: str) -> Any:
        if name in LoadedObject.__slots__:
            raise AttributeError(name)
        if name not in self._loaded_names:
            raise AttributeError(
                f"the saved object has no attribute {name!r}; it has {listing(self._loaded_names)}"
            )
        return vars(self).setdefault(name, self._loaded_child(name))

    def __delattr__(self, name: str) -> None:
        if name not in self._loaded_names:
            return super().__delattr__(name)
        self._loaded_names = {key: number for key, number in self._loaded_names.items() if key != name}
        vars(self).pop(name, None)
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        own = {*self._loaded_names, "resource_handle"}
        added = {name: x for name, x in vars(self).items() if name not in own}
        return LoadedGraph.object_at, (self._loaded_from, self._loaded_as), added

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._loaded_names})

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> Mapping[str, Any]:
        saved = {name: self._loaded_child(name) for name in self._loaded_names}
        return {**saved, **super()._trackable_children()}

    def _slot_variables(self) -> Iterable[Slot]:
        loaded, number = self._loaded_from, self._loaded_as
        for x in loaded.saved_object(number).slot_variables if number >= 0 else ():
            variable, value = map(loaded.reviver.get, (x.original_variable_node_id, x.slot_variable_node_id))
            yield Slot(variable, x.slot_name, value)

    def __repr__(self) -> str:
        return f"<saved object with {listing(self._loaded_names)}>"
