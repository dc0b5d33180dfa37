"""Keep the first whole pass over a dataset, in memory or in a file, and give it again."""

import os
import weakref
from collections.abc import Sequence
from pathlib import Path

from tailrace.core.dtypes import DType
from tailrace.core.errors import DataLossError
from tailrace.core.resources import KernelContext
from tailrace.formats import files, tfrecords
from tailrace.formats.files import AnyPath
from tailrace.formats.streams import OutputStream
from tailrace.ops.data.cursors import Cursor, Element, State, detached
from tailrace.ops.data.datasets import NAMED, Dataset, dataset_op
from tailrace.ops.data.element_files import Recording, StoredElements, StoredOrRecorded, write_element
from tailrace.ops.data.sources import Elements

_CACHE = "input_dataset: variant, filename: string"
_ENDING = ".cache"
_HEADER = b"tailrace cache 1"  # A file's first record, with the version of its format.


@dataset_op(f"{_CACHE}, cache: resource", name="CacheDatasetV2", is_stateful=True, **NAMED)
@dataset_op(_CACHE, **NAMED)
class CacheDataset(Dataset):
    input_dataset: Dataset
    filename: bytes
    output_types: tuple[DType, ...]
    context: KernelContext

    def __post_init__(self) -> None:
        self.kept: tuple[Element, ...] | None = None
        self._path = None
        if self.filename:
            self._path = files.as_path(self.context.files.for_writing(self.filename + _ENDING.encode()))

    def _count(self) -> int:
        return self.input_dataset.cardinality

    def stored(self) -> Dataset | None:
        if self._path is None:
            return None if self.kept is None else Elements(self.kept)
        if not files.is_file(self._path):
            return None
        if next(tfrecords.records_in(self._path), None) != _HEADER:
            raise DataLossError(f"{self._path} is not a cache that this tailrace reads", fix="remove it")
        return StoredElements([self._path], "", self.output_types, len(tfrecords.framed(_HEADER)))

    def new_sink(self) -> "_ToMemory | _ToFile":
        return _ToMemory(self) if self._path is None else _ToFile(self._path, self.output_types)

    def open(self) -> Cursor:
        return _MemoryCache(self) if self._path is None else StoredOrRecorded(self)


class _ToMemory:
    survives_errors = True

    def __init__(self, dataset: CacheDataset) -> None:
        self._dataset = dataset
        self.seen: list[Element] = []

    def add(self, element: Element) -> None:
        self.seen.append(detached(element))
        if len(self.seen) == self._dataset.cardinality:  # Nobody need ask for the end.
            self.finish()

    def finish(self) -> None:
        self._dataset.kept = self._dataset.kept or tuple(self.seen)


class _MemoryCache(StoredOrRecorded):
    """What is in memory is saved with the position, as in TensorFlow."""

    def __init__(self, dataset: CacheDataset) -> None:
        super().__init__(dataset)
        self._dataset = dataset

    def save(self) -> State:
        sink = self.input.sink if isinstance(self.input, Recording) else None
        seen = sink.seen if isinstance(sink, _ToMemory) else None
        return [*super().save(), self._dataset.kept, seen]

    def restore(self, state: State) -> None:
        was_reading, _, kept, seen = self.opened(state)
        if kept is not None:
            self._dataset.kept = tuple(kept)
        if was_reading:
            self.input, self.is_reading = Elements(kept).open(), True
        super().restore(state)
        if seen is not None and isinstance(self.input, Recording):
            self.input.sink = sink = _ToMemory(self._dataset)
            sink.seen = seen


class _ToFile:
    """The file gets its name only when it is whole, so passes and processes may fill one cache at once."""

    survives_errors = False

    def __init__(self, path: AnyPath, types: Sequence[DType]) -> None:
        self._path, self._types = path, types
        self._draft = files.with_ending(path, f".{os.urandom(8).hex()}.tmp")
        self._stream: OutputStream | None = None

    def _opened(self) -> OutputStream:
        if self._stream is None:
            self._stream = OutputStream(self._draft)
            weakref.finalize(self, _abandon, self._stream, os.getpid())
            self._stream.write(tfrecords.framed(_HEADER))
        return self._stream

    def add(self, element: Element) -> None:
        write_element(self._opened(), element, self._types)

    def finish(self) -> None:
        self._opened().close()
        if isinstance(self._draft, Path) and isinstance(self._path, Path):
            files.rename(self._draft, self._path)
        else:
            files.duplicate(self._draft, self._path)


def _abandon(stream: OutputStream, owner: int) -> None:
    if os.getpid() == owner:
        stream.close()
        files.discard(stream.path)
