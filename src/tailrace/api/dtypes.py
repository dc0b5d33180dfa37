"""`tr.dtypes`: the element types, and conversions between them."""

from typing import Any

from tailrace.api.math.clipping import saturate_cast
from tailrace.api.math.elementwise import cast, complex
from tailrace.core import dtypes
from tailrace.core.dtypes import DType, as_dtype

__all__ = ["DType", "as_dtype", "cast", "complex", "saturate_cast"]


def __getattr__(name: str) -> Any:
    return dtypes.BY_NAME.get(name) or getattr(dtypes, name)


def __dir__() -> list[str]:
    return [*__all__, *dtypes.BY_NAME]
