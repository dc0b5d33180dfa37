"""Small image files for the decoders' tests, including kinds that Pillow cannot write."""

import base64
import io
import struct
import zlib

import numpy as np
from PIL import Image


def pixels(*shape, top=256, seed=0):
    return (
        np.random.RandomState([seed, *shape]).randint(0, top, shape).astype(np.uint8 if top <= 256 else ">u2")
    )


def saved(mode, height, width, format, frames=1, **options):
    first, *rest = (
        Image.frombytes(mode, (width, height), pixels(height, width, len(mode), seed=i).tobytes())
        for i in range(frames)
    )
    file = io.BytesIO()
    first.save(file, format, **options, **({"save_all": True, "append_images": rest} if rest else {}))
    return file.getvalue()


def jpeg(height=19, width=21, mode="RGB", **options):
    return saved(mode, height, width, "JPEG", **options)


def with_frame(data, height, width, sampling=None):
    """A baseline JPEG that declares another size, and perhaps other factors for its first component."""
    at = data.index(b"\xff\xc0") + 5
    factors = data[at + 6] if sampling is None else sampling
    return data[:at] + struct.pack(">HH2sB", height, width, data[at + 4 : at + 6], factors) + data[at + 7 :]


def png(color_type, depth, interlaced=False, size=(5, 7), declared=None, **chunks):
    samples = pixels(*size, {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[color_type], top=2**depth)
    samples[0, 0] = 1
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    passes = [samples[y::down, x::across] for y, x, down, across in (adam7 if interlaced else [(0, 0, 1, 1)])]
    rows = [row for part in passes for row in part if row.size]
    if depth < 8:
        rows = [np.packbits(np.unpackbits(row, 1)[:, -depth:]) for row in rows]
    height, width = declared or size
    parts = {"IHDR": struct.pack(">IIBB2xB", width, height, depth, color_type, interlaced)}
    if color_type == 3:
        parts |= {name: body for name, body in chunks.items() if name != "tRNS"}
        parts["PLTE"] = pixels(2**depth, 3).tobytes()
    stream = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows), 0)
    named = [(name.encode(), body) for name, body in (parts | chunks | {"IDAT": stream, "IEND": b""}).items()]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(f">I4s{len(body)}sI", len(body), name, body, zlib.crc32(name + body))
        for name, body in named
    )


def gif_frame(height, width, top=0, left=0, transparent=None, interlaced=False, own_palette=False, colors=4):
    """Codes of 8 bits, with a clear code before each pixel so that they never widen."""
    control = b"" if transparent is None else struct.pack("<3sB2xBx", b"!\xf9\x04", 9, transparent)
    header = struct.pack("<c4HB", b",", left, top, width, height, 0x40 * interlaced | 0x81 * own_palette)
    palette = pixels(4, 3, seed=1).tobytes() if own_palette else b""
    codes = b"".join(bytes([2, 128, index]) for index in pixels(height, width, top=colors).flat)
    return control + header + palette + b"\x07" + codes + b"\x01\x81\0"


def gif(*frames):
    return b"GIF89a" + struct.pack("<HHB2x", 12, 12, 0x81) + pixels(4, 3).tobytes() + b"".join(frames) + b";"


def bmp(bits, height=3, width=5):
    body = pixels(abs(height), (bits // 8 * width + 3) // 4 * 4).tobytes()
    return struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(body), 54, 40, width, height, 1, bits) + body


# Kept as bytes, since the WebP encoder's output changes from version to version.
WEBP = {
    "lossy": base64.b64decode(
        "UklGRlYAAABXRUJQVlA4IEoAAADwAQCdASoEAAMAAUAmJZACdDBQAZCDfcAA/cTHvJP9A/tt2GpJxZ8aBLXHjx5ruBEeacjj"
        "Yreb3NMXSux/sr2HeX5UTt47/j8gAA=="
    ),
    "lossless_alpha": base64.b64decode(
        "UklGRkQAAABXRUJQVlA4TDcAAAAvAUAAEB8gECA+lEmTJU8ogPhr5ZFABj2BAPGfoE2FAgIBIkGVOkPyoh9I4xRkA5Spwiai"
        "/7EDAA=="
    ),
    "animated": base64.b64decode(
        "UklGRrwAAABXRUJQVlA4WAoAAAACAAAAAQAAAQAAQU5JTQYAAAAAAAAAAABBTk1GQgAAAAAAAAAAAAEAAAEAAAAAAAJWUDhM"
        "KQAAAC8BQAAAHyAQICJsuRdiR0hAxrLshU2EBMRFTfXG7fkPLyk3wDpE9D8EAEFOTUZGAAAAAAAAAAAAAQAAAQAAAAAAAFZQ"
        "OEwtAAAALwFAAAAfIBAgUvRIdShFIJuGdo5kEggQHYJUirQw/2GEsg/IBihThVlE/+MDAA=="
    ),
}
