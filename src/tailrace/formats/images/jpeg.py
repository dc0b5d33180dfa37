"""JPEG, bit for bit as libjpeg-turbo decodes it under TensorFlow's settings.

TensorFlow's default is the fast DCT with smooth ("fancy") upsampling of the colour planes. simplejpeg does
just that, for a whole, sound file of the usual kinds. Pillow reads all the rest, but offers the fast DCT
only with blocky upsampling. Blocks just repeat each sample, so the planes can be recovered from them, and
are then upsampled and converted here with libjpeg's integer arithmetic.

That last stage takes NumPy longer than libjpeg takes for the rest, so a graph that decodes a crop does it
with an op of its own, which compiles. `crop_samples` and `colors` are the two halves.
"""

import io
import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, UnimplementedError
from tailrace.core.process.extras import import_module, require
from tailrace.formats.images.streams import check_size, decompress, decompress_into, unpack

_MARKER = re.compile(rb"\xff[^\x00\xff]")
_END = b"\xff\xd9"
_START_OF_SCAN, _JFIF, _ADOBE = 0xDA, 0xE0, 0xEE
_BARE_MARKERS = (0x01, *range(0xD0, 0xD8))
_DCT_FRAMES = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)
_SKIPPED = (0xC4, 0xCC, 0xDB, 0xDC, 0xDD, *range(0xE0, 0xF0), 0xFE)  # Tables, metadata and comments.
_LONGEST_SIDE = 65500
_MOST_VALUES_PER_BYTE = 2048  # Each block of 64 samples takes at least a bit.
_PIXELS_IN_A_STRIP = 1 << 14  # Its temporaries stay in the cache.
_XMP = b"http://ns.adobe.com/xap/1.0/\0"


@dataclass(frozen=True)
class Header:
    height: int
    width: int
    sampling: tuple[tuple[int, int], ...]  # each component's resolution, down and across
    is_luma_chroma: bool
    is_adobe: bool
    scan_start: int


def read_header(data: bytes) -> Header:
    if not data.startswith(b"\xff\xd8"):
        raise InvalidArgumentError(f"this is not a JPEG file: it starts with {data[:8]!r}")
    offset, marker, frame, is_jfif, transform = 2, 0, None, False, None
    while marker != _START_OF_SCAN:
        found = _MARKER.search(data, offset)
        if not found:
            raise InvalidArgumentError("the JPEG file ends before its first scan")
        marker, offset = found[0][1], found.end()
        if marker in _BARE_MARKERS:
            continue
        (length,) = unpack(">H", data, offset)
        body, offset = data[offset + 2 : offset + length], offset + length
        if marker in _DCT_FRAMES and frame is None:
            frame = body
        elif length < 2 or offset > len(data) or marker not in (*_SKIPPED, _START_OF_SCAN):
            raise InvalidArgumentError(f"the JPEG header has a damaged or unsupported segment {marker:#x}")
        is_jfif |= marker == _JFIF and body.startswith(b"JFIF\0")
        if marker == _ADOBE and body.startswith(b"Adobe") and len(body) > 11:
            transform = body[11]
    frame = frame or b""
    bits, height, width, count = unpack(">BHHB", frame)
    sampling = tuple((factors & 15, factors >> 4) for factors in frame[7::3])
    fits = 0 < height <= _LONGEST_SIDE and 0 < width <= _LONGEST_SIDE and len(frame) == 6 + 3 * count
    if not fits or bits != 8 or count not in (1, 3, 4) or not all(0 < f < 5 for s in sampling for f in s):
        raise InvalidArgumentError(
            f"cannot decode a JPEG of {height} x {width} x {count} values of {bits} bits, sampled {sampling}"
        )
    if count == 3:
        is_luma_chroma = is_jfif or (frame[6::3] != b"RGB" if transform is None else transform != 0)
    else:
        is_luma_chroma = count == 4 and bool(transform)
    return Header(height, width, sampling, is_luma_chroma, transform is not None, offset)


def _repeats(header: Header, ratio: int) -> list[tuple[int, int]]:
    """How many pixels, down and across, each sample of each component covers."""
    most_down, most_across = map(max, zip(*header.sampling, strict=True))
    repeats = []
    for down, across in header.sampling:
        # In a reduced image, a coarse component gets a larger inverse DCT in place of upsampling.
        gain = 1
        while gain < ratio and most_down % (2 * gain * down) == most_across % (2 * gain * across) == 0:
            gain *= 2
        repeats.append((most_down // (down * gain), most_across // (across * gain)))
    return repeats


def _spread(plane: Array, axis: int, biases: tuple[int, int], shift: int) -> Array:
    """Double an axis: each new sample is three parts its own old one and one part the next nearest."""
    rows = np.moveaxis(plane, axis, 0)
    result = np.empty([2 * n if i == axis else n for i, n in enumerate(plane.shape)], np.uint16)
    doubled = np.moveaxis(result, axis, 0)
    before, after = rows * 3 + biases[0], rows * 3 + biases[1]
    before[0] += rows[0]
    before[1:] += rows[:-1]
    after[-1] += rows[-1]
    after[:-1] += rows[1:]
    doubled[::2], doubled[1::2] = before, after
    result >>= shift
    return result


def _is_smoothed(repeat: tuple[int, int], width: int) -> bool:
    return repeat == (2, 1) or (repeat in ((1, 2), (2, 2)) and width > 4)


def _smooth(blocky: Array, repeat: tuple[int, int]) -> Array:
    plane = blocky[:: repeat[0], :: repeat[1]].astype(np.uint16)
    if repeat == (2, 2):
        plane = _spread(_spread(plane, 0, (0, 0), 0), 1, (8, 7), 4)
    else:
        plane = _spread(plane, repeat.index(2), (1, 2), 2)
    return plane[: blocky.shape[0], : blocky.shape[1]]


def chroma_terms(blue: Any, red: Any) -> list[Any]:
    """What JFIF adds to luma to give red, green and blue, from int32 arrays or expressions centred on 0."""
    return [(fixed + (1 << 15)) >> 16 for fixed in (red * 91881, blue * -22554 - red * 46802, blue * 116130)]


def _to_rgb(luma: Array, blue: Array, red: Array) -> Array:
    result, rows = np.empty((*luma.shape, 3), np.uint8), _PIXELS_IN_A_STRIP // luma.shape[1] + 1
    for top in range(0, len(luma), rows):
        strip = slice(top, top + rows)
        base, *chroma = (plane[strip].astype(np.int32) for plane in (luma, blue, red))
        for channel, term in enumerate(chroma_terms(chroma[0] - 128, chroma[1] - 128)):
            term += base
            result[strip, :, channel] = term.clip(0, 255, out=term)
    return result


def _from_inks(planes: list[Array], header: Header) -> list[Array]:
    """Adobe's files hold how much of each ink is absent."""
    if header.is_luma_chroma:
        planes = [*np.moveaxis(255 - _to_rgb(*planes[:3]), 2, 0), planes[3]]
    *colors, black = (x.astype(np.int32) if header.is_adobe else 255 - x.astype(np.int32) for x in planes)
    return [color * black // 255 for color in colors]


def _interleave(planes: list[Array]) -> Array:
    result = np.empty((*planes[0].shape, len(planes)), np.uint8)
    for channel, plane in enumerate(planes):
        result[..., channel] = plane
    return result


def _area(window: tuple[int, ...] | None, height: int, width: int) -> tuple[slice, slice]:
    top, left, rows, columns = window or (0, 0, height, width)
    if min(top, left) < 0 or min(rows, columns) < 1 or top + rows > height or left + columns > width:
        raise InvalidArgumentError(
            f"a crop of {rows} x {columns} at ({top}, {left}) does not fit an image of {height} x {width}"
        )
    return slice(top, top + rows), slice(left, left + columns)


def _complete(data: bytes, header: Header, recover: bool, in_part: bool) -> bytes:
    """The file, if it can be given to libjpeg."""
    check_size((1, header.height, header.width, len(header.sampling)), data, _MOST_VALUES_PER_BYTE)
    if recover:
        data += _END
    elif data.rfind(_END) < header.scan_start:
        if in_part:
            raise UnimplementedError(
                "the JPEG file is cut short, and decoding an acceptable_fraction of it is not supported",
                fix="set try_recover_truncated to accept it",
            )
        raise InvalidArgumentError("the JPEG file is cut short", fix="set try_recover_truncated to accept it")
    return data


def _first_smoothed(header: Header, ratio: int, columns: slice) -> int:
    """libjpeg smooths a crop from the start of the unit of blocks that it begins in, up to its own end."""
    unit = max(across for _, across in header.sampling) * 8 // ratio
    return columns.start // unit * unit


@cache
def _simplejpeg() -> Any:
    """Pillow gives the same pixels without it, but takes several times as long."""
    with suppress(ImportError):
        return import_module("simplejpeg")
    return None


def _decode_whole(data: bytes, header: Header, channels: int, fast: bool) -> Array | None:
    """None for a file that is unusual or damaged."""
    if len(header.sampling) < 4 and (library := _simplejpeg()):
        with suppress(ValueError):
            return library.decode_jpeg(data, "GRAY" if channels == 1 else "RGB", fast, fastupsample=False)
    return None


def decode(
    data: bytes,
    channels: int = 0,
    *,
    ratio: int = 1,
    fast: bool = True,
    fancy: bool = True,
    recover: bool = False,
    in_part: bool = False,
    window: tuple[int, ...] | None = None,
) -> Array:
    """`window` is the top, left, height and width of a crop. `recover` accepts a file that ends early.

    `in_part` asks for just the whole rows of such a file, but Pillow does not tell how many there are.
    """
    header = read_header(data)
    count = len(header.sampling)
    channels = channels or min(count, 3)
    if channels == 4 or (channels, count) == (1, 4):
        raise InvalidArgumentError(f"a JPEG of {count} components cannot be decoded to {channels} channels")
    data = _complete(data, header, recover, in_part)
    if (
        ratio == 1
        and fancy
        and not window
        and (whole := _decode_whole(data, header, channels, fast)) is not None
    ):
        return whole
    height, width = -(-header.height // ratio), -(-header.width // ratio)
    rows, columns = _area(window, height, width)
    repeats = _repeats(header, ratio)[: 1 if channels == 1 and header.is_luma_chroma else count]
    smoothed = [ratio < 8 and _is_smoothed(repeat, width) for repeat in repeats]
    if any(smoothed) and not fancy and not fast:
        raise UnimplementedError(
            "the accurate DCT is not supported with fancy_upscaling off", fix="change either setting"
        )
    by_hand = any(smoothed) and fancy and fast
    if count < 4 and not by_hand:
        mode = "L" if channels == 1 else "RGB"
        return decompress("jpeg", mode, height, width, data, mode, "", ratio, fast)[rows, columns]
    unconverted = "YCbCr" if count == 3 else "CMYK"
    pixels = decompress("jpeg", unconverted, height, width, data, unconverted, unconverted, ratio, fast)
    start, planes = _first_smoothed(header, ratio, columns), []
    for component, repeat in enumerate(repeats):
        plane = pixels[:, start : columns.stop, component]
        if by_hand and smoothed[component] and (repeat[1] == 1 or plane.shape[1] > 2):
            plane = _smooth(plane, repeat)
        planes.append(plane[rows, columns.start - start :])
    if count == 4:
        planes = _from_inks(planes, header)
    elif len(planes) == 3 and header.is_luma_chroma:
        return _to_rgb(*planes)
    if len(planes) > channels:
        red, green, blue = (plane.astype(np.int32) for plane in planes)
        planes = [(19595 * red + 38470 * green + 7471 * blue + (1 << 15)) >> 16]
    return _interleave(planes)


class Samples(NamedTuple):
    """An image whose colours may still have to be smoothed and converted."""

    words: Array  # An int32 for each pixel, with its three samples first. Each row's ends are there twice.
    repeat: Array  # The pixels that a chroma sample covers, down and across. Ones mean that it is RGB.
    begin: Array  # Where the crop lies in it, as for a slice. Smoothing needs what is around the crop.
    size: Array

    @classmethod
    def of(cls, rgb: Array) -> "Samples":
        pixels = np.zeros((len(rgb), rgb.shape[1] + 2, 4), np.uint8)
        for channel in range(3):
            pixels[:, 1:-1, channel] = rgb[..., channel]
        return cls(pixels.view(np.int32)[..., 0], *_vectors((1, 1), (0, 0, 0), rgb.shape))


def _vectors(*values: tuple[int, ...]) -> list[Array]:
    return [np.array(x, np.int32) for x in values]


def crop_samples(data: bytes, window: tuple[int, ...], *, recover: bool, in_part: bool) -> Samples:
    """The first half of `decode` of a crop to three channels, with the default ratio and methods."""
    header = read_header(data)
    luma, *chroma = _repeats(header, 1)
    is_usual = header.is_luma_chroma and luma == (1, 1) and len(chroma) == 2 and chroma[0] == chroma[1]
    if not is_usual or chroma[0] not in ((1, 2), (2, 2)) or window[3] <= 4:
        return Samples.of(decode(data, 3, recover=recover, in_part=in_part, window=window))
    data, pitch = _complete(data, header, recover, in_part), header.width + 2
    rows, columns = _area(window, header.height, header.width)
    flat = np.zeros(header.height * pitch + 1, np.int32)
    # Told that the file holds RGB, libjpeg leaves its samples as they are.
    decompress_into(flat[1:], pitch, "jpeg", header.height, header.width, data, "RGB", "RGB", 1, True)
    top, left = max(rows.start // 2 * 2 - 2, 0), _first_smoothed(header, 1, columns)
    words = flat[:-1].reshape(header.height, pitch)[top : rows.stop + 2, left : columns.stop + 2]
    words[:, 0], words[:, -1] = words[:, 1], words[:, -2]
    return Samples(words, *_vectors(chroma[0], (rows.start - top, columns.start - left, 0), (*window[2:], 3)))


def colors(words: Array, repeat: Array) -> Array:
    """The second half."""
    planes = np.moveaxis(np.ascontiguousarray(words)[:, 1:-1, None].view(np.uint8), 2, 0)[:3]
    down, across = repeat.tolist()
    if across == 1:
        return _interleave(list(planes))
    return _to_rgb(planes[0], *(_smooth(plane, (down, across)) for plane in planes[1:]))


def encode(
    image: Array,
    *,
    quality: int,
    progressive: bool,
    optimize: bool,
    subsample: bool,
    density: tuple[int, int, int],
    xmp: bytes,
) -> bytes:
    """`density` is JFIF's unit (1 for inches, 2 for centimetres) and the pixels in one, across and down."""
    height, width, channels = image.shape
    if not (0 < height <= _LONGEST_SIDE and 0 < width <= _LONGEST_SIDE):
        raise InvalidArgumentError(f"a JPEG's sides are 1 to {_LONGEST_SIDE} pixels, not {height} x {width}")
    if len(_XMP + xmp) > 0xFFFD:
        raise InvalidArgumentError(f"{len(xmp)} bytes of XMP metadata do not fit in a JPEG segment")
    source = require("PIL.Image").frombytes("L" if channels == 1 else "RGB", (width, height), image.tobytes())

    def compress(**two_pass_options: bool) -> bytes:
        file, sampling = io.BytesIO(), "4:2:0" if subsample and channels == 3 else "4:4:4"
        source.save(file, "JPEG", quality=max(quality, 1), subsampling=sampling, **two_pass_options)
        return file.getvalue()

    try:
        data = compress(progressive=progressive, optimize=optimize)
    except OSError:  # Noise overflows the buffer that Pillow gives two passes. One yields the same pixels.
        data = compress()
    metadata = xmp and struct.pack(">HH", 0xFFE1, len(_XMP + xmp) + 2) + _XMP + xmp
    # The JFIF segment always comes first, and ends with the density and an empty thumbnail.
    return data[:13] + struct.pack(">BHH2x", *(n & 0xFFFF for n in density)) + metadata + data[20:]
