"""`tr.dtypes`: the element types, and conversions between them."""

from types import SimpleNamespace
from typing import Any

from tailrace.api.math.clipping import saturate_cast
from tailrace.api.math.elementwise import cast, complex
from tailrace.core import dtypes
from tailrace.core.dtypes import DType, as_dtype

__all__ = ["QUANTIZED_DTYPES", "DType", "as_dtype", "cast", "complex", "experimental", "saturate_cast"]

QUANTIZED_DTYPES = frozenset(dtype for dtype in dtypes.ALL if dtype.is_quantized)
experimental = SimpleNamespace(float8_e4m3fn=dtypes.float8_e4m3fn, float8_e5m2=dtypes.float8_e5m2)


def __getattr__(name: str) -> Any:
    return dtypes.BY_NAME.get(name) or getattr(dtypes, name)


def __dir__() -> list[str]:
    return [*__all__, *dtypes.BY_NAME]
