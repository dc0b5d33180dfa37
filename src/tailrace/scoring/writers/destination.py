"""Where the rows go, and in which format. A file is replaced only once the new one is whole."""

import gzip
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import BinaryIO, cast

from tailrace.core import errors
from tailrace.core.paths.urls import Url
from tailrace.formats import files
from tailrace.scoring.writers.writer import Writer

FORMATS = ("csv", "tsv", "jsonl", "parquet", "npy", "npz", "tfrecord")
_ALIASES = {"ndjson": "jsonl", "pq": "parquet", "tab": "tsv", "tfrecords": "tfrecord", "tfrec": "tfrecord"}
_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/\d+")
_GZIP_LEVEL = 3  # Higher levels take several times as long on digits, and save a few per cent.


class Destination:
    """Making one checks all that can be checked before the work."""

    def __init__(self, name: str, format: str | None = None) -> None:
        self.name = "standard output" if name == "-" else errors.redact(name)
        self._path = path = None if name == "-" else files.as_path(os.path.expanduser(name))
        # Whether it is written in place, as a pipe must be.
        self.is_stream = path is None or (isinstance(path, Path) and _is_stream(path))
        self.format, self._is_gzip = self._format(format, "" if path is None else path.name.lower())
        if path is not None:
            self._require_writable(path)

    def _format(self, given: str | None, file_name: str) -> tuple[str, bool]:
        spelt = file_name if given is None else f".{given.lower()}"
        _, dot, ending = spelt.removesuffix(".gz").rpartition(".")
        found = "csv" if self.is_stream and not dot else _ALIASES.get(ending, ending)
        if found not in FORMATS:
            raise errors.InvalidArgumentError(
                f"the format of {self.name!r} is unknown"
                if given is None
                else f"there is no format {given!r}",
                fix=f"end the output's name in one of {', '.join(FORMATS)}, or give that as --output-format",
            )
        return found, spelt.endswith(".gz") or file_name.endswith(".gz")

    def _require_writable(self, path: files.AnyPath) -> None:
        kind: type[errors.OpError] = errors.PermissionDeniedError
        if isinstance(path, Url):
            if not path.is_web:
                _try_writing_beside(path)
                return
            cause = "files on the web are read-only"
        elif files.is_folder(path):
            kind, cause = errors.FailedPreconditionError, "it is a folder"
        elif self.is_stream:
            return
        elif not files.is_folder(folder := files.follow_links(path).parent):
            kind, cause = errors.NotFoundError, f"there is no folder {str(folder)!r}"
        elif not (os.access(folder, os.W_OK) and files.is_replaceable(files.follow_links(path))):
            cause = "it or its folder is read-only"
        else:
            return
        raise kind(f"cannot write {self.name!r}: {cause}", fix="choose another --output")

    def refuse_among(self, inputs: Iterable[files.AnyPath | None]) -> None:
        """None stands for standard input."""
        if (own := _identity(self._path, sys.stdout)) is None:
            return
        for path in inputs:
            if own == _identity(path, sys.stdin):
                raise errors.InvalidArgumentError(
                    f"the output, {self.name!r}, is also an input",
                    fix="choose another --output, which no input's name, folder or pattern takes in",
                )

    def fill(self, write: Callable[[Writer, BinaryIO], None]) -> None:
        """If `write` raises, a file stays as it was."""

        def fill_stream(raw: BinaryIO) -> None:
            stream = raw
            try:
                with ExitStack() as stack:
                    if self._is_gzip:
                        stream = cast(BinaryIO, gzip.GzipFile("", "wb", _GZIP_LEVEL, stream, mtime=0))
                        stack.enter_context(stream)
                    writer = stack.enter_context(closing(self._writer(stream)))
                    write(writer, stream)
                    writer.finish()
                raw.flush()
            except BrokenPipeError:
                raise
            except OSError:
                if not self.is_stream:  # Or it would fail again as it closes, under the draft's name.
                    with suppress(OSError):
                        raw.close()
                with files.failing_to("write", cast(Path, self.name)):
                    raise

        if self._path is None:
            fill_stream(sys.stdout.buffer)
        elif self.is_stream:
            with files.failing_to("write", self._path):
                stream = open(self._path, "ab")  # noqa: SIM115
            try:
                fill_stream(stream)
            finally:
                with suppress(OSError):  # It has been flushed, or has failed already.
                    stream.close()
        else:
            files.replace(files.follow_links(self._path), fill_stream)

    def _writer(self, stream: BinaryIO) -> Writer:
        from tailrace.scoring.writers import arrays, parquet, records, text

        if self.format in ("csv", "tsv"):
            return text.CsvWriter(stream, b"," if self.format == "csv" else b"\t")
        if self.format in ("npy", "npz"):
            # The system's temporary folder may be in memory.
            is_file = isinstance(self._path, Path) and not self.is_stream
            folder = str(files.follow_links(self._path).parent) if self._path and is_file else None
            return (arrays.NpyWriter if self.format == "npy" else arrays.NpzWriter)(stream, folder)
        kinds: dict[str, Callable[[BinaryIO], Writer]] = {
            "jsonl": text.JsonLinesWriter,
            "parquet": parquet.ParquetWriter,
            "tfrecord": records.RecordWriter,
        }
        return kinds[self.format](stream)


def _try_writing_beside(url: Url) -> None:
    """A store tells of a missing bucket or permission only when it is written to."""
    trial = url.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        files.replace_bytes(trial, b"")
    except errors.OpError as error:
        raise error.at(f"a trial for the output {str(url)!r}") from None
    finally:
        files.discard(trial)


def _is_stream(path: Path) -> bool:
    """A descriptor's name may lead to a regular file, which the shell has opened and may be appending to."""
    return bool(_DESCRIPTOR.fullmatch(str(path))) or (files.exists(path) and not files.is_file(path))


def _identity(path: files.AnyPath | None, standard_stream: object) -> object:
    """None unless it is a regular file or a URL."""
    if isinstance(path, Url):
        return str(path)
    try:
        status = os.stat(cast(BinaryIO, standard_stream).fileno() if path is None else path)
    except (OSError, AttributeError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
