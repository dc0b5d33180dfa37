"""A tensor as both versions of the format store it, in pieces, and how to assemble any part of it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tailrace.core import dtypes, protos, shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import (
    DataLossError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnimplementedError,
)
from tailrace.core.process.memory import ALIGNMENT
from tailrace.formats import files
from tailrace.formats.checkpoint import slices
from tailrace.formats.checkpoint.slices import Box
from tailrace.formats.files import AnyPath

# Sees the path of each file before it is touched, and raises to forbid that.
Vet: TypeAlias = Callable[[AnyPath], object]

# Memory that starts on a huge page takes one fault for each 2 MB, and its edges no longer one for each
# 4 KB. Those edges can cost as much as reading the tensor and checksumming it.
_HUGE_PAGE = 1 << 21

FORMAT_VERSION = 1  # Each format has had only one revision.


class StoredPiece(NamedTuple):
    file: AnyPath
    least_bytes: int  # A lower bound on the room that it takes in the file.
    read_into: Callable[[Array], None]  # Fills a contiguous array of the piece's shape.
    span: tuple[int, int]  # The offset and size of what that reads.


@dataclass(slots=True)
class StoredTensor:
    dtype_number: int  # Not a DType, so that an unsupported type fails only when it is asked for.
    shape: tuple[int, ...]
    pieces: dict[Box, StoredPiece] = field(default_factory=dict)

    @property
    def dtype(self) -> DType:
        return dtypes.from_enum(self.dtype_number)

    def add(self, box: Box, piece: StoredPiece) -> None:
        if box in self.pieces and slices.volume(box):
            raise DataLossError(f"a tensor of shape {shapes.show(self.shape)} has the same slice twice")
        self.pieces[box] = piece

    def read(self, wanted: Box) -> Array:
        dtype = self.dtype
        if dtype in (dtypes.resource, dtypes.variant):
            raise UnimplementedError(f"{dtype} values cannot be read from a checkpoint")
        overlaps = {
            box: overlap for box in self.pieces if slices.volume(overlap := slices.intersect(box, wanted))
        }
        _check_room([self.pieces[box] for box in overlaps])
        _check_tiling(list(overlaps.values()), wanted)
        result = _allocate(wanted, dtype)
        for box, overlap in overlaps.items():
            target = result[slices.index(overlap, wanted)]
            if overlap == box and target.flags.c_contiguous:
                self.pieces[box].read_into(target)
            else:  # The checksum covers a whole piece, so all of it is read.
                values = _allocate(box, dtype)
                self.pieces[box].read_into(values)
                target[...] = values[slices.index(overlap, box)]
        return result


def check_version(version: protos.VersionDef) -> None:
    if version.min_consumer > FORMAT_VERSION or FORMAT_VERSION in version.bad_consumers:
        raise UnimplementedError(f"it is in revision {version.producer} of the format, which is too new")


def parse_record(cls: Any, data: bytes | None, what: str) -> Any:
    if data is None:
        raise DataLossError(f"{what} is missing")
    try:
        return protos.parse(cls, data, what)
    except InvalidArgumentError as error:
        raise DataLossError(error.cause) from None


def _check_room(pieces: list[StoredPiece]) -> None:
    """Bound what will be allocated by the size of the files."""
    needed: Counter[AnyPath] = Counter()
    for piece in pieces:
        needed[piece.file] += piece.least_bytes
    for path, size in needed.items():
        with files.open_file(path) as file:
            file.require(0, size)


def _check_tiling(parts: list[Box], wanted: Box) -> None:
    covered, needed = sum(map(slices.volume, parts)), slices.volume(wanted)
    if covered < needed:
        raise InvalidArgumentError(
            f"the stored slices hold only {covered} of the {needed} elements asked for",
            fix="ask for a slice that was saved, or save every partition of the variable",
        )
    if len(parts) > 1 and (covered > needed or not _cover(parts, wanted)):
        raise DataLossError("the stored slices overlap")


def _cover(parts: list[Box], wanted: Box) -> bool:
    """Marking elements takes linear time, where comparing every pair of boxes would not."""
    marked = np.zeros(slices.shape_of(wanted), bool)
    for part in parts:
        marked[slices.index(part, wanted)] = True
    return bool(marked.all())


def _allocate(box: Box, dtype: DType) -> Array:
    shape, size = slices.shape_of(box), slices.volume(box) * dtype.size
    alignment = _HUGE_PAGE if size >= 4 * _HUGE_PAGE else ALIGNMENT
    try:
        if not size:
            return np.empty(shape, dtype.numpy)
        memory = np.empty(size + alignment, np.uint8)
    except MemoryError:
        raise ResourceExhaustedError(f"there is no memory for {dtype}{shapes.show(shape)}") from None
    start = -memory.ctypes.data % alignment
    return memory[start : start + size].view(dtype.numpy).reshape(shape)
