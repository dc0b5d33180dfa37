"""`tr.compat.v1.python_io`."""
# ruff: noqa: F401  (What it imports, it offers.)

from tailrace.api.io.records import (
    TFRecordCompressionType,
    TFRecordOptions,
    TFRecordWriter,
    tf_record_iterator,
)
