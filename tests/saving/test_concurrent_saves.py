"""Savers that meet in one place take turns, whatever becomes of the one whose turn it is."""

import itertools
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import tailrace as tr
from tailrace import errors
from tailrace.formats import files, folders, lock_files
from tailrace.formats.checkpoint import bundle, reader, state, writer
from tests.saving.test_crash_safety import manage, newest, restored, save, version, write

FORK = multiprocessing.get_context("fork")
pytestmark = [pytest.mark.stress, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]


def export(folder, number):
    tr.saved_model.save(version(number), folder / "model")


def found(how, folder):
    return restored(folder / "model") if how is export else newest(how, folder)


def hidden(folder):
    return [path.name for path in folder.rglob(".*")]


def before(patch, owner, name, action):
    """Act before the next call only."""
    real = getattr(owner, name)

    def once(*arguments, **keywords):
        patch.setattr(owner, name, real)
        action()
        return real(*arguments, **keywords)

    patch.setattr(owner, name, once)


def in_child(run, *arguments):
    (child := FORK.Process(target=run, args=arguments, daemon=True)).start()
    return child


def status_of(child):
    child.join(60)
    return child.exitcode


def as_another_machine():
    lock_files._machine = lambda: f"{os.getpid():012}"


@pytest.fixture(params=[write, save, manage, export])
def how(request, tmp_path):
    request.param(tmp_path, 1)
    return request.param


@pytest.mark.parametrize("stem", ["x" * 200, "名" * 70], ids=["ascii", "wide"])
def test_a_save_under_a_long_name_does_not_meet_itself(tmp_path, stem):
    prefix = tr.train.Checkpoint(v=tr.Variable(1.0)).save(tmp_path / stem)
    assert tr.train.latest_checkpoint(tmp_path) == prefix and not hidden(tmp_path)


@pytest.mark.parametrize("place", [(state, "write_state"), (writer, "remove_checkpoint")], ids=lambda x: x[1])
def test_ctrl_c_leaves_no_checkpoint_that_the_manager_never_removes(tmp_path, monkeypatch, place):
    manager = tr.train.CheckpointManager(tr.train.Checkpoint(v=tr.Variable(1.0)), tmp_path, max_to_keep=1)
    manager.save()
    before(monkeypatch, *place, lambda: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        manager.save()
    last = manager.save()
    assert [str(path) for path in tmp_path.glob("*.index")] == [f"{last}.index"]


@pytest.mark.parametrize("is_one_machine", [True, False])
def test_processes_take_turns(how, tmp_path, is_one_machine):
    start = FORK.Barrier(3)

    def saver(number):
        is_one_machine or as_another_machine()
        start.wait()
        for _ in range(6):
            how(tmp_path, number)

    assert list(map(status_of, [in_child(saver, number) for number in (2, 3, 4)])) == [0] * 3
    assert found(how, tmp_path) in (2, 3, 4) and not hidden(tmp_path)


def test_no_two_have_the_turn(tmp_path):
    inside, most = [], []

    def visit():
        inside.append(None)
        os.listdir(tmp_path)
        most.append(len(inside))
        inside.pop()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: lock_files.while_held(tmp_path / ("long" * 60), visit), range(60)))
    assert most == [1] * 60 and not os.listdir(tmp_path)


def test_other_names_do_not_wait(tmp_path, monkeypatch):
    before(monkeypatch, writer, "_install", lambda: version(2).save(tmp_path / "d"))
    save(tmp_path, 1)
    assert (restored(tmp_path / "c-1"), restored(tmp_path / "d-1")) == (1, 2)


@pytest.mark.parametrize("is_one_machine", [True, False])
def test_a_killed_saver_blocks_nobody(how, tmp_path, monkeypatch, is_one_machine):
    """Not even while it is a zombie, and a child that it forked lives on."""
    dying, (listening, ending) = FORK.Event(), os.pipe()

    def fork_and_die():
        if not os.fork():
            os.close(ending)
            dying.set()
            os.read(listening, 1)
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)

    def saver():
        is_one_machine or as_another_machine()
        before(monkeypatch, *((folders, "_swap") if how is export else (writer, "_install")), fork_and_die)
        how(tmp_path, 2)

    child = in_child(saver)
    try:
        assert dying.wait(60) and hidden(tmp_path)
        monkeypatch.setattr(lock_files, "LEASE_SECONDS", 1e6 if is_one_machine else 0.05)
        # A manager waits for the series' lock, but tidies the younger one only once that has lapsed.
        if how is manage:
            time.sleep(0.1)
        how(tmp_path, 3)
    finally:
        os.close(ending)
        os.close(listening)
    assert status_of(child) == -signal.SIGKILL
    assert found(how, tmp_path) == 3 and not hidden(tmp_path)


def test_a_long_silent_claim_is_void_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(lock_files, "LEASE_SECONDS", 1e6)
    (claim := tmp_path / f".c-1.index.{'0' * 16}-{'0' * 12}-1-{'0' * 8}.lock").touch()
    os.utime(claim, (1, 1))
    write(tmp_path, 1)
    assert not hidden(tmp_path)


def test_a_slow_saver_renews_its_claim(tmp_path, monkeypatch):
    monkeypatch.setattr(lock_files, "LEASE_SECONDS", 0.01)

    def wait_for_renewals():
        (claim,), seen = tmp_path.iterdir(), set()
        while len(seen) < 4:
            seen.add(claim.read_bytes())

    lock_files.while_held(tmp_path / "c", wait_for_renewals)
    assert not hidden(tmp_path)


def test_a_frozen_saver_is_refused_when_it_wakes(how, tmp_path, monkeypatch):
    def saver():
        before(monkeypatch, writer, "_install", lambda: os.kill(os.getpid(), signal.SIGSTOP))
        with pytest.raises(errors.AbortedError, match="took over"):
            how(tmp_path, 2)

    child = in_child(saver)
    try:
        os.waitpid(child.pid, os.WUNTRACED)
        monkeypatch.setattr(lock_files, "LEASE_SECONDS", 0.05)
        how(tmp_path, 3)
    finally:
        os.kill(child.pid, signal.SIGCONT)
    assert status_of(child) == 0
    assert found(how, tmp_path) == 3 and not hidden(tmp_path)


def test_a_child_forked_during_a_save_can_save(how, tmp_path, monkeypatch):
    children = []
    moment = (folders, "_swap") if how is export else (writer, "_install")
    before(monkeypatch, *moment, lambda: children.append(in_child(how, tmp_path, 3)))
    how(tmp_path, 2)
    assert status_of(*children) == 0 and found(how, tmp_path) == 3


def test_ctrl_c_leaves_no_turn_taken(tmp_path):
    """Python acts on a signal where a function starts, or one in C returns."""
    watched = (lock_files.__file__, folders.__file__)

    def both():
        lock_files.while_held(tmp_path / "c", lambda: folders.while_locked(tmp_path, lock_files.require_held))

    both()
    kept = []  # As a debugger or a notebook keeps the frames.
    for moment in itertools.count():

        def interrupt(frame, event, _, moments=itertools.count(), moment=moment):  # noqa: B008
            place = frame.f_back if event == "call" else frame
            is_watched = event in ("call", "c_return") and place.f_code.co_filename in watched
            if is_watched and next(moments) == moment:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            both()
            break
        except KeyboardInterrupt as error:
            kept.append(error)
        finally:
            sys.setprofile(None)
        assert status_of(in_child(both)) == 0
    assert len(kept) > 30 and not hidden(tmp_path)


def test_a_save_from_a_signal_handler_is_refused_rather_than_stuck(tmp_path, monkeypatch):
    def handler():
        with pytest.raises(errors.AbortedError, match="signal handler"):
            write(tmp_path, 2)

    before(monkeypatch, writer, "_install", handler)
    write(tmp_path, 1)
    assert restored(tmp_path / "c-1") == 1


def test_a_save_needs_no_new_thread(tmp_path, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    def saver():
        monkeypatch.setattr(threading.Thread, "start", refuse)
        manage(tmp_path, 1)

    assert status_of(in_child(saver)) == 0 and not hidden(tmp_path)


def test_a_merge_notices_that_a_source_was_replaced(tmp_path, monkeypatch):
    version(1).write(tmp_path / "all")
    version(2).write(tmp_path / "part")
    before(monkeypatch, writer, "_install", lambda: version(3).write(tmp_path / "part"))
    with pytest.raises(errors.AbortedError, match="another save"):
        tr.raw_ops.MergeV2Checkpoints([str(tmp_path / "part")], str(tmp_path / "all"))
    assert restored(tmp_path / "all") == 1


def test_managers_keep_one_record(tmp_path):
    first, second = (tr.train.CheckpointManager(version(k), tmp_path, 2) for k in (1, 2))
    best = tr.train.CheckpointManager(version(9), tmp_path, 1, checkpoint_name="best")
    best.save()
    for number, manager in enumerate([first, second, first, second, second, first]):
        manager.save(number)
    assert [os.path.basename(x) for x in first.checkpoints] == ["ckpt-4", "ckpt-5"]
    assert sorted(x.stem for x in tmp_path.glob("*.index")) == ["best-1", "ckpt-4", "ckpt-5"]
    first.save(6)
    assert second.restore_or_initialize().endswith("ckpt-6")


@pytest.mark.parametrize("moment", [(reader, "_read_index"), (bundle, "_read_into")], ids=["index", "values"])
def test_a_restore_that_a_save_overtakes_starts_again(tmp_path, monkeypatch, moment):
    write(tmp_path, 1)
    before(monkeypatch, *moment, lambda: write(tmp_path, 2))
    assert restored(tmp_path / "c-1") == 2
    key = "a/.ATTRIBUTES/VARIABLE_VALUE"
    before(monkeypatch, *moment, lambda: write(tmp_path, 3))
    assert tr.train.load_variable(tmp_path / "c-1", key) == 3
    before(monkeypatch, *moment, lambda: write(tmp_path, 4))
    assert int(tr.raw_ops.RestoreV2(str(tmp_path / "c-1"), [key], [""], dtypes=[tr.int32])[0]) == 4


def test_a_reader_says_that_its_checkpoint_was_replaced(tmp_path):
    write(tmp_path, 1)
    opened = tr.train.load_checkpoint(tmp_path / "c-1")
    write(tmp_path, 2)
    with pytest.raises(errors.AbortedError, match="open it again"):
        opened.read("a/.ATTRIBUTES/VARIABLE_VALUE")


@pytest.mark.parametrize("find", [tr.train.latest_checkpoint, lambda x: tr.train.load_checkpoint(x).prefix])
def test_the_newest_is_found_while_the_last_is_retired(tmp_path, monkeypatch, find):
    manage(tmp_path, 1)
    read = files.read_bytes

    def overtaken(path):
        monkeypatch.undo()
        return read(path), manage(tmp_path, 2)

    monkeypatch.setattr(files, "read_bytes", lambda path: overtaken(path)[0])
    assert find(tmp_path) == str(tmp_path / "c-2")
