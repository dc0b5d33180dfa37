"""Ops with state: TensorFlow's recorded outcomes, and what no single row can show."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tailrace.core import errors
from tailrace.core.dispatch import raw
from tailrace.core.shapes import TensorShape
from tests.support import stateful
from tests.support.cases import assert_same_outcome, f32, i32, noise, read_table, recorded_outcome
from tests.support.graphs import Runner
from tests.support.tiers import checked_tier

ROWS = [pytest.param(t, name, id=f"{t}-{name}") for t in stateful.table_names() for name in read_table(t)]
NOT_NATIVE = {
    "the variable gets another shape": "stateful.variables-*_changes_shape",
    "the rule does not take these types": """
        stateful.random-*Normal_float64 stateful.scattering-Resource_division_truncates
        stateful.scattering-Resource_bools
    """,
    "or these attributes": "stateful.scattering-Resource_point_ignored",
    "or these shapes": "stateful.scattering-Resource_vector_of_row_numbers",
}


@pytest.mark.parametrize("mode", ["never", "always"])
@pytest.mark.parametrize(("table", "name"), ROWS)
def test_matches_tensorflow(table, name, mode):
    wanted = recorded_outcome(table, name)
    is_compiled = mode == "always" and not isinstance(wanted, str)
    # Only the interpreter can give a variable its first value.
    with checked_tier(f"{table}-{name}", NOT_NATIVE, is_compiled, only="op"):
        assert_same_outcome(stateful.run_in_tailrace(read_table(table)[name], mode), wanted)


def handle(**names):
    return raw.VarHandleOp(dtype="float32", shape=TensorShape(None), **names)


def variable(value):
    raw.AssignVariableOp(created := handle(), value)
    return created


def read(resource):
    return np.asarray(raw.ReadVariableOp(resource, dtype="float32"))


def test_equal_names_share_a_variable():
    """EAGER-27"""
    raw.AssignVariableOp(handle(container="a", shared_name="shared"), f32(3))
    assert read(handle(container="a", shared_name="shared")) == 3
    with pytest.raises(errors.FailedPreconditionError):
        read(handle(container="b", shared_name="shared"))


def test_a_destroyed_variable_is_missing_until_it_is_assigned():
    """EAGER-27, EAGER-28"""
    raw.DestroyResourceOp(x := variable(f32(1)), ignore_lookup_error=False)
    assert not np.asarray(raw.VarIsInitializedOp(x))
    with pytest.raises(errors.FailedPreconditionError, match="destroyed"):
        read(x)
    with pytest.raises(errors.NotFoundError):
        raw.DestroyResourceOp(x, ignore_lookup_error=False)
    raw.DestroyResourceOp(x)
    raw.AssignVariableOp(x, f32(2))
    assert read(x) == 2


def test_an_update_changes_no_earlier_read_and_a_failed_one_changes_nothing():
    x = variable(f32([1, 2]))
    before = read(x)
    raw.ResourceScatterAdd(x, i32([0]), f32([5]))
    with pytest.raises(errors.InvalidArgumentError):
        raw.ResourceScatterAdd(x, i32([1, 2]), f32([5, 5]))
    assert (before.tolist(), read(x).tolist()) == ([1, 2], [6, 2])


def test_threads_lose_no_update_and_do_not_deadlock():
    a, b = variable(np.zeros(50_000, np.float32)), variable(np.zeros(50_000, np.float32))
    ones = np.ones(50_000, np.float32)

    def work(pair):
        for _ in range(50):  # With a rate of 0 and a momentum of 1, this adds the gradient to the slot.
            raw.ResourceApplyMomentum(*pair, f32(0), ones, f32(1))
            raw.ResourceScatterAdd(pair[0], i32([0]), f32([1]))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [(a, b), (b, a)] * 2))
    assert read(a)[[0, 1, -1]].tolist() == read(b)[[0, 1, -1]].tolist() == [200, 100, 100]


def test_parallel_concat_stacks_rows():
    """TensorFlow has no kernel for it, and rewrites it in graphs."""
    rows = [noise(1, 2, seed=k) for k in range(3)]
    np.testing.assert_array_equal(raw.ParallelConcat(rows, shape=[3, 2]), raw.ConcatV2(rows, 0))
    with pytest.raises(errors.InvalidArgumentError):
        raw.ParallelConcat(rows, shape=[3, 3])


@pytest.mark.parametrize("mode", ["never", "always"])
@pytest.mark.parametrize("seed", [0, 5])
def test_each_node_has_its_own_stream(seed, mode):
    def body(x):
        return [raw.AddV2(x, raw.RandomUniform(i32([8]), dtype="float32", seed=seed)) for _ in range(2)]

    run = Runner(body, [f32(0)], mode)
    (a, b), (later, _) = run(f32(0)), run(f32(0))
    assert np.array_equal(a, b) == bool(seed) and not np.array_equal(a, later)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("op", ["RandomUniform", "RandomStandardNormal", "TruncatedNormal"])
def test_fresh_bits_have_the_seeded_distribution(op, dtype):
    levels = np.linspace(0.05, 0.95, 10)
    fresh, seeded = (
        np.quantile(np.asarray(getattr(raw, op)(i32([200_001]), dtype=dtype, seed=seed), float), levels)
        for seed in (0, 1)
    )
    np.testing.assert_allclose(fresh, seeded, atol=0.05)


def test_an_unseeded_shuffle_permutes():
    shuffled = np.asarray(raw.RandomShuffle(i32(range(100)))).tolist()
    assert shuffled != sorted(shuffled) == list(range(100))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_draws_its_own_numbers():
    script = """
import os
from tailrace import raw_ops
from tests.support.tiers import checked_tier
draw = lambda: os.write(1, f"{raw_ops.RandomUniform([4], dtype='float64').numpy().tolist()}\\n".encode())
draw()
child = os.fork()
draw()
child and os.wait()
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert len(set(printed.splitlines())) == 3
