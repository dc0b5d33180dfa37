"""The reader that users see: TensorFlow's Python methods, and reads of slices for the restore ops."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from tailrace.core import protos, shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import (
    AbortedError,
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    listing,
    redact,
)
from tailrace.core.paths.urls import Url
from tailrace.formats import files
from tailrace.formats.checkpoint import bundle, locate
from tailrace.formats.checkpoint.slices import parse_slice_spec, select, whole
from tailrace.formats.checkpoint.stored import StoredTensor, Vet

_Result = TypeVar("_Result")
_MOST_ATTEMPTS = 8


class CheckpointReader:
    """A checkpoint's tensors by name. Make one with `load_checkpoint`."""

    def __init__(self, prefix: str, found: locate.Location) -> None:
        self.prefix, self._path, self._index = prefix, found.prefix, found.index
        self._identity = self._local_identity()
        try:
            self._tensors = dict(sorted(_read_index(found).items()))
        except (DataLossError, NotFoundError):
            self._require_unchanged()
            raise
        if self._identity != self._local_identity():  # The index was read in several parts.
            self._require_unchanged()

    def _local_identity(self) -> object:
        return files.identity(self._index) if isinstance(self._index, Path) else None

    def _require_unchanged(self) -> None:
        """A save replaces the index before it touches a shard that the index names."""
        files.require_unchanged(self._path)
        if self._local_identity() != self._identity:
            raise AbortedError(
                f"checkpoint {self.prefix} was replaced or removed while it was being read",
                fix="open it again",
            ) from None

    def names(self) -> list[str]:
        """In sorted order. A sliced tensor appears once."""
        return list(self._tensors)

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        return _as_text(tensor_str) in self._tensors

    def shape(self, name: str) -> tuple[int, ...]:
        with self._tensor(name) as tensor:
            return tensor.shape

    def dtype(self, name: str) -> DType:
        with self._tensor(name) as tensor:
            return tensor.dtype

    def read(self, name: str, slices: Sequence[slice] | None = None, dtype: DType | None = None) -> Array:
        """A new array of the tensor, or of one slice of each axis. A dtype must be the stored one."""
        with self._tensor(name) as tensor:
            if dtype is not None and dtype != tensor.dtype:
                raise InvalidArgumentError(
                    f"it was saved as {tensor.dtype}, but is wanted as {dtype}",
                    fix=f"restore it as {tensor.dtype} and cast it",
                )
            return tensor.read(whole(tensor.shape) if slices is None else select(tensor.shape, slices))

    def reading_ahead(self, names: Iterable[str]) -> AbstractContextManager[None]:
        """From a URL, fetch these tensors all at once, to be read in the block. Unknown names are skipped."""
        if not isinstance(self._path, Url):
            return nullcontext()
        pieces = (x for name in names if name in self._tensors for x in self._tensors[name].pieces.values())
        return files.reading_ahead((piece.file, *piece.span) for piece in pieces)

    def restore(self, name: str, shape_and_slice: str = "", dtype: DType | None = None) -> Array:
        """One output of RestoreV2: the whole tensor, or the part that a string like "10 4 0,5:-" names."""
        shape, slices = parse_slice_spec(shape_and_slice)
        shapes.merge(shape, self.shape(name), f"the shapes of {name!r} in the graph and in the checkpoint")
        return self.read(name, slices, dtype)

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        """An array, or for rank 0 a NumPy scalar or bytes, as in TensorFlow."""
        array = self.read(_as_text(tensor_str))
        return array if array.ndim else array[()]

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(tensor.shape) for name, tensor in self._tensors.items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: self.dtype(name) for name in self._tensors}

    def debug_string(self) -> bytes:
        """A line for each tensor, with its name, dtype and shape."""
        return "".join(
            f"{name} ({protos.dtype_name(tensor.dtype_number)}) [{','.join(map(str, tensor.shape))}]\n"
            for name, tensor in self._tensors.items()
        ).encode(errors="surrogateescape")

    def __repr__(self) -> str:
        return f"<CheckpointReader: {len(self._tensors)} tensors at {redact(self.prefix)}>"

    @contextmanager
    def _tensor(self, name: str) -> Iterator[StoredTensor]:
        if name not in self._tensors:
            raise NotFoundError(
                f"checkpoint {self.prefix} has no tensor named {name!r}",
                fix=f"use a name from get_variable_to_shape_map(): {listing(self._tensors, most=5)}",
            )
        try:
            yield self._tensors[name]
        except OpError as error:
            if isinstance(error, DataLossError | NotFoundError):
                self._require_unchanged()  # A save since the index was read would explain it.
            raise _placed(error.at(f"tensor {name!r}"), self.prefix) from None


def load_checkpoint(path: files.PathLike) -> CheckpointReader:
    """Open a checkpoint by its prefix, one of its files, or its folder."""

    def open_once() -> CheckpointReader:
        found = locate.find(files.as_path(path))
        return CheckpointReader(os.fspath(found.prefix), found)

    # A parsed URL keeps to the versions that it has seen, so there another try would end alike.
    return open_once() if isinstance(path, Url) else until_unchanged(open_once)


def until_unchanged(read: Callable[[], _Result]) -> _Result:
    """Call `read`, which opens a checkpoint and reads from it, and again if a save overtakes it."""
    for _ in range(_MOST_ATTEMPTS - 1):
        with suppress(AbortedError):
            return read()
    return read()


def open_prefix(prefix: str, vet: Vet) -> CheckpointReader:
    """Open PREFIX.index, or else the V1 file PREFIX. No pattern, folder or state file leads elsewhere."""
    vet(index := bundle.index_path(prefix))
    if files.exists(index):
        found = locate.Location(index.with_suffix(""), index=index)
    else:
        vet(single := files.as_path(prefix))
        if not files.is_file(single):
            raise NotFoundError(f"there is no checkpoint at {prefix}", fix="give its exact prefix")
        found = locate.Location(single, shards=(single,))
    reader = CheckpointReader(prefix, found)
    for path in {piece.file for tensor in reader._tensors.values() for piece in tensor.pieces.values()}:
        vet(path)
    return reader


def _read_index(found: locate.Location) -> dict[str, StoredTensor]:
    try:
        if found.index:
            return bundle.read_index(found.index)
        from tailrace.formats.checkpoint import v1

        return v1.read_index(found.shards)
    except InvalidArgumentError as error:  # Here the file is at fault, not the caller.
        raise _placed(DataLossError(error.cause), str(found.prefix)) from None
    except OpError as error:
        raise _placed(error, str(found.prefix)) from None


def _placed(error: OpError, prefix: str) -> OpError:
    if isinstance(error, DataLossError | NotFoundError) and not error.fix:
        error.fix = "copy or download all of the checkpoint's files again"
    return error.at(f"checkpoint {prefix}")


def _as_text(name: str | bytes) -> str:
    return name.decode(errors="surrogateescape") if isinstance(name, bytes) else name
