"""How an object tells checkpoints and SavedModels what it holds.

Variables, lists, tuples and dicts are understood as they are. Anything else derives from `Trackable`
and overrides what it needs:

    _trackable_children   its parts by name; by default its attributes
    _stored_state         values of its own, such as the entries of a table
    _slot_variables       what an optimizer keeps for each variable that it updates

`saving.objects` walks these. An asset or a constant table overrides nothing: it is a node without values.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tailrace.core.dtypes import Array
from tailrace.core.static import Static

# Each is told of every new variable and every assignment to a trackable's attribute, with the variable
# or the trackable. A restore listens for as long as it has values that nothing has claimed.
listeners: list[Callable[[Any], None]] = []


class StoredState(NamedTuple):
    """Tensors that are saved under OBJECT/.ATTRIBUTES/, each as the attribute's name and its suffix."""

    attribute: str  # "VARIABLE_VALUE", or "table"
    parts: Mapping[str, Static]  # The dtype and shape for each suffix: "", or "-keys" and "-values".
    read: Callable[[], Sequence[Array]]
    write: Callable[[Sequence[Array]], object]  # Takes ownership of arrays that suit `parts`.


class Slot(NamedTuple):
    """Two variables: one that is trained, and what an optimizer keeps for it under a name."""

    variable: Any
    name: str
    value: Any


class Trackable:
    def _trackable_children(self) -> Mapping[str, Any]:
        """In order. Values that cannot be tracked, such as numbers, may be among them and are skipped."""
        return vars(self)

    def _stored_state(self) -> StoredState | None:
        return None

    def _slot_variables(self) -> Iterable[Slot]:
        """A slot is saved if its variable is."""
        return ()

    if not TYPE_CHECKING:  # Or a type checker would allow any attribute.

        def __setattr__(self, name: str, value: Any) -> None:
            super().__setattr__(name, value)
            if listeners:
                announce(self)


def announce(changed: Any) -> None:
    for listener in tuple(listeners):
        listener(changed)
