"""Which files a graph's ops may touch.

A graph that the user builds is trusted. A loaded model is a stranger's: it may read its own assets
and checkpoint, and files whose paths the caller feeds to the current call, and may write nothing.
Every op that opens a file asks here when it runs, so no string arithmetic gets around the check.

That goes for URLs too. The model sees them without credentials, which the check then puts back.
"""

import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import TypeVar

from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, PermissionDeniedError
from tailrace.core.paths import urls
from tailrace.core.paths.urls import Url
from tailrace.core.process.with_blocks import call_with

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
# False while the strings come from elsewhere, such as the model's own warm-up requests.
strings_are_callers = ContextVar("strings_are_callers", default=True)


def with_fed_strings(
    run: Callable[..., _Result], arguments: Sequence[Array], strings: Iterable[int]
) -> _Result:
    """Call `run`. The arguments at these positions are the caller's own strings."""
    granted = [arguments[k] for k in strings] if strings_are_callers.get() else []
    return call_with(fed_strings, _FedStrings(granted), run, *arguments)


def keeping_fed_strings(run: Callable[..., _Result]) -> Callable[..., _Result]:
    """`run`, for another thread or `contextvars` context, with the strings that are fed now."""
    fed = fed_strings.get()
    return partial(call_with, fed_strings, fed, run) if fed else run


class FilePolicy:
    """Allows everything. Each method gives the path to open, or raises PermissionDeniedError."""

    kept: Mapping[bytes, bytes] = MappingProxyType({})  # Contents that ReadFile gives without looking.

    def for_reading(self, path: bytes) -> str:
        return _decode(path)

    def for_writing(self, path: bytes) -> str:
        return _decode(path)

    def for_reading_checkpoint(self, prefix: bytes) -> str:
        return _decode(prefix)

    def is_callers_checkpoint(self, path: bytes) -> bool:
        """Whether it is part of a checkpoint that the caller has asked for, and so may be written."""
        return False


class Sandbox(FilePolicy):
    def __init__(self, readable: Iterable[str] = (), writable: Iterable[str] = ()) -> None:
        """Each path is a file, or a folder with all that is in it."""
        self._writable = list(map(_root, writable))
        self._readable = list(map(_root, readable)) + self._writable
        self._checkpoints: list[str | Url] = []

    def add_asset(self, path: str) -> None:
        self._readable.append(_root(path))

    def add_checkpoint(self, prefix: str) -> None:
        self._checkpoints.append(_index(prefix) if urls.is_remote(prefix) else prefix)

    def for_reading(self, path: bytes) -> str:
        return _decode(path) if path in fed_strings.get() else _inside(path, self._readable, "read")

    def for_writing(self, path: bytes) -> str:
        return _inside(path, self._writable, "write")

    def for_reading_checkpoint(self, prefix: bytes) -> str:
        if not urls.is_remote(name := _decode(prefix)) and os.path.abspath(name) in self._checkpoints:
            return os.path.abspath(name)
        if prefix in fed_strings.get():
            return name
        # A prefix names the files beside it, so their folder must be readable.
        if not urls.is_remote(name):
            return _inside(prefix, self._readable, "read", strictly=True)
        index = _index(name)
        own = (x for x in self._checkpoints if isinstance(x, Url) and x.path == index.path)
        granted = _granted(index, own) or _granted(index, self._readable, strictly=True)
        if granted is None:
            raise _denied(name, str(index.parent), "read")
        return os.fspath(replace(granted, path=granted.path.removesuffix(".index")))


def _root(path: str) -> str | Url:
    return Url.parse(path) if urls.is_remote(path) else os.path.realpath(urls.local_path(path))


def _index(prefix: str) -> Url:
    return Url.parse(urls.with_ending(prefix, ".index"))


def _decode(path: bytes) -> str:
    if b"\0" in path:
        raise InvalidArgumentError(f"the path {os.fsdecode(path)!r} holds a NUL byte")
    return urls.local_path(os.fsdecode(path))


def _inside(path: bytes, allowed: Iterable[str | Url], verb: str, strictly: bool = False) -> str:
    if urls.is_remote(name := _decode(path)):
        if granted := _granted(url := Url.parse(name), allowed, strictly):
            return os.fspath(granted)
        raise _denied(name, str(url.parent), verb)
    real, roots = os.path.realpath(name), (root for root in allowed if isinstance(root, str))
    if any(os.path.commonpath([real, root]) == root and not (strictly and real == root) for root in roots):
        return real
    raise _denied(name, os.path.dirname(real), verb)


def _granted(url: Url, allowed: Iterable[str | Url], strictly: bool = False) -> Url | None:
    """A query string or a user name of the model's own could ask the server for anything."""
    for root in allowed:
        if not isinstance(root, Url) or not url.is_relative_to(root) or (strictly and url.path == root.path):
            continue
        if url.userinfo in ("", root.userinfo) and url.query in ("", root.query):
            return replace(url, userinfo=root.userinfo, query=root.query)
    return None


def _denied(name: str, folder: str, verb: str) -> PermissionDeniedError:
    return PermissionDeniedError(
        f"the model may not {verb} {name!r}",
        fix=f"if you trust it, pass allow_{verb}=[{folder!r}] to load, or --allow-{verb} on the command line",
    )
