"""How an object tells checkpoints and SavedModels what it holds.

Variables, lists, tuples and dicts are understood as they are. Anything else derives from `Trackable`
and overrides what it needs:

    _trackable_children   its parts by name; by default its attributes
    _stored_state         values of its own, such as the entries of a table
    _slot_variables       what an optimizer keeps for each variable that it updates

`saving.objects` walks these. An asset or a constant table overrides nothing: it is a node without values.
"""

import functools
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tailrace.core.dtypes import Array
from tailrace.core.errors import invalid
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor, TensorLike

_Child = TypeVar("_Child")
_CHOSEN = "_self_chosen_children"

# Each is told of every new variable and every assignment to a trackable's attribute, with the variable
# or the trackable. A restore listens for as long as it has values that nothing has claimed.
listeners: list[Callable[[Any], None]] = []


class StoredState(NamedTuple):
    """Tensors that are saved under OBJECT/.ATTRIBUTES/, each as the attribute's name and its suffix."""

    attribute: str  # "VARIABLE_VALUE", or "table"
    parts: Mapping[str, Static]  # The dtype and shape for each suffix: "", or "-keys" and "-values".
    read: Callable[[], Sequence[Array]]
    write: Callable[[Any], object]  # Takes ownership of arrays that suit `parts`.
    # What `write` takes in their place, if they can be unsuitable in other ways. `write` itself cannot fail.
    parse: Callable[[Sequence[Array]], Any] | None = None
    fix: str = (
        "build the object as it was when it was saved, or leave it out of the Checkpoint"  # for a misfit
    )


class Slot(NamedTuple):
    """Two variables: one that is trained, and what an optimizer keeps for it under a name."""

    variable: Any
    name: str
    value: Any


class Trackable:
    _self_setattr_tracking = True  # While it is false, the attributes that are set are not children.

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> Mapping[str, Any]:
        """In order. Values that cannot be tracked, such as numbers, may be among them and are skipped.

        `save_type` is "checkpoint" or "savedmodel".
        """
        own = vars(self)
        if (chosen := own.get(_CHOSEN)) is None:
            return own
        left_out = {_CHOSEN, *chosen.left_out}
        return {name: x for name, x in (chosen.added | own).items() if name not in left_out}

    def _track_trackable(self, trackable: _Child, name: str, overwrite: bool = False) -> _Child:
        """Add a child that need not be an attribute. An attribute of the same name replaces it."""
        chosen = _chosen_by(self)
        if not overwrite and chosen.added.get(name, trackable) is not trackable:
            raise invalid(f"there is already a child named {name!r}", fix="pass overwrite=True")
        chosen.added[name] = trackable
        announce(self)
        return trackable

    def _stored_state(self) -> StoredState | None:
        return None

    def _slot_variables(self) -> Iterable[Slot]:
        """A slot is saved if its variable is."""
        return ()

    if not TYPE_CHECKING:  # Or a type checker would allow any attribute.

        def __setattr__(self, name: str, value: Any) -> None:
            super().__setattr__(name, value)
            if not self._self_setattr_tracking:
                _chosen_by(self).left_out.add(name)
            elif chosen := vars(self).get(_CHOSEN):
                chosen.left_out.discard(name)
            if listeners:
                announce(self)

        def __delattr__(self, name: str) -> None:
            super().__delattr__(name)
            if chosen := vars(self).get(_CHOSEN):
                chosen.added.pop(name, None)


class AutoTrackable(Trackable):
    """For other libraries' objects. As in TensorFlow, mappings of their own classes are not children."""

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return {
            name: x
            for name, x in super()._trackable_children(save_type).items()
            if type(x) in (dict, OrderedDict) or isinstance(x, Trackable) or not isinstance(x, Mapping)
        }


class TrackableResource(Trackable):
    """A table or the like. A SavedModel runs `_create_resource` and `_initialize` to make it again."""

    def __init__(self, device: str = "") -> None:
        self._resource_device = device

    @functools.cached_property
    def resource_handle(self) -> Tensor:
        from tailrace.api.control.device_scopes import device  # Loading a model needs neither.
        from tailrace.graph.build.tracing import init_scope

        with init_scope(), device(self._resource_device):
            return self._create_resource()

    def _create_resource(self) -> Tensor:
        raise NotImplementedError

    def _initialize(self) -> None:
        pass


def unwrapped(value: Any) -> Any:
    """The variable inside another library's, which TensorFlow's protocol marks. Anything else is as it is."""
    is_wrapper = isinstance(value, TensorLike) and getattr(value, "_should_act_as_resource_variable", False)
    inner = value.value if is_wrapper else None
    return inner if hasattr(inner, "handle") else value


@dataclass
class _Chosen:
    """How an object's children differ from its attributes."""

    added: dict[str, Any] = field(default_factory=dict)
    left_out: set[str] = field(default_factory=set)


def _chosen_by(trackable: Trackable) -> _Chosen:
    own = vars(trackable)
    return own.get(_CHOSEN) or own.setdefault(_CHOSEN, _Chosen())


def without_tracking(method: Callable[..., _Child]) -> Callable[..., _Child]:
    """Decorate a method, so that the attributes that it sets are not children."""

    @functools.wraps(method)
    def untracked(self: Any, /, *args: Any, **kwargs: Any) -> _Child:
        before = getattr(self, "_self_setattr_tracking", True)
        vars(self)["_self_setattr_tracking"] = False
        try:
            return method(self, *args, **kwargs)
        finally:
            vars(self)["_self_setattr_tracking"] = before

    return untracked


def announce(changed: Any) -> None:
    for listener in tuple(listeners):
        listener(changed)
