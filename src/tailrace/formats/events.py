"""Write an event file, as TensorBoard reads it: a TFRecord file with "tfevents" in its name."""

import os
import socket
import time
from itertools import count

from tailrace.core.process.locks import new_lock
from tailrace.core.protos.events import Event
from tailrace.formats import files, tfrecords
from tailrace.formats.streams import OutputStream

_serial_numbers = count()


def new_file_name(suffix: str) -> str:
    """TensorBoard reads a folder's files in the order of their names."""
    origin = f"{socket.gethostname()}.{os.getpid()}.{next(_serial_numbers)}"
    return f"events.out.tfevents.{int(time.time()):010}.{origin}{suffix}"


class EventFile:
    """It is flushed by the write that leaves over `max_queue` events waiting, or that comes late enough."""

    def __init__(self, path: files.AnyPath, max_queue: int, flush_seconds: float) -> None:
        files.make_folder(path.parent)
        self._stream, self._lock = OutputStream(path), new_lock()
        self._max_queue, self._flush_seconds = max_queue, flush_seconds
        self._waiting, self._flushed_at = 0, time.monotonic()
        first = Event(wall_time=time.time(), file_version="brain.Event:2")
        first.source_metadata.writer = "tailrace"
        self.write(first)
        self.flush()

    def write(self, event: Event) -> None:
        data = tfrecords.framed(event.SerializeToString())
        with self._lock:
            self._stream.write(data)
            self._waiting += 1
            if self._waiting > self._max_queue or time.monotonic() - self._flushed_at > self._flush_seconds:
                self.flush()

    def flush(self) -> None:
        with self._lock:
            if self._waiting:
                self._stream.flush()
            self._waiting, self._flushed_at = 0, time.monotonic()

    def close(self) -> None:
        with self._lock:
            self._waiting = 0
            self._stream.close()
