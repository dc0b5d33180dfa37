"""Updates of a few rows of a variable: native, in place, and all or nothing."""

import tracemalloc
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.dispatch import raw
from tailrace.runtime.interpreter import Interpreter
from tests.compiler.test_sizes import generalizing  # noqa: F401
from tests.support.cases import noise
from tests.support.graphs import fenced_memory

IDS = np.array([3, 0, 3, 8, 5, 3], np.int32)


def scatter(kind):
    return lambda v, _, ids, x: getattr(raw, f"ResourceScatter{kind}")(v.handle, ids, x)


UPDATES = {
    **{kind: scatter(kind) for kind in ("Update", "Add", "Sub", "Mul", "Div", "Max", "Min")},
    "scalar": lambda v, _, ids, x: raw.ResourceScatterAdd(v.handle, ids, x[0, 0]),
    "points": lambda v, _, ids, x: raw.ResourceScatterNdSub(v.handle, tr.stack([ids, ids % 2], 1), x[:, 0]),
    "twice": lambda v, _, ids, x: [scatter(kind)(v, _, ids // k, x) for kind, k in (("Add", 1), ("Mul", 2))],
    "then_whole": lambda v, _, ids, x: [scatter("Add")(v, _, ids, x), v.assign(v * 0.5)],
    "adagrad": lambda v, s, ids, x: raw.ResourceSparseApplyAdagradV2(v.handle, s.handle, 0.1, 1e-7, x, ids),
    "momentum": lambda v, s, ids, x: raw.ResourceSparseApplyKerasMomentum(
        v.handle, s.handle, 0.1, x, ids, 0.9
    ),
}


def step_of(update, rows=9):
    variables = tr.Variable(noise(rows, 11)), tr.Variable(noise(rows, 11, seed=1) ** 2)

    @tr.function(input_signature=[tr.TensorSpec([None], tr.int32), tr.TensorSpec([None, 11])])
    def step(ids, x):
        before = tr.gather(variables[0], ids)
        update(*variables, ids, x)
        return before, tr.gather(variables[0], ids + 1 - ids // 8)

    return step, variables


def outcome(update, calls):
    step, variables = step_of(update)
    return [x.numpy() for x in [*(y for call in calls for y in step(*call)), *variables]]


@pytest.mark.parametrize("name", UPDATES)
def test_later_ops_and_calls_see_the_change(name, monkeypatch):
    calls = [(IDS, noise(6, 11, seed=2)), (IDS[::-1] // 2, noise(6, 11, seed=3))]
    monkeypatch.setenv("TAILRACE_JIT", "never")
    expected = outcome(UPDATES[name], calls)
    monkeypatch.setenv("TAILRACE_JIT", "always")
    with fenced_memory(), mock.patch.object(Interpreter, "__call__", side_effect=AssertionError):
        for got, want in zip(outcome(UPDATES[name], calls), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", [tr.float16, tr.bfloat16])
def test_halves_are_rounded_at_each_mention(dtype, monkeypatch):
    def after_updates(mode):
        monkeypatch.setenv("TAILRACE_JIT", mode)
        v, s, x = (tr.cast(noise(rows, 11, seed=k) ** 2, dtype) for k, rows in enumerate([9, 9, 6]))
        v, s, rate = tr.Variable(v), tr.Variable(s), tr.constant(0.1, dtype)

        @tr.function
        def step(ids, x):
            raw.ResourceScatterAdd(v.handle, ids, x)
            raw.ResourceSparseApplyAdagrad(v.handle, s.handle, rate, x, ids)

        with (
            mock.patch.object(Interpreter, "__call__", side_effect=AssertionError)
            if mode == "always"
            else nullcontext()
        ):
            step(tr.constant(IDS), x)
        return v.numpy(), s.numpy()

    np.testing.assert_array_equal(after_updates("always"), after_updates("never"))


@pytest.mark.parametrize("name", ["Add", "adagrad"])
def test_one_program_serves_any_number_of_rows(name, monkeypatch, generalizing):  # noqa: F811
    calls = [(np.resize(IDS, n), noise(n, 11)) for n in (3, 7, 20, 5)]
    results = outcome(UPDATES[name], calls)
    assert len(generalizing) >= 2
    monkeypatch.setenv("TAILRACE_JIT", "never")
    for got, want in zip(results, outcome(UPDATES[name], calls), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("mode", ["always", "never"])
@pytest.mark.parametrize("name", ["Sub", "adagrad"])
def test_the_table_is_not_copied(name, mode, monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", mode)
    step, (table, _) = step_of(UPDATES[name], 50_000)
    for _ in range(2):
        step(IDS, noise(6, 11))
    tracemalloc.start()
    try:
        step(IDS, noise(6, 11))
        assert tracemalloc.get_traced_memory()[1] < table.numpy().nbytes // 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("mode", ["always", "never"])
def test_a_call_that_fails_or_is_interrupted_changes_nothing(mode, monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", mode)
    step, variables = step_of(UPDATES["adagrad"])
    step(IDS, noise(6, 11))
    before = [x.numpy().copy() for x in variables]
    with pytest.raises(tr.errors.InvalidArgumentError):
        step(IDS + 1, noise(6, 11))
    writes = []

    def interrupt_the_second(table, rows, updates):
        table[rows] = updates
        writes.append(rows)
        if len(writes) == 2:
            raise KeyboardInterrupt

    with (
        mock.patch("tailrace.ops.array.row_updates.replace", interrupt_the_second),
        pytest.raises(KeyboardInterrupt),
    ):
        step(IDS, noise(6, 11))
    np.testing.assert_array_equal([x.numpy() for x in variables], before)
