"""`tr.summary`: values for TensorBoard, written by ops, and so also from inside a traced function.

with tr.summary.create_file_writer("logs").as_default():
    tr.summary.scalar("loss", loss, step=step)
"""

from tailrace.api.summary import experimental as experimental
from tailrace.api.summary.graphs import graph as graph
from tailrace.api.summary.graphs import trace_export as trace_export
from tailrace.api.summary.graphs import trace_off as trace_off
from tailrace.api.summary.graphs import trace_on as trace_on
from tailrace.api.summary.kinds import audio as audio
from tailrace.api.summary.kinds import histogram as histogram
from tailrace.api.summary.kinds import image as image
from tailrace.api.summary.kinds import scalar as scalar
from tailrace.api.summary.kinds import text as text
from tailrace.api.summary.recording import record_if as record_if
from tailrace.api.summary.recording import should_record_summaries as should_record_summaries
from tailrace.api.summary.recording import write as write
from tailrace.api.summary.writers import SummaryWriter as SummaryWriter
from tailrace.api.summary.writers import create_file_writer as create_file_writer
from tailrace.api.summary.writers import create_noop_writer as create_noop_writer
from tailrace.api.summary.writers import flush as flush
