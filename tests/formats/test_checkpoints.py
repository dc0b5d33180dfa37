from contextlib import contextmanager

import numpy as np
import pytest

from tailrace.core import dtypes, errors, protos
from tailrace.formats.checkpoint import bundle, is_checkpoint, load_checkpoint, parse_slice_spec, snappy
from tailrace.formats.checkpoint.slices import stored_key
from tailrace.formats.checkpoint.table import SortedTable
from tests.formats.support import (
    RECORDED,
    SNAPPY_SAMPLE,
    as_block,
    copy,
    describe,
    encode_block,
    expected,
    varint,
    write_table,
)

CHECKPOINTS = expected()["checkpoints"]
SHARD = "ckpt.data-00000-of-00001"


def values(reader):
    return {name: describe(reader.read(name)) for name in reader.names()}


@contextmanager
def edited(folder, key, cls=protos.BundleEntryProto):
    """Change one record of an index, and keep its checksums valid."""
    records = dict(SortedTable(folder / "ckpt.index").items())
    message = cls.FromString(records[key])
    yield message, records
    write_table(folder / "ckpt.index", as_block(records | {key: message.SerializeToString()}))


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_matches_tensorflow(name):
    """CKPT-2, CKPT-3, CKPT-5"""
    reader, recorded = load_checkpoint(RECORDED / name / "ckpt"), CHECKPOINTS[name]
    assert reader.names() == sorted(recorded["shapes"])
    assert reader.get_variable_to_shape_map() == recorded["shapes"]
    assert reader.get_variable_to_dtype_map() == recorded["dtypes"]
    assert values(reader) == recorded["values"]


def test_debug_string():
    """CKPT-2"""
    assert load_checkpoint(RECORDED / "v2").debug_string().decode() == CHECKPOINTS["v2"]["debug"]


@pytest.mark.parametrize("name", ["v1", "v2"])
def test_arrays_are_ours(name):
    """CKPT-3"""
    reader = load_checkpoint(RECORDED / name)
    assert type(reader.get_tensor("scalar")) is np.float32
    assert reader.get_tensor(b"text") == b"a\0"
    assert type(reader.read("scalar")) is type(reader.read("text")) is np.ndarray
    array = reader.read("int32")
    assert array.ctypes.data % 64 == 0
    array += 1
    assert values(reader) == CHECKPOINTS[name]["values"]


def test_tensor_larger_than_a_chunk(monkeypatch):
    """CKPT-3"""
    monkeypatch.setattr(bundle, "_CHUNK_BYTES", 7)
    assert values(load_checkpoint(RECORDED / "v2")) == CHECKPOINTS["v2"]["values"]


@pytest.mark.parametrize(
    ("path", "prefix"),
    [
        ("v2/ckpt.index", "v2/ckpt"),
        (f"v2/{SHARD}", "v2/ckpt"),
        ("v1_sharded", "v1_sharded/ckpt"),
        ("v1_sharded/ckpt-?????-of-00002", "v1_sharded/ckpt"),
        ("v1_sharded/ckpt-00001-of-00002", "v1_sharded/ckpt"),
        ("training", "training/model.ckpt-2"),
        ("training/checkpoint", "training/model.ckpt-2"),
        ("training/model.ckpt-1", "training/model.ckpt-1"),
        ("tf2", "tf2/variables/variables"),
        ("tf2/variables", "tf2/variables/variables"),
    ],
)
def test_ways_to_name_one(path, prefix):
    """CKPT-1"""
    assert is_checkpoint(RECORDED / path)
    assert load_checkpoint(str(RECORDED / path)).prefix == str(RECORDED / prefix)


@pytest.mark.parametrize(
    ("path", "error", "complaint"),
    [
        ("training/model.ckpt", errors.NotFoundError, "'model.ckpt-1', 'model.ckpt-2'"),
        ("graph", errors.NotFoundError, "holds no checkpoint"),
        ("graph/graph.pb", errors.DataLossError, "another kind of file"),
    ],
)
def test_no_checkpoint_there(path, error, complaint):
    """CKPT-1"""
    assert not is_checkpoint(RECORDED / path)
    with pytest.raises(error, match=complaint):
        load_checkpoint(RECORDED / path)


def test_v2_wins_over_v1(tmp_path):
    """CKPT-1"""
    folder = copy("v2_sharded", tmp_path)
    (folder / "ckpt").write_bytes((RECORDED / "v1/ckpt").read_bytes())
    assert load_checkpoint(folder / "ckpt").has_tensor("rows")


def test_state_file(tmp_path):
    """CKPT-1"""
    folder = copy("training", tmp_path)
    state = folder / "checkpoint"
    for moved_from in (f"{tmp_path.as_posix()}/gone/", r"C:\\runs\\"):
        state.write_text(f'model_checkpoint_path: "{moved_from}model.ckpt-1"')
        assert load_checkpoint(folder).prefix == str(folder / "model.ckpt-1")
    state.write_text('model_checkpoint_path: "model.ckpt-3"')
    with pytest.raises(errors.NotFoundError, match="ckpt-3"):
        load_checkpoint(folder)
    state.unlink()
    with pytest.raises(errors.InvalidArgumentError, match="2 checkpoints"):
        load_checkpoint(folder)


@pytest.mark.parametrize("method", ["get_tensor", "read", "shape", "dtype"])
def test_unknown_name(method):
    """CKPT-4"""
    reader = load_checkpoint(RECORDED / "v2")
    assert not reader.has_tensor("absent")
    with pytest.raises(errors.NotFoundError, match="'absent'"):
        getattr(reader, method)("absent")


@pytest.mark.parametrize("folder", ["v1_sharded", "v2_sharded"])
@pytest.mark.parametrize("name", ["rows", "columns"])
@pytest.mark.parametrize("spec", ["10 4 2,3:-", "10 4 0,3:0,4", "10 4 -:0,2", "10 4 9,1:3,1", "10 4 4,0:-"])
def test_slices_straddle(folder, name, spec):
    """CKPT-6"""
    reader = load_checkpoint(RECORDED / folder)
    shape, slices = parse_slice_spec(spec)
    assert shape == reader.shape(name)
    assert describe(reader.read(name, slices, dtypes.float32)) == describe(reader.read(name)[slices])


@pytest.mark.parametrize("folder", ["v1_gap", "v2_gap"])
def test_gap_and_other_dtype(folder):
    """CKPT-6"""
    reader = load_checkpoint(RECORDED / folder)
    assert reader.read("rows", np.s_[1:2, 2:]).tolist() == [[6, 7]]
    with pytest.raises(errors.InvalidArgumentError, match="12 of the 40"):
        reader.read("rows")
    with pytest.raises(errors.InvalidArgumentError, match="saved as float32"):
        reader.read("rows", np.s_[:1, :], dtypes.float64)


@pytest.mark.parametrize("slices", [np.s_[:,], np.s_[:11, :], np.s_[-1:, :], np.s_[::2, :], np.s_[0, :]])
def test_bad_slices(slices):
    """CKPT-6"""
    with pytest.raises(errors.InvalidArgumentError, match="'rows'"):
        load_checkpoint(RECORDED / "v2_sharded").read("rows", slices)


def test_slice_specs():
    """CKPT-6"""
    assert parse_slice_spec("10 4 1,5:-") == ((10, 4), np.s_[1:6, :])
    assert parse_slice_spec("") == (None, None)
    for spec in (" ", "10", "-", "10 4 0,5", "10 6,5", "10 -1,2", "x 0,1", "10 0,1:", "9" * 5000 + " -"):
        with pytest.raises(errors.InvalidArgumentError):
            parse_slice_spec(spec)


@pytest.mark.parametrize("name", ["float32", "string"])
def test_flipped_data(tmp_path, name):
    """CKPT-7"""
    folder = copy("v2", tmp_path)
    entry = protos.BundleEntryProto.FromString(SortedTable(folder / "ckpt.index").get(name.encode()))
    data = bytearray((folder / SHARD).read_bytes())
    data[entry.offset + entry.size - 1] ^= 1
    (folder / SHARD).write_bytes(data)
    with pytest.raises(errors.DataLossError, match=f"'{name}'(?s:.*)checksum"):
        load_checkpoint(folder).read(name)


@pytest.mark.parametrize(
    ("data", "complaint"), [(b"", "truncated"), (b"version https://git-lfs.github.com/spec/v1", "LFS")]
)
def test_short_shard(tmp_path, data, complaint):
    """CKPT-7"""
    folder = copy("v2", tmp_path)
    (folder / SHARD).write_bytes(data)
    with pytest.raises(errors.DataLossError, match=complaint):
        load_checkpoint(folder).read("float32")


def test_missing_shard_fails_only_when_read(tmp_path):
    """CKPT-2, CKPT-7"""
    folder = copy("v2_sharded", tmp_path)
    (folder / "ckpt.data-00001-of-00002").unlink()
    reader = load_checkpoint(folder)
    assert (reader.shape("second"), reader.get_tensor("first")) == ((), 1)
    with pytest.raises(errors.NotFoundError, match="00001-of-00002"):
        reader.read("second")


def test_missing_v1_shard(tmp_path):
    """CKPT-7: part of the index is in it, so the checkpoint cannot be opened."""
    folder = copy("v1_sharded", tmp_path)
    (folder / "ckpt-00001-of-00002").unlink()
    with pytest.raises(errors.NotFoundError, match="00001-of-00002"):
        load_checkpoint(folder)


@pytest.mark.parametrize(
    "change",
    [{"offset": -1}, {"offset": 2**62}, {"size": 2**50}, {"size": 4}, {"shard_id": 1}]
    + [{"shape": {"dim": [{"size": size}]}} for size in (2**40, 2**62, -1)],
    ids=str,
)
@pytest.mark.parametrize("name", ["float32", "string"])
def test_lying_entry(tmp_path, name, change):
    """CKPT-7"""
    folder = copy("v2", tmp_path)
    with edited(folder, name.encode()) as (entry, _):
        entry.MergeFrom(protos.BundleEntryProto(**change))
    with pytest.raises(errors.DataLossError):
        load_checkpoint(folder).read(name)


def test_repeated_slice(tmp_path):
    """CKPT-7"""
    folder = copy("v2_sharded", tmp_path)
    with edited(folder, b"rows") as (entry, _):
        entry.slices.append(entry.slices[0])
    with pytest.raises(errors.DataLossError, match="same slice twice"):
        load_checkpoint(folder)


def test_overlap_that_hides_a_gap(tmp_path):
    """CKPT-7: the sizes add up, but the last row would be left as uninitialised memory."""
    folder = copy("v2_sharded", tmp_path)
    with edited(folder, b"rows") as (entry, records):
        moved = entry.slices[1]
        record = records.pop(stored_key(b"rows", moved))
        moved.extent[0].start -= 1
        records[stored_key(b"rows", moved)] = record
    with pytest.raises(errors.DataLossError, match="overlap"):
        load_checkpoint(folder).read("rows")


@pytest.mark.parametrize("change", [{"endianness": "BIG"}, {"version": {"min_consumer": 2}}], ids=str)
def test_unsupported_header(tmp_path, change):
    """CORE-2"""
    folder = copy("v2", tmp_path)
    with edited(folder, b"", protos.BundleHeaderProto) as (header, _):
        header.MergeFrom(protos.BundleHeaderProto(**change))
    with pytest.raises(errors.UnimplementedError):
        load_checkpoint(folder)


@pytest.mark.parametrize("dtype", ["DT_VARIANT", "DT_INT4"])
def test_unsupported_dtype_spoils_nothing_else(tmp_path, dtype):
    """CKPT-3"""
    folder = copy("v2", tmp_path)
    with edited(folder, b"int8") as (entry, _):
        entry.MergeFrom(protos.BundleEntryProto(dtype=dtype))
    reader = load_checkpoint(folder)
    assert reader.get_tensor("scalar") == 2.5
    with pytest.raises(errors.UnimplementedError, match="'int8'"):
        reader.read("int8")


BAD_BLOCKS = {
    "no_header": as_block({b"a": b""}),
    "unparseable_entry": as_block({b"": b"\x08\x01", b"a": b"\xff"}),
    "unsorted": encode_block([(0, b"", b"\x08\x01"), (0, b"b", b""), (0, b"a", b"")]),
    "keys_expand_quadratically": encode_block([(0, b"", b""), *((n, b"\0", b"") for n in range(5000))]),
    "too_short": b"\x01",
}


@pytest.mark.parametrize("name", BAD_BLOCKS)
def test_malformed_index(tmp_path, name):
    """CKPT-7"""
    write_table(tmp_path / "ckpt.index", BAD_BLOCKS[name])
    with pytest.raises(errors.DataLossError, match="ckpt"):
        load_checkpoint(tmp_path / "ckpt")


def test_compressed_index(tmp_path):
    """CKPT-3"""
    index = copy("v2", tmp_path) / "ckpt.index"
    block = as_block(dict(SortedTable(index).items()))
    literal = bytes([61 << 2]) + (len(block) - 1).to_bytes(2, "little") + block
    write_table(index, varint(len(block)) + literal, compression=1)
    assert values(load_checkpoint(index)) == CHECKPOINTS["v2"]["values"]


def test_snappy():
    """CKPT-3, CKPT-7"""
    compressed = bytes.fromhex(expected()["snappy"])
    assert snappy.decompress(compressed) == SNAPPY_SAMPLE
    for bad in (compressed[:-1], b"\x04\x01\x01", varint(2**40) + b"\x00a"):
        with pytest.raises(errors.DataLossError):
            snappy.decompress(bad)
