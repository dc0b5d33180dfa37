"""`with` blocks that end even if Ctrl-C comes just as they are entered or left.

Python can raise KeyboardInterrupt inside `__enter__`, or in `__exit__` before its first line, and neither
can guard against that. But a `with` statement looks up `__exit__` before it enters, and lets go of it as
it ends, however that is. So each statement gets an `__exit__` of its own, and if that is freed without
having returned, the block is closed then: before any `except` clause around the statement runs.
"""

import atexit
import threading
from _thread import get_ident
from collections.abc import Callable, Iterator
from contextlib import ContextDecorator
from contextvars import Context, ContextVar, copy_context
from functools import partial, wraps
from types import TracebackType
from typing import Any, Generic, ParamSpec, TypeVar
from weakref import ref

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Value = TypeVar("_Value")

_settings: list[tuple[ContextVar[Any], Any]] = []
# Blocks that were entered without a `with` statement, as by an ExitStack, by their identity and thread.
_entered_by_hand: dict[tuple[int, int], list[Any]] = {}
atexit.register(_entered_by_hand.clear)  # Some are never left. They end while their modules still exist.


class _Newest(threading.local):
    """The thread's newest `__exit__`: its block's identity, the place for its entry, and itself."""

    exit: tuple[int, list[Any], ref[Any]] | None = None


_newest = _Newest()


def setting(name: str, default: _Value) -> ContextVar[_Value]:
    """A variable that blocks set. One that is cut short puts it back."""
    _settings.append((variable := ContextVar(name, default=default), default))
    return variable


def call_with(
    variable: ContextVar[_Value], value: _Value, run: Callable[..., _Result], *arguments: Any
) -> _Result:
    """The variable has the value during this call. Ctrl-C could come between setting it and a `try`."""
    outer = variable.get()
    try:
        variable.set(value)
        return run(*arguments)
    finally:
        variable.set(outer)


def _abandon(inside: Any, before: Context, _: object) -> None:
    try:
        inside.close()
    finally:
        for variable, default in _settings:
            variable.set(before.get(variable, default))


def _leave(
    entry: list[Any],
    block: "WithBlock[Any]",
    kind: object = None,
    error: BaseException | None = None,
    traceback: TracebackType | None = None,
) -> None:
    if entry:
        inside = entry[0]
    elif entered := _entered_by_hand.get(key := (id(block), get_ident())):
        inside = entered.pop()
        if not entered:
            del _entered_by_hand[key]
    else:
        return
    if error is None:
        next(inside, None)
    else:
        try:
            inside.throw(error)
        except BaseException as raised:
            if raised is not error and not (isinstance(error, StopIteration) and raised.__cause__ is error):
                raise
            error.__traceback__ = traceback
    entry.clear()


class _Exit:
    def __get__(self, block: "WithBlock[Any] | None", _: object = None) -> Callable[..., None]:
        entry: list[Any] = []
        if block is None:
            return partial(_leave, entry)
        own = partial(_leave, entry, block)  # Unlike its arguments, no traceback will refer to it.
        _newest.exit = id(block), entry, ref(own)
        return own


class WithBlock(Generic[_Value]):
    """A context manager that is written as a generator. It may be entered again, also inside itself."""

    def _inside(self) -> Iterator[_Value]:
        """Yields once. An error of the block's is raised there, and must not be suppressed."""
        raise NotImplementedError

    def __enter__(self) -> _Value:
        inside = self._inside()
        newest, _newest.exit = _newest.exit, None
        if newest and newest[0] == id(self) and newest[2]():
            newest[1].extend((inside, ref(newest[2](), partial(_abandon, inside, copy_context()))))
            return next(inside)
        value = next(inside)
        _entered_by_hand.setdefault((id(self), get_ident()), []).append(inside)
        return value

    __exit__ = _Exit()


class _GeneratorBlock(WithBlock[_Value], ContextDecorator):
    def __init__(self, start: Callable[[], Iterator[_Value]]) -> None:
        self._start = start

    def _inside(self) -> Iterator[_Value]:
        return self._start()


def block(function: Callable[_Arguments, Iterator[_Value]]) -> Callable[_Arguments, WithBlock[_Value]]:
    """Like `contextlib.contextmanager`."""

    @wraps(function)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> WithBlock[_Value]:
        return _GeneratorBlock(partial(function, *arguments, **options))

    return call


@block
def set_to(variable: ContextVar[_Value], change: Callable[[_Value], _Value]) -> Iterator[None]:
    """Inside this block, the setting has what `change` makes of its value at the block's start."""
    outer = variable.get()
    try:
        variable.set(change(outer))
        yield
    finally:
        variable.set(outer)
