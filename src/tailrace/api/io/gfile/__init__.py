"""`tr.io.gfile`: files and directories, local or at a URL."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from tailrace.api.io.gfile.stream import AnyPath, GFile, as_text
from tailrace.core.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from tailrace.core.paths import urls
from tailrace.storage import Stat, filesystem_for, schemes

__all__ = [
    "GFile",
    "copy",
    "exists",
    "get_registered_schemes",
    "glob",
    "isdir",
    "join",
    "listdir",
    "makedirs",
    "mkdir",
    "remove",
    "rename",
    "rmtree",
    "stat",
    "walk",
]


def exists(path: AnyPath) -> bool:
    return filesystem_for(path := as_text(path)).has(path)


def isdir(path: AnyPath) -> bool:
    return filesystem_for(path := as_text(path)).has_directory(path)


def stat(path: AnyPath) -> Stat:
    """It has `length`, `mtime_nsec` and `is_directory`."""
    return filesystem_for(path := as_text(path)).stat(path)


def listdir(path: AnyPath) -> list[str]:
    """Bare names. In an object store, those of directories end in a slash."""
    if not isdir(path := as_text(path)):
        raise NotFoundError(f"there is no directory {path}")
    return filesystem_for(path).get_children(path)


def glob(pattern: AnyPath | Iterable[AnyPath]) -> list[str]:
    """`*` and `?` never match a slash."""
    patterns = [pattern] if isinstance(pattern, str | bytes | os.PathLike) else pattern
    return [path for x in map(as_text, patterns) for path in filesystem_for(x).get_matching_paths(x)]


def walk(
    top: AnyPath, topdown: bool = True, onerror: Callable[[NotFoundError], Any] | None = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each directory, with the names of its directories and of its files."""
    try:
        names = listdir(top := as_text(top))
    except NotFoundError as error:
        if onerror:
            onerror(error)
        return
    # An object store's listing says which is which, and saves a request for each.
    is_marked = filesystem_for(top).marks_directories
    folders: list[str] = []
    files: list[str] = []
    for name in names:
        is_folder = name.endswith("/") or (not is_marked and isdir(urls.join(top, name)))
        (folders if is_folder else files).append(name)
    if topdown:
        yield top, folders, files
    for name in folders:
        yield from walk(join(top, name), topdown, onerror)
    if not topdown:
        yield top, folders, files


def join(path: AnyPath, *paths: AnyPath) -> str:
    """A web URL's query string stays at its end."""
    first, rest = as_text(path), list(map(as_text, paths))
    if not (scheme := urls.scheme_of(first)):
        return os.path.join(first, *rest)
    base, mark, query = first.partition("?") if scheme in ("http", "https") else (first, "", "")
    return posixpath.join(base, *rest) + mark + query


def mkdir(path: AnyPath) -> None:
    """It may exist already."""
    if path := as_text(path):
        with suppress(AlreadyExistsError):
            filesystem_for(path).create_dir(path)


def makedirs(path: AnyPath) -> None:
    if path := as_text(path):  # Which is what `os.path.dirname` gives for a bare name.
        filesystem_for(path).recursively_create_dir(path)


def remove(path: AnyPath) -> None:
    filesystem_for(path := as_text(path)).delete_file(path)


def rmtree(path: AnyPath) -> None:
    """A symbolic link is removed, not followed."""
    try:
        filesystem_for(path := as_text(path)).delete_recursively(path)
    except FailedPreconditionError:
        if exists(path):
            raise
        raise NotFoundError(f"{as_text(path)} does not exist") from None


def copy(src: AnyPath, dst: AnyPath, overwrite: bool = False) -> None:
    """A file, between any two schemes. The target is replaced only once the copy is whole."""
    source, target = as_text(src), _free(dst, overwrite)
    try:
        filesystem_for(source).copy_file(source, target, filesystem_for(target))
    except FailedPreconditionError:
        if isdir(source) and not isdir(target):
            raise InvalidArgumentError(
                f"{source} is a directory", fix="copy the files that `walk` gives"
            ) from None
        raise


def rename(src: AnyPath, dst: AnyPath, overwrite: bool = False) -> None:
    """A file or a directory, within one scheme."""
    source, target = as_text(src), _free(dst, overwrite)
    mount = filesystem_for(source)
    (mount.rename_dir if mount.has_directory(source) else mount.rename_file)(source, target)


def _free(path: AnyPath, overwrite: bool) -> str:
    if not overwrite and exists(path):
        raise AlreadyExistsError(f"{as_text(path)} exists", fix="pass overwrite=True to replace it")
    return as_text(path)


def get_registered_schemes() -> list[str]:
    return schemes()
