"""What `files` does for a URL, under the same names.

A URL, and every URL derived from it, sees each file in the version that it first saw. So one load or
one checkpoint reader asks about each file once, and a read of a file that has since been replaced fails.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from tailrace.core import errors
from tailrace.core.errors import NotFoundError, OpError, PermissionDeniedError, UnimplementedError
from tailrace.core.paths.urls import Url
from tailrace.core.process.with_blocks import block, setting
from tailrace.formats.file_types import AnyPath, File, Revision, Span, lock_checker
from tailrace.storage import Stat, filesystem_for, transfers
from tailrace.storage.local import Spool
from tailrace.storage.plugin import changed, translating
from tailrace.storage.transfers import Download, in_parallel

_MOST_KEPT_BYTES = 1 << 18  # A file this small is fetched whole, once, since an index is read in many bits.

_ahead: ContextVar[Mapping[Url, Download] | None] = setting("ahead", None)


@dataclass
class _Pin:
    version: Stat | None  # None if it was no file.
    contents: bytes | None = None


def _current(url: Url) -> Stat | None:
    return filesystem_for(url).stat_file(os.fspath(url))


def _pin(url: Url) -> _Pin:
    return url.pins.get(url) or url.pins.setdefault(url, _Pin(_current(url)))


def require_unchanged(url: Url) -> None:
    """The first file that was found is checked before the rest, since it is the one that a save adds last."""
    pins = list(url.pins.items())
    first = [entry for entry in pins if entry[1].version][:1]
    for group in (first, [entry for entry in pins if entry not in first]):
        versions = in_parallel(_current, (file for file, _ in group), only_reads=True)
        for (file, pin), now in zip(group, versions, strict=True):
            if now != pin.version:
                raise changed(file)


def revision(url: Url) -> Revision | None:
    return Revision(found.mtime_nsec, found) if (found := _current(url)) else None


def is_file(url: Url) -> bool:
    return _pin(url).version is not None


def is_folder(url: Url) -> bool:
    return filesystem_for(url).has_directory(os.fspath(url))


def exists(url: Url) -> bool:
    return is_file(url) or is_folder(url)


def is_link(url: Url) -> bool:
    return False


def is_replaceable(url: Url) -> bool:
    return True


def all_names_in(folder: Url) -> list[str]:
    with suppress(NotFoundError):  # A directory may exist only while it has files.
        return sorted(name.rstrip("/") for name in filesystem_for(folder).get_children(os.fspath(folder)))
    return []


def names_in(folder: Url) -> list[str]:
    with suppress(errors.FailedPreconditionError, PermissionDeniedError, UnimplementedError):
        return all_names_in(folder)
    return []


def walk(folder: Url) -> list[tuple[Path, bool]]:
    found = [(Path(), True)]
    for above, is_open in found:  # It grows meanwhile.
        for name in names_in(folder / above) if is_open else ():
            found.append((above / name, not is_file(folder / above / name)))
    return found[1:]


class _RemoteFile(File):
    def __init__(self, url: Url, pin: _Pin, version: Stat, stack: ExitStack) -> None:
        self.path, self.size = url, version.length
        self._pin, self._stack = pin, stack
        self._fetch = _fetcher(url, version)
        self._download = (_ahead.get() or {}).get(url)
        self._digest = transfers.Digest(url, version)

    def expect(self, offset: int, size: int) -> None:
        self.require(offset, size)
        if self.size > _MOST_KEPT_BYTES and not (self._download and self._download.covers(offset, size)):
            self._download = Download(self.path, self._fetch, [(offset, size)])
            self._stack.enter_context(transfers.running([self._download]))

    def _parts(self, offset: int, size: int) -> Iterable[bytes | memoryview]:
        self.require(offset, size)
        if self.size <= _MOST_KEPT_BYTES:
            if self._pin.contents is None:
                contents = self._fetch(0, self.size) if self.size else b""
                self._digest.add(0, contents)
                self._pin.contents = contents
            return [self._pin.contents[offset : offset + size]]
        if self._download and self._download.covers(offset, size):
            return self._download.take(offset, size)
        return [transfers.fetch_span(self.path, self._fetch, offset, size)]

    def read(self, offset: int, size: int) -> bytes:
        data = b"".join(self._parts(offset, size))
        if self.size > _MOST_KEPT_BYTES:
            self._digest.add(offset, data)
        return data

    def read_into(self, offset: int, buffer: memoryview) -> None:
        for part in self._parts(offset, len(buffer)):
            buffer[: len(part)] = part
            buffer = buffer[len(part) :]


def _fetcher(url: Url, version: Stat) -> Callable[[int, int], bytes]:
    return partial(filesystem_for(url).read_version, os.fspath(url), version)


@contextmanager
def _open_regular(url: Url) -> Iterator[File]:
    if (version := (pin := _pin(url)).version) is None:
        if is_folder(url):
            raise errors.FailedPreconditionError(f"{url} is not a regular file")
        raise NotFoundError(f"cannot read {url}: it does not exist")
    with ExitStack() as stack:
        yield _RemoteFile(url, pin, version, stack)


@block
def reading_ahead(spans: Iterable[Span]) -> Iterator[None]:
    """Spans that are not in their files are left for their readers to report."""
    by_file: defaultdict[Url, list[tuple[int, int]]] = defaultdict(list)
    for path, offset, size in spans:
        if isinstance(path, Url):
            by_file[path].append((offset, size))
    downloads = {}
    for (url, wanted), pin in zip(by_file.items(), in_parallel(_pin, by_file, only_reads=True), strict=True):
        if pin.version and pin.version.length > _MOST_KEPT_BYTES:
            inside = [(at, size) for at, size in wanted if 0 <= at <= at + size <= pin.version.length]
            downloads[url] = Download(url, _fetcher(url, pin.version), inside)
    token = _ahead.set(downloads)
    try:
        with transfers.running(downloads.values()):
            yield
    finally:
        _ahead.reset(token)


def make_folder(folder: Url) -> None:
    # Where folders are only names, the right to write a file is enough. Elsewhere that write will fail.
    with suppress(PermissionDeniedError, UnimplementedError):
        filesystem_for(folder).recursively_create_dir(os.fspath(folder))


def remove(url: Url) -> None:
    url.pins.pop(url, None)
    with suppress(NotFoundError):
        filesystem_for(url).delete_file(os.fspath(url))


def discard(url: Url) -> None:
    with suppress(OpError):
        remove(url)


def discard_folder(folder: Url) -> None:
    with suppress(OpError):
        filesystem_for(folder).delete_dir(os.fspath(folder))


@contextmanager
def draft(url: Url, write: Callable[[BinaryIO], object]) -> Iterator[Path]:
    with closing(Spool()) as spool:
        translating(
            "write", f"a temporary file for {url}", lambda: (write(spool.stream), spool.stream.flush())
        )
        yield Path(spool.path)


def duplicate(source: AnyPath, url: Url) -> None:
    """It may take many requests, and stops between two of them if this thread loses its lock."""
    url.pins.pop(url, None)
    (context := copy_context()).run(transfers.permit.set, lock_checker.get()())
    if isinstance(source, Url):
        context.run(filesystem_for(source).copy_file, os.fspath(source), os.fspath(url), filesystem_for(url))
    else:
        context.run(filesystem_for(url).put_file, str(source), os.fspath(url))


def replace(url: Url, write: Callable[[BinaryIO], object], *, beside: object = None) -> None:
    with draft(url, write) as local:
        duplicate(local, url)


def overwrite_bytes(url: Url, data: bytes) -> None:
    replace(url, lambda stream: stream.write(data))
