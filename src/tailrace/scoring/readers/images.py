"""Image files as rows: each as its bytes, or as pixels in the shape that is asked for.

Pixels are those of `tf.image.resize(tf.io.decode_image(bytes, channels), size)`, scaled to a range.
"""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tailrace.api import io
from tailrace.core import dtypes, shapes
from tailrace.core.dtypes import Array
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, OpError
from tailrace.formats import files
from tailrace.ops.image.resizing import bilinear
from tailrace.scoring.blocks import Block, Field, Origin, Refusal, joined, strings_of
from tailrace.scoring.readers import conversion
from tailrace.scoring.readers.inputs import Input
from tailrace.scoring.readers.options import ReadOptions
from tailrace.scoring.readers.source import Chunk, ColumnType, Parser, Source
from tailrace.scoring.readers.text import too_long

_IMAGE, _PATH = "image", "path"
_MOST_IMAGES, _MOST_ELEMENTS = 32, 1 << 23  # in a chunk
_CHANNELS = (1, 3, 4)
_SCALES = {"0..1": (255, 0), "-1..1": (127.5, 1), "0..255": (1, 0)}  # What to divide by, and to subtract.


class _Picture(NamedTuple):
    height: int | None
    width: int | None
    channels: int
    is_planar: bool = False


def _picture(field: Field) -> _Picture:
    match field.shape:
        case (height, width):
            return _Picture(height, width, 1)
        case (height, width, channels) if channels in _CHANNELS:
            return _Picture(height, width, channels)
        case (channels, height, width) if channels in _CHANNELS:
            return _Picture(height, width, channels, True)
        case (height, width, None):
            return _Picture(height, width, 3)
    raise InvalidArgumentError(
        f"an image cannot have the shape {shapes.show(field.shape)}",
        fix="images suit an input of strings, or one of shape [batch, height, width, channels]",
    )


def _is_decoded(field: Field) -> bool:
    return field.dtype not in (None, dtypes.string)


class ImageSource(Source):
    format, main_column = "images", _IMAGE

    def __init__(self, entry: Input, options: ReadOptions) -> None:
        self.origin, self._names, self._options = Origin(entry.name, "image"), entry.images, options
        self.columns = {_PATH: ColumnType(dtypes.string, ()), _IMAGE: ColumnType(None, (None, None, 3))}

    def chunks(self, fields: Sequence[Field]) -> Iterator[Chunk]:
        decoded = [x for x in fields if _is_decoded(x) and self.find(x.name)]
        size = sum(_MOST_ELEMENTS if x.varies else math.prod(x.fixed_shape) for x in decoded)
        step = min(max(_MOST_ELEMENTS // max(size, 1), 1), _MOST_IMAGES)
        for start in range(0, len(self._names), step):
            names = self._names[start : start + step]
            located = [(name, files.as_path(name)) for name in names]
            yield Chunk(located, start + 1, (start + len(names)) / len(self._names))

    def parser(self, fields: Sequence[Field]) -> Parser:
        names = [next(iter(self.columns_of(field)), None) for field in fields]
        pixel_range = self._options.pixel_range or (
            "0..255" if any(field.takes_byte_range for field in fields) else "0..1"
        )
        for field, name in zip(fields, names, strict=True):
            if name == _PATH:
                self.check_type(name, field)
            elif name and field.dtype and _is_decoded(field):
                self._check_pixels(field, field.dtype, pixel_range)
        return _Parser(self.origin, list(fields), names, pixel_range, self._options.max_row_bytes)

    def _check_pixels(self, field: Field, dtype: dtypes.DType, pixel_range: str) -> None:
        _picture(field)
        if dtype.is_floating:
            how = (
                "left in 0..255, since the model scales them" if pixel_range == "0..255" else "scaled to 0..1"
            )
            note = f"pixels are {how}; if the model expects another range, pass --pixel-range"
            if not self._options.pixel_range and note not in self.notes:
                self.notes += (note,)
        elif not dtype.is_integer or dtype.max < 255 or self._options.pixel_range not in (None, "0..255"):
            raise InvalidArgumentError(
                f"{dtype.name} cannot hold pixels in the range {self._options.pixel_range or '0..255'}"
            )


@dataclass(frozen=True)
class _Parser:
    origin: Origin
    fields: list[Field]
    names: list[str | None]  # The column of each field.
    pixel_range: str
    limit: int

    def __call__(self, chunk: Chunk) -> Block:
        rows, places, refusals = [], [], []
        for place, (name, path) in enumerate(chunk.data, chunk.place):
            try:
                rows.append(self._row(name, path))
                places.append(place)
            except (*files.OUTAGES, FailedPreconditionError):  # Such as a decoder that is not installed.
                raise
            except OpError as error:
                refusals.append(Refusal(place, type(error)(error.cause, fix=error.fix).at(name)))
        readings = []
        for index, (field, column) in enumerate(zip(self.fields, self.names, strict=True)):
            values = [row[index] for row in rows]
            if column is None or not rows:
                readings.append(conversion.absent(field, len(rows)))
            elif _is_decoded(field):
                found = [value.shape for value in values]
                readings.append(conversion.shaped(field, joined(values), found, np.arange(len(rows))))
            else:
                readings.append(conversion.evenly_shaped(field, strings_of(values)))
        origin = self.origin._replace(files=dict(enumerate((name for name, _ in chunk.data), chunk.place)))
        block = conversion.block_of(origin, np.array(places, np.int64), self.fields, readings)
        return block._replace(refusals=sorted(block.refusals + refusals, key=lambda x: x.place))

    def _row(self, name: str, path: files.AnyPath) -> list[Any]:
        with files.open_file(path) as file:
            if file.size > self.limit:
                raise too_long("the file", self.limit)
            data = file.read(0, file.size)
        return [
            os.fsencode(name)
            if column != _IMAGE
            else self._pixels(data, field)
            if _is_decoded(field)
            else data
            for field, column in zip(self.fields, self.names, strict=True)
        ]

    def _pixels(self, data: bytes, field: Field) -> Array:
        height, width, channels, is_planar = _picture(field)
        pixels = io.decode_image(data, channels, expand_animations=False).numpy()
        size = np.array([height or pixels.shape[0], width or pixels.shape[1]], np.int32)
        pixels = bilinear(pixels[np.newaxis], size, np.float32, False, True)[0]
        dtype, (divisor, offset) = field.dtype or dtypes.float32, _SCALES[self.pixel_range]
        pixels = pixels / np.float32(divisor) - np.float32(offset) if dtype.is_floating else np.rint(pixels)
        pixels = (
            pixels.transpose(2, 0, 1) if is_planar else pixels if len(field.shape) == 3 else pixels[..., 0]
        )
        return pixels.astype(dtype.numpy, copy=False)
