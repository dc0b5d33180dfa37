"""A save is stopped, or fails, at each of its calls to the filesystem in turn."""

import errno
import itertools
import os
import shutil

import pytest

import tailrace as tr
from tailrace import errors
from tests.support.checkpoint_programs import values
from tests.support.interruptions import interrupt

pytestmark = pytest.mark.stress
CALLS = ("chmod", "fsync", "link", "listdir", "mkdir", "open", "replace", "unlink")


def before_each_call(patch, action, has_links):
    def no_link(*_):
        raise OSError(errno.EPERM, "no hard links here")

    calls = {(os, name): getattr(os, name) for name in CALLS}
    interrupt(patch, action, calls if has_links else calls | {(os, "link"): no_link})


def version(number):
    return tr.train.Checkpoint(a=tr.Variable(number), b=tr.Variable([number] * 3))


def restored(prefix):
    checkpoint = version(0)
    checkpoint.restore(prefix)
    number, others = values(checkpoint.a, checkpoint.b)
    assert others == [number] * 3
    return number


def write(folder, number):
    version(number).write(folder / "c-1")


def save(folder, number):
    version(number).save(folder / "c")


def manage(folder, number):
    tr.train.CheckpointManager(version(number), folder, 1, checkpoint_name="c").save(number)


def newest(how, folder):
    if how is manage:
        assert all(map(restored, tr.train.CheckpointManager(version(0), folder, 1).checkpoints))
    return restored(folder / "c-1" if how is write else tr.train.latest_checkpoint(folder))


def assert_the_next_save_tidies_up(how, folder):
    how(folder, 3)
    assert newest(how, folder) == 3
    prefixes = [path.stem for path in folder.glob("*.index")]
    whole = {prefix + ending for prefix in prefixes for ending in (".index", ".data-00000-of-00001")}
    assert set(os.listdir(folder)) - {"checkpoint"} == whole
    # One that was written but never recorded is whole, and so is not the manager's to remove.
    assert sorted(prefixes) in ([["c-3"], ["c-2", "c-3"]] if how is manage else [["c-1"]])


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("how", [write, save, manage])
class TestOverwriting:
    def test_a_kill_leaves_the_old_or_the_new(self, how, has_links, tmp_path, monkeypatch):
        how(live := tmp_path / "live", 1)
        moments = []

        def snapshot():
            moments.append(shutil.copytree(live, tmp_path / str(len(moments))))

        with monkeypatch.context() as patch:
            before_each_call(patch, snapshot, has_links)
            how(live, 2)
        assert [number for number, _ in itertools.groupby(newest(how, x) for x in moments)] == [1, 2]
        for moment in moments:
            assert_the_next_save_tidies_up(how, moment)

    @pytest.mark.parametrize("lasts", [True, False], ids=["full_disk", "one_failure"])
    def test_so_does_a_failure(self, how, has_links, lasts, tmp_path, monkeypatch):
        how(tmp_path / "old", 1)
        for allowed in itertools.count():
            folder, calls = shutil.copytree(tmp_path / "old", tmp_path / str(allowed)), itertools.count()

            def fail(allowed=allowed, calls=calls):
                if (call := next(calls)) == allowed or (lasts and call > allowed):
                    raise OSError(errno.ENOSPC, "the disk is full")

            with monkeypatch.context() as patch:
                before_each_call(patch, fail, has_links)
                try:
                    how(folder, 2)
                    possible = [2]
                except errors.ResourceExhaustedError:
                    possible = [1, 2]
            assert newest(how, folder) in possible
            if next(calls) <= allowed:
                break
        assert allowed > 20


def test_a_failed_save_is_not_counted(tmp_path):
    checkpoint = version(1)
    (tmp_path / "file").touch()
    with pytest.raises(errors.OpError):
        checkpoint.save(tmp_path / "file/c")
    assert checkpoint.save(tmp_path / "c").endswith("c-1")


def test_other_files_are_left_alone(tmp_path):
    others = ["c-best.data-00000-of-00001", "d-1.data-00000-of-00001", f".d-1.index.{'0' * 16}.tmp", ".c.tmp"]
    for name in others:
        (tmp_path / name).touch()
    manage(tmp_path, 1)
    manage(tmp_path, 2)
    assert set(others) <= set(os.listdir(tmp_path))
