"""GIF, as TensorFlow composes it.

Each frame is drawn over the one before, whatever its disposal method, on a black canvas as large
as the largest frame.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.formats.images.streams import check_size, decompress, unpack

_EXTENSION, _IMAGE, _TRAILER = b"!,;"
_GRAPHIC_CONTROL = b"\xf9\x04"
_NO_TRANSPARENCY = -1


class _GifFrame(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    interlaced: bool
    palette: bytes
    transparent: int
    stream: bytes  # the LZW code size, then the blocks


def _read_palette(data: bytes, offset: int, flags: int) -> bytes:
    return unpack(f"{6 << (flags & 7)}s", data, offset)[0] if flags & 0x80 else b""


def _skip_blocks(data: bytes, offset: int) -> int:
    while length := unpack("B", data, offset)[0]:
        offset += 1 + length
    return offset + 1


def _read_frames(data: bytes) -> Iterator[_GifFrame]:
    shared = _read_palette(data, 13, unpack("10xB", data)[0])
    offset, transparent = 13 + len(shared), _NO_TRANSPARENCY
    while (kind := unpack("B", data, offset)[0]) != _TRAILER:
        if kind == _EXTENSION:
            if data.startswith(_GRAPHIC_CONTROL, offset + 1):
                flags, index = unpack("B2xB", data, offset + 3)
                transparent = index if flags & 1 else _NO_TRANSPARENCY
            offset = _skip_blocks(data, offset + 2)
        elif kind == _IMAGE:
            left, top, width, height, flags = unpack("<4HB", data, offset + 1)
            own = _read_palette(data, offset + 10, flags)
            start = offset + 10 + len(own)
            offset = _skip_blocks(data, start + 1)
            stream = data[start:offset]
            yield _GifFrame(left, top, width, height, bool(flags & 0x40), own or shared, transparent, stream)
            transparent = _NO_TRANSPARENCY
        else:
            raise InvalidArgumentError(f"the GIF file has a block of unknown kind {kind:#x} at byte {offset}")


def _draw(frame: _GifFrame, canvas: Array) -> None:
    coding = frame.stream[0], frame.interlaced
    indices = decompress("gif", "P", frame.height, frame.width, frame.stream[1:], *coding)
    area = canvas[frame.top : frame.top + frame.height, frame.left : frame.left + frame.width]
    indices = indices[: area.shape[0], : area.shape[1]]
    palette = np.frombuffer(frame.palette, np.uint8).reshape(-1, 3)
    if indices.size and indices.max() >= len(palette):
        raise InvalidArgumentError(f"a GIF frame uses colour {indices.max()} of a palette of {len(palette)}")
    opaque = frame.transparent == _NO_TRANSPARENCY or indices != frame.transparent
    np.copyto(area, palette.take(indices[..., 0], 0), where=opaque)


def decode(data: bytes, first_only: bool) -> Array:
    """The result is [frames, height, width, 3]."""
    frames = list(_read_frames(data))
    if not frames or not all(frame.height and frame.width for frame in frames):
        raise InvalidArgumentError("the GIF file has no frames, or an empty one")
    count = 1 if first_only else len(frames)
    shape = count, max(frame.height for frame in frames), max(frame.width for frame in frames), 3
    check_size(shape, data)
    result = np.zeros(shape, np.uint8)
    for i, frame in enumerate(frames[:count]):
        if i:
            result[i] = result[i - 1]
        _draw(frame, result[i])
    return result
