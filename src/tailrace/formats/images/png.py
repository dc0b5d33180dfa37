"""PNG of every depth and colour type, converted as TensorFlow has libpng do it."""

import struct
import zlib
from itertools import takewhile

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.formats.images.streams import check_size, decompress, unpack, with_alpha

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_INDEXED = 3
# The samples in a pixel of each colour type, and the depths that they may have.
_COLOR_TYPES = {
    0: (1, (1, 2, 4, 8, 16)),
    2: (3, (8, 16)),
    _INDEXED: (1, (1, 2, 4, 8)),
    4: (2, (8, 16)),
    6: (4, (8, 16)),
}
_MODE_BY_BYTES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_GRAY_WEIGHTS = np.array([9797, 19234, 3737], np.uint32)  # Of 2**15.
_ONE, _SRGB_GAMMA = 100_000, 45455


def _read_chunks(data: bytes) -> dict[bytes, bytes]:
    """The contents under each name, joined. A damaged chunk is skipped if the image can do without it."""
    parts: dict[bytes, list[bytes]] = {}
    offset = len(SIGNATURE)
    while b"IEND" not in parts:
        length, name = unpack(">I4s", data, offset)
        (checksum,) = unpack(">I", data, offset + 8 + length)
        body, offset = data[offset + 8 : offset + 8 + length], offset + 12 + length
        if zlib.crc32(body, zlib.crc32(name)) == checksum:
            parts.setdefault(name, []).append(body)
        elif not name[:1].islower():
            raise InvalidArgumentError(f"the PNG chunk {name!r} does not match its checksum")
    return {name: b"".join(bodies) for name, bodies in parts.items()}


def _read_samples(stream: bytes, height: int, width: int, count: int, depth: int, interlaced: int) -> Array:
    def read(mode: str, layout: str) -> Array:
        return decompress("zip", mode, height, width, stream, layout, interlaced)

    if depth < 8:
        return read("P", f"P;{depth}")
    if mode := _MODE_BY_BYTES.get(count * depth // 8):
        return read(mode, mode).view(">u2").astype(np.uint16) if depth == 16 else read(mode, mode)
    # Pillow keeps one byte of each wide colour sample, so the image is read once for each.
    mode = _MODE_BY_BYTES[count]
    return read(mode, f"{mode};16B").astype(np.uint16) << 8 | read(mode, f"{mode};16L")


def _look_up(indices: Array, palette: bytes, opacities: bytes) -> Array:
    if not 0 < len(palette) <= 768 or len(palette) % 3:
        raise InvalidArgumentError(f"the PNG palette has {len(palette)} bytes")
    table = np.frombuffer(palette.ljust(768, b"\0"), np.uint8).reshape(256, 3)
    if 0 < len(opacities) <= len(palette) // 3:
        table = with_alpha(table, np.frombuffer(opacities.ljust(256, b"\xff"), np.uint8))
    return table.take(indices[..., 0], 0)


def _gamma(chunks: dict[bytes, bytes]) -> int:
    """The power of the light that the samples hold, in units of 1 / _ONE."""
    early = dict(takewhile(lambda chunk: chunk[0] not in (b"PLTE", b"IDAT"), chunks.items()))
    if len(early.get(b"sRGB", b"")) == 1:
        return _SRGB_GAMMA
    return (len(stated := early.get(b"gAMA", b"")) == 4 and int.from_bytes(stated)) or _ONE


def _inverse(gamma: int) -> int:
    return max(round(_ONE * _ONE / gamma), 1)


def _is_linear(gamma: int) -> bool:
    return abs(gamma - _ONE) <= _ONE // 20


def _raised(samples: Array, gamma: int, dropped_bits: int) -> Array:
    """To a power, by a table that leaves out each sample's lowest bits."""
    most = np.iinfo(samples.dtype).max
    levels = np.linspace(0, 1, (most >> dropped_bits) + 1) ** (1 if _is_linear(gamma) else gamma / _ONE)
    return (levels * most + 0.5).astype(samples.dtype)[samples >> dropped_bits]


def _to_gray(colors: Array, chunks: dict[bytes, bytes], wide: bool) -> Array:
    """The channels are weighted as amounts of light, if the file says how its samples relate to those."""
    gamma, is_deep = _gamma(chunks), colors.itemsize == 2
    if _is_linear(gamma) and _is_linear(_inverse(gamma)):
        return ((colors @ _GRAY_WEIGHTS + is_deep * (1 << 14)) >> 15).astype(colors.dtype)
    significant = min(max(chunks.get(b"sBIT", b"")[:3], default=0) or 16, 16 if wide else 11)
    dropped = min(16 - significant, 8) if is_deep else 0
    light = (_raised(colors, _inverse(gamma), dropped) @ _GRAY_WEIGHTS + (1 << 14)) >> 15
    gray = _raised(light.astype(colors.dtype), _inverse(_inverse(gamma)), dropped)
    already_gray = _raised(colors[..., 0], _ONE, dropped)
    if is_deep and not wide:  # These alone are rounded to a byte, and not cut.
        halfway = ((np.arange(255) * 257 + 128) * (0xFFFF >> dropped) + 0x8000) // 0xFFFF
        already_gray = halfway.searchsorted(colors[..., 0] >> dropped).astype(np.uint16) << 8
    return np.where((colors == colors[..., :1]).all(2), already_gray, gray)


def _with_channels(samples: Array, channels: int, depth: int, clear: bytes) -> Array:
    """`clear` is the one colour that is transparent, if there is one."""
    count, most = samples.shape[2], np.iinfo(samples.dtype).max
    colors = samples[..., : 3 if count > 2 else 1]
    alpha: Array | int = samples[..., -1] if count % 2 == 0 else 2**depth - 1
    if channels == 4 and count % 2 and len(clear) == 2 * count:
        alpha = (colors != np.frombuffer(clear, ">u2") & (2**depth - 1)).any(2) * most
    if depth < 8 and count == 1:
        colors = colors * (most // (2**depth - 1))
    if channels == count > 1:
        return samples
    if channels > 2 and count < 3:
        colors = colors.repeat(3, 2)
    return with_alpha(colors, alpha) if channels == 4 else colors


def decode(data: bytes, channels: int, wide: bool) -> Array:
    """The result is uint16 if `wide`, else uint8. Zero channels means those that the file has."""
    chunks = _read_chunks(data)
    width, height, depth, color_type, *methods, interlaced = unpack(">IIBBBBB", chunks.get(b"IHDR", b""))
    count, depths = _COLOR_TYPES.get(color_type, (0, ()))
    if depth not in depths or any(methods) or interlaced > 1:
        raise InvalidArgumentError(f"the PNG header is invalid: colour type {color_type}, {depth} bits")
    check_size((1, height, width, 1), data)
    samples = _read_samples(chunks.get(b"IDAT", b""), height, width, count, depth, interlaced)
    clear = chunks.get(b"tRNS", b"")
    if color_type == _INDEXED:
        samples, clear = _look_up(samples, chunks.get(b"PLTE", b""), clear), b""
    if channels == 1 and samples.shape[2] > 2:
        pixels = _to_gray(samples[..., :3], chunks, wide)[..., None]
    else:
        pixels = _with_channels(samples, channels or samples.shape[2], depth, clear)
    if wide == (depth == 16):
        return pixels
    return pixels * np.uint16(257) if wide else (pixels >> 8).astype(np.uint8)


def _chunk(name: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def _filtered(rows: Array, pixel_size: int) -> Array:
    """Each row after the filter that leaves it the smallest differences, behind that filter's number."""
    framed = np.zeros((len(rows) + 1, rows.shape[1] + pixel_size), np.int16)
    framed[1:, pixel_size:] = rows
    left, above, corner = framed[1:, :-pixel_size], framed[:-1, pixel_size:], framed[:-1, :-pixel_size]
    to_left, to_above, to_corner = abs(above - corner), abs(left - corner), abs(left + above - 2 * corner)
    paeth = corner + (above - corner) * (to_above <= to_corner)
    paeth += (left - paeth) * (to_left <= np.minimum(to_above, to_corner))
    guesses = left, above, (left + above) >> 1, paeth
    options = np.stack([rows, *(rows - guess.astype(np.uint8) for guess in guesses)])
    best = np.minimum(options, -options).sum(2, dtype=np.uint32).argmin(0)
    return np.column_stack([best.astype(np.uint8), options[best, np.arange(len(rows))]])


def encode(image: Array, compression: int) -> bytes:
    height, width, channels = image.shape
    color_type = next(number for number, (count, _) in _COLOR_TYPES.items() if count == channels)
    header = struct.pack(">IIBB3x", width, height, 8 * image.itemsize, color_type)
    rows = image.astype(image.dtype.newbyteorder(">"), order="C").reshape(height, -1).view(np.uint8)
    compressor = zlib.compressobj(compression, strategy=zlib.Z_FILTERED)
    stream = compressor.compress(_filtered(rows, channels * image.itemsize).tobytes()) + compressor.flush()
    return SIGNATURE + _chunk(b"IHDR", header) + _chunk(b"IDAT", stream) + _chunk(b"IEND", b"")
