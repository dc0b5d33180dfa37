"""What `Checkpoint.restore` gives: checks of how well the checkpoint and the program matched."""

import dis
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

from tailrace.api.state.variable import Variable
from tailrace.core.errors import FailedPreconditionError, OpError, listing
from tailrace.saving.checkpoint import deferred
from tailrace.saving.checkpoint.matching import Matches
from tailrace.saving.objects import ObjectGraph


class SaveCounter(Variable):
    """A checkpoint need not have a value for it: `write` and SavedModels store none."""


def unmatched(graph: ObjectGraph, number_of: Callable[[Any], int | None]) -> list[str]:
    """The paths of the objects that have values, and no counterpart in the checkpoint."""
    lacking = (node for node, _ in graph.stored() if number_of(node.value) is None)
    return [node.path for node in lacking if not isinstance(node.value, SaveCounter)]


def expects_partial(caller: FrameType) -> bool:
    """Whether the very next thing that the caller does with the result of its call is `.expect_partial`.

    TensorFlow's idiom gives its permission only after the call has returned, which is too late to
    hold back the assignments. Code that is not recognized here gets the error, which names the keyword.
    """
    names: list[Any] = []  # under which the result is stored, and then loaded again
    for instruction in dis.get_instructions(caller.f_code):
        kind, argument = instruction.opname, instruction.argval
        if instruction.offset <= caller.f_lasti or kind in ("EXTENDED_ARG", "NOP", "PUSH_NULL"):
            continue
        if kind in ("LOAD_ATTR", "LOAD_METHOD"):
            return argument == "expect_partial" and (not names or names == names[:1] * 2)
        if len(names) >= 2 or not kind.startswith("LOAD_" if names else "STORE_"):
            break
        names += argument if isinstance(argument, tuple) else [argument]  # One instruction may do both.
    return False


class RestoreStatus:
    """Each check takes in the variables that were made since the restore, and gives the status back."""

    def __init__(self, matches: Matches | None, graph: Callable[[], ObjectGraph]) -> None:
        self._matches, self._graph = matches, graph

    def assert_existing_objects_matched(self) -> Self:
        """Every variable of the program got a value."""
        if lacking := unmatched(self._graph(), self._up_to_date().number_of):
            raise _failure(f"the checkpoint has no value for {listing(lacking, most=10)}")
        return self

    def assert_consumed(self) -> Self:
        """Every variable got a value, and every value of an object-based checkpoint was used."""
        matches = self.assert_existing_objects_matched()._up_to_date()
        stored = matches.stored
        if not stored.is_by_name and (keys := stored.keys_of(stored.with_values() - matches.taken)):
            raise _failure(f"nothing in the program matches {listing(keys, most=10)}")
        return self

    def assert_nontrivial_match(self) -> Self:
        """Something matched besides the root. As in TensorFlow, `save_counter` is enough."""
        matches = self._up_to_date()
        saved, names = matches.stored.objects[0].children, self._graph().nodes[0].children
        if not (any(matches.taken) or any(saved.get(name) for name in names)):
            raise _failure("nothing in the program but its root matches the checkpoint")
        return self

    def expect_partial(self) -> Self:
        """Straight after `restore`, this allows unmatched variables. Unused values are never reported."""
        return self

    def _up_to_date(self) -> Matches:
        if self._matches is None:
            raise _failure("nothing was restored, since the path was None")
        deferred.catch_up()
        return self._matches


def _failure(cause: str) -> OpError:
    return FailedPreconditionError(cause).also(AssertionError)
