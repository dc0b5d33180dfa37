"""`tr.compat.v1.random`."""
# ruff: noqa: F401  (What it imports, it offers.)

from tailrace.compat import fallback as _fallback
from tailrace.compat.retired_functions import get_seed, multinomial, stateless_multinomial

__getattr__, __dir__ = _fallback.names(globals())
