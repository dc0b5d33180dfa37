"""A profile's timeline in the Trace Event Format, which Perfetto and Chrome open."""

import json
from collections.abc import Sequence
from typing import BinaryIO

from tailrace.cli.display import printable
from tailrace.cli.layers import layer_of
from tailrace.runtime.jit.profile import Span

MOST_SPANS = 100_000
_MOST_BYTES = 32 << 20
_LONGEST_TEXT = 300


def write_trace(file: BinaryIO, spans: Sequence[Span], title: str) -> None:
    """The spans are in order of their starts. Those for which there is no room are left out."""
    names = {"process_name": title, "thread_name": "calls"}
    events = [
        {"ph": "M", "name": what, "pid": 1, "tid": 1, "args": {"name": _text(name)}}
        for what, name in names.items()
    ]
    written = file.write(
        b'{"displayTimeUnit": "ns", "traceEvents": [\n' + ",\n".join(map(json.dumps, events)).encode()
    )
    for span in spans:
        event = {
            "ph": "X",
            "name": _text(f"{layer_of(span.node)}: {span.what}" if span.node else span.what),
            "cat": span.tier,
            "pid": 1,
            "tid": 1,
            "ts": (span.start - spans[0].start) / 1000,
            "dur": (span.end - span.start) / 1000,
            "args": {
                key: _text(text) for key, text in (("node", span.node), ("reason", span.reason)) if text
            },
        }
        written += file.write(b",\n" + json.dumps(event).encode())
        if written > _MOST_BYTES:
            break
    file.write(b"\n]}\n")


def _text(content: str) -> str:
    return printable(content[:_LONGEST_TEXT])
