"""What every filesystem does: local, memory://, a minimal plugin, and S3 and GCS by their real clients."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tailrace as tr
from tailrace import storage
from tailrace.api.io import gfile
from tailrace.core import errors
from tailrace.core.errors import FailedPreconditionError, NotFoundError
from tests.support import object_stores
from tests.support.stored_models import Scaler, folder_plugin, read, write


@pytest.fixture(scope="module", params=["local", "plugin", "memory", "s3", "gs"])
def top(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    if (kind := request.param) in ("s3", "gs"):
        start = object_stores.s3_server if kind == "s3" else object_stores.gcs_server
        with start(folder, "bucket") as address:
            object_stores.point_at(kind, address)
            yield f"{kind}://bucket"
    elif kind == "plugin":
        storage.register(folder_plugin("plain"))
        yield f"plain://{folder}"
        storage.unregister("plain")
    else:
        yield str(folder) if kind == "local" else "memory://contract"


@pytest.fixture
def root(top):
    """Holds the file `f` and the directory `d`, which holds the file `g`."""
    gfile.makedirs(f"{(root := f'{top}/{os.urandom(4).hex()}')}/d")
    write(f"{root}/f", b"0123456789")
    write(f"{root}/d/g", b"g")
    return root


@pytest.fixture
def fs(top):
    return storage.filesystem_for(top)


def error_of(action, *arguments):
    with pytest.raises(errors.OpError) as caught:
        action(*arguments)
    return type(caught.value)


def names(path):
    return sorted(name.rstrip("/") for name in gfile.listdir(path))


def test_paths_are_normalized(root):
    """FS-1"""
    assert read(f"{root}//d/./../d/g") == b"g"


def test_no_path_passes_through_a_file(fs, root):
    """FS-2"""
    opening = fs.stat, fs.open_reader, fs.open_writer, fs.get_children
    for operation in (*opening, fs.create_dir, fs.recursively_create_dir):
        assert error_of(operation, f"{root}/f/x/y") is FailedPreconditionError
    assert error_of(fs.copy_file, f"{root}/d/g", f"{root}/f/x") is FailedPreconditionError


def test_reads(fs, root):
    """FS-3, FS-4"""
    assert error_of(fs.open_reader, f"{root}/gone") is NotFoundError
    assert error_of(fs.open_reader, f"{root}/d") is FailedPreconditionError
    with fs.open_reader(f"{root}/f") as reader, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(reader.read, range(8), [2] * 8)) == [b"%d%d" % (k, k + 1) for k in range(8)]
        for offset, obtained in ((7, b"789"), (10, b""), (99, b"")):
            with pytest.raises(errors.OutOfRangeError) as caught:
                reader.read(offset, 5)
            assert caught.value.data == obtained


def test_writes(fs, root):
    """FS-5, FS-6, GCS-3"""
    for opener, name, expected in (
        (fs.open_appender, "f", b"0123456789ab"),
        (fs.open_writer, "f", b"ab"),
        (fs.open_appender, "new", b"ab"),
    ):
        with opener(f"{root}/{name}") as writer:
            writer.append(b"a")
            writer.flush()
            writer.append(b"b")
            assert writer.tell() == len(expected)
        assert read(f"{root}/{name}") == expected
        assert error_of(writer.append, b"c") is FailedPreconditionError
    assert error_of(fs.open_writer, f"{root}/d") is FailedPreconditionError


def test_missing_parents(fs, root):
    """FS-5, FS-8, FS-13, GCS-4: only an object store makes them up."""
    if fs.marks_directories:
        fs.copy_file(f"{root}/f", f"{root}/p/q/f")
        assert fs.stat(f"{root}/p")[:3] == (0, 0, True)
    else:
        assert error_of(fs.open_writer, f"{root}/p/f") is NotFoundError
        assert error_of(fs.create_dir, f"{root}/p/q") is NotFoundError
        assert error_of(fs.copy_file, f"{root}/f", f"{root}/p/f") is NotFoundError
        assert error_of(fs.rename_file, f"{root}/f", f"{root}/p/f") is NotFoundError


def test_regions(fs, root):
    """FS-7, GCS-2"""
    with fs.map_file(f"{root}/f") as region:
        assert (region.length(), bytes(region.data()), region.data().readonly) == (10, b"0123456789", True)
    fs.open_writer(f"{root}/empty").close()
    assert error_of(fs.map_file, f"{root}/empty") is errors.InvalidArgumentError
    assert error_of(fs.map_file, f"{root}/gone") is NotFoundError
    assert error_of(fs.map_file, f"{root}/d") is FailedPreconditionError


def test_creating_directories(fs, root):
    """FS-8, FS-9, GCS-5"""
    fs.create_dir(f"{root}/e")
    for _ in range(2):
        fs.recursively_create_dir(f"{root}/e/x/y")
    assert (names(f"{root}/e"), names(f"{root}/e/x/y")) == (["x"], [])
    assert error_of(fs.create_dir, f"{root}/e") is errors.AlreadyExistsError
    assert error_of(fs.create_dir, f"{root}/f") is errors.AlreadyExistsError
    assert error_of(fs.recursively_create_dir, f"{root}/f") is FailedPreconditionError


def test_deleting(fs, root):
    """FS-10, FS-11, GCS-5"""
    for delete, name in ((fs.delete_file, "d"), (fs.delete_dir, "d"), (fs.delete_dir, "f")):
        assert error_of(delete, f"{root}/{name}") is FailedPreconditionError
        assert error_of(delete, f"{root}/gone") is NotFoundError
    fs.delete_file(f"{root}/d/g")
    fs.delete_dir(f"{root}/d")
    assert names(root) == ["f"]


def test_deleting_trees(fs, root):
    """FS-12"""
    fs.recursively_create_dir(f"{root}/d/e/hollow")
    write(f"{root}/d2", b"")
    assert fs.delete_recursively(f"{root}/d") == fs.delete_recursively(f"{root}/f") == (0, 0)
    assert names(root) == ["d2"]
    with pytest.raises(NotFoundError) as caught:
        fs.delete_recursively(f"{root}/d")
    assert caught.value.undeleted == (0, 1)


@pytest.mark.parametrize("operation", ["copy_file", "rename_file"])
def test_moving_files(fs, root, operation):
    """FS-13, FS-14"""
    move = getattr(fs, operation)
    assert error_of(move, f"{root}/gone", f"{root}/f") is NotFoundError
    assert error_of(move, f"{root}/d", f"{root}/f") is FailedPreconditionError
    assert error_of(move, f"{root}/f", f"{root}/d") is FailedPreconditionError
    move(f"{root}/f", f"{root}/./f")
    assert (read(f"{root}/f"), read(f"{root}/d/g")) == (b"0123456789", b"g")
    move(f"{root}/f", f"{root}/d/g")
    assert read(f"{root}/d/g") == b"0123456789"
    assert names(root) == ["d", "f"][: 1 + (operation == "copy_file")]


def test_moving_directories(root):
    """GCS-7"""
    gfile.makedirs(f"{root}/d/hollow")
    gfile.rename(f"{root}/d", f"{root}/e")
    assert (names(root), names(f"{root}/e"), read(f"{root}/e/g")) == (["e", "f"], ["g", "hollow"], b"g")
    assert error_of(gfile.rename, f"{root}/e", f"{root}/e/hollow/x") is errors.InvalidArgumentError
    assert error_of(gfile.rename, f"{root}/e", f"{root}/f", True) is FailedPreconditionError


def test_across_schemes(root, tmp_path):
    """FS-14"""
    other = str(tmp_path / "f") if "://" in root else f"memory://{os.urandom(4).hex()}"
    gfile.copy(f"{root}/f", other)
    gfile.copy(other, f"{root}/back")
    assert read(f"{root}/back") == b"0123456789"
    assert error_of(gfile.rename, other, f"{root}/moved") is errors.UnimplementedError


def test_metadata(fs, root):
    """FS-15, FS-16, FS-17"""
    found = fs.stat(f"{root}/f")
    assert (found.length, found.is_directory, fs.get_file_size(f"{root}/f")) == (10, False, 10)
    assert 1e18 < found.mtime_nsec < 1e19
    statuses = fs.paths_exist([f"{root}/f", f"{root}/gone", f"{root}/d"])
    assert list(map(type, statuses)) == [type(None), NotFoundError, type(None)]
    for operation, name in ((fs.get_file_size, "d"), (fs.is_directory, "f"), (fs.get_children, "f")):
        assert error_of(operation, f"{root}/{name}") is FailedPreconditionError
        assert error_of(operation, f"{root}/gone") is NotFoundError
    assert [(len(folders), files) for _, folders, files in gfile.walk(root)] == [(1, ["f"]), (0, ["g"])]


def test_patterns_and_odd_names(root):
    """FS-18"""
    odd = ["a*", "ab", "c d+é", "q?x=1#y%41"]
    for name in odd:
        write(f"{root}/{name}", name.encode())
    for pattern, expected in {
        "*": ["a*", "ab", "c d+é", "d", "f", "q?x=1#y%41"],
        "?": ["d", "f"],
        "*/?": ["d/g"],
        "d?g": [],
        "[a-c]?": ["a*", "ab"],
        "[^d]": ["f"],
        "a\\*": ["a*"],
        "gone/*": [],
    }.items():
        assert gfile.glob(f"{root}/{pattern}") == [f"{root}/{name}" for name in expected], pattern
    assert [read(f"{root}/{name}").decode() for name in odd] == odd


def test_a_file_of_several_parts(root):
    data = random.Random(0).randbytes(1 << 20) * 33 + b"end"
    write(f"{root}/large", data)
    assert read(f"{root}/large") == data
    gfile.remove(f"{root}/large")


def test_models_and_checkpoints(root):
    model = Scaler(2, asset=f"{root}/f")
    for scale in (2, 3):
        model.weights.assign(np.full(4, scale, np.float32))
        tr.saved_model.save(model, f"{root}/model")
    loaded = tr.load(f"{root}/model")
    assert (loaded.scale(1.0).numpy(), loaded.text().numpy()) == (3, b"0123456789")
    assert names(f"{root}/model/variables") == ["variables.data-00000-of-00001", "variables.index"]
    tr.saved_model.save(loaded, f"{root}/again")
    assert read(f"{root}/again/assets/f") == b"0123456789"

    manager = tr.train.CheckpointManager(tr.train.Checkpoint(model=model), f"{root}/run", max_to_keep=1)
    manager.save()
    manager.save()
    assert names(f"{root}/run") == ["checkpoint", "ckpt-2.data-00000-of-00001", "ckpt-2.index"]
    assert tr.train.latest_checkpoint(f"{root}/run") == f"{root}/run/ckpt-2"
    tr.train.Checkpoint(model=(fresh := Scaler(0))).restore(f"{root}/run/ckpt-2")
    assert fresh.scale(1.0).numpy() == 3
