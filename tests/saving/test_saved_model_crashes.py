"""A SavedModel's save is killed, or fails, at each of its calls to the filesystem in turn."""

import errno
import itertools
import os
import shutil
import threading

import pytest

import tailrace as tr
from tailrace.core import errors
from tailrace.formats import folders
from tailrace.saving.load import loaded_graph, restore
from tests.support.interruptions import interrupt

pytestmark = pytest.mark.stress
CALLS = ("chmod", "fsync", "link", "listdir", "lstat", "mkdir", "open", "replace", "rmdir", "unlink")
THEIRS = {
    "notes.txt": "mine",
    "assets.extra/warmup": "requests",
    "variables/notes": "too",
    "keras_metadata.pb": "k",
}


def version(number, folder, graph=None):
    """The number is in its variables and, unless `graph` is given, in its graph and its asset."""
    root, graph = tr.Module(), number if graph is None else graph
    (source := folder / str(graph)).mkdir(exist_ok=True)
    (source / "asset").write_text(str(graph))
    root.weights, root.asset = (
        [tr.Variable(number), tr.Variable([number])],
        tr.saved_model.Asset(source / "asset"),
    )
    root.number = tr.function(lambda: tr.constant(graph), [])
    return root


def found_in(folder):
    """The version of its variables, and that of the rest."""
    root = tr.load(folder)
    assert int(root.weights[0]) == int(root.weights[1]) and int(root.number()) == int(
        root.asset.file.read_text()
    )
    return int(root.weights[0]), int(root.number())


def add_their_files(folder):
    for name, text in THEIRS.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "link").symlink_to("nowhere")


def assert_their_files(folder):
    assert {name: (folder / name).read_text() for name in THEIRS} == THEIRS
    assert os.readlink(folder / "link") == "nowhere"


def before_each_call(patch, action):
    calls = {(os, name): getattr(os, name) for name in CALLS}
    calls |= {(os, "fsync"): lambda descriptor: None, (folders, "_swap"): folders._swap}
    interrupt(patch, action, calls)


def without_exchange(patch):
    def refuse(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    patch.setattr(folders, "_swap", refuse)


@pytest.fixture(params=["new", "without a model", "replacing", "without exchange"])
def case(request, tmp_path, monkeypatch):
    """The folder that holds the target, the model to save, and what may be found there meanwhile."""
    home, kind = tmp_path / "home", request.param
    home.mkdir()
    if kind in ("replacing", "without exchange"):
        tr.saved_model.save(version(1, tmp_path), home / "model")
    if kind != "new":
        add_their_files(home / "model")
    if kind == "without exchange":
        without_exchange(monkeypatch)
    graph = 1 if kind == "without exchange" else 2

    def check(folder):
        if kind != "new":
            assert_their_files(folder)
        found = found_in(folder) if tr.saved_model.contains_saved_model(folder) else None
        assert found in ((2, graph), None if kind in ("new", "without a model") else (1, 1))
        return found == (2, graph)

    return home, version(2, tmp_path, graph), check


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_a_kill_at_any_moment(case, tmp_path, monkeypatch):
    """A copy of the files is what a kill would leave. The next save clears that up."""
    home, root, check = case
    copies = {}

    def copy():
        state = tuple((name, (x := os.lstat(home / name)).st_ino, x.st_size) for name in listing(home))
        if state not in copies:
            copies[state] = shutil.copytree(home, tmp_path / f"kill{len(copies)}", symlinks=True)

    with monkeypatch.context() as patch:
        before_each_call(patch, copy)
        tr.saved_model.save(root, home / "model")
    outcomes = [check(folder / "model") for folder in [*copies.values(), home]]
    assert outcomes == sorted(outcomes) and set(outcomes) == {False, True}
    for folder in list(copies.values())[::3]:
        tr.saved_model.save(root, folder / "model")
        assert check(folder / "model") and listing(folder) == listing(home)


def test_a_full_disk_at_any_call(case, tmp_path, monkeypatch):
    home, root, check = case
    for failing in itertools.count():
        folder, calls = shutil.copytree(home, tmp_path / f"try{failing}", symlinks=True), itertools.count()

        def fail(calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            before_each_call(patch, fail)
            try:
                tr.saved_model.save(root, folder / "model")
                has_returned = True
            except errors.ResourceExhaustedError:
                has_returned = False
        assert check(folder / "model") or not has_returned
        if next(calls) <= failing:
            break
    assert failing > 30 and os.listdir(folder) == ["model"]


def test_without_exchange_another_graph_is_refused(tmp_path, monkeypatch):
    tr.saved_model.save(version(1, tmp_path), tmp_path / "model")
    without_exchange(monkeypatch)
    with pytest.raises(errors.FailedPreconditionError, match="cannot be replaced in one step"):
        tr.saved_model.save(version(2, tmp_path), tmp_path / "model")
    assert found_in(tmp_path / "model") == (1, 1)


def test_a_mount_point_takes_a_first_model_and_new_values(tmp_path, monkeypatch):
    (target := tmp_path / "mount").mkdir()
    monkeypatch.setattr(os.path, "ismount", lambda path: path == target)
    for number in (1, 2):
        tr.saved_model.save(version(number, tmp_path, graph=1), target)
    with pytest.raises(errors.FailedPreconditionError, match="mount point"):
        tr.saved_model.save(version(3, tmp_path), target)
    assert found_in(target) == (2, 1) and sorted(os.listdir(target)) == [
        "assets",
        "saved_model.pb",
        "variables",
    ]


def test_the_folder_stays_the_same_one(tmp_path, monkeypatch):
    (target := tmp_path / "real").mkdir(0o750)
    (tmp_path / "link").symlink_to("real")
    monkeypatch.chdir(target)
    before = target.stat()
    for number, path in enumerate([".", tmp_path / "link", "."]):
        tr.saved_model.save(version(number, tmp_path), path)
        assert found_in(".") == (number, number)
    assert (tmp_path / "link").is_symlink() and os.path.samestat(before, target.stat())
    assert target.stat().st_mode == before.st_mode


def test_what_another_program_writes_meanwhile_is_kept(tmp_path, monkeypatch):
    tr.saved_model.save(version(1, tmp_path), target := tmp_path / "model")
    swap, count = folders._swap, itertools.count()
    monkeypatch.setattr(folders, "_swap", lambda *x: ((target / f"log{next(count)}").touch(), swap(*x)))
    tr.saved_model.save(version(2, tmp_path), target)
    assert sorted(path.name for path in target.glob("log*")) == ["log0", "log1"]


@pytest.mark.parametrize("obstacle", ["file", "linked variables"])
def test_nothing_is_written_over_or_through(tmp_path, obstacle):
    (tmp_path / "shared").mkdir()
    if obstacle == "file":
        (tmp_path / "model").write_text("mine")
    else:
        (tmp_path / "model").mkdir()
        (tmp_path / "model" / "variables").symlink_to(tmp_path / "shared")
    root = version(1, tmp_path)
    before = listing(tmp_path)
    with pytest.raises(errors.FailedPreconditionError, match=r"is a (link|file)"):
        tr.saved_model.save(root, tmp_path / "model")
    assert listing(tmp_path) == before


@pytest.mark.parametrize("moment", ["load_checkpoint", "restore_with_saver"])
def test_a_load_that_a_save_overtakes_starts_again(tmp_path, monkeypatch, moment):
    tr.saved_model.save(version(1, tmp_path), target := tmp_path / "model")
    owner = restore if hasattr(restore, moment) else loaded_graph
    real = getattr(owner, moment)

    def overtaken(*args):
        monkeypatch.undo()
        tr.saved_model.save(version(2, tmp_path), target)
        return real(*args)

    monkeypatch.setattr(owner, moment, overtaken)
    assert found_in(target) == (2, 2)


def test_saves_at_once_leave_one_of_them(tmp_path):
    target, roots = tmp_path / "home" / "model", [version(number, tmp_path) for number in range(4)]
    threads = [threading.Thread(target=tr.saved_model.save, args=(root, target)) for root in roots * 2]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(found_in(target))) == 1 and os.listdir(target.parent) == ["model"]
