"""`tr.compat`. It is a real package, so that `import tailrace.compat.v1 as tf` works."""

import datetime
import numbers
import os
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import tailrace as v2  # noqa: F401
from tailrace.core.lazy_names import lazy_names
from tailrace.core.process.with_blocks import set_to, setting

if TYPE_CHECKING:
    from tailrace.compat import v1 as v1
    from tailrace.core.dimension import dimension_value as dimension_value
    from tailrace.core.shapes import dimension_at_index as dimension_at_index
else:
    __getattr__, __dir__ = lazy_names(globals(), __file__)

__all__ = [
    *(
        "as_bytes",
        "as_str",
        "as_str_any",
        "as_text",
        "bytes_or_text_types",
        "complex_types",
        "forward_compatible",
    ),
    *("forward_compatibility_horizon", "integral_types", "path_to_str", "real_types", "v2"),
]

bytes_or_text_types = (bytes, str)
integral_types, real_types, complex_types = (numbers.Integral,), (numbers.Real,), (numbers.Complex,)
_horizon = setting("horizon", datetime.date(2026, 1, 16))  # That of TensorFlow 2.22.


def as_bytes(bytes_or_text: bytes | bytearray | str, encoding: str = "utf-8") -> bytes:
    _check_text(bytes_or_text)
    return bytes_or_text.encode(encoding) if isinstance(bytes_or_text, str) else bytes(bytes_or_text)


def as_text(bytes_or_text: bytes | bytearray | str, encoding: str = "utf-8") -> str:
    _check_text(bytes_or_text)
    return bytes_or_text if isinstance(bytes_or_text, str) else bytes_or_text.decode(encoding)


as_str = as_text


def as_str_any(value: Any, encoding: str = "utf-8") -> str:
    return value.decode(encoding) if isinstance(value, bytes) else str(value)


def path_to_str(path: Any) -> Any:
    """Anything but a path object is given back."""
    return os.fsdecode(path) if isinstance(path, os.PathLike) else path


def forward_compatible(year: int, month: int, day: int) -> bool:
    """Whether a graph may use what TensorFlow gained on this date."""
    return _horizon.get() > datetime.date(year, month, day)


def forward_compatibility_horizon(year: int, month: int, day: int) -> AbstractContextManager[None]:
    return set_to(_horizon, lambda _: datetime.date(year, month, day))


def _check_text(value: object) -> None:
    if not isinstance(value, bytes | bytearray | str):
        raise TypeError(f"expected bytes or text, but got {value!r}")
