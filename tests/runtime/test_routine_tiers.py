"""When a routine moves from Python to a draft, and on to optimised code."""

import itertools
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import tailrace as tr
import tailrace.api  # It provides the tiers.
from tailrace.compiler.cpu import CpuBackend
from tailrace.core.process import background
from tailrace.core.process.with_blocks import call_with
from tailrace.core.routines import Int64s, Numbers, routine
from tailrace.ops.text import regex_matching
from tailrace.runtime.jit import routines
from tailrace.runtime.jit.routines import Form, as_first_call, form_of
from tailrace.runtime.jit.tiering import Purpose, purpose

pytestmark = pytest.mark.in_background


@routine
def total(values: Numbers, out: Int64s) -> None:
    for value in values:
        out[0] += value


@pytest.fixture(autouse=True)
def steady_clock(monkeypatch):
    """Each routine starts in Python, and every call of one seems to take 3 ms."""
    ticks = itertools.count(step=0.003)
    monkeypatch.setattr(routines, "time", SimpleNamespace(thread_time=ticks.__next__, monotonic=lambda: 0))
    monkeypatch.setattr(total, "_instances", {})


def form_after(count, dtype=np.int32):
    function = total[np.dtype(dtype)]
    function(np.ones(count, dtype), out := np.zeros(1, np.int64))
    assert out[0] == count
    return form_of(function)


@pytest.mark.parametrize(
    ("policy", "count", "form"),
    [
        ("auto", 100, Form.PYTHON),
        ("auto", 2_000_000, Form.DRAFT),
        ("always", 1, Form.OPTIMIZED),
        ("never", 500_000, Form.PYTHON),
    ],
)
def test_what_a_lone_call_waits_for(monkeypatch, policy, count, form):
    monkeypatch.setenv("TAILRACE_JIT", policy)
    assert form_after(count) is form


def test_small_calls_earn_each_form_in_the_background(monkeypatch):
    jobs = []
    monkeypatch.setattr(background, "start", jobs.append)
    monkeypatch.setattr(background, "call", lambda function, *arguments: function(*arguments))
    for present in (Form.PYTHON, Form.DRAFT):
        assert {form_after(10) for _ in range(30) if not jobs} == {present}
        jobs.pop()()
    assert form_after(10) is Form.OPTIMIZED


def test_a_blocking_policy_skips_the_draft(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "blocking")
    assert [form_after(10) for _ in range(3)] == [Form.PYTHON, Form.PYTHON, Form.OPTIMIZED]


@pytest.mark.parametrize("why", [Purpose.REHEARSAL, Purpose.WARM_UP])
def test_warming_up_compiles_and_caches_even_for_a_small_call(monkeypatch, why):
    assert call_with(purpose, why, form_after, 1) is Form.OPTIMIZED
    monkeypatch.setattr(total, "_instances", {})
    monkeypatch.setattr(CpuBackend, "compile_routines", None)
    assert form_after(200_000) is Form.OPTIMIZED


@pytest.mark.parametrize("arguments", [(10,), ()])
def test_a_first_call_drafts_its_costliest_routines_unless_it_takes_nothing(monkeypatch, arguments):
    def run(count=10):
        return [form_after(count, dtype) for dtype in [np.int8] + [np.int16] * 2 + [np.int32] * 3]

    monkeypatch.setattr(background, "start", (jobs := []).append)
    assert set(as_first_call(run, *arguments)) == {Form.PYTHON}
    forms = [form_of(total[np.dtype(dtype)]) for dtype in (np.int8, np.int16, np.int32)]
    assert forms == [Form.PYTHON, Form.PYTHON, Form.DRAFT if arguments else Form.PYTHON]
    assert len(jobs) == (2 if arguments else 0)


def test_a_function_tells_which_call_is_its_first(monkeypatch):
    monkeypatch.setattr(routines, "_groups", {})
    monkeypatch.setattr(regex_matching.match_all, "native", total.native)
    monkeypatch.setattr(routines._Group, "advance", lambda _, policy, form: wanted.append(form))
    wanted, texts = [], tr.constant([b"x" * 100] * 600)
    match = partial(tr.strings.regex_full_match, pattern="a+")
    match(texts)
    assert wanted == []
    routines._groups.clear()
    tr.function(lambda x: match(x))(texts)
    assert wanted == [Form.DRAFT]


def test_only_a_first_large_call_bypasses_its_routine(monkeypatch):
    function = total[np.dtype(np.int32)]
    assert [routines.should_bypass(function, True) for _ in range(2)] == [True, False]
    monkeypatch.setenv("TAILRACE_JIT", "never")
    assert routines.should_bypass(function, False)
