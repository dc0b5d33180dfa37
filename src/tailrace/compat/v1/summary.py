"""`tr.compat.v1.summary`."""
# ruff: noqa: F401  (What it imports, it offers.)

from tailrace.api.summary.v1 import (
    FileWriter,
    FileWriterCache,
    all_v2_summary_ops,
    audio,
    histogram,
    image,
    initialize,
    merge,
    merge_all,
    scalar,
    tensor_summary,
    text,
)
from tailrace.core.protos.events import Event, SessionLog, Summary, SummaryDescription, TaggedRunMetadata
