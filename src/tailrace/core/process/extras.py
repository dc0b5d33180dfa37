"""Libraries that only some ops or kinds of storage need, imported when first needed."""

import importlib
import sys
import threading
from typing import Any

from tailrace.core.errors import FailedPreconditionError
from tailrace.core.process.locks import new_lock
from tailrace.core.process.signals import uninterrupted

# The extra of pyproject.toml that installs each top-level module, and the package in it.
_EXTRAS = {
    "PIL": ("images", "pillow"),
    "absl": ("keras", "absl-py"),
    "aiohttp": ("http", "aiohttp"),
    "cffi": ("c", "cffi"),
    "gcsfs": ("gcs", "gcsfs"),
    "grpc": ("cluster", "grpcio"),
    "mpi4py": ("mpi", "mpi4py"),
    "orjson": ("serve", "orjson"),
    "pybase64": ("serve", "pybase64"),
    "pyarrow": ("parquet", "pyarrow"),
    "ray": ("ray", "ray"),
    "s3fs": ("s3", "s3fs"),
    "scipy": ("scipy", "scipy"),
    "simdjson": ("serve", "pysimdjson"),
    "uvloop": ("serve", "uvloop"),
}

_late_import = new_lock()


def import_module(module: str) -> Any:
    """Ctrl-C waits for it, since a package whose import was cut short may never import again."""
    found = sys.modules.get(module)
    is_whole = found is not None and not getattr(getattr(found, "__spec__", None), "_initializing", False)
    return found if is_whole else _import_whole(module)


@uninterrupted
def _import_whole(module: str) -> Any:
    """Even once the main thread has returned, when the standard library's pools refuse to be imported."""
    if getattr(threading, "_SHUTTING_DOWN", False):
        with _late_import:
            register = vars(threading)["_register_atexit"]
            try:
                vars(threading)["_register_atexit"] = lambda *_: None  # Its moment has passed.
                for pool in ("thread", "process"):
                    importlib.import_module(f"concurrent.futures.{pool}")
            finally:
                vars(threading)["_register_atexit"] = register
    return importlib.import_module(module)


def require(module: str, user: str = "this op", extra: str | None = None) -> Any:
    """`extra` is the one to advise, where several install the module."""
    try:
        return import_module(module)
    except ImportError as error:
        usual, package = _EXTRAS[module.partition(".")[0]]
        raise FailedPreconditionError(
            f"{user} needs {package}, which cannot be imported ({error})",
            fix=f"install tailrace with its [{extra or usual}] extra, or run: pip install {package}",
        ) from None
