"""A damaged file gives rows, refusals or an OpError, and never another exception."""

import io
import json
import os
import random
import warnings
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tailrace as tr
from tailrace.core.errors import OpError
from tailrace.scoring.blocks import Field
from tests.support.read_rows import read

SEEDS = int(os.environ.get("TAILRACE_TEST_SEEDS", "30"))
FIELDS = [Field("id"), Field("n", tr.int32), Field("v", tr.float32, (None,)), Field("s", tr.string, (), True)]
TABLE = {"id": ["a", "b", "c"], "n": [1, 2, 3], "v": [[1.5, 2], [3, 4], [5, 6]], "s": ["é", "", 'x"']}
ROWS = [dict(zip(TABLE, row, strict=True)) for row in zip(*TABLE.values(), strict=True)]
INSERTED = [b"", b"\0", b"\xff", b"9" * 30, *(bytes([byte]) for byte in b'",;.-[]{}\\\r\n ')]


def saved(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


FILES = {
    "csv": lambda: 'id,n,v,s\na,1,"[1.5, 2]",é\nb,2.0,3,\nc,3,4,"x""\n"\n'.encode(),
    "tsv": lambda: b"Title\r\n\r\nid;n;v\r\na;1.000;1,5\r\nb;2,0;1.234,5\r\nc;1.234,0;1\r\n",
    "jsonl": lambda: "\n".join(map(json.dumps, ROWS)).encode(),
    "json": lambda: json.dumps(ROWS, indent=1).encode(),
    "npy": lambda: saved(lambda x: np.save(x, np.ones(3, [("id", "U2"), ("n", "f8"), ("v", "i2", 2)]))),
    "npz": lambda: saved(lambda x: np.savez_compressed(x, **TABLE)),
    "parquet": lambda: saved(lambda x: pq.write_table(pa.table(TABLE), x, store_schema=False)),
}


@pytest.mark.parametrize("format", FILES)
def test_damage_is_reported(format, tmp_path):
    path, whole = tmp_path / f"rows.{format}", FILES[format]()
    path.write_bytes(whole)
    assert not read(path, FIELDS)[1]
    for seed in range(SEEDS):
        chance, data = random.Random(seed), bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data))
            data[at : at + chance.choice([0, 1, 1, 1, 5])] = chance.choice([*INSERTED, chance.randbytes(1)])
        path.write_bytes(data)
        with suppress(OpError), warnings.catch_warnings(action="ignore"):  # NumPy warns of odd headers.
            rows, refusals = read(path, FIELDS, max_row_bytes=chance.choice([100, 10_000]))
            assert not rows.keys() & refusals.keys()
