"""A filesystem on a flat store of objects.

A directory is a bucket, a marker object whose name ends in a slash, or any prefix that has objects.
So a file needs no parent, and a directory without a marker goes with its last file.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from tailrace.core import errors
from tailrace.core.errors import FailedPreconditionError, NotFoundError, OpError, PermissionDeniedError
from tailrace.storage import settings, transfers
from tailrace.storage.caches import BlockCache, ExpiringCache
from tailrace.storage.object_files import ObjectReader, ObjectRegion, ObjectWriter
from tailrace.storage.plugin import FileSystem, Scheme, Stat, with_undeleted
from tailrace.storage.stores.base import Store

_DIRECTORY = Stat(0, is_directory=True)


class ObjectFileSystem(FileSystem):
    marks_directories = True

    def __init__(self, store: Store) -> None:
        self._store = store
        self._url, self.translate_name = store.url, store.translate_name

    def init(self) -> None:
        self.configure()

    def configure(self, **given: Any) -> None:
        self._settings = chosen = settings.settings_from(
            given, self._store.environment_prefix, self._store.default_settings()
        )
        self._given = given
        self._store.configure(chosen, {name: x for name, x in given.items() if name not in settings.NAMES})
        self._stats = ExpiringCache[Stat](chosen.stat_cache_max_age, chosen.stat_cache_max_entries)
        self._blocks = BlockCache(
            chosen.read_cache_block_size_mb << 20,
            chosen.read_cache_max_size_mb << 20,
            chosen.read_cache_max_staleness,
        )

    def get_options(self) -> dict[str, list[Any]]:
        return {name: [x.encode() if isinstance(x, str) else x] for name, x in asdict(self._settings).items()}

    def set_option(self, name: str, values: list[Any]) -> None:
        if len(values) != 1:
            raise errors.InvalidArgumentError(f"the option {name!r} takes one value")
        self.configure(**self._given | {name: values[0]})

    def flush_caches(self) -> None:
        self._stats.clear()
        self._blocks.clear()

    @contextmanager
    def _changing(self, path: str) -> Iterator[None]:
        """A request that failed may yet have had its effect."""
        try:
            yield
        finally:
            self._stats.delete(path)
            self._blocks.remove(path)

    # What is there

    def stat_file(self, path: str) -> Stat | None:
        found = self._stats.refresh(path, partial(self._head, path))
        return None if found is None or found.is_directory else found

    def _head(self, path: str) -> Stat | None:
        return None if self._store.is_root(path) else self._store.head(path)

    def _find(self, path: str) -> Stat | None:
        found = self._stats.get_or_compute(path, partial(self._head, path))
        return found or (_DIRECTORY if self._is_prefix(path) else None)

    def _is_prefix(self, path: str) -> bool:
        with suppress(NotFoundError):
            return self._store.can_list and (
                bool(self._store.names(path, limit=1)) or self._store.is_root(path)
            )
        return False

    def _check_parents(self, path: str) -> None:
        """No name may be both a file's and a directory's, as far as the caller's rights let that be seen."""
        with suppress(PermissionDeniedError):
            while self._store.can_list and not self._store.is_root(path):
                if found := self._find(path := path.rpartition("/")[0]):
                    if found.is_directory:
                        return
                    raise FailedPreconditionError(f"{self._url(path)} is a file, not a directory")
            if self._store.can_list:
                raise NotFoundError(f"the bucket {self._url(path)} does not exist")

    def _missing(self, path: str) -> NotFoundError:
        self._check_parents(path)
        return NotFoundError(f"{self._url(path)} does not exist")

    def stat(self, path: str) -> Stat:
        if found := self._find(path):
            return found
        raise self._missing(path)

    def _existing_file(self, path: str) -> Stat:
        self._require_object(path)
        if found := self.stat_file(path):
            return found
        if self._is_prefix(path) or self._stats.get(path):
            raise FailedPreconditionError(f"{self._url(path)} is a directory")
        raise self._missing(path)

    def _require_object(self, path: str) -> None:
        if self._store.is_root(path):
            raise errors.InvalidArgumentError(f"{self._url(path)} names no object")

    def _check_writable(self, path: str) -> None:
        self._store.require_writable(path)
        self._require_object(path)
        with suppress(PermissionDeniedError):
            if (found := self._find(path)) and found.is_directory:
                raise FailedPreconditionError(f"{self._url(path)} is a directory")
            if not found:
                self._check_parents(path)

    def _listing(self, path: str, **how: Any) -> list[str]:
        if not (names := self._store.names(path, **how)) and not self.stat(path).is_directory:
            raise FailedPreconditionError(f"{self._url(path)} is not a directory")
        return names

    def get_children(self, path: str) -> list[str]:
        """An object may have a name like `a//b` or `../c`, which no path reaches."""
        return sorted({name for name in self._listing(path) if name.rstrip("/") not in ("", ".", "..")})

    # Reading

    def open_reader(self, path: str) -> ObjectReader:
        return ObjectReader(self, path, self._url(path), self._existing_file(path))

    def map_file(self, path: str) -> ObjectRegion:
        return ObjectRegion(self.open_reader(path), self._url(path))

    def read_version(self, path: str, version: Stat, offset: int, size: int) -> bytes:
        def fetch(start: int, most: int) -> bytes:
            if (end := min(start + most, version.length)) <= start:
                return b""
            if len(data := self._store.get(path, version, start, end)) != end - start:
                raise errors.InternalError(
                    f"{self._url(path)} has {version.length} bytes, "
                    f"but its store gave {len(data)} for the {end - start} at offset {start}"
                )
            return data

        try:
            return self._blocks.read(path, offset, size, fetch, version)
        except errors.AbortedError:
            self._stats.delete(path)
            raise

    # Writing

    def put_file(self, path: str, local: str) -> None:
        self._check_writable(path)
        self._upload(path, local)

    def _upload(self, path: str, local: str) -> None:
        with self._changing(path):
            self._store.put(local, path)

    def _extend(self, path: str, local: str) -> None:
        piece = f"{path.rpartition('/')[0]}/.{os.urandom(8).hex()}.tmp"
        try:
            self._store.put(local, piece)
            with self._changing(path):
                self._store.compose(path, self._existing_file(path), piece)
        finally:
            with suppress(OpError):
                self._store.delete(piece)

    def open_writer(self, path: str) -> ObjectWriter:
        self._check_writable(path)
        composes = self._store.can_compose and self._settings.append_mode == "compose"
        return ObjectWriter(partial(self._upload, path), partial(self._extend, path) if composes else None)

    def open_appender(self, path: str) -> ObjectWriter:
        writer = self.open_writer(path)
        try:
            if found := self.stat_file(path):
                writer.continue_from(ObjectReader(self, path, self._url(path), found))
        except BaseException:
            writer.cleanup()
            raise
        return writer

    def copy_file(self, source: str, target: str) -> None:
        self._existing_file(source)
        if source != target:
            self._check_writable(target)
            self._copy(source, target)

    def _copy(self, source: str, target: str) -> None:
        with self._changing(target):
            self._store.mark(target[:-1]) if target.endswith("/") else self._store.copy(source, target)

    def delete_file(self, path: str) -> None:
        self._store.require_writable(path)
        self._existing_file(path)
        self._delete(path)

    def _delete(self, path: str) -> None:
        with self._changing(path), suppress(NotFoundError):  # An attempt whose answer was lost removed it.
            self._store.delete(path)

    # Directories

    def create_dir(self, path: str) -> None:
        self._store.require_writable(path)
        if self._find(path):
            raise errors.AlreadyExistsError(f"{self._url(path)} exists")
        self._check_parents(path)
        self._store.mark(path)

    def recursively_create_dir(self, path: str) -> None:
        self._store.require_writable(path)
        if not (found := self._find(path)):
            self._check_parents(path)
            self._store.mark(path)
        elif not found.is_directory:
            raise FailedPreconditionError(f"{self._url(path)} is a file, not a directory")

    def delete_dir(self, path: str) -> None:
        if any(self._listing(path, limit=2)):
            raise FailedPreconditionError(f"{self._url(path)} is not empty")
        self._require_object(path)
        self._delete(f"{path}/")

    def delete_recursively(self, path: str) -> None:
        """A bucket is emptied, and stays."""
        self._store.require_writable(path)
        if self.stat_file(path):
            self._delete(path)
        else:
            self._delete_all([f"{path}/{name}" for name in self._listing(path, deep=True)])

    def _delete_all(self, paths: list[str]) -> None:
        failures: dict[str, OpError] = {}
        outages: list[OpError] = []

        def delete(path: str) -> None:
            if outages:  # Each further request would take as long to fail.
                failures[path] = outages[0]
                return
            try:
                self._delete(path)
            except OpError as error:
                failures[path] = error
                if isinstance(error, errors.UnavailableError | errors.DeadlineExceededError):
                    outages.append(error)

        transfers.in_parallel(delete, [path for path in paths if not path.endswith("/")])
        for marker in sorted((path for path in paths if path.endswith("/")), reverse=True):
            delete(marker)
        if failures:
            folders = sum(path.endswith("/") for path in failures)
            raise with_undeleted(next(iter(failures.values())), len(failures) - folders, folders)

    def rename_dir(self, source: str, target: str) -> None:
        """Nothing is deleted until everything has been copied."""
        if source == target:
            return
        self._require_object(source)
        if self._find(target) and any(self._listing(target, limit=2)):
            raise FailedPreconditionError(f"cannot replace {self._url(target)}, which is not empty")
        if not self._store.is_root(target):
            self._check_parents(target)
        names = self._listing(source, deep=True)
        transfers.in_parallel(lambda name: self._copy(f"{source}/{name}", f"{target}/{name}"), names)
        self._delete_all([f"{source}/{name}" for name in names])


def scheme(store: Store) -> Scheme:
    return Scheme(store.scheme, ObjectFileSystem(store), ObjectReader, ObjectWriter, ObjectRegion)
