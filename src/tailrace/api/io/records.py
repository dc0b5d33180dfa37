"""Write TFRecord files, and read one without a dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from tailrace.api.io.gfile.stream import as_text
from tailrace.core.errors import invalid
from tailrace.core.process.locks import new_lock
from tailrace.formats import files, tfrecords
from tailrace.formats.streams import Deflation, OutputStream


class TFRecordCompressionType:
    NONE, ZLIB, GZIP = range(3)


_COMPRESSIONS = {None: "", "": "", "ZLIB": "ZLIB", "GZIP": "GZIP", 0: "", 1: "ZLIB", 2: "GZIP"}


@dataclass
class TFRecordOptions:
    """`flush_mode` and the buffer sizes are hints, which change no record. The rest go to zlib."""

    compression_type: Any = None
    flush_mode: int | None = None
    input_buffer_size: int | None = None
    output_buffer_size: int | None = None
    window_bits: int | None = None
    compression_level: int | None = None
    compression_method: int | None = None
    mem_level: int | None = None
    compression_strategy: int | None = None

    def __post_init__(self) -> None:
        self.get_compression_type_string(self.compression_type)

    @classmethod
    def get_compression_type_string(cls, options: Any) -> str:
        """From options, a name or a TFRecordCompressionType: "GZIP", "ZLIB" or an empty string."""
        kind = options.compression_type if isinstance(options, TFRecordOptions) else options
        if not isinstance(kind, str | int | None) or kind not in _COMPRESSIONS:
            raise invalid(f"compression_type is {kind!r}, but must be 'GZIP', 'ZLIB' or ''")
        return _COMPRESSIONS[kind]

    def _deflation(self) -> Deflation:
        given = (
            *(self.compression_level, self.compression_method, self.window_bits),
            *(self.mem_level, self.compression_strategy),
        )
        return Deflation(*(usual if x is None else x for x, usual in zip(given, Deflation(), strict=True)))


def _as_bytes(record: Any) -> bytes:
    if not isinstance(record, bytes | bytearray | str):
        raise invalid(
            f"a record is bytes or text, not a {type(record).__name__}",
            "pass a message's SerializeToString(), or a string tensor's numpy()",
            also=TypeError,
        )
    return record.encode() if isinstance(record, str) else bytes(record)


class TFRecordWriter:
    """`options` is a TFRecordOptions, or its compression type. Threads may share a writer."""

    def __init__(self, path: Any, options: Any = None) -> None:
        options = options if isinstance(options, TFRecordOptions) else TFRecordOptions(options)
        compression = options.get_compression_type_string(options)
        self._stream = OutputStream(files.as_path(as_text(path)), compression, options._deflation())
        self._lock = new_lock()

    def write(self, record: bytes | str) -> None:
        data = tfrecords.framed(record if type(record) is bytes else _as_bytes(record))
        with self._lock:
            self._stream.write(data)

    def flush(self) -> None:
        with self._lock:
            self._stream.flush()

    def close(self) -> None:
        with self._lock:
            self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class tf_record_iterator(Iterator[bytes]):
    """The records of a file. After its end or an error, it tries again there, so it can follow a writer."""

    def __init__(self, path: Any, options: Any = None) -> None:
        self._path, self._offset = as_text(path), 0
        self._compression = TFRecordOptions.get_compression_type_string(options)
        self._records: Iterator[bytes] | None = None
        with files.open_file(files.as_path(self._path)):
            pass  # A missing file is reported now.

    def __next__(self) -> bytes:
        records, self._records = self._records, None
        records = records or tfrecords.records_in(files.as_path(self._path), self._compression, self._offset)
        record = next(records)
        self._records, self._offset = records, self._offset + len(record) + tfrecords.FRAME_BYTES
        return record
