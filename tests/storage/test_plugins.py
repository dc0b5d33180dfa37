"""Registration, version checks, fallbacks and options. The contract suite runs a whole minimal plugin."""

import re
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import fsspec
import pytest

import tailrace as tr
from tailrace import storage
from tailrace.api.io import gfile
from tailrace.core import errors
from tailrace.storage import Scheme
from tests.support.stored_models import Scaler, folder_plugin, read, write


@pytest.fixture(autouse=True)
def unregister():
    before = storage.schemes()
    yield
    for name in set(storage.schemes()) - set(before):
        storage.unregister(name)


def table(base, **entries):
    return type("Table", (base,), entries)


def filesystem(**entries):
    return table(storage.FileSystem, **entries)()


def test_schemes():
    """PLUG-1"""
    assert {"", "file", "gs", "s3", "http", "https", "memory"} <= set(gfile.get_registered_schemes())
    shared = filesystem(stat=lambda self, path: storage.Stat(len(path)))
    storage.register(Scheme("one", shared), Scheme("two", shared))
    assert (gfile.stat("one://abc").length, gfile.stat("TWO://a//b/./c/..").length) == (3, 3)
    for use in (gfile.exists, tr.load, tr.train.load_checkpoint):
        with pytest.raises(errors.UnimplementedError, match="register a plugin for 'three'"):
            use("three://a/b")


@pytest.mark.parametrize("kind", ["filesystem", "reader", "writer", "region"])
def test_versions(kind):
    """PLUG-2, PLUG-3"""
    scheme = folder_plugin("demo")
    given = getattr(scheme, kind)
    assert (given.abi, given.api) == (0, 0)

    def numbered(**numbers):
        is_object = kind == "filesystem"
        cls = table(type(given) if is_object else given, **numbers)
        return replace(scheme, **{kind: cls() if is_object else cls})

    with pytest.raises(errors.FailedPreconditionError, match="ABI 1"):
        storage.register(numbered(abi=1))
    with pytest.warns(UserWarning, match="API 1"):
        storage.register(numbered(api=1))
    assert "demo" in storage.schemes()


def test_tables_are_copied():
    """PLUG-4"""
    plugin = filesystem(stat=lambda self, path: storage.Stat(1), teleport=lambda self: None)
    storage.register(Scheme("demo", plugin))
    type(plugin).stat = lambda self, path: storage.Stat(2)
    type(plugin).delete_file = lambda self, path: None
    assert gfile.stat("demo://a").length == 1
    assert not hasattr(storage.filesystem_for("demo://"), "teleport")
    with pytest.raises(errors.UnimplementedError, match="delete_file"):
        gfile.remove("demo://a")


@pytest.mark.parametrize(
    "change",
    [
        {"filesystem": None},
        {"filesystem": filesystem(init=None)},
        {"filesystem": filesystem(cleanup=None)},
        {"reader": table(object, read=print)},
        {"writer": table(object, append=print)},
        {"region": table(storage.Region, data=print)},
        {"region": table(storage.Region, length=print)},
        {"reader": None},
        {"writer": None},
        {"region": None},
    ],
)
def test_required_entries(change):
    """PLUG-5"""
    with pytest.raises(errors.FailedPreconditionError):
        storage.register(replace(folder_plugin("demo"), **change))


def test_bad_schemes_do_not_stop_the_others():
    """PLUG-6"""
    for name in (None, "no spaces"):
        with pytest.raises(errors.InvalidArgumentError):
            storage.register(Scheme(name, filesystem()))
    for name in ("", "file", "s3"):
        with pytest.raises(errors.AlreadyExistsError):
            storage.register(Scheme(name, filesystem()))
    calls = []
    good = filesystem(init=lambda self: calls.append("init"), cleanup=lambda self: calls.append("cleanup"))
    with pytest.raises(ZeroDivisionError):
        storage.register(
            Scheme("bad", filesystem(init=lambda self: 1 / 0)), Scheme(None, good), Scheme("good", good)
        )
    assert "bad" not in storage.schemes()
    storage.unregister("good")
    assert calls == ["init", "cleanup"]


def test_absent_operations():
    """PLUG-7"""
    written = []
    sink = table(storage.Writer, append=lambda self, data: written.append(data))
    storage.register(Scheme("demo", filesystem(open_writer=lambda self, path: sink()), writer=sink))
    fs = storage.filesystem_for("demo://")
    fs.flush_caches()
    with fs.open_writer("demo://a") as writer:
        writer.append(b"x")
        writer.flush()
        writer.sync()
        with pytest.raises(errors.UnimplementedError):
            writer.tell()
    assert written == [b"x"]
    for operation in (
        fs.stat,
        fs.open_reader,
        fs.get_file_size,
        fs.recursively_create_dir,
        fs.delete_recursively,
    ):
        with pytest.raises(errors.UnimplementedError):
            operation("demo://a")


def test_the_fallback_for_deleting_a_tree_counts_what_is_left(tmp_path):
    """PLUG-8, FS-12"""
    scheme = folder_plugin("demo")

    def delete_file(path):
        if path.endswith("stuck"):
            raise PermissionError
        Path(path).unlink()

    scheme.filesystem.delete_file = delete_file
    storage.register(scheme)
    (tmp_path / "a/b").mkdir(parents=True)
    for name in ("a/loose", "a/b/stuck"):
        write(tmp_path / name, b"")
    with pytest.raises(errors.PermissionDeniedError) as caught:
        storage.filesystem_for("demo://").delete_recursively(f"demo://{tmp_path}/a")
    assert caught.value.undeleted == (1, 2)


def test_a_plugin_may_translate_names():
    """FS-1"""
    plugin = filesystem(translate_name=lambda self, url: url.upper(), get_children=lambda self, path: [path])
    storage.register(Scheme("demo", plugin))
    assert storage.filesystem_for("demo://").get_children("demo://a//..") == ["DEMO://A//.."]


def test_options():
    """PLUG-9"""
    options = {"level": [1]}
    storage.register(Scheme("demo", filesystem(get_options=options.copy, set_option=options.__setitem__)))
    fs = storage.filesystem_for("demo://")
    for values in ([1, 2], [0.5], [b"x"]):
        fs.set_option("level", values)
        assert fs.get_option("level") == values
    for values in ([], [1, 0.5], ["text"], b"x"):
        with pytest.raises(errors.InvalidArgumentError):
            fs.set_option("level", values)
    with pytest.raises(errors.NotFoundError):
        fs.get_option("other")
    with pytest.raises(errors.NotFoundError):
        fs.set_option("other", [1])
    with pytest.raises(errors.UnimplementedError):
        storage.filesystem_for("").set_option("level", [1])


def test_entry_points(tmp_path, monkeypatch):
    (info := tmp_path / "demo-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: demo\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[tailrace.filesystems]\ndemo = demo_fs:PLUGIN\nbroken = demo_fs:GONE\n"
    )
    (tmp_path / "demo_fs.py").write_text(
        f"from {folder_plugin.__module__} import *\nPLUGIN = folder_plugin('demo')"
    )
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        assert "demo" in gfile.get_registered_schemes() and "demo_fs" not in sys.modules
        assert gfile.isdir(f"demo://{info}")
        with pytest.raises(errors.FailedPreconditionError, match="demo_fs:GONE"):
            gfile.exists("broken://a")
    del sys.modules["demo_fs"]


def test_any_fsspec_filesystem(tmp_path):
    storage.register(
        storage.from_fsspec("disk", fsspec.filesystem("dir", path=str(tmp_path), target_protocol="file"))
    )
    for scale in (2, 3):
        tr.saved_model.save(Scaler(scale), "disk://models/1")
    assert (
        tr.load("disk://models/1").scale(1.0).numpy()
        == tr.load(tmp_path / "models/1").scale(1.0).numpy()
        == 3
    )
    gfile.rename("disk://models/1", "disk://models/2")
    assert gfile.listdir("disk://models") == ["2/"]
    gfile.rmtree("disk://models")
    assert not (tmp_path / "models").exists()


def test_the_plugin_in_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tr.saved_model.save(Scaler(5), "model")
    with zipfile.ZipFile("models.zip", "w") as archive:
        for path in Path("model").rglob("*"):
            archive.write(path)
    manual = (Path(__file__).parents[2] / "docs/storage.md").read_text()
    exec(re.search(r"```python\n(import zipfile.*?)```", manual, re.DOTALL)[1], names := {"tr": tr})
    assert names["model"].scale(1.0).numpy() == 5
    assert read("zip://model/saved_model.pb") == read("model/saved_model.pb")
