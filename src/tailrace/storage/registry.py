"""Which plugin serves which scheme. Built-in and installed ones are loaded when a path first needs them."""

import os
from typing import Any

from tailrace.core import errors
from tailrace.core.paths import urls
from tailrace.core.process import extras
from tailrace.core.process.locks import new_lock
from tailrace.storage.local import LocalFileSystem, LocalReader, LocalRegion, LocalWriter
from tailrace.storage.mount import Mount
from tailrace.storage.plugin import Scheme

ENTRY_POINTS = "tailrace.filesystems"

# The module under `stores`, and the class in it.
_BUILT_IN = {
    "gs": ("gcs", "GcsStore"),
    "http": ("http", "HttpStore"),
    "https": ("http", "HttpStore"),
    "memory": ("base", "MemoryStore"),
    "s3": ("s3", "S3Store"),
}

_lock = new_lock()
_local = LocalFileSystem()
_mounts = {name: Mount(Scheme(name, _local, LocalReader, LocalWriter, LocalRegion)) for name in ("", "file")}


def register(*plugin: Scheme) -> None:
    """A scheme that fails does not stop the others. The first error is raised."""
    failures = []
    with _lock:
        for scheme in plugin:
            try:
                _register(scheme)
            except Exception as error:
                failures.append(error)
    if failures:
        raise failures[0]


def _register(scheme: Scheme) -> None:
    if not isinstance(scheme, Scheme):
        raise errors.InvalidArgumentError(f"expected a storage.Scheme, but got a {type(scheme).__name__}")
    if not isinstance(scheme.name, str) or urls.scheme_of(f"{scheme.name}://") != scheme.name.lower():
        raise errors.InvalidArgumentError(f"{scheme.name!r} cannot be the scheme of a URL")
    if (name := scheme.name.lower()) in _mounts or name in _BUILT_IN:
        raise errors.AlreadyExistsError(f"the scheme {name!r} already has a filesystem")
    _mounts[name] = Mount(scheme)


def unregister(scheme: str) -> None:
    """Undo `register`, and call the filesystem's `cleanup`."""
    with _lock:
        if scheme not in _mounts or scheme in ("", "file", *_BUILT_IN):
            raise errors.NotFoundError(f"no plugin was registered for the scheme {scheme!r}")
        _mounts.pop(scheme).cleanup()


def schemes() -> list[str]:
    return sorted({*_mounts, *_BUILT_IN, *_installed().names})


def filesystem_for(path: str | os.PathLike[str]) -> Mount:
    name = urls.scheme_of(text := os.fsdecode(path))
    if name not in _mounts:
        with _lock:
            if name not in _mounts:
                _load(name, text)
    return _mounts[name]


def configure(scheme: str, /, **settings: Any) -> None:
    """Replace a scheme's settings. Those that are not tailrace's own go to its fsspec client."""
    filesystem_for(f"{scheme}://").configure(**settings)


def from_fsspec(scheme: str, client: Any) -> Scheme:
    """A scheme to `register`, served by any fsspec filesystem."""
    from tailrace.storage import objects
    from tailrace.storage.stores.base import GivenStore

    return objects.scheme(GivenStore(scheme, client))


def _installed() -> Any:
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINTS)


def _load(name: str, path: str) -> None:
    if name in _BUILT_IN:
        module, cls = _BUILT_IN[name]
        store = getattr(extras.import_module(f"tailrace.storage.stores.{module}"), cls)(name)
        objects = extras.import_module("tailrace.storage.objects")
        _mounts[name] = Mount(objects.scheme(store))
        return
    for entry in _installed().select(name=name):
        try:
            found = entry.load()
        except Exception as error:
            raise errors.FailedPreconditionError(
                f"the plugin {entry.value} for {name}:// cannot be loaded: {error!r}"
            ) from None
        offered = found if isinstance(found, list | tuple) else [found]
        register(*(x for x in offered if getattr(x, "name", name) == name and name not in _mounts))
    if name not in _mounts:
        raise errors.UnimplementedError(
            f"no filesystem serves the scheme of {path}",
            fix=f"use one of {errors.listing(filter(None, schemes()))}, or register a plugin for {name!r}",
        )
