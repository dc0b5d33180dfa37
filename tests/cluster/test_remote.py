"""Ops, variables and functions on workers that are processes of their own."""

import json
import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tailrace as tr
from tests.support.cluster_programs import (
    PROGRAMS,
    RECORDING,
    A,
    B,
    assert_same,
    grid,
    outcome,
    two_variables,
)
from tests.support.clusters import ROOT, eventually
from tests.support.recordings import read_recording

C = "/job:worker/task:2"
RECORDED = read_recording(RECORDING)
pytestmark = pytest.mark.usefixtures("connected")


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_give_what_tensorflow_gives(name):
    """NET-4, NET-5"""
    assert_same(outcome(tr, name), RECORDED[name])


@pytest.mark.parametrize("name", ["copies_between_workers", "function_that_spans_both", "eager_gradients"])
def test_programs_give_the_same_when_queued(name):
    """NET-4"""
    with tr.eager.Executor().as_default():
        result = PROGRAMS[name](tr)[0]
    assert_same(np.asarray(result).tolist(), RECORDED[name][0])


def test_a_copy_between_workers_does_not_pass_through_the_client():
    """NET-4"""
    with tr.device(A):
        x = tr.range(100_000)
    with tr.device(B):
        y = x + x
    assert x.payload.value is None
    np.testing.assert_array_equal(y, 2 * np.arange(100_000))


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "complex128", "string"])
def test_values_cross_in_chunks(dtype):
    numbers = np.random.default_rng(0).integers(0, 100, (700, 1001)).T
    x = tr.strings.as_string(numbers[:300]) if dtype == "string" else tr.cast(numbers, dtype)
    with tr.device(A):
        there = tr.identity(x)
    with tr.device(B):
        np.testing.assert_array_equal(tr.identity(there).numpy(), x.numpy())


def test_the_result_of_a_function_that_spans_tasks_can_be_captured():
    @tr.function
    def spanning(x):
        with tr.device(A):
            x = x + 1
        with tr.device(B):
            return x * 2

    y = spanning(tr.constant(1.0))
    assert tr.function(lambda: y + 1)().numpy() == 5


def test_a_failure_in_one_part_cancels_the_others():
    """NET-5"""

    @tr.function
    def step(x):
        with tr.device(A):
            (endless,) = tr.while_loop(lambda y: y >= 0, lambda y: [y * 1], [x])
        with tr.device(B):
            return endless, tr.gather([1.0], tr.cast(x, tr.int32))

    with pytest.raises(tr.errors.InvalidArgumentError, match=r"(?s)task:1.*indices"):
        step(tr.constant(3.0))
    with tr.device(A):
        assert tr.constant(1) + 1 == 2


def test_an_assertion_on_one_task_guards_a_write_on_another():
    a, b = two_variables(tr)

    @tr.function
    def guarded():
        with tr.device(A):
            tr.debugging.assert_greater(a, 5.0)
        b.assign(100.0)

    with pytest.raises(tr.errors.InvalidArgumentError, match="assertion"):
        guarded()
    assert b.numpy() == 2


def test_packed_variables_on_three_tasks_sum():
    """PACK-3"""
    members = []
    for value, task in enumerate((A, B, C), 1):
        with tr.device(task):
            members.append(tr.Variable(float(value)))

    @tr.function
    def total(handle):
        parts = []
        for task in (A, B, C):
            with tr.device(task):
                parts.append(tr.raw_ops.ReadVariableOp(resource=handle, dtype=tr.float32))
        return tr.add_n(parts)

    packed = tr.eager.pack_tensors([x.handle for x in members])
    with tr.device(B):
        remotely = total(packed)
    assert (total(packed).numpy(), remotely.numpy()) == (6, 6)


def test_python_code_in_a_remote_function_runs_on_the_client():
    seen = []

    @tr.function
    def step(x):
        return tr.numpy_function(lambda y: seen.append(y) or y, [x * 2], tr.float32) + 1

    with tr.device(A):
        result = step(tr.constant(2.0))
    assert (result.numpy(), seen, result.device) == (5, [4], "/job:worker/replica:0/task:0/device:CPU:0")


def test_a_loaded_model_runs_on_a_worker():
    model, folder = tr.load(ROOT / "examples/digits/model"), ROOT / "examples/digits"
    signature = model.signatures["serving_default"]
    (name,) = signature.structured_input_signature[1]
    pictures = json.loads((folder / "pictures.json").read_text())
    inputs = {name: np.float32(pictures[name] if isinstance(pictures, dict) else pictures)}
    with tr.device(A):
        digit = signature(**inputs)["digit"]
    assert (digit.numpy().tolist(), digit.device) == ([7, 3], "/job:worker/replica:0/task:0/device:CPU:0")


def test_functions_are_compiled_on_the_worker(connected, start, tmp_path):
    worker = start(env={"TAILRACE_CACHE_DIR": str(tmp_path / "code"), "TAILRACE_JIT": "always"})
    tr.config.experimental_connect_to_host(worker.address)
    with tr.device(A):
        result = tr.function(lambda x: tr.tanh(x @ x) + 1)(tr.constant(grid(8, 8)))
    np.testing.assert_allclose(result, np.tanh(grid(8, 8) @ grid(8, 8)) + 1, atol=1e-5)
    assert eventually(lambda: any(path.is_file() for path in (tmp_path / "code").rglob("*")))


def train(devices, is_traced, steps=4, restore=None, save=None):
    variables = []
    for device, value in zip(devices, (grid(40, 30), grid(30, 2)), strict=True):
        with tr.device(device):
            variables.append(tr.Variable(value))
    optimizer = tr.optimizers.Adam(0.05)

    def step(ids):
        with tr.GradientTape() as tape:
            loss = tr.reduce_mean((tr.nn.embedding_lookup(variables[0], ids) @ variables[1]) ** 2)
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))

    checkpoint = tr.train.Checkpoint(variables=variables, optimizer=optimizer)
    if restore:
        checkpoint.restore(restore)
    step = tr.function(step) if is_traced else step
    for _ in range(steps):
        with tr.device(C if devices[0] else None):
            step(tr.constant([1, 5, 5]))
    return variables, optimizer, save and checkpoint.save(save)


@pytest.mark.parametrize("is_traced", [False, True])
def test_training_resumes_from_a_checkpoint_of_remote_variables(is_traced, tmp_path):
    saved = train((A, B), is_traced, steps=2, save=str(tmp_path / "ckpt"))[2]
    variables, optimizer, _ = train((B, A), is_traced, steps=2, restore=saved)
    for remote, local in zip(variables, train((None, None), False)[0], strict=True):
        np.testing.assert_allclose(remote.numpy(), local.numpy(), rtol=1e-4, atol=1e-6)
    for slots in optimizer.slots.values():
        assert [x.device for x in slots] == [x.device for x in variables]


def test_a_seed_gives_the_same_numbers_on_a_worker_each_time():
    noise = tr.function(lambda: tr.random.normal([2], seed=3))

    def draws(device):
        tr.random.set_seed(1)
        with tr.device(device):
            return [tr.random.uniform([2]).numpy(), noise().numpy(), noise().numpy()]

    try:
        np.testing.assert_allclose([draws(A), draws(A)], [draws(None)] * 2, rtol=1e-6)
    finally:
        tr.random.set_seed(None)


def test_threads_share_a_worker():
    counter, _ = two_variables(tr, 0)
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda _: counter.assign_add(1), range(300)))
    assert counter.numpy() == 300


def test_cancelling_stops_a_remote_loop():
    manager, (turns, _) = tr.eager.CancellationManager(), two_variables(tr, 0)
    endless = tr.function(
        lambda x: (turns.assign(1), tr.while_loop(lambda y: y >= 0, lambda y: [y * 1], [x]))[1]
    )

    def run():
        with manager.as_default(), tr.device(A):
            endless(tr.constant(1.0))

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        assert eventually(lambda: turns.numpy())
        manager.start_cancel()
        assert isinstance(running.exception(), tr.errors.CancelledError)


def test_a_function_that_names_an_unknown_task_is_refused():
    @tr.function
    def lost():
        with tr.device("/job:worker/task:9"):
            return tr.random.uniform([])

    with pytest.raises(tr.errors.InvalidArgumentError, match="task:9"):
        lost()


def test_the_parameter_server_example(shared_workers, capsys):
    ps, *workers = (worker.address for worker in shared_workers)
    tr.config.experimental_connect_to_cluster(tr.train.ClusterSpec({"ps": [ps], "worker": workers}))
    runpy.run_path(str(ROOT / "examples/parameter_server/train.py"))["train"](steps=50)
    first, last = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert last < first / 5
