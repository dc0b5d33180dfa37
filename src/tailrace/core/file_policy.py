"""Which files a graph's ops may touch.

A graph that the user builds is trusted. A loaded model is a stranger's: it may read its own assets
and checkpoint, and files whose paths the caller feeds to the current call, and may write nothing.
Every op that opens a file asks here when it runs, so no string arithmetic gets around the check.
"""

import os
from collections.abc import Callable, Container, Iterable, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import TypeVar

from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, PermissionDeniedError

_Result = TypeVar("_Result")


class _FedStrings:
    """The strings that the caller fed to the call in progress. Most calls never look."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._arrays = arrays

    @cached_property
    def _strings(self) -> set[bytes]:
        return {item for array in self._arrays for item in array.flat}

    def __contains__(self, path: object) -> bool:
        return path in self._strings


fed_strings: ContextVar[Container[bytes]] = ContextVar("fed_strings", default=())


def with_fed_strings(
    run: Callable[..., _Result], arguments: Sequence[Array], strings: Iterable[int]
) -> _Result:
    """Call `run`. The arguments at these positions are the caller's own strings."""
    token = fed_strings.set(_FedStrings([arguments[k] for k in strings]))
    try:
        return run(*arguments)
    finally:
        fed_strings.reset(token)


def keeping_fed_strings(run: Callable[..., _Result]) -> Callable[..., _Result]:
    """`run`, for another thread or `contextvars` context, with the strings that are fed now."""
    fed = fed_strings.get()

    def kept(*arguments: Array) -> _Result:
        token = fed_strings.set(fed)
        try:
            return run(*arguments)
        finally:
            fed_strings.reset(token)

    return kept if fed else run


class FilePolicy:
    """Allows everything. Each method gives the path to open, or raises PermissionDeniedError."""

    def for_reading(self, path: bytes) -> str:
        return _decode(path)

    def for_writing(self, path: bytes) -> str:
        return _decode(path)

    def for_reading_checkpoint(self, prefix: bytes) -> str:
        return _decode(prefix)


class Sandbox(FilePolicy):
    def __init__(self, readable: Iterable[str] = (), writable: Iterable[str] = ()) -> None:
        """Each path is a file, or a folder with all that is in it."""
        self.writable = [os.path.realpath(path) for path in writable]
        self.readable = [os.path.realpath(path) for path in readable] + self.writable
        self.checkpoints: list[str] = []

    def for_reading(self, path: bytes) -> str:
        return _decode(path) if path in fed_strings.get() else _inside(path, self.readable, "read")

    def for_writing(self, path: bytes) -> str:
        return _inside(path, self.writable, "write")

    def for_reading_checkpoint(self, prefix: bytes) -> str:
        if os.path.abspath(name := _decode(prefix)) in self.checkpoints:
            return os.path.abspath(name)
        # A prefix names the files beside it, so their folder must be readable.
        return name if prefix in fed_strings.get() else _inside(prefix, self.readable, "read", strictly=True)


def _decode(path: bytes) -> str:
    if b"\0" in path:
        raise InvalidArgumentError(f"the path {os.fsdecode(path)!r} holds a NUL byte")
    return os.fsdecode(path)


def _inside(path: bytes, allowed: Iterable[str], verb: str, strictly: bool = False) -> str:
    real = os.path.realpath(_decode(path))
    if any(os.path.commonpath([real, root]) == root and not (strictly and real == root) for root in allowed):
        return real
    folder = os.path.dirname(real)
    raise PermissionDeniedError(
        f"the model may not {verb} {os.fsdecode(path)!r}",
        fix=f"if you trust it, pass allow_{verb}=[{folder!r}] to load, or --allow-{verb} on the command line",
    )
