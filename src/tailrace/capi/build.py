"""Build the library for this Python environment, with its headers and a pkg-config file.

It links one libpython and starts one environment, so it is built where it is used. Its folder in the
user's cache stays the same across rebuilds, since programs record it. What is there will be linked
and run, so the folder must be the user's alone, and a file that is not as it was built is built again.
"""

import fcntl
import hashlib
import json
import os
import shlex
import shutil
import site
import stat
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tailrace.capi import emit, table
from tailrace.capi.table import SONAME
from tailrace.compiler import cache
from tailrace.core.errors import FailedPreconditionError, PermissionDeniedError, UnimplementedError
from tailrace.core.process.extras import require

_LINKS = ("libtensorflow.so", "libtensorflow_framework.so")
_MANIFEST = "lib/tailrace-build.json"
_LONGEST_OUTPUT = 2000


@dataclass(frozen=True)
class Installation:
    prefix: Path

    @property
    def library(self) -> Path:
        return self.prefix / "lib" / _LINKS[0]

    @property
    def pkg_config_path(self) -> Path:
        return self.prefix / "lib" / "pkgconfig"

    @property
    def cflags(self) -> list[str]:
        return [f"-I{self.prefix / 'include'}"]

    @property
    def libs(self) -> list[str]:
        folder = self.library.parent
        rpath = (
            ["-Xlinker", "-rpath", "-Xlinker", str(folder)]
            if "," in str(folder)
            else [f"-Wl,-rpath,{folder}"]
        )
        return [f"-L{folder}", *rpath, "-ltensorflow"]


def install(prefix: str | os.PathLike[str] | None = None) -> Installation:
    """Build it in `prefix`, or else in the cache, unless it is there and up to date."""
    require("cffi", "the C library")
    folder = Path(os.path.abspath(prefix or _cached_prefix()))
    try:
        if not prefix:
            _make_private(folder)
        _make_folder(folder / "lib")
        lock = os.open(folder / "lib", os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_current(folder, key := _key(folder)):
                _build(Installation(folder), key)
        finally:
            os.close(lock)
    except OSError as error:
        raise FailedPreconditionError(
            f"cannot build the C library in {folder}: {error.strerror}",
            fix="name another folder with --install",
        ) from None
    return Installation(folder)


def check_toolchain() -> list[str]:
    """The compiler's command. Raises if the library cannot be built here."""
    if sys.platform != "linux":
        raise UnimplementedError("the C library is built only on Linux")
    require("cffi", "the C library")
    command = shlex.split(os.environ.get("CC", "")) or [
        next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")
    ]
    if not shutil.which(command[0]):
        raise FailedPreconditionError(
            f"there is no C compiler named {command[0]!r}", fix="install gcc or clang, or name one in CC"
        )
    for needed in (Path(sysconfig.get_path("include"), "Python.h"), _libpython()):
        if not needed.is_file():
            raise FailedPreconditionError(
                f"the C library needs Python's headers and shared library, but there is no {needed}",
                fix="install python3-dev, or use a Python that was built with --enable-shared",
            )
    return command


def _libpython() -> Path:
    """Some Pythons say that they are static, or have been moved, and yet have one."""
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so"
    folders = [Path(sysconfig.get_config_var("LIBDIR") or "/"), Path(sys.base_prefix, "lib")]
    paths = [folder / (name + suffix) for folder in folders for suffix in ("", ".1.0")]
    return next(filter(Path.is_file, paths), paths[0])


def _search_path() -> list[str]:
    """The library ignores PYTHONPATH when it runs, so it keeps what that was when it was built."""
    return [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _cached_prefix() -> Path:
    environment = repr((sys.prefix, sys.version_info[:2], _search_path()))
    return cache.folder() / "c" / _digest(environment.encode())[:16]


def _key(folder: Path) -> str:
    tools = sys.version, require("cffi").__version__, Path(__file__).read_text(), table.fingerprint()
    return _digest(repr((tools, folder, sys.prefix, _libpython(), _search_path())).encode())


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _make_private(folder: Path) -> None:
    """Whoever could write to a folder on the way could put another library in its place."""
    for path in reversed([folder, *folder.parents[:2]]):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    real = folder.resolve()
    for path in (real, *real.parents):
        status = path.stat()
        is_open = status.st_mode & stat.S_IWOTH and not status.st_mode & stat.S_ISVTX
        if is_open or (path in (real, real.parent) and not _is_private(status)):
            raise PermissionDeniedError(
                f"others can change {path}, so no library in it can be trusted",
                fix="set TAILRACE_CACHE_DIR to a folder of your own, or name one with --install",
            )


def _is_current(folder: Path, key: str) -> bool:
    def read(name: str) -> bytes:
        with open(folder / name, "rb") as file:
            return file.read() if _is_private(os.fstat(file.fileno())) else b""

    with suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads(read(_MANIFEST))
        return manifest["key"] == key and all(_digest(read(name)) == x for name, x in manifest["files"])
    return False


def _build(installation: Installation, key: str) -> None:
    folder, compiler = installation.prefix, check_toolchain()
    if installation.library.exists() and not (folder / _MANIFEST).exists() and folder != _cached_prefix():
        raise FailedPreconditionError(
            f"{installation.library} is not tailrace's", fix="remove it, or name another folder"
        )
    files = {f"include/{path}": text.encode() for path, text in emit.header_files().items()}
    with tempfile.TemporaryDirectory() as scratch:
        for name, data in files.items():
            _write(Path(scratch, name), data)
        files[f"lib/{SONAME}"] = library = _compile(compiler, Path(scratch))
    files["lib/pkgconfig/tensorflow.pc"] = os.fsencode(_pkg_config(installation))
    digests = {name: _digest(data) for name, data in files.items()}
    digests |= {f"lib/{name}": _digest(library) for name in _LINKS}
    # The manifest goes first: it marks the folder as ours, and vouches only for files that match it.
    _write(folder / _MANIFEST, json.dumps({"key": key, "files": list(digests.items())}).encode())
    for name, data in files.items():
        _write(folder / name, data)
    for name in _LINKS:
        (folder / "lib" / name).unlink(missing_ok=True)
        (folder / "lib" / name).symlink_to(SONAME)


def _compile(compiler: list[str], scratch: Path) -> bytes:
    source, output, libpython = scratch / "library.c", scratch / SONAME, _libpython()
    source.write_text(emit.library_source(sys.executable, _search_path(), bool(site.ENABLE_USER_SITE)))
    includes = [scratch / "include", *map(sysconfig.get_path, ("include", "platinclude"))]
    # An interpreter cannot be unloaded, hence nodelete.
    linking = ["-soname", SONAME, "-rpath", str(libpython.parent), "-z", "nodelete", "-Bsymbolic-functions"]
    command = [
        *compiler,
        *("-shared", "-fPIC", "-O1", "-w", "-pthread", "-fvisibility=hidden", "-D_CFFI_NO_LIMITED_API"),
        *(f"-I{path}" for path in includes),
        *(str(source), "-o", str(output), str(libpython), "-ldl", "-lm"),
        *(word for option in linking for word in ("-Xlinker", option)),
    ]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise FailedPreconditionError(
            f"{compiler[0]} could not build the C library:\n{result.stderr[:_LONGEST_OUTPUT]}",
            fix="name a working gcc or clang in CC",
        )
    return output.read_bytes()


def _pkg_config(installation: Installation) -> str:
    def words(flags: Iterable[str]) -> str:
        return " ".join("".join(f"\\{c}" if c in " \t\\'\"#" else c for c in flag) for flag in flags)

    return (
        "Name: TensorFlow\n"
        "Description: TensorFlow's C API, run by tailrace\n"
        f"Version: {emit.TENSORFLOW_VERSION}\n"
        f"Cflags: {words(installation.cflags)}\n"
        f"Libs: {words(installation.libs)}\n"
    )


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(mode=0o755, exist_ok=True)


def _write(path: Path, data: bytes) -> None:
    """Running programs keep the file that they have, and one that is right already keeps its date."""
    with suppress(OSError):
        if _is_private(path.stat()) and path.read_bytes() == data:
            return
    _make_folder(path.parent)
    descriptor, partial = tempfile.mkstemp(dir=path.parent)
    with open(descriptor, "wb") as file:
        file.write(data)
    os.chmod(partial, 0o644)
    os.replace(partial, path)
