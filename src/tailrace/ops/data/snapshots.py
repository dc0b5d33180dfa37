"""Saved datasets and snapshots, in TensorFlow's format.

    FOLDER/snapshot.metadata                          names the run, and is written last
    FOLDER/RUN/00000000.shard/00000000.snapshot       the elements of each shard

A snapshot's folder is named after the fingerprint of its input.
"""

import os
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from tailrace.core import dtypes, protos
from tailrace.core.cancellation import check_cancelled
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import DataLossError, NotFoundError, UnimplementedError
from tailrace.core.opdef import Effect, Kernel, as_array
from tailrace.core.paths.file_policy import FilePolicy
from tailrace.core.protos.data import SnapshotMetadataRecord
from tailrace.core.registry import op
from tailrace.core.resources import KernelContext
from tailrace.formats import files
from tailrace.formats.files import AnyPath
from tailrace.formats.streams import OutputStream, checked_compression
from tailrace.ops.data.cursors import Cursor, Element
from tailrace.ops.data.datasets import (
    CAPTURES,
    FUNCTION,
    NAMED,
    TYPED,
    Body,
    Dataset,
    dataset_in,
    dataset_op,
    only_dataset,
    only_scalar,
)
from tailrace.ops.data.element_files import StoredElements, StoredOrRecorded, write_element
from tailrace.ops.data.fingerprints import fingerprint
from tailrace.ops.data.iterators import open_for_reading
from tailrace.ops.data.sources import Elements

_METADATA = "snapshot.metadata"
_VERSION = 2


def _compression(name: str) -> str:
    if name == "SNAPPY":
        raise UnimplementedError("SNAPPY compression is not supported", fix="use 'GZIP' or None")
    return checked_compression("" if name == "NONE" else name)


class _Run:
    """One writing of a folder."""

    survives_errors = False

    def __init__(
        self,
        folder: AnyPath,
        compression: str,
        shard_of: Callable[[Element], Element] | None,
        types: Sequence[DType],
    ) -> None:
        self._folder, self._compression, self._shard_of, self._types = folder, compression, shard_of, types
        self._id, self._count = str(int.from_bytes(os.urandom(7))), 0
        self._streams: dict[int, OutputStream] = {}
        self._abandon = weakref.finalize(self, _abandon, self._streams, folder / self._id, os.getpid())

    def add(self, element: Element) -> None:
        shard = only_scalar(self._shard_of(element), dtypes.int64, "shard_func") if self._shard_of else 0
        if shard not in self._streams:
            files.make_folder(folder := self._folder / self._id / f"{shard % 2**64:08}.shard")
            self._streams[shard] = OutputStream(folder / "00000000.snapshot", self._compression)
        write_element(self._streams[shard], element, self._types)
        self._count += 1

    def finish(self) -> None:
        for stream in self._streams.values():
            stream.close()
        record = SnapshotMetadataRecord(
            run_id=self._id,
            creation_timestamp=time.time_ns() // 1000,
            version=_VERSION,
            dtype=[dtype.as_datatype_enum for dtype in self._types],
            num_elements=self._count,
            finalized=True,
        )
        files.make_folder(self._folder)
        self._abandon.detach()
        files.replace_bytes(self._folder / _METADATA, record.SerializeToString())


def _abandon(streams: dict[int, OutputStream], run: AnyPath, owner: int) -> None:
    if streams and os.getpid() == owner:
        for stream in streams.values():
            stream.close()
            files.discard(stream.path)
            files.discard_folder(stream.path.parent)
        files.discard_folder(run)


def _permitted(path: AnyPath, folder: AnyPath, policy: FilePolicy) -> AnyPath:
    """The folder may be read, but a link in it may lead anywhere."""
    if not files.follow_links(path).is_relative_to(files.follow_links(folder)):
        policy.for_reading(os.fsencode(path))
    return path


def _finished_run(folder: AnyPath, policy: FilePolicy) -> Any:
    """Its metadata, or None."""
    if not files.is_file(path := _permitted(folder / _METADATA, folder, policy)):
        return None
    record = protos.parse(SnapshotMetadataRecord, files.read_bytes(path), str(path))
    if not record.run_id.isalnum():
        raise DataLossError(f"{path} names the run {record.run_id!r}")
    if record.version != _VERSION:
        raise UnimplementedError(f"{path} is of format {record.version}, but only {_VERSION} is supported")
    return record if record.finalized else None


def _read(
    folder: AnyPath,
    policy: FilePolicy,
    record: Any,
    compression: str,
    types: Sequence[DType],
    reader: Callable[[Element], Element],
) -> Dataset:
    """What the reader makes of the dataset of the shards."""

    def inside(parent: AnyPath, ending: str) -> list[AnyPath]:
        names = sorted(files.all_names_in(_permitted(parent, folder, policy)))
        return [_permitted(parent / name, folder, policy) for name in names if name.endswith(ending)]

    found = inside(folder / record.run_id, ".shard") if record.num_elements else []
    shards = [StoredElements(inside(shard, ".snapshot"), compression, types) for shard in found]
    if record.num_elements and not any(shard.paths for shard in shards):
        raise DataLossError(f"{folder / record.run_id} lacks the dataset's {record.num_elements} elements")
    return only_dataset(reader([as_array(Elements([(as_array(x),) for x in shards]))]), "reader_func")


@op(
    "input_dataset: variant, path: string, shard_func_other_args: Tshard_func_args ->",
    compression="",
    shard_func=FUNCTION,
    use_shard_func=True,
    Tshard_func_args=CAPTURES,
)
class SaveDataset:
    effect = Effect.WRITES

    @staticmethod
    def kernel(compression: str, shard_func: Any, use_shard_func: bool, context: KernelContext) -> Kernel:
        body = Body(shard_func, context)

        def save(dataset: Array, path: Array, captures: Sequence[Array]) -> None:
            folder = files.as_path(context.files.for_writing(path.item()))
            types = body.takes[: len(body.takes) - len(captures)]
            run = _Run(
                folder, _compression(compression), body.over(captures) if use_shard_func else None, types
            )
            cursor = open_for_reading(dataset_in(dataset))
            while (element := cursor.next()) is not None:
                check_cancelled()
                run.add(element)
            run.finish()

        return save


@dataset_op(
    "path: string, reader_func_other_args: Treader_func_args",
    is_stateful=True,
    **TYPED,
    compression="",
    reader_func=FUNCTION,
    Treader_func_args=CAPTURES,
)
class LoadDataset(Dataset):
    path: bytes
    reader_func_other_args: list[Array]
    reader_func: Body
    compression: str
    output_types: tuple[DType, ...]
    context: KernelContext

    def __post_init__(self) -> None:
        self.compression = _compression(self.compression)
        self._folder = files.as_path(self.context.files.for_reading(self.path))
        if (record := _finished_run(self._folder, self.context.files)) is None:
            raise NotFoundError(
                f"{self._folder} holds no saved dataset", fix="pass the path that save was given"
            )
        self._record = record

    def _count(self) -> int:
        return self._record.num_elements

    def open(self) -> Cursor:
        reader = self.reader_func.over(self.reader_func_other_args)
        folder, policy = self._folder, self.context.files
        return _read(folder, policy, self._record, self.compression, self.output_types, reader).open()


@dataset_op(
    "input_dataset: variant, path: string, reader_func_other_args: Treader_func_args,"
    " shard_func_other_args: Tshard_func_args",
    **NAMED,
    compression="",
    reader_prefix="",
    writer_prefix="",
    hash_valid=False,
    hash=0,
    reader_func=FUNCTION,
    shard_func=FUNCTION,
    Treader_func_args=CAPTURES,
    Tshard_func_args=CAPTURES,
)
class SnapshotDatasetV2(Dataset):
    input_dataset: Dataset
    path: bytes
    reader_func_other_args: list[Array]
    shard_func_other_args: list[Array]
    reader_func: Body
    shard_func: Body
    compression: str
    reader_prefix: str
    writer_prefix: str
    hash_valid: bool
    hash: int
    output_types: tuple[DType, ...]
    context: KernelContext

    def __post_init__(self) -> None:
        if self.reader_prefix or self.writer_prefix:
            raise UnimplementedError("a snapshot's reader_prefix and writer_prefix are not supported")
        # TensorFlow's fingerprints are not ours, so only we read these files, and need not compress.
        self.compression = _compression("" if self.compression in ("AUTO", "SNAPPY") else self.compression)
        name = self.hash if self.hash_valid else fingerprint(self.input_dataset, self.compression)
        self._folder = files.as_path(self.context.files.for_writing(self.path)) / str(name)

    def _count(self) -> int:
        return self.input_dataset.cardinality

    def stored(self) -> Dataset | None:
        folder, policy = self._folder, self.context.files
        record, reader = _finished_run(folder, policy), self.reader_func.over(self.reader_func_other_args)
        return record and _read(folder, policy, record, self.compression, self.output_types, reader)

    def new_sink(self) -> _Run:
        shard_of = self.shard_func.over(self.shard_func_other_args)
        return _Run(self._folder, self.compression, shard_of, self.output_types)

    def open(self) -> Cursor:
        return StoredOrRecorded(self)
