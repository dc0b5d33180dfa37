"""`tr.compat.v1.ragged`."""
# ruff: noqa: F401  (What it imports, it offers.)

from tailrace.api.v1.session_values import RaggedTensorValue
from tailrace.compat import fallback as _fallback
from tailrace.compat.placeholders import ragged_constant_value as constant_value
from tailrace.compat.placeholders import ragged_placeholder as placeholder

__getattr__, __dir__ = _fallback.names(globals())
