"""Describing, setting and changing a cluster, and losing its workers."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import tailrace as tr
from tailrace import errors
from tests.support.cluster_programs import A, B, two_variables
from tests.support.clusters import definition, eventually, free_address

TEXT = """
cluster { job { name: "ps" tasks { key: 0 value: "localhost:1" } tasks { key: 2 value: "localhost:2" } } }
job_name: "ps" task_index: 2 protocol: "grpc"
"""


def doubled(device, value=2.0):
    with tr.device(device):
        return (tr.constant(value) * 2).numpy()


def named_variable(device, name):
    with tr.device(device):
        return tr.raw_ops.VarHandleOp(dtype=tr.float32, shape=[], shared_name=name)


def assign(handle, value):
    tr.raw_ops.AssignVariableOp(resource=handle, value=value)


def read(handle):
    return tr.raw_ops.ReadVariableOp(resource=handle, dtype=tr.float32).numpy()


def start_endless_call(pool, context):
    """Gives its future, once it runs on the first worker."""
    with context.as_default(), tr.device(A):
        began = tr.Variable(False)
    loop = tr.function(
        lambda x: (began.assign(True), tr.while_loop(lambda y: y > 0, lambda y: [y * 1], [x]))[1]
    )

    def run():
        with context.as_default(), tr.device(A):
            loop(tr.constant(1.0))

    future = pool.submit(run)
    with context.as_default():
        assert eventually(began.numpy)
    return future


@pytest.fixture
def join():
    """Gives a new context in the cluster."""
    contexts = []

    def join(server_def, *args, **options):
        contexts.append(context := tr.eager.Context())
        tr.cluster.Cluster.of(context).set_server_def(server_def, *args, **options)
        return context

    yield join
    for context in contexts:
        context.close()


def test_a_server_def_is_text_or_binary():
    """NET-1"""
    parsed = tr.cluster.parse_server_def(TEXT)
    assert tr.cluster.parse_server_def(parsed.SerializeToString()) == parsed
    assert (parsed.job_name, parsed.task_index) == ("ps", 2)
    assert tr.train.ClusterSpec(parsed.cluster).as_dict() == {"ps": {0: "localhost:1", 2: "localhost:2"}}


@pytest.mark.parametrize("bad", ["cluster {", TEXT.replace("task_index: 2", "task_index: 1"), b"\xff\xff", 3])
def test_a_bad_server_def_is_refused(bad):
    """NET-1"""
    with pytest.raises(errors.InvalidArgumentError):
        tr.cluster.parse_server_def(bad)


def test_a_server_binds_only_its_address_and_frees_it(cluster):
    """NET-2"""
    server = tr.distribute.Server({"worker": ["localhost:0"]}, start=False)
    port = int(server.target.removeprefix("grpc://localhost:"))
    server.start()
    cluster.set_server_def(definition(server.target))
    assert doubled(A) == 4
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", port))
    with pytest.raises(errors.UnavailableError, match="in use"):
        tr.distribute.Server({"worker": [f"localhost:{port}"]})
    (joining := threading.Thread(target=server.join)).start()
    server.stop()
    joining.join()
    tr.distribute.Server({"worker": [f"localhost:{port}"]}).stop()


def test_tf_config_gives_a_worker_and_a_client_their_places(cluster, start, shared_workers, monkeypatch):
    jobs = {"ps": [free_address()], "worker": [shared_workers[0].address]}
    config = json.dumps({"cluster": jobs, "task": {"type": "ps", "index": 0}})
    assert start(env={"TF_CONFIG": config}).address == jobs["ps"][0]
    monkeypatch.setenv("TF_CONFIG", config)
    with tr.device(None):
        tr.config.experimental_connect_to_cluster(tr.distribute.cluster_resolver.TFConfigClusterResolver())
        assert (tr.constant(1) + 1).device == "/job:ps/replica:0/task:0/device:CPU:0"


def test_setting_adds_remote_devices_and_renames_local_ones(shared_workers):
    """NET-3"""
    context = tr.eager.Context(2)
    with context.as_default():
        with tr.device("CPU:1"):
            earlier, variable = tr.eager.TensorHandle(tr.constant(1.0) + 1), tr.Variable(5.0)
        jobs = {"worker": ["localhost:0", shared_workers[0].address]}
        tr.cluster.Cluster.of(context).set_server_def(tr.cluster.server_def(jobs, task_index=0))
        names = [f"/job:worker/replica:0/task:{k}/device:CPU:{n}" for k, n in ((0, 0), (0, 1), (1, 0))]
        assert [device.name for device in context.devices] == names
        assert (tr.constant(1) + 1).device == names[0]
        with tr.device(B):
            assert (earlier + variable).numpy() == 7
    earlier.release()
    context.close()


def test_setting_again_replaces_the_cluster(cluster, shared_workers):
    """NET-6"""
    cluster.set_server_def(definition(shared_workers[0]))
    cluster.set_server_def(definition(shared_workers[0], job="other"))
    assert doubled("/job:other") == 4
    with pytest.raises(errors.InvalidArgumentError, match="no device"):
        doubled(A)


def test_updating_keeps_the_state_of_the_workers_that_stay(cluster, shared_workers):
    """NET-7"""
    first, second, third = shared_workers
    cluster.set_server_def(definition(first))
    with tr.device(A):
        variable = tr.Variable(np.ones(5000, np.float32))
    total = tr.function(lambda: tr.reduce_sum(variable * 2))
    for workers in ((first,), (first, second), (first, second), (first, third), (first,)):
        cluster.update_server_def(definition(*workers))
        with tr.device(f"/job:worker/task:{len(workers) - 1}"):
            assert total().numpy() == 10_000
    with pytest.raises(errors.InvalidArgumentError, match="no device"):
        doubled(B)


def test_updating_needs_a_cluster(cluster, shared_workers):
    """NET-8"""
    with pytest.raises(errors.InvalidArgumentError, match="set a server def"):
        cluster.update_server_def(definition(*shared_workers))


def test_a_restarted_worker_is_a_new_one(cluster, shared_workers, start, join):
    """NET-9, NET-13, NET-15"""
    server_def = definition(shared_workers[0], doomed := start())
    cluster.set_server_def(server_def)
    kept, lost = two_variables(tr)
    assign(named_variable(A, "outlives"), 3.0)
    with tr.device(B):
        small, large = tr.constant(1) + 1, tr.range(5000)
    incarnation = cluster.context.find(B).incarnation
    doomed.kill()
    assert (cluster.check_alive(A), cluster.check_alive(B)) == (True, False)
    assert start("--listen", doomed.address).address
    assert cluster.check_alive(B)
    cluster.update_server_def(server_def)
    assert cluster.context.find(B).incarnation != incarnation
    for use in (lost.numpy, small.numpy, large.numpy, partial(tr.function(tr.add), lost, kept)):
        with pytest.raises(errors.InvalidArgumentError, match="replaced"):
            use()
    del use, lost, small, large
    assert (kept.numpy(), doubled(B)) == (1, 4)
    with join(server_def).as_default():
        assert read(named_variable(A, "outlives")) == 3


def test_a_failed_update_leaves_the_old_cluster(cluster, shared_workers):
    """NET-10"""
    cluster.set_server_def(definition(*shared_workers[:2]))
    a, b = two_variables(tr)
    with pytest.raises(errors.UnavailableError, match="task:1"):
        cluster.update_server_def(definition(shared_workers[0], free_address(), shared_workers[2]))
    assert (a + b).numpy() == 3
    cluster.update_server_def(definition(*shared_workers))
    assert ((a + b).numpy(), doubled("/job:worker/task:2")) == (3, 4)


def test_setting_and_updating_time_out(cluster, shared_workers):
    """NET-11"""
    cluster.set_server_def(definition(shared_workers[0]))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server_def = definition(shared_workers[0], f"127.0.0.1:{silent.getsockname()[1]}")
        for change in (cluster.set_server_def, cluster.update_server_def):
            with pytest.raises(errors.DeadlineExceededError, match="task:1"):
                change(server_def, timeout_ms=500)
    assert doubled(A) == 4


def test_retries_pick_up_a_late_worker_and_contexts_can_be_cleared(start, join):
    """NET-12"""
    server_def = definition(address := free_address())
    with pytest.raises(errors.UnavailableError):
        join(server_def)
    start("--listen", address)
    earlier = join(server_def, retries=12)
    with join(server_def, clear_existing_contexts=True).as_default():
        assert doubled(A) == 4
    with earlier.as_default(), pytest.raises(errors.AbortedError, match="cleared"):
        doubled(A)


def test_clients_share_named_variables_unless_isolated(shared_workers, join):
    """NET-13"""
    with join(definition(shared_workers[0])).as_default():
        assign(named_variable(A, "shared"), 7.0)
    with join(definition(shared_workers[0])).as_default():
        assert read(named_variable(A, "shared")) == 7
    isolated = join(definition(shared_workers[0], isolate_session_state=True))
    with isolated.as_default(), pytest.raises(errors.FailedPreconditionError):
        read(named_variable(A, "shared"))


def test_a_worker_joins_a_larger_cluster_with_its_variables(shared_workers, join):
    """NET-14"""
    with join(definition(None, shared_workers[1])).as_default():
        assign(named_variable(B, "early"), 4.0)
    with join(definition(*shared_workers)).as_default():
        assert read(named_variable(B, "early")) == 4
        with tr.device(A):
            far = tr.range(5000)
        with tr.device(B):
            assert tr.reduce_max(far) == 4999


def test_a_call_fails_when_its_worker_is_killed(start, join):
    """NET-16"""
    context = join(definition(worker := start()))
    with ThreadPoolExecutor(1) as pool:
        call = start_endless_call(pool, context)
        worker.kill()
        assert isinstance(call.exception(), errors.UnavailableError)


def test_calls_fail_while_a_worker_is_frozen_but_not_while_it_is_busy(start, join):
    """NET-15, NET-16"""
    context = join(definition(worker := start()), failure_timeout_ms=1000)
    cluster = tr.cluster.Cluster.of(context)

    def upload():
        with context.as_default(), tr.device(A):
            tr.constant(np.zeros(64 << 20, np.uint8))

    with ThreadPoolExecutor(2) as pool:
        call = start_endless_call(pool, context)
        assert not eventually(call.done, seconds=2)
        worker.freeze()
        for failing in (call, pool.submit(upload)):
            assert isinstance(failing.exception(60), errors.UnavailableError)
    with context.as_default(), pytest.raises(errors.UnavailableError):
        doubled(A)
    assert not cluster.check_alive(A, timeout_ms=200)
    worker.thaw()
    assert cluster.check_alive(A)


def test_closing_a_context_ends_its_calls(shared_workers, join):
    """NET-16"""
    context = join(definition(shared_workers[0]))
    with ThreadPoolExecutor(1) as pool:
        call = start_endless_call(pool, context)
        context.close()
        assert isinstance(call.exception(), errors.CancelledError)


def test_released_tensors_and_idle_contexts_are_freed(start, join):
    """NET-17"""
    context = join(definition(worker := start()), keep_alive_secs=1)
    with context.as_default(), tr.device(A):
        tr.constant(1) + 1
        empty = worker.megabytes
        tensors = [tr.constant(np.ones(40 << 20, np.uint8)) for _ in range(4)]
    full = worker.megabytes
    assert full > empty + 150
    del tensors[2:]
    assert eventually(lambda: worker.megabytes < full - 70)
    assert not eventually(lambda: worker.megabytes < full - 150, seconds=1.5)  # The client keeps it alive.
    context.find(A).task.peer.close()  # As if the client had vanished.
    assert eventually(lambda: worker.megabytes < full - 150)
