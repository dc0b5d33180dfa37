"""Restore variables that are made after the call of `restore`, as a layer's or an optimizer's often are.

A restore with values left over stays pending for as long as an object lives that could still claim them.
An assignment to such an object's attribute is noticed at once. Lists and dicts stay the user's own plain
objects, so nothing notices an `append`; instead, a new variable has them searched when it is first used.
"""

import itertools
import weakref
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from tailrace.api.state import trackable
from tailrace.api.state.variable import Variable
from tailrace.api.training.base_optimizer import Optimizer
from tailrace.core.dtypes import Array
from tailrace.core.errors import OpError
from tailrace.core.process.locks import ThreadFlag, new_lock
from tailrace.core.process.signals import uninterrupted
from tailrace.core.resources import VariableState, changes
from tailrace.formats import files
from tailrace.formats.checkpoint import bundle
from tailrace.saving.checkpoint.matching import Matches, Pair, Search
from tailrace.saving.objects import children_of, identity

# A new variable is looked for at this many of its uses, which leaves room for some before its `append`.
_USES_WATCHED = 8

_lock = new_lock()
_pending: list["Pending"] = []  # The newest comes first, and has the last word on any object.
_uses_left: weakref.WeakKeyDictionary[VariableState, int] = weakref.WeakKeyDictionary()
_first_version: weakref.WeakKeyDictionary[VariableState, int] = weakref.WeakKeyDictionary()
_restored_by: weakref.WeakKeyDictionary[VariableState, int] = weakref.WeakKeyDictionary()
_serials = itertools.count(1)
_in_search = ThreadFlag()


class Pending:
    def __init__(self, matches: Matches, root: Any) -> None:
        self.matches, self.root = matches, weakref.ref(root)
        self.unclaimed = matches.stored.with_values() - matches.taken
        self._relevant = matches.stored.leading_to(self.unclaimed)
        self._since = changes.newest_version
        self._serial = next(_serials)
        self.owners: dict[Hashable, tuple[weakref.ref[Any], int]] = {}
        # Those of them with a list or dict that lacks something which was saved in it.
        self.growing: set[Hashable] = set()

    def note(self, search: Search) -> None:
        for key, (value, number, _) in search.found.items():
            self.unclaimed.discard(number)
            if isinstance(value, Variable):
                _restored_by[value.state] = self._serial
                _stop_watching(value.state)
            elif number in self._relevant:
                self.owners[key] = weakref.ref(value, partial(self.owners.pop, key)), number
        stored = self.matches.stored
        for container, number, owner in search.containers:
            if number in self._relevant:
                saved = stored.objects[number].children
                lacking = (saved[name] for name in saved.keys() - children_of(container).keys())
                if stored.is_by_name or not self._relevant.isdisjoint(lacking):
                    self.growing.add(identity(owner))

    @property
    def is_over(self) -> bool:
        return not (self.unclaimed and self.owners)

    def search(self, keys: Iterable[Hashable]) -> None:
        owners = {key: found for key in keys if (found := self.owners.get(key))}
        starts = [Pair(value, number) for ref, number in owners.values() if (value := ref()) is not None]
        if starts:
            search = Search(self.matches, starts, self._accepts)
            try:
                search.read()()
            except OpError:
                self.owners.clear()  # It is reported once, and not at every later assignment.
                raise
            self.growing -= owners.keys()
            self.note(search)

    def _accepts(self, pair: Pair) -> bool:
        if not isinstance(pair.value, Variable):
            return True
        state = pair.value.state
        if _restored_by.get(state, 0) > self._serial:
            return False
        # One that was not noticed at once may have joined its list long ago, and been trained since.
        is_new = state in _uses_left and _first_version[state] > self._since
        return pair.owner is None or is_new or state.version <= self._since

    def keys(self, numbers: Iterable[int]) -> set[str]:
        return set(self.matches.stored.keys_of(numbers))


def begin(matches: Matches, first: Search, root: Any) -> None:
    """Assign what the first search found, and go on from there."""
    assign = first.read()

    @uninterrupted
    def start() -> None:
        assign()
        new = Pending(matches, root)
        new.note(first)
        offered = new.keys(matches.stored.with_values())
        _pending[:] = [x for x in _pending if x.root() is not root or not x.keys(x.unclaimed) <= offered]
        _pending.insert(0, new)

    _searching(start)


def catch_up() -> None:
    """Restore whatever has joined a list or dict unnoticed."""
    _search(None, everywhere=True)


def release(prefix: str) -> None:
    """Call this before a checkpoint is overwritten or removed, so that no pending restore needs its files."""
    index = files.follow_links(bundle.index_path(prefix))
    with _lock:
        for pending in _pending:
            stored = pending.matches.stored
            if not pending.is_over and files.follow_links(bundle.index_path(stored.reader.prefix)) == index:
                with suppress(OpError):  # Whatever claims the value will hear of it.
                    stored.keep_in_memory(pending.unclaimed)


def _search(changed: Any, *, in_containers: bool = False, everywhere: bool = False) -> None:
    def search() -> None:
        for pending in _pending:
            others = pending.owners if everywhere else pending.growing if in_containers else ()
            pending.search([*others, identity(changed)])

    if not _in_search.is_set:
        _searching(search)


def _searching(work: Callable[[], None]) -> None:
    """Meanwhile, the use of a variable starts no further search."""
    with _lock:
        try:
            _in_search.is_set = True
            work()
        finally:
            _in_search.is_set = False
            _tidy()


def _tidy() -> None:
    _pending[:] = [pending for pending in _pending if not pending.is_over]
    if _pending and _hear not in trackable.listeners:
        trackable.listeners.append(_hear)
    elif not _pending and _hear in trackable.listeners:
        trackable.listeners.remove(_hear)
        for state in list(_uses_left):
            _stop_watching(state)


def _hear(changed: Any) -> None:
    if not isinstance(changed, Variable):
        _search(changed, in_containers=isinstance(changed, Optimizer))
    elif type(changed.state) is VariableState:
        _first_version[changed.state], _uses_left[changed.state] = changed.state.version, _USES_WATCHED
        changed.state.__class__ = _Watched


def _stop_watching(state: VariableState) -> None:
    if _uses_left.pop(state, None) is not None:
        state.__class__ = VariableState


class _Watched(VariableState):
    """The class of a new variable's state for its first few uses, so that no other variable pays for this."""

    @property
    def value(self) -> Array | None:
        _before_use(self)
        return VariableState.value.fget(self)  # type: ignore[attr-defined]

    def write(self, value: Array | None) -> None:
        _before_use(self)
        self._store(value, None)  # Without its lock, whose holder may be waiting for this search.


def _before_use(state: VariableState) -> None:
    _search(None, in_containers=True)
    if (left := _uses_left.get(state, 0)) > 1:
        _uses_left[state] = left - 1
    else:
        _stop_watching(state)
