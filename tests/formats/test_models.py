import os
import shutil

import pytest

from tailrace.core import errors, protos
from tailrace.formats.models import asset_path, read_model
from tailrace.formats.tensors import decode_tensor
from tests.formats.support import RECORDED, copy

GRAPH = (RECORDED / "graph/graph.pb").read_bytes()
GRAPH_TEXT = (RECORDED / "graph/graph.pbtxt").read_bytes()
META = (RECORDED / "training/model.ckpt-2.meta").read_bytes()
SAVED_MODEL = (RECORDED / "tf2/saved_model.pb").read_bytes()


@pytest.mark.parametrize("path", ["tf2", "tf2/saved_model.pb", "tf1_text", "tf1_text/saved_model.pbtxt"])
def test_saved_model(path):
    """SM-1"""
    model, folder = read_model(RECORDED / path), RECORDED / path.split("/")[0]
    assert (model.kind, model.path, model.tag_sets) == ("saved_model", folder, (("serve",),))
    assert model.checkpoint == str(folder / "variables/variables")


@pytest.mark.parametrize("tags", [["serve"], ["gpu", "serve"], ["serve", "gpu"], []])
def test_tags_match_exactly(tags):
    """SM-1"""
    model = read_model(RECORDED / "tf1", tags)
    assert sorted(model.meta_graph.meta_info_def.tags) == sorted(tags)
    assert model.tag_sets == (("serve",), ("gpu", "serve"), ())


@pytest.mark.parametrize(
    ("tags", "error"), [(["gpu"], errors.NotFoundError), (None, errors.InvalidArgumentError)]
)
def test_wrong_tags_list_the_right_ones(tags, error):
    """SM-2"""
    with pytest.raises(error, match=r"\['serve'\], \['gpu', 'serve'\], \[\]"):
        read_model(RECORDED / "tf1", tags)


@pytest.mark.parametrize("name", ["g.pb", "g.pbtxt", "g.meta", "saved_model.pb", "g"])
@pytest.mark.parametrize(
    "data",
    [GRAPH, GRAPH_TEXT, GRAPH_TEXT.replace(b"\n", b"\r\n"), b"# A comment\n\n" + GRAPH_TEXT],
    ids=["binary", "text", "crlf", "comment"],
)
def test_graph_under_any_name(tmp_path, name, data):
    """SM-1"""
    (tmp_path / name).write_bytes(data)
    model = read_model(str(tmp_path / name), [])
    assert (model.kind, model.path, model.checkpoint) == ("graph", tmp_path / name, None)
    graph = model.meta_graph.graph_def
    assert graph == protos.GraphDef.FromString(GRAPH)
    nodes = {node.name: node for node in graph.node}
    assert decode_tensor(nodes["backslashes"].attr["value"].tensor).item() == b"\\\\x5\\"


@pytest.mark.parametrize(
    ("data", "kind"), [(META, "meta_graph"), (SAVED_MODEL, "saved_model")], ids=["meta", "sm"]
)
def test_renamed_and_without_variables(tmp_path, data, kind):
    """SM-1"""
    (tmp_path / "m.pb").write_bytes(data)
    model = read_model(tmp_path / "m.pb")
    assert (model.kind, model.checkpoint) == (kind, None)


def test_meta_graph_finds_its_checkpoint(monkeypatch):
    """SM-1"""
    monkeypatch.chdir(RECORDED)
    model = read_model("training/model.ckpt-2.meta")
    assert model.kind == "meta_graph"
    assert os.path.isabs(model.checkpoint)
    assert os.path.samefile(model.checkpoint + ".index", "training/model.ckpt-2.index")


BAD_FILES = {
    "empty.pb": (b"", "is empty"),
    "cut.pb": (GRAPH[:-3], "truncated"),
    "cut.meta": (META[:100], "MetaGraphDef.*truncated"),
    "saved_model.pb": (SAVED_MODEL[:2], "holds no graph"),
    "first.pbtxt": (b"nodes { name: 'x' }", "nodes"),
    "inner.pbtxt": (GRAPH_TEXT.replace(b"input:", b"inptu:"), "inptu"),
    "m.h5": (b"\x89HDF\r\n\x1a\n", "HDF5(?s:.*)model.export"),
    "hdf5.pb": (b"\x89HDF\r\n\x1a\n", "HDF5"),
    "m.keras": (b"PK\x03\x04", "Keras archive"),
    "zip.pb": (b"PK\x03\x04", "unpack"),
    "lite.pb": (b"\x1c\0\0\0TFL3", "Lite"),
    "onnx.pb": (b"\x08\x07\x12\x07pytorch", "ONNX"),
    "page.pb": (b"\n\n<!DOCTYPE html>", "web page"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_file(tmp_path, name):
    """CORE-2, CORE-6"""
    data, complaint = BAD_FILES[name]
    (tmp_path / name).write_bytes(data)
    with pytest.raises(errors.InvalidArgumentError, match=complaint) as caught:
        read_model(tmp_path / name)
    assert name in caught.value.cause and caught.value.fix


def test_git_lfs_pointer(tmp_path):
    """CORE-2"""
    (tmp_path / "saved_model.pb").write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
    with pytest.raises(errors.DataLossError, match="git lfs pull"):
        read_model(tmp_path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipe_does_not_block(tmp_path):
    """CORE-2"""
    os.mkfifo(tmp_path / "g.pb")
    with pytest.raises(errors.FailedPreconditionError, match="not a regular file"):
        read_model(tmp_path / "g.pb")


@pytest.mark.parametrize(
    ("path", "error", "complaint"),
    [
        ("nowhere", errors.NotFoundError, "does not exist"),
        ("tf1/assets", errors.NotFoundError, "no saved_model.pb"),
        ("training", errors.NotFoundError, "model.ckpt-2.meta"),
        ("v2", errors.NotFoundError, "load_checkpoint"),
        ("v2/ckpt", errors.InvalidArgumentError, "load_checkpoint"),
        ("v2/ckpt.index", errors.InvalidArgumentError, "load_checkpoint"),
        ("v1/ckpt", errors.InvalidArgumentError, "load_checkpoint"),
    ],
)
def test_no_model_there(path, error, complaint):
    """SM-2"""
    with pytest.raises(error, match=complaint):
        read_model(RECORDED / path)


def test_points_to_the_newest_version(tmp_path):
    """SM-2"""
    for version in ("9", "10"):
        shutil.copytree(RECORDED / "tf2", tmp_path / version)
    with pytest.raises(errors.NotFoundError) as caught:
        read_model(tmp_path)
    assert caught.value.fix.endswith(str(tmp_path / "10"))


def test_assets(tmp_path):
    """SM-1"""
    folder = copy("tf1_text", tmp_path)
    (tmp_path / "link").symlink_to(folder)
    model = read_model(tmp_path / "link")
    asset = protos.AssetFileDef()
    assert model.meta_graph.collection_def["saved_model_assets"].any_list.value[0].Unpack(asset)
    assert asset_path(model, asset.filename).read_text() == "one\ntwo\n"
    with pytest.raises(errors.NotFoundError, match="absent"):
        asset_path(model, "absent")

    (tmp_path / "private").write_text("")
    (folder / "assets/escape").symlink_to(tmp_path / "private")
    for name in ("../../private", "../../absent", str(tmp_path / "private"), "escape"):
        with pytest.raises(errors.PermissionDeniedError):
            asset_path(model, name)


def test_assets_in_a_hugging_face_cache(tmp_path):
    """SM-1"""
    repository = tmp_path / "models--owner--name"
    folder = copy("tf1_text", repository / "snapshots/revision")
    (repository / "blobs").mkdir()
    (repository / "blobs/hash").write_text("blob")
    (repository / "other").write_text("")
    (folder / "assets/linked").symlink_to("../../../../blobs/hash")
    (folder / "assets/escape").symlink_to("../../../../other")
    (tmp_path / "blobs/ab").mkdir(parents=True)
    (tmp_path / "blobs/ab/abcd").write_text("shared")
    (repository / "blobs/tag").symlink_to("../../blobs/ab/abcd")
    (folder / "assets/shared").symlink_to("../../../../blobs/tag")
    model = read_model(folder)
    assert [asset_path(model, name).read_text() for name in ("linked", "shared")] == ["blob", "shared"]
    for name in ("escape", "../../../../blobs/hash"):
        with pytest.raises(errors.PermissionDeniedError):
            asset_path(model, name)
