"""`tr.compat`. It is a real package, so that `import tailrace.compat.v1 as tf` works."""

from typing import TYPE_CHECKING

import tailrace as v2
from tailrace.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from tailrace.compat import v1 as v1
else:
    __getattr__, __dir__ = lazy_names(globals(), __file__)

__all__ = ["as_bytes", "as_str", "as_text", "v2"]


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
