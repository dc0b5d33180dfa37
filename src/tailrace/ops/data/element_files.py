"""The files of caches, snapshots and saved datasets, in which each component is one TFRecord."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Protocol

from tailrace.core.dtypes import DType
from tailrace.core.errors import CancelledError, DataLossError, OpError
from tailrace.formats import tfrecords
from tailrace.formats.files import AnyPath
from tailrace.formats.streams import OutputStream
from tailrace.ops.data.cursors import Cursor, Element, Following, State
from tailrace.ops.data.datasets import Dataset, check_types
from tailrace.ops.data.serialization import decode_component, encode_component


def write_element(stream: OutputStream, element: Element, types: Sequence[DType]) -> None:
    check_types(element, types, "the file")
    stream.write(b"".join(map(tfrecords.framed, map(encode_component, element, types))))


class StoredElements(Dataset):
    def __init__(
        self, paths: Sequence[AnyPath], compression: str, types: Sequence[DType], start: int = 0
    ) -> None:
        """`start` is the offset of the first element in the first file."""
        self.paths, self.compression, self.types, self.start = tuple(paths), compression, types, start

    def ingredients(self) -> Sequence[object]:
        return [*map(str, self.paths)]

    def open(self) -> Cursor:
        return _Stored(self)


class _Stored(Cursor):
    saved = ("file_number", "offset")

    def __init__(self, dataset: StoredElements) -> None:
        self._dataset, self.file_number, self.offset = dataset, 0, dataset.start
        self._records: Iterator[bytes] | None = None

    def next(self) -> Element | None:
        dataset = self._dataset
        while self.file_number < len(dataset.paths):
            path = dataset.paths[self.file_number]
            # It is kept only after a success, since an interrupted generator would seem to have ended.
            records, self._records = self._records, None
            records = records or tfrecords.records_in(path, dataset.compression, self.offset)
            try:
                if parts := list(islice(records, len(dataset.types))):
                    if len(parts) < len(dataset.types):
                        raise DataLossError(f"{path} ends in the middle of an element")
                    check_types(
                        element := list(map(decode_component, parts)), dataset.types, f"reading {path}"
                    )
                    self.offset += sum(map(len, parts)) + tfrecords.FRAME_BYTES * len(parts)
                    self._records = records
                    return element
            except OpError:
                self.file_number, self.offset = self.file_number + 1, 0
                raise
            self.file_number, self.offset = self.file_number + 1, 0
        return None


class Sink(Protocol):
    """It removes what it has written if it is dropped before it has finished."""

    survives_errors: bool  # Files do not, since later runs would silently lack the element.

    def add(self, element: Element) -> None: ...

    def finish(self) -> None: ...


class Recording(Following):
    """Its input's elements, which also go to a sink. A pass that has been restored records nothing."""

    def __init__(self, input: Cursor, sink: Sink | None) -> None:
        super().__init__(input)
        self.sink = sink

    def next(self) -> Element | None:
        sink, self.sink = self.sink, None  # Whatever interrupts this may have lost an element.
        try:
            element = self.input.next()
        except OpError as error:
            self.sink = (
                sink if sink and sink.survives_errors and not isinstance(error, CancelledError) else None
            )
            raise
        if sink and element is None:
            sink.finish()
        elif sink and element is not None:
            sink.add(element)
            self.sink = sink
        return element

    def restore(self, state: State) -> None:
        self.sink = None
        super().restore(state)


class Store(Protocol):
    input_dataset: Dataset

    def stored(self) -> Dataset | None:
        """What a whole pass has left, if one has."""

    def new_sink(self) -> Sink: ...


class StoredOrRecorded(Following):
    """Reads the store if it is complete, and otherwise fills it."""

    saved = ("is_reading", "input")

    def __init__(self, store: Store) -> None:
        self._store, stored = store, store.stored()
        self.is_reading = stored is not None
        super().__init__(stored.open() if stored else Recording(store.input_dataset.open(), store.new_sink()))

    def next(self) -> Element | None:
        return self.input.next()

    def restore(self, state: State) -> None:
        was_reading = self.opened(state)[0]
        if was_reading and not self.is_reading:
            raise DataLossError("the saved iterator was reading a cache or snapshot that is gone")
        if self.is_reading and not was_reading:
            self.input = Recording(self._store.input_dataset.open(), None)
        super().restore(state)
