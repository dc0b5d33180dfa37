"""A `with` block ends however it is left, and freeing something never swallows Ctrl-C."""

import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest

import tailrace as tr
from tailrace.core import scope
from tailrace.core.process import memory
from tailrace.core.resources import VariableState
from tailrace.graph.build.node_scopes import current_prefix
from tailrace.graph.build.symbolic import default_session
from tests.support.moments import interrupted

TAPE = tr.GradientTape(persistent=True)
BLOCKS = {
    "tape": lambda: TAPE,
    "device": lambda: tr.device("CPU:0"),
    "name_scope": lambda: tr.name_scope("inner"),
    "graph": lambda: tr.Graph().as_default(),
    "session": lambda: tr.compat.v1.Session(graph=tr.Graph()),
    "init_scope": tr.init_scope,
    "executor": lambda: tr.eager.Executor().as_default(),
    "policy": lambda: tr.eager.device_policy("explicit"),
    "cancellation": lambda: tr.eager.CancellationManager().as_default(),
}


def settings():
    return scope.current(), current_prefix(), default_session.get()


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_moment_leaves_the_block(name):
    def run():
        with block:
            pass

    before, block = settings(), BLOCKS[name]()
    run()
    for moment in interrupted(run):
        assert settings() == before, f"at moment {moment}"
    assert moment > 10


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_moment_leaves_blocks_that_overlap():
    def run():
        with TAPE, tr.GradientTape() as inner, tr.device("CPU:0"):
            with TAPE.stop_recording():
                inner.reset()
            inner.gradient(x, x)

    x = tr.constant(1.0)
    run()
    for moment in interrupted(run):
        assert scope.current() is scope.PLAIN, f"at moment {moment}"


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize("error", [KeyError(), StopIteration(), KeyboardInterrupt()], ids=repr)
def test_a_block_passes_an_error_on(name, error):
    before = settings()
    with pytest.raises(type(error)) as caught, BLOCKS[name]():
        raise error
    assert caught.value is error and settings() == before


def test_a_block_may_be_entered_by_hand_and_inside_itself():
    block = tr.name_scope("a")
    with ExitStack() as stack:
        with block:
            pass
        stack.enter_context(block)
        with block:
            assert block.__enter__() == "a/a/a/" and hasattr(block, "__exit__")
            block.__exit__(None, None, None)
            assert current_prefix() == "a/a/"
        assert current_prefix() == "a/"
    assert current_prefix() == ""


def test_a_block_decorates_a_function():
    is_eager = tr.Graph().as_default()(tr.executing_eagerly)
    assert (is_eager(), is_eager(), tr.executing_eagerly()) == (False, False, True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: VariableState("v", tr.float32, ()),
        lambda: memory.recycled((memory.RECYCLED_FROM,), np.dtype("u1")),
    ],
)
def test_freeing_runs_no_python_code_that_would_swallow_ctrl_c(make):
    held, calls = [make()], []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    held.clear()
    sys.setprofile(None)
    assert not calls


def test_memory_that_has_come_back_is_kept_only_up_to_a_limit(monkeypatch):
    def take_many():
        return [memory.recycled((3 << 20,), np.dtype("u1")) for _ in range(30)]

    take_many()
    made, allocate = [], memory.allocate
    monkeypatch.setattr(memory, "allocate", lambda size: made.append(size) or allocate(size))
    take_many()
    assert 32 << 20 <= (90 << 20) - sum(made) <= 64 << 20


def test_a_block_that_is_never_left_ends_quietly_at_exit():
    code = "import sys, tailrace as tr; sys.kept = tr.device('CPU:0'); sys.kept.__enter__()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
