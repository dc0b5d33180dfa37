"""Choose the reader for a file, by the option, by its first bytes or by its name."""

import io
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import IO, Any

from tailrace.core.errors import InvalidArgumentError
from tailrace.formats import files, tfrecords
from tailrace.scoring.readers.contents import Contents
from tailrace.scoring.readers.inputs import Input
from tailrace.scoring.readers.options import ReadOptions
from tailrace.scoring.readers.source import Source
from tailrace.scoring.readers.text import Text

_SIGNATURES = {
    "npy": rb"\x93NUMPY",
    "parquet": rb"PAR1[\0-\x1f]",
    "npz": rb"(?s)PK\x03\x04.{26}[^\0]{0,255}?\.npy",
}
_AS_CSV, _UNPACK = "save the sheet as CSV, in UTF-8", "unpack it first; only gzip is read as it is"
_UNREADABLE = {
    rb"(?s)PK\x03\x04.*?(\[Content_Types\]|xl/|opendocument)|\xd0\xcf\x11\xe0": (
        "a spreadsheet's own file",
        _AS_CSV,
    ),
    rb"PK\x03\x04": ("a ZIP archive", _UNPACK),
    rb"(?s).{257}ustar": ("a tar archive", _UNPACK),
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": ("compressed with bzip2, xz or zstd", _UNPACK),
    rb"ARROW1\0|Obj\x01|ORC\n|\x89HDF|\x80[\x02-\x05]": (
        "in a format that cannot be read",
        "save it as Parquet or CSV",
    ),
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a": ("an image", "pass --input-format images"),
    rb"(?i)\s*<(!doctype html|html)": ("a web page", "download the data itself"),
}
_JSON_START = re.compile(rb'\s*(\{\s*["}]|\{\s*$|\[\s*([-\d"\[\]{]|$|true|false|NaN|Infinity))')


def open_source(entry: Input, options: ReadOptions, expected: Sequence[str] = ()) -> Source:
    """The expected names of columns tell a CSV file's header from any titles above it."""
    if entry.format == "images":
        from tailrace.scoring.readers.images import ImageSource

        source: Source = ImageSource(entry, options)
    else:
        contents = Contents(entry)
        try:
            source = _open(contents, options, expected)
        except BaseException:
            contents.close()
            raise
    source.notes = (*entry.notes, *source.notes)
    if entry.partition and source.columns:
        from tailrace.scoring.readers.partitions import PartitionedSource

        return PartitionedSource(source, entry.partition)
    return source


def _binary_format(contents: Contents) -> str | None:
    """These say what they are, whatever their names."""
    if tfrecords.starts_with_record(start := contents.start):
        return "tfrecord"
    for format, signature in _SIGNATURES.items():
        if re.match(signature, start):
            return format
    for signature, (what, fix) in _UNREADABLE.items():
        if re.match(signature, start) and contents.entry.format != "npz":
            raise InvalidArgumentError(f"the file is {what}", fix=fix).at(contents.entry.name)
    return None


def _open(contents: Contents, options: ReadOptions, expected: Sequence[str]) -> Source:
    """Each reader is imported only when it is needed."""
    name = contents.entry.name
    format = _binary_format(contents) or contents.entry.format
    if not contents.start and format in ("tfrecord", "text"):
        format = None  # It is then an empty table, which has no columns.
    match format:
        case "tfrecord":
            from tailrace.scoring.readers.records import RecordSource

            return RecordSource(contents, options)
        case "npy" | "npz":
            from tailrace.scoring.readers.arrays import ArraySource

            return ArraySource(name, format, partial(_as_stream, contents, format == "npz"), options)
        case "parquet":
            from tailrace.scoring.readers.parquet import ParquetSource

            return ParquetSource(name, partial(_as_stream, contents, True))
    text = Text(contents, options)
    if text.head.startswith(b"```") and format != "text":
        error = InvalidArgumentError("the file starts with a Markdown code fence", fix="remove the ``` lines")
        raise error.at(name)
    if format == "jsonl" or (format is None and _JSON_START.match(text.head)):
        from tailrace.scoring.readers.json_lines import JsonSource

        return JsonSource(text)
    if format == "text" and (options.input_format or not _is_table(text, options, expected)):
        from tailrace.scoring.readers.text_lines import LineSource

        return LineSource(text)
    from tailrace.scoring.readers.csv_tables import CsvSource

    return CsvSource(text, "tsv" if format == "tsv" else "csv", options, expected)


def _is_table(text: Text, options: ReadOptions, expected: Sequence[str]) -> bool:
    """Spreadsheets save tables as .txt too."""
    from tailrace.scoring.readers.csv_header import starts_with_names

    is_said = options.delimiter or options.header_line or not options.has_header
    return bool(is_said) or starts_with_names(text.sample(1), expected, options)


class _Forwards(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


class _Seekable(io.RawIOBase):
    def __init__(self, file: files.File) -> None:
        self._file, self._at = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, self._file.size)[whence], 0)
        return self._at

    def readinto(self, buffer: Any) -> int:
        if size := max(min(len(buffer), self._file.size - self._at), 0):
            self._file.read_into(self._at, memoryview(buffer)[:size])
        self._at += size
        return size


def _as_stream(contents: Contents, must_seek: bool, stack: ExitStack) -> IO[bytes]:
    """A format whose index comes last is copied from a pipe to a temporary file."""
    stack.callback(contents.close)
    if (path := contents.entry.path) and not contents.entry.is_pipe and not contents.compression:
        contents.close()
        return stack.enter_context(io.BufferedReader(_Seekable(stack.enter_context(files.open_file(path)))))
    stream = stack.enter_context(io.BufferedReader(_Forwards(contents.pieces)))
    if not must_seek:
        return stream
    with files.failing_to("write a copy to", files.as_path(tempfile.gettempdir())):
        shutil.copyfileobj(stream, copy := stack.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
        copy.seek(0)
    return copy
