"""Custom devices, the logging device and packed tensors."""

import gc

import pytest

import tailrace as tr
from tailrace.core.dispatch import raw
from tests.devices.support import CPU, MATRIX, SQUARED

errors, Handle, pack_tensors = tr.errors, tr.eager.TensorHandle, tr.eager.pack_tensors
CUSTOM = "/job:localhost/replica:0/task:0/device:CUSTOM:"


@pytest.fixture(autouse=True)
def in_a_context(ends_on_the_shortest_path, context):
    with context.as_default():
        yield


class Boxes(tr.eager.CustomDevice):
    """Its payloads are NumPy arrays."""

    def __init__(self):
        self.events = []

    def copy_in(self, tensor):
        return self.wrap(tensor.numpy(), tensor.dtype)

    def copy_out(self, tensor):
        self.events.append("out")
        return tr.constant(self.unwrap(tensor), tensor.dtype)

    def execute(self, op):
        self.events.append((op.name, op.device))
        inputs = [tr.constant(self.unwrap(x), x.dtype) if self.holds(x) else x for x in op.inputs]
        return list(map(self.copy_in, op.run_on("CPU:0", inputs)))

    def shape_of(self, payload):
        self.events.append("shape")
        return payload.shape

    def delete(self):
        self.events.append("delete")


@pytest.fixture
def boxes():
    return Boxes().register()


def on(device, value):
    return Handle(value).copy_to(device.name).as_tensor()


def test_a_device_supplies_its_parts(boxes):
    """DEV-1."""

    class Choosy(Boxes):
        def shall_pin(self, op):
            return op.name != "Neg"

        def pack_handles(self, tensors):
            return self.wrap(sum(x.numpy() for x in tensors), tensors[0].dtype)

    with tr.device(boxes.name):
        assert tr.matmul(MATRIX, MATRIX).numpy().tolist() == SQUARED
    x = on(choosy := Choosy().register(), 2.0)
    assert ((x * x).device, (-x).device) == (choosy.name, f"{CPU}0")
    assert float(pack_tensors([tr.constant(1.0), x])) == 3
    assert len(tr.eager.current_context().devices) == 3


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("/device:CUSTOM:5", errors.InvalidArgumentError),
        ("nonsense", errors.InvalidArgumentError),
        (f"{CUSTOM}0", errors.AlreadyExistsError),
        (f"{CPU}1", errors.AlreadyExistsError),
    ],
)
def test_bad_names(boxes, context, name, error):
    """DEV-2, and DEV-3 for a failed registration."""
    with pytest.raises(error):
        (refused := Boxes()).register(name)
    assert context.find(boxes.name).is_custom
    context.close()
    assert refused.events == ["delete"]


def test_delete_runs_once(boxes, context):
    """DEV-3."""
    x, early = on(boxes, 1.0), Boxes().register()
    early.unregister()
    for _ in range(2):
        context.close()
        boxes.unregister()
    assert boxes.events == early.events == ["delete"]
    with pytest.raises(errors.FailedPreconditionError, match="deleted"):
        x.numpy()


def test_placed_and_attracted_ops(boxes):
    """DEV-4."""
    plain, x = tr.constant(2.0), on(boxes, 3.0)
    with tr.device(boxes.name):
        placed = plain * plain
    assert (placed.device, (plain - x).device) == (boxes.name, boxes.name)
    assert boxes.events == [("Mul", boxes.name), ("Sub", "")]


def test_two_custom_devices(boxes):
    """DEV-5."""
    with pytest.raises(errors.InvalidArgumentError, match=f"{CUSTOM}0 and {CUSTOM}1"):
        on(boxes, 1.0) + on(Boxes().register(), 1.0)


def test_a_physical_placement_copies_out(boxes):
    """DEV-6."""
    x = on(boxes, 3.0)
    with tr.device("CPU:1"):
        y = -x
    assert (y.device, float(y), boxes.events) == (f"{CPU}1", -3, ["out"])


def test_handles_wrap_any_payload(boxes):
    """DEV-7."""
    released, payload = [], tr.constant(MATRIX)
    handle = Handle(boxes.wrap(payload, tr.float32, release=released.append))
    assert (handle.device, handle.backing_device, boxes.events) == (boxes.name, boxes.name, [])
    assert (handle.rank, handle.dim(1), boxes.events) == (2, 2, ["shape"])
    boxes.execute = lambda op: op.inputs
    same = tr.stop_gradient(handle)
    assert same is not handle.as_tensor()
    handle.release()
    assert (boxes.unwrap(same) is payload, released) == (True, [])
    del same
    gc.collect()
    assert len(released) == 1
    assert boxes.wrap(object(), tr.int32, [3, None]).shape.as_list() == [3, None]


@pytest.mark.parametrize("method", ["copy_in", "copy_out", "execute", "shape_of", "shall_pin"])
def test_errors_keep_their_code(boxes, method):
    """DEV-8."""

    def fail(*_):
        raise errors.DataLossError("lost")

    setattr(boxes, method, fail)
    with pytest.raises(errors.DataLossError, match="lost"):
        y = -on(boxes, 1.0)
        y.set_shape(y.numpy().shape)


def test_packing_needs_its_method(boxes):
    """DEV-8."""
    with pytest.raises(errors.UnimplementedError):
        pack_tensors([on(boxes, 1.0)])


@pytest.mark.parametrize("result", [None, [], [1.0], [tr.constant(1)]])
def test_wrong_outputs_are_caught(boxes, result):
    boxes.execute = lambda op: result
    with pytest.raises(errors.InternalError, match=r"Boxes\.execute"):
        -on(boxes, 1.0)


@pytest.mark.parametrize("is_async", [False, True])
def test_logging(is_async):
    """DEV-9."""
    device = tr.eager.LoggingDevice("CPU:1").register()
    x = on(device, MATRIX)
    with tr.eager.Executor(is_async).as_default():
        y = raw.MatMul(x, x, transpose_b=True)
    assert device.log == [("copy_in", None), ("execute", "MatMul")]
    assert (y.device, device.unwrap(y).device) == (device.name, f"{CPU}1")
    assert device.unwrap(y).numpy().tolist() == [[5, 11], [11, 25]]
    assert "11." in repr(y)


def test_logging_refusals_and_variables():
    """DEV-10."""
    device = tr.eager.LoggingDevice(strict=True).register()
    with tr.device(device.name):
        v = tr.Variable(111.0)
        value = v.assign_add(1.0).read_value()
        raw.DestroyResourceOp(v.handle)
        with pytest.raises(errors.OpError, match="destroyed"):
            v.read_value()
    assert (v.device, float(device.unwrap(value))) == (device.name, 112)
    assert {"VarHandleOp", "AssignVariableOp", "DestroyResourceOp"} <= {name for _, name in device.log}
    for action in (value.numpy, lambda: -value):
        with pytest.raises(errors.InternalError):
            action()


@pytest.mark.parametrize("wrap", [lambda f: f, tr.function])
def test_tapes_and_functions(wrap):
    with tr.eager.Context().as_default():
        device = tr.eager.LoggingDevice().register()
        with tr.device(device.name):
            v = tr.Variable(3.0)
    # Outside its context too, a tensor finds its device.
    with tr.GradientTape() as outer:
        with tr.GradientTape() as inner:
            y = wrap(lambda x: v * v * v * x)(tr.constant(2.0))
        slope = inner.gradient(y, v)
    assert [float(device.unwrap(x)) for x in (y, slope, outer.gradient(slope, v))] == [54, 54, 36]


def on_cpus(make, *values):
    made = []
    for k, value in enumerate(values):
        with tr.device(f"CPU:{k}"):
            made.append(make(value))
    return made


@pytest.mark.parametrize("count", [1, 3])
def test_packing(count):
    """PACK-1."""
    handle = Handle(pack_tensors(on_cpus(tr.constant, *[MATRIX] * count)))
    assert (handle.dtype, handle.dims) == (tr.float32, (2, 2))
    assert handle.device == "/job:localhost/replica:0/task:0/device:COMPOSITE:0"


def test_bad_packing():
    """PACK-2."""
    x = pack_tensors(on_cpus(tr.constant, 1.0, 2.0))
    for action in (
        lambda: pack_tensors([]),
        Handle(x).resolve,
        lambda: pack_tensors([x]),
        lambda: pack_tensors(on_cpus(tr.constant, 1.0, 1)),
        lambda: pack_tensors(on_cpus(tr.constant, 1.0, [1.0])),
        lambda: pack_tensors([v.handle for v in on_cpus(tr.Variable, 1.0, [1.0])]),
        lambda: -x,
        lambda: tr.function(lambda x: -x)(x),
        lambda: Handle(x).copy_to("CPU:2"),
    ):
        with pytest.raises(errors.InvalidArgumentError):
            action()


def read_each(handle):
    return tr.add_n(on_cpus(lambda _: raw.ReadVariableOp(handle, dtype=tr.float32), *range(3)))


@pytest.mark.parametrize(
    "program",
    [
        read_each,
        lambda h: read_each(tr.identity(h)),
        lambda h: tr.cond(tr.random.uniform([]) < 2, lambda: read_each(h), lambda: tr.constant(0.0)),
        lambda h: tr.while_loop(lambda k, y: k < 2, lambda k, y: (k + 1, y + read_each(h) / 2), (0, 0.0))[1],
        lambda h: tr.switch_case(tr.random.uniform([], 1, 2, tr.int32), [lambda: 0.0, lambda: read_each(h)]),
    ],
)
@pytest.mark.parametrize("device", [None, "CPU:1"])
def test_each_node_sees_its_own_member(program, device):
    """PACK-3, on logical CPUs."""
    handle = pack_tensors([v.handle for v in on_cpus(tr.Variable, 1.0, 2.0, 3.0)])
    with tr.device(device):
        assert float(tr.function(program)(handle)) == 6
        assert float(tr.function(lambda: program(handle))()) == 6
        assert float(read_each(handle)) == 6


def test_a_function_writes_to_one_member():
    variables = on_cpus(tr.Variable, 1.0, 2.0, 3.0)
    handle = pack_tensors([v.handle for v in variables])

    @tr.function
    def bump():
        with tr.device("CPU:2"):
            raw.AssignAddVariableOp(handle, 10.0)
        return read_each(handle)

    assert (float(bump()), list(map(float, variables))) == (16, [1, 2, 13])
