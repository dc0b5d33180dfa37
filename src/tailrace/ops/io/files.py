"""Ops that read and write files. The context's policy is asked about each one before it is touched."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tailrace.core.attrs import ANY
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, NotFoundError, PermissionDeniedError
from tailrace.core.opdef import Effect, Kernel
from tailrace.core.paths.file_policy import FilePolicy, fed_strings
from tailrace.core.paths.urls import is_remote
from tailrace.core.registry import op
from tailrace.core.resources import KernelContext
from tailrace.core.shapes import Shape, show, with_rank_at_most
from tailrace.core.static import Static
from tailrace.formats import files
from tailrace.ops.common import operands
from tailrace.ops.common.shape_functions import scalar_shape

_NAMED = "prefix: string, tensor_names: string, shape_and_slices: string"


def _one(x: Array, what: str, *, any_rank: bool = False) -> Any:
    operands.check_scalar(x, what, any_rank=any_rank)
    return x.item()


def _path(x: Array, what: str, *, any_rank: bool = False) -> bytes:
    if not (path := _one(x, what, any_rank=any_rank)):
        raise NotFoundError(f"{what} is empty, so it names no file")
    return path


def _strings(x: Array, what: str, count: int | None = None) -> list[bytes]:
    if x.ndim != 1 or count not in (None, len(x)):
        raise InvalidArgumentError(f"{what} must have shape {show([count])}, but has {show(x.shape)}")
    return x.tolist()


def _names_and_slices(names: Array, specs: Array, count: int) -> list[tuple[str, str]]:
    pairs = zip(
        _strings(names, "tensor_names", count), _strings(specs, "shape_and_slices", count), strict=True
    )
    return [(name.decode(errors="surrogateescape"), spec.decode(errors="replace")) for name, spec in pairs]


def _may_write(policy: FilePolicy, path: files.AnyPath) -> bool:
    try:
        policy.for_writing(os.fsencode(path))
    except PermissionDeniedError:
        return False
    return True


def _vet_change(policy: FilePolicy, path: files.AnyPath) -> None:
    """Renaming or removing a file changes its folder, wherever the file itself may lead."""
    if not policy.is_callers_checkpoint(os.fsencode(path)):
        policy.for_writing(os.fsencode(path))
        policy.for_writing(os.fsencode(path.parent))


def _writable_prefix(policy: FilePolicy, prefix: bytes) -> str:
    from tailrace.formats.checkpoint.bundle import index_path

    _vet_change(policy, index_path(os.fsdecode(prefix)))
    return os.fsdecode(prefix)


@op("filename: string -> contents: string")
class ReadFile:
    shape = scalar_shape
    effect = Effect.READS

    @staticmethod
    def kernel(context: KernelContext) -> Kernel:
        def read(filename: Array) -> bytes:
            if (name := _path(filename, "filename")) in context.files.kept:
                return context.files.kept[name]
            return files.read_bytes(files.as_path(context.files.for_reading(name)), verbatim=True)

        return read


@op("filename: string, contents: string ->")
class WriteFile:
    effect = Effect.WRITES

    @staticmethod
    def kernel(context: KernelContext) -> Kernel:
        def write(filename: Array, contents: Array) -> None:
            data = _one(contents, "contents")
            path = files.follow_links(files.as_path(context.files.for_writing(_path(filename, "filename"))))
            if _may_write(context.files, path.parent) and files.is_replaceable(path):
                files.make_folder(path.parent)
                files.replace_bytes(path, data)
            else:
                files.overwrite_bytes(path, data)

        return write


@op("pattern: string -> filenames: string")
class MatchingFiles:
    effect = Effect.READS

    @staticmethod
    def shape(patterns: Static) -> Shape:
        return (None,)

    @staticmethod
    def kernel(context: KernelContext) -> Kernel:
        from tailrace.storage import filesystem_for

        def matches(pattern: bytes) -> list[bytes]:
            context.files.for_reading(pattern)
            found = [*map(os.fsencode, filesystem_for(text := os.fsdecode(pattern)).get_matching_paths(text))]
            for path in () if pattern in fed_strings.get() else found:
                context.files.for_reading(path)  # A wildcard may have matched a link that leads elsewhere.
            return found

        def match(patterns: Array) -> Array:
            with_rank_at_most(patterns.shape, 1, "pattern")
            return np.array(sorted(path for pattern in patterns.flat for path in matches(pattern)), object)

        return match


@op("basename: string, shard: int32, num_shards: int32 -> filename: string")
class ShardedFilename:
    shape = scalar_shape

    @staticmethod
    def compute(basename: Array, shard: Array, num_shards: Array) -> bytes:
        parts = _one(basename, "basename"), _one(shard, "shard"), _one(num_shards, "num_shards")
        return b"%s-%05d-of-%05d" % parts


@op(f"{_NAMED} -> tensors: dtypes", dtypes=ANY.list(minimum=1))
class RestoreV2:
    effect = Effect.READS

    @staticmethod
    def shape(prefix: Static, names: Static, specs: Static, *, dtypes: tuple[DType, ...]) -> list[Shape]:
        from tailrace.formats.checkpoint import slices

        if specs.value is None:
            return [None] * len(dtypes)
        found: list[Shape] = []
        for spec in _strings(specs.value, "shape_and_slices", len(dtypes)):
            shape, parts = slices.parse_slice_spec(spec.decode(errors="replace"))
            found.append(slices.shape_of(slices.select(shape, parts)) if shape and parts else None)
        return found

    @staticmethod
    def kernel(dtypes: tuple[DType, ...], context: KernelContext) -> Kernel:
        from tailrace.formats.checkpoint import open_prefix, until_unchanged

        def restore(prefix: Array, names: Array, specs: Array) -> list[Array]:
            wanted = _names_and_slices(names, specs, len(dtypes))
            given = _path(prefix, "prefix", any_rank=True)
            folder, start = os.path.split(allowed := context.files.for_reading_checkpoint(given))

            def vet(path: files.AnyPath) -> None:
                """Leave to read a prefix covers the files beside it, but not what a link leads to."""
                if not isinstance(path, Path):
                    return
                beside = files.follow_links(Path(folder)) / path.name
                if not path.name.startswith(start) or files.follow_links(path) != beside:
                    context.files.for_reading(os.fsencode(path))

            reader = open_prefix(allowed if is_remote(allowed) else os.fsdecode(given), vet)
            with reader.reading_ahead(name for name, spec in wanted if not spec):
                return [reader.restore(*what, dtype) for what, dtype in zip(wanted, dtypes, strict=True)]

        return lambda *inputs: until_unchanged(partial(restore, *inputs))


@op(f"{_NAMED}, tensors: dtypes ->", dtypes=ANY.list(minimum=1))
class SaveV2:
    effect = Effect.WRITES

    @staticmethod
    def kernel(dtypes: tuple[DType, ...], context: KernelContext) -> Kernel:
        from tailrace.formats.checkpoint.writer import Saved, write_checkpoint

        def save(prefix: Array, names: Array, specs: Array, tensors: list[Array]) -> None:
            described = zip(_names_and_slices(names, specs, len(dtypes)), tensors, dtypes, strict=True)
            write_checkpoint(
                _writable_prefix(context.files, _path(prefix, "prefix", any_rank=True)),
                [Saved(name, value, dtype, spec) for (name, spec), value, dtype in described],
            )

        return save


@op(
    "checkpoint_prefixes: string, destination_prefix: string ->",
    delete_old_dirs=True,
    allow_missing_files=False,
)
class MergeV2Checkpoints:
    effect = Effect.WRITES

    @staticmethod
    def kernel(delete_old_dirs: bool, allow_missing_files: bool, context: KernelContext) -> Kernel:
        from tailrace.formats.checkpoint.bundle import index_path
        from tailrace.formats.checkpoint.writer import merge_checkpoints

        def merge(prefixes: Array, destination: Array) -> None:
            policy = context.files
            sources = list(map(os.fsdecode, _strings(prefixes, "checkpoint_prefixes")))
            merged = _writable_prefix(policy, _path(destination, "destination_prefix"))
            merge_checkpoints(
                sources, merged, partial(_vet_change, policy), allow_missing=allow_missing_files
            )
            for folder in {index_path(source).parent for source in sources if delete_old_dirs}:
                is_scratch = policy.is_callers_checkpoint(os.fsencode(folder))
                if is_scratch or (
                    folder != Path.cwd() and _may_write(policy, files.follow_links(folder).parent)
                ):
                    files.discard_folder(folder)

        return merge
