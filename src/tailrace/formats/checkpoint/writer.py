"""Write and merge V2 checkpoints, so that an interruption leaves the old one or the new one, whole.

    write_checkpoint("out/model", [Saved("dense/kernel", kernel, float32)])

The index says how many shards there are, and that count is part of each shard's name. So new data
goes under names that the live index does not use, and one rename of the index switches to it. When
the proper names are taken, the checkpoint is first published with a spare count, which frees them,
and then again with the true one. Both steps make hard links, and copy only where there are none.
In a bucket an upload takes the place of the rename, and a copy within the store that of a link.

Whatever changes a prefix's files first takes its lock (see `lock_files`), and then removes what a killed
save has left behind.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import BinaryIO, NamedTuple, TypeAlias

from tailrace.core import dtypes, protos, shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import AbortedError, InvalidArgumentError, OpError, UnimplementedError, listing
from tailrace.formats import files, lock_files
from tailrace.formats.checkpoint import bundle, slices, table
from tailrace.formats.checkpoint.stored import FORMAT_VERSION, Vet, parse_record
from tailrace.formats.files import AnyPath
from tailrace.formats.tensors import encode_shape

Entries: TypeAlias = dict[bytes, protos.BundleEntryProto]

_ENDINGS = r"\.(index|data-[0-9]{5,}-of-[0-9]{5,})"


class Saved(NamedTuple):
    name: str
    value: Array
    dtype: DType
    shape_and_slice: str = ""  # Where the value lies in a larger tensor, as in "10 4 0,5:-".


def write_checkpoint(prefix: str, tensors: Iterable[Saved]) -> None:
    """Touches nothing but entries of the prefix's folder, which it creates if need be."""
    index = _make_room(prefix)
    entries: Entries = {}

    def write(stream: BinaryIO) -> None:
        for tensor in tensors:
            _append(tensor, stream, entries)

    def save() -> None:
        with files.draft(index, write) as shard:
            _publish(index, [shard], entries)

    _change_locked(index, save)


def merge_checkpoints(sources: Sequence[str], prefix: str, vet: Vet, *, allow_missing: bool = False) -> None:
    """Move the sources' shards under one index. The sources are removed only once that is in place."""
    indexes = [bundle.index_path(source) for source in sources]
    for index in indexes:
        vet(index)
    revisions = {index: files.revision(index) for index in indexes}
    missing = [index for index in indexes if not revisions[index]]
    if missing and not allow_missing:
        raise InvalidArgumentError(f"cannot merge {listing(map(str, missing))}, which do not exist")
    if len(missing) == len(indexes):
        raise InvalidArgumentError("there is no checkpoint to merge")
    entries: Entries = {}
    shards: dict[AnyPath, int] = {}
    for index in filter(revisions.get, indexes):
        count, records = bundle.read_records(index)
        for key, record in records.items():
            entry = parse_record(protos.BundleEntryProto, record, f"an entry of {index}")
            if not entry.slices:
                entry.shard_id = shards.setdefault(bundle.shard_of(entry, index, count), len(shards))
            _add(entries, key, entry)
    for shard in shards:
        vet(shard)
    merged = _make_room(prefix)

    def require_same_sources() -> None:
        """A save replaces an index before it touches a shard that the index names."""
        if replaced := [str(index) for index, was in revisions.items() if files.revision(index) != was]:
            raise AbortedError(f"another save has replaced {listing(replaced)} meanwhile", fix="save again")

    def merge() -> None:
        kept = set(_publish(merged, list(shards), entries, require_same_sources))
        for path in (*indexes, *shards):
            if _as_entry(path) not in kept:  # A source may also be the destination.
                files.discard(path)

    _change_locked(merged, merge)


def remove_checkpoint(prefix: str) -> None:
    """The index goes first, so that what an interruption leaves is not taken for a checkpoint."""
    index = bundle.index_path(prefix)

    def remove() -> None:
        files.discard(index)
        _discard_orphans(index)

    _change_locked(index, remove)


def extend_series(stem: str, save: Callable[[], object]) -> None:
    """Call `save` while no other is adding to the checkpoints STEM-1, STEM-2 and so on, or retiring any."""
    first = _make_room(f"{stem}-")

    def tidy_and_save() -> None:
        _discard_unfinished(first)
        save()

    lock_files.while_held(first.with_suffix(".series"), tidy_and_save)


def _discard_unfinished(first: AnyPath) -> None:
    """Remove what killed saves left of a series. Whole checkpoints stay."""
    pattern = re.compile(f"({re.escape(first.name.removesuffix('.index'))}-?[0-9]+){_ENDINGS}")
    names, unfinished = set(files.names_in(first.parent)), set()
    for name in names:
        helped = files.scratch_for(name) or lock_files.claimed_name(name)
        if (match := pattern.fullmatch(helped or name)) and (helped or f"{match[1]}.index" not in names):
            unfinished.add(first.with_name(f"{match[1]}.index"))
    for index in unfinished:
        with suppress(OpError):
            _change_locked(index, partial(_discard_orphans, index), wait=False)


def _discard_orphans(index: AnyPath) -> None:
    """Remove the shards, if their index is gone."""
    if not files.revision(index):
        _discard_all(_shards_beside(index))


def _discard_all(shards: Iterable[AnyPath]) -> None:
    for shard in shards:
        lock_files.require_held()
        files.discard(shard)


def _make_room(prefix: str) -> AnyPath:
    """Create the folder, but none that the prefix only passes through, and give the index's path."""
    index = _as_entry(bundle.index_path(prefix))
    files.make_folder(index.parent)
    return index


def _change_locked(index: AnyPath, change: Callable[[], object], *, wait: bool = True) -> None:
    own = re.compile(re.escape(index.name.removesuffix(".index")) + _ENDINGS)

    def tidy_and_change() -> None:
        files.discard_scratch(index.parent, own)
        change()

    lock_files.while_held(index, tidy_and_change, wait=wait)


def _as_entry(path: AnyPath) -> AnyPath:
    """The one true name of a folder's entry, which may itself be a link."""
    return files.follow_links(path.parent) / path.name


def _describe(dtype: DType, shape: tuple[int, ...]) -> protos.BundleEntryProto:
    return protos.BundleEntryProto(dtype=dtype.as_datatype_enum, shape=encode_shape(shape))


def _append(tensor: Saved, stream: BinaryIO, entries: Entries) -> None:
    name, value, dtype, spec = tensor
    key = name.encode(errors="surrogateescape")
    if key[:1] in (b"", b"\0"):  # Those are the keys of the header and of slices.
        raise InvalidArgumentError(f"a tensor cannot be saved under the name {name!r}")
    if dtype in (dtypes.resource, dtypes.variant):
        raise UnimplementedError(f"{name!r} holds {dtype} values, which cannot be saved")
    shape, parts = slices.parse_slice_spec(spec)
    if shape is not None and parts is not None:
        sliced = slices.shape_of(slices.select(shape, parts))
        shapes.merge(sliced, value.shape, f"the shapes of the slice {spec!r} and of its value for {name!r}")
        if sliced != shape:
            whole = _describe(dtype, shape)
            whole.slices.append(slices.to_proto(parts))
            _add(entries, key, whole)
            key = slices.stored_key(key, whole.slices[-1])
    entry = _describe(dtype, value.shape)
    entry.offset = stream.tell()
    entry.crc32c = bundle.write_values(stream, value)
    entry.size = stream.tell() - entry.offset
    _add(entries, key, entry)


def _add(entries: Entries, key: bytes, entry: protos.BundleEntryProto) -> None:
    """Only the entries that list a tensor's slices can be combined."""
    first = entries.setdefault(key, entry)
    if first is entry:
        return
    name = key.decode(errors="replace")
    if not (first.slices and entry.slices):
        raise InvalidArgumentError(f"{name!r} is saved twice")
    if (first.dtype, first.shape) != (entry.dtype, entry.shape):
        raise InvalidArgumentError(f"the slices of {name!r} disagree on its dtype or shape")
    first.slices.extend(entry.slices)


def _publish(
    index: AnyPath, shards: Sequence[AnyPath], entries: Entries, check: Callable[[], None] | None = None
) -> list[AnyPath]:
    """Make these shards and entries the checkpoint, and give the paths of its files.

    `check` may call that off, once the shards have been taken and before anything depends on them.
    """
    records = {key: entry.SerializeToString() for key, entry in entries.items()}
    old = _shards_beside(index)
    taken = set(old.values())
    if len(shards) in taken:
        spare = next(count for count in itertools.count(len(shards)) if count not in taken)
        shards, check = _install(index, shards, spare, records, check), None
        old.update(dict.fromkeys(shards, spare))
    new = _install(index, shards, len(shards), records, check)
    _discard_all(old.keys() - new)
    return [index, *new]


def _shards_beside(index: AnyPath) -> dict[AnyPath, int]:
    """Every data file of this prefix, live or left over, with the count in its name."""
    pattern = re.compile(re.escape(index.name.removesuffix(".index")) + r"\.data-[0-9]{5,}-of-([0-9]{5,})")
    matches = map(pattern.fullmatch, files.all_names_in(index.parent))
    return {index.with_name(match[0]): int(match[1]) for match in matches if match}


def _install(
    index: AnyPath,
    shards: Sequence[AnyPath],
    count: int,
    records: Mapping[bytes, bytes],
    check: Callable[[], None] | None,
) -> list[AnyPath]:
    names = [bundle.shard_path(index, number, count) for number in range(len(shards))]
    for shard, name in zip(shards, names, strict=True):
        lock_files.require_held()
        files.duplicate(shard, name)
    if check:
        check()
    header = protos.BundleHeaderProto(num_shards=count)
    header.version.producer = FORMAT_VERSION
    lock_files.require_held()
    files.replace_bytes(index, table.encode({b"": header.SerializeToString(), **records}))
    return names
