"""TFRecord files come back as they were written, and damage is reported with its place."""

import gzip
import random
import signal
import subprocess
import sys

import pytest

import tailrace as tr
from tailrace.api.io.records import tf_record_iterator
from tailrace.formats import tfrecords
from tailrace.storage.handles import WriteHandle

KINDS = ["", "GZIP", "ZLIB"]


def written(path, records, kind=""):
    with tr.io.TFRecordWriter(path, kind) as writer:
        for record in records:
            writer.write(record)
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_records_of_any_size_are_read_from_any_of_their_offsets(tmp_path, kind):
    rng = random.Random(0)
    records = [rng.randbytes(rng.choice([0, 1, 100, 70_000])) for _ in range(40)] + [bytes(3_000_000), b"z"]
    path = written(tmp_path / "a", records, kind)
    for skipped in (0, 1, 25, len(records)):
        offset = sum(len(x) + tfrecords.FRAME_BYTES for x in records[:skipped])
        assert list(tfrecords.records_in(path, kind, offset)) == records[skipped:]


@pytest.mark.parametrize("at", range(19, 38))
def test_damage_is_found_after_the_sound_records(tmp_path, at):
    data = written(path := tmp_path / "a", [b"one", b"two"]).read_bytes()
    for damaged in (data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], data[: max(at, 20)]):
        path.write_bytes(damaged)
        records = tfrecords.records_in(path)
        assert next(records) == b"one"
        with pytest.raises(tr.errors.DataLossError, match=f"offset 19 of {path}"):
            next(records)


@pytest.mark.parametrize(("kind", "given"), [(a, b) for a in KINDS for b in KINDS if a != b])
def test_the_wrong_compression_is_named(tmp_path, kind, given):
    with pytest.raises(tr.errors.DataLossError, match=f"pass compression_type={kind!r}"):
        list(tfrecords.records_in(written(tmp_path / "a", [b"one"], kind), given))


def test_truncated_and_joined_gzip_files(tmp_path):
    data = written(path := tmp_path / "a", [random.Random(0).randbytes(99)], "GZIP").read_bytes()
    path.write_bytes(data + gzip.compress(b"") + data + bytes(9))
    assert len(list(tfrecords.records_in(path, "GZIP"))) == 2
    for size in (5, 12, 60):
        path.write_bytes(data[:size])
        with pytest.raises(tr.errors.DataLossError, match="truncated"):
            list(tfrecords.records_in(path, "GZIP"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_reader_follows_a_writer_that_is_then_dropped(tmp_path, kind):
    writer = tr.io.TFRecordWriter(tmp_path / "a", kind)
    reader = tf_record_iterator(tmp_path / "a", kind)
    for record in (b"one", b"two"):
        writer.write(record)
        writer.flush()
        assert list(reader) == [record]
    writer.write(b"three")
    del writer
    assert list(reader) == [b"three"]


def test_bad_uses_of_a_writer(tmp_path):
    with pytest.raises(ValueError, match="'gzip'"):
        tr.io.TFRecordWriter(tmp_path / "a", "gzip")
    with pytest.raises(tr.errors.NotFoundError):
        tr.io.TFRecordWriter(tmp_path / "no" / "a")
    with tr.io.TFRecordWriter(tmp_path / "a") as writer, pytest.raises(TypeError, match="SerializeToString"):
        writer.write(tr.train.Example())
    with pytest.raises(tr.errors.FailedPreconditionError, match="closed"):
        writer.write(b"")


FORKING = """
import os, sys
import tailrace as tr

with tr.io.TFRecordWriter(*sys.argv[1:]) as writer:
    for k in range(3000):
        writer.write(b"%050d" % k)
    if not os.fork():
        writer.write(b"child")
        sys.exit()
    os.wait()
"""


@pytest.mark.parametrize(("kind", "extra"), [("", [b"child"]), ("GZIP", [])])
def test_a_forked_child_repeats_none_of_its_parents_records(tmp_path, kind, extra):
    command = [sys.executable, "-c", FORKING, tmp_path / "a", kind]
    errors = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert ("only the process that opened it" in errors) == bool(kind)
    assert sorted(tfrecords.records_in(tmp_path / "a", kind)) == [b"%050d" % k for k in range(3000)] + extra


@pytest.mark.parametrize("kind", KINDS)
def test_ctrl_c_loses_no_record_that_was_written(tmp_path, monkeypatch, kind):
    def append_after_ctrl_c(*arguments):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGINT)
        WriteHandle.append(*arguments)

    with tr.io.TFRecordWriter(tmp_path / "a", kind) as writer:
        writer.write(b"one")
        monkeypatch.setattr(WriteHandle, "append", append_after_ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            writer.write(bytes(70_000))
    assert list(tfrecords.records_in(tmp_path / "a", kind)) == [b"one", bytes(70_000)]
