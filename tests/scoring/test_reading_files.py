"""The binary formats, images, plain text, and the folders and patterns that name files."""

import gzip
import zlib
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tailrace as tr
from tailrace.core import protos
from tailrace.core.errors import DataLossError, InvalidArgumentError, NotFoundError
from tailrace.formats import tfrecords
from tailrace.scoring.blocks import Field
from tailrace.scoring.readers import ReadOptions, list_inputs
from tests.support.read_rows import read, read_all


def example(**features):
    message = protos.Example()
    for name, values in features.items():
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
        getattr(message.features.feature[name], kind).value.extend(values)
    return message.SerializeToString()


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
def test_records_and_their_features(compress, tmp_path):
    records = [example(id=[b"a"], x=[1, 2]), example(x=[1.5]), example(x=[3]), example(x=[4, 5])]
    (path := tmp_path / "data-00000-of-00001").write_bytes(compress(b"".join(map(tfrecords.framed, records))))
    assert read_all(path, [Field("record", tr.string)]) == [(record,) for record in records]
    rows, refusals = read(path, [Field("id"), Field("x", tr.float32, (2,))])
    assert (rows, list(refusals)) == ({1: (b"a", [1, 2]), 4: (None, [4, 5])}, [2, 3])
    assert "record 3 of" in refusals[3]
    assert read(path, [Field("x")])[0] == {1: (b"[1, 2]",), 3: (b"[3]",), 4: (b"[4, 5]",)}
    with pytest.raises(InvalidArgumentError, match="holds string, but int64"):
        read(path, [Field("id", tr.int64)])


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda x: x.astype(">f8")])
def test_arrays_are_read_some_rows_at_a_time(layout, tmp_path, monkeypatch):
    for budget in ("CHUNK_BYTES", "_TRANSPOSED_BYTES"):
        monkeypatch.setattr(f"tailrace.scoring.readers.arrays.{budget}", 150)
    x, names = np.arange(30.0).reshape(5, 2, 3), np.array(list("abcdé"))
    np.save(tmp_path / "x.npy", layout(x))
    assert read_all(tmp_path / "x.npy", [Field("value", tr.int8, (2, 3, 1))]) == [
        (r.tolist(),) for r in x[..., None]
    ]
    np.savez_compressed(tmp_path / "x.npz", x=layout(x), id=names, version=1)
    (tmp_path / "x.npz.gz").write_bytes(gzip.compress((tmp_path / "x.npz").read_bytes()))
    for name in ("x.npz", "x.npz.gz"):
        rows = read_all(tmp_path / name, [Field("id"), Field("x", tr.float32, (None, 3))])
        assert rows == [(key.encode(), row.tolist()) for key, row in zip(names, x, strict=True)]


def test_arrays_that_do_not_fit(tmp_path):
    np.save(path := tmp_path / "x.npy", [1, 1.5, np.nan, 2.0**63, -1])
    assert list(read(path, [Field("value", tr.int64)])[1]) == [2, 3, 4]
    assert list(read(path, [Field("value", tr.uint8)])[0]) == [1]
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DataLossError, match="ends before its last row"):
        read(path, [Field("value", tr.float32)])
    np.save(path, np.zeros((1, 2, 3)))
    assert "shape [2, 3], but [3, 2]" in read(path, [Field("value", tr.float32, (3, 2))])[1][1]
    np.save(path, np.array([{}]))
    with pytest.raises(InvalidArgumentError, match="Python objects"):
        read(path, [Field("value", tr.float32)])
    np.savez(path := tmp_path / "x.npz", a=[1], b=[1, 2])
    with pytest.raises(InvalidArgumentError, match="'a' has 1, 'b' has 2"):
        read(path, [Field("a", tr.int64), Field("b")])


def test_the_names_in_an_archive_may_have_slashes(tmp_path):
    np.savez(path := tmp_path / "x.npz", **{"query/ids": [1], "document/ids": [2]})
    assert read_all(path, [Field("query/ids", tr.int64), Field("document/ids", tr.int64)]) == [(1, 2)]


def test_a_structured_array_has_columns(tmp_path):
    np.save(path := tmp_path / "x.npy", np.array([(1, [2, 3])], [("a", "i2"), ("b", "f4", 2)]))
    assert read_all(path, [Field("b", tr.float32, (2,)), Field("a"), Field("b")]) == [
        ([2, 3], 1, b"[2.0, 3.0]")
    ]


def test_parquet(tmp_path):
    table = {
        "id": [2**62 + 1, None, 3, 4, 5],
        "day": [date(2024, 1, 2)] * 5,
        "price": [Decimal("0.10")] * 5,
        "town": pa.array(["é", None, "b", "b", ""]).dictionary_encode(),
        "m": [[[1, 2]], None, [[1], [2, 3]], [[1, None]], [[3, 4], [5, 6]]],
        "flag": [True, None, False, False, False],
        "point": [{"x": 1}] * 5,
    }
    pq.write_table(pa.table(table), path := tmp_path / "rows.parquet", row_group_size=3)
    fields = [
        *map(Field, ["id", "day", "price", "point"]),
        Field("price", tr.float64),
        Field("town", tr.string, (1,), is_optional=True),
        Field("m", tr.float32, (None, 2), is_optional=True),
        Field("flag", tr.int32, is_optional=True),
    ]
    rows, refusals = read(path, fields)
    same = b"2024-01-02", b"0.10", b'{"x": 1}', 0.1
    assert rows == {
        1: (2**62 + 1, *same, ["é".encode()], [[1, 2]], 1),
        2: (None, *same, None, None, None),
        5: (5, *same, [b""], [[3, 4], [5, 6]], 0),
    }
    assert list(refusals) == [3, 4]
    with pytest.raises(InvalidArgumentError, match="'town' holds string, but float32"):
        read(path, [Field("town", tr.float32)])
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(DataLossError, match="as Parquet"):
        read(path, fields)


def test_a_folder_of_images(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    png = tr.io.encode_png(pixels).numpy()
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    for name, data in {
        "a/2.PNG": png,
        "_1.png": png,
        "b.jpg": b"no",
        ".c.png": png,
        "labels.csv": b"",
    }.items():
        (tmp_path / name).write_bytes(data)
    paths = [bytes(tmp_path / name) for name in ("_1.png", "a/2.PNG", "b.jpg")]
    assert read_all(tmp_path, [Field("path"), Field("image", tr.string)]) == list(
        zip(paths, [png, png, b"no"], strict=True)
    )
    resized = tr.image.resize(pixels, (4, 3)).numpy()
    for pixel_range, expected in {
        None: resized / 255,
        "-1..1": resized / 127.5 - 1,
        "0..255": resized,
    }.items():
        rows, refusals = read(tmp_path, [Field("image", tr.float32, (4, 3, 3))], pixel_range=pixel_range)
        assert rows == {1: (expected.tolist(),), 2: (expected.tolist(),)}
        assert "b.jpg" in refusals[3]
    rows = read_all(tmp_path / "_*.png", [Field("image", tr.uint8, (3, None, None))])
    assert rows == [(pixels.transpose(2, 0, 1).tolist(),)]


def test_plain_text_has_a_row_for_each_line(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b'text, and "more\r\n\n 2 \n\xff')
    rows, refusals = read(path, [Field("line", tr.string, (1,))])
    assert (rows, list(refusals)) == ({1: ([b'text, and "more'],), 3: ([b" 2 "],)}, [4])


def test_folders_and_patterns_of_shards(tmp_path):
    def names(name, **options):
        return [entry.path.name for entry in list_inputs([str(tmp_path / name)], ReadOptions(**options))]

    for name in ("b.csv.gz", "a.csv", "_SUCCESS", ".a.csv.crc", "README.txt"):
        (tmp_path / name).touch()
    assert names("") == names("*.csv*") == ["a.csv", "b.csv.gz"]
    assert read_all(tmp_path, [Field("x")]) == []
    (tmp_path / "c.jsonl").touch()
    with pytest.raises(InvalidArgumentError, match="--input-format"):
        names("")
    assert names("", input_format="jsonl") == ["c.jsonl"]
    for name in ("*.npy", "d.csv"):
        with pytest.raises(NotFoundError):
            names(name)


def test_files_at_a_url():
    tr.io.gfile.makedirs("memory://scoring-shards")
    with tr.io.gfile.GFile("memory://scoring-shards/a.csv", "w") as file:
        file.write("x,y\n1,2\n")
    try:
        for name in ("memory://scoring-shards", "memory://scoring-shards/*.csv"):
            assert read_all(name, [Field("y", tr.int64)]) == [(2,)]
    finally:
        tr.io.gfile.rmtree("memory://scoring-shards")
