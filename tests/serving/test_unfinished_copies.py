"""A real model, copied in every order and left half done, never gives a wrong answer."""

import gc
import os
import random
import shutil
import weakref
from unittest import mock

import numpy as np
import pytest

import tailrace as tr
from tailrace import storage
from tailrace.formats.leases import is_open_for_writing
from tailrace.serving.servables import inference, opening
from tailrace.storage.stores import failures
from tests.support import object_stores
from tests.support.fault_server import FaultServer
from tests.support.model_versions import (
    DOUBT,
    RETRY,
    VOCABULARY,
    WORDS,
    PolledByHand,
    offset_of,
    save_version,
    write_files,
)

GRAPH, INDEX, DATA = "saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "never")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The files of versions, by their offsets."""
    folder = tmp_path_factory.mktemp("saved")
    return {offset: save_version(folder / str(offset), offset) for offset in (1, 2)}


@pytest.fixture
def manager(tmp_path, saved):
    write_files(tmp_path / "1", saved[1])
    manager = PolledByHand(tmp_path)
    assert manager.settle() == [1]
    return manager


def answer(manager):
    servable = manager.find("m")
    return servable.version, offset_of(servable)


def without(contents, *names):
    return {name: data for name, data in contents.items() if name not in names}


def cut(name, size, is_preallocated=False):
    return lambda x: x | {name: x[name][:size].ljust(len(x[name]) * is_preallocated, b"\0")}


BROKEN = {
    "no_variables_folder": (lambda x: without(x, INDEX, DATA), "but no checkpoint"),
    "no_index": (lambda x: without(x, INDEX), "but no checkpoint"),
    "no_weights": (lambda x: without(x, DATA), "variables.data"),
    "no_graph": (lambda x: without(x, GRAPH), "holds no saved_model.pb"),
    "no_vocabulary": (lambda x: without(x, VOCABULARY), "words.txt does not exist"),
    "graph_that_still_parses": (cut(GRAPH, 2), "holds no graph"),
    "preallocated_weights": (cut(DATA, 0, True), "checksum"),
    "preallocated_vocabulary": (cut(VOCABULARY, 1000, True), "ends in zero bytes"),
    "vocabulary_cut_in_a_word": (cut(VOCABULARY, 8), "is only the start of"),
    "half_a_warm_up_file": (lambda x: x | {"assets.extra/tf_serving_warmup_requests": b"\x09\0"}, "warmup"),
}


@pytest.mark.parametrize("kind", BROKEN)
def test_a_broken_version_never_serves_and_is_loaded_once_it_is_mended(tmp_path, manager, saved, kind):
    damage, cause = BROKEN[kind]
    write_files(tmp_path / "2", damage(saved[2]))
    manager.settle()
    manager.after(DOUBT)
    assert answer(manager) == (1, 1)
    assert cause in manager.error_of(2)
    shutil.rmtree(tmp_path / "2")
    write_files(tmp_path / "2", saved[2])
    manager.settle()
    assert answer(manager) == (2, 2)


@pytest.mark.parametrize("seed", range(6))
def test_a_copy_that_pauses_anywhere(tmp_path, manager, saved, seed):
    rng = random.Random(seed)
    for name in rng.sample([GRAPH, INDEX, DATA, VOCABULARY], 4):
        write_files(tmp_path / "2", {name: saved[2][name][: rng.randrange(len(saved[2][name]) - 1)]})
        manager.settle()
        assert answer(manager) in [(1, 1), (2, 2)]  # No signature needs the end of the checkpoint.
        write_files(tmp_path / "2", {name: saved[2][name]})
    manager.settle()
    assert answer(manager) == (2, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"word0\nword1\n", "is only the start of"),
        (b"other\nwor", "stops in the middle of a line"),
        (b"other\n", "is much shorter"),
    ],
)
def test_a_vocabulary_that_may_be_meant_as_it_is_only_waits(tmp_path, manager, saved, text, cause):
    write_files(tmp_path / "2", saved[2])
    write_files(tmp_path / "2", {VOCABULARY: text})
    assert manager.settle() == [1]
    assert cause in manager.error_of(2)
    manager.after(DOUBT)
    assert manager.versions == [2]


def test_a_new_vocabulary_waits_for_its_writer_and_is_read_again_if_that_goes_on(tmp_path, manager, saved):
    write_files(tmp_path / "2", saved[2])
    with open(tmp_path / "2" / VOCABULARY, "w") as stream:
        if not is_open_for_writing(tmp_path / "2" / VOCABULARY):
            pytest.skip("this filesystem has no leases")
        print("another", *WORDS[1:-1], sep="\n", file=stream, flush=True)
        manager.settle()
        manager.after(DOUBT)
        assert "still open for writing" in manager.error_of(2)
    assert manager.settle() == [2]
    with open(tmp_path / "2" / VOCABULARY, "a") as stream:
        print(WORDS[-1], file=stream)
    manager.settle()
    assert answer(manager) == (2, 2)


def test_a_rollback_to_a_shorter_vocabulary_does_not_wait(tmp_path, manager, saved):
    write_files(tmp_path / "2", saved[2] | {VOCABULARY: saved[2][VOCABULARY] + b"one more\n"})
    assert manager.settle() == [2]
    shutil.rmtree(tmp_path / "2")
    assert manager.settle() == [1]


def test_start_up_takes_the_newest_that_is_whole(tmp_path, saved):
    write_files(tmp_path / "1", saved[1])
    write_files(tmp_path / "2", cut(VOCABULARY, 512)(saved[2]))
    write_files(tmp_path / "3", without(saved[2], INDEX))
    (manager := PolledByHand(tmp_path)).settle()
    manager.settle()
    assert answer(manager) == (1, 1)


@pytest.mark.parametrize(
    "harm", [os.unlink, lambda x: os.truncate(x, 3), lambda x: x.write_bytes(b"\1" * 99)]
)
def test_a_serving_version_outlives_its_files(tmp_path, manager, saved, harm):
    for name in saved[1]:
        harm(tmp_path / "1" / name)
    manager.settle()
    assert answer(manager) == (1, 1)


def test_a_model_that_is_served_by_its_own_path_follows_saves_but_not_mixtures(tmp_path, saved):
    save_version(tmp_path / "model", 7)
    (manager := PolledByHand(tmp_path / "model")).settle()
    assert answer(manager) == (1, 7)
    save_version(tmp_path / "model", 8)
    manager.settle()
    assert answer(manager) == (1, 8)
    for half in (without(saved[2], VOCABULARY), cut(VOCABULARY, 1001)(saved[2])):
        write_files(tmp_path / "model", half)
        manager.settle()
        assert answer(manager) == (1, 8)
    write_files(tmp_path / "model", saved[2])
    manager.settle()
    assert answer(manager) == (1, 2)


def test_an_asset_that_is_read_in_each_call_outlives_its_file(tmp_path):
    (tmp_path / "note.txt").write_text("as saved")
    module = tr.Module()
    module.note = tr.saved_model.Asset(str(tmp_path / "note.txt"))
    serve = tr.function(
        lambda x: {"y": x + tr.io.read_file(module.note)}, input_signature=[tr.TensorSpec([None], tr.string)]
    )
    tr.saved_model.save(module, str(tmp_path / "1"), signatures=serve)
    (manager := PolledByHand(tmp_path)).settle()
    shutil.rmtree(tmp_path / "1")
    call = inference.predict(manager.find("m"), "", {"x": np.array([b"just "], object)})
    assert call.finish(call.endpoint.run(call.arguments))["y"].tolist() == [b"just as saved"]


def test_the_variables_of_another_model_displace_nothing(tmp_path, manager, saved):
    write_files(tmp_path / "2", saved[2])
    tr.train.Checkpoint(other=tr.Variable(1)).write(str(tmp_path / "2/variables/variables"))
    assert manager.settle() == [1]
    assert "the checkpoint has no tensor" in manager.error_of(2)


def test_a_graph_file_is_version_1(tmp_path):
    with tr.Graph().as_default() as graph:
        tr.add(tr.compat.v1.placeholder(tr.float32, [None], name="x"), 2.0, name="y")
    (tmp_path / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    (manager := PolledByHand(tmp_path / "frozen.pb")).poll()
    call = inference.predict(manager.find("m", 1), "", {"x": np.ones(1, np.float32)})
    assert call.finish(call.endpoint.run(call.arguments))["y"].tolist() == [3]


def test_a_version_without_signatures_displaces_nothing(tmp_path, manager):
    tr.saved_model.save(tr.Module(), str(tmp_path / "2"))
    assert manager.settle() == [1]
    assert "signature" in manager.error_of(2)


def test_changes_lose_no_request_and_leave_nothing_behind(tmp_path, saved, monkeypatch):
    """The small form of benchmarks/version_changes.py, with compiled code."""
    monkeypatch.delenv("TAILRACE_JIT")
    module = tr.Module()
    module.kernel = tr.Variable(np.zeros((64, 64), np.float32))
    spec = tr.TensorSpec([None, 64], tr.float32)
    serve = tr.function(lambda x: {"y": x @ module.kernel}, input_signature=[spec])

    def ask(servable):
        call = inference.predict(servable, "", {"x": np.ones((1, 64), np.float32)})
        assert (call.finish(call.endpoint.run(call.arguments))["y"] == 64 * servable.version).all()

    def open_and_watch(*arguments):
        loaded = open_model(*arguments)
        weights.extend(
            weakref.ref(state.value) for state in loaded.states.values() if state.value is not None
        )
        return loaded

    manager, weights, open_model = PolledByHand(tmp_path), [], opening.open_model
    monkeypatch.setattr(opening, "open_model", open_and_watch)
    for version in range(1, 5):
        module.kernel.assign(np.full((64, 64), version, np.float32))
        tr.saved_model.save(module, str(tmp_path / str(version)), signatures=serve)
        under_way = manager.servables()
        assert manager.settle() == [version]
        for servable in [*under_way, manager.find("m")] * 3:
            ask(servable)
    del under_way
    gc.collect()
    assert [ref() is not None for ref in weights] == [False, False, False, True]


@pytest.fixture
def bucket(tmp_path):
    environment = object_stores.closed_environment(tmp_path)
    with (
        mock.patch.dict(os.environ, environment, clear=True),
        mock.patch.object(failures, "FIRST_PAUSE", 0.001),
        FaultServer() as server,
    ):
        object_stores.point_at("s3", server.address)
        storage.filesystem_for("s3://").flush_caches()
        yield server


def test_a_bucket_with_outages(bucket, saved, caplog):
    def upload(version, contents):
        for name, data in contents.items():
            bucket.put(f"models/m/{version}/{name}", data)

    upload(1, saved[1])
    (manager := PolledByHand("s3://b/models/m")).settle()
    upload("002", without(saved[2], INDEX))
    manager.settle()
    assert "but no checkpoint" in manager.error_of(2)
    upload("002", {INDEX: saved[2][INDEX]})
    for kind in ("list", "head", "read"):
        bucket.fail(kind, then=403)
        manager.settle()
        assert answer(manager) == (1, 1)
    assert caplog.text.count("cannot list its versions") == 1
    bucket.fail("any")
    manager.after(RETRY)
    manager.settle()
    assert answer(manager) == (2, 2)
    bucket.requests.clear()
    manager.after(1)
    assert [request.kind for request in bucket.requests] == ["list"]
    bucket.objects.clear()
    manager.settle()
    assert answer(manager) == (2, 2)


def test_a_model_on_the_web(bucket, saved):
    for name, data in saved[1].items():
        bucket.put(f"model/{name}", data)
    (manager := PolledByHand(f"{bucket.address}/b/model")).settle()
    assert answer(manager) == (1, 1)
