"""What programs share, and what the memory budget makes them give up."""

import gc
import weakref
from unittest import mock

import numpy as np
import pytest

import tailrace as tr
from tailrace.compiler.cpu.runtime import loader, workspaces
from tailrace.core.process import memory_budget
from tests.support.cases import assert_close, noise

WIDE = 120  # A weight that fits one panel needs no packing.


@pytest.fixture(autouse=True)
def compiling(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "always")
    monkeypatch.setattr(workspaces, "_idle", [])
    monkeypatch.setattr(memory_budget, "_requested", None)


@pytest.fixture
def packings():
    """The programs that were bound to weights, in order."""
    bound, bind = [], loader.LoadedProgram.bind
    with mock.patch.object(
        loader.LoadedProgram, "bind", lambda *args: bound.append(bind(*args)) or bound[-1]
    ):
        yield bound


def test_programs_share_each_packed_weight_and_pack_only_what_has_changed(packings):
    v, w = (tr.Variable(noise(WIDE, WIDE, seed=seed)) for seed in (1, 2))
    both, one = tr.function(lambda x: tr.tanh(x @ v) @ w), tr.function(lambda x: tr.abs(x @ w))

    def check(rows):
        x = noise(rows, WIDE)
        assert_close(both(x).numpy(), np.tanh(x @ v.numpy()) @ w.numpy(), 1e-4)
        assert_close(one(x).numpy(), abs(x @ w.numpy()), 1e-4)

    check(48)
    check(96)
    first, *others = (x.newly_packed_bytes for x in packings)
    assert first >= 2 * WIDE * WIDE * 4 and others == [0] * 3
    w.assign(noise(WIDE, WIDE, seed=3))
    check(48)
    check(96)
    assert [x.newly_packed_bytes for x in packings[4:]] == [first // 2, 0, 0, 0]


def test_what_is_made_differently_of_the_same_weights_is_not_shared():
    v, w, x = tr.Variable(noise(32, 32, seed=1)), tr.Variable(noise(32, 32, seed=2)), noise(8, 32)
    forms = [
        lambda a, b: a - b,
        lambda a, b: b - a,
        lambda a, b: a - a * b,
        lambda a, b: a - b * b,
        lambda a, b: a * 2 - b,
        lambda a, b: a * 3 - b,
        lambda a, b: tr.transpose(a) - b,
        lambda a, b: a - tr.gather(b, [*range(1, 32), 0]),
        lambda a, b: a - tr.gather(b, [*range(2, 32), 0, 1]),
    ]
    functions = [tr.function(lambda x, form=form: x @ form(v, w)) for form in forms]
    for function, form in zip(functions, forms, strict=True):
        assert_close(function(x).numpy(), x @ form(v, w).numpy(), 1e-4)


def test_a_packed_weight_goes_with_its_last_program(packings):
    w = tr.Variable(noise(WIDE, WIDE))
    tr.function(lambda x: x @ w)(noise(8, WIDE))
    copy = weakref.ref(packings.pop()._packed[0])
    gc.collect()
    assert copy() is None


def wide(x):
    return tr.reduce_sum(tr.nn.softmax(tr.matmul(x, x, transpose_b=True), 0) @ x, 0)


def test_programs_share_one_workspace_within_the_budget():
    function = tr.function(wide)
    for rows in (400, 300, 500, 400):
        assert_close(function(x := noise(rows, 4)).numpy(), wide(tr.constant(x)).numpy(), 1e-4)
        assert len(workspaces._idle) == 1
    tr.config.set_memory_budget("100K")
    assert not workspaces._idle
    assert_close(function(x).numpy(), wide(tr.constant(x)).numpy(), 1e-4)
    assert not workspaces._idle and memory_budget.used() <= tr.config.get_memory_budget() == 100 << 10


def test_a_budget_that_is_no_size_is_refused(monkeypatch):
    for bad in (-1, "lots", "1e9", True, "5 GB more"):
        with pytest.raises(ValueError, match="is not a size"):
            tr.config.set_memory_budget(bad)
    for text, size in (("0", 0), ("1.5g", 3 << 29), (" 64 MiB", 64 << 20)):
        monkeypatch.setenv("TAILRACE_MEMORY_BUDGET", text)
        assert tr.config.get_memory_budget() == size
    monkeypatch.setenv("TAILRACE_MEMORY_BUDGET", "plenty")
    with pytest.raises(tr.errors.InvalidArgumentError, match="TAILRACE_MEMORY_BUDGET is 'plenty'"):
        tr.function(wide)(noise(400, 4))


@pytest.mark.parametrize("width", [WIDE, 2 * WIDE])
def test_a_packed_weight_does_not_keep_the_memory_of_those_that_were_packed_with_it(packings, width):
    v, w = (tr.Variable(noise(width, width, seed=seed)) for seed in (1, 2))
    tr.function(lambda x: tr.tanh(x @ v) @ w)(noise(8, width))
    kept, other = packings.pop()._packed[:2]
    owner = weakref.ref(other.memory.base)
    del other
    gc.collect()
    assert owner() is None and kept.memory.size
