"""File datasets across the edges of their blocks, in checkpoints, and in a loaded model's sandbox."""

import csv
import gzip
import io
import random

import numpy as np
import pytest

import tailrace as tr
from tailrace.formats import streams

_random = random.Random(0)
ROWS = [[str(k), "".join(_random.choices('ab ,"\n\r', k=_random.randrange(1, 30)))] for k in range(60)]
WORDS = [b"%04d" % k for k in range(60)]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(streams, "_FIRST_BLOCK_BYTES", 7)
    monkeypatch.setattr(streams, "_BLOCK_BYTES", 23)


def source(kind, path, compression):
    """A dataset of the file twice, and what the file holds."""
    paths, pack = [path, path], gzip.compress if compression else bytes
    if kind == "records":
        with tr.io.TFRecordWriter(path, compression) as writer:
            for word in WORDS:
                writer.write(word)
        return tr.data.TFRecordDataset(paths, compression), WORDS
    if kind == "lines":
        path.write_bytes(pack(b"\r\n".join(WORDS)))
        return tr.data.TextLineDataset(paths, compression), WORDS
    if kind == "fixed":
        path.write_bytes(pack(b"".join([b"h" * 30, *WORDS, b"f" * 30])))
        return tr.data.FixedLengthRecordDataset(paths, 4, 30, 30, compression_type=compression), WORDS
    csv.writer(text := io.StringIO()).writerows([["n", "s"], *ROWS])
    path.write_bytes(pack(text.getvalue().encode()))
    dataset = tr.data.experimental.CsvDataset(paths, [0, ""], compression, header=True)
    return dataset, [(int(n), s.encode()) for n, s in ROWS]


def resumed(dataset, count, folder):
    """All its elements, the later ones from an iterator that is restored after so many."""
    first, second = iter(dataset), iter(dataset)
    elements = [next(first) for _ in range(count)]
    tr.train.Checkpoint(x=second).read(tr.train.Checkpoint(x=first).write(str(folder / "position")))
    return [tr.nest.map_structure(lambda x: x.numpy(), x) for x in (*elements, *second)]


@pytest.mark.parametrize("compression", ["", "GZIP"])
@pytest.mark.parametrize("kind", ["records", "lines", "fixed", "csv"])
def test_reading_resumes_from_a_checkpoint(tmp_path, kind, compression):
    dataset, expected = source(kind, tmp_path / "file", compression)
    for count in (0, 13, 60, 119):
        assert resumed(dataset, count, tmp_path) == expected * 2


@pytest.mark.parametrize("capacity", [1, 7, 500])
def test_blocks_are_mapped_and_shuffled_as_single_elements_are(tmp_path, capacity):
    lines, _ = source("lines", tmp_path / "file", "")
    numbers = lines.map(tr.strings.to_number)
    one_by_one = numbers.filter(lambda _: True)
    shuffled, expected = (x.shuffle(capacity, 1, False) for x in (numbers, one_by_one))
    for count in (0, 13, 119):
        assert resumed(shuffled, count, tmp_path) == list(expected.as_numpy_iterator())
    np.testing.assert_array_equal(resumed(one_by_one.map(abs), 13, tmp_path), [*range(60)] * 2)


def test_a_bad_line_is_named(tmp_path):
    (path := tmp_path / "file").write_bytes(b"1,2\n3,x\n")
    with pytest.raises(tr.errors.InvalidArgumentError, match=f"'3,x.*offset 4 of {path}"):
        list(tr.data.experimental.CsvDataset(path, [0, 0]))


def test_a_loaded_model_reads_only_the_files_that_it_is_fed(tmp_path):
    source("lines", path := tmp_path / "file", "")
    module, spec = tr.Module(), [tr.TensorSpec([], tr.string)]
    module.fed = tr.function(lambda x: tr.data.TextLineDataset(x).take(1).get_single_element(), spec)
    module.own = tr.function(lambda: module.fed(str(path)), [])
    module.listing = tr.function(lambda: tr.io.matching_files(f"{tmp_path}/*"), [])
    tr.saved_model.save(module, str(tmp_path / "model"))
    loaded = tr.saved_model.load(str(tmp_path / "model"))
    assert loaded.fed(tr.constant(str(path))).numpy() == WORDS[0]
    for function in (loaded.own, loaded.listing):
        with pytest.raises(tr.errors.PermissionDeniedError):
            function()
