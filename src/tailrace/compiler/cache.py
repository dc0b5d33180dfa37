"""Finished programs on disk, one file each, so that a later process skips the compiler.

A key covers the graph, the shapes, the compile options and tailrace's source, but not the weights' values,
which are arguments, nor any path or time. A file's suffix is its target. So a folder can be shipped.

The files hold code that will run, so they are used only if they belong to the user or to root, and nobody
else can write to them. Any other file, and any failure to read or write, is a miss.
"""

import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from tailrace.compiler import backend_for
from tailrace.compiler.backend import CompileOptions
from tailrace.compiler.ir.program import ProgramArgument
from tailrace.formats.files import failing_to
from tailrace.graph.nodes import Function

MAX_BYTES = 256 << 20
_DIGEST_BYTES = 32


def folder() -> Path:
    if chosen := os.environ.get("TAILRACE_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tailrace")


@cache
def _installation() -> str:
    """A digest of the code that decides what a program is, wherever and whenever that was installed."""
    root = os.path.dirname(os.path.dirname(__file__))
    llvmlite = getattr(find_spec("llvmlite") and import_module("llvmlite"), "__version__", None)
    digest = hashlib.sha256(repr(llvmlite).encode())
    if not os.path.isfile(os.path.join(root, "__init__.py")):  # With no source, an upgrade would not show.
        digest.update(os.urandom(_DIGEST_BYTES))
    for layer in ("core", "formats", "ops", "graph", "compiler", "runtime/jit"):
        for directory, folders, names in os.walk(os.path.join(root, layer)):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(os.path.join(directory, name), "rb", buffering=0) as file:
                    digest.update(file.read() + b"\0")
    return digest.hexdigest()


def fingerprint(function: Function) -> str:
    """A digest of everything in a function that compilation depends on."""
    digest = hashlib.sha256(repr([x.dtype for x in function.params]).encode())
    numbers = {x.node: k for k, x in enumerate(function.params)}
    for node in function.nodes:
        attrs = [(name, _describe(value)) for name, value in node.attrs.items() if name[0] != "_"]
        inputs = [(numbers[x.node], x.slot) for x in node.inputs]
        digest.update(repr((node.name, node.op_name, inputs, attrs, node.op.code_key(node.attrs))).encode())
        numbers[node] = len(numbers)
    digest.update(repr([(numbers[x.node], x.slot) for x in function.results]).encode())
    return digest.hexdigest()


def _describe(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_describe(item) for item in value]
    if isinstance(value, np.ndarray):
        data = repr(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
        return value.shape, hashlib.sha256(data).hexdigest()
    return fingerprint(value) if isinstance(value, Function) else value


def key(function_fingerprint: str, arguments: Sequence[ProgramArgument], options: CompileOptions) -> str:
    """It leaves out the number of threads, with which a program's key ends: see `for_threads`."""
    described = [(a.static.key(), a.is_weight, a.same_as, a.half) for a in arguments]
    return key_of(function_fingerprint, described, options.precision)


def for_threads(key: str, options: CompileOptions) -> str:
    return f"{key}{options.threads:04x}"


def key_of(*parts: object) -> str:
    """For whatever this installation makes of the parts, which are told apart by their `repr`."""
    return hashlib.sha256(repr((_installation(), *parts)).encode()).hexdigest()[:40]


def _seal(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


def read(key: str, options: CompileOptions) -> bytes | None:
    """What was written under the key for the options' target."""
    backend = backend_for(options.target)
    # Finding the host's instruction set loads LLVM, which a miss can do without.
    if not any(os.path.isfile(folder() / f"{key}.{name}") for name in backend.targets):
        return None
    path = folder() / f"{key}.{backend.target(options)}"
    with suppress(OSError), open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if status.st_uid not in (os.geteuid(), 0) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            return None
        seal, data = file.read(_DIGEST_BYTES), file.read(min(status.st_size, MAX_BYTES))
        if seal == _seal(path.name, data):
            with suppress(OSError):
                os.utime(path)  # Eviction goes by last use.
            return data
    return None


def write(key: str, target: str, data: bytes) -> None:
    path = folder() / f"{key}.{target}"
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(prefix=key, suffix=".partial", dir=path.parent)
        with open(descriptor, "wb") as file:
            file.write(_seal(path.name, data) + data)
            os.chmod(partial, 0o644)  # The folder decides who may read it, and a copy keeps this.
        os.replace(partial, path)
        _evict(path.parent, backend_for(target).targets)


def require_writable() -> None:
    """For whoever compiles only to fill the cache."""
    with failing_to("write", folder()):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder()).close()


def keys_from(prefix: str) -> list[str]:
    """Those that start so, the last used first."""
    with suppress(OSError):
        paths = [folder() / name for name in os.listdir(folder()) if name.startswith(prefix)]
        return list(dict.fromkeys(path.stem for path in sorted(paths, key=os.path.getmtime, reverse=True)))
    return []


def _evict(directory: Path, targets: Iterable[str]) -> None:
    """Only files with our suffixes go, in case the folder holds something else too."""
    name = re.compile(rf"[0-9a-f]{{40}}.*\.({'|'.join(map(re.escape, [*targets, 'partial']))})")
    ours = [(path.stat(), path) for path in directory.iterdir() if name.fullmatch(path.name)]
    total = 0
    for status, path in sorted(ours, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink()
