"""`tr.compat.v1.io`."""
# ruff: noqa: F401  (What it imports, it offers.)

from tailrace.api.io.records import TFRecordCompressionType, tf_record_iterator
from tailrace.compat import fallback as _fallback

__getattr__, __dir__ = _fallback.names(globals())
