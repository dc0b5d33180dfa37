"""Jobs on the background thread, and the helper process that they call."""

import os
import subprocess
import sys
import textwrap
import time

import pytest

from tailrace.core.errors import ResourceExhaustedError
from tailrace.core.process import background


@pytest.fixture(autouse=True)
def own_worker(monkeypatch):
    monkeypatch.setattr(background, "_worker", worker := background._Worker())
    yield
    worker.stop()


def test_one_other_process_gives_results_and_errors():
    first, large, failing, second = (
        background.submit(*call) for call in ([os.getpid], [bytes, 1 << 20], [int, "x"], [os.getpid])
    )
    assert first.result() == second.result() != os.getpid()
    assert large.result() == bytes(1 << 20) and isinstance(failing.exception(), ValueError)
    assert background.submit(print, "noise").result() is None


def test_what_cannot_reach_the_helper_runs_here(monkeypatch):
    assert background.submit(lambda: os.getpid()).result() == os.getpid()
    monkeypatch.setitem(sys.modules, "only_here", module := type(sys)("only_here"))
    exec("import os\ndef pid(): return os.getpid()", vars(module))
    assert background.submit(module.pid).result() == os.getpid()


@pytest.mark.parametrize("name", ["uwsgi", "python-missing", "python-broken"])
def test_without_a_python_to_start_the_thread_does_the_work(monkeypatch, tmp_path, name):
    for present in ("uwsgi", "python-broken"):
        (tmp_path / present).write_text(f"#!/bin/sh\ntouch {tmp_path}/ran-{present}\n")
        (tmp_path / present).chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(tmp_path / name))
    assert background.submit(os.getpid).result() == os.getpid()
    assert not (tmp_path / "ran-uwsgi").exists()


def test_a_helper_that_dies_fails_one_job():
    assert isinstance(background.submit(os._exit, 1).exception(), ResourceExhaustedError)
    assert background.submit(abs, -3).result() == 3


def test_an_idle_helper_ends_and_another_starts(monkeypatch):
    monkeypatch.setattr(background, "_IDLE_SECONDS", 0.01)
    first = background.submit(os.getpid).result()
    while background._worker._thread:
        time.sleep(0.01)
    with pytest.raises(ProcessLookupError):
        os.kill(first, 0)
    assert background.submit(os.getpid).result() not in (first, os.getpid())


def test_neither_a_fork_nor_the_exit_waits_for_a_job():
    script = """
        import os, sys, time
        from tailrace.core.process import background
        helper = background.submit(os.getpid).result()
        endless = background.submit(time.sleep, 1000)
        if (child := os.fork()) == 0:
            sys.exit(not endless.cancelled() or background.submit(os.getpid).result() == helper)
        print(os.waitpid(child, 0)[1], helper)
    """
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, check=True)
    status, helper = map(int, done.stdout.split())
    assert status == 0 and "ResourceWarning" not in done.stderr
    with pytest.raises(ProcessLookupError):
        os.kill(helper, 0)
