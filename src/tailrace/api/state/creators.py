"""Variable creators: functions that stand between `Variable(...)` and the variable that it gives."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeAlias

from tailrace.core.errors import invalid
from tailrace.core.process.with_blocks import set_to, setting

Creator: TypeAlias = Callable[..., Any]

_creators = setting("variable creators", tuple[Creator, ...]())  # from the last to be asked to the first


def variable_creator_scope(variable_creator: Creator) -> AbstractContextManager[None]:
    """Inside this block, `Variable(...)` gives what `variable_creator(next_creator, **arguments)` does.

    The innermost creator is asked first. It gets every argument by name, and may change them or make
    something else altogether.
    """
    if not callable(variable_creator):
        raise invalid(f"a variable creator must be a function, not {variable_creator!r}", also=TypeError)
    return set_to(_creators, lambda outer: (*outer, variable_creator))


def without_creators() -> AbstractContextManager[None]:
    """For the variables that are parts of the one being created."""
    return set_to(_creators, lambda _: ())


def has_creators() -> bool:
    return bool(_creators.get())


def through_creators(make: Creator, /, **arguments: Any) -> Any:
    """What the creators give for the arguments. The last of them is handed `make` as its next creator."""
    for creator in _creators.get():
        make = partial(creator, make)
    return make(**arguments)
