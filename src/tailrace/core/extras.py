"""Libraries that only some ops or kinds of storage need, imported when first needed."""

import importlib
from typing import Any

from tailrace.core.errors import FailedPreconditionError

# The extra of pyproject.toml that installs each top-level module, and the package in it.
_EXTRAS = {
    "PIL": ("images", "pillow"),
    "aiohttp": ("http", "aiohttp"),
    "cffi": ("c", "cffi"),
    "gcsfs": ("gcs", "gcsfs"),
    "grpc": ("cluster", "grpcio"),
    "mpi4py": ("mpi", "mpi4py"),
    "ray": ("ray", "ray"),
    "s3fs": ("s3", "s3fs"),
    "scipy": ("scipy", "scipy"),
}


def require(module: str, user: str = "this op") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        extra, package = _EXTRAS[module.partition(".")[0]]
        raise FailedPreconditionError(
            f"{user} needs {package}, which cannot be imported ({error})",
            fix=f"install tailrace with its [{extra}] extra, or run: pip install {package}",
        ) from None
