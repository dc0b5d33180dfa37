"""`tr.summary.experimental`."""

from tailrace.api.summary.recording import summary_scope as summary_scope
from tailrace.api.summary.recording import write_raw_pb as write_raw_pb
from tailrace.api.summary.writers import get_step as get_step
from tailrace.api.summary.writers import set_step as set_step
