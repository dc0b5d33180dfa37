"""`tr.compat.v1.strings`."""

from typing import Any

import tailrace as tr
from tailrace.api.wrapping import check_choice
from tailrace.compat import fallback


def split(
    input: Any = None,
    sep: Any = None,
    maxsplit: int = -1,
    result_type: str = "SparseTensor",
    source: Any = None,
    name: str | None = None,
) -> Any:
    """One string counts as a vector of one."""
    check_choice("result_type", result_type, ("SparseTensor", "RaggedTensor"))
    texts = input if source is None else source
    if not isinstance(texts, tr.RaggedTensor) and (texts := tr.convert_to_tensor(texts)).ndim == 0:
        texts = texts[None]
    parts = tr.strings.split(texts, sep, maxsplit, name)
    return parts.to_sparse() if result_type == "SparseTensor" else parts


__getattr__, __dir__ = fallback.names(globals())
