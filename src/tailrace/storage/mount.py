"""A registered scheme: its plugin's operations, and fallbacks for those that the plugin leaves out.

Every method takes whole paths, scheme and all.
"""

import os
import posixpath
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from tailrace.core import errors
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, OpError
from tailrace.core.paths import urls
from tailrace.storage import patterns
from tailrace.storage.handles import ReadHandle, RegionHandle, WriteHandle
from tailrace.storage.local import LocalWriter, Spool
from tailrace.storage.plugin import (
    CheckedTable,
    Scheme,
    Stat,
    changed,
    tables_of,
    translating,
    with_undeleted,
)

_COPY_BYTES = 1 << 25


def parent(path: str) -> str:
    """A root is its own parent."""
    if urls.is_remote(path):
        return os.fspath(urls.Url.parse(path).parent)
    return posixpath.dirname(urls.clean(urls.local_path(path))) or "."


class Mount:
    def __init__(self, scheme: Scheme) -> None:
        self.scheme = scheme.name.lower()
        self._plugin, self._tables = scheme.filesystem, tables_of(scheme)
        self._table = self._tables["filesystem"]
        self.marks_directories = bool(getattr(self._plugin, "marks_directories", False))
        self._call_bare("init")
        self.cleanup = weakref.finalize(self, self._table.call, self._plugin, "cleanup", f"{self.scheme}://")

    def _call_bare(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        return self._table.call(self._plugin, name, f"{self.scheme}://", *arguments, **keywords)

    def _call(self, name: str, path: str, *arguments: Any) -> Any:
        return self._table.call(self._plugin, name, path, self.translate_name(path), *arguments)

    def translate_name(self, path: str) -> str:
        """What the plugin is given for a path."""
        if "\0" in path:
            raise InvalidArgumentError(f"the path {path!r} holds a NUL byte")
        if (urls.scheme_of(path) or "file") != (self.scheme or "file"):
            raise InvalidArgumentError(f"{path} does not have the scheme {self.scheme!r}")
        if "translate_name" in self._table:
            return self._call_bare("translate_name", path)
        if not urls.is_remote(path):
            return urls.clean(urls.local_path(path))
        return os.fspath(urls.Url.parse(path)).partition("://")[2]

    # Files

    def open_reader(self, path: str) -> ReadHandle:
        file = self._call("open_reader", path)
        return ReadHandle(self._tables["reader"], file, path)

    def open_writer(self, path: str) -> WriteHandle:
        file = self._call("open_writer", path)
        return WriteHandle(self._tables["writer"], file, path)

    def open_appender(self, path: str) -> WriteHandle:
        file = self._call("open_appender", path)
        return WriteHandle(self._tables["writer"], file, path)

    def map_file(self, path: str) -> RegionHandle:
        file = self._call("map_file", path)
        return RegionHandle(self._tables["region"], file, path)

    def delete_file(self, path: str) -> None:
        self._call("delete_file", path)

    def copy_file(self, source: str, target: str, to: "Mount | None" = None) -> None:
        """`to` serves the target, if that has another scheme."""
        to = to or self
        if to._plugin is self._plugin and "copy_file" in self._table:
            self._call("copy_file", source, self.translate_name(target))
            return
        with self.open_reader(source) as reader:
            if to._plugin is self._plugin and self.translate_name(source) == self.translate_name(target):
                return
            data, offset = reader.read_up_to(0, _COPY_BYTES), 0
            with to._replacing(target) as writer:
                writer.append(data)
                while len(data) == _COPY_BYTES:
                    writer.append(data := reader.read_up_to(offset := offset + _COPY_BYTES, _COPY_BYTES))

    @contextmanager
    def _replacing(self, path: str) -> Iterator[WriteHandle]:
        """Write a file that takes the path's place only once it is whole, if the plugin has a way."""
        if "put_file" in self._table:
            with closing(Spool()) as spool:
                table = CheckedTable("", "writer", LocalWriter)
                with WriteHandle(table, LocalWriter(spool.path, "wb"), path) as writer:
                    yield writer
                self.put_file(spool.path, path)
        elif "rename_file" in self._table:
            scratch = urls.join(parent(path), f".{os.urandom(8).hex()}.tmp")
            try:
                with self.open_writer(scratch) as writer:
                    yield writer
                    writer.sync()
                self.rename_file(scratch, path)
            except BaseException:
                with suppress(OpError):
                    self.delete_file(scratch)
                raise
        else:
            with self.open_writer(path) as writer:
                yield writer

    def put_file(self, local: str, path: str) -> None:
        """Make a local file's contents those of the path, in one step."""
        if "put_file" in self._table:
            self._call("put_file", path, local)
            return
        with translating("read", local, lambda: open(local, "rb")) as stream, self._replacing(path) as writer:
            while data := stream.read(_COPY_BYTES):
                writer.append(data)

    def rename_file(self, source: str, target: str) -> None:
        self._require_same_scheme(source, target)
        if "rename_file" in self._table:
            self._call("rename_file", source, self.translate_name(target))
            return
        if "delete_file" not in self._table:
            self.delete_file(source)  # To be refused before a copy is made.
        self.copy_file(source, target)
        if self.translate_name(source) != self.translate_name(target):
            self.delete_file(source)

    def _require_same_scheme(self, source: str, target: str) -> None:
        if (urls.scheme_of(source) or "file") != (urls.scheme_of(target) or "file"):
            raise errors.UnimplementedError(
                f"cannot rename {source} to {target}, which has another scheme", fix="copy it, then remove it"
            )

    # Metadata

    def stat(self, path: str) -> Stat:
        return self._call("stat", path)

    def path_exists(self, path: str) -> None:
        """Raises NotFoundError if it does not."""
        self._call("path_exists" if "path_exists" in self._table else "stat", path)

    def paths_exist(self, paths: Iterable[str]) -> list[OpError | None]:
        """None for each path that does."""
        if "paths_exist" in self._table:
            return self._call_bare("paths_exist", list(map(self.translate_name, paths)))
        return _errors_of(self.path_exists, paths)

    def is_directory(self, path: str) -> None:
        """Raises FailedPreconditionError for a file."""
        if "is_directory" in self._table:
            self._call("is_directory", path)
        elif not self.stat(path).is_directory:
            raise FailedPreconditionError(f"{path} is not a directory")

    def has_directory(self, path: str) -> bool:
        return _passes(self.is_directory, path)

    def has(self, path: str) -> bool:
        return _passes(self.path_exists, path)

    def get_file_size(self, path: str) -> int:
        if "get_file_size" in self._table:
            return self._call("get_file_size", path)
        if (found := self.stat(path)).is_directory:
            raise FailedPreconditionError(f"{path} is a directory, and has no size")
        return found.length

    def stat_file(self, path: str) -> Stat | None:
        """As it is now, whatever is cached. None unless it is a file."""
        if "stat_file" in self._table:
            return self._call("stat_file", path)
        with suppress(NotFoundError, FailedPreconditionError):
            return None if (found := self.stat(path)).is_directory else found
        return None

    def read_version(self, path: str, version: Stat, offset: int, size: int) -> bytes:
        """Bytes of the file as `stat_file` found it, or else AbortedError."""
        if "read_version" in self._table:
            return self._call("read_version", path, version, offset, size)
        with suppress(NotFoundError), self.open_reader(path) as reader:
            data = reader.read_up_to(offset, size)
            if len(data) == size and self.stat_file(path) == version:
                return data
        raise changed(path)

    # Directories

    def get_children(self, path: str) -> list[str]:
        return list(self._call("get_children", path))

    def create_dir(self, path: str) -> None:
        self._call("create_dir", path)

    def delete_dir(self, path: str) -> None:
        self._call("delete_dir", path)

    def recursively_create_dir(self, path: str) -> None:
        if "recursively_create_dir" in self._table:
            self._call("recursively_create_dir", path)
            return
        missing: list[str] = []
        while not self.has(path) and path not in missing:
            missing.append(path)
            path = parent(path)
        if path not in missing:
            self.is_directory(path)
        for folder in reversed(missing):
            try:
                self.create_dir(folder)
            except errors.AlreadyExistsError:  # Another process was quicker.
                self.is_directory(folder)

    def delete_recursively(self, path: str) -> tuple[int, int]:
        """Gives (0, 0). An error has `undeleted`, the numbers of files and of directories that are left."""
        try:
            if "delete_recursively" in self._table:
                self._call("delete_recursively", path)
                return 0, 0
            self.path_exists(path)
        except OpError as error:
            raise with_undeleted(error, *getattr(error, "undeleted", (0, 1))) from None
        files, folders = self._tree(path)
        failed_files = list(filter(None, _errors_of(self.delete_file, files)))
        failed_folders = list(filter(None, _errors_of(self.delete_dir, reversed(folders))))
        if failed := failed_files + failed_folders:
            raise with_undeleted(failed[0], len(failed_files), len(failed_folders))
        return 0, 0

    def _tree(self, top: str) -> tuple[list[str], list[str]]:
        """Its files, and its directories from the top down."""
        files, folders, waiting = [], [], [top]
        while waiting:
            if self.has_directory(path := waiting.pop()):
                folders.append(path)
                waiting += [urls.join(path, name) for name in self.get_children(path)]
            else:
                files.append(path)
        return files, folders

    def rename_dir(self, source: str, target: str) -> None:
        self._require_same_scheme(source, target)
        self.is_directory(source)
        old, new = self.translate_name(source), self.translate_name(target)
        if new.startswith(f"{old.rstrip('/')}/"):
            raise InvalidArgumentError(f"cannot move {source} into itself")
        if "rename_dir" in self._table:
            self._call("rename_dir", source, new)
        elif old != new:
            if self.has(target) and self.get_children(target):
                raise FailedPreconditionError(f"cannot replace {target}, which is not empty")
            self.recursively_create_dir(target)
            for name in self.get_children(source):
                move = self.rename_dir if self.has_directory(urls.join(source, name)) else self.rename_file
                move(urls.join(source, name), urls.join(target, name))
            self.delete_dir(source)

    def get_matching_paths(self, pattern: str) -> list[str]:
        if "get_matching_paths" in self._table:
            return list(self._call("get_matching_paths", pattern))
        scheme, separator, rest = pattern.partition("://") if urls.scheme_of(pattern) else ("", "", pattern)
        names = rest.split("/")
        fixed = next((at for at, name in enumerate(names) if patterns.has_wildcards(name)), None)
        if fixed is None:
            return [pattern] if pattern and self.has(pattern) else []
        found = [scheme + separator + "".join(f"{name}/" for name in names[:fixed]) or "./"]
        for name in filter(None, names[fixed:]):
            found = [path for folder in found for path in self._matches_in(folder, name)]
        return found

    def _matches_in(self, folder: str, pattern: str) -> list[str]:
        if not patterns.has_wildcards(pattern):
            return [path] if self.has(path := posixpath.join(folder, pattern)) else []
        skipped = [NotFoundError, FailedPreconditionError]
        if not urls.is_remote(folder):  # As a shell does. From a bucket, a refusal is news.
            skipped.append(errors.PermissionDeniedError)
        with suppress(*skipped):
            names = sorted({name.rstrip("/") for name in self.get_children(folder)})
            matches = filter(patterns.compile_pattern(pattern).fullmatch, names)
            return [posixpath.join(folder, name) for name in matches]
        return []

    # Settings

    def flush_caches(self) -> None:
        if "flush_caches" in self._table:
            self._call_bare("flush_caches")

    def configure(self, **settings: Any) -> None:
        self._call_bare("configure", **settings)

    def get_options(self) -> dict[str, list[Any]]:
        return dict(self._call_bare("get_options")) if "get_options" in self._table else {}

    def get_option(self, name: str) -> list[Any]:
        if name not in (options := self.get_options()):
            raise NotFoundError(
                f"the scheme {self.scheme!r} has no option {name!r}", fix=f"it has {errors.listing(options)}"
            )
        return list(options[name])

    def set_option(self, name: str, values: Sequence[int] | Sequence[float] | Sequence[bytes]) -> None:
        kinds = set(map(type, values)) if isinstance(values, list | tuple) else set()
        if kinds not in ({int}, {float}, {bytes}):
            raise InvalidArgumentError(f"the option {name!r} needs a list of ints, of floats or of bytes")
        if "set_option" in self._table:
            self.get_option(name)
        self._call_bare("set_option", name, list(values))


def _passes(check: Callable[[str], None], path: str) -> bool:
    with suppress(NotFoundError, FailedPreconditionError):
        check(path)
        return True
    return False


def _errors_of(action: Callable[[str], None], paths: Iterable[str]) -> list[OpError | None]:
    """None for each path on which it succeeds."""
    outcomes: list[OpError | None] = []
    for path in paths:
        try:
            action(path)
            outcomes.append(None)
        except OpError as error:
            outcomes.append(error)
    return outcomes
