"""What a filesystem plugin provides: up to four tables for each scheme, each written as a class.

A table's entries are the methods that it has of those named here; docs/storage.md gives their
signatures. They report failure by raising an OpError or an OSError.
"""

import errno
import inspect
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from tailrace.core import errors

ABI = API = 0

_ENTRIES = {
    "filesystem": """init cleanup translate_name open_reader open_writer open_appender map_file create_dir
        recursively_create_dir delete_file delete_dir delete_recursively rename_file rename_dir copy_file
        path_exists paths_exist stat is_directory get_file_size get_children get_matching_paths flush_caches
        get_options set_option configure stat_file read_version put_file""",
    "reader": "cleanup read",
    "writer": "cleanup append tell flush sync close",
    "region": "cleanup data length",
}
_REQUIRED = {"filesystem": "init cleanup", "region": "cleanup data length"}
_OPENS = {"open_reader": "reader", "open_writer": "writer", "open_appender": "writer", "map_file": "region"}

_ERRORS_BY_NUMBER: dict[int | None, type[errors.OpError]] = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE), errors.ResourceExhaustedError),
    **dict.fromkeys((errno.ENOTEMPTY, errno.EBUSY, errno.ETXTBSY), errors.FailedPreconditionError),
    **dict.fromkeys((errno.EINVAL, errno.ENAMETOOLONG, errno.ESPIPE), errors.InvalidArgumentError),
    **dict.fromkeys((errno.EXDEV, errno.ENOTSUP), errors.UnimplementedError),
    errno.EROFS: errors.PermissionDeniedError,
}
_ERRORS_BY_CLASS: dict[type[OSError], tuple[type[errors.OpError], int]] = {
    FileNotFoundError: (errors.NotFoundError, errno.ENOENT),
    FileExistsError: (errors.AlreadyExistsError, errno.EEXIST),
    PermissionError: (errors.PermissionDeniedError, errno.EACCES),
    IsADirectoryError: (errors.FailedPreconditionError, errno.EISDIR),
    NotADirectoryError: (errors.FailedPreconditionError, errno.ENOTDIR),
    TimeoutError: (errors.DeadlineExceededError, errno.ETIMEDOUT),
    ConnectionError: (errors.UnavailableError, errno.ECONNABORTED),
}


class Stat(NamedTuple):
    length: int
    mtime_nsec: int = 0
    is_directory: bool = False
    version: str = ""  # Changes whenever the contents do.
    checksum: tuple[str, bytes] | None = None  # "crc32c" or "md5", and that digest of the contents.


class _Table:
    abi: ClassVar[int] = ABI
    api: ClassVar[int] = API

    def cleanup(self) -> None:
        """Release whatever this holds. It is the last call."""


class FileSystem(_Table):
    marks_directories: ClassVar[bool] = False  # Whether `get_children` ends their names in a slash.

    def init(self) -> None:
        """Called once, at registration."""


class Reader(_Table):
    """Has `read(offset, size)`, which threads may call at once, and which gives less only at the end."""


class Writer(_Table):
    """Has `append(data)`, and perhaps `tell`, `flush`, `sync` and `close`."""


class Region(_Table):
    """Has `data()` and `length()`."""


@dataclass(frozen=True)
class Scheme:
    """A filesystem object, and the classes of the files that it opens."""

    name: str
    filesystem: object
    reader: type | None = None
    writer: type | None = None
    region: type | None = None


class CheckedTable:
    """A checked copy of a class's entries, which later edits to the class do not reach."""

    def __init__(self, scheme: str, kind: str, source: object) -> None:
        self._what = what = f"the {kind} of the scheme {scheme!r}"
        if (abi := getattr(source, "abi", ABI)) != ABI:
            raise errors.FailedPreconditionError(
                f"{what} has ABI {abi}, but tailrace has {ABI}", fix="get the plugin for this version"
            )
        if (api := getattr(source, "api", API)) != API:
            warnings.warn(f"{what} has API {api}, but tailrace has {API}; some calls may fail", stacklevel=2)
        self._entries = {
            name: inspect.getattr_static(source, name)
            for name in _ENTRIES[kind].split()
            if callable(getattr(source, name, None))
        }
        if missing := [name for name in _REQUIRED.get(kind, "cleanup").split() if name not in self]:
            raise errors.FailedPreconditionError(
                f"{what} lacks {errors.listing(missing)}", fix="derive it from its class in tailrace.storage"
            )
        self._bound = set() if isinstance(source, type) else set(getattr(source, "__dict__", ()))

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def call(self, target: object, name: str, place: str, /, *arguments: Any, **keywords: Any) -> Any:
        """`place` is the path to name in an error."""
        if name not in self._entries:
            raise errors.UnimplementedError(f"{self._what} has no {name}").at(place)
        entry = self._entries[name]
        if name not in self._bound and hasattr(entry, "__get__"):
            entry = entry.__get__(target, type(target))
        return translating(name, place, lambda: entry(*arguments, **keywords))


def tables_of(scheme: Scheme) -> dict[str, CheckedTable]:
    if scheme.filesystem is None or isinstance(scheme.filesystem, type):
        raise errors.FailedPreconditionError(
            f"the scheme {scheme.name!r} has no filesystem", fix="give an instance of a storage.FileSystem"
        )
    sources = {kind: getattr(scheme, kind) for kind in _ENTRIES}
    tables = {
        kind: CheckedTable(scheme.name, kind, source)
        for kind, source in sources.items()
        if source is not None
    }
    for opener, kind in _OPENS.items():
        if opener in tables["filesystem"] and kind not in tables:
            raise errors.FailedPreconditionError(
                f"the scheme {scheme.name!r} has {opener} but no {kind}", fix=f"give its class as {kind}="
            )
    return tables


def translating(operation: str, place: str, action: Callable[[], Any]) -> Any:
    """Turn an OSError into an OpError, without its text or its chain, which may hold a whole URL."""
    try:
        return action()
    except MemoryError:
        kind, reason = _ERRORS_BY_NUMBER[errno.ENOSPC], "there is not enough memory"
    except OSError as error:
        known = (found for cls, found in _ERRORS_BY_CLASS.items() if isinstance(error, cls))
        kind, number = next(known, (_ERRORS_BY_NUMBER.get(error.errno, errors.UnknownError), 0))
        number = error.errno or number
        reason = os.strerror(number) if number else type(error).__name__
    raise kind(f"{operation} failed on {place}: {reason}")


def changed(path: object) -> errors.AbortedError:
    return errors.AbortedError(
        f"{path} was replaced or removed while it was being read", fix="open or load it again"
    )


def with_undeleted(error: errors.OpError, files: int, directories: int) -> errors.OpError:
    """How `delete_recursively` tells what it left: `error.undeleted`."""
    vars(error)["undeleted"] = (files, directories)
    return error
