"""`tr.compat`. It is a real package, so that `import tailrace.compat.v1 as tf` works."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name not in ("v1", "v2"):
        raise AttributeError(f"module 'tailrace.compat' has no attribute {name!r}")
    return importlib.import_module("tailrace.compat.v1" if name == "v1" else "tailrace")


def as_bytes(bytes_or_text: bytes | bytearray | str, encoding: str = "utf-8") -> bytes:
    _check_text(bytes_or_text)
    return bytes_or_text.encode(encoding) if isinstance(bytes_or_text, str) else bytes(bytes_or_text)


def as_text(bytes_or_text: bytes | bytearray | str, encoding: str = "utf-8") -> str:
    _check_text(bytes_or_text)
    return bytes_or_text if isinstance(bytes_or_text, str) else bytes_or_text.decode(encoding)


as_str = as_text


def _check_text(value: object) -> None:
    if not isinstance(value, bytes | bytearray | str):
        raise TypeError(f"expected bytes or text, but got {value!r}")
