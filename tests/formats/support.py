"""Shared by the tests of the formats and by `tools.record formats`, which writes `recorded/`."""

import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np

from tailrace.formats.checkpoint import checksums

RECORDED = Path(__file__).parent / "recorded"

# Has short and long literals, near and far copies, and copies that overlap themselves.
SNAPPY_SAMPLE = (bytes(range(256)) + b"ab" * 90 + b"layer/kernel" + bytes(3000) + b"layer/bias") * 2


def describe(value):
    """An array as JSON, exact to the bit."""
    array = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
    if array.dtype.fields:  # How TensorFlow marks quantized types.
        array = array.view(array.dtype[0])
    data = ",".join(x.hex() for x in array.flat) if array.dtype.hasobject else array.tobytes().hex()
    return f"{array.dtype.name}{list(array.shape)} {data}"


@cache
def expected():
    return json.loads((RECORDED / "expected.json").read_text())


def copy(name, tmp_path):
    return Path(shutil.copytree(RECORDED / name, tmp_path / name))


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encode_block(entries):
    """Entries are (bytes shared with the previous key, the rest of the key, value)."""
    body = b"".join(
        varint(n) + varint(len(key)) + varint(len(value)) + key + value for n, key, value in entries
    )
    return body + bytes(4) + (1).to_bytes(4, "little")


def write_table(path, block, compression=0):
    """A table of one block, with valid checksums whatever the block holds."""

    def sealed(data):
        return data + checksums.mask(checksums.extend(0, data)).to_bytes(4, "little")

    body = sealed(block + bytes([compression]))
    index = encode_block([(0, b"\xff", varint(0) + varint(len(block)))])
    handles = bytes(2) + varint(len(body)) + varint(len(index))
    path.write_bytes(
        body + sealed(index + b"\0") + handles.ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")
    )


def as_block(records):
    return encode_block((0, key, value) for key, value in sorted(records.items()))
