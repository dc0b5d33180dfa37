"""No call waits for the compiler, unless its caller is warming the function up."""

import _imp
import os
import subprocess
import sys
import textwrap
from unittest import mock

import numpy as np
import pytest

import tailrace as tr
from tailrace.compiler import cache, pipeline
from tailrace.compiler.backend import CompileOptions
from tailrace.compiler.cpu import CpuBackend
from tailrace.compiler.cpu.target import host_target, host_targets
from tailrace.core.process import background
from tailrace.runtime.jit import tiering
from tailrace.runtime.jit.compilation_planner import CompilationPlanner
from tailrace.runtime.jit.compiled_region import CompiledRegion
from tests.support.cases import assert_close, noise
from tests.support.tiers import native_answers

pytestmark = pytest.mark.in_background
WEIGHTS = noise(8, 8)


@pytest.fixture
def native():
    with native_answers() as answers:
        yield answers


@pytest.fixture
def compiled_here():
    with mock.patch.object(pipeline, "compile_function", wraps=pipeline.compile_function) as spy:
        yield spy


def settle():
    background.start(int).result()


def layer(x):
    return tr.nn.softmax(tr.tanh(tr.tensordot(x, WEIGHTS, 1)))


def traced(body=layer, *shapes):
    return tr.function(body, input_signature=[tr.TensorSpec(shape) for shape in shapes or [[None, None, 8]]])


def check(function, *shape, seed=0):
    x = noise(*shape, 8, seed=seed)
    assert_close(function(x).numpy(), layer(tr.constant(x)).numpy(), 1e-5)


def test_the_second_call_orders_one_program_for_all_that_the_signature_allows(native, compiled_here):
    function = traced()
    check(function, 1, 1, seed=1)
    check(function, 1, 1, seed=2)
    assert not native
    settle()
    for shape in ((1, 1), (2, 50), (7, 1), (1, 9), (16, 16)):
        check(function, *shape)
    assert native == [True] * 5 and not compiled_here.called


def test_a_later_process_takes_the_general_program_from_the_cache(native, monkeypatch):
    for seeds, shape in (([1, 2], (2, 5)), ([3, 4], (3, 1))):
        function = traced()
        for seed in seeds:
            check(function, *shape, seed=seed)
        settle()
        check(function, 4, 4)
        monkeypatch.setattr(CompilationPlanner, "compile", None)
    monkeypatch.setattr(tiering, "_SMALL_JOB", -1)
    check(traced(), 1, 7)  # A large model does not even interpret its first call.
    assert native == [True] * 3


def test_a_fixed_signature_gets_exact_code_in_the_background(native, compiled_here):
    function = traced(layer, [2, 3, 8])
    for seed in range(3):
        check(function, 2, 3, seed=seed)
        settle()
    assert native == [False] and not compiled_here.called


def test_a_caller_that_repeats_its_only_input_waits_for_exact_code(native, compiled_here):
    function = traced()
    for _ in range(3):
        check(function, 2, 3)
    assert native == [False, False] and compiled_here.call_count == 1
    for _ in range(3):  # Now that it has had other inputs, repeating one means nothing.
        check(function, 5, 3)
    assert compiled_here.call_count == 1


@pytest.mark.parametrize(("rows", "waits"), [(4, False), (4096, True)])
def test_training_on_one_tiny_batch_is_no_rehearsal(compiled_here, rows, waits):
    weights, x = tr.Variable(noise(rows, 8)), noise(8)
    step = tr.function(lambda x: weights.assign_sub(0.1 * tr.tanh(weights * x)))
    for _ in range(3):
        step(x)
    settle()
    assert compiled_here.called == waits


def test_the_same_batch_in_each_epoch_is_no_rehearsal(compiled_here):
    weights, x = tr.Variable(noise(8, 8)), noise(2, 8)
    evaluate = tr.function(lambda x: tr.tanh(x @ weights))
    batches = tr.data.Dataset.from_tensors(x).map(lambda x: tr.tanh(x) * 2 + tr.exp(x))
    for _ in range(3):
        weights.assign(weights * 0.5)
        evaluate(next(iter(batches)))
    settle()
    assert not compiled_here.called


def test_an_import_lock_that_ctrl_c_left_held_stops_no_job():
    _imp.acquire_lock()
    job = background.start(lambda: (_imp.acquire_lock(), _imp.release_lock()))
    assert background.has_ended(job, wait=True) and not _imp.lock_held()


def test_a_warm_up_takes_another_machines_code(compiled_here):
    with mock.patch.object(CpuBackend, "default_options", lambda _: CompileOptions(threads=64)):
        tr.warm_up(traced(), noise(2, 3, 8))
    function = traced()
    for seed in range(3):
        tr.warm_up(function, noise(2, 3, 8, seed=seed))
    assert compiled_here.call_count == 1


def test_calls_without_inputs_are_no_rehearsal(compiled_here):
    x = tr.Variable(noise(2, 3, 8))
    function = tr.function(lambda: layer(x))
    for _ in range(3):
        function()
    settle()
    assert not compiled_here.called


def test_a_variable_that_keeps_growing_is_not_compiled_for_ever(monkeypatch, compiled_here):
    monkeypatch.setenv("TAILRACE_JIT", "blocking")
    rows = tr.Variable(noise(1, 8), shape=[None, 8])
    function = traced(lambda x: tr.reduce_sum(rows.assign(tr.concat([rows, tr.tanh(x)], 0)), 0), [None, 8])
    for call in range(60):
        total = function(noise(2, 8, seed=call))
    assert_close(total.numpy(), rows.numpy().sum(0), 1e-5)
    assert compiled_here.call_count < 15


def test_a_frequent_shape_is_refined_and_the_budget_evicts_it(native, monkeypatch):
    monkeypatch.setattr(tiering, "_GAIN_OF_EXACT_SHAPES", 1e9)
    function = traced()
    for seed in range(4):
        check(function, 2, 3, seed=seed)
        settle()
    for _ in range(70):
        check(function, 2, 3)
    assert native[0] and not native[-1]
    monkeypatch.setattr(tiering, "_GAIN_OF_EXACT_SHAPES", 0)
    try:
        tr.config.set_memory_budget(0)
        check(function, 2, 3)
    finally:
        tr.config.set_memory_budget(None)
    assert native[-1]


def test_lengths_that_were_equal_by_chance_cost_one_more_program(native):
    function = traced(lambda x, y: tr.reduce_sum(x, 0) * tr.reduce_max(y, 0), [None, 8], [None, 8])
    with mock.patch.object(tiering, "_SHARE_BEFORE_GENERALIZING", 0):
        for seed, (m, n) in enumerate([(4, 4), (4, 4), (5, 5), (3, 6), (9, 2), (1, 1)]):
            x, y = noise(m, 8, seed=seed), noise(n, 8, seed=seed)
            assert_close(function(x, y).numpy(), x.sum(0) * y.max(0), 1e-5)
            settle()
    assert native == [True] * 3


def test_lengths_that_were_multiples_by_chance_are_not_tied(native):
    function = traced()
    for lengths in [(2, 22), (1, 11), (1, 26), (3, 5)]:
        check(function, *lengths)
        settle()
    assert native == [True] * 2


def test_a_seeded_stream_goes_on_where_the_interpreter_left_it(native, monkeypatch):
    def answers():
        draw = traced(lambda x: tr.raw_ops.RandomUniform(tr.shape(x), dtype=tr.float32, seed=4), [None, 8])
        function, found = traced(lambda x: draw(x) - 2 * draw(x), [None, 8]), []
        for rows in (3, 5, 1, 9):
            found.append(function(noise(rows, 8)).numpy())
            settle()
        return np.concatenate(found)

    mixed = answers()
    monkeypatch.setenv("TAILRACE_JIT", "never")
    np.testing.assert_array_equal(mixed, answers())
    assert native == [True] * 2


def test_a_bad_call_does_not_spoil_the_program(native):
    function = traced(lambda x, y: tr.tanh(x + y) * 2, [None, 8], [None, 8])
    function(noise(2, 8), noise(2, 8))
    with pytest.raises(tr.errors.InvalidArgumentError):
        function(noise(3, 8), noise(4, 8))
    with mock.patch.object(tiering, "_SHARE_BEFORE_GENERALIZING", 0):
        for rows in range(5, 10):
            settle()
            assert_close(function(x := noise(rows, 8), x).numpy(), np.tanh(x + x) * 2, 1e-5)
    assert native[-2:] == [True] * 2


def test_regions_between_interpreted_ops_are_general_too(native):
    def body(x):
        return layer(tr.reshape(tr.linalg.qr(tr.reshape(layer(x), [-1, 8]))[0], [tr.shape(x)[0], -1, 8]))

    function = traced(body)
    for seed, shape in enumerate([(2, 9), (2, 12), (2, 20)]):
        x = noise(*shape, 8, seed=seed)
        assert_close(function(x).numpy(), body(tr.constant(x)).numpy(), 1e-3)
        settle()
    assert native == [True] * 2


def test_a_forked_child_compiles_what_its_parent_had_ordered():
    script = """
        import os, sys, time, numpy as np, tailrace as tr
        from tailrace.core.process import background
        from tailrace.runtime.jit.compiled_region import CompiledRegion
        f = tr.function(lambda x: tr.exp(x) * 2 + 1, input_signature=[tr.TensorSpec([None])])
        background.submit(time.sleep, 1000)
        calls = [f(np.zeros(n, "f")) for n in (1, 2)]
        if (child := os.fork()) == 0:
            f(np.zeros(3, "f"))
            background.start(int).result()
            CompiledRegion.run = lambda *_: sys.exit(7)
            f(np.zeros(4, "f"))
        else:
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert (
        subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script)], timeout=100, env=os.environ
        ).returncode
        == 7
    )


@pytest.mark.parametrize("shape", [[None, None, 8], [2, 3, 8]])
@pytest.mark.parametrize("elsewhere", [{"threads": 16}, {"target": "sse2"}])
def test_code_from_another_machine_stands_in_until_this_ones_is_there(monkeypatch, shape, elsewhere):
    if "target" in elsewhere and "avx2" not in host_targets():
        pytest.skip("this processor has one instruction set")
    with mock.patch.object(
        CpuBackend, "default_options", lambda _: CompileOptions(**{"threads": 2} | elsewhere)
    ):
        tr.warm_up(traced(layer, shape), noise(2, 3, 8))
    monkeypatch.setattr(tiering, "_SMALL_JOB", -1)
    function, used, run = traced(layer, shape), [], CompiledRegion.run
    monkeypatch.setattr(CompiledRegion, "run", lambda code, *rest: used.append(code) or run(code, *rest))
    for seed in range(4):
        check(function, 2, 3, seed=seed)
        settle()
    assert [code.specification.is_stand_in for code in used] == [True, True, False, False]
    assert used[-1].program.target == host_target().name and len(list(cache.folder().iterdir())) == 2
