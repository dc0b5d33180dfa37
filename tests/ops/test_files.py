"""The file ops: what they write, what survives an interruption, and what a sandbox keeps them from."""

import errno
import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tailrace import constant, function
from tailrace.core import eager_execution, errors
from tailrace.core.dispatch import raw
from tailrace.core.paths.file_policy import Sandbox
from tailrace.formats.checkpoint import load_checkpoint
from tests.formats.support import RECORDED, copy, describe
from tests.support.cases import f32, i32

posix = pytest.mark.skipif(os.name != "posix", reason="it needs links or pipes")


def save(prefix, value=1, name="x", spec=""):
    raw.SaveV2(str(prefix), [name], [spec], [f32(value)])


def restore(prefix, name="x", spec="", dtype="float32"):
    return raw.RestoreV2(str(prefix), [name], [spec], dtypes=[dtype])[0].numpy().tolist()


def merge(sources, prefix, **attrs):
    raw.MergeV2Checkpoints(list(map(str, sources)), str(prefix), **attrs)


def save_in_shards(prefix, value):
    parts = [Path(f"{prefix}_temp") / f"part{k}" for k in range(2)]
    for k, part in enumerate(parts):
        save(part, [value], spec=f"2 {k},1")
    merge(parts, prefix)


def save_whole(prefix, value):
    save(prefix, [value, value])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def confine(monkeypatch):
    def confine(readable=(), writable=()):
        sandbox = Sandbox(map(str, readable), map(str, writable))
        monkeypatch.setattr(eager_execution.default_context, "files", sandbox)
        return sandbox

    return confine


def test_shards_hold_the_bytes_that_tensorflow_writes(tmp_path):
    """The recorded tensors are saved again, and each one's bytes are found in TensorFlow's shard."""
    reader = load_checkpoint(RECORDED / "v2/ckpt")
    theirs = (RECORDED / "v2/ckpt.data-00000-of-00001").read_bytes()
    matched = set()
    for name in reader.names():
        if (dtype := reader.dtype(name)).name == "variant":
            continue
        (value,) = raw.RestoreV2(reader.prefix, [name], [""], dtypes=[dtype])
        raw.SaveV2(str(tmp_path / "c"), [name], [""], [value])
        assert describe(load_checkpoint(tmp_path / "c").read(name, dtype=dtype)) == describe(
            reader.read(name)
        )
        if (tmp_path / "c.data-00000-of-00001").read_bytes() in theirs:  # Unless it was saved in slices.
            matched.add(dtype.name)
    assert {"string", "float32", "bool"} <= matched


def test_merging_joins_slices_and_tidies_up(tmp_path):
    save_in_shards(tmp_path / "c", 5)
    assert (restore(tmp_path / "c"), restore(tmp_path / "c", spec="2 1,1")) == ([5, 5], [5])
    assert sorted(os.listdir(tmp_path)) == ["c.data-00000-of-00002", "c.data-00001-of-00002", "c.index"]


def test_a_source_may_be_the_destination(tmp_path):
    save(tmp_path / "c", 1, "a")
    save(tmp_path / "d", 2, "b")
    merge([tmp_path / "d", tmp_path / "c"], tmp_path / "c")
    merge([tmp_path / "c", tmp_path / "gone"], tmp_path / "c", allow_missing_files=True)
    assert (restore(tmp_path / "c", "a"), restore(tmp_path / "c", "b")) == (1, 2)


def test_a_prefix_may_end_in_a_slash(tmp_path):
    save(f"{tmp_path}/c/", 3)
    assert restore(f"{tmp_path}/c/") == 3 and (tmp_path / "c/.index").exists()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda c: save(c, name=""),
        lambda c: save(c, [1, 2], spec="4 0,3"),
        lambda c: raw.SaveV2(str(c), ["a", "a"], ["", ""], [f32(1), f32(2)]),
        lambda c: raw.SaveV2(str(c), ["a", "a"], ["2 0,1", "2 0,1"], [f32([1]), f32([2])]),
        lambda c: raw.SaveV2(str(c), ["a", "a"], ["2 0,1", "2 1,1"], [f32([1]), i32([2])]),
        lambda c: raw.SaveV2(str(c), ["a", "b"], ["", ""], [f32(1)]),
        lambda c: merge([c, c], c),
        lambda c: merge([c, f"{c}-gone"], c),
        lambda c: merge([f"{c}-gone"], c, allow_missing_files=True),
        lambda c: restore(c, dtype="int32"),
        lambda c: restore(c, spec="3 0,1"),
    ],
)
def test_a_mistake_changes_nothing(mistake, tmp_path):
    save(tmp_path / "c", [1, 2])
    before = contents(tmp_path)
    with pytest.raises(errors.InvalidArgumentError):
        mistake(tmp_path / "c")
    assert contents(tmp_path) == before


def before_each_change(monkeypatch, action, has_links):
    def no_link(*_):
        raise OSError(errno.EPERM, "no hard links here")

    for name in ("link", "replace", "unlink", "fsync"):
        real = getattr(os, name) if has_links or name != "link" else no_link
        monkeypatch.setattr(os, name, lambda *args, real=real: (action(), real(*args))[1])


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize(("first", "second"), list(itertools.product([save_whole, save_in_shards], repeat=2)))
class TestOverwriting:
    def test_a_kill_at_any_moment_leaves_a_whole_checkpoint(
        self, first, second, has_links, tmp_path, monkeypatch
    ):
        first(tmp_path / "live/c", 1)
        moments = []

        def snapshot():
            moments.append(shutil.copytree(tmp_path / "live", tmp_path / str(len(moments))))

        with monkeypatch.context() as patch:
            before_each_change(patch, snapshot, has_links)
            second(tmp_path / "live/c", 2)
        seen = [restore(moment / "c") for moment in moments]
        assert [value for value, _ in itertools.groupby(seen)] == [[1, 1], [2, 2]]
        for moment in [*moments, tmp_path / "live"]:  # The next save clears stale shards away.
            save_whole(moment / "c", 3)
            assert sorted(path.name for path in moment.glob("c.*")) == ["c.data-00000-of-00001", "c.index"]

    def test_so_does_a_full_disk(self, first, second, has_links, tmp_path, monkeypatch):
        for allowed in itertools.count():
            first(prefix := tmp_path / str(allowed) / "c", 1)

            def use_space(left=iter(range(allowed))):  # noqa: B008
                if next(left, None) is None:
                    raise OSError(errno.ENOSPC, "the disk is full")

            with monkeypatch.context() as patch:
                before_each_change(patch, use_space, has_links)
                try:
                    second(prefix, 2)
                    break
                except errors.ResourceExhaustedError:
                    assert restore(prefix) in ([1, 1], [2, 2])
        assert restore(prefix) == [2, 2]


def test_threads_may_save_to_one_prefix(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: save_whole(tmp_path / "c", k), range(12)))
    assert len(set(restore(tmp_path / "c"))) == 1 and len(os.listdir(tmp_path)) == 2


def test_only_an_exact_prefix_is_restored():
    reader = load_checkpoint(RECORDED / "v1/ckpt")
    name = next(name for name in reader.names() if reader.dtype(name) == "int32")
    assert restore(reader.prefix, name, dtype="int32") == reader.read(name).tolist()
    for path in ("training", "v1_sharded/ckpt", "v1_sharded/ckpt-?????-of-00002", "v1/ck*"):
        with pytest.raises(errors.NotFoundError, match="no checkpoint"):
            restore(RECORDED / path)
    with pytest.raises(errors.DataLossError):
        restore(RECORDED / "training/checkpoint")


def test_a_file_is_read_back_verbatim(tmp_path):
    path = str(tmp_path / "new/folder/file")
    for data in (b"\0\xff" * 9, b"", b"version https://git-lfs.github.com/spec/v1\n"):
        raw.WriteFile(path, data)
        assert np.asarray(raw.ReadFile(path)).item() == data
    assert os.listdir(tmp_path / "new/folder") == ["file"]
    with pytest.raises(errors.NotFoundError):
        raw.ReadFile(path + "2")


@posix
def test_writing_keeps_links_and_permissions(tmp_path):
    (tmp_path / "file").touch(0o600)
    (tmp_path / "link").symlink_to("file")
    raw.WriteFile(str(tmp_path / "link"), "new")
    assert (tmp_path / "file").read_text() == "new" and (tmp_path / "file").stat().st_mode & 0o777 == 0o600


@posix
def test_only_regular_files_are_opened(tmp_path):
    os.mkfifo(pipe := tmp_path / "c.index")
    for use in (
        lambda: raw.ReadFile(str(pipe)),
        lambda: raw.ReadFile(str(tmp_path)),
        lambda: raw.WriteFile(str(pipe), "x"),
        lambda: restore(tmp_path / "c"),
        lambda: merge([tmp_path / "c"], tmp_path / "d"),
    ):
        with pytest.raises(errors.FailedPreconditionError):
            use()


@posix
@pytest.mark.parametrize(
    "escape",
    [
        lambda box, out: raw.ReadFile(f"{box}/../out/c.index"),
        lambda box, out: raw.ReadFile(f"{box}/linked.index"),
        lambda box, out: raw.WriteFile(f"{box}/linked.index", "x"),
        lambda box, out: raw.WriteFile(f"{box}/door/new", "x"),
        lambda box, out: restore(out / "c"),
        lambda box, out: restore(box),
        lambda box, out: restore(box / "door/c"),
        lambda box, out: restore(box / "linked"),
        lambda box, out: restore(box / "half"),
        lambda box, out: restore(out / "inward"),
        lambda box, out: save(box),
        lambda box, out: save(box / "door/c"),
        lambda box, out: save(out / "inward"),
        lambda box, out: save(out / "back"),
        lambda box, out: merge([out / "c"], box / "d"),
        lambda box, out: merge([out / "back"], box / "d"),
        lambda box, out: merge([box / "linked"], box / "d"),
        lambda box, out: merge([box / "half"], box / "d"),
        lambda box, out: merge([box / "c"], out / "d"),
    ],
)
def test_the_sandbox_holds(escape, tmp_path, confine):
    box, out = tmp_path / "box", tmp_path / "out"
    for prefix in (box, box / "c", out / "c", out / "inward"):
        save(prefix)
    shutil.copy(out / "c.index", box / "half.index")
    for link, target in {
        box / "door": out,
        box / "linked.index": out / "c.index",
        box / "half.data-00000-of-00001": out / "c.data-00000-of-00001",
        out / "inward": box / "c",
        out / "back.index": box / "c.index",
    }.items():
        link.symlink_to(target)
    before = contents(tmp_path)
    confine(writable=[box])
    with pytest.raises(errors.PermissionDeniedError):
        escape(box, out)
    assert contents(tmp_path) == before


def test_the_sandbox_allows_what_was_granted(tmp_path, confine):
    box, own = tmp_path / "box", copy("v2", tmp_path) / "ckpt"
    save(fed := tmp_path / "fed/c", 4)
    confine(writable=[box, tmp_path / "one"]).add_checkpoint(str(own))
    save(f"{tmp_path}/detour/../box/c")
    save_in_shards(box / "c", 1)
    raw.WriteFile(str(tmp_path / "one"), "x")
    with pytest.raises(errors.NotFoundError, match="no tensor named"):
        restore(own, "absent")
    restore_fed = function(lambda prefix: raw.RestoreV2(prefix, ["x"], [""], dtypes=["float32"])[0])
    assert restore_fed(constant(str(fed))).numpy() == 4
    assert restore(box / "c") == [1, 1] and not (tmp_path / "detour").exists()


def test_merging_does_not_remove_the_granted_folder(tmp_path, confine):
    confine(writable=[tmp_path / "a", tmp_path / "b"])
    save(tmp_path / "a/c")
    merge([tmp_path / "a/c"], tmp_path / "b/c")
    assert os.listdir(tmp_path / "a") == []
