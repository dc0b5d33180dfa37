"""Decode and encode image files.

As in TensorFlow, a decoder goes by a file's first bytes and not by its own name: DecodeJpeg also
reads a PNG.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, Types, choice
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, UnimplementedError
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.registry import lookup, op
from tailrace.core.shapes import Shape, show
from tailrace.core.static import Static
from tailrace.formats.images import bmp, gif, jpeg, png, webp
from tailrace.ops.common import operands
from tailrace.ops.lists.decoding_ahead import decoding_ahead

_SIGNATURES = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG\r\n\x1a\n)|(?P<GIF>GIF8)|(?P<BMP>BM)|(?P<WebP>RIFF....WEBP)"
    rb"|(?P<JXL>\xff\x0a|\0\0\0\x0cJXL )",
    re.DOTALL,
)
_INTERCHANGEABLE = ("JPEG", "PNG", "GIF", "WebP")
_DEPTHS = Types(dtypes.uint8, dtypes.uint16)


def _to_dtype(pixels: Array, dtype: DType) -> Array:
    if dtype is dtypes.float32:
        return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)
    return pixels if pixels.dtype == dtype.numpy else pixels * np.uint16(256)


def _decode(
    contents: Array,
    formats: tuple[str, ...],
    channels: int,
    dtype: DType = dtypes.uint8,
    *,
    first_only: bool = False,
    read_jpeg: Callable[[bytes, int], Array] = jpeg.decode,
) -> Array:
    """A format that can be animated gives an axis of frames."""
    operands.check_scalar(contents, "contents")
    if channels not in (0, 1, 3, 4):
        raise InvalidArgumentError(f"channels must be 0, 1, 3 or 4, but is {channels}")
    data = contents.item()
    found = _SIGNATURES.match(data)
    match found and found.lastgroup:
        case "JXL":
            raise UnimplementedError("JPEG XL is not supported", fix="convert the image to PNG or JPEG")
        case kind if kind not in formats:
            raise InvalidArgumentError(
                f"this op reads {', '.join(formats)}, but the data "
                + (f"is {kind}" if kind else f"starts with {data[:12]!r}")
            )
        case "JPEG":
            pixels = read_jpeg(data, channels)
        case "PNG":
            pixels = png.decode(data, channels, wide=dtype is not dtypes.uint8)
        case "BMP":
            pixels = bmp.decode(data, channels)
        case "GIF" if channels in (0, 3):
            pixels = gif.decode(data, first_only)
        case "WebP" if dtype is dtypes.uint8:
            pixels = webp.decode(data, channels, first_only)
        case kind:
            raise InvalidArgumentError(f"{kind} cannot be decoded to {dtype} with channels={channels}")
    return _to_dtype(pixels, dtype)


def _still(pixels: Array) -> Array:
    if pixels.ndim == 4 and len(pixels) > 1:
        raise InvalidArgumentError(f"the image has {len(pixels)} frames", fix="use DecodeImage or DecodeGif")
    return pixels.reshape(pixels.shape[-3:])


def _still_shape(contents: Static, *, channels: int) -> Shape:
    return None, None, channels if channels > 0 else None


def _jpeg_reader(attrs: Attrs) -> Callable[..., Array]:
    ratio, dct_method = attrs["ratio"], attrs["dct_method"]
    if ratio not in (1, 2, 4, 8):
        raise InvalidArgumentError(f"ratio must be 1, 2, 4 or 8, but is {ratio}")
    if dct_method not in ("", "INTEGER_FAST", "INTEGER_ACCURATE"):
        raise InvalidArgumentError(f"dct_method must be INTEGER_FAST or INTEGER_ACCURATE, not {dct_method!r}")
    return partial(
        jpeg.decode,
        ratio=ratio,
        fast=dct_method != "INTEGER_ACCURATE",
        fancy=attrs["fancy_upscaling"],
        recover=attrs["try_recover_truncated"],
        in_part=attrs["acceptable_fraction"] < 1,
    )


_JPEG_ATTRS: dict[str, Any] = {
    "channels": 0,
    "ratio": 1,
    "fancy_upscaling": True,
    "try_recover_truncated": False,
    "acceptable_fraction": 1.0,
    "dct_method": "",
}


@op("contents: string -> image: uint8", **_JPEG_ATTRS)
class DecodeJpeg:
    shape = _still_shape

    @staticmethod
    def kernel(channels: int, attrs: Attrs) -> Kernel:
        read = _jpeg_reader(attrs)
        return decoding_ahead(lambda file: _still(_decode(file, _INTERCHANGEABLE, channels, read_jpeg=read)))


def _window(crop_window: Array) -> tuple[int, ...]:
    if crop_window.shape != (4,):
        raise InvalidArgumentError(f"crop_window must be [top, left, height, width]: {crop_window}")
    return tuple(crop_window.tolist())


@op(
    "contents: string, crop_window: int32 -> words: int32, repeat: int32, begin: int32, size: int32",
    recover=False,
    in_part=False,
)
class _DecodeSamples:
    """With `_JpegColors` and a slice, it is DecodeAndCropJpeg. Only `graph/passes/rewrites.py` makes them."""

    is_listed = False

    @staticmethod
    def shape(contents: Static, crop_window: Static) -> tuple[Shape, ...]:
        return (None, None), (2,), (3,), (3,)

    @staticmethod
    def compute(contents: Array, crop_window: Array, *, recover: bool, in_part: bool) -> jpeg.Samples:
        operands.check_scalar(contents, "contents")
        return jpeg.crop_samples(contents.item(), _window(crop_window), recover=recover, in_part=in_part)


@op("words: int32, repeat: int32 -> image: uint8")
class _JpegColors:
    is_listed = False

    @staticmethod
    def shape(words: Array | Static, repeat: Array | Static) -> Shape:
        height, pitch = shapes.with_rank(words.shape, 2, "words")
        shapes.merge(repeat.shape, (2,))
        if pitch is not None and pitch < 2:
            raise InvalidArgumentError("the rows have no margins")
        return height, None if pitch is None else pitch - 2, 3

    @staticmethod
    def compute(words: Array, repeat: Array) -> Array:
        _JpegColors.shape(words, repeat)
        return jpeg.colors(words, repeat)


@op("contents: string, crop_window: int32 -> image: uint8", **_JPEG_ATTRS)
class DecodeAndCropJpeg:
    @staticmethod
    def shape(contents: Static, crop_window: Static, *, channels: int) -> Shape:
        window = operands.counts(crop_window, "crop_window")
        size = shapes.with_rank(window, 4, "a crop window's top, left, height and width")[2:]
        return (*size, channels if channels > 0 else None)

    @staticmethod
    def kernel(channels: int, attrs: Attrs) -> Kernel:
        read = _jpeg_reader(attrs)

        def decode(contents: Array, crop_window: Array) -> Array:
            cropping = partial(read, window=_window(crop_window))
            return _decode(contents, ("JPEG",), channels, read_jpeg=cropping)

        return decode


@op("contents: string -> image: dtype", channels=0, dtype=_DEPTHS.default(dtypes.uint8))
class DecodePng:
    shape = _still_shape

    @staticmethod
    def kernel(channels: int, dtype: DType) -> Kernel:
        return decoding_ahead(lambda file: _still(_decode(file, _INTERCHANGEABLE, channels, dtype)))


@op("contents: string -> image: uint8", channels=0)
class DecodeBmp:
    shape = _still_shape

    @staticmethod
    def kernel(channels: int) -> Kernel:
        return lambda contents: _decode(contents, ("BMP",), channels)


@op("contents: string -> image: uint8")
class DecodeGif:
    @staticmethod
    def shape(contents: Static) -> Shape:
        return None, None, None, 3

    @staticmethod
    def kernel() -> Kernel:
        return lambda contents: np.array(_decode(contents, _INTERCHANGEABLE, 3), copy=None, ndmin=4)


@op("contents: string -> image: dtype", channels=0, dtype=Types(dtypes.uint8).default(dtypes.uint8))
class DecodeWebP:
    @staticmethod
    def shape(contents: Static, *, channels: int) -> Shape:
        return None, None, None, channels if channels > 0 else None

    @staticmethod
    def kernel(channels: int) -> Kernel:
        return lambda contents: np.array(_decode(contents, _INTERCHANGEABLE, channels), copy=None, ndmin=4)


@op(
    "contents: string -> image: dtype",
    channels=0,
    dtype=(_DEPTHS | dtypes.float32).default(dtypes.uint8),
    expand_animations=True,
)
class DecodeImage:
    @staticmethod
    def shape(contents: Static, *, channels: int, expand_animations: bool) -> Shape:
        if not expand_animations:
            return _still_shape(contents, channels=channels)
        data = None if contents.value is None or contents.shape else contents.value.item()
        found = data and _SIGNATURES.match(data)
        return shapes.unknown(4 if found.lastgroup in ("GIF", "WebP") else 3) if found else None

    @staticmethod
    def kernel(channels: int, dtype: DType, expand_animations: bool) -> Kernel:
        def decode(contents: Array) -> Array:
            formats = (*_INTERCHANGEABLE, "BMP")
            pixels = _decode(contents, formats, channels, dtype, first_only=not expand_animations)
            return pixels if expand_animations else _still(pixels)

        return decoding_ahead(decode)


@op("contents: string -> image_shape: output_type", output_type=INDEX.default(dtypes.int32))
class ExtractJpegShape:
    @staticmethod
    def shape(contents: Static) -> Shape:
        return (3,)

    @staticmethod
    def compute(contents: Array, *, output_type: DType) -> Array:
        operands.check_scalar(contents, "contents")
        header = jpeg.read_header(contents.item())
        return np.array([header.height, header.width, len(header.sampling)], output_type.numpy)


@op(
    "image: uint8 -> contents: string",
    format=choice("", "grayscale", "rgb", default=""),
    quality=95,
    progressive=False,
    optimize_size=False,
    chroma_downsampling=True,
    density_unit=choice("in", "cm", default="in"),
    x_density=300,
    y_density=300,
    xmp_metadata="",
)
class EncodeJpeg:
    @staticmethod
    def shape(image: Array | Static, *, format: str) -> Shape:
        allowed = {"": (1, 3), "grayscale": (1,), "rgb": (3,)}[format]
        if shapes.with_rank(image.shape, 3, "the image")[2] not in (*allowed, None):
            raise InvalidArgumentError(
                f"the image needs {' or '.join(map(str, allowed))} channels, not shape {show(image.shape)}"
            )
        return ()

    @staticmethod
    def kernel(format: str, quality: int, attrs: Attrs) -> Kernel:
        if not 0 <= quality <= 100:
            raise InvalidArgumentError(f"quality must be between 0 and 100, but is {quality}")
        density = (1 if attrs["density_unit"] == "in" else 2, attrs["x_density"], attrs["y_density"])

        def encode(image: Array) -> bytes:
            EncodeJpeg.shape(image, format=format)
            return jpeg.encode(
                image,
                quality=quality,
                progressive=attrs["progressive"],
                optimize=attrs["optimize_size"],
                subsample=attrs["chroma_downsampling"],
                density=density,
                xmp=attrs["xmp_metadata"].encode(errors="surrogateescape"),
            )

        return encode


@op("images: uint8, quality: int32 -> contents: string")
class EncodeJpegVariableQuality:
    @staticmethod
    def shape(image: Static, quality: Static) -> Shape:
        return EncodeJpeg.shape(image, format="")

    @staticmethod
    def kernel() -> Kernel:
        defaults = lookup("EncodeJpeg").bind({})
        return lambda image, quality: EncodeJpeg.kernel("", operands.scalar(quality, "quality"), defaults)(
            image
        )


@op("image: T -> contents: string", compression=-1, T=_DEPTHS.default(dtypes.uint8))
class EncodePng:
    """Axes before the last three are a batch."""

    @staticmethod
    def shape(images: Array | Static) -> Shape:
        return shapes.subshape(shapes.with_rank_at_least(images.shape, 3, "the image"), None, -3)

    @staticmethod
    def kernel(compression: int) -> Kernel:
        if not -1 <= compression <= 9:
            raise InvalidArgumentError(f"compression must be between -1 and 9, but is {compression}")

        def encode(images: Array) -> Array:
            batch: Any = EncodePng.shape(images)
            if 0 in images.shape[-3:] or images.shape[-1] > 4:
                raise InvalidArgumentError(f"a PNG needs pixels of 1 to 4 channels, not {show(images.shape)}")
            files = np.empty(batch, object)
            for index in np.ndindex(batch):
                files[index] = png.encode(images[index], compression)
            return files

        return encode
