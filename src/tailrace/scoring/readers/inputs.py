"""From the names on a command line, which may be folders or patterns, to the files that they stand for."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote

from tailrace.core.errors import InvalidArgumentError, NotFoundError, listing
from tailrace.core.paths import urls
from tailrace.core.paths.urls import Url
from tailrace.formats import files
from tailrace.formats.files import AnyPath
from tailrace.scoring.readers.options import ReadOptions
from tailrace.storage import filesystem_for, patterns

STANDARD_INPUT = "-"

Partition: TypeAlias = tuple[tuple[str, str | None], ...]  # Columns, each with its one value or None.

_SUFFIXES = {
    "csv": "csv",
    "tsv": "tsv tab",
    "jsonl": "jsonl ndjson json",
    "text": "txt",
    "tfrecord": "tfrecord tfrecords tfrec tfr",
    "parquet": "parquet pq",
    "npy": "npy",
    "npz": "npz",
    # Those that cannot be decoded are here too, to be refused and not passed over.
    "images": "jpg jpeg jfif png gif bmp webp tif tiff heic heif avif jxl",
}
_FORMAT_OF = {suffix: format for format, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_SUFFIX = re.compile(r"\.([a-z]+)(?:[-.]\d+(?:-of-\d+)?|\.gz|\.gzip|\.zlib|\.zz)*$")
_COMPANIONS = re.compile(r"_.*|readme.*|licen[cs]e.*|thumbs\.db|desktop\.ini|.*\.crc", re.IGNORECASE)

_PARTITION_FOLDER, _NULL_PARTITION = (
    re.compile(r"(?:^|(?<=/))([^/=]+)=([^/]*)/"),
    "__HIVE_DEFAULT_PARTITION__",
)


class Input(NamedTuple):
    """A file, or some image files. It can be pickled."""

    name: str  # To show. It has no secrets.
    location: str | None  # An absolute path or a URL, or None for standard input.
    size: int | None = None
    format: str | None = None  # As far as the options or the name tell.
    is_pipe: bool = False
    images: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    partition: Partition = ()

    @property
    def path(self) -> AnyPath | None:
        """A new one each time, since a Url keeps the contents of a small file that was read through it."""
        return files.as_path(self.location) if self.location else None


def format_of(name: str) -> str | None:
    return _FORMAT_OF.get(match[1]) if (match := _SUFFIX.search(name.lower())) else None


def list_inputs(names: Sequence[str], options: ReadOptions) -> list[Input]:
    """In the order given. A folder or a pattern is sorted, and a run of images is one input."""
    if list(names).count(STANDARD_INPUT) > 1:
        raise InvalidArgumentError("standard input can be read only once")
    found = [entry for name in names for match in _matches(name) for entry in _inputs(match, options)]
    inputs: list[Input] = []
    for is_image, group in groupby(found, lambda entry: len(entry.images) == 1):
        entries = list(group)
        if is_image and len(entries) > 1:
            images = tuple(entry.images[0] for entry in entries)
            name = f"the {len(images)} from {entries[0].name} on"
            entries = [entries[0]._replace(name=name, images=images, size=None)]
        inputs += entries
    return inputs


def _partition(file: str) -> Partition:
    """Of the folders NAME=VALUE on the way to it."""
    found = _PARTITION_FOLDER.findall(file.replace(os.sep, "/"))
    return tuple((unquote(name), None if x == _NULL_PARTITION else unquote(x)) for name, x in found)


def _matches(name: str) -> list[str]:
    """A name that exists is no pattern, whatever brackets it has."""
    is_web = urls.scheme_of(name) in ("http", "https")
    if is_web or not patterns.has_wildcards(name) or files.exists(files.as_path(name)):
        return [name]
    matches = sorted(filesystem_for(name).get_matching_paths(name))
    if not name.startswith("./"):
        matches = [match.removeprefix("./") for match in matches]
    if not os.path.basename(name).startswith("."):
        matches = [match for match in matches if not os.path.basename(match).startswith(".")]
    if not os.path.basename(name).startswith("_"):
        matches = [x for x in matches if not os.path.basename(x).startswith("_") or format_of(x)]
    if not matches:
        raise NotFoundError(f"no file matches {name!r}")
    return matches


def _inputs(name: str, options: ReadOptions) -> list[Input]:
    if name == STANDARD_INPUT:
        if options.input_format == "images":
            raise InvalidArgumentError("images cannot come from standard input", fix="name their folder")
        return [Input("standard input", None, format=options.input_format, is_pipe=True)]
    path = files.as_path(name)
    if not files.is_file(path) and files.is_folder(path):
        return _folder(name, path, options)
    return [_file(name, path, options)]


def _shown(name: str, path: AnyPath) -> str:
    return str(path) if isinstance(path, Url) else name


def _file(name: str, path: AnyPath, options: ReadOptions) -> Input:
    format = options.input_format or format_of(path.name)
    if isinstance(path, Path):
        with files.failing_to("read", Path(name)):
            if not stat.S_ISREG(os.stat(path).st_mode):
                return Input(name, os.fspath(path), None, format, is_pipe=True)
    with files.open_file(path) as file:
        entry = Input(_shown(name, path), os.fspath(path), file.size, format)
    if format == "images":
        return entry._replace(images=(name,))
    is_web = isinstance(path, Url) and path.is_web
    return entry if is_web else entry._replace(partition=_partition(name))


def _files_below(folder: AnyPath, above: frozenset[AnyPath] = frozenset()) -> Iterator[str]:
    """Sorted, and without hidden ones. Links are followed, but not round in a circle."""
    if (real := files.follow_links(folder)) in above:
        return
    for name in sorted(name.rstrip("/") for name in files.all_names_in(folder)):
        if name.startswith(".") or name == "__MACOSX":
            continue
        if (
            format_of(name) != "images"
            and not files.is_file(folder / name)
            and files.is_folder(folder / name)
        ):
            yield from (f"{name}/{below}" for below in _files_below(folder / name, above | {real}))
        else:
            yield name


def _folder(name: str, folder: AnyPath, options: ReadOptions) -> list[Input]:
    by_format: dict[str | None, list[str]] = {}
    for relative in _files_below(folder):
        format = format_of(relative)
        if format == "images" or not any(map(_COMPANIONS.fullmatch, relative.split("/"))):
            by_format.setdefault(format, []).append(relative)
    shown = _shown(name, folder)
    format = _chosen_format(by_format, shown, options)
    chosen = [urls.join(name, relative) for relative in by_format.pop(format)]
    others = [relative for relatives in by_format.values() for relative in relatives]
    notes = (f"other kinds of file in {shown} are ignored: {listing(others, 3)}",) if others else ()
    if (options.input_format or format) == "images":
        return [Input(shown, os.fspath(folder), None, "images", images=tuple(chosen), notes=notes)]
    first, *rest = (_file(x, files.as_path(x), options) for x in chosen)
    return [first._replace(notes=notes), *rest]


def _chosen_format(by_format: dict[str | None, list[str]], folder: str, options: ReadOptions) -> str | None:
    """Images often lie beside a table of their labels, but two kinds of table leave a doubt."""
    if not by_format:
        raise NotFoundError(f"the folder {folder} has no files to read")
    commonest = max(by_format, key=lambda format: (len(by_format[format]), format == "images"))
    if options.input_format and options.input_format in by_format:
        return options.input_format
    known = sorted(filter(None, by_format))
    if len(by_format) == 1 or commonest == "images" or known == [commonest]:
        return commonest
    raise InvalidArgumentError(
        f"the folder {folder} has several kinds of file, such as {listing(x[0] for x in by_format.values())}",
        fix="choose one kind with --input-format, or with a pattern such as 'FOLDER/*.csv'",
    )
