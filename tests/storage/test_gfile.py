"""`io.gfile` on local files, against what TensorFlow's did (`tools.record gfile`)."""

import io
import os
import random

import pytest

import tailrace as tr
from tailrace import storage
from tailrace.api.io.gfile import stream
from tailrace.core import errors
from tests.support.gfile_programs import PROGRAMS, RECORDING, outcome
from tests.support.recordings import read_recording
from tests.support.stored_models import read, write

gfile = tr.io.gfile
RECORDED = read_recording(RECORDING)
# TensorFlow empties the target of these.
DESTRUCTIVE = (
    "copy('a.txt', 'a.txt', True)",
    "copy('dir', 'new')",
    "copy('dir', 'a.txt', True)",
    "copy('dir', 'dir/sub/new')",
)


@pytest.mark.parametrize("name", PROGRAMS)
def test_matches_tensorflow(name):
    """FS-13, FS-14: the same result, error and changes to the files, but no loss of data."""
    expected = RECORDED[name].partition(" {")[0] if name in DESTRUCTIVE else RECORDED[name]
    assert outcome(gfile, name) == expected


def test_links_are_not_followed_when_deleting(tmp_path):
    """FS-12"""
    for name in ("kept/x", "tree/x"):
        (tmp_path / name).mkdir(parents=True)
    for link in ("tree/link", "link"):
        (tmp_path / link).symlink_to(tmp_path / "kept")
    gfile.rmtree(tmp_path / "tree")
    gfile.rmtree(f"{tmp_path}/link/")
    assert [str(x.relative_to(tmp_path)) for x in sorted(tmp_path.rglob("*"))] == ["kept", "kept/x"]


def test_copying_onto_another_name_of_the_file(tmp_path):
    """FS-14"""
    write(tmp_path / "a", b"data")
    (tmp_path / "b").symlink_to("a")
    gfile.copy(tmp_path / "a", f"file://{tmp_path}/b", overwrite=True)
    assert read(tmp_path / "a") == b"data" and (tmp_path / "b").is_symlink()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs a device that is always full")
def test_a_full_disk():
    """FS-6"""
    with pytest.raises(errors.ResourceExhaustedError):
        write("/dev/full", b"x")


def test_a_closed_file_is_not_opened_again(tmp_path):
    with gfile.GFile(tmp_path / "f", "w") as file:
        file.write("kept")
    with pytest.raises(errors.FailedPreconditionError):
        file.write("more")
    assert read(tmp_path / "f") == b"kept"


def test_many_stars_are_quick(tmp_path):
    write(tmp_path / ("a" * 200), b"")
    assert storage.filesystem_for("").get_matching_paths(f"{tmp_path}/{'*a' * 40}b") == []


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_random_reads_agree_with_bytesio(scheme, tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "_LEAST_BUFFER_BYTES", 3)
    monkeypatch.setattr(stream, "_MOST_BUFFER_BYTES", 20)
    rng = random.Random(1)
    write(path := f"{scheme}{tmp_path}/f", data := bytes(rng.choices(b"abcdefgh\n", k=300)))
    with gfile.GFile(path, "rb") as ours, io.BytesIO(data) as theirs:
        for _ in range(500):
            calls = (
                ("read", rng.randrange(50)),
                ("readline",),
                ("seek", rng.randrange(301)),
                ("tell",),
                ("read",),
            )
            name, *arguments = rng.choice(calls)
            assert getattr(ours, name)(*arguments) == getattr(theirs, name)(*arguments)
