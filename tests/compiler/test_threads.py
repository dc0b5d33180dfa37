"""Work that is split for many threads, and the pool that shares it. Few cores make races likelier."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tailrace as tr
from tailrace.compiler import backend_for
from tailrace.compiler.cpu import cost_model
from tailrace.compiler.cpu.runtime import loader, pool
from tailrace.compiler.cpu.target import host_target, host_targets
from tailrace.compiler.ir.program import Action
from tailrace.core.dispatch import raw
from tests.compiler.test_every_length import assert_serves
from tests.support.cases import noise
from tests.support.graphs import Runner, while_loop
from tests.support.targets import compile_for

CPUS = [name for k, name in enumerate(host_targets()) if k == 0 or name == "avx2"]
SAME = {"strides": [1, 1, 1, 1], "padding": "SAME"}


def ids(count, limit):
    return np.random.default_rng(count).integers(0, limit, count, np.int32)


def conv(x, w):
    return raw.Conv2D(x, w, **SAME)


# Each has few units along its outer axis. The last input is a weight where the name says so.
NARROW = {
    "few_rows_by_weights": (raw.MatMul, [noise(49, 900), noise(900, 170)]),
    "some_rows_by_weights": (raw.MatMul, [noise(101, 1700), noise(1700, 100)]),
    "one_row_by_weights": (raw.MatMul, [noise(1, 700), noise(700, 2000)]),
    "long_sum_by_weights": (raw.MatMul, [noise(2, 6000), noise(6000, 50)]),
    "winograd_weights": (conv, [noise(1, 27, 30, 64), noise(3, 3, 64, 96)]),
    "varying_product": (raw.MatMul, [noise(13, 300), noise(300, 1000)]),
    "short_outer_axis": (lambda x, y: raw.Tanh(x) * y, [noise(3, 30_001), noise(3, 1)]),
    "few_rows_normalised": (raw.Softmax, [noise(21, 1000)]),
    "segment_sum": (lambda x, k: raw.UnsortedSegmentSum(x, k, 37), [noise(2000, 70), ids(2000, 37)]),
    "repeated_updates": (
        raw.TensorScatterUpdate,
        [noise(9, 5, 130), np.stack([ids(1100, 9), ids(1101, 5)[1:]], 1), noise(1100, 130)],
    ),
    "resize_gradient": (raw.ResizeBilinearGrad, [noise(5, 31, 40, 35), noise(5, 9, 11, 35)]),
}


def compiled(name, threads, cpu=None, precision="float32"):
    body, inputs = NARROW[name]
    weights = [len(inputs) - 1] if name.endswith("weights") else []
    return compile_for(
        cpu or host_target(), body, inputs, weights=weights, threads=threads, precision=precision
    )


def caller(monkeypatch, program, inputs, threads):
    """It shares even the smallest step."""
    monkeypatch.setattr(loader, "CYCLES_WORTH_A_THREAD", 1)
    monkeypatch.setenv("TAILRACE_THREADS", str(threads))
    bound = backend_for().load(program).bind([inputs[k] for k in program.weights])
    return lambda: bound.run([inputs[k] for k in program.inputs])[0]


@pytest.mark.parametrize("name", NARROW)
def test_narrow_work_is_split_and_gives_the_same_bits(monkeypatch, name):
    (body, inputs), program = NARROW[name], compiled(name, 16)
    assert max(program.call, key=lambda step: step.cycles).units >= 8
    alone, shared = (caller(monkeypatch, program, inputs, n)() for n in (1, 7))
    assert alone.tobytes() == shared.tobytes()
    (expected,) = Runner(body, inputs, "never")(*inputs)
    np.testing.assert_allclose(shared, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


@pytest.mark.other_machine
@pytest.mark.parametrize(("cpu", "precision"), [(cpu, "float32") for cpu in CPUS] + [(CPUS[0], "fast")])
@pytest.mark.parametrize("name", NARROW)
def test_no_number_of_threads_changes_a_bit(monkeypatch, name, cpu, precision):
    inputs, programs = NARROW[name][1], [compiled(name, n, host_targets()[cpu], precision) for n in (2, 64)]
    counts = (1, 2, 3, 4, 5, 16, 17, 33, 64)
    assert len({caller(monkeypatch, x, inputs, n)().tobytes() for x in programs for n in counts}) == 1


@pytest.fixture
def five_threads(monkeypatch):
    monkeypatch.setattr(loader, "CYCLES_WORTH_A_THREAD", 1)
    monkeypatch.setenv("TAILRACE_THREADS", "5")


def test_a_shared_segment_sum_serves_any_number_of_rows(five_threads):
    def by_first_column(x):
        return raw.UnsortedSegmentSum(x, tr.cast(tr.abs(x[:, 0]) * 64, tr.int32) % 29, 29)

    program = assert_serves(by_first_column, [3000], [50], [[n] for n in (1, 2, 255, 256, 257, 1000)])
    assert 29 in [step.units for step in program.call if step.start_cycles]


def test_margins_are_filled_in_their_tensors_step(five_threads):
    def padded(x):
        return raw.Pad(raw.Tanh(x), [[1, 2], [2, 1], [0, 0]])

    program = assert_serves(padded, [150, 140], [24], [(1, 1), (2, 9), (7, 3), (61, 40)])
    assert sum(step.action == Action.RUN for step in program.call) == 1


@pytest.fixture(scope="module")
def counting():
    """Many short steps that add in place, so a piece that runs twice, never or too early shows."""
    turns, inputs = 12, [np.zeros((300, 64), np.int32), ids(2100, 300)[:, None]]

    def body(table, rows):
        def turn(k, table, rows):
            updates = raw.GatherNd(raw.ReverseV2(table, [0]), rows) + k
            return k + 1, raw.TensorScatterAdd(table, rows, updates), rows

        return while_loop(lambda k, *_: raw.Less(k, turns), turn, [np.int32(0), table, rows])[1]

    return (
        compile_for(host_target(), body, inputs, threads=64),
        inputs,
        Runner(body, inputs, "never")(*inputs)[0],
    )


@pytest.mark.parametrize(
    ("teams", "calls"),
    [
        ((2, 3, 5), 10),
        pytest.param((64,), 30, marks=pytest.mark.other_machine),
        pytest.param((2, 4, 6, 17, 33, 64), 100, marks=pytest.mark.stress),
        pytest.param((48,) * (pool.BOARDS + 4), 10, marks=pytest.mark.stress),
    ],
)
def test_concurrent_calls_share_the_pool(monkeypatch, counting, teams, calls):
    program, inputs, expected = counting
    callers = [caller(monkeypatch, program, inputs, threads) for threads in teams]
    with ThreadPoolExecutor(len(teams)) as threads:
        assert all(threads.map(lambda run: all((run() == expected).all() for _ in range(calls)), callers))


def test_a_step_starts_only_the_threads_that_it_is_worth_and_needs_none():
    script = """if True:
        import threading, numpy as np, tailrace as tr
        from tailrace.compiler.cpu.runtime import pool

        def refuse(thread):
            raise RuntimeError("can't start new thread")

        double = tr.function(lambda x: x + x)
        double(tr.ones([40_000]))
        print(pool._pool.threads)
        threading.Thread.start = refuse
        print(np.all(tr.function(lambda x: x * 3)(tr.ones([1 << 20])).numpy() == 3), pool._pool.threads > 3)
    """
    settings = os.environ | {"TAILRACE_JIT": "always", "TAILRACE_THREADS": "64"}
    assert subprocess.check_output([sys.executable, "-c", script], env=settings).split() == [
        b"3",
        b"True",
        b"True",
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads other threads' clocks")
def test_idle_workers_all_sleep_and_one_step_wakes_them_all(monkeypatch):
    inputs = [noise(1 << 14)]
    program = compile_for(host_target(), raw.Tanh, inputs, threads=64)
    monkeypatch.setattr(loader, "pool_for", pool.Pool)  # One that no other test's threads are using.
    others, run = set(threading.enumerate()), caller(monkeypatch, program, inputs, 23)
    run()
    workers = [x for x in set(threading.enumerate()) - others if x.name == "tailrace"]
    clocks = [time.pthread_getcpuclockid(x.ident) for x in workers]

    def once_still():
        before, deadline = None, time.monotonic() + 60
        while before != (before := [*map(time.clock_gettime_ns, clocks)]):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return np.array(before)

    asleep, deadline = once_still(), time.monotonic() + 60
    run()
    while not (once_still() > asleep).all():
        assert time.monotonic() < deadline
    assert len(workers) == 22


def test_the_cost_model_counts_uneven_shares_and_barriers():
    cycles = 1 << 24
    assert cost_model.shared_cycles(100, 1000, 50, 64) == 1000
    assert cycles / 11 < cost_model.shared_cycles(11, cycles, 0, 64) < cycles / 10
    assert cost_model.shared_cycles(17, cycles, 0, 16) > 2 * cycles / 17
    assert cost_model.fork_and_join_cycles(64) < 2 * cost_model.fork_and_join_cycles(16)
