"""`tr.compat.v1.sparse`."""
# ruff: noqa: F401  (What it imports, it offers.)

from tailrace.compat import fallback as _fallback
from tailrace.compat.placeholders import sparse_placeholder as placeholder

__getattr__, __dir__ = _fallback.names(globals())
