"""Parallel devices and packed tensors over real worker processes."""

from contextlib import ExitStack

import pytest

import tailrace as tr
from tailrace.core.dispatch import raw
from tests.support.clusters import Worker

TASKS = [f"/job:worker/replica:0/task:{k}/device:CPU:0" for k in range(3)]


@pytest.fixture(scope="module")
def addresses():
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker("--task", k)) for k in range(3)]
        yield [worker.address for worker in workers]


@pytest.fixture(autouse=True)
def connected(ends_on_the_shortest_path, context, addresses):
    with context.as_default():
        tr.config.experimental_connect_to_host(addresses)
        yield


@pytest.mark.parametrize("is_async", [False, True])
def test_remote_components(is_async):
    """PAR-1, PAR-7 and PAR-8."""
    device, group = tr.eager.ParallelDevice([TASKS[1], "CPU:1", TASKS[1], TASKS[2]]), tr.collectives.Group(4)
    x = device.pack([tr.constant(k + 1.0) for k in range(4)])
    with tr.eager.Executor(is_async).as_default(), device:
        v = tr.Variable(1.0)
        v.assign_add(x)
        with tr.GradientTape() as tape:
            y = tr.function(lambda x: v * v * x)(x)
        results = [
            y,
            tape.gradient(y, v),
            group.all_reduce(x),
            tr.function(lambda: group.all_reduce(v) + x)(),
        ]
    parts = device.unpack(results)
    assert [list(map(float, part)) for part in parts] == [
        [(k + 1) ** 2 * k, 2 * (k + 1) * k, 10, 14 + k] for k in range(1, 5)
    ]
    assert tuple(part[0].device for part in parts) == device.components


def test_a_remote_failure_is_reported():
    """PAR-9."""
    device = tr.eager.ParallelDevice(TASKS)
    ids = device.device_ids
    with device:
        with pytest.raises(tr.errors.InvalidArgumentError, match="component 2"):
            tr.gather([5, 6], ids)
        assert list(map(int, device.unpack(ids + 1))) == [1, 2, 3]


@pytest.mark.parametrize("caller", [None, "CPU:0", TASKS[1]])
@pytest.mark.parametrize("devices", [TASKS, ["CPU:0", *TASKS[1:]]])
def test_packed_variables_on_three_tasks(devices, caller):
    """PACK-1 and PACK-3."""
    devices, variables = [tr.eager.current_context().find(name).name for name in devices], []
    for k, name in enumerate(devices):
        with tr.device(name):
            variables.append(tr.Variable(k + 1.0))
    handle = tr.eager.pack_tensors([v.handle for v in variables])

    @tr.function
    def total(handle):
        values = []
        for name in devices:
            with tr.device(name):
                values.append(raw.ReadVariableOp(handle, dtype=tr.float32))
        return tr.add_n(values)

    with tr.device(caller):
        assert float(total(handle)) == 6
    assert handle.device.endswith("/device:COMPOSITE:0")
