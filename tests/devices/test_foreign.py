"""The seam by which a device whose tensors hold no local array joins a context."""

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.eager_execution import EagerContext, run_eagerly
from tailrace.runtime.devices.device import ForeignDevice, ForeignTensor


class Far(ForeignDevice):
    def __init__(self, task):
        super().__init__(f"/job:far/replica:0/task:{task}/device:CPU:0")
        self.state, self.log = EagerContext(), []

    def execute(self, bound, inputs, name):
        self.log.append(bound.op.name)
        return list(map(self.copy_in, run_eagerly(bound, [x.payload for x in inputs], name, self.state)))

    def copy_in(self, tensor):
        return ForeignTensor(self, tensor, tensor.dtype)

    def copy_out(self, tensor):
        self.log.append("out")
        return tensor.payload

    def dims_of(self, tensor):
        return tensor.payload.dims

    def receive(self, tensor, source):
        return self.copy_in(tensor.payload) if isinstance(source, Far) else super().receive(tensor, source)

    def claims(self, bound):
        return any(node.device == self.name for node in getattr(bound.attrs.get("f"), "nodes", ()))

    def close(self):
        self.log.append("close")


@pytest.fixture
def far():
    context, devices = tr.eager.current_context(), [Far(0), Far(1)]
    for device in devices:
        context.add_device(device)
    yield devices
    for device in devices:
        context.remove_device(device)


def test_unplaced_ops_follow_their_input_and_copies_use_the_hook(far):
    with tr.device("/job:far/task:0"):
        x = tr.constant([1.0, 2.0])
    y = x * x + 1
    with tr.device("/job:far/task:1"):
        z = y + y
    assert (y.device, z.device, z.shape) == (far[0].name, far[1].name, (2,))
    assert "out" not in far[0].log + far[1].log
    assert z.numpy().tolist() == [4, 10]


@pytest.mark.parametrize("is_async", [False, True])
def test_variables_functions_and_tapes(far, is_async):
    with tr.eager.Executor(is_async).as_default(), tr.device(far[0].name):
        v = tr.Variable([1.0, 2.0])
    loss = tr.function(lambda x: tr.reduce_sum(v * v * x))
    v.assign_add([1.0, 1.0])
    with tr.GradientTape() as tape:
        y = loss(tr.constant(2.0))
    gradient = tape.gradient(y, v)
    assert {v.device, y.device, gradient.device, loss(tr.constant(1.0)).device} == {far[0].name}
    assert "out" not in far[0].log
    assert (float(y), gradient.numpy().tolist(), v.numpy().tolist()) == (26, [8, 12], [2, 3])


def test_checkpoints_reach_a_foreign_variable(far, tmp_path):
    with tr.device(far[1].name):
        v = tr.Variable([1.0, 2.0])
    checkpoint = tr.train.Checkpoint(v=v)
    path = checkpoint.write(str(tmp_path / "saved"))
    v.assign([0.0, 0.0])
    checkpoint.read(path)
    np.testing.assert_array_equal(v, [1, 2])


def test_a_device_claims_a_function_that_names_it(far):
    @tr.function
    def double(x):
        with tr.device(far[1].name):
            return x + x

    assert [double(tr.constant(1.0)).device for _ in range(2)] == [far[1].name] * 2


def test_a_removed_device_is_closed_once_and_unknown(far):
    for _ in range(2):
        tr.eager.current_context().remove_device(far[0])
    assert far[0].log == ["close"]
    with pytest.raises(tr.errors.InvalidArgumentError), tr.device(far[0].name):
        tr.constant(1.0) + 1


def test_a_parallel_device_over_foreign_components(far):
    """PAR-1 and PAR-8."""
    device, group = tr.eager.ParallelDevice(far), tr.collectives.Group(2, timeout=30)
    x = device.pack([tr.constant(1.0), tr.constant(2.0)])
    with device:
        v = tr.Variable(3.0)
        results = [v * x, group.all_reduce(x), tr.function(lambda x: group.all_reduce(v * x) + x)(x)]
        with pytest.raises(tr.errors.UnimplementedError, match="loop or a branch"):
            tr.function(lambda x: tr.cond(x > 0, lambda: group.all_reduce(x), lambda: x))(x)
    first, second = device.unpack(results)
    device.unregister()
    assert (list(map(float, first)), list(map(float, second))) == ([3, 3, 10], [6, 3, 11])
    assert {y.device for y in second} == {far[1].name}
