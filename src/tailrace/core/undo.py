"""Take back what an unfinished step has done to variables and tables.

A step that is interrupted or cancelled is undone, and so, in a forked child, are those that other
threads had begun. An op's error undoes nothing: as in TensorFlow, the ops before it have had their effect.
What another thread has changed since stays as it is, or that thread's finished work would be lost.
"""

from _thread import RLock, get_ident
from collections.abc import Callable
from functools import wraps
from typing import Any, Protocol, TypeAlias, TypeVar, cast

from tailrace.core.errors import CancelledError, OpError
from tailrace.core.process.locks import after_fork_in_child
from tailrace.core.process.signals import uninterrupted

_Function = TypeVar("_Function", bound=Callable[..., Any])
Patch: TypeAlias = Callable[[Any], object]  # It writes some earlier entries into an array or a dict.


class Undoable(Protocol):
    lock: RLock
    author: int | None  # The identity of the record of its last change, if that has one.

    def revert(self, original: Callable[[Any], Any]) -> None:
        """Replace the contents with what `original` makes of them."""


class _Record:
    """The way back for one resource: its earlier contents, or else its present ones, and then patches."""

    earlier: Any = None
    patches: list[Patch] | None = None
    patched_size = 0

    def original(self, present: Any) -> Any:
        contents = present if self.earlier is None else self.earlier
        if self.patches:
            contents = contents.copy()
            for patch in reversed(self.patches):
                patch(contents)
        return contents


_Journal: TypeAlias = dict[Undoable, _Record]
_journals: dict[int, _Journal] = {}  # of the threads that are in a step


def all_or_nothing(run: _Function) -> _Function:
    """Make each call a step, or a part of the step that its thread is in."""

    @wraps(run)
    def step(*arguments: Any, **options: Any) -> Any:
        if (thread := get_ident()) in _journals:
            return run(*arguments, **options)
        try:
            _journals[thread] = {}
            return run(*arguments, **options)
        except BaseException as error:
            if isinstance(error, CancelledError) or not isinstance(error, OpError):
                _undo(_journals[thread])
            raise
        finally:
            del _journals[thread]

    return cast(_Function, step)


def _record(resource: Undoable) -> _Record | None:
    """None unless something remains to be noted."""
    if (journal := _journals.get(get_ident())) is None:
        resource.author = None
        return None
    if (record := journal.get(resource)) is None or resource.author != id(record):
        record = journal[resource] = _Record()
        resource.author = id(record)
    return record if record.earlier is None else None


def before_replacing(resource: Undoable, contents: Any) -> None:
    """The caller holds the lock, and will not write to these contents again."""
    if record := _record(resource):
        record.earlier = contents


def before_patching(
    resource: Undoable, contents: Any, size: int, whole_size: int, save: Callable[[], Patch]
) -> None:
    """The caller holds the lock, and is about to overwrite so many entries, which `save` can copy."""
    if record := _record(resource):
        record.patched_size += size
        if record.patched_size > whole_size:  # However long the step, it keeps no more than two copies.
            record.earlier = contents.copy()
        else:
            record.patches = record.patches or []
            record.patches.append(save())


@uninterrupted
def _undo(journal: _Journal) -> None:
    for resource, record in journal.items():
        with resource.lock:
            if resource.author == id(record):
                resource.revert(record.original)


def _undo_other_threads() -> None:
    for thread in _journals.keys() - {get_ident()}:
        _undo(_journals.pop(thread))


after_fork_in_child(_undo_other_threads)
