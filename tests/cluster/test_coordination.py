"""NET-20, with the leader in this process and the other task in one of its own."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tailrace as tr
from tailrace import errors
from tests.support.clusters import eventually, free_address

_SECOND = """
import sys
import tailrace as tr

cluster = tr.cluster.Cluster.of()
cluster.enable_coordination(tr.cluster.server_def({"job": [sys.argv[1], "localhost:0"]}, task_index=1))
shared = cluster.coordination
shared.insert("answers/1", shared.get("question") + b"!")
for _ in range(3):
    shared.barrier("round")
shared.get("may fail")
shared.report_error(tr.errors.DataLossError("my disk broke"))
"""


def lead(cluster):
    address = free_address()
    cluster.enable_coordination(tr.cluster.server_def({"job": [address, "localhost:0"]}, task_index=0))
    return cluster.coordination, address


def test_it_must_be_enabled(cluster):
    """NET-20"""
    with pytest.raises(errors.FailedPreconditionError):
        cluster.coordination.get("key")


def test_keys_are_written_once_and_deleted_by_directory(cluster):
    """NET-20"""
    shared, _ = lead(cluster)
    for key in ("a/b", "a/b/c", "a/bc"):
        shared.insert(key, key)
    with pytest.raises(errors.AlreadyExistsError):
        shared.insert("/a//b/", "again")
    shared.delete("a/b")
    assert shared.get("a/bc") == b"a/bc"
    with pytest.raises(errors.DeadlineExceededError):
        shared.get("a/b/c", timeout_ms=50)
    with pytest.raises(errors.DeadlineExceededError, match="task:1"):
        shared.barrier("alone", timeout_ms=50)


def test_two_tasks_share_keys_barriers_and_errors(cluster):
    """NET-20"""
    (shared, address), heard = lead(cluster), []
    shared.on_error(heard.append)
    with subprocess.Popen([sys.executable, "-c", _SECOND, address]) as second, ThreadPoolExecutor(1) as pool:
        shared.insert("question", "ready")
        assert shared.get("answers/1") == b"ready!"
        for _ in range(3):
            shared.barrier("round")
        waiting = pool.submit(shared.get, "never")
        shared.insert("may fail", "")
        assert isinstance(waiting.exception(), errors.DataLossError)
    assert second.returncode == 0
    assert eventually(lambda: heard)
    assert "task:1 reports: my disk broke" in str(heard[0])
    with pytest.raises(errors.DataLossError):
        shared.barrier("later")
